"""Tasks, and a folder per simulator behind one interface."""

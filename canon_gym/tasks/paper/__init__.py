"""The tasks of the two papers. `specs` names them; the other files are imported when an env is built."""

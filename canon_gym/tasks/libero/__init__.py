"""LIBERO's 130 tasks. `specs` imports no simulator."""

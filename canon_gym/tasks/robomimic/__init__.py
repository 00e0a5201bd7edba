"""The tasks of robomimic, and Stack: stock envs of robosuite. `specs` imports no simulator."""

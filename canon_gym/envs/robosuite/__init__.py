"""The adapter for any robosuite env, of 1.4 or 1.5, and the envs that we add to robosuite (`hinged`, `pick`)."""

"""LIBERO's envs, on robosuite 1.4: the episodes, physics and observations of its evaluation loops, bit for bit."""

"""Plan, run, store, statistics and report. `canon_gym.evaluate` is the way in."""

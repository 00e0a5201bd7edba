"""Four RLBench tasks, simulated by CoppeliaSim."""

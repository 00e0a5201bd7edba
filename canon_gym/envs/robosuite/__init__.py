"""Tasks on robosuite's Panda, simulated by MuJoCo."""

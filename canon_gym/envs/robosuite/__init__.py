"""Tasks on robosuite, simulated by MuJoCo: ours (`arm`, `lift`, `hinged`, `pick`) and the user's (`own`)."""

"""Any MuJoCo model: its appearance, the role of each geom, and the fast and native renderers."""

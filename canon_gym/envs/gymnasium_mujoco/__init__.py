"""Any Gymnasium env that has a MuJoCo model."""

"""What every learned model shares: its checkpoint format, its device, and the training loop."""

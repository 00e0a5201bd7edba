"""Policies: ours, the user's and remote ones behind one batched interface, and the training of ours."""

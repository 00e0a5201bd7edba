"""Meta-World's 50 tasks."""

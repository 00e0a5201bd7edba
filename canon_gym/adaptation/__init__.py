"""Fit perception to the user's data: prompts by clicks, LoRA on the foundation models, and their distillation."""

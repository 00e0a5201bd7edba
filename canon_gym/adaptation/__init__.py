"""Fit perception to the user's data: LoRA on the foundation models, and their distillation."""

"""Reinforcement learning: wrappers in a batched env, and Stable-Baselines3."""

from canon_gym.policies.sb3 import SB3Policy
from canon_gym.rl.vector import make_sb3_env, make_vec
from canon_gym.rl.wrappers import FixedHorizon, StackFrames

__all__ = ["FixedHorizon", "SB3Policy", "StackFrames", "make_sb3_env", "make_vec"]

"""Stable-Baselines3's PPO on CanonLift-ID with the dense reward, scored on OOD. pip install ".[rl]" """

import argparse

from stable_baselines3 import PPO

import canon_gym
from canon_gym.rl import make_sb3_env

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--view", default="l0")
for name, default in {"steps": 1_000_000, "envs": 8, "episodes": 50}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
options = parser.parse_args()

envs = make_sb3_env("CanonLift-ID", options.envs, view=options.view, reward="dense")
model = PPO("MultiInputPolicy", envs, n_steps=128, seed=0).learn(options.steps)
envs.close()

print(canon_gym.evaluate("CanonLift", model, view=options.view, episodes=options.episodes))

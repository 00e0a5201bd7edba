"""Stable-Baselines3's PPO on CanonLift-ID with the dense reward, scored on OOD. pip install stable-baselines3"""

import argparse

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import canon_gym

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--view", default="l0")
for name, default in {"steps": 1_000_000, "envs": 8, "episodes": 50}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
options = parser.parse_args()

envs = make_vec_env(lambda: gym.make("CanonLift-ID", view=options.view, reward="dense"), options.envs)
# SB3 gives its seed to the envs as well. Evaluation's scenes are those of the seeds below 2 ** 32.
model = PPO("MultiInputPolicy", envs, n_steps=128, seed=0)
envs.seed(2**32)
model.learn(options.steps)
envs.close()


def ppo(observation):
    return model.predict(observation, deterministic=True)[0]


print(canon_gym.evaluate("CanonLift", ppo, view=options.view, episodes=options.episodes))

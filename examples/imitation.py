"""Behaviour cloning with a training loop of your own: collect on ID, learn from L0 images, score on OOD."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import canon_gym
from canon_gym.datasets.collect import collect
from canon_gym.datasets.convert import convert
from canon_gym.datasets.robomimic import Dataset

parser = argparse.ArgumentParser(description=__doc__)
for name, default in {"demonstrations": 60, "steps": 1500, "episodes": 10}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
options = parser.parse_args()

keys = ["obs/robot0_eye_in_hand_image", "obs/state", "expert_actions"]
with tempfile.TemporaryDirectory() as folder:
    raw, canonical = Path(folder, "raw.hdf5"), Path(folder, "l0.hdf5")
    collect("CanonLift-ID", raw, options.demonstrations, cameras=["robot0_eye_in_hand"])
    convert(raw, canonical, view="l0")
    demonstrations = list(Dataset(canonical).read(keys))
images, states, actions = (torch.from_numpy(np.concatenate([d[key] for d in demonstrations])) for key in keys)
mean, deviation = states.mean(0), states.std(0) + 0.01

torch.manual_seed(0)
encoder = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 16, 3, 2), nn.ReLU())
head = nn.Sequential(nn.Linear(16 * 9 * 9 + 8, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 7))


def network(images, states):
    features = encoder(images.permute(0, 3, 1, 2) / 255).flatten(1)
    return head(torch.cat([features, (states - mean) / deviation], 1))


optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], 1e-3)
for _ in range(options.steps):
    batch = torch.randint(len(actions), (64,))
    optimizer.zero_grad()
    nn.functional.l1_loss(network(images[batch], states[batch]), actions[batch]).backward()
    optimizer.step()


@torch.no_grad()
def cloned(observation):
    return network(*(torch.tensor(observation[key])[None] for key in ("robot0_eye_in_hand_image", "state")))


print(canon_gym.evaluate("CanonLift", cloned, view="l0", cameras=["robot0_eye_in_hand"], episodes=options.episodes))

"""Helpers of the tests that train policies."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from canon_gym.learning.workspace import Workspace
from canon_gym.policies.examples import Demonstrations, Examples
from canon_gym.policies.policy import StepContext


def examples_of(data, scratch, **view):
    return Examples(Demonstrations(data, **view), Workspace(Path(tempfile.mkdtemp(dir=scratch))), torch.device("cpu"))


def predicted(policy, examples, rows, instruction="lift the cube"):
    batch = examples.observations(torch.tensor(rows), policy.observed_frames)
    contexts = [StepContext(0, 0, row, instruction) for row in rows]
    return np.array(policy.predict({key: values.numpy() for key, values in batch.items()}, contexts))


def unexplained(policy, examples):
    """The share of the variance of the demonstrated actions that the policy misses."""
    actions = predicted(policy, examples, range(len(examples)))
    chunks = examples.chunks(torch.arange(len(examples)), actions.shape[1]).numpy()
    return np.square(actions - chunks).mean() / chunks.var(axis=(0, 1)).mean()

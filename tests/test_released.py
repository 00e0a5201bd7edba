"""Datasets and checkpoints that 0.4.0 wrote. Its runs are in evaluation/test_report.py."""

import lzma

import numpy as np
import pytest

from canon_gym.datasets.convert import convert
from canon_gym.datasets.robomimic import Dataset
from canon_gym.learning.loop import TrainingConfig
from canon_gym.policies.load import load_policy
from canon_gym.policies.policy import StepContext
from canon_gym.policies.train import train_policy
from tests.support import ROOT

DATA = ROOT / "tests" / "data"


@pytest.fixture
def datasets(tmp_path):
    """Format 1, collected in ID; and format 2, the same demonstration in L0."""
    paths = [tmp_path / f"{number}.hdf5" for number in (1, 2)]
    for path in paths:
        path.write_bytes(lzma.decompress((DATA / f"dataset-{path.stem}-0.4.0.hdf5.xz").read_bytes()))
    assert [Dataset(path).about["format"] for path in paths] == [1, 2]
    return paths


def test_a_dataset_renders_again_to_what_it_stored(datasets, tmp_path):
    raw, canonical = datasets
    convert(raw, tmp_path / "raw.hdf5")
    convert(raw, tmp_path / "l0.hdf5", "CanonLift-OOD1", view="l0", masks="sim")
    keys = ["obs/agentview_image", "obs/state", "obs/object", "actions", "states", "rewards"]
    for old, new, more in ((raw, "raw", ["obs/agentview_labels"]), (canonical, "l0", [])):
        (before,), (after,) = (Dataset(path).read(keys + more) for path in (old, tmp_path / f"{new}.hdf5"))
        for key, values in before.items():
            np.testing.assert_allclose(after[key], values, atol=1e-6, err_msg=key)


@pytest.mark.once
def test_both_formats_train_the_same_policy(datasets, tmp_path):
    raw, canonical = datasets
    options = {"view": "l0", "masks": "sim", "settings": {"hidden": 16}, "budget": TrainingConfig(2, 4, 1e-3)}
    for path in (raw, canonical):
        train_policy(path, tmp_path / path.stem, **options)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in "12"}) == 1


def test_a_checkpoint_acts_as_it_did():
    image = np.random.default_rng(0).integers(0, 256, (1, 16, 16, 3), np.uint8)
    batch = {"state": np.array([[0, 0, 0.9, 1, 0, 0, 0, 0.05]]), "agentview_image": image}
    actions = load_policy(DATA / "policy-0.4.0", "CanonLift").predict(batch, [StepContext(0, 0, 0, "")])
    recorded = [0.13578, -0.01511, -0.12946, -0.01309, 0.01002, 0.04418, -0.30161]
    np.testing.assert_allclose(actions[0][0], recorded, atol=2e-5)

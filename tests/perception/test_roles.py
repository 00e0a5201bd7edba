"""The learned segmenter on tasks with a goal and other objects, and without an expert."""

import json

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from canon_gym import Canonicalizer
from canon_gym.adaptation.distill import distill
from canon_gym.datasets.collect import collect
from canon_gym.datasets.convert import convert
from canon_gym.datasets.robomimic import Dataset
from canon_gym.datasets.states import read_states
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import InputError
from canon_gym.evaluation.perception import score_perception
from canon_gym.files import BUNDLED
from canon_gym.frames import ROLES, Label
from canon_gym.learning.checkpoint import Checkpoint
from canon_gym.learning.loop import TrainingConfig
from canon_gym.learning.runtime import seeded
from canon_gym.perception.examples import gather
from canon_gym.perception.losses import outline_loss
from canon_gym.perception.network import UNet, labels_from, masks_of
from canon_gym.perception.train import train_segmenter
from canon_gym.policies.examples import Demonstrations, _recoloured
from tests.envs.robosuite import stock
from tests.support import DEVELOPMENT_SEED, recorded_by_1_4

LIFT_SEGMENTER = BUNDLED / "lift" / "segmenter"


@given(st.integers(0, 2**32), st.sampled_from([ROLES, ROLES[:2], ROLES[::2]]))
def test_every_role_survives_the_networks_encoding(seed, roles):
    labels = torch.from_numpy(np.random.default_rng(seed).choice([0, 1, 2, *roles], (2, 5, 5)).astype(np.uint8))
    assert torch.equal(labels_from(masks_of(labels, roles) * 2.0 - 1, roles), labels)
    logits = torch.tensor([9.0, 9, 1, 3, 2]).view(1, 5, 1, 1)
    assert labels_from(logits, ROLES).item() == Label.GOAL


def test_a_missed_thin_object_costs_as_much_as_a_large_one():
    def cost(side):
        masks = torch.zeros(1, 1, 84, 84, dtype=torch.bool)
        masks[..., 10:50, 10 : 10 + side] = True
        return outline_loss(torch.full(masks.shape, -12.0), masks)

    assert cost(2) > cost(40) / 3 > 3


def test_new_roles_leave_what_was_learned():
    network = Checkpoint.open(LIFT_SEGMENTER, "segmenter").restore(UNet())
    images = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    before = network(images)
    network.set_roles(ROLES)
    after = network(images)
    torch.testing.assert_close(after[:, [0, 1, 2, 5]], before, atol=1e-4, rtol=1e-4)
    assert (after[:, 3:5] < 0).all()


@pytest.mark.once
def test_a_segmenter_learns_a_goal_from_random_actions_and_refuses_other_roles(tmp_path):
    stock.register("Stack")
    options = {"cameras": ["agentview"], "clutter": 0, "budget": TrainingConfig(150, 4, 6e-3), "device": "cpu"}
    train_segmenter("MyStack", tmp_path / "s", frames=64, start=LIFT_SEGMENTER, **options)
    assert json.loads((tmp_path / "s/config.json").read_text())["labels"][3:] == ["target", "goal"]
    found = score_perception("MyStack-ID", tmp_path / "s", episodes=2, seed=DEVELOPMENT_SEED, cameras="agentview")
    assert found["motion"] == "random"
    assert min(found["rows"][0]["iou_target"], found["rows"][0]["iou_goal"]) > 0.4
    assert "iou_other" not in found["rows"][0]

    stock.register("Stack", name="Other", goal=(), others="cubeB", scene="own-MyStack")
    with pytest.raises(InputError, match=r"predicts the roles \['target', 'goal'\], and the task has .*'other'"):
        Canonicalizer(masks=tmp_path / "s", task="Other", cameras="agentview")
    stock.register("Stack", name="Alone", goal=(), scene="own-MyStack")
    frame = {"image": gather(TASKS["Alone"], ["agentview"], 84, None, 1, 1)["image"][:, None]}
    seen = [
        Canonicalizer(masks=tmp_path / "s", task=t, cameras="agentview").perceive(frame) for t in ("MyStack", "Alone")
    ]
    assert [each["labels"].max() for each in seen] == [Label.GOAL, Label.TARGET]


def test_a_student_predicts_the_roles_that_its_teacher_showed(tmp_path):
    def teacher(images):
        return 3 * (images[..., 0] > 128) + 5 * (images[..., 1] > 128)

    image = np.zeros((32, 32, 3), np.uint8)
    image[4:12, 4:12, 0] = image[20:28, 10:30, 1] = 255
    Image.fromarray(image).save(tmp_path / "0.png")
    distill(tmp_path / "0.png", tmp_path / "s", teacher, resolution=32, budget=TrainingConfig(60, 4, 6e-3))
    assert Checkpoint.open(tmp_path / "s", "segmenter")["labels"][3:] == ["target", "other"]
    seen = Canonicalizer(masks=tmp_path / "s").perceive({"image": image[None, None]})["labels"][0, 0]
    assert (seen[8, 8], seen[24, 20]) == (Label.TARGET, Label.OTHER)


def test_recolouring_repaints_each_role_apart():
    labels = torch.tensor([0, 2, 3, 4, 5], dtype=torch.uint8).repeat_interleave(8).expand(200, 1, 1, 8, 40)
    with seeded(0):
        images = _recoloured(torch.full((*labels.shape, 3), 128, dtype=torch.uint8), labels, ROLES)
    changed = (images[:, 0, 0, 4, 4::8] != 128).any(dim=-1)
    for role in (3, 4):
        assert 0.3 < changed[:, role].float().mean() < 0.9
        assert (changed[:, role] != changed[:, 2]).float().mean() > 0.15


def test_training_and_scoring_follow_stored_demonstrations(tmp_path):
    data, lift = recorded_by_1_4("absolute", tmp_path), TASKS["CanonLift"]
    stored = read_states(data, lift)
    frames = gather(lift, ["robot0_eye_in_hand"], 32, None, 24, 0, stored=stored.episodes)
    share = (frames["labels"] == Label.TARGET).mean(axis=(1, 2))
    assert share.max() > 3 * share.min()  # The gripper comes down on the cube.
    options = {"frames": 4, "clutter": 0, "budget": TrainingConfig(1, 2, 1e-3), "cameras": ["agentview"]}
    train_segmenter(lift, tmp_path / "s", demonstrations=[stored], **options)
    assert Checkpoint.open(tmp_path / "s", "segmenter")["training"]["data"] == [stored.record]

    found = score_perception("CanonLift-ID", "learned", data=data, episodes=1, seed=1, cameras="agentview")
    assert (found["motion"], found["rows"][0]["frames"]) == ("data", len(stored.episodes[1].states) - 1)
    assert found["rows"][0]["iou_target"] > 0.8
    with pytest.raises(InputError, match="has 2 demonstrations"):
        score_perception("CanonLift-ID", data=data)
    with pytest.raises(InputError, match="not of CanonCloseMicrowave"):
        read_states(data, "CanonCloseMicrowave")


def test_a_dataset_with_a_goal_has_a_format_of_its_own_and_must_match_its_task(tmp_path):
    stock.register("Lift", goal="table_visual", table=())
    collect("CanonLift-ID", tmp_path / "plain.hdf5", 1, image_size=16)
    assert Dataset(tmp_path / "plain.hdf5").about["format"] == 1
    convert(recorded_by_1_4("delta", tmp_path), tmp_path / "goal.hdf5", "MyLift-ID", image_size=16)
    about = Dataset(tmp_path / "goal.hdf5").about
    assert (about["format"], about["roles"]) == (3, ["target", "goal"])
    assert (next(Demonstrations(tmp_path / "goal.hdf5", masks="sim").images()) == (0, 255, 0)).all(axis=-1).any()

    with h5py.File(tmp_path / "plain.hdf5", "a") as file:
        file["data"].attrs["canon_gym"] = file["data"].attrs["canon_gym"].replace("CanonLift", "MyLift")
    with pytest.raises(InputError, match=r"roles \['target'\], and its task now has \['target', 'goal'\]"):
        Demonstrations(tmp_path / "plain.hdf5", masks="sim")

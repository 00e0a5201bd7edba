import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from masks import DEVELOPMENT
from support import DEVELOPMENT_SEED, cli, expert_episode

from canon_gym import Canonicalizer
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import InputError
from canon_gym.evaluation.perception import depth_errors, score_perception
from canon_gym.frames import stack
from canon_gym.learning.loop import Budget
from canon_gym.perception.augment import _repaint
from canon_gym.perception.examples import gather
from canon_gym.perception.losses import mask_loss, silog
from canon_gym.perception.network import labels_from, masks_of
from canon_gym.perception.scores import iou, overlaps
from canon_gym.perception.train import train_segmenter

LIFT = TASKS["CanonLift"]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def pooled_scores(variants, **keywords):
    rows = score_perception("CanonLift-ID", "learned", variants=variants, seed=DEVELOPMENT_SEED, **keywords)["rows"]
    return [row for row in rows if row["camera"] == "all"]


def test_masks_hold_on_colours_that_no_preset_uses():
    for found in pooled_scores(DEVELOPMENT, episodes=2):
        assert found["iou_robot"] >= 0.97, found
        assert found["iou_target"] >= 0.93, found


def test_masks_hold_at_another_size():
    for found in pooled_scores({"shifted": DEVELOPMENT["orange on purple"]}, episodes=1, image_size=224):
        assert min(found["iou_robot"], found["iou_target"]) >= 0.93


@pytest.fixture
def frames(make):
    env = make(view="rgb")
    every = enumerate(expert_episode(env, DEVELOPMENT_SEED))
    return stack([env.unwrapped.capture(["image", "labels", "depth"]) for step, _ in every if step % 6 == 0])


def test_learned_depth_rises_with_distance(frames):
    predicted = Canonicalizer("l1", cameras=LIFT.cameras, task=LIFT).perceive(frames)["depth"]
    assert np.corrcoef(np.log(predicted).ravel(), np.log(frames["depth"]).ravel())[0, 1] > 0.95


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_equals_its_frames_and_tensors_stay_tensors(frames, device):
    eyes = Canonicalizer(cameras=LIFT.cameras, task="CanonLift", device=device)
    batch = eyes({"image": frames["image"]})
    singly = np.concatenate([eyes({"image": image[None]}) for image in frames["image"]])
    assert (batch != singly).mean() < 1e-4
    tensor = eyes({"image": torch.from_numpy(frames["image"]).to(device)})
    assert tensor.device.type == device
    assert np.array_equal(tensor.cpu().numpy(), batch)


def test_the_truth_never_reaches_a_learned_view(frames):
    eyes = Canonicalizer("l1", cameras=LIFT.cameras, task=LIFT)
    assert not eyes.oracle
    assert np.array_equal(eyes(frames), eyes({"image": frames["image"]}))
    assert Canonicalizer("l1", depth="sim", cameras=LIFT.cameras, task=LIFT).oracle


def test_an_unknown_env_is_refused():
    with pytest.raises(InputError, match="canon-gym train segmenter"):
        Canonicalizer(cameras=["agentview"])


@given(st.integers(0, 2**32))
def test_labels_survive_the_networks_encoding(seed):
    labels = torch.from_numpy(np.random.default_rng(seed).integers(4, size=(2, 5, 5), dtype=np.uint8))
    assert torch.equal(labels_from(masks_of(labels) * 2.0 - 1), labels)
    assert labels_from(torch.ones(1, 4, 1, 1)).item() == 3, "the target wins"


def test_losses_and_iou_on_known_values():
    masks = torch.tensor([[[[True, False]]]])
    assert mask_loss(masks * 60.0 - 30, masks) == pytest.approx(0, abs=1e-6)
    assert mask_loss(torch.zeros(1, 1, 1, 2), masks) == pytest.approx(np.log(2) + 0.5 / 3)
    depth, everywhere = torch.tensor([[[1.0, 2.0]]]), torch.ones(1, 1, 2)
    assert silog(depth.log() + 1, depth, everywhere) == pytest.approx(np.sqrt(0.15), abs=1e-5)
    assert iou(overlaps(np.array([1, 2, 0, 0]), np.array([2, 0, 1, 0]))) == {"robot": 1 / 3, "target": None}


def test_repainting_leaves_no_fringe_of_the_old_colour():
    """A red square on white, its edge half covered. What is repainted must not depend on the red."""
    share = torch.zeros(64, 1, 12, 12)
    share[..., 3:9, 3:9], share[..., 4:8, 4:8] = 0.5, 1
    coverage = torch.cat([0 * share, 0 * share, share, 1 - share], dim=1)

    def repainted(colour):
        torch.manual_seed(0)
        return _repaint(share * torch.tensor(colour)[:, None, None] + (1 - share), coverage)

    red, green = repainted([0.8, 0, 0]), repainted([0, 0.8, 0])
    changed = (red[:, :, 5, 5] - green[:, :, 5, 5]).abs().amax(dim=1) < 1e-3
    assert changed.float().mean() > 0.6
    assert (red - green)[changed].abs().max() < 0.02


def test_training_frames_are_unshifted_and_their_coverage_adds_up():
    data = gather(LIFT, LIFT.cameras, 84, None, frames=1, seed=0)
    assert np.abs(data["coverage"].sum(axis=1, dtype=int) - 255).max() <= 3
    red, green, _ = data["image"][data["coverage"][:, 2] == 255].mean(axis=0)
    assert red > 2 * green
    assert data["image"][data["coverage"][:, 3] == 255].mean() > 200


@pytest.mark.parametrize("device", DEVICES)
def test_a_trained_segmenter_learns_and_knows_its_camera(tmp_path, make, device):
    train_segmenter(LIFT, tmp_path / "s", cameras=["frontview"], frames=24, budget=Budget(300, 2, 6e-3), device=device)
    env = make(cameras=["frontview"], masks=tmp_path / "s")
    shown = env.reset(seed=0)[0]["frontview_image"][..., 2] > 0
    assert iou(overlaps(shown.astype(np.uint8), env.unwrapped.capture(["labels"])["labels"][0]))["robot"] > 0.5
    with pytest.raises(InputError, match=r"knows the cameras \['frontview'\]"):
        make(masks=tmp_path / "s")


def test_score_reports_masks_depth_and_time(tmp_path):
    done = cli("score", "CanonLift-ID", "--episodes", 1, "--seed", DEVELOPMENT_SEED, "--out", tmp_path / "scores.json")
    found = json.loads((tmp_path / "scores.json").read_text())
    pooled, scene, wrist = found["rows"]
    assert (found["format"], found["masks"], found["oracle"]) == (1, "learned", False)
    assert f"{pooled['iou_target']:.3f}" in done.stdout
    assert 0.85 < scene["iou_target"] < pooled["iou_target"] < wrist["iou_target"] < 1
    assert 0 < pooled["depth_error"] < 0.1
    assert pooled["ms_per_frame"] > 0


@given(st.floats(0.01, 100), st.integers(0, 100))
def test_depth_errors_forgive_a_scale_and_not_a_disparity(scale, seed):
    truth, labels = np.random.default_rng(seed).uniform(1, 2, (8, 8)), np.full((8, 8), 3)
    assert max(errors.mean() for errors in depth_errors(scale * truth, truth, labels).values()) < 2e-3
    assert min(errors.mean() for errors in depth_errors(scale / truth, truth, labels).values()) > 0.2

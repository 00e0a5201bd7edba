import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from masks import DEVELOPMENT

from canon_gym import Canonicalizer
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import InputError
from canon_gym.evaluation.perception import depth_errors, score_perception
from canon_gym.files import BUNDLED
from canon_gym.frames import stack
from canon_gym.learning.checkpoint import Checkpoint
from canon_gym.learning.loop import TrainingConfig
from canon_gym.learning.runtime import seeded
from canon_gym.perception.augment import augment, reframe, repaint
from canon_gym.perception.examples import gather
from canon_gym.perception.losses import mask_loss, silog
from canon_gym.perception.network import UNet, labels_from, masks_of
from canon_gym.perception.scores import iou, overlaps
from canon_gym.perception.train import train_segmenter
from tests.support import DEVELOPMENT_SEED, cli_here, expert_episode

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
    canonicalizer = Canonicalizer(cameras=LIFT.cameras, task="CanonLift", device=device)
    batch = canonicalizer({"image": frames["image"]})
    singly = np.concatenate([canonicalizer({"image": image[None]}) for image in frames["image"]])
    assert (batch != singly).mean() < 1e-4
    tensor = canonicalizer({"image": torch.from_numpy(frames["image"]).to(device)})
    assert tensor.device.type == device
    assert np.array_equal(tensor.cpu().numpy(), batch)


def test_the_truth_never_reaches_a_learned_view(frames):
    canonicalizer = Canonicalizer("l1", cameras=LIFT.cameras, task=LIFT)
    assert not canonicalizer.oracle
    assert np.array_equal(canonicalizer(frames), canonicalizer({"image": frames["image"]}))
    assert Canonicalizer("l1", depth="sim", cameras=LIFT.cameras, task=LIFT).oracle


def test_other_views_share_the_models_that_are_loaded(frames, monkeypatch):
    expected = {view: Canonicalizer(view, task="CanonLift")(frames) for view in ("l1", "arro", "rgb")}
    canonicalizer = Canonicalizer("l0", task="CanonLift")
    monkeypatch.setattr(Checkpoint, "open", None)
    assert all(np.array_equal(canonicalizer.showing(view)(frames), images) for view, images in expected.items())
    assert canonicalizer.describe()["depth"] is None


def test_an_unknown_env_is_refused():
    with pytest.raises(InputError, match="canon-gym fit"):
        Canonicalizer(cameras=["agentview"])


@given(st.integers(0, 2**32))
def test_labels_survive_the_networks_encoding(seed):
    labels = torch.from_numpy(np.random.default_rng(seed).integers(4, size=(2, 5, 5), dtype=np.uint8))
    assert torch.equal(labels_from(masks_of(labels) * 2.0 - 1), labels)
    assert labels_from(torch.ones(1, 3, 1, 1)).item() == 3, "the target wins"


def test_losses_and_iou_on_known_values():
    masks = torch.tensor([[[[True, False]]]])
    assert mask_loss(masks * 60.0 - 30, masks) == pytest.approx(0, abs=1e-6)
    assert mask_loss(torch.zeros(1, 1, 1, 2), masks) == pytest.approx(np.log(2) + 0.5 / 3)
    depth, everywhere = torch.tensor([[[1.0, 2.0]]]), torch.ones(1, 1, 2)
    assert silog(depth.log() + 1, depth, everywhere) == pytest.approx(np.sqrt(0.15), abs=1e-5)
    assert iou(overlaps(np.array([1, 2, 0, 0]), np.array([2, 0, 1, 0]))) == {"robot": 1 / 3, "target": None}


def test_repainting_leaves_no_fringe_of_the_old_colour():
    """A red square on white, its edge half covered. What is repainted must not depend on the red."""
    share = np.zeros((64, 12, 12))
    share[:, 3:9, 3:9], share[:, 4:8, 4:8] = 0.4, 1
    coverage = (255 * np.stack([0 * share, 0 * share, share, 1 - share], axis=1)).round().astype(np.uint8)

    def repainted(colour):
        images = (share[..., None] * colour + 255 * (1 - share[..., None])).round().astype(np.uint8)
        return repaint(images, coverage, np.random.default_rng(0)).astype(int)

    red, green = repainted([200, 0, 0]), repainted([0, 200, 0])
    changed = (red[:, 5, 5] == green[:, 5, 5]).all(axis=1)
    assert 0.6 < changed.mean() < 1
    assert np.abs(red - green)[changed].max() <= 5


@given(st.integers(0, 1000), st.integers(1, 20), st.integers(1, 20))
def test_augmentation_takes_any_size_and_follows_torchs_stream(seed, height, width):
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 256, (3, height, width, 3), np.uint8)
    coverage = np.eye(4, dtype=np.uint8)[rng.integers(4, size=(3, height, width))].transpose(0, 3, 1, 2) * 255
    before, results = images.copy(), []
    for _ in range(2):
        with seeded(seed):
            results.append(augment(images, coverage))
    assert (results[0].shape, results[0].dtype) == (images.shape, np.uint8)
    assert np.array_equal(*results)
    assert np.array_equal(images, before)


def test_norms_that_are_added_to_trained_weights_change_nothing():
    network = Checkpoint.open(BUNDLED / "lift" / "segmenter", "segmenter").restore(UNet())
    images = torch.rand(8, 3, 84, 84, generator=torch.Generator().manual_seed(0))
    before = network(images)
    network.add_norms(images)
    torch.testing.assert_close(network.train()(images), before, atol=0.1, rtol=0.01)


@pytest.mark.once
def test_distractors_are_background_and_come_in_the_share_asked_for():
    plain, busy = (gather(LIFT, ["agentview"], 32, None, 1, 0, clutter) for clutter in (0, 0.5))
    differs = (plain["image"] != busy["image"]).any(axis=(1, 2, 3))
    assert 0.2 < differs.mean() < 0.8
    assert np.array_equal(plain["restored"], busy["restored"])
    assert np.isin(busy["labels"][busy["labels"] != plain["labels"]], [0]).all()


def test_training_frames_come_with_their_id_appearance_and_their_coverage_adds_up():
    data = gather(LIFT, LIFT.cameras, 84, None, frames=1, seed=0)
    assert np.abs(data["coverage"].sum(axis=1, dtype=int) - 255).max() <= 3
    red, green, _ = data["restored"][data["coverage"][:, 2] == 255].mean(axis=0)
    assert red > 2 * green
    assert data["restored"][data["coverage"][:, 3] == 255].mean() > 200
    assert 0.1 < (data["image"] == data["restored"]).all(axis=(1, 2, 3)).mean() < 0.6


@pytest.mark.parametrize("device", DEVICES)
def test_a_trained_segmenter_learns_and_knows_its_camera(tmp_path, make, device):
    train_segmenter(
        LIFT,
        tmp_path / "s",
        cameras=["frontview"],
        frames=24,
        clutter=0,
        budget=TrainingConfig(120, 2, 6e-3),
        device=device,
    )
    env = make(cameras=["frontview"], masks=tmp_path / "s")
    shown = env.reset(seed=0)[0]["frontview_image"][..., 2] > 0
    assert iou(overlaps(shown.astype(np.uint8), env.unwrapped.capture(["labels"])["labels"][0]))["robot"] > 0.5
    with pytest.raises(InputError, match=r"knows the cameras \['frontview'\]"):
        make(masks=tmp_path / "s")


def test_score_reports_masks_depth_and_time(tmp_path):
    done = cli_here(
        "score", "CanonLift-ID", "--episodes", 1, "--seed", DEVELOPMENT_SEED, "--out", tmp_path / "scores.json"
    )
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


def test_reframing_moves_a_image_and_its_truth_together():
    labels = torch.zeros(200, 40, 60, dtype=torch.uint8)
    labels[:, 8:20, 30:45] = 3
    with seeded(0):
        moved = reframe({"image": labels[:, None].expand(-1, 3, -1, -1) / 3, "labels": labels, "depth": labels + 1.0})
    assert 0.35 < (moved["labels"] != labels).any(dim=(1, 2)).float().mean() < 0.55
    assert ((moved["image"][:, 0] > 0.5) != (moved["labels"] == 3)).sum(dim=(1, 2)).max() <= 4
    assert torch.equal(moved["depth"], moved["labels"] + 1.0)

"""masks="sam2", on the real weights of SAM 2.1 tiny. A low resolution keeps it quick."""

import copy
import gc

import numpy as np
import psutil
import pytest
import torch
from tracking import episode

import canon_gym
from canon_gym import Canonicalizer
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import InputError
from canon_gym.evaluation.perception import score_perception
from canon_gym.frames import Label
from canon_gym.learning.checkpoint import pinned
from canon_gym.perception.prompts import Marks, NothingFound
from canon_gym.perception.scores import iou, overlaps
from canon_gym.perception.source import ModelConfig
from canon_gym.perception.tracking import locate, regions, tracker, vlm
from canon_gym.perception.tracking.attention import attend, rotations
from canon_gym.perception.tracking.sam2 import Sam2
from tests.envs.robosuite import stock
from tests.support import DEVELOPMENT_SEED

pytest.importorskip("transformers")
LIFT, SMALL = TASKS["CanonLift"], "sam2@128"
SCENE, WRIST = LIFT.cameras
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(scope="module")
def frames():
    return episode(LIFT, every=3)


@pytest.fixture(scope="module")
def sam():
    return tracker.Tracker(ModelConfig("sam2", LIFT.cameras, prompts="sim", resolution=224)).network((84, 84))


def moment(frames, step):
    return {key: values[step] for key, values in frames.items()}


def box_of(mask):
    ys, xs = np.nonzero(mask)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


@torch.no_grad()
def test_the_rearranged_attention_equals_transformers_own(sam):
    module, tokens, pointers = copy.deepcopy(sam.model.memory_attention), 10 * 14, 8
    module.config.memory_attention_rope_feat_sizes = [14, 10]
    module.position_ids = cells = module.precompute_positions(module.config)
    assert torch.equal(rotations(module, cells), Sam2(sam.model, (160, 224))._turns)
    pixels, memory, places = torch.randn(1, tokens, 256), *torch.randn(2, 2, 2 * tokens + pointers, 64)
    used = torch.ones(2, 2 * tokens + pointers, dtype=torch.bool)
    used[1, tokens : 2 * tokens] = False
    ours = attend(module, pixels, rotations(module, cells), torch.tensor([0, 0]), memory, places, used)
    for row in range(2):
        kept = [values[row, used[row], None] for values in (memory, places)]
        theirs = module(pixels.transpose(0, 1), kept[0], None, kept[1], pointers)
        assert torch.allclose(ours[row], theirs.view_as(ours[row]), atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_it_follows_robot_and_cube_and_is_labelled_an_oracle(frames, device):
    canonicalizer = Canonicalizer(masks="sam2@224", prompts="sim", task=LIFT, device=device)
    assert (canonicalizer.describe()["oracle"], canonicalizer.describe()["prompts"]) == (True, "sim")
    # Only the first frame's truth is read.
    given = {**frames, "labels": frames["labels"] * (np.arange(len(frames["labels"])) == 0)[:, None, None, None]}
    labels = [canonicalizer.perceive(moment(given, [t]), first=[t == 0])["labels"] for t in range(len(frames["image"]))]
    assert min(iou(overlaps(np.concatenate(labels[1:]), frames["labels"][1:])).values()) >= 0.85


def test_it_runs_in_bfloat16_as_on_cuda(frames, monkeypatch):
    monkeypatch.setattr(tracker, "half_precision", lambda device: torch.autocast("cpu", torch.bfloat16))
    prompts = {"gripper": None, "target": {"box": box_of(frames["labels"][0, 1] == Label.TARGET)}}
    canonicalizer = Canonicalizer(masks=SMALL, prompts=prompts, cameras=WRIST)
    found = [canonicalizer.step(image)[..., 0] > 0 for image in frames["image"][:2, 1]]
    assert iou(overlaps(found[1] * 3, frames["labels"][1, 1]))["target"] > 0.5


def test_slots_keep_their_own_memories_and_a_batch_equals_them_singly(frames):
    """Slot a plays three frames. Slot b joins late, with another start, and then starts again."""
    canonicalizer = Canonicalizer(masks=SMALL, prompts="sim", task=LIFT)
    alone = {"a": canonicalizer.episode(moment(frames, [0, 1, 2])), "b": canonicalizer.episode(moment(frames, [7, 8]))}
    canonicalizer(moment(frames, [0]), ["a"], [True])
    second = canonicalizer(moment(frames, [7, 1]), ["b", "a"], [True, False])
    third = canonicalizer(moment(frames, [2, 8]), ["a", "b"], [False, False])
    assert (np.stack([second[1], third[0]]) != alone["a"][1:]).mean() < 1e-4
    assert (np.stack([second[0], third[1]]) != alone["b"]).mean() < 1e-4
    assert np.array_equal(canonicalizer(moment(frames, [0]), ["b"], [True])[0], alone["a"][0])


def test_boxes_and_points_start_it_and_it_recovers_after_an_occlusion(frames):
    # Cut to an odd size, so that x and y cannot be swapped unnoticed.
    images, truth = frames["image"][:, 1, 11:], frames["labels"][:, 1, 11:]
    prompts = {"gripper": {"points": [[20, 68], [60, 68]]}, "target": {"box": box_of(truth[0] == Label.TARGET)}}
    canonicalizer = Canonicalizer(masks="sam2@224", prompts=prompts, cameras=WRIST)
    assert not canonicalizer.oracle
    first = canonicalizer.step(images[0])
    assert min(iou(overlaps(3 * (first[..., 0] > 0) + 2 * (first[..., 2] > 0), truth[0])).values()) > 0.75
    covered = images[1].copy()
    covered[:50] = images[1, 0, 0]
    hidden = [canonicalizer.step(covered)[..., 0].any() for _ in range(8)]  # Longer than the memory.
    assert not any(hidden)
    assert iou(overlaps(3 * (canonicalizer.step(images[2])[..., 0] > 0), truth[2]))["target"] > 0.8
    canonicalizer.reset()
    assert np.array_equal(canonicalizer.step(images[0]), first)


def test_later_prompts_add_a_role_and_correct_one_at_a_tracking_size_of_its_own():
    images = np.full((5, 96, 160, 3), 200, np.uint8)
    for step, image in enumerate(images):
        image[10:40, 100 + step : 130 + step] = (20, 20, 200)
        image[55:85, 100:130] = (20, 160, 20)
        image[50:75, 20 + step : 45 + step] = (200, 20, 20) if step >= 2 else 200
    gripper = [{"points": [[115, 70]], "frame": 1}, {"points": [[118, 25]], "negative": [[115, 70]], "frame": 3}]
    prompts = {"gripper": gripper, "target": {"box": [22, 50, 47, 75], "points": [[34, 62]], "frame": 2}}
    canonicalizer = Canonicalizer(masks="sam2@256/128x224", prompts=prompts)
    shown = canonicalizer.episode({"image": images[:, None]})[:, 0] > 0
    assert shown[:, 62, 34, 0].tolist() == [False, False, True, True, True]
    assert shown[:, 70, 115, 2].tolist() == [False, True, True, False, False]
    assert shown[:, 25, 118, 2].tolist() == [False, False, False, True, True]
    assert iou(overlaps(3 * shown[4, ..., 0], 3 * (images[4] == (200, 20, 20)).all(axis=2)))["target"] > 0.85
    canonicalizer.reset()
    with pytest.raises(InputError, match=r"\(115, 70\) on frame 1 lies outside the image, which is 100 x 96"):
        canonicalizer.step(images[0, :, :100])


def test_a_goal_is_tracked_as_an_object_of_its_own(make):
    stock.register("Stack")
    env = make("MyStack-ID", masks="sam2@224", prompts="sim", cameras="agentview", channels="labels")
    env.reset(seed=DEVELOPMENT_SEED)
    seen, truth = env.step(np.zeros(7))[0]["agentview_labels"], env.unwrapped.capture(["labels"])["labels"][0]
    for role in (Label.TARGET, Label.GOAL):
        assert ((seen == role) & (truth == role)).sum() > 0.6 * ((seen == role) | (truth == role)).sum()


def test_a_phrase_picks_among_numbered_regions(frames, monkeypatch):
    """The judge here reads the truth. benchmarks/picking.py asks a real model."""
    image, cube, seen = frames["image"][0, 1], frames["labels"][0, 1] == Label.TARGET, []
    monkeypatch.setattr(
        regions, "numbered", lambda i, masks, real=regions.numbered: seen.append(masks) or real(i, masks)
    )

    def judge(pil_image, question):
        assert pil_image.size == (512, 512)
        assert "the cube on the left" in question
        return f"{np.argmax([(mask & cube).sum() / (mask | cube).sum() for mask in seen[-1]]) + 1}."

    monkeypatch.setattr(vlm, "open_model", lambda name, device: judge)
    prompts = {"gripper": None, "target": {"pick": "the cube on the left"}}
    found = Canonicalizer(masks="sam2", prompts=prompts).step(image)[..., 0] > 0
    assert (found & cube).sum() / (found | cube).sum() > 0.8


def test_the_real_smolvlm2_reads_a_image():
    from PIL import Image

    judge = vlm.open_model("HuggingFaceTB/SmolVLM2-500M-Video-Instruct", torch.device("cpu"))
    assert "red" in judge(Image.new("RGB", (512, 512), "red"), "What colour is this? Answer with one word.").lower()


def test_text_starts_it_from_the_detectors_box(frames, monkeypatch):
    """The detector here reads the truth. test_foundation.py has the real class."""
    cube = frames["labels"][0, 1] == Label.TARGET
    boxes = {("some/model", "red cube"): Marks(box=tuple(np.reshape(box_of(cube), (2, 2)).tolist()))}
    monkeypatch.setattr(locate, "Detector", lambda name, device: lambda image, words: boxes[name, words])
    prompts = {"gripper": None, "target": {"text": "red cube", "model": "some/model"}}
    found = Canonicalizer(masks="sam2@224", prompts=prompts).step(frames["image"][0, 1])[..., 0] > 0
    assert (found & cube).sum() / (found | cube).sum() > 0.75


def test_a_start_that_fails_is_named_and_spares_the_other_slots(frames):
    canonicalizer = Canonicalizer(masks=SMALL, prompts="sim", task=LIFT)
    expected = canonicalizer.episode(moment(frames, [0, 1]))[1]
    canonicalizer(moment(frames, [0]), [0], [True])
    both = moment(frames, [1, 0])
    both["labels"][1, 1] &= 2
    with pytest.raises(
        NothingFound, match=f"first frame of the camera '{WRIST}', the target is out of sight"
    ) as caught:
        canonicalizer(both, [0, 1], [False, True])
    assert caught.value.streams == [(1, WRIST)]
    assert np.array_equal(canonicalizer(moment(frames, [1]), [0], [False])[0], expected)


@pytest.mark.parametrize(
    ("box", "message"),
    [([10, 10, 90, 40], "outside the image, which is 84 x 84"), ([0.1, 0.1, 0.5, 0.5], "Give pixels")],
)
def test_a_box_in_other_units_is_refused(frames, box, message):
    with pytest.raises(InputError, match=message):
        Canonicalizer(masks=SMALL, prompts={"gripper": None, "target": {"box": box}}).step(frames["image"][0, 0])


def test_envs_and_the_evaluator_take_it(make):
    envs = make(num_envs=2, masks=SMALL, prompts="sim", cameras=[WRIST])
    envs.reset(seed=DEVELOPMENT_SEED)
    assert envs.step(np.zeros((2, 7)))[0][f"{WRIST}_image"][..., 0].any(axis=(1, 2)).all()
    options = {"episodes": 1, "seed": DEVELOPMENT_SEED, "max_steps": 3, "masks": SMALL, "prompts": "sim"}
    (record,) = canon_gym.evaluate("CanonLift-ID", "bundled:fmp-l0", **options).episodes
    assert (record["error"], record["oracle"]) == (None, True)
    assert record["iou_robot"] > 0.7


@pytest.mark.slow
def test_memory_is_flat_over_300_frames(frames):
    canonicalizer, used = Canonicalizer(masks="sam2@224", prompts="sim", task=LIFT), []
    there_and_back = [*range(len(frames["image"])), *range(len(frames["image"]) - 2, 0, -1)]
    for step in range(300):
        canonicalizer(moment(frames, [there_and_back[step % len(there_and_back)]]), first=[step == 0])
        if step in (39, 299):
            gc.collect()
            used.append(psutil.Process().memory_info().rss / 1e6)
    print(f"{used[0]:.0f} MB after 40 frames of two cameras, and {used[1]:.0f} MB after 300")
    assert used[1] - used[0] < 20


@pytest.mark.slow
def test_it_holds_in_every_variant():
    rows = score_perception("CanonLift", "sam2", prompts="sim", episodes=1, device="auto")["rows"]
    assert min(row[key] for row in rows if row["camera"] == "all" for key in ("iou_robot", "iou_target")) >= 0.85


def test_the_resolution_follows_the_images_size_and_is_recorded():
    shapes = [(32, 32), (84, 84), (96, 128), (224, 224), (544, 960), (2160, 3840)]
    assert [tracker.default_resolution(shape) for shape in shapes] == [320, 320, 480, 864, 1024, 1024]
    prompts = {"gripper": None, "target": {"box": [30, 30, 60, 60]}}
    canonicalizer, image = Canonicalizer("l0", "sam2", prompts=prompts), np.zeros((90, 100, 3), np.uint8)
    image[30:60, 30:60] = 255
    for frame in (image, image, image[:84, :84]):  # An episode keeps the resolution that it began with.
        red = canonicalizer.step(frame)[..., 0] > 0
        assert red[32:58, 32:58].all() and red.sum() < 1100
        if frame is image:
            assert canonicalizer.describe()["masks_resolution"] == 384
    recorded = [canonicalizer.describe(shape)["masks_resolution"] for shape in [(544, 960), (640, 480), (224, 224)]]
    assert recorded == ["1024/448x672", "1024/672x448", "864/544x544"]


def test_a_checkpoint_keeps_the_resolution_of_its_training():
    def masks(name, size, *resolution):
        return pinned({"masks": name, "image_size": size}, *resolution)["masks"]

    assert masks("sam2", 84) == masks("sam2", 84, 320) == "sam2"
    assert (masks("sam2", 256), masks("sam2:a/b", [84, 128], 480)) == ("sam2@320", "sam2:a/b@480")
    assert masks(masks("sam2", [480, 640], "1024/448x672"), [480, 640]) == "sam2@1024/448x672"
    assert (masks("sam2:a/b@512", 256), masks("learned", 256)) == ("sam2:a/b@512", "learned")

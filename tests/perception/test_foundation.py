"""SAM 3, Depth Anything 3, transformers' depth models and Grounding DINO, through their real classes."""

import json
import re
import shutil

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from canon_gym import Canonicalizer, canonicalize, hub
from canon_gym.adaptation.adapters import train_da3, train_sam3, union_logits
from canon_gym.datasets import robomimic
from canon_gym.datasets.collect import collect
from canon_gym.datasets.convert import convert
from canon_gym.errors import InputError, SetupError
from canon_gym.evaluation.perception import score_perception
from canon_gym.perception import da3, sam3
from canon_gym.perception.hub_depth import gives_disparity
from canon_gym.perception.prompts import NothingFound
from canon_gym.perception.source import ModelConfig
from canon_gym.perception.tracking import detector
from canon_gym.policies.examples import Demonstrations
from tests.envs.robosuite import stock
from tests.support import DEVELOPMENT_SEED, cli

T = pytest.importorskip("transformers")
tiny_models = pytest.importorskip("tiny_models")
CAMERAS = ["agentview", "robot0_eye_in_hand"]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(scope="module")
def tiny_sam3(tmp_path_factory):
    return tiny_models.sam3(tmp_path_factory.mktemp("sam3"))


@pytest.fixture(scope="module")
def tiny_da3(tmp_path_factory):
    pytest.importorskip("depth_anything_3")
    return tiny_models.da3(tmp_path_factory.mktemp("da3"))


@pytest.fixture(scope="module")
def few_frames(tmp_path_factory):
    """A file with two steps of a real demonstration."""
    folder = tmp_path_factory.mktemp("frames")
    collect("CanonLift-ID", folder / "whole.hdf5", 1)
    whole = robomimic.Dataset(folder / "whole.hdf5")
    keys = ["actions", *(f"obs/{camera}_{channel}" for camera in CAMERAS for channel in ("image", "labels", "depth"))]
    short = robomimic.Demonstration({key: values[[5, 20]] for key, values in next(whole.read(keys)).items()})
    robomimic.write(folder / "few.hdf5", [short], {}, whole.about)
    return folder / "few.hdf5"


@pytest.fixture(scope="module")
def images(few_frames):
    """(2, cameras, 84, 84, 3)"""
    return np.stack(list(next(robomimic.Dataset(few_frames).read([f"obs/{c}_image" for c in CAMERAS])).values()), 1)


def singly(canonicalizer, images, channel):
    return np.concatenate([canonicalizer.perceive({"image": image[None]})[channel] for image in images])


def adapted(folder):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    assert {tensor.shape[0] for name, tensor in tensors.items() if "lora_A" in name} == {8}
    assert all(tensor.any() for tensor in tensors.values())
    return {name.partition("/lora_")[0].replace("/", ".") for name in tensors}


def test_sam3_gives_the_union_of_what_the_plain_model_finds(tiny_sam3, images):
    prompts = {"gripper": "robot gripper", "target": ["red cube", "box"]}
    labels = Canonicalizer(masks=f"sam3:{tiny_sam3}", prompts=prompts, cameras=CAMERAS).perceive({"image": images})
    model, processor = T.Sam3Model.from_pretrained(tiny_sam3), T.Sam3Processor.from_pretrained(tiny_sam3)
    expected = np.zeros((84, 84), np.uint8)
    for label, text in [(2, "robot gripper"), (3, "red cube"), (3, "box")]:
        with torch.no_grad():
            outputs = model(**processor(images=images[1, 0], text=text, return_tensors="pt"))
        for mask in processor.post_process_instance_segmentation(outputs, target_sizes=[(84, 84)])[0]["masks"]:
            expected[mask.bool()] = label
        # Training sees the same union.
        coarse = processor.post_process_instance_segmentation(outputs)[0]["masks"].bool().any(dim=0)
        assert torch.equal(union_logits(outputs)[0] > 0, coarse)
    assert len(np.unique(expected)) > 1
    assert np.array_equal(labels["labels"][1, 0], expected)


@pytest.mark.parametrize("device", DEVICES)
def test_sam3_encodes_each_text_and_image_once_and_a_batch_equals_its_frames(tiny_sam3, images, monkeypatch, device):
    counts = {"get_text_features": 0, "get_vision_features": 0}
    for name in counts:

        def counted(self, values, *more, name=name, real=getattr(T.Sam3Model, name)):  # noqa: B008
            counts[name] += len(values)
            return real(self, values, *more)

        monkeypatch.setattr(T.Sam3Model, name, counted)
    monkeypatch.setattr(sam3, "_CPU_BATCH", 3)
    # The cameras have unequally many prompts.
    prompts = {
        CAMERAS[0]: {"gripper": "hand", "target": ["cube", "box"]},
        CAMERAS[1]: {"gripper": None, "target": "cube"},
    }
    canonicalizer = Canonicalizer(masks=f"sam3:{tiny_sam3}", prompts=prompts, cameras=CAMERAS, device=device)
    batch = canonicalizer.perceive({"image": images})["labels"]
    assert counts == {"get_text_features": 3, "get_vision_features": 4}
    assert 0 < (batch == 3).mean() < 1
    assert not (batch[:, 1] == 2).any()
    assert (batch != singly(canonicalizer, images, "labels")).mean() < (1e-4 if device == "cpu" else 0.02)
    assert counts["get_text_features"] == 3


@pytest.mark.once
def test_sam3_reads_each_episodes_own_phrase(tiny_sam3, images, few_frames, tmp_path):
    options = {"masks": f"sam3:{tiny_sam3}", "cameras": CAMERAS}
    canonicalizer, phrases = Canonicalizer(task="CanonChoose", **options), ["red cube", "box"]
    found = canonicalizer.perceive({"image": images[[0, 0]]}, target_texts=phrases)["labels"]
    assert not np.array_equal(*found)
    for labels, phrase in zip(found, phrases, strict=True):
        assert np.array_equal(labels, singly(Canonicalizer(prompts=phrase, **options), images[:1], "labels")[0])
    with pytest.raises(InputError, match="adapter learns fixed words"):
        train_sam3(few_frames, tmp_path / "adapter", model=str(tiny_sam3), prompts="{target}")


@pytest.mark.once
def test_an_episodes_words_reach_sam3_from_datasets_and_in_scores(tiny_sam3, tmp_path, monkeypatch):
    heard, seeing = [], {"masks": f"sam3:{tiny_sam3}", "prompts": {"gripper": None, "target": "{target}"}}

    def listen(self, images, texts):
        heard.extend(text for text in texts if heard[-1:] != [text])
        return {text: torch.ones(images.shape[:3], dtype=torch.bool) for text in texts}

    monkeypatch.setattr(sam3.Sam3, "_masks", listen)
    collect("CanonChoose-ID", raw := tmp_path / "raw.hdf5", 2, cameras=["armview"], image_size=16, seed=1)
    with h5py.File(raw, "a") as file:
        words = [file[f"data/demo_{index}"].attrs["target_text"] for index in range(2)]
        del file["data/demo_1"].attrs["target_text"]  # 0.4.0 recorded the instruction alone.
    assert words[0] != words[1]
    convert(raw, tmp_path / "converted.hdf5", view="l0", **seeing)
    canonicalize(raw, tmp_path / "canonical.hdf5", **seeing)
    list(Demonstrations(raw, **seeing).images())
    score_perception("CanonChoose-ID", **seeing, data=raw, episodes=2, cameras="armview", image_size=16)
    assert heard == words * 4


def test_sam3_looks_for_every_role_of_a_task(tiny_sam3):
    stock.register("Stack", goal_text="green cube")
    options = {"masks": f"sam3:{tiny_sam3}", "task": "MyStack"}
    found = Canonicalizer(prompts="red cube", **options).describe()["prompts"]
    assert found == {"gripper": "robot gripper", "target": "red cube", "goal": "green cube"}
    for wrong in ({}, {"goal": "bin", "other": "lid"}):
        with pytest.raises(InputError, match='a dict with "gripper" and "target" and "goal", and may have "arm";'):
            Canonicalizer(prompts={"gripper": None, "target": "cube", **wrong}, **options)


def test_footage_has_no_phrase_and_says_so(tiny_sam3, tmp_path):
    Image.fromarray(np.zeros((16, 16, 3), np.uint8)).save(tmp_path / "0.png")
    with pytest.raises(InputError, match="Write it out in prompts"):
        canonicalize(tmp_path / "0.png", tmp_path / "out", masks=f"sam3:{tiny_sam3}", task="CanonChoose")


def test_sam3_takes_the_tasks_text_and_says_when_it_finds_nothing(tiny_sam3, make, monkeypatch):
    env = make(masks=f"sam3:{tiny_sam3}")
    assert env.get_wrapper_attr("canonicalizer").describe()["prompts"] == {"gripper": "robot gripper", "target": "cube"}
    assert env.reset(seed=DEVELOPMENT_SEED)[0]["agentview_image"].any()
    monkeypatch.setattr(sam3, "THRESHOLD", 1.0)
    assert not env.step(np.zeros(7))[0]["agentview_image"].any()  # Later on, things may well be hidden.
    with pytest.raises(NothingFound, match=r"first frame, SAM 3 finds no 'cube'.*train sam3"):
        env.reset(seed=DEVELOPMENT_SEED)
    scores = score_perception(
        "CanonLift-ID", f"sam3:{tiny_sam3}", episodes=1, seed=DEVELOPMENT_SEED, cameras=CAMERAS[:1]
    )
    assert scores["rows"][0]["iou_robot"] == 0


def test_sam3_is_content_if_a_camera_of_another_size_shows_the_thing(tiny_sam3, monkeypatch):
    def by_brightness(self, images, texts):
        return dict.fromkeys(texts, images[..., 0] > 0)

    monkeypatch.setattr(sam3.Sam3, "_masks", by_brightness)
    canonicalizer = Canonicalizer(masks=f"sam3:{tiny_sam3}", prompts="cube", cameras=["wrist", "top"])
    dark, bright = np.zeros((8, 8), np.uint8), np.full((9, 9), 255, np.uint8)
    assert [image.any() for image in canonicalizer.step({"wrist": dark, "top": bright}).values()] == [False, True]
    canonicalizer.reset()
    with pytest.raises(NothingFound, match="in any camera"):
        canonicalizer.step({"wrist": dark, "top": 0 * bright})


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        ("sim", "SAM 3 takes plain text"),
        ({"gripper": None, "target": {"box": [0, 0, 9, 9]}}, "plain text"),
        ("a " * 40, "32 tokens"),
    ],
)
def test_sam3_refuses_other_prompts(tiny_sam3, prompts, message):
    with pytest.raises(InputError, match=message):
        Canonicalizer(masks=f"sam3:{tiny_sam3}", prompts=prompts)


def test_sam3s_adapter_is_the_papers_learns_and_reloads(tiny_sam3, few_frames, images, tmp_path):
    options = {"model": str(tiny_sam3), "prompts": "red cube", "batch_size": 2, "device": "cpu"}
    before = train_sam3(few_frames, tmp_path / "short", epochs=3, **options)
    after = train_sam3(few_frames, out := tmp_path / "long", epochs=60, **options)
    assert after < 0.9 * before
    layers = {re.sub(r".*layers\.", "", name) for name in adapted(out) if name.startswith("text_encoder.")}
    assert layers == {f"{block}.self_attn.{part}_proj" for block in range(2, tiny_models.TEXT_BLOCKS) for part in "qv"}
    assert len(adapted(out)) == 8
    config = json.loads((out / "config.json").read_text())
    assert config["lora"] == {"r": 8, "lora_alpha": 16, "lora_dropout": 0.05}
    assert (config["training"]["learning_rate"], config["training"]["weight_decay"]) == (5e-4, 1e-2)

    plain = Canonicalizer(masks=f"sam3:{tiny_sam3}", prompts="red cube", cameras=CAMERAS)({"image": images})
    first, second = (Canonicalizer(masks=out, cameras=CAMERAS) for _ in range(2))
    assert first.describe()["prompts"]["target"] == "red cube"
    assert np.array_equal(first({"image": images}), second({"image": images}))
    assert not np.array_equal(first({"image": images}), plain)
    with pytest.raises(InputError, match="predicts labels alone"):
        Canonicalizer("l1", out, out, cameras=CAMERAS)
    with pytest.raises(InputError, match=r"trained on CanonLift.*For CanonOpenBox, give prompts"):
        Canonicalizer(masks=out, task="CanonOpenBox")
    (out / "config.json").write_text(json.dumps({**config, "base_sha256": "0"}))
    with pytest.raises(InputError, match="adapts other weights"):
        Canonicalizer(masks=out, cameras=CAMERAS)


@pytest.mark.parametrize("device", DEVICES)
def test_da3_equals_the_library_on_each_image_alone(tiny_da3, images, device):
    canonicalizer = Canonicalizer("l1", "sim", f"da3:{tiny_da3}@84", cameras=CAMERAS, device=device)
    depth = canonicalizer.perceive({"image": images, "labels": np.zeros(images.shape[:-1], np.uint8)})["depth"]
    source = da3.DepthAnything3(ModelConfig("da3", CAMERAS, model=str(tiny_da3), resolution=84))
    for ours, image in zip(depth[0], images[0], strict=True):
        pixels = (torch.from_numpy(image / 255) - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
            [0.229, 0.224, 0.225]
        )
        theirs = source.model(pixels.float().permute(2, 0, 1)[None, None]).depth[0, 0].numpy()
        assert np.abs(ours - theirs).max() < theirs.std() * (0.01 if device == "cpu" else 1)
    assert source.forward(torch.from_numpy(images[0, :1, :51, :77])).shape == (1, 51, 77)


def test_da3s_adapter_is_the_papers_learns_and_reloads(tiny_da3, few_frames, images, tmp_path):
    options = {"model": str(tiny_da3), "resolution": 28, "batch_size": 2, "device": "cpu"}
    train_da3(few_frames, out := tmp_path / "adapter", epochs=10, **options)
    parts = ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")
    assert adapted(out) == {f"backbone.pretrained.blocks.{block}.{part}" for block in range(12) for part in parts}
    training = json.loads((out / "config.json").read_text())["training"]
    assert (training["learning_rate"], training["weight_decay"]) == (1e-4, 0)

    truth = np.stack(list(next(robomimic.Dataset(few_frames).read([f"obs/{c}_depth" for c in CAMERAS])).values()), 1)
    losses = []
    for choice in (f"da3:{tiny_da3}@28", out):
        canonicalizer = Canonicalizer("l1", "learned", choice, task="CanonLift")
        error = np.log(canonicalizer.perceive({"image": images})["depth"] / truth)
        losses.append(np.sqrt((error**2).mean(axis=(2, 3)) - 0.85 * error.mean(axis=(2, 3)) ** 2).mean())
    assert losses[1] < losses[0]


@pytest.mark.once
def test_adapters_never_train_on_a_preset(tmp_path):
    collect("CanonLift-OOD1", data := tmp_path / "ood.hdf5", 1)
    for command in (["sam3"], ["da3"], ["distill", "--masks", "learned"]):
        assert "presets are a test set" in cli("train", *command, data, "--out", tmp_path / "out", status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["ood.hdf5"]


@pytest.mark.parametrize(("kind", "sign"), [("relative", -1), ("metric", 1)])
def test_a_depth_model_by_name_is_turned_so_that_far_is_large(tmp_path, images, kind, sign):
    folder = tiny_models.depth_anything(tmp_path, kind)
    canonicalizer = Canonicalizer("l1", "learned", folder, task="CanonLift")
    depth = canonicalizer.perceive({"image": images})["depth"]
    assert np.allclose(depth, singly(canonicalizer, images, "depth"), rtol=1e-4)
    processor, model = (
        T.AutoImageProcessor.from_pretrained(folder),
        T.AutoModelForDepthEstimation.from_pretrained(folder),
    )
    outputs = model(**processor(images=images[0, 0], return_tensors="pt"))
    raw = processor.post_process_depth_estimation(outputs, [(84, 84)])[0]["predicted_depth"].detach().numpy()
    assert raw.std() > 1e-3
    assert np.allclose(depth[0, 0], raw**sign, rtol=1e-4)


def test_every_depth_family_of_transformers_is_placed_or_refused():
    assert gives_disparity(T.DPTConfig())
    assert not gives_disparity(T.DPTConfig(backbone_config=T.Dinov2Config()))
    assert not any(map(gives_disparity, [T.ZoeDepthConfig(), T.GLPNConfig(), T.DepthProConfig()]))
    with pytest.raises(InputError, match="swap near and far"):
        gives_disparity(T.BertConfig())


def test_the_detector_gives_the_librarys_best_box_or_a_message(tmp_path, images, monkeypatch):
    folder, image = tiny_models.grounding_dino(tmp_path), images[0, 0, :61]
    found = detector.Detector(str(folder), torch.device("cpu"))
    processor, model = (
        T.AutoProcessor.from_pretrained(folder),
        T.GroundingDinoForObjectDetection.from_pretrained(folder),
    )
    outputs = model(**processor(images=image, text=[["red cube"]], return_tensors="pt"))
    (theirs,) = processor.post_process_grounded_object_detection(outputs, target_sizes=[(61, 84)])
    box = theirs["boxes"][theirs["scores"].argmax()].detach().view(2, 2).numpy().clip(0, [84, 61])
    assert np.allclose(found(torch.from_numpy(image), "Red cube").box, box, atol=1e-3)
    monkeypatch.setattr(detector, "THRESHOLD", 1.1)
    with pytest.raises(NothingFound, match="finds no 'red cube'"):
        found(torch.from_numpy(image), "red cube")


def test_gated_missing_and_damaged_weights_get_a_message(tiny_sam3, tmp_path, monkeypatch):
    import huggingface_hub

    def gated(name, **options):
        raise huggingface_hub.errors.LocalEntryNotFoundError("403 Forbidden")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", gated)
    for keywords, name in [
        ({"masks": "sam3"}, "facebook/sam3"),
        ({"masks": "sam2", "prompts": "sim"}, "facebook/sam2"),
    ]:
        with pytest.raises(SetupError, match=f"{name}.*gated.*hf auth login"):
            Canonicalizer(task="CanonLift", **keywords)
    with pytest.raises(SetupError, match="some/model"):
        Canonicalizer("l1", depth="some/model", task="CanonLift")

    weights = shutil.copytree(tiny_sam3, tmp_path / "copy") / "model.safetensors"
    tensors = safetensors.torch.load_file(tiny_sam3 / weights.name)
    for damage, message in [
        (lambda: safetensors.torch.save_file(dict(list(tensors.items())[1:]), weights), "lacks 1 weights"),
        (lambda: weights.write_bytes(weights.read_bytes()[:5000]), "damaged"),
        (lambda: weights.rename(weights.with_name("pytorch_model.bin")), "no .safetensors"),
    ]:
        damage()
        with pytest.raises(InputError, match=message):
            Canonicalizer(masks=f"sam3:{weights.parent}", task="CanonLift")


def present(name):
    try:
        return hub.fetch(name, "foundation")
    except SetupError:
        pytest.skip(f"the weights of {name} cannot be had on this machine")


@pytest.mark.slow
def test_the_real_sam3_finds_the_cube():
    present(sam3.MODEL)
    options = {"episodes": 1, "seed": DEVELOPMENT_SEED, "cameras": CAMERAS[1:], "image_size": 256, "device": "auto"}
    assert score_perception("CanonLift-ID", "sam3", **options)["rows"][0]["iou_target"] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "name"), [("da3", da3.MODEL), ("depth-anything/Depth-Anything-V2-Small-hf",) * 2])
def test_real_depth_rises_with_distance(make, depth, name):
    if depth == "da3":
        pytest.importorskip("depth_anything_3")
    present(name)
    env = make(view="rgb", image_size=256)
    env.reset(seed=DEVELOPMENT_SEED)
    truth = {key: values[None] for key, values in env.unwrapped.capture(["image", "labels", "depth"]).items()}
    found = Canonicalizer("l1", "sim", depth, task="CanonLift", device="auto").perceive(truth)["depth"]
    assert np.corrcoef(np.log(found[0, 0]).ravel(), np.log(truth["depth"][0, 0]).ravel())[0, 1] > 0.5


@pytest.mark.slow
def test_the_real_detector_boxes_the_cube(make):
    present(detector.MODEL)
    env = make(view="rgb", image_size=256)
    env.reset(seed=DEVELOPMENT_SEED)
    truth = env.unwrapped.capture(["image", "labels"])
    marks = detector.Detector(None, torch.device("cpu"))(torch.from_numpy(truth["image"][0]), "red cube")
    x, y = np.mean(marks.box, axis=0).astype(int)
    assert truth["labels"][0, y, x] == 3

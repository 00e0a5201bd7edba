"""The paper's Flow Matching Policy and Diffusion Policy, on the real timm and diffusers."""

import numpy as np
import pytest
import torch

from canon_gym.cli import app
from canon_gym.datasets.collect import collect
from canon_gym.errors import InputError, SetupError
from canon_gym.learning.loop import TrainingConfig
from canon_gym.learning.runtime import seeded
from canon_gym.policies import resnet
from canon_gym.policies.load import load_policy
from canon_gym.policies.objectives import OBJECTIVES
from canon_gym.policies.train import train_policy
from canon_gym.policies.unet import UNetNetwork, UNetShape
from tests.policy_support import examples_of, predicted, unexplained

timm = pytest.importorskip("timm")
pytest.importorskip("diffusers")

NARROW = {"stages": 1, "resolution": 16, "widths": [16, 16], "chunk": 8, "played": 4, "draws": 2, "ode_steps": 4}
S2 = {"view": "s2", "masks": "sim", "depth": "sim"}


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    collect("CanonLift-ID", path := tmp_path_factory.mktemp("data") / "demos.hdf5", 2, image_size=32, noise=0)
    return path


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_sampling_from_the_exact_guess_gives_the_data(objective):
    """For Gaussian data the best guess is linear. Fitted on what the loss asks, it must serve the sampler too."""
    method, asked = OBJECTIVES[objective](50), []
    with seeded(0):
        data, noise = 2 + 0.5 * torch.randn(1, 200_000, 1, 1), torch.randn(1, 2000, 1, 1)
        method.loss(lambda x, time: asked.append((x, time)) or x, data)
    x, times = asked[0]

    def guess(now, time):
        near = (times - time[0, 0]).abs() < 0.009
        slope, intercept = np.polyfit(x[near], data[near], 1)
        return (slope * now + intercept).float()

    samples = method.sample(guess, noise)
    assert (samples.mean().item(), samples.std().item()) == pytest.approx((2, 0.5), abs=0.07)


@pytest.mark.parametrize("preset", ["fmp", "diffusion"])
def test_it_learns_through_the_adapter_and_logs(demos, tmp_path, preset, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    words = ["train", "policy", demos, "--preset", preset, "--out", tmp_path / "p", "--logs", tmp_path / "logs"]
    words += ["--steps", 120, "--batch-size", 8, "--learning-rate", 6e-3, *(f"--{k}={v}" for k, v in S2.items())]
    app([*map(str, words), *(f"--set={name}={value}" for name, value in NARROW.items())], standalone_mode=False)
    losses = events.EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("loss")
    assert [event.step for event in losses] == [20, 120]
    assert losses[1].value < losses[0].value

    monkeypatch.setattr(timm.models._builder, "load_pretrained", None)  # A checkpoint needs no download.
    policy, examples = load_policy(tmp_path / "p", "CanonLift"), examples_of(demos, tmp_path, **S2)
    assert policy.observed_frames == 2
    assert unexplained(policy, examples) < 0.7  # Ignoring the observations would leave 1 or more.
    together = predicted(policy, examples, [0, 9, 20])
    assert together.shape == (3, 4, 7)
    np.testing.assert_allclose(together[1], predicted(policy, examples, [9])[0], atol=1e-4)
    assert not np.allclose(together, predicted(load_policy(f"{tmp_path}/p?ode_steps=1"), examples, [0, 9, 20]))
    with pytest.raises(InputError, match="ode_steps must be a whole number from 1 to"):
        load_policy(f"{tmp_path}/p?ode_steps={5 if preset == 'fmp' else 101}")


def test_the_default_has_imagenets_resnet_and_image_only_ignores_the_state():
    network = UNetNetwork(UNetShape(1, 3, 8, 7, "flow", image_only=True)).eval()
    imagenet = timm.create_model("resnet18.a1_in1k", pretrained=True)
    assert torch.equal(network.eyes[0].trunk.layer4[1].conv2.weight, imagenet.layer4[1].conv2.weight)
    dark, noise = torch.zeros(1, 2, 84, 84, 3, dtype=torch.uint8), torch.ones(1, 1, 16, 7)
    earlier = dark.clone()
    earlier[:, 0, :30] = 255

    @torch.no_grad()
    def guess(image, state):
        return network.guesser([image], torch.full((1, 2, 8), state))(noise, torch.zeros(1, 1, 1, 1))

    assert torch.equal(guess(dark, 0.0), guess(dark, 1.0))
    assert not torch.equal(guess(dark, 0.0), guess(earlier, 0.0))


def test_the_crop_is_random_in_training_and_central_after():
    eye = resnet.ResNetEncoder(3, 1, 4, 0, 0.8, fetch=False)
    pixels = torch.arange(100.0).view(10, 10, 1).expand(200, 2, 10, 10, 3)
    with seeded(0):
        crops = eye.cropped(pixels)
    corners = crops[:, :1, :1, :1, :1]
    assert set(corners.flatten().tolist()) == {10 * y + x for y in range(3) for x in range(3)}
    assert torch.equal(crops - corners, pixels[:, :, :8, :8])
    assert torch.equal(eye.eval().cropped(pixels), pixels[:, :, 1:9, 1:9])


def test_missing_imagenet_weights_are_named(demos, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SetupError, match=f"Cannot get {resnet.WEIGHTS}"):
        train_policy(demos, tmp_path / "p", preset="fmp", view="rgb", budget=TrainingConfig(1, 2, 1e-3))

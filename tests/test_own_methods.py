"""The user's own views, augmentations and shifts."""

import importlib
import json
import re
import sys
from dataclasses import dataclass

import h5py
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from canon_gym import Canonicalizer, canonicalize, evaluate, register_shift, register_view
from canon_gym.cli import app
from canon_gym.datasets.convert import convert
from canon_gym.errors import InputError
from canon_gym.evaluation.suite import suite_variants
from canon_gym.learning import checkpoint, loop
from canon_gym.learning.loop import TrainingConfig
from canon_gym.ood_variants import ALL_FACTORS, Factor, Scene, Texture
from canon_gym.ood_variants.factors import parse_factor
from canon_gym.policies.augmentation import Augmentation
from canon_gym.policies.load import load_policy
from canon_gym.policies.train import train_policy
from canon_gym.user_code import code_sha256
from canon_gym.views import VIEWS
from canon_gym.wrappers import SensorShift
from tests.support import DEVELOPMENT_SEED, ROOT, recorded_by_1_4

MANUAL = "".join(re.findall(r"```python\n(?s:(.*?))```", (ROOT / "docs/own-methods.md").read_text()))
MINE = re.sub(r"(?m)^envs? = .*$", "", MANUAL)
TINY = {"budget": TrainingConfig(3, 4, 1e-3), "device": "cpu"}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write a module, and import it afresh."""

    def load(source, name="mine"):
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        sys.modules.pop(name, None)
        return importlib.import_module(name)

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    yield load
    for name in ("mine", "moved", "helpers"):
        sys.modules.pop(name, None)


CODE = """
import functools
import numpy as np
import helpers

LEVEL, TABLE, KERNEL = 3, {"a": {1, "b"}}, np.ones(2)

@functools.cache
def inner(x):
    return x + LEVEL

class Scale:
    def __init__(self, gain):
        self.gain = gain
    def __call__(self, x):
        return self.gain * x

scale, unused = Scale(2), 1

def f(x, power=2):
    return [scale(inner(y)) ** power for y in helpers.rows(x)], TABLE, KERNEL, np.abs(x), lambda: f"{x:>3} px"
"""


def test_a_hash_follows_the_code_and_nothing_else(load):
    def hashed(source, helper="def rows(x): return x", name="mine"):
        load(helper, "helpers")
        return code_sha256(load(source, name).f)

    plain = hashed(CODE)
    assert plain[:16] == "2b89ce0f79a98897"  # In every version of Python.
    reworded = CODE.replace("def f(x, power=2):", '# Hm.\ndef f(\n    x: int, power = 2\n):\n    "Doc."')
    assert plain == hashed(reworded.replace("Scale(2), 1", "Scale(2), 0"), name="moved")
    edits = [
        *(("** power", "* power"), ("power=2", "power=3"), ("x + LEVEL", "x - LEVEL"), ("= 3,", "= 4,")),
        *(('"b"', '"c"'), ("ones", "zeros"), ("Scale(2)", "Scale(3)"), ("gain * x", "gain + x"), (">3", ">4")),
    ]
    others = {hashed(CODE.replace(*edit)) for edit in edits} | {hashed(CODE, "def rows(x): return -x")}
    assert len(others - {plain}) == len(edits) + 1


def test_a_global_that_a_function_assigns_is_not_hashed(load):
    mine = load("MODEL = None\ndef f(x):\n    global MODEL\n    MODEL = MODEL or abs\n    return MODEL(x)")
    before = code_sha256(mine.f)
    assert mine.f(-1) == 1 and code_sha256(mine.f) == before


def test_a_hash_covers_closures_weights_and_code_without_source():
    def scaled(gain):
        return lambda x: gain * x

    network = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1))
    before = code_sha256(scaled(network))
    assert before == code_sha256(scaled(network))
    network[0].bias.data += 1
    assert len({before, *(code_sha256(scaled(gain)) for gain in (1, 2, network))}) == 4
    first, again, other = (code_sha256(eval(f"lambda x: [y + {n} for y in x]", {})) for n in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_a_view_takes_any_batch_and_cannot_change_its_inputs(batched, kind):
    def cut(labels, image):
        assert image.ndim == 3 + batched and (batched or isinstance(image, np.ndarray))
        image[labels == 0] = 0
        return image[..., 1:2]

    register_view("cut", cut, ["labels", "image"], channels=1, batched=batched)
    rng = np.random.default_rng(0)
    image, labels = rng.integers(1, 256, (3, 2, 4, 5, 3), np.uint8), rng.integers(2, size=(3, 2, 4, 5), dtype=np.uint8)
    shown = VIEWS["cut"]({"image": kind(image), "labels": kind(labels)})
    assert type(shown) is type(kind(image)) and image.all()
    assert np.array_equal(shown, (image[..., 1] * labels)[..., None])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image: image / 255, r"returned float64, and must return uint8 of shape \(4, 5, 3\)"),
        (lambda image: image[..., 0], r"the shape \(4, 5\).*channels="),
        (lambda image: None, "returned NoneType"),
        (lambda image: image.edges, r"failed at .*test_own_methods.py:\d+: AttributeError"),
    ],
)
def test_what_a_view_returns_is_checked(function, message):
    register_view("faulty", function)
    with pytest.raises(InputError, match=f"The view 'faulty' .*{message}"):
        Canonicalizer("faulty").step(np.zeros((4, 5, 3), np.uint8))


def test_faulty_registrations_are_refused(load):
    for arguments, message in [
        (("l0", abs), "built in"),
        (("a&b", abs), "letters, digits"),
        (("mine", "edges"), "must be a function"),
        (("mine", abs, "masks"), "Valid: .*labels"),
        (("mine", abs, ()), "at least one"),
        (("mine", lambda image: image, ("image", "depth")), r"called as function\(image, depth\)"),
    ]:
        with pytest.raises(InputError, match=message):
            register_view(*arguments)
    with pytest.raises(InputError, match="uses later, which is not defined yet"):
        load("import canon_gym\ncanon_gym.register_view('mine', lambda x: later(x))\ndef later(x): return x")

    class Blur(Factor):
        def edit(self, scene, severity, rng): ...

    class Fog(Blur):
        density: float = 1

    for kind, message in [(Blur, "built in"), (Fog, "put @dataclass"), (Factor, "that has edit"), (abs, "subclass")]:
        with pytest.raises(InputError, match=message):
            register_shift(kind)
    for unknown in (lambda: Canonicalizer("mine"), lambda: parse_factor("fog")):
        with pytest.raises(InputError, match="--import MODULE"):
            unknown()


def test_what_a_shift_does_is_checked():
    scene, image = Scene(), np.zeros((4, 5, 3), np.uint8)
    for faulty in (lambda x, *_: x[1:], lambda x, *_: None, lambda x, *_: x + np.nan):
        scene.appearance.filters[:] = [faulty]
        with pytest.raises(InputError, match=r"must return an image of shape \(4, 5, 3\)"):
            scene.appearance.filtered([image], ["camera"], 0)
    for attempt, message in [
        (lambda: scene.paint("table", (255, 0, 0)), "divide 0-255"),
        (lambda: scene.paint("table", "red", 50), "from 0 to 1"),
        (lambda: Texture(image), r"\(256, 256, 3\)"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()


def test_what_an_augmentation_returns_is_checked():
    images = torch.ones(2, 1, 2, 4, 5, 3, dtype=torch.uint8)
    assert Augmentation(lambda x: 2 * x.numpy())(images, None).equal(2 * images)
    for function, message in [
        (lambda x: x / 255, r"returned torch.float32 .* \(2, 2, 4, 5, 3\)"),
        (lambda x: x.movedim(-1, 2), "channels last"),
        (lambda x, strength: x, r"called as function\(images\)"),
        ("jitter", "give mine:jitter"),
        ("json:jitter", "Unknown augmentation"),
    ]:
        with pytest.raises(InputError, match=message):
            Augmentation(function)(images, None)


@pytest.mark.once
def test_envs_show_a_view_and_a_shift(load, make):
    mine = load(MINE)
    options = {"image_size": 32, "masks": "sim", "shifts": parse_factor("vignette=0.8")}
    raw = make(view="rgb", channels="labels", **options).reset(seed=DEVELOPMENT_SEED)[0]
    shown = make(view="edges", num_envs=2, **options).reset(seed=DEVELOPMENT_SEED)[0]["agentview_image"][0]
    assert shown.any() and np.array_equal(shown, mine.edges(raw["agentview_image"], raw["agentview_labels"]))
    assert Canonicalizer("edges", "sim").oracle and "vignette" not in ALL_FACTORS

    @dataclass(frozen=True)
    class Paint:
        def apply(self, scene, rng):
            scene.paint("table", "red")

    plain = make(view="rgb", image_size=32)
    filtered = SensorShift(plain, options["shifts"]).reset(seed=DEVELOPMENT_SEED)[0]
    assert np.array_equal(filtered["agentview_image"], raw["agentview_image"])
    with pytest.raises(InputError, match="needs a canon_gym env"):
        SensorShift(plain, Paint()).reset()


@pytest.mark.once
def test_a_view_reaches_envs_in_other_processes(fake_rlbench, make):
    register_view("negative", lambda image: 255 - image)
    options = {"num_envs": 1, "image_size": 32, "env_wrappers": [lambda env: env]}
    shown = make("CanonRLBenchOpenBox-ID", view="negative", **options).reset(seed=0)[0]
    raw = make("CanonRLBenchOpenBox-ID", view="rgb", image_size=32).reset(seed=0)[0]
    key = next(key for key in raw if key.endswith("_image"))
    assert np.array_equal(shown[key][0], 255 - raw[key])


@pytest.mark.once
def test_the_manuals_methods_run_from_the_command_line_and_are_known_by_their_code(load, tmp_path, monkeypatch):
    def command(words):
        return CliRunner().invoke(app, ["--import", "mine", *words.split()], catch_exceptions=False).output

    mine = load(MINE)
    command("collect CanonLift-ID --episodes 1 --image-size 32 --shift vignette=0:0.5 --out demos.hdf5")
    command("train policy demos.hdf5 --view edges --masks sim --augment dim --steps 2 --batch-size 2 --out weights")
    canonicalize("demos.hdf5", "edges.hdf5", "edges", masks="sim")
    with h5py.File("demos.hdf5") as raw, h5py.File("edges.hdf5", "r+") as shown:
        image, labels = (raw[f"data/demo_0/obs/agentview_{channel}"][3] for channel in ("image", "labels"))
        assert np.array_equal(shown["data/demo_0/obs/agentview_image"][3], mine.edges(image, labels))
        del shown["data/demo_0/obs/agentview_labels"]
    with pytest.raises(InputError, match="holds no labels"):
        train_policy("edges.hdf5", "other", augment=mine.dim, **TINY)

    (tmp_path / "suite.toml").write_text("[corners]\nvignette = { severity = 1, power = 4 }")
    assert suite_variants("suite.toml", None) == [("corners", (mine.Vignette(1, 4),))]
    run = "eval CanonLift --policy weights --suite suite.toml --episodes 1 --max-steps 2 --num-envs 1 --videos 0"
    monkeypatch.setattr("canon_gym.evaluation.report.Results._plots", lambda _: {})
    assert "(oracle)" in command(f"{run} --out run") and "augmented by dim" in (tmp_path / "run/results.md").read_text()
    about = json.loads((tmp_path / "run/summary.json").read_text())["tasks"]["CanonLift"]
    setup, recorded = about["policies"]["weights"]["setup"], VIEWS["edges"].sha256
    assert setup["view_sha256"] == setup["training"]["view_sha256"] == recorded
    assert about["variants"]["corners"][0]["code_sha256"] == setup["training"]["shifts"][0]["code_sha256"]

    (tmp_path / "mine.py").write_text(edited := MINE.replace("0.3, 0.7", "0.4, 0.6"))
    with pytest.raises(InputError, match="Vignette was edited after it was imported"):
        evaluate("CanonLift-ID", "expert", variants={"v": mine.Vignette(1)}, episodes=1, max_steps=1, num_envs=1)
    load(edited.replace("4 * slope", "slope * 4"))
    for attempt in (lambda: load_policy("weights"), lambda: train_policy("edges.hdf5", "other", **TINY)):
        with pytest.raises(InputError, match=f"'edges' has changed since .*{recorded}"):
            attempt()
    register_view("edges", sys.modules["mine"].edges, ("image", "labels"), sha256=recorded)
    with pytest.raises(InputError, match=r"different configuration.*corners.*code_sha256"):
        command(f"{run} --out run")
    del VIEWS["edges"]
    with pytest.raises(InputError, match=r"Unknown view 'edges'.*--import MODULE"):
        load_policy("weights")


@pytest.mark.once
def test_a_training_resumes_with_its_augmentation_and_with_no_other(tmp_path, monkeypatch):
    def noisy(most):
        return lambda images: images // 2 + np.random.randint(most)  # noqa: NPY002

    def train(name, augment):
        train_policy(data, tmp_path / name, view="rgb", augment=augment, **TINY)
        return load_policy(tmp_path / name).about["sha256"]

    def stop(*_):
        raise KeyboardInterrupt

    convert(recorded_by_1_4("delta", tmp_path), data := tmp_path / "demos.hdf5", view="rgb", image_size=32)
    whole = train("whole", noisy(100))
    assert whole != train("other", noisy(50))
    monkeypatch.setattr(loop, "SNAPSHOT_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "save", stop)
        train("stopped", noisy(100))
    with pytest.raises(InputError, match="unfinished training with augment_sha256="):
        train("stopped", noisy(50))
    assert train("stopped", noisy(100)) == whole

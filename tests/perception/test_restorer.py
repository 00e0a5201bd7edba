"""The view restored, with Lift's bundled restorer, on colours that no preset uses."""

import numpy as np
import pytest
from masks import DEVELOPMENT
from PIL import Image

from canon_gym import Canonicalizer, canonicalize, evaluate
from canon_gym.errors import InputError
from canon_gym.frames import Label
from canon_gym.ood_variants import CameraPose, LightStrength, Scene, apply_shifts
from canon_gym.ood_variants.appearance import ID_OPTICS
from canon_gym.perception.randomize import random_appearance, restored_appearance
from canon_gym.policies.load import load_policy
from tests.support import DEVELOPMENT_SEED

SHIFTED = DEVELOPMENT["orange on purple"]


def error(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("size", [84, 256, (90, 120)])
def test_it_undoes_a_shift_and_leaves_id_and_the_cube_alone(make, size):
    raw, restored = (make(view=view, image_size=size) for view in ("rgb", "restored"))

    def first(env, shifts):
        return env.reset(seed=DEVELOPMENT_SEED, options={"shifts": shifts})[0]["agentview_image"]

    shifted, truth = first(raw, SHIFTED), first(raw, [])
    cube = raw.unwrapped.capture(["labels"])["labels"][0] == Label.TARGET
    assert error(first(restored, []), truth) < 3
    seen = first(restored, SHIFTED)
    assert error(seen, truth) < error(shifted, truth) / 5
    red = seen[..., 0] > seen[..., 1].astype(int) + 40
    assert (red & cube).sum() / (red | cube).sum() > 0.7


def test_every_interface_gives_the_same_image(make, tmp_path):
    def first(**keywords):
        return make(shifts=SHIFTED, cameras="agentview", **keywords).reset(seed=DEVELOPMENT_SEED)[0]["agentview_image"]

    raw, restored = first(view="rgb"), first(view="restored")
    Image.fromarray(raw).save(tmp_path / "0.png")
    canonicalize(tmp_path, out := tmp_path / "out", "restored", cameras=["agentview"], task="CanonLift")
    canonicalizer = Canonicalizer("restored", task="CanonLift", cameras="agentview")
    for other in (first(view="restored", num_envs=2)[0], canonicalizer.step(raw), np.array(Image.open(out / "0.png"))):
        assert np.abs(other.astype(int) - restored).max() <= 1
    assert canonicalizer.reads == ("image",)
    assert not canonicalizer.oracle


@pytest.mark.once
def test_a_frozen_rgb_policy_takes_it_and_the_run_records_the_restorer():
    policies = ["bundled:fmp-rgb", "bundled:fmp-rgb?view=restored"]
    results = evaluate("CanonLift-ID", policies, variants={"shifted": SHIFTED}, episodes=6, seed=DEVELOPMENT_SEED)
    raw, restored = results.summary["tasks"]["CanonLift"]["policies"].values()
    assert restored["cells"]["shifted"]["successes"] >= 5 > raw["cells"]["shifted"]["successes"]
    assert (
        restored["setup"]["restorer_sha256"]
        == Canonicalizer("restored", task="CanonLift").describe()["restorer_sha256"]
    )
    assert (restored["setup"]["view"], restored["setup"]["oracle"]) == ("restored", False)
    assert "restorer_sha256" not in raw["setup"]


@pytest.mark.parametrize("name", ["fmp-l0", "fmp-blind"])
def test_only_a_policy_of_raw_images_takes_it(name):
    with pytest.raises(InputError, match="raw images"):
        load_policy(f"bundled:{name}?view=restored", "CanonLift")


@pytest.mark.parametrize(
    ("keywords", "cure"),
    [
        ({"task": "CanonMetaWorld/push"}, "`canon-gym fit CanonMetaWorld/push`"),
        ({"task": "CanonLift", "cameras": "frontview"}, "`canon-gym fit CanonLift --camera frontview`"),
        ({}, "Register the env"),
    ],
)
def test_without_a_restorer_the_error_names_the_command(keywords, cure):
    with pytest.raises(InputError, match=cure):
        Canonicalizer("restored", **keywords)


def test_the_training_target_keeps_the_camera_and_nothing_else():
    apply_shifts([*SHIFTED, LightStrength(1)], scene := Scene(), 0)
    assert restored_appearance(scene.appearance).optics is ID_OPTICS
    apply_shifts([CameraPose(1)], scene, 0)
    target = restored_appearance(scene.appearance)
    assert np.array_equal(target.optics.camera_offset, scene.appearance.optics.camera_offset)
    assert (target.overrides, target.optics.light_gain.tolist()) == ([], [1, 1, 1])


def test_random_appearances_leave_out_what_a_task_cannot_show():
    unsupported = ("table-colour", "table-texture", "light-direction")
    sampled = [random_appearance(np.random.default_rng(seed), unsupported) for seed in range(60)]
    assert {surface for each in sampled for surface, *_ in each.overrides} == {"background", "target", "goal", "robot"}
    assert all(np.array_equal(each.optics.light_turn, np.eye(3)) for each in sampled)

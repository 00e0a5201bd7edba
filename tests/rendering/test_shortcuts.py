"""What saves the renderer time changes no byte."""

import mujoco
import numpy as np
import pytest
from scenes import CAMERAS, FEATURES, mjcf, scenes_of

from canon_gym.rendering import shot
from tests.support import same

EVERYTHING = ["image", "labels", "depth"]


def test_skipping_hidden_triangles_changes_no_byte(make, monkeypatch):
    rasterize = shot.rasterize

    def one_by_one(geometry, meshes, to_pixels, instances, _, *rest):
        """In the order of their numbers, and none knows what the others cover."""
        for instance in np.sort(instances):
            rasterize(geometry, meshes, to_pixels, np.array([instance]), True, *rest)

    def render():
        env = make(view="rgb", image_size=99).unwrapped
        env.reset(seed=0)
        return env.capture(EVERYTHING)

    quick = render()
    monkeypatch.setattr(shot, "rasterize", one_by_one)
    assert same(quick, render())


def test_a_cached_backdrop_changes_no_byte(make):
    env, other = make(view="rgb").unwrapped, make(view="rgb").unwrapped
    for each in (env, other):
        each.reset(seed=0)
    for _ in range(12):
        action = env.expert_action()
        env.step(action)
        env.capture(EVERYTHING)
        other.simulator.step(action.astype(float))
    assert same(env.capture(EVERYTHING), other.capture(EVERYTHING))
    assert np.array_equal(env.capture(["image"])["image"], other.capture(EVERYTHING)["image"])


def test_a_frame_over_a_stored_backdrop_equals_one_rendered_whole(make):
    env = make("CanonOpenBox-OOD1", view="rgb", cameras=["agentview"])
    env.reset(seed=1)
    for _ in range(30):
        stored = env.step(env.unwrapped.expert_action())[0]["agentview_image"]
        backend = env.unwrapped.simulator.scene._backends[0]
        kept, backend._renderers = backend._renderers, {}
        assert np.array_equal(stored, env.unwrapped.capture(["image"])["image"][0])
        backend._renderers = kept


@pytest.mark.parametrize("feature", FEATURES)
def test_shadows_mirrors_and_glass_follow_what_moves_over_a_backdrop(feature):
    model, data, running, *fresh = scenes_of(mjcf(**FEATURES[feature]), ["fast"] * 5)
    for step, scene in enumerate(fresh):
        data.qpos = 0.4 * step, -0.2 * step
        mujoco.mj_forward(model, data)
        assert same(*(each.capture(CAMERAS, (60, 70), EVERYTHING) for each in (running, scene)))

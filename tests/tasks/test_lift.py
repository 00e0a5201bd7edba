"""Our Lift against robosuite's own."""

import numpy as np
import pytest
from scipy import stats

from canon_gym.envs.simulator import Stage
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS
from tests.envs.robosuite.stock import copy_state, needs_1_5
from tests.support import stock_lift

PHYSICAL = ("qpos", "body_", "jnt_", "dof_", "geom_", "site_", "cam_", "light_", "actuator_")
NO_CAMERAS = {"use_camera_obs": False, "has_offscreen_renderer": False}


@pytest.fixture(scope="module")
def pair():
    ours = TaskEnv(TASKS["CanonLift"]).simulator
    ours.reset(99)  # An earlier cube, whose size must leave no trace.
    ours.reset(0)
    return ours, stock_lift(ours, **NO_CAMERAS)


def test_a_resized_cube_equals_a_recompiled_one(pair):
    ours, stock = pair
    compiled = stock.sim.model._model
    for name in dir(compiled):
        # robosuite hides sites in place. Ours is a light model, whose assets have their own test.
        if name.startswith(PHYSICAL) and name not in ("site_rgba", "dof_length"):
            values = getattr(compiled, name)
            np.testing.assert_allclose(getattr(ours.model, name), values, rtol=1e-9, atol=1e-12, err_msg=name)
    cube = ours.model.body("cube_main").id
    boxes = [model.bvh_aabb[model.body_bvhadr[cube]] for model in (ours.model, compiled)]
    np.testing.assert_allclose(*boxes, rtol=1e-9)
    assert ours.model.stat.meaninertia == pytest.approx(compiled.stat.meaninertia, rel=1e-12)
    assert ours.model.stat.extent == compiled.stat.extent


@needs_1_5
@pytest.mark.parametrize("motion", ["expert", "random", "pressing"])
def test_the_controller_and_success_match_robosuite_step_by_step(pair, motion):
    ours, stock = pair
    ours.reset(0)
    robot, rng = stock.robots[0], np.random.default_rng(1)
    robot.gripper["right"].current_action = np.zeros(1)
    seen = set()
    for step in range(50):
        copy_state(ours, stock)
        if step == 0:
            robot.part_controllers["right"].update_initial_joints(ours.data.qpos[:7])
        action = {
            "expert": ours.expert(),
            "random": rng.uniform(-1.5, 1.5, 7),
            "pressing": np.array([0.1, 0, -1, 0, 0, 0, 0]) + rng.normal(0, 0.2, 7),
        }[motion]
        success = ours.step(action)
        observation = stock.step(action)[0]
        assert np.abs(ours.data.qpos[:9] - stock.sim.data.qpos[:9]).max() < 1e-6
        assert np.abs(ours.data.qpos[9:] - stock.sim.data.qpos[9:]).max() < 1e-4
        assert success == stock._check_success()
        assert (ours.stage() == Stage.GRASPED) == stock._check_grasp(robot.gripper, stock.cube)
        pose = np.concatenate([observation["robot0_eef_pos"], observation["robot0_eef_quat"]])
        np.testing.assert_allclose(
            ours.proprioception()["state"][:7], pose, atol=5e-3
        )  # robosuite's is one substep old.
        seen |= (
            {"success"} if success else {"arm contact"} if (ours.data.contact.geom < 85).all(axis=1).any() else set()
        )
    assert {"expert": {"success"}, "pressing": {"arm contact"}, "random": set()}[motion] <= seen


def test_scenes_follow_robosuites_distribution(pair):
    ours, _ = pair
    stock = stock_lift(**NO_CAMERAS)
    np.random.seed(0)  # noqa: NPY002
    if hasattr(stock, "rng"):
        stock.rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
    mine, theirs, sizes = [], [], []
    for seed in range(300):
        ours.reset(seed)
        stock.reset()
        sizes.append(ours.layout())
        for into, qpos, height in [
            (mine, ours.data.qpos, sizes[-1][2]),
            (theirs, stock.sim.data.qpos, stock.cube.size[2]),
        ]:
            into.append((qpos - np.eye(16)[11] * height).round(9))
    assert stats.ks_2samp(mine, theirs).pvalue.min() > 1e-4
    assert stats.kstest(np.ravel(sizes), stats.uniform(0.020, 0.002).cdf).pvalue > 1e-3


def test_a_seed_means_the_same_scene_in_every_version(make):
    assert make(view="rgb").reset(seed=0)[1]["init_hash"] == "af4ae529b0f4f4e6"


def test_the_presets_are_the_published_ones():
    cubes = [(0.1, 0.2, 0.9), (0.9, 0.9, 0.1), (0.1, 0.7, 0.1)]
    tables = [(0.1, 0.6, 0.2), (0.7, 0.1, 0.1), (0.15, 0.25, 0.7)]
    for name, parts in {"CanonLiftObj": ["target"], "CanonLiftBg": ["table"], "CanonLift": ["target", "table"]}.items():
        found = [{shift.part: shift.color for shift in shifts} for shifts in TASKS[name].presets.values()]
        wanted = [{part: {"target": cubes, "table": tables}[part][level] for part in parts} for level in range(3)]
        assert found == [{}, *wanted]

"""The four hinged tasks, on the real simulator. Seeds and colours are none of the evaluation's."""

import json
import math
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing

import h5py
import mujoco
import numpy as np
import pytest

from canon_gym.config import EnvConfig
from canon_gym.datasets.collect import collect
from canon_gym.envs.robosuite.hinged.mjcf import BODY, HINGE
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.envs.simulator import Stage
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import InputError
from canon_gym.frames import is_target, stack
from canon_gym.learning.loop import TrainingConfig
from canon_gym.ood_variants import Recolor
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.perception.scores import iou, overlaps
from canon_gym.perception.train import train_segmenter
from tests.support import DEVELOPMENT_SEED as SEED

RLBENCH = {
    "CanonCloseGrill": {"travel": math.radians(50), "yaw": 90},
    "CanonToiletSeatDown": {"travel": 1.7, "yaw": 45},
    "CanonCloseMicrowave": {"travel": math.radians(40), "yaw": 22.5},
    "CanonOpenBox": {"travel": math.radians(90), "yaw": 22.5},
}


@pytest.fixture(scope="module", params=RLBENCH)
def env(request) -> Iterator[TaskEnv]:
    with closing(TaskEnv(TASKS[request.param], EnvConfig(reward="dense"))) as env:
        yield env


def angle(env: TaskEnv) -> float:
    return float(env.simulator.data.joint(HINGE).qpos[0])


def play(env: TaskEnv, seed: int, act: Callable[[], np.ndarray]) -> tuple[bool, float]:
    """Whether the episode succeeded, and its dense return."""
    env.reset(seed=seed)
    total = 0.0
    for _ in range(env.task.horizon):
        _, reward, success, _, _ = env.step(act())
        total += reward
        if success:
            break
    return success, total


def test_the_expert_moves_the_hinge_further_than_rlbench_asks(env):
    for seed in range(SEED, SEED + 6):
        env.reset(seed=seed)
        start = angle(env)
        assert play(env, seed, env.expert_action)[0]
        assert abs(angle(env) - start) > RLBENCH[env.task.name]["travel"]


def test_the_lid_rests_until_touched_and_stages_come_in_order(env):
    env.reset(seed=SEED)
    start, simulator = angle(env), env.simulator
    stages = [simulator.stage()]
    for _ in range(env.task.horizon):
        if Stage.APPROACHED not in stages:
            assert angle(env) == pytest.approx(start, abs=1e-6)
        if env.step(env.expert_action())[2]:
            break
        stages.append(simulator.stage())
    assert list(dict.fromkeys(stages)) == [Stage.NONE, Stage.APPROACHED, Stage.TOUCHED]


@pytest.mark.parametrize("share", [0, 0.5, 0.98])
def test_gravity_moves_no_lid(env, share):
    env.reset(seed=SEED)
    chore = env.simulator.env.chore
    env.simulator.data.joint(HINGE).qpos = left_at = chore.start + share * (chore.goal - chore.start)
    assert not any(env.step(np.zeros(7))[2] for _ in range(40))
    assert angle(env) == pytest.approx(left_at, abs=1e-4)


def test_finishing_pays_better_than_stopping_anywhere_on_the_way(env):
    def stopping_at(progress: float) -> Callable[[], np.ndarray]:
        return lambda: env.expert_action() * (env.simulator.progress() < progress)

    _, finishing = play(env, SEED, env.expert_action)
    for progress in (0, 0.2, 0.7):
        success, total = play(env, SEED, stopping_at(progress))
        assert not success
        assert total < finishing


def test_scenes_fill_rlbenchs_yaw_range_and_start_untouched_and_whole_in_view(env):
    simulator, poses = env.simulator, []
    for seed in range(SEED, SEED + 100):
        env.reset(seed=seed)
        poses.append(simulator.layout())
        bodies = simulator.model.body_rootid[simulator.model.geom_bodyid[simulator.data.contact.geom]]
        assert simulator.model.body(BODY).id not in bodies
        target = is_target(simulator.capture(["agentview"], (84, 84), ["labels"])["labels"][0])
        assert target[1:-1, 1:-1].sum() == target.sum() > 400
    x, y, _, real, _, _, imaginary = np.transpose(poses)
    yaws, limit = (
        np.degrees(2 * np.arctan2(imaginary, real) - simulator.env.chore.facing),
        RLBENCH[env.task.name]["yaw"],
    )
    assert -limit <= yaws.min() < -0.9 * limit and 0.9 * limit < yaws.max() <= limit
    assert np.ptp(x) > 0.09 and np.ptp(y) > 0.22


def test_a_seed_plays_the_same_whatever_came_before(env):
    ends = []
    for seed in (SEED, SEED + 1, SEED):
        play(env, seed, env.expert_action)
        ends.append(env.simulator.snapshot().tolist())
    assert ends[0] == ends[2] != ends[1]


def test_robosuite_rebuilds_and_replays_a_demonstration(env, tmp_path):
    collect(env.task.env_id("ID"), path := tmp_path / "demos.hdf5", 1, noise=0, image_size=16)
    with h5py.File(path) as file:
        arguments, demo = json.loads(file["data"].attrs["env_args"]), file["data/demo_0"]
        xml, states, actions = demo.attrs["model_file"], demo["states"][()], demo["actions"][()]
        env.reset(seed=int(demo.attrs["seed"]))
    with contained_robosuite() as robosuite:
        stock = robosuite.make(arguments["env_name"], **arguments["env_kwargs"], hard_reset=False)
        stock.reset_from_xml_string(xml)
    stock.sim.set_state_from_flattened(states[0])
    stock.sim.forward()
    np.testing.assert_allclose(stock.sim.data._data.geom_xpos, env.simulator.data.geom_xpos, atol=1e-9)
    assert stock.reward() == 0
    assert any(stock.step(action)[1] for action in [*actions, *[actions[-1]] * 5])


def test_the_lid_has_no_motor_and_no_spring(env):
    model = env.simulator.model
    hinge = model.joint(HINGE)
    assert hinge.type == mujoco.mjtJoint.mjJNT_HINGE
    assert hinge.id not in model.actuator_trnid[:, 0]
    assert hinge.stiffness == 0 == model.neq


def test_the_bundled_segmenter_finds_the_appliance_on_another_table(env):
    env.reset(seed=SEED, options={"shifts": [Recolor("table", (0.5, 0.1, 0.6))]})
    frames = []
    for step in range(40):
        if step % 5 == 0:
            frames.append(env.capture(["image", "labels"]))
        env.step(env.expert_action())
    truth = stack(frames)
    seen = Canonicalizer(cameras=env.cameras, task=env.task).perceive(truth)
    assert min(iou(overlaps(seen["labels"], truth["labels"])).values()) > 0.9


@pytest.mark.slow
def test_a_segmenter_knows_every_scene_it_was_trained_on_and_no_other(tmp_path):
    grill, toilet, microwave, _ = (TASKS[name] for name in RLBENCH)
    out, cameras = tmp_path / "segmenter", ["agentview"]
    train_segmenter(
        grill, out, others=[toilet], cameras=cameras, frames=2, budget=TrainingConfig(1, 2, 1e-3), device="cpu"
    )
    assert Canonicalizer(masks=out, cameras=cameras, task=toilet).predicts_masks
    with pytest.raises(InputError, match=r"\['close-grill', 'toilet-seat-down'\], not 'close-microwave'"):
        Canonicalizer(masks=out, cameras=cameras, task=microwave)


@pytest.mark.slow
def test_one_import_registers_the_envs_with_robosuite():
    code = "import canon_gym.envs.robosuite.hinged.envs, robosuite; print(*robosuite.ALL_ENVIRONMENTS)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(RLBENCH) <= set(printed.split())


@pytest.mark.slow
def test_only_the_expert_succeeds(env):
    rng = np.random.default_rng(0)

    def successes(act: Callable[[], np.ndarray]) -> int:
        return sum(play(env, seed, act)[0] for seed in range(SEED, SEED + 100))

    expert, random, idle = map(successes, [env.expert_action, lambda: rng.uniform(-1, 1, 7), lambda: np.zeros(7)])
    print(f"{env.task.name}, of 100: expert {expert}, random {random}, doing nothing {idle}")
    assert expert >= 98
    assert idle <= 2
    assert random <= 2

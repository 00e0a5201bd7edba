"""The scene of ARRO's experiments: two arms that a policy cannot tell apart by touch, and twins that a phrase does."""

import json

import numpy as np
import pytest
from scipy import stats

import canon_gym
from canon_gym import Canonicalizer
from canon_gym.config import EnvConfig
from canon_gym.datasets.collect import collect
from canon_gym.datasets.convert import convert
from canon_gym.datasets.robomimic import Dataset
from canon_gym.envs.robosuite.arms import arms_of
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.envs.robosuite.pick import layout
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import InputError
from canon_gym.frames import Label
from canon_gym.ood_variants import CameraPose, LookAlikes, Recolor
from canon_gym.policies.policy import Policy
from tests.envs.robosuite.stock import copy_state, needs_1_5
from tests.support import DEVELOPMENT_SEED as SEED
from tests.support import same

NAMES = ["CanonPick", "CanonPickUR5e", "CanonChoose"]
PICK, UR5E, CHOOSE = (TASKS[name] for name in NAMES)


def succeeds(env, seed, policy):
    env.reset(seed=seed)
    return any(env.step(policy())[2] for _ in range(env.task.horizon))


def instructions(seeds):
    env = TaskEnv(CHOOSE)
    return [env.reset(seed=seed)[1]["instruction"] for seed in seeds]


@needs_1_5
def test_the_ur5e_moves_as_in_robosuite():
    env = TaskEnv(UR5E)
    env.reset(seed=SEED)
    ours, rng, arguments = env.simulator, np.random.default_rng(0), env.simulator.dataset_arguments()
    with contained_robosuite() as robosuite:
        stock = robosuite.make(arguments["env_name"], **json.loads(json.dumps(arguments["env_kwargs"])))
    for step in range(UR5E.horizon):
        copy_state(ours, stock)
        if step == 0:
            arms_of(stock)[0].controller.update_initial_joints(ours.data.qpos[:6])
        action = env.from_delta(env.expert_delta() + rng.normal(0, 0.1, 7))
        success, reward = env.step(action)[2], stock.step(action)[1]
        assert np.abs(ours.data.qpos - stock.sim.data.qpos).max() < 1e-6
        assert reward == success
        if success:
            return
    pytest.fail("the cube was never lifted, so no contact was compared")


def test_the_same_actions_give_the_same_states_in_all_three():
    envs = [TaskEnv(TASKS[name]) for name in NAMES]
    for seed in (SEED, SEED + 1):
        assert np.ptp([env.reset(seed=seed)[0]["state"] for env in envs], axis=0).max() < 1e-6
        assert np.ptp([env.simulator.data.joint("cube_joint0").qpos for env in envs], axis=0).max() < 1e-9
        done = np.zeros(3, bool)
        for _ in range(PICK.horizon):
            action = envs[0].expert_action()
            results = [env.step(action) for env in envs]
            assert np.ptp([result[0]["state"][:7] for result in results], axis=0).max() < 0.003
            if (done := done | [result[2] for result in results]).all():
                break
        assert done.all()


@pytest.mark.parametrize("count", [pytest.param(1, marks=pytest.mark.once), pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_only_the_expert_succeeds(name, count):
    env, rng = TaskEnv(TASKS[name]), np.random.default_rng(0)
    env.action_space.seed(0)
    aimless = [lambda: env.from_delta(np.zeros(7)), lambda: env.from_delta(rng.uniform(-1, 1, 7))]
    counts = [
        sum(succeeds(env, SEED + index, policy) for index in range(count))
        for policy in [env.expert_action, *aimless, env.action_space.sample]
    ]
    assert counts == [count, 0, 0, 0]


@pytest.mark.once
def test_the_phrase_is_true_and_nothing_else_tells_the_twins_apart():
    rng = np.random.default_rng(0)
    scenes = [layout.sample(rng) for _ in range(4000)]
    assert all(("yellow" in scene.places) == ("yellow" in scene.phrase) for scene in scenes)
    target, twin, yellow = (
        np.array([scene.places.get(name, (0, 0, 0)) for scene in scenes]) for name in ("cube", "twin", "yellow")
    )
    nearer = np.linalg.norm((twin - yellow)[:, :2], axis=1) - np.linalg.norm((target - yellow)[:, :2], axis=1)
    right = target[:, 1] - twin[:, 1]
    for word, margin in {"left": -right, "right": right, "closer": nearer, "farther": -nearer}.items():
        said = np.array([word in scene.phrase for scene in scenes])
        assert said.mean() == pytest.approx(0.25, abs=0.03)
        assert margin[said].min() > 0.1
    for cube in (target, twin):
        for values, half in zip(cube.T, [*layout.REACH, layout.YAW], strict=True):
            assert stats.kstest(values, "uniform", (-half, 2 * half)).pvalue > 0.001
    assert (nearer[yellow.any(axis=1)] > 0).mean() == pytest.approx(0.5, abs=0.04)
    clues = np.stack([right, target[:, 0] - twin[:, 0], abs(target[:, 1]) - abs(twin[:, 1])]) > 0
    assert np.abs(clues.mean(axis=1) - 0.5).max() < 0.03


@pytest.mark.parametrize("seed", range(SEED, SEED + 4))
def test_twins_look_alike_under_a_shift_and_only_the_named_one_is_labelled(seed):
    env = TaskEnv(CHOOSE)
    env.reset(seed=seed, options={"shifts": Recolor("target", (0, 1, 0))})
    frame, on_the_right = env.capture(["image", "labels"]), env.simulator.data.body("cube_main").xpos[1] > 0
    for image, labels in zip(frame["image"].astype(int), frame["labels"], strict=True):
        green, named = image[..., 1] > image[..., [0, 2]].max(axis=2) + 60, labels == Label.TARGET
        assert named.any(axis=0).sum() >= 6
        assert (labels == Label.ARM).mean() > 0.03
        assert 0.3 < named.sum() / green.sum() < 0.7
        assert (np.nonzero(named)[1].mean() > np.nonzero(green)[1].mean()) == on_the_right


@pytest.mark.once
def test_lifting_the_twin_is_no_success():
    env = TaskEnv(CHOOSE)
    twin = env.simulator.data.body("twin_main")
    env.reset(seed=SEED)
    above = env.expert_action()
    above[:2] = twin.xpos[:2]
    for height, grip, steps in [(0.92, -1, 15), (0.822, -1, 15), (0.822, 1, 10), (0.92, 1, 10)]:
        above[2], above[6] = height, grip
        assert not any(env.step(above)[2] for _ in range(steps))
    assert twin.xpos[2] > 0.88


def test_what_would_blur_the_phrase_is_refused(make):
    with pytest.raises(InputError, match="CanonChoose cannot show"):
        make("CanonChoose-ID", view="rgb", shifts=LookAlikes(0.5))


@pytest.mark.parametrize(
    ("settings", "absolute"),
    [(None, True), ({"kp": 200}, True), ({"input_ref_frame": "base"}, True), ({"control_delta": True}, False),
     ({"input_type": "delta", "uncouple_pos_ori": True}, False)],
)  # fmt: skip
def test_settings_lie_over_the_tasks_own_and_their_record_means_the_same(settings, absolute):
    recorded = PICK.resolve(EnvConfig(controller=settings)).controller
    assert PICK.resolve(EnvConfig(controller=recorded)).controller == recorded
    assert TaskEnv(PICK, EnvConfig(controller=recorded)).action_space.high[0] == (2.5 if absolute else 1)


@pytest.mark.once
@pytest.mark.parametrize(("name", "controller"), [("CanonChoose", None), ("CanonLift", {"input_type": "absolute"})])
def test_collected_poses_are_smooth_and_play_again(name, controller, tmp_path):
    collect(f"{name}-ID", tmp_path / "demos.hdf5", 1, noise=0.3, image_size=16, controller=controller)
    convert(tmp_path / "demos.hdf5", tmp_path / "again.hdf5")
    keys = ["actions", "expert_actions", "obs/agentview_labels"]
    (first,), (again,) = (Dataset(tmp_path / f"{file}.hdf5").demonstrations(keys) for file in ("demos", "again"))
    assert same(first.arrays, again.arrays)
    actions, intended = first.arrays["actions"], first.arrays["expert_actions"]
    assert 0 < np.abs(actions - intended)[:, :3].max() < 0.05
    assert np.abs(np.diff(intended[:, :6], axis=0)).max() < 0.5
    env = TaskEnv(TASKS[name], EnvConfig(controller=Dataset(tmp_path / "again.hdf5").about["controller"]))
    _, info = env.reset(seed=int(first.attributes["seed"]))
    assert [env.step(action)[2] for action in actions][-1]
    assert first.attributes.get("instruction") == again.attributes.get("instruction") == info.get("instruction")


@pytest.mark.once
def test_one_slot_plays_each_task_on_its_own_simulator_with_its_own_words():
    heard = []

    class Listener(Policy):
        def predict(self, batch, turns):
            heard.extend(turn.instruction for turn in turns)
            return np.zeros((len(turns), 7))

    ids = [f"{name}-ID" for name in NAMES]
    records = canon_gym.evaluate(ids, Listener(blind=True), episodes=2, seed=SEED, num_envs=1, max_steps=1).episodes
    assert len({record["init_hash"] for record in records}) == 6
    named = instructions([SEED, SEED + 1])
    assert heard == ["lift the cube"] * 4 + named
    assert [record["instruction"] for record in records if record["env_id"] == ids[2]] == named


@pytest.mark.once
def test_each_slots_phrase_reaches_the_picker(make, monkeypatch):
    """SAM 2 tracks for real. The regions are fixed and the judge only listens, which keeps it quick."""
    pytest.importorskip("transformers")
    from canon_gym.perception.tracking import regions, vlm

    asked = []
    monkeypatch.setattr(regions, "propose", lambda sam, features, size: np.tri(*size, dtype=bool)[None])
    monkeypatch.setattr(vlm, "open_model", lambda name, device: lambda image, words: asked.append(words) or "1")

    def heard():
        questions, asked[:] = list(asked), []
        return [f"lift {phrase}" for question in questions for phrase in layout.PHRASES if phrase in question]

    named = instructions([SEED, SEED + 1])
    assert named[0] != named[1]
    seeing = {"masks": "sam2@128", "cameras": ["armview"], "image_size": 32}
    seeing["prompts"] = {"gripper": None, "target": {"pick": "{target}"}}
    envs = make("CanonChoose-ID", num_envs=2, **seeing)
    assert list(envs.reset(seed=SEED)[1]["instruction"]) == heard() == named
    envs = make("CanonChoose-ID", num_envs=2, autoreset_mode="SameStep", max_episode_steps=1, **seeing)
    envs.reset(seed=SEED)
    heard()
    assert list(envs.step(np.zeros((2, 7)))[4]["instruction"]) == heard()
    assert [make("CanonChoose-ID", **seeing).reset(seed=SEED)[1]["instruction"]] == heard()
    options = {"view": "l0", "episodes": 2, "seed": SEED, "max_steps": 1, **seeing}
    results = canon_gym.evaluate("CanonChoose-ID", lambda _: np.zeros(7), **options)
    assert sorted(heard()) == sorted(named)
    assert not any(record["oracle"] or record["error"] for record in results.episodes)
    canonicalizer = Canonicalizer(masks="sam2@128", task=CHOOSE)
    assert canonicalizer.describe()["prompts"]["target"] == {"pick": "{target}"}
    with pytest.raises(InputError, match="write the words out"):
        canonicalizer.step(dict.fromkeys(CHOOSE.cameras, np.zeros((32, 32, 3), np.uint8)))


def test_both_cameras_are_fixed_and_so_show_a_camera_shift():
    env = TaskEnv(PICK, EnvConfig(cameras="armview", image_size=16), ["image"])
    assert not same(*(env.reset(seed=SEED, options={"shifts": shift})[0] for shift in ((), CameraPose(1))))


def test_no_shift_paints_the_yellow_cube(make):
    env = make("CanonChoose-ID", view="rgb")
    seed = next(seed for seed in range(20) if "yellow" in env.reset(seed=seed)[1]["instruction"])

    def yellow(*shifts):
        red, green, blue = env.reset(seed=seed, options={"shifts": shifts})[0]["agentview_image"].astype(int).T
        return ((red > 150) & (green > 150) & (blue < 60)).sum()

    assert yellow(Recolor("background", "blue")) == yellow() > 10

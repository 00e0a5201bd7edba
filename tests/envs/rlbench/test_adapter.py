"""The adapter's own logic, on the fake. test_contract.py has the rest, and uses the real RLBench where it can."""

import importlib.util
import os
import pickle

import h5py
import numpy as np
import pytest

from canon_gym import evaluate
from canon_gym.datasets.collect import collect
from canon_gym.envs.rlbench import stored
from canon_gym.errors import InputError, SetupError
from canon_gym.frames import Label
from canon_gym.learning.loop import TrainingConfig
from canon_gym.ood_variants import CameraPose, Clutter, FieldOfView, Recolor, TableTexture
from canon_gym.policies.train import train_policy
from tests.support import expert_episode

ID = "CanonRLBenchOpenBox-ID"


@pytest.mark.skipif(importlib.util.find_spec("rlbench") is not None, reason="RLBench is installed")
def test_without_it_the_error_has_the_steps_and_the_counterpart(make):
    for attempt in (lambda: make(ID), lambda: evaluate(ID, "expert")):
        with pytest.raises(SetupError, match=r"CoppeliaSim 4\.1\.0.*stepjam/RLBench.*CanonOpenBox is our MuJoCo"):
            attempt()


def test_the_bundled_segmenter_and_other_shifts_are_refused(fake_rlbench, make):
    with pytest.raises(InputError, match=r'canon-gym fit CanonRLBenchOpenBox.*"sim"'):
        make(ID)
    with pytest.raises(InputError, match="cannot show distractors"):
        make(ID, view="rgb", shifts=[Clutter("014_lemon")])


@pytest.mark.parametrize("shape", [(32, 32), (32, 48), (48, 32)])
def test_the_camera_matrices_project_as_pyreps_own_formula_does(fake_rlbench, make, shape):
    shifts, options = [CameraPose(1), FieldOfView(1, "up")], {"view": "rgb", "cameras": "front", "image_size": shape}
    env = make(ID, channels=("intrinsics", "extrinsics"), shifts=shifts, **options)
    observation, _ = env.reset(seed=0)
    sensor, optics = fake_rlbench.Sensor(False), env.unwrapped.simulator.scene.appearance.optics
    pose = optics.camera_pose(env.unwrapped.simulator.scene._sensors["front"][0].get_matrix())
    focal = -shape[0] / 2 / np.tan(np.radians(optics.field_of_view(sensor.get_perspective_angle())) / 2)
    point = np.array([0.1, -0.2, 1.5, 1])  # In the sensor's frame.
    seen = observation["front_intrinsics"] @ (np.linalg.inv(observation["front_extrinsics"]) @ pose @ point)[:3]
    assert seen[:2] / seen[2] + 0.5 == pytest.approx(focal * point[:2] / point[2] + np.array(shape[::-1]) / 2, abs=1e-3)


def test_handles_become_labels_and_only_asked_frames_are_rendered(fake_rlbench, make):
    env = make(ID, masks="sim", cameras=["front"], image_size=100)
    env.reset(seed=0)
    env.step(np.zeros(8))
    assert fake_rlbench.WORLD.exposures == 2
    labels = env.unwrapped.capture(["labels"])["labels"][0]
    lid = round(100 * fake_rlbench.WORLD.reach)
    assert labels[[5, 5, 35, 60, 90], [90, 5, 5, lid, 50]].tolist() == [0, Label.ARM, Label.GRIPPER, Label.TARGET, 0]


def test_one_simulator_per_process(fake_rlbench, make):
    first, second = make(ID, view="rgb"), make(ID, view="rgb")
    first.reset(seed=0)
    with pytest.raises(SetupError, match="one simulator per process"):
        second.reset(seed=0)
    first.close()
    assert second.reset(seed=0)[0] in second.observation_space


def test_failed_placements_are_retried_and_a_failed_plan_fails_the_episode(fake_rlbench, make):
    env = make(ID, view="rgb", max_episode_steps=80)
    fake_rlbench.FAULTS.update(placements=2, plans=1)
    assert list(expert_episode(env, 0))[-1][2:4] == (False, True)
    assert list(expert_episode(env, 0))[-1][2:4] == (True, False)
    fake_rlbench.FAULTS.update(placements=3)
    with pytest.raises(fake_rlbench.TaskEnvironmentError):
        env.reset(seed=0)


def test_a_seed_keeps_its_placement_when_the_randomized_check_fails(fake_rlbench, make):
    env = make(ID, view="rgb", image_size=16)

    def placements(failures):
        for seed in range(30):
            fake_rlbench.FAULTS["reach checks"] = failures
            env.reset(seed=seed)
            yield fake_rlbench.WORLD.reach

    undisturbed = list(placements(0))
    assert list(placements(1)) == list(placements(9)) == undisturbed
    assert len(set(undisturbed)) == 30 and max(undisturbed) <= fake_rlbench.REACH


@pytest.mark.parametrize(("part", "label"), [("target", Label.TARGET), ("robot", Label.ARM)])
def test_every_piece_of_a_compound_is_painted_and_follows_it(fake_rlbench, make, part, label):
    env = make(ID, view="rgb", cameras=["front"], shifts=[Recolor(part, "#00ff00"), TableTexture(1)])
    for seed in range(2):
        image = env.reset(seed=seed)[0]["front_image"]
        labels = env.unwrapped.capture(["labels"])["labels"][0]
        assert np.unique(image[labels == label], axis=0).tolist() == [[0, 255, 0]]
    with pytest.raises(RuntimeError, match="call failed"):
        fake_rlbench.WORLD.lid.remove_texture()


def test_other_shapes_keep_the_vertical_field_of_view(fake_rlbench, make):
    def image(size):
        env = make(ID, view="rgb", cameras=["front"], image_size=size)
        try:
            first, second = (env.reset(seed=0)[0]["front_image"] for _ in range(2))
        finally:
            env.close()
        assert np.array_equal(first, second)
        return first

    square = image(40)
    assert np.array_equal(image((40, 64))[:, 12:52], square)
    assert np.array_equal(image((40, 24)), square[:, 8:32])
    with pytest.raises(InputError, match="CoppeliaSim allows 135"):
        image((16, 400))


def test_it_launches_after_opencv_has_taken_qt(fake_rlbench, make, monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM_PLUGIN_PATH", opencv := "/lib/site-packages/cv2/qt/plugins")
    assert make(ID, view="rgb").reset(seed=0)[0]["front_image"].any()
    assert os.environ["QT_QPA_PLATFORM_PLUGIN_PATH"] == opencv


@pytest.mark.once
def test_collect_train_and_evaluate(fake_rlbench, tmp_path):
    fake_rlbench.FAULTS.update(plans=1)
    assert collect(ID, tmp_path / "d.hdf5", 2, image_size=16) == (2, 1)
    train_policy(tmp_path / "d.hdf5", tmp_path / "p", masks="sim", budget=TrainingConfig(2, 2, 1e-3))
    policies = {"expert": "expert", "ours": tmp_path / "p"}
    results = evaluate("CanonRLBenchOpenBox", policies, episodes=2, num_envs=3, max_steps=60, out=tmp_path / "run")
    assert (results.summary["errors"], len({e["init_hash"] for e in results.episodes})) == (0, 2)
    assert [e["success"] for e in results.episodes if e["policy"] == "expert"] == [True] * 8


def store(fake, root, number, protocol, commanded):
    """A demonstration as RLBench's generator saves it, placed at the second attempt."""
    rng = np.random.RandomState(number)
    state, reach = rng.get_state(), rng.uniform(0.4, 0.8, 2)[1]
    frames = [fake.Observation(joint_positions=np.zeros(7), gripper_open=1.0, misc={})]
    for angle in [*np.linspace(0, reach, 12), *np.linspace(reach, reach + 1, 12)]:
        joints, opening = np.eye(7)[0] * angle, np.float64(len(frames) <= 12)
        misc = {"joint_position_action": np.append(joints, opening)} if commanded else {}
        frames.append(fake.Observation(joint_positions=joints, gripper_open=opening, misc=misc))
    folder = root / "open_box" / "variation0" / "episodes" / f"episode{number}"
    folder.mkdir(parents=True)
    (folder / "low_dim_obs.pkl").write_bytes(pickle.dumps(fake.Demo(frames, state, 2), protocol))
    return reach


def test_stored_demonstrations_replay_in_their_scenes_and_in_order(fake_rlbench, tmp_path):
    reaches = [store(fake_rlbench, tmp_path, *case) for case in [(1, 3, True), (2, 4, False), (10, 5, True)]]
    assert collect(ID, tmp_path / "d.hdf5", 100, image_size=100, stored=tmp_path) == (3, 0)
    with h5py.File(tmp_path / "d.hdf5") as file:
        for demo, reach in zip(file["data"].values(), reaches, strict=True):
            assert np.nonzero(demo["obs/front_labels"][0] == 3)[1].mean() / 100 == pytest.approx(reach, abs=0.01)
    with pytest.raises(InputError, match="Nothing matches"):
        collect(ID, tmp_path / "e.hdf5", stored=tmp_path / "open_box")
    with pytest.raises(InputError, match="no stored demonstrations"):
        collect("CanonLift-ID", tmp_path / "e.hdf5", stored=tmp_path)


def test_a_pickle_runs_no_code(tmp_path):
    class Mischief:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "demo.pkl").write_bytes(pickle.dumps(Mischief()))
    with pytest.raises(InputError, match="not an RLBench demonstration"):
        stored.read(tmp_path / "demo.pkl")
    assert not (tmp_path / "made").exists()

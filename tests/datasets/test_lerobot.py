"""Our datasets and envs in LeRobot's real loader and commands."""

import errno
import json
import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from canon_gym import canonicalize
from canon_gym.adaptation.distill import distill
from canon_gym.datasets.collect import collect
from canon_gym.datasets.convert import convert
from canon_gym.datasets.lerobot import export_lerobot, import_lerobot
from canon_gym.datasets.robomimic import Dataset
from canon_gym.datasets.video import open_video_dataset
from canon_gym.errors import InputError, WriteError
from canon_gym.learning.loop import TrainingConfig
from tests.support import cli, recorded_by_1_4, same

LeRobotDataset = pytest.importorskip("lerobot.datasets.lerobot_dataset").LeRobotDataset
CAMERAS = ("agentview", "robot0_eye_in_hand")
KEYS = [*(f"obs/{camera}_image" for camera in CAMERAS), "obs/state", "actions", "rewards", "dones"]


@pytest.fixture(scope="module", autouse=True)
def arrow_cache(tmp_path_factory):
    """LeRobot keeps a copy of each dataset that it opens."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path_factory.mktemp("arrow"))
        yield


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lerobot")
    with h5py.File(source := recorded_by_1_4("absolute", folder), "a") as file:
        file["data"].move("demo_1", "demo_10")
        file["mask/valid"] = np.array([b"demo_10"])
    convert(source, folder / "l0.hdf5", view="l0", masks="sim", image_size=32)
    assert export_lerobot(folder / "l0.hdf5", folder / "export") == 2
    return Dataset(folder / "l0.hdf5"), folder / "export"


def test_lerobot_reads_our_export(exported):
    ours, folder = exported
    theirs = LeRobotDataset("someone/lift", folder, delta_timestamps={"action": [0, 0.05]})
    assert (theirs.num_episodes, len(theirs), theirs.fps) == (2, ours.steps, 20)
    frame, demo = theirs[42 + 7], list(ours.read(KEYS))[1]
    assert (frame["task"], frame["episode_index"]) == ("lift the cube", 1)
    np.testing.assert_allclose(frame["action"], demo["actions"][7:9], rtol=1e-6)
    assert np.array_equal(frame["observation.state"], demo["obs/state"][7])
    for camera in CAMERAS:
        image = frame[f"observation.images.{camera}"].permute(1, 2, 0) * 255
        assert np.array_equal(image.round(), demo[f"obs/{camera}_image"][7])
    actions = np.concatenate([demo["actions"] for demo in ours.read(["actions"])])
    np.testing.assert_allclose(theirs.meta.stats["action"]["mean"], actions.mean(axis=0), atol=1e-5)


def test_a_round_trip_keeps_images_splits_view_and_controller(exported, tmp_path):
    ours, folder = exported
    import_lerobot(folder, tmp_path / "back.hdf5")
    back = Dataset(tmp_path / "back.hdf5")
    assert (back.about, back.names, back.splits) == (ours.about, ours.names, ours.splits)
    for before, after in zip(ours.read(KEYS), back.read(KEYS), strict=True):
        assert same(before | {"actions": before["actions"].astype(np.float32)}, after)


def test_non_square_images_make_the_round_trip_with_a_read_only_home(tmp_path, monkeypatch):
    (tmp_path / "home").touch()  # Not even root can make a folder in a file.
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "home" / "datasets")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    collect("CanonLift-ID", data := f"{tmp_path}/d.hdf5", 1, image_size=(16, 24))
    export_lerobot(data, folder := f"{tmp_path}/exported")
    (tmp_path / "exported/meta/canon_gym.json").unlink()
    import_lerobot(folder, back := f"{tmp_path}/back.hdf5", "CanonLift-ID")
    assert Dataset(back).about["image_size"] == [16, 24]
    assert same(*(next(Dataset(path).read(KEYS[:2])) for path in (data, back)))


def test_an_export_stops_at_the_first_image_that_the_disk_refuses(exported, tmp_path, monkeypatch, caplog):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("PIL.Image.Image.save", full)
    with pytest.raises(WriteError, match="No space left"):
        export_lerobot(exported[0].path, tmp_path / "out")
    assert "Error writing" not in caplog.text and not any(tmp_path.iterdir())


def test_a_policy_in_lerobot_learns_the_actions_without_noise(tmp_path):
    collect("CanonLift-ID", tmp_path / "raw.hdf5", 1, cameras=["agentview"], image_size=16)
    export_lerobot(tmp_path / "raw.hdf5", tmp_path / "export")
    import_lerobot(tmp_path / "export", tmp_path / "back.hdf5")
    (before,), (after,) = (
        Dataset(tmp_path / f"{name}.hdf5").read(["actions", "expert_actions"]) for name in ("raw", "back")
    )
    assert same({key: values.astype(np.float32) for key, values in before.items()}, after)
    assert np.array_equal(LeRobotDataset("a/b", tmp_path / "export")[3]["action"], before["expert_actions"][3])


def test_a_strangers_videos_are_imported_once_they_are_described(tmp_path):
    features = {
        "observation.images.top": {"dtype": "video", "shape": (64, 64, 3), "names": ["height", "width", "channels"]},
        "observation.state": {"dtype": "float32", "shape": (8,), "names": None},
        "action": {"dtype": "float32", "shape": (7,), "names": None},
    }
    theirs, image = LeRobotDataset.create("a/b", 10, features, tmp_path / "theirs"), np.zeros((64, 64, 3), np.uint8)
    image[:32, :16, 0] = 200
    for _ in range(3):
        values = (image, np.float32([0, 0, 1, 1, 0, 0, 0, 0.04]), np.full(7, 0.5, np.float32))
        theirs.add_frame(dict(zip(features, values, strict=True), task="lift"))
    theirs.save_episode()
    theirs.finalize()
    paths, cameras = (tmp_path / "theirs", tmp_path / "ours.hdf5"), {"agentview": "observation.images.top"}
    for keywords, message in [
        ({}, "does not say what it shows"),
        ({"env_id": "CanonLift-ID"}, "Valid: observation.images.top"),
        ({"env_id": "CanonLift-ID", "cameras": cameras}, "at 10 Hz"),
    ]:
        with pytest.raises(InputError, match=message):
            import_lerobot(*paths, **keywords)
    import_lerobot(*paths, "CanonLift-ID", cameras=cameras, controller={"control_freq": 10})
    ours = Dataset(paths[1])
    assert (ours.about["controller"], ours.about["renderer"]) == ({"control_freq": 10}, "native")
    assert np.abs(next(ours.read(["obs/agentview_image"]))["obs/agentview_image"] - image.astype(int)).mean() < 3


@pytest.mark.parametrize("damaged", ["data/*/*.parquet", "meta/tasks.parquet", "meta/canon_gym.json"])
def test_a_damaged_folder_is_refused_by_name(exported, tmp_path, damaged):
    folder = shutil.copytree(exported[1], tmp_path / "copy")
    part = next(folder.glob(damaged))
    part.write_bytes(part.read_bytes()[:200])
    with pytest.raises(InputError, match=r"copy, which may be cut short"):
        import_lerobot(folder, tmp_path / "back.hdf5")
    part.unlink()
    with pytest.raises(InputError, match=r"a file is missing|does not say what it shows"):
        import_lerobot(folder, tmp_path / "back.hdf5")
    assert list(tmp_path.iterdir()) == [folder]


def test_lerobots_envs_are_ours(make):
    from lerobot.envs import make_env

    from canon_gym.lerobot_env.config import CanonEnvConfig

    with pytest.raises(InputError, match=r"--env\.view"):
        make_env(CanonEnvConfig())
    theirs = make_env(CanonEnvConfig("CanonLift-OOD2", view="rgb", options={"image_size": 32}))["CanonLift-OOD2"][0]
    ours, done = make("CanonLift-OOD2", view="rgb", image_size=32), False
    seen, observation = theirs.reset(seed=[5])[0], ours.reset(seed=5)[0]
    assert (theirs.call("task_description"), theirs.call("_max_episode_steps")) == (("lift the cube",), (200,))
    while not done:
        assert np.array_equal(seen["observation.state"][0], observation["state"])
        assert all(np.array_equal(seen[f"observation.images.{c}"][0], observation[f"{c}_image"]) for c in CAMERAS)
        action = ours.unwrapped.expert_action()
        observation, (seen, _, (done,), _, info) = ours.step(action)[0], theirs.step(action[None])
    assert info["is_success"][0]
    theirs.close()


def test_lerobot_gets_each_episodes_instruction_and_a_longer_time_limit(make):
    from lerobot.envs import make_env

    from canon_gym.lerobot_env.config import CanonEnvConfig

    options = {"image_size": 16, "max_episode_steps": 82}
    theirs = make_env(CanonEnvConfig("CanonChoose-ID", view="rgb", options=options))["CanonChoose-ID"][0]
    ours, said = make("CanonChoose-ID", view="rgb", image_size=16), set()
    for seed in range(4):
        theirs.reset(seed=[seed])
        said.add(instruction := ours.reset(seed=seed)[1]["instruction"])
        assert theirs.call("task_description") == (instruction,)
    assert len(said) > 1
    still = ours.unwrapped.from_delta(np.zeros(7))[None]
    assert [theirs.step(still)[3][0] for _ in range(82)].index(True) == 81
    theirs.close()


PLUGIN = ["--env.discover_packages_path=canon_gym.lerobot_env", "--env.type=canon_gym", "--env.view=l0"]


def run_lerobot(command, folder, *flags, plugin=PLUGIN):
    words = [sys.executable, "-m", f"lerobot.scripts.lerobot_{command}", *plugin, "--policy.device=cpu", *flags]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder / "arrow")}
    done = subprocess.run(words, cwd=folder, env=os.environ | offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


TINY_ACT = [
    "--policy.type=act", "--policy.pretrained_backbone_weights=null", "--policy.dim_model=16",
    "--policy.dim_feedforward=16", "--policy.chunk_size=4", "--policy.n_action_steps=4", "--policy.push_to_hub=false",
]  # fmt: skip


@pytest.mark.slow
def test_lerobots_commands_train_on_our_export_and_step_our_envs(tmp_path):
    cli("collect", "CanonLift-ID", "--episodes", 1, "--out", "raw.hdf5", cwd=tmp_path)
    cli("convert", "raw.hdf5", "--view", "l0", "--out", "l0.hdf5", cwd=tmp_path)
    cli("lerobot", "export", "l0.hdf5", "--out", "export", cwd=tmp_path)
    assert "Wrote 1 " in cli("lerobot", "import", "export", "--out", "back.hdf5", cwd=tmp_path).stdout
    data = ["--dataset.repo_id=local/lift", "--dataset.root=export", "--steps=1", "--batch_size=2", "--num_workers=0"]
    run_lerobot("train", tmp_path, *TINY_ACT, *data, "--trackio.enable=false", "--output_dir=trained")
    policy, run = (
        "--policy.path=trained/checkpoints/last/pretrained_model",
        ["--eval.n_episodes=2", "--eval.batch_size=2"],
    )
    options = '--env.options={"max_episode_steps": 3, "reward": "dense"}'
    run_lerobot("eval", tmp_path, policy, "--env.task=CanonLift-OOD2", options, *run, "--output_dir=run")
    overall = json.loads((tmp_path / "run" / "eval_info.json").read_text())["overall"]
    assert overall["n_episodes"] == 2
    assert -3 < overall["avg_sum_reward"] < -2  # Three steps, each of which costs nearly 1.


@pytest.fixture(scope="module")
def real_robot(tmp_path_factory):
    """As an arm of five joints records it: two cameras as videos, one as images, and a red block that moves."""
    sizes = {"top": ("video", 96, 160), "side": ("video", 64, 64), "wrist": ("image", 48, 64)}
    features = {
        f"observation.images.{camera}": {"dtype": kind, "shape": (*size, 3), "names": ["height", "width", "channels"]}
        for camera, (kind, *size) in sizes.items()
    }
    vectors = {"observation.state": 5, "action": 3}
    features |= {key: {"dtype": "float32", "shape": (size,), "names": None} for key, size in vectors.items()}
    root, rng = tmp_path_factory.mktemp("real") / "data", np.random.default_rng(0)
    dataset = LeRobotDataset.create("someone/real", 30, features, root, robot_type="so101", video_backend="pyav")
    for episode in range(2):
        for step in range(6):
            frame = {key: rng.random(size, np.float32) for key, size in vectors.items()}
            for camera, (_, *size) in sizes.items():
                frame[f"observation.images.{camera}"] = image = np.full((*size, 3), 90, np.uint8)
                left = 4 * step + (90 if camera == "top" else 10) * episode
                image[16:40, left : left + 24] = (230, 20, 20)
            dataset.add_frame({**frame, "task": f"push {episode}"})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root


def red(images):
    return 3 * (images[..., 0] > 160).astype(np.uint8)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_real_robots_dataset_keeps_all_but_the_chosen_cameras(real_robot, tmp_path):
    before, out = contents(real_robot), tmp_path / "l0"
    assert canonicalize(real_robot, out, masks=red, cameras=["top", "observation.images.wrist"]) == 24
    assert contents(real_robot) == before
    old, new = (LeRobotDataset("someone/real", root, video_backend="pyav") for root in (real_robot, out))
    assert (len(new), new.meta.robot_type, new.meta.video_keys) == (12, "so101", ["observation.images.side"])
    for index in (0, 5, 9):
        was, now = old[index], new[index]
        for key in ("observation.images.top", "observation.images.wrist"):
            assert np.array_equal(now.pop(key)[0] == 1, was.pop(key)[0] > 160.5 / 255)
        assert same(was, now)
    np.testing.assert_allclose(
        new.meta.stats["observation.images.wrist"]["mean"], [[[24 * 24 / 48 / 64]], [[0]], [[0]]]
    )
    assert np.array_equal(
        open_video_dataset(real_robot).image(1, "top", 3)[..., 0] > 160, new[9]["observation.images.top"][0]
    )
    with pytest.raises(InputError, match="already shows the view 'l0'"):
        canonicalize(out, tmp_path / "again", masks=red)
    with pytest.raises(InputError, match="outside it"):
        canonicalize(real_robot, real_robot / "l0", masks=red)
    video = next((shutil.copytree(real_robot, tmp_path / "cut") / "videos").rglob("*.mp4"))
    video.write_bytes(video.read_bytes()[:900])
    with pytest.raises(InputError, match="cut short"):
        canonicalize(tmp_path / "cut", tmp_path / "again", masks=red)


def test_clicks_on_one_episode_serve_the_other_through_a_student(real_robot, tmp_path):
    boxes = [{"box": [4 * frame, 16, 4 * frame + 24, 40], "frame": frame, "episode": 0} for frame in (0, 4)]
    prompts = {"gripper": None, "target": boxes}
    options = {"cameras": ["top"], "every": 3, "budget": TrainingConfig(50, 4, 6e-3), "device": "cpu"}
    distill(real_robot, student := tmp_path / "student", "sam2@128", prompts=prompts, **options)
    training = json.loads((student / "config.json").read_text())["training"]
    assert (training["frames"], training["shape"]) == (3, [96, 160])
    canonicalize(real_robot, tmp_path / "l0", masks=student, cameras=["top"])
    found = LeRobotDataset("someone/real", tmp_path / "l0", video_backend="pyav")[8]["observation.images.top"][0]
    assert found[16:40, 98:122].sum() > 0.7 * max(found.sum(), 24 * 24)


@pytest.mark.slow
def test_lerobot_trains_on_a_canonicalized_real_dataset(real_robot, tmp_path):
    canonicalize(real_robot, tmp_path / "l0", masks=red, cameras=["top", "wrist"])
    data = ["--dataset.repo_id=someone/real", "--dataset.root=l0", "--steps=2", "--batch_size=2", "--num_workers=0"]
    run_lerobot("train", tmp_path, *TINY_ACT, *data, "--trackio.enable=false", "--output_dir=run", plugin=[])
    assert (tmp_path / "run/checkpoints/last/pretrained_model/model.safetensors").exists()

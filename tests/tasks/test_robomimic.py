"""robomimic's tasks and Stack against the stock envs, and the human demonstrations in robosuite 1.4.0's wheel."""

from pathlib import Path

import numpy as np
import pytest

from canon_gym.config import EnvConfig
from canon_gym.datasets.convert import convert
from canon_gym.datasets.robomimic import Dataset
from canon_gym.envs.robosuite.library import contained_robosuite, installed_version
from canon_gym.envs.task_env import TaskEnv
from canon_gym.errors import InputError, SetupError
from canon_gym.frames import Label
from canon_gym.tasks.robomimic.specs import TASKS
from tests.envs.robosuite import stock
from tests.support import DEVELOPMENT_SEED, expert_episode

with contained_robosuite() as robosuite:
    HUMAN = Path(robosuite.__file__).parent / "models" / "assets" / "demonstrations"
needs_human = pytest.mark.skipif(not HUMAN.exists(), reason="only robosuite 1.4.0 ships human demonstrations")
WITH_EXPERT = [task for task in TASKS if task.expert]


@pytest.mark.once
@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_it_steps_as_the_stock_env_and_its_cameras_show_its_roles(task):
    name = task.env_args["env_name"]
    if name not in robosuite.ALL_ENVIRONMENTS:
        with pytest.raises(SetupError, match=r"Install robosuite 1\.4\.1 or later"):
            TaskEnv(task)
        return
    env = TaskEnv(task, EnvConfig(controller={"version": installed_version()}))
    env.reset(seed=DEVELOPMENT_SEED)
    assert set(np.unique(env.capture(["labels"])["labels"])) - {*range(Label.TARGET)} == set(task.roles)
    found = env.simulator.inspect()
    assert set(found.carried) & set(task.cameras) == set(task.carried or task.cameras[1:])
    assert set(found.unsupported) == set(task.unsupported)

    frame = {"input_ref_frame": "world"} if name == "TwoArmTransport" and installed_version() == "1.5" else {}
    theirs = stock.twin(env.simulator, name, arm=frame)
    actions = np.random.default_rng(0).uniform(*theirs.action_spec, (4, theirs.action_dim))
    assert max(stock.step_errors(env, theirs, actions)) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("task", WITH_EXPERT, ids=lambda task: task.name)
def test_its_expert_succeeds(make, task):
    env = make(task.env_id("ID"), view="rgb", image_size=16, cameras="agentview")
    assert sum(list(expert_episode(env, DEVELOPMENT_SEED + index))[-1][2] for index in range(100)) >= 95


@pytest.mark.slow
@pytest.mark.parametrize("task", WITH_EXPERT, ids=lambda task: task.name)
def test_a_whole_episode_follows_the_stock_env(task):
    env = TaskEnv(task, EnvConfig(image_size=16))
    env.reset(seed=DEVELOPMENT_SEED)
    theirs = stock.twin(env.simulator, task.env_args["env_name"])
    actions = (env.expert_action() for _ in range(task.horizon) if not theirs._check_success())
    assert max(stock.step_errors(env, theirs, actions)) < 1e-6
    assert theirs._check_success()


@needs_human
@pytest.mark.parametrize(
    ("folder", "env_id", "count"), [("lift", "CanonLift-ID", 3), ("handover/panda_panda", "MyTwoArmHandover-ID", 7)]
)
def test_human_demonstrations_convert_and_end_in_success(tmp_path, folder, env_id, count):
    stock.register("TwoArmHandover")
    about = convert(HUMAN / folder / "demo.hdf5", tmp_path / "new.hdf5", image_size=16, cameras=["agentview"])
    assert about["env_id"] == env_id
    demonstrations = list(Dataset(tmp_path / "new.hdf5").read(["rewards", "obs/agentview_labels"]))
    assert [(each["rewards"][0], each["rewards"][-1]) for each in demonstrations] == [(0, 1)] * count
    assert all((each["obs/agentview_labels"] == Label.TARGET).any() for each in demonstrations)


@needs_human
def test_a_recording_without_its_scene_is_refused(tmp_path):
    stock.register("Wipe")
    with pytest.raises(InputError, match=r"as robosuite 1\.0 wrote it"):
        convert(HUMAN / "wipe" / "panda" / "demo.hdf5", tmp_path / "new.hdf5", image_size=16)

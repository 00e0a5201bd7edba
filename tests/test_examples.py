"""Each example, run as its user would, on a tiny budget."""

import json
import subprocess
import sys

import pytest

from canon_gym.envs.robosuite.control import read_control
from tests.support import ROBOMIMIC_KEYS, ROOT

CORE = {
    "quick_start": ("", "Success: True"),
    "own_policy": ("", "whether servo succeeds"),
    "vector_env": ("", "OOD2: 4 of 4"),
    "imitation": ("--demonstrations 1 --steps 2 --episodes 1", "whether cloned succeeds"),
}


def run(name, folder, words):
    command = [sys.executable, "-Wignore:::torchvision.models._utils", ROOT / "examples" / f"{name}.py", *words.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_no_example_is_left_out():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {*CORE, "reinforcement", "robomimic_policy"}


@pytest.mark.once
@pytest.mark.parametrize("name", CORE)
def test_those_of_the_core(name, tmp_path):
    words, shown = CORE[name]
    assert shown in run(name, tmp_path, words)


def test_stable_baselines(make, tmp_path):
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(make(reward="dense"))
    assert "whether PPO succeeds" in run("reinforcement", tmp_path, "--view rgb --steps 1 --envs 1 --episodes 1")


@pytest.mark.filterwarnings("ignore:::torchvision")  # robomimic calls it the old way.
def test_a_robomimic_checkpoint(tmp_path):
    pytest.importorskip("robomimic")
    import torch
    from robomimic.algo import algo_factory
    from robomimic.config import config_factory
    from robomimic.utils import obs_utils, train_utils

    config = config_factory("bc")
    with config.values_unlocked():
        config.algo.rnn.enabled, config.algo.rnn.hidden_dim, config.algo.actor_layer_dims = True, 8, ()
        config.observation.modalities.obs.low_dim = list(ROBOMIMIC_KEYS)
        config.observation.modalities.obs.rgb = ["agentview_image"]
    obs_utils.initialize_obs_utils_with_config(config)
    shapes = {"agentview_image": [3, 64, 64], **{key: [size] for key, size in ROBOMIMIC_KEYS.items()}}
    model = algo_factory("bc", config, shapes, 7, torch.device("cpu"))
    settings = {"controller_configs": read_control({"kp": 200}).arm_config("1.5"), "control_freq": 20}
    env_meta = json.loads(json.dumps({"env_name": "Lift", "env_kwargs": settings}))
    train_utils.save_model(model, config, env_meta, {"all_shapes": shapes, "ac_dim": 7}, tmp_path / "bc.pth")
    shown = run("robomimic_policy", tmp_path, "bc.pth --episodes 1 --max-steps 2")
    assert "bc.pth" in shown and shown.count(" 0/1") == 4 and "error" not in shown, (
        "each cell is one episode, without an error"
    )

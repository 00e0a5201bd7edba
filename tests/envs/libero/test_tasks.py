"""The table of tasks, LIBERO's files, and what is refused."""

import hashlib
import importlib.metadata
import json
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import canon_gym
from canon_gym.envs.tasks import BENCHMARKS, TASKS
from canon_gym.errors import InputError, SetupError
from canon_gym.evaluation.plan import Plan, Request
from canon_gym.tasks.libero import files, specs
from tests.envs.libero.stock import stock_task
from tests.support import ROOT, lines_of

libero = pytest.mark.libero


def task(name):
    return TASKS[f"CanonLibero/{name}"]


def standing_still(**inputs):
    def policy(observation):
        return np.zeros((5, 7))

    vars(policy).update(view="rgb", image_size=32, **inputs)
    return policy


def test_there_are_five_suites_with_their_time_limits():
    found = {name: (len(tasks), TASKS[tasks[0]].horizon) for name, tasks in specs.BENCHMARKS.items()}
    sizes = {"spatial": (10, 220), "object": (10, 280), "goal": (10, 300), "10": (10, 520), "90": (90, 400)}
    assert found == {f"CanonLibero/{suite}": each for suite, each in sizes.items()}
    assert found.keys() <= BENCHMARKS.keys()


@pytest.mark.parametrize(
    ("name", "roles", "recoloured"),
    [
        ("spatial-0", ["akita_black_bowl_1", "plate_1", ""], False),
        ("object-9", ["orange_juice_1", "basket_1", ""], False),
        ("goal-0", ["wooden_cabinet_1_cabinet_middle", "", "wooden_cabinet_1"], True),
        ("goal-5", ["plate_1", "", "flat_stove_1"], True),
        ("10-2", ["flat_stove_1_button moka_pot_1", "flat_stove_1", ""], True),
        ("10-3", ["akita_black_bowl_1", "white_cabinet_1_cabinet_bottom", "white_cabinet_1"], False),
        ("90-63", ["akita_black_bowl_1 akita_black_bowl_2", "wooden_tray_1", ""], True),
    ],
)
def test_roles_follow_from_the_goal_and_a_target_that_is_told_by_its_look_keeps_it(name, roles, recoloured):
    assert [" ".join(getattr(task(name), role)) for role in ("target", "goal", "others")] == roles
    assert {shift.part for shift in task(name).presets["OOD1"]} == {"table", *(["target"] if recoloured else [])}


def test_more_episodes_than_initial_states_and_a_protocol_elsewhere_are_refused():
    for options in ({"episodes": 51}, {"episodes": 2, "seed": 49}):
        with pytest.raises(InputError, match="has 50 initial states"):
            canon_gym.evaluate("CanonLibero/goal", standing_still(), **options)
    with pytest.raises(InputError, match="takes no eval_protocol"):
        canon_gym.evaluate("CanonLift", standing_still(), eval_protocol="openpi")


def test_a_pickle_of_initial_states_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    states = np.arange(6.0).reshape(2, 3)
    for name, content in {"good": states, "fortran": states.T, "trap": Trap(), "text": np.array(["a"])}.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(content, 2))
    assert np.array_equal(files.read_states(tmp_path / "good"), states)
    assert np.array_equal(files.read_states(tmp_path / "fortran"), states.T)
    for name in ("trap", "text", "missing"):
        with pytest.raises(InputError, match="not LIBERO's initial states"):
            files.read_states(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_versions_that_change_a_task_are_refused_for_that_task(monkeypatch):
    def check(name, **versions):
        monkeypatch.setattr(importlib.metadata, "version", ({"robosuite": "1.4.1", "mujoco": "3.2.3"} | versions).get)
        files.check_versions(*task(name).make.args)

    check("spatial-5", mujoco="3.3.7")
    check("spatial-4", mujoco="3.9.0")
    with pytest.raises(SetupError, match=r"ramekin.*mujoco==3\.2\.3"):
        check("spatial-5", mujoco="3.4.0")
    with pytest.raises(SetupError, match=r"robosuite==1\.4\.0"):
        check("goal-0", robosuite="1.5.2")
    with pytest.warns(UserWarning, match="darker"):
        check("object-0", mujoco="3.3.3")


@libero
def test_the_tasks_are_liberos_in_its_order():
    for ours in specs.TASKS:
        (theirs, states), (suite, stem) = stock_task(ours.name), ours.make.args
        assert (ours.instruction, ours.env_info["bddl"]) == (theirs.language, f"{theirs.problem_folder}/{theirs.name}")
        assert np.array_equal(ours.initial_states(), states)
        assert len(states) == ours.episodes
        problem = sys.modules["libero.libero.envs.bddl_utils"].robosuite_parse_problem(files.bddl_file(suite, stem))
        roles = specs._roles(problem["goal_state"])
        assert roles == {role: list(getattr(ours, role)) for role in roles}


@libero
def test_assets_come_from_the_named_folder_and_their_hash_is_recorded(tmp_path, monkeypatch, make):
    own, official = files.assets(), task("goal-7").versions()["libero_assets_sha256"]
    assert official in (ROOT / "docs/libero.md").read_text()
    for name in files.asset_names():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(own / name)
    (scene := tmp_path / "scenes/libero_floor_base_style.xml").unlink()
    monkeypatch.setenv("LIBERO_ASSETS", str(tmp_path))
    with pytest.raises(SetupError, match=f"lacks 1 of LIBERO's assets, such as scenes/{scene.name}"):
        make("CanonLibero/object-0-ID", view="rgb")
    scene.write_text((own / "scenes" / scene.name).read_text().replace('name="light1"', 'name="lamp"'))
    assert make("CanonLibero/object-0-ID", view="rgb").unwrapped.simulator.model.light(0).name == "lamp"
    digest = hashlib.sha256(b"".join((tmp_path / name).read_bytes() for name in files.asset_names())).hexdigest()
    assert official != task("goal-7").versions()["libero_assets_sha256"] == digest


@libero
def test_without_assets_the_dataset_is_downloaded_or_the_cure_is_named(tmp_path, monkeypatch):
    def offline(name, **keywords):
        asked.append((name, keywords["repo_type"]))
        raise ConnectionError("no route")

    asked = []
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    monkeypatch.setattr(files, "package", lambda: tmp_path)
    with pytest.raises(SetupError, match="set LIBERO_ASSETS"):
        files.assets()
    assert asked == [("lerobot/libero-assets", "dataset")]


@libero
def test_importing_libero_in_a_terminal_asks_nothing_and_leaves_the_home_alone(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "LIBERO_CONFIG_PATH"}
    environment |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    script = "import sys; sys.stdin.isatty = sys.stdout.isatty = lambda: True\n"
    script += "from canon_gym.tasks.libero import library; library.load()"
    done = subprocess.run([sys.executable, "-c", script], env=environment, input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert not (tmp_path / ".libero").exists()


@libero
def test_a_run_follows_one_protocol():
    def planned(policies, **inputs):
        plan = Plan(Request(("CanonLibero/spatial-0-ID",), policies, 1, 0, {}, inputs, None, "cpu", 60))
        about = plan.describe()["tasks"]["CanonLibero/spatial-0"]
        assert {each["eval_protocol"] for each in about["policies"].values()} == {about["eval_protocol"]}
        return about["eval_protocol"], about["horizon"]

    plain, lerobot = {"plain": standing_still()}, {"lerobot": standing_still(eval_protocol="lerobot")}
    assert planned(plain) == ("openpi", 220)
    assert planned(plain | lerobot) == ("lerobot", 280)
    both = lerobot | {"openvla": standing_still(eval_protocol="openvla")}
    assert planned(both, eval_protocol="openpi") == ("openpi", 220)
    with pytest.raises(InputError, match="lerobot asks for lerobot and openvla asks for openvla"):
        planned(both)


@libero
def test_an_evaluation_pairs_its_variants_and_names_what_a_task_cannot_show(tmp_path):
    options = {"episodes": 1, "seed": 1, "max_steps": 2, "num_envs": 1, "videos": 0, "timeout": 300}
    results = canon_gym.evaluate("CanonLibero/90-39", standing_still(), suite="visual", out=tmp_path, **options)
    about = json.loads((tmp_path / "run.json").read_text())["tasks"]["CanonLibero/90-39"]
    assert about["left_out"] == ["goal-colour@0.5", "goal-texture@0.5"]
    assert "goal-colour@0.5" in str(results)
    assert len(lines_of(tmp_path)) == 18
    assert len({(line["init_hash"], line["error"]) for line in lines_of(tmp_path)}) == 1
    (policy,) = about["policies"].values()
    assert {"hf-libero", "mujoco", "robosuite", "libero_assets_sha256", "libero_task_sha256"} < set(policy["versions"])

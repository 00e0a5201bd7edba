"""Several tasks in one run."""

import shutil
import weakref
from contextlib import closing

import pytest

from canon_gym import evaluate
from canon_gym.envs.mujoco import light_model
from canon_gym.envs.tasks import BENCHMARKS
from canon_gym.errors import InputError
from canon_gym.evaluation.plan import Episode, Plan, Request
from canon_gym.evaluation.report import Results
from canon_gym.evaluation.rollout import episode_job
from canon_gym.evaluation.worker import _Slots
from canon_gym.files import BUNDLED
from tests.evaluation.test_report import run_of
from tests.support import DEVELOPMENT_SEED

pytestmark = pytest.mark.once

TWO = {"CanonLift": "lift", "CanonOpenBox": "open-box"}


def tasks_of(outcomes, same_scenes=False, **keywords):
    """One run from {task: what `run_of` takes}."""
    whole = run_of({})
    whole.setup["tasks"].clear()
    for task, each in outcomes.items():
        run = run_of(each, **keywords)
        whole.setup["tasks"][task] = run.setup["tasks"]["T"]
        for record in run.records.values():
            whole.add({**record, "task": task, "init_hash": record["init_hash"] + ("" if same_scenes else task)})
    return whole


@pytest.fixture
def checkpoints(tmp_path):
    for task, scene in TWO.items():
        shutil.copytree(BUNDLED / scene / "fmp-rgb", tmp_path / task)
    return str(tmp_path / "{task}")


def test_a_benchmark_runs_each_tasks_own_policy_and_one_for_all(checkpoints, monkeypatch):
    class Listener:
        view = "rgb"

        def reset(self, instruction):
            heard.append(instruction)

        def __call__(self, observation):
            return [[0] * 7] * 4

    heard = []
    monkeypatch.setitem(BENCHMARKS, "two", tuple(TWO))
    policies = {"bundled": "bundled:fmp-rgb", "path": checkpoints, "one": Listener()}
    results = evaluate("two-ID", policies, episodes=1, max_steps=4, num_envs=1, seed=DEVELOPMENT_SEED)
    hashes = [
        [task["policies"][name]["setup"]["sha256"] for task in results.summary["tasks"].values()]
        for name in ("bundled", "path")
    ]
    assert hashes[0] == hashes[1] and len(set(hashes[0])) == len(set(heard)) == 2
    assert results.summary["errors"] == 0
    assert [row[0] for row in results.tables("by_task")[0].rows] == [*TWO, "Mean"]


def test_one_tasks_models_are_in_memory_and_may_not_change(checkpoints, tmp_path):
    with closing(Plan(Request(tuple(TWO), {"p": checkpoints}, 1, 0, {}, {}, None, "cpu", 60))) as plan:
        first, second = plan.policy_configs.values()
        held = [weakref.ref(first.policy), weakref.ref(first.canonicalizer)]
        assert second.policy.about["sha256"] == second.description["sha256"]
        assert [each() for each in held] == [None, None]
        shutil.copytree(BUNDLED / "lift" / "fmp-l0", tmp_path / "CanonLift", dirs_exist_ok=True)
        with pytest.raises(InputError, match="changed during the run"):
            _ = first.policy


def test_the_mean_weighs_tasks_equally_and_marks_what_it_lacks():
    first = {"p": {"ID": "1111", "OOD1": "1x00"}, "q": {"ID": "1111", "OOD1": "1111"}}
    results = Results([tasks_of({"A": first, "B": {"p": {"ID": "10", "OOD1": "1e"}}}, oracle=True)])
    p, q = results.summary["overall"]["policies"].values()
    assert [(c["rate"], c["incomplete"]) for c in p["cells"].values()] == [(0.75, False), (0.625, True)]
    assert (p["ood"]["incomplete"], q["cells"], q["ood"]) == (True, {}, None)
    table = results.tables("by_task")[0]
    assert table.title == "p (oracle): by task"
    assert table.rows[0] == ["A (oracle)", "100.0", "25.0\n1 error", "25.0\n1 error"]
    assert ["incomplete" in cell for cell in table.rows[2]] == [False, False, True, True]


def test_tasks_with_the_same_scenes_are_not_counted_twice():
    def low(count, same_scenes):
        run = tasks_of({str(task): {"p": {"ID": "1" * 20}} for task in range(count)}, same_scenes)
        return Results([run]).summary["overall"]["policies"]["p"]["cells"]["ID"]["interval"][0]

    assert low(2, True) == low(8, True) < low(2, False) < low(8, False)


def test_a_worker_keeps_nothing_of_the_task_before():
    slots = _Slots()
    with closing(Plan(Request(tuple(TWO), {"p": "bundled:fmp-rgb"}, 1, 0, {}, {}, None, "cpu", 60))) as plan:
        first, second = (episode_job(plan, Episode(task, "p", "ID", 0)) for task in TWO)
    slots.run(1, first)
    held = [weakref.ref(slots._slots[1]._env), weakref.ref(next(reversed(light_model._loaded.values())).model)]
    slots.run(0, second)
    assert [each() for each in held] == [None, None]
    slots._slots[0].close()

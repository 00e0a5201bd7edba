"""The tests' evaluations share their workers where that is safe, since starting one takes longer than most tests."""

import os
import queue

import psutil

from canon_gym.envs.tasks import BUILT_IN
from canon_gym.evaluation.workers import Workers
from canon_gym.ood_variants.shift import shift_sha256
from canon_gym.policies.load import TIMEOUT

_running, _inbox, _environment = {}, queue.SimpleQueue(), {}


def may_share(plan):
    """Whether its workers load nothing of a test's: no task, no shift and no OpenGL."""
    shifts = [shift for variants in plan.shifts.values() for each in variants.values() for shift in each]
    return (
        all(task.name in BUILT_IN and task.simulator == "robosuite" for task in plan.tasks.values())
        and all(config.env.renderer == "fast" for config in plan.policy_configs.values())
        and not any(map(shift_sha256, shifts))
        and plan.request.timeout == TIMEOUT
    )


class SharedWorkers(Workers):
    def __init__(self, own):
        environment = os.environ | {"PYTEST_CURRENT_TEST": ""}
        if environment != _environment:
            end_shared()
            _environment.clear()
            _environment.update(environment)
        vars(self).update(vars(own), _running=_running, _inbox=_inbox)

    def close(self):
        for index in [index for index, worker in _running.items() if worker.owed]:
            _running.pop(index).kill()


def end_shared():
    while _running:
        _running.popitem()[1].kill()


def unshared_worker_pids():
    found = {child.pid for child in psutil.Process().children() if "evaluation.worker" in " ".join(child.cmdline())}
    return found - {worker.process.pid for worker in _running.values()}

import importlib.util
import os
import signal
import sys

import gymnasium as gym
import pytest
from hypothesis import settings

from canon_gym.envs.maniskill import vulkan
from canon_gym.envs.tasks import BUILT_IN, TASKS
from canon_gym.evaluation.rollout import Rollouts
from canon_gym.ood_variants import OWN_FACTORS
from canon_gym.views import VIEWS
from canon_gym.views.own import own_views
from tests.shared_workers import SharedWorkers, end_shared, may_share
from tests.support import ROOT

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def vulkan_before_opengl():
    """In the other order, the two drivers cannot share a process."""
    if importlib.util.find_spec("mani_skill"):
        vulkan.driver()


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_as_in_a_terminal():
    """A shell starts a background job with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def shared_workers():
    start = Rollouts.__init__

    def sharing(self, plan, *arguments):
        start(self, plan, *arguments)
        if may_share(plan):
            self.workers = SharedWorkers(self.workers)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rollouts, "__init__", sharing)
        yield start
    end_shared()


@pytest.fixture
def own_workers(shared_workers, monkeypatch):
    """Each evaluation starts and ends its workers, as it does for a user."""
    monkeypatch.setattr(Rollouts, "__init__", shared_workers)


@pytest.fixture(scope="session", autouse=True)
def nothing_fitted(tmp_path_factory):
    """What the developer has fitted would take the place of the bundled weights."""
    os.environ["CANON_GYM_FITTED"] = str(tmp_path_factory.mktemp("fitted"))


@pytest.fixture(autouse=True)
def only_what_is_built_in_afterwards():
    yield
    OWN_FACTORS.clear()
    for name in own_views(*VIEWS):
        del VIEWS[name]
    for name in TASKS.keys() - BUILT_IN:
        for variant in TASKS.pop(name).presets:
            del gym.registry[f"{name}-{variant}"]


@pytest.fixture
def make():
    """`gym.make`, or `gym.make_vec` when given `num_envs`, with the envs closed afterwards."""
    made = []

    def make(env_id="CanonLift-ID", **keywords):
        made.append((gym.make_vec if "num_envs" in keywords else gym.make)(env_id, **keywords))
        return made[-1]

    yield make
    for env in made:
        env.close()


@pytest.fixture
def fake_rlbench(monkeypatch):
    """The fake in RLBench's place, in this process and in the workers that it starts."""
    if importlib.util.find_spec("rlbench"):
        pytest.skip("the real RLBench is installed, and the contract tests run on it")
    monkeypatch.syspath_prepend(ROOT / "tests" / "fake_rlbench")
    monkeypatch.setenv("COPPELIASIM_ROOT", "fake")
    fake = importlib.import_module("rlbench")
    yield fake
    for name in ["rlbench", *fake.MODULES]:
        del sys.modules[name]

from contextlib import closing

import pytest

from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import BENCHMARKS, TASKS
from canon_gym.seeding import training_seed

pytestmark = pytest.mark.libero


def successes(name, seeds):
    with closing(TaskEnv(TASKS[name])) as env:
        count = 0
        for seed in seeds:
            env.reset(seed=seed)
            count += any(env.simulator.step(env.simulator.expert()) for _ in range(env.task.horizon))
    return count


def test_the_expert_takes_a_flat_box_from_beside_a_tall_one():
    assert successes("CanonLibero/object-1", [training_seed(0, episode) for episode in range(2)]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARKS["CanonLibero/object"])
def test_the_expert_succeeds_in_nine_of_ten_official_initial_states(name):
    count = successes(name, range(50))
    print(f"{name}: {count} of 50")
    assert count >= 45

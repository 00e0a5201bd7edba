"""Success without skill. One variant stands for all, since these policies see nothing and shifts move nothing."""

import numpy as np
from common import arguments, machine, print_table

from canon_gym.envs.task_env import TaskEnv

if __name__ == "__main__":
    options = arguments(__doc__, episodes=100)
    env, rng, rows = TaskEnv(options.task), np.random.default_rng(0), []
    space = env.action_space
    for name, policy in [
        ("random", lambda: rng.uniform(space.low, space.high)),
        ("all zeros", lambda: np.zeros(space.shape)),
    ]:
        successes = 0
        for seed in range(options.episodes):
            env.reset(seed=seed)
            successes += any(env.simulator.step(policy()) for _ in range(options.task.horizon))
        rows.append([name, successes])
    print(machine(options.task))
    print_table(["policy", f"successes of {options.episodes}"], rows)

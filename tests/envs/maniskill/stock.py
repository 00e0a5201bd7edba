"""ManiSkill's own tasks, registered as a user would."""

import importlib.util

import gymnasium as gym
import numpy as np
import pytest

import canon_gym


def make(name, **settings):
    return gym.make(f"mani_skill.envs:{name}-v1", render_backend="cpu", **settings)


def register(name, settings=(), /, **keywords):
    if not importlib.util.find_spec("mani_skill"):
        pytest.skip("ManiSkill is not installed")
    spec = {"name": f"My{name}", "make": lambda: make(name, **dict(settings)), "simulator": "maniskill"}
    spec |= {"target": "cube", "table": "table-workspace", "instruction": "do it"}
    return canon_gym.register(**spec | keywords)


def as_its_own_reset(env, rng):
    """An `initial_state` that saves building the scene again."""
    env.reset(seed=int(rng.integers(2**31)))


def push(env):
    """The expert of PushCube, for the control mode pd_ee_delta_pos."""
    cube, goal, tip = (body.pose.p[0].numpy() for body in (env.obj, env.goal_region, env.agent.tcp))
    behind = cube - (0.05, 0, 0)
    ready = abs(tip[1] - cube[1]) < 0.01 and tip[2] < 0.035 and tip[0] < cube[0]
    above = np.array([0, 0, 0.05 * (np.linalg.norm((behind - tip)[:2]) > 0.02)])
    aim = np.array([goal[0], cube[1], cube[2]]) if ready else behind + above
    return [*np.clip(10 * (aim - tip), -1, 0.5), -1]

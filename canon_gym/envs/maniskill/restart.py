"""Start an episode without building the scene again."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from mani_skill.envs.sapien_env import BaseEnv


class Restart:
    """Remembers where the bodies of the env's present scene are."""

    def __init__(self, env: BaseEnv) -> None:
        self._env, self.scene = env, env.scene
        robots = [articulation._objs[0] for articulation in env.scene.articulations.values()]
        actors = [actor._objs[0] for actor in env.scene.actors.values() if actor.px_body_type != "static"]
        self._poses = [(body, body.pose) for body in (*robots, *actors)]
        self._joints = [(robot, robot.qpos.copy()) for robot in robots]

    @contextmanager
    def placing(self, seed: int) -> Iterator[None]:
        """What `BaseEnv.reset` does around `_initialize_episode`. Nothing is left of the episode before."""
        env = self._env
        for body, pose in self._poses:
            if not (np.array_equal(body.pose.p, pose.p) and np.array_equal(body.pose.q, pose.q)):
                body.pose = pose
        forget_contacts(env)
        for robot, joints in self._joints:
            robot.qpos = joints
        env._set_episode_rng(seed, [0])
        env._elapsed_steps.zero_()
        env._clear_sim_state()
        env.agent.reset()
        yield
        controller = env.agent.controller
        for each in controller.values() if isinstance(controller, dict) else [controller]:
            each.reset()


def forget_contacts(env: BaseEnv) -> None:
    """PhysX on the CPU carries contacts over a reset, so an episode would depend on the one before it."""
    bodies = [link._objs[0] for articulation in env.scene.articulations.values() for link in articulation.links]
    bodies += [actor._bodies[0] for actor in env.scene.actors.values() if actor.px_body_type == "dynamic"]
    for body in reversed(bodies):
        body.disable()
    env.scene.px.step()  # Only a step frees their ids, whose order decides that of the contacts.
    for body in bodies:
        body.enable()

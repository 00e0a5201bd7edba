"""The parts of a user's ManiSkill scene, found by their names and by the shape of the robot."""

from typing import Any, NamedTuple

import numpy as np
import sapien
from mani_skill.envs.sapien_env import BaseEnv

from canon_gym.envs.maniskill import shapes
from canon_gym.envs.maniskill.cameras import Lens
from canon_gym.envs.maniskill.scene import REACH, ManiSkillScene
from canon_gym.envs.task import Task
from canon_gym.errors import InputError, one_of
from canon_gym.frames import TABLE, Label
from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.props import Tabletop


class EndEffector(NamedTuple):
    agent: Any
    tip: Any
    """The link between the fingertips."""
    links: list[Any]
    """All that the wrist's last joint carries."""
    joints: list[int]
    """Those that move `links`, as places in the robot's `qpos`."""


class OwnScene(ManiSkillScene):
    """Only what is static counts as background. The task's other objects, such as a goal, are never painted."""

    def __init__(self, env: BaseEnv, given: Task) -> None:
        self.hands = [_hand(agent) for agent in getattr(env.agent, "agents", [env.agent])]
        robot = [link for hand in self.hands for link in hand.agent.robot.links]
        gripper = [link for hand in self.hands for link in hand.links]
        for marker in env._hidden_objects:
            marker.hide_visual()
        names = _nameable(env, {_entity(piece) for piece in (*robot, *env._hidden_objects)})
        self.target, table = (
            [piece for name in chosen for piece in names[one_of(kind, name, names)]]
            for kind, chosen in (("target", given.target), ("table", given.table))
        )
        pieces = [piece for named in names.values() for piece in named]
        static = [piece for piece in pieces if getattr(piece, "px_body_type", None) == "static"]
        part_of = {
            _entity(piece): part
            for part, members in [
                (Label.BACKGROUND, static),
                (TABLE, table),
                (Label.TARGET, self.target),
                (Label.ARM, robot),
                (Label.GRIPPER, gripper),
            ]
            for piece in members
        }
        entities = {part: [entity for entity in part_of if part_of[entity] == part] for part in (*Label, TABLE)}
        if not entities[TABLE]:
            raise InputError(f"The table {list(given.table)} is all within the target {list(given.target)}.")
        super().__init__(env, entities)
        self._others = list(dict.fromkeys(entity for entity in map(_entity, pieces) if entity not in part_of))
        self.lenses = {name: _lens(name, sensor, part_of) for name, sensor in env._sensors.items()}
        if not self.lenses:
            raise InputError(f"The env of {given.name} has no camera. Give it one in its _default_sensor_configs.")
        self._camera = one_of("camera", (given.cameras or list(self.lenses))[0], self.lenses)

    def sizes(self) -> np.ndarray:
        """Of the task's objects, and where the static ones stand."""
        boxes = [self.box(entity) for entity in (*self.entities[Label.TARGET], *self._others)]
        places = [(entity.pose.p, entity.pose.q) for entity in self.entities[Label.BACKGROUND]]
        return np.concatenate([values for pair in (*boxes, *places) for values in pair])

    def likeness(self) -> tuple[Colour, np.ndarray]:
        largest = max(self.entities[Label.TARGET], key=lambda entity: self.box(entity)[1].prod())
        return shapes.mean_colour(self.body(largest)), self.box(largest)[1]

    def tabletop(self) -> Tabletop:
        def balls(entities: list[sapien.Entity]) -> np.ndarray:
            return np.concatenate([self.balls(entity, entity.pose) for entity in entities if shapes.body_of(entity)])

        tables = [shapes.bounds(self.body(entity), entity.pose) for entity in self.entities[TABLE]]
        centre, half = max(tables, key=lambda box: box[1][:2].prod())
        target, lens = balls(self.entities[Label.TARGET]), self.lenses[self._camera]
        near = target[:, :2].mean(axis=0) + REACH
        return Tabletop(
            corners=near.clip((centre - half)[:2], (centre + half)[:2]),
            height=float(centre[2] + half[2]),
            camera=lens.opengl_pose(),
            fovy=lens.fovy,
            robot=balls([*self.entities[Label.ARM], *self.entities[Label.GRIPPER], *self._others]),
            target=target,
            travel=target,
            fingertips=self.hands[0].tip.pose.sp.p,
        )


def _entity(piece: Any) -> sapien.Entity:
    """Of an actor or a link."""
    return getattr(piece._objs[0], "entity", piece._objs[0])


def _nameable(env: BaseEnv, left_out: set[sapien.Entity]) -> dict[str, list[Any]]:
    """The visible pieces of each actor, articulation and link."""
    names = {name: [actor] for name, actor in env.scene.actors.items()}
    names |= {name: list(articulation.links) for name, articulation in env.scene.articulations.items()}
    names |= {f"{name}/{link.name}": [link] for name, each in env.scene.articulations.items() for link in each.links}
    shown = {
        name: [piece for piece in pieces if shapes.body_of(_entity(piece)) and _entity(piece) not in left_out]
        for name, pieces in names.items()
    }
    return {name: pieces for name, pieces in shown.items() if pieces}


def _hand(agent: Any) -> EndEffector:
    robot = agent.robot
    tip = getattr(agent, "tcp", None) or robot.links_map.get(getattr(agent, "ee_link_name", ""))
    if tip is None:
        raise InputError(f"The robot {agent.uid} names no end effector. Give its agent a `tcp` link.")
    wrist = tip._objs[0]
    while wrist.parent is not None and not wrist.joint.dof:
        wrist = wrist.parent
    carried = list(wrist.children)
    for link in carried:
        carried += link.children
    names = {link.name for link in carried}
    joints = [index for index, joint in enumerate(robot.active_joints) if joint._objs[0].child_link.name in names]
    return EndEffector(agent, tip, [link for link in robot.links if link._objs[0].name in names], joints)


def _lens(name: str, sensor: Any, part_of: dict[sapien.Entity, int]) -> Lens:
    config, mount = sensor.config, sensor.entity
    if config.fov is None or config.shader_pack != "minimal":
        raise InputError(f'The camera {name} must be set by a field of view, and keep the shader "minimal".')
    carried = mount is not None and part_of.get(_entity(mount)) in (Label.ARM, Label.GRIPPER)
    return Lens(sensor.camera.get_local_pose().sp, float(config.fov), mount, carried, config.near, config.far)

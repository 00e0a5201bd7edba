"""Which entities of a ManiSkill scene have which role."""

from collections.abc import Collection
from typing import Any

import sapien
from mani_skill.envs.sapien_env import BaseEnv

from canon_gym.envs.adapter import matching
from canon_gym.envs.maniskill import shapes
from canon_gym.envs.maniskill.arms import arms_of
from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.frames import TABLE, Label

_LABELS = {"table": TABLE, "others": Label.OTHER, "goal": Label.GOAL, "target": Label.TARGET}
"""Where two names overlap, the later role wins."""


class Roles:
    """Of scene `index` of `env`. A piece is one of ManiSkill's actors or links, which has an entity in each scene.

    Only what is static is painted as background. An object without a role has that label, and is never painted.
    """

    def __init__(self, env: BaseEnv, task: Task, index: int = 0, ignored: Collection[str] = ()) -> None:
        self._index = index
        self.agents = list(getattr(env.agent, "agents", [env.agent]))
        if env.agent is None:
            raise InputError(f"The env of {task.name} has no robot. Give it one in `robot_uids`.")
        self.arms = arms_of(self.agents)
        robot = self._entities(link for agent in self.agents for link in agent.robot.links)
        self.pieces: dict[sapien.Entity, Any] = {}
        """Those that can be seen."""
        names = self._nameable(env, ignored)
        objects = {name: members for name, members in names.items() if set(robot).isdisjoint(members)}
        attached = {name: members for name, members in names.items() if "/" in name}

        def named(role: str) -> list[sapien.Entity]:
            valid = objects | attached if role == "target" else objects
            return [entity for name in matching(role, getattr(task, role), valid) for entity in valid[name]]

        hidden = self._entities(env._hidden_objects)
        static = [entity for entity, piece in self.pieces.items() if getattr(piece, "px_body_type", "") == "static"]
        self.parts: dict[sapien.Entity, int] = {entity: Label.BACKGROUND for entity in static if entity not in hidden}
        """Each entity's value in a frame's "parts". That of any other is background."""
        self.parts |= {entity: Label.ARM for entity in robot if entity in self.pieces}
        gripper = self._entities(link for arm in self.arms for link in arm.gripper)
        self.parts |= {entity: Label.GRIPPER for entity in gripper if entity in self.pieces}
        for role, label in _LABELS.items():
            self.parts |= dict.fromkeys(named(role), label)
        for role, label in _LABELS.items():
            if getattr(task, role) and not self.having(label):
                raise InputError(
                    f"The {role} {list(getattr(task, role))} is all within the target or another role's objects."
                )
        twins = [entity for entity in named("twins") if not self.parts.get(entity)]
        self.painted = self.parts | dict.fromkeys(twins, Label.TARGET)
        """As what a shift paints each entity."""
        self.target = [self.pieces[entity] for entity in self.having(Label.TARGET)]

        self.revealed = [entity for entity in hidden if entity in self.painted]
        """The markers that ManiSkill hides from its cameras, and that the task names."""
        for marker, entity in zip(env._hidden_objects, hidden, strict=True):
            (marker.show_visual if entity in self.revealed else marker.hide_visual)()
        rest = [e for e in self.pieces if e not in (*robot, *hidden) and self.parts.get(e) not in (TABLE, Label.TARGET)]
        self.fixtures, self.movable = [e for e in rest if e in static], [e for e in rest if e not in static]
        """The objects besides the target and the table, whatever their roles."""
        self.robot = robot

    def having(self, *parts: int) -> list[sapien.Entity]:
        return [entity for entity, part in self.parts.items() if part in parts]

    def entity(self, piece: Any) -> sapien.Entity:
        own = piece._objs[self._index]
        return getattr(own, "entity", own)

    def _entities(self, pieces: Any) -> list[sapien.Entity]:
        return [self.entity(piece) for piece in pieces]

    def _nameable(self, env: BaseEnv, ignored: Collection[str]) -> dict[str, list[sapien.Entity]]:
        """The visible entities of each actor, articulation and link. A merged one has its own name besides."""
        scene = env.scene
        articulations = scene.articulations | scene.articulation_views
        pieces = {name: [actor] for name, actor in (scene.actors | scene.actor_views).items() if name not in ignored}
        pieces |= {name: list(each.links) for name, each in articulations.items()}
        pieces |= {f"{name}/{link.name}": [link] for name, each in scene.articulations.items() for link in each.links}
        names: dict[str, list[sapien.Entity]] = {}
        for name, members in pieces.items():
            for piece in members:
                if shapes.is_visible(entity := self.entity(piece)):
                    self.pieces.setdefault(entity, piece)
                    names.setdefault(name, []).append(entity)
        return names

"""Glass and ghost markers hide nothing behind them. ManiSkill's shader knows only the nearest surface."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import numpy as np
import sapien

from canon_gym.envs.maniskill import shapes
from canon_gym.envs.maniskill.roles import Roles
from canon_gym.frames import Frame, labels_of

_TRUTH = ("parts", "depth")


class Ghosts:
    """The entities of a scene that are translucent, whole or in part, and the markers that the task reveals."""

    def __init__(self, roles: Roles) -> None:
        self._revealed = roles.revealed
        self._solid: dict[sapien.Entity, sapien.render.RenderBodyComponent | None] = dict.fromkeys(roles.revealed)
        """What is opaque of each."""
        for entity in roles.pieces:
            body = shapes.body_of(entity)
            assert body is not None
            solid = [opacity >= shapes.SOLID_ALPHA for opacity in shapes.opacities(body)]
            if entity not in self._solid and body.visibility > 0 and not all(solid):
                self._solid[entity] = shapes.plain_copy(body, opaque_only=True) if any(solid) else None
        self._unlabelled = [entity for entity in self._solid if not labels_of(roles.parts.get(entity, 0))]

    def capture(self, render: Callable[[Collection[str]], Frame], channels: Collection[str]) -> Frame:
        """A ghost that has a role gets those pixels, with its depth, behind which there is only background."""
        if not self._solid:
            return render(channels)
        frame, truth = {}, any(channel != "image" for channel in channels)
        if "image" in channels:
            frame = render(["image"])
            if self._revealed:
                with self._without(self._revealed):
                    frame["image"] = ((frame["image"].astype(np.uint16) + render(["image"])["image"]) // 2).astype("u1")
        if truth:
            with self._without(self._solid):
                frame |= render(_TRUTH)
            if len(self._unlabelled) < len(self._solid):
                with self._without(self._unlabelled):
                    nearest = render(_TRUTH)
                shown = labels_of(frame["parts"]) == 0
                frame |= {channel: np.where(shown, nearest[channel], frame[channel]) for channel in _TRUTH}
            frame["labels"] = labels_of(frame["parts"])
        return {channel: frame[channel] for channel in channels}

    @contextmanager
    def _without(self, entities: Collection[sapien.Entity]) -> Iterator[None]:
        worn = [(entity, body, body.visibility) for entity in entities if (body := shapes.body_of(entity))]
        try:
            for entity, body, _ in worn:
                if solid := self._solid[entity]:
                    shapes.wear(entity, solid)
                else:
                    body.visibility = 0
            yield
        finally:
            for entity, body, visibility in worn:
                shapes.wear(entity, body)
                body.visibility = visibility

"""The look of one ManiSkill scene. Shifts change render components only, which physics never reads."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import sapien
from mani_skill.envs.sapien_env import BaseEnv
from sapien.render import RenderBodyComponent

from canon_gym.envs.maniskill import shapes
from canon_gym.envs.maniskill.cameras import Cameras
from canon_gym.frames import Frame
from canon_gym.ood_variants.appearance import ID_OPTICS, SURFACES, TILES, Override, Overrides, Scene, Texture
from canon_gym.ood_variants.props import Placed, Prop, cover

REACH = np.array([[-0.45, -0.45], [0.45, 0.45]])
"""The least and greatest (x, y), from the middle of the task, at which distractors are near enough to matter."""


class ManiSkillScene(Scene):
    """Scene `index` of `world`, with its `entities` under each value of a frame's "parts"."""

    def __init__(self, world: BaseEnv, entities: Mapping[int, list[sapien.Entity]], index: int = 0) -> None:
        super().__init__()
        self._world, self._index, self.entities = world, index, entities
        self._bodies = {
            entity: body for part in entities.values() for entity in part if (body := shapes.body_of(entity))
        }
        self._copies: dict[tuple[sapien.Entity, bool], RenderBodyComponent] = {}
        self._overrides: dict[RenderBodyComponent, Override] = {}
        lights = world.scene.sub_scenes[index].render_system.lights
        self._lamps, self._optics = [(light, light.color.copy(), light.entity.pose) for light in lights], ID_OPTICS
        self._boxes: dict[sapien.Entity, tuple[np.ndarray, np.ndarray]] = {}
        # Entities are used again, since each new one takes a segmentation id, and those have 16 bits.
        self._stands: list[sapien.Entity] = []
        self._shown: list[Placed] = []

    def restore(self) -> None:
        super().restore()
        self.props: list[Placed] = []
        self.stock: list[Prop] = []

    def capture(self, rig: Cameras, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        """Of a world with this scene alone."""
        self.show_props()
        self.light()
        for camera in cameras:
            rig.aim(camera, shape, self.appearance.optics)

        def draw(layer: int, overrides: Overrides, channels: Collection[str]) -> Frame:
            self.dress(overrides)
            return {channel: values.numpy()[0] for channel, values in rig.capture(cameras, shape, channels).items()}

        return self.appearance.blend(draw, channels)

    def dress(self, overrides: Overrides) -> None:
        """Show these coats, and on the other surfaces their own look."""
        for surface, values in SURFACES.items():
            for entity in (entity for value in values for entity in self.entities[value] if entity in self._bodies):
                body = (
                    self._coated(entity, surface, overrides[surface]) if surface in overrides else self._bodies[entity]
                )
                shapes.wear(entity, body)

    def _coated(self, entity: sapien.Entity, surface: str, override: Override) -> RenderBodyComponent:
        textured, own = isinstance(override, Texture), self._bodies[entity]
        if (entity, textured) not in self._copies:
            tile = TILES.get(surface) or 2 * shapes.bounds(own)[1].max() if textured else None
            self._copies[entity, textured] = shapes.plain_copy(own, tile)
        body = self._copies[entity, textured]
        if self._overrides.get(body) != override:
            self._overrides[body] = override
            for shape in body.render_shapes:
                if isinstance(override, Texture):
                    shape.material.base_color_texture = shapes.texture(override.pixels)
                else:
                    shape.material.base_color = shapes.linear(override)
        return body

    def light(self) -> None:
        """Bring the lights up to date with `look`."""
        if (optics := self.appearance.optics) is not self._optics:
            self._optics = optics
            for light, colour, pose in self._lamps:
                light.color, light.entity.pose = colour * optics.light_gain, shapes.moved(pose, optics.light_turn)

    def body(self, entity: sapien.Entity) -> RenderBodyComponent:
        """Its own look, whatever it wears."""
        return self._bodies.get(entity) or shapes.body_of(entity)

    def box(self, entity: sapien.Entity) -> tuple[np.ndarray, np.ndarray]:
        if entity not in self._boxes:
            self._boxes[entity] = shapes.bounds(self.body(entity))
        return self._boxes[entity]

    def balls(self, entity: sapien.Entity, pose: sapien.Pose) -> np.ndarray:
        return cover(*self.box(entity), pose.to_transformation_matrix()[:3])

    def show_props(self) -> None:
        """Bring the renderer up to date with `props`. Not for a GPU batch, whose props are actors."""
        if self.props == self._shown:
            return
        while len(self._stands) < len(self.props):
            self._stands.append(sapien.Entity())
            self._world.scene.sub_scenes[self._index].add_entity(self._stands[-1])
        for slot, stand in enumerate(self._stands):
            if slot >= len(self.props):
                shapes.wear(stand, None)
                continue
            placed = self.props[slot]
            if slot >= len(self._shown) or self._shown[slot].prop is not placed.prop:
                shapes.wear(stand, shapes.prop_body(placed.prop))
            pose = shapes.upright(placed.position, placed.yaw)
            stand.pose = sapien.Pose(pose[:3], pose[3:])
        self._shown = list(self.props)

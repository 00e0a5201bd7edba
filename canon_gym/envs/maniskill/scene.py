"""The appearance of one ManiSkill scene. Shifts change render components only, which physics never reads."""

from collections.abc import Collection, Sequence

import numpy as np
import sapien
from mani_skill.envs.sapien_env import BaseEnv
from sapien.render import RenderBodyComponent

from canon_gym.envs.maniskill import shapes
from canon_gym.envs.maniskill.cameras import Cameras
from canon_gym.envs.maniskill.lens import lens_of
from canon_gym.envs.maniskill.roles import Roles
from canon_gym.envs.maniskill.translucency import Ghosts
from canon_gym.envs.task import Task
from canon_gym.errors import InputError, one_of
from canon_gym.frames import TABLE, Frame, Label
from canon_gym.ood_variants.appearance import ID_OPTICS, SURFACES, TILES, Override, Overrides, Scene, Texture
from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.props import Placed, Prop, Tabletop, cover

REACH = np.array([[-0.45, -0.45], [0.45, 0.45]])
"""The least and greatest (x, y), from the middle of the task, at which distractors are near enough to matter."""


class ManiSkillScene(Scene):
    """Scene `index` of `env`, without the actors that `ignored` names."""

    def __init__(self, env: BaseEnv, task: Task, index: int = 0, ignored: Collection[str] = ()) -> None:
        super().__init__()
        self._env, self._index = env, index
        self.roles = roles = Roles(env, task, index, ignored)
        self.lenses = {
            name: lens_of(name, sensor, sensor.entity is not None and roles.entity(sensor.entity) in roles.robot)
            for name, sensor in env._sensors.items()
        }
        if not self.lenses:
            raise InputError(f"The env of {task.name} has no camera. Give it one in its _default_sensor_configs.")
        self._camera = one_of("camera", (task.cameras or list(self.lenses))[0], self.lenses)
        self._bodies = {entity: body for entity in roles.pieces if (body := shapes.body_of(entity))}
        """Each entity's own, whatever it wears."""
        self._ghosts = Ghosts(roles)
        self._copies: dict[tuple[sapien.Entity, bool], RenderBodyComponent] = {}
        self._overrides: dict[RenderBodyComponent, Override] = {}
        lights = env.scene.sub_scenes[index].render_system.lights
        self._lights, self._optics = [(light, light.color.copy(), light.entity.pose) for light in lights], ID_OPTICS
        self._boxes: dict[sapien.Entity, tuple[np.ndarray, np.ndarray]] = {}
        # Entities are used again, since each new one takes a segmentation id, and those have 16 bits.
        self._stands: list[sapien.Entity] = []
        self._shown: list[Placed] = []

    def restore(self) -> None:
        super().restore()
        self.props: list[Placed] = []
        self.stock: list[Prop] = []

    def capture(self, rig: Cameras, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        """Of an env with this scene alone. "intrinsics" and "extrinsics" render nothing."""
        frame, optics = {}, self.appearance.optics
        if "intrinsics" in channels:
            frame["intrinsics"] = np.stack([self.lenses[name].shifted(optics).intrinsics(shape) for name in cameras])
        if "extrinsics" in channels:
            frame["extrinsics"] = np.stack([self.lenses[name].shifted(optics).extrinsics() for name in cameras])
        if not (rendered := [channel for channel in channels if channel not in frame]):
            return frame
        self._show_props()
        self._light()
        for camera in cameras:
            rig.aim(camera, shape, optics)

        def render(channels: Collection[str]) -> Frame:
            return {channel: values.numpy()[0] for channel, values in rig.capture(cameras, shape, channels).items()}

        def render_layer(layer: int, overrides: Overrides, channels: Collection[str]) -> Frame:
            self.dress(overrides)
            return self._ghosts.capture(render, channels)

        frame |= self.appearance.blend(render_layer, rendered)
        return {channel: frame[channel] for channel in channels}

    def dress(self, overrides: Overrides) -> None:
        """Show these overrides, and on the other surfaces their own materials."""
        surfaces = {part: surface for surface in overrides for part in SURFACES[surface]}
        for entity, part in self.roles.painted.items():
            surface = surfaces.get(part)
            shapes.wear(entity, self._painted(entity, surface, overrides[surface]) if surface else self._bodies[entity])

    def _painted(self, entity: sapien.Entity, surface: str, override: Override) -> RenderBodyComponent:
        textured, own = isinstance(override, Texture), self._bodies[entity]
        if (entity, textured) not in self._copies:
            tile = TILES.get(surface) or 2 * shapes.bounds(own)[1].max() if textured else None
            self._copies[entity, textured] = shapes.plain_copy(own, tile)
            self._copies[entity, textured].visibility = max(shapes.opacities(own))
        body = self._copies[entity, textured]
        if self._overrides.get(body) != override:
            self._overrides[body] = override
            for shape in body.render_shapes:
                if isinstance(override, Texture):
                    shape.material.base_color_texture = shapes.texture(override.pixels)
                else:
                    shape.material.base_color = shapes.linear(override)
        return body

    def _light(self) -> None:
        """Bring the lights up to date with `appearance`."""
        if (optics := self.appearance.optics) is not self._optics:
            self._optics = optics
            for light, colour, pose in self._lights:
                light.color, light.entity.pose = colour * optics.light_gain, shapes.moved(pose, optics.light_turn)

    def sizes(self) -> np.ndarray:
        """Of the task's objects, and where the static ones stand."""
        boxes = [self._box(entity) for entity in (*self.roles.having(Label.TARGET), *self.roles.movable)]
        places = [(entity.pose.p, entity.pose.q) for entity in self.roles.fixtures]
        return np.concatenate([values for pair in (*boxes, *places) for values in pair])

    def likeness(self) -> tuple[Colour, np.ndarray]:
        largest = max(self.roles.having(Label.TARGET), key=lambda entity: self._box(entity)[1].prod())
        return shapes.mean_colour(self._bodies[largest]), self._box(largest)[1]

    def tabletop(self) -> Tabletop:
        roles, lens = self.roles, self.lenses[self._camera]
        target = self._balls(roles.having(Label.TARGET))
        corners, height = self._distractor_area(target)
        obstacles = [*roles.having(Label.ARM, Label.GRIPPER, Label.GOAL, Label.OTHER), *roles.movable]
        return Tabletop(
            corners=corners,
            height=height,
            camera=lens.opengl_pose()[:3],
            fovy=lens.fovy,
            robot=self._balls(list(dict.fromkeys(obstacles))),
            target=target,
            goal=self._balls(roles.having(Label.GOAL)),
            travel=target,
            fingertips=roles.arms[0].pose().p[self._index].cpu().numpy(),
        )

    def _distractor_area(self, target: np.ndarray) -> tuple[np.ndarray, float]:
        """The env's own, or else the part of the table's widest piece that is near the target."""
        if (area := getattr(self._env, "distractor_area", None)) is not None:
            corners = np.array(area, float)
            if corners.shape != (2, 3) or corners[0, 2] != corners[1, 2] or (corners[0, :2] >= corners[1, :2]).any():
                raise InputError(f"distractor_area must be [(least x, least y, z), (most x, most y, z)]; not {area!r}.")
            return corners[:, :2], float(corners[0, 2])
        tables = [shapes.bounds(self._bodies[entity], entity.pose) for entity in self.roles.having(TABLE)]
        centre, half = max(tables, key=lambda box: box[1][:2].prod())
        near = target[:, :2].mean(axis=0) + REACH
        return near.clip((centre - half)[:2], (centre + half)[:2]), float(centre[2] + half[2])

    def _box(self, entity: sapien.Entity) -> tuple[np.ndarray, np.ndarray]:
        if entity not in self._boxes:
            self._boxes[entity] = shapes.bounds(self._bodies[entity])
        return self._boxes[entity]

    def _balls(self, entities: Sequence[sapien.Entity]) -> np.ndarray:
        balls = [np.empty((0, 4))]
        for entity in entities:
            pose = entity.pose
            if self._env.gpu_sim_enabled:  # There an entity's own pose is never updated.
                values = self.roles.pieces[entity].pose.raw_pose[self._index].tolist()
                pose = sapien.Pose(values[:3], values[3:])
            balls.append(cover(*self._box(entity), pose.to_transformation_matrix()[:3]))
        return np.concatenate(balls)

    def _show_props(self) -> None:
        """Bring the renderer up to date with `props`. Not for a GPU batch, whose props are actors."""
        if self.props == self._shown:
            return
        while len(self._stands) < len(self.props):
            self._stands.append(sapien.Entity())
            self._env.scene.sub_scenes[self._index].add_entity(self._stands[-1])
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

"""The appearance of an RLBench scene, and its cameras."""

import math
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

import numpy as np

from canon_gym.envs.rlbench.stand_ins import StandIns
from canon_gym.errors import InputError
from canon_gym.frames import TABLE, Frame, Label, labels_of
from canon_gym.ood_variants.appearance import ID_OPTICS, Overrides, Scene

SENSORS = {
    "front": "cam_front",
    "wrist": "cam_wrist",
    "left_shoulder": "cam_over_shoulder_left",
    "right_shoulder": "cam_over_shoulder_right",
    "overhead": "cam_overhead",
}
_WALLS, _LIGHTS = ("Wall1", "Wall2", "Wall3", "Wall4"), ("DefaultLightA", "DefaultLightB", "DefaultLightD")


class CoppeliaScene(Scene):
    """Built after the task is loaded, since loading hands out new handles. Shifts last only for an image."""

    def __init__(self, library: SimpleNamespace, pyrep: Any, robot: Any, task: Any) -> None:
        def shapes(root: Any) -> list[Any]:
            return root.get_objects_in_tree(object_type=library.const.ObjectType.SHAPE, exclude_base=False)

        super().__init__()
        self._library, self._pyrep = library, pyrep
        table = library.objects.Shape("diningTable_visible")
        self.target = [shape for shape in shapes(task.get_base()) if shape.is_renderable()]
        parts = {  # The gripper hangs in the arm's tree, so it comes later.
            shape.get_handle(): part
            for part, members in [
                (TABLE, [table]),
                (Label.ARM, shapes(robot.arm)),
                (Label.GRIPPER, shapes(robot.gripper)),
                (Label.TARGET, self.target),
            ]
            for shape in members
        }
        self._part_of = np.zeros(max(parts) + 2, np.uint8)  # The last entry stands for every higher handle.
        self._part_of[list(parts)] = list(parts.values())
        sensor = library.objects.VisionSensor
        self._sensors = {camera: (sensor(name), sensor(f"{name}_mask")) for camera, name in SENSORS.items()}
        arm = {shape.get_handle(): shape for shape in shapes(robot.arm) + shapes(robot.gripper)}
        self._surfaces = {
            "target": self.target,
            "table": [table],
            "robot": [shape for shape in arm.values() if shape.is_renderable()],
            "background": [library.objects.Shape(name) for name in _WALLS],
        }
        self._stand_ins: dict[str, StandIns] = {}

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        colours, masks = zip(*(self._sensors[camera] for camera in cameras), strict=True)

        def render(layer: int, overrides: Overrides, channels: Collection[str]) -> Frame:
            frame = {}
            if "image" in channels or "depth" in channels:
                with ExitStack() as shown:
                    for surface, override in overrides.items():
                        shown.enter_context(self._stand_in(surface).shown(override))
                    # RLBench truncates to bytes, and policies trained on its data saw that.
                    frame["image"] = (_expose(colours, shape) * 255).astype(np.uint8)
                frame["depth"] = np.array([sensor.capture_depth(in_meters=True) for sensor in colours], np.float32)
            if "labels" in channels or "parts" in channels:
                handles = np.rint(_expose(masks, shape) * 255).astype(np.int64) @ [1, 256, 65536]
                frame["parts"] = self._part_of.take(handles, mode="clip")
                frame["labels"] = labels_of(frame["parts"])
            return {channel: frame[channel] for channel in channels}

        with ExitStack() as undo:
            if self.appearance.optics is not ID_OPTICS:
                self._adjust(cameras, undo)
            if shape[1] > shape[0]:
                _widen(colours + masks, shape, undo)
            matrices = _matrices(colours, shape, channels)
            rendered = [channel for channel in channels if channel not in matrices]
            return (self.appearance.blend(render, rendered) if rendered else {}) | matrices

    def _stand_in(self, surface: str) -> StandIns:
        if surface not in self._stand_ins:
            self._stand_ins[surface] = StandIns(self._library, self._pyrep, surface, self._surfaces[surface])
        return self._stand_ins[surface]

    def _adjust(self, cameras: Sequence[str], undo: ExitStack) -> None:
        """All is read before any is set, and undone in the same order, since a mask's sensor may hang on its camera."""
        optics, changes = self.appearance.optics, list[tuple[Any, Any, Any]]()
        for light in map(self._library.light.Light, _LIGHTS):
            for setter, colour in (
                (light.set_diffuse, light.get_diffuse()),
                (light.set_specular, light.get_specular()),
            ):
                changes.append((setter, colour.tolist(), (colour * optics.light_gain).tolist()))
        for camera in cameras:
            for sensor in self._sensors[camera]:
                angle, pose = sensor.get_perspective_angle(), sensor.get_matrix()
                changes.append((sensor.set_perspective_angle, angle, optics.field_of_view(angle)))
                if camera != "wrist":
                    changes.append((sensor.set_matrix, pose, optics.camera_pose(pose)))
        for setter, old, _ in reversed(changes):
            undo.callback(setter, old)
        for setter, _, new in changes:
            setter(new)


def _matrices(sensors: Sequence[Any], shape: tuple[int, int], channels: Collection[str]) -> Frame:
    """Those of "intrinsics" and "extrinsics" that are asked for."""
    frame, (height, width) = {}, shape
    if "intrinsics" in channels:
        focals = [max(shape) / 2 / math.tan(math.radians(each.get_perspective_angle()) / 2) for each in sensors]
        matrices = [[[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]] for focal in focals]
        frame["intrinsics"] = np.array(matrices, np.float32)
    if "extrinsics" in channels:
        # A vision sensor's x points left and its y up, which is why RLBench's own focal lengths are negative.
        frame["extrinsics"] = (np.array([each.get_matrix() for each in sensors]) * (-1, -1, 1, 1)).astype(np.float32)
    return frame


def _widen(sensors: Sequence[Any], shape: tuple[int, int], undo: ExitStack) -> None:
    """Keep the vertical field of view in a wide image. CoppeliaSim's angle is that of the longer side."""
    for sensor in sensors:
        vertical = sensor.get_perspective_angle()
        horizontal = math.degrees(2 * math.atan(math.tan(math.radians(vertical) / 2) * shape[1] / shape[0]))
        undo.callback(sensor.set_perspective_angle, vertical)
        sensor.set_perspective_angle(horizontal)
        if (taken := sensor.get_perspective_angle()) < horizontal - 0.01:
            raise InputError(
                f"An image of {shape[0]}x{shape[1]} needs a field of view of {horizontal:.0f} degrees, and CoppeliaSim "
                f"allows {taken:.0f}. Choose a narrower image_size."
            )


def _expose(sensors: Sequence[Any], shape: tuple[int, int]) -> np.ndarray:
    for sensor in sensors:
        if sensor.get_resolution() != [shape[1], shape[0]]:
            sensor.set_resolution([shape[1], shape[0]])
        sensor.handle_explicitly()
    return np.stack([sensor.capture_rgb() for sensor in sensors])

"""The look of an RLBench scene, and its cameras."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from canon_gym.errors import InputError
from canon_gym.frames import TABLE, Frame, Label, labels_of, stack
from canon_gym.ood_variants.colours import Colour

SENSORS = {
    "front": "cam_front",
    "wrist": "cam_wrist",
    "left_shoulder": "cam_over_shoulder_left",
    "right_shoulder": "cam_over_shoulder_right",
    "overhead": "cam_overhead",
}


class CoppeliaScene:
    """Built after the task is loaded, since loading hands out new handles."""

    def __init__(self, library: SimpleNamespace, robot: Any, task: Any) -> None:
        def shapes(root: Any) -> list[Any]:
            return root.get_objects_in_tree(object_type=library.const.ObjectType.SHAPE, exclude_base=False)

        # A texture that is removed cannot be put back, so a copy of the table is painted and shown in its place.
        self._table = library.objects.Shape("diningTable_visible")
        self._stand_in = self._table.copy().ungroup()
        for piece in self._stand_in:
            piece.set_dynamic(False)
            piece.set_respondable(False)
            piece.set_collidable(False)
            piece.set_detectable(False)
        self._top = self._stand_in[0]
        self._top.remove_texture()
        self.restore()

        self.target = [shape for shape in shapes(task.get_base()) if shape.is_renderable()]
        parts = {  # The gripper hangs in the arm's tree, so it comes later.
            shape.get_handle(): part
            for part, members in [
                (TABLE, [self._table, *self._stand_in]),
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

    def restore(self) -> None:
        self._show_stand_in(False)

    def paint(self, part: str, colour: Colour) -> None:
        if part != "table":
            raise InputError(f"On RLBench only the table can be recoloured, not the {part}. Use a MuJoCo task.")
        self._top.set_color(list(colour))
        self._show_stand_in(True)

    def _show_stand_in(self, shown: bool) -> None:
        self._table.set_renderable(not shown)
        for piece in self._stand_in:
            piece.set_renderable(shown)

    def capture(self, cameras: Sequence[str], size: int, channels: Collection[str]) -> Frame:
        frames = []
        for camera in cameras:
            (colour, mask), frame = self._sensors[camera], {}
            if "image" in channels or "depth" in channels:
                _expose(colour, size)
                # RLBench truncates to bytes, and policies trained on its data saw that.
                frame["image"] = (colour.capture_rgb() * 255).astype(np.uint8)
                frame["depth"] = colour.capture_depth(in_meters=True).astype(np.float32)
            if "labels" in channels or "parts" in channels:
                _expose(mask, size)
                handles = np.rint(mask.capture_rgb() * 255).astype(np.int64) @ [1, 256, 65536]
                frame["parts"] = self._part_of.take(handles, mode="clip")
                frame["labels"] = labels_of(frame["parts"])
            frames.append({channel: frame[channel] for channel in channels})
        return stack(frames)


def _expose(sensor: Any, size: int) -> None:
    if sensor.get_resolution() != [size, size]:
        sensor.set_resolution([size, size])
    sensor.handle_explicitly()

"""A dataset's scene XML, read as data. It is never compiled, so the paths in it are never opened."""

import re
import xml.etree.ElementTree as ET
from collections.abc import Collection

import mujoco
import numpy as np

from canon_gym.errors import InputError

_TOLERANCE = 1e-4
"""MuJoCo saves six digits."""
_TABLE = "table_collision"


class ModelFile:
    def __init__(self, xml: str) -> None:
        try:
            self._root = ET.fromstring(xml)
        except ET.ParseError as error:
            raise InputError(f"Its model_file is not XML: {error}.") from error
        if (world := self._root.find("worldbody")) is None:
            raise InputError("Its model_file has no worldbody.")
        self._named = {(element.tag, _common(element.get("name", ""))): element for element in world.iter()}
        joints = (child for body in world.iter("body") for child in body if child.tag in ("joint", "freejoint"))
        self._joints = [_common(joint.get("name", "")) for joint in joints]

    def numbers(self, tag: str, name: str, attribute: str, default: tuple[float, ...]) -> np.ndarray:
        """An element's attribute, with as many numbers as `default`."""
        if (element := self._named.get((tag, _common(name)))) is None:
            raise InputError(f"Its model_file has no {tag} named {name!r}.")
        text = element.get(attribute)
        try:
            return np.asarray_chkfinite(default if text is None else text.split(), float).reshape(len(default))
        except ValueError as error:
            raise InputError(f"In its model_file, {name!r} has {attribute}={text!r}.") from error

    def text(self, name: str) -> str:
        """A custom text field, or "" without it."""
        return next((field.get("data", "") for field in self._root.iterfind(f"custom/text[@name='{name}']")), "")

    def pose(self, body: str) -> tuple[np.ndarray, np.ndarray]:
        """A position and a quaternion (wxyz), in the parent's frame."""
        position, turn = self.numbers("body", body, "pos", (0, 0, 0)), self.numbers("body", body, "quat", (1, 0, 0, 0))
        if not turn.any() or {"euler", "axisangle", "xyaxes", "zaxis"} & set(self._named["body", _common(body)].attrib):
            raise InputError(f"In its model_file, {body!r} is not oriented by a quaternion.")
        return position, turn

    def check(self, model: mujoco.MjModel, free: Collection[str]) -> None:
        """Refuse a scene whose states would mean something else in `model`. The bodies `free` may be anywhere."""
        joints = [_common(model.joint(index).name) for index in range(model.njnt)]
        if self._joints != joints:
            odd = sorted(set(self._joints) ^ set(joints)) or "their order"
            raise InputError(f"Its scene has another robot, gripper or objects than ours. The joints differ in {odd}.")
        for body in map(model.body, range(1, model.nbody)):
            if body.name not in free and ("body", _common(body.name)) in self._named:
                position, turn = self.pose(body.name)
                turn = turn / np.copysign(np.linalg.norm(turn), turn @ body.quat)
                _same(f"the pose of {body.name!r}", np.append(position, turn), np.append(body.pos, body.quat))
        _same("the table's half size", self.numbers("geom", _TABLE, "size", (0, 0, 0)), model.geom(_TABLE).size)


def _common(name: str) -> str:
    """robosuite 1.4's name for a part of the gripper or the mount."""
    return re.sub("^fixed_", "", re.sub("^gripper0_right_(?!gripper$)", "gripper0_", name))


def _same(what: str, theirs: np.ndarray, ours: np.ndarray) -> None:
    if np.abs(theirs - ours).max() > _TOLERANCE:
        raise InputError(f"Its scene is not ours: {what} is {theirs.round(4).tolist()}, not {ours.round(4).tolist()}.")

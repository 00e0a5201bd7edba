"""A dataset's scene XML, read as data. It is never compiled, so the paths in it are never opened."""

import re
import xml.etree.ElementTree as ET
from collections.abc import Collection, Iterator

import mujoco
import numpy as np

from canon_gym.errors import InputError

_TOLERANCE = 1e-4
"""MuJoCo saves six digits."""
_PLACE = ("pos", "quat", "euler", "axisangle", "xyaxes", "zaxis", "fromto")
_PHYSICS = ("size", "density", "mass", "friction")
_TARGET_FIELD = "phrase"
"""The custom text that holds an episode's name for its target."""


class ModelFile:
    def __init__(self, xml: str) -> None:
        if xml.endswith(".xml"):
            raise InputError(
                f"Its model_file is the name {xml!r}, as robosuite 1.0 wrote it. Record it with robosuite 1.4 or later."
            )
        try:
            self._root = ET.fromstring(xml)
        except ET.ParseError as error:
            raise InputError(f"Its model_file is not XML: {error}.") from error
        if (world := self._root.find("worldbody")) is None:
            raise InputError("Its model_file has no worldbody.")
        self._named = {(element.tag, _common(element.get("name", ""))): element for element in world.iter()}
        joints = (child for body in world.iter("body") for child in body if child.tag in ("joint", "freejoint"))
        self._joints = [_common(joint.get("name", "")) for joint in joints]

    def episode_target(self) -> str:
        if (field := self._root.find(f"custom/text[@name='{_TARGET_FIELD}']")) is None or not field.get("data"):
            raise InputError(f"Its model_file has no custom text {_TARGET_FIELD!r}, which names the episode's target.")
        return field.attrib["data"]

    def laid_over(
        self, ours: str, model: mujoco.MjModel, robots: np.ndarray, needed: np.ndarray, skipped: Collection[str]
    ) -> str:
        """`ours`, the XML of `model`, with this file's poses of bodies and shapes of objects.

        `robots` and `needed` mark geoms: those whose shapes stay ours, and those that the file must have. The bodies
        `skipped` stay where they are.
        """
        joints = [_common(model.joint(index).name) for index in range(model.njnt)]
        if self._joints != joints:
            odd = sorted(set(self._joints) ^ set(joints)) or "their order"
            raise InputError(f"Its scene has another robot, gripper or objects than ours. The joints differ in {odd}.")
        root = ET.fromstring(ours)
        for element in _movable(root):
            name, is_geom = element.attrib["name"], element.tag == "geom"
            if (
                name in skipped
                or (is_geom and robots[model.geom(name).id])
                or name.startswith(_robot_prefixes(element))
            ):
                continue
            if (theirs := self._named.get((element.tag, _common(name)))) is not None:
                _take(element, theirs)
            elif is_geom and needed[model.geom(name).id]:
                raise InputError(f"Its model_file has no geom named {name!r}.")
        return ET.tostring(root, encoding="unicode")


def _robot_prefixes(element: ET.Element) -> tuple[str, ...]:
    """The robots' sites stay ours too, since the controller and the observation read them."""
    return ("robot", "gripper") if element.tag == "site" else ()


def _movable(root: ET.Element) -> Iterator[ET.Element]:
    """The named bodies, and their sites and primitive geoms. The floor and the walls are the world's own."""
    for body in root.iterfind("worldbody//body"):
        parts = [child for child in body if child.tag in ("geom", "site") and not child.get("mesh")]
        yield from (element for element in (body, *parts) if element.get("name"))


def _take(ours: ET.Element, theirs: ET.Element) -> None:
    if ours.get("type", "sphere") != theirs.get("type", "sphere"):
        raise InputError(
            f"In its model_file, {ours.get('name')!r} is a {theirs.get('type')}, not a {ours.get('type')}."
        )
    for key in _PLACE:
        ours.attrib.pop(key, None)
    for key in (key for key in (*_PLACE, *_PHYSICS) if key in theirs.attrib):
        try:
            np.asarray_chkfinite(theirs.attrib[key].split(), float)
        except ValueError as error:
            raise InputError(f"In its model_file, {ours.get('name')!r} has {key}={theirs.get(key)!r}.") from error
        ours.set(key, theirs.attrib[key])


def check_same(theirs: mujoco.MjModel, ours: mujoco.MjModel, bodies: Collection[int], table: np.ndarray) -> None:
    """Refuse a scene in which one of these bodies, or the table, is not as in ours."""
    for geom in np.flatnonzero(table):
        _same("the table's half size", theirs.geom_size[geom], ours.geom_size[geom])
    for body in sorted({*bodies, *ours.geom_bodyid[table].tolist()}):
        quaternion = theirs.body_quat[body] * np.copysign(1, theirs.body_quat[body] @ ours.body_quat[body])
        poses = np.append(theirs.body_pos[body], quaternion), np.append(ours.body_pos[body], ours.body_quat[body])
        _same(f"the pose of {ours.body(body).name!r}", *poses)


def written(source: str, compiled: mujoco.MjModel, model: mujoco.MjModel, episode_target: str | None) -> str:
    """`source`, the XML of `compiled`, with the poses and sizes that a reset has changed in `model` since."""
    root = ET.fromstring(source)
    for element in _movable(root):
        before, now = (getattr(each, element.tag)(element.attrib["name"]) for each in (compiled, model))
        if not (np.array_equal(before.pos, now.pos) and np.array_equal(before.quat, now.quat)):
            for key in _PLACE:
                element.attrib.pop(key, None)
            element.attrib |= {"pos": _text(now.pos), "quat": _text(now.quat), **_size(element, now)}
        elif element.tag != "body" and not np.array_equal(before.size, now.size):
            element.attrib |= _size(element, now)
    if episode_target is not None:
        ET.SubElement(ET.SubElement(root, "custom"), "text", name=_TARGET_FIELD, data=episode_target)
    return ET.tostring(root, encoding="unicode")


def _size(element: ET.Element, view: mujoco.MjModel) -> dict[str, str]:
    return {} if element.tag == "body" else {"size": _text(view.size)}


def _text(values: np.ndarray) -> str:
    return " ".join(map(repr, values.tolist()))


def _common(name: str) -> str:
    """robosuite 1.4's name for a part of a gripper or a mount."""
    return re.sub("^fixed_", "", re.sub(r"^(gripper\d+)_right_(?!gripper$)", r"\1_", name))


def _same(what: str, theirs: np.ndarray, ours: np.ndarray) -> None:
    if np.abs(theirs - ours).max() > _TOLERANCE:
        raise InputError(f"Its scene is not ours: {what} is {theirs.round(4).tolist()}, not {ours.round(4).tolist()}.")

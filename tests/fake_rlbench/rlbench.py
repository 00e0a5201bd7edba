"""A strict fake of the RLBench 1.2.0 and PyRep 4.1.0.3 calls that the adapter makes, for want of CoppeliaSim.

Names, signatures, units and errors follow those libraries' sources; any other call is an AttributeError.
The world is a toy: joint 0 carries the tip to the lid and turns it, and the cameras render rectangles.
"""

import enum
import os
import sys
import threading
import types
from contextlib import suppress

import numpy as np
from PIL import Image

WORLD = None
FAULTS = {"placements": 0, "plans": 0, "reach checks": 0}
"""How many of the next resets, plans and randomized checks of a reachable placement fail."""
REACH = 0.75
"""A placement beyond this fails every check."""
HINGES = {
    "CloseGrill": ("lid_joint", np.deg2rad(50)),
    "ToiletSeatDown": ("toilet_seat_up_revolute_joint", 1.7),
    "CloseMicrowave": ("microwave_door_joint", np.deg2rad(40)),
    "OpenBox": ("box_joint", np.pi / 2),
}
SENSORS = {"front": "cam_front", "wrist": "cam_wrist", "overhead": "cam_overhead"}
SENSORS |= {f"{side}_shoulder": f"cam_over_shoulder_{side}" for side in ("left", "right")}
ObjectType = enum.Enum("ObjectType", ["ALL", "SHAPE"])
TextureMappingMode = enum.Enum("TextureMappingMode", ["PLANE", "CYLINDER", "SPHERE", "CUBE"])


class TaskEnvironmentError(Exception):
    pass


class WaypointError(Exception):
    pass


class ConfigurationPathError(Exception):
    pass


def fails(kind):
    FAULTS[kind] -= (failing := FAULTS[kind] > 0)
    return failing


def world():
    assert WORLD is not None, "the simulator is not running"
    assert WORLD.thread == threading.get_ident(), "the simulator is driven from the thread that launched it"
    return WORLD


class Posed:
    _matrix = np.eye(4)

    def get_matrix(self, relative_to=None):
        return self._matrix.copy()

    def set_matrix(self, matrix, relative_to=None):
        if not isinstance(matrix, np.ndarray):
            raise ValueError("a matrix is a NumPy array")
        self._matrix = matrix.copy()


class Body(Posed):
    """A shape. A compound has `parts`: for each, the list of its own parts, which is empty for a simple shape."""

    def __init__(self, colour=(0.5, 0.5, 0.5), texture=None, renderable=True, parts=(), original=None):
        world().handles += 301  # Past one byte, so that a handle spans colour channels.
        self._handle, self._colour, self._texture, self._parts = world().handles, colour, texture, parts
        self._renderable, self._physical = renderable, {"dynamic", "respondable", "collidable", "detectable"}
        self._original, self._parented, self._offset, self._place = original, True, np.eye(4), ()

    def get_handle(self):
        return self._handle

    def is_renderable(self):
        return self._renderable

    def set_renderable(self, value):
        self._renderable = value

    def set_color(self, color):
        assert isinstance(color, list) and len(color) == 3 and max(color) <= 1
        self._colour = color

    def remove_texture(self):
        self.set_texture(None, TextureMappingMode.PLANE)

    def set_texture(self, texture, mapping_mode, repeat_along_u=False, repeat_along_v=False, uv_scaling=(1, 1)):
        assert isinstance(mapping_mode, TextureMappingMode) and len(uv_scaling) == 2
        if self._parts:
            raise RuntimeError("The call failed on the V-REP side. Return value: -1")
        self._texture = texture

    def set_parent(self, parent_object, keep_in_place=True):
        self._parented = parent_object is not None

    def copy(self):
        world().copies.append(copy := Body(self._colour, self._texture, self._renderable, self._parts, self))
        copy._matrix = self.get_matrix()
        return copy

    def ungroup(self):
        """One level at a time. Each piece has a frame of its own."""
        if not self._parts:
            return [self]
        pieces = [Body(self._colour, self._texture, self._renderable, parts, self._original) for parts in self._parts]
        for index, piece in enumerate(pieces):
            shift = np.array([[0, -1, 0, 0.1 + index], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
            piece._matrix, piece._offset = self._matrix @ shift, self._offset @ shift
            piece._parented, piece._place = self._parented, (*self._place, index)
        world().copies.remove(self)
        world().copies += pieces
        return pieces

    def _shown(self):
        """What is rendered in this shape's place: itself, or all the pieces of a copy."""
        pieces = sorted((body for body in world().copies if body._original is self), key=lambda body: body._place)
        assert all(piece._renderable != self._renderable for piece in pieces), "either an original or its copy shows"
        if self._renderable:
            return [self]
        for piece in pieces:
            assert np.allclose(piece._matrix, self._matrix @ piece._offset), "a piece is where its original has it"
        return pieces

    def __getattr__(self, name):
        if name not in ("set_dynamic", "set_respondable", "set_collidable", "set_detectable"):
            raise AttributeError(name)
        return lambda value: (self._physical.add if value else self._physical.discard)(name[4:])


class Tree:
    def __init__(self, *shapes):
        self._shapes = shapes

    def get_objects_in_tree(self, object_type=ObjectType.ALL, exclude_base=True, first_generation_only=False):
        assert object_type == ObjectType.SHAPE
        return list(self._shapes[exclude_base:])


class Arm(Tree):
    def get_joint_positions(self):
        return world().joints.tolist()

    def check_arm_collision(self, obj=None):
        return False

    def get_tip(self):
        return types.SimpleNamespace(
            get_pose=lambda: np.array([*world().joints[:3], 0, 1, 0, 0]),
            check_distance=lambda other: max(world().reach - world().joints[0], 0.0),
        )


class Gripper(Tree):
    def get_joint_positions(self):
        return [world().finger] * 2

    def set_control_loop_enabled(self, value):
        assert value is True


class Light:
    def __init__(self):
        self._diffuse, self._specular = [0.5] * 3, [0.25] * 3

    def get_diffuse(self):
        return np.asarray(self._diffuse)

    def set_diffuse(self, diffuse):
        self._diffuse = list(diffuse)

    def get_specular(self):
        return np.asarray(self._specular)

    def set_specular(self, specular):
        self._specular = list(specular)


class PyRep:
    def create_texture(self, filename):
        world().carriers.append(filename)
        with Image.open(filename) as image:
            texture = np.array(image)[::16, ::16] / 255
        return types.SimpleNamespace(remove=lambda: world().carriers.remove(filename)), texture


class Sensor(Posed):
    def __init__(self, mask):
        self._mask, self._size, self._exposed, self._angle = mask, [128, 128], None, 40.0

    def get_perspective_angle(self):
        return self._angle

    def set_perspective_angle(self, angle):
        self._angle = min(angle, 135)

    def get_resolution(self):
        return list(self._size)

    def set_resolution(self, resolution):
        self._size, self._exposed = list(resolution), None

    def handle_explicitly(self):
        w, (width, height) = world(), self._size
        w.exposures += 1
        # The angle is that of the longer side.
        pixel = np.tan(np.radians(self._angle) / 2) / np.tan(np.radians(20)) / max(width, height)
        grid = (np.indices((height, width)) - np.reshape([height, width], (2, 1, 1)) / 2) * pixel + 0.5
        rows, columns = grid.round(6) + self._matrix[:2, 3, None, None]
        light = sum(light.get_diffuse() for light in w.lights) / 1.5
        colour, handles = np.full((height, width, 3), 0.2), np.full((height, width), 256**3 - 1)
        for original, where in [
            (w.walls[0], rows > 0.1),
            (w.table, rows > 0.4),
            (w.link, (rows < 0.3) & (columns < 0.2)),
            (w.gripper, (abs(rows - 0.35) < 0.05) & (columns < 0.2 + w.joints[0] / 4)),
            (w.lid, (abs(rows - 0.6) < 0.1) & (abs(columns - w.reach) < 0.1)),
        ]:
            bodies = original._shown()[: 1 if original is w.table else None]  # The table's legs are out of sight.
            for index, body in enumerate(bodies):
                stripe = where & (np.arange(width) % len(bodies) == index)
                texels = 1 if body._texture is None else np.resize(body._texture, colour.shape)[stripe]
                colour[stripe], handles[stripe] = (np.multiply(body._colour, texels) * light).clip(0, 1), body._handle
        coded = np.stack([handles % 256, handles // 256 % 256, handles // 65536], axis=-1) / 255 * (1 - 2e-7)
        self._exposed = (coded if self._mask else colour).astype(np.float32), (2 - rows).astype(np.float32)

    def capture_rgb(self):
        return self._exposed[0].copy()

    def capture_depth(self, in_meters=False):
        return self._exposed[1].copy() if in_meters else (self._exposed[1] - 0.01) / 4.49


class Path:
    def __init__(self, goal):
        self._left = list(np.linspace(world().joints, np.eye(7)[0] * goal, 16)[1:])

    def step(self):
        if not self._left:
            raise RuntimeError("the path is already finished")
        self._target = self._left.pop(0)
        return not self._left

    def get_executed_joint_position_action(self):
        return self._target


class Waypoint:
    skip = False

    def __init__(self, goal, extension):
        self._goal, self._extension = goal, extension

    def start_of_path(self):
        pass

    end_of_path = start_of_path

    def get_ext(self):
        return self._extension

    def get_path(self, ignore_collisions=False):
        if fails("plans"):
            raise ConfigurationPathError
        return Path(self._goal)


class Task:
    def get_base(self):
        return Tree(world().lid, world().boundary)

    def boundary_root(self):
        return types.SimpleNamespace(get_pose=lambda: np.array([world().reach, 0, 0.75, 0, 0, 0, 1]))

    def validate(self):
        if world().reach > REACH or fails("reach checks"):
            raise WaypointError

    def get_waypoints(self):
        return [Waypoint(world().reach, "close_gripper()"), Waypoint(world().reach + 1, "linear;open_gripper(0.5)")]


class ObservationConfig:
    def __init__(self, joint_forces=True):
        self._cameras_on = True

    def set_all_high_dim(self, value):
        self._cameras_on = value


class JointPositionActionMode:
    pass


class TaskEnvironment:
    def __init__(self, task, config):
        w = world()
        w.lid, w.boundary = Body((0.6, 0.1, 0.1), parts=[[], [[], []]]), Body(renderable=False)
        name, self._threshold = HINGES[type(task).__name__]
        w.named[name] = types.SimpleNamespace(get_joint_position=lambda: world().angle)
        self._task, self._config, self._was_reset, self._pyrep = task, config, False, PyRep()
        self._robot = types.SimpleNamespace(arm=Arm(w.link, w.gripper), gripper=Gripper(w.gripper))

    def _observe(self):
        world().exposures += 10 * self._config._cameras_on

    def reset(self, demo=None):
        w = world()
        recorded = getattr(demo, "num_reset_attempts", None)
        for _ in range(recorded or 40):
            w.reach = np.random.uniform(0.4, 0.8)  # noqa: NPY002
            if not recorded:
                with suppress(WaypointError):
                    self._task.validate()
                    break
        assert not any(copy._parented for copy in w.copies), "a task's tree has the objects that it was loaded with"
        w.lid._matrix = np.eye(4) + w.reach * np.eye(4, k=3)
        if fails("placements"):
            raise TaskEnvironmentError
        w.joints, w.finger, w.angle, self._was_reset = np.zeros(7), 0.04, 0.3, True
        return ["a description"], self._observe()

    def step(self, action):
        w = world()
        if not self._was_reset:
            raise RuntimeError("reset comes before step")
        assert action.shape == (8,) and np.abs(action[:7]).max() <= 0.1 + 1e-9 and 0 <= action[7] <= 0.04
        assert not any(piece._physical for piece in w.copies), "a copy would change the physics"
        w.joints, w.finger = w.joints + action[:7], w.finger + np.clip(action[7] - w.finger, -0.005, 0.005)
        if w.finger < 0.01:
            w.angle = 0.3 - 2 * max(w.joints[0] - w.reach, 0)
        success = np.bool_(abs(w.angle - 0.3) > self._threshold)
        return self._observe(), float(success), success


class Environment:
    def __init__(self, action_mode, dataset_root="", obs_config=None, headless=False):
        assert isinstance(action_mode, JointPositionActionMode) and headless
        self._config = obs_config

    def launch(self):
        global WORLD
        assert WORLD is None, "one simulator per process"
        plugins = os.environ.get("QT_QPA_PLATFORM_PLUGIN_PATH")
        assert plugins == os.environ["COPPELIASIM_ROOT"], f'Could not load the Qt platform plugin "xcb" in {plugins}'
        WORLD = w = types.SimpleNamespace(thread=threading.get_ident(), handles=0, exposures=0, copies=[], carriers=[])
        w.table = Body((1, 0.8, 0.6), texture=0.3, parts=[[], [[], []]])
        w.link, w.gripper = Body((1, 1, 1), parts=[[], []]), Body()
        w.walls, w.lights = [Body() for _ in range(4)], [Light() for _ in range(3)]
        w.named = {"diningTable_visible": w.table, **{f"Wall{n}": wall for n, wall in enumerate(w.walls, 1)}}
        w.named |= {f"DefaultLight{letter}": light for letter, light in zip("ABD", w.lights, strict=True)}
        if self._config._cameras_on:  # Those that are off are deleted.
            w.named |= {name + end: Sensor(bool(end)) for name in SENSORS.values() for end in ("", "_mask")}

    def get_task(self, task_class):
        return TaskEnvironment(task_class(), self._config)

    def shutdown(self):
        global WORLD
        WORLD = None


class Demo:
    def __init__(self, observations, random_seed=None, num_reset_attempts=None):
        self._observations, self.random_seed, self.num_reset_attempts = observations, random_seed, num_reset_attempts


class Observation:
    def __init__(self, **fields):
        vars(self).update(fields)


def by_name(name):
    return world().named[name]


MODULES = {
    "rlbench.tasks": {name: type(name, (Task,), {}) for name in HINGES},
    "rlbench.action_modes.action_mode": {"JointPositionActionMode": JointPositionActionMode},
    "rlbench.backend.exceptions": {error.__name__: error for error in (TaskEnvironmentError, WaypointError)},
    "pyrep.const": {"ObjectType": ObjectType, "TextureMappingMode": TextureMappingMode},
    "pyrep.objects.light": {"Light": by_name},
    "pyrep.errors": {"ConfigurationPathError": ConfigurationPathError},
    "pyrep.objects": dict.fromkeys(["Shape", "Joint", "VisionSensor"], by_name),
}
for module_name, members in MODULES.items():
    sys.modules[module_name] = types.ModuleType(module_name)
    vars(sys.modules[module_name]).update(members)

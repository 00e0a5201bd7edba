"""A strict fake of the RLBench 1.2.0 and PyRep 4.1.0.3 calls that the adapter makes, for want of CoppeliaSim.

Names, signatures, units and errors follow those libraries' sources; any other call is an AttributeError.
The world is a toy: joint 0 carries the tip to the lid and turns it, and the cameras draw rectangles.
"""

import enum
import sys
import threading
import types

import numpy as np

WORLD = None
FAULTS = {"placements": 0, "plans": 0}
"""How many of the next resets, and of the next plans, fail."""
HINGES = {
    "CloseGrill": ("lid_joint", np.deg2rad(50)),
    "ToiletSeatDown": ("toilet_seat_up_revolute_joint", 1.7),
    "CloseMicrowave": ("microwave_door_joint", np.deg2rad(40)),
    "OpenBox": ("box_joint", np.pi / 2),
}
SENSORS = {"front": "cam_front", "wrist": "cam_wrist", "overhead": "cam_overhead"}
SENSORS |= {f"{side}_shoulder": f"cam_over_shoulder_{side}" for side in ("left", "right")}
ObjectType = enum.Enum("ObjectType", ["ALL", "SHAPE"])


class TaskEnvironmentError(Exception):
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


class Body:
    def __init__(self, colour=(0.5, 0.5, 0.5), textured=False, renderable=True, pieces=()):
        world().handles += 301  # Past one byte, so that a handle spans colour channels.
        self._handle, self._colour, self._textured, self._pieces = world().handles, colour, textured, pieces
        self._renderable, self._physical = renderable, {"dynamic", "respondable", "collidable", "detectable"}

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
        self._textured = False

    def copy(self):
        return Body(pieces=[Body(self._colour, self._textured), Body()])

    def ungroup(self):
        assert self._pieces, "only a compound shape can be ungrouped"
        world().copies += self._pieces
        return self._pieces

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


class Sensor:
    def __init__(self, mask):
        self._mask, self._size, self._exposed = mask, [128, 128], None

    def get_resolution(self):
        return list(self._size)

    def set_resolution(self, resolution):
        self._size, self._exposed = list(resolution), None

    def handle_explicitly(self):
        w, n = world(), self._size[0]
        w.exposures += 1
        rows = np.arange(n)[:, None] * np.ones(n) / n
        columns, top = rows.T, w.table if w.table._renderable else w.copies[0]
        assert w.table._renderable != any(piece._renderable for piece in w.copies), "exactly one table is shown"
        colour, handles = np.full((n, n, 3), 0.2), np.full((n, n), 256**3 - 1)
        for body, where in [
            (top, rows > 0.4),
            (w.link, (rows < 0.3) & (columns < 0.2)),
            (w.hand, (abs(rows - 0.35) < 0.05) & (columns < 0.2 + w.joints[0] / 4)),
            (w.lid, (abs(rows - 0.6) < 0.1) & (abs(columns - w.reach) < 0.1)),
        ]:
            colour[where], handles[where] = np.multiply(body._colour, 0.3 if body._textured else 1), body._handle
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
        w.lid, w.boundary = Body((0.6, 0.1, 0.1)), Body(renderable=False)
        name, self._threshold = HINGES[type(task).__name__]
        w.named[name] = types.SimpleNamespace(get_joint_position=lambda: world().angle)
        self._task, self._config, self._was_reset = task, config, False
        self._robot = types.SimpleNamespace(arm=Arm(w.link, w.hand), gripper=Gripper(w.hand))

    def _observe(self):
        world().exposures += 10 * self._config._cameras_on

    def reset(self, demo=None):
        w = world()
        for _ in range(getattr(demo, "num_reset_attempts", None) or 1):
            w.reach = np.random.uniform(0.4, 0.8)  # noqa: NPY002
        if fails("placements"):
            raise TaskEnvironmentError
        w.joints, w.finger, w.angle, self._was_reset = np.zeros(7), 0.04, 0.3, True
        return ["a description"], self._observe()

    def step(self, action):
        w = world()
        if not self._was_reset:
            raise RuntimeError("reset comes before step")
        assert action.shape == (8,) and np.abs(action[:7]).max() <= 0.1 + 1e-9 and 0 <= action[7] <= 0.04
        assert not any(piece._physical for piece in w.copies), "a copy of the table would change the physics"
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
        WORLD = w = types.SimpleNamespace(thread=threading.get_ident(), handles=0, exposures=0, copies=[])
        w.table, w.link, w.hand = Body((1, 0.8, 0.6), textured=True), Body((1, 1, 1)), Body()
        w.named = {"diningTable_visible": w.table}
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
    "rlbench.backend.exceptions": {"TaskEnvironmentError": TaskEnvironmentError},
    "pyrep.const": {"ObjectType": ObjectType},
    "pyrep.errors": {"ConfigurationPathError": ConfigurationPathError},
    "pyrep.objects": dict.fromkeys(["Shape", "Joint", "VisionSensor"], by_name),
}
for module_name, members in MODULES.items():
    sys.modules[module_name] = types.ModuleType(module_name)
    vars(sys.modules[module_name]).update(members)

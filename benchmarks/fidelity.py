"""The fast renderer against MuJoCo's OpenGL, on each family of scenes or on one task."""

import argparse

import mujoco
import numpy as np
from common import machine, print_table
from scenes import CAMERAS, FEATURES, ROLES, mjcf, scenes_of
from scipy.ndimage import maximum_filter, minimum_filter

from canon_gym.config import EnvConfig
from canon_gym.envs.mujoco.scene import MujocoScene
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import lookup
from canon_gym.frames import TABLE, Label, stack
from canon_gym.ood_variants import CameraPose, FieldOfView, LightColour, LightDirection, apply_shifts

CHANNELS = ["image", "labels", "parts", "depth"]
EVERY = 3
"""Steps between frames."""
EPISODE = 12
"""Frames."""
OPTICS = (LightDirection(0.6), LightColour(0.5), CameraPose(0.6), FieldOfView(0.5))


def task_pairs(name, size, frames):
    """Episodes take turns: the expert, then random actions. Variants change every second episode."""
    task = lookup(name)[0]
    fast, native = (TaskEnv(task, EnvConfig(renderer=each, image_size=size)) for each in ("fast", "native"))
    rng, presets = np.random.default_rng(0), list(task.presets.values())
    for index in range(frames):
        episode, step = divmod(index, EPISODE)
        if step == 0:
            for env in (fast, native):
                env.reset(seed=episode, options={"shifts": presets[episode // 2 % len(presets)]})
        yield [env.capture(CHANNELS) for env in (fast, native)]
        random_action = rng.uniform(-1, 1, fast.action_space.shape)
        for _ in range(EVERY):
            action = random_action if episode % 2 else fast.expert_action()
            fast.step(action)
            native.step(action)


def scene_pairs(model, data, scenes, cameras, joints, size, frames):
    """The joints take a random walk from where they are. Every second episode has shifted lights and cameras."""
    rng, start = np.random.default_rng(0), data.qpos.copy()
    for index in range(frames):
        episode, step = divmod(index, EPISODE)
        if step == 0:
            data.qpos = start
            for scene in scenes:
                scene.restore()
                apply_shifts(OPTICS if episode % 2 else (), scene, episode)
        data.qpos[joints] += rng.normal(0, 0.08, len(joints))
        mujoco.mj_forward(model, data)
        yield [scene.capture(cameras, (size, size), CHANNELS) for scene in scenes]


def mjcf_pairs(name, size, frames):
    model, data, *scenes = scenes_of(mjcf(**FEATURES[name]))
    return scene_pairs(model, data, scenes, CAMERAS, range(model.nq), size, frames)


def stock_pairs(name, size, frames):
    """An env of robosuite's own. Its objects take the roles in turn, translucent or not."""
    with contained_robosuite() as robosuite:
        robots = ["Panda"] * (2 if name.startswith("TwoArm") else 1)
        keywords = {"has_offscreen_renderer": False, "use_camera_obs": False, "hard_reset": False}
        np.random.seed(0)  # noqa: NPY002  Before 1.5.2, robosuite takes no seed.
        env = robosuite.make(
            name, robots=robots, **keywords, **({"seed": 0} if robosuite.__version__ == "1.5.2" else {})
        )
        env.reset()
    model, data = env.sim.model._model, env.sim.data._data
    prefixes = {"robot": Label.ARM, "gripper": Label.GRIPPER, "table": TABLE}
    objects = [env.peg, env.hole] if name == "TwoArmPegInHole" else env.model.mujoco_objects
    prefixes |= {thing.naming_prefix: ROLES[index % len(ROLES)] for index, thing in enumerate(objects)}
    # Wipe's dirt is one target. Its discs overlap in one plane, so rounding decides which of them is in front.
    prefixes |= {disc.naming_prefix: Label.TARGET for disc in getattr(env.model.mujoco_arena, "markers", [])}
    bodies = (model.body(body).name for body in model.geom_bodyid)
    parts = np.array([next((p for start, p in prefixes.items() if body.startswith(start)), 0) for body in bodies])
    scenes = [MujocoScene(model, data, parts, each, model, env.model.get_xml) for each in ("fast", "native")]
    cameras = ["shouldercamera0" if name == "TwoArmTransport" else "agentview", "robot0_eye_in_hand"]
    joints = [index for robot in env.robots for index in robot._ref_joint_pos_indexes]
    return scene_pairs(model, data, scenes, cameras, joints, size, frames)


FAMILIES = {
    "CanonLift": (task_pairs, ["CanonLift"]),
    "hinged": (task_pairs, ["CanonCloseGrill", "CanonToiletSeatDown", "CanonCloseMicrowave", "CanonOpenBox"]),
    "tables": (stock_pairs, ["Lift", "Stack", "Door", "NutAssemblySquare", "ToolHang", "Wipe"]),
    "bins": (stock_pairs, ["PickPlaceCan"]),
    "two-arms": (stock_pairs, ["TwoArmLift", "TwoArmHandover", "TwoArmPegInHole"]),
    "transport": (stock_pairs, ["TwoArmTransport"]),
    "mjcf": (mjcf_pairs, list(FEATURES)),
}


def compare(pairs):
    """`pairs` gives the fast and the native frame of each state. A label that neither shows is left out."""
    fast, native = map(stack, zip(*pairs, strict=True))
    masks = {label.name.lower(): (fast["labels"] == label, native["labels"] == label) for label in Label}
    # An edge is where the part changes, or the depth bends or jumps, within a pixel's 3 x 3 block.
    block, inverse_depth = (1, 1, 3, 3), 1 / native["depth"]
    edge = maximum_filter(native["parts"], block) != minimum_filter(native["parts"], block)
    for axis in (2, 3):
        bend = np.abs(np.diff(inverse_depth, 2, axis, prepend=np.nan, append=np.nan)) * native["depth"] ** 2
        edge |= ~(bend < 0.01)
    error = np.abs(fast["depth"] - native["depth"])[~edge] * 1000
    return {
        "label IoU": {name: float((a & b).sum() / (a | b).sum()) for name, (a, b) in masks.items() if (a | b).any()},
        "worst depth error off the edges, mm": float(error.max()),
        "pixels off the edges, %": float(100 * (~edge).mean()),
        "mean rgb difference": float(np.abs(fast["image"].astype(np.int16) - native["image"]).mean()),
    }


def measure(family, size, frames):
    """The frames are shared evenly among a family's scenes. A task's name is a family of one."""
    pairs, names = FAMILIES.get(family, (task_pairs, [family]))
    return compare(pair for name in names for pair in pairs(name, size, -(-frames // len(names))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES), help=f"{', '.join(FAMILIES)}, or a task")
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--sizes", type=int, nargs="+", default=[84, 224])
    options = parser.parse_args()
    print(machine(lookup("CanonLift")[0]))
    for family in options.families:
        results = [measure(family, size, options.frames) for size in options.sizes]
        for found in results:
            found |= {f"IoU, {name}": value for name, value in found.pop("label IoU").items()}
        rows = [[name, *(f"{found.get(name, np.nan):.4f}" for found in results)] for name in results[-1]]
        print_table([f"{family}, {options.frames} frames", *(f"{size} px" for size in options.sizes)], rows)

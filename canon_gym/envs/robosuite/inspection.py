"""What a built robosuite env tells of itself, for its task's spec and for datasets."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from canon_gym.envs.adapter import surface_factors
from canon_gym.envs.mujoco import tabletop
from canon_gym.envs.robosuite.arms import arms_of
from canon_gym.envs.robosuite.configure import ArmSettings, arm_config
from canon_gym.envs.robosuite.library import installed_version
from canon_gym.envs.robosuite.roles import Roles
from canon_gym.envs.simulator import ROBOSUITE_ENV_TYPE, EnvInfo
from canon_gym.envs.task import Task
from canon_gym.errors import InputError, one_of
from canon_gym.frames import Label


def env_info(
    env: Any, task: Task, roles: Roles, settings: Sequence[ArmSettings], initial_states: np.ndarray | None
) -> EnvInfo:
    model, data = env.sim.model._model, env.sim.data._data
    try:
        env._check_success()
    except NotImplementedError:
        raise InputError(f"{type(env).__name__} has no success test. Give it a _check_success.") from None
    background = roles.visible & (roles.parts == Label.BACKGROUND) & ~roles.loose & ~roles.twins
    unsupported = [] if background.any() else surface_factors("background")
    if not model.light_active.any():
        unsupported.append("light-direction")
    if not task.table or tabletop.top(model, data, roles.parts) is None:
        unsupported += ["distractors", "look-alikes"]
    record = {
        "class": type(env).__name__,
        "robots": [robot.name for robot in env.robots],
        "grippers": [type(arm.gripper).__name__ for arm in arms_of(env)],
        "controllers": [_plain(arm_config(arm.robot, arm.side)) for arm in arms_of(env)],
        "control_freq": env.control_freq,
        "hard_reset": env.hard_reset,
    }
    if initial_states is not None:
        record["initial_states_sha256"] = hashlib.sha256(initial_states.tobytes()).hexdigest()
    cameras = [model.camera(index).name for index in range(model.ncam)]
    shared = (
        settings[0].control if all(arm.compiled and arm.control == settings[0].control for arm in settings) else None
    )
    if any(getattr(robot, "composite_controller_config", {}).get("type", "BASIC") != "BASIC" for robot in env.robots):
        shared = None
    return EnvInfo(
        cameras=tuple(one_of("camera", camera, cameras) for camera in task.cameras or env.camera_names),
        carried=tuple(
            camera for camera, body in zip(cameras, model.cam_bodyid, strict=True) if model.body_weldid[body]
        ),
        horizon=env.horizon,
        unsupported=tuple(unsupported),
        env_info=record,
        controller={"type": shared.type, **(shared.changes() or {})} if shared else task.controller,
    )


def env_args(env: Any, task: Task, settings: Sequence[ArmSettings]) -> dict[str, Any] | None:
    """With which robomimic rebuilds the env, if the task gives its own part of them."""
    if task.env_args is None:
        return None
    import robosuite

    configs = []
    for robot in env.robots:
        arms = {arm.side: _plain(arm_config(robot, arm.side)) for arm in arms_of(env) if arm.robot is robot}
        configs.append(arms["right"] if installed_version() == "1.4" else {"type": "BASIC", "body_parts": arms})
    keywords = dict.fromkeys(("has_renderer", "has_offscreen_renderer", "use_camera_obs"), False)
    keywords |= {"ignore_done": True, **task.env_args.get("env_kwargs", {})}
    control = {"control_freq": env.control_freq, "controller_configs": configs[0] if len(configs) == 1 else configs}
    return {
        **task.env_args,
        "env_version": robosuite.__version__,
        "type": ROBOSUITE_ENV_TYPE,
        "env_kwargs": keywords | control,
    }


_ADDED_BY_ROBOSUITE = {
    "robot_name",
    "sim",
    "ref_name",
    "eef_name",
    "part_name",
    "naming_prefix",
    "eef_rot_offset",
    "ndim",
}
_ADDED_BY_ROBOSUITE |= {"policy_freq", "lite_physics", "joint_indexes", "actuator_range", "load_urdf", "control_ori"}


def _plain(config: dict[str, Any]) -> dict[str, Any]:
    """Without the references into the model that robosuite keeps among a controller's settings."""
    kept = {key: value for key, value in config.items() if key not in _ADDED_BY_ROBOSUITE}
    return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in kept.items()}

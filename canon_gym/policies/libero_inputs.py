"""What the LIBERO loops of openpi, vla-eval and LeRobot give a policy, from one of our observations.

All three rotate robosuite's bottom-up images by 180 degrees, so theirs are ours mirrored. Their states agree in
meaning but not in rounding, and each is computed here in the precision and order of its own project.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from canon_gym.config import ImageSize

SCENE, WRIST = "agentview", "robot0_eye_in_hand"
OPENPI_SIZE = 224
ABSOLUTE = {"input_type": "absolute"}
"""The controller settings for a policy whose actions are poses."""

Observation = Mapping[str, np.ndarray]


def inputs(
    eval_protocol: str, image_size: ImageSize = 256, cameras: Sequence[str] = (SCENE, WRIST), absolute: bool = False
) -> dict[str, Any]:
    """What a policy declares, so that its observations are those that the functions below read."""
    found = {"view": "rgb", "cameras": list(cameras), "image_size": image_size, "proprio": "env"}
    return found | {"eval_protocol": eval_protocol} | ({"controller": ABSOLUTE} if absolute else {})


def for_openpi(observation: Observation, instruction: str) -> dict[str, Any]:
    return {
        "observation/image": resize_with_pad(_image(observation, SCENE), OPENPI_SIZE),
        "observation/wrist_image": resize_with_pad(_image(observation, WRIST), OPENPI_SIZE),
        "observation/state": _state(observation, axis_angle(observation["robot0_eef_quat"])),
        "prompt": instruction,
    }


def for_vla_eval(observation: Observation, instruction: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """`params` are the keywords of vla-eval's `LIBEROBenchmark`. Keys are nested as `renames.nested` reads them."""
    request: dict[str, Any] = {"images[agentview]": _image(observation, SCENE), "task_description": instruction}
    if params["send_wrist_image"]:
        request["images[wrist]"] = _image(observation, WRIST)
    if params["send_state"]:
        rotation = (axis_angle if params["quat_no_antipodal"] else shortest_axis_angle)(observation["robot0_eef_quat"])
        request["states"] = _state(observation, rotation.astype(np.float32))
        rotation = shortest_axis_angle(quaternion(observation["robot0_controller_mat"].astype(np.float32)))
        parts = (observation["robot0_controller_pos"], rotation, observation["robot0_gripper_qpos"])
        request["controller_states"] = np.concatenate(parts).astype(np.float32)
    return request


def for_lerobot(batch: Observation) -> dict[str, np.ndarray]:
    """A batch under our keys, with the images and the `state` of LeRobot's LIBERO env."""
    vector, w = np.split(batch["robot0_eef_quat"].astype(np.float32), [3], axis=-1)
    w = w.clip(-1, 1)
    sine = np.sqrt(1 - w * w)
    rotation = vector * np.divide(2 * np.arccos(w), sine, out=np.zeros_like(w), where=sine > 0)
    images = {key: _image(batch, key.removesuffix("_image")) for key in batch if key.endswith("_image")}
    return {**images, "state": _state(batch, rotation).astype(np.float32)}


def _image(observation: Observation, camera: str) -> np.ndarray:
    return np.ascontiguousarray(observation[f"{camera}_image"][..., ::-1, :])


def _state(observation: Observation, rotation: np.ndarray) -> np.ndarray:
    return np.concatenate([observation["robot0_eef_pos"], rotation, observation["robot0_gripper_qpos"]], axis=-1)


def resize_with_pad(image: np.ndarray, side: int) -> np.ndarray:
    """An (H, W, 3) image, scaled bilinearly to fit a black square and centred in it."""
    ratio = max(image.shape[:2]) / side
    height, width = (int(length / ratio) for length in image.shape[:2])
    top, left = (side - height) // 2, (side - width) // 2
    scaled = np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))
    return np.pad(scaled, [(top, side - height - top), (left, side - width - left), (0, 0)])


def axis_angle(xyzw: np.ndarray) -> np.ndarray:
    """With an angle up to 2 pi. A gripper that points down is near pi, where this form is continuous."""
    w = min(max(float(xyzw[3]), -1.0), 1.0)
    sine = math.sqrt(1 - w * w)
    return xyzw[:3] * 2 * math.acos(w) / sine if sine else np.zeros(3)


def shortest_axis_angle(xyzw: np.ndarray) -> np.ndarray:
    """With an angle up to pi."""
    xyzw = -xyzw if xyzw[3] < 0 else xyzw
    w = min(float(xyzw[3]), 1.0)
    sine = math.sqrt(1 - w * w)
    return xyzw[:3] / sine * (2 * np.arccos(w)) if sine >= 1e-8 else np.zeros(3)


def quaternion(matrix: np.ndarray) -> np.ndarray:
    """(x, y, z, w) by Shepperd's method. Unlike SciPy's, it leaves a rounded matrix as it is, as vla-eval does."""
    m = matrix.astype(float).reshape(3, 3)
    skew = np.array([m[2, 1] - m[1, 2], m[0, 2] - m[2, 0], m[1, 0] - m[0, 1]])
    if (trace := m.trace()) > 0:
        scale = 2 * math.sqrt(trace + 1)
        return np.append(skew / scale, scale / 4)
    axis = 2 - int(m.diagonal()[::-1].argmax())
    first, second = np.delete(m.diagonal(), axis)
    scale = 2 * math.sqrt(1 + m[axis, axis] - first - second)
    xyzw = np.append(m[axis] + m[:, axis], skew[axis]) / scale
    xyzw[axis] = scale / 4
    return xyzw

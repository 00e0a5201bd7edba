"""Score a Lift policy that robomimic trained, with its own observation keys, controller and pixels."""

import argparse
import inspect
import json

import torch
from robomimic.utils import file_utils, obs_utils

import canon_gym

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checkpoint", help="robomimic's .pth file")
parser.add_argument("--view", default="rgb", help="that of its training images")
parser.add_argument("--renderer", default="native", help="native if robosuite rendered its training images")
parser.add_argument("--episodes", type=int, default=50)
parser.add_argument("--max-steps", type=int, default=400, help="robomimic's time limit for Lift")
options = parser.parse_args()

checkpoint = torch.load(options.checkpoint, map_location="cpu", weights_only=True)
settings, shapes = checkpoint["env_metadata"]["env_kwargs"], checkpoint["shape_metadata"]["all_shapes"]
sizes = {key.removesuffix("_image"): tuple(shape[-2:]) for key, shape in shapes.items() if key.endswith("_image")}
if "object" in shapes:
    parser.error("This policy reads the cube's true pose, which no observation holds.")
rollout, _ = file_utils.policy_from_checkpoint(ckpt_dict=checkpoint)
# robomimic 0.5 scales and transposes the images itself, and 0.3 leaves that to its caller.
processes_images = "postprocess_visual_obs" in inspect.signature(rollout._prepare_observation).parameters


class Robomimic:
    proprio = "robomimic"  # Adds robot0_eef_pos, robot0_eef_quat and robot0_gripper_qpos.
    controller = settings["controller_configs"] | {"control_freq": settings["control_freq"]}
    view, renderer, cameras, image_size = options.view, options.renderer, list(sizes), max(sizes.values())
    observed_frames = json.loads(checkpoint["config"])["train"].get("frame_stack", 1)

    def reset(self):
        rollout.start_episode()

    def __call__(self, observation):
        raw = {key: observation[key] for key in shapes}
        return rollout(raw if processes_images else obs_utils.process_obs_dict(raw))


policy = {options.checkpoint: Robomimic()}
print(canon_gym.evaluate("CanonLift", policy, episodes=options.episodes, max_steps=options.max_steps))

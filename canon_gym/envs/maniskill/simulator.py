"""CanonGraspYCB as a `Simulator`: one ManiSkill scene, with PhysX on the CPU."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from canon_gym.envs.maniskill import vulkan
from canon_gym.envs.maniskill.expert import expert_action
from canon_gym.envs.maniskill.library import make_world
from canon_gym.envs.simulator import GYM_ENV_TYPE, Stage
from canon_gym.frames import Frame

APPROACH_DISTANCE = 0.04


class GraspYCB:
    state_size = 8
    cameras: tuple[str, ...] = ("base_camera", "hand_camera")
    colour_samples: tuple[tuple[float, float], ...] = ((0.5, 0.5),)

    def __init__(self, renderer: str) -> None:
        self.world = world = make_world()
        # This imports ManiSkill, which `make_world` has now checked and loaded.
        from canon_gym.envs.maniskill.brick_scene import BrickScene

        self.scene = BrickScene(world)
        self.rig = self.scene.rig()
        self.action_space = Box(-1, 1, world.single_action_space.shape, np.float32)
        self.control_rate = world.control_freq

    def reset(self, seed: int) -> None:
        self.world.start([0], [seed])
        self.scene.restore()

    def step(self, action: np.ndarray) -> bool:
        return bool(self.world.step(action.clip(-1, 1).astype(np.float32))[2])

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        return self.scene.capture(self.rig, cameras, shape, channels)

    def state(self) -> np.ndarray:
        return self.world.proprioception().numpy()[0]

    def stage(self) -> Stage:
        world = self.world
        if world.grasped():
            return Stage.GRASPED
        gripper = (world.agent.finger1_link, world.agent.finger2_link, world.agent.robot.links_map["panda_hand"])
        if world.elapsed_steps and any(
            world.scene.get_pairwise_contact_impulses(link, world.brick).any() for link in gripper
        ):
            return Stage.TOUCHED
        return Stage.APPROACHED if world.distance() < APPROACH_DISTANCE else Stage.NONE

    def progress(self) -> float:
        return float(self.world.progress())

    def expert(self) -> np.ndarray:
        world = self.world
        hand, brick = (body.pose.sp.to_transformation_matrix() for body in (world.agent.tcp, world.brick))
        brick[:3, 3] = world.brick_centre()[0].numpy()
        return expert_action(hand, brick, float(self.state()[-1]), bool(world.grasped()))

    def snapshot(self) -> np.ndarray:
        return self.world.snapshot()[0].double().numpy()

    def layout(self) -> np.ndarray:
        return np.empty(0)

    def dataset_arguments(self) -> dict[str, Any]:
        settings = {"control_mode": self.world.control_mode, "vulkan_driver": vulkan.driver()}
        return {"env_name": "CanonGraspYCB-ID", "type": GYM_ENV_TYPE, "env_kwargs": {}, "maniskill": settings}

    def close(self) -> None:
        self.world.close()

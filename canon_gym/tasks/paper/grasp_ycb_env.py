"""CanonGraspYCB as a ManiSkill environment. Every tensor has a row per scene, on the simulation's device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sapien
import torch
from mani_skill.envs.sapien_env import BaseEnv
from mani_skill.sensors.camera import CameraConfig
from mani_skill.utils.sapien_utils import look_at
from mani_skill.utils.scene_builder.table import TableSceneBuilder
from mani_skill.utils.structs import Actor, Pose

from canon_gym.envs.maniskill import shapes
from canon_gym.envs.maniskill.restart import forget_contacts
from canon_gym.envs.maniskill.scene import REACH
from canon_gym.ood_variants import ycb
from canon_gym.ood_variants.props import Placed, Prop
from canon_gym.seeding import Stream, stream

CONTROL_MODE = "pd_ee_delta_pose"
SUCCESS_HEIGHT = 0.06
"""Metres that the grasped brick must rise."""

# The start is that of ManiSkill's PickCube with this robot.
_BASE = (-0.615, 0, 0)
_ARM = np.pi * np.array([0, 1 / 8, 0, -5 / 8, 0, 3 / 4, -1 / 4])
_ARM_NOISE, _OPEN, _SPREAD = 0.02, 0.04, 0.1


class GraspYCB(BaseEnv):
    """An episode begins with `place`, or in a batch with `start`. Nothing is rendered here.

    `props` become actors without collisions, for a GPU batch, to which nothing can be added once it runs.
    """

    SUPPORTED_ROBOTS = ["panda_wristcam"]  # noqa: RUF012
    distractor_area = np.pad(REACH, ((0, 0), (0, 1)))

    def __init__(self, num_envs: int, device: str, props: Sequence[Prop]) -> None:
        self.brick_prop, self._props = ycb.load(ycb.BRICK), props
        super().__init__(
            num_envs,
            obs_mode="none",
            reward_mode="none",
            control_mode=CONTROL_MODE,
            robot_uids="panda_wristcam",
            sim_backend=device,
            render_backend=device,
            sensor_configs={"far": 20.0},  # Depth comes as 16-bit millimetres.
        )

    @property
    def _default_sensor_configs(self) -> list[CameraConfig]:
        return [CameraConfig("base_camera", look_at((0.46, 0, 0.46), (-0.02, 0, 0.04)), 128, 128, 1.0)]

    def _load_agent(self, options: dict) -> None:
        super()._load_agent(options, sapien.Pose(_BASE))
        # The wrist camera's housing has 425,000 triangles, three times the rest of the scene. A box stands for it.
        housings = [link.entity for link in self.agent.robot.links_map["camera_link"]._objs]
        body: Any = shapes.body_of(housings[0])
        box, material = shapes.bounds(body), body.render_shapes[0].parts[0].material
        for housing in housings:
            shapes.wear(housing, shapes.box_body(*box, material))

    def _load_scene(self, options: dict) -> None:
        self.table_scene = TableSceneBuilder(self)
        self.table_scene.build()
        half = self.brick_prop.half
        builder = self.scene.create_actor_builder()
        builder.add_box_collision(sapien.Pose([0, 0, half[2]]), half.tolist())
        self.brick = self._actor(builder, "brick", self.brick_prop)
        self.distractors = [
            self._actor(self.scene.create_actor_builder().set_physx_body_type("kinematic"), f"distractor-{index}", prop)
            for index, prop in enumerate(self._props)
        ]

    def _actor(self, builder: Any, name: str, prop: Prop) -> Actor:
        builder.initial_pose = sapien.Pose()
        actor = builder.build(name)
        for entity in actor._objs:
            shapes.wear(entity, shapes.prop_body(prop))
        return actor

    def _initialize_episode(self, env_idx: torch.Tensor, options: dict) -> None:
        seeds = options.get("seeds", range(len(env_idx)))  # ManiSkill resets once by itself, while building.
        self.place([stream(seed, Stream.SCENE) for seed in seeds])

    def place(self, rngs: Sequence[np.random.Generator]) -> None:
        """Set the arm and the brick of each scene that is being reset."""
        joints, poses = [], []
        for rng in rngs:
            joints.append([*(_ARM + _ARM_NOISE * rng.standard_normal(len(_ARM))), _OPEN, _OPEN])
            yaw = rng.uniform(0, 2 * np.pi)
            poses.append(shapes.upright([*rng.uniform(-_SPREAD, _SPREAD, 2), 0], yaw))
        self.agent.reset(torch.tensor(joints, dtype=torch.float32, device=self.device))
        self.brick.set_pose(self._poses(poses))

    def start(self, rows: Sequence[int], seeds: Sequence[int]) -> None:
        """Reset these scenes, each from its own seed."""
        if not self.gpu_sim_enabled:
            forget_contacts(self)
        self.reset(options={"env_idx": torch.tensor(rows, device=self.device), "seeds": seeds})

    def step(self, action: Any) -> Any:
        return super().step(action.clip(-1, 1))

    def stand(self, layouts: Sequence[Sequence[Placed]]) -> None:
        """Move the distractors. Each scene's layout is in the order of `props`."""
        for actor, places in zip(self.distractors, zip(*layouts, strict=True), strict=True):
            actor.set_pose(self._poses([shapes.upright(placed.position, placed.yaw) for placed in places]))
        if self.distractors and self.gpu_sim_enabled:
            self.scene._gpu_apply_all()
            self.scene._gpu_fetch_all()

    def _poses(self, rows: Sequence[Sequence[float]]) -> Pose:
        return Pose.create(torch.tensor(rows, dtype=torch.float32, device=self.device))

    def evaluate(self) -> dict[str, torch.Tensor]:
        raised = self.brick_centre()[:, 2] > SUCCESS_HEIGHT + self.brick_prop.half[2]
        return {"success": raised & self.grasped() if raised.any() else raised}

    def grasped(self) -> torch.Tensor:
        # Until the first step, the contacts are those of the episode before.
        return self.agent.is_grasping(self.brick) & (self.elapsed_steps > 0)

    def brick_centre(self) -> torch.Tensor:
        pose = self.brick.pose.to_transformation_matrix()
        return pose[:, :3, 3] + self.brick_prop.half[2] * pose[:, :3, 2]

    def distance(self) -> torch.Tensor:
        """From between the fingertips to the brick's centre."""
        return (self.brick_centre() - self.agent.tcp.pose.p).norm(dim=1)

    def proprioception(self) -> torch.Tensor:
        """Position, quaternion (xyzw) and gripper opening."""
        pose = self.agent.tcp.pose.raw_pose
        quaternion = pose[:, [4, 5, 6, 3]]
        # A quaternion and its negative are one rotation. This sum stays far from 0 while the fingers point down.
        quaternion = torch.where(quaternion[:, :2].sum(dim=1, keepdim=True) < 0, -quaternion, quaternion)
        return torch.cat([pose[:, :3], quaternion, self.agent.robot.qpos[:, -2:].sum(dim=1, keepdim=True)], dim=1)

    def _get_obs_agent(self) -> dict[str, torch.Tensor]:
        """With robomimic's entries as this task's datasets have them: the fingers' signs are opposite."""
        state = self.proprioception()
        fingers = state[:, 7:] * state.new_tensor([0.5, -0.5])
        named = {"robot0_eef_pos": state[:, :3], "robot0_eef_quat": state[:, 3:7], "robot0_gripper_qpos": fingers}
        return super()._get_obs_agent() | named

    def progress(self) -> torch.Tensor:
        """Reaching, a grasp, and the height gained while grasping."""
        raised = (self.brick_centre()[:, 2] - self.brick_prop.half[2]) / SUCCESS_HEIGHT
        return 0.5 * (1 - torch.tanh(5 * self.distance())) + 0.25 * self.grasped() * (1 + raised.clamp(0, 1))

    def get_state(self) -> torch.Tensor:
        """Joint positions and velocities, then the brick's pose and velocities."""
        return torch.cat([self.agent.robot.qpos, self.agent.robot.qvel, self.brick.get_state()], dim=1)

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym.envs.classic.runner import Bounds, Faller, Stride, within


@dataclass(frozen=True)
class Walker2d(Faller):
    """Walk forward in a plane on two legs, keeping the torso up."""

    xml_file: str = "walker2d_v5.xml"
    frame_skip: int = 4  # type: ignore[misc]
    ctrl_cost_weight: float = 1e-3
    reset_noise_scale: float = 5e-3
    healthy_z_range: Bounds = (0.8, 2.0)
    healthy_angle_range: Bounds = (-1.0, 1.0)

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        world.set("stride", Stride, rest_height=world.robot("robot").qpos[:, 1])
        super().reset(world, rng)

    def healthy(self, robot: Any) -> np.ndarray:
        qpos = robot.qpos
        return within(qpos[:, 1], self.healthy_z_range) & within(qpos[:, 2], self.healthy_angle_range)

    def state(self, world: keel.TaskWorld) -> np.ndarray:
        robot, first = world.robot("robot"), int(self.exclude_current_positions_from_observation)
        return np.concatenate([robot.qpos[:, first:], np.minimum(np.maximum(robot.qvel, -10.0), 10.0)], axis=1)

    def more_info(self, qpos: np.ndarray, stride: np.ndarray) -> dict[str, Any]:
        return {"z_distance_from_origin": qpos[:, 1] - stride["rest_height"]}

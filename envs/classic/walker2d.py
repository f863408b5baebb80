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

    axes = "x"
    observed_velocities = (-10.0, 10.0)

    def setup(self, world: keel.TaskWorld) -> None:
        super().setup(world)
        world.flush()
        height = sorted(world.query(keel.Joint3D).entities())[1]
        world.set("stride", Stride, rest_height=world.get(height, keel.Joint3D)["position"])

    def healthy(self, robot: Any, qpos: np.ndarray) -> np.ndarray:
        return within(qpos[:, 1], self.healthy_z_range) & within(qpos[:, 2], self.healthy_angle_range)

    def more_info(self, qpos: np.ndarray, stride: np.ndarray) -> dict[str, Any]:
        return {"z_distance_from_origin": qpos[:, 1] - stride["rest_height"]}

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym.envs.classic.runner import Bounds, Faller, clipped, columns, sum_of_squares


@dataclass(frozen=True)
class Humanoid(Faller):
    """Run along X on two legs without falling."""

    xml_file: str = "humanoid.xml"
    forward_reward_weight: float = 1.25
    contact_cost_weight: float = 5e-7
    contact_cost_range: Bounds = (-math.inf, 10.0)
    healthy_reward: float = 5.0
    healthy_z_range: Bounds = (1.0, 2.0)
    reset_noise_scale: float = 1e-2
    include_cinert_in_observation: bool = True
    include_cvel_in_observation: bool = True
    include_qfrc_actuator_in_observation: bool = True
    include_cfrc_ext_in_observation: bool = True

    terms = ("forward", "ctrl", "contact", "survive")

    def place(self, robot: Any, qpos: np.ndarray | None = None) -> np.ndarray:
        return robot.com

    def judge(self, robot: Any, qpos: np.ndarray, stride: np.ndarray) -> None:
        super().judge(robot, qpos, stride)
        stride["contact"] = -clipped(self.contact_cost_weight * sum_of_squares(robot.cfrc_ext), self.contact_cost_range)

    def more_observations(self) -> list[keel.Computed]:
        firsts = {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}
        return [columns(*each) for each in firsts.items() if getattr(self, f"include_{each[0]}_in_observation")]

    def info(self, world: keel.TaskWorld) -> dict[str, Any]:
        robot = world.robot()
        return super().info(world) | {"tendon_length": robot.ten_length, "tendon_velocity": robot.ten_velocity}

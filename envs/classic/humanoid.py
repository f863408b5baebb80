from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym.envs.classic.runner import Bounds, Faller, sum_of_squares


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

    def place(self, robot: Any) -> dict[str, np.ndarray]:
        center = robot.subtree_com[:, 0]
        return {"x": center[:, 0], "y": center[:, 1]}

    def judge(self, robot: Any) -> dict[str, Any]:
        cost = self.contact_cost_weight * sum_of_squares(robot.cfrc_ext)
        return super().judge(robot) | {"contact": -cost.clip(*self.contact_cost_range)}

    def state(self, world: keel.TaskWorld) -> np.ndarray:
        robot = world.robot("robot")
        parts = [robot.qpos[:, 2 * bool(self.exclude_current_positions_from_observation) :], robot.qvel]
        for name, first in (("cinert", 1), ("cvel", 1), ("qfrc_actuator", 6), ("cfrc_ext", 1)):
            if getattr(self, f"include_{name}_in_observation"):
                parts.append(getattr(robot, name)[:, first:].reshape(world.num_worlds, -1))
        return np.concatenate(parts, axis=1)

    def info(self, world: keel.TaskWorld) -> dict[str, Any]:
        robot = world.robot("robot")
        return super().info(world) | {"tendon_length": robot.ten_length, "tendon_velocity": robot.ten_velocity}

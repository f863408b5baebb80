from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym.envs.classic.runner import Bounds, Faller, clipped, columns, sum_of_squares


@dataclass(frozen=True)
class Ant(Faller):
    """Run along X on four legs, with the torso neither on the ground nor high in the air."""

    xml_file: str = "ant.xml"
    ctrl_cost_weight: float = 0.5
    contact_cost_weight: float = 5e-4
    main_body: int | str | None = None  # whose speed counts; by default the free joint's
    healthy_z_range: Bounds = (0.2, 1.0)
    contact_force_range: Bounds = (-1.0, 1.0)
    include_cfrc_ext_in_observation: bool = True

    terms = ("forward", "ctrl", "contact", "survive")
    normal_velocity_noise = True
    view = {"lookat": (0.0, 0.0, 0.4), "elevation": -30.0}

    def place(self, robot: Any, qpos: np.ndarray | None = None) -> np.ndarray:
        body = self.main_body
        if body is None:
            return super().place(robot, qpos)
        if isinstance(body, str) and body not in robot.body_names:
            raise ValueError(f'main_body is "{body}", and the bodies are {robot.body_names}')
        return robot.xpos[:, robot.body_names.index(body) if isinstance(body, str) else body]

    def healthy(self, robot: Any, qpos: np.ndarray) -> np.ndarray:
        return (qpos[:, 2] >= self.healthy_z_range[0]) & (qpos[:, 2] <= self.healthy_z_range[1])

    def judge(self, robot: Any, qpos: np.ndarray, stride: np.ndarray) -> None:
        super().judge(robot, qpos, stride)
        stride["contact"] = -self.contact_cost_weight * sum_of_squares(
            clipped(robot.cfrc_ext, self.contact_force_range)
        )

    def more_observations(self) -> list[keel.Computed]:
        return [columns("cfrc_ext", 1, self.contact_force_range)] if self.include_cfrc_ext_in_observation else []

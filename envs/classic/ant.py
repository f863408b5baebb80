from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym.envs.classic.runner import Bounds, Faller, sum_of_squares


@dataclass(frozen=True)
class Ant(Faller):
    """Run along X on four legs, with the torso neither on the ground nor high in the air."""

    xml_file: str = "ant.xml"
    ctrl_cost_weight: float = 0.5
    contact_cost_weight: float = 5e-4
    main_body: int | str | None = None  # whose speed counts; by default the first after the world
    healthy_z_range: Bounds = (0.2, 1.0)
    contact_force_range: Bounds = (-1.0, 1.0)
    include_cfrc_ext_in_observation: bool = True

    terms = ("forward", "ctrl", "contact", "survive")
    normal_velocity_noise = True
    view = {"lookat": (0.0, 0.0, 0.4), "elevation": -30.0}

    def place(self, robot: Any) -> dict[str, np.ndarray]:
        body = 1 if self.main_body is None else self.main_body
        if isinstance(body, str) and body not in robot.body_names:
            raise ValueError(f'main_body is "{body}", and the bodies are {robot.body_names}')
        position = robot.xpos[:, robot.body_names.index(body) if isinstance(body, str) else body]
        return {"x": position[:, 0], "y": position[:, 1]}

    def healthy(self, robot: Any) -> np.ndarray:
        height, (low, high) = robot.qpos[:, 2], self.healthy_z_range
        return (height >= low) & (height <= high)

    def judge(self, robot: Any) -> dict[str, Any]:
        cost = self.contact_cost_weight * sum_of_squares(robot.cfrc_ext.clip(*self.contact_force_range))
        return super().judge(robot) | {"contact": -cost}

    def state(self, world: keel.TaskWorld) -> np.ndarray:
        robot = world.robot("robot")
        parts = [robot.qpos[:, 2 * bool(self.exclude_current_positions_from_observation) :], robot.qvel]
        if self.include_cfrc_ext_in_observation:
            parts.append(robot.cfrc_ext[:, 1:].clip(*self.contact_force_range).reshape(world.num_worlds, -1))
        return np.concatenate(parts, axis=1)

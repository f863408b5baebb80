from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from keel_gym.envs.classic.runner import Bounds, within
from keel_gym.envs.classic.walker2d import Walker2d


@dataclass(frozen=True)
class Hopper(Walker2d):
    """Hop forward in a plane on one leg, keeping the torso up."""

    xml_file: str = "hopper.xml"
    healthy_z_range: Bounds = (0.7, math.inf)
    healthy_angle_range: Bounds = (-0.2, 0.2)
    healthy_state_range: Bounds = (-100.0, 100.0)

    view = {"distance": 3.0}

    def healthy(self, robot: Any) -> np.ndarray:
        state = np.concatenate([robot.qpos.T[2:], robot.qvel.T])
        return super().healthy(robot) & within(state, self.healthy_state_range).all(axis=0)

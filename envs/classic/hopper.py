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

    def healthy(self, robot: Any, qpos: np.ndarray) -> np.ndarray:
        healthy, (low, high) = super().healthy(robot, qpos), self.healthy_state_range
        for values, first in ((qpos, 2), (robot.qvel, 0)):
            if not low < values.min() <= values.max() < high:  # seldom, and far quicker to ask of all worlds at once
                healthy &= within(values[:, first:], self.healthy_state_range).all(axis=1)
        return healthy

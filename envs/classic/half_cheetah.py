from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import keel_gym as keel
from keel_gym.envs.classic.runner import Runner


@dataclass(frozen=True)
class HalfCheetah(Runner):
    """Run forward in a plane on two legs. No fall ends an episode."""

    xml_file: str = "half_cheetah.xml"

    terms = ("forward", "ctrl")
    normal_velocity_noise = True
    view = {"lookat": (0.0, 0.0, 0.5)}

    def state(self, world: keel.TaskWorld) -> np.ndarray:
        robot, first = world.robot("robot"), int(self.exclude_current_positions_from_observation)
        return np.concatenate([robot.qpos[:, first:], robot.qvel], axis=1)

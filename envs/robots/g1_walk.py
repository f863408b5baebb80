from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym.envs.robots.go1_walk import Go1Walk, senses

LEGS = [
    f"{side}_{joint}_joint"
    for side in ("left", "right")
    for joint in ("hip_pitch", "hip_roll", "hip_yaw", "knee", "ankle_pitch", "ankle_roll")
]
FARSIGHTED = {"n_steps": 16, "gamma": 0.98, "gae_lambda": 0.9}  # a fall begins long before it ends


@dataclass(frozen=True)
class G1Walk(Go1Walk):
    """Walk on two legs at a commanded velocity for 20 s. The waist's and the arms' servos hold their pose."""

    push: float = 0.0
    cadence: float = 1.6
    lift: float = 0.08

    substeps = 5
    actions = keel.Actuators(names=LEGS, limit=1.0, offset="knees_bent")
    observations = senses("robot/pelvis", [f"robot/{joint}" for joint in LEGS])
    randomize = ()
    camera = keel.Camera3D((1.0, 1.0, 2.2), (0.0, 0.65, 0.0), follow="robot/pelvis")
    recipe = replace(Go1Walk.recipe, steps=10_000_000, settings={**Go1Walk.recipe.settings, **FARSIGHTED})

    model = "playground_humanoid", "locomotion/g1/xmls/scene_mjx_feetonly_flat_terrain.xml"
    pose, standing, fallen, sole = "knees_bent", 0.75, 0.5, 0.037
    imu, feet = "imu_in_pelvis", ["left_foot", "right_foot"]
    halves, stance = np.array([1, -1]), np.array([(0.0, 0.11), (0.0, -0.11)])
    commands = (-0.4, -0.3, 0.0), (0.8, 0.3, 0.0)
    tolerances = 0.25, np.inf

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        twist = np.square(world.robot().qpos[:, [9, 15]]).sum(axis=1)  # of the hips, which no foot's place shows
        return super().reward(world) | {"twist": -2.0 * twist}

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym import Joint3D, RigidBody3D, Transform3D, View

MOTORS = ("hip", "knee", "ankle")


@dataclass(frozen=True)
class Hopper(keel.Task):
    """Hop forward on one leg without falling. Success is staying up for all 8 s and covering 4 m."""

    target_speed: float = 0.8  # metres a second; if more speed paid, diving forward would beat hopping

    scene = "hopper"  # two sliders and a hinge hold the torso in its plane
    engine = "pybullet"
    dt = 0.008
    substeps = 4
    max_steps = 1000
    actions = keel.JointMotor(MOTORS, "torque")
    observations = (
        View("torso", Transform3D, "y"),
        View("torso", RigidBody3D, "vel_x", "vel_y"),
        keel.JointState("pitch", *MOTORS),
        keel.Contact("foot", "ground"),
    )
    camera = keel.Camera3D(eye=(0.6, 1.3, 3.2), target=(0.0, 0.8, 0.0), follow="torso", follow_axes="x")
    keys = {"Q": [1, 0, 0], "A": [-1, 0, 0], "W": [0, 1, 0], "S": [0, -1, 0], "E": [0, 0, 1], "D": [0, 0, -1]}
    recipe = keel.Recipe(
        steps=1_600_000,
        num_envs=64,
        settings={"n_steps": 128, "n_epochs": 6, "learning_rate": 1e-3, "ent_coef": 0.01},  # less settles for a dive
    )

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        world.set(("pitch", "ankle"), Joint3D, position=rng.uniform(-0.01, 0.01, size=2))
        world.set(("hip", "knee"), Joint3D, position=rng.uniform(-0.02, 0.0, size=2))

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        joints = world.get(MOTORS, Joint3D, "target", "max_force")
        effort = np.square(joints["target"] / joints["max_force"]).sum(axis=1)
        speed = np.minimum(world.get("forward", Joint3D, "velocity")["velocity"], self.target_speed)
        return {"forward": speed, "upright": 0.5, "effort": -1e-3 * effort}

    def terminated(self, world: keel.TaskWorld) -> np.ndarray:
        torso = world.get("torso", Transform3D, "y", "rot_z")
        return (torso["y"] < 0.7) | (np.abs(torso["rot_z"]) > 0.2)

    def success(self, world: keel.TaskWorld) -> np.ndarray:
        return ~self.terminated(world) & (world.get("torso", Transform3D)["x"] > 4.0)

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym import Joint3D, Transform3D, View

JOINTS = tuple(f"panda/panda_joint{number}" for number in range(1, 8))
FINGERS = ("panda/panda_finger_joint1", "panda/panda_finger_joint2")
HAND = "panda/panda_grasptarget"
READY = np.array([0.0, -0.3, 0.0, -2.2, 0.0, 2.0, 0.8])


@dataclass(frozen=True)
class ArmReach(keel.Task):
    """Bring a Panda arm's hand to a target, by the speeds of its seven joints."""

    joint_speed: float = 1.5  # radians a second
    tolerance: float = 0.05

    scene = "arm_reach"
    engine = "pybullet"
    dt = 0.05
    substeps = 6
    max_steps = 50
    actions = keel.JointMotor(JOINTS, "velocity", limit="joint_speed")
    observations = (keel.JointState(*JOINTS), View("target", Transform3D, "x", "y", "z", relative_to=HAND))
    camera = keel.Camera3D(eye=(1.1, 1.1, 1.6), target=(0.25, 0.45, 0.0))
    recipe = keel.Recipe(steps=300_000, num_envs=128, settings={"n_steps": 16, "batch_size": 512, "gamma": 0.9})

    def setup(self, world: keel.TaskWorld) -> None:
        world.set(FINGERS, Joint3D, motor=keel.Motor.POSITION, position=0.02, target=0.02)

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        world.set(JOINTS, Joint3D, position=READY + rng.uniform(-0.1, 0.1, size=7))
        world.set("target", Transform3D, x=rng.uniform(0.3, 0.6), y=rng.uniform(0.15, 0.6), z=rng.uniform(-0.35, 0.35))

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        return {"distance": -world.distance(HAND, "target"), "reached": self.success(world)}

    def terminated(self, world: keel.TaskWorld) -> np.ndarray:
        return self.success(world)

    def success(self, world: keel.TaskWorld) -> np.ndarray:
        return world.distance(HAND, "target") < self.tolerance

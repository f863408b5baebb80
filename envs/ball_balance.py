from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym import Collider3D, Randomize, RigidBody3D, Transform3D, View

PLATE_TOP = 1.02


@dataclass(frozen=True)
class BallBalance(keel.Task):
    """Tilt a plate to bring a rolling ball to rest at its centre. The ball and gravity vary."""

    tilt_speed: float = 1.0  # radians a second

    scene = "ball_balance"
    engine = "pybullet"
    frame_skip = 2
    max_steps = 120
    actions = keel.AngularVelocity("plate", axes="xz", limit="tilt_speed")
    observations = (
        View("ball", Transform3D, "x", "z"),
        View("ball", RigidBody3D, "vel_x", "vel_z"),
        View("plate", Transform3D, "rot_x", "rot_z"),
    )
    randomize = (
        Randomize("ball.mass", 0.5, 2.0),
        Randomize("ball.size", 0.75, 1.25),
        Randomize("ball.friction", 0.7, 1.3),
        Randomize("gravity", 0.8, 1.2),
    )
    camera = keel.Camera3D(eye=(0.7, 1.9, 1.6), target=(0.0, 0.9, 0.0))
    keys = {"UP": [-1, 0], "DOWN": [1, 0], "LEFT": [0, 1], "RIGHT": [0, -1]}
    recipe = keel.Recipe(steps=600_000, settings={"learning_rate": 3e-3, "gamma": 0.97})

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        radius = world.get("ball", Collider3D)["radius"] * world.get("ball", Transform3D)["scale_y"]
        world.set("ball", Transform3D, x=rng.uniform(-0.3, 0.3), y=PLATE_TOP + radius, z=rng.uniform(-0.3, 0.3))
        world.set("ball", RigidBody3D, vel_x=rng.uniform(-0.3, 0.3), vel_z=rng.uniform(-0.3, 0.3))

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        nearness = 1 / (1 + 10 * world.distance("ball", "plate", "xz"))
        return {"centred": 0.1 * nearness, "dropped": -1.0 * self.terminated(world)}

    def terminated(self, world: keel.TaskWorld) -> np.ndarray:
        return world.distance("ball", "plate") > 0.75

    def success(self, world: keel.TaskWorld) -> np.ndarray:
        ball = world.get("ball", RigidBody3D)
        return (world.distance("ball", "plate", "xz") < 0.1) & (np.hypot(ball["vel_x"], ball["vel_z"]) < 0.2)

    def baseline(self, observation: np.ndarray) -> np.ndarray:
        x, z, vel_x, vel_z, rot_x, rot_z = observation.T
        tilts = np.stack([-(0.8 * z + 0.6 * vel_z) - rot_x, 0.8 * x + 0.6 * vel_x - rot_z], axis=1)
        return np.clip(10 * tilts, -1, 1)

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym import RigidBody3D, Transform3D, View


@keel.component
class Bounces:
    count: int = 0


@dataclass(frozen=True)
class FallingSphere(keel.Task):
    """Steer a falling ball onto the pad. It may bounce off the ground once."""

    thrust: float = 8.0  # newtons along each level axis

    scene = "falling_sphere"
    engine = "pybullet"
    max_steps = 240
    actions = keel.Force("ball", axes="xz", limit="thrust")
    observations = (
        View("ball", Transform3D, "x", "y", "z", relative_to="pad"),
        View("ball", RigidBody3D, "vel_x", "vel_y", "vel_z"),
        View("ball", Bounces),
    )
    camera = keel.Camera3D(eye=(4.0, 6.0, 11.0), target=(0.0, 1.8, 0.0))
    recipe = keel.Recipe(steps=600_000, settings={"learning_rate": 3e-3, "gamma": 0.98})

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(1.5, 3.5)
        world.set("pad", Transform3D, x=distance * np.cos(angle), z=distance * np.sin(angle))

    def update(self, world: keel.TaskWorld) -> None:
        bounced = world[world.began("ball", "ground")]
        if bounced.num_worlds:
            bounced.set("ball", Bounces, count=bounced.get("ball", Bounces)["count"] + 1)

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        return {"landed": self.success(world), "distance": -0.005 * world.distance("ball", "pad", "xz")}

    def terminated(self, world: keel.TaskWorld) -> np.ndarray:
        return self.success(world) | (world.get("ball", Bounces)["count"] > 1)

    def success(self, world: keel.TaskWorld) -> np.ndarray:
        return world.touched("ball", "pad")

    def baseline(self, observation: np.ndarray) -> np.ndarray:
        offset, velocity = observation[:, [0, 2]], observation[:, [3, 5]]
        return np.clip(-2.0 * offset - 0.8 * velocity, -1, 1)

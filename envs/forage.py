from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym import Lidar, RigidBody2D, Transform2D, View

RAYS, FOV = 11, 3.6
MOVES = ((1, 0), (1, 1), (1, -1), (0, 1), (0, -1))  # forward, and turning left


@dataclass(frozen=True)
class Forage(keel.Task):
    """Find food by lidar and keep off the thorns. What is eaten grows back elsewhere, in time."""

    regrowth: float = 0.1  # the chance in each step that one missing piece of food comes back

    scene = "forage"
    engine = "pymunk"
    gravity = (0.0, 0.0)
    dt = 0.1
    substeps = 6
    max_steps = 200
    actions = keel.Discrete(
        keel.Force("forager", axes="x", limit=12.0, local=True),
        keel.AngularVelocity("forager", limit=3.5),
        choices=MOVES,
    )
    observations = (
        Lidar("forager", RAYS, range=5.0, fov=FOV, sees="food"),
        Lidar("forager", RAYS, range=2.5, fov=FOV, sees="thorns"),
        Lidar("forager", RAYS, range=2.5, fov=FOV),
        View("forager", RigidBody2D, "vel_x", "vel_y", local=True, scale=1 / 3),
    )
    camera = keel.Camera2D((0, 0), 11, 11)
    keys = {"": 3, "UP": 0, "LEFT": 1, "RIGHT": 2}
    recipe = keel.Recipe(
        "DQN",
        steps=600_000,
        num_envs=64,
        settings={
            "gamma": 0.95,
            "n_steps": 3,
            "gradient_steps": 2,
            "target_update_interval": 5000,
            "exploration_fraction": 0.2,
        },
        normalize=False,
    )

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        world.set("forager", Transform2D, rotation=rng.uniform(-np.pi, np.pi))
        for pool, count in (("food", 8), ("thorns", 3)):
            world.set(pool, Transform2D, x=rng.uniform(-4.5, 4.5, size=count), y=rng.uniform(-4.5, 4.5, size=count))
            world.set(pool, keel.Pooled, alive=True)

    def update(self, world: keel.TaskWorld) -> None:
        # Growing first keeps what is eaten in this step out of the pool until the next.
        growing = world[~world.alive("food").all(axis=1) & (world.rng.random() < self.regrowth)]
        if growing.num_worlds:
            growing.spawn_from("food", Transform2D(*growing.rng.uniform(-4.5, 4.5, size=2).T))
        world.despawn_from("food", world.touched("forager", "food"))

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        return {
            "food": world.touched("forager", "food").sum(axis=1),
            "thorns": -0.5 * world.began("forager", "thorns").sum(axis=1),
        }

    def baseline(self, observation: np.ndarray) -> np.ndarray:
        food, walls, ahead = observation[:, :RAYS], observation[:, 2 * RAYS : 3 * RAYS], RAYS // 2
        bearing = np.where(food.min(axis=1) < 1, food.argmin(axis=1) - ahead, 0)
        move = np.select([bearing > 2, bearing < -2, bearing > 0, bearing < 0], [3, 4, 1, 2], 0)
        return np.where(walls[:, ahead - 1 : ahead + 2].min(axis=1) < np.minimum(0.3, 2 * food[:, ahead]), 3, move)

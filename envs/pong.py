from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

import keel_gym as keel
from keel_gym import RigidBody2D, Transform2D, View

LOWEST, HIGHEST = 50.0, 550.0  # where a paddle's centre meets the walls


def serve(world: keel.TaskWorld, rng: keel.Rng, speed: Any) -> None:
    angle = rng.uniform(0.2, 0.7) * rng.choice([-1, 1])
    world.set("ball", Transform2D, y=rng.uniform(100, 500))
    world.physics.set_velocity("ball", speed * np.cos(angle), speed * np.sin(angle))


def slide(world: keel.TaskWorld, paddle: str, speed: np.ndarray) -> None:
    """Kinematic bodies pass through walls, so the speed is cut to stop at them."""
    y, dt = world.get(paddle, Transform2D)["y"], world.task.dt
    world.physics.set_velocity(paddle, 0.0, speed.clip((LOWEST - y) / dt, (HIGHEST - y) / dt))


@dataclass(frozen=True)
class Pong(keel.Task):
    """Keep the ball in play against a wall. Each return earns 1, and a miss costs 1 and ends the episode."""

    paddle_speed: float = 300.0
    ball_speed: float = 600.0

    scene = "pong"
    engine = "pymunk"
    gravity = (0.0, 0.0)
    frame_skip = 2
    actions = spaces.Box(-1.0, 1.0, (1,))
    observations = (
        View("ball", Transform2D, "x", "y", relative_to="paddle", scale=1 / 400),
        View("ball", RigidBody2D, "vel_x", "vel_y", scale=1 / 600),
        View("paddle", Transform2D, "y", scale=1 / 600),
    )
    camera = keel.Camera2D((400, 300), 800, 600)
    keys = {"UP": [1], "DOWN": [-1], "W": [1], "S": [-1]}
    recipe = keel.Recipe(
        steps=1_500_000,
        settings={"n_steps": 64, "n_epochs": 8, "learning_rate": 1e-3, "ent_coef": 0.005},
    )

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        serve(world, rng, -self.ball_speed)

    def act(self, world: keel.TaskWorld, action: np.ndarray) -> None:
        slide(world, "paddle", action[:, 0] * self.paddle_speed)

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        sent_back = world.get("ball", RigidBody2D)["vel_x"] > 0
        return {"hit": world.began("ball", "paddle") & sent_back, "miss": -1.0 * self.terminated(world)}

    def terminated(self, world: keel.TaskWorld) -> np.ndarray:
        return world.touched("ball", "goal")

    def success(self, world: keel.TaskWorld) -> np.ndarray:
        return ~self.terminated(world)

    def baseline(self, observation: np.ndarray) -> np.ndarray:
        """Go to where the ball will arrive, unfolding its bounces off the walls."""
        away, above, vel_x, vel_y, paddle = (observation * [400, 400, 600, 600, 600]).T
        time = np.where(vel_x < 0, away - 15, 1470 - away) / np.maximum(np.abs(vel_x), 1.0)
        arrival = 582 - np.abs((paddle + above + vel_y * time - 18) % 1128 - 564)
        return np.clip((arrival - paddle) / 10, -1, 1)[:, None]

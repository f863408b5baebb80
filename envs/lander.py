from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym import Force, RigidBody2D, Transform2D, View

LEGS = ("left_leg", "right_leg")
HILLS = tuple(f"hill{number}" for number in range(8))
RESTING_HEIGHT = 0.82


@keel.component
class Flight:
    promise: float = 0.0  # how near the craft is to a landing
    progress: float = 0.0
    fuel: float = 0.0
    crashed: bool = False
    still_steps: int = 0


@dataclass(frozen=True)
class Lander(keel.Task):
    """Land on the pad between hills, with a main engine and side thrusters, gently enough for the sprung legs."""

    main_thrust: float = 90.0  # newtons; the craft weighs 50
    side_thrust: float = 12.0
    crash_impulse: float = 6.0  # on the legs in one step, in newton seconds

    scene = "lander"
    engine = "pymunk"
    gravity = (0.0, -10.0)
    dt = 0.02
    substeps = 2
    max_steps = 600
    actions = (
        Force("hull", axes="y", limit="main_thrust", local=True, one_way=True),
        Force("hull", axes="x", limit="side_thrust", local=True, at=(0.0, 0.5)),
    )
    observations = (
        View("hull", Transform2D, "x", "y", scale=0.1),
        View("hull", RigidBody2D, "vel_x", "vel_y", scale=0.2),
        View("hull", Transform2D, "rotation"),
        View("hull", RigidBody2D, "ang_vel"),
        keel.Contact(LEGS),
    )
    camera = keel.Camera2D((0, 5), 20, 14)
    keys = {"UP": [1, 0], "LEFT": [0, -1], "RIGHT": [0, 1]}
    recipe = keel.Recipe(steps=3_000_000, settings={"n_steps": 64, "batch_size": 2048, "gamma": 0.995})

    def setup(self, world: keel.TaskWorld) -> None:
        world.add_component("hull", Flight())

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        world.set(HILLS, Transform2D, y=rng.uniform(-3.5, -1.0, size=8))
        world.set("hull", Transform2D, x=rng.uniform(-3, 3), rotation=rng.uniform(-0.2, 0.2))
        world.physics.set_velocity("hull", rng.uniform(-3, 3), rng.uniform(-2, 1))
        world.set("hull", Flight, promise=self._promise(world))

    def act(self, world: keel.TaskWorld, action: np.ndarray) -> None:
        world.set("hull", Flight, fuel=0.3 * np.maximum(action[:, 0], 0) + 0.03 * np.abs(action[:, 1]))

    def update(self, world: keel.TaskWorld) -> None:
        pose, body, flight = (world.get("hull", each) for each in (Transform2D, RigidBody2D, Flight))
        legs, promise = world.impulse(LEGS), self._promise(world)
        too_hard = legs[:, 0] + legs[:, 1] > self.crash_impulse
        lost = (np.abs(pose["x"]) > 10) | (pose["y"] > 15)
        standing = (legs[:, 0] > 0) & (legs[:, 1] > 0) & (np.hypot(body["vel_x"], body["vel_y"]) < 0.2)
        world.set(
            "hull",
            Flight,
            promise=promise,
            progress=promise - flight["promise"],
            crashed=world.touched("hull") | too_hard | lost,
            still_steps=(flight["still_steps"] + 1) * standing,
        )

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        flight = world.get("hull", Flight)
        return {
            "progress": flight["progress"],
            "fuel": -flight["fuel"],
            "crash": -100.0 * flight["crashed"],
            "landing": 100.0 * self.success(world),
        }

    def terminated(self, world: keel.TaskWorld) -> np.ndarray:
        flight = world.get("hull", Flight)
        return flight["crashed"] | (flight["still_steps"] >= 10)

    def success(self, world: keel.TaskWorld) -> np.ndarray:
        flight = world.get("hull", Flight)
        return (flight["still_steps"] >= 10) & ~flight["crashed"] & world.touched(LEGS, "pad").all(axis=1)

    def _promise(self, world: keel.TaskWorld) -> np.ndarray:
        pose, body = world.get("hull", Transform2D), world.get("hull", RigidBody2D)
        distance, speed = np.hypot(pose["x"], pose["y"] - RESTING_HEIGHT), np.hypot(body["vel_x"], body["vel_y"])
        return -15 * distance - 15 * speed - 100 * np.abs(pose["rotation"])

    def baseline(self, observation: np.ndarray) -> np.ndarray:
        x, y, vel_x, vel_y, angle, spin, left, right = (observation * [10, 10, 5, 5, 1, 1, 1, 1]).T
        lean = np.clip(0.12 * x + 0.2 * vel_x, -0.4, 0.4)
        descent = -np.clip(0.5 + 0.6 * (y - RESTING_HEIGHT - 1.2 * np.abs(x)), -0.5, 3.0)
        main = (0.56 + 0.6 * (descent - vel_y)) * (left * right == 0)
        return np.clip(np.stack([main, 6 * (angle - lean) + 2 * spin], axis=1), -1, 1)

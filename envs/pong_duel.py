from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

import keel_gym as keel
from keel_gym import RigidBody2D, Transform2D, View
from keel_gym.envs.pong import serve, slide


def seen_by(paddle: str, rival: str, facing: int) -> tuple[View, ...]:
    """Mirrored for the right player, so that one policy can play either side."""
    return (
        View("ball", Transform2D, "x", relative_to=paddle, scale=facing / 400),
        View("ball", Transform2D, "y", relative_to=paddle, scale=1 / 400),
        View("ball", RigidBody2D, "vel_x", scale=facing / 600),
        View("ball", RigidBody2D, "vel_y", scale=1 / 600),
        View([paddle, rival], Transform2D, "y", scale=1 / 600),
    )


@dataclass(frozen=True)
class PongDuel(keel.Task):
    """Pong for two players, through PettingZoo. A goal earns 1, costs the other 1, and ends the episode."""

    paddle_speed: float = 300.0
    ball_speed: float = 600.0

    scene = "pong_duel"
    engine = "pymunk"
    gravity = (0.0, 0.0)
    frame_skip = 2
    agents = ("left", "right")
    actions = {"left": spaces.Box(-1.0, 1.0, (1,)), "right": spaces.Box(-1.0, 1.0, (1,))}
    observations = {"left": seen_by("left", "right", 1), "right": seen_by("right", "left", -1)}
    camera = keel.Camera2D((400, 300), 800, 600)
    keys = {"W": [1, 0], "S": [-1, 0], "UP": [0, 1], "DOWN": [0, -1]}

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        serve(world, rng, self.ball_speed * rng.choice([-1, 1]))

    def act(self, world: keel.TaskWorld, action: Any) -> None:
        for paddle in self.agents:
            slide(world, paddle, action[paddle][:, 0] * self.paddle_speed)

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        lead = 1.0 * world.touched("ball", "right_goal") - world.touched("ball", "left_goal")
        return {"left": {"score": lead}, "right": {"score": -lead}}

    def terminated(self, world: keel.TaskWorld) -> np.ndarray:
        return world.touched("ball", ["left_goal", "right_goal"]).any(axis=1)

    def baseline(self, observation: Any) -> dict[str, np.ndarray]:
        return {agent: np.clip(20 * seen[:, 1:2], -1, 1) for agent, seen in observation.items()}

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym import RigidBody2D, Transform2D, View

RED, BLUE = ("red1", "red2"), ("blue1", "blue2")
PLAYERS = RED + BLUE
FACING = dict.fromkeys(RED, 1) | dict.fromkeys(BLUE, -1)  # along X, towards the goal that each attacks
GOAL_LINE, BALL_RADIUS, REACH = (
    5.0,
    0.25,
    0.6,
)  # REACH lies between the centres of a player and the ball that it touches
THRUST, LENGTH_UNIT, SPEED_UNIT = 9.0, 5.0, 3.0
PLACES = View(["ball", *PLAYERS], Transform2D, "x", "y")
VELOCITIES = View(["ball", *PLAYERS], RigidBody2D, "vel_x", "vel_y")


def seen_by(player: str) -> tuple[View, ...]:
    """Turned half round for blue, as its actions are, so that every player attacks towards +X."""
    own, rivals = (RED, BLUE) if player in RED else (BLUE, RED)
    others = ["ball", *(each for each in own if each != player), *rivals]
    return (
        View([player, "ball"], Transform2D, "x", "y", scale=FACING[player] / LENGTH_UNIT),
        View(others, Transform2D, "x", "y", relative_to=player, scale=FACING[player] / LENGTH_UNIT),
        View([player, *others], RigidBody2D, "vel_x", "vel_y", scale=FACING[player] / SPEED_UNIT),
    )


def as_points(columns: np.ndarray) -> np.ndarray:
    """Pairs of columns as x + iy, shaped (points, worlds)."""
    return np.ascontiguousarray(np.ascontiguousarray(columns).view(np.result_type(columns, np.complex64)).T)


def direction(vector: np.ndarray) -> np.ndarray:
    return vector / np.maximum(np.abs(vector), 1e-6)


def along(vector: np.ndarray, way: np.ndarray) -> np.ndarray:
    return (vector.real * way.real + vector.imag * way.imag) / np.maximum(np.abs(way), 1e-6)


@dataclass(frozen=True)
class Soccer(keel.Task):
    """Soccer for two a side, on a walled pitch. A goal earns 1, costs the other team 1, and ends the episode."""

    advance_reward: float = 0.05  # for each metre that the ball gains on one goal and loses on the other
    chase_reward: float = 0.03  # for each metre that a team's nearer player runs at the ball

    scene = "soccer"
    gravity = (0.0, 0.0)
    dt = 0.1
    substeps = 2
    max_steps = 300
    agents = PLAYERS
    teams = (RED, BLUE)
    actions = {player: keel.Force(player, limit=FACING[player] * THRUST) for player in PLAYERS}
    observations = {player: seen_by(player) for player in PLAYERS}
    camera = keel.Camera2D((0, 0), 12, 6.6, background=(0.24, 0.55, 0.3))
    keys = {
        key: (sign * np.eye(8, dtype=int)[column]).tolist()
        for column, pair in enumerate((("RIGHT", "LEFT"), ("UP", "DOWN"), "DA", "WS"))
        for key, sign in zip(pair, (1, -1))
    }
    recipe = keel.Recipe(
        steps=3_000_000,
        num_envs=512,
        settings={"batch_size": 2048, "n_epochs": 3, "gamma": 0.98, "gae_lambda": 0.9},
        opponent="self",
    )

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        world.set("ball", Transform2D, x=rng.uniform(-0.5, 0.5), y=rng.uniform(-2.0, 2.0))
        x, y = rng.uniform(1.2, 4.0, size=4), rng.uniform(0.4, 2.4, size=4)
        world.set(PLAYERS, Transform2D, x=x * [-1, -1, 1, 1], y=y * [1, -1, -1, 1])

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        places, velocities = as_points(world.observe(PLACES)), as_points(world.observe(VELOCITIES))
        ball, lead = places[0], self._lead(world)
        gain = along(velocities[0], GOAL_LINE - ball) - along(velocities[0], -GOAL_LINE - ball)
        advance = self.advance_reward * self.dt * gain / 2
        to_ball = ball - places[1:]
        away = np.abs(to_ball)
        chase = self.chase_reward * self.dt * along(velocities[1:], to_ball) * (away <= away[[1, 0, 3, 2]])
        return {
            player: {"goal": FACING[player] * lead, "advance": FACING[player] * advance, "chase": chased}
            for player, chased in zip(PLAYERS, chase)
        }

    def terminated(self, world: keel.TaskWorld) -> np.ndarray:
        return self._lead(world) != 0

    def success(self, world: keel.TaskWorld) -> dict[str, np.ndarray]:
        lead = self._lead(world)
        return {player: lead == FACING[player] for player in PLAYERS}

    def _lead(self, world: keel.TaskWorld) -> np.ndarray:
        """1 once the whole ball is over blue's goal line, and -1 over red's."""
        x = world.get("ball", Transform2D)["x"]
        return np.sign(x) * (np.abs(x) > GOAL_LINE + BALL_RADIUS)

    def baseline(self, observation: Any) -> dict[str, np.ndarray]:
        return {player: self._scripted(seen) for player, seen in observation.items()}

    def _scripted(self, seen: np.ndarray) -> np.ndarray:
        """The nearer player gets behind the ball and drives it at the goal. The other drops back to cover."""
        me, ball, to_ball, to_mate = as_points(seen[:, :8]) * LENGTH_UNIT
        velocity, ball_velocity = as_points(seen[:, 12:16]) * SPEED_UNIT
        ahead = ball + 0.2 * ball_velocity
        aim = direction(GOAL_LINE + 0.5 - ahead)
        offset = (me - ahead) * aim.conj()  # along the shot, and to its left
        lined_up = offset.real < -1.5 * np.abs(offset.imag)
        around = 1j * np.copysign(1.3 * REACH, offset.imag) * (offset.real > -REACH / 2)
        attack = ahead + aim * np.where(lined_up, REACH / 2, around - 1.3 * REACH)
        target = np.where(np.abs(to_ball) <= np.abs(to_ball - to_mate), attack, (ball - GOAL_LINE) / 2)
        push = 3.0 * (target - me) - 0.4 * velocity
        push = push / np.maximum(np.maximum(np.abs(push.real), np.abs(push.imag)), 1.0)
        return np.clip(np.stack([push.real, push.imag], axis=1), -1, 1)

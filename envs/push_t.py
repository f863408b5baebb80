from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

import keel_gym as keel
from keel_gym import Computed, RigidBody2D, Transform2D, View

AREA, ENOUGH = 6300.0, 0.95
CENTRE_OF_MASS = 45.0  # along the stem
CORNERS = np.array([(-60, 0), (60, 0), (60, 30), (-60, 30), (-15, 30), (15, 30), (15, 120), (-15, 120)], float)
AGENT = View("agent", Transform2D, "x", "y")


@keel.component
class Coverage:
    share: float = 0.0


@dataclass(frozen=True)
class PushT(keel.Task):
    """Push a T onto its outline, by the rules of gym-pusht. The action is the point that the pusher heads for."""

    scene = "push_t"
    engine = "pymunk"
    gravity = (0.0, 0.0)
    dt = 0.01
    substeps = 1
    frame_skip = 10
    max_steps = 300
    actions = spaces.Box(0.0, 512.0, (2,))
    observations = (AGENT, View("block", Transform2D, "x", "y"), Computed("angle", ["block.angle"]))
    observation_dtype = np.float64
    camera = keel.Camera2D((256, 256), 512, 512, background=(1, 1, 1), y_down=True)
    image_size = (96, 96)
    recipe = keel.Recipe("SAC", steps=300_000, num_envs=64, settings={"gamma": 0.95})

    def observations_for(self, obs_type: str) -> Any:
        if obs_type == "environment_state_agent_pos":
            return {"environment_state": Computed("keypoints"), "agent_pos": AGENT}
        if obs_type == "pixels_agent_pos":
            return {"pixels": keel.Image(), "agent_pos": AGENT}
        return super().observations_for(obs_type)

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        drawn = np.column_stack([rng.integers([50, 50, 100, 100], [450, 450, 400, 400], 4), rng.uniform(-np.pi, np.pi)])
        given = world.options.get("reset_to_state")
        if given is not None and np.shape(given) not in ((5,), drawn.shape):
            raise ValueError("reset_to_state is [agent x, agent y, block x, block y, angle], or one such row a world")
        agent_x, agent_y, x, y, angle = (drawn if given is None else np.broadcast_to(given, drawn.shape)).T
        world.set("agent", Transform2D, x=agent_x, y=agent_y)
        # gym-pusht places the block first, and then turns it about its centre of mass.
        x, y = x + CENTRE_OF_MASS * np.sin(angle), y + CENTRE_OF_MASS * (1 - np.cos(angle))
        world.set("block", Transform2D, x=x, y=y, rotation=angle)
        self.update(world)

    def act(self, world: keel.TaskWorld, action: np.ndarray) -> None:
        pose, body = world.get("agent", Transform2D), world.get("agent", RigidBody2D)
        vel_x = body["vel_x"] + (100 * (action[:, 0] - pose["x"]) - 20 * body["vel_x"]) * self.dt
        vel_y = body["vel_y"] + (100 * (action[:, 1] - pose["y"]) - 20 * body["vel_y"]) * self.dt
        world.set("agent", RigidBody2D, vel_x=vel_x, vel_y=vel_y)

    def update(self, world: keel.TaskWorld) -> None:
        world.set("block", Coverage, share=world.physics.overlap("block", "goal") / AREA)

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        return {"coverage": np.minimum(world.get("block", Coverage)["share"] / ENOUGH, 1.0)}

    def terminated(self, world: keel.TaskWorld) -> np.ndarray:
        return self.success(world)

    def success(self, world: keel.TaskWorld) -> np.ndarray:
        return world.get("block", Coverage)["share"] > ENOUGH

    def info(self, world: keel.TaskWorld) -> dict[str, Any]:
        return {"is_success": self.success(world), "coverage": world.get("block", Coverage)["share"]}

    def angle(self, world: keel.TaskWorld) -> np.ndarray:
        return world.get("block", Transform2D)["rotation"] % (2 * np.pi)

    def keypoints(self, world: keel.TaskWorld) -> np.ndarray:
        pose, (along, across) = world.get("block", Transform2D)[:, None], CORNERS.T
        cos, sin = np.cos(pose["rotation"]), np.sin(pose["rotation"])
        points = pose["x"] + along * cos - across * sin, pose["y"] + along * sin + across * cos
        return np.stack(points, axis=-1).reshape(-1, 16)

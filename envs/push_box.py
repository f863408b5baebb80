from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import keel_gym as keel
from keel_gym import RigidBody3D, Transform3D, View


@dataclass(frozen=True)
class PushBox(keel.GoalTask):
    """Push a box to a goal. The reward is -1 a step while it is not there, so this is a task for hindsight replay."""

    speed: float = 0.5  # of the pusher, in metres a second along each axis

    scene = "push_box"
    engine = "pybullet"
    frame_skip = 6
    max_steps = 50
    actions = keel.Velocity("pusher", axes="xz", limit="speed")
    observations = (
        View("pusher", Transform3D, "x", "z"),
        View("box", Transform3D, "x", "z", relative_to="pusher"),
        View("box", RigidBody3D, "vel_x", "vel_z", "ang_vel_y"),
        keel.Orientation("box"),
    )
    achieved_goal = View("box", Transform3D, "x", "z")
    desired_goal = View("goal", Transform3D, "x", "z")
    camera = keel.Camera3D(eye=(0.3, 0.9, 1.0))
    recipe = keel.Recipe(
        "SAC",
        steps=120_000,
        num_envs=32,
        settings={"gamma": 0.95, "batch_size": 512, "gradient_steps": 4, "policy_kwargs": {"net_arch": [128, 128]}},
    )

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        x, z = rng.uniform(-0.1, 0.1), rng.uniform(-0.1, 0.1)
        world.set("box", Transform3D, x=x, z=z)
        for name, distance in (("pusher", rng.uniform(0.16, 0.2)), ("goal", rng.uniform(0.1, 0.25))):
            angle = rng.uniform(0, 2 * np.pi)
            world.set(name, Transform3D, x=x + distance * np.cos(angle), z=z + distance * np.sin(angle))

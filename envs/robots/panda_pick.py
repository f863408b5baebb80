from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym.envs.robots.models import playground

HALF = 0.02  # of the cube's side
SQUARE = (0.35, -0.15), (0.65, 0.15)  # in the file's axes, where Z is up
READY = 0.0, 0.169, 0.0, -2.348, 0.0, 2.517, 0.785, 0.04, 0.04  # open, pointing down, 16 cm over the square
PADS = "robot/left_finger_pad", "robot/right_finger_pad"
NETWORK = {"net_arch": [64, 64], "activation_fn": "elu", "log_std_init": -0.5, "ortho_init": True}
PPO = {"n_steps": 16, "batch_size": 1024, "gamma": 0.93, "gae_lambda": 0.9, "learning_rate": 1e-3}


@dataclass(frozen=True)
class PandaPick(keel.Task):
    """Grasp a cube that lies anywhere in a 30 cm square, and hold it at a goal 10 to 30 cm over that square."""

    tolerance: float = 0.03

    engine, dt, max_steps = "simd", 0.05, 60
    actions = (
        keel.EndEffector("robot/hand", limit=0.025, turn=0, at=(0.0, 0.0, 0.1)),
        keel.Actuators(names="actuator8"),
    )
    observations = (keel.LastAction(),)
    camera = keel.Camera3D((1.3, 0.6, 0.8), (0.4, 0.25, 0.0))
    recipe = keel.Recipe("PPO", 1_000_000, 256, PPO | {"policy_kwargs": NETWORK}, learner="sbx")

    def setup(self, world: keel.TaskWorld) -> None:
        keel.physics.load_mjcf(world, playground("large", "manipulation/franka_emika_panda/xmls/mjx_single_cube.xml"))
        world.flush()
        # The file's box is half as tall again as it is wide.
        mass = 1000 * (2 * HALF) ** 3
        world.set("robot/geom/box", keel.Collider3D, size_x=HALF, size_y=HALF, size_z=HALF)
        world.set("robot/box", keel.RigidBody3D, mass=mass)
        world.set("robot/box", keel.Inertia3D, **dict.fromkeys(("xx", "yy", "zz"), mass * (2 * HALF) ** 2 / 6))

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        robot = world.robot()
        qpos, turn = robot.qpos.copy(), rng.uniform(-np.pi, np.pi)
        qpos[:, :9], qpos[:, 9:11], qpos[:, 11] = READY, rng.uniform(*SQUARE, size=2), HALF
        qpos[:, 12], qpos[:, 15] = np.cos(turn / 2), np.sin(turn / 2)
        goal = rng.uniform((*SQUARE[0], 0.1), (*SQUARE[1], 0.3), size=3)
        robot.set(qpos=qpos, ctrl=READY[:8], mocap_pos=goal)

    def places(self, world: keel.TaskWorld) -> tuple[np.ndarray, ...]:
        """Of the point between the fingertips, of the cube, and of the goal."""
        robot = world.robot()
        return robot.site("gripper").xpos, robot.qpos[:, 9:12], robot.mocap_pos[:, 0]

    def held(self, world: keel.TaskWorld) -> np.ndarray:
        """Both pads touch the cube's sides. Pressing on its top is no grasp."""
        hand, cube, _ = self.places(world)
        return world.touching(PADS, "robot/box").all(axis=1) & (hand[:, 2] - cube[:, 2] < HALF + 0.006)

    def observe(self, world: keel.TaskWorld) -> np.ndarray:
        (hand, cube, goal), qpos = self.places(world), world.robot().qpos
        turn = 8 * np.arctan2(qpos[:, 15], qpos[:, 12])  # a cube looks the same after a quarter turn
        rest = np.stack([qpos[:, 7], np.sin(turn), np.cos(turn), self.held(world)], axis=1)
        return np.hstack([hand, cube - hand, np.tanh(20 * (cube - hand)), goal - cube, rest])

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        (hand, cube, goal), held = self.places(world), self.held(world)
        reach, left = np.linalg.norm(cube - hand, axis=1), np.linalg.norm(goal - cube, axis=1)
        return {
            "reach": 1 - 0.5 * (np.tanh(5 * reach) + np.tanh(25 * reach)),
            "grasp": 0.5 * held,
            "lift": held * np.clip((cube[:, 2] - HALF) / 0.05, 0, 1),
            "carry": held * (5 - 3 * np.tanh(4 * left) - 2 * np.tanh(20 * left)),
            "jerk": -0.02 * np.square(world.action - world.previous_action).sum(axis=1),
        }

    def success(self, world: keel.TaskWorld) -> np.ndarray:
        _, cube, goal = self.places(world)
        return self.held(world) & (np.linalg.norm(goal - cube, axis=1) < self.tolerance)

    def baseline(self, observation: np.ndarray) -> np.ndarray:
        """Come down over the cube, close, and carry it."""
        to_cube, to_goal, held = observation[:, 7:10], observation[:, 13:16], observation[:, 19:] > 0
        aside = np.linalg.norm(to_cube[:, :2], axis=1, keepdims=True)
        way = np.where(held, to_goal, to_cube + np.minimum(2 * aside, 0.06) * (0, 0, 1))
        closing = held | (np.linalg.norm(to_cube, axis=1, keepdims=True) < 0.012)
        return np.hstack([np.clip(12 * way[:, [0, 2, 1]] * (1, 1, -1), -1, 1), np.where(closing, -1.0, 1.0)])

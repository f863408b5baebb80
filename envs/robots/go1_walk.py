from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym.envs.robots.models import playground

NETWORK = {"net_arch": [128, 128], "activation_fn": "elu", "log_std_init": -1.6, "ortho_init": True}
PPO = {"n_steps": 8, "batch_size": 2048, "gamma": 0.95, "gae_lambda": 0.8, "learning_rate": 7e-4, "ent_coef": 0.004}


@keel.component
class WalkCommand:
    """The command is forward and leftward in m/s, and turning left in rad/s. Errors are of velocity, and of turning."""

    command: keel.Array[float, 3] = 0.0  # type: ignore[type-arg, valid-type, assignment]
    error: keel.Array[float, 2] = 0.0  # type: ignore[type-arg, valid-type, assignment]
    total_error: keel.Array[float, 2] = 0.0  # type: ignore[type-arg, valid-type, assignment]


def senses(trunk: str, joints: Any) -> tuple[Any, ...]:
    motion = keel.LocalVelocity(trunk), keel.LocalAngularVelocity(trunk), keel.ProjectedGravity(trunk)
    return *motion, keel.JointState(joints), keel.LastAction(), keel.View("walk", WalkCommand, "command")


@dataclass(frozen=True)
class Go1Walk(keel.Task):
    """Trot at a commanded velocity for 20 s. Every 5 s brings a push and a new command."""

    push: float = 0.5  # the most, in m/s
    cadence: float = 2.5  # strides a second
    lift: float = 0.07  # how high a swinging foot should rise

    engine, dt, max_steps = "simd", 0.02, 1000
    actions = keel.Actuators(limit=1.0, offset="home")
    observations = senses("robot/trunk", "robot/*_joint")
    variations = [keel.Randomize(f"robot/*.{each}", 0.9, 1.1) for each in ("mass", "kp", "Joint3D.damping")]
    randomize = (*variations, keel.Randomize("robot/floor.friction", 0.4, 1.0, "set"))
    camera = keel.Camera3D((0.4, 0.55, 1.2), (0.0, 0.25, 0.0), follow="robot/trunk")
    recipe = keel.Recipe("PPO", 3_000_000, 1024, PPO | {"policy_kwargs": NETWORK}, learner="sbx")

    model = "large", "locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml"
    pose, standing, fallen, sole = "home", 0.28, 0.15, 0.02  # a keyframe; the trunk's heights; a planted foot's
    imu, feet = "imu", ["FR", "FL", "RR", "RL"]  # sites
    halves = np.array([1, -1, -1, 1])  # the sign of the clock's sine while each foot swings
    stance = np.array([(0.19, -0.13), (0.19, 0.13), (-0.19, -0.13), (-0.19, 0.13)])
    commands = (-1.0, -0.5, -1.0), (1.0, 0.5, 1.0)
    tolerances = 0.2, 0.3

    def setup(self, world: keel.TaskWorld) -> None:
        keel.physics.load_mjcf(world, playground(*self.model))
        world.spawn(WalkCommand(), name="walk")

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        robot, pose = world.robot(), world.robot().keyframe(self.pose)
        robot.set(qpos=pose.qpos, qvel=rng.uniform(-0.1, 0.1, robot.nv), ctrl=pose.ctrl)
        world.set("walk", WalkCommand, command=rng.uniform(*self.commands, size=3))

    def over_ground(self, points: np.ndarray) -> np.ndarray:
        return points[..., 2]

    def observe(self, world: keel.TaskWorld) -> np.ndarray:
        """The gait's clock."""
        phase = 2 * np.pi * self.cadence * self.dt * world.steps
        return np.stack([np.sin(phase), np.cos(phase)], axis=1)

    def update(self, world: keel.TaskWorld) -> None:
        walk, motion = world.get("walk", WalkCommand), world.observe(self.observations[:3])
        miss = motion[:, [0, 1, 5]] - walk["command"]
        error = np.stack([np.hypot(miss[:, 0], miss[:, 1]), np.abs(miss[:, 2])], axis=1)
        world.set("walk", WalkCommand, error=error, total_error=walk["total_error"] + error)
        if (due := world.steps % 250 == 0).any():
            pushed = world[due]
            qvel, rng = pushed.robot().qvel.copy(), pushed.rng
            speed, heading = self.push * rng.random(), rng.uniform(0, 2 * np.pi)
            qvel[:, :2] += (speed * [np.cos(heading), np.sin(heading)]).T
            pushed.robot().set(qvel=qvel)
            pushed.set("walk", WalkCommand, command=rng.uniform(*self.commands, size=3))

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        robot, walk, motion = world.robot(), world.get("walk", WalkCommand), world.observe(self.observations[:3])
        feet = np.stack([robot.site(foot).xpos for foot in self.feet], axis=1)
        local = np.einsum("wfi,wij->wfj", feet - robot.qpos[:, None, :3], robot.site(self.imu).xmat)
        # Raibert's rule: a foot lands ahead of its hip by half the way that the hip will go while it stands.
        (sine, cosine), command = self.observe(world).T[:, :, None] * self.halves, walk["command"][:, None]
        hips = command[..., :2] + command[..., 2:] * self.stance[:, ::-1] * (-1, 1)
        aims = self.stance - hips * np.arcsin(cosine)[..., None] / (2 * np.pi * self.cadence)
        rise = self.sole + self.lift * np.maximum(sine, 0.0)
        return {
            "velocity": 2.5 * np.exp(-2.5 * walk["error"][:, 0]),
            "turn": 1.2 * np.exp(-2.0 * walk["error"][:, 1]),
            "stride": 2.0 * np.exp(-12 * np.linalg.norm(local[..., :2] - aims, axis=2)).mean(axis=1),
            "tuck": 2.0 * np.exp(-15 * np.abs(local[..., 2] + self.standing - rise)).mean(axis=1),
            "clearance": 1.5 * np.exp(-20 * np.abs(self.over_ground(feet) - rise)).mean(axis=1),
            "tilt": -5.0 * (motion[:, 6] ** 2 + motion[:, 7] ** 2),
            "sway": -0.5 * motion[:, 2] ** 2 - 0.02 * (motion[:, 3] ** 2 + motion[:, 4] ** 2),
            "jerk": -0.1 * np.square(world.action - world.previous_action).sum(axis=1),
        }

    def terminated(self, world: keel.TaskWorld) -> np.ndarray:
        tipped = world.observe(self.observations[2])[:, 2] > -0.5  # by 60 degrees
        return tipped | (self.over_ground(world.robot().qpos[:, :3]) < self.fallen)

    def success(self, world: keel.TaskWorld) -> np.ndarray:
        close = world.get("walk", WalkCommand)["total_error"] / np.maximum(world.steps, 1)[:, None] < self.tolerances
        return (world.steps >= self.max_steps) & ~self.terminated(world) & close.all(axis=1)

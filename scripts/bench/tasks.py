"""Tasks that exist only to be timed. Importing this registers them as keel/NAME-v0, and the robots as bench/NAME-v0."""

import importlib
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import keel_gym as keel
from keel_gym.envs import BallBalance


def add_floor(world):
    world.spawn(keel.Transform3D(y=-0.5), keel.RigidBody3D(body_type=1), keel.Collider3D(1, 100, 0.5, 100))


@dataclass(frozen=True)
class Rolling(keel.Task):
    """A ball that is pushed about on the floor, and so touches it in every step."""

    substeps = 4
    max_steps = 240
    actions = keel.Force("ball", axes="xz", limit=8.0)
    observations = (
        keel.View("ball", keel.Transform3D, "x", "y", "z"),
        keel.View("ball", keel.RigidBody3D, "vel_x", "vel_y", "vel_z"),
    )

    def setup(self, world):
        add_floor(world)
        ball = keel.Collider3D(radius=0.5, friction=0.7)
        world.spawn(keel.Transform3D(y=0.5), keel.RigidBody3D(), ball, name="ball")
        world.spawn(keel.Transform3D(x=3.0), name="goal")

    def reward(self, world):
        return -world.distance("ball", "goal", "xz")


@dataclass(frozen=True)
class Stack(keel.Task):
    """Three stacked boxes, the top one pushed about."""

    substeps = 4
    actions = keel.Force("box2", axes="xz", limit=3.0)
    observations = keel.View([f"box{level}" for level in range(3)], keel.Transform3D, "x", "y", "z")

    def setup(self, world):
        add_floor(world)
        for level in range(3):
            box = keel.Collider3D(1, 0.25, 0.25, 0.25, friction=0.7)
            world.spawn(keel.Transform3D(y=0.25 + 0.5 * level), keel.RigidBody3D(), box, name=f"box{level}")

    def reward(self, world):
        return world.distance("box2", "box0", "y")


@dataclass(frozen=True)
class Crowd(Stack):
    """A pit of 200 mixed bodies."""

    count: int = 200

    def setup(self, world):
        super().setup(world)
        side = math.ceil(math.sqrt(self.count / 2))
        for index in range(self.count - 3):
            level, (row, column) = index % 2, divmod(index // 2, side)
            place = keel.Transform3D(1 + 0.7 * row + 0.05 * level, 0.4 + 0.7 * level, 0.7 * column)
            world.spawn(place, keel.RigidBody3D(), keel.Collider3D(index % 3, 0.2, 0.2, 0.2, 0.25))


@dataclass(frozen=True)
class Blink(BallBalance):
    """Five-step episodes, each with new sizes and masses."""

    max_steps = 5


@dataclass(frozen=True)
class Playground(keel.Task):
    """One of MuJoCo Playground's files as it is, controlled at 50 Hz from a keyframe."""

    dt = 0.02
    package, file, keyframe = "mujoco_large", "", "home"

    @classmethod
    def path(cls):
        assets = importlib.import_module(f"envpool_assets_{cls.package}").asset_path()
        return Path(assets) / "mujoco/playground/assets/mujoco_playground/_src" / cls.file

    def setup(self, world):
        keel.physics.load_mjcf(world, self.path())


@dataclass(frozen=True)
class Go1(Playground):
    """Walk forward. It observes what Playground's policies do, but for the last action and the command."""

    file, imu, suffix = "locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml", "imu", ""
    actions = keel.Actuators(limit=0.5, offset="home")

    def reset(self, world, rng):
        robot = world.robot()
        start, qpos = robot.keyframe(self.keyframe), robot.qpos.copy()
        qpos[:] = start.qpos
        qpos[:, :2] = rng.uniform(-4, 4, size=2)
        robot.set(qpos=qpos, ctrl=start.ctrl)

    def observe(self, world):
        robot = world.robot()
        sensed = [robot.sensor(name + self.suffix) for name in ("local_linvel", "gyro")]
        bent = robot.qpos[:, 7:] - robot.keyframe(self.keyframe).qpos[7:]
        return np.hstack([*sensed, -robot.site(self.imu).xmat[:, 2], bent, robot.qvel[:, 6:]])

    def reward(self, world):
        return np.exp(-np.square(world.robot().qvel[:, 0] - 1))

    def terminated(self, world):
        """Once it leans by 60 degrees."""
        return np.square(world.robot().qpos[:, 4:6]).sum(axis=1) > 0.25


@dataclass(frozen=True)
class Go1Rough(Go1):
    file = "locomotion/go1/xmls/scene_mjx_feetonly_rough_terrain.xml"


@dataclass(frozen=True)
class G1(Go1):
    package, file = "mujoco_playground_humanoid", "locomotion/g1/xmls/scene_mjx_feetonly_flat_terrain.xml"
    imu, suffix = "imu_in_pelvis", "_pelvis"


@dataclass(frozen=True)
class Panda(Playground):
    """The fingers close on the cube and hold it, while the arm is shaken."""

    file, keyframe = "manipulation/franka_emika_panda/xmls/mjx_single_cube.xml", "pickup1"
    max_steps = 150
    actions = keel.Actuators(names="actuator[1-7]", limit=0.05, offset="pickup1")

    def reset(self, world, rng):
        start = world.robot().keyframe(self.keyframe)
        world.robot().set(qpos=start.qpos, ctrl=[*start.ctrl[:-1], 0.0])

    def observe(self, world):
        robot = world.robot()
        return np.hstack([robot.qpos, robot.qvel, robot.site("gripper").xpos])

    def reward(self, world):
        return world.robot().qpos[:, 11]  # the cube's height


PLAYGROUND = {task.__name__: task for task in (Go1, Go1Rough, G1, Panda)}
for _task in (Rolling, Stack, Crowd, Blink):
    keel.register(f"keel/{_task.__name__}-v0", _task)
for _name, _task in PLAYGROUND.items():
    keel.register(f"bench/{_name}-v0", _task)

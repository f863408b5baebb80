"""What the five share: each is paid for speed along X, and charged for its controls."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np

import keel_gym as keel

Bounds = tuple[float, float]


@keel.component
class Stride:
    """The last step: where it began, and what it came to."""

    x: float = 0.0
    y: float = 0.0
    x_velocity: float = 0.0
    y_velocity: float = 0.0
    forward: float = 0.0
    ctrl: float = 0.0
    contact: float = 0.0
    survive: float = 0.0
    healthy: float = 1.0
    rest_height: float = 0.0


def stride_of(world: keel.TaskWorld) -> np.ndarray:
    """A view, which can be written where every world is selected."""
    [(rows,)] = world.query(Stride)
    return rows[:, 0]


def columns(name: str, first: int = 0, bounds: Bounds | None = None) -> keel.Computed:
    """An observation of one of the robot's arrays, from some entry on, and perhaps clipped."""

    def read(world: keel.TaskWorld) -> np.ndarray:
        values = getattr(world.robot(), name)
        return flat((clipped(values, bounds) if bounds else values)[:, first:])

    read.__name__ = name
    return keel.Computed(read, bounds=(-math.inf, math.inf))


def flat(values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 2 else values.reshape(len(values), values.shape[1] * values.shape[2])


def clipped(values: np.ndarray, bounds: Bounds) -> np.ndarray:
    return np.minimum(np.maximum(values, bounds[0]), bounds[1])


def within(values: np.ndarray, bounds: Bounds) -> np.ndarray:
    return (values > bounds[0]) & (values < bounds[1])


def sum_of_squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("wi,wi->w", flat(values), flat(values))


@dataclass(frozen=True)
class Runner(keel.Task):
    xml_file: str = ""  # among Gymnasium's own, unless it starts with ".", "/" or "~"
    frame_skip: int = 5  # type: ignore[misc]
    default_camera_config: Mapping[str, Any] | None = None  # its distance, lookat, azimuth and elevation are used
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 0.1
    reset_noise_scale: float = 0.1
    exclude_current_positions_from_observation: bool = True

    engine = "simd"
    single_tick = True
    max_steps = 1000
    observation_dtype = np.float64
    actions = keel.Actuators(raw=True)

    axes: ClassVar[str] = "x"  # along which it is free to go anywhere
    terms: ClassVar[tuple[str, ...]] = ("forward", "ctrl", "survive")
    normal_velocity_noise: ClassVar[bool] = False
    observed_velocities: ClassVar[Bounds | None] = None
    view: ClassVar[dict[str, Any]] = {}

    @property
    def camera(self) -> keel.Camera3D:
        view: dict[str, Any] = {"distance": 4.0, "lookat": (0.0, 0.0, 1.0), "azimuth": 90.0, "elevation": -15.0}
        view.update(self.view, **self.default_camera_config or {})
        (x, y, z), turn, tilt = view["lookat"], math.radians(view["azimuth"]), math.radians(view["elevation"])
        back, up = view["distance"] * math.cos(tilt), -view["distance"] * math.sin(tilt)
        eye = x - back * math.cos(turn), z + up, back * math.sin(turn) - y
        return keel.Camera3D(eye, (x, z, -y), follow=vars(self).get("torso"))

    @property
    def observations(self) -> list[keel.Computed]:
        skipped = len(self.axes) if self.exclude_current_positions_from_observation else 0
        return [columns("qpos", skipped), columns("qvel", bounds=self.observed_velocities), *self.more_observations()]

    def more_observations(self) -> list[keel.Computed]:
        return []

    def setup(self, world: keel.TaskWorld) -> None:
        own = str(self.xml_file).startswith((".", "~"))
        folder = Path() if own else Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
        first_body = keel.physics.load_mjcf(world, folder / Path(self.xml_file).expanduser())[1]
        vars(self)["torso"] = world.store.name_of[first_body]  # for the camera, whatever the file calls it
        world.spawn(Stride(), name="stride")

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        robot, scale = world.robot(), self.reset_noise_scale
        qvel = rng.normal(0.0, scale, robot.nv) if self.normal_velocity_noise else rng.uniform(-scale, scale, robot.nv)
        robot.set(qpos=robot.qpos + rng.uniform(-scale, scale, robot.nq), qvel=qvel)

    def place(self, robot: Any, qpos: np.ndarray | None = None) -> np.ndarray:
        """Its columns start with the x, and perhaps the y, whose rates count."""
        return robot.qpos if qpos is None else qpos

    def judge(self, robot: Any, qpos: np.ndarray, stride: np.ndarray) -> None:
        """Fill the fields that are the task's own."""

    def act(self, world: keel.TaskWorld, action: np.ndarray) -> None:
        stride, place = stride_of(world), self.place(world.robot())
        stride["ctrl"] = -self.ctrl_cost_weight * sum_of_squares(action)
        for column, axis in enumerate(self.axes):
            stride[axis] = place[:, column]

    def update(self, world: keel.TaskWorld) -> None:
        robot, stride = world.robot(), stride_of(world)
        qpos = robot.qpos
        place = self.place(robot, qpos)
        for column, axis in enumerate(self.axes):
            stride[f"{axis}_velocity"] = (place[:, column] - stride[axis]) / (self.frame_skip * self.dt)
        stride["forward"] = self.forward_reward_weight * stride["x_velocity"]
        self.judge(robot, qpos, stride)

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        stride = stride_of(world)
        return {term: stride[term] for term in self.terms}

    def info(self, world: keel.TaskWorld) -> dict[str, Any]:
        stride, qpos = stride_of(world), world.robot().qpos
        info = {"x_position": qpos[:, 0], "x_velocity": stride["x_velocity"], **self.more_info(qpos, stride)}
        return info | {f"reward_{term}": stride[term] for term in self.terms}

    def more_info(self, qpos: np.ndarray, stride: np.ndarray) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class Faller(Runner):
    """A runner that is also paid to stay healthy."""

    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True
    healthy_z_range: Bounds = (0.0, math.inf)

    axes = "xy"

    def healthy(self, robot: Any, qpos: np.ndarray) -> np.ndarray:
        return within(qpos[:, 2], self.healthy_z_range)

    def judge(self, robot: Any, qpos: np.ndarray, stride: np.ndarray) -> None:
        stride["healthy"] = self.healthy(robot, qpos)
        stride["survive"] = self.healthy_reward * stride["healthy"]

    def terminated(self, world: keel.TaskWorld) -> Any:
        return stride_of(world)["healthy"] == 0.0 if self.terminate_when_unhealthy else False

    def more_info(self, qpos: np.ndarray, stride: np.ndarray) -> dict[str, Any]:
        distance = np.hypot(qpos[:, 0], qpos[:, 1])
        return {"y_position": qpos[:, 1], "distance_from_origin": distance, "y_velocity": stride["y_velocity"]}

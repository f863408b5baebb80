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
    fell: bool = False
    rest_height: float = 0.0


def within(values: np.ndarray, bounds: Bounds) -> np.ndarray:
    return (values > bounds[0]) & (values < bounds[1])


def sum_of_squares(values: np.ndarray) -> np.ndarray:
    rows = values.reshape(len(values), math.prod(values.shape[1:]))
    return np.einsum("wi,wi->w", rows, rows)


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
    observations = keel.Computed("state", bounds=(-math.inf, math.inf))

    terms: ClassVar[tuple[str, ...]] = ("forward", "ctrl", "survive")
    normal_velocity_noise: ClassVar[bool] = False
    view: ClassVar[dict[str, Any]] = {}

    @property
    def camera(self) -> keel.Camera3D:
        view: dict[str, Any] = {"distance": 4.0, "lookat": (0.0, 0.0, 1.0), "azimuth": 90.0, "elevation": -15.0}
        view.update(self.view, **self.default_camera_config or {})
        (x, y, z), turn, tilt = view["lookat"], math.radians(view["azimuth"]), math.radians(view["elevation"])
        back, up = view["distance"] * math.cos(tilt), -view["distance"] * math.sin(tilt)
        eye = x - back * math.cos(turn), z + up, back * math.sin(turn) - y
        return keel.Camera3D(eye, (x, z, -y), follow="robot/torso")

    def setup(self, world: keel.TaskWorld) -> None:
        own = str(self.xml_file).startswith((".", "~"))
        folder = Path() if own else Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
        keel.physics.load_mjcf(world, folder / Path(self.xml_file).expanduser())
        world.spawn(Stride(), name="stride")

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        robot, scale = world.robot("robot"), self.reset_noise_scale
        qpos, dofs = robot.qpos, robot.qvel.shape[1]
        qvel = rng.normal(0.0, scale, dofs) if self.normal_velocity_noise else rng.uniform(-scale, scale, dofs)
        robot.set(qpos=qpos + rng.uniform(-scale, scale, qpos.shape[1]), qvel=qvel)

    def place(self, robot: Any) -> dict[str, np.ndarray]:
        """The x, and perhaps the y, whose rates count."""
        return {"x": robot.qpos[:, 0]}

    def judge(self, robot: Any) -> dict[str, Any]:
        """The fields of `Stride` that are the task's own."""
        return {}

    def act(self, world: keel.TaskWorld, action: np.ndarray) -> None:
        world.set(
            "stride", Stride, ctrl=-self.ctrl_cost_weight * sum_of_squares(action), **self.place(world.robot("robot"))
        )

    def update(self, world: keel.TaskWorld) -> None:
        robot, before, seconds = world.robot("robot"), world.get("stride", Stride), self.frame_skip * self.dt
        rates = {f"{axis}_velocity": (now - before[axis]) / seconds for axis, now in self.place(robot).items()}
        forward = self.forward_reward_weight * rates["x_velocity"]
        world.set("stride", Stride, forward=forward, **rates, **self.judge(robot))

    def reward(self, world: keel.TaskWorld) -> dict[str, Any]:
        stride = world.get("stride", Stride)
        return {term: stride[term] for term in self.terms}

    def info(self, world: keel.TaskWorld) -> dict[str, Any]:
        stride, qpos = world.get("stride", Stride), world.robot("robot").qpos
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

    def healthy(self, robot: Any) -> np.ndarray:
        return within(robot.qpos[:, 2], self.healthy_z_range)

    def judge(self, robot: Any) -> dict[str, Any]:
        healthy = self.healthy(robot)
        return {"survive": healthy * float(self.healthy_reward), "fell": ~healthy}

    def terminated(self, world: keel.TaskWorld) -> Any:
        return world.get("stride", Stride)["fell"] if self.terminate_when_unhealthy else False

    def more_info(self, qpos: np.ndarray, stride: np.ndarray) -> dict[str, Any]:
        distance = np.hypot(qpos[:, 0], qpos[:, 1])
        return {"y_position": qpos[:, 1], "distance_from_origin": distance, "y_velocity": stride["y_velocity"]}

"""Observation terms for robots: what a body senses of its own motion and of the ground."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keel_gym.errors import TaskError
from keel_gym.task.declarations import label, number
from keel_gym.task.observations import BodyVector, Cell, Observation, Sensor, entities_of

if TYPE_CHECKING:
    from keel_gym.task.world import TaskWorld

_VELOCITY, _ANGULAR_VELOCITY, _DOWN = 0, 3, 6


def _along_own_axes(world: "TaskWorld", entity: str, first: int, title: str, factor: float) -> Sensor:
    slot, dimension = world.physics.queries.slot(entity, body=True), world.physics.dimension
    axes = "z" if first == _ANGULAR_VELOCITY and dimension.planar else dimension.axes
    cells = [Cell(BodyVector(slot, first + "xyz".index(axis)), factor=factor) for axis in axes]
    return Sensor([f"{label(world.store, entity)}.{title}_{axis}@local" for axis in axes], cells)


@dataclass(frozen=True)
class ProjectedGravity(Observation):
    """Which way is down, as a unit vector along a body's own axes. Without gravity it is zero."""

    entity: str

    def bind(self, world: "TaskWorld") -> Sensor:
        return _along_own_axes(world, self.entity, _DOWN, "down", 1.0)._replace(bounds=(-1.0, 1.0))


@dataclass(frozen=True)
class LocalVelocity(Observation):
    """The velocity of a body's centre of mass along its own axes, times `scale`."""

    entity: str
    scale: float | str = 1.0

    def bind(self, world: "TaskWorld") -> Sensor:
        return _along_own_axes(world, self.entity, _VELOCITY, "vel", number(world.task, self.scale, "scale"))


@dataclass(frozen=True)
class LocalAngularVelocity(LocalVelocity):
    """A body's angular velocity about its own axes, as a gyroscope reads it, times `scale`."""

    def bind(self, world: "TaskWorld") -> Sensor:
        return _along_own_axes(
            world, self.entity, _ANGULAR_VELOCITY, "ang_vel", number(world.task, self.scale, "scale")
        )


@dataclass(frozen=True)
class AirTime(Observation):
    """`world.air_time(feet, ground)`, with a column for each foot."""

    feet: Any
    ground: Any = None

    def bind(self, world: "TaskWorld") -> Sensor:
        feet = entities_of(world, self.feet, world.physics.queries.physical)
        world.air_time(feet, self.ground)
        names = [f"{label(world.store, foot)}.air_time" for foot in feet]
        return Sensor(names, read=lambda each: each.air_time(feet, self.ground))


@dataclass(frozen=True)
class HeightScan(Observation):
    """A body's height over the ground, less `offset`, at a level grid of points that turns with its heading.

    `size` is the grid's length along the body's X axis and its width, and `points` counts along each. It is centred
    `ahead` of the body. Columns run across first, from the body's left (-Z when it faces +X). The ground is as
    `physics.height_scan` has it.
    """

    entity: str
    size: tuple[float, float] = (1.0, 0.6)
    points: tuple[int, int] = (6, 4)
    ahead: float = 0.0
    offset: float = 0.0
    reach: float = 1.0
    sees: Any = None

    def bind(self, world: "TaskWorld") -> Sensor:
        if world.physics.dimension.planar:
            raise TaskError("HeightScan is for 3D tasks; in 2D, use a Lidar that points down")
        if len(self.size) != 2 or len(self.points) != 2 or min(self.points) < 1 or not 0 <= min(self.size) < math.inf:
            raise TaskError("HeightScan needs a size of two lengths, and a count of at least 1 point along each")
        along, across = (
            np.linspace(-0.5, 0.5, count) * side * (count > 1) for side, count in zip(self.size, self.points)
        )
        grid = np.array([(x + self.ahead, z) for x in along for z in across])
        sees = None if self.sees is None else entities_of(world, self.sees, world.physics.queries.physical)
        names = [f"{label(world.store, self.entity)}.height[{index}]" for index in range(len(grid))]
        return Sensor(
            names, read=lambda each: each.physics.height_scan(self.entity, grid, self.reach, sees) - self.offset
        )

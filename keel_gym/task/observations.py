"""Declared observations. Each term gives named columns, for all worlds at once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from keel_gym.components import RobotLink
from keel_gym.ecs import Pooled
from keel_gym.ecs.component import schema_of
from keel_gym.ecs.storage import Column
from keel_gym.errors import TaskError
from keel_gym.task.declarations import as_tuple, joints_of, label, number

if TYPE_CHECKING:
    from keel_gym.task.world import TaskWorld


class Field(NamedTuple):
    """One field of one entity, over all worlds."""

    column: Column
    row: int
    name: str
    element: int = 0  # of an array field


class BodyVector(NamedTuple):
    """One of nine numbers along a body's own axes: its velocity, its angular velocity, and which way is down."""

    slot: int
    number: int


class Cell(NamedTuple):
    """A column that compiled code reads by itself: (value - origin) * factor, or 0 where `alive` is false."""

    value: Field | BodyVector
    origin: Field | None = None
    alive: Field | None = None
    factor: float = 1.0


class Sensor(NamedTuple):
    """A term bound to a world: cells, or a function of the selected worlds."""

    names: list[str]
    cells: Sequence[Cell] = ()
    read: Callable[["TaskWorld"], np.ndarray] | None = None
    bounds: tuple[Any, Any] | None = None
    noise: tuple[float, float] = (0.0, 0.0)  # a normal deviation, and an even half-width


class Observation(ABC):
    """The base of all terms."""

    @abstractmethod
    def bind(self, world: "TaskWorld") -> Sensor:
        """Called once as the env is built: find the term's entities, and return its names and its reader."""

    def sensors(self, world: "TaskWorld", noisy: bool) -> list[Sensor]:
        """A term that holds others overrides this."""
        return [self.bind(world)]


def sensors_of(world: "TaskWorld", terms: Any, noisy: bool) -> list[Sensor]:
    return [each for term in as_tuple(terms, Observation, "observations") for each in term.sensors(world, noisy)]


class Query:
    """As a target: every entity that matches these query terms, in the order that they were spawned."""

    def __init__(self, *terms: Any) -> None:
        self.terms = terms


def entities_of(world: "TaskWorld", target: Any, cls: Any) -> tuple[int, ...]:
    if not isinstance(target, Query):
        return world.store.entities(target, cls)
    found = tuple(sorted(world.query(*target.terms).entities()))
    if not found:
        raise TaskError(f"Query{target.terms} matches no entity")
    return found


def _field(world: "TaskWorld", entity: Any, cls: type, name: str, element: int = 0) -> Field:
    return Field(*world.store.place_of(entity, cls), name, element)


class View(Observation):
    """Fields of a component, for an entity, several, a pattern, a pool or a `Query`. A pool's members add an `alive`
    column, and read 0 while dead.

    `relative_to` subtracts another entity's fields; `local` then turns a whole vector into that entity's frame, or
    into the target's own.
    """

    def __init__(
        self,
        target: Any,
        component: type,
        *fields: str,
        relative_to: Any = None,
        local: bool = False,
        scale: float | str = 1.0,
    ) -> None:
        schema = schema_of(component)
        schema.check_names(fields)
        self.target, self.component, self.fields = target, component, fields or schema.names
        self.relative_to, self.local, self.scale = relative_to, local, scale

    def bind(self, world: "TaskWorld") -> Sensor:
        cls, factor = self.component, number(world.task, self.scale, "View's scale")
        cells: list[Cell] = []
        names, starts = [], []
        suffix = "" if self.relative_to is None else f"-{self.relative_to}"
        for entity in entities_of(world, self.target, cls):
            pooled = world.has_component(entity, Pooled)
            alive = _field(world, entity, Pooled, "alive") if pooled else None
            starts.append((entity, len(cells)))
            for field in self.fields:
                shape = schema_of(cls).arrays.get(field, np.dtype(float)).shape
                for element, index in enumerate(np.ndindex(shape)):
                    value = _field(world, entity, cls, field, element)
                    origin = None if self.relative_to is None else _field(world, self.relative_to, cls, field, element)
                    cells.append(Cell(value, origin, alive, factor))
                    which = str(list(index)) if index else ""
                    names.append(f"{label(world.store, entity)}.{field}{which}{suffix}{'@local' * self.local}")
            if alive is not None:
                cells.append(Cell(alive))
                names.append(f"{label(world.store, entity)}.alive")
        if not self.local:
            return Sensor(names, cells)
        axes = world.physics.dimension.axes
        if "".join(field[-1] for field in self.fields) != axes or "rot" in self.fields[0]:
            raise TaskError(f"View(local=True) turns a whole vector; give its {len(axes)} fields in order")
        gather = world.gatherer(cells, range(len(cells)))

        def read(selected: "TaskWorld") -> np.ndarray:
            values = np.empty((selected.num_worlds, len(cells)))
            gather(len(values), selected.indices, values)
            for entity, start in starts:
                vector = values[:, start : start + len(axes)]
                vector[...] = selected.into_frame(self.relative_to or entity, vector)
            return values

        return Sensor(names, read=read)


@dataclass(frozen=True)
class Orientation(Observation):
    """A quaternion (x, y, z, w) with w >= 0; in 2D, the rotation's cosine and sine."""

    entity: str
    relative_to: str | None = None

    def bind(self, world: "TaskWorld") -> Sensor:
        planar = world.physics.dimension.planar

        def read(selected: "TaskWorld") -> np.ndarray:
            x, y, z, w = selected.rotation(self.entity, self.relative_to)
            values = np.stack((w * w - z * z, 2 * w * z), 1) if planar else np.stack((x, y, z, w), 1)
            return np.clip(values if planar else values * np.where(w < 0, -1.0, 1.0)[:, None], -1.0, 1.0)

        parts = ("cos", "sin") if planar else ("qx", "qy", "qz", "qw")
        suffix = "" if self.relative_to is None else f"-{self.relative_to}"
        return Sensor([f"{self.entity}.{part}{suffix}" for part in parts], read=read, bounds=(-1.0, 1.0))


class JointState(Observation):
    """Each joint's position and velocity: radians and rad/s for a hinge, lengths and speeds for a slider.

    Joints are given by name. A pattern stands for the hinges and sliders that it matches.
    """

    def __init__(self, *joints: str) -> None:
        self.joints = joints

    def bind(self, world: "TaskWorld") -> Sensor:
        return View(joints_of(world, self.joints), world.physics.dimension.joint, "position", "velocity").bind(world)


@dataclass(frozen=True)
class Contact(Observation):
    """1 if `a` touched `b`, or anything, during the step. Several entities give a column each."""

    a: Any
    b: Any = None

    def bind(self, world: "TaskWorld") -> Sensor:
        firsts = entities_of(world, self.a, world.physics.queries.physical)
        seconds = None if self.b is None else entities_of(world, self.b, world.physics.queries.physical)
        others = [label(world.store, each) for each in seconds] if seconds else ["anything"]
        names = [f"{label(world.store, first)}.touched.{other}" for first in firsts for other in others]
        world.physics.queries.refuse_the_impossible(self.a if isinstance(self.a, str) else firsts, seconds)
        return Sensor(names, read=lambda each: each.touched(firsts, seconds).reshape(-1, len(names)), bounds=(0.0, 1.0))


@dataclass(frozen=True)
class Lidar(Observation):
    """A fan of rays that turns with a body. Each gives its distance as a share of `range`, or 1 for no hit.

    The fan is centred on the angle `heading` from the body's X axis, in the XY plane in 2D and the XZ plane in 3D,
    where each of `pitches` adds a ring; on a robot's link, whose up is Z, that is its XY plane. It sees solid shapes,
    or whatever `sees` names.
    """

    entity: str
    rays: int = 16
    range: float | str = 1.0
    fov: float = 2 * math.pi
    heading: float = 0.0
    pitches: tuple[float, ...] = (0.0,)
    sees: Any = None
    turning: bool = True

    def _vectors(self, world: "TaskWorld") -> np.ndarray:
        """Each ray from its start to its end, in the body's frame if it is `turning`."""
        reach, planar = number(world.task, self.range, "Lidar's range"), world.physics.dimension.planar
        if self.rays < 1 or reach <= 0 or not 0 <= self.fov <= 2 * math.pi or (planar and self.pitches != (0.0,)):
            raise TaskError("Lidar needs rays >= 1, range > 0 and fov from 0 to 2 pi; pitches are for 3D")
        if self.fov == 2 * math.pi or self.rays == 1:
            angles = self.heading + np.arange(self.rays) * (2 * math.pi / self.rays)
        else:
            angles = self.heading + np.linspace(-self.fov / 2, self.fov / 2, self.rays)
        vectors = [
            (math.cos(angle), math.sin(angle))
            if planar
            else (math.cos(angle) * math.cos(pitch), math.sin(pitch), -math.sin(angle) * math.cos(pitch))
            for pitch in self.pitches
            for angle in angles
        ]
        rays = reach * np.array(vectors)
        if self.turning and not planar and world.has_component(self.entity, RobotLink):  # whose own up is Z
            rays = rays[:, [0, 2, 1]] * (1.0, -1.0, 1.0)
        return rays

    def bind(self, world: "TaskWorld") -> Sensor:
        rays = self._vectors(world)
        sees = None if self.sees is None else entities_of(world, self.sees, world.physics.queries.physical)
        kind = f"lidar_{self.sees}" if isinstance(self.sees, str) else "lidar"
        names = [f"{self.entity}.{kind}[{index}]" for index in range(len(rays))]
        return Sensor(names, read=lambda each: each.physics.lidar(self.entity, rays, sees, self.turning), bounds=(0, 1))


@dataclass(frozen=True)
class Computed(Observation):
    """Columns from a function of the world, or from the task's method by that name.

    It returns an array with the world axis first. `names` labels the columns, and `bounds`, (low, high), is their
    space.
    """

    function: str | Callable[["TaskWorld"], Any]
    names: Sequence[str] | None = None
    bounds: tuple[float, float] | None = None

    def bind(self, world: "TaskWorld") -> Sensor:
        function = getattr(world.task, self.function) if isinstance(self.function, str) else self.function
        title = self.function if isinstance(self.function, str) else getattr(function, "__name__", "computed")
        with world.fields.building(noting=False):  # it will be called anew, and so sees any change
            sample = np.asarray(world.fields.call(function, world))
        width = len(self.names) if self.names else sample.shape[-1] if sample.ndim > 1 else 1

        def read(selected: "TaskWorld") -> np.ndarray:
            values, count = np.asarray(world.fields.call(function, selected)), selected.num_worlds
            if values.dtype.kind not in "biuf" or values.shape not in (
                (count, width),
                (count,) if width == 1 else None,
            ):
                raise TaskError(
                    f"{type(world.task).__name__}.{title} must return numbers of shape (worlds, columns), here "
                    f"{(count, width)}, not {values.dtype} of shape {values.shape}"
                )
            return values.reshape(count, width)

        names = list(self.names or (f"{title}[{index}]" for index in range(width)))
        return Sensor(names, read=read, bounds=self.bounds)


@dataclass(frozen=True)
class Image:
    """A picture from a camera, or the task's: a whole observation, or one key of a Dict.

    "pixels" are RGB bytes. In 3D, "depth" is the distance along the view, and "segmentation" the entity's id or 0.
    """

    KINDS: ClassVar[tuple[str, ...]] = ("pixels", "depth", "segmentation")

    kind: str = "pixels"
    camera: Any = None

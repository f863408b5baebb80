"""Gathering declared observations into arrays."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import BOOL, FLOAT64, kind_of, load, read_number
from keel_gym.compiled.vectors import unit, unrotate, vec
from keel_gym.engines.protocol import record
from keel_gym.errors import TaskError
from keel_gym.physics.sync.columns import Sync
from keel_gym.physics.sync.poses import entity_pose
from keel_gym.physics.sync.rows import POSE, pose_field
from keel_gym.task.observations import BodyVector, Cell, Field, sensors_of

_FIELD = record(address=np.int64, stride=np.int64, kind=np.int64, slot=np.int64)
_CELL = record(value=_FIELD, origin=_FIELD, alive=_FIELD, column=np.int64, factor=1)
Bodies = tuple[Array, Array, Array]  # motion, frames and gravity
_IN_FRAME = POSE + 6  # as a kind, plus a `BodyVector`'s index
_RUN = 64  # worlds gathered together, so that their rows stay in the cache from one cell to the next
BOUND = float(np.finfo(np.float32).max)  # Gymnasium warns of infinite bounds


@routine
def _read(field: Record, bodies: Bodies, world: int) -> float:
    address = field.address + world * field.stride
    if field.kind < POSE:
        return read_number(address, field.kind)
    motion, frame, index = bodies[0][world, field.slot], bodies[1][world, field.slot], field.kind - _IN_FRAME
    if index < 0:
        return pose_field(motion, frame, address, field.kind - POSE)
    vector = (
        vec(motion.velocity)
        if index < 3
        else vec(motion.angular_velocity)
        if index < 6
        else unit(vec(bodies[2][world]))
    )
    value = unrotate(entity_pose(motion, frame)[1], vector)[index % 3]
    return value if index < 6 else min(max(value, -1.0), 1.0)


@inline
def _value(cell: Record, bodies: Bodies, world: int) -> float:
    value, origin = cell.value, cell.origin
    if value.kind == FLOAT64 and origin.kind == FLOAT64:
        number = load(value.address + world * value.stride, np.float64)
        return number - load(origin.address + world * origin.stride, np.float64) if origin.address else number
    return _read(value, bodies, world) - (_read(origin, bodies, world) if origin.address else 0.0)


@job
def _gather(cells: Array, bodies: Bodies, worlds: Array, out: Array, thread: int, start: int, stop: int) -> int:
    """Returns whether any value is out of bounds."""
    sound = True
    for first in range(start, stop, _RUN):
        for cell in cells:
            run, column, factor = worlds[first : min(first + _RUN, stop)], out[first:, cell.column], cell.factor
            address, stride, alive = cell.value.address, cell.value.stride, cell.alive
            if cell.value.kind == FLOAT64 and not alive.address and not cell.origin.address:
                for index in range(len(run)):
                    value = column[index] = load(address + run[index] * stride, np.float64) * factor
                    sound &= abs(value) <= BOUND
                continue
            for index in range(len(run)):
                value = _value(cell, bodies, run[index]) * factor
                if alive.address and not read_number(alive.address + run[index] * alive.stride, BOOL):
                    value = 0.0
                sound &= abs(value) <= BOUND
                column[index] = value
    return int(not sound)


@job
def _any_outside(low: Array, high: Array, out: Array, thread: int, start: int, stop: int) -> int:
    inside = True
    for index in range(start, stop):
        for column in range(len(low)):
            inside &= (low[column] <= out[index, column]) & (out[index, column] <= high[column])
    return int(not inside)


@job
def _measure(cells: Array, bodies: Bodies, worlds: Array, lengths: Array, thread: int, start: int, stop: int) -> int:
    for index in range(start, stop):
        total = 0.0
        for number in range(len(cells)):
            total += _value(cells[number], bodies, worlds[index]) ** 2
        lengths[index] = math.sqrt(total)
    return 0


def _locate(field: Field | BodyVector | None) -> tuple[int, int, int, int]:
    if field is None:
        return 0, 0, FLOAT64, 0
    if isinstance(field, BodyVector):
        return 0, 0, _IN_FRAME + field.number, field.slot
    address, stride, kind, slot = field.column.locate(field.name, field.row)
    held = field.column.fields[field.name].dtype
    return address + field.element * held.itemsize, stride, kind_of(held) if kind is None else kind, slot


def _over_cells(work: Any, sync: Sync, cells: Sequence[Cell], columns: Iterable[int]) -> Callable[..., int]:
    """A job that follows its cells whenever their memory moves."""
    store, listed = sync.store, list(zip(cells, columns))
    bound: Any = None
    placement = -1

    def run(count: int, worlds: np.ndarray, out: np.ndarray) -> int:
        nonlocal bound, placement
        if placement != store.placement:
            table = np.array([(*map(_locate, cell[:3]), column, cell.factor) for cell, column in listed], _CELL)
            bodies = sync.tables.motion, sync.layout.frames, sync.tables.gravity
            bound, placement = sync.threads.bind(work, table, bodies), store.placement
        return bound(count, worlds, out)

    return run


def gatherer(sync: Sync, cells: Sequence[Cell], columns: Iterable[int]) -> Callable[..., int]:
    """A compiled `(count, worlds, out)` that fills some columns of `out`."""
    return _over_cells(_gather, sync, cells, columns)


def ruler(sync: Sync, cells: Sequence[Cell]) -> Callable[..., int]:
    """A compiled `(count, worlds, lengths)` that measures the vector that the cells make."""
    return _over_cells(_measure, sync, cells, range(len(cells)))


class Columns:
    """Terms side by side in one flat array. Unless it is `noisy`, the terms' own noise is left out."""

    def __init__(self, world: Any, terms: Any, dtype: type, noisy: bool = False) -> None:
        self.names: list[str] = []
        self.dtype = dtype
        self._readers = []
        columns: list[int] = []
        cells: list[Cell] = []
        bounds, noise = [], []
        for sensor in sensors_of(world, terms, noisy):
            start = len(self.names)
            noise += [sensor.noise] * len(sensor.names)
            self.names += sensor.names
            bounds += np.broadcast_to(np.transpose(sensor.bounds or (-BOUND, BOUND)), (len(sensor.names), 2)).tolist()
            cells += sensor.cells
            columns += range(start, start + len(sensor.cells))
            if sensor.read:
                self._readers.append((slice(start, len(self.names)), sensor.read))
        if not self.names:
            raise TaskError(f"{type(world.task).__name__} observes nothing; declare observations, or define observe")
        self.low, self.high = np.array(bounds, dtype).T.copy()
        self._any_outside = world.physics.simulation.threads.bind(_any_outside, self.low, self.high)
        self._gather = world.gatherer(cells, columns)
        self._add_noise = world.noise(np.array(noise, float).T.copy()) if np.any(noise) else None

    def read(self, world: Any) -> np.ndarray:
        out: np.ndarray = np.empty((len(world.indices), len(self.names)), self.dtype)
        sound = not self._gather(len(out), world.indices, out)
        if self._readers:
            for columns, read in self._readers:
                out[:, columns] = read(world)
            sound = not self._any_outside(len(out), out)
        if not sound:
            strays = ~((out >= self.low) & (out <= self.high)) & ~world.store.ignored[world.indices, None]
            for row, column in np.argwhere(strays)[:1]:
                raise TaskError(
                    f'the observation "{self.names[column]}" is {out[row, column]} in world {world.indices[row]}; '
                    f"it must be a number from {self.low[column]:.3g} to {self.high[column]:.3g}"
                )
        if self._add_noise:
            self._add_noise(world.indices, out)
            np.clip(out, self.low, self.high, out)
        return out

"""Gathering declared observations into arrays."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from keel_gym.compiled.jit import Array, Record, inline
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import BOOL, FLOAT64, address_of, copy_bytes, kind_of, load, prefetch, read_number
from keel_gym.compiled.threads import Threads
from keel_gym.engines.protocol import record
from keel_gym.errors import TaskError
from keel_gym.task.declarations import as_tuple
from keel_gym.task.observations import Cell, Observation

_CELL = record(
    value=np.int64, value_stride=np.int64, origin=np.int64, origin_stride=np.int64, alive=np.int64,
    alive_stride=np.int64, kind=np.int64, column=np.int64, factor=1,
)  # fmt: skip
_RUN = 64  # worlds gathered together, so that their rows stay in the cache from one cell to the next
BOUND = float(np.finfo(np.float32).max)  # Gymnasium warns of infinite bounds


@inline
def _value(cell: Record, world: int) -> float:
    value = read_number(cell.value + world * cell.value_stride, cell.kind)
    if cell.origin:
        value -= read_number(cell.origin + world * cell.origin_stride, cell.kind)
    return value


@job
def _gather(cells: Array, worlds: Array, out: Array, thread: int, start: int, stop: int) -> int:
    """Returns whether any value is out of bounds."""
    sound = True
    for first in range(start, stop, _RUN):
        for number in range(len(cells)):
            cell, run = cells[number], worlds[first : min(first + _RUN, stop)]
            address, stride, factor, column = cell.value, cell.value_stride, cell.factor, out[first:, cell.column]
            ahead = (worlds[min(first + _RUN, stop - 1)] - run[0]) * stride
            if cell.kind == FLOAT64 and not cell.alive and not cell.origin:
                for index in range(len(run)):
                    prefetch(address + run[index] * stride + ahead, 8)
                    value = column[index] = load(address + run[index] * stride, np.float64) * factor
                    sound &= abs(value) <= BOUND
                continue
            for index in range(len(run)):
                value = _value(cell, run[index]) * factor
                if cell.alive and not read_number(cell.alive + run[index] * cell.alive_stride, BOOL):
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
def _measure(cells: Array, worlds: Array, lengths: Array, thread: int, start: int, stop: int) -> int:
    for index in range(start, stop):
        total = 0.0
        for number in range(len(cells)):
            total += _value(cells[number], worlds[index]) ** 2
        lengths[index] = math.sqrt(total)
    return 0


@job
def _copy_rows(data: Array, worlds: Array, rows: Array, out: Array, thread: int, start: int, stop: int) -> int:
    """`data` and `out` are bytes, by world and row."""
    size = data.shape[2]
    for index in range(start, stop):
        for place in range(len(rows)):
            first = address_of(data) + rows[place] * size
            prefetch(first + worlds[min(index + 8, stop - 1)] * data.strides[0], size)
            copy_bytes(
                address_of(out) + (index * len(rows) + place) * size, first + worlds[index] * data.strides[0], size
            )
    return 0


def row_copier(threads: Threads) -> Callable[[np.ndarray, np.ndarray, Any], np.ndarray]:
    """A `(data, worlds, rows)` that copies one row of a column, or an array of them, from each world."""
    copy = threads.bind(_copy_rows)

    def copy_rows(data: np.ndarray, worlds: np.ndarray, rows: Any) -> np.ndarray:
        listed = np.atleast_1d(rows)
        out = np.empty((len(worlds), len(listed)), data.dtype)
        copy(len(worlds), data[..., None].view(np.uint8), worlds, listed, out[..., None].view(np.uint8))
        return out.reshape(len(worlds), *np.shape(rows))

    return copy_rows


def _table(cells: Sequence[Cell], columns: Iterable[int]) -> np.ndarray:
    """It keeps addresses, which hold because a fixed layout never moves a column."""
    rows = [
        (
            *(part for view in cell[:3] for part in ((0, 0) if view is None else (view.ctypes.data, view.strides[0]))),
            kind_of(cell.value.dtype),
            column,
            cell.factor,
        )
        for cell, column in zip(cells, columns)
    ]
    return np.array(rows, _CELL)


def gatherer(threads: Threads, cells: Sequence[Cell], columns: Iterable[int]) -> Callable[..., int]:
    """A compiled `(count, worlds, out)` that fills some columns of `out`."""
    return threads.bind(_gather, _table(cells, columns))


def ruler(threads: Threads, cells: Sequence[Cell]) -> Callable[..., int]:
    """A compiled `(count, worlds, lengths)` that measures the vector that the cells make."""
    return threads.bind(_measure, _table(cells, range(len(cells))))


class Columns:
    """Terms side by side in one flat array."""

    def __init__(self, world: Any, terms: Any, dtype: type) -> None:
        self.names: list[str] = []
        self.dtype = dtype
        self._readers = []
        columns: list[int] = []
        cells, bounds = [], []
        for term in as_tuple(terms, Observation, "observations"):
            sensor, start = term.bind(world), len(self.names)
            self.names += sensor.names
            bounds += [sensor.bounds or (-BOUND, BOUND)] * len(sensor.names)
            cells += sensor.cells
            columns += range(start, start + len(sensor.cells))
            if sensor.read:
                self._readers.append((slice(start, len(self.names)), sensor.read))
        if not self.names:
            raise TaskError(f"{type(world.task).__name__} observes nothing; declare observations, or define observe")
        self.low, self.high = np.array(bounds, dtype).T.copy()
        self._any_outside = world.physics.simulation.threads.bind(_any_outside, self.low, self.high)
        self._gather = world.gatherer(cells, columns)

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
        return out

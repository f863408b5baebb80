"""Gathering declared observations into arrays."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from keel_gym.compiled.jit import Array, bind, kernel
from keel_gym.compiled.memory import BOOL, kind_of, read_number
from keel_gym.engines.protocol import record
from keel_gym.errors import TaskError
from keel_gym.task.declarations import as_tuple
from keel_gym.task.observations import Cell, Observation

_CELL = record(
    value=np.int64, value_stride=np.int64, origin=np.int64, origin_stride=np.int64, alive=np.int64,
    alive_stride=np.int64, kind=np.int64, column=np.int64, factor=1,
)  # fmt: skip
BOUND = float(np.finfo(np.float32).max)  # Gymnasium warns of infinite bounds


@kernel
def _gather(cells: Array, worlds: Array, out: Array) -> bool:
    """Returns whether every value is within bounds."""
    sound = True
    for index in range(len(worlds)):
        world = worlds[index]
        for number in range(len(cells)):
            cell = cells[number]
            value = read_number(cell.value + world * cell.value_stride, cell.kind)
            if cell.origin:
                value -= read_number(cell.origin + world * cell.origin_stride, cell.kind)
            if cell.alive and not read_number(cell.alive + world * cell.alive_stride, BOOL):
                value = 0.0
            value *= cell.factor
            sound &= abs(value) <= BOUND
            out[index, cell.column] = value
    return sound


def gatherer(cells: Sequence[Cell], columns: Iterable[int]) -> Callable[[np.ndarray, np.ndarray], bool]:
    """A compiled `(worlds, out)`. It keeps addresses, which hold because a fixed layout never moves a column."""
    rows = [
        (
            *(part for view in cell[:3] for part in ((0, 0) if view is None else (view.ctypes.data, view.strides[0]))),
            kind_of(cell.value.dtype),
            column,
            cell.factor,
        )
        for cell, column in zip(cells, columns)
    ]
    return bind(_gather, np.array(rows, _CELL))


class Columns:
    """Terms side by side in one flat array."""

    def __init__(self, world: Any, terms: Any, dtype: type) -> None:
        self.names: list[str] = []
        self.dtype = dtype
        self._readers = []
        cells, columns, bounds = [], [], []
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
        self.low, self.high = np.array(bounds, dtype).T
        self._gather = gatherer(cells, columns)

    def read(self, world: Any) -> np.ndarray:
        out = np.empty((len(world.indices), len(self.names)), self.dtype)
        sound = self._gather(world.indices, out)
        if self._readers:
            for columns, read in self._readers:
                out[:, columns] = read(world)
            sound = ((out >= self.low) & (out <= self.high)).all()
        if not sound:
            strays = ~((out >= self.low) & (out <= self.high)) & ~world.store.ignored[world.indices, None]
            for row, column in np.argwhere(strays)[:1]:
                raise TaskError(
                    f'the observation "{self.names[column]}" is {out[row, column]} in world {world.indices[row]}; '
                    f"it must be a number from {self.low[column]:.3g} to {self.high[column]:.3g}"
                )
        return out

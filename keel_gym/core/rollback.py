"""The two fast copies of a batch's state: the nominal world that resets start from, and the undo of a failed step."""

from collections.abc import Callable

import numpy as np

from keel_gym.compiled.jit import Array
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import copy_bytes, stream_bytes
from keel_gym.compiled.threads import Threads
from keel_gym.ecs.storage import Column, Store
from keel_gym.engines.protocol import NEW
from keel_gym.physics.simulation import Simulation

_PAST_THE_CACHE = 8_000_000  # bytes; a larger undo copy would only push out the state that the step is about to use


@job
def _copy_worlds(plan: Array, large: bool, thread: int, start: int, stop: int) -> int:
    for row in range(len(plan)):
        target, source, size = plan[row, 0], plan[row, 1], plan[row, 2]
        if large:
            stream_bytes(target + start * size, source + start * size, (stop - start) * size)
        else:
            copy_bytes(target + start * size, source + start * size, (stop - start) * size)
    return 0


@job
def _fill_worlds(plan: Array, worlds: Array, thread: int, start: int, stop: int) -> int:
    for row in range(len(plan)):
        target, source, size = plan[row, 0], plan[row, 1], plan[row, 2]
        for world in worlds[start:stop]:
            copy_bytes(target + world * size, source, size)
    return 0


def _plan(pairs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """For each target and source, their addresses and the bytes in a world."""
    rows = [(to.ctypes.data, of.ctypes.data, to[:1].nbytes) for to, of in pairs if to.nbytes]
    return np.array(rows, np.int64).reshape(-1, 3)


def _saver(threads: Threads, backups: list[tuple[np.ndarray, np.ndarray]]) -> Callable[[int], int]:
    """A `(num_worlds)` that copies each array to its backup."""
    large = sum(backup.nbytes for _, backup in backups) > _PAST_THE_CACHE
    return threads.bind(_copy_worlds, _plan([(backup, array) for array, backup in backups]), large)


class Rollback:
    """`zeroed` arrays over worlds start each episode at 0; `kept` ones outlive it. An undo restores both.

    Columns that nothing has ever written are left out of either copy.
    """

    def __init__(self, store: Store, simulation: Simulation, zeroed: list[np.ndarray], kept: list[np.ndarray]) -> None:
        self._store, self._simulation = store, simulation
        columns = [column for archetype in store.archetypes.values() for column in archetype.columns.values()]
        dimension = simulation.dimension
        self._nominal = [(array, array[:1].copy()) for array in simulation.resettable()]
        self._nominal += [(array, np.zeros_like(array[:1])) for array in zeroed]
        self._backups = [(array, array.copy()) for array in (*zeroed, *kept)]
        self._motion, self._changes = simulation.tables.motion.copy(), simulation.tables.changes.copy()
        self._joint_states = simulation.tables.joint_states.copy()
        pending = simulation.layout.pending
        self._pending, self._waiting = np.empty_like(pending), False
        self._save_pending = _saver(simulation.threads, [(pending, self._pending)])
        self._columns: dict[Column, np.ndarray] = {}
        self._first_rows = {column: column.data[:1].copy() for column in columns}
        self._quiet = {column: column.revision for column in columns}
        self._writes = store.writes
        self._watch(
            [each for each in columns if each.schema.cls in (dimension.transform, dimension.body, dimension.joint)]
        )

    def restart(self, worlds: np.ndarray) -> None:
        self._notice_writes()
        self._restart(len(worlds), worlds)
        self._simulation.forget(worlds)
        self._simulation.tables.model_revision += 1

    def save(self) -> None:
        self._notice_writes()
        self._save(self._store.num_worlds)
        self._waiting = self._simulation.sync.waiting
        if self._waiting:
            self._save_pending(self._store.num_worlds)

    def undo(self) -> None:
        """Go back to the last `save`. The engine starts again from there, with fresh contact caches."""
        self._notice_writes()
        for array, backup in self._backups:
            array[...] = backup
        for column, backup in self._columns.items():
            column.data[...] = backup
            column.revision += 1
        self._store.writes += 1
        self._simulation.sync.restarting = None
        exact = {"motion": self._motion, "joint_states": self._joint_states} | (
            {"pending": self._pending} if self._waiting else {}
        )
        self._simulation.restore(self._simulation.sync.everywhere, exact, self._changes & NEW)

    def _notice_writes(self) -> None:
        if self._writes == self._store.writes:
            return
        self._writes = self._store.writes
        written = [column for column, revision in self._quiet.items() if column.lent or column.revision != revision]
        if written:
            self._watch(written)

    def _watch(self, columns: list[Column]) -> None:
        for column in columns:
            del self._quiet[column]
            self._nominal.append((column.data, self._first_rows[column]))
            self._columns[column] = np.repeat(self._first_rows[column], len(column.data), axis=0)
        tables = self._simulation.tables
        backups = [*self._backups, (tables.motion, self._motion), (tables.changes, self._changes)]
        backups.append((tables.joint_states, self._joint_states))
        backups += [(column.data, backup) for column, backup in self._columns.items()]
        threads = self._simulation.threads
        self._save = _saver(threads, backups)
        self._restart = threads.bind(_fill_worlds, _plan(self._nominal))

"""Taking snapshots of a batch, and putting them back."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from keel_gym.core.snapshot import Snapshot
from keel_gym.engines.protocol import NEW
from keel_gym.errors import PhysicsError, SnapshotError
from keel_gym.physics.contacts import ENTRY
from keel_gym.physics.model.schema import LIMIT
from keel_gym.task.world import TaskWorld


def _rows(array: np.ndarray, worlds: np.ndarray) -> np.ndarray:
    return array.take(worlds, axis=0)


def _by_name(array: np.ndarray, like: np.dtype, cls: type | None) -> np.ndarray:
    """Stored records with today's fields. A component's newer fields take their defaults."""
    if array.dtype == like or not (like.names and array.dtype.names):
        return array
    rows = np.zeros(array.shape, like)
    for field in dataclasses.fields(cls) if cls else ():
        rows[field.name] = 0 if field.default is dataclasses.MISSING else field.default
    for name in array.dtype.names:
        renamed = "angular_velocity" if name == "spin" and not cls else name
        if renamed not in like.names or array.dtype[name] != like[renamed]:
            return array
        rows[renamed] = array[name]
    return rows


class SnapshotCodec:
    """`episode` has the core's own arrays over worlds, by the names that they have in a snapshot."""

    def __init__(self, world: TaskWorld, episode: dict[str, np.ndarray]) -> None:
        self._store, self._simulation, self._episode = world.store, world.physics.simulation, episode
        self._task = type(world.task).__name__
        self._columns = {
            f"components/{archetype.entities[0]}/{cls.__name__}": column
            for archetype in self._store.archetypes.values()
            for cls, column in archetype.columns.items()
            if column.data.itemsize
        }
        entities = sorted(
            (entity, self._store.name_of.get(entity), sorted(cls.__name__ for cls in archetype.columns))
            for entity, archetype in self._store.archetype_of.items()
        )
        self._layout = hashlib.sha256(repr(entities).encode()).hexdigest()[:16]

    def _fixed_arrays(self) -> dict[str, np.ndarray]:
        exact = {f"physics/{name}": array for name, array in self._simulation.exact_state().items()}
        return self._episode | exact | {key: column.data for key, column in self._columns.items()}

    def capture(self, worlds: np.ndarray) -> Snapshot:
        simulation, contacts = self._simulation, self._simulation.contacts
        simulation.push()
        arrays = {key: _rows(array, worlds) for key, array in self._fixed_arrays().items()}
        counts = contacts.counts[worlds]
        entries = _rows(contacts.entries, worlds)
        entries[~contacts.held(worlds)] = np.zeros((), ENTRY)
        arrays["contacts/counts"], arrays["contacts/entries"] = counts, entries[:, : counts.max(initial=0)]
        arrays["physics/newborn"] = simulation.tables.changes[worlds] & NEW
        arrays |= {f"engine/{name}": _rows(array, worlds) for name, array in simulation.engine.data().items()}
        return Snapshot(self._task, simulation.engine.name, self._layout, arrays)

    def _read(self, snapshot: Snapshot) -> dict[str, np.ndarray]:
        arrays = dict(snapshot.arrays)
        for key, like in self._fixed_arrays().items():
            if key in arrays:
                cls = self._columns[key].schema.cls if key in self._columns else None
                arrays[key] = _by_name(arrays[key], like.dtype, cls)
        return arrays

    def check(self, snapshot: Any, count: int) -> None:
        """Refuse a snapshot that does not fit `count` of this batch's worlds. Physics checks the components itself."""
        if not isinstance(snapshot, Snapshot):
            raise TypeError(
                f"set_state takes a Snapshot, from get_state or Snapshot.load, not {type(snapshot).__name__}"
            )
        if snapshot.task != self._task:
            raise SnapshotError(f"this is a snapshot of the task {snapshot.task}, and the env runs {self._task}")
        if snapshot.layout != self._layout:
            raise SnapshotError(f"this snapshot of {self._task} has other entities than the env; its scene differs")
        if len(snapshot) not in (1, count):
            raise SnapshotError(f"the snapshot has {len(snapshot)} worlds; it needs {count}, or 1 to fan out")
        simulation, arrays = self._simulation, self._read(snapshot)
        like = self._fixed_arrays() | {
            "physics/newborn": simulation.tables.changes,
            "contacts/counts": simulation.contacts.counts,
        }
        ragged = {"contacts/entries": simulation.contacts.entries}
        if "physics/joint_states" not in arrays:
            del like["physics/joint_states"]
        for key, model in (like | ragged).items():
            array, skip = arrays.get(key), 2 if key in ragged else 1
            if array is None or (array.dtype, array.ndim, array.shape[skip:]) != (
                model.dtype,
                model.ndim,
                model.shape[skip:],
            ):
                raise SnapshotError(
                    f'the snapshot\'s "{key}" does not fit; make the env with the same task and settings'
                )
            if key.startswith(("physics/", "engine/")) and array.size and array.dtype.kind in "fV":
                numbers = array if array.dtype.kind == "f" else np.ascontiguousarray(array).view(float)
                if not np.abs(numbers).max() <= LIMIT**2:
                    raise SnapshotError(f'the snapshot\'s "{key}" is damaged: it holds numbers that are not finite')
        entries, counts = arrays["contacts/entries"], arrays["contacts/counts"]
        slots = np.concatenate([entries["slot_a"].ravel(), entries["slot_b"].ravel(), [0]])
        if (
            slots.min() < 0
            or slots.max() >= len(simulation.tables.owners)
            or not 0 <= counts.min() <= counts.max() <= entries.shape[1]
        ):
            raise SnapshotError("the snapshot's contacts are damaged")

    def restore(self, snapshot: Snapshot, worlds: np.ndarray) -> None:
        simulation, contacts, arrays = self._simulation, self._simulation.contacts, self._read(snapshot)
        for key, array in self._episode.items():
            array[worlds] = arrays[key]
        for key, column in self._columns.items():
            column.data[worlds] = arrays[key]
            column.revision += 1
        self._store.writes += 1
        exact = {name: arrays[f"physics/{name}"] for name in simulation.exact_state() if f"physics/{name}" in arrays}
        try:
            simulation.restore(worlds, exact, arrays["physics/newborn"] & NEW)
        except PhysicsError as error:
            raise SnapshotError(f"the snapshot is damaged: {error}") from None
        width = arrays["contacts/entries"].shape[1]
        contacts.reserve(width)
        contacts.entries[worlds, :width], contacts.counts[worlds] = (
            arrays["contacts/entries"],
            arrays["contacts/counts"],
        )
        for name, array in simulation.engine.data().items() if snapshot.engine == simulation.engine.name else ():
            stored = arrays.get(f"engine/{name}")
            if stored is not None and (stored.dtype, stored.shape[1:]) == (array.dtype, array.shape[1:]):
                array[worlds] = stored

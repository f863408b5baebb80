"""Taking snapshots of a batch, and putting them back."""

import hashlib
from typing import Any

import numpy as np

from keel_gym.core.snapshot import Snapshot
from keel_gym.core.state import State, Variable
from keel_gym.engines.protocol import NEW
from keel_gym.errors import PhysicsError, SnapshotError
from keel_gym.physics.contacts import ENTRY
from keel_gym.physics.model.schema import LIMIT, RELINK
from keel_gym.physics.sync.ports import Port


def _misfit(key: str) -> SnapshotError:
    return SnapshotError(f'the snapshot\'s "{key}" does not fit; make the env with the same task and settings')


def _by_name(key: str, array: np.ndarray, like: np.dtype, scene: np.ndarray | None = None) -> np.ndarray:
    """Stored records with today's fields. Those that they lack are as the scene's components have them, or else 0."""
    if array.dtype == like:
        return array
    if not (like.names and array.dtype.names) or not set(array.dtype.names) <= set(like.names):
        raise _misfit(key)
    rows = np.zeros(array.shape, like)
    if scene is not None:
        rows[...] = scene
    for name in array.dtype.names:
        if array.dtype[name].shape != like[name].shape or not np.can_cast(array.dtype[name].base, like[name].base):
            raise _misfit(key)
        rows[name] = array[name]
    return rows


def _is_sound(array: np.ndarray) -> bool:
    if array.dtype.names:
        return all(_is_sound(array[name]) for name in array.dtype.names)
    return array.dtype.kind != "f" or bool((np.abs(array) <= LIMIT**2).all())


class SnapshotCodec:
    """A snapshot has each variable by name, and records have their fields by name.

    Poses, velocities and joint coordinates are stored once, exactly, under "physics/", and are 0 in the components.
    """

    def __init__(self, task: Any, state: State) -> None:
        self._state, self._store, self._simulation = state, state.store, state.simulation
        self._task = type(task).__name__
        entities = sorted(
            (entity, self._store.name_of.get(entity), sorted(cls.__name__ for cls in archetype.columns))
            for entity, archetype in self._store.archetype_of.items()
        )
        self._layout = hashlib.sha256(repr(entities).encode()).hexdigest()[:16]

    def _variables(self) -> list[Variable]:
        return [each for each in self._state.variables() if each.in_snapshots]

    def _port(self, variable: Variable) -> Port | None:
        return next((port for port in self._simulation.sync.ports if port.column is variable.column), None)

    def _constants(self, variable: Variable, rows: np.ndarray) -> np.ndarray:
        port, rows = self._port(variable), np.array(rows, order="C")
        for name in port.live_names() if port else ():
            rows[name][:, port.all_rows] = 0.0  # type: ignore[union-attr]
        return rows

    def capture(self, worlds: np.ndarray) -> Snapshot:
        simulation = self._simulation
        simulation.push()
        arrays = {each.name: self._constants(each, each.array[worlds]) for each in self._variables()}
        arrays["physics/changes"] &= NEW
        entries, which = simulation.contacts.of(worlds)
        counts = arrays["contacts/counts"] = np.bincount(which, minlength=len(worlds))
        padded = arrays["contacts/entries"] = np.zeros((len(worlds), counts.max(initial=0)), ENTRY)
        padded[np.arange(padded.shape[1]) < counts[:, None]] = entries
        return Snapshot(self._task, simulation.engine.name, self._layout, arrays)

    def decode(self, snapshot: Any, count: int) -> dict[str, np.ndarray]:
        """Its arrays in today's form. Refuses a snapshot that does not fit `count` of this batch's worlds."""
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
        arrays = self._decode_contacts(snapshot)
        for each in self._variables():
            key, array = each.name, snapshot.arrays.get(each.name)
            fits = array is not None and array.shape == (len(snapshot), *each.array.shape[1:])
            if key.startswith("engine/"):
                if array is None or not (
                    fits and array.dtype == each.array.dtype and snapshot.engine == self._simulation.engine.name
                ):
                    continue
            elif array is None and (key == "physics/joint_states" or each.optional):
                continue
            elif array is None or not fits:
                raise _misfit(key)
            arrays[key] = array = _by_name(
                key, array, each.array.dtype, self._state.first_row(each) if each.column else None
            )
            if key.startswith(("physics/", "engine/")) and not _is_sound(array):
                raise SnapshotError(f'the snapshot\'s "{key}" is damaged: it holds numbers that are not finite')
            self._check_fields(each, array)
        return arrays

    def _check_fields(self, variable: Variable, array: np.ndarray) -> None:
        port = self._port(variable)
        if port is None:
            return
        for name, allowed, mark in zip(port.reader.names, port.reader.ranges, port.rules["mark"].tolist()):
            values = array[name][:, port.all_rows]
            bad = ~((values >= allowed.low) & (values <= allowed.high))
            if mark & RELINK:
                bad |= values != variable.array[name][:1, port.all_rows]
            for world, row in np.argwhere(bad)[:1]:
                who, cls = self._store.describe(port.entities[port.all_rows[row]]), port.column.schema.cls.__name__
                wanted = "as the scene has it" if mark & RELINK else allowed.wording
                raise SnapshotError(
                    f"the snapshot is damaged: {who}: {cls}.{name} is {values[world, row]}; it must be {wanted}"
                )

    def _decode_contacts(self, snapshot: Snapshot) -> dict[str, np.ndarray]:
        entries, counts = (snapshot.arrays.get(f"contacts/{name}") for name in ("entries", "counts"))
        if counts is None or (counts.shape, counts.dtype.kind) != ((len(snapshot),), "i"):
            raise _misfit("contacts/counts")
        if entries is None or entries.ndim != 2:
            raise _misfit("contacts/entries")
        entries = _by_name("contacts/entries", entries, ENTRY)
        slots = np.concatenate([[0], *(entries[name].ravel() for name in ("slot_a", "slot_b", "shape_a", "shape_b"))])
        known = 0 <= slots.min() <= slots.max() < len(self._simulation.tables.owners)
        if not known or not 0 <= counts.min(initial=0) <= counts.max(initial=0) <= entries.shape[1]:
            raise SnapshotError("the snapshot's contacts are damaged")
        return {"contacts/entries": entries, "contacts/counts": counts}

    def restore(self, arrays: dict[str, np.ndarray], worlds: np.ndarray) -> None:
        simulation, variables = self._simulation, self._variables()
        self._store.dirty[worlds] = True
        for each in variables:
            if not each.name.startswith(("physics/", "engine/")):
                self._write(each, worlds, arrays.get(each.name))
        try:
            with simulation.replacing(worlds):
                for each in self._variables():
                    if each.name.startswith(("physics/", "engine/")) and each.name in arrays:
                        self._write(each, worlds, arrays[each.name])
                if "physics/joint_states" not in arrays:
                    self._take_joints_from_components(arrays, worlds)
        except PhysicsError as error:
            raise SnapshotError(f"the snapshot is damaged: {error}") from None
        counts = np.broadcast_to(arrays["contacts/counts"], len(worlds))
        entries = np.broadcast_to(arrays["contacts/entries"], (len(worlds), arrays["contacts/entries"].shape[1]))
        held = np.arange(entries.shape[1]) < counts[:, None]
        simulation.contacts.put(worlds, entries[held], held.nonzero()[0])

    def _write(self, variable: Variable, worlds: np.ndarray, rows: np.ndarray | None) -> None:
        array, rows = variable.array, self._state.first_row(variable) if rows is None else rows
        if variable.shared:
            if (self._constants(variable, rows) == self._constants(variable, array[:1])).all():
                return
            array = variable.expand()  # type: ignore[misc]
        array[worlds] = rows
        if variable.column:
            variable.column.revision, variable.column.written = variable.column.revision + 1, None
            self._store.writes += 1

    def _take_joints_from_components(self, arrays: dict[str, np.ndarray], worlds: np.ndarray) -> None:
        """Version 1 kept joints' coordinates there, and those of a ball joint nowhere but in its bodies' motion."""
        self._simulation.sync.measure_joints(worlds, 0.0)
        for each in self._variables():
            port = self._port(each)
            for name in port.live_names() if port and port.of_joints else ():
                self._simulation.tables.joint_states[name][np.ix_(worlds, port.slots)] = arrays[each.name][name]  # type: ignore[union-attr]

"""The two fast copies of a batch's state: the scene that resets start from, and the undo of a failed step."""

import numpy as np

from keel_gym.compiled.copies import Copy, as_bytes, copy_all, copy_some, plan
from keel_gym.core.state import Start, State, Undo

_MODEL = {f"physics/{name}" for name in ("bodies", "shapes", "kinds", "joints", "gravity")}


class Rollback:
    """What all worlds still share cannot have changed, and is left out of both."""

    def __init__(self, state: State) -> None:
        self._state, self._store, self._simulation = state, state.store, state.simulation
        self._backups: dict[str, np.ndarray] = {}
        self._waiting: list[tuple[str, np.ndarray]] = []
        self._placement = self._revision = -1
        self._bind()

    def restart(self, worlds: np.ndarray) -> None:
        simulation = self._simulation
        self._follow()
        self._restart(len(worlds), worlds)
        simulation.sync.forget_writes(worlds)
        simulation.contacts.forget(worlds)
        simulation.tables.model_revision += self._resets_the_model
        self._note_writes()

    def forget(self, worlds: np.ndarray) -> None:
        """Before a restart, put the persistent components back as the scene has them."""
        self._follow()
        for each in self._persistent:
            each.array[worlds] = self._state.first_row(each)

    def rewind(self, worlds: np.ndarray) -> None:
        """Before a restart, put the persistent components back as they were at the last `save`."""
        self._follow()
        for each in self._persistent:
            as_bytes(each.array)[worlds] = self._backups[each.name][worlds]

    def save(self) -> None:
        """Call it with every write pushed."""
        simulation, sync = self._simulation, self._simulation.sync
        self._follow()
        self._save(self._store.num_worlds)
        simulation.contacts.keep()
        if sync.waiting or sync.loaded or self._waiting:  # controls from between the steps
            tables = (
                ("pending", simulation.layout.pending, sync.waiting),
                ("motion", simulation.tables.motion, sync.loaded),
            )
            self._waiting = [(name, table.copy()) for name, table, needed in tables if needed]

    def undo(self) -> None:
        """Go back to the last `save`. The engine starts again from there, with fresh contact caches."""
        simulation, sync = self._simulation, self._simulation.sync
        self._bind()
        for backup, live, _ in self._saved:
            live[...] = backup
        changes = simulation.tables.changes.copy()
        self._note_writes()
        sync.restarting = None
        with simulation.replacing(sync.everywhere):
            simulation.checkpoint.restore(sync.everywhere)
            simulation.tables.changes[...] = changes
            for name, backup in self._waiting:
                getattr(simulation.layout if name == "pending" else simulation.tables, name)[...] = backup
        simulation.contacts.go_back()

    def _note_writes(self) -> None:
        for column in self._columns:
            column.revision += 1
        self._store.writes += bool(self._columns)

    def _follow(self) -> None:
        if self._placement != self._store.placement or self._revision != self._simulation.tables.revision:
            self._bind()

    def _bind(self) -> None:
        state, simulation = self._state, self._simulation
        variables = [each for each in state.variables() if not each.shared]
        self._columns = [each.column for each in variables if each.column]
        self._resets_the_model = any(each.name in _MODEL for each in variables)
        self._started = [
            Copy(as_bytes(each.array), as_bytes(state.first_row(each)))
            for each in variables
            if each.start in (Start.SCENE, Start.ZERO)
        ]
        self._persistent = [each for each in variables if each.start is Start.UNTIL_SEEDED]
        self._saved = []
        for each in variables:
            if each.undo is not Undo.BY_PHYSICS:
                if each.name not in self._backups:  # one that has only now been expanded was as the scene has it
                    first = as_bytes(state.first_row(each) if each.expand else each.array)
                    self._backups[each.name] = np.array(
                        np.broadcast_to(first, (len(each.array), first.shape[1])), order="C"
                    )
                self._saved.append(Copy(self._backups[each.name], as_bytes(each.array), each.undo is Undo.EVERY_STEP))
        launch, dirty = simulation.threads.bind, self._store.dirty
        self._save = launch(copy_all, plan([*self._saved, *simulation.checkpoint.copies()]), dirty)
        self._restart = launch(copy_some, plan(self._started), dirty)
        self._placement, self._revision = self._store.placement, simulation.tables.revision

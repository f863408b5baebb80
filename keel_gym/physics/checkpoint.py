"""A copy of the bodies' and joints' Data, for going back after a blow-up or a failure."""

from collections.abc import Callable

import numpy as np

from keel_gym.compiled.copies import Copy, as_bytes, copy_all, plan
from keel_gym.engines.protocol import BALL, JOINT_STATE, PART, offset_of
from keel_gym.physics.sync.columns import Sync

_COORDINATES = offset_of(JOINT_STATE, "rotation")  # bytes; only a ball joint needs the rest


class Checkpoint:
    """A plain world saves it before each tick. An env `seal`s it, and saves it with all else before each step.

    Once sealed it leaves out what can be had again: bodies that never moved, and those that joint coordinates pose.
    """

    def __init__(self, sync: Sync) -> None:
        self._sync, self._placement = sync, -1
        self._backups: dict[tuple[str, int], np.ndarray] = {}
        self._first: dict[str, np.ndarray] = {}
        self._save: Callable[[int], int]
        self.sealed = False

    def seal(self) -> None:
        tables = self._sync.tables
        self.sealed, self._backups = True, {}
        self._first = {name: getattr(tables, name)[:1].copy() for name in ("motion", "joint_states")}

    def copies(self) -> list[Copy]:
        """From the Data to its backups, until the store's `placement` changes."""
        sync, tables = self._sync, self._sync.tables
        if not self.sealed:
            whole = [as_bytes(tables.motion), as_bytes(tables.joint_states)]
            return [Copy(np.empty_like(each), each) for each in whole]
        moving, posed = sync.layout.moving, {} if sync.measures else sync.layout.forest.parent_of
        copies = [
            self._copy("motion", slot, tables.motion.itemsize, bool(moving[slot]))
            for slot in range(len(moving))
            if slot not in posed and (moving[slot] or sync.moves_statics) and tables.kinds[0, slot] != PART
        ]
        return copies + [
            self._copy("joint_states", index, JOINT_STATE.itemsize if kind == BALL else _COORDINATES, True)
            for index, kind in enumerate(tables.joint_topology["kind"].tolist())
        ]

    def _copy(self, table: str, row: int, size: int, always: bool) -> Copy:
        live = as_bytes(getattr(self._sync.tables, table)[:, row : row + 1])[:, :size]
        if (table, row) not in self._backups:
            first = as_bytes(self._first[table][:, row : row + 1])[:, :size]
            self._backups[table, row] = first.repeat(len(live), axis=0)
        return Copy(self._backups[table, row], live, always)

    def save(self) -> None:
        sync = self._sync
        if self._placement != sync.store.placement:
            self._copies, self._placement = self.copies(), sync.store.placement
            self._save = sync.threads.bind(copy_all, plan(self._copies), sync.store.dirty)
        self._save(sync.tables.num_worlds)

    def restore(self, worlds: np.ndarray) -> None:
        """Forces that were waiting are dropped."""
        sync, motion = self._sync, self._sync.tables.motion
        for backup, live, _ in self.copies() if self.sealed else self._copies:
            live[worlds] = backup[worlds]
        motion["force"][worlds] = motion["torque"][worlds] = 0.0
        if self.sealed and not sync.measures:
            sync.pose_trees(worlds)

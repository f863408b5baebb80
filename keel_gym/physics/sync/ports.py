"""One column's connection to the engine's tables."""

from typing import TYPE_CHECKING, Any

import numpy as np

from keel_gym.compiled.memory import FLOAT64
from keel_gym.compiled.tables import is_shared
from keel_gym.compiled.threads import Threads
from keel_gym.ecs.storage import Column
from keel_gym.engines.protocol import MOTION, RESHAPED, offset_of
from keel_gym.physics.model.schema import ALIAS, POSITION, READERS, ROTATION, STORED
from keel_gym.physics.sync.rows import (
    NEEDS_ROOM,
    POSE,
    REFUSED,
    Poses,
    Rows,
    compare_rows,
    read_fields,
    read_rows,
    refresh_rows,
    write_rows,
)

if TYPE_CHECKING:
    from keel_gym.physics.sync.columns import Sync


def location(table: np.ndarray) -> tuple[int, int, int]:
    return table.ctypes.data, table.strides[0], table.itemsize


class Port:
    """While it is its column's `port`, reads and writes go straight to the Data, and a row stores only constants.

    Otherwise others hold the column's memory: the port then refreshes it after each tick, and finds writes to it by
    comparison. That is so without a world axis, and once a query has lent the column out.
    """

    def __init__(self, sync: "Sync", column: Column, entities: list[int], slots: np.ndarray, is_part: bool) -> None:
        self.sync, self.column, self.entities, self.slots = sync, column, entities, slots
        cls, dimension = column.schema.cls, sync.dimension
        self.reader, self.of_joints = READERS[cls], cls is dimension.joint
        self.rules = self.reader.rules.copy()
        if is_part:  # its transform is relative to its body, and so a constant
            self.rules["role"] = STORED
            self.rules["mark"] |= RESHAPED
        self.live = bool((self.rules["role"] != STORED).any())
        self.is_pose = self.live and cls is dimension.transform
        self.revision = -1  # the column's, when it was last compared
        self.all_rows = self.ticked = self.pushed = np.flatnonzero(slots >= 0)
        self._chosen_rules: dict[tuple[str, ...], np.ndarray] = {}
        self._placement = -1

    def live_names(self) -> list[str]:
        """The fields of which a row keeps nothing. In 3D it keeps the Euler angles that were last written."""
        kept = (STORED,) if self.sync.tables.planar else (STORED, ROTATION)
        return [name for name, role in zip(self.reader.names, self.rules["role"].tolist()) if role not in kept]

    def _bind(self) -> None:
        sync, layout, tables = self.sync, self.sync.layout, self.sync.tables
        table = tables.joint_states if self.of_joints else tables.motion
        live_rules = self.rules[self.rules["role"] != STORED]
        rows = Rows(location(self.column.data), location(table), self.slots, live_rules, self.is_pose)
        poses = Poses(tables.motion, layout.frames, layout.pending, tables.kinds, tables.planar)
        notes = layout.joint_marks if self.of_joints else layout.marks, layout.edited, sync.store.dirty
        if self.column.port is self:
            self._read, self._read_fields = (sync.threads.bind(job, rows, poses) for job in (read_rows, read_fields))
            self._write = Threads(1).bind(write_rows, rows, poses, (*notes, np.zeros((2, rows.column[2]), np.uint8)))
        else:
            known = layout.known(self.column.schema.cls)[..., None].view(np.uint8)
            self._compare = sync.threads.bind(compare_rows, rows, poses, self.rules, known, (*notes, sync.found))
            self._refresh = sync.threads.bind(refresh_rows, rows, poses, known)
        self._placement = sync.store.placement

    # As the column's port

    def read(self, worlds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self._placement != self.sync.store.placement:
            self._bind()
        out = np.empty((len(worlds), len(rows)), self.column.data.dtype)
        self._read(len(worlds), worlds, rows, out.view(np.uint8))
        return out

    def read_floats(self, worlds: np.ndarray, rows: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
        """Some fields, shaped (worlds, rows, fields)."""
        if self._placement != self.sync.store.placement:
            self._bind()
        out = np.empty((len(worlds), len(rows), len(names)))
        self._read_fields(len(worlds), self._rules_for(names), (worlds, rows), out)
        return out

    def _rules_for(self, names: tuple[str, ...]) -> np.ndarray:
        if names not in self._chosen_rules:
            self._chosen_rules[names] = self.rules[[self.reader.names.index(name) for name in names]]
        return self._chosen_rules[names]

    def write(self, worlds: np.ndarray, rows: np.ndarray, fields: dict[str, Any], uniform: bool) -> bool:
        """Returns False, having written nothing, for what only the next push can judge."""
        names, sync = tuple(fields), self.sync
        rules = self._rules_for(names)
        values = np.empty((len(names), len(worlds), rows.shape[1]))
        for index, value in enumerate(fields.values()):
            values[index] = value
        uniform = uniform and not rules["role"].any()
        while True:
            if self._placement != sync.store.placement:
                self._bind()
            marks = self._write(len(worlds), rules, (worlds, rows), values, uniform)
            if marks & REFUSED:
                return False
            sync.note(self, marks & ~NEEDS_ROOM)
            if not marks & NEEDS_ROOM:
                return True
            self.column.expand()

    def locate(self, name: str, row: int) -> tuple[int, int, int, int] | None:
        """A live field's address, stride, kind and slot, until the store's `placement` changes."""
        rule, slot = self.rules[self.reader.names.index(name)], int(self.slots[row])
        tables, frames = self.sync.tables, self.sync.layout.frames
        if rule["role"] == STORED:
            return None
        if rule["role"] == ALIAS:
            offset = int(rule["source"])
        elif rule["role"] == POSITION and is_shared(frames) and not frames["mass_center"][0, slot].any():
            offset = offset_of(MOTION, "position") + 8 * int(rule["source"])
        elif rule["role"] != POSITION and tables.planar:
            offset = offset_of(MOTION, "angle")
        else:
            address, stride, size = location(self.column.data)
            return address + row * size, stride, POSE + int(rule["source"]), slot
        address, stride, size = location(tables.joint_states if self.of_joints else tables.motion)
        return address + slot * size + offset, stride, FLOAT64, slot

    def release(self) -> None:
        """The column, which now has memory of its own, is being lent out."""
        self.sync.watch(self)

    # Otherwise

    def compare(self, worlds: np.ndarray) -> int:
        if self._placement != self.sync.store.placement:
            self._bind()
        return self._compare(len(worlds), worlds)

    def refresh(self, worlds: np.ndarray, rows: np.ndarray) -> None:
        if self._placement != self.sync.store.placement:
            self._bind()
        if len(rows):
            self._refresh(len(worlds), worlds, rows)

    def renew(self, worlds: np.ndarray) -> None:
        """Refresh the whole column after the Data was replaced, and take it as seen."""
        self.refresh(worlds, self.all_rows)
        known = self.sync.layout.known(self.column.schema.cls)
        known[np.ix_(worlds, self.slots[self.all_rows])] = self.column.data[np.ix_(worlds, self.all_rows)]

    def choose_rows(self) -> None:
        """List the rows whose live fields a tick may change, and those that a push may."""
        layout, slots = self.sync.layout, self.slots[self.all_rows]
        self.ticked = self.pushed = self.all_rows
        if not self.of_joints:
            self.ticked = self.all_rows[layout.moving[slots]]
        if self.is_pose:  # the others keep the very numbers that were written
            self.pushed = self.all_rows[np.isin(slots, list(layout.forest.parent_of))]

"""The compiled loops between a column's rows and the Data.

Poses, velocities and joint coordinates are *live*: the engine's tables hold them, and a row only shows them.
"""

from typing import NamedTuple

import numpy as np

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import (
    BOOL,
    FLOAT64,
    address_in,
    address_of,
    copy_bytes,
    load,
    read_number,
    record_at,
    store,
)
from keel_gym.compiled.vectors import Vec, add, from_euler, put, rotate, vec
from keel_gym.components import Transform2D, Transform3D
from keel_gym.ecs.component import schema_of
from keel_gym.engines.protocol import KINEMATIC
from keel_gym.physics.model import faults
from keel_gym.physics.model.schema import ALIAS, POSITION, RELINK, ROTATION, STORED
from keel_gym.physics.sync.poses import copy_motion, entity_pose, euler_angles, place

_FLAT, _SOLID = schema_of(Transform2D).dtype, schema_of(Transform3D).dtype
POSE = 8  # as a field's kind, plus the index that `pose_field` takes
REFUSED, NEEDS_ROOM = faults.NOTED, faults.NOTED << 1


class Rows(NamedTuple):
    """A column, and the table that its aliases lie in: each as an address and the bytes to the next world and row."""

    column: tuple[int, int, int]
    table: tuple[int, int, int]
    slots: Array  # by row: its slot, or its joint's index, or -1
    live_rules: Array
    is_pose: bool


class Poses(NamedTuple):
    motion: Array
    frames: Array
    pending: Array
    kinds: Array
    planar: bool


@inline
def _at(where: tuple[int, int, int], world: int, row: int) -> int:
    return where[0] + world * where[1] + row * where[2]


@inline
def _pose_in(address: int, planar: bool) -> tuple[Vec, Vec]:
    if planar:
        flat = record_at(address, _FLAT)
        return (flat.x, flat.y, 0.0), (0.0, 0.0, flat.rotation)
    solid = record_at(address, _SOLID)
    return (solid.x, solid.y, solid.z), (solid.rot_x, solid.rot_y, solid.rot_z)


@inline
def pose_field(motion: Record, frame: Record, address: int, index: int) -> float:
    """One of x, y, z, rot_x, rot_y and rot_z, for the transform whose row is at `address`. Rotations are 3D's."""
    position, orientation = entity_pose(motion, frame)
    if index < 3:
        return position[index]
    return euler_angles(motion, frame, orientation, _pose_in(address, False)[1])[index - 3]


@inline
def _show(rows: Rows, poses: Poses, world: int, slot: int, address: int) -> None:
    """Bring the live fields of the row at `address` up to date."""
    if not rows.is_pose:
        source = _at(rows.table, world, slot)
        for rule in rows.live_rules:
            store(address + rule.offset, load(source + rule.source, np.float64))
        return
    motion, frame = poses.motion[world, slot], poses.frames[world, slot]
    position, orientation = entity_pose(motion, frame)
    if poses.planar:
        flat = record_at(address, _FLAT)
        flat.x, flat.y, flat.rotation = position[0], position[1], motion.angle
    else:
        solid = record_at(address, _SOLID)
        solid.rot_x, solid.rot_y, solid.rot_z = euler_angles(motion, frame, orientation, _pose_in(address, False)[1])
        solid.x, solid.y, solid.z = position


@routine
def _absorb(rows: Rows, poses: Poses, rules: Array, world: int, slot: int, address: int, known: int) -> int:
    """Carry into the Data what differs between two images of a row, and return the marks that it earns."""
    marks, moved, rotated = 0, False, False
    for rule in rules:
        value = read_number(address + rule.offset, rule.kind)
        if value != read_number(known + rule.offset, rule.kind):
            marks, moved, rotated = marks | rule.mark, moved or rule.role == POSITION, rotated or rule.role == ROTATION
            if rule.role == ALIAS:
                store(_at(rows.table, world, slot) + rule.source, value)
    if moved or rotated:
        motion, frame, waiting = poses.motion[world, slot], poses.frames[world, slot], poses.pending[world, slot]
        if poses.kinds[world, slot] == KINEMATIC and not waiting.sweeping:
            waiting.sweeping = 1.0
            copy_motion(motion, waiting)
        position, angles = _pose_in(address, poses.planar)
        if rotated:
            place(motion, frame, position, from_euler(angles))
            motion.angle = angles[2]
        else:
            put(motion.position, add(position, rotate(entity_pose(motion, frame)[1], vec(frame.mass_center))))
    return marks


@job
def read_rows(
    rows: Rows, poses: Poses, worlds: Array, chosen: Array, out: Array, thread: int, start: int, stop: int
) -> int:
    """Copy some rows of some worlds to the bytes `out`, with their live fields up to date."""
    size = rows.column[2]
    for index in range(start, stop):
        for number in range(len(chosen)):
            world, row, address = worlds[index], chosen[number], address_in(out, index, number * size)
            copy_bytes(address, _at(rows.column, world, row), size)
            if rows.slots[row] >= 0:
                _show(rows, poses, world, rows.slots[row], address)
    return 0


@job
def read_fields(
    rows: Rows, poses: Poses, rules: Array, where: tuple[Array, Array], out: Array, thread: int, start: int, stop: int
) -> int:
    """The same for only some fields, all of them floats."""
    worlds, chosen = where
    for index in range(start, stop):
        world = worlds[index]
        for number in range(len(chosen)):
            slot, address = rows.slots[chosen[number]], _at(rows.column, world, chosen[number])
            for place_in_row in range(len(rules)):
                rule = rules[place_in_row]
                if rule.role == STORED:
                    value = load(address + rule.offset, np.float64)
                elif rule.role == ALIAS:
                    value = load(_at(rows.table, world, slot) + rule.source, np.float64)
                elif rule.role == ROTATION and poses.planar:
                    value = poses.motion[world, slot].angle
                else:
                    value = pose_field(poses.motion[world, slot], poses.frames[world, slot], address, rule.source)
                out[index, number, place_in_row] = value
    return 0


@inline
def _store_number(address: int, kind: int, value: float) -> None:
    if kind == FLOAT64:
        store(address, value)
    elif kind == BOOL:
        store(address, np.uint8(value != 0.0))
    else:
        store(address, np.int64(value))


@inline
def _must_store(rules: Array, image: int, known: int, address: int, planar: bool) -> bool:
    """Whether a write changes the column itself: a stored field, or the Euler angles that were last written."""
    changes = False
    for rule in rules:
        if read_number(image + rule.offset, rule.kind) != read_number(known + rule.offset, rule.kind):
            changes |= rule.role == STORED
            if rule.role == ROTATION and not planar:
                changes |= _pose_in(image, False)[1] != _pose_in(address, False)[1]
    return changes


@job
def write_rows(
    rows: Rows,
    poses: Poses,
    notes: tuple[Array, Array, Array, Array],
    rules: Array,
    where: tuple[Array, Array],
    values: Array,
    uniform: bool,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Write `values`, by rule, world and row. `where` has the worlds, and each one's rows or one list for all.

    It runs on one thread, and returns the marks that were made. REFUSED has changed nothing, and after NEEDS_ROOM the
    call may be repeated.
    """
    (marks, edited, dirty, scratch), (worlds, chosen) = notes, where
    size, all_marks, image, known = rows.column[2], 0, address_of(scratch[0]), address_of(scratch[1])
    for number in range(len(rules)):
        rule, sound = rules[number], True
        for index in range(start, stop):
            for value in values[number, index]:
                sound &= rule.low <= value <= rule.high
        if rule.mark & RELINK or not sound:
            return REFUSED
    for index in range(start, stop):
        for place_in_list in range(chosen.shape[1]):
            world, row = worlds[index], chosen[index if len(chosen) > 1 else 0, place_in_list]
            slot, address = rows.slots[row], _at(rows.column, world, row)
            copy_bytes(known, address, size)
            _show(rows, poses, world, slot, known)
            copy_bytes(image, known, size)
            for number in range(len(rules)):
                _store_number(image + rules[number].offset, rules[number].kind, values[number, index, place_in_list])
            if _must_store(rules, image, known, address, poses.planar):
                if rows.column[1] == 0 and not uniform:
                    return all_marks | NEEDS_ROOM
                if rows.column[1] != 0 or index == len(worlds) - 1:  # each world has to see the shared row change
                    copy_bytes(address, image, size)
            made = _absorb(rows, poses, rules, world, slot, image, known)
            marks[world, slot] |= made
            edited[world] |= made != 0
            dirty[world], all_marks = True, all_marks | made
    return all_marks


@job
def compare_rows(
    rows: Rows,
    poses: Poses,
    rules: Array,
    known: Array,
    notes: tuple[Array, Array, Array, Array],
    worlds: Array,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Find the writes to a column whose memory is in others' hands. `known` is its bytes as last seen, by slot.

    Returns the marks that were made. A bad value's fault is its rule's index plus one.
    """
    marks, edited, dirty, found = notes
    all_marks = 0
    for world in worlds[start:stop]:
        for row in range(len(rows.slots)):
            slot, address, differs = rows.slots[row], _at(rows.column, world, row), False
            if slot < 0:
                continue
            before = address_of(known) + world * known.strides[0] + slot * rows.column[2]
            for number in range(len(rules)):
                rule = rules[number]
                value = read_number(address + rule.offset, rule.kind)
                if value != read_number(before + rule.offset, rule.kind):
                    if not rule.low <= value <= rule.high:
                        return all_marks | faults.note(found, world, number + 1, row)
                    differs = True
            if differs:
                made = _absorb(rows, poses, rules, world, slot, address, before)
                copy_bytes(before, address, rows.column[2])
                marks[world, slot] |= made
                edited[world], dirty[world], all_marks = True, True, all_marks | made
    return all_marks


@job
def refresh_rows(
    rows: Rows, poses: Poses, known: Array, worlds: Array, only: Array, thread: int, start: int, stop: int
) -> int:
    """Bring such a column's live fields up to date, in the rows that `only` lists, and note those as seen."""
    for world in worlds[start:stop]:
        for row in only:
            slot, address = rows.slots[row], _at(rows.column, world, row)
            before = address_of(known) + world * known.strides[0] + slot * rows.column[2]
            _show(rows, poses, world, slot, address)
            for rule in rows.live_rules:
                store(before + rule.offset, load(address + rule.offset, np.float64))
    return 0

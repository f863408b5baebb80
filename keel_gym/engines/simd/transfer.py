"""Copying a block of worlds between the tables, where each has its own records, and the lanes."""

import math

import numpy as np

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.lanes import BYTES, WIDTH, bits, from_bits, gather, nothing, splat, where
from keel_gym.compiled.memory import address_in, address_of, load, prefetch, store
from keel_gym.compiled.vectors import Vec, unrotate
from keel_gym.engines.protocol import DYNAMIC, JOINT_STATE, KINEMATIC, NEW
from keel_gym.engines.simd.bodies import fix_body, invert_masses, start_body
from keel_gym.engines.simd.likeness import Builds
from keel_gym.engines.simd.state import (
    BODY_KEPT,
    BODY_MASS,
    BODY_SIZE,
    JOINT_IMPULSES,
    JOINT_SIZE,
    PAIR_SIZE,
    POINT_SIZE,
    POINTS,
    ROWS,
    SHAPE_SIZE,
    body_at,
    joint_at,
    point_at,
    value_at,
)

_STATE_WORDS = 14  # a motion record up to its force
_DRIVE_WORDS = 6  # a joint's motor
_JOINT_MODEL = JOINT_STATE.itemsize // 8 * BYTES


@routine
def _transpose(address: int, stride: int, count: int, words: int, target: int) -> None:
    for start in range(0, words, 4):
        start = min(start, words - 4)
        values = gather(address + 8 * start, stride, count)
        for word in range(4):
            value_at(target, start + word).value = values[word]


@inline
def _load(table: Array, first: int, count: int, column: int, words: int, target: int) -> None:
    _transpose(address_in(table, first, column), table.strides[0], count, words, target)


@inline
def prefetch_share(table: Array, first: int, share: int, shares: int) -> None:
    """One of several equal shares of a block's rows. Fetching them all at once would stall the solver."""
    size = WIDTH * table.strides[0] // shares
    prefetch(address_in(table, first, 0) + share * size, min(size, 16384))


@inline
def prefetch_drives(joints: Array, first: int, share: int, shares: int) -> None:
    for world in range(first + share, first + WIDTH, shares):
        for index in range(joints.shape[1]):
            prefetch(address_in(joints, world, index), 8)
            prefetch(address_in(joints, world, index) + 8 * (_DRIVE_WORDS - 1), 8)


@inline
def _word(address: int, word: int, lane: int) -> int:
    return address + word * BYTES + 8 * lane


@inline
def _forgets(world_changes: Array, world: int) -> bool:
    return False


@routine
def load_build(work: Record, first: int, count: int, builds: Builds, moving: Array, substep: float) -> None:
    """All that a step leaves as it is. `moving` gets 1 for each body that moves in some lane."""
    kinds, bodies, shapes, joints = builds
    mass = splat(0.0)
    for slot in range(kinds.shape[1]):
        dynamic = moves = 0
        for lane in range(WIDTH):
            kind = kinds[first + min(lane, count - 1), slot]
            dynamic |= (kind == DYNAMIC) << lane
            moves |= (kind == DYNAMIC or kind == KINEMATIC) << lane
        body, address = body_at(work.bodies, slot), work.bodies + slot * BODY_SIZE
        moving[slot] = moves != 0
        _load(shapes, first, count, slot, shapes.itemsize // 8, work.shapes + slot * SHAPE_SIZE)
        for lane in range(WIDTH):
            shape = shapes[first + min(lane, count - 1), slot]
            store(_word(work.shapes + slot * SHAPE_SIZE, 2, lane), shape.category | shape.mask << 32)
        if not moves:
            continue
        _load(bodies, first, count, slot, bodies.itemsize // 8, address + BODY_MASS)
        body.dynamic, body.moves = where(from_bits(dynamic), 1.0, 0.0), where(from_bits(moves), 1.0, 0.0)
        body.kept = body.spin_kept = splat(1.0)
        for lane in range(WIDTH if bits(body.damping + body.spin_damping > 0.0) else 0):
            own = bodies[first + min(lane, count - 1), slot]
            store(_word(address + BODY_KEPT, 0, lane), math.exp(-own.damping * substep))
            store(_word(address + BODY_KEPT, 1, lane), math.exp(-own.angular_damping * substep))
        invert_masses(body)
        mass += where(from_bits(dynamic), body.mass, 0.0)
    value_at(work.least_give, 0).value = 1.0 / mass
    for index in range(joints.shape[1]):
        _load(joints, first, count, index, joints.itemsize // 8, work.joints + index * JOINT_SIZE + _JOINT_MODEL)
        joint = joint_at(work.joints, index)
        joint.childs_axis = unrotate(joint.rest, joint.axis)


@routine
def load_motion(work: Record, first: int, count: int, motion: Array, gravity: Array, moving: Array) -> Vec:
    """Returns the lanes' gravity."""
    slots = motion.shape[1]
    for slot in range(slots):
        _load(motion, first, count, slot, motion.itemsize // 8 if moving[slot] else 8, work.bodies + slot * BODY_SIZE)
        if moving[slot]:
            start_body(body_at(work.bodies, slot))
        else:
            fix_body(body_at(work.bodies, slot))
    the_world = body_at(work.bodies, slots)
    the_world.position, the_world.orientation = nothing(), (*nothing(), splat(1.0))
    fix_body(the_world)
    for lane in range(WIDTH):
        for axis in range(3):
            store(_word(work.touches, axis, lane), gravity[first + min(lane, count - 1), axis])
    return value_at(work.touches, 0).value, value_at(work.touches, 1).value, value_at(work.touches, 2).value


@routine
def load_drives(
    work: Record, first: int, count: int, joints: Array, states: Array, impulses: Array, world_changes: Array
) -> None:
    forgetting = 0
    for lane in range(WIDTH):
        forgetting |= _forgets(world_changes, first + min(lane, count - 1)) << lane
    for index in range(joints.shape[1]):
        address = work.joints + index * JOINT_SIZE
        _load(joints, first, count, index, _DRIVE_WORDS, address + _JOINT_MODEL)
        _load(states, first, count, index, 4, address)
        _load(impulses, first, count, index, ROWS + 2, address + JOINT_IMPULSES)
        for number in range(ROWS + 2 if forgetting else 0):
            impulse = value_at(address + JOINT_IMPULSES, number)
            impulse.value = where(from_bits(forgetting), 0.0, impulse.value)


@routine
def load_warm_starts(
    work: Record,
    first: int,
    count: int,
    pairs: Array,
    known: int,
    memory: Array,
    remembered: Array,
    changes: Array,
    world_changes: Array,
) -> None:
    for lane in range(count):
        world, place = first + lane, 0
        for entry in range(0 if _forgets(world_changes, world) else remembered[world]):
            start = memory[world, entry]
            while place < known and pairs[place].key < start.key:
                place += 1
            if place == known or pairs[place].key != start.key:
                continue
            info = pairs[place]
            if (changes[world, info.body_a] | changes[world, info.body_b]) & NEW:
                continue
            for number in range(POINTS):
                address = work.points + (info.index * POINTS + number) * POINT_SIZE
                for word in range(4):
                    for twin in range(lane, WIDTH if lane == count - 1 else lane + 1):
                        store(_word(address, word, twin), start.impulses[4 * number + word])


@inline
def _copy_out(address: int, words: int, lane: int, target: int) -> None:
    """Adding zero turns -0.0 into 0.0. Which of the two a lane holds can depend on work done for its neighbours."""
    for word in range(words):
        store(target + 8 * word, load(_word(address, word, lane), np.float64) + 0.0)


@routine
def room_needed(work: Record, count: int, pairs: Array, known: int) -> tuple[int, int]:
    """The most warm starts that a lane has, and the number of contact rows. Leaves in `solid` the lanes to remember."""
    held, rows = splat(0.0), splat(0.0)
    for place in range(known):
        info, push = pairs[place], splat(0.0)
        for number in range(POINTS):
            push += point_at(work.points, info.index * POINTS + number).push
        info.solid = bits(push > 0.0)
        held += where(push > 0.0, 1.0, 0.0)
        rows += where(from_bits(info.touched), 1.0, 0.0)
    value_at(work.touches, 0).value, value_at(work.touches, 1).value = held, rows
    most_held = total = 0
    for lane in range(count if known else 0):
        most_held = max(most_held, int(load(_word(work.touches, 0, lane), np.float64)))
        total += int(load(_word(work.touches, 1, lane), np.float64))
    return most_held, total


@routine
def store_block(
    work: Record,
    first: int,
    count: int,
    pairs: Array,
    known: int,
    kinds: Array,
    motion: Array,
    impulses: Array,
    memory: Array,
    remembered: Array,
    rows: Array,
    row: int,
) -> None:
    for lane in range(count):
        world, held = first + lane, 0
        for slot in range(kinds.shape[1]):
            if kinds[world, slot] == DYNAMIC:
                target = address_of(motion[world, slot].position)
                _copy_out(work.bodies + slot * BODY_SIZE, _STATE_WORDS, lane, target)
        for index in range(impulses.shape[1]):
            target = address_of(impulses[world, index].impulses)
            _copy_out(work.joints + index * JOINT_SIZE + JOINT_IMPULSES, ROWS + 2, lane, target)
        for place in range(known):
            info = pairs[place]
            if info.solid >> lane & 1:
                start = memory[world, held]
                start.key = info.key
                for number in range(POINTS):
                    address = work.points + (info.index * POINTS + number) * POINT_SIZE
                    _copy_out(address, 4, lane, address_of(start.impulses) + 32 * number)
                held += 1
            if info.touched >> lane & 1:
                contact, address = rows[row], work.pairs + info.index * PAIR_SIZE
                contact.world, contact.a, contact.b, contact.last = world, info.a, info.b, info.touching >> lane & 1
                _copy_out(address, 7, lane, address_of(contact.point))
                for axis in range(3):
                    contact.total_impulse[axis] = contact.normal[axis] * contact.impulse
                    contact.last_force[axis] = contact.last_torque[axis] = 0.0
                row += 1
        remembered[world] = held

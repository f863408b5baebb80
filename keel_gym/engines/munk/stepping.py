"""The compiled loop that brings each space up to date and steps it."""

import math

import numpy as np
from numba import types

from keel_gym.compiled.jit import Array, Record, callback, inline, kernel, routine
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import load, prefetch, record_at
from keel_gym.compiled.structs import address, row_address
from keel_gym.compiled.vectors import ZERO, add, cross, put, scale, sub
from keel_gym.engines.munk import library as cp
from keel_gym.engines.munk.building import free_world, rebuild, set_pose, set_velocity
from keel_gym.engines.munk.pacing import pieces_needed
from keel_gym.engines.munk.seams import smooth_seam
from keel_gym.engines.munk.work import (
    HELD_BODY,
    Work,
    change_at,
    held_body_at,
    held_joint_at,
    joint_state_at,
    kind_at,
    motion_at,
    overstrain,
    properties_at,
    work_at,
)
from keel_gym.engines.protocol import (
    CONTACT,
    DYNAMIC,
    FRESH,
    JOINTS_CHANGED,
    KINEMATIC,
    MOVED,
    NEW,
    RESHAPED,
    STATIC,
    VELOCITY,
    Geometry,
)

_ROW_WORDS = CONTACT.itemsize // 8
_MOST_PIECES = 1000.0  # of one substep


@callback(types.void(types.int64, types.int64, types.int64))
def note_arbiter(arbiter: int, space: int, work_address: int) -> None:
    """The pre-solve handler, which unlike post-solve also hears of sensors."""
    work, pair = work_at(work_address), record_at(arbiter, cp.ARBITER)
    cp.array_push(work.touching, arbiter)
    for own, other, sign in ((pair.a, pair.b, 1.0), (pair.b, pair.a, -1.0)):
        shape = record_at(own, cp.SHAPE)
        if (shape.next or shape.previous) and shape.klass == record_at(work.prototypes[cp.A_SEGMENT], cp.SHAPE).klass:
            smooth_seam(pair, record_at(own, cp.SEGMENT), record_at(other, cp.SHAPE), sign)


@kernel
def free_worlds(work_address: int, count: int) -> None:
    work = work_at(work_address)
    for world in range(count):
        work.world = world
        free_world(work)


@inline
def _load(work: Work, slot: int, first: bool, substep: float) -> None:
    """Gravity and damping go in as forces, which the library applies between moving bodies and solving contacts."""
    body, motion = record_at(held_body_at(work, slot).handle, cp.BODY), motion_at(work, slot)
    vx, vy, angular_velocity = body.v[0], body.v[1], body.w
    if first:
        vx, vy, angular_velocity = motion.velocity[0], motion.velocity[1], motion.angular_velocity[2]
    rate = properties_at(work, slot).damping * substep
    if rate > 0.0:
        kept = math.exp(-rate) if rate < 746.0 else 0.0  # the same, without the slow path for underflow
        vx, vy, angular_velocity = vx * kept, vy * kept, angular_velocity * kept
    for axis, velocity in enumerate((vx, vy)):
        gravity = load(row_address(work.gravity, work.world, axis), np.float64)
        body.f[axis] = motion.force[axis] + body.m * (gravity + (velocity - body.v[axis]) / substep)
    body.t = motion.torque[2] + body.i * (angular_velocity - body.w) / substep
    # A light link under great tension would sway faster than the substep can follow. That is damped, implicitly.
    added = overstrain(held_body_at(work, slot), substep)
    body.i_inv, body.t = 1.0 / (body.i + added), body.t - added * body.w / substep


@inline
def _new_contact_row(work: Work) -> Record:
    words = record_at(work.contact_rows, cp.ARRAY)
    if words.num + _ROW_WORDS <= words.max:
        words.num += _ROW_WORDS
    else:
        for _ in range(_ROW_WORDS):
            cp.array_push(work.contact_rows, 0)
    return record_at(words.arr + 8 * (words.num - _ROW_WORDS), CONTACT)


@inline
def _note(work: Work, arbiter: Record, last: bool, substep: float) -> None:
    row, body = _new_contact_row(work), record_at(arbiter.body_a, cp.BODY)
    x, y = arbiter.n[0], arbiter.n[1]
    impulse, total, arm, moment = 0.0, ZERO, ZERO, ZERO
    for index in range(arbiter.count):
        contact = record_at(arbiter.contacts + index * cp.CONTACT_POINT_SIZE, cp.CONTACT_POINT)
        arm = contact.r1[0], contact.r1[1], 0.0
        received = x * contact.jnAcc - y * contact.jtAcc, y * contact.jnAcc + x * contact.jtAcc, 0.0
        impulse, total, moment = impulse + contact.jnAcc, add(total, received), add(moment, cross(arm, received))
    row.a, row.b = record_at(arbiter.a, cp.SHAPE).user_data, record_at(arbiter.b, cp.SHAPE).user_data
    row.world, row.last, row.impulse = work.world, np.int32(last), impulse
    put(row.point, add((body.p[0], body.p[1], 0.0), arm))
    put(row.normal, (x, y, 0.0))
    put(row.total_impulse, total)
    put(row.last_force, scale(total, last / substep))
    put(row.last_torque, scale(sub(moment, cross(arm, total)), last / substep))


@inline
def _prefetch(work: Work, world: int) -> None:
    """Spaces lie scattered over the heap, and waiting for them costs about as much as stepping them."""
    prefetch(work.spaces[world], 640)
    for table in (work.held_joints, work.joint_states):
        prefetch(row_address(table, world, 0), work.joint_count * table.row_size)
    for slot in range(work.slots):
        if kind_at(work, slot) != STATIC:
            prefetch(record_at(row_address(work.held_bodies, world, slot), HELD_BODY).handle, 256)


@routine
def _apply_changes(work: Work, space: int) -> None:
    for slot in range(work.slots):
        change, kind = change_at(work, slot), kind_at(work, slot)
        if not (change or kind == KINEMATIC) or not held_body_at(work, slot).handle:
            continue
        handle, motion = held_body_at(work, slot).handle, motion_at(work, slot)
        body = record_at(handle, cp.BODY)
        if kind == KINEMATIC and body.a == motion.angle:  # spares the sine and cosine
            put(body.p, (motion.position[0], motion.position[1]))
        elif change & MOVED or kind == KINEMATIC:
            set_pose(handle, motion)
            if kind == STATIC:
                cp.space_reindex_body(space, handle)
        # The library moves bodies before it solves contacts, so a new velocity would drive a body into what it
        # touches. Such a body gets it from `_load` instead, where the solver has a say.
        pressed = kind == DYNAMIC and change == VELOCITY and body.arbiters != 0
        if not pressed:
            set_velocity(handle, motion)


@routine
def _change_pace(work: Work, space: Record, substep: float) -> None:
    """Fit what the last substep left to one of another length.

    The library would scale the impulses that it starts from, but not its count of them, which then bounces bodies too
    hard. And the bias velocities would overshoot in a longer substep.
    """
    ratio, arbiters = substep / space.last_step, record_at(space.arbiters, cp.ARRAY)
    space.last_step = substep
    for index in range(arbiters.num):
        arbiter = record_at(load(arbiters.arr + 8 * index, np.int64), cp.ARBITER)
        for number in range(arbiter.count):
            contact = record_at(arbiter.contacts + number * cp.CONTACT_POINT_SIZE, cp.CONTACT_POINT)
            contact.jnAcc, contact.jtAcc = contact.jnAcc * ratio, contact.jtAcc * ratio
    for slot in range(work.slots if ratio > 1.0 else 0):
        if kind_at(work, slot) == DYNAMIC:
            body = record_at(held_body_at(work, slot).handle, cp.BODY)
            put(body.v_bias, (body.v_bias[0] / ratio, body.v_bias[1] / ratio))
            body.w_bias /= ratio


@routine
def _advance(work: Work, space: int, substep: float, first: bool, last: bool) -> None:
    work.substep = substep
    if 0.0 < record_at(space, cp.SPACE).last_step != substep:
        _change_pace(work, record_at(space, cp.SPACE), substep)
    for slot in range(work.slots):
        if kind_at(work, slot) == DYNAMIC:
            _load(work, slot, first, substep)
    arbiters = record_at(work.touching, cp.ARRAY)
    arbiters.num = 0
    cp.space_step(space, substep)
    for index in range(arbiters.num):
        _note(work, record_at(load(arbiters.arr + 8 * index, np.int64), cp.ARBITER), last, substep)


@inline
def _prepare_world(work: Work, geometry: Geometry, corners: Array) -> int:
    """Follow what was written since the last step. Returns the space."""
    world_change, changes = load(work.world_changes + work.world, np.uint8), 0
    fresh = world_change & FRESH != 0 or work.spaces[work.world] == 0
    for slot in range(work.slots):
        changes |= change_at(work, slot)
    if fresh or world_change & JOINTS_CHANGED or changes & (RESHAPED | NEW):
        rebuild(work, fresh, fresh or world_change & JOINTS_CHANGED != 0, geometry, corners)
    space = work.spaces[work.world]
    if not fresh:
        _apply_changes(work, space)
    handler = record_at(cp.space_handler(space), cp.HANDLER)
    handler.preSolveFunc, handler.userData = work.listener, address(work)
    for index in range(work.joint_count):
        held_joint_at(work, index).user_data = address(work)
        joint_state_at(work, index).effort = 0.0
    return space


@job
def step_worlds(
    works: Array, geometry: Geometry, corners: Array, dt: float, substeps: int, adaptive: bool, thread: int, start: int,
    stop: int,
) -> int:  # fmt: skip
    """`works` and `corners` are by thread. If `adaptive`, each world cuts its substeps as finely as it needs."""
    work, substep = work_at(works[thread]), dt / substeps
    work.dt = dt
    for world in range(start, stop):
        work.world = world
        _prefetch(work, min(world + 1, stop - 1))
        space = _prepare_world(work, geometry, corners[thread])
        for number in range(substeps):
            left = substep
            while left > 0.0:
                pieces = min(pieces_needed(work, left), _MOST_PIECES * left / substep) if adaptive else 1.0
                piece = left / np.ceil(pieces) if pieces > 1.0 else left
                _advance(work, space, piece, number == 0 and left == substep, number == substeps - 1 and piece == left)
                left -= piece
        for slot in range(work.slots):
            if kind_at(work, slot) == DYNAMIC:
                body, state = record_at(held_body_at(work, slot).handle, cp.BODY), motion_at(work, slot)
                put(state.position, (body.p[0], body.p[1]))
                put(state.velocity, (body.v[0], body.v[1]))
                state.angle, state.angular_velocity[2] = body.a, body.w
    return 0

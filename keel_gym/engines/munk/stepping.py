"""The compiled loop that brings each space up to date and steps it."""

import math

import numpy as np
from numba import types

from keel_gym.compiled.jit import Array, Record, callback, inline, kernel, routine
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import load, prefetch, record_at
from keel_gym.compiled.vectors import ZERO, Vec, add, add_scaled, cross, dot, put, scale, sub, unit, vec
from keel_gym.engines.laws import is_servo, motor_effort, motor_gain, note_contact, spring_force
from keel_gym.engines.munk import library as cp
from keel_gym.engines.munk.building import (
    DRIVE,
    FAR,
    add_body,
    add_joint,
    add_motor,
    fitting_slop,
    free_body,
    free_constraints,
    free_world,
    set_pose,
    set_velocity,
)
from keel_gym.engines.protocol import (
    CONTACT,
    DYNAMIC,
    FIXED,
    FRESH,
    HINGE,
    JOINTS_CHANGED,
    KINEMATIC,
    MOTOR_VELOCITY,
    MOVED,
    NEW,
    RESHAPED,
    SLIDER,
    STATIC,
    VELOCITY,
    Geometry,
)

_ROW_WORDS = CONTACT.itemsize // 8


@callback(types.void(types.int64, types.int64, types.int64))
def note_arbiter(arbiter: int, space: int, touching: int) -> None:
    """The pre-solve handler, which unlike post-solve also hears of sensors."""
    cp.array_push(touching, arbiter)


@kernel
def free_worlds(spaces: Array, handles: Array, constraints: Array) -> None:
    for world in range(len(spaces)):
        free_world(spaces, handles, constraints, world)


@inline
def _body_of(space: int, handles: Array, slot: int) -> int:
    return handles[slot] if slot >= 0 else cp.space_static_body(space)


@routine
def _rebuild(
    space: int,
    fresh: bool,
    rejoin: bool,
    handles: Array,
    constraints: Array,
    changes: Array,
    kinds: Array,
    bodies: Array,
    motion: Array,
    shapes: Array,
    joints: Array,
    topology: Array,
    owners: Array,
    next_part: Array,
    geometry: Geometry,
    prototypes: Array,
    corners: Array,
) -> None:
    """Replace whatever was reshaped in one world. The bridge marks a world's joints whenever it marks their bodies."""
    if rejoin:
        free_constraints(space, constraints)
    reshaped = fresh
    for slot in range(len(handles)):
        if changes[slot] & (RESHAPED | NEW):
            reshaped = True
            if handles[slot]:
                free_body(space, handles[slot])
                handles[slot] = 0
    for slot in range(len(handles) if reshaped else 0):
        if not handles[slot] and DYNAMIC <= kinds[slot] <= KINEMATIC:
            handles[slot] = add_body(
                space, slot, kinds[slot], bodies[slot], motion[slot], shapes, next_part, geometry, prototypes, corners
            )
    if reshaped:
        cp.space_set_slop(space, fitting_slop(shapes, kinds, owners, geometry.info))
    for index in range(len(topology) if rejoin else 0):
        edge = topology[index]
        parent = _body_of(space, handles, edge.parent)
        add_joint(space, edge.kind, parent, handles[edge.child], joints[index], constraints[index], prototypes)


@inline
def _load(body: Record, properties: Record, motion: Record, gravity: Array, first: bool, substep: float) -> None:
    """Gravity and damping go in as forces, which the library applies between moving bodies and solving contacts."""
    vx, vy, angular_velocity = body.v[0], body.v[1], body.w
    if first:
        vx, vy, angular_velocity = motion.velocity[0], motion.velocity[1], motion.angular_velocity[2]
    if properties.damping > 0.0:
        rate = properties.damping * substep
        kept = math.exp(-rate) if rate < 746.0 else 0.0  # the same, without the slow path for underflow
        vx, vy, angular_velocity = vx * kept, vy * kept, angular_velocity * kept
    body.f[0] = motion.force[0] + body.m * (gravity[0] + (vx - body.v[0]) / substep)
    body.f[1] = motion.force[1] + body.m * (gravity[1] + (vy - body.v[1]) / substep)
    body.t = motion.torque[2] + body.i * (angular_velocity - body.w) / substep


@inline
def _turned(body: Record, v: Vec) -> Vec:
    cosine, sine = body.transform[0], body.transform[1]
    return cosine * v[0] - sine * v[1], sine * v[0] + cosine * v[1], 0.0


@inline
def _velocity_at(body: Record, arm: Vec) -> Vec:
    return add((body.v[0], body.v[1], 0.0), cross((0.0, 0.0, body.w), arm))


@inline
def _push(body: Record, force: Vec, torque: float) -> None:
    put(body.f, (body.f[0] + force[0], body.f[1] + force[1]))
    body.t += torque


@inline
def _prefetch(spaces: Array, handles: Array, constraints: Array, kinds: Array, world: int) -> None:
    """Spaces lie scattered over the heap, and waiting for them costs about as much as stepping them."""
    prefetch(spaces[world], 640)
    for slot in range(handles.shape[1]):
        if kinds[world, slot] != STATIC:
            prefetch(handles[world, slot], 256)
    for index in range(constraints.shape[1]):
        prefetch(constraints[world, index, 0], 256)
        prefetch(constraints[world, index, 1], 192)


@routine
def _drive(
    kind: int, joint: Record, target: float, parent_handle: int, child_handle: int, motor: int, substep: float
) -> None:
    """A joint's spring, damping and motor for the coming substep, from where its bodies will be by then."""
    parent, child = record_at(parent_handle, cp.BODY), record_at(child_handle, cp.BODY)
    if kind == HINGE:
        speed = child.w - parent.w
        position = child.a - parent.a - joint.rest_angle + speed * substep
        effort = motor_effort(joint, target) - joint.damping * speed
        _push(child, ZERO, effort)
        _push(parent, ZERO, -effort)
    else:
        parent_arm, child_arm = _turned(parent, vec(joint.parent_anchor)), _turned(child, vec(joint.child_anchor))
        reach = add((child.p[0] - parent.p[0], child.p[1] - parent.p[1], 0.0), child_arm)
        rate = sub(_velocity_at(child, child_arm), _velocity_at(parent, reach if kind == SLIDER else parent_arm))
        gap = add_scaled(sub(reach, parent_arm), rate, substep)
        axis = _turned(parent, vec(joint.axis)) if kind == SLIDER else unit(gap)
        position, speed = dot(gap, axis), dot(rate, axis)
        effort = motor_effort(joint, target) + spring_force(
            joint.stiffness, joint.damping, position - joint.rest_length, speed
        )
        force = scale(axis, effort)
        _push(child, force, cross(child_arm, force)[2])
        _push(parent, scale(force, -1.0), -cross(parent_arm, force)[2])
    if not motor:
        return
    wanted = target if joint.motor == MOTOR_VELOCITY else motor_gain(joint, substep) * (target - position)
    record_at(motor, cp.CONSTRAINT).max_force = joint.max_force if is_servo(joint) else 0.0
    if kind == HINGE:
        cp.motor_set_rate(motor, -wanted)
    else:
        rod = record_at(motor, cp.PIN)
        rod.max_bias, rod.distance = abs(wanted), 2.0 * FAR if wanted > 0.0 else 0.0


@inline
def _note(row: Record, world: int, arbiter: Record, last: bool) -> None:
    body, impulse, point = record_at(arbiter.body_a, cp.BODY), 0.0, ZERO
    for index in range(arbiter.count):
        contact = record_at(arbiter.contacts + index * cp.CONTACT_POINT_SIZE, cp.CONTACT_POINT)
        impulse += contact.jnAcc
        point = body.p[0] + contact.r1[0], body.p[1] + contact.r1[1], 0.0
    a, b = record_at(arbiter.a, cp.SHAPE).user_data, record_at(arbiter.b, cp.SHAPE).user_data
    note_contact(row, world, a, b, last, point, (arbiter.n[0], arbiter.n[1], 0.0), impulse)


@routine
def _apply_changes(space: int, handles: Array, changes: Array, kinds: Array, motion: Array) -> None:
    for slot in range(len(handles)):
        handle, change = handles[slot], changes[slot]
        if not handle or not (change or kinds[slot] == KINEMATIC):
            continue
        body, state = record_at(handle, cp.BODY), motion[slot]
        if kinds[slot] == KINEMATIC and body.a == state.angle:  # spares the sine and cosine
            put(body.p, (state.position[0], state.position[1]))
        elif change & MOVED or kinds[slot] == KINEMATIC:
            set_pose(handle, motion[slot])
            if kinds[slot] == STATIC:
                cp.space_reindex_body(space, handle)
        # The library moves bodies before it solves contacts, so a new velocity would drive a body into what it
        # touches. Such a body gets it from `_load` instead, where the solver has a say.
        pressed = kinds[slot] == DYNAMIC and change == VELOCITY and body.arbiters != 0
        if not pressed:
            set_velocity(handle, motion[slot])


@job
def step_worlds(
    spaces: Array,
    handles: Array,
    constraints: Array,
    world_changes: Array,
    changes: Array,
    kinds: Array,
    bodies: Array,
    motion: Array,
    shapes: Array,
    joints: Array,
    joint_states: Array,
    topology: Array,
    owners: Array,
    next_part: Array,
    gravity: Array,
    geometry: Geometry,
    prototypes: Array,
    listener: int,
    corners_by_thread: Array,
    rows_by_thread: Array,
    substep: float,
    substeps: int,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Each thread has one of the library's growing arrays, which gets the contact rows word by word."""
    touching, corners, rows = cp.array_new(np.int32(16)), corners_by_thread[thread], rows_by_thread[thread]
    arbiters, words = record_at(touching, cp.ARRAY), record_at(rows, cp.ARRAY)
    for world in range(start, stop):
        _prefetch(spaces, handles, constraints, kinds, min(world + 1, stop - 1))
        fresh = world_changes[world] & FRESH != 0 or spaces[world] == 0
        if fresh:
            free_world(spaces, handles, constraints, world)
            spaces[world] = cp.space_new()
            cp.space_set_persistence(spaces[world], np.int32(1))  # keeps two contact buffers in use instead of four
        space = spaces[world]
        all_changes = 0
        for slot in range(handles.shape[1]):
            all_changes |= changes[world, slot]
        if fresh or world_changes[world] & JOINTS_CHANGED or all_changes & (RESHAPED | NEW):
            _rebuild(
                space, fresh, fresh or world_changes[world] & JOINTS_CHANGED != 0, handles[world], constraints[world],
                changes[world], kinds[world], bodies[world], motion[world], shapes[world], joints[world], topology,
                owners, next_part, geometry, prototypes, corners,
            )  # fmt: skip
        if not fresh:
            _apply_changes(space, handles[world], changes[world], kinds[world], motion[world])
        handler = record_at(cp.space_handler(space), cp.HANDLER)
        handler.preSolveFunc, handler.userData = listener, touching

        for number in range(substeps):
            for slot in range(handles.shape[1]):
                if kinds[world, slot] == DYNAMIC:
                    body = record_at(handles[world, slot], cp.BODY)
                    _load(body, bodies[world, slot], motion[world, slot], gravity[world], number == 0, substep)
            for index in range(len(topology)):
                edge = topology[index]
                if edge.kind != FIXED:
                    parent, child = _body_of(space, handles[world], edge.parent), handles[world, edge.child]
                    joint, made = joints[world, index], constraints[world, index]
                    if is_servo(joint) and not made[DRIVE]:
                        made[DRIVE] = add_motor(space, edge.kind, parent, child, joint, prototypes)
                    _drive(edge.kind, joint, joint_states[world, index].target, parent, child, made[DRIVE], substep)
            arbiters.num = 0
            cp.space_step(space, substep)
            for index in range(arbiters.num):
                arbiter = record_at(load(arbiters.arr + 8 * index, np.int64), cp.ARBITER)
                for _ in range(_ROW_WORDS):
                    cp.array_push(rows, 0)
                row = record_at(words.arr + 8 * (words.num - _ROW_WORDS), CONTACT)
                _note(row, world, arbiter, number == substeps - 1)

        for slot in range(handles.shape[1]):
            if kinds[world, slot] == DYNAMIC:
                body, state = record_at(handles[world, slot], cp.BODY), motion[world, slot]
                put(state.position, (body.p[0], body.p[1]))
                put(state.velocity, (body.v[0], body.v[1]))
                state.angle, state.angular_velocity[2] = body.a, body.w
    cp.array_free(touching)
    return 0

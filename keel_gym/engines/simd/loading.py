"""Copying a block of worlds from the tables into lanes. A table of the Model that all worlds share is read once."""

import math

import numpy as np

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import (
    BYTES,
    WIDTH,
    bits,
    choose,
    from_bits,
    in_lane,
    most,
    nothing,
    splat,
    where,
    with_lane,
)
from keel_gym.compiled.memory import load
from keel_gym.compiled.structs import Stage, address, load_lanes, row_address, run, transpose
from keel_gym.compiled.vectors import add, basis, compose, cross, dot, from_frame, into_frame, scale, sub, unrotate, vec
from keel_gym.engines.protocol import BALL, DYNAMIC, FIXED, HINGE, JOINT_STATE, MOTION, MOTOR_OFF, offset_of
from keel_gym.engines.simd.dynamics.rotations import about_z
from keel_gym.engines.simd.dynamics.sparse import diagonal_at
from keel_gym.engines.simd.mechanism import HAS_HISTORY, PLANAR, slides_of
from keel_gym.engines.simd.records import work_at

POSE_WORDS, STATE_WORDS = offset_of(MOTION, "velocity") // 8, offset_of(MOTION, "force") // 8
_LOAD_WORDS = MOTION.itemsize // 8 - STATE_WORDS
_SCALAR_WORDS, _BALL_WORDS = offset_of(JOINT_STATE, "rotation") // 8, JOINT_STATE.itemsize // 8
_HINGE_SIZE = 0.25  # radians: what a shape's thickness is to a contact's tolerances


@inline
def _is_due(work: Record, table: Record) -> bool:
    return table.start != 0 and (table.stride != 0 or not work.model_is_loaded)


@inline
def _read(work: Record, table: Record, row: int, target: Record) -> None:
    if table.start:
        load_lanes(table, work.first, work.count, row, target)


@inline
def _read_words(work: Record, table: Record, row: int, first: int, words: int, target: Record) -> None:
    transpose(
        row_address(table, work.first, row) + 8 * first,
        table.stride,
        work.count,
        words,
        address(target) + first * BYTES,
    )


@inline
def joint_words(kind: int) -> int:
    """How much of a joint's state is in use."""
    return _BALL_WORDS if kind == BALL else _SCALAR_WORDS


@routine
def _load_body(work: Record, index: int) -> None:
    link, sources, lanes = work.links[index], work.sources, 0
    body, pose = work.bodies[link.child], work.poses[link.child]
    _read(work, sources.bodies, link.child, body)
    _read(work, sources.soft_bodies, link.child, body.soft)
    for lane in range(WIDTH):
        kind = load(row_address(sources.kinds, work.first + min(lane, work.count - 1), link.child), np.int8)
        lanes |= (kind == DYNAMIC) << lane
    dynamic, (x, y, z) = from_bits(lanes), body.inertia
    pose.dynamic, body.origin = where(dynamic, 1.0, 0.0), choose(dynamic, body.origin, nothing())
    body.damping, body.angular_damping = where(dynamic, body.damping, 0.0), where(dynamic, body.angular_damping, 0.0)
    body.damped, body.uneven = bits(body.damping + body.angular_damping > 0.0), lanes & ~bits((x == y) & (x == z))
    if work.options.soft:
        given, moves = body.soft.inverse_weight, dynamic & (splat(work.last_dofs[link.child]) >= 0.0)
        own = given[0] + given[1] == 0.0
        linear, angular = where(own, 1.0 / body.mass, given[0]), where(own, 3.0 / (x + y + z), given[1])
        body.soft.inverse_weight = where(moves, linear, 0.0), where(moves, angular, 0.0)
    for number in range(link.dofs if link.joint < 0 else 0):
        dof, turning = link.dof + number, number - slides_of(link)
        work.mobile[dof] = pose.dynamic
        if index >= work.tree_links:
            inertia = where(dynamic, body.mass if turning < 0 else body.inertia[turning], 1.0)
            work.inertia.values[diagonal_at(work.inertia, dof)], work.factor.pivots[dof] = (
                inertia,
                pose.dynamic / inertia,
            )


@routine
def _load_joint(work: Record, index: int) -> None:
    joint, place = work.joints[index], work.places[index]
    _read(work, work.sources.joints, index, joint)
    _read(work, work.sources.soft_joints, index, joint.soft)
    joint.quarter_turn, child = compose((*joint.axis, splat(0.0)), joint.rest), work.bodies[place.child]
    gyration = math.sqrt(most(most(child.inertia[0], child.inertia[1]), child.inertia[2]) / child.mass)
    joint.size = splat(_HINGE_SIZE) if place.kind == HINGE or place.kind == BALL else gyration
    joint.motorised, joint.rubbing = bits(joint.motor > MOTOR_OFF), bits(joint.friction > 0.0)
    joint.limited, joint.sprung = (
        bits((joint.lower > -math.inf) | (joint.upper < math.inf)),
        bits(joint.stiffness > 0.0),
    )
    joint.low = joint.high = splat(0.0)


@routine
def _load_model(work: Record) -> None:
    sources = work.sources
    bodies = _is_due(work, sources.bodies) or _is_due(work, sources.kinds) or _is_due(work, sources.soft_bodies)
    if _is_due(work, sources.gravity):
        _read_words(work, sources.gravity, 0, 0, 3, work)  # it is the first field
    mass = splat(0.0)
    for index in range(work.link_count if bodies else 0):
        slot = work.links[index].child
        if work.links[index].last:
            _load_body(work, index)
            mass += where(work.poses[slot].dynamic > 0.0, work.bodies[slot].mass, 0.0)
    if bodies:
        work.least_inverse_mass, work.damping_substep = 1.0 / most(mass, 1e-100), -1.0
    if bodies or _is_due(work, sources.joints) or _is_due(work, sources.soft_joints):
        for index in range(work.joint_count):
            _load_joint(work, index)
    for index in range(work.actuator_count if _is_due(work, sources.actuators) else 0):
        _read(work, sources.actuators, index, work.actuators[index])


@inline
def _set_damping(work: Record) -> None:
    """The share of its velocity that each body keeps over a substep."""
    for index in range(work.link_count):
        body = work.bodies[work.links[index].child]
        body.kept = body.angular_kept = splat(1.0)
        for lane in range(WIDTH if body.damped else 0):
            body.kept = with_lane(body.kept, lane, math.exp(-work.substep * in_lane(body.damping, lane)))
            kept = math.exp(-work.substep * in_lane(body.angular_damping, lane))
            body.angular_kept = with_lane(body.angular_kept, lane, kept)
    work.damping_substep = work.substep


@inline
def _load_still_body(work: Record, slot: int) -> bool:
    """Returns whether it stands elsewhere than in the last block."""
    body, pose = work.bodies[slot], work.poses[slot]
    motion, before = body.motion, body.motion.orientation
    _read_words(work, work.sources.motion, slot, 0, POSE_WORDS, motion)
    if work.planar:
        motion.orientation = about_z(motion.angle)
    shift, turn = sub(motion.position, pose.position), sub(motion.orientation[:3], before[:3])
    same = (abs(shift[0]) + abs(shift[1]) + abs(shift[2]) + abs(turn[0]) + abs(turn[1]) + abs(turn[2]) == 0.0) & (
        motion.orientation[3] == before[3]
    )
    if not bits(~same):
        return False
    pose.position, pose.axes, body.reference = motion.position, basis(motion.orientation), motion.position
    return True


@inline
def _note_jolt(work: Record, link: Record, body: Record) -> None:
    """A kinematic root whose velocity has changed accelerates in the first substep, which all that it bears feels."""
    before, motion = work.history + link.history, body.motion
    driven = (work.poses[link.child].dynamic == 0.0) & (work.history[HAS_HISTORY] > 0.0)
    linear = choose(driven, scale(sub(motion.velocity, vec(before)), 1.0 / work.substep), nothing())
    angular = choose(driven, scale(sub(motion.angular_velocity, vec(before + 3)), 1.0 / work.substep), nothing())
    body.jolt.linear, body.jolt.angular, body.jolted = (
        linear,
        angular,
        bits(dot(linear, linear) + dot(angular, angular) > 0.0),
    )
    before[0], before[1], before[2] = choose(work.poses[link.child].dynamic > 0.0, nothing(), motion.velocity)
    before[3], before[4], before[5] = choose(work.poses[link.child].dynamic > 0.0, nothing(), motion.angular_velocity)


@inline
def _load_root(work: Record, link: Record, body: Record) -> None:
    motion, q, v = body.motion, work.coordinates + link.coordinate, work.velocities + link.dof
    if link.kind == PLANAR:
        q[0], q[1], q[2] = motion.position[0], motion.position[1], motion.angle
        v[0], v[1], v[2] = motion.velocity[0], motion.velocity[1], motion.angular_velocity[2]
    else:
        axes, position, velocity = basis(motion.orientation), motion.position, motion.velocity
        if work.options.soft:
            arm = from_frame(axes, body.origin)
            position, velocity = add(position, arm), add(velocity, cross(motion.angular_velocity, arm))
        (q[0], q[1], q[2]), (q[3], q[4], q[5], q[6]) = position, motion.orientation
        (v[0], v[1], v[2]), (v[3], v[4], v[5]) = velocity, into_frame(axes, motion.angular_velocity)
    if not link.lone:
        _note_jolt(work, link, body)


@inline
def _load_joint_state(work: Record, index: int) -> None:
    place, joint = work.places[index], work.joints[index]
    state, q, v = joint.state, work.coordinates + place.coordinate, work.velocities + place.dof
    _read_words(work, work.sources.joint_states, index, 0, joint_words(place.kind), state)
    state.effort = splat(0.0)
    if place.dof >= 0 and place.kind == BALL:
        q[0], q[1], q[2], q[3] = rotation = compose(state.rotation, joint.rest)
        v[0], v[1], v[2] = unrotate(rotation, state.angular_velocity)
    elif place.dof >= 0:
        q[0], v[0] = state.position, state.velocity


@Stage
def load_block(place: int) -> int:
    """Read `work.count` worlds from `work.first` on."""
    work = work_at(place)
    sources, collision = work.sources, work.collision[0]
    _load_model(work)
    if work.damping_substep != work.substep:
        _set_damping(work)
    transpose(
        row_address(sources.history, work.first, 0),
        sources.history.stride,
        work.count,
        work.history_words,
        address(work.history),
    )
    for index in range(work.link_count):
        link = work.links[index]
        body = work.bodies[link.child]
        if link.joint < 0:
            _read(work, sources.motion, link.child, body.motion)
            _load_root(work, link, body)
        elif link.last:
            _read_words(work, sources.motion, link.child, STATE_WORDS, _LOAD_WORDS, body.motion)
        force, torque = body.motion.force, body.motion.torque
        body.loaded = bits(dot(force, force) + dot(torque, torque) + abs(body.soft.gravity_compensation) > 0.0)
    for index in range(work.joint_count):
        if work.places[index].kind != FIXED:
            _load_joint_state(work, index)
    for index in range(work.actuator_count):
        _read(work, sources.actuator_states, index, work.actuators[index].state)
    moved = work.shapes_vary or not work.model_is_loaded
    for index in range(work.still_count):
        moved |= _load_still_body(work, work.still[index])
    collision.first, collision.count, collision.substep = work.first, work.count, work.substep
    if moved:
        run(collision.load, address(collision))
    work.model_is_loaded = 1
    return 0

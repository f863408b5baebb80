"""Joints: their frames, their coordinates from the bodies' states, and those states from the coordinates."""

import math

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import address_in, prefetch, store
from keel_gym.compiled.vectors import (
    IDENTITY,
    ZERO,
    Quat,
    Vec,
    add,
    add_scaled,
    compose,
    cross,
    dot,
    from_axis,
    from_euler,
    inverse,
    length,
    normalized,
    over,
    put,
    quat,
    rotate,
    scale,
    sub,
    times,
    to_rotation_vector,
    unit,
    unrotate,
    vec,
)
from keel_gym.engines.laws import State, measure_joint, state_of
from keel_gym.engines.protocol import (
    BALL,
    CHANGED,
    DYNAMIC,
    FIXED,
    HINGE,
    JOINTS_CHANGED,
    MOTOR_OFF,
    MOVED,
    NEW,
    RESHAPED,
    SLIDER,
    SPRING,
    VELOCITY,
)
from keel_gym.physics import faults
from keel_gym.physics.fields import MOTOR, TELEPORT
from keel_gym.physics.poses import publish

# How far a written pose or velocity may miss its joint, as a share of the bodies' size, and still be snapped to it.
_TOLERANCE = 0.03
_LOOK_AHEAD = 3  # worlds
_POSING = MOVED | VELOCITY | RESHAPED | NEW


@routine
def _free_turn(joint: Record, kind: int) -> tuple[Quat, Vec]:
    """The turn and spin that the joint's coordinates call for."""
    if kind == HINGE:
        return from_axis(vec(joint.axis), joint.position), scale(vec(joint.axis), joint.velocity)
    return (quat(joint.turn), vec(joint.spin)) if kind == BALL else (IDENTITY, ZERO)


@routine
def _pose_child(joint: Record, kind: int, parent: State, child: Record) -> None:
    turn, relative_spin = _free_turn(joint, kind)
    put(joint.turn, turn)
    put(joint.spin, relative_spin)
    orientation = normalized(compose(parent[1], compose(turn, quat(joint.rest))))
    slide = rotate(parent[1], vec(joint.axis)) if kind == SLIDER else ZERO
    reach = add_scaled(rotate(parent[1], vec(joint.parent_anchor)), slide, joint.position)
    arm = rotate(orientation, vec(joint.child_anchor))
    spin = add(parent[4], rotate(parent[1], relative_spin))
    velocity = add_scaled(add(parent[3], cross(parent[4], reach)), slide, joint.velocity)
    put(child.position, sub(add(parent[0], reach), arm))
    put(child.orientation, orientation)
    put(child.velocity, sub(velocity, cross(spin, arm)))
    put(child.spin, spin)
    child.angle = parent[2] + joint.rest_angle + (joint.position if kind == HINGE else 0.0)


@inline
def _publish(joint: Record, fields: Record, where: Record, world: int) -> None:
    fields.position, fields.velocity = joint.position, joint.velocity
    store(where.body + world * where.body_stride, joint.position)
    store(where.body + world * where.body_stride + 8, joint.velocity)


@inline
def _into_mass_frame(seen: Record, point: Vec) -> Vec:
    return unrotate(quat(seen.mass_frame), sub(times(point, vec(seen.scale)), vec(seen.mass_center)))


@routine
def _mobility(body: Record, kind: int, anchor: Vec, axis: Vec) -> float:
    """An upper bound on how readily a body gives way along a joint's coordinate."""
    if kind == SPRING:
        return 1.0 / body.mass + dot(anchor, anchor) / min(body.inertia[0], body.inertia[1], body.inertia[2])
    return dot(axis, over(axis, vec(body.inertia))) if kind == HINGE else 1.0 / body.mass


@routine
def _frame_joint(
    joint: Record, fields: Record, link: Record, seen: Array, bodies: Array, kinds: Array, planar: bool
) -> int:
    kind = link.kind
    drivable = kind == HINGE or kind == SLIDER
    axis = (0.0, 0.0, 1.0) if planar and kind == HINGE else vec(fields.axis)
    if drivable and length(axis) < 1e-12:
        return faults.NO_AXIS
    if fields.lower > fields.upper or fields.lower == math.inf or fields.upper == -math.inf:
        return faults.CROSSED_LIMITS
    limited = fields.lower > -math.inf or fields.upper < math.inf
    if not drivable and (limited or (fields.damping > 0.0 and kind != SPRING)):
        return faults.NOT_DRIVABLE
    if kind != SPRING and (fields.stiffness > 0.0 or fields.rest_length > 0.0):
        return faults.NOT_A_SPRING
    if kinds[link.child] != DYNAMIC:
        return faults.CHILD_NOT_DYNAMIC
    anchor, frame = vec(fields.parent_anchor), IDENTITY
    put(joint.child_anchor, _into_mass_frame(seen[link.child], vec(fields.child_anchor)))
    if link.parent >= 0:
        anchor, frame = _into_mass_frame(seen[link.parent], anchor), quat(seen[link.parent].mass_frame)
    put(joint.parent_anchor, anchor)
    put(joint.axis, unrotate(frame, unit(axis)))
    put(joint.rest, compose(inverse(frame), compose(from_euler(vec(fields.rest)), quat(seen[link.child].mass_frame))))
    joint.rest_angle, joint.lower, joint.upper = fields.rest[2], fields.lower, fields.upper
    joint.damping, joint.stiffness, joint.rest_length = fields.damping, fields.stiffness, fields.rest_length
    childs_axis = unrotate(quat(joint.rest), vec(joint.axis))
    mobility = _mobility(bodies[link.child], kind, vec(joint.child_anchor), childs_axis)
    if link.parent >= 0 and kinds[link.parent] == DYNAMIC:
        mobility += _mobility(bodies[link.parent], kind, anchor, vec(joint.axis))
    # Springs and damping act as forces, which overshoot in a substep longer than this.
    joint.longest_substep = 1.0 / max(fields.damping * mobility, math.sqrt(fields.stiffness * mobility))
    return faults.OK


@routine
def _fit_to_child(
    joint: Record, kind: int, parent: State, child: State, written: int, size: float, planar: bool
) -> int:
    """Take the coordinates from the pose or velocity that was written to the child, if the joint allows it."""
    position, velocity, turn, spin = joint.position, joint.velocity, quat(joint.turn), vec(joint.spin)
    gap, rate = measure_joint(joint, kind, parent, child, position, planar)
    free_turn, free_spin = _free_turn(joint, kind)
    twist = length(to_rotation_vector(compose(inverse(free_turn), quat(joint.turn))))
    slip = length(rate) + size * length(sub(vec(joint.spin), free_spin))
    pace = length(parent[3]) + length(child[3]) + size * (3.0 + length(parent[4]) + length(child[4]))
    fault = faults.OK
    if written & MOVED and (length(gap) > _TOLERANCE * size or twist > _TOLERANCE):
        fault = faults.PULLED_APART
    elif written & VELOCITY and slip > _TOLERANCE * pace:
        fault = faults.MOVING_APART
    if fault or not written & MOVED:
        joint.position = position
        put(joint.turn, turn)
    if fault or not written & VELOCITY:
        joint.velocity = velocity
        put(joint.spin, spin)
    return fault


@job
def push_joints(
    joint_seen: Array,
    joint_marks: Array,
    joint_places: Array,
    joints: Array,
    links: Array,
    seen: Array,
    marks: Array,
    places: Array,
    motion: Array,
    bodies: Array,
    kinds: Array,
    changes: Array,
    world_changes: Array,
    edited: Array,
    planar: bool,
    found: Array,
    worlds: Array,
    verbatim: bool,
    seat: int,
    start: int,
    stop: int,
) -> int:
    """Apply writes to joints and jointed bodies, from the roots outwards, up to the first fault.

    With `verbatim`, the bodies' states come from a snapshot and stand as they are.
    """
    for number in range(start, stop):
        world, ahead = worlds[number], worlds[min(number + 2 * _LOOK_AHEAD, stop - 1)]
        if not edited[world]:
            continue
        for index in range(len(links)):
            if joint_marks[ahead, index]:
                prefetch(address_in(joints, ahead, index), 96)
                prefetch(address_in(joint_seen, ahead, index), 96)
            link, joint, fields = links[index], joints[world, index], joint_seen[world, index]
            own, on_child = joint_marks[world, index], marks[world, link.child]
            on_parent = marks[world, link.parent] if link.parent >= 0 else 0
            drivable = link.kind == HINGE or link.kind == SLIDER
            if own & (MOTOR | NEW):
                if fields.motor != MOTOR_OFF and not drivable:
                    return faults.note(found, world, faults.NOT_DRIVABLE, index)
                joint.motor, joint.target = fields.motor, fields.target
                joint.max_force, joint.gain = fields.max_force, fields.gain
            if own & NEW:
                put(joint.turn, IDENTITY)
            if (own | on_child | on_parent) & (RESHAPED | NEW):
                fault = _frame_joint(joint, fields, link, seen[world], bodies[world], kinds[world], planar)
                if fault:
                    return faults.note(found, world, fault, index)
                world_changes[world] |= JOINTS_CHANGED
            if verbatim:
                continue
            if own & (MOVED | VELOCITY) and not own & NEW and not (drivable and link.in_tree):
                return faults.note(found, world, faults.NOT_POSABLE, index)
            written = (on_child | (MOVED if own & NEW else 0)) & (MOVED | VELOCITY) & ~own
            if written and link.in_tree:
                parent, child = state_of(motion, world, link.parent), state_of(motion, world, link.child)
                body, placed = bodies[world, link.child], seen[world, link.child]
                gyration = math.sqrt(max(body.inertia[0], body.inertia[1], body.inertia[2]) / body.mass)
                size = gyration + length(vec(joint.child_anchor))
                fault = _fit_to_child(joint, link.kind, parent, child, written, size, planar)
                unplaced = own & NEW and vec(placed.position) == ZERO and vec(placed.euler) == ZERO
                if fault and not (fault == faults.PULLED_APART and unplaced):
                    return faults.note(found, world, fault, index)
            if drivable and own & MOVED:
                joint.position = fields.position
            if drivable and own & VELOCITY:
                joint.velocity = fields.velocity

        # Only now may bodies move, since each was judged against its parent as written.
        for index in range(0 if verbatim else len(links)):
            link, joint, fields = links[index], joints[world, index], joint_seen[world, index]
            on_parent = marks[world, link.parent] if link.parent >= 0 else 0
            if link.parent >= 0 and kinds[world, link.parent] != DYNAMIC and not on_parent & TELEPORT:
                on_parent &= RESHAPED  # a driven kinematic parent drags its child along through the joint
            if not (joint_marks[world, index] | marks[world, link.child] | on_parent) & _POSING:
                continue
            parent = state_of(motion, world, link.parent)
            if not link.in_tree:
                measure_joint(joint, link.kind, parent, state_of(motion, world, link.child), joint.position, planar)
                _publish(joint, fields, joint_places[index], world)
                continue
            _pose_child(joint, link.kind, parent, motion[world, link.child])
            publish(motion[world, link.child], seen[world, link.child], places[link.child], world, planar)
            _publish(joint, fields, joint_places[index], world)
            marks[world, link.child] |= MOVED | VELOCITY
            changes[world, link.child] |= MOVED | VELOCITY
            world_changes[world] |= CHANGED
    return faults.OK


@job
def pull_joints(
    joint_seen: Array,
    joint_places: Array,
    joints: Array,
    links: Array,
    motion: Array,
    planar: bool,
    worlds: Array,
    dt: float,
    seat: int,
    start: int,
    stop: int,
) -> int:
    """Measure every joint, `dt` after the position in its column, and write the result there."""
    for world in worlds[start:stop]:
        for index in range(len(links)):
            link, joint, fields = links[index], joints[world, index], joint_seen[world, index]
            prefetch(address_in(joints, world + _LOOK_AHEAD, index), 256)
            prefetch(address_in(joint_seen, world + _LOOK_AHEAD, index), 16)
            prefetch(joint_places[index].body + (world + _LOOK_AHEAD) * joint_places[index].body_stride, 16)
            prefetch(address_in(motion, world + _LOOK_AHEAD, link.child), 128)
            if link.kind != FIXED:
                parent, child = state_of(motion, world, link.parent), state_of(motion, world, link.child)
                near = fields.position + fields.velocity * dt
                if link.kind == HINGE:  # given as a constant, so that the compiler drops the anchors' gap
                    measure_joint(joint, HINGE, parent, child, near, planar)
                else:
                    measure_joint(joint, link.kind, parent, child, near, planar)
                if dt > 0.0:
                    _publish(joint, fields, joint_places[index], world)
                else:
                    joint.position, joint.velocity = fields.position, fields.velocity
    return 0

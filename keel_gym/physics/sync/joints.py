"""Joints: their frames, their coordinates from the bodies' states, and those states from the coordinates."""

import math

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import store
from keel_gym.compiled.vectors import (
    IDENTITY,
    ZERO,
    Quat,
    Vec,
    add,
    add_scaled,
    compose,
    cross,
    from_axis,
    from_euler,
    inverse,
    length,
    normalized,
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
    MOTOR_PD,
    MOVED,
    NEW,
    RESHAPED,
    SLIDER,
    SPRING,
    VELOCITY,
    Feature,
)
from keel_gym.physics.model import faults
from keel_gym.physics.model.schema import EFFORT, MOTOR, TARGET, TELEPORT
from keel_gym.physics.sync.poses import publish

# How far a written pose or velocity may miss its joint, as a share of the bodies' size, and still be snapped to it.
_TOLERANCE = 0.03
_PD, _SPEED, _MIMIC, _STACKED = map(
    int, (Feature.PD_MOTORS, Feature.SPEED_LIMITS, Feature.MIMIC_JOINTS, Feature.STACKED_JOINTS)
)
_ARMATURE, _FRICTION, _SPRINGS, _BALLS = map(
    int, (Feature.ARMATURE, Feature.JOINT_FRICTION, Feature.JOINT_SPRINGS, Feature.RESISTING_BALLS)
)
_POSING = MOVED | VELOCITY | RESHAPED | NEW


@routine
def _free_rotation(joint: Record, state: Record, kind: int) -> tuple[Quat, Vec]:
    """The turn and spin that the joint's coordinates call for."""
    if kind == HINGE:
        return from_axis(vec(joint.axis), state.position), scale(vec(joint.axis), state.velocity)
    return (quat(state.rotation), vec(state.angular_velocity)) if kind == BALL else (IDENTITY, ZERO)


@routine
def _pose_child(joint: Record, state: Record, kind: int, parent: State, child: Record) -> None:
    rotation, relative_rate = _free_rotation(joint, state, kind)
    put(state.rotation, rotation)
    put(state.angular_velocity, relative_rate)
    orientation = normalized(compose(parent[1], compose(rotation, quat(joint.rest))))
    slide = rotate(parent[1], vec(joint.axis)) if kind == SLIDER else ZERO
    reach = add_scaled(rotate(parent[1], vec(joint.parent_anchor)), slide, state.position)
    arm = rotate(orientation, vec(joint.child_anchor))
    angular_velocity = add(parent[4], rotate(parent[1], relative_rate))
    velocity = add_scaled(add(parent[3], cross(parent[4], reach)), slide, state.velocity)
    put(child.position, sub(add(parent[0], reach), arm))
    put(child.orientation, orientation)
    put(child.velocity, sub(velocity, cross(angular_velocity, arm)))
    put(child.angular_velocity, angular_velocity)
    child.angle = parent[2] + joint.rest_angle + (state.position if kind == HINGE else 0.0)


@inline
def _publish(state: Record, fields: Record, where: Record, world: int) -> None:
    fields.position, fields.velocity = state.position, state.velocity
    store(where.body + world * where.body_stride, state.position)
    store(where.body + world * where.body_stride + 8, state.velocity)
    store(where.body + world * where.body_stride + EFFORT, state.effort)


@inline
def _into_mass_frame(seen: Record, point: Vec) -> Vec:
    return unrotate(quat(seen.mass_frame), sub(times(point, vec(seen.scale)), vec(seen.mass_center)))


@inline
def _needs(fields: Record, edge: Record) -> int:
    """The features that a joint asks of its engine."""
    resists = fields.damping + fields.stiffness + fields.armature + fields.friction > 0.0
    needs = _PD * (fields.motor == MOTOR_PD) | _SPEED * (fields.max_speed < math.inf and fields.motor != MOTOR_OFF)
    needs |= _ARMATURE * (fields.armature > 0.0) | _FRICTION * (fields.friction > 0.0)
    needs |= _SPRINGS * (fields.stiffness > 0.0 and edge.kind <= SLIDER) | _BALLS * (resists and edge.kind == BALL)
    return needs | _MIMIC * (edge.mimic >= 0) | _STACKED * edge.stacked


@routine
def _frame_joint(joint: Record, fields: Record, edge: Record, seen: Array, kinds: Array, planar: bool) -> int:
    kind = edge.kind
    drivable = kind == HINGE or kind == SLIDER
    axis = (0.0, 0.0, 1.0) if planar and kind == HINGE else vec(fields.axis)
    if drivable and length(axis) < 1e-12:
        return faults.NO_AXIS
    if fields.lower > fields.upper or fields.lower == math.inf or fields.upper == -math.inf:
        return faults.CROSSED_LIMITS
    limited = fields.lower > -math.inf or fields.upper < math.inf
    if not drivable and (limited or (fields.damping > 0.0 and kind == FIXED)):
        return faults.NOT_DRIVABLE
    if fields.armature + fields.friction > 0.0 and (kind == FIXED or kind == SPRING):
        return faults.NOT_DRIVABLE
    if (kind == FIXED and fields.stiffness > 0.0) or ((kind == FIXED or kind == BALL) and fields.rest_length != 0.0):
        return faults.NOT_A_SPRING
    if kind == SPRING and fields.rest_length < 0.0:
        return faults.NEGATIVE_LENGTH
    if edge.stacked and (vec(fields.parent_anchor) != ZERO or vec(fields.rest) != ZERO):
        return faults.STACKED_FRAME
    if kinds[edge.child] != DYNAMIC:
        return faults.CHILD_NOT_DYNAMIC
    anchor, frame = vec(fields.parent_anchor), IDENTITY
    put(joint.child_anchor, _into_mass_frame(seen[edge.child], vec(fields.child_anchor)))
    if edge.stacked:
        anchor, frame = vec(joint.child_anchor), quat(seen[edge.child].mass_frame)
    elif edge.parent >= 0:
        anchor, frame = _into_mass_frame(seen[edge.parent], anchor), quat(seen[edge.parent].mass_frame)
    put(joint.parent_anchor, anchor)
    put(joint.axis, unrotate(frame, unit(axis)))
    put(joint.rest, compose(inverse(frame), compose(from_euler(vec(fields.rest)), quat(seen[edge.child].mass_frame))))
    if edge.stacked:
        put(joint.rest, IDENTITY)
    joint.rest_angle, joint.lower, joint.upper = fields.rest[2], fields.lower, fields.upper
    joint.damping, joint.stiffness, joint.rest_length = fields.damping, fields.stiffness, fields.rest_length
    joint.armature, joint.friction = fields.armature, fields.friction
    joint.mimic_ratio, joint.mimic_offset = fields.mimic_ratio, fields.mimic_offset
    return faults.OK


@routine
def _fit_to_child(
    joint: Record, state: Record, kind: int, parent: State, child: State, written: int, size: float, planar: bool
) -> int:
    """Take the coordinates from the pose or velocity that was written to the child, if the joint allows it."""
    position, velocity, rotation, angular_velocity = (
        state.position,
        state.velocity,
        quat(state.rotation),
        vec(state.angular_velocity),
    )
    gap, rate = measure_joint(joint, state, kind, parent, child, position, planar)
    free_rotation, free_rate = _free_rotation(joint, state, kind)
    twist = length(to_rotation_vector(compose(inverse(free_rotation), quat(state.rotation))))
    slip = length(rate) + size * length(sub(vec(state.angular_velocity), free_rate))
    pace = length(parent[3]) + length(child[3]) + size * (3.0 + length(parent[4]) + length(child[4]))
    fault = faults.OK
    if written & MOVED and (length(gap) > _TOLERANCE * size or twist > _TOLERANCE):
        fault = faults.PULLED_APART
    elif written & VELOCITY and slip > _TOLERANCE * pace:
        fault = faults.MOVING_APART
    if fault or not written & MOVED:
        state.position = position
        put(state.rotation, rotation)
    if fault or not written & VELOCITY:
        state.velocity = velocity
        put(state.angular_velocity, angular_velocity)
    return fault


@job
def push_joints(
    joint_seen: Array,
    joint_marks: Array,
    joint_places: Array,
    joints: Array,
    joint_states: Array,
    topology: Array,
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
    features: int,
    found: Array,
    worlds: Array,
    verbatim: bool,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Apply writes to joints and jointed bodies, from the roots outwards, up to the first fault.

    With `verbatim`, the bodies' states come from a snapshot and stand as they are.
    """
    for number in range(start, stop):
        world = worlds[number]
        if not edited[world]:
            continue
        for index in range(len(topology)):
            edge, joint, fields = topology[index], joints[world, index], joint_seen[world, index]
            state = joint_states[world, index]
            own, on_child = joint_marks[world, index], marks[world, edge.child]
            on_parent = marks[world, edge.parent] if edge.parent >= 0 else 0
            drivable = edge.kind == HINGE or edge.kind == SLIDER
            if own & (MOTOR | NEW):
                if fields.motor != MOTOR_OFF and not drivable:
                    return faults.note(found, world, faults.NOT_DRIVABLE, index)
                joint.motor, joint.max_force, joint.max_speed = fields.motor, fields.max_force, fields.max_speed
                joint.gain, joint.kp, joint.kd = fields.gain, fields.kp, fields.kd
            if own & (TARGET | NEW):
                state.target = fields.target
            if own & NEW:
                put(state.rotation, IDENTITY)
            if (own | on_child | on_parent) & (RESHAPED | NEW):
                fault = _frame_joint(joint, fields, edge, seen[world], kinds[world], planar)
                if fault:
                    return faults.note(found, world, fault, index)
                world_changes[world] |= JOINTS_CHANGED
            if own & (MOTOR | RESHAPED | NEW) and _needs(fields, edge) & ~features:
                return faults.note(found, world, faults.LACKS + (_needs(fields, edge) & ~features), index)
            if verbatim:
                continue
            if own & (MOVED | VELOCITY) and not own & NEW and not (drivable and edge.in_tree):
                return faults.note(found, world, faults.NOT_POSABLE, index)
            written = (on_child | (MOVED if own & NEW else 0)) & (MOVED | VELOCITY) & ~own
            if edge.stacked or (index + 1 < len(topology) and topology[index + 1].stacked):
                if written and not (own | on_child) & NEW:
                    return faults.note(found, world, faults.PULLED_APART, index)
            elif written and edge.in_tree:
                parent, child = state_of(motion, world, edge.parent), state_of(motion, world, edge.child)
                body, placed = bodies[world, edge.child], seen[world, edge.child]
                gyration = math.sqrt(max(body.inertia[0], body.inertia[1], body.inertia[2]) / body.mass)
                size = gyration + length(vec(joint.child_anchor))
                fault = _fit_to_child(joint, state, edge.kind, parent, child, written, size, planar)
                unplaced = own & NEW and vec(placed.position) == ZERO and vec(placed.euler) == ZERO
                if fault and not (fault == faults.PULLED_APART and unplaced):
                    return faults.note(found, world, fault, index)
            if drivable and own & MOVED:
                state.position = fields.position
            if drivable and own & VELOCITY:
                state.velocity = fields.velocity

        # Only now may bodies move, since each was judged against its parent as written.
        for index in range(0 if verbatim else len(topology)):
            edge, joint, fields = topology[index], joints[world, index], joint_seen[world, index]
            state = joint_states[world, index]
            on_parent = marks[world, edge.parent] if edge.parent >= 0 else 0
            if edge.parent >= 0 and kinds[world, edge.parent] != DYNAMIC and not on_parent & TELEPORT:
                on_parent &= RESHAPED  # a driven kinematic parent drags its child along through the joint
            own, following = joint_marks[world, index], index + 1
            while following < len(topology) and topology[following].stacked:  # a stack is posed from its first joint
                own |= joint_marks[world, following]
                following += 1
            if not (own | marks[world, edge.child] | on_parent) & _POSING:
                continue
            parent = state_of(motion, world, edge.child if edge.stacked else edge.parent)
            if not edge.in_tree:
                measure_joint(
                    joint, state, edge.kind, parent, state_of(motion, world, edge.child), state.position, planar
                )
                _publish(state, fields, joint_places[index], world)
                continue
            _pose_child(joint, state, edge.kind, parent, motion[world, edge.child])
            publish(motion[world, edge.child], seen[world, edge.child], places[edge.child], world, planar)
            _publish(state, fields, joint_places[index], world)
            marks[world, edge.child] |= MOVED | VELOCITY
            changes[world, edge.child] |= MOVED | VELOCITY
            world_changes[world] |= CHANGED
    return faults.OK


@job
def pull_joints(
    joint_seen: Array,
    joint_places: Array,
    joints: Array,
    joint_states: Array,
    topology: Array,
    motion: Array,
    planar: bool,
    worlds: Array,
    measure: bool,
    dt: float,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Write every joint to its column. With `measure`, first take it from the bodies, `dt` after that column."""
    for world in worlds[start:stop]:
        for index in range(len(topology)):
            edge, joint, fields = topology[index], joints[world, index], joint_seen[world, index]
            state = joint_states[world, index]
            if not measure:
                _publish(state, fields, joint_places[index], world)
            elif edge.kind != FIXED:
                parent, child = state_of(motion, world, edge.parent), state_of(motion, world, edge.child)
                near = fields.position + fields.velocity * dt
                if edge.kind == HINGE:  # given as a constant, so that the compiler drops the anchors' gap
                    measure_joint(joint, state, HINGE, parent, child, near, planar)
                else:
                    measure_joint(joint, state, edge.kind, parent, child, near, planar)
                if dt > 0.0:
                    _publish(state, fields, joint_places[index], world)
                else:
                    state.position, state.velocity = fields.position, fields.velocity
    return 0

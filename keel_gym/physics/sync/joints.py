"""Joints' coordinates from their bodies' motion, and that motion from the coordinates (forward kinematics)."""

import math

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.jobs import job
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
    inverse,
    length,
    normalized,
    put,
    quat,
    rotate,
    scale,
    sub,
    to_rotation_vector,
    vec,
)
from keel_gym.engines.laws import State, measure_joint, state_of
from keel_gym.engines.protocol import (
    BALL,
    CHANGED,
    DYNAMIC,
    FIXED,
    HINGE,
    MOVED,
    NEW,
    RESHAPED,
    SLIDER,
    VELOCITY,
)
from keel_gym.physics.model import faults
from keel_gym.physics.model.schema import POSED, TELEPORT, Data, Marks, Model, Structure
from keel_gym.physics.sync.poses import entity_pose

# How far a written pose or velocity may miss its joint, as a share of the bodies' size, and still be snapped to it.
_TOLERANCE = 0.03
_POSING = MOVED | VELOCITY | RESHAPED | NEW | POSED
_SWEEPS = 40  # of coordinate descent over a stack of joints


@routine
def _free_rotation(joint: Record, state: Record, kind: int) -> tuple[Quat, Vec]:
    """The rotation and its rate that the joint's coordinates call for."""
    if kind == HINGE:
        return from_axis(vec(joint.axis), state.position), scale(vec(joint.axis), state.velocity)
    return (quat(state.rotation), vec(state.angular_velocity)) if kind == BALL else (IDENTITY, ZERO)


@routine
def child_state(joint: Record, state: Record, kind: int, parent: State) -> State:
    """Where a joint puts its child."""
    rotation, relative_rate = _free_rotation(joint, state, kind)
    put(state.rotation, rotation)
    put(state.angular_velocity, relative_rate)
    orientation = normalized(compose(parent[1], compose(rotation, quat(joint.rest))))
    slide = rotate(parent[1], vec(joint.axis)) if kind == SLIDER else ZERO
    reach = add_scaled(rotate(parent[1], vec(joint.parent_anchor)), slide, state.position)
    arm = rotate(orientation, vec(joint.child_anchor))
    angular_velocity = add(parent[4], rotate(parent[1], relative_rate))
    velocity = add_scaled(add(parent[3], cross(parent[4], reach)), slide, state.velocity)
    angle = parent[2] + joint.rest_angle + (state.position if kind == HINGE else 0.0)
    return (
        sub(add(parent[0], reach), arm),
        orientation,
        angle,
        sub(velocity, cross(angular_velocity, arm)),
        angular_velocity,
    )


@inline
def _misfit(gap: float, angle: float, slip: float, ends: tuple[State, State], written: int, size: float) -> int:
    parent, child = ends
    pace = length(parent[3]) + length(child[3]) + size * (3.0 + length(parent[4]) + length(child[4]))
    if written & MOVED and (gap > _TOLERANCE * size or angle > _TOLERANCE):
        return faults.PULLED_APART
    return faults.MOVING_APART if written & VELOCITY and slip > _TOLERANCE * pace else faults.OK


@routine
def _fit_joint(
    joint: Record, state: Record, kind: int, ends: tuple[State, State], written: int, size: float, planar: bool
) -> int:
    """Take the coordinates from the pose or velocity that was written to the child, if the joint allows it."""
    position, rotation = state.position, quat(state.rotation)
    velocity, angular_velocity = state.velocity, vec(state.angular_velocity)
    gap, rate = measure_joint(joint, state, kind, ends[0], ends[1], position, planar)
    free_rotation, free_rate = _free_rotation(joint, state, kind)
    angle = length(to_rotation_vector(compose(inverse(free_rotation), quat(state.rotation))))
    slip = length(rate) + size * length(sub(vec(state.angular_velocity), free_rate))
    fault = _misfit(length(gap), angle, slip, ends, written, size)
    if fault or not written & MOVED:
        state.position = position
        put(state.rotation, rotation)
    if fault or not written & VELOCITY:
        state.velocity = velocity
        put(state.angular_velocity, angular_velocity)
    return fault


@routine
def _fit_stack(
    joints: Array, states: Array, edges: Array, ends: tuple[State, State], written: int, size: float, planar: bool
) -> int:
    """The same for several joints, by coordinate descent: hinges follow the rotation, and sliders the position."""
    parent, child = ends
    gap = angle = slip = 0.0
    for visit in range(_SWEEPS * len(edges) + 1):
        chosen, reached, axis = visit % len(edges), parent, ZERO
        for index in range(len(edges)):
            axis = rotate(reached[1], vec(joints[index].axis)) if index == chosen else axis
            reached = child_state(joints[index], states[index], edges[index].kind, reached)
        offset, rate, spin = sub(child[0], reached[0]), sub(child[3], reached[3]), sub(child[4], reached[4])
        error = (
            (0.0, 0.0, child[2] - reached[2]) if planar else to_rotation_vector(compose(child[1], inverse(reached[1])))
        )
        gap, angle, slip = length(offset), length(error), length(rate) + size * length(spin)
        if edges[chosen].kind != BALL:
            hinge = edges[chosen].kind == HINGE
            states[chosen].position += dot(axis, error if hinge else offset) if written & MOVED else 0.0
            states[chosen].velocity += dot(axis, spin if hinge else rate) if written & VELOCITY else 0.0
    return _misfit(gap, angle, slip, ends, written, size)


@inline
def _stack_of(topology: Array, marks: Array, first: int) -> tuple[int, int]:
    """Where the stack that begins at a joint ends, and the marks of all its joints."""
    end, all_marks = first + 1, marks[first] | 0
    while end < len(topology) and topology[end].stacked:
        end, all_marks = end + 1, all_marks | marks[end]
    return end, all_marks


@routine
def _fit_to_bodies(model: Model, data: Data, structure: Structure, marks: Marks, world: int) -> int:
    topology, joints, states = structure.topology, model.joints[world], data.joint_states[world]
    for index in range(len(topology)):
        edge, own = topology[index], marks.joints[world, index]
        if own & (MOVED | VELOCITY) and not own & NEW and not (edge.kind <= SLIDER and edge.in_tree):
            marks.joints[world, index] = own & ~(MOVED | VELOCITY) | POSED
            return faults.note(marks.found, world, faults.NOT_POSABLE, index)
        if edge.stacked or not edge.in_tree:
            continue
        end, own = _stack_of(topology, marks.joints[world], index)
        written = (marks.slots[world, edge.child] | (MOVED if own & NEW else 0)) & (MOVED | VELOCITY) & ~own
        if not written or own & POSED:
            continue
        ends = state_of(data.motion, world, edge.parent), state_of(data.motion, world, edge.child)
        body = model.bodies[world, edge.child]
        gyration = math.sqrt(max(body.inertia[0], body.inertia[1], body.inertia[2]) / body.mass)
        size = gyration + length(vec(joints[index].child_anchor))
        position, orientation = entity_pose(data.motion[world, edge.child], model.frames[world, edge.child])
        unplaced = own & NEW and length(position) + length((orientation[0], orientation[1], orientation[2])) < 1e-12
        if end == index + 1:
            fault = _fit_joint(joints[index], states[index], edge.kind, ends, written, size, structure.planar)
        else:
            written &= VELOCITY if unplaced else written
            fault = _fit_stack(
                joints[index:end], states[index:end], topology[index:end], ends, written, size, structure.planar
            )
        if fault and not (fault == faults.PULLED_APART and unplaced):
            return faults.note(marks.found, world, fault, index)
    return faults.OK


@inline
def _follow_leaders(joints: Array, states: Array, topology: Array, marks: Array) -> None:
    """A joint that mimics another goes where that one was put, unless it was put somewhere itself."""
    for index in range(len(topology)):
        leader, ratio, offset, own = index, 1.0, 0.0, marks[index]
        while topology[leader].mimic >= 0 and not marks[leader] & (MOVED | VELOCITY | POSED):
            ratio, offset = ratio * joints[leader].mimic_ratio, offset + ratio * joints[leader].mimic_offset
            leader = topology[leader].mimic
        if leader != index and (own & NEW or marks[leader] & (MOVED | VELOCITY)):
            states[index].position = ratio * states[leader].position + offset
            states[index].velocity = ratio * states[leader].velocity
            marks[index] |= MOVED | VELOCITY


@job
def pose_joints(
    model: Model,
    data: Data,
    structure: Structure,
    marks: Marks,
    rigid: bool,
    worlds: Array,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Apply writes to joints and jointed bodies, from the roots outwards, up to the first fault."""
    topology, motion = structure.topology, data.motion
    for world in worlds[start:stop]:
        if not marks.edited[world]:
            continue
        joints, states, slots = model.joints[world], data.joint_states[world], marks.slots[world]
        if _fit_to_bodies(model, data, structure, marks, world):
            return faults.NOTED
        if rigid:  # the soft law's couplings only pull
            _follow_leaders(joints, states, topology, marks.joints[world])
        # Only now may bodies move, since each was judged against its parent as written.
        for index in range(len(topology)):
            edge = topology[index]
            on_parent = slots[edge.parent] if edge.parent >= 0 else 0
            if edge.parent >= 0 and model.kinds[world, edge.parent] != DYNAMIC and not on_parent & TELEPORT:
                on_parent &= RESHAPED  # a driven kinematic parent drags its child along through the joint
            if not (_stack_of(topology, marks.joints[world], index)[1] | slots[edge.child] | on_parent) & _POSING:
                continue
            parent = state_of(motion, world, edge.child if edge.stacked else edge.parent)
            if not edge.in_tree:
                ends, near = (parent, state_of(motion, world, edge.child)), states[index].position
                measure_joint(joints[index], states[index], edge.kind, ends[0], ends[1], near, structure.planar)
                continue
            child, state = motion[world, edge.child], child_state(joints[index], states[index], edge.kind, parent)
            put(child.position, state[0])
            put(child.orientation, state[1])
            put(child.velocity, state[3])
            put(child.angular_velocity, state[4])
            child.angle = state[2]
            slots[edge.child] |= MOVED | VELOCITY
            data.changes[world, edge.child] |= MOVED | VELOCITY
            data.world_changes[world] |= CHANGED
    return faults.OK


@job
def measure_joints(
    model: Model, data: Data, structure: Structure, worlds: Array, dt: float, thread: int, start: int, stop: int
) -> int:
    """Take every joint's coordinates from its bodies, `dt` after those that it has."""
    for world in worlds[start:stop]:
        for index in range(len(structure.topology)):
            edge, joint, state = structure.topology[index], model.joints[world, index], data.joint_states[world, index]
            parent, child = state_of(data.motion, world, edge.parent), state_of(data.motion, world, edge.child)
            near = state.position + state.velocity * dt
            if edge.kind == HINGE:  # given as a constant, so that the compiler drops the anchors' gap
                measure_joint(joint, state, HINGE, parent, child, near, structure.planar)
            elif edge.kind != FIXED:
                measure_joint(joint, state, edge.kind, parent, child, near, structure.planar)
    return 0

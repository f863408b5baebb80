"""The joints outside the trees: those that close a loop, and springs between two points.

Each locked direction is a row on the trees' DoFs. A free direction is a row too, which carries the joint's spring and
damper in the form that `joint_forces` gives, and whose Jacobian serves its motor and its limits.
"""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import choose, from_bits, most, nothing, splat, tangents, where
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import (
    Real,
    Vec,
    add,
    add_scaled,
    compose,
    cross,
    dot,
    from_frame,
    into_frame,
    inverse,
    length,
    scale,
    sub,
)
from keel_gym.engines.protocol import BALL, FIXED, HINGE, SLIDER, SPRING
from keel_gym.engines.simd.constraints.contact_rows import body_weights
from keel_gym.engines.simd.constraints.joint_rows import set_damper, set_hold
from keel_gym.engines.simd.constraints.rows import add_constraint, bound, row_times, wrench_row
from keel_gym.engines.simd.dynamics.joint_forces import set_motor
from keel_gym.engines.simd.dynamics.rotations import half_angle, rotation_vector
from keel_gym.engines.simd.dynamics.trees import center_acceleration
from keel_gym.engines.simd.mechanism import FURTHER_WORDS
from keel_gym.engines.simd.records import DRIVES, HOLDS, work_at

_FREE_WORD = FURTHER_WORDS + 6


@routine
def _measure(work: Record, index: int) -> tuple[Vec, Vec, Vec, Vec]:
    """Update a joint's coordinates. Returns the child's anchor, the free direction, and the two errors."""
    place, joint = work.places[index], work.joints[index]
    a, b, state = work.poses[place.parent], work.poses[place.child], joint.state
    point = add(b.position, from_frame(b.axes, joint.child_anchor))
    gap, direction = (
        sub(point, add(a.position, from_frame(a.axes, joint.parent_anchor))),
        from_frame(a.axes, joint.axis),
    )
    spin = sub(b.angular_velocity, a.angular_velocity)
    slip = add(b.velocity, cross(b.angular_velocity, sub(point, b.position)))
    slip = sub(slip, add(a.velocity, cross(a.angular_velocity, sub(point, a.position))))
    sine, cosine = half_angle(state.position if place.kind == HINGE else splat(0.0))
    x, y, z = scale(joint.axis, sine)
    parent = work.bodies[place.parent].motion.orientation
    rotation = compose(inverse(parent), compose(work.bodies[place.child].motion.orientation, inverse(joint.rest)))
    twist = from_frame(a.axes, rotation_vector(compose(rotation, (-x, -y, -z, cosine))))
    if place.kind == SPRING:
        span = length(gap)
        direction = choose(span > 0.0, scale(gap, 1.0 / span), (splat(0.0), splat(1.0), splat(0.0)))
    if place.kind == HINGE:
        state.position, state.velocity = state.position + dot(twist, direction), dot(spin, direction)
    elif place.kind == BALL:
        state.rotation, state.angular_velocity = rotation, into_frame(a.axes, spin)
    elif place.kind != FIXED:
        state.position, state.velocity = dot(gap, direction), dot(slip, direction)
        gap = add_scaled(gap, direction, -state.position)
    return point, direction, gap, twist


@routine
def _add_row(work: Record, index: int, role: int, word: int, point: Vec, direction: Vec, turns: bool) -> Record:
    place = work.places[index]
    constraint = add_constraint(work, role, 1, work.lanes, place.parent, place.child)
    constraint.history = place.history + word
    wrench_row(work, constraint, point, nothing() if turns else direction, direction if turns else nothing())
    work.rows[constraint.row].size = splat(0.25) if turns else _extent(work, index)
    return constraint


@inline
def _extent(work: Record, index: int) -> Real:
    body = work.bodies[work.places[index].child]
    return math.sqrt(most(most(body.inertia[0], body.inertia[1]), body.inertia[2]) / body.mass)


@inline
def _free_direction(work: Record, index: int, point: Vec, direction: Vec) -> None:
    joint, substep = work.joints[index], work.substep
    joint.free_row = work.constraint_count
    constraint = _add_row(work, index, DRIVES, _FREE_WORD, point, direction, work.places[index].kind == HINGE)
    row, before = work.rows[constraint.row], row_times(work, constraint.jacobian, 1, 0, work.old_velocities)
    share = 0.25 * substep * joint.stiffness
    damping, pull = joint.damping + share, share * before - joint.stiffness * (joint.state.position - joint.rest_length)
    set_damper(work, row, where(damping > 0.0, pull / damping, 0.0), damping, splat(math.inf))
    bound(row, from_bits(work.lanes) & (damping > 0.0), splat(-math.inf), splat(math.inf))
    if joint.motorised:
        set_motor(joint, joint.state.position, substep)


@routine
def _drift(work: Record, slot: int, point: Vec) -> Vec:
    """(dJ/dt) v: how a body's point accelerates while no DoF does. MuJoCo's `connect` allows for it."""
    if work.last_dofs[slot] < 0:
        return nothing()
    body, arm = work.bodies[slot], sub(point, work.poses[slot].position)
    spin, center = body.velocity.angular, add(center_acceleration(body)[1], work.gravity)
    return add(center, add(cross(body.acceleration.angular, arm), cross(spin, cross(spin, arm))))


@Stage
def loop_rows(place: int) -> int:
    work = work_at(place)
    for index in range(work.joint_count):
        at, joint = work.places[index], work.joints[index]
        if at.dof >= 0:
            continue
        point, direction, gap, twist = _measure(work, index)
        if at.kind != BALL and at.kind != FIXED:
            _free_direction(work, index, point, direction)
        else:
            direction = work.poses[at.parent].axes[2]
        directions, weights = (*tangents(direction), direction), body_weights(work, at.parent, at.child)
        for number in range(0 if at.kind == SPRING else 3 if at.kind == BALL else 6):
            turns, along = number >= 3, directions[number % 3]
            if number != (5 if at.kind == HINGE else 2 if at.kind == SLIDER else -1):
                row = work.rows[_add_row(work, index, HOLDS, FURTHER_WORDS + number, point, along, turns).row]
                error = twist if turns else gap
                set_hold(work, row, joint.soft.equality_softness, dot(error, along), length(error), weights[int(turns)])
                if work.options.soft and not turns:
                    row.reference -= dot(sub(_drift(work, at.child, point), _drift(work, at.parent, point)), along)
    return 0


@Stage
def measure_loops(place: int) -> int:
    work = work_at(place)
    for index in range(work.joint_count):
        if work.places[index].dof < 0:
            _measure(work, index)
    return 0

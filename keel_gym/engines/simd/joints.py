"""Joint constraints. Each is up to six rows, made independent of each other, so one pass solves a joint exactly.

The locked directions come first. The sixth row of a hinge or slider is its free one, which carries its motor,
damping and limits.
"""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.vectors import (
    Real,
    Vec,
    add,
    add_scaled,
    compose,
    cross,
    dot,
    from_frame,
    inverse,
    length,
    rotate,
    scale,
    sub,
)
from keel_gym.engines.laws import spring_force
from keel_gym.engines.protocol import BALL, FIXED, HINGE, MOTOR_POSITION, MOTOR_TORQUE, MOTOR_VELOCITY, SLIDER, SPRING
from keel_gym.engines.simd.lanes import (
    BYTES,
    Mask,
    bits,
    choose,
    clamp,
    least,
    most,
    nothing,
    sign,
    splat,
    tangents,
    where,
)
from keel_gym.engines.simd.state import JOINT_IMPULSES, JOINT_SIZE, ROWS, body_at, joint_at, row_at, value_at

_FREE = ROWS - 1
_TOLERANCE = 0.01  # m/s or rad/s
# The share of a joint's error that is mended in a substep. Warm starts forget as much: if they kept more, errors
# that the passes are slow to resolve would swing ever wider.
_MENDING = 0.1


@inline
def _locked(kind: int) -> int:
    return 0 if kind == SPRING else 3 if kind == BALL else ROWS if kind == FIXED else _FREE


@inline
def _impulse(work: Record, index: int, number: int) -> Record:
    """A locked row's impulse; after those, the motor's and the two limits'."""
    return value_at(work.joints + index * JOINT_SIZE + JOINT_IMPULSES + number * BYTES, 0)


@inline
def _speed(row: Record, a: Record, b: Record) -> Real:
    return dot(row.linear, sub(b.velocity, a.velocity)) + dot(row.turn_b, b.spin) - dot(row.turn_a, a.spin)


@inline
def _apply(row: Record, a: Record, b: Record, impulse: Real) -> None:
    a.velocity = add_scaled(a.velocity, row.linear, -impulse * a.inverse_mass)
    b.velocity = add_scaled(b.velocity, row.linear, impulse * b.inverse_mass)
    a.spin, b.spin = add_scaled(a.spin, row.spin_a, -impulse), add_scaled(b.spin, row.spin_b, impulse)


@routine
def _add_row(
    rows: int, first: int, number: int, a: Record, b: Record, linear: Vec, turn_a: Vec, turn_b: Vec, error: Real
) -> None:
    """Store a row, less whatever the joint's earlier rows already do."""
    sliding = a.inverse_mass + b.inverse_mass
    for earlier in range(number):
        other = row_at(rows, first + earlier)
        share = -other.mass * (
            sliding * dot(linear, other.linear) + dot(turn_a, other.spin_a) + dot(turn_b, other.spin_b)
        )
        linear, error = add_scaled(linear, other.linear, share), error + other.error * share
        turn_a, turn_b = add_scaled(turn_a, other.turn_a, share), add_scaled(turn_b, other.turn_b, share)
    row = row_at(rows, first + number)
    row.linear, row.turn_a, row.turn_b, row.error = linear, turn_a, turn_b, error
    row.spin_a, row.spin_b = from_frame(a.inverse_inertia, turn_a), from_frame(b.inverse_inertia, turn_b)
    row.give = sliding * dot(linear, linear) + dot(turn_a, row.spin_a) + dot(turn_b, row.spin_b)
    row.mass = 1.0 / row.give


@routine
def prepare_joint(work: Record, index: int, kind: int, parent: int, child: int, substep: float) -> None:
    """Make the rows, and apply the forces and the impulses that they start from."""
    a, b, joint = body_at(work.bodies, parent), body_at(work.bodies, child), joint_at(work.joints, index)
    anchor, arm_b = rotate(a.orientation, joint.parent_anchor), rotate(b.orientation, joint.child_anchor)
    arm_a, first = sub(add(b.position, arm_b), a.position), index * ROWS
    gap = sub(arm_a, anchor)
    if kind != SLIDER:  # pulling at the child's anchor would twist a slender parent about its length
        arm_a = anchor
    if kind == SPRING:
        span = length(gap)
        line = choose(span > 0.0, scale(gap, 1.0 / span), (splat(0.0), splat(1.0), splat(0.0)))
        _add_row(work.rows, first, 0, a, b, line, cross(arm_a, line), cross(arm_b, line), span)
        row = row_at(work.rows, first)
        force = spring_force(joint.stiffness, joint.damping, span - joint.rest_length, _speed_before(row, a, b))
        _apply(row, a, b, force * substep)
        return

    if kind != SLIDER:  # anchors move on arcs, so mend in advance what straight steps would open up
        inward = sub(
            cross(b.spin_before, cross(b.spin_before, arm_b)), cross(a.spin_before, cross(a.spin_before, arm_a))
        )
        gap = add_scaled(gap, inward, 0.5 * substep * substep / _MENDING)
    turn = compose(inverse(a.orientation), compose(b.orientation, inverse(joint.rest)))
    axis = joint.axis if kind == HINGE or kind == SLIDER else (splat(0.0), splat(0.0), splat(1.0))
    twist = cross(axis, rotate(turn, axis)) if kind == HINGE else scale(turn[:3], 2.0 * sign(turn[3]))
    directions = (*tangents(axis), axis)
    for number in range(3 if kind == BALL else ROWS):
        local = directions[number % 3]
        direction = rotate(a.orientation, local)
        if (number < 3) != (kind == SLIDER):
            turn_a, turn_b = cross(arm_a, direction), cross(arm_b, direction)
            _add_row(work.rows, first, number, a, b, direction, turn_a, turn_b, dot(gap, direction))
        else:
            _add_row(work.rows, first, number, a, b, nothing(), direction, direction, dot(twist, local))
    for number in range(_locked(kind)):
        _impulse(work, index, number).value *= 1.0 - _MENDING
        _apply(row_at(work.rows, first + number), a, b, _impulse(work, index, number).value)
    if kind == HINGE or kind == SLIDER:
        row = row_at(work.rows, first + _FREE)
        if kind == SLIDER:
            joint.position = dot(gap, rotate(a.orientation, axis))
        servo, budget = joint.motor == MOTOR_POSITION, joint.max_force * substep
        joint.wanted = where(servo, least(joint.gain, 1.0 / substep) * (joint.target - joint.position), joint.target)
        joint.budget = where(servo | (joint.motor == MOTOR_VELOCITY), budget, 0.0)
        motor = _impulse(work, index, _FREE)
        motor.value = clamp(motor.value, -joint.budget, joint.budget)
        effort = where(joint.motor == MOTOR_TORQUE, clamp(joint.target * substep, -budget, budget), 0.0)
        effort -= joint.damping * _speed_before(row, a, b) * substep
        stops = _impulse(work, index, _FREE + 1).value - _impulse(work, index, _FREE + 2).value
        _apply(row, a, b, effort + motor.value + stops)


@inline
def _speed_before(row: Record, a: Record, b: Record) -> Real:
    sliding = dot(row.linear, sub(b.velocity_before, a.velocity_before))
    return sliding + dot(row.turn_b, b.spin_before) - dot(row.turn_a, a.spin_before)


@routine
def solve_joint(work: Record, index: int, kind: int, parent: int, child: int, live: Mask, substep: float) -> int:
    """One pass over a joint. Returns the lanes where it still made a difference."""
    a, b, joint = body_at(work.bodies, parent), body_at(work.bodies, child), joint_at(work.joints, index)
    change, linear, spin_a, spin_b = splat(0.0), nothing(), nothing(), nothing()
    # The rows do not disturb each other, so all see the same speeds and their impulses go in as one.
    for number in range(0 if kind == SPRING else 3 if kind == BALL else ROWS):
        row = row_at(work.rows, index * ROWS + number)
        if number < _locked(kind):
            added = where(live, -(_speed(row, a, b) + row.error * (_MENDING / substep)) * row.mass, 0.0)
            _impulse(work, index, number).value += added
        else:
            added = _drive(work, index, joint, row.mass, _speed(row, a, b), live, substep)
        linear = add_scaled(linear, row.linear, added)
        spin_a, spin_b = add_scaled(spin_a, row.spin_a, added), add_scaled(spin_b, row.spin_b, added)
        change = most(change, abs(added * row.give))
    a.velocity, b.velocity = (
        add_scaled(a.velocity, linear, -a.inverse_mass),
        add_scaled(b.velocity, linear, b.inverse_mass),
    )
    a.spin, b.spin = sub(a.spin, spin_a), add(b.spin, spin_b)
    return bits(change > _TOLERANCE)


@inline
def _drive(work: Record, index: int, joint: Record, mass: Real, speed: Real, live: Mask, substep: float) -> Real:
    """The impulse that the motor and then the limits add along the free row."""
    motor = _impulse(work, index, _FREE)
    total = clamp(motor.value + mass * (joint.wanted - speed), -joint.budget, joint.budget)
    added = where(live, total - motor.value, 0.0)
    motor.value += added
    for side in range(2):
        stop, towards = _impulse(work, index, _FREE + 1 + side), 1.0 - 2.0 * side
        room = joint.upper - joint.position if side else joint.position - joint.lower
        excess = towards * (speed * mass + added) + where(room > 0.0, room, room * _MENDING) * (mass * (1.0 / substep))
        extra = where(live, most(stop.value - excess, 0.0) - stop.value, 0.0)
        stop.value += extra
        added += towards * extra
    return added


@routine
def turn_hinge(work: Record, index: int, parent: int, child: int, substep: float) -> None:
    """Follow a hinge's angle through the step; the bridge measures it afresh afterwards."""
    a, b, joint = body_at(work.bodies, parent), body_at(work.bodies, child), joint_at(work.joints, index)
    joint.position += dot(sub(b.spin, a.spin), rotate(a.orientation, joint.axis)) * substep

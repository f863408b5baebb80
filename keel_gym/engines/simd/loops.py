"""The joints outside the trees: springs, and all those of a mechanism that has a loop or is too deep.

A rigid one is up to six rows, made independent of each other, so one pass solves it exactly. The locked directions
come first, and the sixth row of a hinge or slider is its free one.
"""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import Mask, bits, choose, most, nothing, splat, tangents, where
from keel_gym.compiled.vectors import Real, Vec, add_scaled, cross, dot, from_frame, length, rotate, scale, sub
from keel_gym.engines.laws import spring_force
from keel_gym.engines.protocol import BALL, FIXED, HINGE, SLIDER
from keel_gym.engines.simd.drives import MENDING, TOLERANCE, drive, start_drive
from keel_gym.engines.simd.joints import anchors, measure, speed_before
from keel_gym.engines.simd.response import shove
from keel_gym.engines.simd.state import JOINT_IMPULSES, JOINT_SIZE, ROWS, body_at, joint_at, row_at, value_at

_FREE = ROWS - 1


@inline
def _rows(kind: int) -> int:
    return 3 if kind == BALL else ROWS


@inline
def _locked(kind: int) -> int:
    return 3 if kind == BALL else ROWS if kind == FIXED else _FREE


@inline
def _impulse(work: Record, index: int, number: int) -> Record:
    return value_at(work.joints + index * JOINT_SIZE + JOINT_IMPULSES, number)


@inline
def _apply(a: Record, b: Record, linear: Vec, spin_a: Vec, spin_b: Vec, impulse: Real) -> None:
    a.velocity = add_scaled(a.velocity, linear, -impulse * a.inverse_mass)
    b.velocity = add_scaled(b.velocity, linear, impulse * b.inverse_mass)
    a.spin, b.spin = add_scaled(a.spin, spin_a, -impulse), add_scaled(b.spin, spin_b, impulse)


@routine
def pull_spring(work: Record, index: int, link: Record, substep: float) -> None:
    a, b, joint = body_at(work.bodies, link.parent), body_at(work.bodies, link.child), joint_at(work.joints, index)
    arm_a, arm_b, gap = anchors(joint, a, b)
    span = length(gap)
    line = choose(span > 0.0, scale(gap, 1.0 / span), (splat(0.0), splat(1.0), splat(0.0)))
    turn_a, turn_b = cross(arm_a, line), cross(arm_b, line)
    speed = speed_before(a, b, line, turn_a, turn_b)
    impulse = spring_force(joint.stiffness, joint.damping, span - joint.rest_length, speed) * substep
    shove(work, link.parent, scale(line, -impulse), scale(turn_a, -impulse))
    shove(work, link.child, scale(line, impulse), scale(turn_b, impulse))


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
def prepare_loop(work: Record, index: int, link: Record, substep: float) -> None:
    """Make the rows, and apply the forces and the impulses that they start from."""
    a, b, joint = body_at(work.bodies, link.parent), body_at(work.bodies, link.child), joint_at(work.joints, index)
    kind, first = link.kind, index * ROWS
    measure(joint, kind, a, b, substep)
    axis = joint.axis if kind == HINGE or kind == SLIDER else (splat(0.0), splat(0.0), splat(1.0))
    directions = (*tangents(axis), axis)
    for number in range(_rows(kind)):
        row, direction = row_at(work.rows, first + number), rotate(a.orientation, directions[number % 3])
        if (number < 3) != (kind == SLIDER):
            turn_a, turn_b = cross(joint.arm_a, direction), cross(joint.arm_b, direction)
            _add_row(work.rows, first, number, a, b, direction, turn_a, turn_b, dot(joint.gap, direction))
        else:
            _add_row(work.rows, first, number, a, b, nothing(), direction, direction, dot(joint.twist, direction))
        if number < _locked(kind):
            _impulse(work, index, number).value *= 1.0 - MENDING
            impulse = _impulse(work, index, number).value
        else:
            impulse = start_drive(joint, speed_before(a, b, row.linear, row.turn_a, row.turn_b), substep)
        _apply(a, b, row.linear, row.spin_a, row.spin_b, impulse)


@routine
def solve_loop(work: Record, index: int, link: Record, live: Mask, substep: float) -> int:
    """One pass over a joint. Returns the lanes where it still made a difference."""
    a, b, joint = body_at(work.bodies, link.parent), body_at(work.bodies, link.child), joint_at(work.joints, index)
    change, linear, spin_a, spin_b = splat(0.0), nothing(), nothing(), nothing()
    # The rows do not disturb each other, so all see the same speeds and their impulses go in as one.
    for number in range(_rows(link.kind)):
        row = row_at(work.rows, index * ROWS + number)
        speed = dot(row.linear, sub(b.velocity, a.velocity)) + dot(row.turn_b, b.spin) - dot(row.turn_a, a.spin)
        if number < _locked(link.kind):
            added = where(live, -(speed + row.error * (MENDING / substep)) * row.mass, 0.0)
            _impulse(work, index, number).value += added
        else:
            added = drive(joint, row.mass, speed, live, substep)
        linear = add_scaled(linear, row.linear, added)
        spin_a, spin_b = add_scaled(spin_a, row.spin_a, added), add_scaled(spin_b, row.spin_b, added)
        change = most(change, abs(added * row.give))
    _apply(a, b, linear, spin_a, spin_b, splat(1.0))
    return bits(change > TOLERANCE)

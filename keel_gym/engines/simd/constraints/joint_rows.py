"""The rows that act along joints' coordinates: motors, dry friction, limits and couplings."""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import Mask, clamp, from_bits, least, most, splat, where
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Real
from keel_gym.engines.simd.constraints.rows import add_constraint, add_entry, any_of, bound, close_jacobian
from keel_gym.engines.simd.constraints.softness import soften
from keel_gym.engines.simd.dynamics.sparse import diagonal_at
from keel_gym.engines.simd.mechanism import FRICTION_WORD, FURTHER_WORDS, LOWER_WORD, MOTOR_WORD, UPPER_WORD
from keel_gym.engines.simd.records import DRIVES, HOLDS, STOPS, work_at

# A motor of unlimited force can accelerate this many times its own inertia in a substep. So a contact can stop it.
_STRONGEST = 1e4
_STIFFEST = 1e6  # a servo under the soft law, likewise
_STALLED = 1e-5  # of a joint's size: what it may move in a substep
_LIMIT_MARGIN = 0.01  # of a joint's size: the rigid law looks this far ahead, beyond what the joint's speed covers
_CURVATURE = 1e-3  # of a joint's size: an error up to this comes of moving on a curve, and is mended by velocity


@routine
def _coordinate_row(work: Record, index: int, role: int, lanes: int, word: int, dof: int, sign: float) -> Record:
    """A row along a joint's coordinate. For a joint that closes a loop, it copies the row that `loop_rows` left."""
    place = work.places[index]
    constraint = add_constraint(work, role, 1, lanes, place.parent, place.child)
    constraint.history, constraint.joint = place.history + word, index if word == MOTOR_WORD else -1
    if place.dof >= 0:
        add_entry(work, constraint, place.dof + dof, splat(sign))
    else:
        free = work.constraints[work.joints[index].free_row].jacobian
        for column in range(free.count):
            add_entry(work, constraint, work.columns[free.columns + column], work.values[free.values + column] * sign)
    close_jacobian(work, constraint)
    row = work.rows[constraint.row]
    row.size = work.joints[index].size
    return row


@inline
def _inertia(work: Record, index: int) -> Real:
    place = work.places[index]
    if place.dof < 0:
        return work.bodies[place.child].mass * (1.0 + work.joints[index].size * work.joints[index].size)
    return work.inertia.values[diagonal_at(work.inertia, place.dof)]


@inline
def inverse_weight(work: Record, index: int) -> Real:
    given = work.joints[index].soft.inverse_weight
    return where(given > 0.0, given, 1.0 / _inertia(work, index))


@routine
def set_damper(work: Record, row: Record, speed: Real, damping: Real, inertia: Real) -> None:
    """force = damping * (speed - the row's velocity after this substep)"""
    row.reference = (speed - row.velocity) * (1.0 / work.substep)
    row.compliance = 1.0 / (most(damping, 1e-30) * work.substep)
    row.stiffness = least(most(damping, 1e-30) * work.substep, _STIFFEST * inertia)


@routine
def set_hold(work: Record, row: Record, softness: tuple[Real, ...], error: Real, distance: Real, weight: Real) -> None:
    """A row that keeps its error at 0, with any force."""
    bound(row, from_bits(work.lanes), splat(-math.inf), splat(math.inf))
    if work.options.soft:
        soften(work, row, softness, error, distance, weight)
    else:
        mended = clamp(error, -_CURVATURE * row.size, _CURVATURE * row.size)
        row.reference = -(row.velocity + mended * (1.0 / work.substep)) * (1.0 / work.substep)
        row.error, row.compliance = error, splat(0.0)


@inline
def _motor(work: Record, index: int, joint: Record, position: Real) -> None:
    present = joint.low < joint.high if work.places[index].dof >= 0 else (joint.low < 0.0) | (joint.high > 0.0)
    if not any_of(present, work):
        return
    row, rate = _coordinate_row(work, index, DRIVES, any_of(present, work), MOTOR_WORD, 0, 1.0), 1.0 / work.substep
    # A servo does not fight its own joint's limits.
    within = clamp(joint.speed, least((joint.lower - position) * rate, 0.0), most((joint.upper - position) * rate, 0.0))
    speed = where((joint.gearing == math.inf) & (joint.low < 0.0) & (joint.high > 0.0), within, joint.speed)
    inertia = _inertia(work, index)
    strongest = where(
        joint.gearing == math.inf, _STRONGEST * rate * inertia * (abs(speed) + abs(row.velocity) + 1.0), math.inf
    )
    set_damper(work, row, speed, joint.gearing, inertia)
    low, high = where(joint.low > -math.inf, joint.low, -strongest), where(joint.high < math.inf, joint.high, strongest)
    # One that is stalled on a limit exerts all its force, if that is finite.
    stalled = (abs(speed) * work.substep < _STALLED * joint.size) & (abs(joint.speed - speed) > 0.0)
    stalled &= (joint.high < math.inf) & (abs(joint.speed) * work.substep > _STALLED * joint.size)
    utmost = where(joint.speed > 0.0, high, low)
    bound(row, present, where(stalled, utmost, low), where(stalled, utmost, high))


@inline
def _friction(work: Record, index: int, joint: Record) -> None:
    present = joint.friction > 0.0
    for dof in range(work.places[index].dofs):
        word = FRICTION_WORD + dof  # a ball has no limits, whose words follow
        row = _coordinate_row(work, index, DRIVES, any_of(present, work), word, dof, 1.0)
        bound(row, present, -joint.friction, joint.friction)
        if work.options.soft:
            soften(work, row, joint.soft.friction_softness, splat(0.0), splat(0.0), inverse_weight(work, index))
        else:
            row.reference, row.compliance = row.velocity * (-1.0 / work.substep), splat(0.0)


@routine
def _limit(work: Record, index: int, near: Mask, room: Real, word: int, sign: float) -> None:
    row, soft = _coordinate_row(work, index, STOPS, any_of(near, work), word, 0, sign), work.joints[index].soft
    bound(row, near, splat(0.0), splat(math.inf))
    room = where(near, room, 0.0)
    if work.options.soft:
        soften(work, row, soft.limit_softness, room, abs(room), inverse_weight(work, index))
    else:
        row.reference = -(row.velocity + most(room, 0.0) * (1.0 / work.substep)) * (1.0 / work.substep)
        row.error, row.compliance = room, splat(0.0)


@inline
def _limits(work: Record, index: int, joint: Record, position: Real, velocity: Real) -> None:
    below, above = position - joint.lower - joint.soft.limit_margin, joint.upper - position - joint.soft.limit_margin
    reach = splat(0.0)
    if not work.options.soft:
        driven = where((joint.low < 0.0) & (joint.high > 0.0) & (joint.gearing < math.inf), abs(joint.speed), 0.0)
        reach = _LIMIT_MARGIN * joint.size + 2.0 * work.substep * (abs(velocity) + driven)
    if any_of(below < reach, work):
        _limit(work, index, below < reach, below, LOWER_WORD, 1.0)
    if any_of(above < reach, work):
        _limit(work, index, above < reach, above, UPPER_WORD, -1.0)


@inline
def _mimic(work: Record, index: int, joint: Record, position: Real) -> None:
    place, leader = work.places[index], work.places[work.places[index].mimic]
    constraint = add_constraint(work, HOLDS, 1, work.lanes, leader.child, place.child)
    constraint.history = place.history + FURTHER_WORDS
    if place.dof > leader.dof:
        add_entry(work, constraint, place.dof, splat(1.0))
    add_entry(work, constraint, leader.dof, -joint.mimic_ratio)
    if place.dof < leader.dof:
        add_entry(work, constraint, place.dof, splat(1.0))
    close_jacobian(work, constraint)
    row, error = (
        work.rows[constraint.row],
        position - joint.mimic_ratio * work.coordinates[leader.coordinate] - joint.mimic_offset,
    )
    row.size = joint.size
    weight = inverse_weight(work, index) + inverse_weight(work, place.mimic)
    set_hold(work, row, joint.soft.equality_softness, error, abs(error), weight)


@Stage
def joint_rows(place: int) -> int:
    work = work_at(place)
    for index in range(work.joint_count):
        joint, at = work.joints[index], work.places[index]
        if not (joint.motorised or joint.rubbing or joint.limited or at.mimic >= 0):
            continue
        position, velocity = joint.state.position, joint.state.velocity
        if at.dof >= 0:
            position, velocity = work.coordinates[at.coordinate], work.velocities[at.dof]
        if joint.motorised:
            _motor(work, index, joint, position)
        if joint.rubbing:
            _friction(work, index, joint)
        if joint.limited:
            _limits(work, index, joint, position, velocity)
        if at.mimic >= 0:
            _mimic(work, index, joint, position)
    return 0

"""Restitution, by generalised reflections (Smith, Kaufman, Vouga, Tamstorf and Grinspun, 2012).

The substep's first solve has no bounce, and says where the bodies end up. Where it stopped a fast approach, the
velocities are found again. Joints and resting contacts hold throughout, and of the contacts that have just closed,
those that are approaching bounce together, round after round, until none is. So a cube that lands flat rises flat,
and a row of balls passes on its speed.

Velocities belong to the middle of a substep h. Under a pull g along the normal, a point that approaches at u across
a gap s lands at sqrt((u - g h / 2)^2 + 2 g s), and leaves at e times that, plus g h / 2.
"""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import bits, choose, from_bits, most, nothing, splat, where
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Real, add, length
from keel_gym.engines.simd.constraints.gauss_seidel import TOLERANCE, forces_of, replace_force
from keel_gym.engines.simd.constraints.rigid import SLOP, solve_forces
from keel_gym.engines.simd.constraints.rows import row_times
from keel_gym.engines.simd.records import NO_ROOM, work_at

_MOST_ROUNDS = 64
_PRECISION = 1e-4  # a cube that lands flat would tip at what is enough for other solves
_SLOWEST = 50 * TOLERANCE  # of a rebound, as a share of a shape's thickness in a substep


@inline
def _restitution(work: Record, index: int) -> Real:
    return work.collision[0].materials[work.collision[0].points[index].material].restitution


@inline
def _resting_lanes(work: Record, index: int) -> int:
    """Where any point of the same pair of shapes was resting."""
    points, lanes = work.collision[0].points, 0
    for step in (-1, 1):
        other = index
        while (
            0 <= other < work.point_count and points[other].a == points[index].a and points[other].b == points[index].b
        ):
            lanes |= work.contacts[other].resting if work.contacts[other].constraint >= 0 else 0
            other += step
    return lanes


@inline
def _new_lanes(work: Record, constraint: Record) -> int:
    """Where a contact was not resting, nor lay flush beside one that was."""
    contact, row = work.contacts[constraint.point], work.rows[constraint.row]
    beside = _resting_lanes(work, constraint.point) & bits(
        work.collision[0].points[constraint.point].separation < SLOP * row.size
    )
    return constraint.lanes & ~contact.resting & ~beside


@routine
def impact_lanes(work: Record) -> int:
    """The lanes in which the first solve stopped an approach that may be fast enough to bounce."""
    lanes = 0
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        row = work.rows[constraint.row]
        if constraint.point >= 0 and bits(row.force > 0.0) & ~work.contacts[constraint.point].resting:
            rebound = -row.velocity * _restitution(work, constraint.point)
            fast = bits((row.force > 0.0) & (rebound * work.substep > _SLOWEST * row.size))
            lanes |= fast & _new_lanes(work, constraint) if fast else 0
    return lanes


@inline
def _set_aside(work: Record, constraint: Record, lanes: int) -> None:
    """A contact that has just closed waits until it is found approaching. One that is still open takes no part."""
    contact, row = work.contacts[constraint.point], work.rows[constraint.row]
    new = _new_lanes(work, constraint) & lanes
    contact.waiting, contact.impact = new & bits((row.force > 0.0) | (row.error < SLOP * row.size)), nothing()
    constraint.enabled &= ~new
    if new:
        replace_force(work, constraint, from_bits(new), nothing())


@inline
def _call_up(work: Record, constraint: Record, lanes: int, first: bool, last: bool) -> int:
    """Enable a waiting contact in the lanes where it approaches, to bounce or to stay closed. Returns those."""
    contact, row, substep = work.contacts[constraint.point], work.rows[constraint.row], work.substep
    approach = -row.velocity - substep * row_times(work, constraint.whitened, 3, 0, work.whitened)
    called = contact.waiting & lanes & (lanes if last else bits(approach * substep > TOLERANCE * row.size))
    if not called:
        return 0
    gained, landing, slowest = splat(0.0), approach, 0.1 * substep * length(work.gravity)
    if first:  # later rounds come of other bounces, not of a fall
        gained = slowest = approach + row_times(work, constraint.jacobian, 3, 0, work.old_velocities)
        gap, middle = most(work.collision[0].points[constraint.point].separation, 0.0), approach - 0.5 * gained
        landing = math.sqrt(most(middle * middle + 2.0 * gained * gap * (1.0 / substep), 0.0))
    rebound = _restitution(work, constraint.point) * landing
    bounces = called & bits((rebound > slowest) & (rebound * substep > _SLOWEST * row.size)) * (not last)
    speed = where(from_bits(bounces), most(rebound + 0.5 * gained, 0.0), 0.0)
    row.reference = where(from_bits(called), (speed - row.velocity) * (1.0 / substep), row.reference)
    constraint.enabled, contact.waiting = constraint.enabled | called, contact.waiting & ~(called & ~bounces)
    return called


@inline
def _bank(work: Record, constraint: Record) -> None:
    """A bounce's force has acted. No later round may take it back."""
    contact, rows = work.contacts[constraint.point], work.rows + constraint.row
    bounced = constraint.enabled & contact.waiting
    if bounced:
        contact.impact = choose(from_bits(bounced), add(contact.impact, forces_of(rows)), contact.impact)
        rows[0].force, rows[1].force, rows[2].force = choose(from_bits(bounced), nothing(), forces_of(rows))
        constraint.enabled, contact.bounced = constraint.enabled & ~bounced, contact.bounced | bounced


@Stage
def bounce(place: int) -> int:
    """Solve again, with bounces, in the lanes `work.solving`."""
    work = work_at(place)
    lanes, constraints = work.solving, work.constraints
    for index in range(work.constraint_count):
        if constraints[index].point >= 0:
            _set_aside(work, constraints[index], lanes)
    for number in range(_MOST_ROUNDS + 1):
        if solve_forces(work, lanes, _PRECISION) == NO_ROOM:
            return NO_ROOM
        called = 0
        for index in range(work.constraint_count):
            if constraints[index].point >= 0 and work.contacts[constraints[index].point].waiting:
                _bank(work, constraints[index])
                called |= _call_up(work, constraints[index], lanes, number == 0, number >= _MOST_ROUNDS - 1)
        lanes = called
        if not lanes:
            break
    return 0

"""Where Gauss-Seidel stalls, as under a heavy load or along a chain of servos, Newton's method takes over.

It solves one round of the augmented Lagrangian method: each rigid row becomes a stiff penalty, shifted so that it
exerts its present force when it is satisfied. A convex cone would lift a sliding contact by its friction times its
slip, so that is taken off its target, which is De Saxce's correction.

Only the islands that have stalled take part, and none so large that its factorisation would swamp the step.
"""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import WIDTH, choose, from_bits, in_lane, least, nothing, splat, where
from keel_gym.compiled.structs import Stage, address, run
from keel_gym.compiled.vectors import Real, sub
from keel_gym.engines.simd.constraints.gauss_seidel import replace_force
from keel_gym.engines.simd.constraints.newton import add_defects
from keel_gym.engines.simd.constraints.rigid import unwhiten
from keel_gym.engines.simd.constraints.rows import row_times, triple_times
from keel_gym.engines.simd.dynamics.sparse import multiply
from keel_gym.engines.simd.records import NO_ROOM, work_at

_PENALTY = 1e5  # times a row's effective mass
_MOST_BODIES = 24  # free bodies or trees in an island
_STALLED = 1 << 32


@inline
def _island_of(islands: Record, body: int) -> int:
    while islands[body] != body:
        islands[body] = islands[islands[body]]
        body = islands[body]
    return body


@inline
def _trees_of(work: Record, constraint: Record, lane: int) -> tuple[int, int]:
    """The trees that a constraint joins. A body that does not yield joins nothing, so the other stands for it."""
    a, b = constraint.a, constraint.b
    a = a if in_lane(work.poses[a].dynamic, lane) > 0.0 else b
    b = b if in_lane(work.poses[b].dynamic, lane) > 0.0 else a
    return _island_of(work.islands, work.tops[a]), _island_of(work.islands, work.tops[b])


@routine
def _choose_islands(work: Record, lane: int) -> bool:
    """Leave a lane's bit in the `stalled` of just the constraints that are to take part. Returns whether any is."""
    islands, sizes, found = work.islands, work.island_sizes, False
    for slot in range(work.slots + 1):
        islands[slot], sizes[slot] = slot, 1
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        if constraint.enabled >> lane & 1:
            a, b = _trees_of(work, constraint, lane)
            sizes[a] += (sizes[b] if a != b else 0) + _STALLED * (constraint.stalled >> lane & 1)
            islands[b] = a
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        constraint.stalled &= ~(1 << lane)
        if constraint.enabled >> lane & 1:
            size = sizes[_trees_of(work, constraint, lane)[0]]
            if size >= _STALLED and size % _STALLED <= _MOST_BODIES:
                constraint.stalled, found = constraint.stalled | 1 << lane, True
    return found


@inline
def _penalise_row(work: Record, constraint: Record, row: Record, penalty: Real, inverse: Real) -> None:
    row.stiffness = where(row.compliance > 0.0, least(1.0 / row.compliance, penalty), penalty)
    row.target = row.reference + where(inverse > row.compliance, (inverse - row.compliance) * row.force, 0.0)
    holds = (row.low < row.force) & (row.force < row.high) & (row.compliance == 0.0)
    row.residual = where(holds, row.reference, row_times(work, constraint.whitened, 1, 0, work.whitened)) - row.target


@inline
def _penalise_contact(work: Record, constraint: Record, rows: Record, penalty: Real, inverse: Real) -> None:
    references = rows[0].reference, rows[1].reference, rows[2].reference
    opening, x, y = sub(triple_times(work, constraint.whitened, work.whitened), references)
    friction, limit = rows[1].friction, 0.999 * rows[1].friction * rows[0].force
    slides = rows[1].force * rows[1].force + rows[2].force * rows[2].force >= limit * limit
    slip = choose(slides, (where(rows[0].force > 0.0, 0.0, opening), x, y), nothing())
    lift, rows[0].friction = friction * math.sqrt(slip[1] * slip[1] + slip[2] * slip[2]), friction * friction
    for number in range(3):
        shift = inverse * rows[number].force - (splat(0.0) if number else lift)
        rows[number].stiffness, rows[number].target = penalty, references[number] + shift
        rows[number].residual = slip[number] - shift


@inline
def _penalise(work: Record, constraint: Record) -> None:
    """Set the rows' penalties, and the residuals that they would have if the sweeps had their states right."""
    rows, penalty = work.rows + constraint.row, _PENALTY * work.rows[constraint.row].mass
    for number in range(constraint.size):
        rows[number].defect = where(from_bits(constraint.enabled), -rows[number].force, 0.0)
    if constraint.size == 1:
        _penalise_row(work, constraint, rows[0], penalty, where(penalty > 0.0, 1.0 / penalty, 0.0))
    else:
        _penalise_contact(work, constraint, rows, penalty, where(penalty > 0.0, 1.0 / penalty, 0.0))


@inline
def _swap_lanes(work: Record) -> None:
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        constraint.enabled, constraint.stalled = constraint.stalled, constraint.enabled


@Stage
def solve_stalled(place: int) -> int:
    """Leave in `work.solving` those of its lanes whose forces were improved."""
    work = work_at(place)
    chosen = 0
    for lane in range(WIDTH):
        if work.solving >> lane & 1 and _choose_islands(work, lane):
            chosen |= 1 << lane
    work.solving = chosen
    if not chosen:
        return 0
    _swap_lanes(work)
    for index in range(work.constraint_count):
        if work.constraints[index].enabled:
            _penalise(work, work.constraints[index])
    unwhiten(work, work.solution)
    # All other forces stay as they are: F = M x - J' f.
    multiply(work.inertia, work.solution, work.forces, work.dof_count)
    add_defects(work, work.forces)
    if run(work.stages.newton, address(work)) == NO_ROOM:
        return NO_ROOM
    work.solving = chosen & ~work.solving
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        if constraint.enabled & work.solving:
            rows, last = work.rows + constraint.row, constraint.size - 1
            force = rows[0].trial_force, rows[last // 2].trial_force, rows[last].trial_force
            replace_force(work, constraint, from_bits(constraint.enabled & work.solving), force)
    _swap_lanes(work)
    return 0

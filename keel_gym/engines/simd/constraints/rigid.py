"""The rigid law's solves: for the forces, and for a displacement that undoes overlaps without adding speed."""

from keel_gym.compiled.jit import Record, routine
from keel_gym.compiled.lanes import bits, clamp, least, most, splat
from keel_gym.compiled.structs import Stage, address, run
from keel_gym.engines.simd.constraints.contact_rows import LEAST_FRICTION
from keel_gym.engines.simd.constraints.rows import row_times
from keel_gym.engines.simd.dynamics.sparse import copy, substitute_forward
from keel_gym.engines.simd.records import DRIVES, HOLDS, NO_ROOM, work_at

SLOP = 2e-3  # the overlap that is left alone, as a share of a row's size
_BAUMGARTE = 0.3  # the share of the rest that a substep undoes
_FARTHEST = 0.05  # and the most, as a share of the size
_LEVERAGE = 10.0  # a contact that feels more than this times the whole world's mass is all but locked
_NEWTON_ROUNDS = 2


@routine
def solve_forces(work: Record, lanes: int, precision: float) -> int:
    """Returns the lanes that have not settled, or NO_ROOM."""
    work.solving, work.precision, given_up = lanes, precision, 0
    run(work.stages.gauss_seidel, address(work))
    for _ in range(_NEWTON_ROUNDS):
        stalled = work.solving
        if not stalled:
            break
        if run(work.stages.stalled, address(work)) == NO_ROOM:
            return NO_ROOM
        given_up |= stalled & ~work.solving
        run(work.stages.gauss_seidel, address(work))
    return given_up | work.solving


@routine
def unwhiten(work: Record, x: Record) -> None:
    """x := the acceleration that the constraints' forces cause."""
    copy(work.whitened, x, work.dof_count)
    substitute_forward(work.factor, x, work.tree_dofs)


@routine
def advance_errors(work: Record) -> int:
    """Move each row's `error` to the end of the substep. Returns the lanes where some error needs correcting."""
    lanes = 0
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        if constraint.role != DRIVES:
            row = work.rows[constraint.row]
            change = row_times(work, constraint.whitened, constraint.size, 0, work.whitened)
            row.error += work.substep * (row.velocity + work.substep * change)
            fault = abs(row.error) if constraint.role == HOLDS else -row.error
            lanes |= bits(fault > 1.5 * SLOP * row.size) & constraint.lanes
    return lanes


@Stage
def correct_positions(place: int) -> int:
    """Split impulses: solve, without friction or motors, for a motion that mends each row's `error`.

    It goes to `work.direction` as an acceleration, and the rows' forces are lost.
    """
    work = work_at(place)
    rate, lanes = 1.0 / work.substep**2, work.solving
    for dof in range(work.dof_count):
        work.whitened[dof] = 0.0
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        rows, constraint.enabled = work.rows + constraint.row, 0 if constraint.role == DRIVES else constraint.lanes
        error, size = rows[0].error, rows[0].size
        if constraint.role == HOLDS:
            excess = error - clamp(error, -SLOP * size, SLOP * size)
            mended = clamp(-excess, -_FARTHEST * size, _FARTHEST * size)
        else:
            mended = least(_BAUMGARTE * most(-error - SLOP * size, 0.0), _FARTHEST * size) - most(error, 0.0)
        # A row that the joints have all but locked would need a huge motion, which its Jacobian does not foresee.
        if constraint.size > 1:
            mended = least(mended, abs(mended) * least(_LEVERAGE / (rows[0].mass * work.least_inverse_mass), 1.0))
        rows[0].force, rows[0].reference = splat(0.0), mended * rate
        for number in range(1, constraint.size):
            rows[number].force, rows[number].reference, rows[number].friction = (
                splat(0.0),
                splat(0.0),
                splat(LEAST_FRICTION),
            )
    work.solving, work.precision = lanes, 0.1
    run(work.stages.gauss_seidel, address(work))
    unwhiten(work, work.direction)
    return 0

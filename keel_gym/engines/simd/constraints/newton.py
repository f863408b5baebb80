"""Newton's method for the accelerations x that balance the smooth forces F and the constraints' forces f:

    m(x) = F + J' f(J x - target) - M x = 0

m is minus the gradient of a convex function, so each step p = inverse(M + J' W J) m leads downhill. With s = J p, a
share t of the step leaves

    m(x + t p) = (1 - t) m(x) + J' d,    d = f(x + t p) - f(x) + t W s,

where the defect d is 0 unless a row has changed its state on the way. If none has, the whole step is exact. Otherwise a
bracketed Newton search finds the t at which the slope, -p . m, has flattened, and the method goes on. The first step
is always whole, since overshooting finds most of the rows that will act. Each lane stops on its own.
"""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import bits, from_bits, most, splat, where
from keel_gym.compiled.structs import Stage, address, run
from keel_gym.compiled.vectors import Real
from keel_gym.engines.simd.constraints.penalties import respond, weighted
from keel_gym.engines.simd.constraints.rows import row_times, triple_times
from keel_gym.engines.simd.dynamics.sparse import copy, diagonal_at, factorise, multiply, solve
from keel_gym.engines.simd.records import NO_ROOM, work_at

_MOST_STEPS, _MOST_SEARCHES = 100, 30
_FLAT = 0.2  # of the first slope
_RELATIVE, _ABSOLUTE = 1e-11, 1e-12  # of the first slope, and of the trace of M at a unit acceleration


@inline
def _aim(work: Record, constraint: Record, size: int, x: Record) -> Real:
    """Start a constraint's rows from their last trial, along J x. Returns s . W s."""
    rows = work.rows + constraint.row
    if size == 3:
        rows[0].slope, rows[1].slope, rows[2].slope = triple_times(work, constraint.jacobian, x)
    for number in range(size):
        row = rows[number]
        row.residual, row.start_force = row.trial, row.trial_force
        if size != 3:
            row.slope = row_times(work, constraint.jacobian, size, number, x)
    return weighted(rows, size)


@routine
def _aim_rows(work: Record, x: Record) -> Real:
    curvature = splat(0.0)
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        if not constraint.enabled:
            continue
        if constraint.size == 1:  # as constants, these unroll the inner loops
            curvature += _aim(work, constraint, 1, x)
        elif constraint.size == 3:
            curvature += _aim(work, constraint, 3, x)
        else:
            curvature += _aim(work, constraint, constraint.size, x)
    return curvature


@routine
def _respond(work: Record, step: Real) -> tuple[Real, Real]:
    """s . d and s . W s at a share of the step."""
    power, curvature = splat(0.0), splat(0.0)
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        if constraint.enabled:
            more_power, more_curvature = respond(work.rows + constraint.row, constraint, step)
            power, curvature = power + more_power, curvature + more_curvature
    return power, curvature


@inline
def _add_defect(work: Record, constraint: Record, size: int, total: Record) -> None:
    jacobian, rows = constraint.jacobian, work.rows + constraint.row
    columns, values = work.columns + jacobian.columns, work.values + jacobian.values
    for column in range(jacobian.count):
        force = total[columns[column]]
        for number in range(size):
            force += values[column * size + number] * rows[number].defect
        total[columns[column]] = force


@routine
def add_defects(work: Record, total: Record) -> None:
    """total += J' d"""
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        if constraint.enabled and constraint.size == 3:
            _add_defect(work, constraint, 3, total)
        elif constraint.enabled and constraint.size == 1:
            _add_defect(work, constraint, 1, total)
        elif constraint.enabled:
            _add_defect(work, constraint, constraint.size, total)


@inline
def _search(work: Record, descent: Real, inertia: Real, tolerance: Real) -> tuple[Real, int]:
    """The share t, and the lanes that are not yet exact. `descent` is p . m at the start, and `inertia` is p . M p."""
    step, low, high, inexact, searching = splat(1.0), splat(0.0), splat(1.0), 0, work.solving
    for attempt in range(_MOST_SEARCHES):
        power, curvature = _respond(work, step)
        slope = (step - 1.0) * descent - power
        if attempt == 0:
            searching = inexact = searching & bits(abs(slope) > tolerance)
        searching &= bits((slope > _FLAT * descent) | (step < 1.0) & (slope < -_FLAT * descent)) * (
            work.newton_steps > 0
        )
        if not searching or attempt == _MOST_SEARCHES - 1:
            break
        low, high = where(slope < 0.0, step, low), where(slope < 0.0, high, step)
        guess = step - slope / (inertia + curvature)
        step = where(from_bits(searching), where((low < guess) & (guess < high), guess, 0.5 * (low + high)), step)
    return step, inexact


@inline
def _extrapolate(work: Record, constraint: Record) -> None:
    """Carry the forces from guessed residuals to the true ones, with no change of state."""
    rows, size = work.rows + constraint.row, constraint.size
    for number in range(size):
        row = rows[number]
        row.trial = row_times(work, constraint.jacobian, size, number, work.solution) - row.target
        row.slope = row.trial - row.residual
    weighted(rows, size)
    for number in range(size):
        rows[number].defect = rows[number].trial_force = rows[number].trial_force - rows[number].product


@inline
def _start(work: Record) -> Real:
    """Find m at the first guess, as a step from no force at all. Returns the trace of M."""
    imbalance, trace = work.imbalance, splat(0.0)
    multiply(work.inertia, work.solution, imbalance, work.dof_count)
    for dof in range(work.dof_count):
        imbalance[dof] = work.forces[dof] - imbalance[dof]
        trace += where(work.mobile[dof] > 0.0, work.inertia.values[diagonal_at(work.inertia, dof)], 0.0)
    for index in range(work.row_count):
        row = work.rows[index]
        row.slope = row.start_force = row.product = row.trial_force = row.weight = row.coupling = splat(0.0)
    for index in range(work.constraint_count if work.options.soft else 0):
        constraint = work.constraints[index]
        for number in range(constraint.size):
            row = work.rows[constraint.row + number]
            row.residual = row_times(work, constraint.jacobian, constraint.size, number, work.solution) - row.target
    _respond(work, splat(0.0))
    for index in range(0 if work.options.soft else work.constraint_count):
        if work.constraints[index].enabled:
            _extrapolate(work, work.constraints[index])
    add_defects(work, imbalance)
    return trace


@Stage
def newton(place: int) -> int:
    """Improve `work.solution` in the lanes `work.solving`, with F in `work.forces`, and set the rows' `trial_force`.

    Under the rigid law, the first step takes each row to be in the state that its given `residual` implies.
    The lanes that did not converge are left in `work.solving`.
    """
    work = work_at(place)
    dofs, x, direction, imbalance = work.dof_count, work.solution, work.direction, work.imbalance
    trace = _start(work)
    for number in range(_MOST_STEPS):
        work.newton_steps = number
        if run(work.stages.hessian, address(work)) == NO_ROOM:
            return NO_ROOM
        copy(imbalance, direction, dofs)
        factorise(work, work.hessian, dofs)
        solve(work, direction)
        solving, descent = from_bits(work.solving), splat(0.0)
        for dof in range(dofs):
            direction[dof] = where(solving, direction[dof], 0.0)
            descent += direction[dof] * imbalance[dof]
        inertia = most(descent - _aim_rows(work, direction), 1e-12 * descent)
        step, work.solving = _search(work, descent, inertia, _RELATIVE * descent + _ABSOLUTE * trace)
        for dof in range(dofs):
            x[dof] += step * direction[dof]
            imbalance[dof] *= 1.0 - step
        if not work.solving:
            break
        add_defects(work, imbalance)
    return 0

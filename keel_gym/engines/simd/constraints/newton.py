"""Newton's method for the accelerations x that balance the smooth forces F and the constraints' forces f:

    M x - F - J' f(J x - target) = 0

The left side is the gradient of a convex function, so each step p = -inverse(M + J' W J) gradient leads downhill. The
slope along p is 0 at a whole step if no row changed its state on the way, and then x is exact. Otherwise a bracketed
Newton search finds where that slope is a tenth of what it was, and the method goes on. Each lane stops on its own.
"""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import bits, from_bits, splat, where
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Real
from keel_gym.engines.simd.constraints.hessian import assemble_hessian
from keel_gym.engines.simd.constraints.penalties import respond
from keel_gym.engines.simd.constraints.rows import row_times, triple_times
from keel_gym.engines.simd.dynamics.sparse import copy, diagonal_at, factorise, multiply, solve
from keel_gym.engines.simd.records import NO_ROOM, work_at

_MOST_STEPS, _MOST_SEARCHES = 100, 30
_RELATIVE, _ABSOLUTE = 1e-11, 1e-12  # of the first slope, and of the trace of M at a unit acceleration


@routine
def _respond(work: Record, step: Real) -> tuple[Real, Real]:
    power, curvature = splat(0.0), splat(0.0)
    for index in range(work.constraint_count):
        if work.constraints[index].enabled:
            more_power, more_curvature = respond(work, work.constraints[index], step)
            power, curvature = power + more_power, curvature + more_curvature
    return power, curvature


@routine
def _set_slopes(work: Record, x: Record) -> None:
    """Move each row to its last trial, and aim it along J x."""
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        rows, size = work.rows + constraint.row, constraint.size if constraint.enabled else 0
        if size == 3:
            rows[0].slope, rows[1].slope, rows[2].slope = triple_times(work, constraint.jacobian, x)
        for number in range(size):
            rows[number].residual = rows[number].trial
            if size != 3:
                rows[number].slope = row_times(work, constraint.jacobian, size, number, x)


@inline
def _add_forces(work: Record, constraint: Record, size: int, total: Record) -> None:
    jacobian, rows = constraint.jacobian, work.rows + constraint.row
    columns, values = work.columns + jacobian.columns, work.values + jacobian.values
    for column in range(jacobian.count):
        force = total[columns[column]]
        for number in range(size):
            force += values[column * size + number] * rows[number].trial_force
        total[columns[column]] = force


@routine
def add_trial_forces(work: Record, total: Record) -> None:
    """total += J' f"""
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        if constraint.enabled and constraint.size == 3:
            _add_forces(work, constraint, 3, total)
        elif constraint.enabled:
            _add_forces(work, constraint, constraint.size, total)


@inline
def _search(work: Record, first_slope: Real, drive: Real, inertia: Real, tolerance: Real) -> tuple[Real, int]:
    """The step's length, and the lanes not yet exact. The slope is step * inertia - drive - the rows' power."""
    step, low, high, inexact, searching = splat(1.0), splat(0.0), splat(1e30), 0, work.solving
    for attempt in range(_MOST_SEARCHES):
        power, curvature = _respond(work, step)
        slope = step * inertia - drive - power
        if attempt == 0:
            searching = inexact = searching & bits(abs(slope) > tolerance)
        searching &= bits(abs(slope) > 0.1 * abs(first_slope))
        if not searching or attempt == _MOST_SEARCHES - 1:
            break
        low, high = where(slope < 0.0, step, low), where(slope < 0.0, high, step)
        guess = step - slope / (inertia + curvature)
        step = where(from_bits(searching), where((low < guess) & (guess < high), guess, 0.5 * (low + high)), step)
    return step, inexact


@Stage
def newton(place: int) -> int:
    """Improve `work.solution` in the lanes `work.solving`, with F in `work.forces`, and set the rows' `trial_force`.

    The lanes that did not converge are left in `work.solving`, and F - M x in `work.imbalance`.
    """
    work = work_at(place)
    dofs, x, direction, trace = work.dof_count, work.solution, work.direction, splat(0.0)
    multiply(work.inertia, x, work.moment, dofs)
    for dof in range(dofs):
        work.imbalance[dof] = work.forces[dof] - work.moment[dof]
        trace += where(work.mobile[dof] > 0.0, work.inertia.values[diagonal_at(work.inertia, dof)], 0.0)
    for row in range(work.row_count):
        work.rows[row].trial, work.rows[row].weight = -work.rows[row].target, splat(0.0)
    _set_slopes(work, x)
    _respond(work, splat(1.0))
    for _ in range(_MOST_STEPS):
        if not assemble_hessian(work):
            return NO_ROOM
        copy(work.imbalance, work.moment, dofs)
        add_trial_forces(work, work.moment)
        copy(work.moment, direction, dofs)
        factorise(work, work.hessian, dofs)
        solve(work, direction)
        solving, first_slope, drive, inertia = from_bits(work.solving), splat(0.0), splat(0.0), splat(0.0)
        for dof in range(dofs):
            direction[dof] = where(solving, direction[dof], 0.0)
            first_slope -= direction[dof] * work.moment[dof]
        multiply(work.inertia, direction, work.moment, dofs)
        for dof in range(dofs):
            drive, inertia = drive + direction[dof] * work.imbalance[dof], inertia + direction[dof] * work.moment[dof]
        _set_slopes(work, direction)
        step, work.solving = _search(
            work, first_slope, drive, inertia, _RELATIVE * abs(first_slope) + _ABSOLUTE * trace
        )
        for dof in range(dofs):
            x[dof] += step * direction[dof]
            work.imbalance[dof] -= step * work.moment[dof]
        work.iterations += 1
        if not work.solving:
            break
    return 0

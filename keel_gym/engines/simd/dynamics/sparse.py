"""Featherstone's sparse factorisation, A = L' D L, which fills in nothing outside a forest's sparsity.

L is lower triangular with a unit diagonal. Rows are stored from the root on, so an ancestor's row lines up with the
start of its descendants' and the inner loops are contiguous. A DoF that is not `mobile` in a lane gets an inverse
pivot of 0 there, as if it were infinitely heavy.
"""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import bits, where
from keel_gym.compiled.structs import Stage, address, pointer_to, run
from keel_gym.compiled.vectors import Real
from keel_gym.engines.simd.records import work_at

_LONG_ROW = 16  # worth a test for whether there is anything to subtract


@inline
def _pivot(work: Record, matrix: Record, dof: int) -> Real:
    pivot = matrix.pivots[dof] = where(work.mobile[dof] > 0.0, 1.0 / matrix.values[diagonal_at(matrix, dof)], 0.0)
    return pivot


@inline
def _eliminate(matrix: Record, dof: int, pivot: Real, levels: range) -> None:
    """Subtract a row from those of some of its ancestors, the nearest first."""
    row, columns = matrix.values + matrix.starts[dof], matrix.columns + matrix.starts[dof]
    for level in levels:
        above, multiple = matrix.values + matrix.starts[columns[level]], row[level] * pivot
        for column in range(level + 1):
            above[column] -= multiple * row[column]
        row[level] = multiple


@inline
def _eliminate_pair(matrix: Record, dof: int, pivot: Real, parents_pivot: Real) -> None:
    """The same for a row and its parent's at once, which halves the traffic with memory."""
    values, starts = matrix.values, matrix.starts
    first, second, columns = values + starts[dof], values + starts[dof - 1], matrix.columns + starts[dof]
    for level in range(matrix.depths[dof] - 2, -1, -1):
        above, one, other = values + starts[columns[level]], first[level] * pivot, second[level] * parents_pivot
        if level < _LONG_ROW or bits(abs(one) + abs(other) > 0.0):
            for column in range(level + 1):
                above[column] = above[column] - one * first[column] - other * second[column]
        first[level], second[level] = one, other


@Stage
def factorise_stage(place: int) -> int:
    """Factorise the first `work.dofs` rows of `work.matrix` in place."""
    work = work_at(place)
    matrix, dof = work.matrix[0], work.dofs - 1
    while dof >= 0:
        pivot, nearest = _pivot(work, matrix, dof), matrix.depths[dof] - 1
        paired = dof > 0 and matrix.parents[dof] == dof - 1
        _eliminate(matrix, dof, pivot, range(nearest, nearest - 1 if paired else -1, -1))
        if paired:
            _eliminate_pair(matrix, dof, pivot, _pivot(work, matrix, dof - 1))
        dof -= 1 + paired
    return 0


@routine
def substitute_forward(matrix: Record, x: Record, dofs: int) -> None:
    """x := inverse(L) x"""
    values, columns, starts = matrix.values, matrix.columns, matrix.starts
    for dof in range(dofs):
        total = x[dof]
        for entry in range(starts[dof], starts[dof + 1] - 1):
            total -= values[entry] * x[columns[entry]]
        x[dof] = total


@Stage
def solve_stage(place: int) -> int:
    """`work.vector` := inverse(A) `work.vector`, for the factorised `work.matrix`."""
    work = work_at(place)
    matrix, x = work.matrix[0], work.vector
    values, columns, starts = matrix.values, matrix.columns, matrix.starts
    for dof in range(work.dofs - 1, -1, -1):
        own = x[dof]
        for entry in range(starts[dof + 1] - 2, starts[dof] - 1, -1):
            x[columns[entry]] -= values[entry] * own
        x[dof] = own * matrix.pivots[dof]
    substitute_forward(matrix, x, work.dofs)
    return 0


@inline
def factorise(work: Record, matrix: Record, dofs: int) -> None:
    work.matrix, work.dofs = pointer_to(matrix), dofs
    run(work.stages.factor, address(work))


@inline
def solve(work: Record, x: Record) -> None:
    """x := inverse(A) x, for the matrix that was factorised last."""
    work.vector = x
    run(work.stages.solve, address(work))


@routine
def multiply(matrix: Record, x: Record, result: Record, dofs: int) -> None:
    """result := A x, for a matrix that is not factorised."""
    values, columns, starts = matrix.values, matrix.columns, matrix.starts
    for dof in range(dofs):
        own = x[dof]
        total = values[starts[dof + 1] - 1] * own
        for entry in range(starts[dof], starts[dof + 1] - 1):
            total += values[entry] * x[columns[entry]]
            result[columns[entry]] += values[entry] * own
        result[dof] = total


@inline
def diagonal_at(matrix: Record, dof: int) -> int:
    return matrix.starts[dof + 1] - 1


@inline
def copy(source: Record, target: Record, count: int) -> None:
    for index in range(count):
        target[index] = source[index]

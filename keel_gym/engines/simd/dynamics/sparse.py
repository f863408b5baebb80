"""Featherstone's sparse factorisation, A = L' D L, which fills in nothing outside a forest's sparsity.

L is lower triangular with a unit diagonal. Rows are stored from the root on, so an ancestor's row lines up with the
start of its descendants' and the inner loops are contiguous. A DoF that is not `mobile` in a lane gets an inverse
pivot of 0 there, as if it were infinitely heavy.
"""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import bits, where
from keel_gym.compiled.structs import Stage, address, pointer_to, run
from keel_gym.engines.simd.records import work_at

_LONG_ROW = 16  # worth a test for whether there is anything to subtract


@Stage
def factorise_stage(place: int) -> int:
    """Factorise the first `work.dofs` rows of `work.matrix` in place."""
    work = work_at(place)
    matrix = work.matrix[0]
    values, parents, depths, starts = matrix.values, matrix.parents, matrix.depths, matrix.starts
    for dof in range(work.dofs - 1, -1, -1):
        row, depth, ancestor = values + starts[dof], depths[dof], parents[dof]
        pivot = matrix.pivots[dof] = where(work.mobile[dof] > 0.0, 1.0 / row[depth], 0.0)
        for level in range(depth - 1, -1, -1):
            above, multiple = values + starts[ancestor], row[level] * pivot
            if level < _LONG_ROW or bits(abs(multiple) > 0.0):
                for column in range(level + 1):
                    above[column] -= multiple * row[column]
            row[level], ancestor = multiple, parents[ancestor]
    return 0


@routine
def substitute_forward(matrix: Record, x: Record, dofs: int) -> None:
    """x := inverse(L) x"""
    values, parents, depths, starts = matrix.values, matrix.parents, matrix.depths, matrix.starts
    for dof in range(dofs):
        row, ancestor, total = values + starts[dof], parents[dof], x[dof]
        for level in range(depths[dof] - 1, -1, -1):
            total -= row[level] * x[ancestor]
            ancestor = parents[ancestor]
        x[dof] = total


@Stage
def solve_stage(place: int) -> int:
    """`work.vector` := inverse(A) `work.vector`, for the factorised `work.matrix`."""
    work = work_at(place)
    matrix, x = work.matrix[0], work.vector
    values, parents, depths, starts = matrix.values, matrix.parents, matrix.depths, matrix.starts
    for dof in range(work.dofs - 1, -1, -1):
        row, ancestor, own = values + starts[dof], parents[dof], x[dof]
        for level in range(depths[dof] - 1, -1, -1):
            x[ancestor] -= row[level] * own
            ancestor = parents[ancestor]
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
    values, parents, depths, starts = matrix.values, matrix.parents, matrix.depths, matrix.starts
    for dof in range(dofs):
        row, ancestor, own = values + starts[dof], parents[dof], x[dof]
        total = row[depths[dof]] * own
        for level in range(depths[dof] - 1, -1, -1):
            total += row[level] * x[ancestor]
            result[ancestor] += row[level] * own
            ancestor = parents[ancestor]
        result[dof] = total


@inline
def diagonal_at(matrix: Record, dof: int) -> int:
    return matrix.starts[dof + 1] - 1


@inline
def copy(source: Record, target: Record, count: int) -> None:
    for index in range(count):
        target[index] = source[index]

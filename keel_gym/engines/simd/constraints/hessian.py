"""The Hessian M + J' W J, in a sparsity that is M's own unless some constraint joins two branches."""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import bits, splat
from keel_gym.compiled.vectors import dot
from keel_gym.engines.simd.dynamics.sparse import copy


@inline
def _is_working(work: Record, constraint: Record) -> bool:
    return bits(work.rows[constraint.row].weight > 0.0) & work.solving != 0


@inline
def _graft(parents: Record, high: int, low: int) -> bool:
    """Make `low` an ancestor of `high` by merging their lines of descent. Returns whether it was none."""
    changed = False
    while low >= 0 and high != low:
        above = parents[high]
        if above < low:
            parents[high], high, low, changed = low, low, above, True
        else:
            high = above
    return changed


@routine
def _lay_out(work: Record) -> bool:
    """Start from M, in the elimination tree of the working constraints. Returns whether there is room."""
    inertia, hessian, dofs, changed = work.inertia, work.hessian, work.dof_count, False
    copy(inertia.parents, hessian.parents, dofs)
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        if constraint.jacobian.count > 1 and _is_working(work, constraint):
            columns = work.columns + constraint.jacobian.columns
            for column in range(1, constraint.jacobian.count):
                changed |= _graft(hessian.parents, columns[column - 1], columns[column])
    for dof in range(dofs):
        hessian.depths[dof] = hessian.depths[hessian.parents[dof]] + 1 if hessian.parents[dof] >= 0 else 0
        hessian.starts[dof + 1] = hessian.starts[dof] + hessian.depths[dof] + 1
    if hessian.starts[dofs] > work.hessian_room:
        return False
    if not changed:
        copy(inertia.values, hessian.values, inertia.starts[dofs])
        return True
    for dof in range(dofs):
        row, ancestor = hessian.values + hessian.starts[dof], dof
        for level in range(hessian.depths[dof]):
            row[level] = 0.0
        for level in range(inertia.depths[dof], -1, -1):
            row[hessian.depths[ancestor]] = inertia.values[inertia.starts[dof] + level]
            ancestor = inertia.parents[ancestor]
    return True


@inline
def _add_constraint(work: Record, constraint: Record, size: int) -> None:
    hessian, rows, count = work.hessian, work.rows + constraint.row, constraint.jacobian.count
    columns, values, depths = (
        work.columns + constraint.jacobian.columns,
        work.values + constraint.jacobian.values,
        hessian.depths,
    )
    for column in range(count):
        entries, coupled = values + column * size, splat(0.0)
        for number in range(1, size):
            coupled += rows[number].coupling * entries[number]
        rows[0].product = rows[0].weight * entries[0] + coupled
        coupled = entries[0] + rows[0].coupling * coupled if size > 1 else coupled
        for number in range(1, size):
            rows[number].product = rows[number].weight * entries[number] + rows[number].coupling * coupled
        target = hessian.values + hessian.starts[columns[column]]
        for first in range(0, size - 2, 3):
            products = rows[first].product, rows[first + 1].product, rows[first + 2].product
            for other in range(column, count):
                theirs = values + (other * size + first)
                target[depths[columns[other]]] += dot(products, (theirs[0], theirs[1], theirs[2]))
        if size % 3:
            product = rows[size - 1].product
            for other in range(column, count):
                target[depths[columns[other]]] += product * values[other * size + size - 1]


@routine
def assemble_hessian(work: Record) -> bool:
    """Returns whether there is room. It is right in the lanes `work.solving`."""
    if not _lay_out(work):
        return False
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        if not _is_working(work, constraint):
            continue
        if constraint.size == 3:  # as constants, these unroll the inner loops
            _add_constraint(work, constraint, 3)
        elif constraint.size == 1:
            _add_constraint(work, constraint, 1)
        else:
            _add_constraint(work, constraint, constraint.size)
    return True

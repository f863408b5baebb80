"""The Hessian M + J' W J, in a sparsity that is M's own unless some constraint joins two branches.

Between Newton steps few rows change their state, so only the change in W is added. A cone's W always changes, and
where there are cones the sum is made anew.
"""

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import bits, splat
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import dot
from keel_gym.engines.simd.dynamics.sparse import copy
from keel_gym.engines.simd.records import NO_ROOM, work_at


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


@inline
def _lay_out(work: Record) -> bool:
    """Find the constraints' elimination tree. Returns whether there is room for it."""
    inertia, hessian, dofs, parents = work.inertia, work.hessian, work.dof_count, work.elimination_tree
    copy(inertia.parents, parents, dofs)
    work.grafted = 0
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        columns = work.columns + constraint.jacobian.columns
        for column in range(1, constraint.jacobian.count if constraint.enabled & work.solving else 0):
            work.grafted |= _graft(parents, columns[column - 1], columns[column])
    known = hessian.starts[dofs] > 0
    for dof in range(dofs):
        known &= hessian.parents[dof] == parents[dof]
    for dof in range(0 if known else dofs):
        parent, start = parents[dof], hessian.starts[dof]
        depth = hessian.depths[dof] = hessian.depths[parent] + 1 if parent >= 0 else 0
        hessian.parents[dof], hessian.starts[dof + 1] = parent, start + depth + 1
        if start + depth >= work.hessian_room:
            hessian.starts[dofs] = 0
            return False
        copy(hessian.columns + hessian.starts[max(parent, 0)], hessian.columns + start, depth)
        hessian.columns[start + depth] = dof
    return True


@inline
def _start_from_inertia(work: Record) -> None:
    inertia, hessian, total = work.inertia, work.hessian, work.assembled
    for row in range(work.row_count):
        work.rows[row].summed_weight = work.rows[row].summed_coupling = splat(0.0)
    if not work.grafted:
        copy(inertia.values, total, inertia.starts[work.dof_count])
        return
    for entry in range(hessian.starts[work.dof_count]):
        total[entry] = 0.0
    for dof in range(work.dof_count):
        for entry in range(inertia.starts[dof], inertia.starts[dof + 1]):
            total[hessian.starts[dof] + hessian.depths[inertia.columns[entry]]] = inertia.values[entry]


@inline
def _add_change(work: Record, constraint: Record, size: int) -> None:
    hessian, rows, count = work.hessian, work.rows + constraint.row, constraint.jacobian.count
    columns, values = work.columns + constraint.jacobian.columns, work.values + constraint.jacobian.values
    depths, changed = hessian.depths, splat(0.0)
    for number in range(size):  # until the end, the summed fields hold the change
        row = rows[number]
        row.summed_weight = row.weight - row.summed_weight
        changed += abs(row.summed_weight)
        if size > 1:
            row.summed_coupling = row.coupling - row.summed_coupling
            changed += abs(row.summed_coupling)
    for column in range(count if bits(changed > 0.0) & work.solving else 0):
        entries, coupled = values + column * size, splat(0.0)
        for number in range(1, size):
            coupled += rows[number].summed_coupling * entries[number]
        rows[0].product = rows[0].summed_weight * entries[0] + coupled
        coupled = entries[0] + rows[0].summed_coupling * coupled
        for number in range(1, size):
            rows[number].product = rows[number].summed_weight * entries[number] + rows[number].summed_coupling * coupled
        target = work.assembled + hessian.starts[columns[column]]
        for first in range(0, size - 2, 3):
            products = rows[first].product, rows[first + 1].product, rows[first + 2].product
            for other in range(column, count):
                theirs = values + (other * size + first)
                target[depths[columns[other]]] += dot(products, (theirs[0], theirs[1], theirs[2]))
        if size % 3:
            product = rows[size - 1].product
            for other in range(column, count):
                target[depths[columns[other]]] += product * values[other * size + size - 1]
    for number in range(size):
        rows[number].summed_weight = rows[number].weight
        if size > 1:
            rows[number].summed_coupling = rows[number].coupling


@Stage
def assemble_hessian(place: int) -> int:
    """Fill `work.hessian`, rightly in the lanes `work.solving`."""
    work = work_at(place)
    if work.newton_steps == 0 and not _lay_out(work):
        return NO_ROOM
    if work.newton_steps == 0 or work.options.elliptic or not work.options.soft:
        _start_from_inertia(work)
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        if not constraint.enabled & work.solving:
            continue
        if constraint.size == 3:  # as constants, these unroll the inner loops
            _add_change(work, constraint, 3)
        elif constraint.size == 1:
            _add_change(work, constraint, 1)
        else:
            _add_change(work, constraint, constraint.size)
    copy(work.assembled, work.hessian.values, work.hessian.starts[work.dof_count])
    return 0

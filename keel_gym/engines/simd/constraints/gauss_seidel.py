"""Projected Gauss-Seidel for the rigid law: each constraint in turn takes the force that satisfies it alone.

With M = L' D L, the whitened Jacobian Y = J inverse(L) has the sparsity of a path to the root, and the whitened
acceleration u = L x answers a force f by inverse(D) Y' f. So a visit costs as much as a path is long.
"""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import Mask, bits, choose, clamp, from_bits, most, nothing, splat, where
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Real, Vec, dot, scale, sub, vec
from keel_gym.engines.simd.constraints.rows import list_dofs, row_times, triple_times
from keel_gym.engines.simd.dynamics.rotations import inverted, multiplied
from keel_gym.engines.simd.records import work_at

# A constraint has settled once a visit changes its motion in a substep by less than TOLERANCE of its size. So it has
# with a small share of its largest change, up to _COARSE times that tolerance, and with `work.precision` of any change.
TOLERANCE, _SMALL_SHARE, _COARSE = 5e-6, 0.2, 30.0
_LAGGING, _STALLED = 2.0, 0.75  # times what is allowed, and times the change of half the sweeps before
_LOCKED = 1e-4  # joints have locked a direction that yields by less than this share of what all bodies as one would
_SWEEPS = 12


@inline
def _whiten(work: Record, constraint: Record, size: int) -> None:
    source, target, factor = constraint.jacobian, constraint.whitened, work.factor
    if source.count == 0 or work.columns[source.columns + source.count - 1] >= work.tree_dofs:  # L is the identity
        target.count, target.columns, target.values = source.count, source.columns, source.values
        return
    target.columns, target.values = work.column_count, work.value_count
    list_dofs(work, target, work.last_dofs[constraint.a], work.last_dofs[constraint.b], True)
    work.column_count += target.count
    work.value_count += target.count * size
    columns, values, taken = work.columns + target.columns, work.values + target.values, 0
    for column in range(target.count):
        listed = taken < source.count and work.columns[source.columns + taken] == columns[column]
        for number in range(size):
            values[column * size + number] = (
                work.values[source.values + taken * size + number] if listed else splat(0.0)
            )
        taken += listed
    for column in range(target.count):
        dof = columns[column]
        row, level, ancestor = factor.values + factor.starts[dof], factor.depths[dof] - 1, factor.parents[dof]
        for other in range(column + 1, target.count if dof < work.tree_dofs else 0):
            if columns[other] == ancestor:
                for number in range(size):
                    values[other * size + number] -= row[level] * values[column * size + number]
                level, ancestor = level - 1, factor.parents[ancestor]


@inline
def _mass_for(work: Record, inverse_mass: Real) -> Real:
    """1 / inverse_mass, or 0 for a direction in which the joints let nothing move."""
    return where(inverse_mass > _LOCKED * _LOCKED * work.least_inverse_mass, 1.0 / inverse_mass, 0.0)


@inline
def _weigh_row(work: Record, constraint: Record, row: Record) -> None:
    jacobian, total = constraint.whitened, splat(0.0)
    for column in range(jacobian.count):
        entry = work.values[jacobian.values + column]
        total += entry * entry * work.factor.pivots[work.columns[jacobian.columns + column]]
    row.mass = where(total > 0.0, 1.0 / (total + row.compliance), 0.0)
    if constraint.jacobian.count > 1:  # a loop's row may be redundant
        row.mass = _mass_for(work, total + row.compliance)


@inline
def _weigh_contact(work: Record, constraint: Record, rows: Record) -> None:
    jacobian, contact = constraint.whitened, work.contacts[constraint.point]
    (xx, yy, zz), (xy, xz, yz) = nothing(), nothing()
    for column in range(jacobian.count):
        x, y, z = vec(work.values + (jacobian.values + 3 * column))
        a, b, c = scale((x, y, z), work.factor.pivots[work.columns[jacobian.columns + column]])
        xx, yy, zz, xy, xz, yz = xx + a * x, yy + b * y, zz + c * z, xy + a * y, xz + a * z, yz + b * z
    # A direction that nothing can move along, as across a planar mechanism, would make the block singular.
    floor = 1e-7 * (xx + yy + zz) + 1e-100
    contact.inverse_mass, contact.mass = (
        (xx, yy, zz, xy, xz, yz),
        inverted((xx + floor, yy + floor, zz + floor, xy, xz, yz)),
    )
    rows[0].mass, rows[1].mass = _mass_for(work, xx), 1.0 / (most(yy, zz) + abs(yz) + floor)
    constraint.lanes &= bits(rows[0].mass > 0.0)
    constraint.enabled = constraint.lanes


@Stage
def weigh_rows(place: int) -> int:
    """Find each constraint's whitened Jacobian and effective mass."""
    work = work_at(place)
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        if constraint.size == 3:
            _whiten(work, constraint, 3)
            _weigh_contact(work, constraint, work.rows + constraint.row)
        else:
            _whiten(work, constraint, 1)
            _weigh_row(work, constraint, work.rows[constraint.row])
    return 0


@inline
def push_row(work: Record, jacobian: Record, force: Real) -> None:
    for column in range(jacobian.count):
        dof = work.columns[jacobian.columns + column]
        work.whitened[dof] += work.values[jacobian.values + column] * force * work.factor.pivots[dof]


@inline
def push_triple(work: Record, jacobian: Record, force: Vec) -> None:
    columns, values, whitened, pivots = (
        work.columns + jacobian.columns,
        work.values + jacobian.values,
        work.whitened,
        work.factor.pivots,
    )
    for column in range(jacobian.count):
        dof = columns[column]
        whitened[dof] += dot(vec(values + 3 * column), force) * pivots[dof]


@inline
def forces_of(rows: Record) -> Vec:
    return rows[0].force, rows[1].force, rows[2].force


@routine
def replace_force(work: Record, constraint: Record, lanes: Mask, force: Vec) -> None:
    """Give a constraint another force in some lanes. A single row takes the first of the three."""
    rows = work.rows + constraint.row
    if constraint.size == 1:
        push_row(work, constraint.whitened, where(lanes, force[0] - rows[0].force, 0.0))
        rows[0].force = where(lanes, force[0], rows[0].force)
    else:
        old = forces_of(rows)
        force = choose(lanes, force, old)
        push_triple(work, constraint.whitened, sub(force, old))
        rows[0].force, rows[1].force, rows[2].force = force


@inline
def _visit_row(work: Record, constraint: Record, row: Record, live: Mask) -> Real:
    residual = row_times(work, constraint.whitened, 1, 0, work.whitened) - row.reference + row.compliance * row.force
    force = where(live, clamp(row.force - row.mass * residual, row.low, row.high), row.force)
    change, row.force = force - row.force, force
    if not bits(abs(change) > 0.0):
        return splat(0.0)
    push_row(work, constraint.whitened, change)
    return where(row.mass > 0.0, change * change / (row.mass * row.mass), 0.0)


@inline
def _sliding_force(contact: Record, rows: Record, stuck: Vec, slip: Vec, unaided: Real) -> Vec:
    """Friction at its limit, turned towards the opposite of the slip, with the normal force that then holds."""
    inverse_mass, friction, (normal, x, y) = contact.inverse_mass, rows[1].friction, forces_of(rows)
    x, y = x - rows[1].mass * slip[1], y - rows[1].mass * slip[2]
    fresh = (normal == 0.0) | (x * stuck[1] + y * stuck[2] <= 0.0)
    x, y = where(fresh, stuck[1], x), where(fresh, stuck[2], y)
    share = friction / most(math.sqrt(x * x + y * y), 1e-100)
    normal = -unaided / most(
        inverse_mass[0] + share * (inverse_mass[3] * x + inverse_mass[4] * y), 0.05 * inverse_mass[0]
    )
    return normal, normal * share * x, normal * share * y


@inline
def _visit_contact(work: Record, constraint: Record, rows: Record, live: Mask) -> Real:
    """Coulomb's law for one point: it opens if it can, or else sticks if it can, or else slides."""
    contact, old = work.contacts[constraint.point], forces_of(rows)
    slip = sub(
        triple_times(work, constraint.whitened, work.whitened),
        (rows[0].reference, rows[1].reference, rows[2].reference),
    )
    inverse_mass = contact.inverse_mass
    unaided = slip[0] - dot((inverse_mass[0], inverse_mass[3], inverse_mass[4]), old)
    pressed = live & (unaided < 0.0)
    if not bits(pressed | (live & (old[0] > 0.0))):
        return splat(0.0)
    force = sub(old, multiplied(contact.mass, slip))
    limit = rows[1].friction * force[0]
    slides = pressed & ~((force[0] > 0.0) & (force[1] * force[1] + force[2] * force[2] <= limit * limit))
    if bits(slides):
        force = choose(slides, _sliding_force(contact, rows, force, slip, unaided), force)
    force = choose(pressed, force, choose(live, nothing(), old))
    rows[0].force, rows[1].force, rows[2].force = force
    push_triple(work, constraint.whitened, sub(force, old))
    change = multiplied(inverse_mass, sub(force, old))
    return dot(change, change)


@inline
def _allowed_change(work: Record, row: Record, change: Real, sweep: int) -> Real:
    """Both are squares of accelerations."""
    tolerance = (TOLERANCE / work.substep**2) ** 2 * row.size * row.size
    largest = row.largest_change = most(change, row.largest_change) if sweep else change
    return most(clamp(largest * _SMALL_SHARE**2, tolerance, tolerance * _COARSE**2), largest * work.precision**2)


@Stage
def gauss_seidel(place: int) -> int:
    """Sweep over the constraints in the lanes `work.solving`, and leave there those that have stalled.

    What the sweeps leave undone, the next substep's warm start goes on with. That is stable as long as each solve gets
    rid of much of its error. A lane has stalled if the later sweeps do not, or if they leave a large error.
    """
    work = work_at(place)
    midway, total, lagging, far = splat(0.0), splat(0.0), 0, 0
    for sweep in range(_SWEEPS):
        unsettled, total = 0, splat(0.0)
        for index in range(work.constraint_count):
            constraint = work.constraints[index]
            rows, live, constraint.stalled = work.rows + constraint.row, constraint.enabled & work.solving, 0
            if not live:
                continue
            if constraint.size == 1:
                change = _visit_row(work, constraint, rows[0], from_bits(live))
            else:
                change = _visit_contact(work, constraint, rows, from_bits(live))
            allowed = _allowed_change(work, rows[0], change, sweep)
            unsettled, total = unsettled | bits(change > allowed), total + change
            if sweep == _SWEEPS - 1:
                constraint.stalled = bits(change > allowed * _LAGGING**2)
                lagging, far = lagging | constraint.stalled, far | bits(change > allowed * _COARSE**2)
        midway = total if sweep == _SWEEPS // 2 - 1 else midway
        work.solving = unsettled
        if not unsettled:
            break
    work.solving = far | lagging & bits(total > midway * _STALLED**2)
    return 0

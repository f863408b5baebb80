"""Adding constraints, and the products with their Jacobians."""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import Mask, bits, splat, where
from keel_gym.compiled.vectors import Basis, Real, Vec, add, cross, dot, into_frame, scale, sub
from keel_gym.engines.simd.records import BOUNDED


@routine
def add_constraint(work: Record, role: int, size: int, lanes: int, a: int, b: int) -> Record:
    """Its Jacobian is to be filled next, and then closed by `close_jacobian`."""
    constraint = work.constraints[work.constraint_count]
    constraint.law, constraint.role, constraint.row, constraint.size = BOUNDED, role, work.row_count, size
    constraint.lanes, constraint.enabled, constraint.a, constraint.b = lanes, lanes, a, b
    constraint.history = constraint.point = constraint.joint = -1
    jacobian = constraint.jacobian
    jacobian.count, jacobian.columns, jacobian.values = 0, work.column_count, work.value_count
    work.constraint_count += 1
    work.row_count += size
    return constraint


@inline
def row_times(work: Record, jacobian: Record, size: int, number: int, x: Record) -> Real:
    """One row of J x."""
    columns, values, total = work.columns + jacobian.columns, work.values + (jacobian.values + number), splat(0.0)
    for column in range(jacobian.count):
        total += values[column * size] * x[columns[column]]
    return total


@inline
def triple_times(work: Record, jacobian: Record, x: Record) -> Vec:
    """J x, for a constraint of three rows."""
    columns, values = work.columns + jacobian.columns, work.values + jacobian.values
    first, second, third = splat(0.0), splat(0.0), splat(0.0)
    for column in range(jacobian.count):
        speed, entries = x[columns[column]], values + 3 * column
        first, second, third = first + entries[0] * speed, second + entries[1] * speed, third + entries[2] * speed
    return first, second, third


@routine
def close_jacobian(work: Record, constraint: Record) -> None:
    """Keep the Jacobian, and give each row its velocity."""
    jacobian = constraint.jacobian
    work.column_count += jacobian.count
    work.value_count += jacobian.count * constraint.size
    for number in range(constraint.size):
        work.rows[constraint.row + number].velocity = row_times(
            work, jacobian, constraint.size, number, work.velocities
        )


@routine
def list_dofs(work: Record, jacobian: Record, a: int, b: int, shared: bool) -> None:
    """List DoFs a and b with their ancestors, and the side of each. Those that both have move neither past the other,
    and are listed only if `shared`."""
    columns, parents, count = work.columns + jacobian.columns, work.inertia.parents, 0
    while a != b or (shared and a >= 0):
        dof = columns[count] = max(a, b)
        work.sides[count] = 1 if dof == b else -1
        a, b, count = parents[a] if a == dof else a, parents[b] if b == dof else b, count + 1
    jacobian.count = count


@inline
def _arms(work: Record, constraint: Record, point: Vec) -> tuple[Vec, Vec]:
    bodies, tops = work.bodies, work.tops
    return sub(point, bodies[tops[constraint.a]].reference), sub(point, bodies[tops[constraint.b]].reference)


@routine
def wrench_row(work: Record, constraint: Record, point: Vec, force: Vec, torque: Vec) -> None:
    """The Jacobian of one row, which gives body b a force at a point and a torque, and body a their opposites."""
    jacobian, (arm_a, arm_b) = constraint.jacobian, _arms(work, constraint, point)
    list_dofs(work, jacobian, work.last_dofs[constraint.a], work.last_dofs[constraint.b], False)
    on_a, on_b = add(torque, cross(arm_a, force)), add(torque, cross(arm_b, force))
    for column in range(jacobian.count):
        axis, side = work.axes[work.columns[jacobian.columns + column]], work.sides[column]
        power = dot(axis.linear, force) + dot(axis.angular, on_b if side > 0 else on_a)
        work.values[jacobian.values + column] = power * side
    close_jacobian(work, constraint)


@routine
def frame_rows(work: Record, constraint: Record, point: Vec, frame: Basis) -> None:
    """The Jacobian of b's velocity past a at a point, along three axes, and then of its rotation about them."""
    jacobian, size, (arm_a, arm_b) = constraint.jacobian, constraint.size, _arms(work, constraint, point)
    list_dofs(work, jacobian, work.last_dofs[constraint.a], work.last_dofs[constraint.b], False)
    for column in range(jacobian.count):
        axis, side = work.axes[work.columns[jacobian.columns + column]], work.sides[column]
        entries = work.values + (jacobian.values + column * size)
        velocity = add(axis.linear, cross(axis.angular, arm_b if side > 0 else arm_a))
        entries[0], entries[1], entries[2] = into_frame(frame, velocity if side > 0 else scale(velocity, -1.0))
        for number in range(3, size):
            entries[number] = dot(frame[number - 3], axis.angular) * side
    close_jacobian(work, constraint)


@inline
def add_entry(work: Record, constraint: Record, dof: int, value: Real) -> None:
    """One more entry of a single row, at a lower DoF than those before."""
    jacobian = constraint.jacobian
    work.columns[jacobian.columns + jacobian.count], work.values[jacobian.values + jacobian.count] = dof, value
    jacobian.count += 1


@inline
def bound(row: Record, present: Mask, low: Real, high: Real) -> None:
    row.low, row.high = where(present, low, 0.0), where(present, high, 0.0)


@inline
def any_of(mask: Mask, work: Record) -> int:
    """The lanes of a mask that are being stepped."""
    return bits(mask) & work.lanes

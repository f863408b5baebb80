"""All of a world's joints as one constraint of the library, which calls it in each of its iterations.

The library's own joints are solved one by one, so a chain of n needs some n^4 iterations to hold. These rows are solved
together, as the box-bounded quadratic program

    minimise  p' (J M^-1 J' + R) p / 2 + p' (J v - speed)   over impulses   low <= p <= high

by a primal active-set method: a Newton step on the free rows, cut short at the first bound. Their matrix is factored as
L D L' within its envelope, which takes linear time on a chain.
"""

import numpy as np
from numba import types

from keel_gym.compiled.jit import Record, callback, inline, routine
from keel_gym.compiled.memory import record_at
from keel_gym.engines.munk import library as cp
from keel_gym.engines.munk.joint_rows import make_rows
from keel_gym.engines.munk.work import (
    HELD_JOINT,
    HOLD,
    LOWER,
    MOTOR,
    UPPER,
    Work,
    held_body_at,
    held_joint_at,
    joint_state_at,
    work_at,
)

_TOLERANCE = 1e-7  # of a row's speed
_ARRIVED = 1e-5  # the distance from a limit, in metres or radians, that is not worth a short substep
_NEGLIGIBLE = 1e-6  # a correction, in metres or radians, that can wait until it has grown
_REGULARISATION = 1e-10  # the least compliance, as a share of a row's own; redundant rows would be singular without it
_WIDEST_CORRECTION = 0.2  # radians in a substep, for chains that are pulled straight

_STEPPED = types.void(types.int64, types.float64)


@inline
def _apply(row: Record, impulse: float) -> None:
    for term in range(row.terms):
        body = record_at(row.bodies[term], cp.BODY)
        body.v[0] += body.m_inv * row.jacobian[term, 0] * impulse
        body.v[1] += body.m_inv * row.jacobian[term, 1] * impulse
        body.w += body.i_inv * row.jacobian[term, 2] * impulse


@inline
def _apply_bias(row: Record, impulse: float) -> None:
    row.bias_impulse += impulse
    for term in range(row.terms):
        body = record_at(row.bodies[term], cp.BODY)
        body.v_bias[0] += body.m_inv * row.jacobian[term, 0] * impulse
        body.v_bias[1] += body.m_inv * row.jacobian[term, 1] * impulse
        body.w_bias += body.i_inv * row.jacobian[term, 2] * impulse


@inline
def _shortfall(row: Record) -> float:
    """How much faster the row wants to go."""
    rate = row.compliance * row.impulse
    for term in range(row.terms):
        body = record_at(row.bodies[term], cp.BODY)
        rate += row.jacobian[term, 0] * body.v[0] + row.jacobian[term, 1] * body.v[1] + row.jacobian[term, 2] * body.w
    return row.speed - rate


@inline
def _bias_shortfall(row: Record) -> float:
    rate = row.compliance * row.bias_impulse
    for term in range(row.terms):
        body = record_at(row.bodies[term], cp.BODY)
        rate += row.jacobian[term, 0] * body.v_bias[0] + row.jacobian[term, 1] * body.v_bias[1]
        rate += row.jacobian[term, 2] * body.w_bias
    return row.bias_speed - rate


@inline
def _shared(a: Record, i: int, b: Record, j: int) -> float:
    """How one row's term i moves another's term j."""
    if a.bodies[i] != b.bodies[j]:
        return 0.0
    body = record_at(a.bodies[i], cp.BODY)
    linear = a.jacobian[i, 0] * b.jacobian[j, 0] + a.jacobian[i, 1] * b.jacobian[j, 1]
    return body.m_inv * linear + body.i_inv * a.jacobian[i, 2] * b.jacobian[j, 2]


@inline
def _coupling(a: Record, b: Record) -> float:
    """An entry of J M^-1 J'."""
    total = 0.0
    if a.terms + b.terms == 4:  # the usual case, spelled out for speed
        return _shared(a, 0, b, 0) + _shared(a, 0, b, 1) + _shared(a, 1, b, 0) + _shared(a, 1, b, 1)
    for i in range(a.terms):
        for j in range(b.terms):
            total += _shared(a, i, b, j)
    return total


@inline
def _free_row(work: Work, number: int) -> Record:
    return work.rows[work.free_rows[number]]


@routine
def _factor(work: Work) -> None:
    """Row i of L lies at `factor[offset + j]`, for j from `first` up to i. Bodies' user data marks their first rows."""
    count, used, factor = 0, 0, work.factor
    for index in range(work.row_count):
        row = work.rows[index]
        if row.free:
            work.free_rows[count] = index
            count += 1
            for term in range(row.terms):
                record_at(row.bodies[term], cp.BODY).user_data = work.row_count
    work.free_count, work.factored = count, 1
    for i in range(count):
        row = _free_row(work, i)
        row.first = i
        for term in range(row.terms):
            body = record_at(row.bodies[term], cp.BODY)
            if body.m_inv > 0.0:
                body.user_data = min(body.user_data, i)
                row.first = min(row.first, body.user_data)
        row.offset = used - row.first
        used += i - row.first
        for j in range(row.first, i):
            other = _free_row(work, j)
            entry = _coupling(row, other)
            for k in range(max(row.first, other.first), j):
                entry -= factor[row.offset + k] * factor[other.offset + k]
            factor[row.offset + j] = entry
        own = _coupling(row, row)
        row.compliance = max(row.compliance, _REGULARISATION * own)
        pivot = own + row.compliance
        for j in range(row.first, i):
            entry = factor[row.offset + j]
            factor[row.offset + j] = entry * _free_row(work, j).inverse_pivot
            pivot -= entry * factor[row.offset + j]
        row.inverse_pivot = 1.0 / max(pivot, row.compliance) if own > 0.0 else 0.0


@routine
def _substitute(work: Work) -> None:
    """Turn the free rows' `step` from shortfalls into the impulses that make them up."""
    if not work.factored:
        _factor(work)
    for i in range(work.free_count):
        row = _free_row(work, i)
        for j in range(row.first, i):
            row.step -= work.factor[row.offset + j] * _free_row(work, j).step
    for i in range(work.free_count):
        _free_row(work, i).step *= _free_row(work, i).inverse_pivot
    for i in range(work.free_count - 1, -1, -1):
        row = _free_row(work, i)
        for j in range(row.first, i):
            _free_row(work, j).step -= work.factor[row.offset + j] * row.step


@inline
def _pulls_inward(row: Record, shortfall: float) -> bool:
    """Whether a row at a bound would leave it."""
    return row.impulse < row.high if shortfall > _TOLERANCE else shortfall < -_TOLERANCE and row.impulse > row.low


@inline
def _bounds_hold(work: Work) -> bool:
    for index in range(work.row_count):
        row = work.rows[index]
        if not row.free:
            row.step = _shortfall(row)
            if _pulls_inward(row, row.step):
                return False
    return True


@routine
def _solve_velocities(work: Work) -> None:
    blocked = False
    for _ in range(4 * work.row_count):
        worst = 0.0
        for index in range(work.row_count):
            row = work.rows[index]
            row.step = _shortfall(row)
            if not (row.free or blocked) and _pulls_inward(row, row.step):
                row.free, work.factored = 1, 0
            if row.free:
                worst = max(worst, abs(row.step))
        if not worst > _TOLERANCE:
            if not blocked:
                return
            blocked = False
            continue
        _substitute(work)
        share, blocker = 1.0, -1
        for i in range(work.free_count):
            row = _free_row(work, i)
            room = (row.high if row.step > 0.0 else row.low) - row.impulse
            if abs(room) < share * abs(row.step):
                share, blocker = abs(room / row.step), i
        for i in range(work.free_count):
            row = _free_row(work, i)
            before = row.impulse
            row.impulse = min(max(before + share * row.step, row.low), row.high)
            if i == blocker:
                row.impulse, row.free, work.factored = row.high if row.step > 0.0 else row.low, 0, 0
            _apply(row, row.impulse - before)
        if blocker < 0 and _bounds_hold(work):
            return
        blocked = blocker >= 0


@routine
def _solve_bias(work: Work, substep: float) -> None:
    """Remove the joints' errors, and carry the contacts' corrections through the joints, on the same free rows."""
    worst = 0.0
    for index in range(work.row_count):
        row = work.rows[index]
        if row.free:
            row.step = _bias_shortfall(row)
            worst = max(worst, abs(row.step))
    if not worst * substep > _NEGLIGIBLE:
        return
    _substitute(work)
    for i in range(work.free_count):
        _apply_bias(_free_row(work, i), _free_row(work, i).step)
    widest = 0.0
    for index in range(work.joint_count):
        widest = max(widest, abs(record_at(held_joint_at(work, index).b, cp.BODY).w_bias) * substep)
    if widest > _WIDEST_CORRECTION:
        work.bias_settled = 1
        for i in range(work.free_count):
            _apply_bias(_free_row(work, i), _free_row(work, i).step * (_WIDEST_CORRECTION / widest - 1.0))
        for index in range(work.row_count):  # what turning may not mend, shifting each child does, from the roots on
            row = work.rows[index]
            if row.role < HOLD + 2 and work.topology[row.joint].in_tree:
                child, shortfall = record_at(row.bodies[1], cp.BODY), _bias_shortfall(row)
                child.v_bias[0] += row.jacobian[1, 0] * shortfall
                child.v_bias[1] += row.jacobian[1, 1] * shortfall


@inline
def _alone(work: Work) -> bool:
    """Whether the world has no contacts in this substep."""
    return record_at(work.touching, cp.ARRAY).num == 0


@inline
def _work_of(constraint: int) -> Work:
    return work_at(record_at(constraint, HELD_JOINT).user_data)


@callback(_STEPPED)
def _pre_step(constraint: int, substep: float) -> None:
    work = _work_of(constraint)
    make_rows(work, substep)
    for index in range(work.joint_count):
        held_joint_at(work, index).arriving = 0
    space = record_at(work.spaces[work.world], cp.SPACE)
    work.factored, work.bias_settled, work.iterations = 0, 0, space.iterations
    if _alone(work):  # then one iteration is exact, and only our own errors call for bias velocities
        space.iterations, work.bias_settled = 1, 1
        for index in range(work.row_count):
            work.bias_settled &= abs(work.rows[index].bias_speed) * substep <= _NEGLIGIBLE


@callback(_STEPPED)
def _warm_start(constraint: int, ratio: float) -> None:
    work = _work_of(constraint)
    for index in range(work.row_count):
        row = work.rows[index]
        row.impulse = min(max(held_joint_at(work, row.joint).forces[row.role] * work.substep, row.low), row.high)
        row.free = row.low < row.impulse < row.high
        if row.free and _alone(work) and row.low <= 0.0 <= row.high:  # only contacts gain from a head start
            row.impulse = 0.0
        if row.impulse:
            _apply(row, row.impulse)


@callback(_STEPPED)
def _iterate(constraint: int, substep: float) -> None:
    work = _work_of(constraint)
    _solve_velocities(work)
    if not work.bias_settled:
        _solve_bias(work, substep)


@callback(types.void(types.int64, types.int64))
def _post_solve(constraint: int, space: int) -> None:
    """Keep the forces, add up the motors' efforts, and find the geometric stiffness: force times arm along it."""
    work = _work_of(constraint)
    substep, record_at(space, cp.SPACE).iterations = work.substep, work.iterations
    rate = 1.0 / substep
    for index in range(work.joint_count):
        for slot in (work.topology[index].parent, work.topology[index].child):
            held_body_at(work, max(slot, 0)).geometric_stiffness = 0.0
    for index in range(work.row_count):
        row = work.rows[index]
        held = held_joint_at(work, row.joint)
        held.forces[row.role] = force = row.impulse * rate
        if row.role in (LOWER, UPPER) and abs(row.speed) * substep > _ARRIVED:
            held.arriving |= row.free or abs(row.step) <= _TOLERANCE
        edge = work.topology[row.joint]
        for side, slot in enumerate((edge.parent, edge.child)):
            if row.radial[side] and slot >= 0:
                held_body_at(work, slot).geometric_stiffness += abs(row.radial[side] * force)
        if row.role == MOTOR:
            impulse = row.stalled_effort * substep if row.stalled_effort else row.impulse
            joint_state_at(work, row.joint).effort += impulse / work.dt


@callback(_STEPPED)
def _do_nothing(constraint: int, number: float) -> None:
    pass


# The library never asks a constraint for its impulse itself, so the fourth function is left out.
SOLVER_CLASS = np.array([_pre_step.address, _warm_start.address, _iterate.address, 0], np.int64)
IDLE_CLASS = np.array([_do_nothing.address] * 3 + [0], np.int64)
AFTER_SOLVING = _post_solve.address

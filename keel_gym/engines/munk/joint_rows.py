"""One world's joints as rows, for the substep that follows the poses at hand.

Rows that hold a joint together ask for C(q + h v) = C(q), as the SHAKE integrator does: J v = 0 would move an anchor
along its tangent, and cost a swinging body its energy. The curve is taken from the last velocities. What error there
is goes to the library's bias velocities, which move bodies without giving them energy.

Along a joint's coordinate q, with velocity v:

    passive    the damper of `laws.passive_law`: spring, damping and armature
    friction   v = 0, with at most the friction's impulse
    motor      the damper of `motors.motor_law`
    limits     q + h v stays between them
    mimic      v = ratio * the other joint's v
"""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.memory import record_at
from keel_gym.compiled.vectors import Vec, add, add_scaled, cross, dot, from_axis, put, rotate, scale, sub, unit, vec
from keel_gym.engines.laws import passive_law, stop_at_limits
from keel_gym.engines.motors import motor_law
from keel_gym.engines.munk import library as cp
from keel_gym.engines.munk.work import (
    FRICTION,
    HOLD,
    LOWER,
    MIMIC,
    MOTOR,
    PASSIVE,
    UPPER,
    Work,
    held_body_at,
    held_joint_at,
    joint_at,
    joint_state_at,
    overstrain,
)
from keel_gym.engines.protocol import FIXED, HINGE, MOTOR_OFF, SLIDER, SPRING

_BAUMGARTE = 0.5  # the share of an error that one substep removes
_WIDEST_TURN = 1.0  # radians in a substep, up to which the series for a curve holds
_CRAWL = 1.0  # per second: a joint past its limit must come back at least this fast, which wakes the limit's row

Jacobian = tuple[Vec, Vec]
"""The parent's and the child's part of a row, each for (vx, vy, w)."""

_TURNING = (0.0, 0.0, -1.0), (0.0, 0.0, 1.0)


@inline
def _turned(body: Record, v: Vec) -> Vec:
    cosine, sine = body.transform[0], body.transform[1]
    return cosine * v[0] - sine * v[1], sine * v[0] + cosine * v[1], 0.0


@inline
def _velocity(body: Record) -> Vec:
    return body.v[0], body.v[1], body.w


@inline
def _along(direction: Vec, parent_arm: Vec, child_arm: Vec) -> Jacobian:
    x, y = direction[0], direction[1]
    return (-x, -y, -cross(parent_arm, direction)[2]), (x, y, cross(child_arm, direction)[2])


@inline
def _anchors(work: Work, index: int) -> tuple[Vec, Vec, Vec]:
    """The two anchors' arms, and the way from the parent's centre to the child's."""
    joint, held = joint_at(work, index), held_joint_at(work, index)
    parent, child = record_at(held.a, cp.BODY), record_at(held.b, cp.BODY)
    between = child.p[0] - parent.p[0], child.p[1] - parent.p[1], 0.0
    return _turned(parent, vec(joint.parent_anchor)), _turned(child, vec(joint.child_anchor)), between


@routine
def _coordinate(work: Work, index: int) -> tuple[float, Jacobian]:
    """A slider's child cannot turn against its parent, so its rows act at the child's centre."""
    joint, held, kind = joint_at(work, index), held_joint_at(work, index), work.topology[index].kind
    parent, child = record_at(held.a, cp.BODY), record_at(held.b, cp.BODY)
    if kind == HINGE or kind == FIXED:
        return child.a - parent.a - joint.rest_angle, _TURNING
    parent_arm, child_arm, between = _anchors(work, index)
    gap = sub(add(between, child_arm), parent_arm)
    if kind == SLIDER:
        axis = _turned(parent, vec(joint.axis))
        return dot(gap, axis), _along(axis, between, (0.0, 0.0, 0.0))
    axis = unit(gap)
    return dot(gap, axis), _along(axis, parent_arm, child_arm)


@inline
def _new_row(work: Work, index: int, role: int, jacobian: Jacobian, speed: float, low: float, high: float) -> Record:
    row, held = work.rows[work.row_count], held_joint_at(work, index)
    work.row_count += 1
    row.joint, row.role, row.terms, row.speed, row.low, row.high = index, role, 2, speed, low, high
    row.bodies[0], row.bodies[1] = held.a, held.b
    for axis in range(3):
        row.jacobian[0, axis], row.jacobian[1, axis] = jacobian[0][axis], jacobian[1][axis]
    put(row.radial, (0.0, 0.0))
    row.compliance, row.bias_speed, row.bias_impulse, row.stalled_effort = 0.0, 0.0, 0.0, 0.0
    return row


@inline
def _new_equality(work: Work, index: int, role: int, jacobian: Jacobian, error: float, substep: float) -> Record:
    row = _new_row(work, index, role, jacobian, 0.0, -math.inf, math.inf)
    row.bias_speed = -_BAUMGARTE * error / substep
    return row


@inline
def _follow_curve(row: Record, substep: float) -> None:
    """An arm that turns by x moves radial (cos x - 1) + tangential sin x along the row, and J v counts tangential x."""
    parent, child = record_at(row.bodies[0], cp.BODY), record_at(row.bodies[1], cp.BODY)
    for side, body in enumerate((parent, child)):
        angle = min(max(body.w * substep, -_WIDEST_TURN), _WIDEST_TURN)
        square = angle * angle
        inward, short = square * (1 / 2 - square * (1 / 24)), angle * square * (1 / 6 - square * (1 / 120))
        row.speed += (row.radial[side] * inward + row.jacobian[side, 2] * short) / substep


@routine
def _add_holding_rows(work: Work, index: int, substep: float) -> None:
    joint, held, kind = joint_at(work, index), held_joint_at(work, index), work.topology[index].kind
    parent, child = record_at(held.a, cp.BODY), record_at(held.b, cp.BODY)
    parent_arm, child_arm, between = _anchors(work, index)
    gap = sub(add(between, child_arm), parent_arm)
    resolved = True  # if not, the tangent is safer: it can only lose energy
    for slot in (work.topology[index].parent, work.topology[index].child):
        resolved &= slot < 0 or not overstrain(held_body_at(work, slot), substep)
    if kind != HINGE:
        _new_equality(work, index, HOLD + 2, _TURNING, child.a - parent.a - joint.rest_angle, substep)
    if kind == SLIDER:
        across = _turned(parent, (-joint.axis[1], joint.axis[0], 0.0))
        row = _new_equality(work, index, HOLD, _along(across, between, (0.0, 0.0, 0.0)), dot(gap, across), substep)
        row.radial[0] = dot(between, across)
        if resolved:
            _follow_curve(row, substep)
            row.speed -= parent.w * substep * cross(across, sub(_velocity(child), _velocity(parent)))[2]  # Coriolis
    for axis in range(0 if kind == SLIDER else 2):
        direction = 1.0 - axis, float(axis), 0.0
        row = _new_equality(work, index, HOLD + axis, _along(direction, parent_arm, child_arm), gap[axis], substep)
        put(row.radial, (-parent_arm[axis], child_arm[axis]))
        if resolved:
            _follow_curve(row, substep)


@inline
def _velocity_before(work: Work, index: int, jacobian: Jacobian, substep: float) -> float:
    """The joint's velocity before its bodies last moved. They have kept theirs, but a slider's axis has turned."""
    held = held_joint_at(work, index)
    parent, child = record_at(held.a, cp.BODY), record_at(held.b, cp.BODY)
    if work.topology[index].kind == SLIDER and joint_at(work, index).armature > 0.0:
        axis = rotate(from_axis((0.0, 0.0, 1.0), -substep * parent.w), (jacobian[1][0], jacobian[1][1], 0.0))
        between = add_scaled(_anchors(work, index)[2], sub(_velocity(child), _velocity(parent)), -substep)
        jacobian = _along(axis, between, (0.0, 0.0, 0.0))
    return dot(jacobian[0], _velocity(parent)) + dot(jacobian[1], _velocity(child))


@routine
def _add_coordinate_rows(work: Work, index: int, substep: float) -> None:
    joint, mimic = joint_at(work, index), work.topology[index].mimic
    position, jacobian = _coordinate(work, index)
    if joint.damping > 0.0 or joint.stiffness > 0.0 or joint.armature > 0.0:
        speed, inertia = passive_law(joint, position, _velocity_before(work, index, jacobian, substep), substep)
        _new_row(work, index, PASSIVE, jacobian, speed, -math.inf, math.inf).compliance = 1.0 / inertia
    if joint.friction > 0.0:
        _new_row(work, index, FRICTION, jacobian, 0.0, -joint.friction * substep, joint.friction * substep)
    below, above = max(joint.lower - position, 0.0), max(position - joint.upper, 0.0)
    slowest = _CRAWL * below if below > 0.0 else (joint.lower - position) / substep
    fastest = -_CRAWL * above if above > 0.0 else (joint.upper - position) / substep
    way_back = _BAUMGARTE * (below - above) / substep
    if joint.lower > -math.inf:
        _new_row(work, index, LOWER, jacobian, slowest, 0.0, math.inf).bias_speed = way_back
    if joint.upper < math.inf:
        _new_row(work, index, UPPER, jacobian, fastest, -math.inf, 0.0).bias_speed = way_back
    if joint.motor != MOTOR_OFF:
        speed, damping, low, high = motor_law(joint, joint_state_at(work, index).target, position, substep)
        if damping > 0.0:
            row = _new_row(work, index, MOTOR, jacobian, speed, low * substep, high * substep)
            row.compliance = 1.0 / (substep * damping)
            if damping == math.inf:
                row.speed, row.stalled_effort = stop_at_limits(speed, slowest, fastest, low, high)
                row.bias_speed = way_back
    if mimic >= 0:
        leader, other = _coordinate(work, mimic)
        error = position - joint.mimic_ratio * leader - joint.mimic_offset
        row = _new_equality(work, index, MIMIC, jacobian, error, substep)
        row.terms, row.bodies[2], row.bodies[3] = 4, held_joint_at(work, mimic).a, held_joint_at(work, mimic).b
        for side in range(2):
            part = scale(other[side], -joint.mimic_ratio)
            for axis in range(3):
                row.jacobian[2 + side, axis] = part[axis]


@inline
def make_rows(work: Work, substep: float) -> None:
    work.row_count = 0
    for index in range(work.joint_count):
        kind = work.topology[index].kind
        if kind != SPRING:
            _add_holding_rows(work, index, substep)
        if kind != FIXED:
            _add_coordinate_rows(work, index, substep)

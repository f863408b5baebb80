"""Contact points as constraints: one row along the normal, two along the tangents, and perhaps some for rolling."""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import from_bits, most, nothing, splat, where
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Real, cross
from keel_gym.engines.simd.constraints.rows import add_constraint, any_of, bound, frame_rows, wrench_row
from keel_gym.engines.simd.constraints.softness import soften
from keel_gym.engines.simd.records import CONE, PYRAMID, STOPS, work_at

LEAST_FRICTION = 1e-9  # a cone needs some width


@inline
def body_weights(work: Record, a: int, b: int) -> tuple[Real, Real]:
    """Two bodies' summed inverse inertia, for translation and for rotation."""
    first, second = work.bodies[a].soft.inverse_weight, work.bodies[b].soft.inverse_weight
    return first[0] + second[0], first[1] + second[1]


@routine
def _add_contact(work: Record, index: int, size: int, lanes: int) -> Record:
    point, contact = work.collision[0].points[index], work.contacts[index]
    contact.constraint = work.constraint_count
    constraint = add_constraint(work, STOPS, size, lanes, work.owners[point.a], work.owners[point.b])
    constraint.point, contact.frame = index, (point.normal, point.tangent, cross(point.normal, point.tangent))
    if size == 1:
        wrench_row(work, constraint, point.position, point.normal, nothing())
    else:
        frame_rows(work, constraint, point.position, contact.frame)
    return constraint


@Stage
def rigid_contact_rows(place: int) -> int:
    """Speculative contacts: a gap may close in this substep, but no more."""
    work = work_at(place)
    collision, rate = work.collision[0], 1.0 / work.substep
    for index in range(work.point_count):
        point = collision.points[index]
        work.contacts[index].constraint = -1
        if point.lanes:
            constraint, material = _add_contact(work, index, 3, point.lanes), collision.materials[point.material]
            constraint.law, rows = CONE, work.rows + constraint.row
            rows[0].error, rows[0].size = where(from_bits(point.lanes), point.separation, 0.0), material.thickness
            rows[0].reference = -(rows[0].velocity + most(rows[0].error, 0.0) * rate) * rate
            for number in (1, 2):
                rows[number].reference = -rows[number].velocity * rate
                rows[number].friction = most(material.friction[0], LEAST_FRICTION)
    return 0


@inline
def _soft_friction(work: Record, constraint: Record, material: Record, damping: Real) -> None:
    """MuJoCo's compliances, for a first friction m and an impedance ratio i.

    Each edge of a pyramid, normal +- friction * tangent, has 2 m^2 (1 + m^2) / i times the normal's. In a cone, a
    direction of friction f has (m / f)^2 / i times the normal's, and the first row keeps m^2 / i as its `friction`.
    """
    rows, first = work.rows + constraint.row, most(material.friction[0], LEAST_FRICTION)
    rows[0].friction = first * first * (1.0 / work.options.impedance_ratio)
    if work.options.elliptic:
        constraint.law = CONE
    else:
        constraint.law = PYRAMID
        rows[0].stiffness /= 2.0 * rows[0].friction * (1.0 + first * first)
    for number in range(1, constraint.size):
        row = rows[number]
        row.reference, row.friction = -damping * row.velocity, most(material.friction[number - 1], LEAST_FRICTION)
        if work.options.elliptic:
            row.stiffness = rows[0].stiffness * row.friction * row.friction / rows[0].friction


@Stage
def soft_contact_rows(place: int) -> int:
    work = work_at(place)
    collision = work.collision[0]
    for index in range(work.point_count):
        point = collision.points[index]
        material = collision.materials[point.material]
        active = from_bits(point.lanes) & (point.separation < material.margin)
        work.contacts[index].constraint = -1
        if any_of(active, work):
            constraint = _add_contact(work, index, material.dimensions, any_of(active, work))
            row, position = work.rows[constraint.row], where(active, point.separation - material.margin, 0.0)
            weight = body_weights(work, constraint.a, constraint.b)[0]
            damping = soften(work, row, material.softness, position, -position, weight)
            row.stiffness = where(active, row.stiffness, 0.0)
            bound(row, active, splat(0.0), splat(math.inf))
            if constraint.size > 1:
                _soft_friction(work, constraint, material, damping)
    return 0

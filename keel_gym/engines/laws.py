"""Physical laws that more than one engine needs, so that each is written once."""

import math

from keel_gym.compiled.jit import Array, Record, inline
from keel_gym.compiled.vectors import (
    IDENTITY,
    ZERO,
    Quat,
    Real,
    Vec,
    add,
    add_scaled,
    atan2,
    compose,
    cross,
    dot,
    inverse,
    put,
    quat,
    rotate,
    scale,
    sub,
    times,
    unit,
    unrotate,
    vec,
    wrap,
)
from keel_gym.engines.protocol import (
    BOX,
    CAPSULE,
    HINGE,
    SLIDER,
    SPHERE,
    SPRING,
    Geometry,
)

State = tuple[Vec, Quat, float, Vec, Vec]


@inline
def passive_inertia(joint: Record, substep: float) -> float:
    """See `passive_law`."""
    return joint.armature + substep * (joint.damping + substep * joint.stiffness / 3.0)


@inline
def passive_law(joint: Record, position: float, velocity: float, substep: float) -> tuple[float, float]:
    """A joint's spring, damping and armature as an inertia that it shares its momentum with: its speed, and its size.

    With v the velocity before a substep h and v' the one after, the joint gets the impulse

        -h stiffness (position - rest_length) - h damping v' - (armature + h^2 stiffness / 3) (v' - v)

    which is inertia * (speed - v'). The h^2 term, Newmark's with beta = 1/3, makes any spring stable and takes none of
    its energy.
    """
    inertia, force = passive_inertia(joint, substep), -joint.stiffness * (position - joint.rest_length)
    return velocity + substep * (force - joint.damping * velocity) / inertia, inertia


@inline
def stop_at_limits(speed: float, slowest: float, fastest: float, low: float, high: float) -> tuple[float, float]:
    """The speed of a rigid motor that the joint's limits allow, so that the two never fight in a solver.

    The motor would press on the limit with all its effort, which is returned too; or 0 if it is free or has no bound.
    """
    effort = high if speed > fastest else low if speed < slowest else 0.0
    return min(max(speed, slowest), fastest), effort if abs(effort) < math.inf else 0.0


@inline
def state_of(motion: Array, world: int, slot: int) -> State:
    if slot < 0:
        return ZERO, IDENTITY, 0.0, ZERO, ZERO
    body = motion[world, slot]
    return vec(body.position), quat(body.orientation), body.angle, vec(body.velocity), vec(body.angular_velocity)


@inline
def measure_joint(
    joint: Record, state: Record, kind: int, parent: State, child: State, near: float, planar: bool
) -> tuple[Vec, Vec]:
    """Set the coordinates; a hinge takes the angle nearest `near`. Returns the anchors' gap and its rate."""
    parent_arm, child_arm = rotate(parent[1], vec(joint.parent_anchor)), rotate(child[1], vec(joint.child_anchor))
    point = add(child[0], child_arm)
    gap = sub(point, add(parent[0], parent_arm))
    carried = add(parent[3], cross(parent[4], sub(point, parent[0])))
    rate = sub(add(child[3], cross(child[4], child_arm)), carried)
    rotation = compose(inverse(parent[1]), compose(child[1], inverse(quat(joint.rest))))
    put(state.rotation, rotation)
    put(state.angular_velocity, unrotate(parent[1], sub(child[4], parent[4])))
    if kind == HINGE:
        if planar:
            state.position = child[2] - parent[2] - joint.rest_angle
        else:
            angle = 2.0 * atan2(dot((rotation[0], rotation[1], rotation[2]), vec(joint.axis)), rotation[3])
            state.position = near + wrap(angle - near)
        state.velocity = dot(vec(state.angular_velocity), vec(joint.axis))
    elif kind == SLIDER or kind == SPRING:
        axis = rotate(parent[1], vec(joint.axis)) if kind == SLIDER else unit(gap)
        state.position, state.velocity = dot(gap, axis), dot(rate, axis)
        gap, rate = add_scaled(gap, axis, -state.position), add_scaled(rate, axis, -state.velocity)
    return gap, rate


@inline
def precess(orientation: Quat, angular_velocity: Vec, inertia: Vec, inverse_inertia: Vec, substep: Real) -> Vec:
    """The spin of a free body one substep later: a midpoint step of Euler's equations, held to its energy."""
    start = unrotate(orientation, angular_velocity)
    middle = add_scaled(start, times(cross(times(inertia, start), start), inverse_inertia), 0.5 * substep)
    end = add_scaled(start, times(cross(times(inertia, middle), middle), inverse_inertia), substep)
    before, after = dot(start, times(inertia, start)), dot(end, times(inertia, end))
    return rotate(orientation, scale(end, math.sqrt(before / (after + 1e-300))))


@inline
def outline(shape: Record, geometry: Geometry, position: Vec, rotation: Quat, corners: Array) -> int:
    """Fill `corners` with a 2D shape's vertices, counter-clockwise, and count them. `shape.radius` rounds them."""
    x, y = shape.size[0], shape.size[1]
    first = geometry.info[shape.mesh].first_point
    count = geometry.info[shape.mesh].points
    if shape.kind == SPHERE or shape.kind == CAPSULE or shape.kind == BOX:
        count = 1 if shape.kind == SPHERE else 2 if shape.kind == CAPSULE else 4
    for index in range(count):
        if shape.kind <= CAPSULE:
            corner = (x if index == 1 or index == 2 else -x), (y if index >= 2 else -y), 0.0
        else:
            corner = geometry.points[first + index, 0] * x, geometry.points[first + index, 1] * y, 0.0
        placed = rotate(rotation, corner)
        corners[index, 0], corners[index, 1] = position[0] + placed[0], position[1] + placed[1]
    return count


MAX_CORNERS = 64

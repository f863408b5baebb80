"""Physical laws that more than one engine needs, so that each is written once."""

import math

import numpy as np

from keel_gym.compiled.jit import Array, Record, inline
from keel_gym.compiled.vectors import Quat, Real, Vec, add_scaled, cross, dot, over, put, rotate, scale, times, unrotate
from keel_gym.engines.protocol import BOX, CAPSULE, MOTOR_POSITION, MOTOR_TORQUE, SPHERE, Geometry


@inline
def spring_force(stiffness: Real, damping: Real, stretch: Real, speed: Real) -> Real:
    """The force on the child, along the line from the parent's anchor to its own."""
    return -stiffness * stretch - damping * speed


@inline
def motor_effort(joint: Record) -> float:
    """The torque or force of a torque motor."""
    return min(max(joint.target, -joint.max_force), joint.max_force) if joint.motor == MOTOR_TORQUE else 0.0


@inline
def motor_gain(joint: Record, substep: float) -> float:
    """The share of a position error that is closed in a second; never more than all of it in one substep."""
    return min(joint.gain, 1.0 / substep) if joint.motor == MOTOR_POSITION else 0.0


@inline
def precess(orientation: Quat, spin: Vec, inertia: Vec, substep: Real) -> Vec:
    """The spin of a free body one substep later: a midpoint step of Euler's equations, held to its energy."""
    start = unrotate(orientation, spin)
    middle = add_scaled(start, over(cross(times(inertia, start), start), inertia), 0.5 * substep)
    end = add_scaled(start, over(cross(times(inertia, middle), middle), inertia), substep)
    before, after = dot(start, times(inertia, start)), dot(end, times(inertia, end))
    return rotate(orientation, scale(end, math.sqrt(before / (after + 1e-300))))


@inline
def outline(shape: Record, geometry: Geometry, position: Vec, turn: Quat, corners: Array) -> int:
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
        placed = rotate(turn, corner)
        corners[index, 0], corners[index, 1] = position[0] + placed[0], position[1] + placed[1]
    return count


MAX_CORNERS = 64


@inline
def note_contact(row: Record, world: int, a: int, b: int, last: bool, point: Vec, normal: Vec, impulse: float) -> None:
    row.world, row.a, row.b, row.last, row.impulse = world, a, b, np.int32(last), impulse
    put(row.point, point)
    put(row.normal, normal)

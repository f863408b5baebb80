"""One ray caster over the tables, behind ray queries, lidar and the 3D camera. It serves every engine.

A ray is `origin + t * direction`. One that starts inside a convex shape does not hit it.
"""

import math
from typing import NamedTuple

from keel_gym.compiled.jit import Array, Record, inline, kernel, routine
from keel_gym.compiled.jobs import job
from keel_gym.compiled.vectors import (
    ZERO,
    Quat,
    Vec,
    add,
    add_scaled,
    basis,
    cross,
    dot,
    from_frame,
    into_frame,
    over,
    put,
    rotate,
    scale,
    sub,
    unit,
    vec,
)
from keel_gym.engines.laws import outline
from keel_gym.engines.protocol import BOX, CAPSULE, CYLINDER, ELLIPSOID, NO_SHAPE, PLANE, SPHERE, Geometry, Tables
from keel_gym.physics.sync.poses import entity_pose, shape_pose

MISS = math.inf
Hit = tuple[float, Vec]


class Scenery(NamedTuple):
    shapes: Array
    motion: Array
    owners: Array
    geometry: Geometry
    planar: bool


def scenery_of(tables: Tables) -> Scenery:
    return Scenery(tables.shapes, tables.motion, tables.owners, tables.geometry, tables.planar)


class Fan(NamedTuple):
    """Rays from a body's origin, and the slots that they may hit."""

    slot: int
    targets: Array
    sees_sensors: bool
    rays: Array
    turning: bool


@inline
def _enter_ball(offset: Vec, direction: Vec, radius: float) -> float:
    """When a ray that starts at `offset` from a ball's centre enters it."""
    along, outside = dot(offset, direction), dot(offset, offset) - radius * radius
    discriminant = along * along - dot(direction, direction) * outside
    if outside < 0.0 or along >= 0.0 or discriminant < 0.0:
        return MISS
    return outside / (math.sqrt(discriminant) - along)


@inline
def _slabs(origin: Vec, inverse: Vec, low: Vec, high: Vec) -> tuple[Vec, float]:
    """When a ray enters each pair of a box's planes, and when it first leaves one."""
    x0, x1 = (low[0] - origin[0]) * inverse[0], (high[0] - origin[0]) * inverse[0]
    y0, y1 = (low[1] - origin[1]) * inverse[1], (high[1] - origin[1]) * inverse[1]
    z0, z1 = (low[2] - origin[2]) * inverse[2], (high[2] - origin[2]) * inverse[2]
    return (min(x0, x1), min(y0, y1), min(z0, z1)), min(max(x0, x1), max(y0, y1), max(z0, z1))


@inline
def _reciprocal(direction: Vec) -> Vec:
    # The nudge keeps 0 * inf out of the slab test.
    return 1.0 / (direction[0] + 1e-300), 1.0 / (direction[1] + 1e-300), 1.0 / (direction[2] + 1e-300)


@inline
def _hit_box(origin: Vec, direction: Vec, half: Vec) -> Hit:
    enters, leaves = _slabs(origin, _reciprocal(direction), scale(half, -1.0), half)
    t = max(enters[0], enters[1], enters[2])
    if t > leaves or t < 0.0:
        return MISS, ZERO
    if t == enters[1]:
        return t, (0.0, -1.0 if direction[1] > 0.0 else 1.0, 0.0)
    if t == enters[0]:
        return t, (-1.0 if direction[0] > 0.0 else 1.0, 0.0, 0.0)
    return t, (0.0, 0.0, -1.0 if direction[2] > 0.0 else 1.0)


@inline
def _hit_capsule(origin: Vec, direction: Vec, half: float, radius: float) -> Hit:
    height = origin[1]
    if origin[0] * origin[0] + origin[2] * origin[2] >= radius * radius:
        t = _enter_ball((origin[0], 0.0, origin[2]), (direction[0], 0.0, direction[2]), radius)
        if t == MISS:
            return MISS, ZERO
        height += direction[1] * t
        if abs(height) <= half:
            return t, ((origin[0] + direction[0] * t) / radius, 0.0, (origin[2] + direction[2] * t) / radius)
    elif abs(height) <= half:
        return MISS, ZERO
    offset = origin[0], origin[1] - (half if height > 0.0 else -half), origin[2]
    t = _enter_ball(offset, direction, radius)
    return t, scale(add_scaled(offset, direction, t), 1.0 / radius)


@inline
def _hit_cylinder(origin: Vec, direction: Vec, half: float, radius: float) -> Hit:
    if abs(origin[1]) >= half and origin[1] * direction[1] < 0.0:
        t = (abs(origin[1]) - half) / abs(direction[1])
        x, _, z = add_scaled(origin, direction, t)
        if x * x + z * z <= radius * radius:
            return t, (0.0, math.copysign(1.0, origin[1]), 0.0)
    t = _enter_ball((origin[0], 0.0, origin[2]), (direction[0], 0.0, direction[2]), radius)
    x, y, z = add_scaled(origin, direction, t)
    return (t, (x / radius, 0.0, z / radius)) if abs(y) <= half else (MISS, ZERO)


@routine
def _hit_triangles(nodes: Array, triangles: Array, root: int, origin: Vec, direction: Vec, convex: bool) -> Hit:
    best, normal, inverse = MISS, ZERO, _reciprocal(direction)
    index, end = root, nodes[root].skip
    while index < end:
        node = nodes[index]
        enters, leaves = _slabs(origin, inverse, sub(vec(node.low), _PAD), add(vec(node.high), _PAD))
        if max(enters[0], enters[1], enters[2], 0.0) > min(leaves, best):
            index = node.skip
            continue
        index += 1
        for k in range(node.first, node.first + node.count):
            corner = vec(triangles[k, 0])
            first, second = sub(vec(triangles[k, 1]), corner), sub(vec(triangles[k, 2]), corner)
            face, offset = cross(first, second), sub(origin, corner)
            facing = -dot(direction, face)
            if facing == 0.0 or (convex and facing < 0.0):
                continue
            t, swept = dot(offset, face) / facing, cross(offset, direction)
            u, v = dot(second, swept) / facing, -dot(first, swept) / facing
            if 0.0 <= t < best and u >= -1e-12 and v >= -1e-12 and u + v <= 1.0 + 1e-12:
                best, normal = t, scale(face, 1.0 if facing > 0.0 else -1.0)
    return best, normal


_PAD = (1e-9, 1e-9, 1e-9)


@inline
def hit_solid(shape: Record, geometry: Geometry, origin: Vec, direction: Vec) -> Hit:
    """A ray against a 3D shape, both in the shape's frame."""
    if shape.kind == BOX:
        return _hit_box(origin, direction, vec(shape.size))
    if shape.kind == SPHERE:
        t = _enter_ball(origin, direction, shape.radius)
        return t, scale(add_scaled(origin, direction, t), 1.0 / shape.radius)
    if shape.kind == CAPSULE:
        return _hit_capsule(origin, direction, shape.size[1], shape.radius)
    if shape.kind == PLANE:
        return (-origin[1] / direction[1] if origin[1] >= 0.0 > direction[1] else MISS), (0.0, 1.0, 0.0)
    if shape.kind == CYLINDER:
        return _hit_cylinder(origin, direction, shape.size[1], shape.size[0])
    if shape.kind == ELLIPSOID:  # a unit ball, in stretched space
        start, step = over(origin, vec(shape.size)), over(direction, vec(shape.size))
        t = _enter_ball(start, step, 1.0)
        return t, unit(over(add_scaled(start, step, t), vec(shape.size)))
    mesh, stretch = geometry.info[shape.mesh], vec(shape.size)
    root = mesh.surface_root if shape.concave else mesh.hull_root
    t, normal = _hit_triangles(
        geometry.nodes, geometry.triangles, root, over(origin, stretch), over(direction, stretch), shape.concave == 0
    )
    return t, unit(over(normal, stretch))


@inline
def distance_to_outline(corners: Array, count: int, x: float, y: float) -> float:
    """How far a point is from a convex outline; negative inside."""
    nearest, inside = MISS, count > 2
    for index in range(count):
        following = index + 1 if index + 1 < count else 0
        ex, ey = corners[following, 0] - corners[index, 0], corners[following, 1] - corners[index, 1]
        px, py = x - corners[index, 0], y - corners[index, 1]
        along = min(max((px * ex + py * ey) / (ex * ex + ey * ey + 1e-300), 0.0), 1.0)
        nearest = min(nearest, (px - ex * along) ** 2 + (py - ey * along) ** 2)
        inside = inside and ex * py - ey * px > 0.0
    return -math.sqrt(nearest) if inside else math.sqrt(nearest)


@inline
def _hit_outline(corners: Array, count: int, radius: float, origin: Vec, direction: Vec) -> Hit:
    """A ray from outside against a convex outline grown by `radius`."""
    best, normal = MISS, ZERO
    for index in range(count):
        offset = origin[0] - corners[index, 0], origin[1] - corners[index, 1], 0.0
        if radius > 0.0:
            t = _enter_ball(offset, direction, radius)
            if t < best:
                best, normal = t, scale(add_scaled(offset, direction, t), 1.0 / radius)
        following = index + 1 if index + 1 < count else 0
        edge = corners[following, 0] - corners[index, 0], corners[following, 1] - corners[index, 1], 0.0
        outward = edge[1], -edge[0], 0.0
        closing = -dot(outward, direction)
        if closing > 0.0:
            span = math.sqrt(dot(edge, edge))
            t = (dot(outward, offset) - radius * span) / closing
            along = dot(add_scaled(offset, direction, t), edge)
            if 0.0 <= t < best and -1e-12 <= along / (span * span) <= 1.0 + 1e-12:
                best, normal = t, scale(outward, 1.0 / span)
    return best, normal


@inline
def _reach(shape: Record) -> float:
    return math.inf if shape.kind == PLANE else shape.reach


@inline
def _cast_at(
    shape: Record,
    scenery: Scenery,
    pose: tuple[Vec, Quat],
    rays: tuple[Vec, Array, float],
    corners: Array,
    times: Array,
    normal: Array,
) -> None:
    """Lower each ray's time to its hit on one shape, noting the last such hit's normal."""
    (position, rotation), (origin, directions, width), geometry, planar = pose, rays, scenery.geometry, scenery.planar
    offset, reach, count = sub(origin, position), _reach(shape) + width, 0
    outside = dot(offset, offset) - reach * reach
    axes = basis(rotation)
    start = into_frame(axes, offset)
    for ray in range(len(directions)):
        direction = directions[ray, 0], directions[ray, 1], directions[ray, 2]
        along = dot(offset, direction)
        if outside > 0.0 and (along >= 0.0 or along * along < 0.999999 * dot(direction, direction) * outside):
            continue
        flat_box = planar and shape.kind == BOX and width == 0.0  # a slab test beats walking its edges
        if planar and not flat_box and count == 0:
            count = outline(shape, geometry, position, rotation, corners)
            if outside <= 0.0 and distance_to_outline(corners, count, origin[0], origin[1]) < shape.radius + width:
                return
        if flat_box:
            t, facing = _hit_box(start, into_frame(axes, direction), (shape.size[0], shape.size[1], 1.0))
        elif planar:
            t, facing = _hit_outline(corners, count, shape.radius + width, origin, direction)
        else:
            t, facing = hit_solid(shape, geometry, start, into_frame(axes, direction))
        if t <= times[ray]:
            times[ray] = t
            put(normal, facing if planar and not flat_box else from_frame(axes, facing))


@kernel
def cast_one(
    scenery: Scenery, world: int, ray: tuple[Array, Array, float], corners: Array, times: Array, normals: Array
) -> None:
    """One ray, with its width, against every solid shape of a world: `times` and `normals` are by slot."""
    for slot in range(len(scenery.owners)):
        shape = scenery.shapes[world, slot]
        if shape.kind != NO_SHAPE and not shape.sensor:
            pose = shape_pose(scenery.shapes, scenery.motion, scenery.owners, world, slot)
            _cast_at(shape, scenery, pose, (vec(ray[0]), ray[1], ray[2]), corners, times[slot], normals[slot])


@job
def scan(
    scenery: Scenery,
    frames: Array,
    fan: Fan,
    scratch: tuple[Array, Array, Array],
    worlds: Array,
    times: Array,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """A fan of rays from a body in each world. `times` gets each ray's nearest hit, as a share of its length."""
    directions, corners, normal = scratch[0][thread][: len(fan.rays)], scratch[1][thread], scratch[2][thread]
    for index in range(start, stop):
        world, longest = worlds[index], 0.0
        origin, orientation = entity_pose(scenery.motion[world, fan.slot], frames[world, fan.slot])
        for ray in range(len(fan.rays)):
            direction = vec(fan.rays[ray])
            longest = max(longest, dot(direction, direction))
            put(directions[ray], rotate(orientation, direction) if fan.turning else direction)
            times[index, ray] = 1.0
        for target in fan.targets:
            shape = scenery.shapes[world, target]
            if shape.kind == NO_SHAPE or (shape.sensor and not fan.sees_sensors):
                continue
            pose = shape_pose(scenery.shapes, scenery.motion, scenery.owners, world, target)
            offset = sub(pose[0], origin)
            if dot(offset, offset) <= (math.sqrt(longest) + _reach(shape)) ** 2:
                _cast_at(shape, scenery, pose, (origin, directions, 0.0), corners, times[index], normal)
    return 0

"""What each convex form shows in a direction: its farthest point, and the face or edge there."""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.vectors import (
    Vec,
    add,
    add_scaled,
    cross,
    dot,
    from_frame,
    into_frame,
    over,
    scale,
    sub,
    times,
    unit,
    vec,
)
from keel_gym.engines.simd.collision.workspace import (
    BOX,
    CAPSULE,
    CYLINDER,
    ELLIPSOID,
    HEIGHT_FIELD,
    SPHERE,
    SURFACE,
)

_RIM = tuple((math.cos(corner * math.pi / 8), math.sin(corner * math.pi / 8)) for corner in range(16))


@inline
def _third(x: float, bound: float) -> int:
    return 2 if x > bound else 0 if x < -bound else 1


@routine
def _climb(space: Record, shape: Record, direction: Vec) -> Vec:
    """A hull's farthest vertex, by hill climbing from the last one."""
    hull, best = space.hulls[shape.mesh], shape.vertex
    x, y, z = direction
    bound = 0.4 * max(abs(x), abs(y), abs(z))
    start = hull.starts[9 * _third(x, bound) + 3 * _third(y, bound) + _third(z, bound)]
    height = dot(vec(space.vertices[start].point), direction)
    if best < 0 or dot(vec(space.vertices[best].point), direction) < height:
        best = start
    height, here = dot(vec(space.vertices[best].point), direction), -1
    while here != best:
        here = best
        begin, end = space.vertices[here].neighbours[0], space.vertices[here].neighbours[1]
        for index in range(end - begin or hull.count):  # a flat hull has no edges, so all its vertices are tried
            other = space.indices[begin + index] if end > begin else hull.first + index
            higher = dot(vec(space.vertices[other].point), direction)
            if higher > height:
                best, height = other, higher
    shape.vertex = best
    return vec(space.vertices[best].point)


@inline
def _signed(size: float, toward: float) -> float:
    return -size if toward < 0.0 else size


@routine
def support(space: Record, shape: Record, direction: Vec) -> Vec:
    """The core's farthest point."""
    form, size = shape.form, shape.size
    if form == SPHERE:
        return shape.center
    if form == CAPSULE:
        return add_scaled(shape.center, shape.axes[1], _signed(size[1], dot(shape.axes[1], direction)))
    if form <= SURFACE:
        p, q, r = shape.axes
        if form == HEIGHT_FIELD and direction[1] < 0.0:
            p, q, r = (p[0], size[1], p[2]), (q[0], size[1], q[2]), (r[0], size[1], r[2])
        best = p if dot(p, direction) >= dot(q, direction) else q
        return best if dot(best, direction) >= dot(r, direction) else r
    x, y, z = local = into_frame(shape.axes, direction)
    if form == BOX:
        local = _signed(1.0, x), _signed(1.0, y), _signed(1.0, z)
    elif form == CYLINDER:
        x, _, z = unit((x, 0.0, z))
        local = x, _signed(1.0, y), z
    elif form == ELLIPSOID:
        local = unit(times(local, size))
    else:
        local = _climb(space, shape, times(local, size))
    return add(shape.center, from_frame(shape.axes, times(local, size)))


@inline
def triangle_normal(corners: tuple[Vec, Vec, Vec]) -> Vec:
    return unit(cross(sub(corners[1], corners[0]), sub(corners[2], corners[0])))


@routine
def feature(space: Record, shape: Record, direction: Vec, corners: Record) -> tuple[int, Vec]:
    """Fill `corners` with the core's face, edge or point that best faces a direction. Returns their count, and the
    outward normal of a face. A cylinder's cap counts as a 16-gon."""
    form, size = shape.form, shape.size
    corners[0] = support(space, shape, direction)
    if form == SPHERE or form == ELLIPSOID:
        return 1, direction
    if form == CAPSULE:
        corners[0] = add_scaled(shape.center, shape.axes[1], -size[1])
        corners[1] = add_scaled(shape.center, shape.axes[1], size[1])
        return 2, direction
    if form <= SURFACE:
        corners[0], corners[1], corners[2] = shape.axes
        normal = triangle_normal(shape.axes)
        return 3, scale(normal, _signed(1.0, dot(normal, direction) if form == SURFACE else normal[1]))
    x, y, z = local = into_frame(shape.axes, direction)
    count, normal = 0, (0.0, _signed(1.0, y), 0.0)
    if form == BOX:
        count, axis = 4, 0 if abs(x) >= max(abs(y), abs(z)) else 1 if abs(y) >= abs(z) else 2
        side = _signed(1.0, local[axis])
        normal = side * (axis == 0), side * (axis == 1), side * (axis == 2)
        u, v = (normal[2], normal[0], normal[1]), (normal[1], normal[2], normal[0])
        for index in range(4):
            corners[index] = add_scaled(add_scaled(normal, u, 1.0 - (index + 1 & 2)), v, 1.0 - (index & 2))
    elif form == CYLINDER and y * y > 0.5:
        count = len(_RIM)
        for index in range(count):
            corners[index] = _RIM[index][0], normal[1], _RIM[index][1]
    elif form == CYLINDER:
        count, normal = 2, unit((x, 0.0, z))
        corners[0], corners[1] = (normal[0], -1.0, normal[2]), (normal[0], 1.0, normal[2])
    else:
        best, fit, vertex = -1, -2.0, space.vertices[shape.vertex]
        for index in range(vertex.faces[0], vertex.faces[1]):
            outward = unit(over(vec(space.faces[space.indices[index]].normal), size))
            if dot(outward, local) > fit:
                best, fit, normal = space.indices[index], dot(outward, local), outward
        if best < 0:
            return 1, direction
        for index in range(space.faces[best].corners[0], space.faces[best].corners[1]):
            corners[count] = vec(space.vertices[space.indices[index]].point)
            count += 1
    for index in range(count):
        corners[index] = add(shape.center, from_frame(shape.axes, times(corners[index], size)))
    return count, from_frame(shape.axes, normal)

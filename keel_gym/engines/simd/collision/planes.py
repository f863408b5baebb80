"""Colliders of a plane, in lanes. A plane has no edge to miss, so these pairs are never advanced."""

import math

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import Mask, bits, from_bits, sign, splat, where
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import (
    Real,
    Vec,
    add,
    add_scaled,
    dot,
    from_frame,
    into_frame,
    sub,
    times,
    unit,
)
from keel_gym.engines.simd.collision.workspace import CAPSULE, add_point, work_at

_HEXAGON = tuple((math.cos(corner * math.pi / 3), math.sin(corner * math.pi / 3)) for corner in range(6))


@inline
def _touch(work: Record, feature: int, mask: Mask, center: Vec, radius: Real) -> None:
    """A sphere on the plane."""
    plane = work.shapes[work.first]
    normal = plane.axes[1]
    separation = dot(sub(center, plane.center), normal) - radius
    add_point(work, feature, mask, add_scaled(center, normal, -radius - 0.5 * separation), normal, separation)


@Stage
def plane_round(place: int) -> int:
    """A sphere, or the two at a capsule's ends."""
    work = work_at(place)
    shape, mask = work.shapes[work.second], from_bits(work.lanes)
    ends = 2 if work.lanes & bits(shape.form == CAPSULE) else 1
    for end in range(ends):
        center = add_scaled(shape.center, shape.axes[1], shape.size[1] * (1 - 2 * end)) if ends == 2 else shape.center
        _touch(work, end, mask, center, shape.radius)
    return 0


@Stage
def plane_box(place: int) -> int:
    """The lower end of each of the four diagonals."""
    work = work_at(place)
    box, normal = work.shapes[work.second], work.shapes[work.first].axes[1]
    for diagonal in range(4):
        arm = from_frame(box.axes, times(box.size, (1.0 - 2 * (diagonal & 1), 1.0, 1.0 - (diagonal & 2))))
        corner = add_scaled(box.center, arm, -sign(dot(arm, normal)))
        _touch(work, diagonal, from_bits(work.lanes), corner, box.radius)
    return 0


@Stage
def plane_ellipsoid(place: int) -> int:
    work = work_at(place)
    shape, normal = work.shapes[work.second], work.shapes[work.first].axes[1]
    arm = times(unit(times(into_frame(shape.axes, normal), shape.size)), shape.size)
    _touch(work, 0, from_bits(work.lanes), sub(shape.center, from_frame(shape.axes, arm)), splat(0.0))
    return 0


@Stage
def plane_cylinder(place: int) -> int:
    """The lowest point of each rim, and more of the lower rim to stand on.

    The soft law adds the two that make a triangle with the lowest. Those swing round with every tremor of a standing
    cylinder, so the rigid law adds six that are fixed to it.
    """
    work = work_at(place)
    shape, normal, mask = work.shapes[work.second], work.shapes[work.first].axes[1], from_bits(work.lanes)
    x, y, z = into_frame(shape.axes, normal)
    tilt, down = math.sqrt(x * x + z * z), where(y > 0.0, -1.0, 1.0)
    tilted = tilt > (1e-15 if work.soft else 1e-3)
    x, z = where(tilted, -x / tilt, 1.0), where(tilted, -z / tilt, 0.0)
    for feature in range(4 if work.soft else 8):
        along_x, along_z, height, used = x, z, -down if feature == 1 else down, mask
        if feature >= 2 and work.soft:
            sine = math.sqrt(0.75) * (5 - 2 * feature)
            along_x, along_z = -0.5 * x - sine * z, -0.5 * z + sine * x
        elif feature >= 2:
            along_x, along_z = splat(_HEXAGON[feature - 2][0]), splat(_HEXAGON[feature - 2][1])
            used &= tilt < 0.7
        elif not work.soft:
            used &= tilted
        arm = from_frame(shape.axes, times(shape.size, (along_x, height, along_z)))
        _touch(work, feature, used, add(shape.center, arm), splat(0.0))
    return 0

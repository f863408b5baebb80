"""Colliders of spheres and capsules, in lanes: each is a point or a segment, grown by a radius."""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import Mask, bits, choose, clamp, from_bits, most, sign, splat, tangents, where
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Real, Vec, add, add_scaled, cross, dot, length, scale, sub
from keel_gym.engines.simd.collision.workspace import CAPSULE, add_point, work_at


@inline
def nearest_on(center: Vec, axis: Vec, half: Real, point: Vec) -> Vec:
    return add_scaled(center, axis, clamp(dot(sub(point, center), axis), -half, half))


@inline
def between_segments(a: Vec, axis_a: Vec, half_a: Real, b: Vec, axis_b: Vec, half_b: Real) -> tuple[Vec, Vec]:
    """Their nearest points."""
    offset, cosine = sub(b, a), dot(axis_a, axis_b)
    along = (dot(offset, axis_a) - cosine * dot(offset, axis_b)) / most(1.0 - cosine * cosine, 1e-15)
    on_b = nearest_on(b, axis_b, half_b, add_scaled(a, axis_a, clamp(along, -half_a, half_a)))
    return nearest_on(a, axis_a, half_a, on_b), on_b


@routine
def _touch(work: Record, feature: int, mask: Mask, on_a: Vec, on_b: Vec) -> Real:
    """The two shapes' spheres about points of their cores. Returns their separation."""
    a, b = work.shapes[work.first], work.shapes[work.second]
    apart = length(sub(on_b, on_a))
    separation = apart - a.radius - b.radius
    if bits(mask & (separation <= work.margin)):
        normal, crossing = scale(sub(on_b, on_a), 1.0 / apart), mask & (apart < 1e-15)
        if bits(crossing):
            normal = choose(crossing, _way_out(a, b), normal)
        add_point(work, feature, mask, add_scaled(on_a, normal, a.radius + 0.5 * separation), normal, separation)
        if feature == 0:
            work.direction = normal
    return separation


@inline
def _way_out(a: Record, b: Record) -> Vec:
    """A normal for cores that meet."""
    across = cross(a.axes[1], b.axes[1])
    skew = (a.form == CAPSULE) & (length(across) > 1e-15)
    spare = choose(b.form == CAPSULE, tangents(b.axes[1])[0], (1.0, 0.0, 0.0))
    return choose(skew, scale(across, 1.0 / length(across)), spare)


@Stage
def round_round(place: int) -> int:
    """The nearest points of the cores, and the ends of the stretch along which two capsules lie side by side."""
    work = work_at(place)
    a, b, mask = work.shapes[work.first], work.shapes[work.second], from_bits(work.lanes)
    center_b = add(b.center, work.shift)
    axis_a, axis_b, half_a, half_b = a.axes[1], b.axes[1], a.size[1], b.size[1]
    on_a, on_b, parallel, rods = a.center, center_b, from_bits(0), work.lanes & bits(a.form == CAPSULE)
    if rods:
        on_a, on_b = between_segments(a.center, axis_a, half_a, center_b, axis_b, half_b)
    elif work.lanes & bits(b.form == CAPSULE):
        on_b = nearest_on(center_b, axis_b, half_b, a.center)
    gap, limit = sub(on_b, on_a), a.radius + b.radius + work.margin
    mask &= dot(gap, gap) <= limit * limit
    if not bits(mask):
        work.distance = splat(0.0)
        return 0
    if rods:
        across = cross(axis_a, axis_b)
        if work.soft:
            parallel = mask & (dot(across, across) * (half_a * half_b) * (half_a * half_b) < 1e-15)
        else:
            parallel = mask & (dot(across, across) < 0.02)
    ends = on_a, on_a
    if bits(parallel):
        ends = (
            nearest_on(a.center, axis_a, half_a, add_scaled(center_b, axis_b, -half_b)),
            nearest_on(a.center, axis_a, half_a, add_scaled(center_b, axis_b, half_b)),
        )
        parallel &= length(sub(ends[1], ends[0])) > 1e-9 * half_a
    work.distance = where(mask, _touch(work, 0, mask & ~parallel if work.soft else mask, on_a, on_b), 0.0)
    for end in range(2 if bits(parallel) else 0):
        _touch(work, 1 + end, parallel, ends[end], nearest_on(center_b, axis_b, half_b, ends[end]))
    return 0


@Stage
def sphere_cylinder(place: int) -> int:
    """The nearest point of a rectangle, in the half-plane through the cylinder's axis and the sphere's centre."""
    work = work_at(place)
    sphere, cylinder = work.shapes[work.first], work.shapes[work.second]
    offset, axis = sub(sphere.center, add(cylinder.center, work.shift)), cylinder.axes[1]
    height = dot(offset, axis)
    radial = add_scaled(offset, axis, -height)
    distance = length(radial)
    radial = choose(distance > 1e-15, scale(radial, 1.0 / distance), cylinder.axes[0])
    beside, above = distance - cylinder.size[0], abs(height) - cylinder.size[1]
    at_rim, at_cap = (beside > 0.0) & (above > 0.0), above > beside
    distance = where(at_rim, math.sqrt(beside * beside + above * above), most(beside, above))
    outward = where(at_rim, beside / distance, where(at_cap, 0.0, 1.0))
    upward = where(at_rim, above / distance, where(at_cap, 1.0, 0.0)) * sign(height)
    work.direction = normal = add_scaled(scale(radial, -outward), axis, -upward)
    work.distance = separation = distance - sphere.radius
    position = add_scaled(sphere.center, normal, sphere.radius + 0.5 * separation)
    add_point(work, 0, from_bits(work.lanes), position, normal, separation)
    return 0

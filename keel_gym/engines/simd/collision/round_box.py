"""A sphere or a capsule against a box, in lanes and in the box's frame."""

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import (
    Mask,
    bits,
    choose,
    clamp,
    from_bits,
    least,
    magnitudes,
    most,
    nothing,
    sign,
    splat,
    where,
)
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Real, Vec, add, add_scaled, cross, dot, from_frame, into_frame, length, scale, sub
from keel_gym.engines.simd.collision.workspace import FAR, add_point, sinks_gently, work_at

TINY = 1e-24


@inline
def largest(v: Vec) -> Vec:
    """1 for the largest of three, 0 for the others."""
    is_x = (v[0] >= v[1]) & (v[0] >= v[2])
    is_y = ~is_x & (v[1] >= v[2])
    return where(is_x, 1.0, 0.0), where(is_y, 1.0, 0.0), where(is_x | is_y, 0.0, 1.0)


@inline
def _outside(point: Vec, half: Vec) -> Vec:
    """From the nearest point of a box to `point`."""
    x, y, z = point
    return x - clamp(x, -half[0], half[0]), y - clamp(y, -half[1], half[1]), z - clamp(z, -half[2], half[2])


@inline
def _step(x: Real, size: Real) -> Real:
    return where(x >= size, 1.0, where(x <= -size, -1.0, 0.0))


@inline
def _sphere_normal(work: Record, mask: Mask, center: Vec) -> tuple[Vec, Real]:
    """The way out of the box for a sphere's centre, and its signed distance."""
    box, radius = work.shapes[work.second], work.shapes[work.first].radius
    outside = _outside(center, box.size)
    clear = magnitudes(outside)
    distance = height = most(most(clear[0], clear[1]), clear[2])
    normal = _step(outside[0], height), _step(outside[1], height), _step(outside[2], height)
    at_edge, inside, skimming = mask & (clear[0] + clear[1] + clear[2] > height), mask & (height == 0.0), from_bits(0)
    if bits(at_edge):
        distance = where(at_edge, length(outside), height)
        normal, skimming = (
            choose(at_edge, scale(outside, 1.0 / distance), normal),
            at_edge & (abs(height - radius) < work.slop),
        )
    if bits(inside | skimming):
        clearance = sub(magnitudes(center), box.size)
        face = largest(clearance)
        face_normal = scale(face, sign(dot(face, center)))
        # A sphere that rolls in over an edge, level with the face, comes from a flush neighbour and meets no edge.
        travel, aside = into_frame(box.axes, work.travel), add_scaled(outside, face_normal, -height)
        skimming &= dot(travel, aside) > 2.0 * abs(dot(travel, face)) * length(aside)
        skimming &= sinks_gently(dot(travel, face), work.materials[work.material].thickness)
        normal, distance = choose(inside | skimming, face_normal, normal), where(inside, dot(face, clearance), distance)
    return normal, distance


@inline
def _report(work: Record, feature: int, mask: Mask, center: Vec, normal: Vec, distance: Real) -> None:
    box, radius = work.shapes[work.second], work.shapes[work.first].radius
    position = from_frame(box.axes, add_scaled(center, normal, -0.5 * (distance + radius)))
    direction = scale(from_frame(box.axes, normal), -1.0)
    add_point(work, feature, mask, add(add(box.center, work.shift), position), direction, distance - radius)


@Stage
def sphere_box(place: int) -> int:
    work = work_at(place)
    sphere, box, mask = work.shapes[work.first], work.shapes[work.second], from_bits(work.lanes)
    normal, distance = _sphere_normal(work, mask, into_frame(box.axes, sub(sub(sphere.center, work.shift), box.center)))
    work.distance = separation = distance - sphere.radius
    work.direction = direction = scale(from_frame(box.axes, normal), -1.0)
    position = add_scaled(sphere.center, direction, sphere.radius + 0.5 * separation)
    add_point(work, 0, mask, position, direction, separation)
    return 0


@inline
def _nearest_to_box(center: Vec, reach: Vec, half: Vec) -> Real:
    """The t in [-1, 1] that brings center + t * reach nearest a box.

    The slope of the squared distance rises in straight pieces, with corners where the segment crosses a plane.
    """
    low, high = splat(-1.0), splat(1.0)
    falling = dot(_outside(sub(center, reach), half), reach)
    rising = dot(_outside(add(center, reach), half), reach)
    for plane in range(6):
        axis = plane >> 1
        step = where(abs(reach[axis]) < TINY, TINY, reach[axis])
        t = clamp((half[axis] * (2.0 * (plane & 1) - 1.0) - center[axis]) / step, low, high)
        slope = dot(_outside(add_scaled(center, reach, t), half), reach)
        before = slope < 0.0
        low, falling = where(before, t, low), where(before, slope, falling)
        high, rising = where(before, high, t), where(before, rising, slope)
    return low + (high - low) * clamp(-falling / most(rising - falling, TINY), 0.0, 1.0)


@inline
def _segment_depth(center: Vec, axis: Vec, half_length: Real, half: Vec) -> tuple[Real, Vec]:
    """How deep a segment is in a box, and its way out: the separating-axis test."""
    depth, way = splat(FAR), nothing()
    for index in range(6):
        direction = splat(1.0 * (index % 3 == 0)), splat(1.0 * (index % 3 == 1)), splat(1.0 * (index % 3 == 2))
        size = splat(1.0)
        if index >= 3:
            direction = cross(direction, axis)
            size = length(direction)
            direction = scale(direction, 1.0 / size)
        along = dot(direction, center)
        overlap = dot(magnitudes(direction), half) + half_length * abs(dot(direction, axis)) - abs(along)
        better = (size > 1e-15) & (overlap < depth)
        depth, way = where(better, overlap, depth), choose(better, scale(direction, sign(along)), way)
    return depth, way


@inline
def _stretch_over_box(point: Vec, beyond: Vec, reach: Vec, half: Vec) -> tuple[Real, Real]:
    """How far back and forth along `reach` the box goes on from its point nearest `point`.

    `beyond` has the signs of the faces that `point` is outside of. Moving away from one of those ends nothing.
    """
    back = forth = splat(FAR)
    for axis in range(3):
        per_step = 1.0 / most(abs(reach[axis]), TINY)
        ahead = clamp(point[axis], -half[axis], half[axis]) * sign(reach[axis])
        leaving = beyond[axis] * sign(reach[axis])
        forth = least(forth, where(leaving > 0.0, FAR, (half[axis] - ahead) * per_step))
        back = least(back, where(leaving < 0.0, FAR, (half[axis] + ahead) * per_step))
    return back, forth


@inline
def _second_side(beyond: Vec, axis: Vec) -> Real:
    """Which way along a capsule MuJoCo looks for a second point from a box's edge or corner, or 0 for neither.

    It follows the face or edge that the capsule lies most nearly along, unless the capsule points at the box.
    """
    leaving = beyond[0] * sign(axis[0]), beyond[1] * sign(axis[1]), beyond[2] * sign(axis[2])
    faces, net = dot(beyond, beyond), leaving[0] + leaving[1] + leaving[2]
    steepness = abs(beyond[0] * axis[0]), abs(beyond[1] * axis[1]), abs(beyond[2] * axis[2])
    from_edge = -dot(largest(steepness), leaving)
    odd = where(leaving[0] == -net, axis[0], where(leaving[1] == -net, axis[1], axis[2]))
    from_corner = where(odd * odd > 0.5, net, -net)
    return where(abs(net) == faces, 0.0, where(faces == 2.0, from_edge, from_corner))


@inline
def _places(work: Record, mask: Mask, center: Vec, axis: Vec) -> tuple[Vec, tuple[Mask, Mask, Mask]]:
    """Three places along a core that is clear of the box, from -1 to 1, and the lanes in which each is a point."""
    half, reach = work.shapes[work.second].size, scale(axis, work.shapes[work.first].size[1])
    middle = _nearest_to_box(center, reach, half)
    nearest = add_scaled(center, reach, middle)
    outside = _outside(nearest, half)
    least_distance = length(outside)
    noise = 1e-9 * least_distance
    beyond = (
        where(abs(outside[0]) > noise, sign(outside[0]), 0.0),
        where(abs(outside[1]) > noise, sign(outside[1]), 0.0),
        where(abs(outside[2]) > noise, sign(outside[2]), 0.0),
    )
    back, forth = _stretch_over_box(nearest, beyond, reach, half)
    low, high = most(middle - back, -1.0), least(middle + forth, 1.0)
    if work.soft:
        flat = (dot(beyond, beyond) < 2.0) | (dot(magnitudes(beyond), magnitudes(axis)) < 1e-12)
        side = _second_side(beyond, axis)
        low, high = where(flat | (side < 0.0), low, middle), where(flat | (side > 0.0), high, middle)
        wanted = mask, from_bits(0), mask & (flat | (abs(side) > 0.0))  # as in MuJoCo, the two may coincide
    else:
        inner = (middle > low + 1e-3) & (middle < high - 1e-3)
        wanted = (
            mask & ((high > low + 1e-3) | (middle < 0.0)),
            mask & inner,
            mask & ((high > low + 1e-3) | (middle >= 0.0)),
        )
    return (low, middle, high), wanted


@Stage
def capsule_box(place: int) -> int:
    """Spheres at the core's nearest point, and at the ends of the stretch of it that lies over the box."""
    work = work_at(place)
    capsule, box, mask = work.shapes[work.first], work.shapes[work.second], from_bits(work.lanes)
    half, axis = box.size, into_frame(box.axes, capsule.axes[1])
    center, reach = into_frame(box.axes, sub(sub(capsule.center, work.shift), box.center)), scale(axis, capsule.size[1])
    clearance = sub(sub(magnitudes(center), magnitudes(reach)), half)
    clear = most(most(clearance[0], clearance[1]), clearance[2])
    mask &= clear - capsule.radius <= work.margin
    work.distance = splat(0.0)
    if not bits(mask):
        return 0
    lift, way = splat(0.0), nothing()
    if bits(mask & (clear <= 0.0)):  # a core that enters the box is lifted out, and its points are put back
        depth, way = _segment_depth(center, axis, capsule.size[1], half)
        lift = where(depth >= 0.0, depth + capsule.radius, 0.0)
    center = add_scaled(center, way, lift)
    # Wholly over one face, a capsule simply touches at its ends.
    room = sub(half, add(magnitudes(center), magnitudes(reach)))
    across = where(room[0] > 0.0, 1.0, 0.0) + where(room[1] > 0.0, 1.0, 0.0) + where(room[2] > 0.0, 1.0, 0.0)
    over_face = mask & (across == 2.0) & (clear > 0.0)
    low, middle, high, wanted = splat(-1.0), splat(0.0), splat(1.0), (mask, from_bits(0), mask)
    if bits(mask & ~over_face):
        (low, middle, high), wanted = _places(work, mask & ~over_face, center, axis)
        low, high = where(over_face, -1.0, low), where(over_face, 1.0, high)
        wanted = wanted[0] | over_face, wanted[1], wanted[2] | over_face
    work.distance = where(mask, FAR, 0.0)
    for feature in range(3):
        if bits(wanted[feature]):
            point = add_scaled(center, reach, (low, middle, high)[feature])
            normal, distance = _sphere_normal(work, wanted[feature], point)
            sunk = add_scaled(add_scaled(point, way, -0.5 * lift), normal, -0.5 * lift)
            _report(work, feature, wanted[feature], sunk, normal, distance - lift)
            nearer = wanted[feature] & (distance - lift - capsule.radius < work.distance)
            work.distance = where(nearer, distance - lift - capsule.radius, work.distance)
            work.direction = choose(nearer, scale(from_frame(box.axes, normal), -1.0), work.direction)
    return 0

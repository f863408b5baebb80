"""Contact manifolds for boxes and round shapes. A sphere is a capsule of no length.

Each routine fills the four `touch` structs in the lanes of `mask`: a normal from a to b, and points with their
gaps. An unused point has the gap `APART`. A point's place among the four identifies it from step to step.
"""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import (
    Mask,
    bits,
    choose,
    clamp,
    first_int32,
    least,
    magnitudes,
    most,
    nothing,
    sign,
    splat,
    where,
)
from keel_gym.compiled.vectors import (
    Basis,
    Real,
    Vec,
    add,
    add_scaled,
    cross,
    dot,
    from_frame,
    into_frame,
    length,
    scale,
    sub,
    times,
)
from keel_gym.engines.protocol import BOX
from keel_gym.engines.simd.matrices import choose_matrix
from keel_gym.engines.simd.state import POINTS, touch_at

APART = 1e30
_TINY = 1e-24


@routine
def _put(touches: int, index: int, mask: Mask, normal: Vec, point: Vec, gap: Real) -> None:
    touch = touch_at(touches, index)
    touch.normal, touch.point = choose(mask, normal, touch.normal), choose(mask, point, touch.point)
    touch.gap = where(mask, gap, touch.gap)


@inline
def _nearest_on(center: Vec, axis: Vec, half: Real, point: Vec) -> Vec:
    return add_scaled(center, axis, clamp(dot(sub(point, center), axis), -half, half))


@routine
def _between_segments(a: Vec, axis_a: Vec, half_a: Real, b: Vec, axis_b: Vec, half_b: Real) -> tuple[Vec, Vec]:
    offset, cosine = sub(b, a), dot(axis_a, axis_b)
    along = (dot(offset, axis_a) - cosine * dot(offset, axis_b)) / most(1.0 - cosine * cosine, 1e-12)
    on_b = _nearest_on(b, axis_b, half_b, add_scaled(a, axis_a, clamp(along, -half_a, half_a)))
    return _nearest_on(a, axis_a, half_a, on_b), on_b


@routine
def _round_round(touches: int, mask: Mask, a: Record, b: Record, center_b: Vec) -> None:
    axis_a, axis_b, half_a, half_b = a.axes[1], b.axes[1], a.size[1], b.size[1]
    on_a, on_b = _between_segments(a.center, axis_a, half_a, center_b, axis_b, half_b)
    apart = length(sub(on_b, on_a))
    sideways = choose(half_a > 0.0, a.axes[0], (splat(1.0), splat(0.0), splat(0.0)))
    normal = choose(apart > 1e-12, scale(sub(on_b, on_a), 1.0 / apart), sideways)
    gap = apart - a.radius - b.radius
    _put(touches, 0, mask, normal, add_scaled(on_a, normal, a.radius), gap)
    alongside = mask & (half_a > 0.0) & (half_b > 0.0) & (abs(dot(axis_a, axis_b)) > 0.99)
    for end in range(2 if bits(alongside) else 0):
        on_a = _nearest_on(a.center, axis_a, half_a, add_scaled(center_b, axis_b, half_b * (2.0 * end - 1.0)))
        across = sub(_nearest_on(center_b, axis_b, half_b, on_a), on_a)
        facing = alongside & (dot(across, normal) > 0.98 * length(across))
        gap = length(across) - a.radius - b.radius
        _put(touches, 1 + end, facing, normal, add_scaled(on_a, normal, a.radius), gap)


@inline
def _outside(point: Vec, half: Vec) -> Vec:
    """From the nearest point of a box to `point`."""
    x, y, z = point
    return x - clamp(x, -half[0], half[0]), y - clamp(y, -half[1], half[1]), z - clamp(z, -half[2], half[2])


@inline
def _clip(start: Real, step: Real, half: Real, first: Real, last: Real) -> tuple[Real, Real]:
    """Narrow [first, last] to where |start + t * step| <= half."""
    inverse = 1.0 / where(abs(step) < _TINY, _TINY, step)
    enters, leaves = (-half - start) * inverse, (half - start) * inverse
    return most(first, least(enters, leaves)), least(last, most(enters, leaves))


@routine
def _nearest_to_box(center: Vec, reach: Vec, half: Vec) -> Real:
    """The t in [-1, 1] that brings center + t * reach nearest a box.

    The slope of the squared distance rises in straight pieces, with corners where the segment crosses a plane.
    """
    low, high = splat(-1.0), splat(1.0)
    falling = dot(_outside(sub(center, reach), half), reach)
    rising = dot(_outside(add(center, reach), half), reach)
    for plane in range(6):
        axis = plane >> 1
        step = where(abs(reach[axis]) < _TINY, _TINY, reach[axis])
        t = clamp((half[axis] * (2.0 * (plane & 1) - 1.0) - center[axis]) / step, low, high)
        slope = dot(_outside(add_scaled(center, reach, t), half), reach)
        before = slope < 0.0
        low, falling = where(before, t, low), where(before, slope, falling)
        high, rising = where(before, high, t), where(before, rising, slope)
    return low + (high - low) * clamp(-falling / most(rising - falling, _TINY), 0.0, 1.0)


@inline
def _largest(v: Vec) -> Vec:
    """1 for the largest of three, 0 for the others."""
    is_x = (v[0] >= v[1]) & (v[0] >= v[2])
    is_y = ~is_x & (v[1] >= v[2])
    return where(is_x, 1.0, 0.0), where(is_y, 1.0, 0.0), where(is_x | is_y, 0.0, 1.0)


@routine
def _box_round(touches: int, mask: Mask, box: Record, origin: Vec, rod: Record, rod_center: Vec, facing: float) -> None:
    """`facing` is 1 if the box is shape a, and -1 if it is b."""
    axes, half, radius = box.axes, box.size, rod.radius
    center = into_frame(axes, sub(rod_center, origin))
    reach = scale(into_frame(axes, rod.axes[1]), rod.size[1])
    capsule, nearest = mask & (rod.size[1] > 0.0), center
    if bits(capsule):
        nearest = choose(capsule, add_scaled(center, reach, _nearest_to_box(center, reach, half)), center)
    outside = _outside(nearest, half)
    distance = length(outside)
    # With its core inside the box, a shape leaves by the face that takes the least push.
    inside = distance < 1e-9 * radius
    clearance = sub(sub(magnitudes(center), magnitudes(reach)), half)
    face = _largest(choose(inside, clearance, magnitudes(outside)))
    face_normal = scale(face, sign(dot(face, choose(inside, center, outside))))
    normal = choose(inside, face_normal, scale(outside, 1.0 / distance))
    gap = where(inside, dot(face, clearance), distance) - radius
    single = mask
    flat = capsule & (dot(normal, face_normal) > 0.999)
    if bits(flat):  # it lies over a face: support both ends of the part that does
        first, last = splat(-1.0), splat(1.0)
        for axis in range(3):
            first, last = _clip(center[axis], reach[axis], half[axis] + face[axis] * APART, first, last)
        flat &= first < last
        single &= ~flat
        direction = from_frame(axes, face_normal)
        for end in range(2):
            point = add_scaled(center, reach, last if end else first)
            height = dot(point, face_normal) - dot(half, face) - radius
            point = add_scaled(add(origin, from_frame(axes, point)), direction, -radius)
            _put(touches, 1 + end, flat, scale(direction, facing), point, height)
    direction = from_frame(axes, normal)
    point = add_scaled(add(origin, from_frame(axes, nearest)), direction, -radius)
    _put(touches, 0, single, scale(direction, facing), point, gap)


@inline
def _extent(axes: Basis, half: Vec, direction: Vec) -> Real:
    return dot(magnitudes(into_frame(axes, direction)), half)


@routine
def _best_face(axes: Basis, half: Vec, other_axes: Basis, other_half: Vec, offset: Vec) -> tuple[Real, Vec]:
    """The widest gap along a box's own axes, and which axis has it."""
    spans = (
        _extent(other_axes, other_half, axes[0]),
        _extent(other_axes, other_half, axes[1]),
        _extent(other_axes, other_half, axes[2]),
    )
    gaps = sub(sub(magnitudes(into_frame(axes, offset)), half), spans)
    face = _largest(gaps)
    return dot(face, gaps), face


@routine
def _face_frame(axes: Basis, half: Vec, face: Vec) -> tuple[Basis, Vec]:
    """A box's axes and half-extents, turned round so that the chosen face's come last."""
    first, second = (face[2], face[0], face[1]), (face[1], face[2], face[0])
    frame = from_frame(axes, first), from_frame(axes, second), from_frame(axes, face)
    return frame, (dot(half, first), dot(half, second), dot(half, face))


@routine
def _clip_faces(
    touches: int,
    mask: Mask,
    center: Vec,
    axes: Basis,
    half: Vec,
    face: Vec,
    other_center: Vec,
    other_axes: Basis,
    other_half: Vec,
    facing: Real,
    margin: Real,
) -> None:
    """The overlap of a box's face with the other box's opposite face, kept as its four outermost corners."""
    frame, half = _face_frame(axes, half, face)
    normal = scale(frame[2], sign(dot(frame[2], sub(other_center, center))))
    frame = frame[0], frame[1], normal
    other, extents = _face_frame(other_axes, other_half, _largest(magnitudes(into_frame(other_axes, normal))))
    other_center = add_scaled(other_center, other[2], -extents[2] * sign(dot(other[2], normal)))
    # The other face is middle + s * u + t * v for s and t in [-1, 1]; the last coordinate is the gap.
    middle = into_frame(frame, sub(other_center, add_scaled(center, normal, half[2])))
    u, v = scale(into_frame(frame, other[0]), extents[0]), scale(into_frame(frame, other[1]), extents[1])
    inverse = 1.0 / (u[0] * v[1] - u[1] * v[0])
    smaller = extents[0] * extents[1] < 1.05 * half[0] * half[1]
    per_x, per_y = 1.0 / half[0], 1.0 / half[1]
    for index in range(POINTS):  # while searching, a touch's normal holds its best score
        touch = touch_at(touches, index)
        touch.normal = where(mask, -APART, touch.normal[0]), touch.normal[1], touch.normal[2]

    for candidate in range(12):
        corner = candidate & 3
        x, y = (1.0 if corner == 1 or corner == 2 else -1.0), (1.0 if corner >= 2 else -1.0)
        if candidate < 8:  # where one of the other face's edges enters or leaves ours
            along_s, along_t = -y - x, x - y
            start, step = add_scaled(add_scaled(middle, u, x), v, y), add_scaled(scale(u, along_s), v, along_t)
            first, last = _clip(start[0], step[0], half[0] * (1.0 + 1e-9), splat(0.0), splat(1.0))
            first, last = _clip(start[1], step[1], half[1] * (1.0 + 1e-9), first, last)
            share = first if candidate < 4 else last
            s, t, valid = x + along_s * share, y + along_t * share, mask & (first <= last)
            if candidate >= 4:
                valid &= last < 1.0
        else:  # one of our corners, if the other face covers it
            dx, dy = x * half[0] - middle[0], y * half[1] - middle[1]
            s, t = (dx * v[1] - dy * v[0]) * inverse, (dy * u[0] - dx * u[1]) * inverse
            valid = mask & (abs(s) <= 1.0) & (abs(t) <= 1.0)
        point = add_scaled(add_scaled(middle, u, s), v, t)
        valid &= point[2] < margin
        if not bits(valid):
            continue
        s, t = where(smaller, s, point[0] * per_x), where(smaller, t, point[1] * per_y)
        scores = s + 0.9 * t, t - 0.9 * s, -s - 0.9 * t, 0.9 * s - t
        for index in range(POINTS):
            touch = touch_at(touches, index)
            better = valid & (scores[index] > touch.normal[0])
            touch.normal = where(better, scores[index], touch.normal[0]), touch.normal[1], touch.normal[2]
            touch.point, touch.gap = choose(better, point, touch.point), where(better, point[2], touch.gap)

    for index in range(POINTS - 1, -1, -1):
        touch, gap = touch_at(touches, index), touch_at(touches, index).gap
        for earlier in range(index):
            twin = touch_at(touches, earlier).point
            gap = where((twin[0] == touch.point[0]) & (twin[1] == touch.point[1]), APART, gap)
        point = add(center, from_frame(frame, (touch.point[0], touch.point[1], touch.point[2] + half[2])))
        _put(touches, index, mask, scale(normal, facing), point, gap)


@inline
def _edge_middle(center: Vec, axes: Basis, half: Vec, along: Vec, direction: Vec) -> Vec:
    """The middle of the edge along axis `along` that lies farthest in `direction`."""
    x, y, z = into_frame(axes, direction)
    corner = times(half, (sign(x), sign(y), sign(z)))
    return add(center, from_frame(axes, sub(corner, times(corner, along))))


@inline
def _one_hot(index: Real) -> Vec:
    return where(index == 0.0, 1.0, 0.0), where(index == 1.0, 1.0, 0.0), where(index == 2.0, 1.0, 0.0)


@routine
def _box_box(touches: int, mask: Mask, a: Record, b: Record, center_b: Vec, margin: Real) -> None:
    """The separating-axis test. It leans to faces, and to a's, so that the choice does not flicker."""
    offset = sub(center_b, a.center)
    gap_a, face_a = _best_face(a.axes, a.size, b.axes, b.size, offset)
    gap_b, face_b = _best_face(b.axes, b.size, a.axes, a.size, offset)
    mask &= most(gap_a, gap_b) < margin
    if not bits(mask):
        return
    gap, normal, edge_a, edge_b = splat(-APART), nothing(), splat(0.0), splat(0.0)
    for i in range(3):
        for j in range(3):
            axis = cross(a.axes[i], b.axes[j])
            size, along = dot(axis, axis), dot(axis, offset)
            inverse = 1.0 / math.sqrt(size)
            width = (abs(along) - _extent(a.axes, a.size, axis) - _extent(b.axes, b.size, axis)) * inverse
            wider = (size > 1e-6) & (width > gap)
            gap, normal = where(wider, width, gap), choose(wider, scale(axis, inverse * sign(along)), normal)
            edge_a, edge_b = where(wider, i, edge_a), where(wider, j, edge_b)
    lean = 2e-3 * least(thickness(a), thickness(b))
    mask &= gap < margin
    on_edges = mask & (gap > most(gap_a, gap_b) + 0.05 * abs(gap) + lean)
    on_faces, of_b = mask & ~on_edges, gap_b > gap_a + lean
    if bits(on_faces):
        _clip_faces(
            touches, on_faces, choose(of_b, center_b, a.center), choose_matrix(of_b, b.axes, a.axes),
            choose(of_b, b.size, a.size), choose(of_b, face_b, face_a), choose(of_b, a.center, center_b),
            choose_matrix(of_b, a.axes, b.axes), choose(of_b, a.size, b.size), where(of_b, -1.0, 1.0), margin,
        )  # fmt: skip
    if bits(on_edges):
        along_a, along_b = _one_hot(edge_a), _one_hot(edge_b)
        point, _ = _between_segments(
            _edge_middle(a.center, a.axes, a.size, along_a, normal), from_frame(a.axes, along_a), dot(a.size, along_a),
            _edge_middle(center_b, b.axes, b.size, along_b, scale(normal, -1.0)), from_frame(b.axes, along_b),
            dot(b.size, along_b),
        )  # fmt: skip
        _put(touches, 0, on_edges, normal, point, gap)


@inline
def thickness(shape: Record) -> Real:
    return least(least(shape.size[0], shape.size[1]), shape.size[2]) + shape.radius


@routine
def collide(touches: int, mask: Mask, a: Record, b: Record, shift: Vec, margin: Real) -> tuple[Vec, Real]:
    """The manifold of a, and b moved by `shift`. Returns its normal and its least gap."""
    for index in range(POINTS):
        _put(touches, index, mask, nothing(), (splat(APART), splat(APART), splat(APART)), splat(APART))
    box_a, box_b = first_int32(a.kind_word) == BOX, first_int32(b.kind_word) == BOX
    center_b = add(b.center, shift)
    if bits(mask & ~box_a & ~box_b):
        _round_round(touches, mask & ~box_a & ~box_b, a, b, center_b)
    if bits(mask & box_a & ~box_b):
        _box_round(touches, mask & box_a & ~box_b, a, a.center, b, center_b, 1.0)
    if bits(mask & ~box_a & box_b):
        _box_round(touches, mask & ~box_a & box_b, b, center_b, a, a.center, -1.0)
    if bits(mask & box_a & box_b):
        _box_box(touches, mask & box_a & box_b, a, b, center_b, margin)
    normal, gap = nothing(), splat(APART)
    for index in range(POINTS):
        touch = touch_at(touches, index)
        normal, gap = choose(touch.gap < gap, touch.normal, normal), least(touch.gap, gap)
    return normal, gap

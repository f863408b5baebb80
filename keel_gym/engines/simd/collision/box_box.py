"""Two boxes, in lanes: the separating-axis test, then one face clipped to the other or two edges that cross."""

import math

from keel_gym.compiled.jit import Record, inline, routine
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
    scale,
    sub,
    times,
    unit,
)
from keel_gym.engines.simd.collision.round_box import TINY, largest
from keel_gym.engines.simd.collision.rounds import between_segments
from keel_gym.engines.simd.collision.workspace import FAR, add_point, sinks_gently, work_at

CORNERS = 8  # of the overlap of two rectangles
_QUADRANTS = ((1.0, 1.0), (-1.0, 1.0), (-1.0, -1.0), (1.0, -1.0))


@inline
def _extent(axes: Basis, half: Vec, direction: Vec) -> Real:
    return dot(magnitudes(into_frame(axes, direction)), half)


@routine
def face_separations(box: Record, other: Record, offset: Vec) -> Vec:
    """Along each of one shape's axes, between the boxes that bound two shapes' cores."""
    axes, half = other.axes, other.half
    spans = _extent(axes, half, box.axes[0]), _extent(axes, half, box.axes[1]), _extent(axes, half, box.axes[2])
    return sub(sub(magnitudes(into_frame(box.axes, offset)), box.half), spans)


@routine
def _face_frame(mask: Mask, yes: Record, no: Record, face: Vec) -> tuple[Basis, Vec]:
    """One of two boxes' axes and half-extents, turned round so that the chosen face's come last."""
    axes = (
        choose(mask, yes.axes[0], no.axes[0]),
        choose(mask, yes.axes[1], no.axes[1]),
        choose(mask, yes.axes[2], no.axes[2]),
    )
    half, first, second = choose(mask, yes.size, no.size), (face[2], face[0], face[1]), (face[1], face[2], face[0])
    frame = from_frame(axes, first), from_frame(axes, second), from_frame(axes, face)
    return frame, (dot(half, first), dot(half, second), dot(half, face))


@inline
def _clip(start: Real, step: Real, half: Real, first: Real, last: Real) -> tuple[Real, Real]:
    """Narrow [first, last] to where |start + t * step| <= half."""
    inverse = 1.0 / where(abs(step) < TINY, TINY, step)
    enters, leaves = (-half - start) * inverse, (half - start) * inverse
    return most(first, least(enters, leaves)), least(last, most(enters, leaves))


@inline
def _keep_outermost(work: Record, valid: Mask, point: Vec, s: Real, t: Real) -> None:
    """Keep the farthest point toward each of four corners, so that its place names it, and then the deepest."""
    scores = s + 0.9 * t, t - 0.9 * s, -s - 0.9 * t, 0.9 * s - t, -point[2]
    for index in range(5):
        corner = work.corners[index]
        better = valid & (scores[index] > corner.score)
        corner.point, corner.score = choose(better, point, corner.point), where(better, scores[index], corner.score)


@inline
def _keep_if_new(work: Record, valid: Mask, point: Vec, tolerance: Real) -> None:
    for index in range(CORNERS):
        corner = work.corners[index]
        free = valid & (corner.score == -FAR)
        corner.point, corner.score = choose(free, point, corner.point), where(free, 0.0, corner.score)
        valid &= abs(corner.point[0] - point[0]) + abs(corner.point[1] - point[1]) > tolerance
        if not bits(valid):
            break


@inline
def _plain_corners(work: Record, mask: Mask, half: Vec, middle: Vec, u: Vec, v: Vec) -> Mask:
    """Fill `work.corners` in the lanes where one face holds the other, or their edges run alike. Returns those."""
    inverse = 1.0 / (u[0] * v[1] - u[1] * v[0])
    s, t = (v[1] * inverse, -v[0] * inverse), (-u[1] * inverse, u[0] * inverse)  # by x and y
    reach_x, reach_y = abs(u[0]) + abs(v[0]), abs(u[1]) + abs(v[1])
    held = (abs(middle[0]) + reach_x < half[0]) & (abs(middle[1]) + reach_y < half[1])
    square = least(abs(u[0]) + abs(v[1]), abs(u[1]) + abs(v[0])) < work.slop
    held |= square & (abs(middle[0]) - reach_x < half[0]) & (abs(middle[1]) - reach_y < half[1])
    holds = abs(s[0] * middle[0] + s[1] * middle[1]) + abs(s[0]) * half[0] + abs(s[1]) * half[1] < 1.0
    holds &= abs(t[0] * middle[0] + t[1] * middle[1]) + abs(t[0]) * half[0] + abs(t[1]) * half[1] < 1.0
    plain, slope_x, slope_y = mask & (held | holds), u[2] * s[0] + v[2] * t[0], u[2] * s[1] + v[2] * t[1]
    for index in range(4):
        along_u, along_v = _QUADRANTS[index]
        x = where(held, clamp(middle[0] + along_u * u[0] + along_v * v[0], -half[0], half[0]), along_u * half[0])
        y = where(held, clamp(middle[1] + along_u * u[1] + along_v * v[1], -half[1], half[1]), along_v * half[1])
        corner = work.corners[index]
        corner.point = x, y, middle[2] + slope_x * (x - middle[0]) + slope_y * (y - middle[1])
        corner.score = where(plain, 0.0, -FAR)
    return plain


@inline
def _clipped_corners(work: Record, mask: Mask, half: Vec, middle: Vec, u: Vec, v: Vec, smaller: Mask) -> None:
    """Fill `work.corners` in any other lanes. The soft law keeps every corner, and the rigid law at most five."""
    inverse, per_x, per_y = 1.0 / (u[0] * v[1] - u[1] * v[0]), 1.0 / half[0], 1.0 / half[1]
    first = last = splat(0.0)
    for candidate in range(12):
        x, y = _QUADRANTS[candidate >> 1 if candidate < 8 else candidate - 8]
        if candidate < 8:  # where one of the other face's edges enters or leaves the reference face
            along_s, along_t = -y - x, x - y
            if not candidate & 1:
                start, step = add_scaled(add_scaled(middle, u, x), v, y), add_scaled(scale(u, along_s), v, along_t)
                first, last = _clip(start[0], step[0], half[0] * (1.0 + 1e-12), splat(0.0), splat(1.0))
                first, last = _clip(start[1], step[1], half[1] * (1.0 + 1e-12), first, last)
            share = last if candidate & 1 else first
            s, t = x + along_s * share, y + along_t * share
            valid = mask & (first <= last) & (last < (1.0 if candidate & 1 else 2.0))
        else:  # one of the reference face's corners, if the other face covers it
            dx, dy = x * half[0] - middle[0], y * half[1] - middle[1]
            s, t = (dx * v[1] - dy * v[0]) * inverse, (dy * u[0] - dx * u[1]) * inverse
            valid = mask & (abs(s) <= 1.0) & (abs(t) <= 1.0)
        point = add_scaled(add_scaled(middle, u, s), v, t)
        valid &= point[2] <= work.margin
        if not bits(valid):
            continue
        if work.soft:
            _keep_if_new(work, valid, point, 1e-7 * (half[0] + half[1]))
        else:
            _keep_outermost(
                work, valid, point, where(smaller, s, point[0] * per_x), where(smaller, t, point[1] * per_y)
            )


@inline
def _face_points(work: Record, mask: Mask, of_b: Mask, face: Vec) -> None:
    """The corners of two faces' overlap. The reference face is b's in the lanes of `of_b`, and else a's.

    In its frame it is |x|, |y| <= half, and the other is middle + s u + t v for s and t in [-1, 1].
    """
    a, b, count = work.shapes[work.first], work.shapes[work.second], CORNERS if work.soft else 5
    center_b = add(b.center, work.shift)
    center, other_center = choose(of_b, center_b, a.center), choose(of_b, a.center, center_b)
    frame, half = _face_frame(of_b, b, a, face)
    normal = scale(frame[2], sign(dot(frame[2], sub(other_center, center))))
    frame, center = (frame[0], frame[1], normal), add_scaled(center, normal, half[2])
    facing = largest(magnitudes(choose(of_b, into_frame(a.axes, normal), into_frame(b.axes, normal))))
    other, extents = _face_frame(of_b, a, b, facing)
    other_center = add_scaled(other_center, other[2], -extents[2] * sign(dot(other[2], normal)))
    u, v = scale(into_frame(frame, other[0]), extents[0]), scale(into_frame(frame, other[1]), extents[1])
    middle = into_frame(frame, sub(other_center, center))
    clipped = mask & ~_plain_corners(work, mask, half, middle, u, v)
    if bits(clipped):
        for index in range(4, count):
            work.corners[index].score = splat(-FAR)
        _clipped_corners(work, clipped, half, middle, u, v, extents[0] * extents[1] < 1.05 * half[0] * half[1])
    for index in range(count if bits(clipped) else 4):
        x, y, separation = work.corners[index].point
        used = work.corners[index].score > -FAR
        for earlier in range(index if bits(clipped) and not work.soft else 0):
            twin = work.corners[earlier].point
            used &= ~clipped | (separation < twin[2] - work.slop if index == 4 else ~((twin[0] == x) & (twin[1] == y)))
        if bits(used):
            position = add(center, from_frame(frame, (x, y, 0.5 * separation)))
            add_point(work, index, used, position, work.direction, separation)


@inline
def _edge_middle(center: Vec, box: Record, along: Vec, direction: Vec) -> Vec:
    """The middle of the edge along axis `along` that lies farthest in `direction`."""
    x, y, z = into_frame(box.axes, direction)
    corner = times(box.size, (sign(x), sign(y), sign(z)))
    return add(center, from_frame(box.axes, sub(corner, times(corner, along))))


@inline
def _one_hot(index: Real) -> Vec:
    return where(index == 0.0, 1.0, 0.0), where(index == 1.0, 1.0, 0.0), where(index == 2.0, 1.0, 0.0)


@inline
def _best_edges(a: Record, b: Record, offset: Vec) -> tuple[Real, Vec, Real, Real]:
    """The widest separation along the cross product of an axis of each box: that, the direction, and the two axes."""
    apart, edge_a, edge_b = splat(-FAR), splat(0.0), splat(0.0)
    turn = into_frame(a.axes, b.axes[0]), into_frame(a.axes, b.axes[1]), into_frame(a.axes, b.axes[2])
    x, y, z = into_frame(a.axes, offset)
    for j in range(3):
        (p, q, r), after, before = magnitudes(turn[j]), magnitudes(turn[(j + 1) % 3]), magnitudes(turn[(j + 2) % 3])
        spans_b = add_scaled(scale(before, b.size[(j + 1) % 3]), after, b.size[(j + 2) % 3])
        spans_a = a.size[1] * r + a.size[2] * q, a.size[2] * p + a.size[0] * r, a.size[0] * q + a.size[1] * p
        widths = sub(sub(magnitudes(cross(turn[j], (x, y, z))), spans_a), spans_b)
        sizes = q * q + r * r, r * r + p * p, p * p + q * q
        for i in range(3):
            width = widths[i] / math.sqrt(sizes[i])
            wider = (sizes[i] > 1e-12) & (width > apart)
            apart, edge_a, edge_b = where(wider, width, apart), where(wider, i, edge_a), where(wider, j, edge_b)
    return (
        apart,
        unit(cross(from_frame(a.axes, _one_hot(edge_a)), from_frame(b.axes, _one_hot(edge_b)))),
        edge_a,
        edge_b,
    )


@routine
def _slides_past(work: Record, box: Record, separations: Vec) -> Mask:
    """Whether the boxes barely overlap across the normal, as where one slides onto a flush tile."""
    past, thickness = from_bits(0), work.materials[work.material].thickness
    for axis in range(3):
        level = (separations[axis] > -work.slop) & (abs(dot(box.axes[axis], work.direction)) < 0.5)
        if bits(level):
            past |= level & sinks_gently(dot(box.axes[axis], work.travel), thickness)
    return past


@Stage
def box_box(place: int) -> int:
    """The choice of axis leans to faces, and to the first box's, so that it does not flicker."""
    work = work_at(place)
    a, b, mask = work.shapes[work.first], work.shapes[work.second], from_bits(work.lanes)
    center_b = add(b.center, work.shift)
    offset = sub(center_b, a.center)
    faces_a, faces_b = face_separations(a, b, offset), face_separations(b, a, offset)
    face_a, face_b = largest(faces_a), largest(faces_b)
    apart_a, apart_b = dot(face_a, faces_a), dot(face_b, faces_b)
    mask &= most(apart_a, apart_b) <= work.margin
    work.distance = splat(0.0)
    if not bits(mask):
        return 0
    lean = 0.1 * work.slop
    of_b = apart_b > apart_a + lean
    normal, by_faces = choose(of_b, from_frame(b.axes, face_b), from_frame(a.axes, face_a)), most(apart_a, apart_b)
    x, y, z = magnitudes(choose(of_b, into_frame(a.axes, normal), into_frame(b.axes, normal)))
    skew = mask if work.soft else mask & (most(most(x, y), z) < 0.9999)  # between level faces, clipping does it all
    apart, across, edge_a, edge_b, on_edges = splat(-FAR), nothing(), splat(0.0), splat(0.0), from_bits(0)
    if bits(skew):
        apart, across, edge_a, edge_b = _best_edges(a, b, offset)
        bias = where(abs(dot(across, normal)) > 0.99, 0.05 * abs(by_faces), 1e-6 * abs(apart))
        mask &= ~skew | (apart <= work.margin)
        on_edges = mask & skew & (apart > by_faces + bias + lean + 1e-15)
    normal = choose(on_edges, across, normal)
    work.direction = normal = scale(normal, sign(dot(normal, offset)))
    work.distance = where(mask, where(on_edges, apart, where(of_b, apart_b, apart_a)), 0.0)
    if not work.soft:
        mask &= ~(_slides_past(work, a, faces_a) | _slides_past(work, b, faces_b))
    if bits(mask & ~on_edges):
        _face_points(work, mask & ~on_edges, of_b, choose(of_b, face_b, face_a))
    if bits(mask & on_edges):
        along_a, along_b = _one_hot(edge_a), _one_hot(edge_b)
        on_a, on_b = between_segments(
            _edge_middle(a.center, a, along_a, normal), from_frame(a.axes, along_a), dot(a.size, along_a),
            _edge_middle(center_b, b, along_b, scale(normal, -1.0)), from_frame(b.axes, along_b), dot(b.size, along_b),
        )  # fmt: skip
        add_point(work, CORNERS, mask & on_edges, scale(add(on_a, on_b), 0.5), normal, apart)
    return 0

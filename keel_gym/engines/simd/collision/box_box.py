"""Two boxes, in lanes: the separating-axis test, then one face clipped to the other or two edges that cross."""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import Mask, bits, choose, from_bits, least, magnitudes, most, nothing, sign, splat, where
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
)
from keel_gym.engines.simd.collision.round_box import TINY, largest
from keel_gym.engines.simd.collision.rounds import between_segments
from keel_gym.engines.simd.collision.workspace import FAR, add_point, work_at

CORNERS = 8  # of the overlap of two rectangles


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
def _overlap_corners(work: Record, mask: Mask, half: Vec, middle: Vec, u: Vec, v: Vec, smaller: Mask) -> None:
    """Fill `work.corners` from the overlap of |x|, |y| <= half with middle + s u + t v, for s and t in [-1, 1].

    The last coordinate is the separation. The soft law keeps every corner, and the rigid law at most five.
    """
    inverse, per_x, per_y = 1.0 / (u[0] * v[1] - u[1] * v[0]), 1.0 / half[0], 1.0 / half[1]
    whole = (
        mask & (abs(middle[0]) + abs(u[0]) + abs(v[0]) < half[0]) & (abs(middle[1]) + abs(u[1]) + abs(v[1]) < half[1])
    )
    clipped = mask & ~whole
    for candidate in range(12 if bits(clipped) else 4):
        corner = candidate & 3
        x, y = (1.0 if corner == 1 or corner == 2 else -1.0), (1.0 if corner >= 2 else -1.0)
        s, t, valid = splat(x), splat(y), whole if candidate < 4 else from_bits(0)
        if candidate >= 8:  # one of the reference face's corners, if the other face covers it
            dx, dy = x * half[0] - middle[0], y * half[1] - middle[1]
            s, t = (dx * v[1] - dy * v[0]) * inverse, (dy * u[0] - dx * u[1]) * inverse
            valid = clipped & (abs(s) <= 1.0) & (abs(t) <= 1.0)
        elif bits(clipped):  # where one of the other face's edges enters or leaves the reference face
            along_s, along_t = -y - x, x - y
            start, step = add_scaled(add_scaled(middle, u, x), v, y), add_scaled(scale(u, along_s), v, along_t)
            first, last = _clip(start[0], step[0], half[0] * (1.0 + 1e-12), splat(0.0), splat(1.0))
            first, last = _clip(start[1], step[1], half[1] * (1.0 + 1e-12), first, last)
            share = where(clipped, first if candidate < 4 else last, 0.0)
            s, t = x + along_s * share, y + along_t * share
            valid |= clipped & (first <= last) & (last < (2.0 if candidate < 4 else 1.0))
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
    """The reference face is b's in the lanes of `of_b`, and else a's."""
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
    for index in range(count):
        work.corners[index].score = splat(-FAR)
    smaller = extents[0] * extents[1] < 1.05 * half[0] * half[1]
    _overlap_corners(work, mask, half, into_frame(frame, sub(other_center, center)), u, v, smaller)
    for index in range(count):
        x, y, separation = work.corners[index].point
        used = work.corners[index].score > -FAR
        for earlier in range(0 if work.soft else index):
            twin = work.corners[earlier].point
            used &= separation < twin[2] - work.slop if index == 4 else ~((twin[0] == x) & (twin[1] == y))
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


@routine
def _slides_past(work: Record, box: Record, separations: Vec) -> Mask:
    """Whether the boxes barely overlap across the normal, as where one slides onto a flush tile."""
    past, fast = from_bits(0), 0.25 * work.materials[work.material].thickness
    for axis in range(3):
        level = (separations[axis] > -work.slop) & (abs(dot(box.axes[axis], work.direction)) < 0.5)
        past |= level & (abs(dot(box.axes[axis], work.travel)) < fast)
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
    apart, across, edge_a, edge_b = splat(-FAR), nothing(), splat(0.0), splat(0.0)
    for i in range(3):
        for j in range(3):
            axis = cross(a.axes[i], b.axes[j])
            size = dot(axis, axis)
            width = (
                abs(dot(axis, offset)) - _extent(a.axes, a.size, axis) - _extent(b.axes, b.size, axis)
            ) / math.sqrt(size)
            wider = (size > 1e-12) & (width > apart)
            apart, across = where(wider, width, apart), choose(wider, axis, across)
            edge_a, edge_b = where(wider, i, edge_a), where(wider, j, edge_b)
    across = scale(across, 1.0 / math.sqrt(dot(across, across)))
    lean = 0.1 * work.slop
    of_b = apart_b > apart_a + lean
    normal, by_faces = choose(of_b, from_frame(b.axes, face_b), from_frame(a.axes, face_a)), most(apart_a, apart_b)
    bias = where(abs(dot(across, normal)) > 0.99, 0.05 * abs(by_faces), 1e-6 * abs(apart))
    mask &= apart <= work.margin
    on_edges = mask & (apart > by_faces + bias + lean + 1e-15)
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

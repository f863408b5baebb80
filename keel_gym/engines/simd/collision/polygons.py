"""The colliders of 2D, in lanes. All but a circle is a convex polygon with a radius; a segment has two edges."""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import (
    Mask,
    bits,
    from_bits,
    in_lane,
    least,
    most,
    splat,
    where,
    whole_number,
)
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Real
from keel_gym.engines import protocol
from keel_gym.engines.simd.collision.workspace import FAR, HULL, add_point, first_lane, sinks_gently, work_at

Pair = tuple[Real, Real]

_SQUARE = ((-1.0, -1.0), (1.0, -1.0), (1.0, 1.0), (-1.0, 1.0))


@inline
def _dot(a: Pair, b: Pair) -> Real:
    return a[0] * b[0] + a[1] * b[1]


@inline
def _add(a: Pair, b: Pair) -> Pair:
    return a[0] + b[0], a[1] + b[1]


@inline
def _sub(a: Pair, b: Pair) -> Pair:
    return a[0] - b[0], a[1] - b[1]


@inline
def _add_scaled(a: Pair, b: Pair, factor: Real) -> Pair:
    return a[0] + b[0] * factor, a[1] + b[1] * factor


@inline
def _choose(mask: Mask, yes: Pair, no: Pair) -> Pair:
    return where(mask, yes[0], no[0]), where(mask, yes[1], no[1])


@inline
def _along(normal: Pair) -> Pair:
    """The direction of the edge that has this normal."""
    return -normal[1], normal[0]


@inline
def _into(axis: Pair, v: Pair) -> Pair:
    """A vector in the frame whose X is `axis`."""
    return _dot(axis, v), _dot(_along(axis), v)


@inline
def _out_of(axis: Pair, v: Pair) -> Pair:
    return axis[0] * v[0] - axis[1] * v[1], axis[1] * v[0] + axis[0] * v[1]


@inline
def _corner(work: Record, kind: int, mesh: Record, index: int) -> Pair:
    if kind == protocol.MESH:
        return work.polygon_corners[mesh.first_point + index][:2]
    return _SQUARE[index]


@Stage
def read_outlines(place: int) -> int:
    """Give each polygon its edges. A lane with fewer than its neighbours repeats its last."""
    work, used = work_at(place), 0
    for index in range(work.active_count):
        shape = work.shapes[work.active[index]]
        kinds, meshes = whole_number(shape.kind), whole_number(shape.mesh)
        edges, lanes, shape.first_edge, shape.edge_count = work.edges + used, bits(shape.form == HULL), used, 0
        while lanes:
            kind, mesh = int(in_lane(kinds, first_lane(lanes))), int(in_lane(meshes, first_lane(lanes)))
            alike = (kinds == kind) & (meshes == mesh)
            count = work.meshes[mesh].points if kind == protocol.MESH else 4 if kind == protocol.BOX else 2
            for number in range(max(count, shape.edge_count)):
                edge, corner = edges[number], min(number, count - 1)
                kept = edge if number < shape.edge_count else edges[max(number - 1, 0)]
                edge.start = _choose(alike, _corner(work, kind, work.meshes[mesh], corner), kept.start)
                edge.end = _choose(alike, _corner(work, kind, work.meshes[mesh], (corner + 1) % count), kept.end)
            shape.edge_count, lanes = max(count, shape.edge_count), lanes & ~bits(alike)
        x, y, _ = shape.size
        for number in range(shape.edge_count):
            edge = edges[number]
            edge.start, edge.end = (edge.start[0] * x, edge.start[1] * y), (edge.end[0] * x, edge.end[1] * y)
            along = _sub(edge.end, edge.start)
            inverse = 1.0 / math.sqrt(_dot(along, along))
            edge.normal = along[1] * inverse, -along[0] * inverse
        used += shape.edge_count
    return 0


@inline
def _skims(work: Record, travel: Pair, face: Pair, aside: Real, clearance: Real) -> Mask:
    """Whether a shape comes in over a face's end, level with it, as it does from a flush neighbour."""
    inward = where(aside > 0.0, -1.0, 1.0) * _dot(travel, _along(face))
    sinking, thickness = _dot(travel, face), work.materials[work.material].thickness
    return (abs(clearance) < work.slop) & (inward > 2.0 * abs(sinking)) & sinks_gently(sinking, thickness)


@Stage
def circle_polygon(place: int) -> int:
    """The nearest point of the edge that the centre is farthest outside."""
    work = work_at(place)
    circle, polygon = work.shapes[work.first], work.shapes[work.second]
    axis, edges = polygon.axes[0][:2], work.edges + polygon.first_edge
    center = _into(axis, _sub(_sub(circle.center[:2], work.shift[:2]), polygon.center[:2]))
    height, start, end, face = splat(-FAR), center, center, center
    for index in range(polygon.edge_count):
        edge = edges[index]
        above = _dot(edge.normal, _sub(center, edge.start))
        better = above > height
        height, face = most(above, height), _choose(better, edge.normal, face)
        start, end = _choose(better, edge.start, start), _choose(better, edge.end, end)
    radii = circle.radius + polygon.radius
    aside = least(_dot(_sub(center, start), _along(face)), 0.0) + most(_dot(_sub(center, end), _along(face)), 0.0)
    distance, normal, beyond = height, face, (abs(aside) > 0.0) & (height > -work.slop - 1e-9 * radii)
    if bits(beyond) & work.lanes:
        distance = where(beyond, math.sqrt(aside * aside + height * height), height)
        travel = _into(axis, (-work.travel[0], -work.travel[1]))
        beyond &= ~_skims(work, travel, face, aside, height - radii)
        normal = _choose(beyond, _out_of(face, (height / distance, aside / distance)), face)
    normal, separation = _out_of(axis, normal), distance - radii
    x, y = _add_scaled(circle.center[:2], normal, -circle.radius - 0.5 * separation)
    work.distance, work.direction = separation, (-normal[0], -normal[1], splat(0.0))
    add_point(work, 0, from_bits(work.lanes), (x, y, splat(0.0)), work.direction, separation)
    return 0


@routine
def _best_edge(edges: Record, count: int, others: Record, other_count: int, best: Record) -> None:
    """Give each edge its separation from the other polygon, and copy the one with the widest."""
    best.separation = splat(-FAR)
    for index in range(count):
        edge, lowest = edges[index], splat(FAR)
        for other in range(other_count):
            lowest = least(_dot(edge.normal, others[other].start), lowest)
        edge.separation = lowest - _dot(edge.normal, edge.start)
        _take(best, edge.separation > best.separation, edge, edge.separation)


@inline
def _take(best: Record, mask: Mask, edge: Record, separation: Real) -> None:
    best.start, best.end = _choose(mask, edge.start, best.start), _choose(mask, edge.end, best.end)
    best.normal, best.separation = _choose(mask, edge.normal, best.normal), where(mask, separation, best.separation)


@routine
def _take_facing(best: Record, mask: Mask, edges: Record, count: int, normal: Pair) -> None:
    for index in range(count if bits(mask) else 0):
        facing = -_dot(edges[index].normal, normal)
        _take(best, mask & (facing > best.separation), edges[index], facing)


@routine
def _slides_past(work: Record, edges: Record, count: int, normal: Pair, travel: Pair) -> Mask:
    """Whether the shapes barely overlap across the normal, as where one slides onto the next tile or link."""
    past, thickness = from_bits(0), work.materials[work.material].thickness
    level = work.shapes[work.first].radius + work.shapes[work.second].radius - work.slop
    for index in range(count):
        edge = edges[index]
        past |= (
            (edge.separation > level)
            & (abs(_dot(edge.normal, normal)) < 0.7)
            & sinks_gently(_dot(edge.normal, travel), thickness)
        )
    return past


@inline
def _nearest_corners(span: Real, p: Pair, q: Pair) -> tuple[Mask, Real, Pair]:
    """Whether the edge from 0 to (0, span) and that from p to q are nearest at a corner of each, and which."""
    found, best, base, tip = from_bits(0), splat(FAR), span, p
    for index in range(4):
        corner, other = (p, q) if index & 1 else (q, p)
        at = span if index & 2 else splat(0.0)
        arm = corner[0], corner[1] - at
        outside = (arm[1] > 0.0 if index & 2 else arm[1] < 0.0) & (_dot(arm, _sub(other, corner)) >= 0.0)
        better = outside & (_dot(arm, arm) < best)
        found, best = found | better, where(better, _dot(arm, arm), best)
        base, tip = where(better, at, base), _choose(better, corner, tip)
    return found, base, tip


@Stage
def polygon_polygon(place: int) -> int:
    """The separating-axis test picks a reference edge, and the other polygon's most opposed edge is clipped to it."""
    work = work_at(place)
    a, b, mask = work.shapes[work.first], work.shapes[work.second], from_bits(work.lanes)
    reference, incident, of_second, moved = (
        work.spare_edges[0],
        work.spare_edges[1],
        work.spare_edges[2],
        work.spare_edges + 3,
    )
    axis, own, radii = a.axes[0][:2], work.edges + a.first_edge, a.radius + b.radius
    turn, origin = _into(axis, b.axes[0][:2]), _into(axis, _sub(_add(b.center[:2], work.shift[:2]), a.center[:2]))
    for index in range(b.edge_count):  # into a's frame
        edge, target = work.edges[b.first_edge + index], moved[index]
        target.start, target.end = _add(origin, _out_of(turn, edge.start)), _add(origin, _out_of(turn, edge.end))
        target.normal = _out_of(turn, edge.normal)
    work.distance = splat(0.0)
    _best_edge(own, a.edge_count, moved, b.edge_count, reference)
    mask &= reference.separation - radii <= work.margin
    if not bits(mask):
        return 0
    _best_edge(moved, b.edge_count, own, a.edge_count, of_second)
    mask &= of_second.separation - radii <= work.margin
    if not bits(mask):
        return 0
    flipped = of_second.separation > reference.separation + 0.1 * work.slop  # the lean keeps it from flickering
    _take(reference, flipped, of_second, of_second.separation)
    face, incident.separation = reference.normal, splat(-FAR)
    _take_facing(incident, mask & flipped, own, a.edge_count, face)
    _take_facing(incident, mask & ~flipped, moved, b.edge_count, face)

    # From here on, points are (height over the reference edge, distance along it).
    span = _dot(_sub(reference.end, reference.start), _along(face))
    p, q = _into(face, _sub(incident.end, reference.start)), _into(face, _sub(incident.start, reference.start))
    slope = (q[0] - p[0]) / most(q[1] - p[1], 1e-12 * span)
    low, high = most(p[1], 0.0), least(q[1], span)
    ends = (
        (where(p[1] < 0.0, p[0] - slope * p[1], p[0]), low),
        (where(q[1] > span, q[0] - slope * (q[1] - span), q[0]), high),
    )
    sense, distance, normal = where(flipped, -1.0, 1.0), reference.separation, (splat(1.0), splat(0.0))
    travel = _into(axis, (sense * work.travel[0], sense * work.travel[1]))
    cornered = (
        mask & (distance > -1e-9 * span) & ((low > high) | (least(ends[0][0], ends[1][0]) > distance + 0.1 * work.slop))
    )
    wanted, tip = mask & (low <= high), p
    if bits(cornered):
        found, base, tip = _nearest_corners(span, p, q)
        cornered &= found
        arm = tip[0], tip[1] - base
        apart = math.sqrt(_dot(arm, arm))
        mask &= ~(cornered & _skims(work, travel, face, arm[1], distance - radii))
        distance, normal = where(cornered, apart, distance), _choose(cornered, (arm[0] / apart, arm[1] / apart), normal)
    astray = (distance < 0.0) & ~wanted & ~cornered  # the lean may pick an edge that the deepest corner is just past
    cornered, tip = cornered | astray, _choose(astray, _choose(p[0] < q[0], p, q), tip)
    outward = _out_of(face, normal)
    x, y = _out_of(axis, outward)
    work.distance, work.direction = where(mask, distance - radii, 0.0), (sense * x, sense * y, splat(0.0))
    mask &= ~(
        _slides_past(work, own, a.edge_count, outward, travel)
        | _slides_past(work, moved, b.edge_count, outward, travel)
    )
    for feature in range(2):  # in the same order whichever edge is the reference
        point = _choose(cornered, tip, _choose(flipped, ends[1 - feature], ends[feature]))
        separation = where(cornered, distance, point[0]) - radii
        point = _add_scaled(point, normal, -where(flipped, a.radius, b.radius) - 0.5 * separation)
        x, y = _add(a.center[:2], _out_of(axis, _add(reference.start, _out_of(face, point))))
        used = mask & (wanted & ~cornered if feature else wanted | cornered)
        add_point(work, feature, used, (x, y, splat(0.0)), work.direction, separation)
    return 0

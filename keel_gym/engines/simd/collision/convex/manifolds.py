"""From two convex shapes' nearest points to all their touches: one's face or edge, clipped to the other's face."""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import ZERO, Vec, add_scaled, cross, dot, from_frame, length, scale, sub, unit
from keel_gym.engines.simd.collision.convex.space import add_touch, space_at
from keel_gym.engines.simd.collision.convex.supports import feature
from keel_gym.engines.simd.collision.workspace import CAPSULE, CYLINDER, FAR, SPHERE, SURFACE

# MuJoCo's bounds, both about five degrees: on the cosine between two faces, and the sine of an edge over a face.
_FACING, _LEVEL = 0.996, 0.0888
_CLEARLY = 1.001  # a point must be this much better to displace an earlier one, so that ties do not flicker


@routine
def _clip(space: Record, sides: int, normal: Vec, count: int) -> int:
    """Sutherland-Hodgman: keep of `incident` what lies over the `reference` face. It may be an edge or a point."""
    corners, spare, middle = space.incident, space.spare, ZERO
    for side in range(sides):
        middle = add_scaled(middle, space.reference[side], 1.0 / sides)
    for side in range(sides):
        start = space.reference[side]
        outward = unit(cross(sub(space.reference[(side + 1) % sides], start), normal))
        outward = scale(outward, -1.0) if dot(outward, sub(middle, start)) > 0.0 else outward
        bound, kept = dot(outward, start) + 1e-9 * space.thickness, 0
        for index in range(count):
            point, following = corners[index], corners[index + 1 if index + 1 < count else 0]
            here, there = dot(outward, point) - bound, dot(outward, following) - bound
            if here <= 0.0:
                spare[kept], kept = point, kept + 1
            if here * there < 0.0 and (count > 2 or index == 0) and kept <= count:
                spare[kept], kept = add_scaled(point, sub(following, point), here / (here - there)), kept + 1
        count = min(kept, count + 1)
        for index in range(count):
            corners[index] = spare[index]
    return count


@routine
def touch_face(space: Record, sides: int, outward: Vec, count: int, of_a: bool) -> float:
    """Add the touches of `incident` on `reference`, which is a's face or else b's. Returns their least separation."""
    radius, least = space.b.radius if of_a else space.a.radius, FAR
    for index in range(_clip(space, sides, outward, count)):
        point = space.incident[index]
        separation = dot(sub(point, space.reference[0]), outward) - radius
        if separation <= space.margin:
            position = add_scaled(point, outward, -radius - 0.5 * separation)
            add_touch(space, position, outward if of_a else scale(outward, -1.0), separation)
            least = min(least, separation)
    return least


@routine
def _swap(space: Record, i: int, j: int) -> None:
    p, q = space.touches[i], space.touches[j]
    p.position, q.position, p.normal, q.normal = q.position, p.position, q.normal, p.normal
    p.separation, q.separation = q.separation, p.separation


@routine
def gather_like(space: Record, start: int, end: int) -> int:
    """Bring the deepest touch to `start`, and after it those with much the same normal. Returns where they end."""
    for index in range(start + 1, end):
        if space.touches[index].separation < space.touches[start].separation:
            _swap(space, start, index)
    normal, kept = space.touches[start].normal, start + 1
    for index in range(start + 1, end):
        if dot(space.touches[index].normal, normal) > 0.999:
            _swap(space, kept, index)
            kept += 1
    return kept


@inline
def _area(space: Record, i: int, j: int, point: Vec, normal: Vec) -> float:
    origin = space.touches[i].position
    return dot(cross(sub(space.touches[j].position, origin), sub(point, origin)), normal)


@routine
def thin_out(space: Record, start: int, end: int) -> int:
    """Bring forward four touches of a patch that span much of it, and return where they end.

    Under the soft law the first is the deepest. Under the rigid law it is the farthest along a direction fixed in b,
    so that each keeps its place from step to step, and the deepest comes last if it is not among the four.
    """
    if end - start <= (4 if space.soft else 1):
        return end
    touches, normal, kept, tiny = space.touches, space.touches[start].normal, start, 1e-3 * space.thickness
    lead = (0.8, 0.5, 0.33) if space.b.form <= CAPSULE else from_frame(space.b.axes, (0.8, 0.5, 0.33))
    for rank in range(4 if space.soft else 5):
        best, score = -1, (-FAR, tiny, tiny * tiny, tiny * tiny, 0.0)[rank]
        if rank == 4:
            score = -touches[start].separation
            for index in range(start, kept):
                score = max(score, -touches[index].separation)
            score += tiny
        for index in range(kept, end):
            point, value = touches[index].position, -touches[index].separation
            if rank == 0 and not space.soft:
                value = dot(point, lead)
            elif rank == 1:
                value = length(cross(sub(point, touches[start].position), normal))
            elif rank == 2 and kept == start + 2:
                value = _area(space, start, start + 1, point, normal)
                value = max(value, -0.9 * value)
            elif rank == 3 and kept == start + 3:
                turn = 1.0 if _area(space, start, start + 1, touches[start + 2].position, normal) < 0.0 else -1.0
                value = 0.0
                for side in range(3):
                    value = max(value, turn * _area(space, start + side, start + (side + 1) % 3, point, normal))
            elif 1 < rank < 4:
                break
            if value > (score * _CLEARLY if 0 < rank < 4 else score):
                best, score = index, value
        if best >= 0:
            _swap(space, kept, best)
            kept += 1
    return kept


@inline
def _level_edge(corners: Record, count: int, outward: Vec) -> int:
    """Cut a face down to an edge from its lowest corner that lies level over another face. Returns 2, or 0."""
    lowest = 0
    for index in range(1, count):
        if dot(corners[index], outward) < dot(corners[lowest], outward):
            lowest = index
    origin, before, after = corners[lowest], corners[(lowest + count - 1) % count], corners[(lowest + 1) % count]
    slopes = dot(unit(sub(before, origin)), outward), dot(unit(sub(after, origin)), outward)
    corners[0], corners[1] = origin, before if slopes[0] < slopes[1] else after
    return 2 if min(slopes) < _LEVEL else 0


@inline
def _touch_alongside(space: Record) -> float:
    """Two edges that lie side by side touch at both ends of their shared stretch."""
    p, q, r, s, least = space.reference[0], space.reference[1], space.incident[0], space.incident[1], FAR
    along = unit(sub(q, p))
    begin, finish = dot(sub(r, p), along), dot(sub(s, p), along)
    low, high = max(min(begin, finish), 0.0), min(max(begin, finish), length(sub(q, p)))
    for end in range(2 if low < high and abs(finish - begin) > _FACING * length(sub(s, r)) else 0):
        place = high if end else low
        on_a, on_b = add_scaled(p, along, place), add_scaled(r, sub(s, r), (place - begin) / (finish - begin))
        separation = dot(sub(on_b, on_a), space.normal) - space.a.radius - space.b.radius
        if separation <= space.margin:
            add_touch(
                space, add_scaled(on_a, space.normal, space.a.radius + 0.5 * separation), space.normal, separation
            )
            least = min(least, separation)
    return least


@routine
def touch_nearest(space: Record) -> None:
    separation = space.distance - space.a.radius - space.b.radius
    add_touch(space, add_scaled(space.on_a, space.normal, space.a.radius + 0.5 * separation), space.normal, separation)


@Stage
def add_manifold(place: int) -> int:
    """Add the touches about the nearest points, which are within the margin."""
    space = space_at(place)
    a, b, normal, start, least = space.a, space.b, space.normal, space.touch_count, FAR
    if a.form != SPHERE and b.form != SPHERE and space.several:
        count_a, face_a = feature(space, a, normal, space.reference)
        count_b, face_b = feature(space, b, scale(normal, -1.0), space.incident)
        fit_a, fit_b = dot(face_a, normal) if count_a > 2 else 0.0, -dot(face_b, normal) if count_b > 2 else 0.0
        facing = min(count_a, count_b) > 2 and -dot(face_a, face_b) > _FACING
        if max(fit_a, fit_b) > _FACING:
            of_a = fit_a > fit_b - 1e-5 or (space.soft and facing)
            sides, outward = feature(space, a if of_a else b, face_a if of_a else face_b, space.reference)
            count, _ = feature(space, b if of_a else a, scale(outward, -1.0), space.incident)
            if space.soft and not facing and count > 1:
                rim = count > 2 and (b if of_a else a).form == CYLINDER
                count = 0 if rim else _level_edge(space.incident, count, outward)
            least = touch_face(space, sides, outward, count, of_a)
            for index in range(start, space.touch_count if space.soft and facing else start):
                touch = space.touches[index]  # MuJoCo measures from a's face, but along b's normal
                on_a = add_scaled(touch.position, outward, -0.5 * touch.separation)
                touch.normal, touch.separation = scale(face_b, -1.0), -touch.separation * dot(outward, face_b)
                touch.position = add_scaled(on_a, touch.normal, 0.5 * touch.separation)
        elif count_a == 2 and count_b == 2 and not space.soft:
            least = _touch_alongside(space)
    if space.soft or a.form > SURFACE:  # the rigid law thins out those of all triangles together
        space.touch_count = thin_out(space, start, space.touch_count)
    missed = least - (space.distance - a.radius - b.radius) > 1e-3 * space.thickness
    if least == FAR or (missed and not space.soft):
        touch_nearest(space)
    return 0

"""The signed distance between two convex cores, from the point of their Minkowski difference b - a nearest zero.

Apart, the Gilbert-Johnson-Keerthi algorithm (GJK) finds it by moving a simplex of support points toward zero.
Overlapping, the expanding polytope algorithm (EPA) grows that simplex until its nearest facet is on the boundary.
"""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import tangents
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Vec, add_scaled, cross, dot, length, scale, sub, unit
from keel_gym.engines.simd.collision.convex.space import MOST_FACETS, MOST_SUPPORTS, space_at
from keel_gym.engines.simd.collision.convex.supports import support
from keel_gym.engines.simd.collision.workspace import FAR

_TOLERANCE = 1e-7  # these are shares of the pair's thickness
_NOISE = 1e-10
_GJK_STEPS = 64


@routine
def nearest_weights(a: Vec, b: Vec, c: Vec) -> Vec:
    """The barycentric coordinates of a triangle's point nearest zero, by its Voronoi regions."""
    ab, ac = sub(b, a), sub(c, a)
    a_b, a_c = -dot(ab, a), -dot(ac, a)
    if a_b <= 0.0 and a_c <= 0.0:
        return 1.0, 0.0, 0.0
    b_b, b_c = -dot(ab, b), -dot(ac, b)
    if b_b >= 0.0 and b_c <= b_b:
        return 0.0, 1.0, 0.0
    c_b, c_c = -dot(ab, c), -dot(ac, c)
    if c_c >= 0.0 and c_b <= c_c:
        return 0.0, 0.0, 1.0
    normal = cross(ab, ac)
    u, v, w = dot(normal, cross(b, sub(c, b))), dot(normal, cross(ac, a)), dot(normal, cross(a, ab))
    if w <= 0.0 and a_b >= 0.0 and b_b <= 0.0 and a_b > b_b:
        share = a_b / (a_b - b_b)
        return 1.0 - share, share, 0.0
    if v <= 0.0 and a_c >= 0.0 and c_c <= 0.0 and a_c > c_c:
        share = a_c / (a_c - c_c)
        return 1.0 - share, 0.0, share
    if u <= 0.0 and b_c >= b_b and c_b >= c_c and b_c - b_b > c_c - c_b:
        share = (b_c - b_b) / (b_c - b_b + c_b - c_c)
        return 0.0, 1.0 - share, share
    return scale((u, v, w), 1.0 / (u + v + w)) if u + v + w > 0.0 else (1.0, 0.0, 0.0)


@inline
def blend(a: Vec, b: Vec, c: Vec, weights: Vec) -> Vec:
    return add_scaled(add_scaled(scale(a, weights[0]), b, weights[1]), c, weights[2])


@routine
def _add_support(space: Record, index: int, direction: Vec) -> Vec:
    entry = space.supports[index]
    entry.on_a = support(space, space.a, scale(direction, -1.0))
    entry.point = sub(support(space, space.b, direction), entry.on_a)
    return entry.point


@routine
def _try_triangle(space: Record, i: int, j: int, k: int, best: float) -> tuple[float, Vec]:
    """The squared distance of three supports' triangle, and its weights. If under `best`, its points are taken."""
    p, q, r = space.supports[i], space.supports[j], space.supports[k]
    weights = nearest_weights(p.point, q.point, r.point)
    nearest = blend(p.point, q.point, r.point, weights)
    if min(weights) > 0.0:  # the plane gives the direction well however near zero it is
        normal = unit(cross(sub(q.point, p.point), sub(r.point, p.point)))
        nearest = scale(normal, dot(normal, p.point))
    if dot(nearest, nearest) < best:
        space.on_a, space.normal = blend(p.on_a, q.on_a, r.on_a, weights), nearest
    return dot(nearest, nearest), weights


@routine
def _shrink(space: Record, count: int) -> int:
    """Keep the supports of the simplex's point nearest zero, which goes in `space.normal`. Four enclose zero."""
    supports, last, best = space.supports, count - 1, FAR
    for face in range(3 if count == 4 else 1):
        i, j = face, (face + 1) % 3 if count > 2 else last
        if count == 4:
            apex = supports[last].point
            normal = cross(sub(supports[i].point, apex), sub(supports[j].point, apex))
            if dot(normal, apex) * dot(normal, sub(supports[3 - i - j].point, apex)) < 0.0:
                continue
        square, weights = _try_triangle(space, i, j, last, best)
        if square < best:
            best = square
            for index in range(count):
                supports[index].weight = weights[0] * (index == i) + weights[1] * (index == j)
            supports[last].weight += weights[2]
    if best == FAR:
        return 4
    kept = 0
    for index in range(count):
        if supports[index].weight > 0.0:
            supports[kept].point, supports[kept].on_a = supports[index].point, supports[index].on_a
            kept += 1
    return kept


@routine
def _fill_simplex(space: Record, count: int) -> bool:
    """Grow a simplex that touches zero into a tetrahedron. If the difference is flat, leave a normal and say no."""
    supports = space.supports
    while count < 4:
        origin, across = supports[0].point, (0.0, 1.0, 0.0)
        if count == 2:
            across = unit(sub(supports[1].point, origin))
        elif count == 3:
            across = unit(cross(sub(supports[1].point, origin), sub(supports[2].point, origin)))
        u, v = tangents(across)
        directions, best, reach = (across, u, v), across, -1.0
        for index in range(2 if count == 2 else 0, 2 if count == 3 else 6):
            direction = scale(directions[index >> 1], 1.0 - 2 * (index & 1))
            height = dot(sub(_add_support(space, count, direction), origin), direction)
            if height > reach:
                best, reach = direction, height
        if not reach > _NOISE * space.thickness:
            space.normal = best
            return False
        _add_support(space, count, best)
        count += 1
    return True


@routine
def _set_facet(space: Record, index: int, i: int, j: int, k: int) -> None:
    facet, origin = space.facets[index], space.supports[i].point
    normal = cross(sub(space.supports[j].point, origin), sub(space.supports[k].point, origin))
    facet.first, facet.second, facet.third, facet.normal = i, j, k, unit(normal)
    facet.distance = dot(facet.normal, origin) if length(normal) > 0.0 else FAR


@routine
def _cut_away(space: Record, facets: int, apex: int) -> int:
    """Replace the facets that a new support sees with a cone from their horizon. Returns the new count."""
    horizon, edges, kept, point = space.horizon, 0, 0, space.supports[apex].point
    for index in range(facets):
        facet = space.facets[index]
        corners = facet.first, facet.second, facet.third
        if dot(facet.normal, point) - facet.distance <= _NOISE * space.thickness:
            stays = space.facets[kept]
            stays.normal, stays.distance = facet.normal, facet.distance
            stays.first, stays.second, stays.third = corners
            kept += 1
            continue
        for side in range(3):
            start, end, twin = corners[side], corners[(side + 1) % 3], 0
            while twin < edges and horizon[twin] != end * MOST_SUPPORTS + start:
                twin += 1
            if twin == edges:
                horizon[edges], edges = start * MOST_SUPPORTS + end, edges + 1
            else:
                horizon[twin], edges = horizon[edges - 1], edges - 1
    if kept + edges > MOST_FACETS:
        return 0
    for index in range(edges):
        _set_facet(space, kept + index, horizon[index] // MOST_SUPPORTS, horizon[index] % MOST_SUPPORTS, apex)
    return kept + edges


@routine
def _expand(space: Record) -> float:
    """EPA, from a tetrahedron about zero. Returns the depth."""
    supports, tolerance = space.supports, _TOLERANCE * space.thickness
    _set_facet(space, 0, 0, 1, 2)
    i, j = (1, 0) if dot(space.facets[0].normal, sub(supports[3].point, supports[0].point)) > 0.0 else (0, 1)
    for index, (p, q, r) in enumerate(((i, j, 2), (j, i, 3), (2, j, 3), (i, 2, 3))):
        _set_facet(space, index, p, q, r)
    facets, lower, depth, outward = 4, -FAR, FAR, (0.0, 1.0, 0.0)
    for apex in range(4, MOST_SUPPORTS):
        nearest = space.facets[0]
        for index in range(1, facets):
            if space.facets[index].distance < nearest.distance:
                nearest = space.facets[index]
        if not facets or nearest.distance < lower - tolerance:  # rounding has broken the polytope
            break
        lower, normal = nearest.distance, nearest.normal
        upper = dot(_add_support(space, apex, normal), normal)
        if upper < depth:
            depth, outward, best = upper, normal, FAR
            for index in range(facets):  # of facets in one plane, the nearest point is in only one
                facet = space.facets[index]
                if facet.distance <= lower + tolerance:
                    best = min(best, _try_triangle(space, facet.first, facet.second, facet.third, best)[0])
        if not depth - lower > tolerance:
            break
        facets = _cut_away(space, facets, apex)
    space.normal = scale(outward, -1.0)
    return depth


@Stage
def find_nearest(place: int) -> int:
    """Set the space's `distance`, `normal` and `on_a`. Beyond the margin, the first two are just a separating plane."""
    space = space_at(place)
    limit, tolerance = space.margin + space.a.radius + space.b.radius, _TOLERANCE * space.thickness
    direction = sub(space.b.center, space.a.center)
    direction = unit(direction) if dot(direction, direction) > 0.0 else (0.0, 1.0, 0.0)
    count, upper, lower, normal = 0, FAR, -FAR, direction
    for _ in range(_GJK_STEPS):
        apart = dot(_add_support(space, count, scale(direction, -1.0)), direction)
        if apart > lower:
            lower, normal = apart, direction
        if lower > max(limit, 0.0) or upper - lower <= tolerance:
            break
        count, before = _shrink(space, count + 1), upper
        upper = length(space.normal)
        if count == 4 or upper <= _NOISE * space.thickness or (upper >= before and lower < -tolerance):
            space.distance = -_expand(space) if _fill_simplex(space, count) else 0.0
            return 0
        if not upper < before:
            break
        direction = scale(space.normal, 1.0 / upper)
    space.distance, space.normal = lower, normal
    return 0

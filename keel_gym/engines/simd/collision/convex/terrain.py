"""A convex shape on a concave mesh or a height field, one triangle at a time.

A triangle on its own has edges that the surface does not: a shape sliding over flat ground would trip on each. So a
normal from an edge or a vertex stands only if no triangle that shares it rises along that normal. Otherwise the shape
touches just the triangle's face.
"""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import WIDTH, in_lane
from keel_gym.compiled.structs import Stage, address, run
from keel_gym.compiled.vectors import Vec, add, add_scaled, dot, length, over, scale, sub, times
from keel_gym.engines.simd.collision.convex.distance import blend, nearest_weights
from keel_gym.engines.simd.collision.convex.manifolds import gather_like, thin_out, touch_face, touch_nearest
from keel_gym.engines.simd.collision.convex.space import add_touch, enter_lane, leave_lane, space_at
from keel_gym.engines.simd.collision.convex.supports import feature, support, triangle_normal
from keel_gym.engines.simd.collision.narrow_phase import ADVANCES, ARRIVED
from keel_gym.engines.simd.collision.workspace import CAPSULE, HEIGHT_FIELD, MOST_POINTS, SKIN, SPHERE, work_at

_MOST_TOUCHES = MOST_POINTS // 2  # once thinned out
# MuJoCo keeps a hidden touch on a height field if it is this share as deep as under the triangle's whole plane.
FAINT = 0.14
LEAST_FIT = 0.1  # the cosine between its normal and the face's, below which it comes from a prism's wall


@inline
def _lowest(space: Record, axis: Vec) -> float:
    """Of b's core, along an axis."""
    return dot(space.b.center if space.b.form == SPHERE else support(space, space.b, scale(axis, -1.0)), axis)


@inline
def _span(space: Record, axis: Vec) -> tuple[float, float]:
    """All that b can reach along an axis."""
    travel = dot(space.travel, axis)
    padding = space.b.radius + max(space.margin - length(space.travel), 0.0)
    low, high = _lowest(space, axis), -_lowest(space, scale(axis, -1.0))
    return low + min(travel, 0.0) - padding, high + max(travel, 0.0) + padding


@inline
def _note_near(space: Record, p: Vec, q: Vec, r: Vec) -> None:
    if space.near_count < space.near_room:
        space.near[space.near_count] = p, q, r
    space.near_count += 1


@inline
def _search_tree(space: Record, mesh: Record, low: Vec, high: Vec) -> None:
    stretch, index = space.a.size, mesh.surface_root
    middle, half = over(scale(add(low, high), 0.5), stretch), over(scale(sub(high, low), 0.5), stretch)
    while index < space.nodes[mesh.surface_root].skip:
        node, inside = space.nodes[index], True
        for axis in range(3):
            inside &= node.low[axis] - abs(half[axis]) <= middle[axis] <= node.high[axis] + abs(half[axis])
        index = index + 1 if inside else node.skip
        for triangle in range(node.first, node.first + node.count * inside):
            p, q, r = space.triangles[triangle]
            _note_near(space, times(p, stretch), times(q, stretch), times(r, stretch))


@inline
def _cells(low: float, high: float, step: float, count: int) -> tuple[int, int]:
    first, last = low / step + 0.5 * count, high / step + 0.5 * count
    first, last = min(first, last), max(first, last)
    if not (last >= 0.0 and first <= count):
        return 0, 0
    return int(max(first, 0.0)), int(min(last + 1.0, count))


@inline
def _search_grid(space: Record, mesh: Record, low: Vec, high: Vec) -> None:
    """Rows run from +Z, and each cell is cut from its first corner to its last."""
    stretch, rows, columns = space.a.size, mesh.grid[0] - 1, mesh.grid[1] - 1
    step_x, step_z = 2.0 * mesh.extent[0] * stretch[0] / columns, -2.0 * mesh.extent[2] * stretch[2] / rows
    first_column, end_column = _cells(low[0], high[0], step_x, columns)
    first_row, end_row = _cells(low[2], high[2], step_z, rows)
    for row in range(first_row, end_row):
        heights = space.heights + (mesh.first_height + row * (columns + 1))
        z, next_z = (row - 0.5 * rows) * step_z, (row + 1 - 0.5 * rows) * step_z
        for column in range(first_column, end_column):
            x, next_x = (column - 0.5 * columns) * step_x, (column + 1 - 0.5 * columns) * step_x
            p, q = (x, heights[column] * stretch[1], z), (next_x, heights[column + 1] * stretch[1], z)
            r = next_x, heights[column + columns + 2] * stretch[1], next_z
            s = x, heights[column + columns + 1] * stretch[1], next_z
            if max(p[1], r[1], s[1]) >= low[1]:
                _note_near(space, p, r, s)
            if max(p[1], q[1], r[1]) >= low[1]:
                _note_near(space, p, q, r)
    space.a.size = 0.0, -mesh.depth * stretch[1], 0.0


@inline
def _weights_at(space: Record, point: Vec, rise: float) -> Vec:
    """The barycentric coordinates of the triangle's nearest point, with all heights multiplied by `rise`."""
    (p, q, r), flat = space.a.axes, (1.0, rise, 1.0)
    return nearest_weights(times(sub(p, point), flat), times(sub(q, point), flat), times(sub(r, point), flat))


@inline
def _is_exposed(space: Record, own: int, weights: Vec) -> bool:
    """Whether the nearest points' normal is one of the whole surface."""
    p, q, r = space.a.axes
    on_p, on_q, on_r = weights[0] > 1e-6, weights[1] > 1e-6, weights[2] > 1e-6
    if on_p and on_q and on_r:
        return True
    start, end = p if on_p else q if on_q else r, r if on_r else q if on_q else p
    for index in range(space.near_count):
        u, v, w = corners = space.near[index]
        if index != own and (start == u or start == v or start == w) and (end == u or end == v or end == w):
            for corner in corners:
                arm = sub(corner, start)
                rise = dot(arm, space.normal)
                if rise > 0.0 and rise * rise > 1e-8 * dot(arm, arm) and corner != end:
                    return False
    return True


@inline
def _find_nearest(space: Record, outward: Vec) -> Vec:
    """Returns the barycentric coordinates of the triangle's nearest point. A prism's wall counts as its top edge."""
    p, q, r = space.a.axes
    center = space.b.center
    if space.b.form == SPHERE and dot(sub(center, p), outward) > 1e-6 * space.thickness:
        weights = _weights_at(space, center, 1.0)
        space.on_a = blend(p, q, r, weights)
        space.distance = length(sub(center, space.on_a))
        space.normal = scale(sub(center, space.on_a), 1.0 / space.distance)
        return weights
    run(space.find_nearest, address(space))
    return _weights_at(space, space.on_a, 0.0 if space.a.form == HEIGHT_FIELD else 1.0)


@inline
def _facing_plane(space: Record) -> tuple[Vec, float]:
    """The triangle's normal, and b's separation from its plane. A mesh faces the side that b is more on."""
    normal, corner = triangle_normal(space.a.axes), space.a.axes[0]
    normal = scale(normal, -1.0) if normal[1] < 0.0 else normal
    height = _lowest(space, normal) - dot(corner, normal)
    if height < 0.0 and space.a.form != HEIGHT_FIELD:
        depth = _lowest(space, scale(normal, -1.0)) + dot(corner, normal)
        if depth > height:
            normal, height = scale(normal, -1.0), depth
    return normal, height - space.b.radius


@inline
def _touch_face_alone(space: Record, outward: Vec) -> None:
    """b's touches on a triangle whose nearest edge or vertex the surface hides."""
    b, start, separation = space.b, space.touch_count, space.distance - space.b.radius
    space.reference[0], space.reference[1], space.reference[2] = space.a.axes
    count, _ = feature(space, b, scale(outward, -1.0), space.incident)
    least = touch_face(space, 3, outward, count, True)
    if space.a.form != HEIGHT_FIELD and least < min(separation, 0.0) - 0.5 * space.thickness:
        space.touch_count = start  # it reaches round the triangle, not through it


@inline
def _touch_along_face_normal(space: Record, outward: Vec) -> None:
    """What MuJoCo makes of such a touch: it takes the face's normal, and stands if it is then over the face."""
    separation = space.distance - space.b.radius
    on_b, separation = add_scaled(space.on_a, space.normal, separation), separation * dot(space.normal, outward)
    position = add_scaled(on_b, outward, -0.5 * separation)
    if min(_weights_at(space, position, 1.0)) > 0.0:
        add_touch(space, position, outward, separation)


@inline
def _touch_triangle(space: Record, index: int) -> None:
    """Under the rigid law each triangle has its own time of impact, since b may rest on one as it flies at another."""
    a, b, center, start, time = space.a, space.b, space.b.center, space.touch_count, 0.0
    a.axes = p, q, r = space.near[index]
    a.center = scale(add(add(p, q), r), 1.0 / 3.0)
    outward, plane_separation = _facing_plane(space)
    if not plane_separation <= space.margin:
        return
    for advance in range(ADVANCES + 1):
        weights = _find_nearest(space, outward)
        separation, closing = space.distance - b.radius, -dot(space.travel, space.normal)
        if advance == ADVANCES or not ARRIVED * SKIN * space.thickness < separation < closing * (1.0 - time):
            break
        time += separation / closing
        b.center = add_scaled(center, space.travel, time)
    if separation <= space.margin and (time == 0.0 or closing > 0.0):  # else it has gone by
        as_mujoco = space.soft and a.form == HEIGHT_FIELD and dot(space.normal, outward) > LEAST_FIT
        on_peak = as_mujoco and b.form > CAPSULE and max(weights) > 1.0 - 1e-6  # MuJoCo lets a vertex bear any face
        if not (on_peak or _is_exposed(space, index, weights)):
            if not as_mujoco:
                _touch_face_alone(space, outward)
            elif separation - space.margin < FAINT * (plane_separation - space.margin):
                _touch_along_face_normal(space, outward)
        elif b.form == SPHERE:
            touch_nearest(space)
        else:
            run(space.add_manifold, address(space))
    for each in range(start, space.touch_count if time > 0.0 else start):
        touch = space.touches[each]
        ahead = max(-dot(space.travel, touch.normal), 0.0) * time
        touch.position = add_scaled(add_scaled(touch.position, space.travel, -time), touch.normal, -0.5 * ahead)
        touch.separation += ahead
    b.center = center


@routine
def _thin_out_patches(space: Record) -> None:
    """Keep a few touches for each normal, the deepest patch first."""
    start, total, space.touch_count = 0, space.touch_count, 0
    while start < total and space.touch_count < _MOST_TOUCHES:
        end = gather_like(space, start, total)
        for index in range(start, thin_out(space, start, end)):
            touch = space.touches[index]
            add_touch(space, touch.position, touch.normal, touch.separation)
        start = end


@inline
def _merge_twins(space: Record, start: int, tolerance: float) -> None:
    """Where a touch from `start` on is one that another triangle has given already, keep the deeper."""
    total, space.touch_count = space.touch_count, start
    for index in range(start, total):
        touch, fresh = space.touches[index], True
        for earlier in range(start):
            twin = space.touches[earlier]
            gap = sub(twin.position, touch.position)
            if fresh and dot(gap, gap) < tolerance * tolerance:
                fresh = False
                if touch.separation < twin.separation:
                    twin.position, twin.normal, twin.separation = touch.position, touch.normal, touch.separation
        if fresh:
            add_touch(space, touch.position, touch.normal, touch.separation)


@Stage
def terrain_convex(place: int) -> int:
    work = work_at(place)
    space = space_at(work.space)
    for lane in range(WIDTH):
        if not work.lanes >> lane & 1:
            continue
        if not enter_lane(work, lane):
            break
        mesh, space.near_count = work.meshes[space.a.mesh], 0
        x, y, z = _span(space, (1.0, 0.0, 0.0)), _span(space, (0.0, 1.0, 0.0)), _span(space, (0.0, 0.0, 1.0))
        if space.a.form == HEIGHT_FIELD:
            _search_grid(space, mesh, (x[0], y[0], z[0]), (x[1], y[1], z[1]))
        else:
            _search_tree(space, mesh, (x[0], y[0], z[0]), (x[1], y[1], z[1]))
        if space.near_count > space.near_room:
            work.count = work.capacity + 1
            break
        for index in range(space.near_count):
            before = space.touch_count
            _touch_triangle(space, index)
            if space.soft:
                _merge_twins(space, before, 1e-3 * (in_lane(work.shapes[work.second].swing, lane) + space.b.radius))
            if space.touch_count > space.touch_room:
                _thin_out_patches(space)
        if space.touch_count > (MOST_POINTS if space.soft and space.a.form == HEIGHT_FIELD else 1):
            _thin_out_patches(space)
        leave_lane(work, lane)
    return 0

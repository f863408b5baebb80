"""Colliders of two convex shapes that have no closed form, and of a plane and a hull."""

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import WIDTH, bits, most, splat, with_lane
from keel_gym.compiled.structs import Stage, run
from keel_gym.compiled.vectors import add, add_scaled, dot, from_frame, length, scale, sub
from keel_gym.engines.simd.collision.box_box import face_separations
from keel_gym.engines.simd.collision.convex.manifolds import thin_out, touch_face
from keel_gym.engines.simd.collision.convex.space import add_touch, enter_lane, leave_lane, space_at
from keel_gym.engines.simd.collision.convex.supports import feature, support
from keel_gym.engines.simd.collision.workspace import BOX, sinks_gently, with_vector, work_at

_UP = (0.0, 1.0, 0.0)


@Stage
def plane_hull(place: int) -> int:
    """The corners of the face that best faces the plane, among those at the hull's lowest vertex."""
    work = work_at(place)
    space = space_at(work.space)
    for lane in range(WIDTH):
        if not work.lanes >> lane & 1:
            continue
        if not enter_lane(work, lane):
            break
        lowest = support(space, space.b, (0.0, -1.0, 0.0))
        if not lowest[1] <= space.margin:
            continue
        count, _ = feature(space, space.b, (0.0, -1.0, 0.0), space.incident)
        missed = True  # the lowest vertex may lie inside a face that is not quite flat
        for index in range(count):
            x, y, z = space.incident[index]
            missed &= y > lowest[1] + 1e-9 * space.thickness
            if space.soft or y <= space.margin:
                add_touch(space, (x, 0.5 * y, z), _UP, y)
        if missed:
            add_touch(space, (lowest[0], 0.5 * lowest[1], lowest[2]), _UP, lowest[1])
        count, space.touch_count = thin_out(space, 0, space.touch_count), 0
        for index in range(count):  # MuJoCo picks four corners first, and only then asks which touch
            touch = space.touches[index]
            if touch.separation <= (min(space.margin, space.b.center[1]) if space.soft else space.margin):
                add_touch(space, touch.position, _UP, touch.separation)
        leave_lane(work, lane)
    return 0


@inline
def _slides_onto_a_box(space: Record) -> bool:
    """If one shape comes in level with a face of a box, as from a flush tile, let it touch that face alone."""
    for side in range(2):
        box, other, sense = (space.a, space.b, 1.0) if side else (space.b, space.a, -1.0)
        normal, travel = scale(space.normal, sense), scale(space.travel, sense)
        for axis in range(3 if box.form == BOX else 0):
            outward = scale(box.axes[axis], -1.0 if dot(box.axes[axis], sub(other.center, box.center)) < 0.0 else 1.0)
            fit, sinking = dot(normal, outward), abs(dot(travel, outward))
            aside = add_scaled(normal, outward, -fit)
            level = sinks_gently(sinking, space.thickness)
            level &= fit < 0.5 or -dot(travel, aside) > 2.0 * sinking * length(aside)
            if not level or length(aside) < 1e-6:
                continue
            lowest = support(space, other, scale(outward, -1.0))
            if abs(dot(sub(lowest, box.center), outward) - box.size[axis] - other.radius) < space.slop:
                if fit < 0.5:  # only their edges meet
                    return True
                sides, _ = feature(space, box, outward, space.reference)
                count, _ = feature(space, other, scale(outward, -1.0), space.incident)
                touch_face(space, sides, outward, count, side == 1)
                space.touch_count = thin_out(space, 0, space.touch_count)
                return True
    return False


@Stage
def convex_convex(place: int) -> int:
    work = work_at(place)
    space, lanes = space_at(work.space), work.lanes
    first, second = work.shapes[work.first], work.shapes[work.second]
    x, y, z = face_separations(second, first, sub(add(second.center, work.shift), first.center))
    lanes &= bits(most(most(x, y), z) - first.radius <= work.margin)
    work.distance = splat(0.0)
    for lane in range(WIDTH):
        if not lanes >> lane & 1:
            continue
        if not enter_lane(work, lane):
            break
        run(space.find_nearest, work.space)
        separation = space.distance - space.a.radius - space.b.radius
        if not separation <= space.margin:
            continue
        work.distance = with_lane(work.distance, lane, separation)
        work.direction = with_vector(work.direction, lane, from_frame(space.axes, space.normal))
        if space.soft or not _slides_onto_a_box(space):
            run(space.add_manifold, work.space)
        leave_lane(work, lane)
    return 0

"""One lane's pair of shapes in plain floats, the memory to collide them in, and the way back into lanes."""

import numpy as np

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import in_lane, whole_number, with_lane
from keel_gym.compiled.structs import Memory, Struct
from keel_gym.compiled.vectors import Basis, Vec, add, from_frame, into_frame, sub
from keel_gym.engines.protocol import BVH_NODE, Geometry
from keel_gym.engines.simd.collision.convex.hulls import FACE, HULL_INFO, VERTEX, Hulls
from keel_gym.engines.simd.collision.workspace import (
    CAPSULE,
    HULL,
    MOST_POINTS,
    SPHERE,
    THREE_VECS,
    VEC,
    point_for,
    with_vector,
)

MOST_SUPPORTS = 68  # the vertices of an expanding polytope
MOST_FACETS = 4 * MOST_SUPPORTS
_MOST_TRIANGLES = 1 << 15  # near one shape, for each unit of room


CONVEX = Struct(center=VEC, axes=THREE_VECS, size=VEC, radius=float, form=int, mesh=int, vertex=int)
"""A core, grown by `radius`. `vertex` is a hull's last support. A SURFACE here is one triangle, with its corners in
`axes`, and a HEIGHT_FIELD is the prism under such a triangle, down to y = size[1]."""

SUPPORT = Struct(point=VEC, on_a=VEC, weight=float)
"""A point of the Minkowski difference b - a."""

FACET = Struct(normal=VEC, distance=float, first=int, second=int, third=int)
TOUCH = Struct(position=VEC, normal=VEC, separation=float)

SPACE = Struct(
    a=CONVEX, b=CONVEX, origin=VEC, axes=THREE_VECS, travel=VEC, margin=float, slop=float, thickness=float, soft=int,
    several=int, find_nearest=int, add_manifold=int, distance=float, normal=VEC, on_a=VEC,
    supports=[SUPPORT], facets=[FACET], horizon=[int],
    reference=[VEC], incident=[VEC], spare=[VEC], touches=[TOUCH], touch_count=int, touch_room=int,
    near=[THREE_VECS], near_count=int, near_room=int,
    hulls=[HULL_INFO], vertices=[VERTEX], faces=[FACE], indices=[int],
    nodes=[BVH_NODE], triangles=[THREE_VECS], heights=[float],
)  # fmt: skip
"""All is in the frame at `origin` and `axes`. The cores are `distance` apart along `normal`, from `on_a`."""

space_at = SPACE.at


def new_space(geometry: Geometry, hulls: Hulls, room: int, **stages: int) -> Memory:
    corners = 2 * int(np.diff(hulls.faces["corners"]).max(initial=0)) + 40  # of one face clipped to another
    near_room = min(max(len(geometry.triangles), 2 * len(geometry.heights)), _MOST_TRIANGLES * room)
    touch_room = 4 * MOST_POINTS
    return Memory(
        SPACE, **hulls._asdict(), nodes=geometry.nodes, triangles=geometry.triangles, heights=geometry.heights,
        supports=MOST_SUPPORTS, facets=MOST_FACETS, horizon=3 * MOST_FACETS, reference=corners, incident=corners,
        spare=corners, touches=touch_room + corners, touch_room=touch_room, near=near_room, near_room=near_room,
        **stages,
    )  # fmt: skip


@inline
def vector_in(v: Vec, lane: int) -> Vec:
    return in_lane(v[0], lane), in_lane(v[1], lane), in_lane(v[2], lane)


@inline
def _axes_in(shape: Record, lane: int) -> Basis:
    return vector_in(shape.axes[0], lane), vector_in(shape.axes[1], lane), vector_in(shape.axes[2], lane)


@inline
def _describe(convex: Record, shape: Record, lane: int) -> None:
    convex.form, convex.mesh = int(in_lane(shape.form, lane)), int(in_lane(whole_number(shape.mesh), lane))
    convex.size, convex.radius, convex.vertex = vector_in(shape.size, lane), in_lane(shape.radius, lane), -1


@routine
def enter_lane(work: Record, lane: int) -> bool:
    """Set up a lane's task in its first shape's frame, or give up the call if a hull was not laid out."""
    space, first, second = space_at(work.space), work.shapes[work.first], work.shapes[work.second]
    a, b = space.a, space.b
    _describe(a, first, lane)
    _describe(b, second, lane)
    if (a.form == HULL and not space.hulls[a.mesh].count) or (b.form == HULL and not space.hulls[b.mesh].count):
        work.missing[0], work.count = 1, work.capacity + 1
        return False
    a.center, a.axes = (0.0, 0.0, 0.0), ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
    space.origin, space.axes = vector_in(first.center, lane), _axes_in(first, lane)
    if a.form == SPHERE:  # a round shape's unused axes are not kept up
        space.axes = a.axes
    elif a.form == CAPSULE:
        a.axes, space.axes = (space.axes[1], space.axes[1], space.axes[1]), a.axes
    frame, (x, y, z) = space.axes, _axes_in(second, lane)
    b.center = into_frame(frame, sub(add(vector_in(second.center, lane), vector_in(work.shift, lane)), space.origin))
    b.axes = into_frame(frame, x), into_frame(frame, y), into_frame(frame, z)
    space.travel, space.margin = into_frame(frame, vector_in(work.travel, lane)), in_lane(work.margin, lane)
    space.slop, space.thickness = in_lane(work.slop, lane), in_lane(work.materials[work.material].thickness, lane)
    space.soft, space.several, space.touch_count = work.soft, work.multiple_contacts or not work.soft, 0
    return True


@inline
def add_touch(space: Record, position: Vec, normal: Vec, separation: float) -> None:
    touch = space.touches[space.touch_count]
    touch.position, touch.normal, touch.separation = position, normal, separation
    space.touch_count += 1


@routine
def leave_lane(work: Record, lane: int) -> None:
    """Put the touches into the pair's points, with their places as features."""
    space = space_at(work.space)
    for index in range(min(space.touch_count, MOST_POINTS)):
        touch, point = space.touches[index], point_for(work, index)
        point.position = with_vector(point.position, lane, add(space.origin, from_frame(space.axes, touch.position)))
        point.normal = with_vector(point.normal, lane, from_frame(space.axes, touch.normal))
        point.separation = with_lane(point.separation, lane, touch.separation)
        point.lanes |= 1 << lane

"""The collision stage's private memory, and how a collider reports its points."""

from typing import Any

import numpy as np
from numba import types

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import Mask, bits, with_lane
from keel_gym.compiled.structs import TABLE, Struct, lanes_of
from keel_gym.compiled.vectors import Real, Vec
from keel_gym.engines.protocol import MESH_INFO, SHAPE, record
from keel_gym.engines.simd.collision.records import COLLISION, MATERIAL, POINT, POSE
from keel_gym.engines.soft_tables import PAIR, SOFT_SHAPE

FORMS = 9
PLANE, HEIGHT_FIELD, SURFACE, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, HULL = range(FORMS)
"""A form is a kind of shape as colliders see it. A collider's first shape has the lower one. 2D has only SPHERE and
HULL: circles and polygons."""

FORM_OF_KIND = (SPHERE, BOX, CAPSULE, HULL, PLANE, CYLINDER, ELLIPSOID)
FAR = 1e30
SKIN = 0.04  # the rigid law looks this far beyond what can close, as a share of thickness
MOST_POINTS = 64  # of one pair in one lane


class _Floats(Struct):
    """A field of plain floats, which compiled code sees as a tuple."""

    def __init__(self, kind: Any, *shape: int) -> None:
        self.type, self.dtype = kind, np.dtype((float, shape))


VEC = _Floats(types.UniTuple(types.float64, 3), 3)
THREE_VECS = _Floats(types.UniTuple(VEC.type, 3), 3, 3)

PLACED_SHAPE = Struct(
    **lanes_of(SHAPE), form=1, half=3, local_axes=9, thickness=1, swing=1, padding=1,
    center=3, axes=9, low=3, high=3, velocity=3, angular_velocity=3,
    body=int, present=int, sensors=int, only_form=int, axes_used=int,
    off_center=int, turning=int, has_plane=int, first_edge=int, edge_count=int,
)  # fmt: skip
"""A row of the shape table, what follows from it, and where it stands.

It lies within `radius` of a box of half-extents `half`, whose corners are `swing` from the centre. `low` and `high`
bound all that it may touch in this substep. `angular_velocity` leaves out any spin that does not move its surface.
`present`, `sensors` and the like are lanes, and `only_form` is -1 if they differ in form."""

SOFT_SHAPE_LANES = Struct(**lanes_of(SOFT_SHAPE))
EXPLICIT_PAIR = Struct(**lanes_of(PAIR))

SLOT = record(body=np.int64, moving=np.int64, weld=np.int64, weld_parent=np.int64, paired=np.int64)
"""Bodies that no DoF parts share a `weld`, their root's slot, which hangs from `weld_parent`. The world's is -1."""

KEYS = Struct(start=[int], count=int)
"""Sorted pairs of slots, each as `pair_key` gives it."""

CANDIDATE = Struct(a=int, b=int, lanes=int, explicit=int, material=int)
"""A pair that the filter lets touch in `lanes`. Its material is -1 until it has first been near."""

CORNER = Struct(point=3, score=1)
EDGE = Struct(start=2, end=2, normal=2, separation=1)
"""Of a 2D outline, counter-clockwise. `separation` is for the pair at hand."""
WINDOW = Struct(vertex=3, normal=3, height=1, nearest=3, square=1, place=1)
"""A vertex of the height field under a sphere, and the triangle with the same number."""

WORK = Struct(
    margin=1, slop=1, shift=3, travel=3, distance=1, direction=3,
    first=int, second=int, lanes=int, collider=int, material=int, start=int, count=int,
    shared=[COLLISION], poses=[POSE], points=[POINT], materials=[MATERIAL], capacity=int,
    soft=int, planar=int, parents_collide=int, multiple_contacts=int,
    shape_table=TABLE, soft_table=TABLE, pair_table=TABLE, meshes=[MESH_INFO],
    slot_count=int, slots=[SLOT], shapes=[PLACED_SHAPE], soft_shapes=[SOFT_SHAPE_LANES], explicit_pairs=[EXPLICIT_PAIR],
    joined=KEYS, excluded=KEYS, explicit=KEYS, explicit_rows=[int],
    active=[int], active_count=int, movers_first=[int], mover_count=int, to_place=int,
    candidates=[CANDIDATE], candidate_count=int, candidate_room=int, material_count=int, material_room=int,
    crowded=int, corners=[CORNER], grid=int, space=int, missing=[int],
    edges=[EDGE], spare_edges=[EDGE], polygon_corners=[VEC], read_outlines=int,
    window=[WINDOW], window_heights=[1], heights=[float], any_terrain=int,
    place_shapes=int, search_grid=int, mix=int, find_points=int, merge_points=int, colliders=[int],
)  # fmt: skip
"""The first two lines are a collider's task: to add, from `start` on and for `lanes`, the points within `margin` of
shape `first`, and `second` moved by `shift`. Over the substep the second moves by `travel` against the first, and an
overlap of less than `slop` that it slides past is no collision. A collider whose shapes have edges or curves sets
`distance` and `direction` to a separating plane."""

work_at = WORK.at


@inline
def pair_key(a: int, b: int) -> int:
    return min(a, b) << 32 | max(a, b)


@inline
def first_lane(lanes: int) -> int:
    lane = 0
    while not lanes >> lane & 1:
        lane += 1
    return lane


@inline
def with_vector(v: Vec, lane: int, value: Vec) -> Vec:
    return with_lane(v[0], lane, value[0]), with_lane(v[1], lane, value[1]), with_lane(v[2], lane, value[2])


@inline
def sinks_gently(sinking: Real, thickness: Real) -> Mask:
    """Whether a shape's travel toward a face is so short that a touch which was passed over can wait a substep."""
    return abs(sinking) < 0.25 * thickness


@inline
def point_for(work: Record, feature: int) -> Record:
    """For a collider that numbers each lane's points from 0: the pair's point with that number, new if need be."""
    point = work.points[work.start + feature]
    if work.start + feature == work.count:
        point.feature, point.lanes = feature, 0
        work.count += 1
    return point


@inline
def add_point(work: Record, feature: int, mask: Mask, position: Vec, normal: Vec, separation: Real) -> None:
    """Features must rise from call to call. `position` is midway between the surfaces; `normal` leaves the first."""
    lanes = bits(mask & (separation <= work.margin))
    if lanes:
        point = work.points[work.count]
        point.position, point.normal, point.separation = position, normal, separation
        point.feature, point.lanes = feature, lanes
        work.count += 1

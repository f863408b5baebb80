"""What a scene's collision needs: which stages to compile, and each thread's memory."""

import itertools

import numpy as np

from keel_gym.compiled.structs import Memory, Stage, table_of
from keel_gym.engines.protocol import MESH, NO_SHAPE, Tables
from keel_gym.engines.simd.collision import (
    box_box,
    filters,
    footholds,
    grid,
    materials,
    narrow_phase,
    planes,
    polygons,
    round_box,
    rounds,
    stages,
)
from keel_gym.engines.simd.collision.convex import distance, hulls, manifolds, pairs, space, terrain
from keel_gym.engines.simd.collision.records import COLLISION
from keel_gym.engines.simd.collision.shapes import place_shapes
from keel_gym.engines.simd.collision.workspace import (
    BOX,
    CAPSULE,
    CYLINDER,
    ELLIPSOID,
    FORM_OF_KIND,
    FORMS,
    HEIGHT_FIELD,
    HULL,
    MOST_POINTS,
    PLANE,
    SPHERE,
    SURFACE,
    WORK,
)

_IN_LANES = {
    (PLANE, SPHERE): planes.plane_round,
    (PLANE, CAPSULE): planes.plane_round,
    (PLANE, ELLIPSOID): planes.plane_ellipsoid,
    (PLANE, CYLINDER): planes.plane_cylinder,
    (PLANE, BOX): planes.plane_box,
    (SPHERE, SPHERE): rounds.round_round,
    (SPHERE, CAPSULE): rounds.round_round,
    (CAPSULE, CAPSULE): rounds.round_round,
    (SPHERE, CYLINDER): rounds.sphere_cylinder,
    (SPHERE, BOX): round_box.sphere_box,
    (CAPSULE, BOX): round_box.capsule_box,
    (BOX, BOX): box_box.box_box,
}
_SOLIDS = range(SPHERE, FORMS)
_COLLIDERS = (
    dict.fromkeys(itertools.combinations_with_replacement(_SOLIDS, 2), pairs.convex_convex)
    | dict.fromkeys(itertools.product((HEIGHT_FIELD, SURFACE), _SOLIDS), terrain.terrain_convex)
    | {(PLANE, HULL): pairs.plane_hull}
    | _IN_LANES
)
_PLANAR = {
    (SPHERE, SPHERE): rounds.round_round,
    (SPHERE, HULL): polygons.circle_polygon,
    (HULL, HULL): polygons.polygon_polygon,
}
_NO_PAIRS = np.zeros((0, 2), np.int64)


class CollisionScene:
    """The collision stage for one revision of the tables.

    `moving` says by slot which bodies are dynamic or kinematic in some world, and `room` scales every capacity. Only
    the stages that the scene's shapes need are compiled. If a later write to the Model needs another, `collide`
    returns -1 as it does for lack of room, and `is_stale` tells the two apart.
    """

    def __init__(self, tables: Tables, moving: np.ndarray, room: int) -> None:
        self._tables, self._room, soft = tables, room, tables.soft
        self._slots = filters.describe_slots(tables, np.asarray(moving, bool))
        explicit = filters.keys_of(_NO_PAIRS if soft is None else soft.pair_slots)
        self._explicit, self._explicit_rows = np.unique(explicit, return_index=True)
        self._excluded = np.unique(filters.keys_of(_NO_PAIRS if soft is None else soft.excluded))
        self._joined = np.unique(filters.keys_of(filters.joined_bodies(tables)))
        self._missing = np.zeros(1, np.int64)
        forms, hull_meshes = self._survey()
        self._movers = int(np.count_nonzero(forms.any(axis=1) & (self._slots["moving"] != 0)))
        colliders = self._choose_colliders(forms)
        small_feet = soft is not None and (HEIGHT_FIELD, SPHERE) in colliders
        if small_feet:
            colliders[HEIGHT_FIELD, SPHERE] = footholds.field_sphere
        self._colliders = np.zeros(FORMS * FORMS, np.int64)
        for (first, second), collider in colliders.items():
            self._colliders[first * FORMS + second] = collider.address
        by_lane = set(colliders.values()) - {*_IN_LANES.values(), *_PLANAR.values()}
        self._hulls = hulls.lay_out_hulls(tables.geometry, hull_meshes) if by_lane else None
        self._convex_stages = {}
        if by_lane - {pairs.plane_hull}:
            self._convex_stages["find_nearest"] = distance.find_nearest.address
            self._convex_stages["add_manifold"] = manifolds.add_manifold.address
        self._stages = {
            "place_shapes": place_shapes,
            "mix": materials.mix_rigid if soft is None else materials.mix_soft,
            "find_points": narrow_phase.find_rigid_points if soft is None else narrow_phase.find_soft_points,
        }
        if small_feet:
            self._stages["any_terrain"] = terrain.terrain_convex
        if tables.planar:
            self._stages["read_outlines"] = polygons.read_outlines
        if self._movers > stages.CROWD:
            self._stages["search_grid"] = grid.search_grid
        if (forms.sum(axis=1) > 1).any():
            self._stages["merge_points"] = narrow_phase.merge_points
        self.capacity = room * (8 + 4 * self._movers)

    def is_stale(self) -> bool:
        """Whether `collide` has lacked a stage, which a new scene with the same room would have."""
        return bool(self._missing[0])

    def new_memory(self) -> Memory:
        """A `COLLISION` for one thread."""
        tables, soft, slots = self._tables, self._tables.soft, len(self._slots)
        crowd_room = self._room * 16 * slots
        pair_room = max(min(int(self._slots["moving"].sum()), stages.CROWD) * slots, crowd_room)
        material_room = min(pair_room, crowd_room + 1024 * self._room)
        shared = Memory(
            COLLISION, load=stages.load.address, collide=stages.collide.address, poses=slots + 1,
            points=self.capacity + MOST_POINTS + 1, materials=material_room,
        )  # fmt: skip
        kept = {"grid": grid.new_grid(slots, crowd_room)} if "search_grid" in self._stages else {}
        if self._hulls is not None:
            kept["space"] = space.new_space(tables.geometry, self._hulls, self._room, **self._convex_stages)
        work = Memory(
            WORK, **shared.arrays, capacity=self.capacity, planar=tables.planar, shape_table=table_of(tables.shapes),
            meshes=tables.geometry.info, slot_count=slots, slots=self._slots, shapes=slots, active=slots,
            movers_first=slots, candidates=pair_room, candidate_room=pair_room, material_room=material_room,
            corners=box_box.CORNERS, missing=self._missing, colliders=self._colliders,
            joined=_keys(self._joined), excluded=_keys(self._excluded), explicit=_keys(self._explicit),
            **{name: each.address for name, each in (self._stages | kept).items()},
            **({} if soft is None else self._soft_fields()), **(self._planar_fields() if tables.planar else {}),
        )  # fmt: skip
        work.fields["shared"], shared.fields["own"] = shared.address, work.address
        shared.keeps = self, work, kept, tables.shapes, soft  # type: ignore[attr-defined]
        return shared

    def _planar_fields(self) -> dict[str, object]:
        geometry = self._tables.geometry
        corners = int(geometry.info["points"][geometry.info["planar"] != 0].max(initial=4))
        return {"edges": corners * len(self._slots), "spare_edges": corners + 3, "polygon_corners": geometry.points}

    def _soft_fields(self) -> dict[str, object]:
        soft = self._tables.soft
        assert soft is not None
        return {
            "soft": 1,
            "parents_collide": soft.options.parents_collide,
            "multiple_contacts": soft.options.multiple_contacts,
            "soft_table": table_of(soft.shapes),
            "pair_table": table_of(soft.pairs),
            "soft_shapes": len(self._slots),
            "explicit_pairs": len(self._explicit),
            "window": footholds.VERTICES,
            "window_heights": footholds.VERTICES,
            "heights": self._tables.geometry.heights,
            "explicit_rows": self._explicit_rows,
        }

    def _survey(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the shapes that can touch anything: whether each slot has each form in some world, and hulls' meshes."""
        shapes = self._tables.shapes
        shapes = shapes if shapes.strides[0] else shapes[:1]
        kinds = shapes["kind"]
        forms = np.array(FORM_OF_KIND)[kinds]
        if self._tables.planar:
            forms[forms > SPHERE] = HULL
        else:
            forms[(kinds == MESH) & (shapes["concave"] != 0)] = SURFACE
            grids = self._tables.geometry.info["grid"][np.where(kinds == MESH, shapes["mesh"], 0), 0]
            forms[grids != 0] = HEIGHT_FIELD
        used = (kinds != NO_SHAPE) & ((shapes["category"] | shapes["mask"] | self._slots["paired"]) != 0)
        by_slot = np.stack([(used & (forms == form)).any(axis=0) for form in range(FORMS)], axis=1)
        return by_slot, np.unique(shapes["mesh"][used & (forms == HULL)])

    def _choose_colliders(self, forms: np.ndarray) -> dict[tuple[int, int], Stage]:
        """Those of the forms that may meet."""
        moving, counts = forms[self._slots["moving"] != 0].any(axis=0), forms.sum(axis=0)
        return {
            (first, second): collider
            for (first, second), collider in (_PLANAR if self._tables.planar else _COLLIDERS).items()
            if (moving[first] or moving[second]) and min(counts[first], counts[second]) > (first == second)
        }


def _keys(keys: np.ndarray) -> tuple[int, int]:
    return keys.ctypes.data, len(keys)

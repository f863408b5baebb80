"""Questions about a simulation, compiled once for each set of entities: contacts, rays and overlaps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keel_gym.compiled.jit import bind
from keel_gym.engines.filters import filter_by
from keel_gym.engines.laws import MAX_CORNERS
from keel_gym.engines.protocol import DYNAMIC, STATIC
from keel_gym.errors import PhysicsError
from keel_gym.physics.contacts import Question
from keel_gym.physics.model.schema import HAS_COLLIDER
from keel_gym.physics.queries.heights import scan_heights
from keel_gym.physics.queries.overlap import shared_area
from keel_gym.physics.queries.rays import MISS, Fan, Scenery, cast_one, scan, scenery_of
from keel_gym.physics.simulation import Simulation


class Queries:
    """Turns entities into slots, and keeps what was compiled for them until the layout changes."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation, self.store = simulation, simulation.world.store
        self._cache: dict[Any, Any] = {}
        self.known: dict[Any, Any] = {}  # contact questions, once the layout can no longer change
        self._revision = -1
        self.physical = simulation.dimension.body, simulation.dimension.collider  # what a pattern may match

    def cached(self, key: Any, build: Callable[..., Any], *args: Any) -> Any:
        simulation = self.simulation
        if not self.store.fixed or self._revision != simulation.tables.revision:
            simulation.sync.follow_layout()
            if self._revision != simulation.tables.revision or len(self._cache) > 4096:
                self._cache, self._revision = {}, simulation.tables.revision
        found = self._cache.get(key)
        if found is None:
            found = self._cache[key] = build(*args)
            if self.store.fixed and type(found) is Question and len(self.known) < 4096:
                self.known[key] = found
        return found

    def slot(self, entity: Any, body: bool = False) -> int:
        self.simulation.sync.follow_layout()
        entity = self.store.resolve(entity)
        slot = self.simulation.layout.slot_of.get(entity)
        if slot is None:
            d, who = self.simulation.dimension, self.store.describe(entity)
            if entity in self.store.archetype_of:
                needs = f"{d.transform.__name__}, {d.body.__name__} and {d.collider.__name__}"
                raise PhysicsError(f"{who} is not a physics body; it needs {needs}")
            cure = "call world.flush() first" if self.store.is_pending(entity) else "it may have been despawned"
            raise PhysicsError(f"{who} is not in the world; {cure}")
        if body and self.simulation.tables.owners[slot] != slot:
            raise PhysicsError(f"{self.store.describe(entity)} is a Part; name the body that it belongs to")
        return slot

    def slots(self, target: Any) -> list[int]:
        return [self.slot(entity) for entity in self.store.entities(target, self.physical)]

    def shapes(self, target: Any) -> np.ndarray:
        """The slots of some entities and of their parts."""
        slots, owners = self.slots(target), self.simulation.tables.owners
        return np.union1d(slots, np.flatnonzero(np.isin(owners, slots)))

    def question(self, a: Any, b: Any, kind: int) -> Question:
        self.simulation.push()
        owners = self.simulation.tables.owners
        places, shape = [], []
        for target in (a, b):
            place = np.full(len(owners), 0 if target is None else -1)
            if target is not None:
                slots = self.slots(target)
                if len(set(slots)) < len(slots):
                    raise ValueError(f"{target!r} names an entity twice")
                place[slots] = np.arange(len(slots))
                shape += [len(slots)] if self.store.members(target, self.physical) else []
            places.append(place)
        self.refuse_the_impossible(a, b)
        return Question(self.simulation.contacts, places, tuple(shape), kind, (self.simulation.layout.entities, owners))

    def refuse_the_impossible(self, a: Any, b: Any) -> None:
        tables, layout = self.simulation.tables, self.simulation.layout
        owners = tables.owners
        sides = []
        for target in (a, b):
            slots = np.arange(len(owners)) if target is None else self.shapes(target)
            sides.append(slots[layout.traits[slots] & HAS_COLLIDER != 0])
        if b is None and not self.store.fixed:
            return
        dimension = self.simulation.dimension
        dynamic = self._in_any_world(dimension.body, "body_type", lambda types: types == DYNAMIC) != 0
        category, mask = (self._in_any_world(dimension.collider, name) for name in ("category_bits", "mask_bits"))
        conditions = filter_by(tables, dynamic, category, mask, (sides[0][:, None], sides[1][None, :]))
        possible = np.ones_like(conditions.apart)
        for holds, reason in (
            (conditions.moving, "neither is DYNAMIC; make one of them so"),
            (conditions.apart, "they are one body, or a joint joins them"),
            (conditions.matching, "their filters differ"),
        ):
            if tables.soft is None or holds is conditions.moving:  # an MJCF model has filters and pairs of its own
                possible &= holds
            if not possible.any():
                raise PhysicsError(f"{a!r} and {'the rest' if b is None else repr(b)} can never touch: {reason}")

    def _in_any_world(self, cls: type, field: str, bits: Callable[[np.ndarray], Any] = np.asarray) -> np.ndarray:
        """By slot, a field's bits over all worlds. Unlike the tables, the columns speak for a pool's dead members."""
        found = np.zeros(len(self.simulation.tables.owners), np.int64)
        for port in self.simulation.sync.ports:
            if port.column.schema.cls is cls:
                values = port.column.fields[field][: 1 if port.column.shared else None, port.all_rows]
                found[port.slots[port.all_rows]] = np.bitwise_or.reduce(bits(values))
        return found

    def _scene(self) -> Scenery:
        return scenery_of(self.simulation.tables)

    def ray_hits(self, world: int, start: np.ndarray, end: np.ndarray, width: float) -> list[tuple[Any, ...]]:
        """(share of the way, entity, point, normal) for each body that the ray hits, nearest first."""
        tables = self.simulation.tables
        times, normals = np.full((len(tables.owners), 1), np.nextafter(1.0, MISS)), np.zeros((len(tables.owners), 3))
        cast = self.cached("ray", lambda: bind(cast_one, self._scene()))
        cast(world, (start, (end - start)[None], width), np.empty((MAX_CORNERS, 2)), times, normals)
        hits: dict[int, tuple[Any, ...]] = {}
        for time, slot in sorted((times[slot, 0].item(), slot) for slot in np.flatnonzero(times <= 1.0)):
            entity = int(self.simulation.layout.entities[tables.owners[slot]])
            point = start + (end - start) * time - normals[slot] * width
            hits.setdefault(entity, (time, entity, point.tolist(), normals[slot].tolist()))
        return list(hits.values())

    def scanner(self, entity: Any, rays: np.ndarray, sees: Any, turning: bool) -> Callable[..., int]:
        simulation, slot = self.simulation, self.slot(entity, body=True)
        owners = simulation.tables.owners
        targets = np.arange(len(owners)) if sees is None else self.shapes(sees)
        scratch = simulation.threads.scratch
        fan = Fan(slot, targets[owners[targets] != slot], sees is not None, rays, bool(turning))
        room = scratch(rays.shape), scratch((MAX_CORNERS, 2)), scratch((3,))
        return simulation.threads.bind(scan, self._scene(), simulation.layout.frames, fan, room)

    def height_scanner(self, entity: Any, points: np.ndarray, sees: Any, turning: bool) -> Callable[..., int]:
        simulation, slot = self.simulation, self.slot(entity, body=True)
        owners = simulation.tables.owners
        static = self._in_any_world(simulation.dimension.body, "body_type", lambda types: types == STATIC)
        targets = np.flatnonzero(static[owners]) if sees is None else self.shapes(sees)
        grid = Fan(slot, targets[owners[targets] != slot], sees is not None, points, bool(turning))
        return simulation.threads.bind(scan_heights, self._scene(), simulation.layout.frames, grid)

    def overlapper(self, a: Any, b: Any) -> Callable[..., None]:
        return bind(shared_area, *self._scene()[:4], self.shapes(a), self.shapes(b), np.empty((3, 2 * MAX_CORNERS, 2)))

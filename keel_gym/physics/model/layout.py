"""Which entity sits in which slot, and how parts and joints tie slots together."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from keel_gym.compiled.tables import rearranged, shared
from keel_gym.components import CenterOfMass, Inertia3D, Part
from keel_gym.ecs.component import schema_of
from keel_gym.ecs.pools import Pooled
from keel_gym.ecs.storage import Archetype, Store
from keel_gym.engines.protocol import (
    ABSENT,
    CHANGED,
    FRESH,
    JOINT_STATE,
    JOINT_TOPOLOGY,
    MOTION,
    NEW,
    NO_SHAPE,
    RESHAPED,
    SHAPE,
    SPRING,
    THE_WORLD,
    Tables,
)
from keel_gym.engines.trees import Forest
from keel_gym.errors import PhysicsError
from keel_gym.physics.model.schema import (
    FRAME,
    HAS_BODY,
    HAS_CENTER,
    HAS_COLLIDER,
    HAS_INERTIA,
    IS_PART,
    PENDING,
    Dimension,
)
from keel_gym.physics.model.topology import Edge, order_joints


def _blank(dtype: np.dtype | None, **fields: float | tuple[float, ...]) -> np.ndarray:
    row = np.zeros((), dtype)
    for name in fields.keys() & set(row.dtype.names or ()):
        row[name] = fields[name]
    return row


_UNTURNED = 0.0, 0.0, 0.0, 1.0
_NO_MOTION, _NO_SHAPE = _blank(MOTION, orientation=_UNTURNED), _blank(SHAPE, kind=NO_SHAPE)
_NO_FRAME, _NO_JOINT_STATE = _blank(FRAME, mass_frame=_UNTURNED, scale=1.0), _blank(JOINT_STATE, rotation=_UNTURNED)


def _unseen(cls: type) -> np.ndarray:
    """A component that asks nothing of a blank slot."""
    return _blank(schema_of(cls).dtype, scale_x=1.0, scale_y=1.0, scale_z=1.0)


class Layout:
    """Keeps each entity in its slot for life, so that an engine rebuilds only what came or went."""

    def __init__(self, store: Store, dimension: Dimension, tables: Tables, admit: Callable[[Any], None]) -> None:
        self._admit = admit  # raises for newcomers that must not take a slot
        self.store, self.dimension, self.tables = store, dimension, tables
        worlds = tables.num_worlds
        self.slot_of: dict[int, int] = {}
        self.entities = np.zeros(0, np.int64)  # by slot; 0 where free
        self.traits = np.zeros(0, np.int64)
        self.moving = np.zeros(0, bool)  # whether its body was ever other than static, in any world
        for name in ("bodies", "shapes", "kinds", "joints", "gravity"):
            setattr(tables, name, shared(getattr(tables, name)[0], worlds))
        self.frames, self.pending = (shared(np.zeros(0, dtype), worlds) for dtype in (FRAME, PENDING))
        self.marks, self.joint_marks = np.zeros((2, worlds, 0), np.uint8)
        self.edited = np.zeros(worlds, bool)
        self.joint_entities: list[int] = []
        self.jointed: set[int] = set()  # slots that a rigid joint holds
        self.forest = Forest(tables.joint_topology)
        self.archetypes: list[Archetype] = []
        self.seen: dict[type, np.ndarray] = {}  # the components that must be compared, as last seen
        self._revisions: list[tuple[Archetype, int]] = []
        self._warned: set[Archetype] = set()

    def update(self, force: bool) -> bool:
        """Follow spawns, despawns and changes of components. Returns whether any concerned physics."""
        dimension = self.dimension
        relevant = {dimension.body, dimension.collider, dimension.joint}
        archetypes = [each for types, each in self.store.archetypes.items() if types & relevant]
        revisions = [(archetype, archetype.revision) for archetype in archetypes]
        if revisions == self._revisions and not force:
            return False
        archetypes = [archetype for archetype in archetypes if archetype.entities]
        owner_of = {
            part: owner
            for archetype in archetypes
            if Part in archetype.columns
            for part, owner in zip(archetype.entities, self._common(archetype, Part, "of"))
        }
        traits_of = self._traits(archetypes, set(owner_of.values()))
        for part, owner in owner_of.items():
            if not traits_of.get(owner, 0) & HAS_BODY:
                raise self._error(part, f"Part.of is {owner}, which is no entity with a {dimension.body.__name__}")
        joints = self._order_joints(archetypes, traits_of)
        self._admit(traits_of.keys() - self.slot_of.keys())
        self._assign_slots(traits_of)
        self._chain_parts(owner_of)
        self._set_topology(joints)
        self.archetypes = archetypes
        self._revisions = revisions
        self.tables.revision += 1
        return True

    def known(self, cls: type) -> np.ndarray:
        """One of `seen`, by world and slot or joint. It is shared while only the first world is looked at."""
        if cls not in self.seen:
            count = len(self.joint_entities if cls is self.dimension.joint else self.entities)
            self.seen[cls] = shared(np.full(count, _unseen(cls)), self.tables.num_worlds)
        return self.seen[cls]

    def _error(self, entity: int, message: str) -> PhysicsError:
        return PhysicsError(f"{self.store.describe(entity)}: {message}")

    def _common(self, archetype: Archetype, cls: type, field: str) -> list[int]:
        """A field that is part of the layout, and so has one value for all worlds."""
        values = archetype.columns[cls].fields[field][:, : len(archetype.entities)]
        differing = (values != values[0]).any(axis=0)
        if differing.any():
            entity = archetype.entities[differing.argmax()]
            raise self._error(entity, f"{cls.__name__}.{field} must be the same in every world")
        return values[0].tolist()

    def _traits(self, archetypes: list[Archetype], owners: set[int]) -> dict[int, int]:
        dimension, traits_of = self.dimension, {}
        bits = {
            dimension.body: HAS_BODY, dimension.collider: HAS_COLLIDER, CenterOfMass: HAS_CENTER,
            Inertia3D: HAS_INERTIA, Part: IS_PART,
        }  # fmt: skip
        for archetype in archetypes:
            traits = sum(bit for cls, bit in bits.items() if cls in archetype.columns)
            entities = archetype.entities
            if traits & IS_PART and (traits != IS_PART | HAS_COLLIDER or Pooled in archetype.columns):
                raise self._error(entities[0], "a Part has a transform and a collider; its body has all the rest")
            if traits & HAS_INERTIA and dimension.planar:
                raise self._error(entities[0], "Inertia3D is for 3D bodies; set RigidBody2D.moment instead")
            missing = None
            if not traits & (HAS_BODY | HAS_COLLIDER):
                continue
            if dimension.transform not in archetype.columns:
                missing, entities = dimension.transform, []
            elif not traits & (HAS_BODY | IS_PART):
                missing, entities = dimension.body, []
            elif not traits & (HAS_COLLIDER | HAS_INERTIA):
                missing, entities = dimension.collider, [entity for entity in entities if entity in owners]
            if missing and len(entities) < len(archetype.entities) and archetype not in self._warned:
                self._warned.add(archetype)
                skipped = min(set(archetype.entities).difference(entities))
                message = f"{self.store.describe(skipped)} has no {missing.__name__}, so physics skips it"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            traits_of.update(dict.fromkeys(entities, traits))
        return traits_of

    def _order_joints(self, archetypes: list[Archetype], traits_of: dict[int, int]) -> list[Edge]:
        cls = self.dimension.joint
        joints: list[Edge] = []
        for archetype in archetypes:
            if cls in archetype.columns:
                fields = [self._common(archetype, cls, field) for field in Edge._fields[1:-1]]
                joints += map(Edge, archetype.entities, *fields)
        for entity, _, parent, child, *_ in sorted(joints):
            for field, body in (("parent", parent), ("child", child)):
                if not traits_of.get(body, 0) & HAS_BODY and (body or field == "child"):
                    raise self._error(entity, f"{cls.__name__}.{field} is {body}, which is no physics body")
            if any(each and Pooled in self.store.archetype_of[each].columns for each in (entity, parent, child)):
                raise self._error(entity, f"a {cls.__name__}, its parent and its child cannot be members of a pool")
        return order_joints(joints, lambda entity, message: self._error(entity, f"{cls.__name__}.{message}"))

    def _assign_slots(self, traits_of: dict[int, int]) -> None:
        tables, slot_of, old_traits = self.tables, self.slot_of, self.traits.tolist()
        gone = [
            entity
            for entity, slot in slot_of.items()
            if (traits_of.get(entity, 0) ^ old_traits[slot]) & (HAS_BODY | IS_PART)
        ]
        freed = np.array([slot_of.pop(entity) for entity in gone], np.int64)
        self.entities = self.entities.copy()  # events that wait to be read keep the old one
        self.entities[freed] = self.traits[freed] = 0
        tables.kinds[:, freed], tables.shapes["kind"][:, freed] = ABSENT, NO_SHAPE
        tables.changes[:, freed] = NEW | RESHAPED
        tables.world_changes |= CHANGED

        arrivals = sorted(traits_of.keys() - slot_of.keys())
        if len(traits_of) > len(self.entities):
            self._grow(max(len(traits_of), len(self.entities) * 3 // 2))
        taken = np.flatnonzero(self.entities == 0)[: len(arrivals)]
        slot_of.update(zip(arrivals, taken.tolist()))
        self.entities[taken] = arrivals
        self.marks[:, taken], self.moving[taken], self.frames[:, taken] = NEW, False, _NO_FRAME
        tables.motion[:, taken], self.pending[:, taken] = _NO_MOTION, _blank(PENDING)
        for cls in self.seen.keys() - {self.dimension.joint}:
            self.seen[cls][:, taken] = _unseen(cls)
        traits = np.array([traits_of.get(entity, 0) for entity in self.entities.tolist()], np.int64)
        self.marks[:, traits != self.traits] |= RESHAPED
        self.traits = traits
        self.edited[:] = True

    def _grow(self, capacity: int) -> None:
        tables, extra = self.tables, capacity - len(self.entities)
        sources = np.array([*range(len(self.entities)), *[-1] * extra])
        self.entities, self.traits, self.moving = (
            np.pad(each, (0, extra)) for each in (self.entities, self.traits, self.moving)
        )
        tables.next_part = np.pad(tables.next_part, (0, extra), constant_values=-1)
        blanks = {
            "motion": _NO_MOTION,
            "bodies": _blank(tables.bodies.dtype),
            "shapes": _NO_SHAPE,
            "kinds": ABSENT,
            "changes": 0,
        }
        for name, blank in blanks.items():
            setattr(tables, name, rearranged(getattr(tables, name), sources, blank))
        self.frames, self.marks = rearranged(self.frames, sources, _NO_FRAME), rearranged(self.marks, sources, 0)
        self.pending = rearranged(self.pending, sources, _blank(PENDING))
        for cls in self.seen.keys() - {self.dimension.joint}:
            self.seen[cls] = rearranged(self.seen[cls], sources, _unseen(cls))

    def _chain_parts(self, owner_of: dict[int, int]) -> None:
        tables, capacity = self.tables, len(self.entities)
        owners, next_part = np.arange(capacity), np.full(capacity, -1)
        for part in sorted(owner_of.keys() & self.slot_of.keys(), reverse=True):
            slot, body = self.slot_of[part], self.slot_of[owner_of[part]]
            owners[slot], next_part[slot], next_part[body] = body, next_part[body], slot
        self.marks[:, next_part != tables.next_part] |= RESHAPED
        tables.owners, tables.next_part = owners, next_part

    def _set_topology(self, joints: list[Edge]) -> None:
        tables, slot_of = self.tables, self.slot_of
        entities = [joint.entity for joint in joints]
        row_of = {entity: row for row, entity in enumerate(entities)}
        rows = [
            (kind, slot_of.get(parent, THE_WORLD), slot_of[child], in_tree, stacked, row_of.get(mimic, -1))
            for _, kind, parent, child, stacked, mimic, in_tree in joints
        ]
        topology = np.array(rows, JOINT_TOPOLOGY)
        if entities == self.joint_entities and topology.tolist() == tables.joint_topology.tolist():
            return
        before = {
            (entity, *row[:-1]): index
            for index, (entity, row) in enumerate(zip(self.joint_entities, tables.joint_topology.tolist()))
        }
        sources = np.array([before.get((entity, *row[:-1]), -1) for entity, row in zip(entities, rows)], np.int64)
        tables.joints = rearranged(tables.joints, sources, _blank(tables.joints.dtype))
        tables.joint_states = rearranged(tables.joint_states, sources, _NO_JOINT_STATE)
        self.joint_marks, cls = rearranged(self.joint_marks, sources, NEW), self.dimension.joint
        if cls in self.seen:
            self.seen[cls] = rearranged(self.seen[cls], sources, _unseen(cls))
        self.joint_entities, tables.joint_topology, self.forest = entities, topology, Forest(topology)
        self.jointed = {slot for row in rows if row[0] != SPRING for slot in row[1:3]}
        tables.world_changes |= FRESH

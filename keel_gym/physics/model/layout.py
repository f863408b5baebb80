"""Which entity sits in which slot, and how parts and joints tie slots together."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from keel_gym.components import CenterOfMass, Inertia3D, Part
from keel_gym.ecs.component import schema_of
from keel_gym.ecs.pools import Pooled
from keel_gym.ecs.storage import Archetype, Column, Store
from keel_gym.engines.protocol import (
    ABSENT,
    CHANGED,
    FRESH,
    JOINT,
    JOINT_STATE,
    JOINT_TOPOLOGY,
    NEW,
    NO_SHAPE,
    RESHAPED,
    SPRING,
    THE_WORLD,
    Tables,
    offset_of,
)
from keel_gym.errors import PhysicsError
from keel_gym.physics.model.schema import (
    HAS_BODY,
    HAS_CENTER,
    HAS_COLLIDER,
    HAS_INERTIA,
    IS_PART,
    JOINT_SEEN,
    PENDING,
    PLACE,
    READERS,
    SEEN,
    Dimension,
)
from keel_gym.physics.model.topology import Edge, order_joints

_BLANK = np.zeros((), SEEN)
_BLANK["scale"] = _BLANK["alive"] = 1.0


@dataclasses.dataclass
class Watch:
    """A column that the bridge reads, with each row's slot (or joint index), or -1."""

    column: Column
    entities: list[int]
    slots: np.ndarray
    of_joints: bool = False
    revision: int = -1  # these three are the column's when it was last read
    named: int = 0
    placed: int = 0
    readers: dict[frozenset[str] | None, Any] = dataclasses.field(default_factory=dict)


class Layout:
    """Keeps each entity in its slot for life, so that an engine rebuilds only what came or went."""

    def __init__(self, store: Store, dimension: Dimension, tables: Tables, admit: Callable[[Any], None]) -> None:
        self._admit = admit  # raises for newcomers that must not take a slot
        self.store, self.dimension, self.tables = store, dimension, tables
        worlds = tables.num_worlds
        self.slot_of: dict[int, int] = {}
        self.entities = np.zeros(0, np.int64)  # by slot; 0 where free
        self.traits = np.zeros(0, np.int64)
        self.places = np.zeros(0, PLACE)
        self.seen = np.zeros((worlds, 0), SEEN)
        self.pending = np.zeros((worlds, 0), PENDING)
        self.marks = np.zeros((worlds, 0), np.uint8)
        self.edited = np.zeros(worlds, bool)
        self.joint_entities: list[int] = []
        self.joint_places = np.zeros(0, PLACE)
        self.joint_seen = np.zeros((worlds, 0), JOINT_SEEN)
        self.joint_marks = np.zeros((worlds, 0), np.uint8)
        self.jointed: set[int] = set()  # slots that a rigid joint holds
        self.watches: list[Watch] = []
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
            for part, owner in zip(archetype.entities, self._shared(archetype, Part, "of"))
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
        self._watch(archetypes)
        self._revisions = revisions
        self.tables.revision += 1
        return True

    def _error(self, entity: int, message: str) -> PhysicsError:
        return PhysicsError(f"{self.store.describe(entity)}: {message}")

    def _shared(self, archetype: Archetype, cls: type, field: str) -> list[int]:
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
                fields = [self._shared(archetype, cls, field) for field in Edge._fields[1:-1]]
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
        self.seen[:, taken], self.marks[:, taken] = _BLANK, NEW
        traits = np.array([traits_of.get(entity, 0) for entity in self.entities.tolist()], np.int64)
        self.marks[:, traits != self.traits] |= RESHAPED
        self.traits = traits
        self.edited[:] = True

    def _grow(self, capacity: int) -> None:
        def grown(array: np.ndarray, fill: int = 0) -> np.ndarray:
            result = np.zeros((*array.shape[:-1], capacity), array.dtype)
            if fill:
                result[...] = fill
            result[..., : array.shape[-1]] = array
            return result

        tables, before = self.tables, len(self.entities)
        self.entities, self.traits, self.seen = grown(self.entities), grown(self.traits), grown(self.seen)
        self.pending, self.marks = grown(self.pending), grown(self.marks)
        tables.motion, tables.bodies, tables.shapes = grown(tables.motion), grown(tables.bodies), grown(tables.shapes)
        tables.kinds, tables.changes = grown(tables.kinds, ABSENT), grown(tables.changes)
        tables.next_part = grown(tables.next_part, -1)
        tables.shapes["kind"][:, before:] = NO_SHAPE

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
        shape = tables.num_worlds, len(joints)
        seen, marks, table = np.zeros(shape, JOINT_SEEN), np.full(shape, NEW, np.uint8), np.zeros(shape, JOINT)
        states = np.zeros(shape, JOINT_STATE)
        before = {
            pair: index
            for index, pair in enumerate(zip(self.joint_entities, (row[:-1] for row in tables.joint_topology.tolist())))
        }
        for index, pair in enumerate(zip(entities, (row[:-1] for row in topology.tolist()))):
            if pair in before:
                old = before[pair]
                seen[:, index], marks[:, index] = self.joint_seen[:, old], self.joint_marks[:, old]
                table[:, index], states[:, index] = tables.joints[:, old], tables.joint_states[:, old]
        self.joint_entities, self.joint_seen, self.joint_marks = entities, seen, marks
        self.jointed = {slot for row in rows if row[0] != SPRING for slot in row[1:3]}
        tables.joint_topology, tables.joints, tables.joint_states = topology, table, states
        tables.world_changes |= FRESH

    def _watch(self, archetypes: list[Archetype]) -> None:
        dimension = self.dimension
        self.watches = []
        self.places, self.joint_places = np.zeros(len(self.entities), PLACE), np.zeros(len(self.joint_entities), PLACE)
        index_of = {entity: index for index, entity in enumerate(self.joint_entities)}
        outputs = {
            dimension.transform: (self.places, "transform", "x"),
            dimension.body: (self.places, "body", "vel_x"),
            dimension.joint: (self.joint_places, "body", "position"),
        }
        wanted = {*outputs, dimension.collider, CenterOfMass, Inertia3D, Part, Pooled}
        for archetype in archetypes:
            body_slots = np.array([self.slot_of.get(entity, -1) for entity in archetype.entities], np.int64)
            for cls, column in archetype.columns.items():
                if cls not in wanted or cls not in READERS:
                    continue
                of_joints = cls is dimension.joint
                slots = np.array([index_of[each] for each in archetype.entities]) if of_joints else body_slots
                self.watches.append(Watch(column, archetype.entities, slots, of_joints))
                if cls in outputs:
                    places, name, first_field = outputs[cls]
                    rows, data = np.flatnonzero(slots >= 0), column.data
                    start = data.ctypes.data + offset_of(schema_of(cls).dtype, first_field)
                    places[name][slots[rows]] = start + rows * data.itemsize
                    places[f"{name}_stride"][slots[rows]] = data.shape[1] * data.itemsize

"""The soft law's tables, from the components that an MJCF model brings."""

from typing import Any, NamedTuple

import numpy as np

from keel_gym import robot_components as r
from keel_gym.compiled.tables import expanded, is_shared, shared
from keel_gym.components import Collider3D
from keel_gym.ecs import World
from keel_gym.ecs.storage import Column
from keel_gym.engines import soft_tables as soft
from keel_gym.engines.protocol import HINGE, NO_SHAPE, SLIDER, Feature
from keel_gym.errors import PhysicsError, suggest
from keel_gym.physics.assets.mjcf import conflict_between
from keel_gym.physics.model.soft_fields import FIELDS, Source, blank_table
from keel_gym.physics.sync.columns import Sync

_TABLES = {
    "bodies": soft.SOFT_BODY, "shapes": soft.SOFT_SHAPE, "joints": soft.SOFT_JOINT, "actuators": soft.ACTUATOR,
    "pairs": soft.PAIR,
}  # fmt: skip


def entities_with(world: World, cls: type) -> list[int]:
    """In the order that they were spawned."""
    archetypes = world.store.archetypes.values()
    return sorted(entity for each in archetypes if cls in each.columns for entity in each.entities)


def first_world(world: World, entity: int, cls: type) -> Any:
    """A component as the first world has it."""
    column, row = world.store.place_of(entity, cls)
    return cls(*column.data[0, row].item())


def terms_of(world: World, entity: int) -> list[tuple[int, float]]:
    """The joints whose positions make up an actuator's or a tendon's length, with their coefficients."""
    if world.has_component(entity, r.Actuator):
        entity = first_world(world, entity, r.Actuator).target
    if not world.has_component(entity, r.Tendon):
        return [(entity, 1.0)]
    terms = (first_world(world, each, r.TendonTerm) for each in entities_with(world, r.TendonTerm))
    return [(term.joint, term.coefficient) for term in terms if term.tendon == entity]


def file_options(world: World) -> r.SolverOptions | None:
    """Those of the scene's MJCF model, if it has one."""
    entities = entities_with(world, r.SolverOptions)
    return first_world(world, entities[0], r.SolverOptions) if entities else None


def choose_integrator(world: World, name: str | None) -> None:
    """Have a scene's MJCF models use an integrator other than their own."""
    if name is None:
        return
    choices = {each.name.lower(): each for each in r.Integrator}
    if str(name).lower() not in choices:
        raise ValueError(f'unknown integrator "{name}"{suggest(name, choices)}')
    if file_options(world) is None:
        raise ValueError("integrator is a choice for MJCF models, and this scene has none; leave it out")
    world.set(entities_with(world, r.SolverOptions), r.SolverOptions, integrator=int(choices[name.lower()]))


class _Layout(NamedTuple):
    """What the tables were built for."""

    revision: int
    owners: np.ndarray | None
    topology: np.ndarray | None


class SoftModel:
    """Keeps `tables.soft` in step with the columns. With `default_gravity`, gravity is the file's."""

    def __init__(self, world: World, sync: Sync, engine: Any, default_gravity: bool) -> None:
        self._world, self._store, self._sync, self._tables = world, world.store, sync, sync.tables
        self._engine, self._default_gravity = engine, default_gravity
        self._built = _Layout(-1, None, None)
        self._sources: list[Source] = []
        self._structure: list[tuple[Column, int, np.ndarray]] = []  # columns whose changes call for new tables
        self._gravity: tuple[float, ...] | None = None
        self._live: list[Source] = []
        self._writes = self._model_revision = -1

    def follow_layout(self) -> None:
        if self._built.revision == self._store.revision or self._tables.planar:
            return
        holders = entities_with(self._world, r.SolverOptions)
        if holders and Feature.SOFT_LAW not in self._engine.features:
            raise self._error(holders[0], f'{self._engine.name} cannot step an MJCF model; use engine="simd"')
        if holders:
            self._sync.follow_layout()
            self._build(holders)
        elif self._tables.soft is not None:
            self._tables.soft = None
            self._tables.revision += 1
        self._built = _Layout(self._store.revision, self._tables.owners, self._tables.joint_topology)

    def take_over_gravity(self) -> None:
        """From now on, gravity is what the caller sets."""
        self.follow_layout()
        self._default_gravity = False

    def push(self) -> None:
        """Just before a step, carry writes into the tables."""
        tables, built = self._tables, self._built
        if tables.soft is None:
            return
        moved = built.owners is not tables.owners or built.topology is not tables.joint_topology
        if self._writes != self._store.writes or not self._store.fixed:
            for column, revision, rows in self._structure:
                moved = moved or ((column.lent or column.revision != revision) and (column.data != rows).any())
            self._live = [source for source in self._sources if source.was_written()]
        if moved:
            self._built = built._replace(revision=-1)
            self.follow_layout()
        for source in self._live:
            self._copy(source)
        if self._model_revision != tables.model_revision:
            self._refuse_bounces()
        self._writes, self._model_revision = self._store.writes, tables.model_revision

    def _error(self, entity: int, message: str, world: int | None = None) -> PhysicsError:
        who = self._store.describe(entity) if world is None else self._sync.describe(entity, world)
        return PhysicsError(f"{who}: {message}")

    def _shared(self, entity: int, cls: type, *fields: str) -> Any:
        """A component, of which some fields, or all, must be the same in every world."""
        column, row = self._store.place_of(entity, cls)
        for name in fields or column.schema.names:
            if (column.fields[name][:, row] != column.fields[name][0, row]).any():
                raise self._error(entity, f"{cls.__name__}.{name} must be a number, and the same in every world")
        return first_world(self._world, entity, cls)

    def _slot(self, entity: int, cls: type, field: str, body: bool) -> int:
        target = getattr(self._shared(entity, cls, field), field)
        slot = self._sync.layout.slot_of.get(target)
        if slot is None or (
            self._tables.owners[slot] != slot if body else not self._world.has_component(target, Collider3D)
        ):
            raise self._error(
                entity, f"{cls.__name__}.{field} is {target}, which is no {'body' if body else 'collider'}"
            )
        return slot

    def _slot_pairs(self, cls: type, body: bool) -> np.ndarray:
        slots = [self._slot(entity, cls, field, body) for entity in entities_with(self._world, cls) for field in "ab"]
        return np.array(slots, np.int64).reshape(-1, 2)

    def _actuator_states(self) -> tuple[list[int], np.ndarray]:
        """The actuators, and their column itself, for the engine to read and write."""
        held = [each for each in self._store.archetypes.values() if r.ActuatorState in each.columns and each.entities]
        if len(held) > 1:
            raise self._error(held[1].entities[0], "every actuator must have the same components")
        if not held:
            return [], np.zeros((self._tables.num_worlds, 0), soft.ACTUATOR_STATE)
        column = held[0].columns[r.ActuatorState]
        column.lend()
        return held[0].entities, column.data[:, : len(held[0].entities)].view(soft.ACTUATOR_STATE)

    def _build(self, holders: list[int]) -> None:
        world, tables, layout = self._world, self._tables, self._sync.layout
        options = self._options(holders)
        actuators, states = self._actuator_states()
        for entity in set(actuators).symmetric_difference(entities_with(world, r.Actuator)):
            raise self._error(entity, "an Actuator and an ActuatorState go together")
        places = {
            "bodies": layout.slot_of, "shapes": layout.slot_of, "joints": _numbers(layout.joint_entities),
            "actuators": _numbers(actuators), "pairs": _numbers(entities_with(world, r.ContactPair)),
        }  # fmt: skip
        sizes = {name: len(layout.entities if rows is layout.slot_of else rows) for name, rows in places.items()}
        rows = {name: blank_table(name, dtype, sizes[name]) for name, dtype in _TABLES.items()}
        self._sources = [
            Source(archetype.columns[cls], archetype.entities, places[FIELDS[cls].table])
            for archetype in self._store.archetypes.values()
            for cls in archetype.columns
            if cls in FIELDS and archetype.entities
        ]
        self._live = []
        for source in self._sources:
            if source.cls is r.SoftContact:
                rows["shapes"]["from_file"][source.places] = 1.0
        tables.soft = soft.SoftTables(
            options, actuator_states=states, terms=self._terms(places),
            pair_slots=self._slot_pairs(r.ContactPair, False), excluded=self._slot_pairs(r.Exclusion, True),
            **{name: shared(each, tables.num_worlds) for name, each in rows.items()},
        )  # fmt: skip
        for source in self._sources:
            self._copy(source)
        self._ask_for_accelerations()
        self._structure = [
            (column, column.revision, column.data[0].copy())
            for archetype in self._store.archetypes.values()
            for cls, column in archetype.columns.items()
            if cls in (r.SolverOptions, r.TendonTerm, r.Exclusion)
        ]
        tables.revision += 1
        tables.model_revision += 1

    def _options(self, holders: list[int]) -> soft.SoftOptions:
        first = self._shared(holders[0], r.SolverOptions)
        for other in holders[1:]:
            if problem := conflict_between(vars(first), vars(self._shared(other, r.SolverOptions))):
                raise self._error(other, f"it cannot join {self._store.describe(holders[0])}: {problem}")
        gravity = first.gravity_x, first.gravity_y, first.gravity_z
        if not (1e-9 <= first.timestep < 1e3 and 0 < first.impedance_ratio < 1e12 and np.abs(gravity).max() < 1e12):
            raise self._error(
                holders[0], "SolverOptions needs timestep and impedance_ratio above 0, and finite gravity"
            )
        if first.integrator not in list(r.Integrator):
            raise self._error(holders[0], "SolverOptions.integrator must be EULER (0), RK4 (1) or IMPLICITFAST (2)")
        if self._default_gravity and gravity != self._gravity:
            self._tables.gravity[:] = self._tables.base_gravity = self._gravity = gravity
        return soft.SoftOptions(**{name: getattr(first, name) for name in soft.SoftOptions._fields})

    def _terms(self, places: dict[str, dict[int, int]]) -> np.ndarray:
        for entity in entities_with(self._world, r.TendonTerm):
            self._shared(entity, r.TendonTerm)
        terms, kinds = [], self._tables.joint_topology["kind"]
        for actuator, index in places["actuators"].items():
            self._shared(actuator, r.Actuator, "target")
            for joint, coefficient in terms_of(self._world, actuator):
                row = places["joints"].get(joint)
                if row is None or kinds[row] not in (HINGE, SLIDER):
                    raise self._error(actuator, "Actuator.target must be a HINGE, a SLIDER, or a Tendon of those")
                terms.append((index, row, coefficient))
        return np.array(terms, soft.TERM)

    def _copy(self, source: Source) -> None:
        tables, name = self._tables, FIELDS[source.cls].table
        for field, worlds, values in source.changes(self._error):
            assert tables.soft is not None
            table = getattr(tables.soft, name)
            if is_shared(table) and len(worlds) == len(table) and (values == values[0]).all():
                worlds, values = worlds[:1], values[:1]
            elif is_shared(table):
                table = expanded(table)
                tables.soft = tables.soft._replace(**{name: table})
                tables.revision += 1
            source.write(table, field, worlds, values)
            tables.model_revision += 1

    def _refuse_bounces(self) -> None:
        """A collider's default restitution asks for nothing."""
        shapes = self._tables.shapes
        shapes = shapes[:1] if is_shared(shapes) else shapes
        bounces = shapes["restitution"]
        if bounces.any():
            asked = (bounces > 0) & (bounces != Collider3D.restitution) & (shapes["kind"] != NO_SHAPE)
            for world, slot in np.argwhere(asked)[:1].tolist():
                problem = "beside an MJCF model contacts are soft, and cannot bounce; set Collider3D.restitution to 0"
                raise self._error(int(self._sync.layout.entities[slot]), problem, world)

    def _ask_for_accelerations(self) -> None:
        world = self._world
        kinds = {first_world(world, each, r.RobotSensor).sensor_type for each in entities_with(world, r.RobotSensor)}
        self._engine.wants_accelerations = not kinds.isdisjoint(r.ACCELERATION_SENSORS)


def _numbers(entities: list[int]) -> dict[int, int]:
    return {entity: index for index, entity in enumerate(entities)}

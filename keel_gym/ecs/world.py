"""The world: entities, their components, and selections along the world axis."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from keel_gym.ecs.component import schema_of, schemas
from keel_gym.ecs.pools import Pooled, members_of, revive
from keel_gym.ecs.query import QueryResult, matching, read_only
from keel_gym.ecs.schedule import Phase, Schedule, System
from keel_gym.ecs.storage import Column, Store

T = TypeVar("T")
S = TypeVar("S", bound=System)
Ref = int | str
"""An entity, by id or by name."""
Target = Ref | Iterable[Ref]
"""An entity, a pool's name, a pattern such as "arm/*", or a list of those. Several add an axis after the world axis."""


@functools.lru_cache(4096)
def _one(row: int) -> np.ndarray:
    return np.array([row])


def _of_rows(value: np.ndarray, axes: int, rows: slice) -> np.ndarray:
    """The share of a value that belongs to some entities. They run along the last of the first `axes` axes."""
    return value if not value.ndim or value.shape[axes - 1] == 1 else value[(*[slice(None)] * (axes - 1), rows)]


class World:
    """Entities and their components.

    A new world has no world axis. `replicate(n)` fixes its layout and gives every column the shape (n, rows);
    `world[selection]` then narrows any read or write to some of those worlds.
    """

    def __init__(self) -> None:
        self.store = Store()
        self.schedule = Schedule()
        self.indices = np.zeros(1, np.int64)  # the worlds in view
        # The same as a numpy index: an int hides the world axis, `...` is every world, an array copies.
        self.selection: Any = 0

    # The world axis

    def replicate(self, num_worlds: int) -> None:
        """Fix the layout and become `num_worlds` copies of this world."""
        if operator.index(num_worlds) < 1:
            raise ValueError(f"a batch needs at least one world, not {num_worlds}")
        self.store.replicate(num_worlds)
        self.indices, self.selection = self.store.everywhere, ...

    @property
    def num_worlds(self) -> int:
        """How many worlds are selected; 1 without a world axis."""
        return len(self.indices)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one value in each world: (num_worlds,), or () without a world axis."""
        return () if type(self.selection) is int else self.indices.shape

    def __getitem__(self, selection: Any) -> Self:
        """Some of the worlds, by mask, indices or slice. One integer gives a world without the axis."""
        if type(self.selection) is int:
            raise IndexError("this world has no world axis to select from")
        picked = self.indices[selection]
        if picked.ndim > 1:
            raise IndexError(f"a selection of worlds has one axis, not shape {np.shape(selection)}")
        view = object.__new__(type(self))
        view.__dict__ = self.__dict__.copy()
        view.indices = picked if picked.ndim and picked.base is None else np.array(picked, ndmin=1)
        view.selection = view.indices if picked.ndim else int(picked)
        return view

    # Structural changes, deferred until flush

    def spawn(self, *components: Any, name: str | None = None) -> int:
        """Queue a new entity with these component instances, and return its id. It exists from the next `flush`.

        A `name` stands for the id in every call. Raises ValueError if it is taken, or if two components have one type.
        """
        store = self.store
        types = tuple(map(type, components))
        queue = store.spawns.get(types)
        if queue is None:
            self._check_spawn(types)
        encoded = [schemas[cls].encode(instance) for cls, instance in zip(types, components)]
        entity = store.next_id
        if name is not None:
            self._claim_names({name: entity})
        if queue is None:
            queue = store.spawns[types] = [], []
        queue[0].append(entity)
        queue[1].append(encoded)
        store.next_id += 1
        return entity

    def spawn_many(self, count: int, *components: Any) -> np.ndarray:
        """Queue `count` entities. Each field is one value for all, or an array with one value each."""
        if operator.index(count) < 0:
            raise ValueError(f"cannot spawn {count} entities")
        self._check_spawn(tuple(map(type, components)))
        rows = {}
        for instance in components:
            schema = schemas[type(instance)]
            if schema.dtype is None:
                raise TypeError(f"{schema.cls.__name__} has a field that is not a number; spawn these one by one")
            rows[schema.cls] = schema.table(instance, (count,))
        first = self.store.next_id
        self.store.next_id += count
        self.store.commands.append(partial(self.store.insert, list(range(first, first + count)), rows))
        return np.arange(first, first + count)

    def despawn(self, entity: Ref) -> None:
        """Queue an entity's removal. A pool's member dies at once, in the selected worlds."""
        entity = self.store.resolve(entity)
        if not self.set(entity, Pooled, alive=False):
            self.store.require_open_layout(f"despawn {self.store.describe(entity)}")
            self.store.commands.append(partial(self.store.despawn, entity))

    def add_component(self, entity: Ref, component: Any) -> None:
        """Queue a component for an entity, replacing one of the same type."""
        self._queue_change(entity, type(component), schema_of(type(component)).encode(component))

    def remove_component(self, entity: Ref, cls: type) -> None:
        """Queue the removal of an entity's component of the type `cls`."""
        self._queue_change(entity, schema_of(cls).cls, None)

    def flush(self) -> None:
        """Apply the queued structural changes."""
        self.store.flush()

    def _queue_change(self, entity: Ref, cls: type, encoded: Any) -> None:
        self.store.require_open_layout(f"add or remove {cls.__name__}")
        entity = self.store.resolve(entity)
        if self.has_component(entity, Pooled):
            raise ValueError(f"{self.store.describe(entity)} is in a pool, whose members all keep the same components")
        self.store.commands.append(partial(self.store.change_component, entity, cls, encoded))

    def _check_spawn(self, types: tuple[type, ...]) -> None:
        self.store.require_open_layout("spawn")
        for index, cls in enumerate(types):
            if cls is type:
                raise TypeError("spawn() takes component instances, such as Position(), not classes")
            if schema_of(cls).cls in types[:index]:
                raise ValueError(f"Duplicate component {cls.__name__} in spawn()")

    def _claim_names(self, entities: dict[str, int], *reserved: str) -> None:
        for name in (*entities, *reserved):
            if not isinstance(name, str) or not name:
                raise TypeError(f"a name is non-empty text, not {name!r}")
            if name in self.store.names or name in self.store.pools:
                raise ValueError(f'the name "{name}" is taken')
        self.store.names.update(entities)
        self.store.name_of.update((entity, name) for name, entity in entities.items())

    # Pools

    def add_pool(self, name: str, capacity: int, *components: Any) -> None:
        """Queue `capacity` dead copies of one entity, named "name/0", "name/1" and so on."""
        if operator.index(capacity) < 1:
            raise ValueError(f'pool "{name}" needs a capacity of at least 1')
        self._claim_names({}, name, *(f"{name}/{index}" for index in range(capacity)))
        members = self.spawn_many(capacity, *components, Pooled()).tolist()
        self._claim_names({f"{name}/{index}": entity for index, entity in enumerate(members)})
        self.store.pools[name] = tuple(members)
        self.store.pool_templates[name] = {type(each): schemas[type(each)].table(each, ()) for each in components}

    def spawn_from(self, pool: str, *components: Any, count: int | None = None, where: Any = True) -> Any:
        """Bring one member to life in each selected world, or `count` of them, and return their indices in the pool.

        The fields that `components` were given replace the pool's own. They, and the mask `where`, may be arrays of
        shape (worlds,), or with a count (worlds, count). Where the mask is false nothing is born, and the index is -1.
        Raises `PoolFullError`, and changes nothing, if a world has too few dead members.
        """
        if count is not None and operator.index(count) < 0:
            raise ValueError(f"cannot spawn {count} members; to vary their number by world, use the mask `where`")
        wanted = np.empty(self.shape if count is None else (*self.shape, count), bool)
        wanted[...] = schemas[Pooled].convert("alive", where, wanted.shape)
        return revive(self.store, self.indices, pool, components, wanted)[()]

    def despawn_from(self, pool: str, mask: Any = True) -> None:
        """Kill the members where `mask`, shaped (worlds, capacity), is true."""
        alive = self.alive(pool)
        dying = schemas[Pooled].convert("alive", mask, alive.shape)
        self.set(pool, Pooled, alive=alive & np.logical_not(dying))

    def alive(self, pool: str) -> np.ndarray:
        """Which members live: (worlds, capacity)."""
        members_of(self.store, pool)
        return self.get(pool, Pooled)["alive"]

    # Reads and writes

    def entity(self, name: str) -> int:
        """The id of the entity with this name. An unknown name raises, and suggests the nearest."""
        return self.store.resolve(name)

    def robot(self, name: str = "robot") -> Any:
        """A URDF or MJCF model's `keel_gym.physics.Robot`, over the selected worlds."""
        if self.schedule.find_robot is None:
            raise RuntimeError("a robot needs 3D physics: call setup_physics_3d first; a task's starts after its setup")
        return self.schedule.find_robot(self, name)

    def match(self, pattern: str, cls: type | None = None) -> list[str]:
        """The names that fit a pattern with `*`, `?` or `[abc]`, in the order spawned, of entities that have `cls`.

        Raises ValueError if there are none.
        """
        return [self.store.name_of[entity] for entity in self.store.entities(pattern, cls)]

    def is_alive(self, entity: Ref) -> Any:
        """Whether the entity has been flushed and not despawned; for a pool's member, in each world."""
        if isinstance(entity, str):
            entity = self.store.names.get(entity, 0)
        archetype = self.store.archetype_of.get(entity)
        if archetype is not None and Pooled in archetype.columns:
            return self.get(entity, Pooled)["alive"]
        return archetype is not None

    def has_component(self, entity: Ref, cls: type) -> bool:
        """Whether the entity has a component of the type `cls`, as of the last flush."""
        archetype = self.store.archetype_of.get(self.store.resolve(entity))
        return archetype is not None and cls in archetype.columns

    def query(self, *terms: Any) -> QueryResult:
        """Iterate over it for one tuple of columns for each archetype that has all the components in `terms`.

        A term may also be `Entity`, for the ids, `Optional[C]` or `Without[C]`. Numeric columns are structured arrays,
        shaped (rows,) or (worlds, rows), that write through; for a selection of some worlds they are read-only copies.
        The result also has `entities()` and `count()`.
        """
        return QueryResult(self.store, terms, self.selection)

    def query_one(self, cls: type) -> Any:
        """`get` for the first entity that has `cls`, or None."""
        archetypes = matching(self.store, (cls,))
        return self.get(archetypes[0].entities[0], cls) if archetypes else None

    def get(self, target: Target, cls: type, *fields: str) -> Any:
        """A copy of a component's fields: a dict of plain values, or a read-only structured array over worlds.

        Naming `fields` gives only those, which is quicker in a large batch.
        Without a world axis, an entity that lacks the component gives None; with one, that is an error.
        """
        column, row = self._locate(target, cls)
        selection = self.selection
        if column is None:
            return None
        if type(row) is list:
            whole = [each.read(self.indices, rows, fields) for each, rows in row]
            values = whole[0] if len(whole) == 1 else np.concatenate(whole, axis=1)
            return read_only(values[0] if type(selection) is int else values)
        if type(selection) is not int:
            return read_only(column.read(self.indices, _one(row), fields)[:, 0])
        if fields:
            column.schema.check_names(fields)
            everything = self.get(target, cls)
            return {name: everything[name] for name in fields}
        if column.numeric:
            found = (
                column.read(self.indices, _one(row)).item()
                if column.port or column.schema.arrays
                else column.data.item(selection, row)
            )
            return dict(zip(column.schema.names, found))
        return {name: getattr(column.items[row], name) for name in column.schema.names}

    def get_component(self, entity: Ref, cls: type[T]) -> T | None:
        """`get`, as an instance of `cls`. Only a list column hands out the stored instance itself."""
        column, row = self._locate(entity, cls)
        if column is None:
            return None
        if not column.numeric:
            return column.items[row]
        values = self.get(entity, cls)
        return cls(**{name: values[name] for name in column.schema.names})

    def set(self, target: Target, cls: type, /, **fields: Any) -> bool:
        """Write fields in place; values spread over the selected worlds. False if the component is absent."""
        column, row = self._locate(target, cls, lenient=cls is Pooled)
        schema = column.schema if column else schema_of(cls)
        if not fields.keys() <= schema.types.keys():
            schema.check_names(fields)
        if column is None:
            return False
        if type(row) is list:
            self._set_many(row, fields)
            return True
        shape = self.shape
        for name, value in fields.items() if column.numeric else ():
            exact = type(value) is np.ndarray and value.dtype == float and value.shape == shape
            if not (type(value) is float or exact) or schema.types[name] is not float:
                fields[name] = value = schema.convert(name, value, shape)
            if shape and type(value) is not float and value.ndim:
                fields[name] = value[:, None]
        if self.store.fixed:
            column.write(self.indices, _one(row)[None], fields)
            return True
        for name, value in fields.items():  # one world has nothing to share, and its sets are many
            if column.numeric:
                column.fields[name][0, row] = value
            else:
                setattr(column.items[row], name, value)
        column.revision += 1
        self.store.writes += 1
        return True

    def _set_many(self, runs: list[tuple[Column, np.ndarray]], fields: dict[str, Any]) -> None:
        shape = (*self.shape, sum(len(rows) for _, rows in runs))
        values = {name: runs[0][0].schema.convert(name, value, shape) for name, value in fields.items()}
        start = 0
        for column, rows in runs:
            part = slice(start, start + len(rows))
            own = {name: _of_rows(value, len(shape), part) for name, value in values.items()}
            column.write(self.indices, rows[None], own)
            start += len(rows)

    def _locate(self, target: Any, cls: type, lenient: bool = False) -> tuple[Column | None, Any]:
        """A column and a row; for several entities, the first column and a list of (column, rows) runs."""
        store = self.store
        if type(target) is not int:
            if type(target) is str and target in store.names:
                target = store.names[target]
            else:
                members = store.members(target, cls)
                if members is not None:
                    runs = self._runs(members, cls)
                    return runs[0][0], runs
                target = store.resolve(target)
        archetype = store.archetype_of.get(target)
        column = archetype.columns.get(cls) if archetype else None
        if column is not None:
            return column, store.row_of[target]
        return store.place_of(target, cls) if self.shape and not lenient else (None, 0)

    def _runs(self, members: tuple[int, ...], cls: type) -> list[tuple[Column, np.ndarray]]:
        key = "runs", members, cls
        if key not in self.store.queries:
            runs: list[tuple[Column, list[int]]] = []
            for entity in members:
                column, row = self._locate(entity, cls, lenient=True)
                if column is None or not column.numeric:
                    raise ValueError(f"{self.store.describe(entity)} has no numeric {cls.__name__}")
                if not runs or runs[-1][0] is not column:
                    runs.append((column, []))
                runs[-1][1].append(row)
            if not runs:
                raise ValueError("name at least one entity")
            if len(self.store.queries) > 1024:  # groups that differ on every call must not pile up
                self.store.queries.clear()
            self.store.queries[key] = [(column, np.array(rows)) for column, rows in runs]
        return self.store.queries[key]

    # Systems, events and resources

    def system(self, phase: Phase, after: System | Iterable[System] | None = None) -> Callable[[S], S]:
        """Decorate a function of (world, dt, *resources) to run on every tick, by phase and then in the order added.

        Resources are found by their annotated types. Raises ValueError if a system in `after` is not here yet, or is in
        a later phase.
        """

        def add(function: S) -> S:
            self.schedule.add(phase, function, after)
            return function

        return add

    def tick(self, dt: float) -> None:
        """Drop the last tick's events, run every system, and flush."""
        if not 0 <= dt < math.inf:
            raise ValueError(f"dt must be a finite number of seconds, 0 or more, not {dt}")
        self.schedule.run(self, dt)
        if not self.store.fixed:
            self.store.flush()

    def emit(self, event: Any) -> None:
        """Add an event, for `read_events` to give until the next tick begins."""
        self.schedule.events.setdefault(type(event), []).append(event)

    def read_events(self, cls: type[T]) -> Iterator[T]:
        """This tick's events of one type. Reading does not use them up."""
        events = self.schedule.read(cls)
        if self.num_worlds == self.store.num_worlds:
            return events
        selected = frozenset(self.indices.tolist())
        return (event for event in events if not hasattr(event, "world") or event.world in selected)

    def insert_resource(self, resource: Any, *, type_: type | None = None) -> None:
        """Store one object under its own type, or under `type_`, replacing any that was there."""
        self.schedule.resources[type_ or type(resource)] = resource

    def get_resource(self, cls: type[T]) -> T | None:
        """The resource of this type, or None."""
        return self.schedule.resources.get(cls)

    def has_resource(self, cls: type) -> bool:
        """Whether a resource of this type is stored."""
        return cls in self.schedule.resources

    def remove_resource(self, cls: type[T]) -> T | None:
        """Take out the resource of this type and return it, or None if there was none."""
        return self.schedule.resources.pop(cls, None)

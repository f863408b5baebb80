"""Archetypes and their columns, and the deferred changes that move rows between them."""

import fnmatch
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from keel_gym.ecs.component import Schema, schema_of
from keel_gym.errors import suggest


class Column:
    """One component of one archetype: a structured array of (worlds, capacity), or a list of instances.

    All worlds share one read-only row, with a stride of 0, until something writes them apart. Physics may stand in as
    the `port`, and then answers for the fields that it keeps itself: so read and write through the methods.
    """

    def __init__(self, schema: Schema, store: "Store") -> None:
        self.schema, self._store = schema, store
        self.items: list[Any] = []
        self.numeric = schema.dtype is not None
        self.revision = 0  # counts writes; once a view is lent, those can no longer be counted
        self.lent = self.shared = False
        self.written: set[str] | None = None  # the fields ever written since it was shared; None for any
        self.port: Any = None
        self.adopt(np.zeros((1, 0), schema.dtype))

    def adopt(self, data: np.ndarray) -> None:
        self.data = data
        self.fields = {name: data[name] for name in data.dtype.names or ()}
        self._store.placement += 1

    def share(self, num_worlds: int, rows: int) -> None:
        self._row = self.data[:1, :rows].copy()
        self.adopt(np.broadcast_to(self._row[0], (num_worlds, rows)))
        self.shared, self.lent, self.written = True, False, set()

    def expand(self) -> None:
        """Give each world memory of its own."""
        if self.shared:
            self.shared = False
            self.adopt(np.repeat(self._row, len(self.data), axis=0))

    def lend(self) -> None:
        """Let others hold `data`, which from now on stays where it is and shows every field."""
        if not self.lent:
            self.expand()
            self.lent, port, self.port = True, self.port, None
            self._store.writes += 1
            self._store.placement += 1
            if port:
                port.release()

    def read(self, worlds: np.ndarray, rows: np.ndarray, names: tuple[str, ...] = ()) -> np.ndarray:
        """A copy of some rows of some worlds, with all their fields or some."""
        if names:
            dtype, floats = self.schema.part(names)
            if self.port and floats:
                return self.port.read_floats(worlds, rows, names).view(dtype)[..., 0]
            return self.read(worlds, rows)[list(names)].astype(dtype)
        if self.port and self.port.live:
            return self.port.read(worlds, rows)
        if self.shared:
            return self._row.take(rows, 1).repeat(len(worlds), 0)
        # `take` copies records as bytes, many times faster than indexing.
        if worlds is self._store.everywhere:
            return self.data.take(rows, 1)
        return self.data.take(np.add.outer(worlds * self.data.shape[1], rows))

    def write(self, worlds: np.ndarray, rows: np.ndarray, fields: dict[str, Any]) -> None:
        """`rows` has a list for each world, or one for all, and the values spread over (worlds, rows)."""
        store = self._store
        everywhere = worlds is store.everywhere and len(rows) == 1
        uniform = everywhere and self.shared and not store.sealed and not any(map(np.ndim, fields.values()))
        self.revision += 1
        store.writes += 1
        if self.written is not None:
            self.written.update(fields)
        if self.port:
            if self.port.write(worlds, rows, fields, uniform):
                return
            self.lend()
        if uniform and self.shared:
            for name, value in fields.items():
                self._row[name][0, rows[0]] = value
        elif len(worlds):
            self.expand()
            place = (slice(None), rows[0]) if everywhere else (worlds[:, None], rows)
            for name, value in fields.items():
                self.fields[name][place] = value
            store.dirty[slice(None) if everywhere else worlds] = True

    def locate(self, name: str, row: int) -> tuple[int, int, int | None, int]:
        """A field's address and stride, until the store's `placement` changes; and its port's kind and slot for it."""
        view = self.fields[name][:, row]
        return self.port and self.port.locate(name, row) or (view.ctypes.data, view.strides[0], None, 0)

    def extend(self, start: int, rows: Any) -> None:
        if not self.numeric:
            self.items.extend(rows)
            return
        stop = start + len(rows)
        if stop > self.data.shape[1]:
            grown = np.zeros((1, max(stop, 2 * start, 8)), self.data.dtype)
            grown[:, :start] = self.data[:, :start]
            self.adopt(grown)
        self.data[0, start:stop] = rows

    def decode(self, encoded: Sequence[Any]) -> Any:
        """Rows for `extend`, from what `Schema.encode` gave."""
        if not self.numeric:
            return encoded
        if self.data.itemsize == 0:
            return np.zeros(len(encoded), self.data.dtype)
        return np.frombuffer(b"".join(encoded), self.data.dtype)

    def swap_remove(self, row: int, last: int) -> None:
        if self.numeric:
            self.data[0, row] = self.data[0, last]
        else:
            self.items[row] = self.items[last]
            self.items.pop()


class Archetype:
    """The entities that have exactly one set of components."""

    def __init__(self, types: Iterable[type], store: "Store") -> None:
        self.columns = {cls: Column(schema_of(cls), store) for cls in types}
        self.entities: list[int] = []
        self.revision = 0  # counts arrivals and departures


class Store:
    """Everything that a world and its selections share."""

    def __init__(self) -> None:
        self.archetypes: dict[frozenset[type], Archetype] = {}
        self.archetype_of: dict[int, Archetype] = {}
        self.row_of: dict[int, int] = {}
        self.names: dict[str, int] = {}
        self.name_of: dict[int, str] = {}
        self.pools: dict[str, tuple[int, ...]] = {}
        self.pool_templates: dict[str, dict[type, np.ndarray]] = {}
        self.num_worlds = 1
        self.fixed = False
        self.ignored = np.zeros(1, bool)  # worlds whose results are about to be thrown away
        self.everywhere = np.zeros(1, np.int64)
        self.dirty = np.zeros(1, bool)  # worlds that were written since an env's step began
        self.sealed = False  # whether shared rows are what resets go back to, so that no write may change them
        self.placement = 0  # counts moves of memory, after which whoever holds an address must ask again
        self.revision = 0  # counts changes of layout
        self.writes = 0  # counts writes to any column
        self.queries: dict[Any, Any] = {}
        # Ids only ever grow, so each is its own generation and a stale one reaches nothing.
        self.next_id = 1
        self.first_pending_id = 1
        self.spawns: dict[tuple[type, ...], tuple[list[int], list[list[Any]]]] = {}
        self.commands: list[Callable[[], None]] = []

    def describe(self, entity: int) -> str:
        return f'entity "{self.name_of[entity]}"' if entity in self.name_of else f"entity {entity}"

    def resolve(self, entity: int | str) -> int:
        if not isinstance(entity, str):
            return entity
        if entity not in self.names:
            if entity in self.pools:
                raise ValueError(f'"{entity}" is a pool; name one member, such as "{entity}/0"')
            if any(sign in entity for sign in "*?["):
                raise ValueError(f'"{entity}" is a pattern, and this needs one entity; give its whole name')
            raise ValueError(f'no entity is named "{entity}"{suggest(entity, [*self.names, *self.pools])}')
        return self.names[entity]

    def members(self, target: Any, cls: Any = None) -> tuple[int, ...] | None:
        """The ids in a pool, a pattern or a sequence of entities; None for a single entity.

        A pattern matches only entities that have the component `cls`, or one of a tuple of them.
        """
        if isinstance(target, str):
            if target in self.names or target in self.pools or not any(sign in target for sign in "*?["):
                return self.pools.get(target)
            return self._matches(target, cls if isinstance(cls, tuple) else (cls,) if cls else ())
        if isinstance(target, int | np.integer):
            return None
        return tuple(int(one) for each in target for one in self.entities(each, cls))

    def entities(self, target: Any, cls: Any = None) -> tuple[int, ...]:
        """`members`, or else the one entity."""
        members = self.members(target, cls)
        return (self.resolve(target),) if members is None else members

    def _matches(self, pattern: str, classes: tuple[type, ...]) -> tuple[int, ...]:
        key = "pattern", pattern, classes
        if key not in self.queries:
            fitting = {
                name: entity
                for name, entity in self.names.items()
                if entity in self.archetype_of and (not classes or self.archetype_of[entity].columns.keys() & classes)
            }
            found = tuple(sorted(entity for name, entity in fitting.items() if fnmatch.fnmatchcase(name, pattern)))
            if not found:
                kind = " with a " + " or ".join(each.__name__ for each in classes) if classes else ""
                some = ", ".join(list(fitting)[:8]) + ", ..." * (len(fitting) > 8)
                raise ValueError(f'the pattern "{pattern}" matches no entity{kind}; there are: {some or "none"}')
            self.queries[key] = found
        return self.queries[key]

    def place_of(self, entity: int | str, cls: type) -> tuple[Column, int]:
        """The column and the row that hold one of an entity's components."""
        entity = self.resolve(entity)
        archetype = self.archetype_of.get(entity)
        if archetype is None or cls not in archetype.columns:
            raise ValueError(f"{self.describe(entity)} has no {schema_of(cls).cls.__name__}")
        return archetype.columns[cls], self.row_of[entity]

    def is_pending(self, entity: int) -> bool:
        return self.first_pending_id <= entity < self.next_id

    def require_open_layout(self, action: str) -> None:
        if self.fixed:
            raise RuntimeError(
                f"cannot {action}: this world's layout is fixed. Add entities in the scene or in Task.setup, "
                "and use a pool for those that come and go"
            )

    def archetype(self, types: Iterable[type]) -> Archetype:
        types = list(types)
        key = frozenset(types)
        if key not in self.archetypes:
            self.archetypes[key] = Archetype(types, self)
        return self.archetypes[key]

    def insert(self, entities: Sequence[int], rows: dict[type, Any]) -> None:
        archetype = self.archetype(rows)
        start = len(archetype.entities)
        for cls, column in archetype.columns.items():
            column.extend(start, rows[cls])
        archetype.entities.extend(entities)
        self.archetype_of.update(zip(entities, itertools.repeat(archetype)))
        self.row_of.update(zip(entities, itertools.count(start)))
        self.relaid(archetype)

    def take(self, entity: int, keep: bool) -> dict[type, Any]:
        """Remove an entity's row; with `keep`, hand its components back for `insert`."""
        archetype, row = self.archetype_of.pop(entity), self.row_of.pop(entity)
        last = len(archetype.entities) - 1
        rows = {}
        for cls, column in archetype.columns.items():
            if keep:
                rows[cls] = column.data[0, row : row + 1].copy() if column.numeric else [column.items[row]]
            column.swap_remove(row, last)
        moved = archetype.entities.pop()
        if row != last:
            archetype.entities[row] = moved
            self.row_of[moved] = row
        self.relaid(archetype)
        return rows

    def despawn(self, entity: int) -> None:
        if entity in self.archetype_of:
            self.take(entity, keep=False)
            if entity in self.name_of:
                del self.names[self.name_of.pop(entity)]

    def change_component(self, entity: int, cls: type, encoded: Any | None) -> None:
        """Give `entity` a component, or with None take it away."""
        if entity not in self.archetype_of or (encoded is None and cls not in self.archetype_of[entity].columns):
            return
        rows = self.take(entity, keep=True)
        if encoded is None:
            del rows[cls]
        else:
            rows[cls] = self.archetype([*rows, cls]).columns[cls].decode([encoded])
        self.insert([entity], rows)

    def flush(self) -> None:
        # A command can only name an id that was handed out before it, so spawns may all go first.
        while self.spawns or self.commands:
            spawns, self.spawns = self.spawns, {}
            for types, (entities, encoded) in spawns.items():
                columns = self.archetype(types).columns
                self.insert(entities, {cls: columns[cls].decode(rows) for cls, rows in zip(types, zip(*encoded))})
            self.first_pending_id = self.next_id
            commands = iter(self.commands)
            self.commands = []
            try:
                for command in commands:
                    command()
            finally:
                self.commands[:0] = commands

    def replicate(self, num_worlds: int) -> None:
        self.require_open_layout("replicate it again")
        self.flush()
        self.archetypes = {key: archetype for key, archetype in self.archetypes.items() if archetype.entities}
        for archetype in self.archetypes.values():
            for cls, column in archetype.columns.items():
                if not column.numeric:
                    raise TypeError(
                        f"{self.describe(archetype.entities[0])}: {cls.__name__} has a field that is not a number, "
                        "so it cannot be batched, reset or saved in a snapshot; keep such data in a resource"
                    )
        for archetype in self.archetypes.values():
            for column in archetype.columns.values():
                column.share(num_worlds, len(archetype.entities))
            self.relaid(archetype)
        self.num_worlds, self.fixed = num_worlds, True
        self.ignored, self.dirty = np.zeros((2, num_worlds), bool)
        self.everywhere = np.arange(num_worlds)

    def relaid(self, archetype: Archetype) -> None:
        archetype.revision += 1
        self.revision += 1
        self.writes += 1
        self.queries.clear()

"""Queries: one tuple of column views for each matching archetype."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from keel_gym.ecs.component import Entity, schema_of
from keel_gym.ecs.storage import Archetype, Store


@dataclass(frozen=True)
class _Modifier:
    component: type

    def __class_getitem__(cls, component: type) -> Any:
        return cls(schema_of(component).cls)


class Without(_Modifier):
    """`Without[C]` skips archetypes that have C, and yields no column."""


class Optional(_Modifier):
    """`Optional[C]` yields C's column, or None where the archetype lacks it."""


def matching(store: Store, terms: tuple[Any, ...]) -> list[Archetype]:
    needed = {schema_of(term).cls for term in terms if term is not Entity and not isinstance(term, _Modifier)}
    barred = {term.component for term in terms if isinstance(term, Without)}
    return [
        archetype
        for types, archetype in store.archetypes.items()
        if archetype.entities and needed <= types and not barred & types
    ]


def read_only(array: np.ndarray) -> np.ndarray:
    array.setflags(write=False)
    return array


class QueryResult:
    """Iterate for column views; `entities()` and `count()` cover all matching archetypes, in the same order."""

    __slots__ = ("_store", "_terms", "_worlds")

    def __init__(self, store: Store, terms: tuple[Any, ...], worlds: Any) -> None:
        self._store, self._terms, self._worlds = store, terms, worlds

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        if type(self._worlds) is np.ndarray:
            return iter(self._views())
        key = self._terms if self._worlds is ... else (self._worlds, self._terms)
        views = self._store.queries.get(key)
        if views is None:
            views = self._store.queries[key] = self._views()
        return iter(views)

    def entities(self) -> list[int]:
        return [entity for archetype in matching(self._store, self._terms) for entity in archetype.entities]

    def count(self) -> int:
        return sum(len(archetype.entities) for archetype in matching(self._store, self._terms))

    def _views(self) -> list[tuple[Any, ...]]:
        terms = [term for term in self._terms if not isinstance(term, Without)]
        return [
            tuple(self._view(archetype, term) for term in terms) for archetype in matching(self._store, self._terms)
        ]

    def _view(self, archetype: Archetype, term: Any) -> Any:
        if term is Entity:
            return read_only(np.array(archetype.entities))
        column = archetype.columns.get(term.component if isinstance(term, Optional) else term)
        if column is None:
            return None
        if not column.numeric:
            return column.items
        count = len(archetype.entities)
        if type(self._worlds) is np.ndarray:
            return read_only(column.read(self._worlds, np.arange(count)))  # a copy, so a write would be lost
        column.lend()
        return column.data[self._worlds, :count]

"""The collision filter: which pairs of shapes may touch."""

from typing import Any, NamedTuple

import numpy as np

from keel_gym.engines.protocol import DYNAMIC, SPRING


class Filter(NamedTuple):
    """The three conditions, each by pair of shapes. A pair may touch where all hold."""

    moving: np.ndarray  # one of their bodies is dynamic
    apart: np.ndarray  # they are of two bodies, which no rigid joint joins
    matching: np.ndarray  # each one's category is in the other's mask

    def passes(self) -> np.ndarray:
        return self.moving & self.apart & self.matching


def bodies_apart(topology: np.ndarray, first: Any, second: Any) -> np.ndarray:
    """Whether two bodies' slots, which broadcast, are neither the same nor the two ends of a rigid joint."""
    rigid = topology[topology["kind"] != SPRING]

    def key(a: Any, b: Any) -> Any:
        return (np.minimum(a, b) << 32) + np.maximum(a, b)

    return (first != second) & ~np.isin(key(first, second), key(rigid["parent"], rigid["child"]))


def collision_filter(tables: Any, world: int, first: Any, second: Any) -> Filter:
    """The filter of one world, for shapes' slots that broadcast against each other."""
    shapes, kinds = tables.shapes[world], tables.kinds[world]
    return filter_by(tables, kinds == DYNAMIC, shapes["category"], shapes["mask"], (first, second))


def filter_by(tables: Any, dynamic: Any, category: Any, mask: Any, pairs: tuple[Any, Any]) -> Filter:
    """The same, from arrays by slot that the caller gives, such as those of all worlds together."""
    first, second = pairs
    a, b = tables.owners[first], tables.owners[second]
    matching = (category[first] & mask[second] != 0) & (category[second] & mask[first] != 0)
    return Filter(dynamic[a] | dynamic[b], bodies_apart(tables.joint_topology, a, b), matching)

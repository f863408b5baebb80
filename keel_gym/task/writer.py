"""Writing declared actions into fields."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keel_gym.compiled.jit import Array
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import store
from keel_gym.engines.protocol import record
from keel_gym.physics.sync.columns import Sync

_FIELD = record(address=np.int64, stride=np.int64, factor=1, middle=1)


@job
def _write_fields(fields: Array, values: Array, first: int, thread: int, start: int, stop: int) -> int:
    for world in range(start, stop):
        for index in range(len(fields)):
            field = fields[index]
            store(field.address + world * field.stride, values[world, first + index] * field.factor + field.middle)
    return 0


def writer(sync: Sync, places: Sequence[tuple[Any, type, str, float, float]]) -> Callable[[np.ndarray, int], None]:
    """Each place is an entity, a component, a float field, and the factor and the middle for one column of values."""
    storage = sync.store
    located: list[Any] = [(*storage.place_of(entity, cls), *rest) for entity, cls, *rest in places]
    write: Any = None
    placement = -1

    def apply(values: np.ndarray, first: int) -> None:
        nonlocal write, placement
        if placement != storage.placement:
            write, placement = None, storage.placement
            # A motor's target needs no check and has no consequences, so it can go straight to the Data. Nobody
            # counts the writes to a lent column, such as that of the actuators' controls.
            if all(name == "target" if column.port else column.lent for column, _, name, _, _ in located):
                rows = [(*column.locate(name, row)[:2], *scaling) for column, row, name, *scaling in located]
                write = sync.threads.bind(_write_fields, np.array(rows, _FIELD))
        if write:
            write(len(values), values, first)
            return
        for index, (column, row, name, factor, middle) in enumerate(located, first):
            column.write(storage.everywhere, np.array([[row]]), {name: values[:, index, None] * factor + middle})

    return apply

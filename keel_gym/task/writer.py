"""Writing declared actions into fields."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keel_gym.compiled.jit import Array
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import store
from keel_gym.compiled.threads import Threads
from keel_gym.ecs.storage import Column, Store
from keel_gym.engines.protocol import record

_FIELD = record(address=np.int64, stride=np.int64, factor=1, middle=1)


@job
def _write_fields(fields: Array, values: Array, first: int, thread: int, start: int, stop: int) -> int:
    for world in range(start, stop):
        for index in range(len(fields)):
            field = fields[index]
            store(field.address + world * field.stride, values[world, first + index] * field.factor + field.middle)
    return 0


def writer(
    threads: Threads, storage: Store, places: Sequence[tuple[Any, type, str, float, float]]
) -> Callable[[np.ndarray, int], None]:
    """Each place is an entity, a component, a float field, and the factor and the middle for one column of values."""
    rows, written = [], defaultdict[Column, set[str]](set)
    for entity, cls, field, factor, middle in places:
        column, row = storage.place_of(entity, cls)
        view = column.fields[field][:, row]
        rows.append((view.ctypes.data, view.strides[0], factor, middle))
        written[column].add(field)
    write = threads.bind(_write_fields, np.array(rows, _FIELD))

    def apply(values: np.ndarray, first: int) -> None:
        write(len(values), values, first)
        for column, fields in written.items():
            column.wrote(fields)
        storage.writes += 1

    return apply

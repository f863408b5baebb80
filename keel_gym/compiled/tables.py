"""Arrays over worlds that all worlds share, with a stride of 0, until one of them needs a row of its own."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import typeof_impl
from numba.np.numpy_support import from_dtype


class Table(np.ndarray):
    """Compiled code takes its strides as they come, so one kernel serves it both shared and expanded."""

    __numba_array_subtype_dispatch__ = True

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


typeof_impl.register(Table)(lambda table, _: types.Array(from_dtype(table.dtype), table.ndim, "A"))


def shared(rows: np.ndarray, num_worlds: int) -> Any:
    """A table in which each world sees the same copy of `rows`."""
    rows = np.array(rows)
    return Table((num_worlds, *rows.shape), rows.dtype, rows, strides=(0, *rows.strides))


def is_shared(table: np.ndarray) -> bool:
    return table.strides[0] == 0


def expanded(table: np.ndarray) -> Any:
    """A copy in which each world has its own rows."""
    return np.array(table, order="C").view(Table)


def rearranged(table: np.ndarray, sources: np.ndarray, blank: Any) -> Any:
    """A table of the same kind whose rows are those that `sources` names, or `blank` for -1."""
    alike = isinstance(table, Table) and is_shared(table)
    rows = np.full((1 if alike else len(table), len(sources)), blank, table.dtype)
    rows[:, sources >= 0] = table[: len(rows), sources[sources >= 0]]
    return shared(rows[0], len(table)) if alike else rows.view(type(table))

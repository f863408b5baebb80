"""Copying many arrays over worlds in one compiled pass."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from keel_gym.compiled.jit import Array
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import copy_bytes

_COPY = np.dtype(
    [(name, np.int64) for name in ("target", "target_stride", "source", "source_stride", "size", "always")]
)
_RUN = 128  # worlds copied together, so that their rows stay in the cache from one array to the next
_SMALL = 32  # bytes: a joint's coordinates


class Copy(NamedTuple):
    """Two views of bytes, shaped (worlds, size). A source of one row serves every world."""

    target: np.ndarray
    source: np.ndarray
    always: bool = True  # or only in the worlds that were written


def as_bytes(array: np.ndarray) -> np.ndarray:
    """An array over worlds, each of whose rows is contiguous, as a view of shape (worlds, bytes)."""
    return np.asarray(array).reshape(len(array), array[:1].size).view(np.uint8)


def plan(copies: Iterable[Copy]) -> np.ndarray:
    """It keeps only addresses, so the caller keeps the arrays."""
    rows = [
        (to.ctypes.data, to.strides[0], of.ctypes.data, of.strides[0] * (len(of) > 1), to.shape[1], always)
        for to, of, always in copies
        if to.size
    ]
    return np.array(rows, _COPY)


@job
def copy_all(copies: Array, written: Array, thread: int, start: int, stop: int) -> int:
    """Copy in every world, and clear `written`."""
    for first in range(start, stop, _RUN):
        last = min(first + _RUN, stop)
        for copy in copies:
            target, source, size = copy.target, copy.source, copy.size
            if copy.always and copy.target_stride == copy.source_stride == size:
                copy_bytes(target + first * size, source + first * size, (last - first) * size)
                continue
            for world in range(first, last):
                if copy.always or written[world]:
                    to, of = target + world * copy.target_stride, source + world * copy.source_stride
                    if size == _SMALL:  # given as a constant, so that it takes no call
                        copy_bytes(to, of, _SMALL)
                    else:
                        copy_bytes(to, of, size)
        for world in range(first, last):
            written[world] = False
    return 0


@job
def copy_some(copies: Array, written: Array, worlds: Array, thread: int, start: int, stop: int) -> int:
    """Copy in some worlds, and note them as `written`."""
    for world in worlds[start:stop]:
        written[world] = True
        for copy in copies:
            copy_bytes(copy.target + world * copy.target_stride, copy.source + world * copy.source_stride, copy.size)
    return 0

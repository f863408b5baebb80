"""What the engines that run on threads have in common."""

import numpy as np

from keel_gym.compiled.jit import Array
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import address_of, copy_bytes
from keel_gym.compiled.threads import Threads
from keel_gym.engines.protocol import CONTACT


@job
def _concatenate(parts: Array, joined: Array, thread: int, start: int, stop: int) -> int:
    """Each part is an address and a count of rows."""
    first, size = 0, joined.itemsize
    for part in range(len(parts)):
        low, high = max(start, first), min(stop, first + parts[part, 1])
        if low < high:
            copy_bytes(address_of(joined) + low * size, parts[part, 0] + (low - first) * size, (high - low) * size)
        first += parts[part, 1]
    return 0


class RowJoiner:
    """Makes one array of the contact rows that each thread found. Each copies about those that it has in its cache."""

    def __init__(self, threads: Threads) -> None:
        self._concatenate = threads.bind(_concatenate)

    def __call__(self, by_thread: list[np.ndarray]) -> np.ndarray:
        found = [rows for rows in by_thread if len(rows)] if len(by_thread) > 1 else by_thread
        if len(found) < 2:
            return (found or by_thread)[0]
        joined = np.empty(sum(map(len, found)), CONTACT)
        self._concatenate(len(joined), np.array([(rows.ctypes.data, len(rows)) for rows in found]), joined)
        return joined

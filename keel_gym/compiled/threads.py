"""Sharing a range of worlds between threads, for kernels that release the GIL."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

T = TypeVar("T")

# Waking a thread and collecting its result costs tens of microseconds; a share should dwarf that.
_WORTHWHILE_SECONDS = 100e-6


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Threads:
    """Runs `job(share, start, stop)` over a range. Jobs must give the same results however the range is cut.

    With `workers=None` the number of threads follows the measured size of the job.
    """

    def __init__(self, workers: int | None) -> None:
        self.limit = workers or usable_cores()
        self._adaptive = workers is None
        self._seconds: dict[Any, float] = {}
        self._pool: ThreadPoolExecutor | None = None
        self._owner = os.getpid()

    def run(self, job: Callable[[int, int, int], T], count: int) -> list[T]:
        if count < 2 or self.limit == 1:
            return [job(0, 0, count)]
        shares, key = min(self.limit, count), job.__code__
        if self._adaptive:
            shares = max(1, min(shares, int(self._seconds.get(key, 0.0) / _WORTHWHILE_SECONDS)))
        if shares > 1 and (self._pool is None or self._owner != os.getpid()):  # threads do not survive a fork
            self._pool, self._owner = ThreadPoolExecutor(self.limit - 1, "keel_gym"), os.getpid()
        cuts = [count * share // shares for share in range(shares + 1)]
        others = [self._pool.submit(job, share, *cuts[share : share + 2]) for share in range(1, shares) if self._pool]
        try:
            started = time.perf_counter()
            first = job(0, 0, cuts[1])
            self._seconds[key] = (time.perf_counter() - started) * shares
            return [first, *(other.result() for other in others)]
        except BaseException:
            wait(others)  # they still write to the caller's arrays
            raise

    def close(self) -> None:
        if self._pool is not None and self._owner == os.getpid():
            self._pool.shutdown()
        self._pool = None

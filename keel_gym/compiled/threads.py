"""Sharing a range of worlds between threads, for kernels that release the GIL."""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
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
        self._history: dict[Any, tuple[float, float]] = {}
        self._pool: ThreadPoolExecutor | None = None
        self._owner = os.getpid()

    def run(self, job: Callable[[int, int, int], T], count: int, key: Any = None) -> list[T]:
        """`key` tells jobs of different sizes apart; by default each function is one job."""
        if count < 2 or self.limit == 1:
            return [job(0, 0, count)]
        shares, key = min(self.limit, count), key or job.__code__
        seconds, lead = self._history.get(key, (0.0, 1.0))
        if self._adaptive:
            shares = max(1, min(shares, int(seconds / _WORTHWHILE_SECONDS)))
        if shares > 1 and (self._pool is None or self._owner != os.getpid()):  # threads do not survive a fork
            self._pool, self._owner = ThreadPoolExecutor(self.limit - 1, "keel_gym"), os.getpid()
        own = count - (shares - 1) * max(1, int(count / (lead + shares - 1)))
        cuts = [own + (count - own) * share // max(shares - 1, 1) for share in range(shares)]
        others: list[Future[T]] = []
        try:
            for share in range(1, shares):
                others.append(self._pool.submit(job, share, cuts[share - 1], cuts[share]))  # type: ignore[union-attr]
            started = time.perf_counter()
            first = job(0, 0, own)
            # The others start late, and waking from a wait for them is slow, so this thread aims to finish last.
            lead *= 0.99 if all(other.done() for other in others) else 1.03
            self._history[key] = (time.perf_counter() - started) * count / own, min(max(lead, 1.0), 2.0)
            return [first, *(other.result() for other in others)]
        except BaseException:
            self.close()  # waits for the others, which still write to the caller's arrays
            raise

    def close(self) -> None:
        if self._pool is not None and self._owner == os.getpid():
            self._pool.shutdown()
        self._pool = None

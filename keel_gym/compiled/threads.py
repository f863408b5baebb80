"""The threads that share a simulation's jobs."""

import functools
import math
import os
import threading
import weakref
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from keel_gym.compiled.jit import bind
from keel_gym.compiled.jobs import pack
from keel_gym.compiled.work_queue import ASLEEP, DISMISSED, DONE_BY_CALLER, JOB_ROWS, ROW, THREAD_COUNT, serve
from keel_gym.machine import usable_cores

# The seconds of one job that earn a thread. Smaller jobs that follow it keep those threads, whose caches now hold
# their worlds, down to a share that is quicker done than handed over.
_WORTH_A_THREAD, _WORTH_SHARING = 60e-6, 3e-6
_WORTH_CUTTING = 10e-6  # taking over a smaller piece costs more, in cache misses, than waiting for it
_UNTIMED_CALLS = 15  # a small job is timed only now and then, since that costs as much as it does
_PATIENCE = 200e-6  # a helper polls for this long after a job, which spans the Python between the jobs of a step


@functools.cache
def _polls() -> int:
    queue, seconds = np.zeros((JOB_ROWS + 1, ROW), np.int64), []
    for _ in range(4):
        started = perf_counter()
        serve(queue.ctypes.data, 0, 50)
        seconds.append((perf_counter() - started) / 50)
    return max(1, int(_PATIENCE / min(seconds)))


class _Helper(threading.Thread):
    def __init__(self, queue: np.ndarray, thread: int) -> None:
        super().__init__(name=f"keel_gym-{thread}", daemon=True)
        self._queue, self._thread, self._polls = queue, thread, _polls()
        self.row, self._bell = queue[JOB_ROWS + thread].data, threading.Lock()

    def run(self) -> None:
        while self._bell.acquire() and not self.row[DISMISSED]:
            serve(self._queue.ctypes.data, self._thread, self._polls)

    def wake(self) -> None:
        if self._bell.locked():
            self._bell.release()


def _dismiss(helpers: list[_Helper]) -> None:
    for helper in helpers:
        helper.row[DISMISSED] = 1
        helper.wake()


class Threads:
    """At most `workers` of them, the caller's included, or one for each core. Each job gets as many as it is worth."""

    def __init__(self, workers: int | None, most: int = 1024) -> None:
        self.workers = workers
        self.limit = min(workers or usable_cores(), most)
        self._queue = np.zeros((JOB_ROWS + self.limit, ROW), np.int64)
        self._queue[0, THREAD_COUNT] = self.limit
        self._helpers: list[_Helper] = []
        self._owner, self._closed = os.getpid(), False
        self._engaged, self._engaged_until = 1, 0.0
        weakref.finalize(self, _dismiss, self._helpers)

    def bind(self, job: Any, *fixed: Any, insist: bool = False) -> Callable[..., int]:
        """A `(count, *rest)` that runs a job over `range(count)`, and gives the flags of all its pieces.

        `rest` must keep the types and memory layout of the first call. With `insist`, a number of `workers` that the
        user chose is used however small the job.
        """
        launch, head = bind(job, self._queue.ctypes.data, pack(fixed)), self._queue.reshape(-1).data
        if self.limit == 1:
            return lambda count, *rest: launch(1, 1, count, rest)
        # By the count's number of digits: the seconds that one thread would have taken last time, and the calls to come
        # that trust that. Those wake nobody, and leave it to the helpers that are polling to take their parts.
        last, untimed = [0.0] * 33, [0] * 33
        insist = insist and self.workers is not None

        def call(count: int, *rest: Any) -> int:
            size = count.bit_length()
            seconds = last[size]
            if untimed[size]:
                untimed[size] -= 1
                sharers = self._engaged
                return launch(
                    sharers if sharers == 1 else min(sharers, int(seconds / _WORTH_SHARING)),
                    1,
                    count,
                    rest,
                )
            sharers = self._muster(count, seconds, insist)
            started = perf_counter()
            flags = launch(sharers, min(1 + int(seconds / (sharers * _WORTH_CUTTING)), 64), count, rest)
            spent = (perf_counter() - started) * (
                1 if sharers == 1 else count / max(head[DONE_BY_CALLER], count / sharers)
            )
            # One slow call, such as the one that compiles, must not wake every thread.
            last[size] = min(spent, 2 * seconds + _WORTH_A_THREAD)
            untimed[size] = 0 if insist or spent > _WORTH_A_THREAD else _UNTIMED_CALLS
            return flags

        return call

    def scratch(self, shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
        """Zeros of at least this shape for each thread. Spare rows keep them a page apart, past any prefetching."""
        spare = -(-4096 // max(1, np.dtype(dtype).itemsize * math.prod(shape[1:]))) if self.limit > 1 else 0
        return np.zeros((self.limit, shape[0] + spare, *shape[1:]), dtype)

    def _muster(self, count: int, seconds: float, insist: bool) -> int:
        """Wake the helpers that a job is worth, and count the threads to share it among."""
        now, earned = perf_counter(), max(min(self.limit, int(seconds / _WORTH_A_THREAD)), 1)
        if earned >= self._engaged or now >= self._engaged_until:
            self._engaged, self._engaged_until = earned, now + 3 * seconds
        sharers = min(self.limit if insist else min(self._engaged, int(seconds / _WORTH_SHARING)), count)
        if sharers < 2 or self._closed:
            return 1
        helpers = self._helpers
        if self._owner != os.getpid():  # threads do not survive a fork
            self._owner, self._queue[1:] = os.getpid(), 0
            helpers.clear()
        while len(helpers) < sharers - 1:
            helpers.append(_Helper(self._queue, len(helpers) + 1))
            helpers[-1].start()
        for helper in helpers[: sharers - 1]:
            if helper.row[ASLEEP]:
                helper.wake()
        return sharers

    def close(self) -> None:
        self._closed = True
        _dismiss(self._helpers)
        while self._helpers:
            helper = self._helpers.pop()
            if helper.is_alive():
                helper.join()

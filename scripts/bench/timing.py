"""The stopwatch that every side of a comparison uses."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Timed:
    """A call to time, which does `work` units of work. `prepare` runs before each call, off the clock."""

    call: Callable
    work: float = 1
    prepare: Callable | None = None
    close: Callable = lambda: None
    name: str = ""  # which setting was chosen, where there was a choice

    def rate(self, seconds):
        """Units of work a second, over at least one call and `seconds` on the clock."""
        count, spent = 0, 0.0
        while spent <= seconds:
            if self.prepare:
                self.prepare()
            started = time.perf_counter()
            self.call()
            spent += time.perf_counter() - started
            count += 1
        return self.work * count / spent

    def settled(self, calls=150, seconds=1.0):
        """Itself, once bodies have landed and episodes no longer end together: after so many calls or seconds."""
        self.rate(0)  # which may load compiled code
        deadline = time.perf_counter() + seconds
        for _ in range(calls):
            if time.perf_counter() < deadline:
                self.rate(0)
        return self

"""One random stream for each episode of each world, drawn for many worlds in one call.

Draw n is SplitMix64's output function applied to a counter that starts from a hash of the seed and the episode's
number. So no draw depends on another world, or on how much an earlier episode drew.
"""

import hashlib
import math
import numbers
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keel_gym.compiled.jit import Array, bind, inline, kernel

SEED, EPISODE, DRAWN = range(3)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def _mix(x: Any) -> Any:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@inline
def _unit(counter: Any) -> float:
    return np.int64(_mix(counter) >> np.uint64(11)) * 2.0**-53


@kernel
def _draw(streams: Array, worlds: Array, normal: bool, steps: Array, out: Array) -> None:
    """With `steps`, draws come from a place of their own for that step, and use nothing up."""
    for index in range(len(worlds)):
        world = worlds[index]
        start = _mix(_mix(streams[world, SEED] + _GOLDEN) + streams[world, EPISODE] * _GOLDEN)
        drawn = streams[world, DRAWN]
        if len(steps):
            start, drawn = _mix(start ^ _mix(np.uint64(steps[world] + 1))), np.uint64(0)
        for column in range(out.shape[1]):
            drawn += np.uint64(1)
            value = _unit(start + drawn * _GOLDEN)
            if normal:
                drawn += np.uint64(1)
                angle = 2.0 * math.pi * _unit(start + drawn * _GOLDEN)
                value = math.sqrt(-2.0 * math.log(1.0 - value)) * math.cos(angle)
            out[index, column] = value
        if not len(steps):
            streams[world, DRAWN] = drawn


@kernel
def _add_noise(streams: Array, steps: Array, sizes: Array, key: int, worlds: Array, out: Array) -> None:
    """`sizes` has each column's deviation, and its half-width for even noise. Each `key` has draws of its own."""
    for index in range(len(worlds)):
        world = worlds[index]
        start = _mix(_mix(streams[world, SEED] + _GOLDEN) + streams[world, EPISODE] * _GOLDEN)
        counter, spare = _mix(_mix(start ^ _mix(np.uint64(steps[world] + 1))) + np.uint64(key)), math.nan
        for column in range(out.shape[1]):
            if sizes[1, column]:
                counter += _GOLDEN
                out[index, column] += sizes[1, column] * (2.0 * _unit(counter) - 1.0)
            if sizes[0, column]:
                normal, spare = spare, math.nan
                if normal != normal:  # Box and Muller's method gives two at a time
                    counter += _GOLDEN + _GOLDEN
                    radius, angle = (
                        math.sqrt(-2.0 * math.log(1.0 - _unit(counter - _GOLDEN))),
                        2.0 * math.pi * _unit(counter),
                    )
                    normal, spare = radius * math.cos(angle), radius * math.sin(angle)
                out[index, column] += sizes[0, column] * normal


_NO_STEPS = np.zeros(0, np.int64)


def as_seed(seed: Any) -> int:
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise ValueError(f"a seed is a whole number, 0 or more, not {seed!r}")
    return int(seed) if int(seed) < 2**64 else int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8])


class Streams:
    """The state of every world's stream. Until a world is seeded, each reset takes a seed from the system."""

    def __init__(self, num_worlds: int) -> None:
        self.state = np.zeros((num_worlds, 3), np.uint64)
        self.seeded = np.zeros(num_worlds, bool)  # by a seed, or by a snapshot
        self._draw, self._noises = bind(_draw, self.state), 0

    def refresh(self, worlds: np.ndarray) -> None:
        """Give a new seed to each of these worlds that was never given one."""
        fresh = worlds[~self.seeded[worlds]]
        if len(fresh):
            self.state[fresh, SEED] = np.frombuffer(os.urandom(8 * len(fresh)), np.uint64)

    def noise(self, steps: np.ndarray, sizes: np.ndarray) -> Callable[[np.ndarray, np.ndarray], None]:
        """A `(worlds, out)` that adds noise of its own, which depends on nothing but the seed, episode and step."""
        self._noises += 1
        return bind(_add_noise, self.state, steps, sizes, self._noises)

    def draw(self, worlds: np.ndarray, count: int, normal: bool, steps: np.ndarray = _NO_STEPS) -> np.ndarray:
        out = np.empty((len(worlds), count))
        self._draw(worlds, normal, steps, out)
        return out


class Rng:
    """Random numbers for some worlds. Results have the shape (worlds, *size); bounds broadcast against that."""

    def __init__(self, streams: Streams, worlds: np.ndarray) -> None:
        self._streams, self._worlds = streams, worlds

    def _draw(self, size: int | Sequence[int] | None, normal: bool) -> np.ndarray:
        shape = () if size is None else tuple(size) if isinstance(size, Sequence) else (size,)
        return self._streams.draw(self._worlds, math.prod(shape), normal).reshape(len(self._worlds), *shape)

    def random(self, size: Any = None) -> np.ndarray:
        """Uniform from 0 up to but without 1."""
        return self._draw(size, False)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> np.ndarray:
        """Uniform from `low` up to `high`, each a number or an array."""
        return self._draw(size, False) * np.subtract(high, low) + low

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> np.ndarray:
        """Normal, with the mean `loc` and the standard deviation `scale`."""
        return self._draw(size, True) * scale + loc

    def integers(self, low: Any, high: Any = None, size: Any = None) -> np.ndarray:
        """From `low` up to but without `high`; or from 0 up to `low`."""
        low, high = (0, low) if high is None else (low, high)
        span = np.subtract(high, low)
        if (span < 1).any():
            raise ValueError(f"integers needs low < high, not {low} and {high}")
        return (self._draw(size, False) * span).astype(np.int64) + low

    def choice(self, options: Any, size: Any = None) -> np.ndarray:
        """Some of `options`, along their first axis: each as likely, with replacement."""
        return np.asarray(options)[self.integers(len(options), size=size)]

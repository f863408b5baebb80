"""Timing a task's whole env steps, and saying where the time goes."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from keel_gym.core.acting import choices_of
from keel_gym.core.batch import Batch

_DRAWN_AT_ONCE = 256  # actions; most of the cost of drawing fewer is the call


def random_actions(space: Any, num_worlds: int, seed: int = 0) -> Callable[[], Any]:
    """Uniform actions for a batch, drawn faster than a space's own `sample`."""
    rng = np.random.default_rng(seed)
    if isinstance(space, spaces.Dict):
        parts = {key: random_actions(each, num_worlds, seed + index) for index, (key, each) in enumerate(space.items())}
        return lambda: {key: draw() for key, draw in parts.items()}
    shape = (-(-_DRAWN_AT_ONCE // num_worlds), num_worlds, *space.shape)
    draw: Any = rng.uniform
    if not isinstance(space, spaces.Box):
        first, count = (each.squeeze() for each in choices_of(space))
        draw, bounds = rng.integers, (first, first + count)
    else:
        low, high = np.maximum(space.low, -1e6), np.minimum(space.high, 1e6)
        bounds = (low[0].item(), high[0].item()) if (low == low[0]).all() and (high == high[0]).all() else (low, high)
    return partial(next, (actions for _ in itertools.count() for actions in draw(*bounds, shape)))


def calls_per_second(call: Callable[[], Any], seconds: float) -> float:
    count, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        call()
        count += 1
    return count / elapsed


class Stopwatch:
    """Wraps methods of an object, and gives each the time that is not spent in another wrapped one."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._inner = 0.0

    def wrap(self, label: str, owner: Any, *names: str) -> None:
        for name in names:
            vars(owner)[name] = self._timed(label, getattr(owner, name))

    def _timed(self, label: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            outer, self._inner, started = self._inner, 0.0, time.perf_counter()
            result = method(*args)
            elapsed = time.perf_counter() - started
            self.seconds[label] += elapsed - self._inner
            self._inner = outer + elapsed
            return result

        return call


def profile(task: Any, num_worlds: int, seconds: float = 2.0, **keywords: Any) -> dict[str, Any]:
    """Steps a second under random actions, resets included; then, in a second run, each part's share of the time."""
    batch = Batch(task, num_worlds, AutoresetMode.SAME_STEP, **keywords)
    try:
        draw = random_actions(batch.actors.space, num_worlds)
        batch.reset(0)
        batch.step(draw())
        calls_per_second(lambda: batch.step(draw()), seconds / 4)
        rate = num_worlds * calls_per_second(lambda: batch.step(draw()), seconds)
        watch, simulation = Stopwatch(), batch.physics.simulation
        for label, owner, *names in (
            ("core", batch, "step"),
            ("actions", batch.actors, "read", "apply"),
            ("systems", batch.world.schedule, "run"),
            ("bridge", simulation, "step", "pull"),
            ("bridge", simulation.sync, "push"),
            ("engine", simulation.engine, "step"),
            ("update hook", batch.task, "update"),
            ("rewards and endings", batch.scorer, "score", "summary", "info"),
            ("observations", batch.observer, "read"),
            ("resets", batch, "_restart"),
            ("undo copy", batch._rollback, "save"),
        ):
            watch.wrap(label, owner, *names)
        calls_per_second(lambda: batch.step(draw()), seconds / 2)
    finally:
        batch.close()
    total = sum(watch.seconds.values())
    shares = {label: spent / total for label, spent in sorted(watch.seconds.items(), key=lambda item: -item[1])}
    return {"engine": batch.physics.engine, "num_envs": num_worlds, "steps_per_second": rate, "shares": shares}

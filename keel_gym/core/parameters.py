"""A batch's randomised parameters: drawing, pinning and reading them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keel_gym.errors import TaskError, suggest
from keel_gym.task.declarations import as_tuple
from keel_gym.task.randomize import Randomize
from keel_gym.task.world import TaskWorld


class Parameters:
    def __init__(self, world: TaskWorld) -> None:
        declared = as_tuple(world.task.randomize, Randomize, "randomize")
        self.names = [each.parameter for each in declared]
        if len(set(self.names)) < len(self.names):
            raise TaskError(f"{type(world.task).__name__}.randomize names a parameter twice")
        self._appliers = [each.bind(world) for each in declared]
        self._low, self._high = np.array([each.range(world.task) for each in declared]).reshape(-1, 2).T
        self.factors = np.ones((world.num_worlds, len(declared)))
        self.pins: dict[str, np.ndarray] = {}

    def checked(self, pins: Mapping[str, Any] | None) -> dict[str, np.ndarray]:
        result = {}
        for name, value in (pins or {}).items():
            if name not in self.names:
                raise ValueError(f'the task does not randomise "{name}"{suggest(name, self.names)}')
            factor, count = np.array(value, float), len(self.factors)
            if factor.shape not in ((), (count,)) or not ((factor >= 0) & (factor < np.inf)).all():
                raise ValueError(f'pin "{name}" to a finite factor of 0 or more, or to {count} of them, not {value!r}')
            result[name] = np.broadcast_to(factor, count)
        return result

    def draw(self, world: TaskWorld, pins: dict[str, np.ndarray]) -> None:
        """A pinned parameter still uses its draw, so pinning changes nothing else in the episode."""
        if self.names:
            factors, pins = world.rng.uniform(self._low, self._high, len(self.names)), self.pins | pins
            for column, (name, apply) in enumerate(zip(self.names, self._appliers)):
                if name in pins:
                    factors[:, column] = pins[name][world.indices]
                apply(world, factors[:, column])
            self.factors[world.indices] = factors

    def of(self, worlds: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self.factors[worlds].T))

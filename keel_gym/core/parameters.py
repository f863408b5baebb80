"""A batch's randomised parameters: drawing, pinning and reading them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keel_gym.errors import TaskError, suggest
from keel_gym.task.declarations import as_tuple
from keel_gym.task.randomize import Randomize
from keel_gym.task.world import TaskWorld


def _unnested(pins: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Minari stores a name such as "arm/hand.mass" as a path, and gives it back as nested dicts."""
    for name, value in pins.items():
        yield from _unnested(value, f"{prefix}{name}/") if isinstance(value, Mapping) else [(f"{prefix}{name}", value)]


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

    def pin(self, pins: Mapping[str, Any] | None, worlds: np.ndarray) -> None:
        """Replace the pins of some worlds. NaN marks a world that has none."""
        given = self.checked(pins, len(worlds))
        table = {name: np.full(len(self.factors), self.pins.get(name, np.nan)) for name in self.pins | given}
        for name, factors in table.items():
            factors[worlds] = given.get(name, np.nan)
        self.pins = table

    def checked(self, pins: Mapping[str, Any] | None, count: int | None = None) -> dict[str, np.ndarray]:
        """Factors by name, for `count` worlds or for all."""
        result, count = {}, len(self.factors) if count is None else count
        for name, value in _unnested(pins or {}):
            if name not in self.names:
                raise ValueError(f'the task does not randomise "{name}"{suggest(name, self.names)}')
            factor = np.array(value, float)
            if factor.shape not in ((), (count,)) or not ((factor >= 0) & (factor < np.inf)).all():
                raise ValueError(f'pin "{name}" to a finite factor of 0 or more, or to {count} of them, not {value!r}')
            result[name] = np.broadcast_to(factor, count)
        return result

    def draw(self, world: TaskWorld, pins: dict[str, np.ndarray]) -> None:
        """A pinned parameter still uses its draw, so pinning changes nothing else in the episode."""
        if self.names:
            factors = world.rng.uniform(self._low, self._high, len(self.names))
            for column, (name, apply) in enumerate(zip(self.names, self._appliers)):
                for pinned in (each[name][world.indices] for each in (self.pins, pins) if name in each):
                    np.copyto(factors[:, column], pinned, where=~np.isnan(pinned))
                apply(world, factors[:, column])
            self.factors[world.indices] = factors

    def of(self, worlds: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self.factors[worlds].T))

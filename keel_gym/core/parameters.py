"""A batch's randomised parameters: drawing, pinning and reading them."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from keel_gym.errors import TaskError, suggest
from keel_gym.task.declarations import as_tuple, number
from keel_gym.task.randomize import Randomize
from keel_gym.task.world import TaskWorld


def _unnested(pins: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Minari stores a name such as "arm/hand.mass" as a path, and gives it back as nested dicts."""
    for name, value in pins.items():
        yield from _unnested(value, f"{prefix}{name}/") if isinstance(value, Mapping) else [(f"{prefix}{name}", value)]


class Parameters:
    def __init__(self, world: TaskWorld) -> None:
        task, fields = world.task, world.fields
        declared = [part for each in as_tuple(task.randomize, Randomize, "randomize") for part in each.split(world)]
        self._declared, self.names = declared, [each.parameter for each in declared]
        if len(set(self.names)) < len(self.names):
            raise TaskError(f"{type(task).__name__}.randomize names a parameter twice")
        self._appliers = {}
        for column, each in enumerate(declared):
            if each.is_of_the_task(task):
                number(task, each.parameter, "Randomize")
                fields.vary(each.parameter, partial(self._field_values, fields.nominal, column))
            else:
                self._appliers[column] = each.bind(world)
        self.follow(task)
        self.factors = np.ones((world.num_worlds, len(declared)))
        self.pins: dict[str, np.ndarray] = {}

    def follow(self, task: Any) -> None:
        """Read the bounds, which may name the task's fields."""
        self._low, self._high = np.array([each.range(task) for each in self._declared]).reshape(-1, 2).T

    def _field_values(self, nominal: dict[str, Any], column: int, worlds: np.ndarray) -> np.ndarray:
        return self._declared[column].applied(nominal[self.names[column]], self.factors[worlds, column])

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
            scales = self._declared[self.names.index(name)].operation == "scale"
            if factor.shape not in ((), (count,)) or not np.isfinite(factor).all() or (scales and (factor < 0).any()):
                wanted = "factor of 0 or more" if scales else "number"
                raise ValueError(f'pin "{name}" to a finite {wanted}, or to {count} of them, not {value!r}')
            result[name] = np.broadcast_to(factor, count)
        return result

    def draw(self, world: TaskWorld, pins: dict[str, np.ndarray]) -> None:
        """A pinned parameter still uses its draw, so pinning changes nothing else in the episode."""
        if self.names:
            factors = world.rng.uniform(self._low, self._high, len(self.names))
            for column, name in enumerate(self.names):
                for pinned in (each[name][world.indices] for each in (self.pins, pins) if name in each):
                    np.copyto(factors[:, column], pinned, where=~np.isnan(pinned))
                if column in self._appliers:
                    self._appliers[column](world, factors[:, column])
            self.factors[world.indices] = factors

    def of(self, worlds: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self.factors[worlds].T))

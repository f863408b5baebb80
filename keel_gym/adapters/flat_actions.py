"""A `Dict` of actions as one array, and choices counted from 0, for learners that take nothing else."""

from typing import Any

import numpy as np
from gymnasium import spaces

from keel_gym.core.acting import choices_of


def _parts(space: Any) -> list[Any]:
    return [part for each in space.values() for part in _parts(each)] if isinstance(space, spaces.Dict) else [space]


class FlatActions:
    """`space` is what a learner sees, and calling this turns its actions, one or a batch, into the task's.

    Discrete parts make a `MultiDiscrete`. Beside a `Box`, each is a column from -1 to 1, cut into equal bins.
    """

    def __init__(self, space: Any) -> None:
        self._original = self.space = space
        if not isinstance(space, spaces.Dict) and not np.any(getattr(space, "start", 0)):
            return
        parts = _parts(space)
        if isinstance(space, spaces.Discrete):
            self.space = spaces.Discrete(space.n)
            return
        if not any(isinstance(part, spaces.Box) for part in parts):
            self.space = spaces.MultiDiscrete(np.concatenate([choices_of(part)[1] for part in parts]))
            return
        boxes = [
            part if isinstance(part, spaces.Box) else spaces.Box(-1, 1, choices_of(part)[0].shape) for part in parts
        ]
        self.space = spaces.flatten_space(spaces.Tuple(boxes))

    @property
    def width(self) -> int:
        return sum(self.space.shape) or 1

    def __call__(self, actions: Any) -> Any:
        if self.space is self._original:
            return actions
        return self._split(self._original, iter(np.moveaxis(actions, -1, 0) if self.space.shape else [actions]))

    def _split(self, space: Any, columns: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: self._split(each, columns) for key, each in space.items()}
        values = np.stack([next(columns) for _ in range(sum(space.shape) or 1)], axis=-1)
        if isinstance(space, spaces.Box):
            return values
        first, count = choices_of(space)
        if isinstance(self.space, spaces.Box):
            values = np.clip((values + 1) / 2 * count, 0, count - 1)
        return (values.astype(np.int64) + first).astype(space.dtype).reshape(values.shape[:-1] + space.shape)

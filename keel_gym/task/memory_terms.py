"""Observation terms that look back, and the one that adds noise to others."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keel_gym.errors import TaskError, suggest
from keel_gym.task.declarations import number
from keel_gym.task.observations import Observation, Sensor, sensors_of

if TYPE_CHECKING:
    from keel_gym.task.world import TaskWorld


def _leaves(tree: Any) -> list[Any]:
    return [leaf for each in tree.values() for leaf in _leaves(each)] if isinstance(tree, dict) else [tree]


@dataclass(frozen=True)
class LastAction(Observation):
    """The action that led to this observation, as `world.action` has it. `key` picks an agent's, or part of a dict."""

    key: str | None = None

    def bind(self, world: "TaskWorld") -> Sensor:
        tree = world.action_names
        keys = tree if isinstance(tree, dict) else {}
        if self.key is not None and self.key not in keys:
            raise TaskError(f'LastAction: the actions have no key "{self.key}"{suggest(self.key, keys)}')

        def chosen(whole: Any) -> list[Any]:
            return _leaves(whole if self.key is None else whole[self.key])

        names = [f"last.{name}" for leaf in chosen(tree) for name in leaf]
        return Sensor(names, read=lambda each: np.column_stack(chosen(each.action)))


class _Wrapper(Observation):
    def bind(self, world: "TaskWorld") -> Sensor:
        raise TypeError(f"{type(self).__name__} holds other terms; it binds them through `sensors`")


class Noisy(_Wrapper):
    """A term or several, with normal noise of deviation `std`, or with even noise `within` plus and minus that much.

    It reaches only the policy's observation: `world.observe`, goals and the privileged group stay exact.
    """

    def __init__(self, terms: Any, std: float | str = 0.0, *, within: float | str = 0.0) -> None:
        self.terms, self.std, self.within = terms, std, within

    def sensors(self, world: "TaskWorld", noisy: bool) -> list[Sensor]:
        std, within = (number(world.task, each, "Noisy's size") for each in (self.std, self.within))
        inner = sensors_of(world, self.terms, noisy)
        if min(std, within) < 0 or any(any(each.noise) for each in inner):
            raise TaskError("Noisy takes a std and a `within` of 0 or more, and terms that have no noise of their own")
        return [each._replace(noise=(std, within)) for each in inner] if noisy else inner


class History(_Wrapper):
    """A term or several over the last `steps` steps, the oldest first. An episode begins with its first repeated."""

    def __init__(self, terms: Any, steps: int) -> None:
        self.terms, self.steps = terms, steps

    def sensors(self, world: "TaskWorld", noisy: bool) -> list[Sensor]:
        if not isinstance(self.steps, int) or self.steps < 1:
            raise TaskError(f"History needs a whole number of steps, 1 or more, not {self.steps!r}")
        inner, length = world.columns(self.terms, noisy), self.steps
        title = hashlib.sha256(repr((inner.names, length, noisy)).encode()).hexdigest()[:8]
        ring, ages = (
            world.remember(f"history/{title}", (length, len(inner.names)), inner.dtype),
            np.arange(1, length + 1),
        )

        def read(selected: "TaskWorld") -> np.ndarray:
            """Step n lies at n modulo the length, so reading twice in one step changes nothing."""
            worlds, steps, now = selected.indices, np.atleast_1d(selected.steps), inner.read(selected)
            ring[worlds, steps % length] = now
            if not steps.all():
                ring[worlds[steps == 0]] = now[steps == 0, None]
            rows = worlds[:, None] * length + (steps[:, None] + ages) % length
            return ring.reshape(-1, ring.shape[2]).take(rows, axis=0).reshape(len(worlds), ring[0].size)

        names = [f"{name}[-{age}]" if age else name for age in range(length - 1, -1, -1) for name in inner.names]
        return [Sensor(names, read=read, bounds=(np.tile(inner.low, length), np.tile(inner.high, length)))]

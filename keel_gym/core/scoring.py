"""Rewards, endings and infos: calling the hooks, checking what they return, and keeping each episode's totals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keel_gym.compiled.jit import Array
from keel_gym.compiled.jobs import job
from keel_gym.errors import TaskError, key_fault
from keel_gym.task.world import TaskWorld

NO_WORLDS, _BOOL = np.zeros(0, np.int64), np.dtype(bool)
_ENDED, _NOT_FINITE = 1, 2


@job
def _tally(
    terms: Array,
    agent_of: Array,
    totals: Array,
    steps: Array,
    ignored: Array,
    limit: int,
    rewards: Array,
    terminated: Array,
    truncated: Array,
    thread: int,
    start: int,
    stop: int,
) -> int:
    flags, agents = 0, len(rewards) // len(steps)
    for world in range(start, stop):
        terminated[world] &= not ignored[world]
        truncated[world] = (steps[world] >= limit) & (not ignored[world])
        flags |= _ENDED * (terminated[world] | truncated[world])
    for term in range(len(terms)):
        agent = agent_of[term]
        for world in range(start, stop):
            value = 0.0 if ignored[world] else terms[term, world]
            flags |= _NOT_FINITE * (not abs(value) < np.inf)
            rewards[world * agents + agent] += value
            totals[world, term] += value
    return flags


class Scorer:
    def __init__(self, world: TaskWorld, steps: np.ndarray) -> None:
        self._world, self._task, self._shape = world, world.task, world.shape
        terms = self._terms()
        self.names = list(terms)
        agents = [name.partition("/")[0] for name in terms] if self._task.agents else []
        agent_of = np.array([self._task.agents.index(agent) for agent in agents] or [0] * len(terms), np.int64)
        self._values = np.zeros((len(terms), world.num_worlds))
        self._rows = dict(zip(terms, self._values))
        self._rewards = world.num_worlds * max(len(self._task.agents), 1)
        self.totals = np.zeros((world.num_worlds, len(terms)))
        threads = world.physics.simulation.threads
        self._tally = threads.bind(_tally, self._values, agent_of, self.totals, steps, world.store.ignored)
        self._fill(terms)
        self._terminated()

    def score(self, limit: int, diverged: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        """Rewards, terminations, truncations, and the indices of the worlds that have either.

        The `diverged` worlds are truncated, and earn nothing: their last sound state may be far out already.
        """
        if diverged is None:
            return self._score(limit)
        ignored = self._world.store.ignored
        try:
            ignored[diverged] = True
            rewards, terminated, truncated, ended = self._score(limit)
        finally:
            ignored[diverged] = False
        truncated[diverged] = True
        return rewards, terminated, truncated, np.union1d(ended, diverged)

    def _score(self, limit: int) -> tuple[np.ndarray, ...]:
        self._fill(self._terms())
        terminated, truncated, rewards = self._terminated(), np.empty(self._shape, bool), np.zeros(self._rewards)
        flags = self._tally(len(truncated), limit, rewards, terminated, truncated)
        if flags & _NOT_FINITE:
            world, term = np.argwhere(~np.isfinite(self._values.T) & ~self._world.store.ignored[:, None])[0]
            value = self._values[term, world]
            raise self._error("reward", f'gave {value} for "{self.names[term]}" in world {world}; it must be finite')
        return rewards, terminated, truncated, (terminated | truncated).nonzero()[0].copy() if flags else NO_WORLDS

    def info(self, world: TaskWorld) -> dict[str, np.ndarray]:
        info = self._task.info(world)
        if not isinstance(info, Mapping):
            raise self._error("info", f"must return a dict of arrays, not {type(info).__name__}")
        for key, values in info.items():
            if np.shape(values)[:1] != world.shape:
                raise self._error(
                    "info", f'gave shape {np.shape(values)} for "{key}"; its first axis must be {world.shape}'
                )
        return {key: np.array(values) for key, values in info.items()}

    def summary(self, world: TaskWorld) -> dict[str, Any]:
        """What the selected worlds' episodes came to."""
        summary: dict[str, Any] = (
            {"reward_terms": dict(zip(self.names, self.totals.take(world.indices, 0).T))} if self.names else {}
        )
        success = self._task.success(world)
        if self._task.agents and isinstance(success, Mapping):
            if fault := key_fault(success, self._task.agents):
                raise self._error("success", f"must return bools, or a dict of them by agent; {fault}")
            summary["is_success"] = {
                agent: self._flags("success", success[agent], world.shape) for agent in self._task.agents
            }
        elif success is not None:
            summary["is_success"] = self._flags("success", success, world.shape)
        return summary

    def _error(self, hook: str, message: str) -> TaskError:
        return TaskError(f"{type(self._task).__name__}.{hook} {message}")

    def _terms(self) -> Any:
        terms = self._task.reward(self._world)
        if not self._task.agents:
            return terms if type(terms) is dict or isinstance(terms, Mapping) else {"reward": terms}
        if fault := key_fault(terms, self._task.agents):
            raise self._error("reward", f"must return a dict with a key for each of {self._task.agents}; {fault}")
        return {
            f"{agent}/{name}": value
            for agent, own in terms.items()
            for name, value in (own if isinstance(own, Mapping) else {"reward": own}).items()
        }

    def _fill(self, terms: Any) -> None:
        if terms.keys() != self._rows.keys():
            raise self._error("reward", f"must always name the same terms: {self.names}, not {list(terms)}")
        for name, value in terms.items():
            # A plain number is a constant. numpy's scalars come from a sum or a mean over all the worlds.
            if type(value) is np.ndarray and value.shape == self._shape or type(value) in (float, int):
                self._rows[name][...] = value
            else:
                raise self._error("reward", f'gave {self._describe(value)} for "{name}"; {self._one_each(self._shape)}')

    def _terminated(self) -> np.ndarray:
        return self._flags("terminated", self._task.terminated(self._world), self._shape)

    def _flags(self, hook: str, flags: Any, shape: tuple[int, ...]) -> np.ndarray:
        if type(flags) is bool:
            return np.full(shape, flags)
        if type(flags) is not np.ndarray or flags.shape != shape or flags.dtype is not _BOOL:
            raise self._error(hook, f"gave {self._describe(flags)}; {self._one_each(shape)}, and of bools")
        return flags.copy()

    @staticmethod
    def _describe(value: Any) -> str:
        return (
            f"{value.dtype} of shape {value.shape}"
            if isinstance(value, np.ndarray | np.generic)
            else type(value).__name__
        )

    @staticmethod
    def _one_each(shape: tuple[int, ...]) -> str:
        return f"it must be an array of shape {shape}, one value for each world"

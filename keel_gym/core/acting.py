"""From a policy's actions to writes in the world: checking, clipping, delaying and applying."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from keel_gym.compiled.jit import Array, bind, kernel
from keel_gym.errors import TaskError, key_fault
from keel_gym.task.actions import Action, Discrete, Effector
from keel_gym.task.base import Task
from keel_gym.task.declarations import as_tuple
from keel_gym.task.world import TaskWorld


@kernel
def _clip(values: Array, low: Array, high: Array, ignored: Array) -> int:
    """Returns the first world with a value that is not finite, or -1."""
    for world in range(len(values)):
        for column in range(values.shape[1]):
            value = 0.0 if ignored[world] else values[world, column]
            if not abs(value) < np.inf:
                return world
            values[world, column] = min(max(value, low[column]), high[column])
    return -1


class Actor:
    """One agent's actions."""

    def __init__(self, world: TaskWorld, declared: Any, delay: int) -> None:
        self._world, self._table = world, None
        self._effectors: list[tuple[Effector, int]] = []
        self.names: list[str] = []
        self.space: Any
        self._raw = isinstance(declared, spaces.Space)
        if self._raw:
            if not isinstance(declared, spaces.Discrete) and not (
                isinstance(declared, spaces.Box) and len(declared.shape) == 1
            ):
                raise TaskError(f"actions may be a flat Box or a Discrete space, not {declared}")
            if type(world.task).act is Task.act:
                raise TaskError(f"{type(world.task).__name__} declares an action space, so it needs an act method")
            self.space = copy.deepcopy(declared)
            self.names = [f"action[{index}]" for index in range(sum(self.space.shape) or 1)]
        else:
            discrete = isinstance(declared, Discrete)
            for action in as_tuple(declared.actions if discrete else declared, Action, "actions"):
                self._effectors.append((action.bind(world), len(self.names)))
                self.names += self._effectors[-1][0].names
            if not self.names:
                raise TaskError(f"{type(world.task).__name__} has no actions; declare some, such as Force(...)")
            self._table = declared.table(len(self.names)) if discrete else None
            self.space = (
                spaces.Box(-1.0, 1.0, (len(self.names),)) if self._table is None else spaces.Discrete(len(self._table))
            )
        self._discrete = isinstance(self.space, spaces.Discrete)
        self._shape = world.num_worlds, *self.space.shape
        self._given = self.values = np.zeros((world.num_worlds, len(self.names)))
        self.queue = np.zeros((world.num_worlds, delay, len(self.names)))
        if not self._discrete:
            self._clip = bind(_clip, self._given, self.space.low.astype(float), self.space.high.astype(float))

    def read(self, action: Any, single: bool) -> None:
        """Take in a batch of actions, or with `single` the one world's. Changes nothing if they are refused."""
        try:
            given = np.asarray(action)
        except ValueError:
            given = np.asarray(None)
        shape = self._shape[single:]
        if given.shape != shape or given.dtype.kind not in "fiub":
            rows = f", one for each of {shape[0]} worlds" if not single else ""
            found = f"{given.dtype} of shape {given.shape}" if given.dtype.kind in "fiub" else repr(action)[:80]
            raise ValueError(f"the action must be numbers of shape {shape}{rows}, not {found}")
        ignored = self._world.store.ignored
        if self._discrete:
            choice = np.where(ignored, self.space.start, given) - self.space.start
            valid = (choice >= 0) & (choice < self.space.n) & (choice == np.floor(choice))
            if not valid.all():
                world = valid.argmin()
                last = self.space.start + self.space.n - 1
                raise ValueError(
                    f"the action for world {world} is {given.flat[world]}; it must be a whole number from "
                    f"{self.space.start} to {last}"
                )
            self._given[...] = (
                (choice + self.space.start)[:, None] if self._table is None else self._table[choice.astype(int)]
            )
        else:
            self._given[...] = given
            world = self._clip(ignored)
            if world >= 0:
                raise ValueError(
                    f"the action for world {world} is {given.reshape(self._shape)[world]}: NaN or infinite"
                )

    def delay(self, steps: np.ndarray) -> None:
        """Until the first action arrives, declared actions are 0, and a raw space holds that first action."""
        if self._raw:
            self.queue[steps == 1] = self._given[steps == 1, None]
        self.values = self.queue[:, 0].copy()
        self.queue[:, :-1], self.queue[:, -1] = self.queue[:, 1:], self._given

    def apply(self, first_tick: bool) -> None:
        for (_, apply, every_tick), first in self._effectors:
            if first_tick or every_tick:
                apply(self.values, first)

    def for_hook(self) -> np.ndarray:
        return self.values[:, 0].astype(np.int64) if self._raw and self._discrete else self.values.copy()


class Actors:
    """The actions of a task's one agent, or of each of its agents."""

    def __init__(self, world: TaskWorld, delay: int) -> None:
        task = world.task
        self._world, self._delay, self._agents = world, delay, task.agents
        if task.agents and (not isinstance(task.actions, Mapping) or set(task.actions) != set(task.agents)):
            raise TaskError(f"{type(task).__name__}.actions must be a dict with a key for each of {task.agents}")
        self.each = [
            Actor(world, task.actions[agent] if agent else task.actions, delay) for agent in task.agents or [""]
        ]
        self.space = (
            spaces.Dict({agent: actor.space for agent, actor in zip(task.agents, self.each)})
            if task.agents
            else self.each[0].space
        )
        self.names = {agent: actor.names for agent, actor in zip(task.agents, self.each)} or self.each[0].names
        self._hook = None if type(task).act is Task.act else task.act

    def read(self, action: Any, single: bool) -> None:
        if not self._agents:
            self.each[0].read(action, single)
            return
        if fault := key_fault(action, self._agents):
            raise ValueError(f"the actions must be a dict with a key for each of {self._agents}; {fault}")
        for agent, actor in zip(self._agents, self.each):
            actor.read(action[agent], single)

    def apply(self, first_tick: bool, steps: np.ndarray) -> None:
        for actor in self.each:
            if self._delay and first_tick:
                actor.delay(steps)
            actor.apply(first_tick)
        if self._hook:
            values = [actor.for_hook() for actor in self.each]
            self._hook(self._world, dict(zip(self._agents, values)) if self._agents else values[0])

"""From a policy's actions to writes in the world: checking, clipping, delaying and applying."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from keel_gym.compiled.jit import Array, bind, kernel
from keel_gym.errors import TaskError, key_fault
from keel_gym.physics.model.schema import LIMIT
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


def choices_of(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each column of a discrete space, its first value and how many it has."""
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, np.int64), np.full(space.shape, 2)
    return np.ravel(space.start), np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)


class Actor:
    """One array of actions: an agent's, or one key of its `Dict`."""

    def __init__(self, world: TaskWorld, declared: Any, delay: int, label: str) -> None:
        self._world, self._label = world, label
        self._effectors: list[tuple[Effector, int]] = []
        self._tables: list[np.ndarray] = []  # for each declared choice, the values that it stands for
        self.names: list[str] = []
        self.raw = isinstance(declared, spaces.Space)
        self.space: Any = self._own_space(declared) if self.raw else self._bind(declared)
        self.discrete = not isinstance(self.space, spaces.Box)
        self.own_units = self.raw or any(effector.bounds for effector, _ in self._effectors)
        self._shape = world.num_worlds, *self.space.shape
        self._given = self.values = np.zeros((world.num_worlds, len(self.names)))
        self.latest, self.before = np.zeros((2, *self._given.shape))  # this step's action as given, and the last one's
        self.queue = np.zeros((world.num_worlds, delay, len(self.names)))
        if self.discrete:
            self._first, self._count = choices_of(self.space)
        else:
            low, high = self.space.low.astype(float), self.space.high.astype(float)
            for effector, first in self._effectors:
                if effector.bounds:
                    low[first : first + len(effector.names)], high[first : first + len(effector.names)] = -LIMIT, LIMIT
            self._clip = bind(_clip, self._given, low, high)

    def _own_space(self, space: Any) -> Any:
        flat = isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary) and len(space.shape) == 1
        if not flat and not isinstance(space, spaces.Discrete):
            raise TaskError(
                f"actions may be a flat Box, MultiDiscrete or MultiBinary, a Discrete, or a Dict of them, not {space}"
            )
        if type(self._world.task).act is Task.act:
            raise TaskError(f"{type(self._world.task).__name__} declares an action space, so it needs an act method")
        self.names = [f"action[{index}]" for index in range(sum(space.shape) or 1)]
        return copy.deepcopy(space)

    def _bind(self, declared: Any) -> Any:
        items = declared if isinstance(declared, tuple | list) else [declared]
        choices: list[Any] = [each for each in items if isinstance(each, Discrete)]
        if 0 < len(choices) < len(items):
            raise TaskError("actions mixes Discrete with continuous ones; give each kind its own key of a dict")
        for group in choices or [None]:
            first = len(self.names)
            for action in as_tuple(group.actions if group else declared, Action, "actions"):
                self._effectors.append((action.bind(self._world), len(self.names)))
                self.names += self._effectors[-1][0].names
            if len(self.names) == first:
                raise TaskError(f"{type(self._world.task).__name__} has no actions; declare some, such as Force(...)")
            if group:
                self._tables.append(group.table(len(self.names) - first))
        if isinstance(declared, Discrete):
            return spaces.Discrete(len(self._tables[0]))
        if choices:
            return spaces.MultiDiscrete([len(table) for table in self._tables])
        bounds = [each.bounds or np.outer((-1, 1), np.ones(len(each.names))) for each, _ in self._effectors]
        low, high = np.concatenate(bounds, axis=1, dtype=np.float32)
        return spaces.Box(low, high)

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
            raise ValueError(f"{self._label} must be numbers of shape {shape}{rows}, not {found}")
        ignored = self._world.store.ignored
        if self.discrete:
            self._read_choices(given.reshape(len(ignored), -1), ignored)
        else:
            self._given[...] = given
            world = self._clip(ignored)
            if world >= 0:
                raise ValueError(
                    f"{self._label} for world {world} is {given.reshape(self._shape)[world]}: NaN or infinite"
                )

    def _read_choices(self, given: np.ndarray, ignored: np.ndarray) -> None:
        choice = np.where(ignored[:, None], self._first, given) - self._first
        valid = (choice >= 0) & (choice < self._count) & (choice == np.floor(choice))
        if not valid.all():
            world, column = np.argwhere(~valid)[0]
            first, place = self._first[column], f" in column {column}" * bool(self.space.shape)
            raise ValueError(
                f"{self._label} for world {world} is {given[world, column]}{place}; it must be a whole number from "
                f"{first} to {first + self._count[column] - 1}"
            )
        if self.raw:
            self._given[...] = choice + self._first
        else:
            np.concatenate([table[each] for table, each in zip(self._tables, choice.astype(int).T)], 1, self._given)

    def delay(self, steps: np.ndarray, delays: np.ndarray | None) -> None:
        """Until the first action arrives, declared actions are 0, and a raw space holds that first action."""
        if self.raw:
            self.queue[steps == 1] = self._given[steps == 1, None]
        self.values = self.queue[:, 0].copy()
        if delays is not None:
            waiting = np.concatenate([self.queue, self._given[:, None]], axis=1)
            self.values = waiting[self._world.indices, self.queue.shape[1] - delays]
        self.queue[:, :-1], self.queue[:, -1] = self.queue[:, 1:], self._given

    def apply(self, first_tick: bool) -> None:
        if first_tick:
            self.before[...], self.latest[...] = self.latest, self._given
        for (_, apply, every_tick, _), first in self._effectors:
            if first_tick or every_tick:
                apply(self.values, first)

    def for_hook(self, age: int | None = None, selection: Any = ...) -> np.ndarray:
        """The action that is due; or the one given `age` steps ago, in some worlds."""
        values = self.values if age is None else self.before if age else self.latest
        return (values.astype(np.int64).reshape(self._shape) if self.raw and self.discrete else values)[
            selection
        ].copy()


class ActorDict:
    """Actions by key: those of a task's agents, or one agent's `Dict`."""

    def __init__(self, parts: dict[str, Any], label: str) -> None:
        self._parts, self._label = parts, label
        self.space = spaces.Dict({key: part.space for key, part in parts.items()})
        self.names = {key: part.names for key, part in parts.items()}

    def read(self, action: Any, single: bool) -> None:
        if fault := key_fault(action, self._parts):
            raise ValueError(f"{self._label} must be a dict with a key for each of {tuple(self._parts)}; {fault}")
        for key, part in self._parts.items():
            part.read(action[key], single)

    def for_hook(self, age: int | None = None, selection: Any = ...) -> dict[str, Any]:
        return {key: part.for_hook(age, selection) for key, part in self._parts.items()}


class Actors:
    """All of a task's actions. `each` lists their arrays, agent by agent and key by key."""

    def __init__(self, world: TaskWorld, delay: tuple[int, int]) -> None:
        task = world.task
        self._world, (self._least_delay, self._delay) = world, delay
        self.delays = np.zeros(world.num_worlds, np.int64) if delay[0] < delay[1] else None  # each episode's
        declared = task.actions
        if task.agents:
            if fault := key_fault(declared, task.agents):
                name = type(task).__name__
                raise TaskError(f"{name}.actions must be a dict with a key for each of {task.agents}; {fault}")
            declared = {agent: declared[agent] for agent in task.agents}
        self.each: list[Actor] = []
        self._root = self._build(declared, "the action")
        self.space: Any = self._root.space
        self.names: Any = self._root.names
        self._has_hook = type(task).act is not Task.act

    def _build(self, declared: Any, label: str) -> Any:
        if isinstance(declared, Mapping) and declared:
            return ActorDict({key: self._build(each, f'{label}["{key}"]') for key, each in declared.items()}, label)
        self.each.append(Actor(self._world, declared, self._delay, label))
        return self.each[-1]

    def read(self, action: Any, single: bool) -> None:
        self._root.read(action, single)

    def remembered(self, age: int, selection: Any) -> Any:
        return self._root.for_hook(age, selection)

    def draw_delays(self, world: TaskWorld) -> None:
        if self.delays is not None:
            self.delays[world.indices] = world.rng.integers(self._least_delay, self._delay + 1)

    def apply(self, first_tick: bool, steps: np.ndarray) -> None:
        for actor in self.each:
            if self._delay and first_tick:
                actor.delay(steps, self.delays)
            actor.apply(first_tick)
        if self._has_hook:
            self._world.task.act(self._world, self._root.for_hook())

"""A task's fields once it runs: changing them, and giving each world a value of its own."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from keel_gym.errors import TaskError

_HOOKS = ("reset", "act", "update", "reward", "terminated", "success", "info")


class TaskFields:
    """It notes which attributes were read while the env was built. Changing those could have no effect."""

    def __init__(self, task: Any) -> None:
        self.task, self.nominal = task, dict(vars(task))
        self._built_in: set[str] = set()
        self._varying: dict[str, Callable[[np.ndarray], np.ndarray]] = {}
        plain, noted = type(task), self._built_in

        def note(instance: Any, name: str) -> Any:
            noted.add(name)
            return object.__getattribute__(instance, name)

        members = {"__getattribute__": note, "__module__": plain.__module__, "__qualname__": plain.__qualname__}
        self._classes = plain, type(plain.__name__, (plain,), members)

    @contextmanager
    def building(self, noting: bool = True) -> Iterator[None]:
        before = type(self.task)
        object.__setattr__(self.task, "__class__", self._classes[noting])
        try:
            yield
        finally:
            object.__setattr__(self.task, "__class__", before)

    def value(self, name: str, worlds: np.ndarray) -> Any:
        """A field as it now is: a number, or if it is randomised an array over some worlds."""
        return self._varying[name](worlds) if name in self._varying else self.nominal[name]

    def vary(self, name: str, values: Callable[[np.ndarray], np.ndarray]) -> None:
        """From now on, hooks see this field as an array over their worlds."""
        if not self._varying:
            for hook in _HOOKS:
                vars(self.task)[hook] = functools.partial(self.call, getattr(self.task, hook))
        self._varying[name] = values

    def call(self, function: Callable[..., Any], world: Any, *arguments: Any) -> Any:
        if not self._varying:
            return function(world, *arguments)
        own = vars(self.task)
        before = {name: own[name] for name in self._varying}
        own.update({name: values(world.indices).reshape(world.shape) for name, values in self._varying.items()})
        try:
            return function(world, *arguments)
        finally:
            own.update(before)

    def refuse_varying_the_built_in(self) -> None:
        for name in sorted(self._built_in & self._varying.keys()):
            raise TaskError(
                f'Randomize("{name}") would do nothing, as that field is read once, to build the env; read it in a hook'
            )

    def change(self, like: Any) -> None:
        """Take on the fields of another instance of the task."""
        own, cls = vars(self.task), type(self.task)
        changed = {name: value for name, value in vars(like).items() if not _same(value, self.nominal.get(name))}
        for name in sorted(self._built_in & changed.keys()):
            raise ValueError(f'{cls.__name__}.{name} went into building this env; make a new one with "{name}" set')
        for name in [name for name in own if isinstance(getattr(cls, name, None), functools.cached_property)]:
            del own[name]
        own.update(changed)
        self.nominal.update(changed)


def _same(a: Any, b: Any) -> bool:
    arrays = isinstance(a, np.ndarray) or isinstance(b, np.ndarray)
    return a is b or bool(np.array_equal(a, b) if arrays else a == b)


class Options(dict[str, Any]):
    """A reset's options, which note the keys that the task looked at."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.unread = set(self.keys())

    def __getitem__(self, key: str) -> Any:
        self.unread.discard(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.unread.discard(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.unread.discard(key)
        return super().pop(key, *default)

    def __iter__(self) -> Iterator[str]:
        self.unread.clear()
        return super().__iter__()

    def items(self) -> Any:
        self.unread.clear()
        return super().items()

"""Changing a running task's fields, in each of the ways that the libraries offer."""

import dataclasses
from typing import Any

from keel_gym.core.batch import Batch

_SETTINGS = frozenset(("gravity", "substeps", "frame_skip", "action_delay", "observation_noise"))


class TaskAccess:
    """Mixed into each adapter. A task's fields are attributes of its env, as `set_wrapper_attr` expects."""

    batch: Batch
    _made_with: tuple[Any, ...]

    @property
    def task(self) -> Any:
        """Assigning another instance of its class changes the fields that differ, as `set_fields` does."""
        return self.batch.task

    @task.setter
    def task(self, like: Any) -> None:
        if type(like) is not type(self.task):
            raise TypeError(f"this env runs {type(self.task).__name__}, and cannot become {like!r}; make a new one")
        self.set_fields(**{field.name: getattr(like, field.name) for field in dataclasses.fields(like) if field.init})

    def set_fields(self, **fields: Any) -> None:
        """Change some of the task's fields, at once and in every world.

        Raises ValueError for one that went into building the env, such as one that `setup` reads.
        """
        self.batch.set_fields(fields)
        self._made_with[-1].update(fields)

    def _is_field(self, name: str) -> bool:
        return "batch" in vars(self) and name in self.batch.fields.nominal and name in self.task.__dataclass_fields__

    def __getattr__(self, name: str) -> Any:
        if self._is_field(name):
            return getattr(self.task, name)
        if name in _SETTINGS and "batch" in vars(self):  # or Gymnasium would set it on a wrapper, to no effect
            return self._made_with[-1].get(name, getattr(self.task, name))
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or hasattr(type(self), name) or "batch" not in vars(self):
            super().__setattr__(name, value)
        elif self._is_field(name):
            self.set_fields(**{name: value})
        elif name in _SETTINGS:
            raise AttributeError(f'"{name}" is a setting of the task, fixed once the env is made; make a new one')
        else:
            super().__setattr__(name, value)

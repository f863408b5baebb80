"""Task ids."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

from keel_gym.errors import suggest
from keel_gym.task.base import Task

tasks: dict[str, type[Task]] = {}


def register(env_id: str, task: type[Task]) -> None:
    """Make a task available by id, to Gymnasium and to every function here that takes one. An id may be reused."""
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise TypeError(f"register takes a subclass of keel_gym.Task, not {task!r}")
    unregister(env_id)
    gymnasium.register(
        env_id,
        entry_point="keel_gym.adapters.env:KeelEnv",
        vector_entry_point="keel_gym.adapters.vector:KeelVectorEnv",
        max_episode_steps=task.max_steps,
        kwargs={"task": importable_name(task) or task},  # a name keeps the spec serialisable
    )
    tasks[env_id] = task


def unregister(env_id: str) -> None:
    if tasks.pop(env_id, None):
        gymnasium.registry.pop(env_id, None)


def importable_name(task: type[Task]) -> str | None:
    """The name by which another process finds a task. One from a notebook, a script or a function has none."""
    found = task.__module__ != "__main__" and getattr(sys.modules.get(task.__module__), task.__qualname__, None) is task
    return f"{task.__module__}:{task.__qualname__}" if found else None


def import_module_or_file(name: str) -> ModuleType:
    if not name.endswith(".py"):
        return importlib.import_module(name)
    path = Path(name).resolve()
    if not path.is_file():
        raise FileNotFoundError(f"{name}: there is no such file")
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    module = importlib.import_module(path.stem)
    if Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise ValueError(f"{path.name} has the name of a module that is already loaded; rename the file")
    return module


def find_task(name: Any) -> type[Task]:
    """A task from its class or its id; or from either after "module:" or "file.py:"."""
    if isinstance(name, type) and issubclass(name, Task):
        return name
    if not isinstance(name, str):
        raise TypeError(f"name a task by its id or its class, not {name!r}")
    module, _, key = name.rpartition(":")
    found = getattr(import_module_or_file(module), key, None) if module else None
    if isinstance(found, type) and issubclass(found, Task):
        return found
    if key not in tasks:
        raise ValueError(f'no task is registered as "{key}"{suggest(key, tasks)}')
    return tasks[key]

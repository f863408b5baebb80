"""Which task a run was trained on: finding it again, and telling whether it has changed since."""

import contextlib
import dataclasses
import hashlib
import inspect
import json
import pickle
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import cloudpickle

from keel_gym.core.building import scene_source
from keel_gym.core.registry import find_task, importable_name
from keel_gym.ecs.component import component, known_components, schemas
from keel_gym.files import PathLike, atomic_path
from keel_gym.task.base import Task
from keel_gym.training.run import TASK, Settings, as_recorded


def name_of(task: Any) -> str:
    return task if isinstance(task, str) else importable_name(task) or f"{task.__module__}:{task.__qualname__}"


def keep_task(cls: type[Task], folder: Path) -> None:
    """No other process can import a class from a notebook, so the run keeps it, with the components defined there."""
    if importable_name(cls) is None:
        components = [each for each in known_components.values() if each.__module__ == cls.__module__]
        try:
            data = cloudpickle.dumps((cls, components))
        except (pickle.PicklingError, TypeError) as error:
            warnings.warn(f"{cls.__name__} cannot be kept with the run ({error}); move it to a file", stacklevel=2)
            return
        with atomic_path(folder / TASK) as draft:
            draft.write_bytes(data)


def task_of(folder: PathLike, settings: Settings) -> type[Task]:
    """A run's task as it is now; or, if this process has none by that name, the one that the run kept."""
    try:
        return find_task(settings.task)
    except (ValueError, ImportError):
        if not (Path(folder) / TASK).is_file():
            raise
    cls, components = pickle.loads((Path(folder) / TASK).read_bytes())
    for each in components:
        if each not in schemas:
            component(each)
    return cls


def fields_of(task: Task) -> dict[str, Any]:
    return {field.name: as_recorded(getattr(task, field.name)) for field in dataclasses.fields(task)}


def _outline(member: Any) -> Any:
    """What a member of a class is, or does."""
    code = getattr(member, "__code__", member)
    if inspect.iscode(code):
        return [code.co_code.hex(), code.co_names, [_outline(each) for each in code.co_consts]]
    return sorted(map(repr, member)) if isinstance(member, frozenset | set) else repr(member)


def source_hash(task: Task) -> str:
    """Covers the scene and the files of the task's classes; or, for a class that no module has, its members."""
    scene = None if task.scene is None else scene_source(task)
    parts = [json.loads(scene.read_bytes()) if isinstance(scene, Path) else as_recorded(scene)]
    for cls in type(task).__mro__:
        if issubclass(cls, Task) and cls.__module__ != Task.__module__:
            members = sorted((name, _outline(each)) for name, each in vars(cls).items() if not name.startswith("__"))
            parts.append(re.sub(r" at 0x\w+", "", repr(members)))
            with contextlib.suppress(OSError, TypeError):
                if importable_name(cls):
                    parts[-1] = inspect.getsource(sys.modules[cls.__module__])
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def warn_of_changes(folder: PathLike, settings: Settings, task: Task) -> None:
    if settings.fields is None:
        return
    before, now = settings.fields, fields_of(task)
    changes = [
        f"{name} was {before.get(name, 'absent')} and is {now.get(name, 'absent')}"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    if source_hash(task) != settings.source_hash:
        changes.append("its source or its scene differs")
    if changes:
        warnings.warn(
            f"{type(task).__name__} has changed since {folder} was trained: {'; '.join(changes)}", stacklevel=3
        )

"""What all of a task's declarations share."""

import math
import numbers
from typing import Any

from keel_gym.errors import TaskError, suggest


def number(task: Any, value: float | str, what: str) -> float:
    """A declared number, or the value of the task's field by that name."""
    if isinstance(value, str):
        if not hasattr(task, value):
            raise TaskError(f'{what} names the field "{value}", which the task lacks{suggest(value, vars(task))}')
        what, value = value, getattr(task, value)
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise TaskError(f"{what} must be a finite number, not {value!r}")
    return float(value)


def as_tuple(declared: Any, kind: type, what: str) -> tuple[Any, ...]:
    """One declaration or several, as several."""
    items = tuple(declared) if isinstance(declared, tuple | list) else (declared,)
    for item in items:
        if not isinstance(item, kind):
            examples = ", ".join(cls.__name__ for cls in kind.__subclasses__() or [kind] if cls.__name__[0] != "_")
            raise TaskError(f"{what} holds {item!r}; it takes declarations such as {examples}")
    return items


def label(store: Any, entity: Any) -> str:
    entity = store.resolve(entity)
    return store.name_of.get(entity, str(entity))

"""What all of a task's declarations share."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keel_gym.components import JointType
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


def for_each(store: Any, entities: Sequence[int], value: Any, what: str) -> np.ndarray:
    """One number for all entities, or one for each, or a dict by name or pattern whose last match counts."""
    if isinstance(value, Mapping):
        values = np.full(len(entities), np.nan)
        for pattern, each in value.items():
            named = np.isin(entities, store.entities(pattern))
            if not named.any():
                raise TaskError(f'{what} names "{pattern}", which is none of its joints')
            values[named] = each
        for index in np.flatnonzero(np.isnan(values))[:1]:
            raise TaskError(
                f'{what} has no number for "{label(store, entities[index])}"; a first key of "*" covers all'
            )
        value = values
    values = np.array(value, float)
    if values.shape not in ((), (len(entities),)) or not np.isfinite(values).all():
        raise TaskError(f"{what} must be a finite number, {len(entities)} of them, or a dict by name, not {value!r}")
    return np.broadcast_to(values, len(entities))


def has_one_coordinate(world: Any, joint: int) -> bool:
    kind = world.get(joint, world.physics.dimension.joint)["joint_type"][0]
    return kind in (JointType.HINGE, JointType.SLIDER)


def joints_of(world: Any, target: Any) -> tuple[int, ...]:
    """The joints that some names or patterns stand for. A pattern passes over all but hinges and sliders."""
    found: list[int] = []
    for each in [target] if isinstance(target, str | int) else target:
        members = world.store.members(each, world.physics.dimension.joint)
        matched = [joint for joint in members or () if not isinstance(each, str) or has_one_coordinate(world, joint)]
        if members and not matched:
            raise TaskError(f'the pattern "{each}" matches no HINGE or SLIDER')
        found += matched or [world.store.resolve(each)]
    return tuple(found)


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

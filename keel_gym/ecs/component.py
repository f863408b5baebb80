"""Declaring components and events."""

import dataclasses
import inspect
import operator
import struct
import sys
import typing
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar, dataclass_transform

import numpy as np

from keel_gym.errors import suggest

T = TypeVar("T")

Entity = Annotated[int, "entity"]
"""As a field's type: another entity, which scene files link up. In a query: the ids of each archetype's rows."""


class Array:
    """As a field's type: `Array[float, 12]` is twelve floats, and `Array[int, 3, 4]` a grid of whole numbers.

    Its default is one number for every element, or a tuple of them.
    """

    def __class_getitem__(cls, terms: Any) -> Any:
        kind, *shape = terms if isinstance(terms, tuple) else (terms,)
        if kind not in _CODES or not shape or not all(isinstance(side, int) and side > 0 for side in shape):
            raise TypeError(f"Array takes a type of number and sizes above 0, such as Array[float, 12], not {terms}")
        return Annotated[np.ndarray, np.dtype((kind, tuple(shape)))]


_CODES = {
    float: "d", int: "q", bool: "?", np.float64: "d", np.int64: "q", np.bool_: "?", np.float32: "f", np.int32: "i",
}  # fmt: skip

_allocate, _assign = object.__new__, object.__setattr__

known_components: dict[str, type] = {}
"""Components by name, for scene files. A later definition wins, as when a notebook cell runs again."""


class Schema:
    """What the ECS knows of one component class."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.names = tuple(field.name for field in dataclasses.fields(cls))
        self.types: dict[str, Any] = {}
        self.tags: dict[str, Any] = {}
        for field in dataclasses.fields(cls):
            hint = _resolve(field.type, cls)
            if typing.get_origin(hint) is Annotated:
                hint, self.tags[field.name] = typing.get_args(hint)[:2]
            self.types[field.name] = hint
        self.arrays = {name: tag for name, tag in self.tags.items() if isinstance(tag, np.dtype)}
        self._parts: dict[tuple[str, ...], tuple[np.dtype, bool]] = {}
        self.dtype: np.dtype | None = None
        scalars = [hint for name, hint in self.types.items() if name not in self.arrays]
        if all(isinstance(hint, type) and hint in _CODES for hint in scalars):
            self.dtype = np.dtype([(name, self.arrays.get(name, hint)) for name, hint in self.types.items()])
            self._pack = struct.Struct("=" + "".join(_CODES[hint] for hint in scalars)).pack  # fails on array fields
            self._values = (
                operator.attrgetter(*self.names)
                if len(self.names) > 1
                else lambda instance: [getattr(instance, name) for name in self.names]
            )

    def encode(self, instance: Any) -> Any:
        """One row of this component: its bytes, or the instance itself for a list column."""
        if self.dtype is None:
            return instance
        try:
            return self._pack(*self._values(instance))
        except (struct.error, OverflowError, TypeError, ValueError):
            return self.table(instance, ()).tobytes()

    def table(self, instance: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Rows from an instance whose fields may be arrays."""
        rows = np.empty(shape, self.dtype)
        for name in self.names:
            rows[name] = self.convert(name, getattr(instance, name), shape)
        return rows

    def convert(self, name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        """`value` as an array that field `name` can hold without loss, and that spreads over `shape`."""
        array = np.asarray(value)
        where = f"{self.cls.__name__}.{name}"
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{where} takes numbers, not {value!r}")
        if name in self.arrays and array.ndim:
            array = self._spread(name, array, shape)
        elif array.ndim and array.shape != shape:
            if array.ndim == 1 and len(shape) == 2 and len(array) == shape[0]:
                array = array[:, None]  # the first axis is always the world
            elif array.ndim != len(shape) or any(have not in (1, want) for have, want in zip(array.shape, shape)):
                wanted = f"a number or an array of shape {shape}" if shape else "one number"
                raise ValueError(f"{where} takes {wanted}, not shape {array.shape}")
        assert self.dtype is not None
        held = self.dtype[name].base
        if held.kind != "f" and array.dtype != held:
            with np.errstate(invalid="ignore"):
                if (array.astype(held) != array).any():
                    raise ValueError(f"{where} holds {held} values, and {value!r} does not fit")
        return array

    def _spread(self, name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """An array field's value ends in the field's own shape, after none, some or all of the axes of `shape`."""
        own = self.arrays[name].shape
        leading = array.shape[: -len(own)]
        fits = len(leading) <= len(shape) and all(have in (1, want) for have, want in zip(leading, shape))
        if array.shape[-len(own) :] != own or not fits:
            wanted = f"{own} or {(*shape, *own)}" if shape else own
            raise ValueError(f"{self.cls.__name__}.{name} takes a number or shape {wanted}, not shape {array.shape}")
        return np.broadcast_to(array.reshape(*leading, *[1] * (len(shape) - len(leading)), *own), (*shape, *own))

    def part(self, names: tuple[str, ...]) -> tuple[np.dtype, bool]:
        """The record of only some fields, and whether all of those are plain floats."""
        if names not in self._parts:
            self.check_names(names)
            assert self.dtype is not None
            dtype = np.dtype([(name, self.dtype[name]) for name in names])
            self._parts[names] = dtype, all(dtype[name] == np.dtype(float) for name in names)
        return self._parts[names]

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.types:
                raise ValueError(f'{self.cls.__name__} has no field "{name}"{suggest(name, self.names)}')


def _resolve(hint: Any, cls: type) -> Any:
    """A postponed annotation as a type. One that names something out of reach cannot be a number."""
    if not isinstance(hint, str):
        return hint
    scope = {"np": np, **getattr(sys.modules.get(cls.__module__), "__dict__", {})}
    holder = type("Holder", (), {"__annotations__": {"field": hint}})
    try:
        return typing.get_type_hints(holder, scope, include_extras=True)["field"]
    except NameError:
        return object


schemas: dict[type, Schema] = {}


def schema_of(cls: Any) -> Schema:
    try:
        return schemas[cls]
    except (KeyError, TypeError):
        raise TypeError(f"{cls!r} is not a component class; declare one with @keel.component") from None


class _Fields(dict):
    """A component's `__dict__`. The record of its arguments rides here, so that `vars` shows only the fields."""

    __slots__ = ("arguments",)
    arguments: tuple[int, dict[str, Any]]  # how many came by position, and those that came by name


def _new_component(cls: type, /, *values: Any, **named: Any) -> Any:
    instance: Any = _allocate(cls)
    fields = _Fields()
    fields.arguments = len(values), named
    _assign(instance, "__dict__", fields)
    return instance


def given_fields(instance: Any) -> dict[str, Any]:
    """The fields that were passed to a component's constructor, or that differ from their defaults."""
    count, named = getattr(getattr(instance, "__dict__", None), "arguments", (0, {}))
    values = ((field, getattr(instance, field.name)) for field in dataclasses.fields(instance))
    return {
        field.name: value
        for index, (field, value) in enumerate(values)
        if index < count or field.name in named or value is not field.default
    }


@dataclass_transform()
def event(cls: type[T]) -> type[T]:
    """Declare an event: a dataclass that lives for one tick."""
    return cls if "__dataclass_fields__" in vars(cls) else dataclasses.dataclass(cls)


@dataclass_transform()
def component(cls: type[T]) -> type[T]:
    """Declare a component: a dataclass, stored as a structured array when every field is a number."""
    cls = event(cls)
    if cls.__new__ in (_allocate, _new_component) and cls.__dictoffset__:
        _, *parameters = inspect.signature(cls.__init__).parameters.values()
        cls.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        cls.__new__ = staticmethod(_new_component)  # type: ignore[assignment]
    schemas[cls] = Schema(cls)
    holder = known_components.get(cls.__name__)
    if holder is None or holder.__module__ != "keel_gym.components":
        known_components[cls.__name__] = cls
    return cls

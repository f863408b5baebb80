"""Where each field of the soft law's components goes in its tables, and which values it may take."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from keel_gym import robot_components as r
from keel_gym.ecs.storage import Column
from keel_gym.physics.model.schema import ANY, FINITE, NOT_NEGATIVE, SHARE, Range

_DIMENSIONS = Range(1, 6, "1, 3, 4 or 6")
_FIXED = Range(0, 0, "what it was when physics began, in every world")


class Target(NamedTuple):
    field: str
    element: int | None
    allowed: Range


class Mapping(NamedTuple):
    table: str
    targets: dict[str, Target | None]  # None for a field that says which entities it joins


def _same(fields: str, allowed: Range = NOT_NEGATIVE) -> dict[str, Target | None]:
    return {name: Target(name, None, allowed) for name in fields.split()}


def _into(target: str, fields: str, *allowed: Range) -> dict[str, Target | None]:
    names = fields.split()
    return {name: Target(target, *each) for name, each in zip(names, enumerate(allowed * len(names)))}


def _softness(target: str) -> dict[str, Target | None]:
    fields = "time_constant damping_ratio impedance_near impedance_far width midpoint power"
    return _into(target, fields, FINITE, FINITE, FINITE, FINITE, NOT_NEGATIVE, SHARE, NOT_NEGATIVE)


_CONTACT = _softness("softness") | _same("margin gap", FINITE) | _same("dimensions", _DIMENSIONS)
_PAIR_FRICTIONS = "friction second_friction torsional_friction rolling_friction second_rolling_friction"
FIELDS: dict[type, Mapping] = {
    r.SoftBody: Mapping(
        "bodies",
        _into("inverse_weight", "translation_weight rotation_weight", Range(0, np.inf, "0 or more"))
        | _same("armature damping")
        | _same("gravity_compensation", FINITE),
    ),
    r.SoftContact: Mapping(
        "shapes", _CONTACT | _same("priority", FINITE) | _same("torsional_friction rolling_friction")
    ),
    r.SoftJoint: Mapping(
        "joints", _same("inverse_weight") | _into("actuator_range", "actuator_lower actuator_upper", ANY)
    ),
    r.SoftLimit: Mapping("joints", _softness("limit_softness") | {"margin": Target("limit_margin", None, FINITE)}),
    r.SoftFriction: Mapping("joints", _softness("friction_softness")),
    r.SoftEquality: Mapping("joints", _softness("equality_softness")),
    r.Actuator: Mapping(
        "actuators",
        _same("gear", FINITE)
        | _into("gain", "gain gain_length gain_velocity", FINITE)
        | _into("bias", "bias bias_length bias_velocity", FINITE)
        | _into("control_range", "control_lower control_upper", ANY)
        | _into("force_range", "force_lower force_upper", ANY)
        | {"target": None},
    ),
    r.ContactPair: Mapping(
        "pairs", _CONTACT | _into("friction", _PAIR_FRICTIONS, NOT_NEGATIVE) | {"a": None, "b": None}
    ),
}


def _view(table: np.ndarray, target: Target) -> np.ndarray:
    return table[target.field] if target.element is None else table[target.field][..., target.element]


def blank_table(name: str, dtype: np.dtype, rows: int) -> np.ndarray:
    """One world's rows, with the components' defaults."""
    table = np.zeros(rows, dtype)
    for cls, mapping in FIELDS.items():
        for field, target in mapping.targets.items() if mapping.table == name else ():
            if target:
                _view(table, target)[...] = getattr(cls, field)
    return table


class Source:
    """One column, and the values that were last copied from it."""

    def __init__(self, column: Column, entities: list[int], places: dict[int, int]) -> None:
        self.cls, self._column, self._entities = column.schema.cls, column, list(entities)
        self._targets = FIELDS[self.cls].targets
        self._rows = np.flatnonzero([entity in places for entity in entities])
        self.places = np.array([places[entities[row]] for row in self._rows], np.int64)
        self._seen: dict[str, np.ndarray] = {}
        self._revision = column.revision

    def was_written(self) -> bool:
        return self._column.lent or self._column.revision != self._revision

    def changes(self, error: Callable[[int, str, int], Exception]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each field that changed, the worlds where it did, and its checked values there."""
        column = self._column
        named = column.written is not None and not column.lent and len(self._seen) == len(self._targets)
        for field in sorted(column.written or ()) if named else self._targets:
            values, seen = self._column.fields[field][:, : len(self._entities)], self._seen.get(field)
            if seen is not None and (values == seen).all():
                continue
            worlds = np.arange(len(values)) if seen is None else np.flatnonzero((values != seen).any(axis=1))
            changed, target = values[worlds], self._targets[field]
            allowed = target.allowed if target else _FIXED
            good = (
                (changed >= allowed.low) & (changed <= allowed.high) if target else np.full(changed.shape, seen is None)
            )
            if allowed is _DIMENSIONS:
                good &= (changed != 2) & (changed != 5)
            for index, row in np.argwhere(~good)[:1].tolist():
                problem = f"{self.cls.__name__}.{field} is {changed[index, row]}; it must be {allowed.wording}"
                raise error(self._entities[row], problem, int(worlds[index]))
            if seen is None and (changed == changed[0]).all():
                self._seen[field] = changed[:1].copy()
            else:
                self._seen[field] = values.copy()
            if target:
                yield field, worlds, changed
        self._revision = column.revision

    def write(self, table: np.ndarray, field: str, worlds: np.ndarray, values: np.ndarray) -> None:
        target = self._targets[field]
        assert target is not None
        _view(table, target)[worlds[:, None], self.places] = values[:, self._rows]

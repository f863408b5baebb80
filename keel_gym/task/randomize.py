"""Declared randomisation of physical parameters, of components' fields and of the task's own."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keel_gym.components import Inertia3D
from keel_gym.ecs.component import known_components, schemas
from keel_gym.errors import TaskError, suggest
from keel_gym.robot_components import Actuator
from keel_gym.task.declarations import label, number

if TYPE_CHECKING:
    from keel_gym.task.world import TaskWorld

QUANTITIES = ("mass", "friction", "restitution", "size")
_TENSOR = ("xx", "yy", "zz", "xy", "xz", "yz")
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "scale": np.multiply, "add": np.add, "set": lambda nominal, draw: draw + 0.0 * np.isfinite(nominal),
}  # fmt: skip


class _Change(NamedTuple):
    entities: tuple[int, ...]
    component: type
    fields: tuple[str, ...]
    power: int = 0  # of the first change's ratio, by which these follow it


@dataclass(frozen=True)
class Randomize:
    """Each episode draws evenly from `low` to `high`, and by `operation` will "scale", "add" to or "set" a parameter.

    `parameter` is "gravity", which can only be scaled; or a field of the task, which hooks then see as an array over
    their worlds; or the name of an entity, a pool or a pattern, then a dot, then one of:

    - mass, friction, restitution or size. Inertia follows mass and size, and a body's parts its materials.
    - kp, for an MJCF model's position actuators.
    - any float field, such as "kp", or with its component where two have it, such as "RigidBody3D.damping".

    Several entities share one draw, unless `each` gives them a parameter each. Bounds may name the task's fields.
    """

    parameter: str
    low: float | str
    high: float | str
    operation: str = "scale"
    each: bool = False

    def range(self, task: Any) -> tuple[float, float]:
        """`low` and `high` as numbers, read from the task where they name its fields."""
        who = f'Randomize("{self.parameter}")'
        if self.operation not in _OPERATIONS:
            raise TaskError(f'{who} has no operation "{self.operation}"{suggest(self.operation, _OPERATIONS)}')
        low, high = (number(task, each, who) for each in (self.low, self.high))
        if low > high or (low < 0 and self.operation == "scale"):
            wanted = "factors with 0 <= low" if self.operation == "scale" else "low"
            raise TaskError(f"{who} needs {wanted} <= high, not {low} and {high}")
        return low, high

    def applied(self, nominal: Any, draw: np.ndarray) -> np.ndarray:
        """What a nominal value becomes under a draw."""
        return _OPERATIONS[self.operation](nominal, draw)

    def is_of_the_task(self, task: Any) -> bool:
        """Whether `parameter` names one of the task's own fields."""
        return self.parameter != "gravity" and self.parameter in {field.name for field in dataclasses.fields(task)}

    def split(self, world: "TaskWorld") -> list["Randomize"]:
        """With `each`, one declaration for each entity."""
        if not self.each or "." not in self.parameter:
            return [self]
        name, parts = self._parse()[0], []
        waiting = set(self._changes(world)[0].entities)
        for entity in world.store.entities(name):
            part = dataclasses.replace(self, parameter=label(world.store, entity) + self.parameter[len(name) :])
            if waiting & {entity, *self._parts_of(world, entity)}:  # a body speaks for its parts
                waiting -= set(part._changes(world)[0].entities)
                parts.append(part)
        return parts

    @staticmethod
    def _parts_of(world: "TaskWorld", entity: int) -> list[int]:
        layout = world.physics.simulation.layout
        return layout.entities[world.physics.queries.shapes(entity)].tolist() if entity in layout.slot_of else []

    def bind(self, world: "TaskWorld") -> Callable[["TaskWorld", np.ndarray], None]:
        """Returns what applies draws to worlds that have just gone back to the nominal scene."""
        who, (low, high) = f'Randomize("{self.parameter}")', self.range(world.task)
        if self.parameter == "gravity" and self.operation == "scale":
            return lambda selected, factor: selected.physics.set_gravity(*(selected.physics.gravity.T * factor))
        if "." not in self.parameter:
            near = suggest(self.parameter, (field.name for field in dataclasses.fields(world.task)))
            raise TaskError(f'{who}: it takes "gravity" to scale, a field of the task, or such as "ball.mass"{near}')
        first, *followers = self._changes(world)
        nominal, quantity = world.get(first.entities, first.component)[first.fields[0]][0], self._parse()[2]
        if self.operation == "scale" and (not nominal.any() or (quantity in ("mass", "size") and low == 0)):
            raise TaskError(f'{who} multiplies a nominal value; it and `low` must be above 0, or use operation="add"')
        if quantity in ("mass", "size") and self.applied(nominal, np.array(low)).min() <= 0:
            raise TaskError(f"{who} would reach 0; raise `low`")
        if quantity == "restitution" and self.applied(nominal, np.array(high)).max() > 1:
            advice = f" to {1 / nominal.max():.3g}" if self.operation == "scale" else ""
            raise TaskError(f"{who} would pass 1; lower `high`{advice}")
        places = [[first.entities.index(entity) for entity in each.entities] for each in followers]

        def apply(selected: "TaskWorld", draw: np.ndarray) -> None:
            old = selected.get(first.entities, first.component, *first.fields)
            spread = draw.reshape(-1, *[1] * nominal.ndim)
            new = {field: self.applied(old[field], spread) for field in first.fields}
            selected.set(first.entities, first.component, **new)
            for (entities, cls, fields, power), place in zip(followers, places):
                ratio = spread if self.operation == "scale" else (new[first.fields[0]] / old[first.fields[0]])[:, place]
                values, multiple = selected.get(entities, cls, *fields), ratio * ratio if power == 2 else ratio
                selected.set(entities, cls, **{field: values[field] * multiple for field in fields})

        return apply

    def _parse(self) -> tuple[str, type | None, str]:
        name, _, quantity = self.parameter.rpartition(".")
        owner, _, component = name.rpartition(".")
        return (
            (owner, known_components[component], quantity)
            if owner and component in known_components
            else (name, None, quantity)
        )

    def _changes(self, world: "TaskWorld") -> list[_Change]:
        """The parameter itself, and then what follows it."""
        (name, cls, quantity), dimension = self._parse(), world.physics.dimension
        entities = world.store.entities(name)

        def having(component: type, among: tuple[int, ...] = entities) -> tuple[int, ...]:
            return tuple(each for each in among if world.has_component(each, component))

        bodies = having(dimension.body)
        holder, moments = (dimension.body, ("moment",)) if dimension.planar else (Inertia3D, _TENSOR)
        if cls is None and quantity in ("mass", "size") and (bodies or quantity == "size"):
            scales = tuple(f"scale_{axis}" for axis in dimension.axes)
            sized = _Change(bodies or having(dimension.transform), dimension.transform, scales)
            first = _Change(bodies, dimension.body, ("mass",)) if quantity == "mass" else sized
            inertias = _Change(having(holder, bodies), holder, moments, 1 if quantity == "mass" else 2)
            return [first, inertias] if inertias.entities else [first]
        if cls is None and quantity in ("friction", "restitution") and (solid := bodies + having(dimension.collider)):
            shapes = tuple(sorted({part for each in solid for part in self._parts_of(world, each)}))
            field = dimension.restitution if quantity == "restitution" else quantity
            return [_Change(having(dimension.collider, shapes), dimension.collider, (field,))]
        if cls is None and quantity == "kp" and (servos := having(Actuator)):  # the two make one position gain
            return [_Change(servos, Actuator, ("gain",)), _Change(servos, Actuator, ("bias_length",), 1)]
        held = {cls} if cls else {each for entity in entities for each in world.store.archetype_of[entity].columns}
        owners = sorted((each for each in held if quantity in schemas[each].names), key=lambda each: each.__name__)
        who = f'Randomize("{self.parameter}")'
        if len(owners) > 1:
            choices = " or ".join(f'"{name}.{each.__name__}.{quantity}"' for each in owners)
            raise TaskError(f"{who} could mean several fields; write {choices}")
        if not owners or not having(owners[0]):
            fields = sorted({*QUANTITIES, *(field for each in held for field in schemas[each].names)})
            raise TaskError(f'{who}: "{name}" has no such field{suggest(quantity, fields)}')
        if schemas[owners[0]].part((quantity,))[0][quantity].base.kind != "f":
            raise TaskError(f"{who}: that field holds no floats; draw it in the task's reset, with rng.integers")
        return [_Change(having(owners[0]), owners[0], (quantity,))]

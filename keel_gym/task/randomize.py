"""Declared randomisation of physical parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keel_gym.components import Inertia3D
from keel_gym.errors import TaskError, suggest
from keel_gym.task.declarations import number

if TYPE_CHECKING:
    from keel_gym.task.world import TaskWorld

QUANTITIES = ("mass", "friction", "restitution", "size", "gravity")
_TENSOR = ("xx", "yy", "zz", "xy", "xz", "yz")


def _scaled_fields(world: "TaskWorld", name: str, quantity: str) -> list[tuple[Any, type, tuple[str, ...], int]]:
    """The entities, component and fields that follow a factor, and to what power. The quantity itself is first."""
    physics, dimension = world.physics, world.physics.dimension
    entities = world.store.members(name) or (world.entity(name),)
    holder, moments = (dimension.body, ("moment",)) if dimension.planar else (Inertia3D, _TENSOR)
    changes: list[tuple[type, tuple[str, ...], int]]
    if quantity == "mass":
        changes = [(dimension.body, ("mass",), 1), (holder, moments, 1)]
    elif quantity == "size":
        changes = [(dimension.transform, tuple(f"scale_{axis}" for axis in dimension.axes), 1), (holder, moments, 2)]
    else:
        entities = physics.simulation.layout.entities[physics.queries.shapes(name)].tolist()
        changes = [(dimension.collider, (dimension.restitution if quantity == "restitution" else quantity,), 1)]
    return [
        (holders, cls, fields, power)
        for cls, fields, power in changes
        if (holders := tuple(each for each in entities if world.has_component(each, cls)))
    ]


@dataclass(frozen=True)
class Randomize:
    """Each episode multiplies a nominal value by a factor drawn evenly from `low` to `high`.

    `parameter` is "gravity", or an entity's or a pool's name, a dot, and mass, friction, restitution or size.
    Inertia follows mass and size.
    """

    parameter: str
    low: float | str
    high: float | str

    def range(self, task: Any) -> tuple[float, float]:
        low, high = (number(task, each, f'Randomize("{self.parameter}")') for each in (self.low, self.high))
        if not 0 <= low <= high:
            raise TaskError(f'Randomize("{self.parameter}") needs factors with 0 <= low <= high, not {low} and {high}')
        return low, high

    def bind(self, world: "TaskWorld") -> Callable[["TaskWorld", np.ndarray], None]:
        """Returns what applies factors to worlds that have just gone back to the nominal scene."""
        name, _, quantity = self.parameter.rpartition(".")
        if quantity not in QUANTITIES or bool(name) == (quantity == "gravity"):
            near = suggest(quantity, QUANTITIES) if quantity not in QUANTITIES else ""
            raise TaskError(f'Randomize takes "gravity" or such as "ball.mass", not "{self.parameter}"{near}')
        if not name:
            return lambda selected, factor: selected.physics.set_gravity(*(selected.physics.gravity.T * factor))
        scaled = _scaled_fields(world, name, quantity)
        nominal = world.get(*scaled[0][:2])[scaled[0][2][0]] if scaled else np.zeros(1)
        low, high = self.range(world.task)
        if not nominal.any() or (quantity in ("mass", "size") and low == 0):
            raise TaskError(f'Randomize("{self.parameter}") multiplies a nominal value; it and `low` must be above 0')
        if quantity == "restitution" and nominal.max() * high > 1:
            raise TaskError(f'Randomize("{self.parameter}") would pass 1; lower `high` to {1 / nominal.max():.3g}')

        def apply(selected: "TaskWorld", factor: np.ndarray) -> None:
            for entities, cls, fields, power in scaled:
                values, multiple = selected.get(entities, cls), (factor * factor if power == 2 else factor)[:, None]
                selected.set(entities, cls, **{field: values[field] * multiple for field in fields})

        return apply

"""The one list of all that differs by world. Resets, undoing and snapshots each go through it."""

import enum
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from keel_gym.compiled.tables import is_shared
from keel_gym.ecs.storage import Column, Store
from keel_gym.errors import TaskError
from keel_gym.physics.model.schema import READERS
from keel_gym.physics.simulation import Simulation
from keel_gym.robot_components import Actuator


class Start(enum.Enum):
    """What a variable is at the start of an episode."""

    SCENE = enum.auto()  # as the scene has it
    ZERO = enum.auto()
    UNTIL_SEEDED = enum.auto()  # as the last episode left it, unless the reset has a seed; then as the scene has it
    KEPT = enum.auto()  # as the last episode left it


_AS_IN_THE_SCENE = Start.SCENE, Start.UNTIL_SEEDED


class Undo(enum.Enum):
    """When a variable is copied, so that a failed step can be undone."""

    EVERY_STEP = enum.auto()
    WHEN_WRITTEN = enum.auto()  # in the worlds that `store.dirty` names
    BY_PHYSICS = enum.auto()  # it restores, works out again or zeroes this one itself


class Variable(NamedTuple):
    """An array over worlds. While they all share it, `expand` gives one that can be written by world."""

    name: str
    array: np.ndarray
    start: Start
    undo: Undo = Undo.EVERY_STEP
    in_snapshots: bool = True
    expand: Callable[[], np.ndarray] | None = None
    column: Column | None = None
    optional: bool = False  # whether an older snapshot may lack it

    @property
    def shared(self) -> bool:
        return self.expand is not None and is_shared(self.array)


def _expand(column: Column) -> np.ndarray:
    column.expand()
    return column.data


class State:
    """`episode` has the core's own variables. The rest are the components', the bodies' and the engine's."""

    def __init__(self, store: Store, simulation: Simulation, episode: list[Variable], persistent: Any) -> None:
        self.store, self.simulation, self._episode = store, simulation, episode
        self._persistent = tuple(persistent) if isinstance(persistent, tuple | list) else (persistent,)
        held = {cls for archetype in store.archetypes.values() for cls in archetype.columns}
        for cls in self._persistent:
            if cls not in held or cls in READERS or cls.__module__ == Actuator.__module__:
                raise TaskError(f"persistent lists {cls!r}; it takes components of your own that some entity has")
        simulation.push()
        simulation.checkpoint.seal()
        store.sealed = True
        self._scene = {
            each.name: np.array(each.array[:1]) for each in self.variables() if each.start in _AS_IN_THE_SCENE
        }

    def variables(self) -> list[Variable]:
        """They stay valid until the store's `placement` or the tables' `revision` changes."""
        simulation, tables, layout = self.simulation, self.simulation.tables, self.simulation.layout

        def table(name: str, array: np.ndarray, undo: Undo, in_snapshots: bool) -> Variable:
            return Variable(
                f"physics/{name}", array, Start.SCENE, undo, in_snapshots, partial(simulation.sync.own, name)
            )

        components = [
            Variable(
                f"components/{archetype.entities[0]}/{cls.__name__}", column.data,
                Start.UNTIL_SEEDED if cls in self._persistent else Start.SCENE,
                Undo.EVERY_STEP if column.lent else Undo.WHEN_WRITTEN, True, partial(_expand, column), column,
            )
            for archetype in self.store.archetypes.values()
            for cls, column in archetype.columns.items()
            if column.data.itemsize
        ]  # fmt: skip
        model = {"bodies": tables.bodies, "shapes": tables.shapes, "kinds": tables.kinds, "joints": tables.joints}
        return [
            *self._episode,
            *components,
            *(
                table(name, array, Undo.BY_PHYSICS, False)
                for name, array in (model | {"frames": layout.frames}).items()
            ),
            table("gravity", tables.gravity, Undo.WHEN_WRITTEN, True),
            table("pending", layout.pending, Undo.BY_PHYSICS, True),
            Variable("physics/motion", tables.motion, Start.SCENE, Undo.BY_PHYSICS),
            Variable("physics/joint_states", tables.joint_states, Start.SCENE, Undo.BY_PHYSICS),
            Variable("physics/changes", tables.changes, Start.SCENE),
            Variable("physics/world_changes", tables.world_changes, Start.SCENE, Undo.BY_PHYSICS, False),
            *(
                Variable(f"engine/{name}", array, Start.ZERO, Undo.BY_PHYSICS)
                for name, array in simulation.engine.data().items()
            ),
        ]

    def first_row(self, variable: Variable) -> np.ndarray:
        """What it is in a world that has not begun, shaped as for one world."""
        return self._scene[variable.name] if variable.start in _AS_IN_THE_SCENE else np.zeros_like(variable.array[:1])

"""Declared actions. Each takes values from -1 to 1 and multiplies them by its limit."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from keel_gym.components import BodyType, JointType, Motor
from keel_gym.errors import TaskError, suggest
from keel_gym.task.declarations import label, number

if TYPE_CHECKING:
    from keel_gym.task.world import TaskWorld


class Effector(NamedTuple):
    """An action bound to a world. `apply(values, first)` reads its columns from `first` on.

    With `bounds`, its values are in units of its own and reach it unclipped, and those are their space's bounds.
    """

    names: list[str]
    apply: Callable[[np.ndarray, int], None]
    every_tick: bool
    bounds: tuple[np.ndarray, np.ndarray] | None = None


class Action(ABC):
    @abstractmethod
    def bind(self, world: "TaskWorld") -> Effector: ...


@dataclass(frozen=True)
class _BodyAction(Action):
    entity: str
    axes: str | None = None  # all that there are, if None
    limit: float | str = 1.0  # a number, or the name of one of the task's fields

    angular: ClassVar[bool] = False
    moves_kinematic: ClassVar[bool] = False

    def _resolve(self, world: "TaskWorld") -> tuple[list[str], list[int], float]:
        """The columns' names, their axes as indices, and the limit."""
        dimension, kind = world.physics.dimension, type(self).__name__
        possible = "z" if self.angular and dimension.planar else dimension.axes
        axes = possible if self.axes is None else self.axes.lower()
        if not axes or len(set(axes)) < len(axes) or not set(axes) <= set(possible):
            raise TaskError(f'{kind}("{self.entity}"): axes must be some of "{possible}", not "{self.axes}"')
        body_type = BodyType(world.get(self.entity, dimension.body)["body_type"][0])
        if body_type == BodyType.STATIC or (body_type == BodyType.KINEMATIC and not self.moves_kinematic):
            raise TaskError(f'{kind}("{self.entity}") can never move a {body_type.name} body; make it DYNAMIC')
        names = [f"{label(world.store, self.entity)}.{kind.lower()}_{axis}" for axis in axes]
        return names, ["xyz".index(axis) for axis in axes], number(world.task, self.limit, f"{kind}'s limit")


@dataclass(frozen=True)
class Force(_BodyAction):
    """A force for the whole step. With `local` it turns with the body, and may act `at` a point of its frame."""

    local: bool = False
    at: tuple[float, ...] | None = None
    one_way: bool = False  # as a thruster: values under 0 do nothing

    def bind(self, world: "TaskWorld") -> Effector:
        names, axes, limit = self._resolve(world)
        if self.at is not None and (not self.local or len(self.at) != len(world.physics.dimension.axes)):
            raise TaskError(f'Force("{self.entity}"): `at` is a point in the body\'s frame, and needs local=True')
        mix = np.eye(6 if self.at is None else 9)[[axis + 3 * self.angular for axis in axes]] * limit
        push = world.physics.pusher(self.entity, mix, self.local, (*(self.at or ()), 0, 0, 0)[:3])
        sync, worlds = world.physics.simulation.push, world.indices

        def apply(values: np.ndarray, first: int) -> None:
            sync()
            push(len(worlds), worlds, np.maximum(values, 0.0) if self.one_way else values, first)

        return Effector(names, apply, every_tick=True)


@dataclass(frozen=True)
class Torque(Force):
    angular = True


@dataclass(frozen=True)
class Impulse(_BodyAction):
    """One impulse at the start of the step."""

    def bind(self, world: "TaskWorld") -> Effector:
        names, axes, limit = self._resolve(world)

        def apply(values: np.ndarray, first: int) -> None:
            parts: list[Any] = [0.0] * len(world.physics.dimension.axes)
            for column, axis in enumerate(axes, first):
                parts[axis] = values[:, column] * limit
            world.physics.apply_impulse(self.entity, *parts)

        return Effector(names, apply, every_tick=False)


@dataclass(frozen=True)
class Velocity(_BodyAction):
    """Sets the velocity along some axes before each tick."""

    moves_kinematic = True

    def bind(self, world: "TaskWorld") -> Effector:
        names, axes, limit = self._resolve(world)
        dimension = world.physics.dimension
        fields = [(dimension.angular_velocity * 3 if self.angular else dimension.velocity)[axis] for axis in axes]
        places = [(self.entity, dimension.body, field, limit, 0.0) for field in fields]
        return Effector(names, world.writer(places), every_tick=True)


@dataclass(frozen=True)
class AngularVelocity(Velocity):
    angular = True


@dataclass(frozen=True)
class JointMotor(Action):
    """Drives joints by "torque", "velocity" or "position".

    Without a limit, torques span each joint's `max_force`, and positions its range.
    """

    joints: str | Sequence[str]
    mode: str = "torque"
    limit: float | str | None = None

    def bind(self, world: "TaskWorld") -> Effector:
        modes = {motor.name.lower(): motor for motor in Motor if motor != Motor.OFF}
        if self.mode not in modes:
            raise TaskError(f'JointMotor has no mode "{self.mode}"{suggest(self.mode, modes)}')
        cls, places = world.physics.dimension.joint, []
        joints = world.store.members(self.joints) or (self.joints,)
        for joint in joints:
            fields = world.get(joint, cls)[0]
            low, high = {
                "torque": (-fields["max_force"], fields["max_force"]),
                "position": fields[["lower", "upper"]],
            }.get(self.mode, (-np.inf, np.inf))
            if self.limit is not None:
                high = number(world.task, self.limit, "JointMotor's limit")
                low = -high
            who = f'JointMotor: joint "{label(world.store, joint)}"'
            if fields["joint_type"] not in (JointType.HINGE, JointType.SLIDER):
                raise TaskError(f"{who} is no HINGE or SLIDER, so it has no motor")
            if not np.isfinite(high - low):
                raise TaskError(f"{who} has no bounds on its {self.mode}; give a limit")
            world.set(joint, cls, motor=modes[self.mode])
            places.append((joint, cls, "target", float(high - low) / 2, float(high + low) / 2))
        names = [f"{label(world.store, joint)}.{self.mode}" for joint in joints]
        return Effector(names, world.writer(places), every_tick=False)


@dataclass(frozen=True, init=False)
class Discrete:
    """Makes actions discrete: each choice is one row of their values. By default, every mix of -1, 0 and 1."""

    actions: tuple[Action, ...]
    choices: Any

    def __init__(self, *actions: Action, choices: Sequence[Any] | None = None) -> None:
        self.__dict__.update(actions=actions, choices=choices)

    def table(self, width: int) -> np.ndarray:
        if self.choices is None:
            if width > 6:
                raise TaskError(f"Discrete over {width} values has {3**width} mixes; list the choices that you want")
            return np.array(list(itertools.product((0.0, -1.0, 1.0), repeat=width)))
        try:
            table = np.array(self.choices, float).reshape(len(self.choices), -1)
        except ValueError:
            table = np.zeros((0, 0))
        if not len(table) or table.shape[1] != width or not (np.abs(table) <= 1.0).all():
            raise TaskError(f"each of Discrete's choices must be {width} value(s) from -1 to 1")
        return table

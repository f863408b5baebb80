"""Declared actions. Each takes values from -1 to 1 and multiplies them by its limit."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from keel_gym.components import BodyType, Motor
from keel_gym.errors import TaskError, suggest
from keel_gym.task.declarations import for_each, has_one_coordinate, joints_of, label, number

if TYPE_CHECKING:
    from keel_gym.task.world import TaskWorld


Apply = Callable[[np.ndarray, int], None]


class Effector(NamedTuple):
    """An action bound to a world. `apply(values, first)` reads its columns from `first` on.

    With `bounds`, its values are in units of its own and reach it unclipped, and those are their space's bounds.
    """

    names: list[str]
    apply: Apply
    every_tick: bool
    bounds: tuple[np.ndarray, np.ndarray] | None = None


class Action(ABC):
    """The base of all declared actions."""

    @abstractmethod
    def bind(self, world: "TaskWorld") -> Effector:
        """Called once as the env is built: find the entities, and return the columns' names and their writer."""


def _limited(world: "TaskWorld", limit: float | str, what: str, width: int, build: Callable[[float], Apply]) -> Apply:
    """`build(limit)`. A limit that names one of the task's fields follows it as it is changed or randomised."""
    if limit not in world.fields.nominal or not isinstance(limit, str):
        return build(number(world.task, limit, what))
    name, fields, worlds = limit, world.fields, world.indices
    built_for = number(world.task, fields.nominal[name], name)
    built = build(built_for)

    def apply(values: np.ndarray, first: int) -> None:
        nonlocal built, built_for
        value = fields.value(name, worlds)
        if type(value) is np.ndarray:
            values, first, value = values[:, first : first + width] * value[:, None], 0, 1.0
        if value != built_for:
            built, built_for = build(number(world.task, value, name)), value
        built(values, first)

    return apply


@dataclass(frozen=True)
class _BodyAction(Action):
    entity: str
    axes: str | None = None  # all that there are, if None
    limit: float | str = 1.0  # a number, or the name of one of the task's fields

    angular: ClassVar[bool] = False
    moves_kinematic: ClassVar[bool] = False

    def _resolve(self, world: "TaskWorld") -> tuple[list[str], list[int]]:
        """The columns' names, and their axes as indices."""
        dimension, kind = world.physics.dimension, type(self).__name__
        possible = "z" if self.angular and dimension.planar else dimension.axes
        axes = possible if self.axes is None else self.axes.lower()
        if not axes or len(set(axes)) < len(axes) or not set(axes) <= set(possible):
            raise TaskError(f'{kind}("{self.entity}"): axes must be some of "{possible}", not "{self.axes}"')
        body_type = BodyType(world.get(self.entity, dimension.body)["body_type"][0])
        if body_type == BodyType.STATIC or (body_type == BodyType.KINEMATIC and not self.moves_kinematic):
            raise TaskError(f'{kind}("{self.entity}") can never move a {body_type.name} body; make it DYNAMIC')
        names = [f"{label(world.store, self.entity)}.{kind.lower()}_{axis}" for axis in axes]
        return names, ["xyz".index(axis) for axis in axes]

    def _effector(
        self, world: "TaskWorld", names: list[str], build: Callable[[float], Apply], every_tick: bool
    ) -> Effector:
        return Effector(
            names, _limited(world, self.limit, f"{type(self).__name__}'s limit", len(names), build), every_tick
        )


@dataclass(frozen=True)
class Force(_BodyAction):
    """A force on the body `entity` for the whole step: one value for each of `axes`, such as "xz", times `limit`.

    `limit` is a number or the name of one of the task's fields. With `local` the force turns with the body, and may act
    `at` a point of its frame. With `one_way`, values under 0 do nothing. A body that is not DYNAMIC raises `TaskError`.
    """

    local: bool = False
    at: tuple[float, ...] | None = None
    one_way: bool = False  # as a thruster: values under 0 do nothing

    def bind(self, world: "TaskWorld") -> Effector:
        names, axes = self._resolve(world)
        if self.at is not None and (not self.local or len(self.at) != len(world.physics.dimension.axes)):
            raise TaskError(f'Force("{self.entity}"): `at` is a point in the body\'s frame, and needs local=True')
        mix = np.eye(6 if self.at is None else 9)[[axis + 3 * self.angular for axis in axes]]
        sync, worlds = world.physics.simulation.push, world.indices

        def build(limit: float) -> Apply:
            push = world.physics.pusher(self.entity, mix * limit, self.local, (*(self.at or ()), 0, 0, 0)[:3])

            def apply(values: np.ndarray, first: int) -> None:
                sync()
                push(len(worlds), worlds, np.maximum(values, 0.0) if self.one_way else values, first)

            return apply

        return self._effector(world, names, build, every_tick=True)


@dataclass(frozen=True)
class Torque(Force):
    """A torque on the body `entity` for the whole step, about each of `axes`. The rest is as for `Force`."""

    angular = True


@dataclass(frozen=True)
class Impulse(_BodyAction):
    """One impulse on the body `entity` at the start of the step: a value for each of `axes`, times `limit`."""

    def bind(self, world: "TaskWorld") -> Effector:
        names, axes = self._resolve(world)

        def apply(limit: float, values: np.ndarray, first: int) -> None:
            parts: list[Any] = [0.0] * len(world.physics.dimension.axes)
            for column, axis in enumerate(axes, first):
                parts[axis] = values[:, column] * limit
            world.physics.apply_impulse(self.entity, *parts)

        return self._effector(world, names, lambda limit: partial(apply, limit), every_tick=False)


@dataclass(frozen=True)
class Velocity(_BodyAction):
    """Sets the velocity of the body `entity` before each tick: a value for each of `axes`, times `limit`."""

    moves_kinematic = True

    def bind(self, world: "TaskWorld") -> Effector:
        names, axes = self._resolve(world)
        dimension = world.physics.dimension
        fields = [(dimension.angular_velocity * 3 if self.angular else dimension.velocity)[axis] for axis in axes]

        def build(limit: float) -> Apply:
            return world.writer([(self.entity, dimension.body, field, limit, 0.0) for field in fields])

        return self._effector(world, names, build, every_tick=True)


@dataclass(frozen=True)
class AngularVelocity(Velocity):
    """Sets the spin of the body `entity` before each tick: a value for each of `axes`, times `limit` rad/s."""

    angular = True


@dataclass(frozen=True)
class JointMotor(Action):
    """Drives joints, by name or pattern, in the mode "torque", "velocity", "position" or "pd".

    Each one's target is `offset + limit * value`. Without a limit, torques span its `max_force`, and positions its
    range. `offset="scene"` is the pose that the scene gives the joints. `kp` and `kd` replace the joints' own gains.
    Those and `limit` may be one number, one for each joint, or a dict by name or pattern.
    """

    joints: str | Sequence[str | int]
    mode: str = "torque"
    limit: Any = None
    offset: Any = None
    kp: Any = None
    kd: Any = None

    def bind(self, world: "TaskWorld") -> Effector:
        modes = {motor.name.lower(): motor for motor in Motor if motor != Motor.OFF}
        if self.mode not in modes:
            raise TaskError(f'JointMotor has no mode "{self.mode}"{suggest(self.mode, modes)}')
        store, cls = world.store, world.physics.dimension.joint
        joints = self._drivable(world)
        if self.mode != "pd" and (self.kp is not None or self.kd is not None):
            raise TaskError(f'JointMotor: kp and kd are for the mode "pd", not "{self.mode}"')
        for name in ("kp", "kd"):
            if getattr(self, name) is not None:
                for joint, gain in zip(joints, self._for_each(world, joints, name)):
                    world.set(joint, cls, **{name: gain})
        fields = world[0].get(joints, cls)
        span = (
            (-fields["max_force"], fields["max_force"]) if self.mode == "torque" else (fields["lower"], fields["upper"])
        )
        unbounded = ~(np.isfinite(span).all(axis=0) & (self.mode != "velocity")) & (self.limit is None)
        slack = (fields["kp"] + fields["kd"] == 0) & (self.mode == "pd")
        for faulty, problem in (
            (unbounded, f"bounds on its {self.mode}; give a limit"),
            (slack, "gains; give kp and kd"),
        ):
            if faulty.any():
                raise TaskError(f'JointMotor: joint "{label(store, joints[faulty.argmax()])}" has no {problem}')
        world.set(joints, cls, motor=modes[self.mode])
        middles = (span[1] + span[0]) / 2 if self.limit is None else np.zeros(len(joints))
        if self.offset is not None:
            middles = fields["position"] if str(self.offset) == "scene" else self._for_each(world, joints, "offset")

        def build(limit: Any) -> Apply:
            lines = zip(joints, np.broadcast_to(limit, len(joints)), middles)
            return world.writer(
                [(joint, cls, "target", float(factor), float(middle)) for joint, factor, middle in lines]
            )

        names = [f"{label(store, joint)}.{self.mode}" for joint in joints]
        if isinstance(self.limit, str):
            return Effector(names, _limited(world, self.limit, "JointMotor's limit", len(names), build), False)
        limits = (span[1] - span[0]) / 2 if self.limit is None else self._for_each(world, joints, "limit")
        return Effector(names, build(limits), every_tick=False)

    def _for_each(self, world: "TaskWorld", joints: tuple[int, ...], name: str) -> np.ndarray:
        value, what = getattr(self, name), f"JointMotor's {name}"
        return for_each(world.store, joints, number(world.task, value, what) if isinstance(value, str) else value, what)

    def _drivable(self, world: "TaskWorld") -> tuple[int, ...]:
        joints = joints_of(world, self.joints)
        for joint in joints:
            if not has_one_coordinate(world, joint):
                raise TaskError(
                    f'JointMotor: joint "{label(world.store, joint)}" is no HINGE or SLIDER, so it has no motor'
                )
        return joints


@dataclass(frozen=True, init=False)
class Discrete:
    """Makes actions discrete: each choice is one row of their values. By default, every mix of -1, 0 and 1."""

    actions: tuple[Action, ...]
    choices: Any

    def __init__(self, *actions: Action, choices: Sequence[Any] | None = None) -> None:
        self.__dict__.update(actions=actions, choices=choices)

    def table(self, width: int) -> np.ndarray:
        """Each choice's values: (choices, width). Raises `TaskError` if the choices do not fit that width."""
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

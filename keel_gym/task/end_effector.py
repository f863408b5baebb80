"""The action that moves a hand, and leaves its joints to inverse kinematics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keel_gym.errors import TaskError
from keel_gym.robot_components import Actuator, ActuatorState
from keel_gym.task.actions import Action, Effector, JointMotor
from keel_gym.task.declarations import label, number

if TYPE_CHECKING:
    from keel_gym.task.world import TaskWorld

_ITERATIONS = 6


@dataclass(frozen=True)
class EndEffector(Action):
    """Moves a goal for a body's point `at` by up to `limit` along each world axis in a step, and has the joints follow.

    The goal starts each episode where that point is, and never leaves the joints' reach. With `turn=0` the body also
    keeps its orientation; with more, further columns turn it by up to that many radians about the world's axes.
    `joints` are by default all that the body hangs from. They are driven by an MJCF model's position actuators, or
    else by their own motors in `mode`, "position" or "pd".
    """

    entity: str
    limit: float | str = 0.05
    turn: float | str | None = None
    at: tuple[float, ...] | None = None
    joints: str | Sequence[str] | None = None
    mode: str = "position"

    def bind(self, world: "TaskWorld") -> Effector:
        from keel_gym.compiled.vectors import compose  # here, so that importing keel_gym does not load numba

        physics, worlds, name = world.physics, world.indices, label(world.store, self.entity)
        joints, axes = physics.limb(self.entity, self.at, self.joints).joints, physics.dimension.axes
        limit = number(world.task, self.limit, "EndEffector's limit")
        turn = None if self.turn is None else number(world.task, self.turn, "EndEffector's turn")
        about = ("z" if physics.dimension.planar else "xyz") if turn else ""
        drive, memory = self._driver(world, joints), world.remember(f"end_effector/{name}", (1 + len(joints),))
        started, targets = memory[:, 0], memory[:, 1:]

        def apply(values: np.ndarray, first: int) -> None:
            limb = physics.limb(self.entity, self.at, self.joints)
            start = np.where(started[:, None] != 0, targets, limb.coordinates(worlds))
            goals = limb.solve(worlds, start)[2][:, : 3 if turn is None else 7]
            goals[:, : len(axes)] += limit * values[:, first : first + len(axes)]
            if turn:
                vector = np.zeros((3, len(worlds)))
                vector[3 - len(about) :] = turn * values[:, first + len(axes) :][:, : len(about)].T
                angle = np.sqrt(vector[0] ** 2 + vector[1] ** 2 + vector[2] ** 2)
                step: Any = *(vector * 0.5 * np.sinc(angle / (2 * np.pi))), np.cos(angle / 2)
                goals[:, 3:] = np.stack(compose(step, goals[:, 3:].T), axis=1)
            started[:], targets[:] = 1.0, limb.solve(worlds, start, goals, _ITERATIONS)[0]
            drive(np.ascontiguousarray(targets), 0)

        names = [f"{name}.move_{axis}" for axis in axes] + [f"{name}.turn_{axis}" for axis in about]
        return Effector(names, apply, every_tick=False)

    def _driver(self, world: "TaskWorld", joints: tuple[int, ...]) -> Callable[[np.ndarray, int], None]:
        """What writes joint positions to the servos."""
        servos = {}
        for entity in world.query(Actuator).entities():
            own = world.get(entity, Actuator)[0]
            if own["bias_length"] < 0 < own["gain"]:  # it comes to rest where gain * control = -bias_length * length
                factor = -own["gear"] * own["bias_length"] / own["gain"]
                servos[own["target"]] = entity, ActuatorState, "control", factor, 0.0
        if servos.keys() >= set(joints):
            return world.writer([servos[joint] for joint in joints])
        if self.mode not in ("position", "pd"):
            raise TaskError(f'EndEffector drives joints in the mode "position" or "pd", not "{self.mode}"')
        return JointMotor(joints, self.mode, limit=1.0).bind(world).apply

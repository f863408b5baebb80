"""The declared action for an MJCF model's actuators."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keel_gym.errors import TaskError, suggest
from keel_gym.robot_components import Actuator, ActuatorState
from keel_gym.task.actions import Action, Effector
from keel_gym.task.declarations import label, number

if TYPE_CHECKING:
    from keel_gym.task.world import TaskWorld


@dataclass(frozen=True)
class Actuators(Action):
    """Sets the controls of a robot's actuators: all of them, or those that some names or patterns like "*_hip" match.

    Values from -1 to 1 span each one's control range. With `limit`, a control is instead `offset + limit * value`,
    where `offset` is a number, one for each actuator, or the name of a keyframe whose controls are meant. With `raw`,
    values are the controls themselves and the action space is their range, as in Gymnasium's MuJoCo envs.
    """

    robot: str = "robot"
    names: str | Sequence[str] | None = None
    limit: float | str | None = None
    offset: float | str | Sequence[float] | None = None
    raw: bool = False

    def bind(self, world: "TaskWorld") -> Effector:
        robot, who = world.robot(self.robot), f'Actuators("{self.robot}")'
        if not robot.actuator_names:
            raise TaskError(f"{who}: the robot has no actuators; drive a URDF's joints with JointMotor")
        if (self.raw and self.limit is not None) or (self.offset is not None and self.limit is None):
            raise TaskError(f"{who}: an offset needs a limit, and raw=True takes neither")
        chosen = self._chosen(robot.actuator_names, who)
        entities = [robot.actuators[index] for index in chosen]
        fields = world.get(entities, Actuator)[0]
        low, high = fields["control_lower"], fields["control_upper"]
        if self.raw:
            factors, middles = np.ones(len(chosen)), np.zeros(len(chosen))
        elif self.limit is not None:
            factors = np.full(len(chosen), number(world.task, self.limit, f"{who}'s limit"))
            middles = self._offsets(robot, chosen, who)
        elif np.isfinite([low, high]).all():
            factors, middles = (high - low) / 2, (high + low) / 2
        else:
            unbounded = label(world.store, entities[np.isfinite(high - low).argmin()])
            raise TaskError(f'{who}: "{unbounded}" has no control range; give a limit')
        places: Any = [(entity, ActuatorState, "control", *line) for entity, *line in zip(entities, factors, middles)]
        names = [f"{label(world.store, entity)}.control" for entity in entities]
        return Effector(names, world.writer(places), every_tick=False, bounds=(low, high) if self.raw else None)

    def _chosen(self, names: list[str], who: str) -> list[int]:
        chosen: dict[int, None] = {}
        for pattern in ["*"] if self.names is None else [self.names] if isinstance(self.names, str) else self.names:
            found = [index for index, name in enumerate(names) if name == pattern or fnmatch.fnmatchcase(name, pattern)]
            if not found:
                raise TaskError(f'{who}: no actuator matches "{pattern}"{suggest(pattern, filter(None, names))}')
            chosen |= dict.fromkeys(found)
        return list(chosen)

    def _offsets(self, robot: Any, chosen: list[int], who: str) -> np.ndarray:
        if isinstance(self.offset, str):
            return robot.keyframe(self.offset).ctrl[chosen]
        offsets = np.array(0.0 if self.offset is None else self.offset, float)
        if offsets.shape not in ((), (len(chosen),)) or not np.isfinite(offsets).all():
            raise TaskError(f"{who}: offset must be a keyframe's name, a finite number, or {len(chosen)} of them")
        return np.broadcast_to(offsets, len(chosen))

"""Catching members of a task that were meant as one of ours. Python would accept them, and they would do nothing."""

import difflib

from keel_gym.errors import TaskError
from keel_gym.task.base import Task

# What Gymnasium, and toolkits built on it, call the same things. Keys are as `_plain` leaves them.
_OTHER_NAMES = {
    "actions": ("actionspace", "actionspaces"),
    "agents": ("possibleagents",),
    "dt": ("timestep",),
    "frame_skip": ("decimation", "actionrepeat"),
    "info": ("getinfo",),
    "max_steps": ("maxepisodesteps", "maxepisodelength", "timelimit", "truncated", "istruncated", "truncation"),
    "observations": ("observationspace", "observationspaces"),
    "observe": ("getobs", "getobservation", "getobservations"),
    "reset": ("resetmodel", "onreset"),
    "reward": ("computereward", "getreward"),
    "success": ("issuccess", "issuccessful", "succeeded"),
    "terminated": ("done", "isdone", "isterminated", "termination", "terminal", "computeterminated"),
    "update": ("step",),
}
_MEANINGS = {other: ours for ours, others in _OTHER_NAMES.items() for other in others}
_ALIKE = 0.85  # difflib's ratio: one wrong letter in seven, or one more or fewer in four


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _resembles(name: str, ours: str) -> bool:
    name, ours = _plain(name), _plain(ours)
    return (
        _MEANINGS.get(name, "").replace("_", "") == ours
        or (name[0] == ours[0] and sorted(name) == sorted(ours) and sum(a != b for a, b in zip(name, ours)) <= 2)
        or (name[0] == ours[0] and difflib.SequenceMatcher(None, name, ours).ratio() >= _ALIKE)
    )


def _could_stand_for(value: object, default: object) -> bool:
    """Data is no hook, and a lone name or number is no collection of declarations."""
    if callable(default) and not isinstance(default, type):
        return callable(value)
    return not (isinstance(default, tuple | dict) and isinstance(value, str | int | float))


def refuse_near_misses(cls: type[Task]) -> None:
    """A member that resembles one of ours is refused, unless its class, or one derived from it, defines ours too."""
    bases = [base for base in cls.__mro__ if base.__module__ == Task.__module__]
    ours = {name: getattr(base, name) for base in bases for name in vars(base) if not name.startswith("_")}
    defined: set[str] = set()
    for base in (each for each in cls.__mro__[:-1] if each not in bases):
        defined |= vars(base).keys()
        for name, value in vars(base).items():
            if name in ours or name.startswith("_"):
                continue
            meant = [each for each in ours if _resembles(name, each) and _could_stand_for(value, ours[each])]
            if meant and defined.isdisjoint(meant):
                raise TaskError(
                    f'{base.__name__}.{name} is not a name that keel_gym reads; did you mean "{meant[0]}"? '
                    "If it is your own, start its name with an underscore"
                )

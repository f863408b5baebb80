"""Systems, their order, and the events and resources that they share."""

import enum
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

System = Callable[..., Any]


class Phase(enum.IntEnum):
    """When in a tick a system runs. Physics steps in POST_UPDATE."""

    PRE_UPDATE = 0
    UPDATE = 1
    POST_UPDATE = 2
    PRE_RENDER = 3
    RENDER = 4
    POST_RENDER = 5


class Schedule:
    """Runs systems by phase, and within a phase in the order that they were added."""

    def __init__(self) -> None:
        self.resources: dict[type, Any] = {}
        self.events: dict[type, list[Any]] = {}
        self.event_sources: dict[type, Callable[[], Iterable[Any]]] = {}
        self.systems: list[tuple[Phase, System, tuple[inspect.Parameter, ...]]] = []
        self.find_robot: Callable[[Any, str], Any] | None = None  # 3D physics answers for `World.robot`

    def add(self, phase: Phase, system: System, after: System | Iterable[System] | None, first: bool = False) -> None:
        phase, name = Phase(phase), _name(system)
        # A system can only follow one that exists, so appending to its phase always satisfies `after`.
        for earlier in [after] if callable(after) else after or ():
            phases = [its_phase for its_phase, other, _ in self.systems if other == earlier]
            if not phases:
                raise ValueError(f"{name} is to run after {_name(earlier)}, which is not a system here; add it first")
            if min(phases) > phase:
                raise ValueError(f"{name} in {phase.name} cannot run after {_name(earlier)} in {min(phases).name}")
        parameters = tuple(inspect.signature(system).parameters.values())
        wanted = tuple(each for each in parameters[2:] if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))
        for parameter in wanted:
            if parameter.annotation is parameter.empty and parameter.default is parameter.empty:
                raise TypeError(f'{name}: annotate "{parameter.name}" with the type of the resource that it takes')
        entries = [(phase, system, wanted), *self.systems] if first else [*self.systems, (phase, system, wanted)]
        self.systems = sorted(entries, key=lambda entry: entry[0])

    def run(self, world: Any, dt: float) -> None:
        self.clear_events()
        for _, system, wanted in self.systems:
            if wanted:
                system(world, dt, **{each.name: self._inject(system, each) for each in wanted})
            else:
                system(world, dt)

    def clear_events(self) -> None:
        self.events.clear()
        self.event_sources.clear()

    def read(self, cls: type) -> Iterator[Any]:
        source = self.event_sources.get(cls)
        return itertools.chain(source() if source else (), tuple(self.events.get(cls, ())))

    def _inject(self, system: System, parameter: inspect.Parameter) -> Any:
        wanted = parameter.annotation
        if isinstance(wanted, str):  # postponed annotations arrive as text
            name = wanted.strip("'\"").rpartition(".")[2]
            wanted = next((cls for cls in self.resources if cls.__name__ == name), name)
        if wanted in self.resources:
            return self.resources[wanted]
        if parameter.default is not parameter.empty:
            return parameter.default
        raise LookupError(f"{_name(system)} needs the resource {_name(wanted)}; add it with world.insert_resource")


def _name(thing: Any) -> str:
    return getattr(thing, "__name__", str(thing))

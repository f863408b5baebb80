"""The world as a task's hooks see it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from keel_gym.compiled.vectors import compose, inverse, unrotate
from keel_gym.ecs import World
from keel_gym.ecs.world import Ref, Target
from keel_gym.errors import TaskError
from keel_gym.physics.api import as_key
from keel_gym.physics.contacts import ASK_BEGAN, ASK_ENDED, ASK_IMPULSE, ASK_TOUCHED, ASK_TOUCHING
from keel_gym.task.fields import TaskFields
from keel_gym.task.observations import Cell, View
from keel_gym.task.observer import Columns, gatherer, ruler
from keel_gym.task.randomness import Rng, Streams
from keel_gym.task.writer import writer


class TaskWorld(World):
    """A world with its physics, contacts and randomness at hand, each narrowed to the selected worlds."""

    def __init__(self, task: Any) -> None:
        super().__init__()
        self.task, self.fields = task, TaskFields(task)
        self.actors: Any = None
        self.memories: dict[str, np.ndarray] = {}  # what terms and actions remember of an episode
        self._flights: dict[Any, np.ndarray] = {}  # by feet and ground: their times, and whether they just touched
        self._air_times: dict[Any, np.ndarray] = {}
        self.options: dict[str, Any] = {}  # in `reset`, what the caller passed
        self._bridge: Any = None
        self._observers: dict[Any, Columns] = {}
        self._rulers: dict[Any, Callable[..., int]] = {}

    def start(self, physics: Any, streams: Streams, steps: np.ndarray) -> None:
        """The batch calls this after `setup`, to hand over the physics, the random streams and the step counts."""
        self._bridge, self._streams, self._steps = physics, streams, steps

    @property
    def physics(self) -> Any:
        """The `Physics2D` or `Physics3D` of the selected worlds. In `setup` it raises `TaskError`."""
        bridge = self._bridge
        if bridge is None:
            raise TaskError("physics starts after setup; there, spawn entities with the components that you want")
        return bridge if bridge.world is self else bridge.over(self)

    @property
    def rng(self) -> Rng:
        """To draw for only some worlds, as when only they respawn something, use `world[mask].rng`."""
        return Rng(self._streams, self.indices)

    @property
    def steps(self) -> np.ndarray:
        """How many steps each world's episode has taken, the current one included."""
        return self._steps[self.selection].copy()

    @property
    def action(self) -> Any:
        """The action of the step, as `act` gets it: clipped, but before any delay. 0 after a reset."""
        return self.actors.remembered(0, self.selection)

    @property
    def previous_action(self) -> Any:
        """That of the step before, or zeros in an episode's first."""
        return self.actors.remembered(1, self.selection)

    @property
    def action_names(self) -> Any:
        """A name for each column of `action`."""
        return self.actors.names

    def air_time(self, feet: Target, ground: Target | None = None) -> Any:
        """The seconds, in whole steps, since each foot touched the ground or anything; several feet add an axis.

        In the step when a foot lands it is still the length of the flight, and after that 0. A task's first call for
        some feet must be in `reward`, `terminated` or an observation, so that they are timed from the start.
        """
        key, physical = (as_key(feet), as_key(ground)), self._bridge.queries.physical
        if key not in self._air_times:
            pair = (
                self.store.entities(feet, physical),
                None if ground is None else self.store.entities(ground, physical),
            )
            if pair not in self._flights:
                self._bridge.queries.refuse_the_impossible(*pair)
                self._flights[pair] = self.remember(f"air_time/{pair}", (2, len(pair[0])))
            self._air_times[key] = self._flights[pair][:, 0, slice(None) if self.store.members(feet, physical) else 0]
        return self._air_times[key][self.selection].copy()

    def time_flights(self, seconds: float) -> None:
        """The batch calls this after each step's ticks."""
        for (feet, ground), memory in self._flights.items():
            times, touched = memory[:, 0], self.touched(feet, ground)
            touched = touched.any(axis=2) if ground else touched
            memory[:, 0], memory[:, 1] = np.where(memory[:, 1] != 0, 0.0, times) + seconds * ~touched, touched

    def remember(self, name: str, shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
        """An array over all worlds for a term or an action of one's own. Resets zero it, and snapshots carry it."""
        if self.store.sealed:
            raise TaskError(
                f"{name.partition('/')[0]} has to be kept from an episode's start; declare it among the observations, "
                "or use it in reward or terminated"
            )
        while name in self.memories:
            name += "+"
        return self.memories.setdefault(name, np.zeros((self.store.num_worlds, *shape), dtype))

    def touched(self, a: Target, b: Target | None = None) -> Any:
        """Whether `a` touched `b`, or anything, at any time in the last step: bools of shape (worlds,).

        Each side is a body or one of its parts; a list, a pool or a pattern adds an axis.
        """
        return self._bridge.ask(self, a, b, ASK_TOUCHED)

    def touching(self, a: Target, b: Target | None = None) -> Any:
        """Whether they touched in the last step's final substep. Arguments and shape are as for `touched`."""
        return self._bridge.ask(self, a, b, ASK_TOUCHING)

    def began(self, a: Target, b: Target | None = None) -> Any:
        """Whether they touched in the last step, and were not touching before it. See `touched`."""
        return self._bridge.ask(self, a, b, ASK_BEGAN)

    def ended(self, a: Target, b: Target | None = None) -> Any:
        """Whether they parted in the last step; a quick bounce both begins and ends. See `touched`."""
        return self._bridge.ask(self, a, b, ASK_ENDED)

    def impulse(self, a: Target, b: Target | None = None) -> Any:
        """The impulse along the normal between them, summed over the last step. See `touched`."""
        return self._bridge.ask(self, a, b, ASK_IMPULSE)

    def contact_force(self, a: Target, b: Target | None = None) -> Any:
        """The mean force that `a` received from `b` over the step, friction included, along the world's axes."""
        return self.physics.contact_force(a, b)

    def observe(self, terms: Any) -> np.ndarray:
        """The columns of observation terms, without noise. Declare the terms once, outside the hook."""
        key = tuple(terms) if isinstance(terms, list) else terms
        if key not in self._observers:
            if len(self._observers) > 256:
                self._observers.clear()
            with self.fields.building():
                self._observers[key] = self.columns(terms)
        return self._observers[key].read(self)

    def distance(self, a: Ref, b: Ref, axes: str | None = None) -> np.ndarray:
        """Between two entities' origins, along all axes or some."""
        measure = self._rulers.get((a, b, axes))
        if measure is None:
            dimension = self.physics.dimension
            view = View(a, dimension.transform, *(axes or dimension.axes), relative_to=b)
            measure = self._rulers[a, b, axes] = ruler(
                self._bridge.simulation.sync, [cell for cell in view.bind(self).cells if cell.origin is not None]
            )
        lengths = np.empty(len(self.indices))
        measure(len(lengths), self.indices, lengths)
        return lengths[0] if type(self.selection) is int else lengths

    def rotation(self, entity: Ref, relative_to: Ref | None = None) -> Any:
        """A body's quaternion as four arrays, perhaps in another body's frame."""
        rotation = self.physics.orientation(entity).T
        return rotation if relative_to is None else compose(inverse(self.physics.orientation(relative_to).T), rotation)

    def into_frame(self, entity: Ref, vectors: np.ndarray) -> np.ndarray:
        """World-space vectors, one a world, along a body's own axes."""
        x, y, z, *_ = *vectors.T, 0.0
        return np.stack(unrotate(self.rotation(entity), (x, y, z))[: vectors.shape[-1]], axis=-1)

    def columns(self, terms: Any, noisy: bool = False) -> Columns:
        """Bind observation terms into a reader of their columns. In a hook, use `observe`."""
        return Columns(self._bridge.world, terms, self.task.observation_dtype, noisy)

    def noise(self, sizes: np.ndarray) -> Callable[[np.ndarray, np.ndarray], None]:
        """For terms: an `(indices, out)` that adds noise. `sizes` is (2, columns): deviations, then half-widths."""
        return self._streams.noise(self._steps, sizes)

    def gatherer(self, cells: Sequence[Cell], columns: Iterable[int]) -> Callable[..., Any]:
        """For terms: a compiled reader that copies these cells into these columns of an array."""
        return gatherer(self._bridge.simulation.sync, cells, columns)

    def writer(self, places: Sequence[tuple[Any, type, str, float, float]]) -> Callable[[np.ndarray, int], None]:
        """For actions: a compiled `(values, first)` that writes the columns of `values` from `first` on to fields.

        Each place is (entity, component, field, factor, offset), and gets `offset + factor * value`.
        """
        return writer(self._bridge.simulation.sync, places)

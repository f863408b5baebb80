"""The world as a task's hooks see it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from keel_gym.compiled.vectors import compose, inverse, unrotate
from keel_gym.ecs import World
from keel_gym.ecs.world import Ref, Target
from keel_gym.errors import TaskError
from keel_gym.physics.contacts import ASK_BEGAN, ASK_ENDED, ASK_IMPULSE, ASK_TOUCHED, ASK_TOUCHING
from keel_gym.task.observations import Cell, View
from keel_gym.task.observer import Columns, gatherer, ruler
from keel_gym.task.randomness import Rng, Streams
from keel_gym.task.writer import writer


class TaskWorld(World):
    """A world with its physics, contacts and randomness at hand, each narrowed to the selected worlds."""

    def __init__(self, task: Any) -> None:
        super().__init__()
        self.task = task
        self.options: dict[str, Any] = {}  # in `reset`, what the caller passed
        self._bridge: Any = None
        self._observers: dict[Any, Columns] = {}
        self._rulers: dict[Any, Callable[..., int]] = {}

    def start(self, physics: Any, streams: Streams, steps: np.ndarray) -> None:
        self._bridge, self._streams, self._steps = physics, streams, steps

    @property
    def physics(self) -> Any:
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

    def touched(self, a: Target, b: Target | None = None) -> Any:
        return self._bridge.ask(self, a, b, ASK_TOUCHED)

    def touching(self, a: Target, b: Target | None = None) -> Any:
        return self._bridge.ask(self, a, b, ASK_TOUCHING)

    def began(self, a: Target, b: Target | None = None) -> Any:
        return self._bridge.ask(self, a, b, ASK_BEGAN)

    def ended(self, a: Target, b: Target | None = None) -> Any:
        return self._bridge.ask(self, a, b, ASK_ENDED)

    def impulse(self, a: Target, b: Target | None = None) -> Any:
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
            self._observers[key] = Columns(self._bridge.world, terms, self.task.observation_dtype)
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

    def gatherer(self, cells: Sequence[Cell], columns: Iterable[int]) -> Callable[..., Any]:
        return gatherer(self._bridge.simulation.sync, cells, columns)

    def writer(self, places: Sequence[tuple[Any, type, str, float, float]]) -> Callable[[np.ndarray, int], None]:
        return writer(self._bridge.simulation.sync, places)

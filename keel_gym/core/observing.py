"""A task's whole observation: flat, a picture, or a dict of either; with noise."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from keel_gym.render.renderer import CHANNELS, SceneRenderer
from keel_gym.task.base import GOAL_KEYS
from keel_gym.task.observations import Image
from keel_gym.task.world import TaskWorld


def has_picture(declared: Any) -> bool:
    return any(map(has_picture, declared.values())) if isinstance(declared, Mapping) else isinstance(declared, Image)


def take(tree: Any, index: Any) -> Any:
    """Index every array in nested dicts."""
    return {key: take(value, index) for key, value in tree.items()} if type(tree) is dict else tree[index]


def put(tree: Any, index: Any, values: Any) -> None:
    if type(tree) is dict:
        for key in tree:
            put(tree[key], index, values[key] if isinstance(values, Mapping) else values)
    else:
        tree[index] = values


class Observer:
    """`read(world)` gives new arrays for the selected worlds."""

    def __init__(
        self,
        world: TaskWorld,
        declared: Any,
        size: tuple[int, int],
        renderer: Callable[[Any], SceneRenderer],
        noise: float,
        draw_noise: Callable[[np.ndarray, int], np.ndarray],
    ) -> None:
        self._world, self._size, self._renderer, self._noise, self._draw_noise = (
            world,
            size,
            renderer,
            noise,
            draw_noise,
        )
        self._noisy_columns = 0
        self.space, self.names, self.read = self._bind(declared, noisy=True)

    def _bind(self, declared: Any, noisy: bool) -> tuple[spaces.Space, Any, Callable[[TaskWorld], Any]]:
        if isinstance(declared, Mapping):
            # Goals stay exact, or compute_reward would disagree with the step.
            parts = {
                key: self._bind(terms, noisy and key not in (*GOAL_KEYS, "privileged"))
                for key, terms in declared.items()
            }
            space = spaces.Dict({key: part[0] for key, part in parts.items()})
            names = {key: part[1] for key, part in parts.items()}
            return space, names, lambda world: {key: parts[key][2](world) for key in space}
        if isinstance(declared, Image):
            return self._bind_picture(declared)
        columns = self._world.columns(declared, noisy)
        box = spaces.Box(columns.low, columns.high, dtype=columns.dtype)
        if not (noisy and self._noise):
            return box, columns.names, columns.read
        first = self._noisy_columns
        last = self._noisy_columns = first + len(columns.names)

        def read(world: TaskWorld) -> np.ndarray:
            noise = self._draw_noise(world.indices, last)[:, first:] * self._noise
            return np.clip(columns.read(world) + noise, columns.low, columns.high).astype(columns.dtype)

        return box, columns.names, read

    def _bind_picture(self, image: Image) -> tuple[spaces.Space, Any, Callable[[TaskWorld], Any]]:
        renderer, (width, height) = self._renderer(image.camera), self._size
        channels, dtype = CHANNELS[image.kind]
        highs = {"pixels": 255, "depth": getattr(renderer.camera, "far", 0), "segmentation": self._world.store.next_id}
        space = spaces.Box(0, highs[image.kind], (height, width, channels), dtype)  # type: ignore[arg-type]
        return space, [image.kind], lambda world: renderer.draw(world.indices, width, height, image.kind)

"""What every adapter offers beside its library's own interface."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from keel_gym.adapters.overlays import overlay_names, pictures
from keel_gym.adapters.task_fields import TaskAccess
from keel_gym.core.batch import NO_LIMIT, Batch
from keel_gym.core.building import whole_number
from keel_gym.core.snapshot import Snapshot
from keel_gym.errors import suggest
from keel_gym.render.renderer import check_size
from keel_gym.render.video import tile
from keel_gym.render.window import Window
from keel_gym.task.base import GOAL_KEYS, GoalTask

RENDER_MODES = ["rgb_array", "human"]
_MOST_IN_A_WINDOW = 16


def as_rows(tree: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """A dict of arrays as one dict for each row, with numpy's scalars made plain."""
    columns = [
        as_rows(each, count) if type(each) is dict else each.tolist() if each.ndim == 1 else list(each)
        for each in tree.values()
    ]
    return [dict(zip(tree, row)) for row in zip(*columns)] if columns else [{} for _ in range(count)]


def only_row(tree: Mapping[str, Any]) -> dict[str, Any]:
    """`as_rows` for one world, where its lists would cost a tenth of the step."""
    return {
        key: only_row(each) if type(each) is dict else each.item() if each.ndim == 1 else each[0]
        for key, each in tree.items()
    }


class BatchAccess(TaskAccess):
    """Mixed into each adapter."""

    batch: Batch
    metadata: dict[str, Any]
    takes_teams = False

    def _open(
        self, task: Any, num_worlds: int, autoreset: Any, max_episode_steps: Any, keywords: dict[str, Any]
    ) -> None:
        self._made_with = task, num_worlds, autoreset, max_episode_steps, dict(keywords)
        self.render_mode = mode = keywords.pop("render_mode", None)
        if mode is not None and mode not in RENDER_MODES:
            raise ValueError(f'unknown render_mode "{mode}"{suggest(mode, RENDER_MODES)}')
        self._render_size = [keywords.pop(f"visualization_{side}", None) for side in ("width", "height")]
        check_size(*(1 if side is None else side for side in self._render_size))
        if max_episode_steps not in (None, -1):
            whole_number("max_episode_steps", max_episode_steps, 1)
        self._window: Window | None = None
        self.batch = batch = Batch(task, num_worlds, autoreset, **keywords)
        if max_episode_steps is not None:
            batch.max_steps = NO_LIMIT if max_episode_steps == -1 else max_episode_steps
        self.world, self.physics = batch.world, batch.physics
        self.observation_names, self.action_names = batch.observer.names, batch.actors.names
        fps = round(1 / (self.task.dt * self.task.frame_skip), 6)
        self.metadata = {
            **type(self).metadata,
            "render_modes": RENDER_MODES,
            "render_fps": int(fps) if fps % 1 == 0 else fps,
        }
        space = batch.observer.space
        # Stable-Baselines3 takes any env with this attribute for a goal env.
        if isinstance(self.task, GoalTask) and isinstance(space, spaces.Dict) and set(GOAL_KEYS) <= set(space):
            self.compute_reward = self._compute_reward

    def _refuse_teams(self) -> None:
        if self.task.agents and not self.takes_teams:
            self._shut()
            raise ValueError(
                f"{type(self.task).__name__} has several agents; use keel_gym.pettingzoo.parallel_env for one world, "
                "keel_gym.pettingzoo.parallel_vec_env for a batch, or keel_gym.sb3.make_vec_env to train"
            )

    def _rewards(self, rewards: np.ndarray) -> np.ndarray:
        """A step's rewards, which come by world and within that by agent, in the shape that this adapter gives."""
        return rewards

    def _compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> Any:
        assert isinstance(self.task, GoalTask)
        return self.task.goal_reward(np.asarray(achieved_goal), np.asarray(desired_goal))

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """Each randomised parameter's current factor, by world."""
        return self.batch.parameters.of(self.world.indices)

    def pin(self, factors: Mapping[str, Any] | None, worlds: Any = None) -> None:
        """From the next episode on, all worlds or some use these factors instead of drawing them. None lets them go."""
        self.batch.parameters.pin(factors, self.batch.select(worlds))

    def get_state(self, worlds: Any = None) -> Snapshot:
        """A snapshot of all worlds, or of those picked by a mask, indices or a slice."""
        return self.batch.get_state(worlds)

    def set_state(self, state: Snapshot, worlds: Any = None) -> Any:
        """Put a snapshot into all worlds or some; one world's fans out. Returns the observation."""
        return self.batch.set_state(state, worlds)

    def frames(
        self, worlds: Any = None, width: int | None = None, height: int | None = None, overlays: Any = ()
    ) -> np.ndarray:
        """Pictures of all worlds or some, whatever the render mode: (worlds, height, width, 3).

        `overlays` names one or several of "contacts", "joints", "lidar" and "rewards", or "all" of them. They need the
        `video` extra. "colliders" draws a robot's collision shapes in place of its visual meshes.
        """
        renderer = self.batch.renderer()
        natural = renderer.natural_size()
        width, height = (
            width or (None if height else self._render_size[0]),
            height or (None if width else self._render_size[1]),
        )
        width = width or (round(height * natural[0] / natural[1]) if height else natural[0])
        height = height or max(1, round(width * natural[1] / natural[0]))
        size, names = check_size(width, height), overlay_names(overlays)
        with self.batch._lock:
            return pictures(self.batch, renderer, self.batch.select(worlds), size, names, smooth=True)

    def window(self) -> Window:
        """The window of `render_mode="human"`, which opens on first use."""
        if self._window is None:
            self._window = Window(type(self.task).__name__, *self._overview().shape[1::-1])
        return self._window

    def _overview(self) -> np.ndarray:
        """The first few worlds in one picture, without the smoothing that real time has no room for."""
        renderer, count = self.batch.renderer(), min(self.batch.num_worlds, _MOST_IN_A_WINDOW)
        width, height = (
            side // int(np.ceil(count**0.5) + 1) * 2 if count > 1 else side for side in renderer.natural_size()
        )
        return tile(self.batch.draw(slice(count), width, height))

    def _show(self) -> None:
        if self.window().poll():
            self.window().show(self._overview(), self.metadata["render_fps"])

    def _shut(self) -> None:
        self.batch.close()
        if self._window is not None:
            self._window.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy is made anew from the same arguments and a snapshot, as the engine's memory cannot travel."""
        batch = self.batch
        rebuilt = {"batch", "world", "physics", "_window", "_time_limits", "compute_reward"}
        own = {name: value for name, value in vars(self).items() if name not in rebuilt}
        snapshot = batch.get_state() if batch.started else None
        return own | {"_saved": (snapshot, batch.streams.seeded.copy(), batch.always_summarize, batch.parameters.pins)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        *arguments, keywords = state["_made_with"]
        task, num_worlds, autoreset, max_episode_steps = arguments
        self._open(task, num_worlds, autoreset, max_episode_steps, dict(keywords))
        snapshot, seeded, self.batch.always_summarize, self.batch.parameters.pins = state.pop("_saved")
        vars(self).update(state)
        if snapshot is not None:
            self.batch.set_state(snapshot)
        self.batch.streams.seeded[:] = seeded

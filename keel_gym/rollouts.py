"""Running a policy over a batch and keeping what happened, for analysis, plots and video."""

import base64
import secrets
import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from tqdm.auto import tqdm

from keel_gym import plots
from keel_gym.adapters.vector import KeelVectorEnv
from keel_gym.core.building import whole_number
from keel_gym.core.observing import put, take
from keel_gym.errors import require, suggest
from keel_gym.evaluation import as_policy
from keel_gym.files import PathLike
from keel_gym.machine import available_memory
from keel_gym.render.video import tile, write_video

_VIDEO_FPS = 20


def _over_time(tree: Any, steps: int) -> Any:
    if isinstance(tree, dict):
        return {key: _over_time(value, steps) for key, value in tree.items()}
    if 2 * steps * tree.nbytes > available_memory():
        raise MemoryError(f"{steps:,} steps of this batch need {steps * tree.nbytes / 2**30:.1f} GB; use fewer")
    return np.empty((steps, *tree.shape), tree.dtype)


@dataclass
class Video:
    """Shows itself in a notebook."""

    frames: list[np.ndarray] = field(repr=False)
    fps: float

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        write_video(path, self.frames, self.fps, overwrite)

    def _repr_html_(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder) / "video.gif")
            data = base64.b64encode((Path(folder) / "video.gif").read_bytes()).decode()
        return f'<img alt="a rollout" src="data:image/gif;base64,{data}">'


@dataclass(repr=False)
class Rollout:
    """Arrays are shaped (steps, worlds, ...). Row t has the observation that the policy saw, and what followed."""

    observations: Any
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray  # false where a world spent the step on its reset
    episodes: dict[str, np.ndarray]  # one row for each finished episode
    seed: int
    observation_names: Any
    recipe: dict[str, Any] | None  # how to make one such env again; None if wrappers stood in between
    _successors: Any
    _finals: list[tuple[int, np.ndarray, Any]]
    _video: Video | None

    def __repr__(self) -> str:
        steps, worlds = self.rewards.shape
        return f"Rollout({steps} steps of {worlds} worlds, {len(self.episodes['world'])} finished episodes)"

    @cached_property
    def next_observations(self) -> Any:
        """What each step led to: at an episode's end, its last observation and not the next one's first."""
        following = take(self._successors, np.arange(len(self.rewards)))
        for step, worlds, finals in self._finals:
            for world, final in zip(worlds, finals):
                put(following, (step, world), final)
        return following

    def dataframe(self) -> Any:
        """The finished episodes, as a pandas DataFrame."""
        return require("pandas", "A DataFrame", "notebook").DataFrame(self.episodes)

    def plot(self, *columns: str, worlds: int = 16) -> Any:
        """Named observation columns over time; or, given none, the episodes' returns and lengths."""
        figure, axes = plots.panels(repr(self), len(columns) or 2)
        if not columns:
            for each, name in zip(axes, ("return", "length")):
                each.hist(self.episodes[name], bins=30)
                each.set(xlabel=f"episode {name}", ylabel="episodes")
        flat = not isinstance(self.observations, dict)
        series = {
            name: values[:, :worlds, index]
            for key, values in ({"": self.observations} if flat else self.observations).items()
            for index, name in enumerate(self.observation_names if flat else self.observation_names[key])
            if values.ndim == 3
        }
        for each, name in zip(axes, columns):
            if name not in series:
                raise ValueError(f'no observation is named "{name}"{suggest(name, series)}')
            each.plot(series[name], linewidth=0.8)
            each.set_title(name, parse_math=False)
            each.set_xlabel("step")
        return figure

    def video(self) -> Video:
        if self._video is None:
            raise ValueError("this rollout was not filmed; pass film=4, say, to film the first four worlds")
        return self._video


def _columns(info: dict[str, Any], ended: np.ndarray) -> dict[str, np.ndarray]:
    columns = {"success": info["is_success"][ended]} if "is_success" in info else {}
    for key, prefix in (("reward_terms", "reward/"), ("parameters", "")):
        group = info.get(key, {})
        columns |= {prefix + name: values[ended] for name, values in group.items() if f"_{name}" in group}
    return columns


def rollout(
    envs: Any,
    policy: Any = None,
    steps: int = 1000,
    *,
    seed: int | None = None,
    film: int = 0,
    film_width: int = 240,
    progress: bool = True,
) -> Rollout:
    """Reset `envs`, from `gymnasium.make_vec`, and run a policy on it for `steps` steps.

    The policy is a function of a batch of observations, an SB3 model, "baseline", or None for random actions.
    `film` is how many worlds to keep pictures of.
    """
    if not isinstance(envs, VectorEnv) or not isinstance(envs.unwrapped, KeelVectorEnv):
        raise TypeError(f'rollout takes a batch from gymnasium.make_vec("keel/...", num_envs=n), not {envs!r}')
    core, count = envs.unwrapped, envs.num_envs
    steps, film = whole_number("steps", steps, 1), min(whole_number("film", film, 0), count)
    seed = secrets.randbits(48) if seed is None else seed
    act, mode = as_policy(policy, envs, seed), core.autoreset_mode
    observation, _ = envs.reset(seed=seed)
    seen = _over_time(observation, steps + 1)
    actions = _over_time(np.zeros(envs.action_space.shape or (), envs.action_space.dtype), steps)
    rewards = np.empty((steps, count))
    terminated, truncated = np.empty((steps, count), bool), np.empty((steps, count), bool)
    finals, summaries, frames = [], [], []
    every = max(1, round(core.metadata["render_fps"] / _VIDEO_FPS))
    for step in tqdm(range(steps), unit=" steps", disable=not progress, leave=False):
        put(seen, step, observation)
        if film and step % every == 0:
            frames.append(tile(core.frames(slice(film), width=film_width)))
        action = np.asarray(act(observation))
        if action.shape == actions.shape[1:] and actions.dtype.kind == "f":
            action = action.astype(actions.dtype, copy=False)  # what is kept must be what was done
        observation, rewards[step], terminated[step], truncated[step], info = envs.step(action)
        actions[step] = action
        over = terminated[step] | truncated[step]
        ended = np.flatnonzero(over)
        if len(ended):
            summaries.append(_columns(info.get("final_info", info), ended))
            if mode == AutoresetMode.SAME_STEP:
                finals.append((step, ended, info["final_obs"][ended]))
            elif mode == AutoresetMode.DISABLED:
                finals.append((step, ended, [take(observation, world) for world in ended]))
                observation, _ = envs.reset(options={"reset_mask": over})
    put(seen, steps, observation)

    over, valid = terminated | truncated, np.ones((steps, count), bool)
    if mode == AutoresetMode.NEXT_STEP:
        valid[1:] = ~over[:-1]
    episodes = _episodes(over, rewards, mode == AutoresetMode.NEXT_STEP)
    episodes |= {name: np.concatenate([each[name] for each in summaries]) for name in (summaries or [{}])[0]}
    return Rollout(
        take(seen, slice(steps)), actions, rewards, terminated, truncated, valid, episodes, seed,
        core.observation_names, core.single_recipe() if envs is core else None, take(seen, slice(1, None)), finals,
        Video(frames, core.metadata["render_fps"] / every) if film else None,
    )  # fmt: skip


def _episodes(over: np.ndarray, rewards: np.ndarray, skips: bool) -> dict[str, np.ndarray]:
    """In the order that they ended."""
    ends, worlds = np.nonzero(over)
    numbers, starts = np.cumsum(over, axis=0)[ends, worlds] - 1, np.zeros(len(ends), np.int64)
    order = np.argsort(worlds, kind="stable")
    starts[order[1:]] = np.where(numbers[order[1:]] > 0, ends[order[:-1]] + 1 + skips, 0)
    totals = np.cumsum(np.pad(rewards, ((1, 0), (0, 0))), axis=0)
    returns = totals[ends + 1, worlds] - totals[starts, worlds]
    return {"world": worlds, "episode": numbers, "start": starts, "length": ends + 1 - starts, "return": returns}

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
from gymnasium.vector.utils import create_empty_array
from tqdm.auto import tqdm

from keel_gym import plots
from keel_gym.adapters.teams import JointVectorEnv
from keel_gym.adapters.vector import KeelVectorEnv
from keel_gym.core.building import whole_number
from keel_gym.core.observing import put, take
from keel_gym.errors import require, suggest
from keel_gym.files import PathLike
from keel_gym.machine import available_memory
from keel_gym.policies import as_policy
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
        """Write a .gif or an .mp4, which needs the `video` extra. A file that exists is kept, unless `overwrite`."""
        write_video(path, self.frames, self.fps, overwrite)

    def _repr_html_(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder) / "video.gif")
            data = base64.b64encode((Path(folder) / "video.gif").read_bytes()).decode()
        return f'<img alt="a rollout" src="data:image/gif;base64,{data}">'


@dataclass(repr=False)
class Rollout:
    """Arrays are shaped (steps, worlds, ...). Row t has the observation that the policy saw, and what followed.

    With several agents, observations and actions are dicts by agent, and rewards have a last axis over them.
    """

    observations: Any
    actions: Any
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
        steps, worlds = self.rewards.shape[:2]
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
        """The finished episodes, as a pandas DataFrame. Short ones finish more often, so judge with `evaluate`."""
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
        """The filmed worlds, tiled. Raises ValueError unless `rollout` was given `film`."""
        if self._video is None:
            raise ValueError("this rollout was not filmed; pass film=4, say, to film the first four worlds")
        return self._video


def _columns(info: dict[str, Any], ended: np.ndarray) -> dict[str, np.ndarray]:
    columns = {"diverged": info["diverged"][ended] if "diverged" in info else np.zeros(len(ended), bool)}
    for key, prefix in (("is_success", "success/"), ("reward_terms", "reward/"), ("parameters", "")):
        group = info.get(key, {})
        if isinstance(group, dict):
            columns |= {prefix + name: values[ended] for name, values in group.items() if f"_{name}" in group}
        else:
            columns[prefix.rstrip("/")] = group[ended]
    return columns


def _as_kept(action: Any, kept: Any) -> Any:
    """What is kept must be what was done, so actions are rounded to its type first. Wrong ones are left to `step`."""
    if isinstance(kept, dict):
        return {key: _as_kept(each, kept.get(key)) for key, each in action.items()} if type(action) is dict else action
    fits = kept is not None and kept.dtype.kind == "f" and np.shape(action) == kept.shape[1:]
    return np.asarray(action, kept.dtype) if fits else action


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
    """Reset `envs`, from `gymnasium.make_vec` or `parallel_vec_env`, and run a policy on it for `steps` steps.

    The policy is a function of a batch of observations, an SB3 model, a run folder, "baseline", or None for random
    actions. `film` is how many worlds to keep pictures of.
    """
    if isinstance(getattr(envs, "unwrapped", None), JointVectorEnv):
        envs = envs.unwrapped
    if not isinstance(envs, VectorEnv) or not isinstance(envs.unwrapped, KeelVectorEnv):
        raise TypeError(f'rollout takes a batch from gymnasium.make_vec("keel/...", num_envs=n), not {envs!r}')
    core, count = envs.unwrapped, envs.num_envs
    steps, film = whole_number("steps", steps, 1), min(whole_number("film", film, 0), count)
    seed = secrets.randbits(48) if seed is None else seed
    act, mode = as_policy(policy, envs, seed), core.autoreset_mode
    observation, _ = envs.reset(seed=seed)
    seen = _over_time(observation, steps + 1)
    actions = _over_time(create_empty_array(envs.single_action_space, count), steps)
    agents = core.task.agents
    rewards = np.empty((steps, count, len(agents)) if agents else (steps, count))
    terminated, truncated = np.empty((steps, count), bool), np.empty((steps, count), bool)
    finals, summaries, frames = [], [], []
    every = max(1, round(core.metadata["render_fps"] / _VIDEO_FPS))
    for step in tqdm(range(steps), unit=" steps", disable=not progress, leave=False):
        put(seen, step, observation)
        if film and step % every == 0:
            frames.append(tile(core.frames(slice(film), width=film_width)))
        action = _as_kept(act(observation), actions)
        observation, rewards[step], terminated[step], truncated[step], info = envs.step(action)
        put(actions, step, action)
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
    if agents:
        returns = episodes.pop("return")
        episodes |= {"return": returns.mean(axis=1)} | {f"return/{name}": own for name, own in zip(agents, returns.T)}
    episodes |= {name: np.concatenate([each[name] for each in summaries]) for name in (summaries or [{}])[0]}
    recipe = core.single_recipe() if envs is core and not agents else None
    return Rollout(
        take(seen, slice(steps)), actions, rewards, terminated, truncated, valid, episodes, seed,
        core.observation_names, recipe, take(seen, slice(1, None)), finals,
        Video(frames, core.metadata["render_fps"] / every) if film else None,
    )  # fmt: skip


def _episodes(over: np.ndarray, rewards: np.ndarray, skips: bool) -> dict[str, np.ndarray]:
    """In the order that they ended."""
    ends, worlds = np.nonzero(over)
    numbers, starts = np.cumsum(over, axis=0)[ends, worlds] - 1, np.zeros(len(ends), np.int64)
    order = np.argsort(worlds, kind="stable")
    starts[order[1:]] = np.where(numbers[order[1:]] > 0, ends[order[:-1]] + 1 + skips, 0)
    totals = np.cumsum(np.pad(rewards, [(1, 0)] + [(0, 0)] * (rewards.ndim - 1)), axis=0)
    returns = totals[ends + 1, worlds] - totals[starts, worlds]
    return {"world": worlds, "episode": numbers, "start": starts, "length": ends + 1 - starts, "return": returns}

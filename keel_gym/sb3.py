"""The Stable-Baselines3 `VecEnv`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import AutoresetMode

from keel_gym.adapters.common import RENDER_MODES, BatchAccess, as_rows
from keel_gym.errors import require

if not TYPE_CHECKING:
    require("stable_baselines3", "keel_gym.sb3", "train")
from stable_baselines3.common.vec_env import VecEnv, VecMonitor


class KeelVecEnv(BatchAccess, VecEnv):
    """All worlds are one object, so `get_attr` and `env_method` give the same answer for each index."""

    metadata = {"render_modes": RENDER_MODES}

    def __init__(self, task: Any, n_envs: int, max_episode_steps: int | None = None, **keywords: Any) -> None:
        self._open(task, n_envs, AutoresetMode.SAME_STEP, max_episode_steps, {"render_mode": "rgb_array", **keywords})
        self._refuse_teams()
        self.num_envs, metadata = n_envs, self.metadata
        VecEnv.__init__(self, n_envs, self.batch.observer.space, self.batch.actors.space)
        self.metadata = metadata

    def reset(self) -> Any:
        alike = all(options is self._options[0] or not (options or self._options[0]) for options in self._options)
        groups = [self.world.indices] if alike else self.world.indices[:, None]
        for worlds in groups:
            observation, info = self.batch.reset(self._seeds, self._options[worlds[0]], worlds)
            self._note_reset(worlds, as_rows(info, len(worlds)))
        self._reset_seeds()
        self._reset_options()
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        step = self.batch.step(self._actions)
        infos, ended = as_rows(step.info, self.num_envs), step.ended
        if len(ended):
            self._note_reset(ended, [infos[world] for world in ended.tolist()])
            # SB3 bootstraps from the last observation exactly where this flag is set.
            timed_out = step.truncated[ended] & ~step.terminated[ended]
            final = (
                step.final_info
                | step.summary
                | {"terminal_observation": step.final_observation, "TimeLimit.truncated": timed_out}
            )
            for world, info in zip(ended.tolist(), as_rows(final, len(ended))):
                infos[world] = info
        if self.render_mode == "human":
            self._show()
        return step.observation, step.reward.astype(np.float32), step.terminated | step.truncated, infos

    def _note_reset(self, worlds: np.ndarray, infos: list[dict[str, Any]]) -> None:
        for world, info in zip(worlds.tolist(), infos):
            self.reset_infos[world] = info

    def close(self) -> None:
        self._shut()

    def get_images(self) -> Sequence[np.ndarray]:
        return list(self.frames())

    def render(self, mode: str | None = None) -> np.ndarray | None:
        if (mode or self.render_mode) != "human":
            return super().render(mode)
        self._show()
        return None

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name)] * len(list(self._get_indices(indices)))

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        if len(list(self._get_indices(indices))) != self.num_envs or hasattr(self.task, attr_name):
            raise AttributeError(
                f'"{attr_name}" cannot be set so: give task fields to make_vec_env, and vary worlds with pin'
            )
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        worlds = list(self._get_indices(indices))
        if method_name in ("get_state", "set_state"):
            return [getattr(self, method_name)(*method_args, worlds=[world], **method_kwargs) for world in worlds]
        if method_name == "render":
            return list(self.frames(worlds))
        if method_name in ("reset", "step"):
            raise AttributeError(f"the worlds {method_name} together; call {method_name}() on the VecEnv")
        return [getattr(self, method_name)(*method_args, **method_kwargs)] * len(worlds)

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * len(list(self._get_indices(indices)))


def make_vec_env(env_id: Any, n_envs: int = 1, seed: int | None = None, **env_kwargs: Any) -> VecEnv:
    """A native batch for Stable-Baselines3, inside a `VecMonitor` so that episodes are logged."""
    envs = KeelVecEnv(env_id, n_envs, **env_kwargs)
    if seed is not None:
        envs.seed(seed)
    return VecMonitor(envs)

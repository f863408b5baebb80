"""The `VecEnv` of rsl_rl."""

import copy
import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from keel_gym.adapters.common import BatchAccess
from keel_gym.adapters.flat_actions import FlatActions
from keel_gym.core.batch import NO_LIMIT
from keel_gym.core.observing import put
from keel_gym.core.registry import find_task
from keel_gym.errors import require

if not TYPE_CHECKING:
    require("rsl_rl", "keel_gym.rsl_rl", "rsl-rl")
import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict


class KeelRslEnv(BatchAccess, VecEnv):
    """Observation groups are the keys of a `Dict` observation; any other is the one group "policy".

    A task's `privileged` terms are the group "privileged".
    """

    metadata: dict[str, Any] = {}
    device = "cpu"

    def __init__(
        self, task: Any, n_envs: int, seed: int | None = None, max_episode_steps: int | None = None, **keywords: Any
    ) -> None:
        if find_task(task).privileged:
            keywords.setdefault("obs_type", "privileged")
        self._open(task, n_envs, AutoresetMode.SAME_STEP, max_episode_steps, keywords)
        self._refuse_teams()
        self._unflatten = FlatActions(self.batch.actors.space)
        if not isinstance(self._unflatten.space, spaces.Box):
            self._shut()
            raise ValueError(f"rsl_rl takes continuous actions, and this task has {self._unflatten.space}")
        self.num_envs, self.num_actions = n_envs, self._unflatten.space.shape[0]
        self.max_episode_length, self.cfg = self.batch.max_steps, dataclasses.asdict(self.task)
        self.batch.reset(seed)

    @property
    def episode_length_buf(self) -> torch.Tensor:
        """Each world's count of steps. The runner assigns random ones, so that episodes do not time out together."""
        return torch.from_numpy(self.batch.steps)

    @episode_length_buf.setter
    def episode_length_buf(self, steps: torch.Tensor) -> None:
        if self.max_episode_length != NO_LIMIT:
            self.batch.steps[:] = steps.numpy(force=True)

    def get_observations(self) -> TensorDict:
        """The current observation groups, each a float32 tensor with the world axis first."""
        return self._groups(self.batch.observer.read(self.world))

    def reset(self, seed: int | None = None) -> tuple[TensorDict, dict[str, Any]]:
        """Restart every world, and return (observations, info)."""
        observation, info = self.batch.reset(seed)
        return self._groups(observation), info

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        """Take actions of shape (num_envs, num_actions), and return (observations, rewards, dones, extras).

        A world that ends restarts at once. `extras` has `time_outs`, and if any ended, `final_obs` and `log`.
        """
        step = self.batch.step(self._unflatten(actions.numpy(force=True)))
        extras: dict[str, Any] = {"time_outs": torch.from_numpy(step.truncated & ~step.terminated)}
        if len(step.ended):
            if "diverged" in step.summary:
                self.batch.divergences.raise_if_frequent()
            put(finals := copy.deepcopy(step.observation), step.ended, step.final_observation)
            figures = {f"/reward/{name}": values for name, values in step.summary.get("reward_terms", {}).items()}
            figures |= {f"/{name}": step.summary[name] for name in ("is_success", "diverged") if name in step.summary}
            extras |= {"final_obs": self._groups(finals), "log": {key: _floats(each) for key, each in figures.items()}}
        if self.render_mode == "human":
            self._show()
        dones = torch.from_numpy(step.terminated | step.truncated)
        return self._groups(step.observation), _floats(step.reward), dones, extras

    def close(self) -> None:
        """Free the engine and close the window."""
        self._shut()

    def _groups(self, observation: Any) -> TensorDict:
        groups = observation if type(observation) is dict else {"policy": observation}
        # Pictures have their channels first in torch.
        tensors = {key: _floats(each).movedim(-1, 1) for key, each in groups.items()}
        return TensorDict(tensors, batch_size=[self.num_envs])


def _floats(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, np.float32))


def make_vec_env(env_id: Any, n_envs: int = 1, seed: int | None = None, **env: Any) -> KeelRslEnv:
    """A native batch for rsl_rl's runners, already reset. `env_id` is an id or a class, and `env` is for `make`.

    Each finished episode's reward terms and success go to the runner's log. Raises `ValueError` for a task with
    discrete actions or several agents.
    """
    return KeelRslEnv(env_id, n_envs, seed, **env)

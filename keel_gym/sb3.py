"""The Stable-Baselines3 `VecEnv`."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import AutoresetMode

from keel_gym.adapters.common import RENDER_MODES, BatchAccess, as_rows
from keel_gym.adapters.flat_actions import FlatActions
from keel_gym.adapters.teams import merge_actions, own_side, seen_by
from keel_gym.core.batch import Step
from keel_gym.core.observing import take
from keel_gym.core.registry import find_task
from keel_gym.core.snapshot import Snapshot
from keel_gym.errors import TaskError, require
from keel_gym.policies import as_policy

if not TYPE_CHECKING:
    require("stable_baselines3", "keel_gym.sb3", "train")
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

_ONE, _FLOAT32 = np.ones((), np.int32), np.dtype(np.float32)  # numpy converts Python's own anew in each call


class KeelVecEnv(BatchAccess, VecEnv):
    """A batch with one row for each world. All of them are one object, so most attributes are the same at any index."""

    metadata = {"render_modes": RENDER_MODES}

    def __init__(self, task: Any, n_envs: int, max_episode_steps: int | None = None, **keywords: Any) -> None:
        self._open(task, n_envs, AutoresetMode.SAME_STEP, max_episode_steps, {"render_mode": "rgb_array", **keywords})
        self._rows_each, observation_space, action_space = self._lay_out()
        self.num_envs, self.unflatten, metadata = n_envs * self._rows_each, FlatActions(action_space), self.metadata
        self._blank_infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        VecEnv.__init__(self, self.num_envs, observation_space, self.unflatten.space)
        self.metadata = metadata

    def _lay_out(self) -> tuple[int, Any, Any]:
        """The rows of each world, and one row's observation and action spaces."""
        self.reward_names = self.batch.scorer.names
        return 1, self.batch.observer.space, self.batch.actors.space

    def _step_rows(self, actions: Any) -> Step:
        return self.batch.step(actions)

    def _observation_rows(self, observation: Any) -> Any:
        return observation

    def reset(self) -> Any:
        """Restart every world, with what `seed` and `set_options` were given, and return the observations."""
        each, worlds = self._rows_each, self.world.indices
        options = self._options[::each]
        alike = all(own is options[0] or not (own or options[0]) for own in options)
        for group in [worlds] if alike else worlds[:, None]:
            observation, info = self.batch.reset(self._seeds[: len(worlds)], options[group[0]], group)
            for world, own in zip(group.tolist(), as_rows(info, len(group))):
                self.reset_infos[world * each : (world + 1) * each] = [dict(own) for _ in range(each)]
        self._reset_seeds()
        self._reset_options()
        return self._observation_rows(observation)

    def step_async(self, actions: np.ndarray) -> None:
        """Keep one action a row for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """Step, and return (observations, rewards, dones, infos).

        A row that ends restarts at once, and its info has `terminal_observation` and `TimeLimit.truncated`.
        """
        step = self._step_rows(self.unflatten(self._actions))
        if step.info:
            infos = as_rows(step.info, self.num_envs)
        else:
            # Making thousands of empty dicts would take as long as the physics, so they serve until one is written to.
            if any(self._blank_infos):
                self._blank_infos = [{} for _ in range(self.num_envs)]
            infos = self._blank_infos.copy()
        self.ended = step.ended  # the rows whose episodes this step ended
        if len(step.ended):
            self._finish(step, infos)
        if self.render_mode == "human":
            self._show()
        return step.observation, step.reward.astype(_FLOAT32), step.terminated | step.truncated, infos

    def _finish(self, step: Step, infos: list[dict[str, Any]]) -> None:
        if "diverged" in step.summary:
            self.batch.divergences.raise_if_frequent()
        # SB3 bootstraps from the last observation exactly where this flag is set.
        timed_out = ~step.terminated[step.ended]
        last = {"terminal_observation": step.final_observation, "TimeLimit.truncated": timed_out}
        for row, info in zip(step.ended.tolist(), as_rows(step.final_info | step.summary | last, len(timed_out))):
            self.reset_infos[row], infos[row] = infos[row] or {}, info

    def close(self) -> None:
        """Free the engine and close the window."""
        self._shut()

    def get_images(self) -> Sequence[np.ndarray]:
        """A picture of (height, width, 3) bytes for each world."""
        return list(self.frames())

    def render(self, mode: str | None = None) -> np.ndarray | None:
        """All the worlds' pictures tiled into one; in the mode "human", show them in a window instead."""
        if (mode or self.render_mode) != "human":
            return super().render(mode)
        self._show()
        return None

    def _worlds(self, indices: Any) -> list[int]:
        return [row // self._rows_each for row in self._get_indices(indices)]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """An attribute or a field of the task, once for each index. Only `parameters` differs by world."""
        value = getattr(self, attr_name)
        return [take(value, [world]) if attr_name == "parameters" else value for world in self._worlds(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """Set an attribute or a field of the task in all worlds. Naming only some raises AttributeError."""
        if len(self._worlds(indices)) != self.num_envs:
            raise AttributeError(f'"{attr_name}" is one for all worlds; to vary it, declare a Randomize and use pin')
        if hasattr(self.task, attr_name) and not self._is_field(attr_name):
            raise AttributeError(f'"{attr_name}" is no field of the task, and is fixed once the env is made')
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        """Call a method, and return a result for each index.

        `get_state`, `set_state`, `render` and `pin` act on those worlds; any other runs once for the batch. `reset` and
        `step` raise AttributeError.
        """
        worlds = self._worlds(indices)
        if method_name in ("get_state", "set_state"):
            return [getattr(self, method_name)(*method_args, worlds=[world], **method_kwargs) for world in worlds]
        if method_name == "render":
            return list(self.frames(worlds))
        if method_name in ("reset", "step"):
            raise AttributeError(f"the worlds {method_name} together; call {method_name}() on the VecEnv")
        if method_name in ("set_wrapper_attr", "set_fields") and len(worlds) != self.num_envs:
            raise AttributeError("a task's fields are the same in all worlds; to vary one, use Randomize and pin")
        if method_name == "set_wrapper_attr":
            self.set_attr(*method_args[:2])
            return [True] * len(worlds)
        if method_name == "get_wrapper_attr":
            return self.get_attr(method_args[0], indices)
        if method_name == "pin" and indices is not None:
            method_kwargs["worlds"] = list(dict.fromkeys(worlds))
        return [getattr(self, method_name)(*method_args, **method_kwargs)] * len(worlds)

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        """False for each index: a world is no Gymnasium env, and has no wrappers."""
        return [False] * len(self._worlds(indices))


def _by_row(trees: list[Any], side: np.ndarray) -> Any:
    """From one tree of arrays over worlds for each agent, the rows that the mask `side` picks, world by world."""
    if type(trees[0]) is dict:
        return {key: _by_row([tree[key] for tree in trees], side) for key in trees[0]}
    return np.stack(trees, axis=1)[side]


class KeelTeamsVecEnv(KeelVecEnv):
    """A batch with one row for each agent of each world, world by world, for a policy that the agents share.

    With an `opponent`, the rows are those of one team in each world, the teams taking turns from world to world. That
    attribute, a function from observations by agent to actions by agent, may be replaced between steps.
    """

    def __init__(self, task: Any, n_envs: int, opponent: Any = None, **keywords: Any) -> None:
        self.opponent = opponent
        super().__init__(task, n_envs, **keywords)

    def _lay_out(self) -> tuple[int, Any, Any]:
        batch, agents = self.batch, self.task.agents
        self._side = np.ones((batch.num_worlds, len(agents)), bool)
        if self.opponent is not None:
            self._side = own_side(self.task, self.world.indices)
            self.opponent = as_policy(self.opponent, self, 0)
        observed: Any = batch.observer.space
        layouts = [(observed[agent], batch.actors.space[agent]) for agent in agents]
        counts = self._side.sum(axis=1)
        if any(each != layouts[0] for each in layouts) or counts.min() < counts.max():
            raise TaskError(
                f"{type(self.task).__name__}'s agents can share a policy only if they have the same spaces, and their "
                "teams the same size; use keel_gym.pettingzoo.parallel_vec_env"
            )
        # For each agent of each world, its row; or, where the opponent plays, any row.
        self._row_of = np.maximum(self._side.cumsum().reshape(self._side.shape) - 1, 0)
        self.reward_names = list(dict.fromkeys(name.partition("/")[2] for name in batch.scorer.names))
        return int(counts[0]), *layouts[0]

    def _observation_rows(self, observation: Any) -> Any:
        self._observation = observation
        return _by_row([observation[agent] for agent in self.task.agents], self._side)

    def set_state(self, state: Snapshot, worlds: Any = None) -> Any:
        return self._observation_rows(super().set_state(state, worlds))

    def _step_rows(self, actions: Any) -> Step:
        agents, each = self.task.agents, self._rows_each
        if type(actions) is not dict and np.shape(actions := np.asarray(actions))[:1] != (self.num_envs,):
            raise ValueError(f"the actions must have {self.num_envs} rows, {each} for each world, not {actions.shape}")
        joint = {agent: take(actions, rows) for agent, rows in zip(agents, self._row_of.T)}
        if self.opponent is not None and self.batch.started:
            joint = merge_actions(agents, self._side, joint, self.opponent(self._observation))
        step = self.batch.step(joint)
        worlds, side = self.world.indices.repeat(each), self._side[step.ended]
        rows = Step(
            self._observation_rows(step.observation), step.reward[self._side.ravel()], step.terminated[worlds],
            step.truncated[worlds], take(step.info, worlds), (step.ended[:, None] * each + np.arange(each)).ravel(), {},
        )  # fmt: skip
        if not len(step.ended):
            return rows
        return rows._replace(
            summary=_by_row([self._summary_of(agent, step) for agent in agents], side),
            final_observation=_by_row([step.final_observation[agent] for agent in agents], side),
            final_info=_by_row([step.final_info] * len(agents), side),
        )

    def _summary_of(self, agent: str, step: Step) -> dict[str, Any]:
        terms, zeros = step.summary.get("reward_terms", {}), np.zeros(len(step.ended))
        own = {name: terms.get(f"{agent}/{name}", zeros) for name in self.reward_names}
        return seen_by(agent, step.summary) | {"reward_terms": own}


class _Monitor(VecMonitor):
    """SB3's own visits every row in Python on every step; this visits those that ended."""

    venv: KeelVecEnv

    def step(self, actions: np.ndarray) -> Any:
        self.venv.step_async(actions)
        return self.step_wait()

    def step_wait(self) -> Any:
        result = _, rewards, _, infos = self.venv.step_wait()
        self.episode_returns += rewards
        self.episode_lengths += _ONE
        if len(ended := self.venv.ended):
            seconds = round(time.time() - self.t_start, 6)
            returns, lengths = self.episode_returns[ended].tolist(), self.episode_lengths[ended].tolist()
            for row, total, length in zip(ended.tolist(), returns, lengths):
                infos[row]["episode"] = {"r": total, "l": length, "t": seconds}
            self.episode_count += len(ended)
            self.episode_returns[ended] = self.episode_lengths[ended] = 0
        return result


def make_vec_env(
    env_id: Any, n_envs: int = 1, seed: int | None = None, env_kwargs: Mapping[str, Any] | None = None, **env: Any
) -> VecEnv:
    """A native batch of `n_envs` worlds for Stable-Baselines3, inside a `VecMonitor` so that episodes are logged.

    `env_id` is a task's id or class. Keywords for `make` go in `env`, or in `env_kwargs` as SB3's function has them.
    A `Dict` of actions is flattened. A task with several agents has one row for each agent of each world; or, given an
    `opponent` (anything that `evaluate` takes for a policy), one for each agent of the learning team.

    A world that diverges is truncated. If over a quarter of the recent episodes do, `step` raises `BlowUpError`.
    """
    envs = (KeelTeamsVecEnv if find_task(env_id).agents else KeelVecEnv)(env_id, n_envs, **(env_kwargs or {}), **env)
    if seed is not None:
        envs.seed(seed)
    return _Monitor(envs)

"""The PettingZoo `ParallelEnv`, and its batched form."""

from typing import TYPE_CHECKING, Any

import numpy as np

from keel_gym.adapters.common import RENDER_MODES, BatchAccess, only_row
from keel_gym.adapters.teams import JointVectorEnv, joint_state, seen_by, state_space
from keel_gym.core.observing import take
from keel_gym.core.registry import find_task
from keel_gym.core.snapshot import Snapshot
from keel_gym.errors import key_fault, require

if not TYPE_CHECKING:
    require("pettingzoo", "keel_gym.pettingzoo", "pettingzoo")
from pettingzoo import ParallelEnv

_ONLY_AGENT = "agent"


class KeelParallelEnv(BatchAccess, ParallelEnv):
    """All agents start and finish together. A task without agents has one, named "agent"."""

    metadata = {"render_modes": RENDER_MODES, "name": "keel_gym", "is_parallelizable": True}

    def __init__(self, task: Any, max_episode_steps: int | None = None, **keywords: Any) -> None:
        self._open(task, 1, None, max_episode_steps, keywords)
        self.metadata["name"] = type(self.task).__name__
        self.possible_agents = list(self.task.agents or [_ONLY_AGENT])
        self.agents: list[str] = []
        self.observation_spaces = dict(self._by_agent(self.batch.observer.space))
        self.action_spaces = dict(self._by_agent(self.batch.actors.space))
        self.state_space = state_space(self.batch)

    def observation_space(self, agent: str) -> Any:
        """The space of one agent's observation."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        """The space of one agent's action."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        """Start an episode, and return (observations, infos), each a dict by agent."""
        observation, info = self.batch.reset(seed, options)
        self.agents = self.possible_agents[:]
        if self.render_mode == "human":
            self._show()
        return self._by_agent(take(observation, 0)), self._infos(info)

    def step(self, actions: dict[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        """Take an action for every agent, and return (observations, rewards, terminations, truncations, infos).

        All are dicts by agent. Once the episode is over `agents` is empty, and stepping raises RuntimeError.
        """
        agents = self.agents
        if self.batch.started and not agents:
            raise RuntimeError("the episode is over; call reset()")
        if not self.task.agents and (fault := key_fault(actions, [_ONLY_AGENT])):
            raise ValueError(f'the actions must be a dict with the one key "{_ONLY_AGENT}"; {fault}')
        step = self.batch.step(actions if self.task.agents else actions[_ONLY_AGENT], True)
        infos = self._infos(step.info | step.summary)
        if len(step.ended):
            self.agents = []
        if self.render_mode == "human":
            self._show()
        flags = (dict.fromkeys(agents, each.item()) for each in (step.terminated, step.truncated))
        return (
            self._by_agent(take(step.observation, 0)),
            dict(zip(agents, step.reward.tolist())),
            next(flags),
            next(flags),
            infos,
        )

    def state(self) -> np.ndarray:
        """Every agent's observation, side by side in one flat array, as a central critic takes it."""
        return joint_state(self.batch)[0]

    def set_state(self, state: Snapshot, worlds: Any = None) -> Any:
        """Restore a snapshot of one world, and return the observations by agent."""
        observation = super().set_state(state, worlds)
        self.agents = [] if state.arrays["ended"][0] else self.possible_agents[:]
        return self._by_agent(take(observation, 0))

    def render(self) -> Any:
        """With `render_mode="rgb_array"`, a picture of (height, width, 3) bytes; otherwise None."""
        return self.frames()[0] if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        """Free the engine and close the window."""
        self._shut()

    def _by_agent(self, value: Any) -> Any:
        return value if self.task.agents else {_ONLY_AGENT: value}

    def _infos(self, info: dict[str, Any]) -> dict[str, Any]:
        return {agent: only_row(seen_by(agent, info)) for agent in self.agents}


class KeelParallelVectorEnv:
    """PettingZoo's parallel API over a batch: every result is a dict by agent of arrays over worlds.

    Seeds, autoreset and infos are as in Gymnasium's vector envs, so `agents` never empties. Spaces are those of one
    world. Snapshots, `pin`, `frames`, `render`, `close` and `world` are those of `unwrapped`, the joint batch.
    """

    def __init__(self, task: Any, num_envs: int, **keywords: Any) -> None:
        if not find_task(task).agents:
            raise ValueError(f"{find_task(task).__name__} has one agent; use gymnasium.make_vec")
        self.unwrapped = joint = JointVectorEnv(task, num_envs, **keywords)
        self.possible_agents, self.agents = list(joint.task.agents), list(joint.task.agents)
        self.state_space = state_space(joint.batch)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "unwrapped":
            raise AttributeError(name)
        return getattr(self.unwrapped, name)

    def observation_space(self, agent: str) -> Any:
        """The space of one agent's observation in one world."""
        return self.single_observation_space[agent]

    def action_space(self, agent: str) -> Any:
        """The space of one agent's action in one world."""
        return self.single_action_space[agent]

    def reset(self, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        """Start new episodes, and return (observations, infos), each a dict by agent."""
        observations, info = self.unwrapped.reset(seed=seed, options=options)
        return observations, self._infos(info)

    def step(self, actions: dict[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        """Take every agent's actions, and return (observations, rewards, terminations, truncations, infos).

        All are dicts by agent, of arrays with the world axis first.
        """
        observations, rewards, *flags, info = self.unwrapped.step(actions)
        terminations, truncations = ({agent: each.copy() for agent in self.agents} for each in flags)
        return observations, dict(zip(self.agents, rewards.T)), terminations, truncations, self._infos(info)

    def state(self) -> np.ndarray:
        """Every agent's observation, side by side: (worlds, columns)."""
        return joint_state(self.batch)

    def _infos(self, info: dict[str, Any]) -> dict[str, Any]:
        return {agent: dict(seen_by(agent, info)) for agent in self.agents}


def parallel_env(env_id: Any, **env_kwargs: Any) -> KeelParallelEnv:
    """One world of a task, named by its id or its class, for PettingZoo. Keywords are those of `make`."""
    return KeelParallelEnv(env_id, **env_kwargs)


def parallel_vec_env(env_id: Any, num_envs: int = 1, **env_kwargs: Any) -> KeelParallelVectorEnv:
    """`num_envs` worlds of a task with several agents, as one native batch. Keywords are those of `make_vec`."""
    return KeelParallelVectorEnv(env_id, num_envs, **env_kwargs)

"""The PettingZoo `ParallelEnv`."""

from typing import TYPE_CHECKING, Any

from keel_gym.adapters.common import RENDER_MODES, BatchAccess, as_rows
from keel_gym.core.observing import take
from keel_gym.core.snapshot import Snapshot
from keel_gym.errors import require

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

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        observation, info = self.batch.reset(seed, options)
        self.agents = self.possible_agents[:]
        if self.render_mode == "human":
            self._show()
        return self._by_agent(take(observation, 0)), self._infos(info)

    def step(self, actions: dict[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        agents = self.agents
        if self.batch.started and not agents:
            raise RuntimeError("the episode is over; call reset()")
        if not self.task.agents and set(actions) != {_ONLY_AGENT}:
            raise ValueError(f'the actions must be a dict with the one key "{_ONLY_AGENT}"')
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

    def set_state(self, state: Snapshot, worlds: Any = None) -> Any:
        observation = super().set_state(state, worlds)
        self.agents = [] if state.arrays["ended"][0] else self.possible_agents[:]
        return self._by_agent(take(observation, 0))

    def render(self) -> Any:
        return self.frames()[0] if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._shut()

    def _by_agent(self, value: Any) -> Any:
        return value if self.task.agents else {_ONLY_AGENT: value}

    def _infos(self, info: dict[str, Any]) -> dict[str, Any]:
        return {agent: as_rows(info, 1)[0] if info else {} for agent in self.agents}


def parallel_env(env_id: Any, **env_kwargs: Any) -> KeelParallelEnv:
    return KeelParallelEnv(env_id, **env_kwargs)

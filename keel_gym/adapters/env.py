"""The Gymnasium `Env`: a batch of one."""

import inspect
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from keel_gym.adapters.common import RENDER_MODES, BatchAccess, as_rows
from keel_gym.core.observing import take
from keel_gym.core.snapshot import Snapshot


class KeelEnv(BatchAccess, gymnasium.Env):
    """Its time limit is that of the `TimeLimit` that `gymnasium.make` puts around it."""

    metadata = {"render_modes": RENDER_MODES}

    def __init__(self, task: Any, **keywords: Any) -> None:
        self._open(task, 1, None, None, keywords)
        self._refuse_teams()
        self.observation_space, self.action_space = self.batch.observer.space, self.batch.actors.space
        self._time_limit: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.batch.reset(seed, options)
        super().reset(seed=None if seed is None else int(seed))
        if self._time_limit is None:
            self._find_time_limit()
        if self.render_mode == "human":
            self._show()
        return take(observation, 0), as_rows(info, 1)[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info, _, summary, _, _ = self.batch.step(action, True)
        if info or summary:
            info = as_rows(info | summary, 1)[0]
        if self.render_mode == "human":
            self._show()
        return take(observation, 0), reward.item(), terminated.item(), truncated.item(), info

    def set_state(self, state: Snapshot, worlds: Any = None) -> Any:
        observation = super().set_state(state, worlds)
        if self._time_limit is not None:
            self._time_limit._elapsed_steps = int(self.batch.steps[0])
        return take(observation, 0)

    def render(self) -> Any:
        return self.frames()[0] if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._shut()

    def _find_time_limit(self) -> None:
        """Gymnasium never tells an env of its `TimeLimit`, but that wrapper is on the stack during a reset.

        We need its limit to judge success at a time-out, and its counter to follow a snapshot.
        """
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code is TimeLimit.reset.__code__:
                wrapper = frame.f_locals["self"]
                inner = wrapper.env
                while isinstance(inner, OrderEnforcing | PassiveEnvChecker):
                    inner = inner.env
                if inner is self:
                    self._time_limit, self.batch.max_steps = wrapper, wrapper._max_episode_steps
                return

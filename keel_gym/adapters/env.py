"""The Gymnasium `Env`: a batch of one."""

import gc
from functools import cached_property
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from keel_gym.adapters.common import RENDER_MODES, BatchAccess, only_row
from keel_gym.core.observing import take
from keel_gym.core.snapshot import Snapshot


class KeelEnv(BatchAccess, gymnasium.Env):
    """One world of a task. Its time limit is that of the `TimeLimit` that `gymnasium.make` puts around it.

    Any wrapper may end an episode, and recorders need the same keys in every `info`. So each one has what the episode
    would come to if it ended there: `is_success`, `reward_terms` and `parameters`.
    """

    metadata = {"render_modes": RENDER_MODES}

    def __init__(self, task: Any, **keywords: Any) -> None:
        self._open(task, 1, None, -1, keywords)
        self._refuse_teams()
        self.observation_space, self.action_space = self.batch.observer.space, self.batch.actors.space
        self.batch.always_summarize = True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and return (observation, info). `options` reach the task as `world.options`."""
        observation, info = self.batch.reset(seed, options)
        super().reset(seed=None if seed is None else int(seed))
        if self.render_mode == "human":
            self._show()
        return take(observation, 0), only_row(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take one action, and return (observation, reward, terminated, truncated, info)."""
        observation, reward, terminated, truncated, info, _, summary, _, _ = self.batch.step(action, True)
        info = only_row(info | summary)
        if self.render_mode == "human":
            self._show()
        return take(observation, 0), self._rewards(reward).item(), terminated.item(), truncated.item(), info

    def set_state(self, state: Snapshot, worlds: Any = None) -> Any:
        """Restore a snapshot of one world, with its count of steps, and return the observation."""
        observation = super().set_state(state, worlds)
        for wrapper in self._time_limits:
            wrapper._elapsed_steps = int(self.batch.steps[0])
        return take(observation, 0)

    def render(self) -> Any:
        """With `render_mode="rgb_array"`, a picture of (height, width, 3) bytes; otherwise None."""
        return self.frames()[0] if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        """Free the engine and close the window."""
        self._shut()

    @cached_property
    def _time_limits(self) -> list[Any]:
        """The `TimeLimit` around this env, whose count must follow a snapshot.

        Gymnasium gives an env no link to its wrappers, so the first `set_state` asks the garbage collector.
        """
        return [each for each in gc.get_objects() if type(each) is TimeLimit and _counted_env(each) is self]


def _counted_env(limit: TimeLimit) -> Any:
    inner = getattr(limit, "env", None)
    while isinstance(inner, OrderEnforcing | PassiveEnvChecker):
        inner = inner.env
    return inner

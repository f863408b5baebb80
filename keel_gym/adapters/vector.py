"""The native Gymnasium `VectorEnv`."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from keel_gym.adapters.common import RENDER_MODES, BatchAccess, as_rows
from keel_gym.core.batch import NO_LIMIT
from keel_gym.errors import suggest


def _mode(mode: AutoresetMode | str) -> AutoresetMode:
    named = {name.lower(): each for each in AutoresetMode for name in (each.name, each.value)}
    if not isinstance(mode, AutoresetMode) and str(mode).lower() not in named:
        raise ValueError(f'unknown autoreset_mode "{mode}"{suggest(mode, (each.value for each in AutoresetMode))}')
    return mode if isinstance(mode, AutoresetMode) else named[mode.lower()]


class KeelVectorEnv(BatchAccess, VectorEnv):
    """What `gymnasium.make_vec` gives: `num_envs` worlds of a task as one batch, with the world axis first."""

    metadata = {"render_modes": RENDER_MODES, "autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        task: Any,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        **keywords: Any,
    ) -> None:
        self.autoreset_mode = _mode(autoreset_mode)
        self._open(task, num_envs, self.autoreset_mode, max_episode_steps, keywords)
        self._refuse_teams()
        self.num_envs, self.metadata["autoreset_mode"] = num_envs, self.autoreset_mode
        self.single_observation_space, self.single_action_space = self.batch.observer.space, self.batch.actors.space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start new episodes, and return (observations, info).

        `options["reset_mask"]`, one bool a world, restarts only some. Other options reach the task as `world.options`.
        """
        mask = (options or {}).get("reset_mask")  # wrappers read it too, so it stays in the caller's dict
        if mask is not None and (np.shape(mask) != (self.num_envs,) or np.asarray(mask).dtype != bool):
            raise ValueError(f"reset_mask must be {self.num_envs} bools, one for each world")
        observation, info = self.batch.reset(seed, options, mask)
        if isinstance(seed, int):
            super().reset(seed=seed)
        if self.render_mode == "human":
            self._show()
        return observation, self._masked({}, info, self.batch.select(mask))

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Take one action a world, and return (observations, rewards, terminated, truncated, info).

        Worlds whose episodes end restart as `autoreset_mode` says. Each key of `info` has a mask under `_key`.
        """
        step = self.batch.step(actions)
        info = self._masked({}, step.info, self.world.indices) if step.info else {}
        if step.final_info is not None:
            finals = step.final_observation
            rows = as_rows(finals, len(step.ended)) if type(finals) is dict else finals
            final = {
                "final_obs": np.fromiter(rows, object, len(step.ended)),
                "final_info": step.final_info | step.summary,
            }
            self._masked(info, final, step.ended)
        elif step.summary:
            self._masked(info, step.summary, step.ended)
        if self.render_mode == "human":
            self._show()
        return step.observation, self._rewards(step.reward), step.terminated, step.truncated, info

    def single_recipe(self) -> dict[str, Any]:
        """What it takes to make a single env like one of these worlds."""
        keywords = {
            key: value for key, value in self._made_with[-1].items() if key not in ("workers", "pin", "render_mode")
        }
        return {
            "id": self.spec.id if self.spec else None,
            "keywords": keywords | {"engine": self.physics.engine},
            "max_steps": None if self.batch.max_steps == NO_LIMIT else self.batch.max_steps,
            "parameters": self.batch.parameters.names,
        }

    def render(self) -> tuple[Any, ...] | None:
        """With `render_mode="rgb_array"`, a picture of (height, width, 3) bytes for each world; otherwise None."""
        return tuple(self.frames()) if self.render_mode == "rgb_array" else None

    def close_extras(self, **kwargs: Any) -> None:
        """Free the engine and close the window; `close` calls this."""
        if hasattr(self, "batch"):  # Gymnasium 1.2 also closes an env whose constructor failed
            self._shut()

    def _masked(self, info: dict[str, Any], values: dict[str, Any], worlds: np.ndarray) -> dict[str, Any]:
        """Add values for some worlds as Gymnasium wants them: full-length arrays, each with a `_key` mask."""
        mask = np.zeros(self.num_envs, bool)
        mask[worlds] = True
        for key, value in values.items():
            if type(value) is dict:
                info[key] = self._masked({}, value, worlds)
            else:
                if key not in info:
                    shape = self.num_envs, *value.shape[1:]
                    info[key] = np.empty(shape, object) if value.dtype == object else np.zeros(shape, value.dtype)
                info[key][worlds] = value
            info[f"_{key}"] = mask | info[f"_{key}"] if f"_{key}" in info else mask.copy()
        return info

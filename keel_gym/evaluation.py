"""Judging a policy on fresh episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from keel_gym.adapters.vector import KeelVectorEnv

Policy = Callable[[Any], Any]
_MOST_WORLDS = 100


def as_policy(policy: Any, envs: Any, seed: int | None = None) -> Policy:
    """A function of observations, from one, an SB3 model, "random" or "baseline"."""
    if hasattr(policy, "predict"):
        normalizer = getattr(policy, "get_vec_normalize_env", lambda: None)()
        normalize = normalizer.normalize_obs if normalizer else lambda observation: observation
        return lambda observation: policy.predict(normalize(observation), deterministic=True)[0]
    if callable(policy):
        return policy
    if policy == "baseline":
        return envs.unwrapped.task.baseline
    if policy not in (None, "random"):
        raise TypeError(f'a policy is a function, an SB3 model, "random" or "baseline", not {policy!r}')
    envs.action_space.seed(seed)
    return lambda _: envs.action_space.sample()


def evaluate(task: Any, policy: Any, episodes: int = 100, seed: int = 0, **env: Any) -> dict[str, Any]:
    """Episode i is seeded `seed + i` and played to its end, so short episodes are not favoured."""
    if episodes < 1:
        raise ValueError(f"episodes must be 1 or more, not {episodes}")
    envs = KeelVectorEnv(task, min(episodes, _MOST_WORLDS), AutoresetMode.NEXT_STEP, **env)
    successes: list[bool] = []
    returns, lengths = [], []
    try:
        act = as_policy(policy, envs, seed)
        for first in range(0, episodes, envs.num_envs):
            observation, _ = envs.reset(seed=seed + first)
            playing, totals = first + envs.world.indices < episodes, np.zeros(envs.num_envs)
            while playing.any():
                observation, reward, terminated, truncated, info = envs.step(act(observation))
                totals += reward
                over = playing & (terminated | truncated)
                if over.any():
                    playing &= ~over
                    returns += totals[over].tolist()
                    lengths += envs.world.steps[over].tolist()
                    successes += info["is_success"][over].tolist() if "is_success" in info else []
    finally:
        envs.close()
    return {
        "episodes": episodes,
        "engine": envs.physics.engine,
        "success_rate": float(np.mean(successes)) if successes else None,
        "mean_return": float(np.mean(returns)),
        "std_return": float(np.std(returns)),
        "mean_length": float(np.mean(lengths)),
    }

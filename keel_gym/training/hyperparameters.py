"""The algorithms that a recipe may name, and checking what is passed to them before any training starts."""

import inspect
import math
import numbers
from collections.abc import Mapping
from typing import Any

from gymnasium import spaces

from keel_gym.errors import require, suggest
from keel_gym.task.base import Recipe

# What each algorithm needs to suit hundreds of worlds, where its own defaults suit one.
WIDE_DEFAULTS: dict[str, dict[str, Any]] = {
    "PPO": {"n_steps": 32, "batch_size": 1024, "n_epochs": 4, "learning_rate": 2e-3},
    "SAC": {"learning_starts": 5000, "gradient_steps": 8, "learning_rate": 1e-3},
    "DQN": {"learning_starts": 5000, "train_freq": 1, "gradient_steps": 4, "batch_size": 256, "learning_rate": 1e-3},
}
LEARNERS = {"sb3": ("stable_baselines3", "train"), "sbx": ("sbx", "sbx")}  # the module, and the extra that has it
# By their names in JAX, and in torch.
ACTIVATIONS = {"tanh": "Tanh", "relu": "ReLU", "elu": "ELU", "silu": "SiLU", "leaky_relu": "LeakyReLU"}
_SET_BY_US = {"policy", "env", "seed", "tensorboard_log", "observation_space", "action_space", "lr_schedule"}
_POSITIVE = {"batch_size", "buffer_size", "learning_rate", "n_epochs", "n_steps"}
_FRACTIONS = {"gae_lambda", "gamma", "tau"}


def algorithm_class(learner: str, name: str) -> Any:
    if learner not in LEARNERS:
        raise ValueError(f'there is no learner "{learner}"{suggest(learner, LEARNERS)}')
    if name not in WIDE_DEFAULTS:
        raise ValueError(f"a recipe's algorithm is one of {', '.join(WIDE_DEFAULTS)}, not {name}")
    module, extra = LEARNERS[learner]
    return getattr(require(module, "Training", extra), name)


def chosen(recipe: Recipe, pixels: bool, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults, the recipe's settings, and the overrides, in which "policy_kwargs.net_arch" reaches inside."""
    values = WIDE_DEFAULTS[recipe.algorithm] | dict(recipe.settings)
    if pixels:
        values |= {"learning_rate": 3e-4, "batch_size": 256}
        values |= {} if recipe.algorithm == "PPO" else {"buffer_size": 50_000}
    return overridden(values, overrides)


def overridden(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in overrides.items():
        outer, dot, inner = name.partition(".")
        values = values | ({outer: (values.get(outer) or {}) | {inner: value}} if dot else {name: value})
    return values


def _checked(values: Any, taker: Any, what: str) -> dict[str, Any]:
    """Keywords that `taker` has, with numbers where its defaults are numbers."""
    if not isinstance(values, Mapping):
        raise ValueError(f"{what} takes a dict, not {values!r}")
    parameters = inspect.signature(taker).parameters
    known = [name for name in parameters if name not in _SET_BY_US and not name.startswith("_")]
    result = dict(values)
    for name, value in values.items():
        if name not in known:
            raise ValueError(f'{what} has no hyperparameter "{name}"{suggest(name, known)}')
        kind = type(parameters[name].default)
        if kind not in (int, float) or callable(value) or isinstance(value, tuple):  # a schedule, or a train_freq
            continue
        if not isinstance(value, numbers.Real) or not math.isfinite(value) or (kind is int and value % 1):
            raise ValueError(f'the hyperparameter "{name}" must be a {"whole " * (kind is int)}number, not {value!r}')
        if (name in _POSITIVE and float(value) <= 0) or (name in _FRACTIONS and not 0 <= float(value) <= 1):
            raise ValueError(f'"{name}" must be {"above 0" if name in _POSITIVE else "from 0 to 1"}, not {value}')
        result[name] = kind(value)
    return result


def _activation(learner: str, name: str) -> Any:
    if name.lower() not in ACTIVATIONS:
        raise ValueError(f'there is no activation_fn "{name}"{suggest(name, ACTIVATIONS)}')
    if learner == "sbx":
        return getattr(require("jax.nn", "Training", "sbx"), name.lower())
    return getattr(require("torch.nn", "Training", "train"), ACTIVATIONS[name.lower()])


def arguments(learner: str, algorithm: str, values: Mapping[str, Any], observation_space: Any) -> dict[str, Any]:
    """Keywords for the algorithm's constructor. Raises `ValueError` for a name or a value that it would not take."""
    cls, what = algorithm_class(learner, algorithm), f"{learner}'s {algorithm}"
    pictures = len(observation_space.shape or ()) == 3
    policy = (
        "MultiInputPolicy" if isinstance(observation_space, spaces.Dict) else "CnnPolicy" if pictures else "MlpPolicy"
    )
    if policy not in cls.policy_aliases:
        raise ValueError(f"{what} has no {policy}, which this task's observations need; use the learner sb3")
    result = {"policy": policy, "device": "cpu"} | _checked(values, cls, what)
    if result.get("policy_kwargs") is not None:
        inner = _checked(result["policy_kwargs"], cls.policy_aliases[policy], f"the policy_kwargs of {what}")
        if isinstance(inner.get("activation_fn"), str):
            inner["activation_fn"] = _activation(learner, inner["activation_fn"])
        result["policy_kwargs"] = inner
    return result

"""Training a task from its recipe, and loading the result as a policy."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from keel_gym.core.registry import find_task
from keel_gym.files import PathLike, remove_drafts
from keel_gym.sb3 import make_vec_env
from keel_gym.training.progress import Progress
from keel_gym.training.run import Settings, algorithm_class, load_checkpoint

# What each algorithm needs to suit hundreds of worlds, where its own defaults suit one.
WIDE_DEFAULTS: dict[str, dict[str, Any]] = {
    "PPO": {"n_steps": 32, "batch_size": 1024, "n_epochs": 4, "learning_rate": 2e-3},
    "SAC": {"learning_starts": 5000, "gradient_steps": 8, "learning_rate": 1e-3},
    "DQN": {"learning_starts": 5000, "train_freq": 1, "gradient_steps": 4, "batch_size": 256, "learning_rate": 1e-3},
}
_PIXEL_ENVS = 32


def _wrapped_envs(settings: Settings, num_envs: int, **overrides: Any) -> Any:
    from stable_baselines3.common.vec_env import VecNormalize

    envs = make_vec_env(settings.task, num_envs, **(settings.env | overrides))
    if not settings.normalize:
        return envs
    space = envs.observation_space
    if isinstance(space, spaces.Dict):
        flat: Any = {"norm_obs_keys": [key for key, each in space.items() if len(each.shape or ()) == 1]}
    else:
        flat = {"norm_obs": len(space.shape or ()) == 1}
    gamma = settings.hyperparameters.get("gamma", 0.99)
    return VecNormalize(envs, norm_reward=settings.algorithm == "PPO", gamma=gamma, **flat)


def _new_model(settings: Settings, envs: Any) -> Any:
    from stable_baselines3 import HerReplayBuffer

    space, hyperparameters = envs.observation_space, dict(settings.hyperparameters)
    policy = (
        "MultiInputPolicy" if isinstance(space, spaces.Dict) else "CnnPolicy" if len(space.shape) == 3 else "MlpPolicy"
    )
    if settings.algorithm != "PPO" and envs.has_attr("compute_reward"):
        hyperparameters["replay_buffer_class"] = HerReplayBuffer
    return algorithm_class(settings.algorithm)(
        policy, envs, seed=_spread(settings.seed, 0), device="cpu", **hyperparameters
    )


def _spread(seed: int, steps_done: int) -> int:
    """World i gets seed + i, so runs seeded 0 and 1 would share nearly every episode."""
    return int(np.random.SeedSequence([seed, steps_done]).generate_state(1)[0] >> 1)


def _claim_folder(out: PathLike | None, task: str) -> Path:
    stem = re.sub(r"[^\w.-]", "_", task.rpartition("/")[2].rpartition(":")[2])
    for folder in [Path(out)] if out else (Path("runs") / f"{stem}-{number}" for number in itertools.count(1)):
        try:
            folder.mkdir(parents=True)
            return folder
        except FileExistsError:
            if out and folder.is_dir() and not any(folder.iterdir()):
                return folder
    raise FileExistsError(f"{out} exists, and a run is never overwritten; choose another --out, or use --resume")


def train(
    task: str,
    seed: int = 0,
    steps: int | None = None,
    out: PathLike | None = None,
    num_envs: int | None = None,
    progress: bool = True,
    **env: Any,
) -> Path:
    """Train by the task's recipe, and return the run folder. After Ctrl-C it holds a checkpoint."""
    recipe = find_task(task).recipe
    if recipe.algorithm not in WIDE_DEFAULTS:
        raise ValueError(f"a recipe's algorithm is one of {', '.join(WIDE_DEFAULTS)}, not {recipe.algorithm}")
    hyperparameters = WIDE_DEFAULTS[recipe.algorithm] | dict(recipe.settings)
    if "pixels" in env.get("obs_type", ""):
        num_envs, hyperparameters["learning_rate"] = num_envs or _PIXEL_ENVS, 3e-4
        hyperparameters |= {"batch_size": 256} | ({} if recipe.algorithm == "PPO" else {"buffer_size": 50_000})
    settings = Settings(
        task, seed, steps or recipe.steps, num_envs or recipe.num_envs, recipe.algorithm, hyperparameters,
        recipe.normalize, env,
    )  # fmt: skip
    envs = _wrapped_envs(settings, settings.num_envs)
    try:
        settings.env = env | {"engine": envs.unwrapped.physics.engine}
        model = _new_model(settings, envs)
        folder = _claim_folder(out, task)
        settings.write(folder)
        _learn(model, settings, folder, progress)
    finally:
        envs.close()
    return folder


def resume(folder: PathLike, steps: int | None = None, progress: bool = True) -> Path:
    """Go on from a run's checkpoint, to its planned steps or to `steps`. A replay buffer starts empty again."""
    settings = Settings.read(folder)
    envs = _wrapped_envs(settings, settings.num_envs)
    try:
        model = load_checkpoint(folder, settings, envs)
        model.set_random_seed(_spread(settings.seed, model.num_timesteps))
        if hasattr(model, "learning_starts"):
            model.learning_starts = model.num_timesteps + settings.hyperparameters["learning_starts"]
        remove_drafts(folder)
        settings.steps = steps or settings.steps
        settings.write(Path(folder))
        _learn(model, settings, Path(folder), progress)
    finally:
        envs.close()
    return Path(folder)


def _learn(model: Any, settings: Settings, folder: Path, progress: bool) -> None:
    import torch

    threads = torch.get_num_threads()
    if len(model.observation_space.shape or ()) < 3:
        torch.set_num_threads(1)  # small networks gain nothing from more, and idle ones spin on the engine's cores
    try:
        with Progress(model, settings, folder, progress) as callback:
            model.learn(
                max(settings.steps - model.num_timesteps, 0), callback, reset_num_timesteps=not model.num_timesteps
            )
    finally:
        torch.set_num_threads(threads)


def load_policy(folder: PathLike, **env: Any) -> Callable[[Any], np.ndarray]:
    """A run's deterministic policy, as a function of raw observations, one or a batch."""
    settings = Settings.read(folder)
    envs = _wrapped_envs(settings, 1, **env)
    try:
        model = load_checkpoint(folder, settings, envs)
    finally:
        envs.close()
    normalize = envs.normalize_obs if settings.normalize else lambda observation: observation
    return lambda observation: model.predict(normalize(observation), deterministic=True)[0]

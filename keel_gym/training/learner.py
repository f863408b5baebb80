"""Training a task from its recipe, and going on with a run."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from keel_gym.core.building import whole_number
from keel_gym.core.registry import find_task
from keel_gym.files import PathLike, remove_drafts
from keel_gym.sb3 import make_vec_env
from keel_gym.task.base import Task
from keel_gym.training import hyperparameters, provenance
from keel_gym.training.checkpoint import load_model, load_replay
from keel_gym.training.policy import load_policy
from keel_gym.training.progress import Progress
from keel_gym.training.run import MODEL, REPLAY, Settings, as_recorded, claim_folder
from keel_gym.training.self_play import SelfPlay

__all__ = ["load_policy", "resume", "train"]
_PIXEL_ENVS = 32


def _wrapped_envs(task: type[Task], settings: Settings) -> Any:
    from stable_baselines3.common.vec_env import VecNormalize

    # Self-play puts its own opponent in place once there is a model to copy.
    opponent: Any = {"opponent": "random" if settings.opponent == "self" else settings.opponent} if task.agents else {}
    envs = make_vec_env(task, settings.num_envs, **opponent, **settings.env)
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

    learner, algorithm, core = settings.learner, settings.algorithm, envs.unwrapped
    arguments = hyperparameters.arguments(learner, algorithm, settings.hyperparameters, envs.observation_space)
    if algorithm != "PPO" and envs.has_attr("compute_reward"):
        arguments["replay_buffer_class"] = HerReplayBuffer
    try:
        model = hyperparameters.algorithm_class(learner, algorithm)(
            env=envs, seed=_spread(settings.seed, 0), **arguments
        )
    except AssertionError as error:  # which is how SB3 refuses its arguments
        raise ValueError(f"{learner}'s {algorithm} refuses: {error}") from None
    agents = core.task.agents
    observed, acted, space = core.observation_names, core.action_names, core.batch.actors.space
    model.task_layout = {  # saved with the model, so that its policy needs no env
        "agents": agents,
        "action_space": space[agents[0]] if agents else space,
        "observation_names": observed[agents[0]] if agents else observed,
        "action_names": acted[agents[0]] if agents else acted,
        "seconds_per_step": core.task.dt * core.task.frame_skip,
    }
    return model


def _spread(seed: int, steps_done: int) -> int:
    """World i gets seed + i, so runs seeded 0 and 1 would share nearly every episode."""
    return int(np.random.SeedSequence([seed, steps_done]).generate_state(1)[0] >> 1)


def _opponent_name(opponent: Any) -> str | None:
    if opponent is None or opponent in ("self", "baseline", "random"):
        return opponent
    if not isinstance(opponent, str | Path) or not Path(opponent).is_dir():
        raise ValueError(f'an opponent to train against is "self", "baseline", "random" or a run, not {opponent!r}')
    return str(Path(opponent).resolve())


def train(
    task: str | type[Task],
    seed: int = 0,
    steps: int | None = None,
    out: PathLike | None = None,
    num_envs: int | None = None,
    progress: bool = True,
    *,
    learner: str | None = None,
    hyper: Mapping[str, Any] | None = None,
    opponent: PathLike | None = None,
    **env: Any,
) -> Path:
    """Train a task, named by its id or its class, and return the run folder. After Ctrl-C that holds a checkpoint.

    The task's recipe gives whatever is not passed. `out` is the folder, by default a new one under `runs/`. `learner`
    is "sb3" or "sbx", and `hyper` has keywords for its algorithm. With several agents, `opponent` is "self" (frozen
    copies of the learner), "baseline", "random" or a run folder; without one, the policy learns to play every agent.
    `env` has keywords for `make`. Bad settings raise `ValueError` or `TypeError` before anything is written.
    """
    cls = find_task(task)
    recipe, pixels = cls.recipe, "pixels" in env.get("obs_type", "")
    learner, opponent = learner or recipe.learner, _opponent_name(opponent or recipe.opponent)
    hyperparameters.algorithm_class(learner, recipe.algorithm)
    if opponent and not cls.agents:
        raise ValueError(f"{cls.__name__} has one agent, so it has no opponent")
    settings = Settings(
        provenance.name_of(task), whole_number("seed", seed, 0), whole_number("steps", steps or recipe.steps, 1),
        num_envs or (_PIXEL_ENVS if pixels else recipe.num_envs), recipe.algorithm,
        hyperparameters.chosen(recipe, pixels, hyper or {}), recipe.normalize, env, learner=learner, opponent=opponent,
    )  # fmt: skip
    with closing(_wrapped_envs(cls, settings)) as envs:
        core = envs.unwrapped
        settings.env = env | {"engine": core.physics.engine}
        settings.fields, settings.source_hash = provenance.fields_of(core.task), provenance.source_hash(core.task)
        model = _new_model(settings, envs)
        folder = claim_folder(out, settings.task)
        settings.write(folder)
        provenance.keep_task(cls, folder)
        _learn(model, settings, folder, progress)
    return folder


def _refuse_other_settings(folder: Path, settings: Settings, asked: dict[str, Any]) -> None:
    hyper = hyperparameters.overridden(settings.hyperparameters, asked.pop("hyper", None) or {})
    asked["opponent"] = _opponent_name(asked.get("opponent"))
    own = {name: getattr(settings, name) for name in ("seed", "num_envs", "learner", "opponent")}
    recorded = (settings.fields or {}) | settings.env | own
    pairs = [(name, recorded.get(name), value) for name, value in asked.items() if value is not None]
    pairs += [(name, settings.hyperparameters.get(name), value) for name, value in hyper.items()]
    for name, before, value in pairs:
        if as_recorded(value) != before:
            raise ValueError(
                f"{folder} was trained with {name}={before!r}, not {value!r}; a resumed run keeps its settings, but "
                "for its steps and workers"
            )


def resume(folder: PathLike, steps: int | None = None, progress: bool = True, **same: Any) -> Path:
    """Go on from a run's checkpoint and replay buffer, to its planned steps or to `steps`.

    `same` may repeat any keyword that `train` was given, and `ValueError` says if one differs. `workers` may change.
    """
    folder, settings = Path(folder), Settings.read(folder)
    task = provenance.task_of(folder, settings)
    if "workers" in same:
        settings.env["workers"] = same["workers"]
    _refuse_other_settings(folder, settings, same)
    with closing(_wrapped_envs(task, settings)) as envs:
        provenance.warn_of_changes(folder, settings, envs.unwrapped.task)
        model, _ = load_model(folder / MODEL, settings, envs)
        model.set_random_seed(_spread(settings.seed, model.num_timesteps))
        if (folder / REPLAY).exists():
            load_replay(model.replay_buffer, folder / REPLAY)
        elif hasattr(model, "learning_starts"):
            model.learning_starts = model.num_timesteps + settings.hyperparameters["learning_starts"]
        remove_drafts(folder)
        settings.steps = steps or settings.steps
        settings.write(folder)
        _learn(model, settings, folder, progress)
    return folder


def _learn(model: Any, settings: Settings, folder: Path, progress: bool) -> None:
    import torch

    threads = torch.get_num_threads()
    if len(model.observation_space.shape or ()) < 3:
        torch.set_num_threads(1)  # small networks gain nothing from more, and idle ones spin on the engine's cores
    try:
        with Progress(model, settings, folder, progress) as callback:
            model.learn(
                max(settings.steps - model.num_timesteps, 0),
                [callback, SelfPlay(settings, folder)] if settings.opponent == "self" else callback,
                log_interval=None,
                reset_num_timesteps=not model.num_timesteps,
            )
    finally:
        torch.set_num_threads(threads)

"""Saving and loading a model with its normalisation, and its replay buffer.

A checkpoint is Stable-Baselines3's own format with one more member, the normalisation, so one atomic rename commits
the whole of it.
"""

import inspect
import json
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from keel_gym.files import atomic_path
from keel_gym.training.hyperparameters import algorithm_class
from keel_gym.training.run import Settings

_NORMALIZATION = "normalization.json"


def _statistics(normalizer: Any) -> dict[str, Any]:
    """A `VecNormalize`'s running statistics, by name."""
    observed = getattr(normalizer, "obs_rms", {})
    by_key = observed if isinstance(observed, dict) else {"": observed}
    return {"return": normalizer.ret_rms} | {f"observation/{key}": each for key, each in by_key.items()}


def save_model(model: Any, path: Path) -> None:
    normalizer = model.get_vec_normalize_env()
    with atomic_path(path) as draft:
        model.save(draft)
        if normalizer is not None:
            data = {
                name: {key: np.asarray(value).tolist() for key, value in vars(each).items()}
                for name, each in _statistics(normalizer).items()
            }
            with zipfile.ZipFile(draft, "a") as archive:
                archive.writestr(_NORMALIZATION, json.dumps(data))


def load_model(path: Path, settings: Settings, envs: Any = None) -> tuple[Any, dict[str, dict[str, Any]]]:
    """The model, and the saved statistics by name. With `envs` it can learn on, and they get those statistics."""
    if not zipfile.is_zipfile(path):
        raise FileNotFoundError(f"{path.parent} has no whole {path.name}; train again")
    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read(_NORMALIZATION)) if settings.normalize else {}
    saved = {name: {key: np.array(value)[()] for key, value in each.items()} for name, each in data.items()}
    if settings.normalize and envs is not None:
        for name, each in _statistics(envs).items():
            vars(each).update(saved[name])
    # Only to act, it needs no buffer, and must not seed the generators of a learner that is at work.
    to_act: Any = {"seed": None, "buffer_size": 1, "replay_buffer_class": None, "replay_buffer_kwargs": {}}
    device = settings.hyperparameters.get("device", "cpu") if envs else "cpu"
    cls = algorithm_class(settings.learner, settings.algorithm)
    replaced: dict[str, Any] = {} if envs else to_act
    if (settings.learner, settings.algorithm) == ("sbx", "DQN"):  # which divides it by the envs again at each load
        name = "target_update_interval"
        replaced[name] = settings.hyperparameters.get(name, inspect.signature(cls).parameters[name].default)
    with warnings.catch_warnings():
        # SB3 takes the n-step buffer that it saved, with its settings, for one of ours.
        warnings.filterwarnings("ignore", r"`n_steps=\d+` is ignored")
        return cls.load(path, envs, device, custom_objects=replaced), saved


def _tables(buffer: Any) -> dict[str, np.ndarray]:
    """A replay buffer's arrays of numbers, by name."""
    members = dict(vars(buffer))
    for name in ("observations", "next_observations"):
        if isinstance(members.get(name), dict):
            members |= {f"{name}/{key}": each for key, each in members[name].items()}
    return {name: each for name, each in members.items() if isinstance(each, np.ndarray) and each.dtype != object}


def save_replay(buffer: Any, path: Path) -> None:
    """Only the filled rows: SB3's own way pickles the whole capacity."""
    tables = _tables(buffer).items()
    filled: Any = {name: each[: buffer.size()] if each.ndim > 1 else each for name, each in tables}
    with atomic_path(path) as draft, draft.open("wb") as file:
        np.savez(file, pos=buffer.pos, full=buffer.full, **filled)


def load_replay(buffer: Any, path: Path) -> None:
    try:
        with np.load(path) as saved:
            buffer.pos, buffer.full = int(saved["pos"]), bool(saved["full"])
            for name, table in _tables(buffer).items():
                rows = saved[name]
                table[: len(rows)] = rows
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged ({error}); delete it to go on with an empty replay buffer") from None
    # New episodes follow, so those that were under way become time-outs.
    if hasattr(buffer, "truncate_last_trajectory"):
        with warnings.catch_warnings(action="ignore"):
            buffer.truncate_last_trajectory()
    elif buffer.size():
        under_way = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1, under_way] = buffer.timeouts[buffer.pos - 1, under_way] = 1

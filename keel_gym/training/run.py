"""A run folder: its settings, its one checkpoint, and its log.

`model.zip` is Stable-Baselines3's own format with one more member, the normalisation, so one atomic rename
commits a whole checkpoint.
"""

import importlib.metadata
import json
import platform
import warnings
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keel_gym.errors import require
from keel_gym.files import PathLike, atomic_path

VERSION = 1
SETTINGS, MODEL, LOG, CURVE = "run.json", "model.zip", "progress.csv", "learning_curve.png"
_NORMALIZATION = "normalization.json"
_PACKAGES = ("keel-gym", "gymnasium", "numba", "numpy", "pybullet", "pymunk", "stable-baselines3", "torch")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=name):
            found[name] = distribution.version
    return found


@dataclass
class Settings:
    task: str
    seed: int
    steps: int
    num_envs: int
    algorithm: str
    hyperparameters: dict[str, Any]
    normalize: bool
    env: dict[str, Any]  # keywords for `make`
    versions: dict[str, str] = field(default_factory=versions)
    version: int = VERSION

    def write(self, folder: Path) -> None:
        with atomic_path(folder / SETTINGS) as draft:
            draft.write_text(json.dumps(asdict(self), indent=2, default=repr) + "\n", "utf-8")

    @classmethod
    def read(cls, folder: PathLike) -> "Settings":
        path = Path(folder) / SETTINGS
        if not path.is_file():
            raise FileNotFoundError(f"{folder} is no run folder: it has no {SETTINGS}")
        try:
            data = json.loads(path.read_bytes())
            if data["version"] <= VERSION:
                return cls(**data)
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{path} is damaged ({error})") from None
        raise ValueError(f"{path}: version {data['version']} is newer than this keel_gym reads; upgrade keel_gym")


def algorithm_class(name: str) -> Any:
    return getattr(require("stable_baselines3", "Training", "train"), name)


def _statistics(normalizer: Any) -> dict[str, Any]:
    """A `VecNormalize`'s running statistics, by name."""
    observed = getattr(normalizer, "obs_rms", {})
    by_key = observed if isinstance(observed, dict) else {"": observed}
    return {"return": normalizer.ret_rms} | {f"observation/{key}": each for key, each in by_key.items()}


def save_checkpoint(model: Any, folder: Path) -> None:
    normalizer = model.get_vec_normalize_env()
    with atomic_path(folder / MODEL) as draft:
        model.save(draft)
        if normalizer is not None:
            data = {
                name: {key: np.asarray(value).tolist() for key, value in vars(each).items()}
                for name, each in _statistics(normalizer).items()
            }
            with zipfile.ZipFile(draft, "a") as archive:
                archive.writestr(_NORMALIZATION, json.dumps(data))


def load_checkpoint(folder: PathLike, settings: Settings, envs: Any) -> Any:
    """The model, attached to `envs`. If those are a `VecNormalize`, it gets the saved statistics."""
    path = Path(folder) / MODEL
    if not zipfile.is_zipfile(path):
        raise FileNotFoundError(f"{folder} has no whole {MODEL}; train again")
    if settings.normalize:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read(_NORMALIZATION))
        for name, each in _statistics(envs).items():
            vars(each).update({key: np.array(value)[()] for key, value in data[name].items()})
    with warnings.catch_warnings():
        # SB3 takes the n-step buffer that it saved, with its settings, for one of ours.
        warnings.filterwarnings("ignore", r"`n_steps=\d+` is ignored")
        return algorithm_class(settings.algorithm).load(path, env=envs, device="cpu")

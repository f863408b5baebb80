"""A run folder: the names of its files, and its settings."""

import importlib.metadata
import itertools
import json
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keel_gym.files import PathLike, atomic_path

VERSION = 2
SETTINGS, MODEL, LOG, CURVE = "run.json", "model.zip", "progress.csv", "learning_curve.png"
REPLAY, TASK, OPPONENTS, TENSORBOARD = "replay_buffer.npz", "task.pkl", "opponents", "tensorboard"
_PACKAGES = ("keel-gym", "gymnasium", "numba", "numpy", "pybullet", "pymunk", "stable-baselines3", "torch", "sbx-rl")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=name):
            found[name] = distribution.version
    return found


def as_recorded(value: Any) -> Any:
    """A value as it reads back from `run.json`. What JSON cannot hold is described, without its address."""

    def describe(other: Any) -> Any:
        return other.tolist() if isinstance(other, np.ndarray | np.generic) else re.sub(r" at 0x\w+", "", repr(other))

    return json.loads(json.dumps(value, default=describe))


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
    # Version 1 lacks the rest, and these defaults describe its runs.
    learner: str = "sb3"
    opponent: str | None = None
    fields: dict[str, Any] | None = None  # the task's
    source_hash: str | None = None

    def write(self, folder: Path) -> None:
        with atomic_path(folder / SETTINGS) as draft:
            recorded = as_recorded(asdict(self) | {"version": VERSION})
            draft.write_text(json.dumps(recorded, indent=2) + "\n", "utf-8")

    @classmethod
    def read(cls, folder: PathLike) -> "Settings":
        path = Path(folder) / SETTINGS
        if not path.is_file():
            inner = next(Path(folder).glob(f"*/{SETTINGS}"), None)
            hint = f"; {inner.parent} is one" if inner else ""
            raise FileNotFoundError(f"{folder} is no run folder: it has no {SETTINGS}{hint}")
        try:
            data = json.loads(path.read_bytes())
            if data["version"] <= VERSION:
                return cls(**data)
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{path} is damaged ({error})") from None
        raise ValueError(f"{path}: version {data['version']} is newer than this keel_gym reads; upgrade keel_gym")


def claim_folder(out: PathLike | None, task: str) -> Path:
    """Make `out`, or a new folder under `runs/`."""
    stem = re.sub(r"[^\w.-]", "_", task.rpartition("/")[2].rpartition(":")[2])
    for folder in [Path(out)] if out else (Path("runs") / f"{stem}-{number}" for number in itertools.count(1)):
        try:
            folder.mkdir(parents=True)
            return folder
        except FileExistsError:
            if out and folder.is_dir() and not any(folder.iterdir()):
                return folder
    raise FileExistsError(f"{out} exists, and a run is never overwritten; choose another --out, or use --resume")

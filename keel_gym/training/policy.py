"""A trained policy, as a function of raw observations."""

from pathlib import Path
from typing import Any

import numpy as np

from keel_gym.adapters.flat_actions import FlatActions
from keel_gym.files import PathLike
from keel_gym.policies import shared_by
from keel_gym.task.base import Task
from keel_gym.training.checkpoint import load_model
from keel_gym.training.provenance import warn_of_changes
from keel_gym.training.run import MODEL, Settings

CLIP, _EPSILON = 10.0, 1e-8  # those of SB3's `VecNormalize`


class TrainedPolicy:
    """Deterministic. It takes one observation or a batch; if its task has several agents, also a dict of them."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.model, statistics = load_model(path, settings)
        # By the observation's key, or "" for a flat one: its mean and standard deviation.
        self.scales = {
            name.removeprefix("observation/"): (each["mean"], np.sqrt(each["var"] + _EPSILON))
            for name, each in statistics.items()
            if name != "return"
        }
        self.layout = getattr(self.model, "task_layout", {})
        self._unflatten = FlatActions(self.layout.get("action_space"))

    def __call__(self, observation: Any) -> Any:
        return shared_by(self.layout.get("agents", ()), self._act)(observation)

    def _act(self, observation: Any) -> Any:
        return self._unflatten(self.model.predict(self._normalized(observation), deterministic=True)[0])

    def _normalized(self, values: Any, key: str = "") -> Any:
        if isinstance(values, dict):
            return {key: self._normalized(each, key) for key, each in values.items()}
        if key not in self.scales:
            return values
        mean, deviation = self.scales[key]
        if np.shape(values)[-1:] != mean.shape:
            raise ValueError(f"this policy was trained on observations of shape {mean.shape}, not {np.shape(values)}")
        return np.clip((values - mean) / deviation, -CLIP, CLIP).astype(np.float32)


def load_policy(folder: PathLike, task: Task | None = None, **env: Any) -> TrainedPolicy:
    """A run's deterministic policy, as a function of raw observations, one or a batch.

    Given the `task` of the env that it is to play, it warns if that has changed since training. It makes no env, so
    keywords for one, in `env`, have no effect.
    """
    settings = Settings.read(folder)
    if task is not None:
        warn_of_changes(folder, settings, task)
    return TrainedPolicy(Path(folder) / MODEL, settings)

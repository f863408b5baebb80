"""Self-play: the other team is played by frozen copies of the learner."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from keel_gym.core.observing import put, take
from keel_gym.training.checkpoint import save_model
from keel_gym.training.policy import TrainedPolicy
from keel_gym.training.run import OPPONENTS, Settings

_COPIES = 20  # in a run


class SelfPlay(BaseCallback):
    """Half the worlds meet the newest copy, and half one drawn from all of them, so that old tricks stay answered.

    The copies are files in the run, named by their steps, so a resumed run meets them again.
    """

    def __init__(self, settings: Settings, folder: Path) -> None:
        super().__init__()
        self._folder, self._interval = folder / OPPONENTS, settings.steps / _COPIES
        self._load = functools.cache(functools.partial(TrainedPolicy, settings=settings))
        self._rng, self._half = np.random.default_rng(settings.seed), slice(settings.num_envs // 2)

    def _on_training_start(self) -> None:
        self._freeze()
        self.training_env.unwrapped.opponent = self._play  # type: ignore[attr-defined]

    def _on_step(self) -> bool:
        if self.model.num_timesteps - self._frozen_at >= self._interval:
            self._freeze()
        return True

    def _freeze(self) -> None:
        self._frozen_at = self.model.num_timesteps
        save_model(self.model, newest := self._folder / f"{self._frozen_at:012d}.zip")
        copies = sorted(each for each in self._folder.glob("[0-9]*.zip") if each <= newest)
        self._newest, self._drawn = self._load(newest), self._load(copies[self._rng.integers(len(copies))])

    def _play(self, observation: Any) -> Any:
        actions = self._newest(observation)
        if self._half.stop and self._drawn is not self._newest:
            put(actions, self._half, self._drawn(take(observation, self._half)))
        return actions

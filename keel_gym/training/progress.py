"""What happens beside learning: the progress bar, the logs, checkpoints, and stopping at Ctrl-C."""

import importlib.util
import math
import signal
import threading
import time
from pathlib import Path
from typing import Any, Self

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from tqdm.auto import tqdm

from keel_gym.core.batch import NO_LIMIT
from keel_gym.files import atomic_path
from keel_gym.plots import learning_curve
from keel_gym.training.checkpoint import save_model, save_replay
from keel_gym.training.episode_log import EpisodeLog
from keel_gym.training.run import CURVE, LOG, MODEL, REPLAY, TENSORBOARD, Settings

_ROWS = 100
_CHECKPOINT_SECONDS = 30.0


class Progress(BaseCallback):
    """A context in which to learn. However learning ends, it leaves a checkpoint, the log and its picture."""

    def __init__(self, model: Any, settings: Settings, folder: Path, visible: bool) -> None:
        super().__init__()
        self.model, self._settings, self._folder, self._visible = model, settings, folder, visible
        envs = model.get_env().unwrapped
        self._episodes = EpisodeLog(folder / LOG, envs.num_envs, envs.reward_names, model.num_timesteps)
        self._endless = envs.batch.max_steps == NO_LIMIT  # then some env may never finish an episode
        self._interrupted = False
        self._logged = model.num_timesteps
        self._started = time.perf_counter() - (self._episodes.rows[-1][1] if self._episodes.rows else 0.0)

    def __enter__(self) -> Self:
        self._save()
        boards = [self._folder / TENSORBOARD] if importlib.util.find_spec("tensorboard") else []
        self.model.set_logger(Logger(None, [TensorBoardOutputFormat(str(each)) for each in boards]))
        self._bar = tqdm(
            desc=str(self._folder), total=self._settings.steps, initial=self.model.num_timesteps, unit=" steps",
            unit_scale=True, mininterval=0.5, disable=not self._visible,
        )  # fmt: skip
        # Stopping between steps keeps Ctrl-C out of a half-made gradient update. A second one stops at once.
        in_main = threading.current_thread() is threading.main_thread()
        self._handler = signal.signal(signal.SIGINT, self._interrupt) if in_main else None
        return self

    def __exit__(self, failure: Any, *_: object) -> None:
        try:
            self._log(last=True)
            self._bar.close()
            self.logger.close()
            if failure is None:  # after an error the weights may be spoilt, so the last checkpoint stands
                self._save()
            with atomic_path(self._folder / CURVE) as draft:
                learning_curve(self._settings.task, self._episodes.columns, self._episodes.rows).savefig(draft, dpi=110)
        finally:
            if self._handler is not None:
                signal.signal(signal.SIGINT, self._handler)
        if self._interrupted and failure is None:
            raise KeyboardInterrupt(str(self._folder))

    def _interrupt(self, *_: object) -> None:
        self._interrupted = True
        signal.signal(signal.SIGINT, self._handler)

    def _on_step(self) -> bool:
        self._episodes.record(self.locals["dones"].nonzero()[0].tolist(), self.locals["infos"])
        if self.num_timesteps - self._logged >= self._settings.steps / _ROWS:
            self._log()
        if time.perf_counter() - self._saved > _CHECKPOINT_SECONDS:
            self._save()
        return not self._interrupted

    def _log(self, last: bool = False) -> None:
        steps = self._logged = self.model.num_timesteps
        due = last or self._endless or self._episodes.complete
        if due and (row := self._episodes.add_row(steps, time.perf_counter() - self._started)):
            success = f", success {row['success']:.0%}" * (row["success"] >= 0)
            self._bar.set_postfix_str(f"return {row['return']:.3g}{success}", False)
            for name in (*self._episodes.figures, "diverged"):
                if not math.isnan(row[name]):
                    self.logger.record(name if "/" in name else f"episode/{name}", row[name])
        self.logger.dump(steps)
        self._bar.update(min(steps, self._settings.steps) - self._bar.n)

    def _save(self) -> None:
        if buffer := getattr(self.model, "replay_buffer", None):
            save_replay(buffer, self._folder / REPLAY)
        save_model(self.model, self._folder / MODEL)
        self._episodes.write()
        self._saved = time.perf_counter()

"""What happens beside learning: the progress bar, the log, checkpoints, and stopping at Ctrl-C."""

import csv
import signal
import threading
import time
from pathlib import Path
from typing import Any, Self

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from tqdm.auto import tqdm

from keel_gym.files import atomic_path
from keel_gym.plots import learning_curve
from keel_gym.training.run import CURVE, LOG, Settings, save_checkpoint

_ROWS = 100
_CHECKPOINT_SECONDS = 30.0


class Progress(BaseCallback):
    """A context in which to learn. However learning ends, it leaves a checkpoint, the log and its picture."""

    def __init__(self, model: Any, settings: Settings, folder: Path, visible: bool) -> None:
        super().__init__()
        self.model, self._settings, self._folder, self._visible = model, settings, folder, visible
        batch = model.get_env().unwrapped.batch
        self._columns = ["steps", "seconds", "episodes", "return", "length", "success"]
        self._columns += [f"reward/{name}" for name in batch.scorer.names]
        self._rows: list[list[float]] = []
        if (folder / LOG).exists():  # a resumed run drops what it logged after its checkpoint
            with (folder / LOG).open(newline="", encoding="utf-8") as file:
                rows = [[float(cell or "nan") for cell in row] for row in list(csv.reader(file))[1:]]
            self._rows = [row for row in rows if row[0] <= model.num_timesteps]
        self._episodes: list[list[float]] = []
        self._interrupted = False
        self._logged = model.num_timesteps
        self._started = time.perf_counter() - (self._rows[-1][1] if self._rows else 0.0)

    def __enter__(self) -> Self:
        self._save()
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
            self._log()
            self._bar.close()
            if failure is None:  # after an error the weights may be spoilt, so the last checkpoint stands
                self._save()
            with atomic_path(self._folder / CURVE) as draft:
                learning_curve(self._settings.task, self._columns, self._rows).savefig(draft, dpi=110)
        finally:
            if self._handler is not None:
                signal.signal(signal.SIGINT, self._handler)
        if self._interrupted and failure is None:
            raise KeyboardInterrupt(str(self._folder))

    def _interrupt(self, *_: object) -> None:
        self._interrupted = True
        signal.signal(signal.SIGINT, self._handler)

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        for world in np.flatnonzero(self.locals["dones"]).tolist():
            info = infos[world]
            episode, terms = info["episode"], info.get("reward_terms", {})
            self._episodes.append([episode["r"], episode["l"], info.get("is_success", np.nan), *terms.values()])
        if self.num_timesteps - self._logged >= self._settings.steps / _ROWS:
            self._log()
        if time.perf_counter() - self._saved > _CHECKPOINT_SECONDS:
            self._save()
        return not self._interrupted

    def _log(self) -> None:
        steps = self._logged = self.model.num_timesteps
        if self._episodes:
            means = np.mean(np.array(self._episodes, float), axis=0).tolist()
            self._rows.append([steps, time.perf_counter() - self._started, len(self._episodes), *means])
            self._bar.set_postfix_str(f"return {means[0]:.3g}" + f", success {means[2]:.0%}" * (means[2] >= 0), False)
            self._episodes = []
            self._write_log()
        self._bar.update(min(steps, self._settings.steps) - self._bar.n)

    def _write_log(self) -> None:
        with atomic_path(self._folder / LOG) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            cells = (["" if np.isnan(cell) else f"{cell:.10g}" for cell in row] for row in self._rows)
            csv.writer(file).writerows([self._columns, *cells])

    def _save(self) -> None:
        save_checkpoint(self.model, self._folder)
        self._write_log()
        self._saved = time.perf_counter()

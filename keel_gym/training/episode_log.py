"""What a run's episodes come to as it learns: the rows of `progress.csv`."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from keel_gym.files import atomic_path

_COUNTS = ["steps", "seconds", "episodes"]
_STRAGGLERS = 0.02  # the most that a success rate can be off by, for the sake of an earlier start


class EpisodeLog:
    """Each row has means over the envs of each env's latest episode.

    A mean over whichever episodes ended since the last row would favour short ones, and jump whenever the long ones
    time out together.
    """

    def __init__(self, path: Path, num_envs: int, reward_names: list[str], steps: int) -> None:
        self._path, self._episodes, self._diverged = path, 0, 0
        self.figures = ["return", "length", "success", *(f"reward/{name}" for name in reward_names)]
        self.columns = [*_COUNTS, *self.figures, "diverged"]
        self.rows: list[list[float]] = []
        self._latest = np.full((num_envs, len(self.figures)), np.nan)
        if path.exists():  # a resumed run drops what it logged after its checkpoint
            with path.open(newline="", encoding="utf-8-sig") as file:
                rows = [[float(row.get(name) or "nan") for name in self.columns] for row in csv.DictReader(file)]
            self.rows = [row for row in rows if row[0] <= steps]
        if self.rows:
            self._latest[:] = self.rows[-1][len(_COUNTS) : -1]

    @property
    def complete(self) -> bool:
        """Whether nearly every env has finished an episode. Until then, only the short ones are known."""
        return bool(np.isnan(self._latest[:, 0]).mean() <= _STRAGGLERS)

    def record(self, ended: list[int], infos: list[dict[str, Any]]) -> None:
        for env in ended:
            info = infos[env]
            episode, terms = info["episode"], info.get("reward_terms", {})
            self._latest[env] = episode["r"], episode["l"], info.get("is_success", np.nan), *terms.values()
            self._diverged += info.get("diverged", False)
        self._episodes += len(ended)

    def add_row(self, steps: int, seconds: float) -> dict[str, float]:
        """Returns the new row by column; or nothing, if no episode has ended since the last."""
        if not self._episodes:
            return {}
        means = self._latest[~np.isnan(self._latest[:, 0])].mean(axis=0)
        self.rows.append([steps, seconds, self._episodes, *means.tolist(), self._diverged])
        self._episodes = self._diverged = 0
        self.write()
        return dict(zip(self.columns, self.rows[-1]))

    def write(self) -> None:
        with atomic_path(self._path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            cells = (["" if np.isnan(cell) else f"{cell:.10g}" for cell in row] for row in self.rows)
            csv.writer(file).writerows([self.columns, *cells])

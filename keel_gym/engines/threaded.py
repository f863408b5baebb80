"""What the engines that release the GIL have in common."""

from abc import abstractmethod

import numpy as np

from keel_gym.compiled.threads import Threads
from keel_gym.engines.protocol import CONTACT, Engine, Tables

_RAW_CONTACT = np.dtype((np.void, CONTACT.itemsize))


class ThreadedEngine(Engine):
    """Cuts the worlds into runs of `block` and steps the runs on several threads."""

    block = 1

    def __init__(self, tables: Tables, workers: int | None) -> None:
        super().__init__(tables, workers)
        self._blocks = -(-tables.num_worlds // self.block)
        self._threads = Threads(workers)
        self._threads.limit = min(self._threads.limit, self._blocks)
        self._revision = -1
        self._timing = 0.0, 0

    @abstractmethod
    def _prepare(self) -> None:
        """Follow a change of the tables' layout."""

    @abstractmethod
    def _advance(self, share: int, start: int, stop: int) -> np.ndarray:
        """Step some blocks by `_timing`, a substep and a count, with the scratch memory of thread `share`."""

    def _follow_layout(self) -> None:
        if self._revision != self.tables.revision:
            self._prepare()
            self._revision = self.tables.revision

    def step(self, dt: float, substeps: int) -> np.ndarray:
        self._follow_layout()
        self._timing = dt / substeps, substeps
        shares = self._threads.run(self._advance, self._blocks)
        if len(shares) == 1:
            return shares[0]
        return np.concatenate([rows.view(_RAW_CONTACT) for rows in shares]).view(CONTACT)  # raw bytes copy faster

    def close(self) -> None:
        self._threads.close()

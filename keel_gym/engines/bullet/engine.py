"""The pybullet engine."""

import math
import os
import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np

from keel_gym.compiled.threads import Threads, usable_cores
from keel_gym.engines.bullet import client
from keel_gym.engines.bullet.refusals import check_shapes, check_trees
from keel_gym.engines.bullet.shard import COMMON, PER_WORLD, Shard
from keel_gym.engines.bullet.tuning import Tuning, tune
from keel_gym.engines.bullet.worker import Worker
from keel_gym.engines.protocol import CONTACT, DYNAMIC, Engine, Feature, Tables
from keel_gym.engines.substeps import MAX_SUBSTEPS, default_substeps

_NO_CONTACTS = np.zeros(0, CONTACT)
# A process is worth its round trip once it has about this many moving bodies to step.
_BODIES_FOR_A_PROCESS = 12


def _worlds_per_client(num_worlds: int, slots: int) -> int:
    """Eight small worlds step fastest. Larger ones, which crowd one another's broad phase, spread over up to a dozen
    clients. Large batches pack tighter, to hold their clients' memory near 1.5 GB."""
    fastest = min(max(32 // max(slots, 1), 2, -(-num_worlds // 12)), 8)
    return min(max(fastest, -(-num_worlds // 46)), client.MAX_WORLDS)


def _close(shards: list[Any]) -> None:
    while shards:
        shards.pop().close()


class BulletEngine(Engine):
    """The first shard of the worlds is stepped in this process, and each other one by a worker."""

    name = "pybullet"
    features = ~(Feature.ELLIPSOIDS | Feature.RESISTING_BALLS | Feature.SOFT_LAW)
    writes_joint_states = True

    def __init__(self, tables: Tables, threads: Threads) -> None:
        super().__init__(tables, threads)
        self._tuning, self._checked_model = Tuning(), -1
        self._workers = threads.workers if os.name == "posix" else 1
        self._shards: list[Any] = []
        self._cuts: list[int] = []
        self._revision, self._owner, self._closed = -1, os.getpid(), False
        weakref.finalize(self, _close, self._shards)

    @classmethod
    def bytes_needed(cls, num_worlds: int, slots: int) -> int:
        return -(-num_worlds // _worlds_per_client(num_worlds, slots)) * client.BYTES + num_worlds * slots * 20_000

    @property
    def client_id(self) -> int:  # type: ignore[override]
        if self._closed:
            return -1
        if not self._shards:
            self._open()
        return self._shards[0].clients[0].id

    def check(self) -> None:
        check_trees(self.tables)
        self._tuning, self._revision = tune(self.tables, self._tuning.serial + 1), -1

    def step(self, dt: float, substeps: int | None) -> np.ndarray:
        if self._checked_model != self.tables.model_revision:
            check_shapes(self.tables)
            self._checked_model = self.tables.model_revision
        if not substeps:
            substeps = max(default_substeps(dt), min(math.ceil(dt / self._tuning.longest_substep - 1e-9), MAX_SUBSTEPS))
        shards, substep = self._shards, dt / substeps
        try:
            if not shards or (len(shards) > 1 and self._owner != os.getpid()):
                self._open()
            if self._revision != self.tables.revision:
                self._bind()
            if len(shards) == 1:
                found = shards[0].step(substep, substeps)
            else:
                for worker in shards[1:]:
                    worker.start(substep, substeps)
                found = b"".join([shards[0].step(substep, substeps), *(worker.finish() for worker in shards[1:])])
        except BaseException:  # the clients are in no known state; the next step builds new ones from the tables
            _close(shards)
            raise
        return np.frombuffer(bytearray(found), CONTACT) if found else _NO_CONTACTS

    def close(self) -> None:
        self._closed = True
        _close(self._shards)

    def _open(self) -> None:
        _close(self._shards)
        tables = self.tables
        worthwhile = int(np.count_nonzero(tables.kinds == DYNAMIC)) // _BODIES_FOR_A_PROCESS
        count = max(1, min(self._workers or min(usable_cores(), worthwhile), tables.num_worlds))
        self._cuts = [tables.num_worlds * shard // count for shard in range(count + 1)]
        self._revision, self._owner = -1, os.getpid()
        per_client = _worlds_per_client(tables.num_worlds, len(tables.owners))
        for start, stop in zip(self._cuts, self._cuts[1:]):
            self._shards.append((Worker if start else Shard)(start, stop - start, per_client, tables.base_gravity))

    def _bind(self) -> None:
        tables = self.tables
        for shard, start, stop in zip(self._shards, self._cuts, self._cuts[1:]):
            cut = {name: getattr(tables, name)[start:stop] for name in PER_WORLD}
            shard.bind(SimpleNamespace(**cut, **{name: getattr(tables, name) for name in COMMON}, tuning=self._tuning))
        self._revision = tables.revision

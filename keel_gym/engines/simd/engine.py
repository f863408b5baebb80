"""The simd engine."""

import numpy as np

from keel_gym.compiled.lanes import WIDTH
from keel_gym.compiled.threads import Threads
from keel_gym.engines.protocol import CONTACT, Engine, Tables, record
from keel_gym.engines.simd.likeness import likeness_arrays
from keel_gym.engines.simd.solver import NEED_MEMORY, NEED_PAIRS, NEED_ROWS, ROWS_USED, step_blocks
from keel_gym.engines.simd.state import ROWS, WARM_START, Workspace
from keel_gym.engines.simd.topology import plant
from keel_gym.engines.substeps import SpringSubsteps
from keel_gym.engines.threaded import RowJoiner

_JOINT_IMPULSES = record(impulses=ROWS + 2)


class SimdEngine(Engine):
    """All that it keeps between steps is each world's warm-start impulses, which snapshots carry."""

    name = "simd"

    def __init__(self, tables: Tables, threads: Threads) -> None:
        super().__init__(tables, threads)
        self._substeps = SpringSubsteps(tables)
        self._join = RowJoiner(threads)
        self._memory = np.zeros((tables.num_worlds, 0), WARM_START)
        self._remembered = np.zeros(tables.num_worlds, np.int64)
        self._impulses = np.zeros((tables.num_worlds, 0), _JOINT_IMPULSES)
        self._done = np.zeros(-(-tables.num_worlds // WIDTH), bool)
        self._needs = np.zeros((threads.limit, 16), np.int64)  # wide, so that threads share no cache line
        self._rows = np.empty((threads.limit, 16), CONTACT)
        self._pair_room, self._revision = 4, -1

    @classmethod
    def bytes_needed(cls, num_worlds: int, slots: int) -> int:
        return slots * (num_worlds * 500 + 200_000)

    def _follow_layout(self) -> None:
        t = self.tables
        if self._revision == t.revision:
            return
        if self._impulses.shape != t.joints.shape:
            self._impulses = np.zeros(t.joints.shape, _JOINT_IMPULSES)
        self._reserve(2 * len(t.owners))
        self._space = Workspace(self.threads, len(t.owners), plant(t.joint_topology, len(t.owners)), self._pair_room)
        self._step = self.threads.bind(
            step_blocks, *self._space.arrays, t.world_changes, t.changes, *likeness_arrays(t), t.motion, t.owners,
            t.gravity, t.joint_states, self._impulses, self._memory, self._remembered, self._done, self._needs,
            self._rows, insist=True,
        )  # fmt: skip
        self._revision = t.revision

    def check(self) -> None:
        self._substeps.plan()

    def step(self, dt: float, substeps: int | None) -> np.ndarray:
        substeps = self._substeps.count(dt, substeps)
        found: list[np.ndarray] = []
        while True:
            self._follow_layout()
            self._needs.fill(0)
            cramped = self._step(len(self._done), bool(found), dt / substeps, substeps)
            found += [self._rows[seat, :used] for seat, used in enumerate(self._needs[:, ROWS_USED].tolist())]
            if not cramped:
                return self._join(found)
            needs = self._needs.max(axis=0)
            self._pair_room, self._revision = max(self._pair_room, 2 * int(needs[NEED_PAIRS])), -1
            self._rows = np.empty((len(self._rows), max(self._rows.shape[1], 2 * needs[NEED_ROWS])), CONTACT)
            self._reserve(int(needs[NEED_MEMORY]))

    def _reserve(self, width: int) -> None:
        if width > self._memory.shape[1]:
            extra = np.zeros((len(self._memory), width + width // 4 - self._memory.shape[1]), WARM_START)
            self._memory = np.concatenate([self._memory, extra], axis=1)
            self.tables.revision += self._revision >= 0

    def data(self) -> dict[str, np.ndarray]:
        self._follow_layout()
        return {"remembered": self._remembered, "warm_starts": self._memory, "joints": self._impulses}

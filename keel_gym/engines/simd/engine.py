"""The simd engine."""

import numpy as np

from keel_gym.compiled.jit import bind
from keel_gym.engines.protocol import CONTACT, FRESH, RECALLED, Tables, record
from keel_gym.engines.simd.lanes import WIDTH
from keel_gym.engines.simd.solver import NEED_MEMORY, NEED_PAIRS, NEED_ROWS, step_blocks
from keel_gym.engines.simd.state import ROWS, WARM_START, Workspace
from keel_gym.engines.simd.topology import plant
from keel_gym.engines.threaded import ThreadedEngine

_JOINT_IMPULSES = record(impulses=ROWS + 2)


class SimdEngine(ThreadedEngine):
    """All that it keeps between steps is each world's warm-start impulses, which snapshots carry."""

    name = "simd"
    has_meshes = False
    block = WIDTH

    def __init__(self, tables: Tables, workers: int | None) -> None:
        super().__init__(tables, workers)
        self._memory = np.zeros((tables.num_worlds, 0), WARM_START)
        self._remembered = np.zeros(tables.num_worlds, np.int64)
        self._impulses = np.zeros((tables.num_worlds, 0), _JOINT_IMPULSES)
        self._done = np.zeros(self._blocks, bool)
        self._all_done = bytes([1]) * self._blocks
        self._needs = np.zeros((self._threads.limit, 16), np.int64)  # wide, so that threads share no cache line
        self._rows = [np.empty(16, CONTACT) for _ in self._needs]
        self._pair_room = 4

    @classmethod
    def bytes_needed(cls, num_worlds: int, slots: int) -> int:
        return slots * (num_worlds * 500 + 200_000)

    def _prepare(self) -> None:
        t = self.tables
        if self._impulses.shape != t.joints.shape:
            self._impulses = np.zeros(t.joints.shape, _JOINT_IMPULSES)
        forest = plant(t.links, len(t.owners))
        self._spaces = [Workspace(len(t.owners), forest, self._pair_room) for _ in self._needs]
        self._kernels = [
            bind(
                step_blocks, *space.arrays, t.world_changes, t.changes, t.kinds, t.motion, t.bodies, t.shapes, t.joints,
                t.owners, t.gravity, self._impulses, self._memory, self._remembered, self._done, needs,
            )
            for space, needs in zip(self._spaces, self._needs)
        ]  # fmt: skip

    def _advance(self, share: int, start: int, stop: int) -> np.ndarray:
        rows = self._rows[share]
        return rows[: self._kernels[share](rows, start, stop, *self._timing)]

    def step(self, dt: float, substeps: int) -> np.ndarray:
        self._done.fill(False)
        self._needs.fill(0)
        rows = super().step(dt, substeps)
        while self._done.tobytes() != self._all_done:
            needs = self._needs.max(axis=0)
            self._needs.fill(0)
            self._pair_room = max(self._pair_room, 2 * int(needs[NEED_PAIRS]))
            self._rows = [np.empty(max(len(old), 2 * needs[NEED_ROWS]), CONTACT) for old in self._rows]
            self._reserve(int(needs[NEED_MEMORY]))
            self._prepare()
            rows = np.concatenate([rows, super().step(dt, substeps)])
        return rows

    def _reserve(self, width: int) -> None:
        if width > self._memory.shape[1]:
            extra = np.zeros((len(self._memory), width + width // 4 - self._memory.shape[1]), WARM_START)
            self._memory = np.concatenate([self._memory, extra], axis=1)
            self._revision = -1

    def memory(self, worlds: np.ndarray) -> dict[str, np.ndarray]:
        self._follow_layout()
        keeps = self.tables.world_changes[worlds] & (FRESH | RECALLED) != FRESH
        counts = self._remembered[worlds] * keeps
        starts = self._memory[worlds, : counts.max(initial=0)]
        starts[np.arange(starts.shape[1]) >= counts[:, None]] = np.zeros((), WARM_START)
        joints = np.where(keeps[:, None, None], self._impulses["impulses"][worlds], 0.0)
        return {"counts": counts, "pairs": starts["key"], "contacts": starts["impulses"], "joints": joints}

    def recall(self, worlds: np.ndarray, memory: dict[str, np.ndarray]) -> None:
        width = memory["pairs"].shape[1]
        self._reserve(width)
        self._follow_layout()
        self._memory["key"][worlds, :width], self._memory["impulses"][worlds, :width] = (
            memory["pairs"],
            memory["contacts"],
        )
        self._remembered[worlds] = np.clip(memory["counts"], 0, width)
        self._impulses["impulses"][worlds] = memory["joints"]
        self.tables.world_changes[worlds] |= RECALLED

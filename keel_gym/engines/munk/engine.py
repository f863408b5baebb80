"""The pymunk engine."""

import weakref

import numpy as np

from keel_gym.compiled.threads import Threads
from keel_gym.engines.laws import MAX_CORNERS
from keel_gym.engines.munk.library import PROTOTYPES, GrowingArray
from keel_gym.engines.munk.stepping import free_worlds, note_arbiter, step_worlds
from keel_gym.engines.protocol import CONTACT, Engine, Feature, Tables
from keel_gym.engines.substeps import SpringSubsteps
from keel_gym.engines.threaded import RowJoiner


def _release(memory: list[np.ndarray]) -> None:
    if memory[0].any():
        free_worlds(*memory)


class MunkEngine(Engine):
    name = "pymunk"
    features = Feature.MESHES

    def __init__(self, tables: Tables, threads: Threads) -> None:
        super().__init__(tables, threads)
        self._substeps = SpringSubsteps(tables)
        self._join = RowJoiner(threads)
        worlds = tables.num_worlds
        # The C pointers: spaces, bodies by slot, and constraints by joint.
        self._memory = [np.zeros(shape, np.int64) for shape in (worlds, (worlds, 0), (worlds, 0, 3))]
        self._topology = tables.joint_topology
        self._rows = [GrowingArray() for _ in range(threads.limit)]
        self._revision = -1
        weakref.finalize(self, _release, self._memory).atexit = False

    @classmethod
    def bytes_needed(cls, num_worlds: int, slots: int) -> int:
        return num_worlds * (330_000 + 2_000 * slots)

    def _prepare(self) -> None:
        t, memory = self.tables, self._memory
        if t.joint_topology is not self._topology:
            _release(memory)
            self._topology, memory[2] = t.joint_topology, np.zeros((*t.joints.shape, 3), np.int64)
        memory[1] = np.pad(memory[1], ((0, 0), (0, len(t.owners) - memory[1].shape[1])))
        self._step = self.threads.bind(
            step_worlds, *memory, t.world_changes, t.changes, t.kinds, t.bodies, t.motion, t.shapes, t.joints,
            t.joint_states, t.joint_topology, t.owners, t.next_part, t.gravity, t.geometry, PROTOTYPES,
            note_arbiter.address, self.threads.scratch((MAX_CORNERS, 2)),
            np.array([rows.address for rows in self._rows]), insist=True,
        )  # fmt: skip
        self._revision = t.revision

    def check(self) -> None:
        self._substeps.plan()

    def step(self, dt: float, substeps: int | None) -> np.ndarray:
        substeps = self._substeps.count(dt, substeps)
        if self._revision != self.tables.revision:
            self._prepare()
        for rows in self._rows:
            rows.clear()
        self._step(self.tables.num_worlds, dt / substeps, substeps)
        return self._join([rows.view(CONTACT) for rows in self._rows])

    def close(self) -> None:
        _release(self._memory)

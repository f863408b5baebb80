"""The pymunk engine."""

import weakref
from typing import Any

import numpy as np

from keel_gym.compiled.structs import Memory, table_of
from keel_gym.compiled.threads import Threads
from keel_gym.engines.laws import MAX_CORNERS
from keel_gym.engines.munk.library import PROTOTYPES, GrowingArray
from keel_gym.engines.munk.stepping import free_worlds, note_arbiter, step_worlds
from keel_gym.engines.munk.work import HELD_BODY, HELD_JOINT, ROLES, WORK
from keel_gym.engines.protocol import CONTACT, Engine, Feature, Tables
from keel_gym.engines.substeps import default_substeps
from keel_gym.engines.threaded import RowJoiner

_TABLES = ("kinds", "bodies", "shapes", "joints", "motion", "joint_states", "changes", "gravity")


class _Spaces:
    """The library's objects for every world, and each thread's work on them."""

    def __init__(self, num_worlds: int) -> None:
        self.spaces = np.zeros(num_worlds, np.int64)
        self.bodies, self.joints = np.zeros((num_worlds, 0), HELD_BODY), np.zeros((num_worlds, 0), HELD_JOINT)
        self.works: list[Memory] = []

    def free(self) -> None:
        if self.spaces.any():
            free_worlds(self.works[0].address, len(self.spaces))


def _joint_callbacks() -> dict[str, int]:
    from keel_gym.engines.munk import joint_solver  # importing compiles it, which a scene without joints is spared

    return {
        "solver_class": joint_solver.SOLVER_CLASS.ctypes.data,
        "idle_class": joint_solver.IDLE_CLASS.ctypes.data,
        "after_solving": joint_solver.AFTER_SOLVING,
    }


class MunkEngine(Engine):
    """One space for each world. The library finds and solves contacts and moves bodies; see `joint_solver.py`."""

    name = "pymunk"
    features = (
        Feature.MESHES | Feature.PD_MOTORS | Feature.SPEED_LIMITS | Feature.ARMATURE | Feature.JOINT_FRICTION
        | Feature.JOINT_SPRINGS | Feature.MIMIC_JOINTS
    )  # fmt: skip

    def __init__(self, tables: Tables, threads: Threads) -> None:
        super().__init__(tables, threads)
        self._join = RowJoiner(threads)
        self._held, self._topology = _Spaces(tables.num_worlds), tables.joint_topology
        self._rows = [GrowingArray() for _ in range(threads.limit)]
        self._touching = [GrowingArray() for _ in range(threads.limit)]
        self._revision = -1
        weakref.finalize(self, self._held.free).atexit = False

    @classmethod
    def bytes_needed(cls, num_worlds: int, slots: int) -> int:
        return num_worlds * (330_000 + 2_000 * slots)

    def _prepare(self) -> None:
        tables, held = self.tables, self._held
        if tables.joint_topology is not self._topology:
            held.free()
            self._topology, held.joints = tables.joint_topology, np.zeros(tables.joints.shape, HELD_JOINT)
        slots, rows = len(tables.owners), ROLES * len(self._topology)
        before, held.bodies = held.bodies, np.zeros((tables.num_worlds, slots), HELD_BODY)
        held.bodies[:, : before.shape[1]] = before
        fields: dict[str, Any] = {name: table_of(getattr(tables, name)) for name in _TABLES}
        fields |= _joint_callbacks() if rows else {}
        held.works = [
            Memory(
                WORK, **fields, held_bodies=table_of(held.bodies), held_joints=table_of(held.joints),
                topology=self._topology, next_part=tables.next_part, world_changes=tables.world_changes.ctypes.data,
                spaces=held.spaces, slots=slots, joint_count=len(self._topology), prototypes=PROTOTYPES,
                listener=note_arbiter.address, contact_rows=contact_rows.address, touching=touching.address,
                rows=rows, free_rows=rows, factor=rows * rows // 2,
            )
            for contact_rows, touching in zip(self._rows, self._touching)
        ]  # fmt: skip
        works, corners = np.array([work.address for work in held.works]), self.threads.scratch((MAX_CORNERS, 2))
        self._step = self.threads.bind(step_worlds, works, tables.geometry, corners, insist=True)
        self._revision = tables.revision

    def step(self, dt: float, substeps: int | None) -> np.ndarray:
        if self._revision != self.tables.revision:
            self._prepare()
        for rows in self._rows:
            rows.clear()
        self._step(self.tables.num_worlds, dt, substeps or default_substeps(dt), not substeps)
        return self._join([rows.view(CONTACT) for rows in self._rows])

    def close(self) -> None:
        self._held.free()

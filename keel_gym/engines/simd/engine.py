"""The simd engine."""

import math

import numpy as np

from keel_gym.compiled.lanes import WIDTH
from keel_gym.compiled.structs import Memory
from keel_gym.compiled.threads import Threads
from keel_gym.engines.protocol import CONTACT, DYNAMIC, KINEMATIC, Engine, Feature, Tables, Unsupported
from keel_gym.engines.simd.collision.scene import CollisionScene
from keel_gym.engines.simd.mechanism import Mechanism
from keel_gym.engines.simd.records import STORED_WARM_START
from keel_gym.engines.simd.step import NEEDS_OUTPUT_ROOM, NEEDS_ROOM, step_blocks
from keel_gym.engines.simd.workspace import Plan, new_workspace
from keel_gym.engines.substeps import default_substeps
from keel_gym.engines.threaded import RowJoiner


class SimdEngine(Engine):
    """Between steps it keeps only each world's warm starts, which are part of the Data."""

    name = "simd"
    features = ~Feature(0)
    writes_joint_states = True

    def __init__(self, tables: Tables, threads: Threads) -> None:
        super().__init__(tables, threads)
        self.wants_accelerations = False  # under the soft law: whether `data` is to have each body's
        self.workspaces: list[Memory] = []
        self._join, self._places = RowJoiner(threads), np.zeros(threads.limit, np.int64)
        self._step = threads.bind(step_blocks, self._places, insist=True)
        self._pending = np.zeros(-(-tables.num_worlds // WIDTH), np.int64)  # by block: the lanes still to step
        self._output = np.empty((threads.limit, tables.num_worlds + 16), CONTACT)
        self._data: dict[str, np.ndarray] = {}
        self._moving = np.zeros(0, bool)
        self._room, self._revision, self._model_revision = 1, -1, -1

    @classmethod
    def bytes_needed(cls, num_worlds: int, slots: int) -> int:
        return slots * (num_worlds * 300 + 100_000)

    def check(self) -> None:
        topology = self.tables.joint_topology
        for joint in np.flatnonzero(topology["mimic"] >= 0).tolist():
            if not topology["in_tree"][[joint, topology["mimic"][joint]]].all():
                raise Unsupported("a joint that closes a loop can neither mimic nor be mimicked", joint=joint)

    def data(self) -> dict[str, np.ndarray]:
        if self._revision != self.tables.revision:
            self._fit_data(Mechanism(self.tables, np.zeros(len(self.tables.owners), bool)))
        elif self.wants_accelerations and "acceleration" not in self._data:
            self._plan()
        return self._data

    def step(self, dt: float, substeps: int | None) -> np.ndarray:
        tables, soft = self.tables, self.tables.soft
        if self._model_revision != tables.model_revision or self._revision != tables.revision:
            self._follow_model()
        count = substeps or (math.ceil(dt / soft.options.timestep - 1e-6) or 1 if soft else default_substeps(dt))
        found: list[np.ndarray] = []
        renewed = False
        while True:
            needs = self._step(len(self._pending), dt, count, substeps is None and not soft, bool(found))
            for output, work in zip(self._output, self._counts):
                found.append(output[: work[0]])
                work[0] = 0
            if not needs:
                return self._join(found)
            rows = self._output.shape[1] * (2 if needs & NEEDS_OUTPUT_ROOM else 1)
            self._output = np.empty((len(self._output), rows), CONTACT)
            stale = self._collision.is_stale()
            assert not (stale and renewed), "two shapes met that the collision stage has no routine for"
            self._room, renewed = self._room * (2 if needs & NEEDS_ROOM and not stale else 1), renewed or stale
            self._plan()

    def _follow_model(self) -> None:
        """A body gets DoFs once it moves in some world, and keeps them."""
        tables = self.tables
        kinds = tables.kinds[:1] if tables.kinds.strides[0] == 0 else tables.kinds
        moving = ((kinds == DYNAMIC) | (kinds == KINEMATIC)).any(axis=0)
        if self._revision != tables.revision:
            self._moving = moving
            self._plan()
        elif (moving > self._moving).any():
            self._moving = self._moving | moving
            self._plan()
        for work in self.workspaces:
            work.fields["model_is_loaded"] = 0
        self._model_revision = tables.model_revision

    def _fit_data(self, mechanism: Mechanism) -> None:
        worlds = self.tables.num_worlds
        shapes = {"history": (worlds, mechanism.history), "warm_starts": (worlds, mechanism.warm_starts)}
        if self.wants_accelerations and self.tables.soft:
            shapes["acceleration"] = worlds, len(self.tables.owners), 6  # type: ignore[assignment]
        for name, shape in shapes.items():
            if name not in self._data or self._data[name].shape != shape:
                self._data[name] = np.zeros(shape, STORED_WARM_START if name == "warm_starts" else float)

    def _plan(self) -> None:
        tables = self.tables
        mechanism, self._collision = Mechanism(tables, self._moving), CollisionScene(tables, self._moving, self._room)
        self._fit_data(mechanism)
        plan = Plan(tables, mechanism, self._collision, self._data, self._pending, self._room)
        self.workspaces = [new_workspace(plan) for _ in self._places]
        self._places[:] = [work.address for work in self.workspaces]
        self._counts = [work.view("output_count") for work in self.workspaces]
        for work, output in zip(self.workspaces, self._output):
            work.fields["output"], work.fields["output_room"] = output.ctypes.data, len(output)
        self._revision = tables.revision

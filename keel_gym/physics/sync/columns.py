"""Keeping an engine's tables in step with a world's columns."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from keel_gym.compiled.jit import bind
from keel_gym.compiled.threads import Threads
from keel_gym.ecs import World
from keel_gym.engines.protocol import MOVED, NEW, RESHAPED, Engine, Feature, Tables
from keel_gym.errors import PhysicsError
from keel_gym.physics.assets.meshes import meshes_of
from keel_gym.physics.model import faults
from keel_gym.physics.model.layout import Layout, Watch
from keel_gym.physics.model.schema import MOTOR, READERS, RELINK, Dimension
from keel_gym.physics.model.sizes import refuse_stray_sizes
from keel_gym.physics.sync.bodies import clear_marks, pull_bodies, push_bodies, read_column, release_pending
from keel_gym.physics.sync.joints import pull_joints, push_joints


class Sync:
    """The tables for one world's 2D or 3D bodies. Nothing reaches them unchecked, and a refused write waits."""

    def __init__(
        self,
        world: World,
        dimension: Dimension,
        gravity: tuple[float, float, float],
        engine: type[Engine] | None,
        threads: Threads | None = None,
    ):
        self.store, self.dimension, self._engine = world.store, dimension, engine
        self._features = int(engine.features if engine else ~Feature(0))
        self._measures = not (engine and engine.writes_joint_states)
        self.threads = threads or Threads(None, self.store.num_worlds)
        self.meshes = meshes_of(world)
        self.tables = Tables(self.store.num_worlds, dimension.planar, gravity, self.meshes.geometry())
        self.layout = Layout(self.store, dimension, self.tables, partial(refuse_stray_sizes, world, dimension.collider))
        self.everywhere = np.arange(self.store.num_worlds)
        self.blown = np.full(self.store.num_worlds, -1)  # by world: the slot that blew up in the last pull
        self._found = np.zeros((self.store.num_worlds, 2), np.int64)  # by world: a fault, and where
        self.reshapes = 0  # counts pushes that changed more than poses and velocities
        # While set, only these worlds may be written, and a write teleports even a kinematic body.
        self.restarting: np.ndarray | None = None
        self.waiting = False  # whether `layout.pending` may hold anything
        self._store_revision = self._writes = -1
        self._lent = False
        self._unpushed = NEW
        self._bind()

    def follow_layout(self, force: bool = False) -> None:
        store = self.store
        if store.revision == self._store_revision and not force:
            return
        if store.num_worlds != self.tables.num_worlds:
            raise RuntimeError("the world was replicated after its physics was set up; call replicate() first")
        self._store_revision = -1
        if self.layout.update(force):
            self._unpushed |= NEW
            self._bind()
        self._store_revision = store.revision

    def push(self, verbatim: bool = False) -> None:
        """Carry every write into the tables. With `verbatim`, joints leave their bodies where they were put."""
        store, layout = self.store, self.layout
        if store.writes == self._writes and not self._lent and not self._unpushed:
            return
        self.follow_layout()
        if self.meshes.geometry() is not self.tables.geometry:
            self.tables.geometry = self.meshes.geometry()
            self.tables.revision += 1
            self._bind()
        worlds = self.everywhere if self.restarting is None else self.restarting
        self._read(worlds)
        if self._unpushed & RELINK:
            self.follow_layout(force=True)
            self._read(worlds)
        if self._unpushed:
            self.tables.model_revision += bool(self._unpushed & (RESHAPED | NEW | MOTOR))
            if self._push_bodies(len(worlds), worlds, self.restarting is not None):
                raise self._refusal()
            if layout.joint_entities and self._push_joints(len(worlds), worlds, verbatim):
                raise self._refusal()
            self._clear_marks(len(worlds), worlds)
            self.reshapes += bool(self._unpushed & (RESHAPED | NEW))
            self.waiting |= bool(self._unpushed & MOVED) and self.restarting is None
            self._unpushed = 0
        self._writes = store.writes

    def release(self, dt: float) -> None:
        """Just before a step: set off the sweeps and impulses that wait for it."""
        if self.waiting:
            self._release_pending(dt)
            self.waiting = False

    def pull(self, dt: float) -> bool:
        """Write the engine's results to the columns. Returns whether any world blew up."""
        blown = self._pull_bodies(self.tables.num_worlds, dt)
        if self.layout.joint_entities:
            self._pull_joints(self.tables.num_worlds, self.everywhere, self._measures, dt)
        return blown != 0

    def measure_joints(self, worlds: np.ndarray) -> None:
        self._pull_joints(len(worlds), worlds, True, 0.0)

    def mark(self, worlds: Any, slots: Any, marks: int) -> None:
        """Have the next push treat some slots as written."""
        self.layout.marks[worlds, slots] |= marks
        self.layout.edited[worlds] = True
        self._unpushed |= marks

    def describe(self, entity: int, world: int) -> str:
        return self.store.describe(entity) + (f" in world {world}" if self.store.fixed else "")

    def _read(self, worlds: np.ndarray) -> None:
        self._lent = False
        for watch in self.layout.watches:
            column = watch.column
            if column.lent or column.revision != watch.revision:
                writes = math.inf if column.lent else column.revision - watch.revision
                fields = column.named_fields if column.named - watch.named == writes else None
                rules, read = watch.readers.get(fields) or self._reader(watch, fields)
                all_placed = column.placed - watch.placed == writes and self.restarting is None
                written = np.flatnonzero(column.stamps > watch.revision) if all_placed else worlds
                marks = read(len(written), written)
                self._unpushed |= marks & ~faults.NOTED
                if marks & faults.NOTED:
                    raise self._bad_value(watch, rules)
                watch.revision, watch.named, watch.placed = column.revision, column.named, column.placed
                self._lent |= column.lent

    def _reader(self, watch: Watch, fields: frozenset[str] | None) -> tuple[list[int], Callable[..., int]]:
        """The numbers of the rules for some fields, or with None for all, and the job that applies them."""
        layout, data, reader = self.layout, watch.column.data, READERS[watch.column.schema.cls]
        rules = [index for index, name in enumerate(reader.names) if fields is None or name in fields]
        seen, marks = (layout.joint_seen, layout.joint_marks) if watch.of_joints else (layout.seen, layout.marks)
        words = seen.view(float).reshape(*seen.shape, seen.itemsize // 8)
        read = self.threads.bind(
            read_column, data.ctypes.data, data.shape[1] * data.itemsize, data.itemsize, watch.slots,
            reader.rules[rules], words, marks, layout.edited, self._found,
        )  # fmt: skip
        return watch.readers.setdefault(fields, (rules, read))

    def _first_fault(self) -> tuple[int, int, int]:
        """A fault, its world, and its slot, joint or row."""
        world = int(self._found[:, 0].nonzero()[0][0])
        fault, index = self._found[world].tolist()
        self._found.fill(0)
        return fault, world, index

    def _bad_value(self, watch: Watch, rules: list[int]) -> PhysicsError:
        self._writes = -1
        cls, (fault, world, row) = watch.column.schema.cls, self._first_fault()
        name, allowed = READERS[cls].names[rules[fault - 1]], READERS[cls].ranges[rules[fault - 1]]
        value = watch.column.fields[name][world, row]
        who = self.describe(watch.entities[row], world)
        return PhysicsError(f"{who}: {cls.__name__}.{name} is {value}; it must be {allowed.wording}")

    def _refusal(self) -> PhysicsError:
        dimension, layout, (fault, world, index) = self.dimension, self.layout, self._first_fault()
        entity = layout.joint_entities[index] if faults.is_of_a_joint(fault) else int(layout.entities[index])
        message = faults.message_of(fault, self._engine.name if self._engine else "").format(
            **{role: getattr(dimension, role).__name__ for role in ("transform", "body", "collider", "joint")},
            sizes="width, height" if dimension.planar else "size_x, size_y, size_z",
            mesh="polygon" if dimension.planar else "mesh",
        )
        return PhysicsError(f"{self.describe(entity, world)}: {message}")

    def _bind(self) -> None:
        t, layout, launch = self.tables, self.layout, self.threads.bind
        self._push_bodies = launch(
            push_bodies, layout.seen, layout.marks, layout.pending, layout.places, layout.traits, t.owners, t.next_part,
            t.motion, t.bodies, t.shapes, t.kinds, t.changes, t.world_changes, layout.edited, t.geometry.info,
            t.planar, self._features, self._found,
        )  # fmt: skip
        self._push_joints = launch(
            push_joints, layout.joint_seen, layout.joint_marks, layout.joint_places, t.joints, t.joint_states,
            t.joint_topology, layout.seen, layout.marks, layout.places, t.motion, t.bodies, t.kinds, t.changes,
            t.world_changes, layout.edited, t.planar, self._features, self._found,
        )  # fmt: skip
        self._release_pending = bind(release_pending, layout.pending, t.motion, t.kinds, t.planar)
        self._clear_marks = launch(clear_marks, layout.marks, layout.joint_marks, layout.edited)
        self._pull_bodies = launch(
            pull_bodies, layout.seen, layout.pending, layout.places, t.motion, t.kinds, t.changes, t.world_changes,
            self.blown, t.planar,
        )  # fmt: skip
        self._pull_joints = launch(
            pull_joints,
            layout.joint_seen,
            layout.joint_places,
            t.joints,
            t.joint_states,
            t.joint_topology,
            t.motion,
            t.planar,
        )

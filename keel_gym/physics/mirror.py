"""Keeping an engine's tables in step with a world's columns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keel_gym.compiled.jit import bind
from keel_gym.compiled.threads import Threads
from keel_gym.ecs import World
from keel_gym.engines.protocol import MOVED, NEW, RESHAPED, Tables
from keel_gym.errors import PhysicsError
from keel_gym.physics import faults
from keel_gym.physics.fields import READERS, RELINK, Dimension
from keel_gym.physics.layout import Layout, Watch
from keel_gym.physics.linkage import pull_joints, push_joints
from keel_gym.physics.meshes import meshes_of
from keel_gym.physics.transfer import clear_marks, pull_bodies, push_bodies, read_column, release_pending

_MANY_WORLDS = 256  # fewer are never worth a second thread


class Mirror:
    """The tables for one world's 2D or 3D bodies. Nothing reaches them unchecked, and a refused write waits."""

    def __init__(
        self,
        world: World,
        dimension: Dimension,
        gravity: tuple[float, float, float],
        has_meshes: bool,
        workers: int | None = 1,
    ):
        self.store, self.dimension, self._has_meshes = world.store, dimension, has_meshes
        self.threads = Threads(workers)
        self.meshes = meshes_of(world)
        self.tables = Tables(self.store.num_worlds, dimension.planar, gravity, self.meshes.geometry())
        self.layout = Layout(self.store, dimension, self.tables)
        self.everywhere = np.arange(self.store.num_worlds)
        self.blown = np.full(self.store.num_worlds, -1)  # by world: the slot that blew up in the last pull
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
            self._raise(*self._push_bodies(worlds, self.restarting is not None))
            if layout.joint_entities:
                self._raise(*self._push_joints(worlds, verbatim))
            self._clear_marks(worlds)
            self.reshapes += bool(self._unpushed & (RESHAPED | NEW))
            self.waiting |= bool(self._unpushed & MOVED) and self.restarting is None
            self._unpushed = 0
        self._writes = store.writes

    def release(self, dt: float) -> None:
        """Just before a step: set off the sweeps and impulses that wait for it."""
        if self.waiting:
            self._release_pending(dt)
            self.waiting = False

    def pull(self, dt: float) -> int:
        """Write the engine's results to the columns. Returns how many worlds blew up."""
        if len(self.everywhere) < _MANY_WORLDS:
            return self._pull(self.everywhere, dt)
        return sum(self._in_shares(self._pull, self.everywhere, "pull", dt))

    def _pull(self, worlds: np.ndarray, dt: float) -> int:
        blown = self._pull_bodies(worlds, dt)
        if self.layout.joint_entities:
            self.measure_joints(worlds, dt)
        return blown

    def _in_shares(self, loop: Callable[..., Any], worlds: np.ndarray, key: Any, *more: Any) -> list[Any]:
        return self.threads.run(lambda _, start, stop: loop(worlds[start:stop], *more), len(worlds), key)

    def mark(self, worlds: Any, slots: Any, marks: int) -> None:
        """Have the next push treat some slots as written."""
        self.layout.marks[worlds, slots] |= marks
        self.layout.edited[worlds] = True
        self._unpushed |= marks

    def describe(self, entity: int, world: int) -> str:
        return self.store.describe(entity) + (f" in world {world}" if self.store.fixed else "")

    def _read(self, worlds: np.ndarray) -> None:
        self._lent = False
        for watch, read in self._readers:
            column = watch.column
            if column.lent or column.revision != watch.revision:
                shares = [read(worlds)] if len(worlds) < _MANY_WORLDS else self._in_shares(read, worlds, column)
                for marks, *_ in shares:
                    self._unpushed |= marks
                for _, rule, world, row in shares:
                    if rule >= 0:
                        raise self._bad_value(watch, rule, world, row)
                watch.revision = column.revision
                self._lent |= column.lent

    def _bad_value(self, watch: Watch, rule: int, world: int, row: int) -> PhysicsError:
        self._writes = -1
        cls = watch.column.schema.cls
        name, allowed = READERS[cls].names[rule], READERS[cls].ranges[rule]
        value = watch.column.fields[name][world, row]
        who = self.describe(watch.entities[row], world)
        return PhysicsError(f"{who}: {cls.__name__}.{name} is {value}; it must be {allowed.wording}")

    def _raise(self, fault: int, world: int, index: int) -> None:
        if not fault:
            return
        dimension, layout = self.dimension, self.layout
        entity = layout.joint_entities[index] if fault >= faults.FIRST_JOINT_FAULT else int(layout.entities[index])
        message = faults.MESSAGES[fault].format(
            **{role: getattr(dimension, role).__name__ for role in ("transform", "body", "collider", "joint")},
            sizes="width, height" if dimension.planar else "size_x, size_y, size_z",
            mesh="polygon" if dimension.planar else "mesh",
        )
        raise PhysicsError(f"{self.describe(entity, world)}: {message}")

    def _bind(self) -> None:
        t, layout = self.tables, self.layout
        self._readers = []
        for watch in layout.watches:
            data = watch.column.data
            seen, marks = (layout.joint_seen, layout.joint_marks) if watch.of_joints else (layout.seen, layout.marks)
            words = seen.view(float).reshape(*seen.shape, seen.itemsize // 8)
            read = bind(
                read_column, data.ctypes.data, data.shape[1] * data.itemsize, data.itemsize, watch.slots,
                READERS[watch.column.schema.cls].rules, words, marks, layout.edited,
            )  # fmt: skip
            self._readers.append((watch, read))
        self._push_bodies = bind(
            push_bodies, layout.seen, layout.marks, layout.pending, layout.places, layout.traits, t.owners, t.next_part,
            t.motion, t.bodies, t.shapes, t.kinds, t.changes, t.world_changes, layout.edited, t.geometry.info,
            t.planar, self._has_meshes,
        )  # fmt: skip
        self._push_joints = bind(
            push_joints, layout.joint_seen, layout.joint_marks, layout.joint_places, t.joints, t.links, layout.seen,
            layout.marks, layout.places, t.motion, t.bodies, t.kinds, t.changes, t.world_changes, layout.edited,
            t.planar,
        )  # fmt: skip
        self._release_pending = bind(release_pending, layout.pending, t.motion, t.kinds, t.planar)
        self._clear_marks = bind(clear_marks, layout.marks, layout.joint_marks, layout.edited)
        self._pull_bodies = bind(
            pull_bodies, layout.seen, layout.pending, layout.places, t.motion, t.kinds, t.changes, t.world_changes,
            self.blown, t.planar,
        )  # fmt: skip
        self.measure_joints = bind(
            pull_joints, layout.joint_seen, layout.joint_places, t.joints, t.links, t.motion, t.planar
        )

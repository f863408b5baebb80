"""The tick: push what changed, step the engine, gather contacts, pull the state back."""

import math
import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from keel_gym.compiled.threads import Threads
from keel_gym.components import RobotLink
from keel_gym.ecs import World
from keel_gym.engines import engine_class
from keel_gym.engines.protocol import FRESH, KINEMATIC, NEW, STATIC, Engine, Feature, Unsupported
from keel_gym.engines.substeps import MAX_SUBSTEPS
from keel_gym.errors import BlowUpError, PhysicsError
from keel_gym.physics.checkpoint import Checkpoint
from keel_gym.physics.contacts import THIS_TICK, TOUCHED, ContactTable
from keel_gym.physics.model.schema import LIMIT, Dimension
from keel_gym.physics.model.soft import SoftModel
from keel_gym.physics.sync.columns import Sync


def _count(name: str, value: int | None, most: int) -> int | None:
    if value is not None and (isinstance(value, float | str) or not 1 <= operator.index(value) <= most):
        raise ValueError(f"{name} must be a whole number from 1 to {most}, or None to choose for itself, not {value!r}")
    return value


def _by_reporter(entries: np.ndarray, worlds: np.ndarray, impulse: str) -> tuple[np.ndarray, np.ndarray]:
    """One entry for each pair of entities: the hardest of their shapes', with the sum of all their impulses."""
    if (entries["shape_a"] == entries["slot_a"]).all() and (entries["shape_b"] == entries["slot_b"]).all():
        return entries, worlds
    order = np.lexsort((-entries["hardest"], entries["b"], entries["a"], worlds))
    keys = np.stack([worlds, entries["a"], entries["b"]])[:, order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0))
    merged = entries[order[starts]]
    merged[impulse] = np.add.reduceat(entries[impulse][order], starts)
    return merged, worlds[order[starts]]


class Simulation:
    """One engine advancing the bodies of one world, or of one batch of worlds."""

    def __init__(
        self, world: World, dimension: Dimension, gravity: Any, engine: str, workers: int | None, substeps: int | None
    ) -> None:
        cls = engine_class(engine, len(dimension.axes))
        pull = np.array(dimension.gravity[: len(dimension.axes)] if gravity is None else gravity, float)
        if pull.shape != (len(dimension.axes),) or not (np.abs(pull) <= LIMIT).all():
            raise PhysicsError(f"gravity must be {len(dimension.axes)} finite numbers, not {gravity}")
        x, y, z = np.pad(pull, (0, 3 - len(pull))).tolist()
        self.world, self._store, self.dimension = world, world.store, dimension
        self.substeps = _count("substeps", substeps, MAX_SUBSTEPS)
        self.threads = Threads(_count("workers", workers, 1024), world.store.num_worlds)
        self.sync = Sync(world, dimension, (x, y, z), cls, self.threads)
        self.tables, self.layout = self.sync.tables, self.sync.layout
        self.contacts = ContactTable(self.tables, self.threads)
        self.checkpoint = Checkpoint(self.sync)
        self.engine: Engine = cls(self.tables, self.threads)
        self.soft = SoftModel(world, self.sync, self.engine, default_gravity=gravity is None)
        self.connected = True
        self.continuing = False  # whether the next tick belongs to the same env step as the last
        self._checked = self._checked_layout = -1
        self._warned = world.store.fixed  # a batch refuses questions about such pairs instead
        self._stepped = 0.0

    def __reduce__(self) -> Any:
        raise TypeError("physics holds engine memory and cannot be copied or pickled; use get_state or Scene.save")

    def push(self) -> None:
        if self._store.writes == self.sync.pushed_at and self.sync.reshapes == self._checked:
            return
        self.soft.follow_layout()
        self.sync.push()
        if self.sync.reshapes != self._checked:
            self._check()
            self._checked = self.sync.reshapes

    def step(self, dt: float) -> None:
        if not self.connected:
            raise RuntimeError("this physics has been disconnected")
        if not 0.0 <= dt < math.inf:
            raise ValueError(f"dt must be a finite number of seconds, 0 or more, not {dt}")
        if self._stepped:
            self.pull()
        self.push()
        if dt > 0.0:
            dt = float(dt)
            if self.tables.soft:
                self.soft.push()
            if not self.checkpoint.sealed:
                self.checkpoint.save()
                self.contacts.duration = dt
            if self.sync.waiting:
                self.sync.release(dt)
            try:
                rows = self.engine.step(dt, self.substeps)
            except Unsupported as error:
                raise self._refusal(error) from None
            except BaseException:  # some worlds may have moved on: take all of them back
                self._go_back(self.sync.everywhere)
                raise
            self.contacts.record(rows, not self.continuing, self.layout.entities)
            self._stepped = dt

    def pull(self) -> None:
        if not self._stepped:
            return
        dt, self._stepped = self._stepped, 0.0
        blown = self.sync.finish(dt)
        if blown:
            self._go_back(blown[0])
        self.sync.refresh()
        if blown:
            worlds, slots = (each[~self.world.store.ignored[blown[0]]].tolist() for each in blown)
            if worlds:
                raise BlowUpError(
                    f"{self.sync.describe(self.layout.entities[slots[0]], worlds[0])} blew up: its speed passed 1e7, "
                    "its position 1e12, or one is no longer a number. That world keeps its state from before the step; "
                    "lower its forces and speeds, or use more substeps",
                    tuple(worlds),
                )

    def emit(self, whole_step: bool = False) -> None:
        """Offer the contacts as events, which are only built if someone reads them."""
        self.world.schedule.event_sources[self.dimension.event] = lambda: self._events(whole_step)

    def tick(self, world: World, dt: float) -> None:
        self.step(dt)
        if dt > 0.0:
            self.emit()
            self.pull()

    def close(self) -> None:
        self.connected = False
        self.engine.close()
        self.threads.close()

    def _events(self, whole_step: bool) -> Iterator[Any]:
        contacts, event = self.contacts, self.dimension.event
        flag, impulse = (TOUCHED, "impulse") if whole_step else (THIS_TICK, "tick_impulse")
        entries, worlds = contacts.of(self.sync.everywhere)
        chosen = entries["flags"] & flag != 0
        entries, worlds = _by_reporter(entries[chosen], worlds[chosen], impulse)
        vectors = entries["normal"][:, :2].T if self.dimension.planar else [*entries["point"].T, *entries["normal"].T]
        columns = [entries["a"], entries["b"], *vectors, entries[impulse], worlds]
        return map(event, *(column.tolist() for column in columns))

    def _check(self) -> None:
        """What depends on the engine or on several bodies, after anything was reshaped."""
        tables, store = self.tables, self.world.store
        if self._checked_layout != store.revision or not store.fixed:
            robots = self.world.query(RobotLink).entities() if Feature.MESHES not in self.engine.features else []
            if robots:
                raise PhysicsError(f'{store.describe(robots[0])} comes from a URDF, which needs engine="pybullet"')
            try:
                self.engine.check()
            except Unsupported as error:
                raise self._refusal(error) from None
        self._checked_layout = store.revision
        if not self._warned:
            kinematic, static = (np.count_nonzero(tables.kinds == kind) for kind in (KINEMATIC, STATIC))
            if kinematic > 1 or (kinematic and static):
                self._warned = True
                warnings.warn(
                    "KINEMATIC/KINEMATIC and KINEMATIC/STATIC pairs pass through each other and emit no collision "
                    "events; make one of a pair DYNAMIC if you need them",
                    UserWarning,
                    stacklevel=2,
                )

    def _refusal(self, error: Unsupported) -> PhysicsError:
        layout = self.layout
        entity = int(layout.entities[error.slot] if error.joint is None else layout.joint_entities[error.joint])
        who = self.world.store.describe(entity) if error.world is None else self.sync.describe(entity, error.world)
        return PhysicsError(f"{who}: {error}")

    # Going back

    def _go_back(self, worlds: np.ndarray) -> None:
        self.checkpoint.restore(worlds)
        self._forget(worlds)
        self.tables.world_changes[worlds] = FRESH

    def _forget(self, worlds: np.ndarray) -> None:
        for array in (self.layout.pending, *self.engine.data().values()):
            array[worlds] = np.zeros((), array.dtype)

    @contextmanager
    def replacing(self, worlds: np.ndarray) -> Iterator[None]:
        """Enter it once some worlds' columns have been replaced, and within it replace their Data."""
        sync = self.sync
        self._stepped, self.continuing = 0.0, False
        sync.note_moved_statics()
        sync.recompile(worlds)
        self._forget(worlds)
        yield
        sync.forget_writes(worlds)
        sync.waiting = sync.loaded = True
        self.tables.model_revision += 1
        self.tables.changes[worlds] &= NEW
        self.tables.world_changes[worlds] = FRESH

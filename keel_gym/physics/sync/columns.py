"""Keeping an engine's tables in step with a world's columns."""

from functools import partial

import numpy as np

from keel_gym.compiled.jit import bind
from keel_gym.compiled.tables import expanded, is_shared
from keel_gym.compiled.threads import Threads
from keel_gym.components import CenterOfMass, Inertia3D, Part
from keel_gym.ecs import Pooled, World
from keel_gym.engines.protocol import MOVED, NEW, RESHAPED, VELOCITY, Engine, Feature, Tables
from keel_gym.errors import PhysicsError
from keel_gym.physics.assets.meshes import meshes_of
from keel_gym.physics.model import faults
from keel_gym.physics.model.compile import (
    HAS_KINEMATIC,
    JOINTS,
    REVISED,
    SET_MOVING,
    Sources,
    compile_bodies,
    compile_joints,
)
from keel_gym.physics.model.layout import Layout
from keel_gym.physics.model.schema import (
    BODY_FIELDS,
    FRAME,
    JOINT_FIELDS,
    MOTOR,
    POSED,
    READERS,
    RELINK,
    TELEPORT,
    Data,
    Dimension,
    Marks,
    Model,
    Structure,
)
from keel_gym.physics.model.sizes import refuse_stray_sizes
from keel_gym.physics.sync.bodies import add_marks, clear_marks, finish_step, release_pending, settle_bodies
from keel_gym.physics.sync.joints import measure_joints, pose_joints
from keel_gym.physics.sync.ports import Port, location
from keel_gym.physics.sync.poses import read_poses

NONE = np.zeros(0, np.int64)
_FIRST = np.zeros(1, np.int64)


class Sync:
    """The tables for one world's 2D or 3D bodies. No engine steps them unchecked, and a refused write waits."""

    def __init__(
        self,
        world: World,
        dimension: Dimension,
        gravity: tuple[float, float, float],
        engine: type[Engine] | None,
        threads: Threads | None = None,
    ):
        self.store, self.dimension, self._engine = world.store, dimension, engine
        self.measures = not (engine and engine.writes_joint_states)
        self.threads = threads or Threads(None, self.store.num_worlds)
        self.meshes = meshes_of(world)
        self.tables = Tables(self.store.num_worlds, dimension.planar, gravity, self.meshes.geometry())
        self.layout = Layout(self.store, dimension, self.tables, partial(refuse_stray_sizes, world, dimension.collider))
        self.everywhere = np.arange(self.store.num_worlds)
        self.found = np.zeros((self.store.num_worlds, 2), np.int64)  # by world: a fault, and where
        self.ports: list[Port] = []
        self.reshapes = 0  # counts pushes that changed more than poses and velocities
        # While set, only these worlds may be written, and a write teleports even a kinematic body.
        self.restarting: np.ndarray | None = None
        self.waiting = False  # whether `layout.pending` may hold anything
        self.loaded = False  # whether any body may have a force
        self.moves_statics = False  # whether a static body may have been moved since the first push
        self._compared: list[Port] = []
        self.pushed_at = -1  # the store's count of writes, if nothing has been left to push since it was that
        self._store_revision = self._placement = -1
        self._lent = self._started = self._has_kinematic = False
        self._unpushed = NEW

    # The layout, and where things lie

    def follow_layout(self, force: bool = False) -> None:
        store = self.store
        if store.revision == self._store_revision and not force:
            return
        if store.num_worlds != self.tables.num_worlds:
            raise RuntimeError("the world was replicated after its physics was set up; call replicate() first")
        self._store_revision = -1
        for port in self.ports if force else ():
            if port.column.port:
                port.column.lend()
        if self.layout.update(force):
            self._unpushed, self.pushed_at = self._unpushed | NEW, -1
            self._open_ports()
        self._store_revision = store.revision

    def _open_ports(self) -> None:
        layout, self.ports = self.layout, []
        index_of = {entity: index for index, entity in enumerate(layout.joint_entities)}
        for archetype in layout.archetypes:
            entities, columns = archetype.entities, archetype.columns
            for cls in columns.keys() & {*self._body_components(), self.dimension.joint}:
                place_of = index_of if cls is self.dimension.joint else layout.slot_of
                slots = np.array([place_of.get(entity, -1) for entity in entities], np.int64)
                if slots.max() >= 0:
                    self.ports.append(Port(self, columns[cls], entities, slots, Part in columns))
        self.ports.sort(key=lambda port: (port.entities[0], port.column.schema.cls.__name__))
        self._compared = self.ports[:]
        self.store.placement += 1

    def _body_components(self) -> tuple[type, ...]:
        dimension = self.dimension
        return dimension.transform, dimension.body, dimension.collider, CenterOfMass, Inertia3D, Part, Pooled

    def own(self, name: str) -> np.ndarray:
        """One of the tables that worlds may share, ready to be written by world."""
        holder = self.layout if name in ("frames", "pending") else self.tables
        if is_shared(getattr(holder, name)) and self.store.fixed:
            setattr(holder, name, expanded(getattr(holder, name)))
            self.tables.revision += 1
            self.store.placement += 1
        return getattr(holder, name)

    def watch(self, port: Port) -> None:
        """From now on, compare a column that has been lent out."""
        self._compared.append(port)
        self._own_seen()
        port.renew(self.everywhere)
        port.choose_rows()
        self._lent = True
        if port.is_pose:
            self.note_moved_statics()

    def _own_seen(self) -> None:
        layout = self.layout
        for cls in {port.column.schema.cls for port in self._compared}:
            if is_shared(layout.known(cls)):
                layout.seen[cls] = expanded(layout.seen[cls])
                self.store.placement += 1

    # Writes

    def note(self, port: Port, marks: int) -> None:
        self._unpushed |= marks
        if marks & MOVED and port.is_pose:
            self.note_moved_statics()

    def note_moved_statics(self) -> None:
        self.store.placement += not self.moves_statics
        self.moves_statics = True

    def mark(self, worlds: np.ndarray, slots: np.ndarray, joints: np.ndarray, marks: tuple[int, int]) -> None:
        """Have the next push treat some slots and some joints as written, with a mark for each."""
        self._bound()
        self._add_marks(len(worlds), worlds, slots, joints, marks)
        self._unpushed, self.pushed_at = self._unpushed | marks[0] | marks[1], -1

    def posed(self, worlds: np.ndarray, slots: np.ndarray, joints: np.ndarray) -> None:
        """Call it after writing, in the Data itself, some joints' states and the motion of bodies that hang from none.

        Push before such a write. The next push poses all that hangs from them.
        """
        if not self.moves_statics and not self.layout.moving[slots].all():
            self.note_moved_statics()
        self.mark(worlds, slots, joints, (MOVED | VELOCITY | TELEPORT, POSED))
        for port in self._compared:
            port.refresh(worlds, port.all_rows if port.live else NONE)

    def push(self) -> None:
        """Check every write, and bring the Model and the Data in line with it."""
        store = self.store
        if store.writes == self.pushed_at:
            return
        self.pushed_at = -1
        self.follow_layout()
        if self.meshes.geometry() is not self.tables.geometry:
            self.tables.geometry = self.meshes.geometry()
            self.tables.revision += 1
            store.placement += 1
        if self._started or not store.fixed:
            self._push(self.everywhere if self.restarting is None else self.restarting)
        else:
            self._start()
        if not self._lent:
            self.pushed_at = store.writes

    def _start(self) -> None:
        """A batch's first push. While its worlds are alike, the first one stands for all."""
        tables, layout = self.tables, self.layout
        alike = all(port.column.shared for port in self.ports)
        self._started = not alike
        try:
            if not alike:
                for port in self.ports:
                    port.column.expand()
                self._own_seen()
            self._push(_FIRST if alike else self.everywhere)
        except BaseException:
            self._started = False
            raise
        finally:
            data = tables.motion, tables.joint_states, tables.changes, tables.world_changes
            for array in (*data, layout.marks, layout.joint_marks, layout.edited) if alike else ():
                array[1:] = array[:1].copy()
        self._started = True
        for port in self.ports if self._engine else ():
            if not port.column.lent and len(port.all_rows) == len(port.slots):
                port.column.port = port
        self._compared = [port for port in self.ports if port.column.port is None]
        layout.seen.clear()
        for port in self._compared[:]:
            self._compared.remove(port)
            port.column.lend()
            self.watch(port)
        self.store.placement += 1

    def _push(self, worlds: np.ndarray) -> None:
        self._compare(worlds)
        if self._unpushed & RELINK:
            self._unpushed &= ~RELINK
            try:
                self.follow_layout(force=True)
            except BaseException:
                self._unpushed |= RELINK
                raise
            self._compare(worlds)
        if not self._unpushed:
            return
        if self._unpushed & (RESHAPED | NEW | MOTOR):
            self.compile(worlds)
        self._bound()
        if self._settle_bodies(len(worlds), worlds, self.restarting is not None):
            raise self._refusal()
        if self.layout.joint_entities and self._pose_joints(len(worlds), worlds):
            raise self._refusal()
        self._clear_marks(len(worlds), worlds)
        for port in self._compared:
            if port.live and not port.column.shared:
                port.refresh(worlds, port.pushed)
        self.reshapes += bool(self._unpushed & (RESHAPED | NEW))
        self.waiting |= bool(self._unpushed & MOVED) and self.restarting is None and self._has_kinematic
        self._unpushed = 0

    def _compare(self, worlds: np.ndarray) -> None:
        self._lent = False
        for port in self._compared:
            column = port.column
            if column.lent or column.revision != port.revision:
                marks = port.compare(worlds)
                self._unpushed |= marks & ~faults.NOTED
                if marks & faults.NOTED:
                    raise self._bad_value(port)
                port.revision = column.revision
                self._lent |= column.lent

    def compile(self, worlds: np.ndarray) -> None:
        """Bring the Model in line with the marked rows of some worlds, expanding the tables that must differ."""
        for stage in range(2 if self.layout.joint_entities else 1):
            while True:
                self._bound()
                flags = (self._compile_joints if stage else self._compile_bodies)(len(worlds), (worlds, self._locked()))
                self.tables.model_revision += bool(flags & REVISED)
                self.store.placement += bool(flags & SET_MOVING)
                if flags & HAS_KINEMATIC:
                    self._has_kinematic = True
                    self.own("pending")
                if flags & faults.NOTED:
                    raise self._refusal()
                cramped = [name for bit, name in enumerate(Model._fields) if flags >> bit & 1]
                for name in cramped:
                    self.own(name)
                if not cramped:
                    break

    def _locked(self) -> int:
        """The flags of the tables that one world must not write."""
        if not (self._started and self.store.fixed):
            return 0
        locked = sum(is_shared(table) << bit for bit, table in enumerate(self.model))
        if is_shared(self.model.frames) and all(port.column.shared for port in self.ports if port.of_joints):
            locked &= ~JOINTS  # every world will write the same
        return locked

    def forget_writes(self, worlds: np.ndarray) -> None:
        """Some worlds' columns and Data were replaced together: nothing in them is new."""
        self._bound()
        self._clear_marks(len(worlds), worlds)
        for port in self._compared:
            port.renew(worlds)

    # Around an engine's step

    def release(self, dt: float) -> None:
        """Just before a step: set off the sweeps and impulses that wait for it."""
        self._bound()
        self._release_pending(dt)
        self.waiting, self.loaded = False, True

    def finish(self, dt: float) -> tuple[np.ndarray, np.ndarray] | None:
        """Just after it. Returns the worlds that blew up, if any did, and the slot to blame in each."""
        if self._placement != self.store.placement:
            self._bind()
        blown, self.loaded = self._finish_step(self.tables.num_worlds, dt, self.loaded), False
        if self.measures and self.layout.joint_entities:
            self.measure_joints(self.everywhere, dt)
        if not blown:
            return None
        worlds = self.found[:, 0].nonzero()[0].copy()
        slots = self.found[worlds, 1]
        self.found.fill(0)
        return worlds, slots

    def refresh(self) -> None:
        """Show a step's results in the columns that others hold."""
        for port in self._compared:
            if port.live:
                port.refresh(self.everywhere, port.ticked)

    def measure_joints(self, worlds: np.ndarray, dt: float) -> None:
        self._bound()
        self._measure_joints(len(worlds), worlds, dt)

    def pose_trees(self, worlds: np.ndarray) -> None:
        """Forward kinematics for every mechanism of some worlds, which must have no other marks."""
        self._bound()
        if self.layout.joint_entities:
            self._add_marks(len(worlds), worlds, NONE, np.arange(len(self.layout.joint_entities)), (0, POSED))
            self._pose_joints(len(worlds), worlds)
            self._clear_marks(len(worlds), worlds)

    def recompile(self, worlds: np.ndarray) -> None:
        """Compile some worlds' Model anew, after their columns were replaced. Their other marks are dropped."""
        self._bound()
        self._clear_marks(len(worlds), worlds)
        if not all(port.column.shared for port in self.ports):
            slots, joints = np.arange(len(self.layout.entities)), np.arange(len(self.layout.joint_entities))
            self._add_marks(len(worlds), worlds, slots, joints, (RESHAPED, RESHAPED))
            self.compile(worlds)
            self._clear_marks(len(worlds), worlds)

    def poses(self, slot: int, worlds: np.ndarray) -> np.ndarray:
        """A body's position and then its quaternion, in each of some worlds."""
        self._bound()
        out = np.empty((len(worlds), 7))
        self._read_poses(len(worlds), slot, worlds, out)
        return out

    # Errors

    def describe(self, entity: int, world: int) -> str:
        return self.store.describe(entity) + (f" in world {world}" if self.store.fixed else "")

    def _first_fault(self) -> tuple[int, int, int]:
        """A fault, its world, and its slot, joint or row."""
        world = int(self.found[:, 0].nonzero()[0][0])
        fault, index = self.found[world].tolist()
        self.found.fill(0)
        return fault, world, index

    def _bad_value(self, port: Port) -> PhysicsError:
        fault, world, row = self._first_fault()
        name, allowed = port.reader.names[fault - 1], port.reader.ranges[fault - 1]
        who, value = self.describe(port.entities[row], world), port.column.fields[name][world, row]
        return PhysicsError(f"{who}: {port.column.schema.cls.__name__}.{name} is {value}; it must be {allowed.wording}")

    def _refusal(self) -> PhysicsError:
        dimension, layout, (fault, world, index) = self.dimension, self.layout, self._first_fault()
        entity = layout.joint_entities[index] if faults.is_of_a_joint(fault) else int(layout.entities[index])
        message = faults.message_of(fault, self._engine.name if self._engine else "").format(
            **{role: getattr(dimension, role).__name__ for role in ("transform", "body", "collider", "joint")},
            sizes="width, height" if dimension.planar else "size_x, size_y, size_z",
            mesh="polygon" if dimension.planar else "mesh",
        )
        return PhysicsError(f"{self.describe(entity, world)}: {message}")

    # Binding the jobs to the arrays

    def _bound(self) -> None:
        if self._placement != self.store.placement:
            self._bind()

    def _moving_bodies(self) -> tuple[np.ndarray, np.ndarray]:
        """All of them, and those to visit after each step. In joint coordinates a tree's leaves speak for the rest."""
        moving, forest = np.flatnonzero(self.layout.moving), self.layout.forest
        inner = [] if self.measures or self.tables.planar else [*(forest.parent_of.keys() & forest.children_of.keys())]
        return moving, np.setdiff1d(moving, inner)

    def _sources(self, components: tuple[type, ...], count: int) -> Sources:
        places = np.zeros((count, len(components), 2), np.int64)
        for port in self.ports:
            if port.column.schema.cls in components:
                address, stride, size = location(port.column.data)
                own = places[:, components.index(port.column.schema.cls)]
                own[port.slots[port.all_rows], 0], own[port.slots[port.all_rows], 1] = (
                    address + port.all_rows * size,
                    stride,
                )
        rules = [READERS[cls].rules for cls in components]
        return Sources(places, np.concatenate(rules), np.cumsum([0, *map(len, rules)]))

    def _bind(self) -> None:
        t, layout, launch, scratch = self.tables, self.layout, self.threads.bind, self.threads.scratch
        slots, features = len(layout.entities), int(self._engine.features if self._engine else ~Feature(0))
        self.model = model = Model(t.bodies, t.shapes, t.kinds, layout.frames, t.joints)
        data = Data(t.motion, t.joint_states, layout.pending, t.changes, t.world_changes)
        structure = Structure(
            layout.traits, t.owners, t.next_part, t.joint_topology, t.geometry.info, t.planar, features
        )
        marks = Marks(layout.marks, layout.joint_marks, layout.edited, self.found)
        body_scratch = (
            scratch((slots,), BODY_FIELDS), scratch((1,), t.bodies.dtype), scratch((slots + 1,), t.shapes.dtype),
            scratch((1,), FRAME), layout.moving,
        )  # fmt: skip
        joint_scratch = scratch((1,), JOINT_FIELDS), scratch((1,), t.joints.dtype)
        body_sources = self._sources(self._body_components(), slots)
        joint_sources = self._sources((self.dimension.joint,), len(layout.joint_entities))
        self._compile_bodies = launch(compile_bodies, model, data, structure, body_sources, marks, body_scratch)
        self._compile_joints = launch(compile_joints, model, data, structure, joint_sources, marks, joint_scratch)
        self._settle_bodies = launch(settle_bodies, t.kinds, layout.traits, data, marks)
        self._pose_joints = launch(pose_joints, model, data, structure, marks, t.soft is None)
        self._measure_joints = launch(measure_joints, model, data, structure)
        self._add_marks, self._clear_marks = launch(add_marks, marks, self.store.dirty), launch(clear_marks, marks)
        self._release_pending = bind(release_pending, layout.pending, t.motion, t.kinds, t.planar)
        self._finish_step = launch(finish_step, t.kinds, data, self._moving_bodies(), self.found, t.planar)
        self._read_poses = launch(read_poses, t.motion, layout.frames)
        for port in self._compared:
            port.choose_rows()
        self._placement = self.store.placement

"""What users hold: controls, contact queries and the tick's stages, the same in 2D and 3D."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from keel_gym.compiled.threads import Threads
from keel_gym.ecs.world import Ref, Target, World
from keel_gym.engines import engine_names
from keel_gym.engines.protocol import DYNAMIC, STATIC
from keel_gym.errors import PhysicsError
from keel_gym.physics import contacts
from keel_gym.physics.model.schema import LIMIT, TELEPORT, Dimension
from keel_gym.physics.queries.cache import Queries
from keel_gym.physics.queries.limbs import Limb, Solution
from keel_gym.physics.robot import Robots
from keel_gym.physics.simulation import Simulation
from keel_gym.physics.sync.bodies import add_wrench
from keel_gym.physics.sync.columns import NONE

_WRENCH = np.eye(9)


def as_key(target: Any) -> Any:
    return target if target is None or isinstance(target, str | int | np.integer) else tuple(target)


class Physics:
    """The bridge between a world's columns and an engine.

    Every value may be one number, or an array over the selected worlds. `physics[selection]` picks worlds as
    `world[selection]` does.
    """

    dimension: ClassVar[Dimension]

    def __init__(
        self,
        world: World,
        gravity: Sequence[float] | None = None,
        engine: str | None = None,
        workers: int | None = None,
        substeps: int | None = None,
    ) -> None:
        count = len(self.dimension.axes)
        self.world = world
        self.engine = engine_names(count)[0] if engine is None else engine
        self.simulation = Simulation(world, self.dimension, gravity, self.engine, workers, substeps)
        self.queries = Queries(self.simulation)
        if not self.dimension.planar:
            world.schedule.find_robot = Robots(self.simulation).find

    def __getitem__(self, selection: Any) -> Self:
        return self.over(self.world[selection])

    def over(self, world: World) -> Self:
        """This bridge, seeing the worlds that `world` has selected."""
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__, world=world)
        return view

    # The tick's stages, in order. `world.tick` runs them all.

    def sync_to_physics(self, world: World | None = None) -> None:
        """Check what was written to the columns, and hand it to the engine."""
        self.simulation.push()

    def step(self, dt: float) -> None:
        """Simulate exactly `dt` seconds, gathering the contacts of every substep."""
        self.simulation.step(dt)

    def sync_from_physics(self, world: World | None = None) -> None:
        """Write the new poses and velocities to the columns."""
        self.simulation.pull()

    def _emit_collisions(self, world: World | None = None) -> None:
        """Make the last step's contacts readable as events."""
        self.simulation.emit()

    @property
    def connected(self) -> bool:
        """False once `disconnect` has been called."""
        return self.simulation.connected

    @property
    def client_id(self) -> int:
        """The first world's pybullet client, for debugging; -1 on other engines and once disconnected."""
        return self.simulation.engine.client_id

    def disconnect(self) -> None:
        """Free the engine, with its threads and processes. Controls then raise RuntimeError."""
        self.simulation.close()

    cleanup = disconnect

    # Gravity and orientation

    @property
    def gravity(self) -> np.ndarray:
        """A copy of each selected world's gravity; `set_gravity` changes it."""
        self.simulation.soft.follow_layout()
        return self._read(self.simulation.tables.gravity[:, : len(self.dimension.axes)])

    def set_gravity(self, *vector: Any) -> None:
        """Set the selected worlds' gravity: (x, y) or (x, y, z), in units of length a second squared."""
        self._expect(vector, self.dimension.axes, "set_gravity")
        self.simulation.soft.take_over_gravity()
        values, worlds = self._values(None, "gravity", vector), self.world.indices
        self.simulation.sync.own("gravity")[worlds, : len(vector)] = values
        self.world.store.dirty[worlds] = True
        self.simulation.tables.model_revision += 1

    def orientation(self, entity: Ref) -> np.ndarray:
        """A body's exact orientation, as a quaternion (x, y, z, w)."""
        self.simulation.push()
        return self._each(self.simulation.sync.poses(self.queries.slot(entity, body=True), self.world.indices)[:, 3:])

    def inertia(self, entity: Ref) -> np.ndarray:
        """A dynamic body's three principal moments; in 2D, its one moment."""
        self.simulation.push()
        moments = self.simulation.tables.bodies["inertia"][:, self.queries.slot(entity, body=True)]
        return self._read(moments[:, 2] if self.dimension.planar else moments)

    # Contacts. Each side is a body or one of its parts, or several of those, which adds an axis; b=None means anything.

    def touched(self, a: Target, b: Target | None = None) -> Any:
        """Whether they touched at any time in the last step."""
        return self.ask(self.world, a, b, contacts.ASK_TOUCHED)

    def touching(self, a: Target, b: Target | None = None) -> Any:
        """Whether they touched in the last step's final substep."""
        return self.ask(self.world, a, b, contacts.ASK_TOUCHING)

    def began(self, a: Target, b: Target | None = None) -> Any:
        """Whether they touched in the last step, and were not touching before it."""
        return self.ask(self.world, a, b, contacts.ASK_BEGAN)

    def ended(self, a: Target, b: Target | None = None) -> Any:
        """Whether they parted in the last step. A quick bounce both begins and ends."""
        return self.ask(self.world, a, b, contacts.ASK_ENDED)

    def impulse(self, a: Target, b: Target | None = None) -> Any:
        """The impulse along the normal between them, summed over the last step."""
        return self.ask(self.world, a, b, contacts.ASK_IMPULSE)

    def contact_force(self, a: Target, b: Target | None = None) -> Any:
        """The mean force that `a` received from `b` over the last step, friction included, along the world's axes."""
        impulse = self.ask(self.world, a, b, contacts.ASK_FORCE)
        return impulse[..., : len(self.dimension.axes)] / self.simulation.contacts.duration

    def ask(self, world: World, a: Any, b: Any, kind: int) -> Any:
        """What `touched` and its kin are built on: one kind of contact query, over the worlds that `world` selects."""
        if type(a) is not str or type(b) is not str:
            a, b = as_key(a), as_key(b)
        queries = self.queries
        question = queries.known.get((a, b, kind)) or queries.cached((a, b, kind), queries.question, a, b, kind)
        answer = question.answer(world.indices)
        return answer[0] if type(world.selection) is int else answer

    # Rays

    def lidar(self, entity: Ref, rays: Any, sees: Target | None = None, turning: bool = True) -> np.ndarray:
        """Cast `rays`, one vector each, from a body. Gives each one's nearest hit as a share of its length, or 1.

        Rays turn with the body and hit every solid shape but its own; `sees` names other targets, sensors too.
        """
        vectors = np.array(rays, float)
        if vectors.ndim != 2 or vectors.shape[1] != len(self.dimension.axes) or not np.isfinite(vectors).all():
            raise PhysicsError(f"rays must be rows of {len(self.dimension.axes)} finite numbers")
        self.simulation.push()
        sees = as_key(sees)
        key = "lidar", entity, vectors.tobytes(), sees, turning
        pad = (0, 0), (0, 3 - vectors.shape[1])
        scan = self.queries.cached(key, lambda: self.queries.scanner(entity, np.pad(vectors, pad), sees, turning))
        times = np.empty((self.world.num_worlds, len(vectors)))
        scan(len(times), self.world.indices, times)
        return times if self.world.shape else times[0]

    def _raycast(self, start: Any, end: Any, width: float, share: str) -> list[Any]:
        count = len(self.dimension.axes)
        self._expect(start, self.dimension.axes, "a ray's start")
        self._expect(end, self.dimension.axes, "a ray's end")
        ends = self._values(None, "a ray", (*start, *[0.0] * (3 - count), *end, *[0.0] * (3 - count)))
        if not 0 <= width <= LIMIT:
            raise PhysicsError(f"a ray's radius must be finite and 0 or more, not {width}")
        self.simulation.push()
        hits = [
            [
                {"entity_id": entity, "point": tuple(point[:count]), "normal": tuple(normal[:count]), share: time}
                for time, entity, point, normal in self.queries.ray_hits(world, row[:3], row[3:], float(width))
            ]
            for world, row in zip(self.world.indices.tolist(), ends)
        ]
        return hits if self.world.shape else hits[0]

    # Kinematics

    def limb(self, entity: Ref, at: Sequence[float] | None = None, joints: Target | None = None) -> Limb:
        """The chain of joints that `jacobian` and `inverse_kinematics` work on, given the same arguments."""
        self.simulation.push()
        point = (0.0,) * len(self.dimension.axes) if at is None else tuple(map(float, at))
        self._expect(point, self.dimension.axes, "at")
        key = "limb", entity, point, as_key(joints)
        return self.queries.cached(key, Limb, self.queries, *key[1:])

    def jacobian(self, entity: Ref, at: Sequence[float] | None = None, joints: Target | None = None) -> np.ndarray:
        """How a body moves for each joint's velocity: (worlds, 6, joints), linear rows first, along the world's axes.

        In 2D the rows are x, y and rotation. `at` is a point in the body's frame, by default its origin. `joints` are
        hinges and sliders between the body and its root, by default all of them from the root outwards.
        """
        limb, worlds = self.limb(entity, at, joints), self.world.indices
        rows = limb.solve(worlds, limb.coordinates(worlds))[1].transpose(0, 2, 1)
        return self._each(rows[:, [0, 1, 5]] if self.dimension.planar else rows)

    def inverse_kinematics(
        self,
        entity: Ref,
        position: Any,
        orientation: Any = None,
        *,
        at: Sequence[float] | None = None,
        joints: Target | None = None,
        tolerance: float = 1e-4,
        iterations: int = 100,
    ) -> Solution:
        """Joint positions, near the present ones and within their limits, that bring a body's point to `position`.

        `position` is one vector, or one for each world. So is `orientation`, if it matters: a quaternion (x, y, z, w),
        or in 2D an angle. `at` and `joints` are as for `jacobian`. Nothing moves; write the result to the joints or to
        their motors' targets. For a goal out of reach, `reached` is false and the joints come as near as they can.
        """
        limb, worlds, axes = self.limb(entity, at, joints), self.world.indices, self.dimension.axes
        parts = tuple(np.atleast_1d(position).T)
        self._expect(parts, axes, "position")
        goals = self._values(entity, "position", (*parts, 0.0)[:3])
        if orientation is not None:
            half = 0.5 * np.asarray(orientation)
            parts = (0.0, 0.0, np.sin(half), np.cos(half)) if self.dimension.planar else tuple(np.atleast_1d(half).T)
            self._expect(parts, "xyzw", "orientation")
            turned = self._values(entity, "orientation", parts)
            if not turned.any(axis=1).all():
                raise PhysicsError("orientation must be a quaternion (x, y, z, w) that is not all zeros")
            goals = np.hstack([goals, turned / np.linalg.norm(turned, axis=1, keepdims=True)])
        positions, _, ends = limb.solve(worlds, limb.coordinates(worlds), goals, max(operator.index(iterations), 0))
        results = positions, ends[:, 7], ends[:, 8], ends[:, 7:].max(axis=1) <= tolerance
        return Solution(limb.joints, *map(self._each, results))

    # Controls

    def pusher(self, entity: Ref, mix: np.ndarray, local: bool, at: Sequence[float] = (0, 0, 0)) -> Callable[..., None]:
        """A compiled `(count, worlds, values, first)` that adds force, torque and point `values[:, first:] @ mix`."""
        slot, sync = self.queries.slot(entity, body=True), self.simulation.sync
        thruster = slot, np.array(mix, float, order="C"), np.array(at, float), bool(local)
        # A selection may name a world twice, and two threads must not add to one body.
        threads = self.simulation.threads if self.world.selection is ... else Threads(1)
        bound: Any = None
        revision = -1

        def push(count: int, worlds: np.ndarray, values: np.ndarray, first: int) -> None:
            nonlocal bound, revision
            if revision != sync.tables.revision:
                tables = sync.tables.motion, sync.tables.kinds, sync.layout.frames
                bound, revision = threads.bind(add_wrench, tables, thruster), sync.tables.revision
            sync.loaded = True
            bound(count, worlds, values, first)

        return push

    def _push(self, entity: Ref, name: str, columns: tuple[int, ...], parts: tuple[Any, ...], local: bool) -> None:
        values = self._values(entity, name, parts)
        if not self._postponed(entity, self._push, name, columns, parts, local):
            self.simulation.push()
            mix = _WRENCH[list(columns), : 9 if max(columns) > 5 else 6]
            push = self.queries.cached(
                (entity, columns, local, self.world.selection is ...), self.pusher, entity, mix, local
            )
            push(len(values), self.world.indices, values, 0)

    def _apply_force(self, entity: Ref, force: tuple[Any, ...], at: Sequence[Any] | None, local: bool) -> None:
        columns = tuple(range(len(force)))
        if at is not None:
            self._expect(at, self.dimension.axes, "at")
            columns, force = (*columns, *range(6, 6 + len(force))), (*force, *at)
        self._push(entity, "force", columns, force, local)

    def _apply_impulse(self, entity: Ref, impulse: tuple[Any, ...]) -> None:
        values = self._values(entity, "impulse", impulse)
        if self._postponed(entity, self._apply_impulse, impulse):
            return
        simulation, worlds = self.simulation, self.world.indices
        simulation.push()
        slot = self.queries.slot(entity, body=True)
        values *= (simulation.tables.kinds[worlds, slot] == DYNAMIC)[:, None]
        if slot in simulation.layout.jointed:
            # Only the engine can share it between joined bodies, so it becomes a force for one tick.
            simulation.sync.own("pending")["impulse"][worlds, slot, : len(impulse)] += values
            simulation.sync.waiting = True
        else:
            mass = np.maximum(simulation.tables.bodies["mass"][worlds, slot, None], 1e-300)
            velocity = simulation.tables.motion["velocity"][worlds, slot, : len(impulse)] + values / mass
            self._write(entity, self.dimension.body, self.dimension.velocity, velocity)

    def _set_rate(self, entity: Ref, fields: tuple[str, ...], parts: tuple[Any, ...]) -> None:
        values = self._values(entity, "velocity", parts)
        if not self._postponed(entity, self._set_rate, fields, parts):
            self.queries.slot(entity, body=True)
            column, row = self.world.store.place_of(entity, self.dimension.body)
            static = column.fields["body_type"][self.world.selection, row] == STATIC
            if np.count_nonzero(static) and values[np.atleast_1d(static)].any():
                who = self.world.store.describe(self.world.store.resolve(entity))
                raise PhysicsError(f"{who}: a STATIC body cannot have a velocity; make its body_type KINEMATIC")
            self._write(entity, self.dimension.body, fields, values)

    def _teleport(self, entity: Ref, fields: tuple[str, ...], parts: tuple[Any, ...]) -> None:
        values = self._values(entity, "pose", parts)
        if not self._postponed(entity, self._teleport, fields, parts):
            slot = self.queries.slot(entity, body=True)
            self._write(entity, self.dimension.transform, fields, values)
            self.simulation.sync.mark(self.world.indices, np.array([slot]), NONE, (TELEPORT, 0))

    def _postponed(self, entity: Ref, control: Callable[..., None], *args: Any) -> bool:
        """A control on an entity that is spawned but not flushed waits for the flush."""
        store = self.world.store
        if not self.connected:
            raise RuntimeError("this physics has been disconnected")
        entity = store.resolve(entity)
        pending = store.is_pending(entity) and entity not in store.archetype_of
        if pending:
            store.commands.append(partial(control, entity, *args))
        return pending

    def _write(self, entity: Ref, cls: type, fields: tuple[str, ...], values: np.ndarray) -> None:
        self.world.set(entity, cls, **dict(zip(fields, values.T if self.world.shape else values[0].tolist())))

    def _read(self, table: np.ndarray) -> np.ndarray:
        return self._each(np.asarray(table[self.world.indices]))

    def _each(self, values: np.ndarray) -> np.ndarray:
        values.setflags(write=False)
        return values if self.world.shape else values[0]

    def _values(self, entity: Ref | None, name: str, parts: tuple[Any, ...]) -> np.ndarray:
        """One row of finite numbers for each selected world."""
        store, count = self.world.store, self.world.num_worlds
        values = np.empty((count, len(parts)))
        try:
            for column, part in enumerate(parts):
                if type(part) is not float and np.ndim(part) > 1:
                    raise ValueError
                values[:, column] = part
        except (TypeError, ValueError):
            problem = f": each part of {name} must be a number, or an array of shape ({count},), not {part!r}"
        else:
            if np.count_nonzero(np.abs(values) <= LIMIT) == values.size:
                return values
            row = (np.abs(values) <= LIMIT).all(axis=1).argmin()
            problem = f" in world {self.world.indices[row]}" if store.fixed else ""
            problem += f": {name} must be finite and within 1e12 of zero, not {tuple(values[row].tolist())}"
        raise PhysicsError(("physics" if entity is None else store.describe(store.resolve(entity))) + problem)

    @staticmethod
    def _expect(vector: Sequence[Any], axes: str, name: str) -> None:
        if len(vector) != len(axes):
            raise PhysicsError(f"{name} takes ({', '.join(axes)}), not {len(vector)} values")

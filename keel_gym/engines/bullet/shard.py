"""The worlds that one process steps."""

import gc
import operator
from collections import Counter
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from keel_gym.compiled.vectors import ZERO, Vec, add, add_scaled, cross, scale, sub
from keel_gym.engines.bullet import rows
from keel_gym.engines.bullet.client import IN_WORLD, Client, bullet
from keel_gym.engines.bullet.efforts import Effort, efforts_for
from keel_gym.engines.bullet.sweeps import sweeps_for
from keel_gym.engines.bullet.world import BulletWorld
from keel_gym.engines.protocol import FRESH, MOTION
from keel_gym.engines.trees import Forest

PER_WORLD = ("world_changes", "changes", "kinds", "motion", "bodies", "shapes", "joints", "joint_states", "gravity")
COMMON = ("base_gravity", "geometry", "joint_topology", "owners", "next_part")
WRITTEN = ("motion", "joint_states")

# After this much turnover a client's leak is worth the cost of moving its worlds to a new one.
_WORN_OUT = 2000
_NORMAL_FORCE = operator.itemgetter(9)
_push, _pose_of, _velocity_of = bullet.applyExternalForce, bullet.getBasePositionAndOrientation, bullet.getBaseVelocity


class Shard:
    """`first` is the index of its first world in the whole batch."""

    def __init__(self, first: int, count: int, per_client: int, gravity: tuple[float, float, float]) -> None:
        self.first, self._per_client, self._gravity = first, min(per_client, count), gravity
        self.clients = [Client(gravity, self._per_client)]
        self._worlds: list[BulletWorld | None] = [None] * count
        self._retiring: Client | None = None
        self._usual_gravity = np.tile(gravity, count).tobytes()
        self._quiet = bytes(count)
        self._unbuilt = True

    def bind(self, tables: Any) -> None:
        """`tables` has the attributes in PER_WORLD, cut to this shard, those in COMMON, and `tuning`."""
        self.tables, self.slots = tables, len(tables.owners)
        self.topology, self.owners, self.next_part = (
            tables.joint_topology[["kind", "parent", "child", "in_tree"]].tolist(),
            tables.owners.tolist(),
            tables.next_part.tolist(),
        )
        self.raw = SimpleNamespace(**{name: rows.raw(getattr(tables, name)) for name in ("world_changes", *WRITTEN)})
        self.forest, self.mimics = Forest(tables.joint_topology), tables.joint_topology["mimic"].tolist()

    def step(self, substep: float, substeps: int) -> bytes:
        """Returns the bytes of the contact rows."""
        self.substep = substep
        if self._unbuilt or self.raw.world_changes != self._quiet:
            self._sync()
        tilted = self.tables.gravity.tobytes() != self._usual_gravity
        contacts: list[Any] = []
        collecting = gc.isenabled()
        gc.disable()  # pybullet answers in floods of short-lived tuples, which the collector would scan for nothing
        try:
            for client in self.clients:
                self._step_client(client, substep, substeps, tilted, contacts)
        finally:
            if collecting:
                gc.enable()
        if not contacts:
            return b""
        contacts.sort()  # pybullet's own order depends on the other worlds of a client
        return b"".join([rows.pack_contact(*row) for row in contacts])

    def close(self) -> None:
        for client in self.clients:
            client.close()
        self.clients = []

    def _sync(self) -> None:
        if self._retiring is None:
            self._retiring = next(
                (client for client in self.clients if client.turnover - len(client.ends) > _WORN_OUT), None
            )
        for index, change in enumerate(self.raw.world_changes):
            world = self._worlds[index]
            if world is not None and change & FRESH and world.client is self._retiring:
                world.leave()
                if not world.client.worlds:
                    self.clients.remove(world.client)
                    world.client.close()
                    self._retiring = None
                world = None
            if world is None:
                world = self._worlds[index] = BulletWorld(self, index, self._vacancy())
                change |= FRESH
            if change:
                world.sync(change)
        self._unbuilt = False

    def _vacancy(self) -> Client:
        for client in reversed(self.clients):
            if client.free_bits and client is not self._retiring:
                return client
        self.clients.append(Client(self._gravity, self._per_client))
        return self.clients[-1]

    def _loads(self, client: Client, substep: float, tilted: bool) -> tuple[list[Any], list[Effort]]:
        """The forces on a client's bodies for this tick, and all else that is to be done before each substep."""
        motion, forces = self.raw.motion, []
        efforts: list[Effort] = []
        fall_x, fall_y, fall_z = scale(self._gravity, substep)
        for world in client.worlds:
            extra = sub(self.tables.gravity[world.index].tolist(), self._gravity) if tilted else ZERO
            for body, link, offset, coasting_mass in world.movers:
                x, y, z, vx, vy, vz, fx, fy, fz, tx, ty, tz = rows.read_course_and_load(motion, offset)
                if extra != ZERO:
                    mass = world.bodies[offset // MOTION.itemsize % self.slots].mass
                    fx, fy, fz = add_scaled((fx, fy, fz), extra, mass)
                if fx or fy or fz:
                    # Until it touches something, a plain body's path is known, which saves asking pybullet.
                    course = None
                    if coasting_mass:
                        kick = substep / coasting_mass
                        course = vx, vy, vz, fx * kick + fall_x, fy * kick + fall_y, fz * kick + fall_z
                    forces.append((body, link, (fx, fy, fz), (x, y, z), course))
                if tx or ty or tz:
                    efforts.append(partial(_apply_torque, body, link, (tx, ty, tz), client.id))
            if world.needs_care:
                efforts += efforts_for(world, substep)
        return forces, efforts

    def _step_client(self, client: Client, substep: float, substeps: int, tilted: bool, contacts: list[Any]) -> None:
        client.set_pace(substep, self.tables.tuning)
        cid, (forces, efforts) = client.id, self._loads(client, substep, tilted)
        sensing = [world for world in client.worlds if world.sensed_pairs]
        touched: set[int] = set()
        pairs: dict[Any, list[Any]] = {}  # each one's points, from every substep
        swept = {body: sweep for world in client.worlds if world.swept for body, sweep in sweeps_for(world, substep)}
        for number in range(substeps):
            for sweep in swept.values():
                sweep()
            # A force lasts one call, and acts at a point in world coordinates, which has to follow the body.
            travel, gain = number * substep, number * (number + 1) / 2 * substep
            for body, link, force, position, course in forces:
                if number and course and body not in touched:
                    (x, y, z), (vx, vy, vz, dx, dy, dz) = position, course
                    position = x + vx * travel + dx * gain, y + vy * travel + dy * gain, z + vz * travel + dz * gain
                elif number or body in swept:
                    position = _pose_of(body, cid)[0] if link < 0 else bullet.getLinkState(body, link, 0, 0, cid)[0]
                _push(body, link, force, position, IN_WORLD, cid)
            for effort in efforts:
                effort(number)
            bullet.stepSimulation(cid)
            # A point that has opened still shows its last force.
            points = [point for point in bullet.getContactPoints(-1, -1, -2, -2, cid) if point[8] <= 0.0]
            for point in points:
                pair = pairs.get(point[1:5])
                if pair is None:
                    pairs[point[1:5]] = [point]
                    touched.update(point[1:3])
                else:
                    pair.append(point)
            for world in sensing:
                _sense(world, number == substeps - 1, contacts)
        if pairs:
            lasting = Counter(point[1:5] for point in points)
            for key, pair in pairs.items():
                (index, b), (_, a) = client.ends[key[0], key[2]], client.ends[key[1], key[3]]
                contacts.append((self.first + index, a, b, key in lasting, *_sum_up(pair, lasting[key], substep)))
        self._write_motion(client)

    def _write_motion(self, client: Client) -> None:
        motion, cid, write = self.raw.motion, client.id, rows.write_motion
        for world in client.worlds:
            if self.topology:
                world.finish_joints()
            for body, link, offset, _ in world.movers:
                if link < 0:
                    (position, orientation), (velocity, angular_velocity) = _pose_of(body, cid), _velocity_of(body, cid)
                    write(motion, offset, *position, *orientation, *velocity, *angular_velocity)
            for body, links, offsets in world.chains:
                for offset, state in zip(offsets, bullet.getLinkStates(body, links, 1, 1, cid)):
                    write(motion, offset, *state[0], *state[1], *state[6], *state[7])


def _apply_torque(body: int, link: int, torque: Vec, client: int, number: int) -> None:
    bullet.applyExternalTorque(body, link, torque, IN_WORLD, client)


def _sum_up(points: list[Any], last: int, substep: float) -> tuple[float, ...]:
    """A contact row from `point` on, for pybullet's first body. The `last` points are those of the last substep."""
    hardest = max(points, key=_NORMAL_FORCE)
    normal = x = y = z = 0.0
    force = torque = ZERO
    for left, (_, _, _, _, _, _, at, (nx, ny, nz), _, n, u, (ux, uy, uz), v, (vx, vy, vz)) in enumerate(
        points, -len(points)
    ):
        own = n * nx + u * ux + v * vx, n * ny + u * uy + v * vy, n * nz + u * uz + v * vz
        normal, x, y, z = normal + n, x + own[0], y + own[1], z + own[2]
        if left >= -last:
            force, torque = add(force, own), add(torque, cross(sub(at, hardest[6]), own))
    return *hardest[6], *hardest[7], normal * substep, x * substep, y * substep, z * substep, *force, *torque


def _sense(world: BulletWorld, last: bool, contacts: list[Any]) -> None:
    """pybullet has no trigger volumes: ours collide with nothing, and we ask what they overlap."""
    for sensor, other in world.sensed_pairs:
        (a, link_a), (b, link_b) = world.ends_of_shape[sensor][0], world.ends_of_shape[other][0]
        for point in bullet.getClosestPoints(a, b, 0.0, link_a, link_b, physicsClientId=world.client.id)[:1]:
            contacts.append(
                (world.shard.first + world.index, other, sensor, last, *point[6], *point[7], 0.0, *ZERO * 3)
            )

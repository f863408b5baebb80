"""The worlds that one process steps."""

import gc
import struct
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from keel_gym.compiled.vectors import ZERO, Vec, add_scaled, scale, sub
from keel_gym.engines.bullet import rows
from keel_gym.engines.bullet.client import Client, bullet
from keel_gym.engines.bullet.efforts import IN_WORLD, Effort, efforts_for
from keel_gym.engines.bullet.world import BulletWorld
from keel_gym.engines.protocol import CONTACT, FRESH, MOTION

PER_WORLD = ("world_changes", "changes", "kinds", "motion", "bodies", "shapes", "joints", "joint_states", "gravity")
COMMON = ("revision", "base_gravity", "geometry", "joint_topology", "owners", "next_part")

# After this much turnover a client's leak is worth the cost of moving its worlds to a new one.
_WORN_OUT = 2000
_push, _pose_of, _velocity_of = bullet.applyExternalForce, bullet.getBasePositionAndOrientation, bullet.getBaseVelocity
_pack_contact = struct.Struct(f"=4i10d{CONTACT.itemsize - struct.calcsize('=4i10d')}x").pack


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
        """`tables` has the attributes in PER_WORLD, cut to this shard, and those in COMMON."""
        self.tables, self.slots = tables, len(tables.owners)
        self.topology, self.owners, self.next_part = (
            tables.joint_topology[["kind", "parent", "child", "in_tree"]].tolist(),
            tables.owners.tolist(),
            tables.next_part.tolist(),
        )
        self.raw = SimpleNamespace(**{name: rows.raw(getattr(tables, name)) for name in ("world_changes", "motion")})

    def step(self, substep: float, substeps: int) -> bytes:
        """Returns the bytes of the contact rows."""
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
        first = self.first
        return b"".join(
            [
                _pack_contact(row[0] + first, row[1], row[2], row[3] == substeps, *row[4:], *scale(row[7:10], row[10]))
                for row in contacts
            ]
        )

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
        client.set_substep(substep)
        cid, (forces, efforts) = client.id, self._loads(client, substep, tilted)
        sensing = [world for world in client.worlds if world.sensed_pairs]
        touched: set[int] = set()
        pairs: dict[Any, list[Any]] = {}  # each one's hardest point, summed force and last substep
        for number in range(substeps):
            # A force lasts one call, and acts at a point in world coordinates, which has to follow the body.
            travel, gain = number * substep, number * (number + 1) / 2 * substep
            for body, link, force, position, course in forces:
                if number and course and body not in touched:
                    (x, y, z), (vx, vy, vz, dx, dy, dz) = position, course
                    position = x + vx * travel + dx * gain, y + vy * travel + dy * gain, z + vz * travel + dz * gain
                elif number:
                    position = _pose_of(body, cid)[0] if link < 0 else bullet.getLinkState(body, link, 0, 0, cid)[0]
                _push(body, link, force, position, IN_WORLD, cid)
            for effort in efforts:
                effort(number)
            bullet.stepSimulation(cid)
            for point in bullet.getContactPoints(-1, -1, -2, -2, cid):
                if point[8] <= 0.0:  # a point that has opened still shows its last force
                    pair = pairs.get(point[1:5])
                    if pair is None:
                        pairs[point[1:5]] = [point, point[9], number]
                        touched.update(point[1:3])
                    else:
                        pair[1] += point[9]
                        pair[2] = number
                        if point[9] > pair[0][9]:
                            pair[0] = point
            for world in sensing:
                _sense(world, number + 1, contacts)
        for point, force, number in pairs.values():
            (index, a), (_, b) = client.ends[point[1], point[3]], client.ends[point[2], point[4]]
            contacts.append((index, b, a, number + 1, *point[6], *point[7], force * substep))
        self._write_motion(client)

    def _write_motion(self, client: Client) -> None:
        motion, cid, write = self.raw.motion, client.id, rows.write_state
        for world in client.worlds:
            for body, link, offset, _ in world.movers:
                if link < 0:
                    (position, orientation), (velocity, angular_velocity) = _pose_of(body, cid), _velocity_of(body, cid)
                    write(motion, offset, *position, *orientation, *velocity, *angular_velocity)
            for body, links, offsets in world.chains:
                for offset, state in zip(offsets, bullet.getLinkStates(body, links, 1, 1, cid)):
                    write(motion, offset, *state[0], *state[1], *state[6], *state[7])


def _apply_torque(body: int, link: int, torque: Vec, client: int, number: int) -> None:
    bullet.applyExternalTorque(body, link, torque, IN_WORLD, client)


def _sense(world: BulletWorld, substep_count: int, contacts: list[Any]) -> None:
    """pybullet has no trigger volumes: ours collide with nothing, and we ask what they overlap."""
    for sensor, other in world.sensed_pairs:
        (a, link_a), (b, link_b) = world.end_of_shape[sensor], world.end_of_shape[other]
        for point in bullet.getClosestPoints(a, b, 0.0, link_a, link_b, physicsClientId=world.client.id)[:1]:
            contacts.append((world.index, other, sensor, substep_count, *point[6], *point[7], 0.0))

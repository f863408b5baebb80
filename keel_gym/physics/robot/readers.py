"""A robot's quantities, each bound on first use to a function from worlds' indices to one row for each."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keel_gym import robot_components as r
from keel_gym.compiled.tables import Table
from keel_gym.compiled.vectors import unrotate
from keel_gym.engines.protocol import BALL
from keel_gym.errors import PhysicsError
from keel_gym.physics.model.soft import entities_with, first_world
from keel_gym.physics.robot import bodies, sensors
from keel_gym.physics.robot.coordinates import FREE, TERM, combine, read_coordinates, write_coordinates
from keel_gym.physics.robot.layout import RobotLayout
from keel_gym.physics.simulation import Simulation
from keel_gym.robot_components import SensorType

Reader = Callable[[np.ndarray], np.ndarray]
_BODY_FIELDS = ("xpos", "xquat", "subtree_com", "subtree_linvel", "cinert", "cvel")


class Readers(dict[Any, Any]):
    """By (method, *arguments). They hold the tables' addresses, so all are dropped when any table moves."""

    def __init__(self, simulation: Simulation, name: str) -> None:
        self.simulation, self.layout = simulation, RobotLayout(simulation, name)
        self._tables, self._frames, self._store = simulation.tables, simulation.layout.frames, simulation.world.store

    def __missing__(self, key: tuple[Any, ...]) -> Any:
        found = self[key] = getattr(self, key[0])(*key[1:])
        return found

    def _reader(self, width: int, job: Any, *fixed: Any, contacts: bool = False) -> Reader:
        run, table = self.simulation.threads.bind(job, *fixed), self.simulation.contacts

        def read(worlds: np.ndarray) -> np.ndarray:
            out = np.zeros((len(worlds), width))
            if contacts:
                run(len(worlds), table.entries, table.spans, worlds, out)
            else:
                run(len(worlds), worlds, out)
            return out

        return read

    def _state(self, mocap: bool) -> tuple[Any, ...]:
        layout, t = self.layout, self._tables
        return (
            layout.mocap if mocap else layout.coordinates,
            layout.frame,
            t.motion,
            self._frames,
            t.joints,
            t.joint_states,
        )

    def coordinates(self, rates: bool, mocap: bool = False) -> Reader:
        width = 7 * len(self.layout.mocap) if mocap else self.layout.nv if rates else self.layout.nq
        joints, *tables = self._state(mocap)
        scalar = ~np.isin(joints["kind"], (FREE, BALL))
        places = np.stack([joints["row"], joints["dof" if rates else "qpos"]], axis=1)[scalar].astype(np.uint64)
        return self._reader(width, read_coordinates, joints[~scalar], *tables, places, rates)

    def writer(self, mocap: bool) -> Callable[[np.ndarray, np.ndarray, np.ndarray], None]:
        state = self._state(mocap)
        free = state[0]["kind"] == FREE
        slots, rows = state[0]["slot"][free], state[0]["row"][~free]
        run = self.simulation.threads.bind(write_coordinates, *state)
        starts = [each["qpos"] + 3 * (each["kind"] == FREE) for each in state[0] if each["kind"] in (FREE, BALL)]
        quaternions = [slice(start, start + 4) for start in starts]

        def write(worlds: np.ndarray, qpos: np.ndarray, qvel: np.ndarray) -> None:
            if any(not np.square(qpos[:, each]).sum(axis=1).all() for each in quaternions):
                raise PhysicsError(f'robot "{self.layout.name}": a quaternion is zero; (1, 0, 0, 0) is no rotation')
            run(len(worlds), worlds, qpos, qvel)
            self.simulation.sync.posed(worlds, slots, rows)

        return write

    def bodies(self, name: str, count: int = 0) -> Reader:
        """For all of them, or the first `count`."""
        layout, t = self.layout, self._tables
        if name == "cfrc_ext":
            index_of = np.array([layout.index_of.get(owner, 0) for owner in t.owners.tolist()], np.int64)
            fixed = t.motion, t.bodies, index_of * layout.bodies["dynamic"][index_of]
            job, width = bodies.read_contact_wrenches, 6
        else:
            field = _BODY_FIELDS.index(name)
            job, width, fixed = bodies.read_bodies, bodies.WIDTHS[field], (t.motion, self._frames, t.bodies, field)  # type: ignore[assignment]
        count = count or len(layout.bodies)
        read = self._reader(count * width, job, layout.bodies, layout.frame, *fixed, contacts=name == "cfrc_ext")
        return lambda worlds: read(worlds).reshape(len(worlds), count, width)

    def place_of(self, cls: type, entities: list[int]) -> tuple[Any, np.ndarray]:
        """The one column that holds all the actuators, and their rows."""
        places = [self._store.place_of(entity, cls) for entity in entities]
        return places[0][0], np.array([row for _, row in places])

    def actuators(self, cls: type, field: str) -> Reader:
        if not self.layout.actuators:
            return lambda worlds: np.zeros((len(worlds), 0))
        column, rows = self.place_of(cls, self.layout.actuators)
        view = column.fields[field][:, rows[0] : rows[-1] + 1] if (np.diff(rows) == 1).all() else None
        return lambda worlds: column.fields[field][worlds[:, None], rows] if view is None else view[worlds]

    def controller(self) -> Callable[[np.ndarray, np.ndarray], None]:
        column, rows = self.place_of(r.ActuatorState, self.layout.actuators)
        return lambda worlds, values: column.write(worlds, rows[None], {"control": values})

    def _product(self, terms: list[tuple[int, int, float]], width: int, source: Reader) -> Reader:
        run = self.simulation.threads.bind(combine, np.array(terms, TERM))

        def read(worlds: np.ndarray) -> np.ndarray:
            out = np.empty((len(worlds), width))
            run(len(worlds), np.ascontiguousarray(source(worlds)), out)
            return out

        return read

    def lengths(self, rates: bool, of_actuators: bool) -> Reader:
        """Of the tendons or the actuators, or their rates."""
        entities = self.layout.actuators if of_actuators else self.layout.tendons
        terms = [
            (joint["dof" if rates else "qpos"], index, share) for index, joint, share in self.layout.terms(entities)
        ]
        read, gears = (
            self._product(terms, len(entities), self["coordinates", rates]),
            self["actuators", r.Actuator, "gear"],
        )
        return (lambda worlds: read(worlds) * gears(worlds)) if of_actuators else read

    def qfrc_actuator(self) -> Reader:
        """A URDF's joints have motors in place of actuators."""
        layout, t = self.layout, self._tables
        forces, gears = self["actuators", r.ActuatorState, "force"], self["actuators", r.Actuator, "gear"]
        terms = [(index, joint["dof"], share) for index, joint, share in layout.terms(layout.actuators)]
        summed = self._product(terms, layout.nv, lambda worlds: forces(worlds) * gears(worlds))
        scalars = layout.coordinates[~np.isin(layout.coordinates["kind"], (FREE, BALL))]
        rows, dofs = scalars["row"], scalars["dof"]
        bounds = t.soft.joints["actuator_range"] if t.soft else np.zeros((1, 0, 2))

        def read(worlds: np.ndarray) -> np.ndarray:
            out = summed(worlds)
            if not layout.actuators:
                out[:, dofs] = t.joint_states["effort"][worlds[:, None], rows]
                return out
            ranges = bounds[worlds[:, None], rows] if bounds.strides[0] else bounds[0, rows]
            if np.isfinite(ranges).any():
                out[:, dofs] = np.clip(out[:, dofs], ranges[..., 0], ranges[..., 1])
            return out

        return read

    def _site(self, entity: int) -> tuple[np.ndarray, int]:
        """A site's fields by world, and its body's slot."""
        column, row = self._store.place_of(entity, r.Site)
        body = int(column.data[0, row]["body"])
        if body not in self.simulation.layout.slot_of:
            raise PhysicsError(f"{self._store.describe(entity)}: Site.body is {body}, which is no physics body")
        return column.data[:, row].view(Table), self.simulation.layout.slot_of[body]

    def frame(self, kind: int, site: int, reference: int = 0) -> Reader:
        own = self._site(site)
        fixed = int(kind), self.layout.frame, self._tables.motion, self._frames, *own
        other = self._site(reference) if reference else (own[0], -1)
        return self._reader(4 if kind == SensorType.FRAMEQUAT else 3, sensors.read_frame, *fixed, *other)

    def site(self, name: str) -> list[Reader]:
        site = self.layout.find(r.Site, "site", name)
        return [self.frame(kind, site) for kind in range(SensorType.FRAMEPOS, SensorType.FRAMEZAXIS + 1)]

    def keyframe(self, name: str) -> dict[str, np.ndarray]:
        layout, world, entity = self.layout, self.simulation.world, self.layout.find(r.Keyframe, "key", name)
        shapes = layout.nq, layout.nv, len(layout.actuators), (len(layout.mocap), 3), (len(layout.mocap), 4)
        arrays = [np.zeros(shape) for shape in shapes]
        for each in (first_world(world, each, r.KeyValue) for each in entities_with(world, r.KeyValue)):
            if each.keyframe == entity:
                arrays[each.field].flat[each.index] = each.value
        for array in arrays:
            array.setflags(write=False)
        return {field.name.lower(): array for field, array in zip(r.KeyField, arrays)}

    def _subtree(self, body: int) -> np.ndarray:
        """Which slots are the body in a slot, those that hang from it, and their parts."""
        table, index = self.layout.bodies, self.layout.index_of[body]
        return np.isin(self._tables.owners, table["slot"][index : table["end"][index]])

    def _felt(self, kind: int, site: int) -> Reader:
        t, (sites, slot) = self._tables, self._site(site)
        carried = self._subtree(slot) * np.where(t.owners == np.arange(len(t.owners)), sensors.CARRIED_BODY, 1)
        accelerations = self.simulation.engine.data()["acceleration"].view(Table)
        fixed = int(kind), self.layout.frame, t.motion, self._frames, sites, slot, t.bodies, t.gravity, carried
        return self._reader(3, sensors.read_acceleration, *fixed, accelerations, contacts=True)

    def _side(self, entity: int, subtree: bool) -> np.ndarray:
        owners, slot = self._tables.owners, self.simulation.layout.slot_of.get(entity)
        if slot is None:
            return np.full(len(owners), not entity)
        return self._subtree(slot) if subtree else (owners == slot) | (np.arange(len(owners)) == slot)

    def sensor(self, name: str) -> Reader:
        entity = self.layout.find(r.RobotSensor, "sensor", name)
        sensor = first_world(self.simulation.world, entity, r.RobotSensor)
        if sensor.sensor_type == SensorType.UNSUPPORTED:
            kinds = ", ".join(kind.name.lower() for kind in list(SensorType)[1:])
            raise PhysicsError(
                f'robot "{self.layout.name}": keel_gym does not simulate <sensor> "{name}". It has {kinds}; each '
                "without delay or interval; a contact sensor needs num=1, no site, and as data only found and either "
                'normal, or force with reduce="netforce"'
            )
        read = self._sensor(entity, sensor)
        if sensor.cutoff == np.inf or SensorType.FRAMEQUAT <= sensor.sensor_type <= SensorType.FRAMEZAXIS:
            return read
        return lambda worlds: np.clip(read(worlds), -sensor.cutoff, sensor.cutoff)

    def _sensor(self, entity: int, sensor: r.RobotSensor) -> Reader:
        layout, kind, target = self.layout, SensorType(sensor.sensor_type), sensor.target
        if kind in r.ACCELERATION_SENSORS:
            return self._felt(kind, target)
        if kind <= SensorType.GYRO:
            return self.frame(kind, target, sensor.reference)
        if kind == SensorType.CONTACT:
            sides = self._side(target, sensor.target_subtree), self._side(sensor.reference, sensor.reference_subtree)
            read = self._reader(7, sensors.read_contacts, layout.frame, *sides, contacts=True)
            chosen = np.repeat([sensor.reads_found, sensor.reads_force, sensor.reads_normal], [1, 3, 3])
            return lambda worlds: read(worlds).compress(chosen, axis=1)
        if kind == SensorType.MAGNETOMETER:
            field, turn = (
                first_world(self.simulation.world, entity, r.MagneticField),
                self.frame(SensorType.FRAMEQUAT, target),
            )
            return lambda worlds: np.stack(unrotate(np.roll(turn(worlds), -1, 1).T, (field.x, field.y, field.z)), 1)  # type: ignore[arg-type]
        rates = kind.name.endswith("VEL")
        if kind.name.startswith("SUBTREE"):
            whole, index = self["bodies", "subtree_linvel" if rates else "subtree_com"], layout.links.index(target)
            return lambda worlds: whole(worlds)[:, index]
        if kind.name.startswith("JOINT"):
            whole = self["qfrc_actuator",] if kind == SensorType.JOINTACTFRC else self["coordinates", rates]
            index = layout.coordinates[layout.joints[target]]["qpos" if kind == SensorType.JOINTPOS else "dof"]
        elif kind.name.startswith("TENDON"):
            whole, index = self["lengths", rates, False], layout.tendons.index(target)
        else:
            forces = kind == SensorType.ACTUATORFRC
            whole = self["actuators", r.ActuatorState, "force"] if forces else self["lengths", rates, True]
            index = layout.actuators.index(target)
        return lambda worlds: whole(worlds)[:, index : index + 1]

"""What `world.robot(name)` gives."""

from typing import Any, NamedTuple

import numpy as np

from keel_gym import robot_components as r
from keel_gym.ecs import World
from keel_gym.errors import PhysicsError
from keel_gym.physics.model.schema import LIMIT
from keel_gym.physics.robot.readers import Readers
from keel_gym.physics.simulation import Simulation


class SitePose(NamedTuple):
    xpos: np.ndarray  # (worlds, 3)
    xquat: np.ndarray  # (worlds, 4), as w, x, y, z
    xmat: np.ndarray  # (worlds, 3, 3), whose columns are the site's axes


class Keyframe(dict[str, np.ndarray]):
    """`qpos`, `qvel`, `ctrl`, `mocap_pos` and `mocap_quat`, by key or as attributes: `robot.set(**keyframe)`."""

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in self:
            raise AttributeError(f'a keyframe has {", ".join(self)}, and no "{name}"')
        return self[name]


class Robots:
    """A simulation's robots, by name."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation, self._store, self._tables = simulation, simulation.world.store, simulation.tables
        self._known: dict[str, Readers] = {}
        self._revisions = -1, -1, -1

    def find(self, world: World, name: str) -> "Robot":
        if name not in self._known:
            self.readers(name)
        return Robot(self, name, world)

    def readers(self, name: str) -> Readers:
        """Those of a robot, with the tables brought up to date."""
        self.simulation.push()
        revisions = self._tables.revision, self._store.revision, self._store.placement
        if revisions != self._revisions:
            self._known, self._revisions = {}, revisions
        if name not in self._known:
            self._known[name] = Readers(self.simulation, name)
        return self._known[name]


def _quantity(doc: str, *key: Any) -> Any:
    return property(lambda robot: robot._read(key), doc=doc)


class Robot:
    """A URDF or MJCF model in MuJoCo's layout, along the file's own axes, where Z is up and quaternions start with w.

    Each array is a read-only copy, computed when it is asked for, whose first axis is the selected worlds; a world
    without that axis drops it. Body 0 is the world. Poses and velocities are those of this moment. Forces, contacts
    and accelerations are those of the last substep, and zero until the first.
    """

    __slots__ = ("_robots", "name", "_world")

    def __init__(self, robots: Robots, name: str, world: World) -> None:
        self._robots, self.name, self._world = robots, name, world

    qpos = _quantity("Joint positions: (worlds, nq).", "coordinates", False)
    qvel = _quantity("Joint velocities: (worlds, nv).", "coordinates", True)
    ctrl = _quantity("The controls as they were set, before any clamping.", "actuators", r.ActuatorState, "control")
    actuator_force = _quantity("(worlds, nu), before the gears.", "actuators", r.ActuatorState, "force")
    qfrc_actuator = _quantity("The actuators' effort in each DoF; for a URDF, the motors'.", "qfrc_actuator")
    ten_length = _quantity("The fixed tendons' lengths.", "lengths", False, False)
    ten_velocity = _quantity("The rates of those lengths.", "lengths", True, False)
    xpos = _quantity("Each body's origin: (worlds, nbody, 3).", "bodies", "xpos")
    xquat = _quantity("Each body's orientation: (worlds, nbody, 4).", "bodies", "xquat")
    subtree_com = _quantity("The centre of mass of each body and all that hangs from it.", "bodies", "subtree_com")
    cinert = _quantity("Inertia about its tree's centre of mass: (worlds, nbody, 10); 0 if static.", "bodies", "cinert")
    cvel = _quantity("Angular and linear velocity at its tree's centre of mass: (worlds, nbody, 6).", "bodies", "cvel")
    cfrc_ext = _quantity("The contacts' torque and force at that point: (worlds, nbody, 6).", "bodies", "cfrc_ext")

    @property
    def mocap_pos(self) -> np.ndarray:
        """Each mocap body's position: (worlds, nmocap, 3)."""
        return self._finish(self._mocap()[..., :3])

    @property
    def mocap_quat(self) -> np.ndarray:
        """Each mocap body's orientation: (worlds, nmocap, 4)."""
        return self._finish(self._mocap()[..., 3:])

    @property
    def com(self) -> np.ndarray:
        """The centre of mass of all its moving bodies: (worlds, 3). It is `subtree_com[:, 0]`, for less work."""
        return self._finish(self._robots.readers(self.name)["bodies", "subtree_com", 1](self._world.indices)[:, 0])

    @property
    def nq(self) -> int:
        """The length of `qpos`: 1 for a hinge or a slider, 4 for a ball joint and 7 for a free one."""
        return self._robots.readers(self.name).layout.nq

    @property
    def nv(self) -> int:
        """The length of `qvel`: 1 for a hinge or a slider, 3 for a ball joint and 6 for a free one."""
        return self._robots.readers(self.name).layout.nv

    @property
    def joint_names(self) -> list[str]:
        """In the order of `qpos`. An element that the file does not name is "", and a URDF's free base has none."""
        layout = self._robots.readers(self.name).layout
        return layout.names(layout.joints, "joint")

    @property
    def actuator_names(self) -> list[str]:
        """In the order of `ctrl`. A URDF has none."""
        layout = self._robots.readers(self.name).layout
        return layout.names(layout.actuators, "actuator")

    @property
    def actuators(self) -> list[int]:
        """Their entities, in the order of `ctrl`, whose `Actuator` components hold the gains and ranges."""
        return list(self._robots.readers(self.name).layout.actuators)

    @property
    def body_names(self) -> list[str]:
        """In the order of `xpos` and the other arrays by body, starting with the world."""
        layout = self._robots.readers(self.name).layout
        return layout.names(layout.links, "body")

    def sensor(self, name: str) -> np.ndarray:
        """One of the file's sensors: (worlds, its size). Raises `PhysicsError` for a kind that we do not simulate."""
        return self._read(("sensor", name))

    def site(self, name: str) -> SitePose:
        """The pose of one of the file's sites: `xpos` (worlds, 3), `xquat` (worlds, 4) and `xmat` (worlds, 3, 3)."""
        readers = self._robots.readers(self.name)["site", name]
        position, quaternion, *axes = (read(self._world.indices) for read in readers)
        return SitePose(*map(self._finish, (position, quaternion, np.stack(axes, axis=2))))

    def keyframe(self, name: str) -> Keyframe:
        """One of the file's keyframes, without a world axis."""
        return Keyframe(self._robots.readers(self.name)["keyframe", name])

    def set(
        self, *, qpos: Any = None, qvel: Any = None, ctrl: Any = None, mocap_pos: Any = None, mocap_quat: Any = None
    ) -> None:
        """Write any of these in the selected worlds, each with a row for every world or one for all.

        Quaternions are normalised. A wrong shape, or a number that is not finite, raises `PhysicsError`.
        """
        readers, worlds = self._robots.readers(self.name), self._world.indices
        layout = readers.layout
        qpos, qvel = self._checked("qpos", qpos, layout.nq), self._checked("qvel", qvel, layout.nv)
        ctrl = self._checked("ctrl", ctrl, len(layout.actuators))
        mocap_pos = self._checked("mocap_pos", mocap_pos, len(layout.mocap), 3)
        mocap_quat = self._checked("mocap_quat", mocap_quat, len(layout.mocap), 4)
        if qpos is not None or qvel is not None:
            qpos = readers["coordinates", False](worlds) if qpos is None else qpos
            readers["writer", False](worlds, qpos, readers["coordinates", True](worlds) if qvel is None else qvel)
        if len(layout.mocap) and (mocap_pos is not None or mocap_quat is not None):
            poses = self._mocap()
            for part, values in ((poses[..., :3], mocap_pos), (poses[..., 3:], mocap_quat)):
                part[...] = part if values is None else values
            poses = poses.reshape(len(worlds), 7 * len(layout.mocap))
            self._robots.readers(self.name)["writer", True](worlds, poses, np.zeros_like(poses))
        if ctrl is not None and layout.actuators:
            readers["controller",](worlds, ctrl)

    def _checked(self, what: str, given: Any, *shape: int) -> Any:
        if given is None:
            return None
        values = np.empty((len(self._world.indices), *shape))
        try:
            array = np.asarray(given, float)
            if shape[0] == 1 and len(shape) == 2 and 0 < array.ndim < 3:  # one mocap body needs no axis of its own
                array = array[..., None, :]
            if array.ndim and array.shape[-len(shape) :] != shape:
                raise ValueError
            values[...] = array
        except (TypeError, ValueError):
            hint = "; drive a URDF's joints by their motors" if what == "ctrl" and not shape[0] else ""
            found = f"shape {given.shape}" if isinstance(given, np.ndarray) else repr(given)[:80]
            problem = f"must be numbers of shape {values.shape} or {shape}, not {found}{hint}"
        else:
            if np.abs(values).max(initial=0.0) <= LIMIT:
                return values
            row = np.argwhere(~(np.abs(values) <= LIMIT))[0, 0]
            problem = f"must be finite and within 1e12 of zero, but in world {self._world.indices[row]} it is not"
        raise PhysicsError(f'robot "{self.name}": {what} {problem}')

    def _mocap(self) -> np.ndarray:
        poses = self._robots.readers(self.name)["coordinates", False, True](self._world.indices)
        return poses.reshape(len(poses), poses.shape[1] // 7, 7)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        return self._finish(self._robots.readers(self.name)[key](self._world.indices))

    def _finish(self, values: np.ndarray) -> np.ndarray:
        values.setflags(write=False)
        return values[0] if type(self._world.selection) is int else values

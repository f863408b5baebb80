"""The 2D and 3D faces of the bridge, and setting one up."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from keel_gym.ecs import Phase
from keel_gym.ecs.world import Ref, Target, World
from keel_gym.errors import PhysicsError
from keel_gym.physics.api import Physics, as_key
from keel_gym.physics.model.schema import PLANE, SPACE

P = TypeVar("P", bound=Physics)


class Physics2D(Physics):
    """Controls and queries for 2D bodies, from `setup_physics_2d` or a task's `world.physics`.

    Each value is a number or an array of shape (worlds,); one that is not finite raises `PhysicsError`.
    """

    dimension = PLANE

    def set_position(self, entity: Ref, x: Any, y: Any) -> None:
        """Teleport a body. A kinematic one sweeps nothing aside, as it would if its transform were written."""
        self._teleport(entity, ("x", "y"), (x, y))

    def set_rotation(self, entity: Ref, rotation: Any) -> None:
        """Turn a body at once to an angle, in radians."""
        self._teleport(entity, PLANE.rotation, (rotation,))

    def set_velocity(self, entity: Ref, vx: Any, vy: Any) -> None:
        """Set the velocity of a body's centre of mass. Moving a STATIC one raises `PhysicsError`."""
        self._set_rate(entity, PLANE.velocity, (vx, vy))

    def set_angular_velocity(self, entity: Ref, angular_velocity: Any) -> None:
        """Set a body's spin, in radians a second. Spinning a STATIC one raises `PhysicsError`."""
        self._set_rate(entity, PLANE.angular_velocity, (angular_velocity,))

    def apply_impulse(self, entity: Ref, ix: Any, iy: Any) -> None:
        """Change a dynamic body's momentum, at its centre of mass."""
        self._apply_impulse(entity, (ix, iy))

    def apply_force(self, entity: Ref, fx: Any, fy: Any, at: Sequence[Any] | None = None, local: bool = False) -> None:
        """Push for the whole next tick, at the centre of mass or at a point. `local` uses the body's frame for both."""
        self._apply_force(entity, (fx, fy), at, local)

    def apply_torque(self, entity: Ref, torque: Any) -> None:
        """Exert a torque for the whole next tick; a positive one turns X towards Y."""
        self._push(entity, "torque", (5,), (torque,), False)

    def raycast_2d(self, start: Sequence[Any], end: Sequence[Any], radius: float = 0.0) -> list[Any]:
        """Every solid body on the way, nearest first, as dicts of entity_id, point, normal and alpha."""
        return self._raycast(start, end, radius, "alpha")

    def overlap(self, a: Target, b: Target) -> Any:
        """The area that two bodies of boxes and polygons share. A body's own parts must not overlap."""
        self.simulation.push()
        a, b, areas = as_key(a), as_key(b), np.empty(self.world.num_worlds)
        self.queries.cached(("overlap", a, b), self.queries.overlapper, a, b)(self.world.indices, areas)
        if areas.min(initial=0.0) < 0.0:
            raise PhysicsError(f"overlap measures boxes and polygons, but {a!r} or {b!r} has a round shape")
        return areas if self.world.shape else areas[0]


class Physics3D(Physics):
    """Controls and queries for 3D bodies, from `setup_physics_3d` or a task's `world.physics`. Y is up.

    Each value is a number or an array of shape (worlds,); one that is not finite raises `PhysicsError`.
    """

    dimension = SPACE

    def set_position(self, entity: Ref, x: Any, y: Any, z: Any) -> None:
        """Teleport a body. A kinematic one sweeps nothing aside, as it would if its transform were written."""
        self._teleport(entity, ("x", "y", "z"), (x, y, z))

    def set_rotation(self, entity: Ref, rot_x: Any, rot_y: Any, rot_z: Any) -> None:
        """Turn a body at once to these radians about the world's X, then Y, then Z."""
        self._teleport(entity, SPACE.rotation, (rot_x, rot_y, rot_z))

    def set_velocity(self, entity: Ref, vx: Any, vy: Any, vz: Any) -> None:
        """Set the velocity of a body's centre of mass, in m/s. Moving a STATIC one raises `PhysicsError`."""
        self._set_rate(entity, SPACE.velocity, (vx, vy, vz))

    def set_angular_velocity(self, entity: Ref, wx: Any, wy: Any, wz: Any) -> None:
        """Set a body's spin about the world's axes, in rad/s. Spinning a STATIC one raises `PhysicsError`."""
        self._set_rate(entity, SPACE.angular_velocity, (wx, wy, wz))

    def apply_impulse(self, entity: Ref, ix: Any, iy: Any, iz: Any) -> None:
        """Change a dynamic body's momentum, at its centre of mass."""
        self._apply_impulse(entity, (ix, iy, iz))

    def apply_force(
        self, entity: Ref, fx: Any, fy: Any, fz: Any, at: Sequence[Any] | None = None, local: bool = False
    ) -> None:
        """Push for the whole next tick, at the centre of mass or at a point. `local` uses the body's frame for both."""
        self._apply_force(entity, (fx, fy, fz), at, local)

    def apply_torque(self, entity: Ref, tx: Any, ty: Any, tz: Any, local: bool = False) -> None:
        """Exert a torque, in N m, for the whole next tick: about the world's axes, or with `local` the body's."""
        self._push(entity, "torque", (3, 4, 5), (tx, ty, tz), local)

    def height_scan(
        self, entity: Ref, points: Any, reach: float = 1.0, sees: Target | None = None, turning: bool = True
    ) -> np.ndarray:
        """How high a body's origin is over the ground at each of `points`, from -`reach` to `reach`.

        Points are rows of (x, z) around the body. They stay level, and turn with the heading of its X axis. The ground
        is the highest static shape that is less than `reach` above the body, or whatever `sees` names.
        """
        grid = np.array(points, float)
        if grid.ndim != 2 or grid.shape[1] != 2 or not np.isfinite(grid).all() or not 0 < reach < np.inf:
            raise PhysicsError("a height scan takes rows of two finite numbers, x and z, and a reach above 0")
        self.simulation.push()
        sees, queries = as_key(sees), self.queries
        key = "heights", entity, grid.tobytes(), reach, sees, turning
        scan = queries.cached(key, lambda: queries.height_scanner(entity, np.insert(grid, 1, reach, 1), sees, turning))
        heights = np.empty((self.world.num_worlds, len(grid)))
        scan(len(heights), self.world.indices, heights)
        return heights if self.world.shape else heights[0]

    def raycast_3d(self, start: Sequence[Any], end: Sequence[Any]) -> list[Any]:
        """Every solid body on the way, nearest first, as dicts of entity_id, point, normal and fraction."""
        return self._raycast(start, end, 0.0, "fraction")


def attach(cls: type[P], app: Any, *args: Any) -> P:
    """Give an app, or a bare world, its one bridge of this kind, ticking in POST_UPDATE."""
    world: World = getattr(app, "world", app)
    physics = world.get_resource(cls)
    if physics is None:
        physics = cls(world, *args)
        world.insert_resource(physics)
        world.system(Phase.POST_UPDATE)(physics.simulation.tick)
        if app is not world:
            app.on_shutdown(physics.disconnect)
    return physics


def setup_physics_2d(
    app: Any,
    gravity_x: float = 0.0,
    gravity_y: float = -980.0,
    *,
    engine: str = "pymunk",
    workers: int | None = None,
    substeps: int | None = None,
) -> Physics2D:
    """Add 2D physics to an app or a world, stepping in POST_UPDATE. A second call returns the same bridge.

    Gravity is in the scene's lengths a second squared; the default suits pixels. `engine` is "pymunk" or "simd".
    `workers` is how many threads share a batch, and `substeps` how many steps make a tick; None chooses each.
    """
    return attach(Physics2D, app, (gravity_x, gravity_y), engine, workers, substeps)


def setup_physics_3d(
    app: Any,
    gravity_y: float | None = None,
    *,
    engine: str = "pybullet",
    workers: int | None = None,
    substeps: int | None = None,
) -> Physics3D:
    """Add 3D physics to an app or a world, stepping in POST_UPDATE. A second call returns the same bridge.

    Without `gravity_y`, gravity is that of the world's MJCF model, or else -9.81. `engine` is "pybullet" or "simd".
    `workers` is how many threads or processes share a batch, and `substeps` how many steps make a tick; None chooses
    each.
    """
    return attach(Physics3D, app, None if gravity_y is None else (0.0, gravity_y, 0.0), engine, workers, substeps)

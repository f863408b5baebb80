"""One body's state, between its columns (the entity's frame) and the engine's table (the mass frame)."""

from keel_gym.compiled.jit import Array, Record, inline
from keel_gym.compiled.memory import store
from keel_gym.compiled.vectors import Quat, Vec, add, compose, inverse, put, quat, rotate, sub, to_euler, vec


@inline
def place(motion: Record, seen: Record) -> None:
    """Put the mass frame where the entity's pose says."""
    orientation = quat(seen.orientation)
    put(motion.position, add(vec(seen.position), rotate(orientation, vec(seen.mass_center))))
    put(motion.orientation, compose(orientation, quat(seen.mass_frame)))
    motion.angle = seen.euler[2]


@inline
def publish(motion: Record, seen: Record, where: Record, world: int, planar: bool) -> None:
    """Write a body's motion to its columns. Euler angles change only if the body turned."""
    orientation = compose(quat(motion.orientation), inverse(quat(seen.mass_frame)))
    if planar:
        seen.euler[2] = motion.angle
    elif orientation != quat(seen.orientation):
        put(seen.euler, to_euler(orientation))
    put(seen.orientation, orientation)
    put(seen.position, sub(vec(motion.position), rotate(orientation, vec(seen.mass_center))))
    put(seen.velocity, vec(motion.velocity))
    put(seen.angular_velocity, vec(motion.angular_velocity))
    write_columns(seen, where, world, planar)


@inline
def write_columns(seen: Record, where: Record, world: int, planar: bool) -> None:
    _write(where.transform + world * where.transform_stride, vec(seen.position), vec(seen.euler), planar)
    _write(where.body + world * where.body_stride, vec(seen.velocity), vec(seen.angular_velocity), planar)


@inline
def _write(address: int, linear: Vec, angular: Vec, planar: bool) -> None:
    """Transforms and bodies both keep their linear fields, then their angular ones, side by side."""
    store(address, linear[0])
    store(address + 8, linear[1])
    store(address + 16, angular[2] if planar else linear[2])
    if not planar:
        store(address + 24, angular[0])
        store(address + 32, angular[1])
        store(address + 40, angular[2])


@inline
def shape_pose(shapes: Array, motion: Array, owners: Array, world: int, slot: int) -> tuple[Vec, Quat]:
    """Where a shape is in its world."""
    body, shape = motion[world, owners[slot]], shapes[world, slot]
    orientation = quat(body.orientation)
    return add(vec(body.position), rotate(orientation, vec(shape.offset))), compose(orientation, quat(shape.rotation))

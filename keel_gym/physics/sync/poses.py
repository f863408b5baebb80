"""A body's pose, between its entity's frame, which users see, and its mass frame, which engines move."""

import math

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.jobs import job
from keel_gym.compiled.vectors import (
    IDENTITY,
    ZERO,
    Quat,
    Vec,
    add,
    compose,
    from_euler,
    inverse,
    put,
    quat,
    rotate,
    sub,
    to_euler,
    vec,
    wrap,
)


@inline
def entity_pose(motion: Record, frame: Record) -> tuple[Vec, Quat]:
    position, orientation = vec(motion.position), quat(motion.orientation)
    if quat(frame.mass_frame) != IDENTITY:
        orientation = compose(orientation, inverse(quat(frame.mass_frame)))
    if vec(frame.mass_center) != ZERO:
        position = sub(position, rotate(orientation, vec(frame.mass_center)))
    return position, orientation


@inline
def place(motion: Record, frame: Record, position: Vec, orientation: Quat) -> None:
    """Put the mass frame where an entity's pose says."""
    put(motion.position, add(position, rotate(orientation, vec(frame.mass_center))))
    put(motion.orientation, compose(orientation, quat(frame.mass_frame)))


@routine
def euler_angles(motion: Record, frame: Record, orientation: Quat, written: Vec) -> Vec:
    """Those that were last `written`, if the body has not turned since.

    Otherwise (x, y, z) and (x + pi, pi - y, z + pi) both fit. Taking the second where it lessens both tilts lets a
    heading read past pi / 2.
    """
    if written != ZERO and compose(from_euler(written), quat(frame.mass_frame)) == quat(motion.orientation):
        return written
    x, y, z = to_euler(orientation)
    if min(abs(x), abs(z)) > 0.5 * math.pi + 1e-9:
        return wrap(x + math.pi), wrap(math.pi - y), wrap(z + math.pi)
    return x, y, z


@inline
def copy_motion(source: Record, target: Record) -> None:
    put(target.position, vec(source.position))
    put(target.orientation, quat(source.orientation))
    put(target.velocity, vec(source.velocity))
    put(target.angular_velocity, vec(source.angular_velocity))
    target.angle = source.angle


@inline
def shape_pose(shapes: Array, motion: Array, owners: Array, world: int, slot: int) -> tuple[Vec, Quat]:
    """Where a shape is in its world."""
    body, shape = motion[world, owners[slot]], shapes[world, slot]
    orientation = quat(body.orientation)
    return add(vec(body.position), rotate(orientation, vec(shape.offset))), compose(orientation, quat(shape.rotation))


@job
def read_poses(
    motion: Array, frames: Array, slot: int, worlds: Array, out: Array, thread: int, start: int, stop: int
) -> int:
    """Each row of `out` gets an entity's position and then its quaternion."""
    for index in range(start, stop):
        position, orientation = entity_pose(motion[worlds[index], slot], frames[worlds[index], slot])
        put(out[index], position + orientation)
    return 0

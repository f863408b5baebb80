"""The sensors that read a site's frame, or contacts."""

from keel_gym.compiled.jit import Array, Record, inline
from keel_gym.compiled.jobs import job
from keel_gym.compiled.vectors import (
    IDENTITY,
    ZERO,
    Quat,
    Vec,
    add,
    basis,
    compose,
    cross,
    from_euler,
    inverse,
    quat,
    rotate,
    scale,
    sub,
    times,
    unrotate,
    vec,
)
from keel_gym.physics.robot.coordinates import frame_of, put_at, scalar_first, velocity_at
from keel_gym.physics.sync.poses import entity_pose
from keel_gym.robot_components import SensorType

_POSITION, _QUATERNION, _X_AXIS, _Z_AXIS, _LINEAR, _ANGULAR, _VELOCIMETER, _GYRO = (
    int(SensorType[name])
    for name in "FRAMEPOS FRAMEQUAT FRAMEXAXIS FRAMEZAXIS FRAMELINVEL FRAMEANGVEL VELOCIMETER GYRO".split()  # noqa: SIM905
)
_LINEAR_ACCELERATION, _ANGULAR_ACCELERATION = int(SensorType.FRAMELINACC), int(SensorType.FRAMEANGACC)
_ACCELEROMETER, _FORCE = int(SensorType.ACCELEROMETER), int(SensorType.FORCE)
CARRIED_BODY = 2  # where 1 is a part of such a body
Turn = tuple[Vec, Quat]


@inline
def _turn(site: Record, last: Turn) -> Turn:
    """A site's angles and their quaternion, which seldom differ from the last world's."""
    angles = site.rot_x, site.rot_y, site.rot_z
    return last if angles == last[0] else (angles, from_euler(angles))


@inline
def _site_pose(site: Record, rotation: Quat, motion: Record, frame: Record) -> tuple[Vec, Quat]:
    position, orientation = entity_pose(motion, frame)
    return add(position, rotate(orientation, (site.x, site.y, site.z))), compose(orientation, rotation)


@job
def read_frame(
    kind: int, frame: Array, motion: Array, frames: Array, sites: Array, slot: int, references: Array, base: int,
    worlds: Array, out: Array, thread: int, start: int, stop: int,
) -> int:  # fmt: skip
    """A site on the body in `slot`, as seen from one on the body in `base`, or with -1 from the file's world."""
    own = other = ZERO, IDENTITY
    for row in range(start, stop):
        world = worlds[row]
        body, own = motion[world, slot], _turn(sites[world], own)
        position, orientation = _site_pose(sites[world], own[1], body, frames[world, slot])
        velocity, spin = velocity_at(body, position), vec(body.angular_velocity)
        origin, axes = frame_of(frame)
        if base >= 0:
            carrier, other = motion[world, base], _turn(references[world], other)
            origin, axes = _site_pose(references[world], other[1], carrier, frames[world, base])
            velocity, spin = sub(velocity, velocity_at(carrier, position)), sub(spin, vec(carrier.angular_velocity))
        if kind == _QUATERNION:
            put_at(out, row, 0, scalar_first(compose(inverse(axes), orientation)))
        elif _X_AXIS <= kind <= _Z_AXIS:
            put_at(out, row, 0, unrotate(axes, basis(orientation)[kind - _X_AXIS]))
        else:
            vector = velocity if kind == _LINEAR or kind == _VELOCIMETER else spin
            along = orientation if kind == _VELOCIMETER or kind == _GYRO else axes
            put_at(out, row, 0, unrotate(along, sub(position, origin) if kind == _POSITION else vector))
    return 0


@job
def read_acceleration(
    kind: int, frame: Array, motion: Array, frames: Array, sites: Array, slot: int, masses: Array, gravity: Array,
    carried: Array, accelerations: Array, entries: Array, spans: Array, worlds: Array, out: Array,
    thread: int, start: int, stop: int,
) -> int:  # fmt: skip
    """What a site feels: acceleration less gravity, or the wrench with which the parent holds the `carried` slots.

    That wrench is Newton and Euler's for those bodies, less their contacts: f = sum m (a - g), and
    t = sum I alpha + w x I w + r x m (a - g).
    """
    own, axes = (ZERO, IDENTITY), frame_of(frame)[1]
    for row in range(start, stop):
        world = worlds[row]
        body, own = motion[world, slot], _turn(sites[world], own)
        position, orientation = _site_pose(sites[world], own[1], body, frames[world, slot])
        if kind == _ANGULAR_ACCELERATION:
            put_at(out, row, 0, unrotate(axes, vec(accelerations[world, slot, 3:])))
        elif kind == _LINEAR_ACCELERATION or kind == _ACCELEROMETER:
            arm, spin = sub(position, vec(body.position)), vec(body.angular_velocity)
            turning = add(cross(vec(accelerations[world, slot, 3:]), arm), cross(spin, cross(spin, arm)))
            felt = sub(add(vec(accelerations[world, slot]), turning), vec(gravity[world]))
            put_at(out, row, 0, unrotate(orientation if kind == _ACCELEROMETER else axes, felt))
        else:
            force = torque = ZERO  # about the world's origin
            for each in range(len(carried)):
                if carried[each] == CARRIED_BODY:
                    link, mass = motion[world, each], masses[world, each]
                    linear = scale(sub(vec(accelerations[world, each]), vec(gravity[world])), mass.mass)
                    turn, moments = quat(link.orientation), vec(mass.inertia)
                    spin, rate = unrotate(turn, vec(link.angular_velocity)), vec(accelerations[world, each, 3:])
                    angular = rotate(turn, add(times(moments, unrotate(turn, rate)), cross(spin, times(moments, spin))))
                    force, torque = add(force, linear), add(torque, add(angular, cross(vec(link.position), linear)))
            for entry in entries[spans[world, 0] : spans[world, 0] + spans[world, 1]]:
                sign = float(min(carried[entry.shape_a], 1) - min(carried[entry.shape_b], 1))
                force = add(force, scale(vec(entry.last_force), sign))
                torque = add(torque, scale(vec(entry.last_torque), sign))
            put_at(out, row, 0, unrotate(orientation, force if kind == _FORCE else sub(torque, cross(position, force))))
    return 0


@job
def read_contacts(
    frame: Array, first: Array, second: Array, entries: Array, spans: Array, worlds: Array, out: Array,
    thread: int, start: int, stop: int,
) -> int:  # fmt: skip
    """Of the shapes that `first` marks against those of `second`, in the last substep: the number of points, their net
    force on the second, and the normal of the hardest."""
    axes = frame_of(frame)[1]
    for row in range(start, stop):
        world, found, force, normal, hardest = worlds[row], 0.0, ZERO, ZERO, -2.0
        for entry in entries[spans[world, 0] : spans[world, 0] + spans[world, 1]]:
            forward = first[entry.shape_a] and second[entry.shape_b]
            if entry.last_points and (forward or (first[entry.shape_b] and second[entry.shape_a])):
                sign = 1.0 if forward else -1.0
                found, force = found + entry.last_points, add(force, scale(vec(entry.last_force), sign))
                if entry.hardest > hardest:
                    hardest, normal = entry.hardest, scale(vec(entry.normal), sign)
        put_at(out, row, 0, (found,) + unrotate(axes, force) + unrotate(axes, normal))
    return 0

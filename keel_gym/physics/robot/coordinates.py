"""Between the tables and `qpos` and `qvel`.

A free joint has its body's position and quaternion (w, x, y, z) in the file's world, then the velocity of the body's
origin along that world's axes, and its angular velocity along its own. A ball joint has a quaternion and an angular
velocity, both in its body's frame.
"""

from keel_gym.compiled.jit import Array, Record, inline
from keel_gym.compiled.jobs import job
from keel_gym.compiled.vectors import (
    Quat,
    Vec,
    add,
    compose,
    cross,
    inverse,
    normalized,
    put,
    quat,
    rotate,
    sub,
    unrotate,
    vec,
)
from keel_gym.engines.protocol import BALL, record
from keel_gym.physics.sync.poses import entity_pose, place

FREE = -1  # as a joint's kind
TERM = record(source="i8", target="i8", coefficient=1)


@inline
def frame_of(frame: Array) -> tuple[Vec, Quat]:
    return vec(frame), (frame[3], frame[4], frame[5], frame[6])


@inline
def scalar_first(q: Quat) -> Quat:
    return q[3], q[0], q[1], q[2]


@inline
def put_at(out: Array, row: int, first: int, values: tuple[float, ...]) -> None:
    for index in range(len(values)):
        out[row, first + index] = values[index]


@inline
def _vec_at(values: Array, row: int, first: int) -> Vec:
    return values[row, first], values[row, first + 1], values[row, first + 2]


@inline
def _quat_at(values: Array, row: int, first: int) -> Quat:
    return normalized(_vec_at(values, row, first + 1) + (values[row, first],))


@inline
def velocity_at(motion: Record, point: Vec) -> Vec:
    return add(vec(motion.velocity), cross(vec(motion.angular_velocity), sub(point, vec(motion.position))))


@inline
def _at_rest(joint: Record, child: Record) -> Quat:
    """The child's own frame, in the frame that a ball joint's rotation is given in."""
    return compose(quat(joint.rest), inverse(quat(child.mass_frame)))


@job
def read_coordinates(
    coordinates: Array, frame: Array, motion: Array, frames: Array, joints: Array, states: Array,
    scalars: Array, rates: bool, worlds: Array, out: Array, thread: int, start: int, stop: int,
) -> int:  # fmt: skip
    """`coordinates` has the free and ball joints. `scalars` has the others' rows and columns, in a tighter loop."""
    origin, axes = frame_of(frame)
    for index in range(start, stop):
        world = worlds[index]
        own, row = states[world], out[index]
        for joint in range(len(scalars)):
            state = own[scalars[joint, 0]]
            row[scalars[joint, 1]] = state.velocity if rates else state.position
        for each in coordinates:
            if each.kind == FREE:
                body = motion[world, each.slot]
                position, orientation = entity_pose(body, frames[world, each.slot])
                if rates:
                    spin = unrotate(orientation, vec(body.angular_velocity))
                    put_at(out, index, each.dof, unrotate(axes, velocity_at(body, position)) + spin)
                else:
                    rotation = scalar_first(compose(inverse(axes), orientation))
                    put_at(out, index, each.qpos, unrotate(axes, sub(position, origin)) + rotation)
            else:
                state, rest = states[world, each.row], _at_rest(joints[world, each.row], frames[world, each.slot])
                orientation = compose(quat(state.rotation), rest)
                if rates:
                    put_at(out, index, each.dof, unrotate(orientation, vec(state.angular_velocity)))
                else:
                    put_at(out, index, each.qpos, scalar_first(compose(inverse(rest), orientation)))
    return 0


@job
def write_coordinates(
    coordinates: Array, frame: Array, motion: Array, frames: Array, joints: Array, states: Array,
    worlds: Array, qpos: Array, qvel: Array, thread: int, start: int, stop: int,
) -> int:  # fmt: skip
    origin, axes = frame_of(frame)
    for index in range(start, stop):
        world = worlds[index]
        for each in coordinates:
            if each.kind == FREE:
                body, orientation = motion[world, each.slot], compose(axes, _quat_at(qpos, index, each.qpos + 3))
                position = add(origin, rotate(axes, _vec_at(qpos, index, each.qpos)))
                place(body, frames[world, each.slot], position, orientation)
                spin = rotate(orientation, _vec_at(qvel, index, each.dof + 3))
                velocity = rotate(axes, _vec_at(qvel, index, each.dof))
                put(body.velocity, add(velocity, cross(spin, sub(vec(body.position), position))))
                put(body.angular_velocity, spin)
            elif each.kind == BALL:
                state, rest = states[world, each.row], _at_rest(joints[world, each.row], frames[world, each.slot])
                orientation = compose(rest, _quat_at(qpos, index, each.qpos))
                put(state.rotation, compose(orientation, inverse(rest)))
                put(state.angular_velocity, rotate(orientation, _vec_at(qvel, index, each.dof)))
            else:
                state = states[world, each.row]
                state.position, state.velocity = qpos[index, each.qpos], qvel[index, each.dof]
    return 0


@job
def combine(terms: Array, values: Array, out: Array, thread: int, start: int, stop: int) -> int:
    """A sparse product, which unlike BLAS's rounds the same in a batch of any size."""
    for index in range(start, stop):
        for column in range(out.shape[1]):
            out[index, column] = 0.0
        for term in terms:
            out[index, term.target] += term.coefficient * values[index, term.source]
    return 0

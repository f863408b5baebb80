"""The compiled loops over bodies' Data, before and after an engine's step."""

from keel_gym.compiled.jit import Array, Record, inline, kernel
from keel_gym.compiled.jobs import job
from keel_gym.compiled.vectors import (
    IDENTITY,
    ZERO,
    add,
    add_scaled,
    compose,
    cross,
    dot,
    from_axis,
    inverse,
    length,
    normalized,
    put,
    quat,
    rotate,
    scale,
    sub,
    to_rotation_vector,
    unit,
    vec,
)
from keel_gym.engines.protocol import (
    CHANGED,
    DYNAMIC,
    KINEMATIC,
    MOVED,
    NEW,
    RESHAPED,
    STATIC,
    TOP_SPEED,
    VELOCITY,
)
from keel_gym.physics.model import faults
from keel_gym.physics.model.schema import HAS_BODY, LIMIT, TELEPORT, Data, Marks
from keel_gym.physics.sync.poses import copy_motion, entity_pose

_Z = (0.0, 0.0, 1.0)


@job
def settle_bodies(
    kinds: Array,
    traits: Array,
    data: Data,
    marks: Marks,
    worlds: Array,
    teleport: bool,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Tell the engine what was written to each body, up to the first fault."""
    for world in worlds[start:stop]:
        for slot in range(len(traits) if marks.edited[world] else 0):
            mark, kind = marks.slots[world, slot], kinds[world, slot]
            if not mark or not traits[slot] & HAS_BODY:
                continue
            body, waiting = data.motion[world, slot], data.pending[world, slot]
            if kind == STATIC and (vec(body.velocity) != ZERO or vec(body.angular_velocity) != ZERO):
                if mark & (VELOCITY | NEW):
                    return faults.note(marks.found, world, faults.MOVING_STATIC, slot)
                put(body.velocity, ZERO)  # it has just been frozen
                put(body.angular_velocity, ZERO)
            if mark & NEW:
                put(body.force, ZERO)
                put(body.torque, ZERO)
                put(waiting.impulse, ZERO)
            if teleport or kind != KINEMATIC or mark & (NEW | TELEPORT):
                marks.slots[world, slot] |= TELEPORT
                if waiting.sweeping:
                    waiting.sweeping = 0.0
            data.changes[world, slot] |= mark & (MOVED | VELOCITY | RESHAPED | NEW) | (MOVED if mark & NEW else 0)
            data.world_changes[world] |= CHANGED
    return faults.OK


@job
def clear_marks(marks: Marks, worlds: Array, thread: int, start: int, stop: int) -> int:
    for world in worlds[start:stop]:
        if marks.edited[world]:
            marks.edited[world] = False
            for slot in range(marks.slots.shape[1]):
                marks.slots[world, slot] = 0
            for index in range(marks.joints.shape[1]):
                marks.joints[world, index] = 0
    return 0


@job
def add_marks(
    marks: Marks,
    dirty: Array,
    worlds: Array,
    slots: Array,
    joints: Array,
    both: tuple[int, int],
    thread: int,
    start: int,
    stop: int,
) -> int:
    for world in worlds[start:stop]:
        marks.edited[world] = dirty[world] = True
        for slot in slots:
            marks.slots[world, slot] |= both[0]
        for index in joints:
            marks.joints[world, index] |= both[1]
    return 0


@inline
def _advance(body: Record, dt: float, planar: bool) -> None:
    put(body.position, add_scaled(vec(body.position), vec(body.velocity), dt))
    angular_velocity = vec(body.angular_velocity)
    if angular_velocity != ZERO:
        body.angle += angular_velocity[2] * dt
        turned = normalized(
            compose(from_axis(unit(angular_velocity), length(angular_velocity) * dt), quat(body.orientation))
        )
        put(body.orientation, from_axis(_Z, body.angle) if planar else turned)


@kernel
def release_pending(pending: Array, motion: Array, kinds: Array, planar: bool, dt: float) -> None:
    """Turn waiting impulses into forces, and written kinematic poses into the velocities that reach them."""
    for world in range(kinds.shape[0]):
        for slot in range(kinds.shape[1]):
            waiting, body = pending[world, slot], motion[world, slot]
            if kinds[world, slot] == DYNAMIC and vec(waiting.impulse) != ZERO:
                put(body.force, add_scaled(vec(body.force), vec(waiting.impulse), 1.0 / dt))
                put(waiting.impulse, ZERO)
            elif kinds[world, slot] == KINEMATIC and waiting.sweeping:
                position, orientation, angle = vec(waiting.position), quat(waiting.orientation), waiting.angle
                copy_motion(body, waiting)
                _advance(body, dt, planar)
                rotation = to_rotation_vector(compose(quat(body.orientation), inverse(orientation)))
                put(body.velocity, scale(sub(vec(body.position), position), 1.0 / dt))
                put(body.angular_velocity, scale(rotation, 1.0 / dt))
                put(body.position, position)
                put(body.orientation, orientation)
                body.angle = angle


@inline
def _is_sound(body: Record) -> bool:
    position, velocity, angular_velocity, q = (
        vec(body.position),
        vec(body.velocity),
        vec(body.angular_velocity),
        quat(body.orientation),
    )
    far = dot(position, position) + q[3] * q[3] + body.angle * body.angle
    return (
        far <= LIMIT * LIMIT
        and dot(velocity, velocity) + dot(angular_velocity, angular_velocity) <= TOP_SPEED * TOP_SPEED
    )


@job
def finish_step(
    kinds: Array,
    data: Data,
    bodies: tuple[Array, Array],
    found: Array,
    planar: bool,
    dt: float,
    loaded: bool,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Move kinematic bodies on, and forget the step's marks and, if it was `loaded`, its forces.

    `bodies` are all that move, and enough of them to show that a world blew up. Such a world is noted as a fault,
    with the slot to blame.
    """
    flags, visited = 0, bodies[0] if loaded else bodies[1]
    for world in range(start, stop):
        if data.world_changes[world]:
            data.world_changes[world] = 0
            for slot in range(kinds.shape[1]):
                data.changes[world, slot] = 0
        for slot in visited:
            kind, body = kinds[world, slot], data.motion[world, slot]
            if loaded:
                put(body.force, ZERO)
                put(body.torque, ZERO)
            if kind == DYNAMIC:
                if not _is_sound(body):
                    flags = faults.note(found, world, 1, slot)
                elif planar:
                    put(body.orientation, from_axis(_Z, body.angle) if body.angle else IDENTITY)
            elif kind == KINEMATIC:
                if data.pending[world, slot].sweeping:
                    data.pending[world, slot].sweeping = 0.0
                    copy_motion(data.pending[world, slot], body)
                _advance(body, dt, planar)
    return flags


@job
def add_wrench(
    tables: tuple[Array, Array, Array],
    thruster: tuple[int, Array, Array, bool],
    worlds: Array,
    values: Array,
    first: int,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Add `values[:, first:] @ mix` to a dynamic body.

    The columns of `mix` are force, torque and perhaps the force's point, counted from `at`. With `local`, all
    are in the entity's frame.
    """
    (motion, kinds, frames), (slot, mix, at, local) = tables, thruster
    for index in range(start, stop):
        world = worlds[index]
        if kinds[world, slot] != DYNAMIC:
            continue
        force, torque, point = ZERO, ZERO, vec(at)
        for k in range(len(mix)):
            value = values[index, first + k]
            force = add_scaled(force, (mix[k, 0], mix[k, 1], mix[k, 2]), value)
            torque = add_scaled(torque, (mix[k, 3], mix[k, 4], mix[k, 5]), value)
            if mix.shape[1] > 6:
                point = add_scaled(point, (mix[k, 6], mix[k, 7], mix[k, 8]), value)
        body = motion[world, slot]
        if local:
            origin, rotation = entity_pose(body, frames[world, slot])
            force, torque = rotate(rotation, force), rotate(rotation, torque)
            point = add(origin, rotate(rotation, point))
        if mix.shape[1] > 6:
            torque = add(torque, cross(sub(point, vec(body.position)), force))
        put(body.force, add(vec(body.force), force))
        put(body.torque, add(vec(body.torque), torque))
    return 0

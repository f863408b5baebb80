"""The compiled loops that carry bodies from the columns to the engine's tables and back."""

from keel_gym.compiled.jit import Array, Record, inline, kernel
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import address_in, prefetch, read_number
from keel_gym.compiled.vectors import (
    ZERO,
    add,
    add_scaled,
    compose,
    cross,
    dot,
    from_axis,
    from_euler,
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
    ABSENT,
    CHANGED,
    DYNAMIC,
    FRESH,
    KINEMATIC,
    MOVED,
    NEW,
    NO_SHAPE,
    PART,
    RESHAPED,
    STATIC,
    TOP_SPEED,
    VELOCITY,
)
from keel_gym.physics.model import faults
from keel_gym.physics.model.inertia import shape_body
from keel_gym.physics.model.schema import HAS_BODY, IS_PART, LIMIT, TELEPORT
from keel_gym.physics.sync.poses import place, publish, write_columns

_Z = (0.0, 0.0, 1.0)
_LOOK_AHEAD = 6  # a large batch outgrows the cache, and its strides are too long for the processor to foresee


@job
def read_column(
    address: int,
    stride: int,
    row_size: int,
    slots: Array,
    rules: Array,
    seen: Array,
    marks: Array,
    edited: Array,
    found: Array,
    worlds: Array,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Note what differs from `seen`, and return all marks made. A bad value's fault is its rule's index plus one."""
    all_marks = 0
    for number in range(start, stop):
        world, ahead = worlds[number], worlds[min(number + _LOOK_AHEAD, stop - 1)]
        for row in range(len(slots)):
            slot, first = slots[row], address + world * stride + row * row_size
            if slot < 0:
                continue
            for index in range(len(rules)):
                rule = rules[index]
                if ahead != world:
                    prefetch(first + (ahead - world) * stride + rule.offset, 8)
                    prefetch(address_in(seen, ahead, slot) + 8 * rule.word, 8)
                value = read_number(first + rule.offset, rule.kind)
                if value != seen[world, slot, rule.word]:
                    if not rule.low <= value <= rule.high:
                        return all_marks | faults.note(found, world, index + 1, row)
                    seen[world, slot, rule.word] = value
                    marks[world, slot] |= rule.mark
                    all_marks |= rule.mark
                    edited[world] = True
    return all_marks


@inline
def _copy_pose(source: Record, target: Record) -> None:
    put(target.position, vec(source.position))
    put(target.orientation, quat(source.orientation))
    target.angle = source.angle


@job
def push_bodies(
    seen: Array,
    marks: Array,
    pending: Array,
    places: Array,
    traits: Array,
    owners: Array,
    next_part: Array,
    motion: Array,
    bodies: Array,
    shapes: Array,
    kinds: Array,
    changes: Array,
    world_changes: Array,
    edited: Array,
    meshes: Array,
    planar: bool,
    features: int,
    found: Array,
    worlds: Array,
    teleport: bool,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Bring the tables in line with what was noted, up to the first fault."""
    for world in worlds[start:stop]:
        if not edited[world]:
            continue
        for slot in range(len(traits)):
            if traits[slot] & IS_PART and marks[world, slot]:
                marks[world, owners[slot]] |= RESHAPED
                kinds[world, slot] = PART
        for slot in range(len(traits)):
            if not marks[world, slot] or not traits[slot] & HAS_BODY:
                continue
            fields, body, waiting = seen[world, slot], motion[world, slot], pending[world, slot]
            kind, was = int(fields.body_type), kinds[world, slot]
            if kind == STATIC and (vec(fields.velocity) != ZERO or vec(fields.angular_velocity) != ZERO):
                if marks[world, slot] & (VELOCITY | NEW):
                    return faults.note(found, world, faults.MOVING_STATIC, slot)
                put(fields.velocity, ZERO)  # it has just been frozen
                put(fields.angular_velocity, ZERO)
                write_columns(fields, places[slot], world, planar)
            if marks[world, slot] & NEW:
                marks[world, slot] |= RESHAPED
                put(body.force, ZERO)
                put(body.torque, ZERO)
                put(waiting.impulse, ZERO)
            if teleport or kind != KINEMATIC or was != KINEMATIC or marks[world, slot] & NEW:
                marks[world, slot] |= TELEPORT
            mark = marks[world, slot]
            center, frame = vec(fields.mass_center), quat(fields.mass_frame)
            if mark & RESHAPED:
                fault, culprit = shape_body(
                    slot, seen[world], bodies[world, slot], shapes[world], traits, next_part, meshes, planar, features
                )
                if fault:
                    return faults.note(found, world, fault, culprit)
                kinds[world, slot] = kind if fields.alive else ABSENT
                part = slot
                while part >= 0 and not fields.alive:
                    shapes[world, part].kind = NO_SHAPE
                    part = next_part[part]
            if mark & TELEPORT:
                waiting.sweeping = 0.0
            elif mark & MOVED and not waiting.sweeping:
                waiting.sweeping = 1.0
                _copy_pose(body, waiting)
            if mark & (MOVED | NEW):
                put(fields.orientation, from_euler(vec(fields.euler)))
            if mark & (MOVED | NEW) or center != vec(fields.mass_center) or frame != quat(fields.mass_frame):
                place(body, fields)
                changes[world, slot] |= MOVED
            put(body.velocity, vec(fields.velocity))
            put(body.angular_velocity, vec(fields.angular_velocity))
            changes[world, slot] |= mark & (VELOCITY | RESHAPED | NEW)
            world_changes[world] |= CHANGED
    return faults.OK


@job
def clear_marks(
    marks: Array, joint_marks: Array, edited: Array, worlds: Array, thread: int, start: int, stop: int
) -> int:
    for world in worlds[start:stop]:
        if edited[world]:
            edited[world] = False
            for slot in range(marks.shape[1]):
                marks[world, slot] = 0
            for index in range(joint_marks.shape[1]):
                joint_marks[world, index] = 0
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
                _advance(body, dt, planar)
                rotation = to_rotation_vector(compose(quat(body.orientation), inverse(quat(waiting.orientation))))
                put(body.velocity, scale(sub(vec(body.position), vec(waiting.position)), 1.0 / dt))
                put(body.angular_velocity, scale(rotation, 1.0 / dt))
                _copy_pose(waiting, body)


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
def pull_bodies(
    seen: Array,
    pending: Array,
    places: Array,
    motion: Array,
    kinds: Array,
    changes: Array,
    world_changes: Array,
    blown: Array,
    planar: bool,
    dt: float,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Write moving bodies to their columns. A world that blew up goes back to them instead; returns whether any did."""
    any_blown = 0
    for world in range(start, stop):
        culprit = -1
        for slot in range(kinds.shape[1]):
            changes[world, slot] = 0
            if kinds[world, slot] == DYNAMIC and not _is_sound(motion[world, slot]):
                culprit = slot
        blown[world] = culprit
        world_changes[world] = FRESH if culprit >= 0 else 0
        any_blown |= culprit >= 0
        for slot in range(kinds.shape[1]):
            kind = kinds[world, slot]
            if kind != DYNAMIC and kind != KINEMATIC:
                continue
            body, fields, where = motion[world, slot], seen[world, slot], places[slot]
            ahead, later = world + _LOOK_AHEAD, slot
            if ahead >= kinds.shape[0]:  # few worlds, so perhaps many slots
                ahead, later = world, min(slot + _LOOK_AHEAD, kinds.shape[1] - 1)
            prefetch(address_in(seen, ahead, later), 224)
            prefetch(address_in(motion, ahead, later), 192)
            prefetch(places[later].transform + ahead * places[later].transform_stride, 128)
            prefetch(places[later].body + ahead * places[later].body_stride, 128)
            put(body.force, ZERO)
            put(body.torque, ZERO)
            if culprit >= 0 or (kind == KINEMATIC and pending[world, slot].sweeping):
                pending[world, slot].sweeping = 0.0
                place(body, fields)
                put(body.velocity, vec(fields.velocity))
                put(body.angular_velocity, vec(fields.angular_velocity))
            if culprit >= 0:
                continue
            if kind == KINEMATIC:
                _advance(body, dt, planar)
            elif planar and body.angle != fields.euler[2]:
                put(body.orientation, from_axis(_Z, body.angle))
            publish(body, fields, where, world, planar)
    return any_blown


@job
def add_wrench(
    motion: Array,
    kinds: Array,
    seen: Array,
    slot: int,
    mix: Array,
    at: Array,
    local: bool,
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
    for index in range(start, stop):
        world = worlds[index]
        prefetch(address_in(motion, min(world + 4 * _LOOK_AHEAD, len(motion) - 1), slot) + 112, 64)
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
            fields = seen[world, slot]
            rotation = quat(fields.orientation)
            force, torque = rotate(rotation, force), rotate(rotation, torque)
            point = add(vec(fields.position), rotate(rotation, point))
        if mix.shape[1] > 6:
            torque = add(torque, cross(sub(point, vec(body.position)), force))
        put(body.force, add(vec(body.force), force))
        put(body.torque, add(vec(body.torque), torque))
    return 0

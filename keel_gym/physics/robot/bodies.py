"""MuJoCo's arrays over bodies, along the file's axes.

Its spatial vectors put the rotation first, and are taken at the centre of mass of their body's whole tree.
"""

from keel_gym.compiled.jit import Array, inline
from keel_gym.compiled.jobs import job
from keel_gym.compiled.vectors import (
    ZERO,
    Vec,
    add_scaled,
    basis,
    compose,
    cross,
    dot,
    inverse,
    quat,
    scale,
    sub,
    times,
    unrotate,
    vec,
)
from keel_gym.physics.robot.coordinates import frame_of, put_at, scalar_first, velocity_at
from keel_gym.physics.sync.poses import entity_pose

XPOS, XQUAT, SUBTREE_COM, SUBTREE_LINVEL, CINERT, CVEL = range(6)
WIDTHS = (3, 4, 3, 3, 10, 6)


@inline
def _center(bodies: Array, first: int, motion: Array, masses: Array, world: int, rates: bool) -> Vec:
    """A subtree's centre of mass, or its velocity."""
    total, weighted = 0.0, ZERO
    for index in range(first, bodies[first].end):
        if bodies[index].dynamic:
            body, mass = motion[world, bodies[index].slot], masses[world, bodies[index].slot].mass
            total, weighted = total + mass, add_scaled(weighted, vec(body.velocity if rates else body.position), mass)
    if total == 0.0:
        return ZERO if rates or bodies[first].slot < 0 else vec(motion[world, bodies[first].slot].position)
    return scale(weighted, 1.0 / total)


@job
def read_bodies(
    bodies: Array, frame: Array, motion: Array, frames: Array, masses: Array, field: int, worlds: Array, out: Array,
    thread: int, start: int, stop: int,
) -> int:  # fmt: skip
    """Each row of `out` starts as zeros, and gets each body's `field` in turn, for as many as it has room."""
    origin, axes = frame_of(frame)
    for row in range(start, stop):
        world, center = worlds[row], ZERO
        for index in range(out.shape[1] // WIDTHS[field]):
            slot, at = bodies[index].slot, index * WIDTHS[field]
            if field == SUBTREE_COM or field == SUBTREE_LINVEL:
                center = _center(bodies, index, motion, masses, world, field == SUBTREE_LINVEL)
                put_at(out, row, at, unrotate(axes, sub(center, origin) if field == SUBTREE_COM else center))
            elif index == 0:
                out[row, 0] = 1.0 if field == XQUAT else 0.0
            elif field == XPOS or field == XQUAT:
                position, orientation = entity_pose(motion[world, slot], frames[world, slot])
                if field == XPOS:
                    put_at(out, row, at, unrotate(axes, sub(position, origin)))
                else:
                    put_at(out, row, at, scalar_first(compose(inverse(axes), orientation)))
            elif bodies[index].dynamic:
                body = motion[world, slot]
                if bodies[index].is_root:
                    center = _center(bodies, index, motion, masses, world, False)
                if field == CVEL:
                    linear = unrotate(axes, velocity_at(body, center))
                    put_at(out, row, at, unrotate(axes, vec(body.angular_velocity)) + linear)
                    continue
                # R I R' + m (d'd - d d') as xx, yy, zz, xy, xz and yz; then m d, and m.
                m, moments = masses[world, slot].mass, vec(masses[world, slot].inertia)
                x, y, z = basis(compose(inverse(quat(body.orientation)), axes))
                a, b, c = unrotate(axes, sub(vec(body.position), center))
                ix, iy, iz = times(moments, x), times(moments, y), times(moments, z)
                put_at(out, row, at, add_scaled((dot(ix, x), dot(iy, y), dot(iz, z)), _squares(a, b, c), m))
                put_at(out, row, at + 3, add_scaled((dot(ix, y), dot(ix, z), dot(iy, z)), (a * b, a * c, b * c), -m))
                put_at(out, row, at + 6, (m * a, m * b, m * c, m))
    return 0


@inline
def _squares(a: float, b: float, c: float) -> Vec:
    return b * b + c * c, a * a + c * c, a * a + b * b


@job
def read_contact_wrenches(
    bodies: Array, frame: Array, motion: Array, masses: Array, index_of: Array, entries: Array, spans: Array,
    worlds: Array, out: Array, thread: int, start: int, stop: int,
) -> int:  # fmt: skip
    """`cfrc_ext`, into zeros. `index_of` has each shape's body, or 0 for one that is not a dynamic body's here."""
    axes = frame_of(frame)[1]
    for row in range(start, stop):
        world, root, center = worlds[row], 0, ZERO
        for entry in entries[spans[world, 0] : spans[world, 0] + spans[world, 1]]:
            for index, sign in ((index_of[entry.shape_a], -1.0), (index_of[entry.shape_b], 1.0)):
                if index == 0 or vec(entry.last_force) == ZERO:
                    continue
                if not 0 < root <= index < bodies[root].end:
                    root = index
                    while not bodies[root].is_root:
                        root -= 1
                    center = _center(bodies, root, motion, masses, world, False)
                force = vec(entry.last_force)
                wrench = unrotate(axes, sub(vec(entry.last_torque), cross(center, force))) + unrotate(axes, force)
                for part in range(6):
                    out[row, 6 * index + part] += sign * wrench[part]
    return 0

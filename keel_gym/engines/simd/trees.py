"""The motion that a tree of joints allows, by the articulated-body method.

One pass from the leaves finds the inertia that each freedom feels while all beyond it swing freely. One pass from
the root then finds its mode: how each body moves when only that freedom is driven. Modes exchange no momentum with
each other, so each has a speed of its own, and no impulse can pull a joint apart.
"""

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.lanes import nothing, splat, where
from keel_gym.compiled.vectors import Basis, Vec, add, add_scaled, cross, dot, from_frame, into_frame, scale, sub
from keel_gym.engines.simd.bodies import velocity_at
from keel_gym.engines.simd.matrices import add_outer, crossing, diagonal, plus, swept, tensor, transposed
from keel_gym.engines.simd.response import freedom_of, member_at, mode_of, power
from keel_gym.engines.simd.state import body_at, burden_at, node_at

_Burden = tuple[Vec, Vec, Basis, Basis, Basis]


@routine
def wake_roots(work: Record, order: Array, moving: Array) -> None:
    """Leave out the freedoms of a root that is still in every lane of this block."""
    for slot in order:
        member = member_at(work, slot)
        if member.parent >= 0:
            member.start = member_at(work, member.parent).start
        elif member.depth:
            member.start = 0 if moving[slot] else member.depth


@routine
def start_root(work: Record, slot: int) -> None:
    member, body = member_at(work, slot), body_at(work.bodies, slot)
    node, axes = node_at(work.nodes, member.node), diagonal(1.0)
    node.velocity, node.spin = body.velocity, body.spin
    if member.start < member.depth:
        for axis in range(3):
            along, about = freedom_of(work, member, axis), freedom_of(work, member, 3 + axis)
            along.velocity, along.spin, about.velocity, about.spin = axes[axis], nothing(), nothing(), axes[axis]


@inline
def _read(stored: Record) -> _Burden:
    return stored.impulse, stored.twist, stored.sliding, stored.mixed, stored.turning


@inline
def _together(a: _Burden, b: _Burden) -> _Burden:
    return add(a[0], b[0]), add(a[1], b[1]), plus(a[2], b[2]), plus(a[3], b[3]), plus(a[4], b[4])


@inline
def _own_burden(node: Record, body: Record) -> _Burden:
    """A body's inertia, and the momentum that it has beyond its node's motion."""
    inertia = tensor(body.orientation, body.inertia)
    impulse, twist = scale(sub(body.velocity, node.velocity), body.mass), from_frame(inertia, sub(body.spin, node.spin))
    return impulse, twist, diagonal(body.mass), diagonal(0.0), inertia


@routine
def _condense(work: Record, slot: int) -> None:
    """Give each of a body's freedoms its share of the momentum, and hand the parent what its joint passes on."""
    member, body = member_at(work, slot), body_at(work.bodies, slot)
    if member.start >= member.depth:
        return
    node, carried = node_at(work.nodes, member.node), member.parent >= 0 and member.start < member.own
    burden = _own_burden(node, body)
    if member.bears:
        burden = _together(burden, _read(burden_at(work.burdens, member.burden)))
    impulse, twist, sliding, mixed, turning = burden
    for level in range(member.depth - 1, max(member.own, member.start) - 1, -1):
        freedom = freedom_of(work, member, level)
        force = add(from_frame(sliding, freedom.velocity), from_frame(mixed, freedom.spin))
        torque = add(into_frame(mixed, freedom.velocity), from_frame(turning, freedom.spin))
        ease = where(body.dynamic > 0.0, 1.0 / power(freedom, force, torque), 0.0)
        speed, by_velocity, by_spin = ease * power(freedom, impulse, twist), scale(force, -ease), scale(torque, -ease)
        freedom.ease, freedom.speed, freedom.by_velocity, freedom.by_spin = ease, speed, by_velocity, by_spin
        if carried or level > member.own:
            impulse, twist = add_scaled(impulse, force, -speed), add_scaled(twist, torque, -speed)
            sliding, mixed = add_outer(sliding, force, by_velocity), add_outer(mixed, force, by_spin)
            turning = add_outer(turning, torque, by_spin)
    if carried:
        place, offset = member_at(work, member.parent).burden, node.offset
        stored, shifted = burden_at(work.burdens, place), plus(mixed, swept(sliding, offset))
        levered = plus(transposed(crossing(offset, mixed)), crossing(offset, shifted))
        burden = impulse, add(twist, cross(offset, impulse)), sliding, shifted, plus(turning, levered)
        if place != member.burden:  # the last child has been here already
            burden = _together(_read(stored), burden)
        stored.impulse, stored.twist, stored.sliding, stored.mixed, stored.turning = burden


@routine
def _find_modes(work: Record, slot: int) -> None:
    member = member_at(work, slot)
    offset = node_at(work.nodes, member.node).offset
    for level in range(member.start, member.depth):
        if level < member.own:
            inherited = mode_of(work, member_at(work, member.parent), level)
            velocity, spin = velocity_at(inherited.velocity, inherited.spin, offset), inherited.spin
        else:
            velocity, spin = freedom_of(work, member, level).velocity, freedom_of(work, member, level).spin
        rate = splat(1.0)
        for later in range(max(level + 1, member.own), member.depth):
            freedom = freedom_of(work, member, later)
            rate = dot(velocity, freedom.by_velocity) + dot(spin, freedom.by_spin)
            velocity, spin = add_scaled(velocity, freedom.velocity, rate), add_scaled(spin, freedom.spin, rate)
        mode = mode_of(work, member, level)
        mode.velocity, mode.spin, mode.rate = velocity, spin, rate


@routine
def join_trees(work: Record, order: Array) -> None:
    """Once every node is started: the modes, and the speeds that come nearest the bodies' loose motion."""
    for place in range(len(order) - 1, -1, -1):
        _condense(work, order[place])
    for slot in order:
        _find_modes(work, slot)

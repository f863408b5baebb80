"""The motion that a tree of joints allows, by the articulated-body method.

One pass from the leaves finds the inertia that each freedom feels while all beyond it swing freely. One pass from
the root then finds its mode: how each body moves when only that freedom is driven. Modes exchange no momentum with
each other, so each has a speed of its own, and no impulse can pull a joint apart.
"""

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.vectors import Vec, add, add_scaled, cross, dot, from_frame, into_frame, scale, sub
from keel_gym.engines.simd.bodies import velocity_at
from keel_gym.engines.simd.lanes import nothing, splat, where
from keel_gym.engines.simd.matrices import add_outer, crossing, diagonal, plus, swept, tensor, transposed
from keel_gym.engines.simd.response import freedom_of, member_at, mode_of, power
from keel_gym.engines.simd.state import body_at, node_at


@routine
def wake_roots(work: Record, order: Array, moving: Array) -> None:
    """Leave out the freedoms of a root that is still in every lane of this block."""
    for slot in order:
        member = member_at(work, slot)
        if member.parent >= 0:
            member.start = member_at(work, member.parent).start
        elif member.depth:
            member.start = 0 if moving[slot] else member.depth


@inline
def start_node(node: Record, body: Record, velocity: Vec, spin: Vec) -> None:
    """Given one motion that the joints allow, note the momentum that the body has beyond it."""
    inertia = tensor(body.orientation, body.inertia)
    node.velocity, node.spin = velocity, spin
    node.sliding, node.mixed, node.turning = diagonal(body.mass), diagonal(0.0), inertia
    node.impulse, node.twist = scale(sub(body.velocity, velocity), body.mass), from_frame(inertia, sub(body.spin, spin))


@routine
def start_root(work: Record, slot: int) -> None:
    member, body = member_at(work, slot), body_at(work.bodies, slot)
    node, axes = node_at(work.nodes, member.node), diagonal(1.0)
    node.velocity, node.spin = body.velocity, body.spin
    if member.start < member.depth:
        start_node(node, body, body.velocity, body.spin)
        for axis in range(3):
            along, about = freedom_of(work, member, axis), freedom_of(work, member, 3 + axis)
            along.velocity, along.spin, about.velocity, about.spin = axes[axis], nothing(), nothing(), axes[axis]


@routine
def _condense(work: Record, slot: int) -> None:
    """Give each of a body's freedoms its share of the momentum, and hand the parent what its joint passes on."""
    member = member_at(work, slot)
    node, dynamic = node_at(work.nodes, member.node), body_at(work.bodies, slot).dynamic > 0.0
    carried = member.parent >= 0 and member.start < member.own
    for level in range(member.depth - 1, max(member.own, member.start) - 1, -1):
        freedom = freedom_of(work, member, level)
        force = add(from_frame(node.sliding, freedom.velocity), from_frame(node.mixed, freedom.spin))
        torque = add(into_frame(node.mixed, freedom.velocity), from_frame(node.turning, freedom.spin))
        ease = where(dynamic, 1.0 / power(freedom, force, torque), 0.0)
        speed, by_velocity, by_spin = (
            ease * power(freedom, node.impulse, node.twist),
            scale(force, -ease),
            scale(torque, -ease),
        )
        freedom.ease, freedom.speed, freedom.by_velocity, freedom.by_spin = ease, speed, by_velocity, by_spin
        if carried or level > member.own:
            node.impulse, node.twist = add_scaled(node.impulse, force, -speed), add_scaled(node.twist, torque, -speed)
            node.sliding, node.mixed = (
                add_outer(node.sliding, force, by_velocity),
                add_outer(node.mixed, force, by_spin),
            )
            node.turning = add_outer(node.turning, torque, by_spin)
    if carried:
        parent, offset = node_at(work.nodes, member_at(work, member.parent).node), node.offset
        parent.impulse = add(parent.impulse, node.impulse)
        parent.twist = add(parent.twist, add(node.twist, cross(offset, node.impulse)))
        mixed = plus(node.mixed, swept(node.sliding, offset))
        levered = plus(transposed(crossing(offset, node.mixed)), crossing(offset, mixed))
        parent.turning = plus(parent.turning, plus(node.turning, levered))
        parent.sliding, parent.mixed = plus(parent.sliding, node.sliding), plus(parent.mixed, mixed)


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

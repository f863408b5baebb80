"""How bodies answer an impulse, whether they are loose or in a tree.

In a tree, a body's motion is its node's plus each mode times its freedom's speed. An impulse changes only those
speeds, so the body's own record is out of date until it is refreshed.
"""

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.lanes import nothing
from keel_gym.compiled.memory import record_at
from keel_gym.compiled.vectors import Basis, Real, Vec, add, add_scaled, cross, dot, from_frame, scale, sub
from keel_gym.engines.simd.bodies import velocity_at
from keel_gym.engines.simd.matrices import add_outer, crossing, diagonal, plus, swept
from keel_gym.engines.simd.state import POINTS, SWAY, body_at, freedom_at, lever_at, mode_at, node_at
from keel_gym.engines.simd.topology import MEMBER

_MEMBER_SIZE, _SWAY_SIZE = MEMBER.itemsize, SWAY.itemsize


@inline
def member_at(work: Record, slot: int) -> Record:
    return record_at(work.members + slot * _MEMBER_SIZE, MEMBER)


@inline
def mode_of(work: Record, member: Record, level: int) -> Record:
    return mode_at(work.modes, member.modes + level)


@inline
def freedom_of(work: Record, member: Record, level: int) -> Record:
    return freedom_at(work.freedoms, member.path[level])


@inline
def power(mode: Record, force: Vec, torque: Vec) -> Real:
    return dot(mode.velocity, force) + dot(mode.spin, torque)


@routine
def refresh(work: Record, slot: int) -> None:
    member, body = member_at(work, slot), body_at(work.bodies, slot)
    node = node_at(work.nodes, member.node)
    velocity, spin = node.velocity, node.spin
    for level in range(member.start, member.depth):
        mode, speed = mode_of(work, member, level), freedom_of(work, member, level).speed
        velocity, spin = add_scaled(velocity, mode.velocity, speed), add_scaled(spin, mode.spin, speed)
    body.velocity, body.spin = velocity, spin


@inline
def shove_loose(body: Record, impulse: Vec, twist: Vec) -> None:
    body.velocity = add_scaled(body.velocity, impulse, body.inverse_mass)
    body.spin = add(body.spin, from_frame(body.inverse_inertia, twist))


@routine
def shove(work: Record, slot: int, impulse: Vec, twist: Vec) -> None:
    member = member_at(work, slot)
    if not member.in_tree:
        shove_loose(body_at(work.bodies, slot), impulse, twist)
    for level in range(member.start, member.depth):
        freedom = freedom_of(work, member, level)
        freedom.speed += freedom.ease * power(mode_of(work, member, level), impulse, twist)


# The same at the points of a pair. A body that is still in every lane is left out, as it would only add zeros.


@inline
def _sway(work: Record, info: Record, number: int) -> Record:
    return record_at(work.sways + (info.index * work.most_sways + number) * _SWAY_SIZE, SWAY)


@inline
def _lever(work: Record, info: Record, point_number: int, number: int) -> Record:
    return lever_at(work.levers, (info.index * POINTS + point_number) * work.most_sways + number)


@inline
def _mode_number(member: Record, level: int, freedom: int) -> int:
    return member.modes + level if member.start <= level < member.depth and member.path[level] == freedom else 0


@routine
def sort_bodies(work: Record, info: Record, moving: Array) -> None:
    """Note which of a new pair's bodies are loose, and list each freedom that moves either."""
    a, b = member_at(work, info.body_a), member_at(work, info.body_b)
    info.loose_a, info.loose_b = moving[info.body_a] and not a.in_tree, moving[info.body_b] and not b.in_tree
    info.jointed, info.sways = a.in_tree | b.in_tree, 0
    for own, second in ((a, False), (b, True)):
        for level in range(own.start, own.depth):
            freedom = own.path[level]
            if not (second and _mode_number(a, level, freedom)):
                sway = _sway(work, info, info.sways)
                sway.freedom, sway.a, sway.b = freedom, _mode_number(a, level, freedom), _mode_number(b, level, freedom)
                info.sways += 1


@inline
def _loose_mobility(body: Record, arm: Vec) -> Basis:
    return plus(diagonal(body.inverse_mass), crossing(arm, swept(body.inverse_inertia, arm)))


@inline
def _node_velocity(work: Record, slot: int, arm: Vec) -> Vec:
    member = member_at(work, slot)
    node = node_at(work.nodes, member.node)
    return velocity_at(node.velocity, node.spin, arm) if member.in_tree else nothing()


@inline
def prepare_point(work: Record, info: Record, point: Record, point_number: int) -> Basis:
    """Find a point's levers. Returns the change in its slip for a unit impulse along each axis."""
    total = diagonal(0.0)
    if info.loose_a:
        total = _loose_mobility(body_at(work.bodies, info.body_a), point.arm_a)
    if info.loose_b:
        total = plus(total, _loose_mobility(body_at(work.bodies, info.body_b), point.arm_b))
    if info.jointed:
        point.drift = sub(
            _node_velocity(work, info.body_b, point.arm_b), _node_velocity(work, info.body_a, point.arm_a)
        )
    for number in range(info.sways):
        sway, lever = _sway(work, info, number), nothing()
        if sway.b:
            mode = mode_at(work.modes, sway.b)
            lever = velocity_at(mode.velocity, mode.spin, point.arm_b)
        if sway.a:
            mode = mode_at(work.modes, sway.a)
            lever = sub(lever, velocity_at(mode.velocity, mode.spin, point.arm_a))
        _lever(work, info, point_number, number).lever = lever
        total = add_outer(total, lever, scale(lever, freedom_at(work.freedoms, sway.freedom).ease))
    return total


@inline
def slip_at(work: Record, info: Record, point: Record, point_number: int) -> Vec:
    """The velocity of b past a."""
    a, b, slip = body_at(work.bodies, info.body_a), body_at(work.bodies, info.body_b), nothing()
    if info.loose_b:
        slip = velocity_at(b.velocity, b.spin, point.arm_b)
    if info.loose_a:
        slip = sub(slip, velocity_at(a.velocity, a.spin, point.arm_a))
    if info.jointed:
        slip = add(slip, point.drift)
        for number in range(info.sways):
            speed = freedom_at(work.freedoms, _sway(work, info, number).freedom).speed
            slip = add_scaled(slip, _lever(work, info, point_number, number).lever, speed)
    return slip


@inline
def strike_trees(work: Record, info: Record, point_number: int, impulse: Vec) -> None:
    for number in range(info.sways):
        freedom = freedom_at(work.freedoms, _sway(work, info, number).freedom)
        freedom.speed += freedom.ease * dot(_lever(work, info, point_number, number).lever, impulse)


@inline
def strike(work: Record, info: Record, point: Record, point_number: int, impulse: Vec) -> None:
    """Give b an impulse, and a its opposite."""
    if info.loose_a:
        shove_loose(body_at(work.bodies, info.body_a), scale(impulse, -1.0), cross(impulse, point.arm_a))
    if info.loose_b:
        shove_loose(body_at(work.bodies, info.body_b), impulse, cross(point.arm_b, impulse))
    strike_trees(work, info, point_number, impulse)

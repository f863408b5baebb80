"""How a body answers an impulse, whether it is loose or in a tree.

In a tree, a body's motion is its node's plus each mode times its freedom's speed. An impulse changes only those
speeds, so the body's own record is out of date until it is refreshed.
"""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.memory import record_at
from keel_gym.compiled.vectors import Basis, Real, Vec, add, add_scaled, dot, from_frame, scale, sub
from keel_gym.engines.simd.bodies import velocity_at
from keel_gym.engines.simd.lanes import nothing
from keel_gym.engines.simd.matrices import add_outer, crossing, diagonal, plus, swept
from keel_gym.engines.simd.state import body_at, freedom_at, mode_at, node_at
from keel_gym.engines.simd.topology import MEMBER

_MEMBER_SIZE = MEMBER.itemsize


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
    if member.in_tree:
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


@inline
def shove(work: Record, slot: int, impulse: Vec, twist: Vec) -> None:
    member = member_at(work, slot)
    if not member.in_tree:
        shove_loose(body_at(work.bodies, slot), impulse, twist)
    for level in range(member.start, member.depth):
        freedom = freedom_of(work, member, level)
        freedom.speed += freedom.ease * power(mode_of(work, member, level), impulse, twist)


@inline
def _mode_number(member: Record, level: int, freedom: int) -> int:
    return member.modes + level if member.start <= level < member.depth and member.path[level] == freedom else 0


@inline
def _modes_between(a: Record, b: Record, number: int) -> tuple[int, int, int]:
    """Numbers below the sum of the depths give each freedom of either body once, with its two modes; else two 0s."""
    if number < a.depth:
        return a.path[number], _mode_number(a, number, a.path[number]), _mode_number(b, number, a.path[number])
    level = number - a.depth
    freedom = b.path[level]
    return freedom, 0, 0 if _mode_number(a, level, freedom) else _mode_number(b, level, freedom)


@inline
def _loose_mobility(body: Record, arm: Vec) -> Basis:
    return plus(diagonal(body.inverse_mass), crossing(arm, swept(body.inverse_inertia, arm)))


@inline
def point_mobility(work: Record, slot_a: int, slot_b: int, arm_a: Vec, arm_b: Vec) -> Basis:
    """The change in two bodies' relative velocity at a point, for a unit impulse between them along each axis."""
    a, b, total = member_at(work, slot_a), member_at(work, slot_b), (nothing(), nothing(), nothing())
    if not a.in_tree:
        total = _loose_mobility(body_at(work.bodies, slot_a), arm_a)
    if not b.in_tree:
        total = plus(total, _loose_mobility(body_at(work.bodies, slot_b), arm_b))
    for number in range(a.depth + b.depth):
        freedom, first, second = _modes_between(a, b, number)
        if first or second:
            of_a, of_b = mode_at(work.modes, first), mode_at(work.modes, second)
            lever = sub(velocity_at(of_b.velocity, of_b.spin, arm_b), velocity_at(of_a.velocity, of_a.spin, arm_a))
            total = add_outer(total, lever, scale(lever, freedom_at(work.freedoms, freedom).ease))
    return total

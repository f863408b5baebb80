"""Contact constraints: soft, speculative, and started from the last substep's impulses."""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import (
    Mask,
    bits,
    choose,
    first_int32,
    from_bits,
    least,
    most,
    nothing,
    splat,
    where,
)
from keel_gym.compiled.vectors import Real, Vec, add, add_scaled, cross, dot, from_frame, length, scale, sub
from keel_gym.engines.simd.bodies import swing, velocity_at
from keel_gym.engines.simd.manifolds import APART, collide
from keel_gym.engines.simd.response import prepare_point, shove_loose, slip_at, strike, strike_trees
from keel_gym.engines.simd.state import POINTS, body_at, pair_at, point_at, shape_at, touch_at, value_at

BOUNCE_THRESHOLD = 0.2  # m/s, as in pybullet
_PUSH_OUT_SPEED = 3.0
_LOCKED = 1e-3  # joints have locked a direction that gives by less than this share of what all bodies as one would
_TOLERANCE = 0.004  # a speed does not matter if it covers less than this share of the skin in a substep
# An overlap is a heavily damped spring that swings once in eight substeps. A stiffer one sets tall stacks rocking.
_OMEGA, _DAMPING_RATIO = 0.25 * math.pi, 10.0
_STIFFNESS = _OMEGA * (2.0 * _DAMPING_RATIO + _OMEGA)
_PUSH_OUT_RATE, _FIRMNESS = _OMEGA / (2.0 * _DAMPING_RATIO + _OMEGA), _STIFFNESS / (1.0 + _STIFFNESS)


@inline
def _mass_for(give: Real, least_give: Real) -> Real:
    """1 / give, falling smoothly to 0 for a direction in which joints let nothing move."""
    floor = _LOCKED * least_give
    return give / (give * give + floor * floor)


@routine
def _weigh(work: Record, info: Record, number: int, normal: Vec, mask: Mask) -> None:
    """Find the masses that a point's push and rub move, and the slip that a push drags along."""
    least_give = value_at(work.least_give, 0).value
    point = point_at(work.points, info.index * POINTS + number)
    x, y, z = mobility = prepare_point(work, info, point, number)
    pushed = from_frame(mobility, normal)
    give = dot(pushed, normal)
    # One mass for both tangents, the lighter, so that friction opposes the slip exactly.
    mean = 0.5 * (x[0] + y[1] + z[2] - give)
    mean_square = 0.5 * (dot(x, x) + dot(y, y) + dot(z, z) + give * give) - dot(pushed, pushed)
    largest = mean + math.sqrt(most(mean_square - mean * mean, 0.0))
    point.mass = where(mask, _mass_for(give, least_give), point.mass)
    point.rub_mass = where(mask, _mass_for(largest, least_give), point.rub_mass)
    point.drag = choose(mask, add_scaled(pushed, normal, -give), point.drag)


@routine
def weigh_jointed_pair(work: Record, info: Record) -> None:
    """These masses change with the whole tree's pose, and so cannot be kept with the manifold.

    Joints may leave no way out of an overlap, so a push that grew until it ended would wreck the tree. Instead the
    spring is stiff enough for the weight of all bodies while it is shallow, and beyond that only for the point's own.
    """
    pair = pair_at(work.pairs, info.index)
    shallow, pair.most_give = pair.most_give, splat(APART)
    for number in range(POINTS):
        if info.points >> number & 1:
            point = point_at(work.points, info.index * POINTS + number)
            _weigh(work, info, number, pair.normal, point.firmness > 0.0)
            overlaps = (point.firmness > 0.0) & (point.firmness < 1.0)
            share = point.mass * value_at(work.least_give, 0).value
            point.firmness = where(overlaps, _STIFFNESS / (_STIFFNESS + least(share, 1.0)), point.firmness)
            push_out = most(least(point.target, shallow), point.target * share) / most(share * share, 1.0)
            point.target = where(overlaps, push_out, point.target)


@routine
def _renew(work: Record, info: Record, due: Mask, margin: Real, substep: float) -> None:
    """Make the manifold anew in some lanes."""
    a, b, pair = body_at(work.bodies, info.body_a), body_at(work.bodies, info.body_b), pair_at(work.pairs, info.index)
    shape_a, shape_b = shape_at(work.shapes, info.a), shape_at(work.shapes, info.b)
    # A gap's plane reaches past the shapes, and would stop a fast body that is about to miss. So close in on the
    # time of impact, and take the manifold there.
    velocity, time, closing = sub(b.velocity, a.velocity), splat(0.0), due
    normal = nothing()
    for attempt in range(4):
        normal, gap = collide(work.touches, closing, shape_a, shape_b, scale(velocity, time), margin)
        speed = -dot(velocity, normal)
        closing &= (gap > 0.25 * least(shape_a.skin, shape_b.skin)) & (gap < speed * (substep - time))
        if attempt == 3 or not bits(closing):
            break
        time = where(closing, time + gap / speed, time)

    pair.normal = choose(due, normal, pair.normal)
    pair.friction, pair.bounce = shape_a.friction * shape_b.friction, shape_a.restitution * shape_b.restitution
    for number in range(POINTS):
        touch, point = touch_at(work.touches, number), point_at(work.points, info.index * POINTS + number)
        valid = due & (touch.gap < margin)
        point.gap = where(due, where(valid, touch.gap + most(-dot(velocity, normal), 0.0) * time, APART), point.gap)
        if bits(valid):
            arm_a, arm_b = sub(touch.point, a.position), sub(touch.point, add_scaled(b.position, velocity, time))
            point.arm_a, point.arm_b = choose(valid, arm_a, point.arm_a), choose(valid, arm_b, point.arm_b)
            if not info.jointed:
                _weigh(work, info, number, normal, valid)


@routine
def update_pair(work: Record, info: Record, gravity: Vec, substep: float) -> None:
    """Get a pair ready for this substep. A manifold is kept while its shapes have barely moved."""
    a, b, pair = body_at(work.bodies, info.body_a), body_at(work.bodies, info.body_b), pair_at(work.pairs, info.index)
    shape_a, shape_b = shape_at(work.shapes, info.a), shape_at(work.shapes, info.b)
    near, skin = from_bits(info.near), least(shape_a.skin, shape_b.skin)
    travel = (length(sub(b.velocity, a.velocity)) + swing(a, shape_a) + swing(b, shape_b)) * substep
    due = near & (pair.travel + travel > 0.5 * skin)
    pair.travel = where(near, where(due, 0.0, pair.travel) + travel, APART)
    if bits(due):
        _renew(work, info, due, skin + travel, substep)
    solid = near & (first_int32(shape_a.sensor_word) + first_int32(shape_b.sensor_word) == 0.0)
    normal, sensed = pair.normal, near & ~solid
    falling = dot(gravity, normal) * (b.dynamic - a.dynamic) * substep
    pair.tolerance = _TOLERANCE * skin * (1.0 / substep)
    pair.most_give = 0.5 * skin * (_PUSH_OUT_RATE / substep)  # so that no load sinks a body past half its skin
    info.solid = info.points = info.touching = 0
    for number in range(POINTS):
        point = point_at(work.points, info.index * POINTS + number)
        gap = point.gap
        used = solid & (gap < APART)
        point.push = where(used, point.push, 0.0)
        point.rub = choose(used, add_scaled(point.rub, normal, -dot(point.rub, normal)), nothing())
        if not bits(near & (gap < APART)):
            continue
        moving_a = velocity_at(a.velocity_before, a.spin_before, point.arm_a)
        speed = dot(sub(velocity_at(b.velocity_before, b.spin_before, point.arm_b), moving_a), normal)
        if bits(sensed):
            point.gap = where(sensed, gap + (speed + falling) * substep, gap)
            _note_touch(info, pair, a, point, sensed & (least(gap, point.gap) < 0.0), splat(0.0))
        if bits(used):
            info.solid |= bits(used)
            info.points |= 1 << number
            point.approach = where(speed < -BOUNCE_THRESHOLD, -speed - where(point.push > 0.0, 0.0, falling), 0.0)
            apart, push_out = gap > 0.0, least(-gap * (_PUSH_OUT_RATE / substep), _PUSH_OUT_SPEED)
            point.target = where(apart, -gap * (1.0 / substep), push_out)
            point.firmness = where(used, where(apart, 1.0, _FIRMNESS), 0.0)


@inline
def _note_touch(info: Record, pair: Record, a: Record, point: Record, touching: Mask, push: Real) -> None:
    info.touching |= bits(touching)
    info.touched |= bits(touching)
    harder = touching & (push > pair.hardest)
    pair.impulse += where(touching, push, 0.0)
    if bits(harder):
        pair.hardest, pair.direction = where(harder, push, pair.hardest), choose(harder, pair.normal, pair.direction)
        pair.point = choose(harder, add(a.position, point.arm_a), pair.point)


@routine
def warm_start_pair(work: Record, info: Record) -> None:
    normal, total, twist_a, twist_b = pair_at(work.pairs, info.index).normal, nothing(), nothing(), nothing()
    for number in range(POINTS):
        if info.points >> number & 1:
            point = point_at(work.points, info.index * POINTS + number)
            impulse = add_scaled(point.rub, normal, point.push)
            strike_trees(work, info, number, impulse)
            total = add(total, impulse)
            twist_a, twist_b = add(twist_a, cross(impulse, point.arm_a)), add(twist_b, cross(point.arm_b, impulse))
    if info.loose_a and info.points:
        shove_loose(body_at(work.bodies, info.body_a), scale(total, -1.0), twist_a)
    if info.loose_b and info.points:
        shove_loose(body_at(work.bodies, info.body_b), total, twist_b)


@routine
def solve_pair(work: Record, info: Record, live: Mask, backwards: int) -> int:
    """One pass over a pair's points. Returns the lanes where it still made a difference."""
    a, b, pair = body_at(work.bodies, info.body_a), body_at(work.bodies, info.body_b), pair_at(work.pairs, info.index)
    normal, change = pair.normal, splat(0.0)
    for turn in range(POINTS):
        number = POINTS - 1 - turn if backwards else turn
        if info.points >> number & 1:
            point = point_at(work.points, info.index * POINTS + number)
            active = live & (point.firmness > 0.0)
            slip = slip_at(work, info, point, number)
            speed = dot(slip, normal)
            push = most(point.push + point.mass * (point.target - speed), 0.0)
            push = most(point.firmness * push, push - point.mass * pair.most_give)
            slip = add_scaled(add_scaled(slip, normal, -speed), point.drag, push - point.push)
            rub = add_scaled(point.rub, slip, -point.rub_mass)
            limit, size = pair.friction * push, dot(rub, rub)
            sliding = active & (size > limit * limit)
            if bits(sliding):
                rub = choose(sliding, scale(rub, limit / math.sqrt(size)), rub)
            push, rub = where(active, push, point.push), choose(active, rub, point.rub)
            impulse = add_scaled(sub(rub, point.rub), normal, push - point.push)
            point.push, point.rub = push, rub
            strike(work, info, point, number, impulse)
            change = most(change, dot(impulse, impulse))
    give = a.inverse_mass + b.inverse_mass
    return bits(change * give * give > pair.tolerance * pair.tolerance)


@routine
def relax_pair(work: Record, info: Record, substep: float) -> int:
    """After the bodies have moved: aim to take back the speed that pushed them apart, and to bounce.

    Returns the lanes that are not there yet; a pile at rest already is.
    """
    changed = 0
    a, pair = body_at(work.bodies, info.body_a), pair_at(work.pairs, info.index)
    for number in range(POINTS):
        if info.points >> number & 1:
            point = point_at(work.points, info.index * POINTS + number)
            used = point.firmness > 0.0
            speed = dot(slip_at(work, info, point, number), pair.normal)
            point.gap = where(used, point.gap + speed * substep, point.gap)
            hit = point.push > 0.0
            point.approach = where(hit, point.approach * pair.bounce, 0.0)
            # An open point keeps its target: slowing it for the next substep would cost it its bounce.
            point.target = where(hit, point.approach, least(point.target, 0.0))
            changed |= bits(hit & (abs(point.target - speed) > pair.tolerance))
            point.firmness = where(used, 1.0, 0.0)
            _note_touch(info, pair, a, point, used & (hit | (point.gap < 0.0)), splat(0.0))
    return changed


@routine
def finish_pair(work: Record, info: Record) -> None:
    a, pair = body_at(work.bodies, info.body_a), pair_at(work.pairs, info.index)
    for number in range(POINTS):
        if info.points >> number & 1:
            point = point_at(work.points, info.index * POINTS + number)
            _note_touch(info, pair, a, point, point.push > 0.0, point.push)
            bounced = point.approach > 0.0  # that impulse is no guide to the next
            point.push, point.rub = where(bounced, 0.0, point.push), choose(bounced, nothing(), point.rub)

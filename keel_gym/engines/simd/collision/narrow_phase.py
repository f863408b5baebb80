"""From a collider's points to each law's.

The rigid law's are speculative: a point still apart limits how far its shapes may close. Its plane reaches past the
shapes, and would stop a body that is about to miss. So a fast pair is first moved to its time of impact by
conservative advancement, t += distance / closing speed, and its points are taken there.
"""

import math

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import BYTES, bits, choose, from_bits, most, nothing, splat, where
from keel_gym.compiled.structs import Stage, address, lanes_at, run
from keel_gym.compiled.vectors import Real, Vec, add, add_scaled, cross, dot, length, scale, sub
from keel_gym.engines.simd.collision.records import POINT
from keel_gym.engines.simd.collision.workspace import CAPSULE, SKIN, work_at

ADVANCES = 8
ARRIVED = 0.002  # an advance ends within this share of the skin
_POINT_WORDS = POINT.dtype.itemsize // BYTES


@inline
def _default_tangent(normal: Vec) -> Vec:
    """MuJoCo's choice: what lies across the normal of the file's Y axis, or of its Z if the normal is near Y."""
    by_y = abs(normal[2]) < 0.5
    along = where(by_y, -normal[2], normal[1])
    axis = splat(0.0), where(by_y, 0.0, 1.0), where(by_y, -1.0, 0.0)
    if not bits(abs(along) > 0.0):
        return axis
    return scale(add_scaled(axis, normal, -along), 1.0 / math.sqrt(1.0 - along * along))


@inline
def _tangent_along(axis: Vec, normal: Vec) -> Vec:
    """What lies across the normal of `axis`; failing that, of X; and failing that, the default."""
    across = cross(normal, cross(axis, normal))
    lost = dot(across, across) < 1e-30
    if bits(lost):
        spare = choose(abs(normal[0]) < 0.9, add_scaled((1.0, 0.0, 0.0), normal, -normal[0]), _default_tangent(normal))
        across = choose(lost, spare, across)
    return scale(across, 1.0 / length(across))


@inline
def _finish(work: Record, point: Record, position: Vec, separation: Real) -> Vec:
    """Name a point's pair, turn its normal from a to b, and leave harmless numbers in its unused lanes."""
    used = from_bits(point.lanes)
    point.a, point.b, point.material = min(work.first, work.second), max(work.first, work.second), work.material
    normal = scale(point.normal, 1.0 if work.first < work.second else -1.0)
    point.normal = normal = choose(used, normal, (0.0, 1.0, 0.0))
    point.position, point.separation = choose(used, position, nothing()), where(used, separation, 0.0)
    return normal


@Stage
def find_soft_points(place: int) -> int:
    work = work_at(place)
    first, second, material = work.shapes[work.first], work.shapes[work.second], work.materials[work.material]
    sensors, start = first.sensors | second.sensors, work.count
    work.margin = where(from_bits(sensors), 0.0, material.margin + material.gap)
    run(work.collider, place)
    if work.count > work.capacity:
        return 0
    for index in range(start, work.count):
        point = work.points[index]
        normal = _finish(work, point, point.position, point.separation)
        if work.lanes & first.has_plane & bits(second.form == CAPSULE):
            point.tangent = _tangent_along(choose(from_bits(point.lanes), second.axes[1], (1.0, 0.0, 0.0)), normal)
        else:
            point.tangent = _default_tangent(normal)
        point.lanes, point.sensed = point.lanes & ~sensors, point.lanes & sensors
    return 0


@inline
def _velocity_at(shape: Record, position: Vec) -> Vec:
    return add(shape.velocity, cross(shape.angular_velocity, sub(position, shape.center)))


@Stage
def find_rigid_points(place: int) -> int:
    work = work_at(place)
    first, second, substep = work.shapes[work.first], work.shapes[work.second], work.shared[0].substep
    sensors, start = first.sensors | second.sensors, work.count
    skin = SKIN * work.materials[work.material].thickness
    # The pair's motion is that of the smaller shape, as the larger sees it.
    small_second = second.swing + second.radius <= first.swing + first.radius
    velocity, swing = sub(second.velocity, first.velocity), splat(0.0)
    if first.turning | second.turning:
        arm = sub(second.center, first.center)
        velocity = sub(velocity, cross(choose(small_second, first.angular_velocity, second.angular_velocity), arm))
        swing = length(sub(second.angular_velocity, first.angular_velocity)) * where(
            small_second, second.swing, first.swing
        )
    work.travel = travel = scale(velocity, substep)
    work.margin = skin + (length(velocity) + swing) * substep
    work.slop, work.shift, work.distance = where(from_bits(sensors), 0.0, 0.5 * skin), nothing(), splat(0.0)
    time = splat(0.0)  # in substeps
    for advance in range(ADVANCES + 1):
        work.count = start
        run(work.collider, place)
        if work.count > work.capacity:
            return 0
        closing = -dot(travel, work.direction)
        early = from_bits(work.lanes) & (work.distance > ARRIVED * skin) & (work.distance < closing * (1.0 - time))
        if advance == ADVANCES or not bits(early):
            break
        early &= dot(travel, travel) - closing * closing > (0.05 * skin) * (0.05 * skin)  # head on, nothing changes
        if not bits(early):
            break
        time = where(early, time + work.distance / closing, time)
        work.shift = scale(travel, time)

    on_second = (work.poses[second.body].dynamic > 0.0) & (small_second | (work.poses[first.body].dynamic == 0.0))
    # A plane parts these all through the substep, so none of their points may close by their travel alone.
    clear, kept = (work.distance > ARRIVED * skin) & (work.distance >= closing * (1.0 - time)), start
    for index in range(start, work.count):
        point = work.points[index]
        half = 0.5 * point.separation
        position = add_scaled(point.position, point.normal, where(on_second, half, -half))
        separation = point.separation
        if advance:
            position = choose(on_second, sub(position, work.shift), position)
            separation += most(-dot(travel, point.normal), 0.0) * time
        if bits(clear):
            separation = where(clear, most(separation, -dot(travel, point.normal)), separation)
        sensed = point.lanes & sensors
        if sensed:
            speed = dot(sub(_velocity_at(second, position), _velocity_at(first, position)), point.normal)
            sensed &= bits((separation < 0.0) | (separation + speed * substep < 0.0))
        normal = _finish(work, point, position, separation)
        point.tangent = (-normal[1], normal[0], splat(0.0)) if work.planar else _default_tangent(normal)
        point.lanes, point.sensed = point.lanes & ~sensors, sensed
        if point.lanes | sensed:
            if kept < index:
                _swap(work.points[kept], point)
            kept += 1
    work.count = kept
    return 0


@inline
def _swap(one: Record, other: Record) -> None:
    these, those = lanes_at(address(one)), lanes_at(address(other))
    for word in range(_POINT_WORDS):
        these[word], those[word] = those[word], these[word]


@Stage
def merge_points(place: int) -> int:
    """Sort the points from `first` on by feature, and join those that share one. Their lanes are disjoint."""
    work = work_at(place)
    kept = work.first
    for index in range(work.first, work.count):
        point, target = work.points[index], work.first
        while target < kept and work.points[target].feature < point.feature:
            target += 1
        twin = work.points[target]
        if target < kept and twin.feature == point.feature:
            mask = from_bits(point.lanes | point.sensed)
            twin.position = choose(mask, point.position, twin.position)
            twin.normal, twin.tangent = (
                choose(mask, point.normal, twin.normal),
                choose(mask, point.tangent, twin.tangent),
            )
            twin.separation = where(mask, point.separation, twin.separation)
            twin.lanes, twin.sensed = twin.lanes | point.lanes, twin.sensed | point.sensed
        else:
            for later in range(index, target, -1):
                _swap(work.points[later], work.points[later - 1])
            kept += 1
    work.count = kept
    return 0

"""Shapes in lanes: reading them from the Model, and putting them where their bodies are."""

import math

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import (
    WIDTH,
    bits,
    choose,
    from_bits,
    gather_one,
    in_lane,
    least,
    magnitudes,
    most,
    nothing,
    share_a_bit,
    splat,
    where,
    whole_number,
    with_lane,
)
from keel_gym.compiled.structs import Stage, load_lanes, row_address
from keel_gym.compiled.vectors import Vec, add, add_scaled, basis, cross, dot, from_frame, length, scale, sub, times
from keel_gym.engines.protocol import SHAPE, offset_of
from keel_gym.engines.simd.collision.workspace import (
    CAPSULE,
    CYLINDER,
    FAR,
    FORM_OF_KIND,
    HEIGHT_FIELD,
    HULL,
    PLANE,
    SKIN,
    SPHERE,
    SURFACE,
    first_lane,
    with_vector,
    work_at,
)

_KIND, _CATEGORY, _MASK = (offset_of(SHAPE, name) for name in ("kind", "category", "mask"))
_LEAST_THICKNESS = 0.01  # as a share of reach, so that a line or a sheet has some
_FIXED_THICKNESS = 0.25  # the same for what cannot be pushed: a thin wall or floor need not tighten tolerances


@inline
def _measure_meshes(work: Record, shape: Record, lanes: int) -> Vec:
    """Set the form and bounds of the lanes with a mesh. Returns the half-extents of a box with its inertia."""
    extent, variance = (splat(1.0), splat(1.0), splat(1.0)), nothing()
    ids, concave = whole_number(shape.mesh), bits(share_a_bit(shape.concave, shape.concave))
    for lane in range(WIDTH):
        if lanes >> lane & 1:
            mesh = work.meshes[int(in_lane(ids, lane))]
            extent = with_vector(extent, lane, (mesh.extent[0], max(mesh.extent[1], mesh.depth), mesh.extent[2]))
            variance = with_vector(variance, lane, (mesh.covariance[0], mesh.covariance[4], mesh.covariance[8]))
            if mesh.grid[0]:
                shape.form = with_lane(shape.form, lane, HEIGHT_FIELD)
            elif concave >> lane & 1 and not work.planar:
                shape.form = with_lane(shape.form, lane, SURFACE)
    shape.half = magnitudes(times(shape.size, extent))
    spread = math.sqrt(3.0 * variance[0]), math.sqrt(3.0 * variance[1]), math.sqrt(3.0 * variance[2])
    return choose(from_bits(lanes), magnitudes(times(shape.size, spread)), shape.size)


@inline
def read_shape(work: Record, slot: int) -> bool:
    """Fill a slot's shape from the tables, and say whether it can touch anything in any lane."""
    shape, first, count = work.shapes[slot], work.shared[0].first, work.shared[0].count
    row, stride = row_address(work.shape_table, first, slot), work.shape_table.stride
    kind = whole_number(gather_one(row + _KIND, stride, count))
    shape.present = bits(kind >= 0.0)
    if shape.present and not work.slots[slot].paired:
        category, mask = gather_one(row + _CATEGORY, stride, count), gather_one(row + _MASK, stride, count)
        shape.present &= bits(share_a_bit(category, category) | share_a_bit(mask, mask))
    if not shape.present:
        return False
    load_lanes(work.shape_table, first, count, slot, shape)
    shape.form = splat(-1.0)
    for each in range(len(FORM_OF_KIND)):
        shape.form = where(kind == each, FORM_OF_KIND[each], shape.form)
    shape.half = core = shape.size
    if bits(shape.form == HULL):
        core = _measure_meshes(work, shape, bits(shape.form == HULL))
    shape.form = form = where(shape.form > SPHERE, HULL, shape.form) if work.planar else shape.form
    only = in_lane(form, first_lane(shape.present))
    shape.only_form = -1 if shape.present & ~bits(form == only) else int(only)
    shape.axes_used = 0 if shape.only_form == SPHERE else 1 if shape.only_form == CAPSULE else 3
    shape.has_plane, shape.sensors = bits(form == PLANE), bits(share_a_bit(shape.sensor, shape.sensor))
    shape.body, shape.local_axes = work.slots[slot].body, basis(shape.rotation)
    shape.off_center = bits(dot(shape.offset, shape.offset) > 0.0)
    shape.angular_velocity, shape.turning = nothing(), 0
    shape.swing = where(form == PLANE, FAR, length(shape.half))
    narrowest = least(least(core[0], core[1]), splat(FAR) if work.planar else core[2]) + shape.radius
    shape.thickness = where(form < SPHERE, FAR, most(narrowest, _LEAST_THICKNESS * shape.swing))
    shape.padding = where(form < SPHERE, 0.0, SKIN * shape.thickness)
    bulk = where(work.poses[shape.body].dynamic > 0.0, 0.0, _FIXED_THICKNESS * shape.swing)
    shape.thickness = most(shape.thickness, bulk)
    if work.soft:
        soft = work.soft_shapes[slot]
        load_lanes(work.soft_table, first, count, slot, soft)
        shape.padding = most(soft.margin + soft.gap, 0.0)
    return True


@Stage
def place_shapes(place: int) -> int:
    """Put the first `to_place` of `movers_first` where their bodies are, and bound what each can reach."""
    work = work_at(place)
    substep = work.shared[0].substep
    for index in range(work.to_place):
        shape = work.shapes[work.movers_first[index]]
        pose = work.poses[shape.body]
        center, arm, padding = pose.position, nothing(), shape.radius + shape.padding
        if shape.off_center:
            arm = from_frame(pose.axes, shape.offset)
            center = add(center, arm)
        shape.center = center
        half, axis = (padding, padding, padding), nothing()
        if shape.axes_used:
            axis = from_frame(pose.axes, shape.local_axes[1])
            half = add_scaled(half, magnitudes(axis), shape.half[1])
            if shape.axes_used == 1:
                shape.axes = axis, axis, axis
            else:
                x, z = from_frame(pose.axes, shape.local_axes[0]), from_frame(pose.axes, shape.local_axes[2])
                shape.axes = x, axis, z
                half = add_scaled(add_scaled(half, magnitudes(x), shape.half[0]), magnitudes(z), shape.half[2])
        low, high = sub(center, half), add(center, half)
        if shape.has_plane:  # only a level one has a bound
            plane, level = shape.form == PLANE, (axis[1] > 0.0) & (abs(axis[0]) + abs(axis[2]) < 1e-12)
            low = choose(plane, (-FAR, -FAR, -FAR), low)
            high = choose(plane, (splat(FAR), where(level, high[1] + 1e-6, FAR), splat(FAR)), high)
        if not work.soft:
            spin = pose.angular_velocity
            shape.velocity = add(pose.velocity, cross(spin, arm)) if shape.off_center else pose.velocity
            travel, swept = scale(shape.velocity, substep), splat(0.0)
            if shape.axes_used:
                axial = where((shape.form == CAPSULE) | (shape.form == CYLINDER), dot(spin, axis), 0.0)
                spin = choose(shape.form == SPHERE, nothing(), add_scaled(spin, axis, -axial))
                shape.angular_velocity, swept = spin, least(length(spin) * substep, 2.0) * shape.swing
                shape.turning = bits(dot(spin, spin) > 0.0)
            low = add(
                low, (least(travel[0], 0.0) - swept, least(travel[1], 0.0) - swept, least(travel[2], 0.0) - swept)
            )
            high = add(high, (most(travel[0], 0.0) + swept, most(travel[1], 0.0) + swept, most(travel[2], 0.0) + swept))
        shape.low, shape.high = low, high
    return 0

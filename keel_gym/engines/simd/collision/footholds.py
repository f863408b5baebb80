"""A small sphere on a height field under the soft law, in lanes. This is what a legged robot spends its time on.

Such a sphere stays within two cells by two, so it can touch only eight triangles, the edges between them and their
middle vertex. The rules are those of `convex.terrain`, which takes any lane that is not so simple.
"""

import math

import numpy as np

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import (
    WIDTH,
    Mask,
    bits,
    choose,
    clamp,
    from_bits,
    in_lane,
    least,
    most,
    nothing,
    splat,
    where,
    whole_number,
)
from keel_gym.compiled.structs import Stage, address, floats_at, run
from keel_gym.compiled.vectors import Real, Vec, add, add_scaled, cross, dot, from_frame, into_frame, scale, sub, unit
from keel_gym.engines.simd.collision.convex.terrain import FAINT, LEAST_FIT
from keel_gym.engines.simd.collision.workspace import FAR, first_lane, point_for, work_at

VERTICES = 9  # numbered by rows of three
_TRIANGLES = np.array([(v, v + b, v + c) for v in (0, 1, 3, 4) for b, c in ((4, 3), (1, 4))])
_MIDDLE, _NONE = 4, -1
_FACE, _AT_MIDDLE = -1.0, 3.0  # where a triangle's nearest point is, besides on its sides 0, 1 and 2
_NEIGHBOURS = np.array(
    [
        [
            next((n for n, other in enumerate(_TRIANGLES) if n != t and {own[k], own[(k + 1) % 3]} < set(other)), _NONE)
            for k in range(3)
        ]
        for t, own in enumerate(_TRIANGLES)
    ]
)
_FAN = np.flatnonzero((_TRIANGLES == _MIDDLE).any(axis=1))


@inline
def _read_window(work: Record, field: Record, center: Vec, reach: Real) -> int:
    """Put the nine vertices, as seen from the sphere's centre, in `work.window`. Returns the lanes that have them."""
    meshes, lanes, simple, window = whole_number(field.mesh), work.lanes, 0, work.window
    x = z = step_x = step_z = splat(0.0)
    heights = floats_at(address(work.window_heights))
    while lanes:
        index = int(in_lane(meshes, first_lane(lanes)))
        mesh, alike = work.meshes[index], meshes == index
        rows, columns = mesh.grid[0] - 1, mesh.grid[1] - 1
        step_x = where(alike, field.size[0] * (2.0 * mesh.extent[0] / columns), step_x)
        step_z = where(alike, field.size[2] * (2.0 * mesh.extent[2] / rows), step_z)
        column = math.floor((center[0] - reach) / step_x + 0.5 * columns)
        row = math.floor(0.5 * rows - (center[2] + reach) / step_z)
        x = where(alike, (column - 0.5 * columns) * step_x - center[0], x)
        z = where(alike, (0.5 * rows - row) * step_z - center[2], z)
        inside = (column >= 0.0) & (column <= columns - 2) & (row >= 0.0) & (row <= rows - 2)
        fits = lanes & bits(alike & inside & (2.0 * reach < least(step_x, step_z)))
        starts = row * (columns + 1) + column
        for lane in range(WIDTH):
            if fits >> lane & 1:
                samples = work.heights + (mesh.first_height + int(in_lane(starts, lane)))
                for vertex in range(VERTICES):
                    heights[vertex * WIDTH + lane] = samples[vertex // 3 * (columns + 1) + vertex % 3]
        simple, lanes = simple | fits, lanes & ~bits(alike)
    for vertex in range(VERTICES):
        height = work.window_heights[vertex] * field.size[1] - center[1]
        window[vertex].vertex = x + vertex % 3 * step_x, height, z - vertex // 3 * step_z
    return simple


@inline
def _side(window: Record, triangle: int, side: int) -> tuple[Vec, Vec]:
    start = window[_TRIANGLES[triangle, side]].vertex
    return start, sub(window[_TRIANGLES[triangle, (side + 1) % 3]].vertex, start)


@inline
def _is_over(window: Record, triangle: int, point: Vec) -> Mask:
    over = from_bits(-1)
    for side in range(3):
        if _NEIGHBOURS[triangle, side] != _NONE:
            start, edge = _side(window, triangle, side)
            over &= dot(cross(edge, sub(point, start)), window[triangle].normal) > 0.0
    return over


@inline
def _find_nearest(window: Record, triangle: int) -> None:
    own, (start, edge) = window[triangle], _side(window, triangle, 0)
    own.normal = unit(cross(edge, _side(window, triangle, 1)[1]))
    own.height = -dot(start, own.normal)
    over = _is_over(window, triangle, nothing())
    nearest, square, place = scale(own.normal, -own.height), where(over, own.height * own.height, FAR), splat(_FACE)
    for side in range(3):
        if _NEIGHBOURS[triangle, side] != _NONE:
            start, edge = _side(window, triangle, side)
            share = clamp(-dot(start, edge) / dot(edge, edge), 0.0, 1.0)
            point = add_scaled(start, edge, share)
            better = ~over & (dot(point, point) < square)
            nearest, square = choose(better, point, nearest), where(better, dot(point, point), square)
            place = where(better, where((share == 0.0) | (share == 1.0), _AT_MIDDLE, side), place)
    own.nearest, own.square, own.place = nearest, square, place


@inline
def _exposure(window: Record, triangle: int) -> tuple[Mask, Mask]:
    """Whether a triangle that shares this one's nearest point has a nearer one, and else an earlier one has it too."""
    own, best, earlier = window[triangle], splat(FAR), from_bits(0)
    for side in range(3):
        other = _NEIGHBOURS[triangle, side]
        if other != _NONE:
            best = where(own.place == side, window[other].square, best)
            earlier |= (own.place == side) & from_bits(-1 if other < triangle else 0)
    if bits(own.place == _AT_MIDDLE):
        for index in range(len(_FAN)):
            best = where(own.place == _AT_MIDDLE, least(window[_FAN[index]].square, best), best)
        earlier |= (own.place == _AT_MIDDLE) & from_bits(-1 if _FAN[0] < triangle else 0)
    return best < own.square * (1.0 - 1e-8), earlier


@inline
def _append(work: Record, places: Real, mask: Mask, position: Vec, normal: Vec, separation: Real) -> None:
    """Add a point at a place of its own in each lane."""
    lanes, feature = bits(mask), 0
    while lanes:
        here, point = mask & (places == feature), point_for(work, feature)
        point.position, point.normal = choose(here, position, point.position), choose(here, normal, point.normal)
        point.separation, point.lanes = where(here, separation, point.separation), point.lanes | bits(here)
        lanes, feature = lanes & ~bits(here), feature + 1


@Stage
def field_sphere(place: int) -> int:
    work = work_at(place)
    field, sphere, window, lanes = work.shapes[work.first], work.shapes[work.second], work.window, work.lanes
    center, reach = into_frame(field.axes, sub(sphere.center, field.center)), sphere.radius + work.margin
    simple, top = _read_window(work, field, center, reach), splat(-FAR)
    for vertex in range(VERTICES):
        top = most(window[vertex].vertex[1], top)
    mask, least_square, height, places = from_bits(simple) & (top >= -reach), splat(FAR), splat(0.0), splat(0.0)
    for triangle in range(len(_TRIANGLES) if bits(mask) else 0):
        _find_nearest(window, triangle)
        own = window[triangle]
        least_square, height = least(own.square, least_square), where(own.square < least_square, own.height, height)
    buried = mask & (height < 1e-3 * sphere.radius)
    simple, mask = simple & ~bits(buried), mask & ~buried
    for triangle in range(len(_TRIANGLES)):
        own = window[triangle]
        touches = mask & (own.square <= reach * reach)
        if not bits(touches):
            continue
        hidden, twin = _exposure(window, triangle)
        distance = math.sqrt(own.square)
        inverse = 1.0 / distance
        fit, separation = own.height * inverse, distance - sphere.radius
        normal = choose(hidden, own.normal, scale(own.nearest, -inverse))
        separation = where(hidden, separation * fit, separation)
        position = add_scaled(scale(own.nearest, sphere.radius * inverse), normal, -0.5 * separation)
        stands = (
            (fit > LEAST_FIT) & (distance - reach < FAINT * (own.height - reach)) & _is_over(window, triangle, position)
        )
        touches &= (hidden & stands) | ~(hidden | twin)
        position, normal = add(sphere.center, from_frame(field.axes, position)), from_frame(field.axes, normal)
        _append(work, places, touches, position, normal, separation)
        places += where(touches, 1.0, 0.0)
    if lanes & ~simple:
        work.lanes = lanes & ~simple
        run(work.any_terrain, place)
        work.lanes = lanes
    return 0

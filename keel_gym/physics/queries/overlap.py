"""The area that two 2D bodies share."""

from keel_gym.compiled.jit import Array, inline, kernel
from keel_gym.compiled.vectors import dot, sub
from keel_gym.engines.laws import outline
from keel_gym.engines.protocol import NO_SHAPE, Geometry
from keel_gym.physics.sync.poses import shape_pose


@inline
def _clip(source: Array, count: int, knife: Array, start: int, stop: int, target: Array) -> int:
    """Keep what lies left of the line through two of `knife`'s corners."""
    ex, ey = knife[stop, 0] - knife[start, 0], knife[stop, 1] - knife[start, 1]
    kept, px, py = 0, source[count - 1, 0], source[count - 1, 1]
    previous = ex * (py - knife[start, 1]) - ey * (px - knife[start, 0])
    for index in range(count):
        x, y = source[index, 0], source[index, 1]
        side = ex * (y - knife[start, 1]) - ey * (x - knife[start, 0])
        if (side >= 0.0) != (previous >= 0.0) and kept < len(target):
            share = previous / (previous - side)
            target[kept, 0], target[kept, 1] = px + (x - px) * share, py + (y - py) * share
            kept += 1
        if side >= 0.0 and kept < len(target):
            target[kept, 0], target[kept, 1] = x, y
            kept += 1
        px, py, previous = x, y, side
    return kept


@kernel
def shared_area(
    shapes: Array,
    motion: Array,
    owners: Array,
    geometry: Geometry,
    firsts: Array,
    seconds: Array,
    scratch: Array,
    worlds: Array,
    areas: Array,
) -> None:
    """Sums over pairs of boxes and polygons. A round shape makes its world's area -1."""
    for index in range(len(worlds)):
        world, total, round_shape = worlds[index], 0.0, False
        for first in firsts:
            for second in seconds:
                a, b = shapes[world, first], shapes[world, second]
                if a.kind == NO_SHAPE or b.kind == NO_SHAPE:
                    continue
                round_shape = round_shape or a.radius > 0.0 or b.radius > 0.0
                position_a, rotation_a = shape_pose(shapes, motion, owners, world, first)
                position_b, rotation_b = shape_pose(shapes, motion, owners, world, second)
                gap = sub(position_a, position_b)
                if dot(gap, gap) > (a.reach + b.reach) ** 2:
                    continue
                count = outline(a, geometry, position_a, rotation_a, scratch[0])
                edges, current = outline(b, geometry, position_b, rotation_b, scratch[2]), 0
                for edge in range(edges):
                    if count:
                        following = edge + 1 if edge + 1 < edges else 0
                        count = _clip(scratch[current], count, scratch[2], edge, following, scratch[1 - current])
                        current = 1 - current
                piece = scratch[current]
                for k in range(2, count):
                    ux, uy = piece[k - 1, 0] - piece[0, 0], piece[k - 1, 1] - piece[0, 1]
                    total += 0.5 * (ux * (piece[k, 1] - piece[0, 1]) - uy * (piece[k, 0] - piece[0, 0]))
        areas[index] = -1.0 if round_shape else max(total, 0.0)

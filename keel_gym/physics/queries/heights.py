"""How high a body is over the ground at points around it."""

import math

from keel_gym.compiled.jit import Array, Record, inline
from keel_gym.compiled.jobs import job
from keel_gym.compiled.vectors import Vec, add, basis, into_frame, rotate, sub
from keel_gym.engines.protocol import MESH, NO_SHAPE, PLANE, Geometry
from keel_gym.physics.queries.rays import MISS, Fan, Scenery, hit_solid
from keel_gym.physics.sync.poses import entity_pose, shape_pose

_DOWN = 0.0, -1.0, 0.0


@inline
def _drop_to_field(shape: Record, geometry: Geometry, origin: Vec) -> float:
    """A level height field needs no ray: the point's own cell has the answer."""
    mesh = geometry.info[shape.mesh]
    rows, columns = mesh.grid[0], mesh.grid[1]
    across = 0.5 * (1.0 + origin[0] / (mesh.extent[0] * shape.size[0])) * (columns - 1)
    along = 0.5 * (1.0 - origin[2] / (mesh.extent[2] * shape.size[2])) * (rows - 1)
    if not (0.0 <= across <= columns - 1 and 0.0 <= along <= rows - 1):
        return MISS
    row, column = min(int(along), rows - 2), min(int(across), columns - 2)
    u, v, heights, first = across - column, along - row, geometry.heights, mesh.first_height + row * columns + column
    near, far, side = heights[first], heights[first + columns + 1], heights[first + (1 if u > v else columns)]
    return max(origin[1] - (near + max(u, v) * (side - near) + min(u, v) * (far - side)) * shape.size[1], 0.0)


@job
def scan_heights(
    scenery: Scenery, frames: Array, grid: Fan, worlds: Array, heights: Array, thread: int, start: int, stop: int
) -> int:
    """Each of `grid.rays` is a point, as far over the body as the scan looks below it; it turns with the heading."""
    points = grid.rays
    for index in range(start, stop):
        world = worlds[index]
        origin, orientation = entity_pose(scenery.motion[world, grid.slot], frames[world, grid.slot])
        forward = rotate(orientation, (1.0, 0.0, 0.0))
        level = math.sqrt(forward[0] ** 2 + forward[2] ** 2)
        cosine, sine = (forward[0] / level, -forward[2] / level) if level > 1e-9 and grid.turning else (1.0, 0.0)
        for number in range(len(points)):
            heights[index, number] = points[number, 1]
        for target in grid.targets:
            shape = scenery.shapes[world, target]
            if shape.kind == NO_SHAPE or (shape.sensor and not grid.sees_sensors):
                continue
            position, rotation = shape_pose(scenery.shapes, scenery.motion, scenery.owners, world, target)
            axes, offset = basis(rotation), sub(origin, position)
            down = into_frame(axes, _DOWN)
            is_field = shape.kind == MESH and scenery.geometry.info[shape.mesh].grid[0] > 0 and down[1] < -1.0 + 1e-14
            for number in range(len(points)):
                x, rise, z = points[number, 0], points[number, 1], points[number, 2]
                above = add(offset, (cosine * x + sine * z, rise, cosine * z - sine * x))
                if shape.kind != PLANE and above[0] ** 2 + above[2] ** 2 > shape.reach**2:
                    continue
                local = into_frame(axes, above)
                if is_field:
                    drop = _drop_to_field(shape, scenery.geometry, local)
                else:
                    drop = hit_solid(shape, scenery.geometry, local, down)[0]
                heights[index, number] = min(heights[index, number], drop - rise)
    return 0

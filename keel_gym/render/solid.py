"""The 3D camera: the ray caster for each pixel, one sun with shadows, and checked surfaces."""

import math

import numpy as np

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.jobs import allocating_job
from keel_gym.compiled.vectors import (
    ZERO,
    Basis,
    Vec,
    add,
    add_scaled,
    basis,
    cross,
    dot,
    from_frame,
    into_frame,
    put,
    scale,
    sub,
    times,
    unit,
    vec,
)
from keel_gym.engines.protocol import MESH, PLANE, Geometry, record
from keel_gym.physics.queries.rays import MISS, hit_solid
from keel_gym.physics.sync.poses import shape_pose
from keel_gym.render.cameras import Camera3D
from keel_gym.render.paint import paint_of, to_byte

_SUN = unit((0.45, 1.0, 0.55))
_ACROSS = unit(cross(_SUN, (0.0, 0.0, 1.0)))
_ALONG = cross(_SUN, _ACROSS)
_ZENITH, _HORIZON = (0.5, 0.68, 0.93), (0.88, 0.92, 0.97)
_HORIZON_AWAY = 1e7  # how far a plane's bounds reach
_RUN = 24  # pixels that share one search for shadow casters

# `shadow` is the rectangle that a shape covers as the sun sees it, and then its greatest height towards the sun.
_PLACED = record(slot=np.int64, position=3, axes=9, half=3, rgb=3, checker=1, shadow=5, sun=3)


def axes_of(camera: Camera3D, up: Vec) -> Basis:
    """The camera's right, up and forward axes."""
    forward = unit(sub(camera.target, camera.eye))
    if forward == ZERO or not 0 < camera.fov < math.pi:
        raise ValueError("a Camera3D needs an eye apart from its target, and a fov in radians, from 0 to pi")
    right = unit(cross(forward, up))
    if right == ZERO:
        right = unit(cross(forward, (0.0, 0.0, -1.0) if abs(forward[2]) < 0.9 else (1.0, 0.0, 0.0)))
    return right, cross(right, forward), forward


@inline
def _axes(placed: Record) -> Basis:
    a = placed.axes
    return (a[0], a[1], a[2]), (a[3], a[4], a[5]), (a[6], a[7], a[8])


@inline
def _span(placed: Record, direction: Vec) -> tuple[float, float]:
    x, y, z = into_frame(_axes(placed), direction)
    middle, half = dot(vec(placed.position), direction), dot((abs(x), abs(y), abs(z)), vec(placed.half))
    return middle - half, middle + half


@routine
def _screen_box(
    placed: Record, eye: Vec, camera: Basis, focal: float, width: int, height: int
) -> tuple[int, int, int, int]:
    left, right, top, bottom, behind = 1e300, -1e300, 1e300, -1e300, 0
    for corner in range(8):
        signs = (corner & 1) * 2.0 - 1.0, (corner & 2) - 1.0, (corner & 4) * 0.5 - 1.0
        point = add(vec(placed.position), from_frame(_axes(placed), times(signs, vec(placed.half))))
        x, y, depth = into_frame(camera, sub(point, eye))
        behind += depth <= 1e-9
        x, y = 0.5 * width + focal * x / depth, 0.5 * height - focal * y / depth
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    if behind:
        return 0, width if behind < 8 else 0, 0, height
    columns = int(min(max(left, 0.0), width)), int(min(max(right + 1.0, 0.0), width))
    return *columns, int(min(max(top, 0.0), height)), int(min(max(bottom + 1.0, 0.0), height))


@inline
def _checked(point: Vec, normal: Vec, side: float, blur: float) -> float:
    """The shade of a checked surface, fading to even where a square is smaller than a pixel."""
    parity, inside = 0, add_scaled(point, normal, -1e-4 * side)
    for axis in range(3):
        parity += int(math.floor(inside[axis] / side)) if abs(normal[axis]) < 0.99 else 0
    return 0.9 + (0.1 if parity & 1 else -0.1) * max(1.0 - blur / side, 0.0)


@allocating_job
def draw_solid(
    scenery: tuple[Array, Array, Array, Array, Geometry, Array],
    entities: Array,
    lens: tuple[Array, float, float],
    worlds: Array,
    outputs: tuple[Array, Array, Array],
    thread: int,
    start: int,
    stop: int,
) -> int:
    """The range is over the rows of all pictures. Draws into whichever outputs have any worlds.

    `lens` has each world's eye and axes, then the focal length in pixels and the depth of the sky.
    """
    (shapes, motion, owners, kinds, geometry, colors), (views, focal, far) = scenery, lens
    images, depths, labels = outputs
    height, width = images.shape[1:3]
    scene = np.empty(len(owners), _PLACED)
    nearest, hit, normals = np.empty(width), np.empty(width, np.int64), np.empty((width, 3))
    boxes, casters = np.empty((len(owners), 4), np.int64), np.empty(len(owners), np.int64)
    for index in range(start // height, -(-stop // height)):
        world, eye, count = worlds[index], vec(views[index, 0]), 0
        camera = vec(views[index, 1]), vec(views[index, 2]), vec(views[index, 3])
        sideways = scale(camera[0], 1.0 / focal)
        for slot in range(len(owners)):
            shape = shapes[world, slot]
            visible, rgb, checker, _ = paint_of(colors, world, slot, shape, kinds[world, owners[slot]], False)
            if visible:
                placed = scene[count]
                position, rotation = shape_pose(shapes, motion, owners, world, slot)
                x, y, z = basis(rotation)
                half = (
                    times(vec(shape.size), vec(geometry.info[shape.mesh].extent))
                    if shape.kind == MESH
                    else vec(shape.size)
                )
                half = (_HORIZON_AWAY, 0.0, _HORIZON_AWAY) if shape.kind == PLANE else half
                placed.slot, placed.checker = slot, checker
                put(placed.position, position)
                put(placed.axes, (*x, *y, *z))
                put(placed.half, add(half, (shape.radius, shape.radius, shape.radius)))
                put(placed.rgb, rgb)
                put(placed.shadow, (*_span(placed, _ACROSS), *_span(placed, _ALONG), _span(placed, _SUN)[1]))
                put(placed.sun, into_frame((x, y, z), _SUN))
                put(boxes[count], _screen_box(placed, eye, camera, focal, width, height))
                count += 1

        for row in range(max(start - index * height, 0), min(stop - index * height, height)):
            rise = (0.5 * height - row - 0.5) / focal
            leftmost = add_scaled(add_scaled(camera[2], camera[1], rise), sideways, 0.5 - 0.5 * width)
            for column in range(width):
                nearest[column], hit[column] = far, -1
            for number in range(count):
                if boxes[number, 2] <= row < boxes[number, 3]:
                    placed, axes = scene[number], _axes(scene[number])
                    shape, origin = shapes[world, placed.slot], into_frame(axes, sub(eye, vec(placed.position)))
                    first, step = into_frame(axes, leftmost), into_frame(axes, sideways)
                    for column in range(boxes[number, 0], boxes[number, 1]):
                        t, normal = hit_solid(shape, geometry, origin, add_scaled(first, step, float(column)))
                        if t < nearest[column]:
                            nearest[column], hit[column] = t, number
                            normals[column, 0], normals[column, 1], normals[column, 2] = normal
            for column in range(width if len(depths) else 0):
                depths[index, row, column, 0] = nearest[column]
            for column in range(width if len(labels) else 0):
                labels[index, row, column, 0] = entities[owners[scene[hit[column]].slot]] if hit[column] >= 0 else 0
            for run in range(0, width if len(images) else 0, _RUN):
                _shade_run(
                    images[index, row], (run, min(run + _RUN, width)), scene[:count], shapes[world], geometry,
                    (eye, leftmost, sideways, focal), (nearest, hit, normals, casters),
                )  # fmt: skip
    return 0


@routine
def _shade_run(
    pixels: Array,
    span: tuple[int, int],
    scene: Array,
    shapes: Array,
    geometry: Geometry,
    rays: tuple[Vec, Vec, Vec, float],
    row: tuple[Array, Array, Array, Array],
) -> None:
    (start, stop), (eye, leftmost, sideways, focal), (nearest, hit, normals, casters) = span, rays, row
    low_u, high_u, low_v, high_v = 1e300, -1e300, 1e300, -1e300
    for column in range(start, stop):
        if hit[column] >= 0:
            point = add_scaled(eye, add_scaled(leftmost, sideways, float(column)), nearest[column])
            u, v = dot(point, _ACROSS), dot(point, _ALONG)
            low_u, high_u, low_v, high_v = min(low_u, u), max(high_u, u), min(low_v, v), max(high_v, v)
    found = 0
    for number in range(len(scene)):
        shadow = scene[number].shadow
        if shadow[0] <= high_u and shadow[1] >= low_u and shadow[2] <= high_v and shadow[3] >= low_v:
            casters[found] = number
            found += 1

    for column in range(start, stop):
        direction = add_scaled(leftmost, sideways, float(column))
        if hit[column] < 0:
            color = add_scaled(_HORIZON, sub(_ZENITH, _HORIZON), min(abs(direction[1]) * 2.0, 1.0))
        else:
            placed, depth = scene[hit[column]], nearest[column]
            local, axes = vec(normals[column]), _axes(placed)
            point, normal, light = (
                add_scaled(eye, direction, depth),
                from_frame(axes, local),
                dot(local, vec(placed.sun)),
            )
            for k in range(found if light > 0.0 else 0):
                other = scene[casters[k]]
                if casters[k] != hit[column] or shapes[other.slot].concave:
                    u, v, shadow = dot(point, _ACROSS), dot(point, _ALONG), other.shadow
                    if shadow[0] <= u <= shadow[1] and shadow[2] <= v <= shadow[3] and dot(point, _SUN) < shadow[4]:
                        origin = into_frame(
                            _axes(other), sub(add_scaled(point, normal, 1e-6 * depth), vec(other.position))
                        )
                        if hit_solid(shapes[other.slot], geometry, origin, vec(other.sun))[0] < MISS:
                            light = 0.0
                            break
            shade, shine = 0.46 + 0.12 * normal[1] + 0.52 * max(light, 0.0), 0.0
            if placed.checker > 0.0:
                blur = depth / (focal * max(abs(dot(direction, normal)), 1e-3))
                shade *= _checked(into_frame(axes, sub(point, vec(placed.position))), local, placed.checker, blur)
            elif light > 0.0:
                shine = 0.3 * max(dot(normal, unit(sub(_SUN, unit(direction)))), 0.0) ** 32
            color = add_scaled((shine, shine, shine), vec(placed.rgb), shade)
        for channel in range(3):
            pixels[column, channel] = to_byte(color[channel])

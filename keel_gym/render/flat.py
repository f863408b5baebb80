"""The 2D rasteriser. A pixel's share of a shape follows from its distance to the outline."""

import math

import numpy as np

from keel_gym.compiled.jit import Array, inline, routine
from keel_gym.compiled.jobs import allocating_job
from keel_gym.compiled.memory import address_of, copy_bytes
from keel_gym.compiled.vectors import Vec
from keel_gym.engines.laws import MAX_CORNERS, outline
from keel_gym.engines.protocol import Geometry
from keel_gym.physics.queries.rays import distance_to_outline
from keel_gym.physics.sync.poses import shape_pose
from keel_gym.render.paint import paint_of, to_byte

_WHOLE = 256  # a pixel's share is counted in these parts
_THINNEST = 0.35  # in pixels, so that a segment of no thickness still shows


@inline
def _cover(corners: Array, edges: Array, count: int, radius: float, x: float, y: float) -> float:
    if radius > 0.0:
        return 0.5 + radius - distance_to_outline(corners, count, x, y)
    outside = -1e300
    for edge in range(count):
        outside = max(outside, edges[edge, 0] * x + edges[edge, 1] * y + edges[edge, 2])
    return 0.5 - outside


@routine
def _fill(
    image: Array,
    covered: Array,
    stamp: int,
    corners: Array,
    edges: Array,
    count: int,
    radius: float,
    rgb: Vec,
    mirrored: bool,
) -> None:
    """`covered` holds a stamp plus the share so far, so that a body's parts meet without a seam."""
    left, right, top, bottom = 1e300, -1e300, 1e300, -1e300
    for index in range(count):
        x, y, following = corners[index, 0], corners[index, 1], index + 1 if index + 1 < count else 0
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
        dx, dy = corners[following, 0] - x, corners[following, 1] - y
        factor = (-1.0 if mirrored else 1.0) / (math.sqrt(dx * dx + dy * dy) + 1e-300)
        edges[index, 0], edges[index, 1], edges[index, 2] = dy * factor, -dx * factor, (y * dx - x * dy) * factor
    height, width, pad = image.shape[0], image.shape[1], radius + 0.5
    for row in range(int(min(max(top - pad + 0.5, 0.0), height)), int(min(max(bottom + pad + 0.5, 0.0), height))):
        start, stop, y = left - pad, right + pad, row + 0.5
        for edge in range(count):  # each edge's half-plane narrows the row
            slope, room = edges[edge, 0], pad - edges[edge, 1] * y - edges[edge, 2]
            if slope > 1e-9:
                stop = min(stop, room / slope)
            elif slope < -1e-9:
                start = max(start, room / slope)
        for column in range(int(min(max(start + 0.5, 0.0), width)), int(min(max(stop + 0.5, 0.0), width))):
            share = int(min(max(_cover(corners, edges, count, radius, column + 0.5, y), 0.0), 1.0) * _WHOLE + 0.5)
            if share > 0:
                before = max(covered[row, column] - stamp, 0)
                covered[row, column] = stamp + min(before + share, _WHOLE)
                alpha = 1.0 if before + share >= _WHOLE else share / (_WHOLE - before)
                for channel in range(3):
                    old = image[row, column, channel]
                    image[row, column, channel] = np.uint8(old + (255.0 * rgb[channel] - old) * alpha + 0.5)


@allocating_job
def draw_flat(
    scenery: tuple[Array, Array, Array, Array, Geometry, Array],
    view: Array,
    centers: Array,
    worlds: Array,
    images: Array,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """`view` is pixels for each unit along X and Y, and the background colour."""
    shapes, motion, owners, kinds, geometry, colors = scenery
    height, width = images.shape[1:3]
    corners, edges = np.empty((MAX_CORNERS, 2)), np.empty((MAX_CORNERS, 3))
    covered = np.zeros((height, width), np.int64)
    stamp, zoom_x, zoom_y = 0, view[0], view[1]
    for index in range(start, stop):
        world, image = worlds[index], images[index]
        for column in range(width):
            for channel in range(3):
                image[0, column, channel] = to_byte(view[2 + channel])
        top = address_of(image)
        for row in range(1, height):
            copy_bytes(top + 3 * width * row, top, 3 * width)
        layer, last_owner, last_rgb = -(2**62), -1, (0.0, 0.0, 0.0)
        while layer < 2**62:
            following = 2**62
            for slot in range(len(owners)):
                shape, owner = shapes[world, slot], owners[slot]
                visible, rgb, _, own_layer = paint_of(colors, world, slot, shape, kinds[world, owner], True)
                if visible and own_layer > layer:
                    following = min(following, own_layer)
                if not visible or own_layer != layer:
                    continue
                if owner != last_owner or rgb != last_rgb:
                    stamp, last_owner, last_rgb = stamp + 2 * _WHOLE, owner, rgb
                position, rotation = shape_pose(shapes, motion, owners, world, slot)
                count = outline(shape, geometry, position, rotation, corners)
                for corner in range(count):
                    corners[corner, 0] = (corners[corner, 0] - centers[index, 0]) * zoom_x + 0.5 * width
                    corners[corner, 1] = (corners[corner, 1] - centers[index, 1]) * zoom_y + 0.5 * height
                radius = max(shape.radius * zoom_x, _THINNEST) if count < 3 else 0.0
                _fill(image, covered, stamp, corners, edges, count, radius, rgb, zoom_y < 0.0)
            layer = following
    return 0

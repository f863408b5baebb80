"""Vectors and quaternions (x, y, z, w) as tuples. The algebra serves plain floats and SIMD lanes alike."""

import math
from typing import Any

import numpy as np

from keel_gym.compiled.jit import Array, inline, routine

Real = Any
Vec = tuple[Real, Real, Real]
Quat = tuple[Real, Real, Real, Real]
Basis = tuple[Vec, Vec, Vec]

ZERO = (0.0, 0.0, 0.0)
IDENTITY = (0.0, 0.0, 0.0, 1.0)
_ARCTANGENTS = np.array([math.atan(step / 32) for step in range(33)])


@inline
def vec(array: Array) -> Vec:
    return array[0], array[1], array[2]


@inline
def quat(array: Array) -> Quat:
    return array[0], array[1], array[2], array[3]


@inline
def put(array: Array, values: tuple[Real, ...]) -> None:
    for index in range(len(values)):
        array[index] = values[index]


@inline
def add(a: Vec, b: Vec) -> Vec:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def sub(a: Vec, b: Vec) -> Vec:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def scale(a: Vec, factor: Real) -> Vec:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def add_scaled(a: Vec, b: Vec, factor: Real) -> Vec:
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor


@inline
def times(a: Vec, b: Vec) -> Vec:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def over(a: Vec, b: Vec) -> Vec:
    return a[0] / b[0], a[1] / b[1], a[2] / b[2]


@inline
def dot(a: Vec, b: Vec) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vec, b: Vec) -> Vec:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def length(a: Vec) -> Real:
    return math.sqrt(dot(a, a))


@inline
def unit(a: Vec) -> Vec:
    """`a` at length 1; the zero vector stays zero."""
    return scale(a, 1.0 / (length(a) + 1e-300))


@inline
def compose(a: Quat, b: Quat) -> Quat:
    """The turn `b` followed by the turn `a`."""
    return (
        a[3] * b[0] + a[0] * b[3] + a[1] * b[2] - a[2] * b[1],
        a[3] * b[1] + a[1] * b[3] + a[2] * b[0] - a[0] * b[2],
        a[3] * b[2] + a[2] * b[3] + a[0] * b[1] - a[1] * b[0],
        a[3] * b[3] - a[0] * b[0] - a[1] * b[1] - a[2] * b[2],
    )


@inline
def inverse(q: Quat) -> Quat:
    return -q[0], -q[1], -q[2], q[3]


@inline
def normalized(q: Quat) -> Quat:
    factor = 1.0 / math.sqrt(q[0] * q[0] + q[1] * q[1] + q[2] * q[2] + q[3] * q[3])
    return q[0] * factor, q[1] * factor, q[2] * factor, q[3] * factor


@inline
def rotate(q: Quat, v: Vec) -> Vec:
    axis = q[0], q[1], q[2]
    twice = cross(axis, add(v, v))
    return add(add_scaled(v, twice, q[3]), cross(axis, twice))


@inline
def unrotate(q: Quat, v: Vec) -> Vec:
    return rotate(inverse(q), v)


@inline
def basis(q: Quat) -> Basis:
    """The turned X, Y and Z axes."""
    x, y, z, w = q
    x2, y2, z2 = x + x, y + y, z + z
    return (
        (1.0 - y * y2 - z * z2, x * y2 + w * z2, x * z2 - w * y2),
        (x * y2 - w * z2, 1.0 - x * x2 - z * z2, y * z2 + w * x2),
        (x * z2 + w * y2, y * z2 - w * x2, 1.0 - x * x2 - y * y2),
    )


@inline
def from_frame(axes: Basis, v: Vec) -> Vec:
    return add_scaled(add_scaled(scale(axes[0], v[0]), axes[1], v[1]), axes[2], v[2])


@inline
def into_frame(axes: Basis, v: Vec) -> Vec:
    return dot(axes[0], v), dot(axes[1], v), dot(axes[2], v)


@inline
def atan2(y: float, x: float) -> float:
    """Within a few units in the last place. The C library's took a tenth of a whole step on simd."""
    steep = abs(y) > abs(x)
    slope = (abs(x) if steep else abs(y)) / max(abs(x), abs(y), 5e-324)
    step = np.uint64(32.0 * slope + 0.5) if slope <= 1.0 else np.uint64(0)
    rest = (slope - step / 32.0) / (1.0 + slope * (step / 32.0))  # the tangent of what the table leaves
    square = rest * rest
    angle = _ARCTANGENTS[step] + (
        rest - rest * square * (1 / 3 - square * (1 / 5 - square * (1 / 7 - square * (1 / 9))))
    )
    angle = 0.5 * math.pi - angle if steep else angle
    return math.copysign(math.pi - angle if x < 0.0 else angle, y)


@routine
def from_axis(axis: Vec, angle: float) -> Quat:
    sine = math.sin(0.5 * angle)
    return axis[0] * sine, axis[1] * sine, axis[2] * sine, math.cos(0.5 * angle)


@routine
def to_rotation_vector(q: Quat) -> Vec:
    """Axis times angle, the short way round."""
    axis = q[0], q[1], q[2]
    angle = 2.0 * atan2(length(axis), abs(q[3]))
    return scale(unit(axis), angle if q[3] >= 0.0 else -angle)


@routine
def from_euler(angles: Vec) -> Quat:
    if angles[0] == 0.0 and angles[1] == 0.0:
        return from_axis((0.0, 0.0, 1.0), angles[2])
    about_x, about_y = from_axis((1.0, 0.0, 0.0), angles[0]), from_axis((0.0, 1.0, 0.0), angles[1])
    return compose(from_axis((0.0, 0.0, 1.0), angles[2]), compose(about_y, about_x))


@inline
def wrap(angle: float) -> float:
    """The same angle within [-pi, pi]."""
    return angle - 2.0 * math.pi * np.floor(angle * (0.5 / math.pi) + 0.5)


@routine
def to_euler(q: Quat) -> Vec:
    """Solved for the sum and the difference of the outer angles, which stay exact at a quarter turn about Y."""
    x, y, z, w = q
    if x == 0.0 and y == 0.0:
        return 0.0, 0.0, atan2(2.0 * w * z, w * w - z * z)
    half_sum, half_difference = atan2(z + x, w - y), atan2(z - x, w + y)
    rising, falling = (w + y) ** 2 + (z - x) ** 2, (w - y) ** 2 + (z + x) ** 2
    pitch = atan2(2.0 * (w * y - x * z), math.sqrt(rising * falling))
    return wrap(half_sum - half_difference), pitch, wrap(half_sum + half_difference)

"""Rotations and inertia tensors in lanes. A symmetric matrix is its xx, yy, zz, xy, xz and yz."""

import math

import numpy as np

from keel_gym.compiled.jit import Array, inline, routine
from keel_gym.compiled.lanes import bits, choose_quat, sign, splat
from keel_gym.compiled.vectors import Basis, Quat, Real, Vec, compose, cross, dot, normalized, scale, sub, times

Symmetric = tuple[Real, Real, Real, Real, Real, Real]

# Taylor's series, highest power first. They reach rounding error within a quarter turn.
_SINE = np.array([(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(10))])
_COSINE = np.array([(-1) ** n / math.factorial(2 * n) for n in reversed(range(11))])
_ARCTANGENT = np.array([(-1) ** n / (2 * n + 1) for n in reversed(range(8))])
_PI_REMAINDER = 1.2246467991473532e-16
_SMALL_SQUARE, _SMALL_TERMS = 0.01, 5


@inline
def _series(coefficients: Array, terms: int, square: Real) -> Real:
    total = splat(coefficients[len(coefficients) - terms])
    for index in range(len(coefficients) - terms + 1, len(coefficients)):
        total = total * square + coefficients[index]
    return total


@inline
def half_angle(angle: Real) -> tuple[Real, Real]:
    """The sine and cosine of half an angle, or both negated, which is the same to a quaternion."""
    half_turns = math.floor(angle * (0.5 / math.pi) + 0.5)
    x = 0.5 * angle - half_turns * math.pi - half_turns * _PI_REMAINDER
    return x * _series(_SINE, len(_SINE), x * x), _series(_COSINE, len(_COSINE), x * x)


@inline
def about_z(angle: Real) -> Quat:
    sine, cosine = half_angle(angle)
    return splat(0.0), splat(0.0), sine, cosine


@routine
def turned(orientation: Quat, rotation: Vec) -> Quat:
    """An orientation after a further rotation, given as axis times angle in its own frame."""
    square = 0.25 * dot(rotation, rotation)
    if not bits(square > 0.0):
        return orientation
    x, y, z = scale(rotation, 0.5 * _series(_SINE, _SMALL_TERMS, square))
    step = x, y, z, _series(_COSINE, _SMALL_TERMS, square)
    if bits(square > _SMALL_SQUARE):
        angle = 2.0 * math.sqrt(square)
        sine, cosine = half_angle(angle)
        x, y, z = scale(rotation, sine / angle)
        step = choose_quat(square > _SMALL_SQUARE, (x, y, z, cosine), step)
    return choose_quat(square > 0.0, normalized(compose(orientation, step)), orientation)


@routine
def rotation_vector(q: Quat) -> Vec:
    """Axis times angle, the short way round. Each round halves the angle, until its tangent's series is enough."""
    axis = q[0], q[1], q[2]
    squared, cosine = dot(axis, axis), abs(q[3])
    for _ in range(4):
        cosine += math.sqrt(squared + cosine * cosine)
    return scale(axis, 32.0 * sign(q[3]) / cosine * _series(_ARCTANGENT, len(_ARCTANGENT), squared / (cosine * cosine)))


@inline
def tensor_of(axes: Basis, moments: Vec) -> Symmetric:
    """Principal moments, along world axes."""
    x, y, z = (
        (axes[0][0], axes[1][0], axes[2][0]),
        (axes[0][1], axes[1][1], axes[2][1]),
        (axes[0][2], axes[1][2], axes[2][2]),
    )
    weighted_x, weighted_y = times(x, moments), times(y, moments)
    zz = dot(times(z, moments), z)
    return dot(weighted_x, x), dot(weighted_y, y), zz, dot(weighted_x, y), dot(weighted_x, z), dot(weighted_y, z)


@inline
def multiplied(m: Symmetric, v: Vec) -> Vec:
    return dot((m[0], m[3], m[4]), v), dot((m[3], m[1], m[5]), v), dot((m[4], m[5], m[2]), v)


@inline
def inverted(m: Symmetric) -> Symmetric:
    xx, xy, xz = cross((m[3], m[1], m[5]), (m[4], m[5], m[2]))
    factor = 1.0 / dot((m[0], m[3], m[4]), (xx, xy, xz))
    yy, zz, yz = m[0] * m[2] - m[4] * m[4], m[0] * m[1] - m[3] * m[3], m[3] * m[4] - m[0] * m[5]
    return xx * factor, yy * factor, zz * factor, xy * factor, xz * factor, yz * factor


@routine
def implicit_gyroscopic(moments: Vec, angular_velocity: Vec, time: Real, torque: Vec) -> Vec:
    """Solve (I + time * d(w x I w)/dw) a = torque for a, along the principal axes, by Cramer's rule."""
    x, y, z = scale(angular_velocity, time)
    p, q, r = sub((moments[2], moments[0], moments[1]), (moments[1], moments[2], moments[0]))
    first, second, third = (moments[0], q * z, r * y), (p * z, moments[1], r * x), (p * y, q * x, moments[2])
    across = cross(second, third)
    solved = dot(torque, across), dot(torque, cross(third, first)), dot(torque, cross(first, second))
    return scale(solved, 1.0 / dot(first, across))

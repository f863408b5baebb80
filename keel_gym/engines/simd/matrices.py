"""3 by 3 matrices of lanes, each as its three columns. `from_frame` multiplies a vector by one."""

from keel_gym.compiled.jit import inline
from keel_gym.compiled.lanes import Mask, choose, splat
from keel_gym.compiled.vectors import Basis, Quat, Real, Vec, add, add_scaled, basis, cross, from_frame, scale, sub


@inline
def diagonal(value: Real) -> Basis:
    own, zero = splat(value), splat(0.0)
    return (own, zero, zero), (zero, own, zero), (zero, zero, own)


@inline
def choose_matrix(mask: Mask, yes: Basis, no: Basis) -> Basis:
    return choose(mask, yes[0], no[0]), choose(mask, yes[1], no[1]), choose(mask, yes[2], no[2])


@inline
def plus(a: Basis, b: Basis) -> Basis:
    return add(a[0], b[0]), add(a[1], b[1]), add(a[2], b[2])


@inline
def transposed(m: Basis) -> Basis:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@inline
def add_outer(m: Basis, u: Vec, v: Vec) -> Basis:
    return add_scaled(m[0], u, v[0]), add_scaled(m[1], u, v[1]), add_scaled(m[2], u, v[2])


@inline
def crossing(arm: Vec, m: Basis) -> Basis:
    """The matrix that takes v to arm x (m v)."""
    return cross(arm, m[0]), cross(arm, m[1]), cross(arm, m[2])


@inline
def swept(m: Basis, arm: Vec) -> Basis:
    """The matrix that takes v to m (v x arm)."""
    x, y, z = arm
    return sub(scale(m[2], y), scale(m[1], z)), sub(scale(m[0], z), scale(m[2], x)), sub(scale(m[1], x), scale(m[0], y))


@inline
def tensor(orientation: Quat, moments: Vec) -> Basis:
    """Principal moments, along world axes."""
    x, y, z = basis(orientation)
    weighted, rows = (scale(x, moments[0]), scale(y, moments[1]), scale(z, moments[2])), transposed((x, y, z))
    return from_frame(weighted, rows[0]), from_frame(weighted, rows[1]), from_frame(weighted, rows[2])

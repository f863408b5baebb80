"""Each constraint's force as a function of its rows' residuals r = J x - target, with that function's slope.

The force is minus the gradient of a convex penalty. For a stiffness D and friction f:

    bounded   clamp(-D r, low, high)
    pyramid   the sum over the edges e = r0 +- f_k r_k of max(-D e, 0) along each
    cone      with T = |f_k r_k| and u = the first row's `friction`: none if r0 >= T; -D_k r_k if u r0 + T <= 0; and
              between those, minus the gradient of D (r0 - T)^2 / (2 (1 + u))

The penalty's Hessian W has each row's `weight` on its diagonal. The further rows' `coupling` c_k is W[0, k], and
W[k, l] gains c_k c_l times the first row's.
"""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import Mask, clamp, from_bits, least, splat, where
from keel_gym.compiled.vectors import Real
from keel_gym.engines.simd.records import PYRAMID


@inline
def _bounded(row: Record, enabled: Mask) -> None:
    force = -row.stiffness * row.trial
    row.weight = where(enabled & (row.low < force) & (force < row.high), row.stiffness, 0.0)
    row.trial_force = where(enabled, clamp(force, row.low, row.high), 0.0)


@inline
def _pyramid(rows: Record, size: int) -> None:
    normal, stiffness, force, weight = rows[0].trial, rows[0].stiffness, splat(0.0), splat(0.0)
    for number in range(1, size):
        row = rows[number]
        friction = row.friction
        plus, minus = least(normal + friction * row.trial, 0.0), least(normal - friction * row.trial, 0.0)
        on_plus, on_minus = where(plus < 0.0, stiffness, 0.0), where(minus < 0.0, stiffness, 0.0)
        force, weight = force - stiffness * (plus + minus), weight + on_plus + on_minus
        row.trial_force = stiffness * friction * (minus - plus)
        row.weight, row.coupling = friction * friction * (on_plus + on_minus), friction * (on_plus - on_minus)
    rows[0].trial_force, rows[0].weight, rows[0].coupling = force, weight, splat(0.0)


@routine
def _cone(rows: Record, size: int, enabled: Mask) -> None:
    normal, squared = rows[0].trial, splat(0.0)
    for number in range(1, size):
        scaled = rows[number].friction * rows[number].trial
        squared += scaled * scaled
    slip = math.sqrt(squared)
    sticks = enabled & (normal < slip) & (rows[0].friction * normal + slip <= 0.0)
    slides = enabled & (normal < slip) & ~sticks
    stiffness, inverse = (
        where(slides, rows[0].stiffness / (1.0 + rows[0].friction), 0.0),
        where(slides, 1.0 / slip, 0.0),
    )
    force = stiffness * (slip - normal)
    for number in range(size):
        row = rows[number]
        gradient = row.friction * row.friction * row.trial * inverse if number else splat(-1.0)
        weight = force * inverse * row.friction * row.friction if number else stiffness
        row.trial_force = where(sticks, -row.stiffness * row.trial, -force * gradient)
        row.weight, row.coupling = where(sticks, row.stiffness, weight), -stiffness * gradient
    rows[0].coupling = where(stiffness > 0.0, normal * inverse / stiffness, 0.0)


@inline
def weighted(rows: Record, size: int) -> Real:
    """Set each row's `product` to its part of W s, for the slopes s. Returns s . W s."""
    coupled, curvature = splat(0.0), splat(0.0)
    for number in range(1, size):
        coupled += rows[number].coupling * rows[number].slope
    for number in range(size):
        row = rows[number]
        row.product = row.weight * row.slope
        if size > 1:
            row.product += row.coupling * (rows[0].slope + rows[0].coupling * coupled) if number else coupled
        curvature += row.product * row.slope
    return curvature


@inline
def _respond(rows: Record, constraint: Record, size: int, step: Real) -> tuple[Real, Real]:
    for number in range(size):
        rows[number].trial = rows[number].residual + step * rows[number].slope
    if size == 1:
        _bounded(rows[0], from_bits(constraint.enabled))
    elif constraint.law == PYRAMID:
        _pyramid(rows, size)
    else:
        _cone(rows, size, from_bits(constraint.enabled))
    power, curvature, coupled = splat(0.0), splat(0.0), splat(0.0)
    for number in range(size):
        row = rows[number]
        row.defect = row.trial_force - row.start_force + step * row.product
        power, curvature = power + row.defect * row.slope, curvature + row.weight * row.slope * row.slope
        if number:
            coupled += row.coupling * row.slope
    return power, curvature + coupled * (2.0 * rows[0].slope + rows[0].coupling * coupled) if size > 1 else curvature


@inline
def respond(rows: Record, constraint: Record, step: Real) -> tuple[Real, Real]:
    """Set the forces, their defects and W at the residuals `residual + step * slope`. Returns s . d and s . W s."""
    if constraint.size == 1:
        return _respond(rows, constraint, 1, step)
    if constraint.size == 3:
        return _respond(rows, constraint, 3, step)
    return _respond(rows, constraint, constraint.size, step)

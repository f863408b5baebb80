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
from keel_gym.engines.simd.records import BOUNDED, PYRAMID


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
def respond(work: Record, constraint: Record, step: Real) -> tuple[Real, Real]:
    """Set the forces and W at the residuals `residual + step * slope`. Returns force . slope, and slope . W slope."""
    rows, size = work.rows + constraint.row, constraint.size
    for number in range(size):
        rows[number].trial = rows[number].residual + step * rows[number].slope
    if constraint.law == BOUNDED:
        _bounded(rows[0], from_bits(constraint.enabled))
        return rows[0].trial_force * rows[0].slope, rows[0].weight * rows[0].slope * rows[0].slope
    if constraint.law == PYRAMID:
        _pyramid(rows, size)
    else:
        _cone(rows, size, from_bits(constraint.enabled))
    power, curvature, coupled = splat(0.0), splat(0.0), splat(0.0)
    for number in range(size):
        row = rows[number]
        power, curvature = power + row.trial_force * row.slope, curvature + row.weight * row.slope * row.slope
        if number:
            coupled += row.coupling * row.slope
    return power, curvature + coupled * (2.0 * rows[0].slope + rows[0].coupling * coupled)

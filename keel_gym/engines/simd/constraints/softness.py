"""MuJoCo's soft law for one row, from its position r, which is negative while it is violated, and its velocity v.

    impedance   d = d0 + (d1 - d0) y(|r| / width), where y rises from 0 to 1 as two power curves that meet at a midpoint
    reference   -b v - k d r, with b = 2 / (d1 T) and k = 1 / (d1 T z)^2 for a time constant T and a damping ratio z
    compliance  w (1 - d) / d, where w is the row's inverse inertia in the model's first pose

A time constant and a ratio of 0 or less give k and b directly, as -T / d1^2 and -z / d1.
"""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import WIDTH, bits, clamp, in_lane, least, most, where, with_lane
from keel_gym.compiled.vectors import Real

_LEAST, _MOST, _TINY = 1e-4, 0.9999, 1e-15


@inline
def _raised(base: Real, power: Real) -> Real:
    result, unusual = where(power == 2.0, base * base, base), bits((power > 1.0) & ~(power == 2.0))
    for lane in range(WIDTH if unusual else 0):
        if unusual >> lane & 1:
            result = with_lane(result, lane, in_lane(base, lane) ** in_lane(power, lane))
    return result


@routine
def soften(work: Record, row: Record, softness: tuple[Real, ...], position: Real, distance: Real, weight: Real) -> Real:
    """Set a row's reference and stiffness. `distance` sets the impedance. Returns the damping, b."""
    time, ratio, first, last, width, midpoint, power = softness
    first, last, midpoint = clamp(first, _LEAST, _MOST), clamp(last, _LEAST, _MOST), clamp(midpoint, _LEAST, _MOST)
    impedance = where(width > _TINY, first, 0.5 * (first + last))
    if bits((width > _TINY) & (distance > 0.0)):
        x = least(distance / most(width, _TINY), 1.0)
        span = where(x > midpoint, 1.0 - midpoint, midpoint)
        curve = span * _raised(where(x > midpoint, 1.0 - x, x) / span, power)
        impedance = where(width > _TINY, first + (last - first) * where(x > midpoint, 1.0 - curve, curve), impedance)
    rate = 1.0 / (last * where(time > 0.0, most(time, work.options.least_time) * ratio, 1.0))
    spring, damping = where(time > 0.0, 1.0, -time) * rate * rate, where(time > 0.0, 2.0, -1.0) * ratio * rate
    row.reference = -damping * row.velocity - spring * impedance * position
    row.stiffness = impedance / most(weight * (1.0 - impedance), _TINY * impedance)
    return damping

"""What two shapes' materials come to. Each stage fills `materials[material]` for the candidate at `first`."""

from keel_gym.compiled.lanes import from_bits, least, lowest, most, splat, where
from keel_gym.compiled.structs import Stage
from keel_gym.engines.simd.collision.workspace import work_at

_LEAST_FRICTION = 1e-5  # MuJoCo's, which keeps a friction cone from closing


@Stage
def mix_rigid(place: int) -> int:
    """Frictions multiply, and so do restitutions."""
    work = work_at(place)
    pair, material = work.candidates[work.first], work.materials[work.material]
    a, b, allowed = work.shapes[pair.a], work.shapes[pair.b], from_bits(pair.lanes)
    friction, zero = where(allowed, a.friction * b.friction, 0.0), splat(0.0)
    material.friction = friction, friction, zero, zero, zero
    material.restitution = where(allowed, a.restitution * b.restitution, 0.0)
    material.thickness, material.dimensions = where(allowed, least(a.thickness, b.thickness), 1.0), 3
    return 0


@Stage
def mix_soft(place: int) -> int:
    """The higher priority decides. Equals take the larger friction and the mean softness; margins always add."""
    work = work_at(place)
    pair, material = work.candidates[work.first], work.materials[work.material]
    a, b = work.shapes[pair.a], work.shapes[pair.b]
    if pair.explicit >= 0:
        given = work.explicit_pairs[pair.explicit]
        material.softness, material.margin, material.gap = given.softness, given.margin, given.gap
        friction, dimensions = given.friction, given.dimensions
    else:
        one, other = work.soft_shapes[pair.a], work.soft_shapes[pair.b]
        of_a, of_b = where(one.priority >= other.priority, 1.0, 0.0), where(other.priority >= one.priority, 1.0, 0.0)
        sliding = most(of_a * a.friction, of_b * b.friction)
        torsional = most(of_a * one.torsional_friction, of_b * other.torsional_friction)
        rolling = most(of_a * one.rolling_friction, of_b * other.rolling_friction)
        friction = sliding, sliding, torsional, rolling, rolling
        dimensions = most(of_a * one.dimensions, of_b * other.dimensions)
        share, x, y = 1.0 / (of_a + of_b), one.softness, other.softness
        # A solref that is not positive gives stiffness and damping directly, and then the stiffer one holds.
        direct = (of_a == of_b) & ((x[0] <= 0.0) | (y[0] <= 0.0))
        material.softness = (
            where(direct, least(x[0], y[0]), (of_a * x[0] + of_b * y[0]) * share),
            where(direct, least(x[1], y[1]), (of_a * x[1] + of_b * y[1]) * share),
            (of_a * x[2] + of_b * y[2]) * share,
            (of_a * x[3] + of_b * y[3]) * share,
            (of_a * x[4] + of_b * y[4]) * share,
            (of_a * x[5] + of_b * y[5]) * share,
            (of_a * x[6] + of_b * y[6]) * share,
        )
        material.margin, material.gap = one.margin + other.margin, one.gap + other.gap
    material.friction = (
        most(friction[0], _LEAST_FRICTION),
        most(friction[1], _LEAST_FRICTION),
        most(friction[2], _LEAST_FRICTION),
        most(friction[3], _LEAST_FRICTION),
        most(friction[4], _LEAST_FRICTION),
    )
    material.thickness = least(a.thickness, b.thickness)
    material.dimensions = int(-lowest(where(from_bits(pair.lanes), -dimensions, -1.0)))
    return 0

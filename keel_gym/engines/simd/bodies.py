"""Moving a block's bodies: forces, velocities, poses, and the bounds of their shapes."""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import (
    bits,
    choose,
    choose_quat,
    first_int32,
    least,
    magnitudes,
    most,
    nothing,
    splat,
    where,
)
from keel_gym.compiled.vectors import (
    Real,
    Vec,
    add,
    add_scaled,
    basis,
    compose,
    cross,
    dot,
    from_frame,
    length,
    normalized,
    rotate,
    scale,
    sub,
)
from keel_gym.engines.laws import precess
from keel_gym.engines.simd.manifolds import APART, thickness
from keel_gym.engines.simd.matrices import choose_matrix, diagonal, tensor

# Contacts are looked for this far out, as a share of a shape's thickness, beyond what it can travel.
SKIN = 0.04


@inline
def velocity_at(velocity: Vec, spin: Vec, arm: Vec) -> Vec:
    return add(velocity, cross(spin, arm))


@routine
def accelerate(body: Record, gravity: Vec, loose: bool, substep: float) -> None:
    dynamic, moments, velocity, spin = body.dynamic > 0.0, body.inverse_moments, body.velocity, body.spin
    body.velocity_before, body.spin_before = velocity, spin
    twisted = bits(abs(body.torque[0]) + abs(body.torque[1]) + abs(body.torque[2]) > 0.0)
    uneven = dynamic & ~((moments[0] == moments[1]) & (moments[0] == moments[2]))
    if bits(uneven):
        spin = choose(uneven, precess(body.orientation, spin, body.inertia, moments, substep), spin)
        if loose or twisted:  # a tree has no other use for it
            turned = tensor(body.orientation, moments)
            body.inverse_inertia = choose_matrix(uneven, turned, diagonal(moments[0]))
    pull = add_scaled(gravity, body.force, body.inverse_mass)
    body.velocity = choose(dynamic, add_scaled(scale(velocity, body.kept), pull, substep), velocity)
    faster = scale(spin, body.spin_kept)
    if twisted:
        faster = add_scaled(faster, from_frame(body.inverse_inertia, body.torque), substep)
    body.spin = choose(dynamic, faster, spin)


@routine
def move(body: Record, substep: float) -> None:
    body.position = add_scaled(body.position, body.velocity, substep)
    half_turn = scale(body.spin, 0.5 * substep)
    size = dot(half_turn, half_turn)
    if bits(size > 0.0):
        x, y, z = scale(half_turn, 1.0 + size * (1.0 / 3.0 + size * (2.0 / 15.0)))  # the series of tan
        turned = normalized(compose((x, y, z, splat(1.0)), body.orientation))
        body.orientation = choose_quat(size > 0.0, turned, body.orientation)


@inline
def swing(body: Record, shape: Record) -> Real:
    """How fast a body's spin can move a shape's surface. A centred sphere's stays where it is."""
    return length(body.spin) * shape.swing if bits(shape.swing > 0.0) else splat(0.0)


@routine
def place_shape(shape: Record, body: Record, first: bool, substep: float) -> None:
    """Put a shape where its body is, and bound all that it can reach in this substep."""
    present = first_int32(shape.kind_word) >= 0.0
    if first:
        shape.skin = SKIN * thickness(shape)
        shape.swing = length(shape.offset) + length(shape.size)
    elif not bits(present):
        return
    center, half = body.position, nothing()
    if first or bits(shape.swing > 0.0):  # nothing depends on a centred sphere's axes
        center = add(center, rotate(body.orientation, shape.offset))
        x, y, z = shape.axes = basis(compose(body.orientation, shape.turn))
        half = from_frame((magnitudes(x), magnitudes(y), magnitudes(z)), shape.size)
    pad = where(present, shape.radius + shape.skin + swing(body, shape) * substep, -APART)
    shape.center, half = center, add(half, (pad, pad, pad))
    dx, dy, dz = scale(body.velocity, substep)
    shape.low = add(sub(center, half), (least(dx, 0.0), least(dy, 0.0), least(dz, 0.0)))
    shape.high = add(add(center, half), (most(dx, 0.0), most(dy, 0.0), most(dz, 0.0)))


@routine
def invert_masses(body: Record) -> None:
    dynamic, (x, y, z) = body.dynamic > 0.0, body.inertia
    body.inverse_mass = where(dynamic, 1.0 / body.mass, 0.0)
    body.inverse_moments = choose(dynamic, (1.0 / x, 1.0 / y, 1.0 / z), nothing())


@routine
def start_body(body: Record) -> None:
    moves = body.moves > 0.0
    body.inverse_inertia = diagonal(body.inverse_moments[0])  # `accelerate` turns it where the moments differ
    body.velocity, body.spin = choose(moves, body.velocity, nothing()), choose(moves, body.spin, nothing())


@routine
def fix_body(body: Record) -> None:
    """A body that moves in no lane."""
    body.dynamic = body.inverse_mass = splat(0.0)
    body.velocity = body.spin = body.velocity_before = body.spin_before = nothing()
    body.inverse_inertia = nothing(), nothing(), nothing()

"""The free motion of bodies that have no joints, under the rigid law.

Euler's equations, I dw/dt = I w x w, are stepped by Kahan's method: one Newton step of the implicit midpoint rule. It
is symmetric in time, so a tumbling body's energy wobbles but does not drift.
"""

import math

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import bits, choose, from_bits, most, splat, where
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Vec, add_scaled, cross, dot, into_frame, scale, times, vec
from keel_gym.engines.simd.dynamics.rotations import implicit_gyroscopic
from keel_gym.engines.simd.mechanism import PLANAR, ROTATION, slides_of
from keel_gym.engines.simd.records import work_at

_RATE_SHARE = 0.05  # a lone body is stepped well enough at twenty times the rotation that a mechanism is


@inline
def _tumble(work: Record, body: Record, spin: Vec) -> Vec:
    uneven, squared = from_bits(body.uneven), dot(spin, spin)
    if not bits(uneven & (squared > 0.0)):
        return spin
    work.rate = most(where(uneven, _RATE_SHARE**2 * squared, 0.0), work.rate)
    # Past a radian in a substep the equations are singular. Only a fixed count of substeps lets that happen.
    time = 1.0 / most(math.sqrt(squared), 1.0 / work.substep)
    change = implicit_gyroscopic(body.inertia, spin, 0.5 * time, cross(times(body.inertia, spin), spin))
    return choose(uneven, add_scaled(spin, change, time), spin)


@inline
def note_kicks(work: Record, travel: Record) -> None:
    """A body that contacts throw farther than its own width in a substep may pass a wall that collision never saw."""
    for index in range(work.tree_links, work.link_count):
        link, gained, inverse_moment = work.links[index], splat(0.0), splat(0.0)
        for dof in range(link.dof, link.dof + slides_of(link)):
            gained += travel[dof] * travel[dof] - work.velocities[dof] * work.velocities[dof]
        for dof in range(link.dof + slides_of(link), link.dof + link.dofs):
            inverse_moment = most(work.factor.pivots[dof], inverse_moment)
        work.rate = most(ROTATION**2 * gained * inverse_moment * work.bodies[link.child].mass, work.rate)


@Stage
def accelerate_lone_bodies(place: int) -> int:
    """Give each lone body the velocity that it would have after this substep, if it touched nothing."""
    work = work_at(place)
    substep = work.substep
    for index in range(work.tree_links, work.link_count):
        link = work.links[index]
        body, pose, v = work.bodies[link.child], work.poses[link.child], work.velocities + link.dof
        inverse = work.factor.pivots + link.dof
        pull = add_scaled(scale(work.gravity, pose.dynamic), body.motion.force, inverse[0])
        if link.kind == PLANAR:
            v[0], v[1] = v[0] * body.kept + pull[0] * substep, v[1] * body.kept + pull[1] * substep
            v[2] = v[2] * body.angular_kept + body.motion.torque[2] * inverse[2] * substep
            continue
        velocity, spin = vec(v), vec(v + 3)
        if body.uneven:
            spin = _tumble(work, body, spin)
        if body.damped:
            velocity, spin = scale(velocity, body.kept), scale(spin, body.angular_kept)
        if body.loaded:
            spin = add_scaled(spin, times(into_frame(pose.axes, body.motion.torque), vec(inverse + 3)), substep)
        v[0], v[1], v[2] = add_scaled(velocity, pull, substep)
        v[3], v[4], v[5] = spin
    return 0

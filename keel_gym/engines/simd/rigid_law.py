"""A substep under the rigid law.

It is the leapfrog method: velocities change first, and belong to the middle of the move that follows. Forces that
depend on velocity are taken midway between the old one and the new,

    M(q) (v' - v) = h (applied - c(q, (v + v') / 2) + J' f),    q' = q + h v',

which is symmetric in time, so a mechanism's energy does not drift. That midpoint is predicted from the last substep's
acceleration, and corrected in the worlds that turn fast.
"""

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import bits, from_bits, most, splat, where
from keel_gym.compiled.structs import Stage, address, run
from keel_gym.engines.simd.constraints.bounces import impact_lanes
from keel_gym.engines.simd.constraints.rigid import advance_errors, solve_forces, unwhiten
from keel_gym.engines.simd.constraints.warm_starts import remember_forces
from keel_gym.engines.simd.dynamics.lone_bodies import note_kicks
from keel_gym.engines.simd.dynamics.sparse import copy, factorise, solve
from keel_gym.engines.simd.pipeline import collide, move, note_efforts
from keel_gym.engines.simd.records import NO_ROOM, work_at

_PRECISION = 5e-3
# The rotation in a substep, in radians, past which the midpoint is corrected once, twice, and so on. A task that
# fixes its substeps has chosen speed, and starts at the second.
_CORRECTED_FROM = (0.03, 0.15, 0.3, 0.5)
# A velocity lags its pose by half a substep, which shows as a wobble in a free mechanism's energy. One that is held or
# driven throughout has no energy to keep, and may turn four times as far.
_CONSTRAINED_SHARE = 0.25


@inline
def _accelerate_trees(work: Record) -> None:
    stages, substep, dofs, history = work.stages, work.substep, work.tree_dofs, work.history
    run(stages.inertia, address(work))
    run(stages.joint_forces, address(work))
    copy(work.inertia.values, work.factor.values, work.inertia.starts[dofs])
    factorise(work, work.factor, dofs)
    midpoint, lanes, peak, share = work.mean_velocities, work.lanes, work.rate, splat(_CONSTRAINED_SHARE**2)
    work.bias_velocities, work.rate = midpoint, splat(0.0)
    for dof in range(dofs):
        midpoint[dof] = work.velocities[dof] + history[work.dof_history[dof]] * (0.5 * substep)
        share = where((history[work.dof_history[dof] + 1] == 0.0) & (work.mobile[dof] > 0.0), 1.0, share)
    for number in range(not work.adaptive, len(_CORRECTED_FROM) + 1):
        run(stages.bias, address(work))
        solve(work, work.forces)
        for dof in range(dofs):
            work.accelerations[dof] = where(from_bits(lanes), work.forces[dof], work.accelerations[dof])
        peak = where(from_bits(lanes), most(work.rate * share, peak), peak)
        lanes &= bits(work.rate * substep**2 > _CORRECTED_FROM[min(number, len(_CORRECTED_FROM) - 1)] ** 2)
        if not lanes:
            break
        for dof in range(dofs):
            acceleration = work.accelerations[dof] + history[work.dof_history[dof] + 1]
            midpoint[dof] = work.velocities[dof] + acceleration * (0.5 * substep)
    work.rate = peak
    for dof in range(dofs):
        work.velocities[dof] += where(work.mobile[dof] > 0.0, work.accelerations[dof] * substep, 0.0)


@inline
def _constrain(work: Record) -> int:
    """Solve for the forces, and move. `work.solution` gets the acceleration that they cause."""
    place, stages, substep, travel = address(work), work.stages, work.substep, work.mean_velocities
    run(stages.weigh, place)
    run(stages.warm_start, place)
    unsettled = solve_forces(work, work.lanes, _PRECISION)
    if unsettled == NO_ROOM:
        return NO_ROOM
    unwhiten(work, work.solution)
    for dof in range(work.dof_count):
        travel[dof] = work.velocities[dof] + work.solution[dof] * substep
    if work.adaptive:
        note_kicks(work, travel)
    astray, work.solving = advance_errors(work) & work.lanes, impact_lanes(work) & work.lanes
    if work.solving:
        if run(stages.bounce, place) == NO_ROOM:
            return NO_ROOM
        unwhiten(work, work.solution)
    for dof in range(work.dof_count):
        work.velocities[dof] += work.solution[dof] * substep
    remember_forces(work, ~unsettled)
    note_efforts(work)
    if run(stages.report, place) == NO_ROOM:
        return NO_ROOM
    if astray:
        work.solving = astray
        run(stages.correct, place)
        for dof in range(work.dof_count):
            travel[dof] += work.direction[dof] * substep
    move(work, travel, substep)
    return 0


@Stage
def rigid_substep(place: int) -> int:
    work = work_at(place)
    stages, work.share, work.final = work.stages, 1.0 / work.substeps, work.number == work.substeps - 1
    run(stages.kinematics, place)
    copy(work.velocities, work.old_velocities, work.dof_count)
    if work.tree_links < work.link_count:
        run(stages.lone_bodies, place)
    if work.tree_links:
        _accelerate_trees(work)
    run(stages.velocities, place)
    if collide(work) == NO_ROOM:
        return NO_ROOM
    if work.constraint_count:
        if _constrain(work) == NO_ROOM:
            return NO_ROOM
    else:
        remember_forces(work, 0)
        if work.point_count and run(stages.report, place) == NO_ROOM:
            return NO_ROOM
        move(work, work.velocities, work.substep)
    for dof in range(work.tree_dofs):
        word, constrained = work.dof_history[dof], work.solution[dof] if work.constraint_count else splat(0.0)
        work.history[word], work.history[word + 1] = work.accelerations[dof] + constrained, constrained
    return 0

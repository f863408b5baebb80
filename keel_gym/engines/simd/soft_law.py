"""A substep under the soft law, by one of MuJoCo's integrators.

`forward` finds the accelerations a at the present state. With B the dampers' slopes against velocity,

    Euler and implicitfast   v' = v + h (a - inverse(M + h B) h B a),    q' = q + h v'

where Euler counts only joints' damping, and implicitfast also actuators' and a lone free body's gyroscopic torque.
RK4 is the classical Runge-Kutta method, with four calls of `forward`, and Munthe-Kaas's correction for rotations:

    t' = w + t x w / 2 + t x (t x w) / 12
"""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import bits, splat, where
from keel_gym.compiled.structs import Stage, address, run
from keel_gym.compiled.vectors import add, add_scaled, compose, cross, from_frame, inverse, quat, sub, times, vec
from keel_gym.engines.protocol import BALL
from keel_gym.engines.simd.dynamics.joint_forces import actuator_forces, end_of_terms
from keel_gym.engines.simd.dynamics.rotations import implicit_gyroscopic, rotation_vector
from keel_gym.engines.simd.dynamics.sparse import copy, diagonal_at, factorise, solve
from keel_gym.engines.simd.mechanism import FREE
from keel_gym.engines.simd.pipeline import collide, move, note_efforts
from keel_gym.engines.simd.records import NO_ROOM, work_at
from keel_gym.engines.soft_tables import IMPLICIT_FAST, RK4

_RK4_WEIGHTS, _RK4_NEXT = (1 / 6, 1 / 3, 1 / 3, 1 / 6), (0.5, 0.5, 1.0)


@Stage
def forward(place: int) -> int:
    """Solve for `work.solution`, starting from what it holds."""
    work = work_at(place)
    stages, work.bias_velocities = work.stages, work.velocities
    run(stages.kinematics, place)
    run(stages.inertia, place)
    run(stages.joint_forces, place)
    actuator_forces(work)
    run(stages.bias, place)
    if stages.loop_rows:
        copy(work.velocities, work.old_velocities, work.dof_count)
        run(stages.velocities, place)
    if collide(work) == NO_ROOM:
        return NO_ROOM
    for row in range(work.row_count):
        work.rows[row].target = work.rows[row].reference
    work.solving = work.lanes
    if run(stages.newton, place) == NO_ROOM:
        return NO_ROOM
    note_efforts(work)
    return run(stages.report, place) if work.point_count else 0


@inline
def _add_actuator_damping(work: Record) -> None:
    """As far as M's sparsity has room: between a DoF and its ancestors."""
    factor, first = work.factor, 0
    while first < work.term_count:
        stop, damping = end_of_terms(work, first), work.actuators[work.terms[first].actuator].damping * work.substep
        for one in range(first, stop):
            for other in range(first, stop):
                dof, wanted = work.places[work.terms[one].joint].dof, work.places[work.terms[other].joint].dof
                ancestor, product = dof, work.terms[one].coefficient * work.terms[other].coefficient
                while ancestor > wanted:
                    ancestor = factor.parents[ancestor]
                if ancestor == wanted:
                    factor.values[factor.starts[dof] + factor.depths[wanted]] += damping * product
                    work.accelerations[dof] += damping * product * work.solution[wanted]
                    if wanted != dof:
                        work.accelerations[wanted] += damping * product * work.solution[dof]
        first = stop


@inline
def _damp_tumbling(work: Record, link: Record) -> None:
    """Take a lone body's gyroscopic and centripetal terms at its new angular velocity, to first order."""
    body, a = work.bodies[link.child], work.accelerations + link.dof
    spin, before, arm = vec(work.velocities + (link.dof + 3)), vec(a + 3), body.origin
    after = implicit_gyroscopic(body.inertia, spin, splat(work.substep), times(body.inertia, before))
    centripetal = add(cross(after, cross(spin, arm)), cross(spin, cross(after, arm)))
    shift = add_scaled(cross(sub(after, before), arm), centripetal, work.substep)
    dynamic, (x, y, z) = work.mobile[link.dof] > 0.0, add(vec(a), from_frame(work.poses[link.child].axes, shift))
    for number, value in enumerate((x, y, z, *after)):
        a[number] = where(dynamic, value, 0.0)


@routine
def _implicit_accelerations(work: Record) -> None:
    fast, factor, dofs, damped = work.options.integrator == IMPLICIT_FAST, work.factor, work.dof_count, 0
    for dof in range(dofs if work.options.implicit_damping else 0):
        damped |= bits(work.dampings[dof] > 0.0)
    if not (fast or damped):
        copy(work.solution, work.accelerations, dofs)
        return
    copy(work.inertia.values, factor.values, factor.starts[dofs])
    for dof in range(dofs):
        factor.values[diagonal_at(factor, dof)] += work.dampings[dof] * work.substep
        work.accelerations[dof] = work.solution[dof] * (work.dampings[dof] * work.substep)
    if fast:
        _add_actuator_damping(work)
    factorise(work, factor, dofs)
    solve(work, work.accelerations)
    for dof in range(dofs):
        work.accelerations[dof] = work.solution[dof] - work.accelerations[dof]
    for index in range(work.link_count if fast else 0):
        if work.links[index].lone:
            _damp_tumbling(work, work.links[index])


@inline
def _euler(work: Record) -> int:
    work.share, work.final = 1.0 / work.substeps, work.number == work.substeps - 1
    if run(work.stages.forward, address(work)) == NO_ROOM:
        return NO_ROOM
    _implicit_accelerations(work)
    for dof in range(work.dof_count):
        work.velocities[dof] += work.accelerations[dof] * work.substep
    move(work, work.velocities, work.substep)
    return 0


@routine
def _to_rotation_rates(work: Record) -> None:
    """Replace each angular velocity w by the rate of the rotation vector t since the substep began."""
    for index in range(work.link_count):
        link = work.links[index]
        if link.kind == FREE or link.kind == BALL:
            at, v = link.coordinate + link.dofs - 3, work.velocities + (link.dof + link.dofs - 3)
            turn = rotation_vector(compose(inverse(quat(work.saved_coordinates + at)), quat(work.coordinates + at)))
            across = cross(turn, vec(v))
            v[0], v[1], v[2] = add_scaled(add_scaled(vec(v), across, 0.5), cross(turn, across), 1 / 12)


@inline
def _runge_kutta(work: Record) -> int:
    dofs, start, velocities, accelerations = (
        work.dof_count,
        work.accelerations,
        work.mean_velocities,
        work.mean_accelerations,
    )
    copy(work.coordinates, work.saved_coordinates, work.coordinate_count)
    for dof in range(dofs):
        start[dof], velocities[dof], accelerations[dof] = work.velocities[dof], 0.0, 0.0
    for stage in range(4):
        weight = _RK4_WEIGHTS[stage]
        work.share, work.final = weight / work.substeps, work.number == work.substeps - 1 and stage == 3
        if run(work.stages.forward, address(work)) == NO_ROOM:
            return NO_ROOM
        if stage:
            _to_rotation_rates(work)
        for dof in range(dofs):
            velocities[dof] += work.velocities[dof] * weight
            accelerations[dof] += work.solution[dof] * weight
        duration = work.substep * _RK4_NEXT[min(stage, 2)]
        copy(work.saved_coordinates, work.coordinates, work.coordinate_count)
        move(work, velocities if stage == 3 else work.velocities, duration)
        for dof in range(dofs):
            work.velocities[dof] = start[dof] + (accelerations[dof] if stage == 3 else work.solution[dof]) * duration
    return 0


@Stage
def soft_substep(place: int) -> int:
    work = work_at(place)
    for dof in range(work.dof_count):
        work.solution[dof] = work.history[work.dof_history[dof]]
    result = _runge_kutta(work) if work.options.integrator == RK4 else _euler(work)
    for dof in range(work.dof_count):
        work.history[work.dof_history[dof]] = work.solution[dof]
    return result

"""What acts directly on the DoFs: armature, springs, dampers, torque motors and actuators.

Under the rigid law, springs and dampers are implicit, so none asks for more substeps h. A damper b is taken at the
substep's end, and a spring k by the trapezoidal rule, which keeps its energy:

    (M + h b + h^2 k / 4) a = -b v - k (q - rest) + ...
"""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import clamp, splat, where
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Real, compose, dot, inverse, quat
from keel_gym.engines.motors import motor_law
from keel_gym.engines.protocol import BALL
from keel_gym.engines.simd.dynamics.rotations import rotation_vector
from keel_gym.engines.simd.dynamics.sparse import diagonal_at
from keel_gym.engines.simd.records import work_at
from keel_gym.engines.soft_tables import IMPLICIT_FAST


@routine
def set_motor(joint: Record, position: Real, substep: float) -> None:
    joint.speed, joint.gearing, joint.low, joint.high = motor_law(joint, joint.state.target, position, substep)


@inline
def _resist(work: Record, dof: int, armature: Real, damping: Real) -> None:
    work.applied[dof], work.dampings[dof] = -damping * work.velocities[dof], damping
    added = armature if work.options.soft else armature + work.substep * damping
    work.inertia.values[diagonal_at(work.inertia, dof)] += added


@inline
def _pull_spring(work: Record, place: Record, joint: Record) -> None:
    q = work.coordinates + place.coordinate
    stretch = q[0] - joint.rest_length, splat(0.0), splat(0.0)
    if place.kind == BALL:
        stretch = rotation_vector(compose(inverse(joint.rest), quat(q)))
    for number in range(place.dofs):
        work.applied[place.dof + number] -= joint.stiffness * stretch[number]
        if not work.options.soft:
            work.inertia.values[diagonal_at(work.inertia, place.dof + number)] += (
                0.25 * work.substep**2 * joint.stiffness
            )


@Stage
def joint_forces(place: int) -> int:
    """Fill `work.applied` and `work.dampings`, and add to the diagonal of `work.inertia`."""
    work = work_at(place)
    for index in range(work.tree_links):
        link = work.links[index]
        if link.joint < 0:
            soft = work.bodies[link.child].soft
            for dof in range(link.dof, link.dof + link.dofs):
                _resist(work, dof, soft.armature, soft.damping)
            continue
        joint = work.joints[link.joint]
        for dof in range(link.dof, link.dof + link.dofs):
            _resist(work, dof, joint.armature, joint.damping)
        if joint.sprung and link.dofs:
            _pull_spring(work, work.places[link.joint], joint)
        if joint.motorised:  # between equal bounds there is nothing to solve for
            set_motor(joint, work.coordinates[link.coordinate], work.substep)
            effort = where(joint.low < joint.high, 0.0, joint.low)
            work.applied[link.dof] += effort
            joint.state.effort += effort * work.share
    return 0


@inline
def _actuate(work: Record, actuator: Record, first: int, stop: int) -> None:
    length, rate = splat(0.0), splat(0.0)
    for index in range(first, stop):
        term = work.terms[index]
        place = work.places[term.joint]
        length += term.coefficient * work.coordinates[place.coordinate]
        rate += term.coefficient * work.velocities[place.dof]
    state, (low, high) = (splat(1.0), actuator.gear * length, actuator.gear * rate), actuator.force_range
    control = clamp(actuator.state.control, actuator.control_range[0], actuator.control_range[1])
    force = dot(actuator.gain, state) * control + dot(actuator.bias, state)
    slope = (actuator.gain[2] * control + actuator.bias[2]) * actuator.gear * actuator.gear
    actuator.state.force, actuator.damping = clamp(force, low, high), where((low < force) & (force < high), -slope, 0.0)
    for index in range(first, stop):
        term = work.terms[index]
        work.forces[work.places[term.joint].dof] += term.coefficient * actuator.gear * actuator.state.force


@inline
def end_of_terms(work: Record, first: int) -> int:
    """Where the terms of one actuator stop."""
    stop = first + 1
    while stop < work.term_count and work.terms[stop].actuator == work.terms[first].actuator:
        stop += 1
    return stop


@routine
def actuator_forces(work: Record) -> None:
    """Add the actuators' forces to `work.applied`, each joint's sum within its range."""
    for index in range(work.actuated_count):
        work.forces[work.places[work.actuated[index]].dof] = 0.0
    first = 0
    while first < work.term_count:
        stop = end_of_terms(work, first)
        _actuate(work, work.actuators[work.terms[first].actuator], first, stop)
        first = stop
    for index in range(work.actuated_count):
        joint, dof = work.joints[work.actuated[index]], work.places[work.actuated[index]].dof
        effort = clamp(work.forces[dof], joint.soft.actuator_range[0], joint.soft.actuator_range[1])
        work.applied[dof] += effort
        joint.state.effort += effort * work.share
    # A joint at its bound exerts no more for being slowed, so its own actuators damp nothing.
    first = 0
    while first < (work.term_count if work.options.integrator == IMPLICIT_FAST else 0):
        stop, term = end_of_terms(work, first), work.terms[first]
        if stop == first + 1:
            actuator, effort = work.actuators[term.actuator], work.forces[work.places[term.joint].dof]
            low, high = work.joints[term.joint].soft.actuator_range
            actuator.damping = where((low < effort) & (effort < high), actuator.damping, 0.0)
        first = stop

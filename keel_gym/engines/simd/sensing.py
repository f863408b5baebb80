"""The sense stage: from a block's final coordinates back to the tables."""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import bits, splat
from keel_gym.compiled.structs import Stage, address, row_address, run, transpose_back
from keel_gym.compiled.vectors import add, compose, cross, inverse, quat, rotate, vec
from keel_gym.engines.protocol import BALL, FIXED
from keel_gym.engines.simd.constraints.warm_starts import store_warm_starts
from keel_gym.engines.simd.dynamics.kinematics import joint_motion
from keel_gym.engines.simd.dynamics.trees import center_acceleration
from keel_gym.engines.simd.loading import STATE_WORDS, joint_words
from keel_gym.engines.simd.mechanism import HAS_HISTORY
from keel_gym.engines.simd.records import NO_OUTPUT_ROOM, work_at
from keel_gym.engines.simd.touches import write_touches


@inline
def _write(work: Record, table: Record, row: int, words: int, source: Record, lanes: int) -> None:
    transpose_back(address(source), words, lanes, row_address(table, work.first, row), table.stride)


@inline
def _write_joint(work: Record, index: int) -> None:
    place, joint = work.places[index], work.joints[index]
    state, q, v = joint.state, work.coordinates + place.coordinate, work.velocities + place.dof
    if place.dof >= 0 and place.kind == BALL:
        state.rotation, state.angular_velocity = compose(quat(q), inverse(joint.rest)), rotate(quat(q), vec(v))
    elif place.dof >= 0:
        state.position, state.velocity = q[0], v[0]
    _write(work, work.sources.joint_states, index, joint_words(place.kind), state, work.lanes)


@routine
def _write_accelerations(work: Record) -> None:
    """Each body's, from the DoFs' in the last substep: that of its centre of mass, and then its angular one."""
    work.bias_velocities = work.velocities
    run(work.stages.bias, address(work))
    for index in range(work.link_count):
        link = work.links[index]
        body, above = work.bodies[link.child], work.bodies[link.parent].wrench  # a wrench is no longer needed
        angular, linear = joint_motion(work.axes, work.solution, link.dof, link.dof + link.dofs)
        if link.carried:
            angular, linear = add(angular, above.angular), add(linear, above.linear)
        body.wrench.angular, body.wrench.linear = angular, linear
        if link.last:
            linear = add(add(center_acceleration(body)[1], work.gravity), add(linear, cross(angular, body.center)))
            body.acceleration.angular, body.acceleration.linear = linear, add(body.acceleration.angular, angular)
            _write(work, work.sources.accelerations, link.child, 6, body.acceleration, work.lanes)


@Stage
def sense(place: int) -> int:
    """Write the results of the worlds in `work.lanes`, or nothing if there is no room for their contacts."""
    work = work_at(place)
    if not write_touches(work):
        return NO_OUTPUT_ROOM
    run(work.stages.kinematics, place)
    run(work.stages.velocities, place)
    if work.stages.measure_loops:
        run(work.stages.measure_loops, place)
    for index in range(work.link_count):
        slot = work.links[index].child
        motion, pose = work.bodies[slot].motion, work.poses[slot]
        if work.links[index].last:
            motion.position, motion.velocity, motion.angular_velocity = (
                pose.position,
                pose.velocity,
                pose.angular_velocity,
            )
            if not work.planar:
                motion.angle = splat(0.0)
            _write(work, work.sources.motion, slot, STATE_WORDS, motion, work.lanes & bits(pose.dynamic > 0.0))
    for index in range(work.joint_count):
        if work.places[index].kind != FIXED:
            _write_joint(work, index)
    for index in range(work.actuator_count):
        _write(work, work.sources.actuator_states, index, 2, work.actuators[index].state, work.lanes)
    if work.sources.accelerations.start:
        _write_accelerations(work)
    work.history[HAS_HISTORY] = splat(1.0)
    _write(work, work.sources.history, 0, work.history_words, work.history, work.lanes)
    for lane in range(work.count if work.warm_room else 0):
        if work.lanes >> lane & 1:
            store_warm_starts(work, lane)
    return 0

"""The trees' equations of motion, M(q) a + c(q, v) = applied forces.

The composite rigid body algorithm gives M[i, j] = S_j . (I_i S_i), where I_i is the inertia of all that DoF i moves.
The recursive Newton-Euler algorithm gives c: outwards, each body's velocity V and its acceleration A while no joint
accelerates, with gravity as an upward acceleration of the ground; inwards, c_i = S_i . (the wrenches beyond DoF i).
"""

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import most, nothing, where
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Real, Vec, add, add_scaled, cross, dot, scale, sub
from keel_gym.engines.simd.dynamics.kinematics import joint_motion
from keel_gym.engines.simd.dynamics.rotations import Symmetric, multiplied, tensor_of
from keel_gym.engines.simd.mechanism import slides_of
from keel_gym.engines.simd.records import work_at


@inline
def _sum(a: Symmetric, b: Symmetric) -> Symmetric:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5]


@inline
def _start_composite(body: Record, pose: Record) -> None:
    """A body's own inertia, moved to the reference point by the parallel-axis theorem."""
    tensor, (x, y, z) = tensor_of(pose.axes, body.inertia), body.center
    mx, my, mz = moment = scale(body.center, body.mass)
    shift = my * y + mz * z, mx * x + mz * z, mx * x + my * y, -mx * y, -mx * z, -my * z
    body.tensor, body.total_mass, body.total_moment, body.total_tensor = tensor, body.mass, moment, _sum(tensor, shift)


@Stage
def inertia_matrix(place: int) -> int:
    """The trees' part of `work.inertia`, without armature."""
    work = work_at(place)
    matrix, axes = work.inertia, work.axes
    values, columns = matrix.values, matrix.columns
    for index in range(work.tree_links):
        link = work.links[index]
        if link.last:
            _start_composite(work.bodies[link.child], work.poses[link.child])
    for index in range(work.tree_links - 1, -1, -1):
        link = work.links[index]
        body = work.bodies[link.child]
        for dof in range(link.dof, link.dof + link.dofs):
            angular, linear = axes[dof].angular, axes[dof].linear
            torque = add(multiplied(body.total_tensor, angular), cross(body.total_moment, linear))
            force = add_scaled(cross(angular, body.total_moment), linear, body.total_mass)
            for entry in range(matrix.starts[dof], matrix.starts[dof + 1]):
                values[entry] = dot(axes[columns[entry]].angular, torque) + dot(axes[columns[entry]].linear, force)
        if link.first and link.carried:
            parent = work.bodies[link.parent]
            parent.total_mass += body.total_mass
            parent.total_moment = add(parent.total_moment, body.total_moment)
            parent.total_tensor = _sum(parent.total_tensor, body.total_tensor)
    return 0


@inline
def _propagate(work: Record, link: Record, body: Record) -> None:
    """V = V_parent + S v, and A = A_parent + V_parent x S v."""
    spin, sweep, angular, linear = nothing(), nothing(), nothing(), scale(work.gravity, -1.0)
    first, speeds = link.dof, work.bias_velocities
    if link.carried:
        above = work.bodies[link.parent]
        spin, sweep = above.velocity.angular, above.velocity.linear
        angular, linear = above.acceleration.angular, above.acceleration.linear
    elif link.joint < 0:  # a root slides first, and then turns
        first += slides_of(link)
        sweep = joint_motion(work.axes, speeds, link.dof, first)[1]
        if body.jolted:
            angular, linear = body.jolt.angular, add(linear, body.jolt.linear)
    turning, sliding = joint_motion(work.axes, speeds, first, link.dof + link.dofs)
    body.acceleration.angular = add(angular, cross(spin, turning))
    body.acceleration.linear = add(linear, add(cross(spin, sliding), cross(sweep, turning)))
    body.velocity.angular, body.velocity.linear = add(spin, turning), add(sweep, sliding)


@inline
def center_acceleration(body: Record) -> tuple[Vec, Vec]:
    """The velocity and the acceleration of a body's centre of mass, from its spatial ones."""
    spin, spatial = body.velocity.angular, body.acceleration
    velocity = add(body.velocity.linear, cross(spin, body.center))
    return velocity, add(add(spatial.linear, cross(spatial.angular, body.center)), cross(spin, velocity))


@inline
def _needed_wrench(work: Record, body: Record) -> None:
    """The Newton-Euler equations, less whatever else acts on the body."""
    spin, (velocity, acceleration) = body.velocity.angular, center_acceleration(body)
    momentum = multiplied(body.tensor, spin)
    force = scale(acceleration, body.mass)
    torque = add(multiplied(body.tensor, body.acceleration.angular), cross(spin, momentum))
    if body.loaded:
        force = sub(add_scaled(force, work.gravity, body.mass * body.soft.gravity_compensation), body.motion.force)
        torque = sub(torque, body.motion.torque)
    if body.damped:
        force = add_scaled(force, velocity, body.mass * (1.0 - body.kept) * (1.0 / work.substep))
        torque = add_scaled(torque, momentum, (1.0 - body.angular_kept) * (1.0 / work.substep))
    body.wrench.angular, body.wrench.linear = add(torque, cross(body.center, force)), force


@inline
def _squared_rate(work: Record, link: Record, spin: Vec) -> Real:
    """How fast a body turns, where that changes the equations of motion."""
    return dot(spin, spin) if link.coupled else where(work.poses[link.parent].dynamic > 0.0, dot(spin, spin), 0.0)


@Stage
def bias_forces(place: int) -> int:
    """`work.forces` := `work.applied` - c(q, `work.bias_velocities`). Raises `work.rate` to the fastest body's."""
    work = work_at(place)
    for index in range(work.tree_links):
        link = work.links[index]
        body = work.bodies[link.child]
        _propagate(work, link, body)
        if link.last:
            _needed_wrench(work, body)
            if not work.options.soft:
                work.rate = most(_squared_rate(work, link, body.velocity.angular), work.rate)
    for index in range(work.tree_links - 1, -1, -1):
        link = work.links[index]
        wrench = work.bodies[link.child].wrench
        for dof in range(link.dof, link.dof + link.dofs):
            axis = work.axes[dof]
            work.forces[dof] = work.applied[dof] - dot(axis.angular, wrench.angular) - dot(axis.linear, wrench.linear)
        if link.first and link.carried:
            above = work.bodies[link.parent].wrench
            above.angular, above.linear = add(above.angular, wrench.angular), add(above.linear, wrench.linear)
    return 0

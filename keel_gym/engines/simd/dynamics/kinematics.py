"""Forward kinematics: the bodies' poses and velocities from the joints' coordinates.

A free root's coordinates are the position of its anchor and a quaternion. Its velocities are the anchor's, along world
axes, and its angular velocity in its own frame, as are a ball joint's. The anchor is the centre of mass under the
rigid law, and the body's origin under the soft one. Each DoF's motion at unit speed is its spatial axis, S.
"""

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import nothing, splat
from keel_gym.compiled.structs import Stage
from keel_gym.compiled.vectors import Vec, add, add_scaled, basis, compose, cross, from_frame, quat, scale, sub, vec
from keel_gym.engines.protocol import BALL, HINGE, SLIDER
from keel_gym.engines.simd.dynamics.rotations import about_z, half_angle
from keel_gym.engines.simd.mechanism import FREE, PLANAR
from keel_gym.engines.simd.records import work_at


@inline
def _place_root(work: Record, link: Record) -> None:
    body, pose, q = work.bodies[link.child], work.poses[link.child], work.coordinates + link.coordinate
    if link.kind == PLANAR:
        anchor, orientation = (q[0], q[1], splat(0.0)), about_z(q[2])
        body.motion.angle = q[2]
    else:
        anchor, orientation = vec(q), quat(q + 3)
    axes = basis(orientation)
    body.motion.orientation, body.reference, pose.axes = orientation, anchor, axes
    if work.options.soft:
        body.center = scale(from_frame(axes, body.origin), -1.0)
        anchor = add(anchor, body.center)
    pose.position = anchor
    if link.kind == FREE:
        rotations = work.axes + (link.dof + 3)
        rotations[0].angular, rotations[1].angular, rotations[2].angular = axes


@inline
def _place_child(work: Record, link: Record) -> None:
    body, pose, joint = work.bodies[link.child], work.poses[link.child], work.joints[link.joint]
    parent, above, q = work.bodies[link.parent].motion, work.poses[link.parent], work.coordinates + link.coordinate
    anchor, rotation, angle = add(above.position, from_frame(above.axes, joint.parent_anchor)), joint.rest, parent.angle
    direction, freedom = from_frame(above.axes, joint.axis), work.axes + link.dof
    if link.top == link.child and link.first:
        body.reference = anchor
    reference = work.bodies[link.top].reference
    if link.kind == HINGE:
        (sine, cosine), turn, angle = half_angle(q[0]), joint.quarter_turn, angle + q[0]
        x, y, z = add_scaled(scale(rotation[:3], cosine), turn[:3], sine)
        rotation = x, y, z, rotation[3] * cosine + turn[3] * sine
        freedom[0].angular, freedom[0].linear = direction, cross(sub(anchor, reference), direction)
    elif link.kind == SLIDER:
        anchor, freedom[0].linear = add_scaled(anchor, direction, q[0]), direction
    elif link.kind == BALL:
        rotation = quat(q)
    orientation = compose(parent.orientation, rotation)
    axes = basis(orientation)
    body.motion.orientation, body.motion.angle, pose.axes = orientation, angle + joint.rest_angle, axes
    pose.position = sub(anchor, from_frame(axes, joint.child_anchor))
    body.center = sub(pose.position, reference)
    for number in range(3 if link.kind == BALL else 0):
        direction = pose.axes[number]
        freedom[number].angular, freedom[number].linear = direction, cross(sub(anchor, reference), direction)


@Stage
def kinematics(place: int) -> int:
    """Each moving body's pose, and each DoF's spatial axis."""
    work = work_at(place)
    for index in range(work.link_count):
        link = work.links[index]
        if link.joint < 0:
            _place_root(work, link)
        else:
            _place_child(work, link)
    return 0


@inline
def joint_motion(axes: Record, speeds: Record, first: int, stop: int) -> tuple[Vec, Vec]:
    """The sum of S v over some DoFs: an angular velocity and a linear one."""
    if stop == first + 1:
        return scale(axes[first].angular, speeds[first]), scale(axes[first].linear, speeds[first])
    angular, linear = nothing(), nothing()
    for dof in range(first, stop):
        angular, linear = (
            add_scaled(angular, axes[dof].angular, speeds[dof]),
            add_scaled(linear, axes[dof].linear, speeds[dof]),
        )
    return angular, linear


@Stage
def body_velocities(place: int) -> int:
    """Each moving body's angular velocity, and the velocity of its centre of mass."""
    work = work_at(place)
    for index in range(work.link_count):
        link = work.links[index]
        body, pose, speeds = work.bodies[link.child], work.poses[link.child], work.velocities + link.dof
        if index >= work.tree_links and link.kind == FREE:
            pose.velocity, pose.angular_velocity = vec(speeds), from_frame(pose.axes, vec(speeds + 3))
            continue
        angular, linear = joint_motion(work.axes + link.dof, speeds, 0, link.dofs)
        if link.carried:
            above = work.bodies[link.parent].velocity
            angular, linear = add(above.angular, angular), add(above.linear, linear)
        body.velocity.angular, body.velocity.linear = angular, linear
        pose.velocity, pose.angular_velocity = add(linear, cross(angular, body.center)), angular
    return 0

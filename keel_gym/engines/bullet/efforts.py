"""What pybullet lacks, as forces that are worked out anew in each substep."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from keel_gym.compiled.vectors import (
    IDENTITY,
    ZERO,
    Quat,
    Vec,
    add,
    add_scaled,
    cross,
    dot,
    length,
    over,
    rotate,
    scale,
    sub,
    times,
    unit,
    unrotate,
)
from keel_gym.engines.bullet.assembly import IMMOVABLE_MASS, UNLIMITED, Assembly
from keel_gym.engines.bullet.client import End, bullet
from keel_gym.engines.bullet.world import BulletWorld
from keel_gym.engines.laws import motor_effort, motor_gain, precess, spring_force
from keel_gym.engines.protocol import MOTOR_POSITION, MOTOR_VELOCITY

Effort = Callable[[int], Any]
"""Called before each substep, with its number."""

IN_WORLD = bullet.WORLD_FRAME


def state_of(end: End, client: int) -> tuple[Vec, Quat, Vec, Vec]:
    if end[1] < 0:
        return *bullet.getBasePositionAndOrientation(end[0], client), *bullet.getBaseVelocity(end[0], client)
    state = bullet.getLinkState(*end, 1, 1, client)
    return state[0], state[1], state[6], state[7]


def efforts_for(world: BulletWorld, substep: float) -> list[Effort]:
    """Start a tick for a world that needs more than constant forces."""
    efforts = [_drive_kinematic(world, assembly, substep) for assembly in world.kinematic]
    efforts += [partial(_tend, world, assembly, link, slot, substep) for assembly, link, slot in world.tended]
    if world.motorised or world.springs:
        world.joints = world.read_joints()
        efforts += [partial(_pull_spring, world, joint, substep) for joint in world.springs]
        for assembly in world.motorised:
            efforts += _run_motors(assembly, world.joints, substep)
    return efforts


def _drive_kinematic(world: BulletWorld, assembly: Assembly, substep: float) -> Effort:
    """Its speed changes by a force, so that jointed bodies feel the jolt; another force holds off gravity."""
    motion, client = world.motion(assembly.plan.root), world.client.id
    velocity, angular_velocity = motion.velocity, motion.angular_velocity
    if len(assembly.bodies) > 1:
        velocity, angular_velocity = bullet.getBaseVelocity(assembly.id, client)
    assembly.place((motion.position, motion.orientation), velocity, angular_velocity)
    lift = scale(world.shard.tables.base_gravity, -IMMOVABLE_MASS)

    def effort(number: int) -> None:
        force = lift
        if number == 0 and len(assembly.bodies) > 1:
            force = add_scaled(lift, sub(motion.velocity, velocity), IMMOVABLE_MASS / substep)
            torque = scale(sub(motion.angular_velocity, angular_velocity), IMMOVABLE_MASS / substep)
            bullet.applyExternalTorque(assembly.id, -1, torque, IN_WORLD, client)
        position = add_scaled(motion.position, motion.velocity, number * substep)
        bullet.applyExternalForce(assembly.id, -1, force, position, IN_WORLD, client)

    return effort


def _tend(world: BulletWorld, assembly: Assembly, link: int, slot: int, substep: float, number: int) -> None:
    """Damping by our law, and tumbling without the energy that a multibody's explicit step adds."""
    body, client = world.bodies[slot], world.client.id
    position, orientation, velocity, angular_velocity = state_of((assembly.id, link), client)
    change = ZERO
    if not assembly.damps_natively(body):
        drag = scale(velocity, body.mass * math.expm1(-body.damping * substep) / substep)
        bullet.applyExternalForce(assembly.id, link, drag, position, IN_WORLD, client)
        change = scale(unrotate(orientation, angular_velocity), math.expm1(-body.angular_damping * substep))
    if assembly.tumbles(body) and length(angular_velocity) > 0.0:
        local = unrotate(orientation, angular_velocity)
        explicit = add_scaled(local, over(cross(times(body.inertia, local), local), body.inertia), substep)
        change = add(
            change, sub(precess(IDENTITY, local, body.inertia, over((1.0, 1.0, 1.0), body.inertia), substep), explicit)
        )
    torque = rotate(orientation, scale(times(body.inertia, change), 1.0 / substep))
    bullet.applyExternalTorque(assembly.id, link, torque, IN_WORLD, client)


def _pull_spring(world: BulletWorld, index: int, substep: float, number: int) -> None:
    joint, (_, parent, child, _), client = world.joints[index], world.shard.topology[index], world.client.id
    points, speeds = [], []
    for slot, anchor in ((parent, joint.parent_anchor), (child, joint.child_anchor)):
        position, orientation, velocity, angular_velocity = ZERO, IDENTITY, ZERO, ZERO
        if slot in world.end_of_body:
            position, orientation, velocity, angular_velocity = state_of(world.end_of_body[slot], client)
        elif slot >= 0:
            position, orientation = world.motion(slot)[:2]
        arm = rotate(orientation, anchor)
        points.append(add(position, arm))
        speeds.append(add(velocity, cross(angular_velocity, arm)))
    gap = sub(points[1], points[0])
    speed = dot(sub(speeds[1], speeds[0]), unit(gap))
    strength = spring_force(joint.stiffness, joint.damping, length(gap) - joint.rest_length, speed)
    for slot, point, sign in zip((parent, child), points, (-1.0, 1.0)):
        if slot in world.end_of_body:
            bullet.applyExternalForce(
                *world.end_of_body[slot], scale(unit(gap), sign * strength), point, IN_WORLD, client
            )


def _run_motors(assembly: Assembly, joints: list[Any], substep: float) -> list[Effort]:
    """pybullet's position motor runs at gain * error / substep plus a target speed, which covers both of ours."""
    links, client = [link for link, _ in assembly.drivable], assembly.client.id
    own = [joints[joint] for _, joint in assembly.drivable]
    motors = [
        (joint.target, 0.0, min(joint.max_force, UNLIMITED), motor_gain(joint, substep) * substep)
        if joint.motor == MOTOR_POSITION
        else (0.0, joint.target, min(joint.max_force, UNLIMITED), 0.0)
        if joint.motor == MOTOR_VELOCITY
        else (0.0, 0.0, 0.0, 0.0)  # also switches off the motor that every joint is born with
        for joint in own
    ]
    if assembly.motors != (motors, substep):
        assembly.motors = motors, substep
        bullet.setJointMotorControlArray(
            assembly.id, links, bullet.POSITION_CONTROL, *zip(*motors), [1.0] * len(links), client
        )
    torques = [motor_effort(joint, joint.target) for joint in own]
    if not any(torques):
        return []
    return [
        lambda _: bullet.setJointMotorControlArray(
            assembly.id, links, bullet.TORQUE_CONTROL, forces=torques, physicsClientId=client
        )
    ]

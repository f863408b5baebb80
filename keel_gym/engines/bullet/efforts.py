"""What pybullet lacks, as forces that are worked out anew in each substep."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from keel_gym.compiled.vectors import (
    IDENTITY,
    ZERO,
    add,
    add_scaled,
    cross,
    length,
    over,
    rotate,
    scale,
    sub,
    times,
    unrotate,
)
from keel_gym.engines.bullet.assembly import IMMOVABLE_MASS, Assembly
from keel_gym.engines.bullet.client import IN_WORLD, bullet, state_of
from keel_gym.engines.bullet.world import BulletWorld
from keel_gym.engines.laws import precess

Effort = Callable[[int], Any]
"""Called before each substep, with its number."""


def efforts_for(world: BulletWorld, substep: float) -> list[Effort]:
    """Start a tick for a world that needs more than constant forces."""
    efforts: list[Effort] = [_drive_kinematic(world, assembly, substep) for assembly in world.kinematic]
    efforts += [partial(_tend, world, assembly, link, slot, substep) for assembly, link, slot in world.tended]
    if world.motorised or world.springs:
        world.start_joints(substep)
        efforts += [partial(spring.before_substep, substep) for spring in world.springs]
        efforts += [assembly.drives.before_substep for assembly in world.motorised]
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

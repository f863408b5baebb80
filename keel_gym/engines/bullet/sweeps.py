"""Keeping a fast, lone multibody from passing through things. pybullet sweeps only its rigid bodies itself."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from keel_gym.compiled.vectors import Vec, add_scaled, dot, length, scale
from keel_gym.engines.bullet.assembly import Assembly
from keel_gym.engines.bullet.client import End, bullet, state_of
from keel_gym.engines.bullet.world import BulletWorld

_MOST_ADVANCES = 20


def sweeps_for(world: BulletWorld, substep: float) -> Iterator[tuple[int, Callable[[], None]]]:
    """For each body that starts the tick fast: its id, and what to call before each substep."""
    for assembly, half, reach in world.swept:
        if length(world.motion(assembly.plan.root).velocity) * substep > half:
            yield assembly.id, partial(_sweep, world, assembly, half, reach, substep)


def _obstacles(world: BulletWorld, assembly: Assembly, start: Vec, travel: Vec, reach: float) -> list[tuple[int, End]]:
    """Our links and the ends that they may meet on the way."""
    client = world.client
    low = [at + min(way, 0.0) - reach for at, way in zip(start, travel)]
    high = [at + max(way, 0.0) + reach for at, way in zip(start, travel)]
    ends = [end for end in bullet.getOverlappingObjects(low, high, client.id) or () if end[0] != assembly.id]
    slots = {end: client.ends[end][1] for end in ends if client.ends.get(end, (-1,))[0] == world.index}
    return [
        (link, end)
        for end, other in slots.items()
        for link, slot in assembly.shapes
        if not (world.shapes[slot].sensor or world.shapes[other].sensor) and world.meets(slot, np.array([other]))[0]
    ]


def _sweep(world: BulletWorld, assembly: Assembly, half: float, reach: float, substep: float) -> None:
    """Conservative advancement along the coming substep's path. If the body would sink deep into something, it starts
    the substep a little way inside that, which is less than one substep early."""
    client = world.client.id
    start, orientation, velocity, angular_velocity = state_of((assembly.id, -1), client)
    travel = scale(velocity, substep)
    obstacles, share = _obstacles(world, assembly, start, travel, reach), 0.0
    for _ in range(_MOST_ADVANCES if obstacles else 0):
        nearing = [
            (point[8], closing)
            for link, (body, other) in obstacles
            for point in bullet.getClosestPoints(assembly.id, body, length(travel), link, other, physicsClientId=client)
            if (closing := -dot(travel, point[7])) > half
        ]
        if any(distance <= 0.0 for distance, _ in nearing):
            return
        advanced = share + min(((distance + 0.25 * half) / closing for distance, closing in nearing), default=1.0)
        if advanced >= 1.0:
            break
        share = advanced
        assembly.place((add_scaled(start, travel, share), orientation), velocity, angular_velocity)
    if share:
        assembly.place((start, orientation), velocity, angular_velocity)

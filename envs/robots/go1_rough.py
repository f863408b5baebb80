from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import keel_gym as keel
from keel_gym.envs.robots.go1_walk import Go1Walk

RISE, SLOPE, LEVELS = 0.08, math.radians(15), 4
SIDE = 5.0  # of a patch, in metres
BASE = 1.0  # the patches' rims are this far over the file's floor, which no pit then reaches


@keel.component
class TerrainLevel:
    """It starts at the hardest, so an episode with a seed, as in `evaluate`, is on the full steps and slopes."""

    ease: int = 0


@functools.cache
def ground() -> Any:
    """Three by three patches for each level, along X. Hills and pits of stairs and slopes repeat every two patches."""
    terrain = keel.physics.terrain
    rows: list[list[Any]] = [[], [], []]
    for share in np.arange(LEVELS, 0, -1) / LEVELS:
        stairs = [terrain.stairs(sign * share * RISE, size=SIDE) for sign in (1, -1)]
        slopes = [terrain.slope(sign * share * SLOPE, size=SIDE) for sign in (-1, 1)]
        for row, patches in zip(rows, (slopes, stairs, slopes)):
            row += patches + patches[:1]
    return terrain.tiles(rows)


@dataclass(frozen=True)
class Go1Rough(Go1Walk):
    """Go1Walk on 8 cm steps and 15 degree slopes. A world moves to easier ground when it fails, and back when not."""

    lift: float = 0.11

    observations = (*Go1Walk.observations, keel.HeightScan("robot/trunk", (0.9, 0.5), (7, 4), offset=0.28))
    randomize = (*Go1Walk.variations, keel.Randomize("terrain.friction", 0.4, 1.0, "set"))
    persistent = (TerrainLevel,)
    recipe = replace(Go1Walk.recipe, steps=20_000_000, num_envs=512)
    tolerances = 0.3, 0.3

    def setup(self, world: keel.TaskWorld) -> None:
        super().setup(world)
        terrain = ground().spawn(world, position=(0.0, BASE, 0.0))
        world.add_component(terrain, keel.SoftContact(priority=1))  # so that its friction counts, and not the feet's
        world.spawn(TerrainLevel(), name="level")

    def middle(self, world: keel.TaskWorld) -> np.ndarray:
        """Of each world's level, along the file's X and Y."""
        return np.outer(world.get("level", TerrainLevel)["ease"] - (LEVELS - 1) / 2, (3 * SIDE, 0.0))

    def over_ground(self, points: np.ndarray) -> np.ndarray:
        return points[..., 2] - BASE - ground().height_at(points[..., 0], -points[..., 1])

    def reset(self, world: keel.TaskWorld, rng: keel.Rng) -> None:
        super().reset(world, rng)
        qpos, heading = world.robot().qpos.copy(), rng.uniform(-np.pi, np.pi)
        qpos[:, :2] = self.middle(world) - SIDE * rng.integers(2, size=2)
        qpos[:, 2] += self.standing - self.over_ground(qpos[:, :3])
        qpos[:, 3], qpos[:, 6] = np.cos(heading / 2), np.sin(heading / 2)
        world.robot().set(qpos=qpos)

    def update(self, world: keel.TaskWorld) -> None:
        super().update(world)
        # The ground has no end: near its level's edge, a robot moves two patches back, where all is the same.
        qpos = world.robot().qpos.copy()
        laps = np.floor((qpos[:, :2] - self.middle(world) + 1.2 * SIDE) / (2 * SIDE))
        if (strayed := laps.any(axis=1)).any():
            qpos[:, :2] -= 2 * SIDE * laps
            world[strayed].robot().set(qpos=qpos[strayed])
        if (over := self.terminated(world) | (world.steps >= self.max_steps)).any():
            ended = world[over]
            ease = ended.get("level", TerrainLevel)["ease"] + np.where(self.success(ended), -1, 1)
            ended.set("level", TerrainLevel, ease=np.clip(ease, 0, LEVELS - 1))

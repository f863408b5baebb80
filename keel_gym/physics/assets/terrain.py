"""Ground for legged robots: patches of slope, stairs and rough ground, which tile into one height field.

Lengths are in metres. A patch is square, with its rim at height 0, so that any two meet.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keel_gym.compiled.vectors import Vec
from keel_gym.components import BodyType, Collider3D, Color, RigidBody3D, ShapeType3D, Transform3D
from keel_gym.ecs import World
from keel_gym.errors import PhysicsError
from keel_gym.physics.assets.meshes import MAX_HEIGHTS, add_height_field


@dataclass(frozen=True)
class Terrain:
    """`heights[row, column]`, `spacing` apart and centred on the origin. Columns run along X, and rows along Z."""

    heights: np.ndarray
    spacing: float

    @property
    def size(self) -> tuple[float, float]:
        """Its lengths along X and Z."""
        rows, columns = self.heights.shape
        return (columns - 1) * self.spacing, (rows - 1) * self.spacing

    def height_at(self, x: Any, z: Any) -> np.ndarray:
        """The surface over some points, as physics has it; past the edge, the edge's."""
        (rows, columns), (length, width), grid = self.heights.shape, self.size, self.heights
        across = np.clip((np.asarray(x) + length / 2) / self.spacing, 0, columns - 1)
        down = np.clip((np.asarray(z) + width / 2) / self.spacing, 0, rows - 1)
        row, column = np.minimum(down.astype(int), rows - 2), np.minimum(across.astype(int), columns - 2)
        u, v = across - column, down - row
        # Each cell is two triangles, which meet along u + v = 1.
        corner = np.where(u + v <= 1, grid[row, column], grid[row + 1, column + 1])
        along_x, along_z = np.minimum(u, 1 - v), np.minimum(v, 1 - u)
        return corner + along_x * (grid[row, column + 1] - corner) + along_z * (grid[row + 1, column] - corner)

    def spawn(self, world: World, name: str = "terrain", position: Vec = (0.0, 0.0, 0.0), friction: float = 1.0) -> int:
        """Queue it as a static body, and return that entity."""
        mesh = add_height_field(world, self.heights, self.size, name)
        shape = Collider3D(ShapeType3D.MESH, mesh_id=mesh, friction=friction, restitution=0.0)
        x, y, z = position
        body, color = RigidBody3D(body_type=BodyType.STATIC), Color(0.78, 0.7, 0.56)
        return world.spawn(Transform3D(x, y, z), body, shape, color, name=name)


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise PhysicsError(f"terrain: {rule}")


def _inset(size: float, spacing: float, platform: float = 0.0) -> np.ndarray:
    """How far each sample lies inside a patch's rim, up to the edge of a level square in its middle."""
    _require(0 < spacing <= size < spacing * math.isqrt(MAX_HEIGHTS), "size must be from 1 to 1,023 times spacing")
    _require(0 <= platform <= size, "platform must be from 0 to size")
    steps = np.arange(round(size / spacing) + 1)
    line = np.minimum(np.minimum(steps, steps[::-1]) * spacing, (size - platform) / 2)
    return np.minimum.outer(line, line)


def flat(*, size: float = 8.0, spacing: float = 0.05) -> Terrain:
    """Level ground, `size` metres a side, sampled every `spacing`."""
    return Terrain(0.0 * _inset(size, spacing), spacing)


def slope(angle: float, *, size: float = 8.0, spacing: float = 0.05, platform: float = 1.0) -> Terrain:
    """A pyramid whose sides rise at `angle` radians to a level top. A negative angle makes a pit."""
    _require(abs(angle) < math.pi / 2, f"a slope's angle is in radians, and under a quarter turn, not {angle}")
    return Terrain(math.tan(angle) * _inset(size, spacing, platform), spacing)


def stairs(
    rise: float, tread: float = 0.3, *, size: float = 8.0, spacing: float = 0.05, platform: float = 1.0
) -> Terrain:
    """Steps, `rise` high and `tread` deep, up to a level top; with a negative rise, down. A riser is one cell deep."""
    _require(2 * spacing <= tread < math.inf, "a tread must be at least twice the spacing")
    return Terrain(rise * np.floor(_inset(size, spacing, platform) / tread + 1e-9), spacing)


def rough(height: float, grain: float = 0.3, *, size: float = 8.0, spacing: float = 0.05, seed: int = 0) -> Terrain:
    """Bumps about `grain` wide, from 0 to `height` high: uniform noise on a coarse grid, interpolated bilinearly."""
    inset = _inset(size, spacing)
    _require(spacing <= grain < math.inf, "grain must be at least the spacing")
    places = np.arange(len(inset)) * spacing / grain
    coarse = np.random.default_rng(seed).random((int(places[-1]) + 2,) * 2)
    for _ in range(2):
        coarse = np.array([np.interp(places, np.arange(len(line)), line) for line in coarse]).T
    return Terrain(height * coarse * np.minimum(inset / grain, 1.0), spacing)


def tiles(rows: Sequence[Sequence[Terrain]]) -> Terrain:
    """Patches of one size and spacing, side by side: each row runs along X, and the rows follow each other along Z."""
    kinds = {(len(row), patch.heights.shape, patch.spacing) for row in rows for patch in row}
    _require(len(kinds) == 1 and all(rows), "tiles takes rows of equal length, of patches of one size and spacing")
    blocks = [[patch.heights[min(i, 1) :, min(j, 1) :] for j, patch in enumerate(row)] for i, row in enumerate(rows)]
    return Terrain(np.block(blocks), rows[0][0].spacing)

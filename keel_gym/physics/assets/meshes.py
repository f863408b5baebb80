"""A world's meshes, height fields and polygons: checking them, and laying them out for compiled code."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keel_gym.ecs import World
from keel_gym.engines.laws import MAX_CORNERS
from keel_gym.engines.protocol import BVH_NODE, MESH_INFO, Geometry
from keel_gym.errors import PhysicsError, require
from keel_gym.files import PathLike
from keel_gym.physics.assets.mesh_files import joined, read_pieces

MAX_TRIANGLES = 40_000  # pybullet takes 131,072 vertices in one shape, and ours go in unshared
MAX_HEIGHTS = 2**20
_LEAF_SIZE = 4


@dataclass
class Mesh:
    """A surface and its convex hull. A polygon has 2D vertices and no faces."""

    name: str | None
    vertices: np.ndarray
    faces: np.ndarray | None
    corners: np.ndarray  # the hull's vertices, in 3D
    hull: np.ndarray  # its triangles, (n, 3, 3)
    volume: float
    centroid: np.ndarray
    covariance: np.ndarray
    convex: bool = False  # whether the surface is the hull
    heights: np.ndarray | None = None  # a height field's samples, in rows from -Z to +Z
    depth: float = 0.0  # how far below y = 0 a height field is solid


class Meshes:
    """The resource that holds a world's meshes. Ids start at 1."""

    def __init__(self) -> None:
        self.items: list[Mesh] = []
        self._geometry: Geometry | None = None

    def add(self, mesh: Mesh) -> int:
        self.items.append(mesh)
        self._geometry = None
        return len(self.items)

    def geometry(self) -> Geometry:
        if self._geometry is None:
            self._geometry = _lay_out(self.items)
        return self._geometry


def meshes_of(world: World) -> Meshes:
    return world.schedule.resources.setdefault(Meshes, Meshes())


def add_polygon(world: World, vertices: Any, name: str | None = None) -> int:
    """Register a convex polygon, its corners in order either way round. Returns the id for `Collider2D.mesh_id`."""
    return meshes_of(world).add(make_polygon(vertices, name))


def add_mesh(world: World, source: PathLike | Any, faces: Any = None, name: str | None = None) -> int:
    """Register an OBJ, STL or DAE file, or vertices with triangles. Returns the id for `Collider3D.mesh_id`.

    A static body collides with the triangles; any other, or a mesh without faces, with the convex hull.
    """
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        name = name or Path(source).name
        source, faces = joined(read_pieces(Path(source)))
    return meshes_of(world).add(make_mesh(source, faces, name))


def add_height_field(
    world: World, heights: Any, size: tuple[float, float], name: str | None = None, *, depth: float | None = None
) -> int:
    """Register ground for a STATIC body's MESH collider. Returns the id for `Collider3D.mesh_id`.

    `heights[row, column]` are metres along Y, spread evenly over `size`, the full lengths along X and Z, and centred on
    the entity. Columns run from -X to +X, and rows from -Z to +Z. The ground is solid down to `depth` below y = 0; by
    default, to a metre under its lowest point.
    """
    return meshes_of(world).add(make_height_field(heights, size, depth, name))


def _floats(values: Any) -> np.ndarray:
    """An empty array stands for what is no array of numbers."""
    try:
        return np.array(values, float)
    except (TypeError, ValueError, OverflowError):
        return np.zeros(0)


def make_height_field(heights: Any, size: Any, depth: Any, name: str | None) -> Mesh:
    label = f'height field "{name}"' if name else "height field"
    grid, lengths = _floats(heights), _floats(size)
    if grid.ndim != 2 or min(grid.shape) < 2 or grid.size > MAX_HEIGHTS or not (np.abs(grid) <= 1e5).all():
        raise PhysicsError(f"{label}: heights must be a grid of finite numbers, from 2 by 2 to {MAX_HEIGHTS:,} in all")
    if lengths.shape != (2,) or not ((lengths > 0) & (lengths <= 2e5)).all():
        raise PhysicsError(f"{label}: size must be its two lengths, along X and Z, each above 0 and at most 2e5")
    below = _floats(1.0 - min(grid.min(), 0.0) if depth is None else depth)
    if below.shape != () or not -grid.min() < below <= 2e5:
        raise PhysicsError(f"{label}: depth must be a number that reaches under the lowest height, {grid.min():g}")
    x, z = np.meshgrid(
        *(np.linspace(-length / 2, length / 2, count) for length, count in zip(lengths, grid.shape[::-1]))
    )
    index = np.arange(grid.size).reshape(grid.shape)
    # Each cell is cut from (-X, +Z) to (+X, -Z), as MuJoCo cuts it.
    a, b, c, d = index[1:, :-1], index[1:, 1:], index[:-1, 1:], index[:-1, :-1]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    corners = np.array(list(itertools.product(x[0, [0, -1]], (-below, grid.max()), z[[0, -1], 0])))
    vertices, no_hull = np.stack([x, grid, z], axis=-1).reshape(-1, 3), np.zeros((0, 3, 3))
    return Mesh(name, vertices, faces, corners, no_hull, 0.0, np.zeros(3), np.zeros((3, 3)), False, grid, float(below))


def is_flat(points: np.ndarray) -> bool:
    spread = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return len(points) < 4 or spread[2] <= 1e-7 * spread[0]


def _points(vertices: Any, dimensions: int, label: str) -> np.ndarray:
    points = _floats(vertices)
    if points.ndim != 2 or points.shape[1] != dimensions or len(points) < 3:
        raise PhysicsError(f"{label}: vertices must be three or more rows of {dimensions} numbers")
    if not (np.abs(points) <= 1e5).all():
        raise PhysicsError(f"{label}: vertices must be finite and within 1e5 of zero")
    return points


def make_polygon(vertices: Any, name: str | None) -> Mesh:
    label = f'polygon "{name}"' if name else "polygon"
    points = _points(vertices, 2, label)
    if (points[0] == points[-1]).all():
        points = points[:-1]
    if len(points) > MAX_CORNERS:
        raise PhysicsError(f"{label}: a polygon may have at most {MAX_CORNERS} vertices")
    corners = np.pad(points, ((0, 0), (0, 1)))
    if np.cross(corners, np.roll(corners, -1, axis=0))[:, 2].sum() < 0:
        corners = corners[::-1]
    edges = np.roll(corners, -1, axis=0) - corners
    sides = np.cross(edges[:, None], corners[None] - corners[:, None])[..., 2]
    noise = 1e-12 * np.ptp(points, axis=0).max() ** 2
    if sides.max() <= noise or not edges.any(axis=1).all():
        raise PhysicsError(f"{label}: the vertices are degenerate: they repeat, or enclose no area")
    if sides.min() < -noise:
        raise PhysicsError(f"{label}: the vertices are not convex; split the shape into convex Parts")
    fan = np.stack([corners, corners + edges], axis=1)
    return Mesh(name, points, None, corners, np.zeros((0, 3, 3)), *_moments(fan, corners.mean(axis=0)))


def make_mesh(vertices: Any, faces: Any, name: str | None) -> Mesh:
    label = f'mesh "{name}"' if name else "mesh"
    trimesh = require("trimesh", "A mesh collider", "mesh")
    require("scipy", "A mesh collider", "mesh")
    points = _points(vertices, 3, label)
    if faces is not None:
        faces = _faces(faces, points, label)
    used = points if faces is None else points[np.unique(faces)]
    if is_flat(used):
        if faces is None:
            raise PhysicsError(f"{label}: the vertices are degenerate: they enclose no volume")
        return Mesh(name, points, faces, used, np.zeros((0, 3, 3)), 0.0, np.zeros(3), np.zeros((3, 3)))
    hull = trimesh.convex.convex_hull(used)
    corners, triangles = np.array(hull.vertices), np.array(hull.triangles)
    convex = faces is None
    if convex:
        points, faces = corners, np.array(hull.faces)
    if len(corners) > MAX_TRIANGLES:
        raise PhysicsError(f"{label}: a hull may have at most {MAX_TRIANGLES:,} vertices; simplify it")
    return Mesh(name, points, faces, corners, triangles, *_moments(triangles, corners.mean(axis=0)), convex)


def _faces(faces: Any, points: np.ndarray, label: str) -> np.ndarray:
    given = _floats(faces)
    if given.ndim != 2 or given.shape[1] != 3 or not np.isin(given, np.arange(len(points))).all():
        raise PhysicsError(f"{label}: faces must be rows of three vertex indices, from 0 to {len(points) - 1}")
    if len(given) > MAX_TRIANGLES:
        raise PhysicsError(f"{label}: a mesh may have at most {MAX_TRIANGLES:,} faces, not {len(given):,}; simplify it")
    indices = given.astype(np.int64)
    a, b, c = points[indices].transpose(1, 0, 2)
    indices = indices[np.linalg.norm(np.cross(b - a, c - a), axis=1) > 1e-14 * np.ptp(points, axis=0).max() ** 2]
    if not len(indices):
        raise PhysicsError(f"{label}: the faces are degenerate: none has any area")
    return indices


def _moments(facets: np.ndarray, inside: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Volume, centroid and covariance of a convex shape, summed over the simplices from a point to its facets."""
    dimensions = facets.shape[1]
    arms = facets - inside
    volumes = np.abs(np.linalg.det(arms[..., :dimensions])) / (2 if dimensions == 2 else 6)
    weights, sums = volumes / volumes.sum(), arms.sum(axis=1)
    centroid = weights @ sums / (dimensions + 1)
    squares = np.einsum("s,ski,skj->ij", weights, arms, arms) + np.einsum("s,si,sj->ij", weights, sums, sums)
    covariance = squares / ((dimensions + 1) * (dimensions + 2)) - np.outer(centroid, centroid)
    return float(volumes.sum()), inside + centroid, covariance


def _build_tree(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A bounding-volume tree's nodes, and the triangles in leaf order.

    Each node is halved at the median along its longest side, all the nodes of a level at once.
    """
    lows, highs, middles = triangles.min(axis=1), triangles.max(axis=1), triangles.sum(axis=1)
    order, starts, sizes, levels = np.arange(len(triangles)), np.array([0]), np.array([len(triangles)]), []
    while len(starts):
        node, offsets = np.repeat(np.arange(len(starts)), sizes), np.cumsum(sizes) - sizes
        places = np.arange(len(node)) + (starts - offsets)[node]
        held, halved = order[places], sizes > _LEAF_SIZE
        low, high = np.minimum.reduceat(lows[held], offsets), np.maximum.reduceat(highs[held], offsets)
        order[places] = held[np.lexsort((middles[held, (high - low).argmax(axis=1)[node]] * halved[node], node))]
        levels.append((starts, sizes, low, high))
        starts, sizes, half = starts[halved], sizes[halved], sizes[halved] // 2
        starts, sizes = np.stack([starts, starts + half], 1).ravel(), np.stack([half, sizes - half], 1).ravel()
    columns = [np.concatenate(column) for column in zip(*levels)]
    starts, sizes, low, high = (column[np.lexsort((-columns[1], columns[0]))] for column in columns)  # depth first
    nodes = np.zeros(len(starts), BVH_NODE)
    nodes["low"], nodes["high"], nodes["first"], nodes["count"] = low, high, starts, sizes * (sizes <= _LEAF_SIZE)
    nodes["skip"] = np.searchsorted(starts, starts + sizes)
    return nodes, triangles[order]


def _lay_out(meshes: list[Mesh]) -> Geometry:
    info = np.zeros(len(meshes) + 1, MESH_INFO)
    points, nodes, leaves, heights = [np.zeros((0, 3))], [np.zeros(0, BVH_NODE)], [np.zeros((0, 3, 3))], [np.zeros(0)]
    point_count = node_count = triangle_count = height_count = 0

    def tree(triangles: np.ndarray) -> int:
        nonlocal node_count, triangle_count
        root, (own, ordered) = node_count, _build_tree(triangles)
        own["skip"] += node_count
        own["first"] += triangle_count
        nodes.append(own)
        leaves.append(ordered)
        node_count, triangle_count = node_count + len(own), triangle_count + len(ordered)
        return root

    for row, mesh in zip(info[1:], meshes):
        row["first_point"], row["points"], row["planar"] = point_count, len(mesh.corners), mesh.faces is None
        row["volume"], row["centroid"], row["covariance"] = mesh.volume, mesh.centroid, mesh.covariance.ravel()
        row["extent"] = np.abs(mesh.corners).max(axis=0)
        points.append(mesh.corners)
        point_count += len(mesh.corners)
        if mesh.faces is not None:
            row["hull_root"] = tree(mesh.hull) if len(mesh.hull) else -1
            row["surface_root"] = row["hull_root"] if mesh.convex else tree(mesh.vertices[mesh.faces])
        if mesh.heights is not None:
            row["first_height"], row["grid"], row["depth"] = height_count, mesh.heights.shape, mesh.depth
            heights.append(mesh.heights[::-1].ravel())
            height_count += mesh.heights.size
    return Geometry(info, *map(np.concatenate, (points, nodes, leaves, heights)))

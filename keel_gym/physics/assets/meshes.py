"""A world's meshes and polygons: checking them, and laying them out for compiled code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keel_gym.ecs import World
from keel_gym.engines.laws import MAX_CORNERS
from keel_gym.engines.protocol import BVH_NODE, MESH_INFO, Geometry
from keel_gym.errors import PhysicsError, require
from keel_gym.files import PathLike

MAX_TRIANGLES = 40_000  # pybullet takes 131,072 vertices in one shape, and ours go in unshared
MAX_FILE_BYTES = 64 * 2**20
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
    """Register an OBJ or STL file, or vertices with triangles. Returns the id for `Collider3D.mesh_id`.

    A static body collides with the triangles; any other, or a mesh without faces, with the convex hull.
    """
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        name = name or Path(source).name
        source, faces = read_mesh_file(Path(source))
    return meshes_of(world).add(make_mesh(source, faces, name))


def read_mesh_file(path: Path) -> tuple[np.ndarray, np.ndarray]:
    surface = require("trimesh", "A mesh collider", "mesh").util.concatenate(read_mesh_pieces(path))
    return np.array(surface.vertices), np.array(surface.faces)


def read_mesh_pieces(path: Path) -> list[Any]:
    """The objects in a mesh file, as trimesh gives them."""
    trimesh = require("trimesh", "A mesh collider", "mesh")
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("obj", "stl"):
        raise PhysicsError(f"{path}: a mesh file must be OBJ or STL")
    if not path.is_file():
        raise FileNotFoundError(f"{path}: there is no such mesh file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise PhysicsError(f"{path}: a mesh file may have at most {MAX_FILE_BYTES // 2**20} MB; simplify it")
    try:
        # OBJ is text whose numbers are ASCII; names and comments in any other encoding do not matter.
        data = path.read_text("utf-8-sig", errors="replace") if kind == "obj" else path.read_bytes()
        scene = trimesh.load_scene(
            trimesh.util.wrap_as_stream(data), file_type=kind, skip_materials=True, split_objects=True, process=False
        )
        pieces = [piece for piece in scene.dump() if len(getattr(piece, "faces", ()))]
    except Exception as error:  # trimesh's readers let whatever goes wrong inside them escape
        raise PhysicsError(f"{path}: not a readable {kind.upper()} file ({error})") from error
    if not pieces:
        raise PhysicsError(f"{path}: the file holds no triangles")
    return pieces


def _points(vertices: Any, dimensions: int, label: str) -> np.ndarray:
    try:
        points = np.array(vertices, float)
    except (TypeError, ValueError, OverflowError):
        points = np.zeros(0)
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
    spread = np.linalg.svd(used - used.mean(axis=0), compute_uv=False)
    if len(used) < 4 or spread[2] <= 1e-7 * spread[0]:
        if faces is None:
            raise PhysicsError(f"{label}: the vertices are degenerate: they enclose no volume")
        return Mesh(name, points, faces, used, points[faces], 0.0, np.zeros(3), np.zeros((3, 3)))
    hull = trimesh.convex.convex_hull(used)
    corners, triangles = np.array(hull.vertices), np.array(hull.triangles)
    if faces is None:
        points, faces = corners, np.array(hull.faces)
    if len(corners) > MAX_TRIANGLES:
        raise PhysicsError(f"{label}: a hull may have at most {MAX_TRIANGLES:,} vertices; simplify it")
    return Mesh(name, points, faces, corners, triangles, *_moments(triangles, corners.mean(axis=0)))


def _faces(faces: Any, points: np.ndarray, label: str) -> np.ndarray:
    try:
        given = np.array(faces, float)
    except (TypeError, ValueError, OverflowError):
        given = np.zeros(0)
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


def _lay_out(meshes: list[Mesh]) -> Geometry:
    info = np.zeros(len(meshes) + 1, MESH_INFO)
    points, nodes, leaves = [np.zeros((0, 3))], [], [np.zeros((0, 3, 3))]
    point_count = triangle_count = 0

    def branch(triangles: np.ndarray) -> None:
        nonlocal triangle_count
        node: list[Any] = [triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1)), 0, triangle_count, 0]
        nodes.append(node)
        if len(triangles) <= _LEAF_SIZE:
            node[4] = len(triangles)
            leaves.append(triangles)
            triangle_count += len(triangles)
        else:
            order = triangles[:, :, (node[1] - node[0]).argmax()].sum(axis=1).argsort(kind="stable")
            branch(triangles[order[: len(order) // 2]])
            branch(triangles[order[len(order) // 2 :]])
        node[2] = len(nodes)

    def tree(triangles: np.ndarray) -> int:
        root = len(nodes)
        branch(triangles)
        return root

    for row, mesh in zip(info[1:], meshes):
        row["first_point"], row["points"], row["planar"] = point_count, len(mesh.corners), mesh.faces is None
        row["volume"], row["centroid"], row["covariance"] = mesh.volume, mesh.centroid, mesh.covariance.ravel()
        row["extent"] = np.abs(mesh.corners).max(axis=0)
        points.append(mesh.corners)
        point_count += len(mesh.corners)
        if mesh.faces is not None:
            row["hull_root"], row["surface_root"] = tree(mesh.hull), tree(mesh.vertices[mesh.faces])
    table = np.array([tuple(node) for node in nodes], BVH_NODE)
    return Geometry(info, np.concatenate(points), table, np.concatenate(leaves), np.zeros(0))

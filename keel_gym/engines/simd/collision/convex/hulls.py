"""Convex hulls laid out for collision: each vertex's neighbours, to climb along, and its flat faces, to clip."""

import itertools
from typing import NamedTuple

import numpy as np

from keel_gym.engines.protocol import Geometry, record

HULL_INFO = record(first=np.int64, count=np.int64, starts=(np.int64, 27))
"""By mesh id; `count` is 0 for one that was left out. `starts` are the farthest vertices in 3 x 3 x 3 directions."""

VERTEX = record(point=3, neighbours=(np.int64, 2), faces=(np.int64, 2))
FACE = record(normal=3, corners=(np.int64, 2))
"""Each pair of integers is a range of `Hulls.indices`. A face's corners go round it in order."""

_DIRECTIONS = np.array(list(itertools.product((-1.0, 0.0, 1.0), repeat=3)))
_COPLANAR = 0.01  # radians


class Hulls(NamedTuple):
    hulls: np.ndarray
    vertices: np.ndarray
    faces: np.ndarray
    indices: np.ndarray


def lay_out_hulls(geometry: Geometry, meshes: np.ndarray) -> Hulls:
    """The hulls of some mesh ids."""
    info = np.zeros(len(geometry.info), HULL_INFO)
    vertices, faces, indices = [np.zeros(0, VERTEX)], [np.zeros(0, FACE)], [np.zeros(0, np.int64)]

    def ranges(owners: np.ndarray, count: int, items: np.ndarray) -> np.ndarray:
        """Store items that are sorted by owner."""
        bounds = sum(map(len, indices)) + np.searchsorted(owners, np.arange(count + 1))
        indices.append(items)
        return np.stack([bounds[:-1], bounds[1:]], axis=1)

    for mesh in meshes:
        points, triangles = _triangles_of(geometry, geometry.info[mesh])
        first_vertex, first_face, count = sum(map(len, vertices)), sum(map(len, faces)), len(points)
        own = np.zeros(count, VERTEX)
        own["point"] = points
        if len(triangles):
            normals, face_of = _merge_coplanar(points, triangles)
            starts, ends, edge_faces = triangles.ravel(), np.roll(triangles, -1, axis=1).ravel(), face_of.repeat(3)
            vertex, other = np.divmod(np.unique([starts * count + ends, ends * count + starts]), count)
            own["neighbours"] = ranges(vertex, count, first_vertex + other)
            vertex, face = np.divmod(np.unique(starts * len(normals) + edge_faces), len(normals))
            own["faces"] = ranges(vertex, count, first_face + face)
            keys = edge_faces * count * count
            outline = ~np.isin(keys + starts * count + ends, keys + ends * count + starts)
            face, corner = _in_order(points, normals, edge_faces[outline], starts[outline])
            flat = np.zeros(len(normals), FACE)
            flat["normal"], flat["corners"] = normals, ranges(face, len(normals), first_vertex + corner)
            faces.append(flat)
        vertices.append(own)
        info[mesh] = first_vertex, count, first_vertex + (points @ _DIRECTIONS.T).argmax(axis=0)
    return Hulls(info, np.concatenate(vertices), np.concatenate(faces), np.concatenate(indices))


def _triangles_of(geometry: Geometry, mesh: np.void) -> tuple[np.ndarray, np.ndarray]:
    """Vertices, and triangles that are counter-clockwise from outside. A flat hull has none."""
    if mesh["volume"] <= 0.0:
        return geometry.points[mesh["first_point"] :][: mesh["points"]], np.zeros((0, 3), np.int64)
    leaves = geometry.nodes[mesh["hull_root"] : geometry.nodes[mesh["hull_root"]]["skip"]]
    corners = geometry.triangles[leaves["first"].min() :][: leaves["count"].sum()]
    points, triangles = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
    triangles = triangles.reshape(-1, 3)
    inward = np.linalg.det(corners - mesh["centroid"]) < 0.0
    return points, np.where(inward[:, None], triangles[:, ::-1], triangles)


def _merge_coplanar(points: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each face's normal, and each triangle's face. Triangles share one if their normals' angles round alike."""
    a, b, c = points[triangles].transpose(1, 0, 2)
    areas = np.cross(b - a, c - a)
    x, y, z = areas.T
    polar = np.round(np.arctan2(np.hypot(x, z), y) / _COPLANAR)
    azimuth = np.round(np.arctan2(-z, x) / _COPLANAR)
    half_turn = round(np.pi / _COPLANAR)
    azimuth = np.where(polar % half_turn == 0, 0, azimuth % (2 * half_turn))
    _, face_of = np.unique(polar * 2 * half_turn + azimuth, return_inverse=True)
    normals = np.stack([np.bincount(face_of, each) for each in areas.T], axis=1)
    return normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300), face_of


def _in_order(
    points: np.ndarray, normals: np.ndarray, face: np.ndarray, corner: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sort faces' corners by face, and then by their angle about its middle."""
    sums = np.stack([np.bincount(face, each) for each in points[corner].T], axis=1)
    arms = points[corner] - sums[face] / np.bincount(face)[face, None]
    across = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])[face]
    angles = np.arctan2((arms * np.cross(normals[face], across)).sum(axis=1), (arms * across).sum(axis=1))
    order = np.lexsort((angles, face))
    return face[order], corner[order]

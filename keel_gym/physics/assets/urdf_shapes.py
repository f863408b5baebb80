"""The collision shapes of a URDF's links."""

import contextlib
import itertools
import math
import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from keel_gym.compiled.vectors import Vec, normalized, rotate, unit
from keel_gym.components import Collider3D, ShapeType3D
from keel_gym.errors import PhysicsError
from keel_gym.physics.assets.blueprint import ALONG_Z, Blueprint, Pose
from keel_gym.physics.assets.mesh_files import Surface, joined, read_pieces
from keel_gym.physics.assets.meshes import MAX_TRIANGLES, Mesh, is_flat, make_mesh
from keel_gym.physics.assets.urdf_document import Document

_LEAST_HALF_SIZE = 5e-4  # metres; what a flat shape is thickened to
_NEARLY_CONVEX = 0.9
_SIGNS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


class Shape(NamedTuple):
    pose: Pose  # in its link's frame
    collider: Collider3D
    mesh: Mesh | None = None
    static_only: bool = False

    def core(self) -> tuple[np.ndarray, float]:
        """Points in the link's frame, and a radius: the shape lies within that distance of their hull."""
        each, radius = self.collider, 0.0
        if self.mesh is not None:
            points = self.mesh.corners
        elif each.shape_type == ShapeType3D.BOX:
            points = _SIGNS * (each.size_x, each.size_y, each.size_z)
        elif each.shape_type == ShapeType3D.SPHERE:
            points, radius = np.zeros((1, 3)), each.radius
        elif each.shape_type == ShapeType3D.CYLINDER:
            points = _rim(each.size_x, each.size_y)[:, [0, 2, 1]]
        else:
            points, radius = _SIGNS * (0.0, each.size_y / 2, 0.0), each.size_x
        return np.transpose(self.pose.point(points.T)), radius  # type: ignore[arg-type]


def _rim(radius: float, height: float) -> np.ndarray:
    angles = np.arange(32) * math.pi / 16
    return np.array([(radius * math.cos(a), radius * math.sin(a), z * height) for a in angles for z in (-0.5, 0.5)])


def _solid(points: np.ndarray, name: str | None = None) -> Mesh:
    """A convex hull, of some thickness."""
    if is_flat(points):
        points = (np.unique(points, axis=0)[:, None] + _SIGNS * _LEAST_HALF_SIZE).reshape(-1, 3)
    return make_mesh(points, None, name)


def _is_closed(piece: Surface) -> bool:
    """Whether an even number of faces meets at every edge."""
    corners = np.unique(piece.vertices, axis=0, return_inverse=True)[1].ravel()[piece.faces]
    edges = np.sort(corners[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1) @ (len(piece.vertices), 1)
    return not (np.unique(edges, return_counts=True)[1] % 2).any()


def _hulls(pieces: list[Surface], name: str) -> list[Mesh]:
    """A hull for each solid in a file. Open pieces are sides of one solid, unless they leave much of it empty."""
    if len(pieces) == 1:
        return [_solid(pieces[0].vertices, name)]
    closed = [_is_closed(piece) and not is_flat(piece.vertices) for piece in pieces]
    solids = [_solid(piece.vertices) for piece, is_solid in zip(pieces, closed) if is_solid]
    sides = [piece.vertices for piece, is_solid in zip(pieces, closed) if not is_solid]
    if not sides:
        return solids
    whole = _solid(np.concatenate(sides), name)
    apart = [] if any(map(is_flat, sides)) else [_solid(side) for side in sides]
    return solids + (apart if 0 < sum(hull.volume for hull in apart) < _NEARLY_CONVEX * whole.volume else [whole])


class ShapeReader:
    def __init__(self, file: Document, blueprint: Blueprint) -> None:
        self.file, self._blueprint = file, blueprint
        self._known: dict[Any, list[int]] = {}

    def collisions(self, link: Element, static: bool) -> list[Shape]:
        shapes: list[Shape] = []
        for collision in link.findall("collision"):
            geometry = self.file.child(self.file.child(collision, "geometry"), "*")
            pose = self.file.origin(collision)
            if geometry.tag == "mesh":
                concave = any(each.get("concave", "").lower() in ("yes", "true", "1") for each in (link, collision))
                if concave and not static:
                    self.file.warn(link, "only a fixed base can be concave, so this moving link collides as hulls")
                shapes += self._mesh(geometry, pose, static, concave and static)
            elif geometry.tag == "plane":
                if not static:
                    raise self.file.error(geometry, "a plane cannot move; load the file with fixed=True")
                x, y, z = unit(self.file.vector(geometry, "normal", (0.0, 0.0, 1.0)))
                tilt = normalized((z, 0.0, -x, 1.0 + y)) if y > -1.0 else (1.0, 0.0, 0.0, 0.0)  # from Y to the normal
                shapes.append(Shape(pose @ Pose(rotation=tilt), Collider3D(ShapeType3D.PLANE), static_only=True))
            else:
                shapes.append(self._primitive(geometry, pose))
                if geometry.tag == "cylinder":  # stored snapshots hold it as this prism, and name meshes by number
                    collider = shapes[-1].collider
                    self._blueprint.add_mesh(_solid(_rim(collider.size_x, collider.size_y)))
        return shapes

    def visuals(self, link: Element) -> list[tuple[np.ndarray, float]]:
        """The cores of the visual shapes that can be read."""
        cores = []
        for visual in link.findall("visual"):
            with contextlib.suppress(PhysicsError, FileNotFoundError, ImportError):
                geometry, pose = self.file.child(self.file.child(visual, "geometry"), "*"), self.file.origin(visual)
                if geometry.tag == "mesh":
                    points: Any = joined(self._pieces(geometry)).vertices.T
                    cores.append((np.transpose(rotate(pose.rotation, points)) + pose.position, 0.0))
                else:
                    cores.append(self._primitive(geometry, pose).core())
        return cores

    def _primitive(self, geometry: Element, pose: Pose) -> Shape:
        file = self.file
        radius = abs(file.number(geometry, "radius", 0.0)) or _LEAST_HALF_SIZE
        height = abs(file.number(geometry, "length", 0.0))
        if geometry.tag == "box":
            x, y, z = (abs(side) / 2 or _LEAST_HALF_SIZE for side in file.vector(geometry, "size"))
            shape, needed = Shape(pose, Collider3D(ShapeType3D.BOX, x, y, z)), ["size"]
        elif geometry.tag == "sphere":
            shape, needed = Shape(pose, Collider3D(ShapeType3D.SPHERE, radius=radius)), ["radius"]
        elif geometry.tag in ("capsule", "cylinder"):
            collider = Collider3D(ShapeType3D[geometry.tag.upper()], radius, height or 2 * _LEAST_HALF_SIZE)
            shape, needed = Shape(pose @ ALONG_Z, collider), ["radius", "length"]
        else:
            raise file.error(geometry, "a collision shape must be a sphere, box, capsule, cylinder, plane or mesh")
        if not all(map(geometry.get, needed)):
            raise file.error(geometry, f"it needs {' and '.join(needed)}")
        return shape

    def _mesh(self, geometry: Element, pose: Pose, static: bool, concave: bool) -> list[Shape]:
        path = self._find(geometry)
        key = path, self._scale(geometry), concave
        if key not in self._known or (not static and not self._blueprint.meshes[self._known[key][0] - 1].convex):
            pieces = self._pieces(geometry)
            whole = joined(pieces)
            if not np.isfinite(whole.vertices).all():
                self.file.warn(geometry, f"{path} has vertices that are not finite, so this shape is left out")
                return []
            if concave or (static and is_flat(whole.vertices)):
                parts = [whole.faces[at : at + MAX_TRIANGLES] for at in range(0, len(whole.faces), MAX_TRIANGLES)]
                meshes = [make_mesh(whole.vertices, faces, path.name) for faces in parts]
            else:
                meshes = _hulls(pieces, path.name)
            self._known[key] = [self._blueprint.add_mesh(mesh) for mesh in meshes]
        found = [(index, self._blueprint.meshes[index - 1]) for index in self._known[key]]
        return [
            Shape(pose, Collider3D(ShapeType3D.MESH, mesh_id=index), mesh, not mesh.convex) for index, mesh in found
        ]

    def _scale(self, geometry: Element) -> Vec:
        x, y, z = ((self.file.numbers(geometry, "scale", 3, 1) or [1.0]) * 3)[:3]
        return x, y, z

    def _pieces(self, geometry: Element) -> list[Surface]:
        try:
            return [
                Surface(points * self._scale(geometry), faces) for points, faces in read_pieces(self._find(geometry))
            ]
        except (PhysicsError, FileNotFoundError) as error:
            raise type(error)(str(self.file.error(geometry, str(error)))) from None

    def _find(self, geometry: Element) -> Path:
        """Beside the file or in a folder above it; a package's own folder may have another name."""
        written = geometry.get("filename", "").strip().replace("\\", "/")
        relative = Path(re.sub(r"^(package|model|file)://", "", written))
        names = [relative, Path(*relative.parts[1:])] if written.startswith(("package:", "model:")) else [relative]
        path = self.file.path
        folders = dict.fromkeys([*path.absolute().parents, *path.resolve().parents])
        places = [folder / name for name in names for folder in folders]
        return next((place for place in places if place.is_file()), places[0])

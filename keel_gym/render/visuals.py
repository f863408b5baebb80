"""The visual meshes of robot files. They are read when a picture first needs them, and physics never sees them."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from keel_gym.compiled.vectors import Vec
from keel_gym.errors import PhysicsError, require
from keel_gym.physics.assets.blueprint import Blueprint
from keel_gym.physics.assets.mesh_files import joined
from keel_gym.physics.assets.mjcf_compiler import Compiled
from keel_gym.physics.assets.mjcf_geoms import _HIDDEN_GROUPS, GeomReader
from keel_gym.physics.assets.urdf_document import Document
from keel_gym.physics.assets.urdf_shapes import ShapeReader


class Visual(NamedTuple):
    body: str  # its entity's name
    triangles: np.ndarray  # (n, 3, 3), in that entity's frame
    rgb: Vec


class Looks(NamedTuple):
    """A body that has visuals shows them in place of the file's parts, apart from those named in `kept`."""

    visuals: list[Visual]
    kept: set[str]


class MjcfLooks(GeomReader):
    def __init__(self, path: Path, name: str) -> None:
        super().__init__(Compiled(path), Blueprint(path, name, "MJCF"), np.zeros(0, bool))

    def read(self) -> Looks:
        file, m, robot, looks = self._file, self._file.model, self._blueprint.name, Looks([], set())
        for geom, body in enumerate(m.geom_bodyid.tolist()):
            r, g, b, alpha = self._rgba(geom)
            if m.geom_group[geom] >= _HIDDEN_GROUPS or alpha == 0:
                continue
            if self._kind(geom) != "mesh":
                name = file.name("geom", geom) or f"#{geom}"
                looks.kept.update((f"{robot}/{name}", f"{robot}/geom/{name}"))
                continue
            mesh = m.geom_dataid[geom]
            vertices = self._in_body(geom, m.mesh_vert[m.mesh_vertadr[mesh] :][: m.mesh_vertnum[mesh]].astype(float))
            faces = m.mesh_face[m.mesh_faceadr[mesh] :][: m.mesh_facenum[mesh]]
            owner = file.name("body", body) or f"body/#{body}"
            looks.visuals.append(Visual(f"{robot}/{owner}", vertices[faces], (r, g, b)))
        return looks


class UrdfLooks(ShapeReader):
    def __init__(self, path: Path, name: str) -> None:
        super().__init__(Document(path), Blueprint(path, name, "URDF"))

    def read(self) -> Looks:
        """A robot without visual meshes keeps its colliders, and so does a link whose files cannot be read."""
        looks, has_meshes = Looks([], set()), self.file.root.find("link/visual/geometry/mesh") is not None
        faults = []
        for name, link in self.file.by_name("link").items() if has_meshes else ():
            try:
                pieces = [piece for visual in link.findall("visual") for piece in self._painted(visual)]
                if not all(np.isfinite(triangles).all() for triangles, _ in pieces):
                    raise self.file.error(link, "a visual mesh has vertices that are not finite")
                looks.visuals.extend(Visual(f"{self._blueprint.name}/{name}", *piece) for piece in pieces)
            except (PhysicsError, FileNotFoundError, ImportError) as error:
                faults.append(error)
        if faults:
            warnings.warn(f"{len(faults)} link(s) are drawn by their colliders: {faults[0]}", stacklevel=2)
        return looks

    def _painted(self, visual: Element) -> Iterator[tuple[np.ndarray, Vec]]:
        """As in ROS, a COLLADA file's own colours come before the visual's material."""
        alone = Element("link")
        alone.append(visual)
        rgb, pose = self.file.color(alone), self.file.origin(visual)
        for triangles, own in self._triangles(self.file.child(self.file.child(visual, "geometry"), "*")):
            yield triangles @ pose.matrix().T + pose.position, own or rgb

    def _triangles(self, geometry: Element) -> list[tuple[np.ndarray, Vec | None]]:
        file = self.file
        if geometry.tag == "mesh":
            if (path := self._find(geometry)).suffix.lower() == ".dae":
                return [(triangles * self._scale(geometry), rgb) for triangles, rgb in _collada_by_material(path)]
            vertices, faces = joined(self._pieces(geometry))
            return [(vertices[faces], None)]
        create = require("trimesh.creation", "A visual mesh", "mesh")
        radius, height = file.number(geometry, "radius", 0.0), file.number(geometry, "length", 0.0)
        makers = {
            "box": lambda: create.box(file.vector(geometry, "size")),
            "sphere": lambda: create.icosphere(radius=radius),
            "cylinder": lambda: create.cylinder(radius, height),
            "capsule": lambda: create.capsule(height, radius),
        }
        if geometry.tag not in makers:
            raise file.error(geometry, "this shape is not drawn")
        return [(np.array(makers[geometry.tag]().triangles), None)]


def _collada_by_material(path: Path) -> list[tuple[np.ndarray, Vec | None]]:
    """Each primitive's triangles in metres, with its diffuse colour unless that is a texture."""
    collada, pieces = require("collada", "A DAE mesh", "mesh"), list[tuple[np.ndarray, Any]]()
    try:
        with warnings.catch_warnings(action="ignore", category=PendingDeprecationWarning):
            harmless = [collada.common.DaeUnsupportedError, collada.common.DaeBrokenRefError]
            document = collada.Collada(str(path), ignore=harmless)
            primitives = [each for geometry in document.scene.objects("geometry") for each in geometry.primitives()]
        for primitive in primitives:
            faces = primitive.triangleset() if hasattr(primitive, "triangleset") else primitive
            if hasattr(faces, "triangles") and len(faces):
                diffuse = primitive.material and primitive.material.effect.diffuse
                triangles = faces.vertex[faces.vertex_index].astype(float) * (document.assetInfo.unitmeter or 1.0)
                pieces.append((triangles, diffuse[:3] if isinstance(diffuse, tuple) else None))
    except Exception as error:  # the reader lets whatever goes wrong inside it escape
        raise PhysicsError(f"{path}: not a readable DAE file ({error})") from error
    return pieces

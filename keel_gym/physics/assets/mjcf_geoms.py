"""An MJCF model's geoms, as parts of its bodies."""

from typing import Any

import numpy as np

from keel_gym.components import Collider3D, Color, ShapeType3D
from keel_gym.physics.assets.blueprint import ALONG_Z, Blueprint, Pose
from keel_gym.physics.assets.meshes import is_flat, make_height_field, make_mesh
from keel_gym.physics.assets.mjcf_compiler import Compiled

_HIDDEN_GROUPS = 3  # MuJoCo's viewers start with the groups below this shown
_DIRECTIONS = np.array([each for each in np.ndindex(5, 5, 5) if 0 in each or 4 in each]) - 2.0


def pose_of(position: np.ndarray, quaternion: np.ndarray) -> Pose:
    (x, y, z), (w, i, j, k) = position.tolist(), quaternion.tolist()
    return Pose((x, y, z), (i, j, k, w))


class GeomReader:
    """`needed` marks the geoms that can collide, or that a sensor names. Few others are kept, and only for pictures."""

    def __init__(self, file: Compiled, blueprint: Blueprint, needed: np.ndarray) -> None:
        self._file, self._blueprint, self._needed = file, blueprint, needed
        self._known: dict[tuple[str, int], int] = {}

    def parts(self, body: int) -> list[tuple[int | None, Pose, Collider3D, Color]]:
        """Each part's geom, or None for the one rough hull that stands for the body's visual meshes."""
        m = self._file.model
        geoms = np.flatnonzero(m.geom_bodyid == body).tolist()
        shown = [geom for geom in geoms if m.geom_group[geom] < _HIDDEN_GROUPS and self._rgba(geom)[3] > 0]
        meshes = [geom for geom in shown if not self._needed[geom] and self._kind(geom) == "mesh"]
        kept = [geom for geom in geoms if self._needed[geom] or (geom in shown and geom not in meshes)]
        skin = max(meshes, key=lambda geom: m.geom_rbound[geom], default=None)
        parts: list[tuple[int | None, Pose, Collider3D, Color]] = [
            (geom, *self._shape(geom), self._color(geom if geom in shown or skin is None else skin)) for geom in kept
        ]
        if skin is not None:
            points = np.concatenate([self._in_body(geom, self._vertices(m.geom_dataid[geom])) for geom in meshes])
            outline = np.unique(points[(points @ _DIRECTIONS.T).argmax(axis=0)], axis=0)
            if not is_flat(outline) and not self._covered(outline, kept):
                collider = Collider3D(
                    ShapeType3D.MESH, mesh_id=self._blueprint.add_mesh(make_mesh(outline, None, None))
                )
                parts.append((None, Pose(), collider, self._color(skin)))
        return parts

    def _covered(self, outline: np.ndarray, geoms: list[int]) -> bool:
        """Whether some geoms' bounding boxes span most of an outline."""
        if not geoms:
            return False
        boxes = self._file.model.geom_aabb
        corners = [self._in_body(geom, boxes[geom, :3] + np.sign(_DIRECTIONS) * boxes[geom, 3:]) for geom in geoms]
        return bool((np.ptp(np.concatenate(corners), axis=0) > 0.6 * np.ptp(outline, axis=0)).all())

    def _kind(self, geom: int) -> str:
        return self._file.word("Geom", self._file.model.geom_type[geom])

    def _pose(self, geom: int) -> Pose:
        return pose_of(self._file.model.geom_pos[geom], self._file.model.geom_quat[geom])

    def _in_body(self, geom: int, points: Any) -> np.ndarray:
        return np.transpose(self._pose(geom).point(points.T))

    def _rgba(self, geom: int) -> list[float]:
        m = self._file.model
        own = m.geom_matid[geom] < 0 or m.geom_rgba[geom].tolist() != [0.5, 0.5, 0.5, 1.0]
        return np.clip(m.geom_rgba[geom] if own else m.mat_rgba[m.geom_matid[geom]], 0.0, 1.0).tolist()

    def _color(self, geom: int) -> Color:
        r, g, b, alpha = self._rgba(geom)
        m, ground = self._file.model, self._kind(geom) in ("plane", "hfield")
        if ground and m.geom_matid[geom] >= 0 and (m.mat_texid[m.geom_matid[geom]] >= 0).any():
            return Color(0.79, 0.81, 0.85, alpha > 0, checker=0.5)  # in place of its texture
        return Color(r, g, b, alpha > 0)

    def _vertices(self, mesh: int) -> np.ndarray:
        """Those of the hull that MuJoCo collides with, if it made one."""
        m = self._file.model
        vertices = m.mesh_vert[m.mesh_vertadr[mesh] :][: m.mesh_vertnum[mesh]].astype(float)
        if m.mesh_graphadr[mesh] < 0:
            return vertices
        # A graph starts with its two counts, and then has each vertex's first edge, and each vertex's index.
        graph = m.mesh_graph[m.mesh_graphadr[mesh] :]
        return vertices[graph[2 + graph[0] : 2 + 2 * graph[0]]]

    def _shape(self, geom: int) -> tuple[Pose, Collider3D]:
        m, kind, pose = self._file.model, self._kind(geom), self._pose(geom)
        x, y, z = m.geom_size[geom].tolist()
        if kind == "sphere":
            return pose, Collider3D(ShapeType3D.SPHERE, radius=x)
        if kind in ("box", "ellipsoid"):
            return pose, Collider3D(ShapeType3D[kind.upper()], x, y, z)
        if kind in ("capsule", "cylinder"):
            return pose @ ALONG_Z, Collider3D(ShapeType3D[kind.upper()], x, 2 * y)
        if kind == "plane":
            return pose @ ALONG_Z, Collider3D(ShapeType3D.PLANE)
        asset = int(m.geom_dataid[geom])
        if (kind, asset) not in self._known:
            name = f"{self._blueprint.name}/{self._file.name(kind, asset)}"
            if kind == "mesh":
                mesh = make_mesh(self._vertices(asset), None, name)
            else:
                (x, y, top, depth), rows, columns = m.hfield_size[asset], m.hfield_nrow[asset], m.hfield_ncol[asset]
                heights = m.hfield_data[m.hfield_adr[asset] :][: rows * columns].reshape(rows, columns).astype(float)
                mesh = make_height_field(heights[::-1] * top, (2 * x, 2 * y), depth, name)
            self._known[kind, asset] = self._blueprint.add_mesh(mesh)
        collider = Collider3D(ShapeType3D.MESH, mesh_id=self._known[kind, asset])
        return pose if kind == "mesh" else pose @ ALONG_Z, collider

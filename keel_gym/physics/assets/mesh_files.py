"""Reading OBJ, STL and COLLADA files into triangles."""

import io
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keel_gym.errors import PhysicsError, require, suggest

MAX_FILE_BYTES = 64 * 2**20
_MAX_CONCAVE_CORNERS = 1000
_STL_HEADER = np.dtype([("title", "S80"), ("triangles", "<u4")])
_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


class Surface(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray


def joined(pieces: list[Surface]) -> Surface:
    starts = np.cumsum([0, *(len(piece.vertices) for piece in pieces)])
    faces = [piece.faces + start for piece, start in zip(pieces, starts)]
    return Surface(np.concatenate([piece.vertices for piece in pieces]), np.concatenate(faces))


def read_pieces(path: Path) -> list[Surface]:
    """The objects or groups in a mesh file."""
    kind = path.suffix.lower().lstrip(".")
    if kind not in _READERS:
        raise PhysicsError(f"{path}: a mesh file must be DAE, OBJ or STL")
    if not path.is_file():
        near = suggest(path.name, (each.name for each in path.parent.glob("*")))
        raise FileNotFoundError(f"{path}: there is no such mesh file{near if 'did you mean' in near else ''}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise PhysicsError(f"{path}: a mesh file may have at most {MAX_FILE_BYTES // 2**20} MB; simplify it")
    try:
        pieces = [piece for piece in _READERS[kind](path.read_bytes()) if len(piece.faces)]
    except ImportError:
        raise
    except Exception as error:  # the libraries' readers let whatever goes wrong inside them escape
        raise PhysicsError(f"{path}: not a readable {kind.upper()} file ({error})") from error
    if not pieces:
        raise PhysicsError(f"{path}: the file holds no triangles; if it is text, save it as UTF-8")
    return pieces


def _text(data: bytes) -> str:
    """The numbers are ASCII; names and comments in any other encoding do not matter."""
    return data.decode("utf-8-sig", errors="replace")


def _read_stl(data: bytes) -> list[Surface]:
    trimesh = require("trimesh", "A mesh collider", "mesh")
    count = np.frombuffer(data.ljust(_STL_HEADER.itemsize), _STL_HEADER, 1)["triangles"].item()
    if len(data) >= _STL_HEADER.itemsize + count * _STL_TRIANGLE.itemsize:  # text would spell a vast count
        corners = np.frombuffer(data, _STL_TRIANGLE, count, _STL_HEADER.itemsize)["corners"]
        return [Surface(corners.reshape(-1, 3).astype(float), np.arange(3 * count).reshape(-1, 3))]
    scene = trimesh.load_scene(io.BytesIO(_text(data).encode()), file_type="stl", process=False)
    return [Surface(np.array(piece.vertices), np.array(piece.faces)) for piece in scene.dump()]


def _read_collada(data: bytes) -> list[Surface]:
    """In metres. As in ROS, the file's `up_axis` does not turn it."""
    collada = require("collada", "A DAE mesh", "mesh")
    harmless = [collada.common.DaeUnsupportedError, collada.common.DaeBrokenRefError]  # such as a missing texture
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PendingDeprecationWarning)  # its own use of numpy.matrix
        document = collada.Collada(io.BytesIO(data), ignore=harmless)
        geometries = [list(geometry.primitives()) for geometry in document.scene.objects("geometry")]
    unit, pieces = document.assetInfo.unitmeter or 1.0, []
    for primitives in geometries:
        sets = [each.triangleset() if hasattr(each, "triangleset") else each for each in primitives]
        corners = [each.vertex[each.vertex_index] for each in sets if hasattr(each, "triangles") and len(each)]
        if corners:
            vertices = np.concatenate(corners).reshape(-1, 3).astype(float) * unit
            pieces.append(Surface(vertices, np.arange(len(vertices)).reshape(-1, 3)))
    return pieces


def _read_obj(data: bytes) -> list[Surface]:
    """Read here because trimesh cuts every face into a fan, which fills the notch of a concave one."""
    points: list[tuple[float, float, float]] = []
    groups: list[list[list[int]]] = [[]]
    for number, line in enumerate(_text(data).replace("\r\n", "\n").replace("\\\n", " ").splitlines(), 1):
        key, *words = line.partition("#")[0].split() or [""]
        try:
            if key == "v":
                points.append((float(words[0]), float(words[1]), float(words[2])))
            elif key == "f" and len(words) > 2:  # exporters write loose edges as faces too
                indices = [int(word.partition("/")[0]) for word in words]
                groups[-1].append([index - 1 if index >= 0 else len(points) + index for index in indices])
            elif key in ("o", "g"):
                groups.append([])
        except (ValueError, IndexError):
            raise ValueError(f'line {number} lacks the numbers that "{key}" takes: {line[:60]!r}') from None
    vertices, pieces = np.array(points), []
    for polygons in filter(None, groups):
        if min(map(min, polygons)) < 0 or max(map(max, polygons)) >= len(points):
            raise ValueError(f"a face names a vertex that is not among the {len(points)}")
        used, faces = np.unique(_triangulate(vertices, polygons), return_inverse=True)
        pieces.append(Surface(vertices[used], faces.reshape(-1, 3)))
    return pieces


def _triangulate(vertices: np.ndarray, polygons: list[list[int]]) -> np.ndarray:
    """Fans for the convex faces, all of one size at a time, and ear clipping for the others."""
    triangles = []
    for size in sorted(set(map(len, polygons))):
        faces = np.array([polygon for polygon in polygons if len(polygon) == size])
        corners = vertices[faces] - vertices[faces[:, :1]]
        edges = np.roll(corners, -1, axis=1) - corners
        normals = np.cross(corners, edges).sum(axis=1)
        bends = np.einsum("fci,fi->fc", np.cross(np.roll(edges, 1, axis=1), edges), normals)
        concave = bends.min(axis=1) < -1e-9 * bends.max(axis=1)
        triangles += [faces[~concave][:, [0, corner, corner + 1]] for corner in range(1, size - 1)]
        triangles += [_clip_ears(vertices, *each) for each in zip(faces[concave].tolist(), normals[concave])]
    return np.concatenate(triangles)


def _clip_ears(vertices: np.ndarray, ring: list[int], normal: np.ndarray) -> np.ndarray:
    """Keep cutting off a convex corner whose triangle holds no other corner."""
    if len(ring) > _MAX_CONCAVE_CORNERS:
        raise ValueError(f"a concave face may have {_MAX_CONCAVE_CORNERS} corners; triangulate it")
    ears, misses = [], 0
    while len(ring) > 3:
        ear, others = vertices[ring[:3]], vertices[ring[3:]]
        inward = np.cross(normal, np.roll(ear, -1, axis=0) - ear)
        arms = others[:, None] - ear
        inside = (np.einsum("oci,ci->oc", arms, inward) >= 0).all(axis=1) & arms.any(axis=2).all(axis=1)
        # A face that crosses itself may have no ear at all.
        if (inward[0] @ (ear[2] - ear[0]) >= 0 and not inside.any()) or misses > len(ring):
            ears.append(ring[:3])
            del ring[1]
            misses = 0
        else:
            ring.append(ring.pop(0))
            misses += 1
    return np.array([*ears, ring])


_READERS = {"obj": _read_obj, "stl": _read_stl, "dae": _read_collada}

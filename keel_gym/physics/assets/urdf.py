"""URDF robots, read into ordinary bodies, parts and joints."""

import contextlib
import importlib.util
import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from keel_gym import components as c
from keel_gym.compiled.vectors import Quat, Vec, add, basis, compose, from_axis, from_euler, rotate, to_euler
from keel_gym.ecs import World
from keel_gym.errors import PhysicsError, install_hint, suggest
from keel_gym.files import PathLike
from keel_gym.physics.assets.meshes import MAX_FILE_BYTES, Mesh, make_mesh, meshes_of, read_mesh_pieces

_KINDS = {
    "revolute": c.JointType.HINGE, "continuous": c.JointType.HINGE, "prismatic": c.JointType.SLIDER,
    "fixed": c.JointType.FIXED, "spherical": c.JointType.BALL,
}  # fmt: skip
_Z_UP_TO_Y_UP = from_axis((1.0, 0.0, 0.0), -math.pi / 2)
_BUNDLED = "pybullet_data/"
# For links that a file leaves massless, such as a tool's frame.
_LEAST_MASS, _LEAST_MOMENT = 1e-6, 1e-9
_NEARLY_CONVEX = 0.9
_ROBOT_CATEGORIES = range(8, 16)


def load_urdf(
    world: World,
    path: PathLike,
    name: str = "robot",
    position: Vec = (0.0, 0.0, 0.0),
    rotation: Vec = (0.0, 0.0, 0.0),
    fixed: bool = True,
) -> list[int]:
    """Queue a robot, stood upright in our Y-up world. Returns its entities, the base first.

    Links and joints are named "name/link" and "name/joint". A path may start with "pybullet_data/".
    """
    robot = Robot(find_urdf(str(path), Path()), name, position, rotation, fixed)
    return robot.spawn(world)


def find_urdf(path: str, folder: Path) -> Path:
    if path.startswith(_BUNDLED) and not (folder / path).exists():
        spec = importlib.util.find_spec("pybullet_data")
        if spec is None or spec.origin is None:
            raise ImportError(install_hint(path, "pybullet", "physics3d"))
        return Path(spec.origin).parent / path.removeprefix(_BUNDLED)
    return folder / path


class Robot:
    """A file, read whole before anything is spawned. Entities refer to each other and to meshes by list index."""

    def __init__(self, path: Path, name: str, position: Vec, rotation: Vec, fixed: bool) -> None:
        self.path, self.name = path, name
        self.entities: list[tuple[str | None, list[Any]]] = []
        self.meshes: list[Mesh] = []
        self._mesh_files: dict[Any, list[int]] = {}
        if not path.is_file():
            raise FileNotFoundError(f"{path}: there is no such URDF file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise PhysicsError(f"{path}: a URDF file may have at most {MAX_FILE_BYTES // 2**20} MB")
        try:
            root = ElementTree.fromstring(path.read_bytes().strip(b"\0 \t\r\n"))
        except ElementTree.ParseError as error:
            raise PhysicsError(f"{path}: not well-formed XML ({error})") from None
        self._colors = {each.get("name"): each.find("color") for each in root.iter("material") if len(each)}
        links = {link.get("name", ""): link for link in root.findall("link")}
        below: dict[str, list[Any]] = {link: [] for link in links}
        hung = []
        for joint in root.findall("joint"):
            ends = [self._child(joint, end).get("link", "") for end in ("parent", "child")]
            for end in ends:
                if end not in links:
                    raise self._error(joint, f'no link is named "{end}"{suggest(end, links)}')
            below[ends[0]].append((joint, ends[1]))
            hung.append(ends[1])
        bases = links.keys() - set(hung)
        if len(bases) != 1 or len(set(hung)) < len(hung):
            raise PhysicsError(f"{path}: the links must form one tree, with one base")

        stack: list[Any] = [(bases.pop(), None, -1, tuple(position), compose(from_euler(rotation), _Z_UP_TO_Y_UP))]
        while stack:
            link, joint, parent, place, rotation = stack.pop()
            body = self._add_link(links[link], place, rotation, static=fixed and joint is None)
            if joint is not None:
                self._add_joint(joint, parent, body, links)
            for joint, child in reversed(below[link]):
                offset, angles = self._origin(joint)
                stack.append(
                    (child, joint, body, add(place, rotate(rotation, offset)), compose(rotation, from_euler(angles)))
                )

    def spawn(self, world: World) -> list[int]:
        taken = [name for name, _ in self.entities if name in world.store.names]
        if taken:
            raise ValueError(f'the name "{taken[0]}" is taken; give this robot another name')
        world.store.require_open_layout("load a robot")
        mesh_ids = [meshes_of(world).add(mesh) for mesh in self.meshes]
        # Each robot's links share a category that their own mask leaves out, so it does not collide with itself.
        robots = world.schedule.resources.setdefault(Robot, [])
        category = 1 << _ROBOT_CATEGORIES[len(robots) % len(_ROBOT_CATEGORIES)]
        robots.append(self.name)
        ids: list[int] = []
        for name, components in self.entities:
            for each in components:
                if isinstance(each, c.Collider3D):
                    each.category_bits, each.mask_bits = category, each.mask_bits & ~category
                    each.mesh_id = mesh_ids[each.mesh_id] if each.shape_type == c.ShapeType3D.MESH else 0
                elif isinstance(each, c.Part):
                    each.of = ids[each.of]
                elif isinstance(each, c.Joint3D):
                    each.parent, each.child = ids[each.parent], ids[each.child]
            ids.append(world.spawn(*components, name=name))
        return ids

    def _error(self, element: Any, message: str) -> PhysicsError:
        label = f'{element.tag} "{element.get("name")}"' if element.get("name") else f"<{element.tag}>"
        return PhysicsError(f"{self.path}: {label}: {message}")

    def _child(self, element: Any, tag: str) -> Any:
        found = element.find(tag)
        if found is None:
            raise self._error(element, f"<{tag}> is missing")
        return found

    def _numbers(self, element: Any, attribute: str, *default: float) -> Any:
        text = None if element is None else element.get(attribute)
        try:
            values = default if text is None else tuple(map(float, text.split()))
        except ValueError:
            values = ()
        if len(values) != len(default) or any(map(math.isnan, values)):
            raise self._error(element, f'{attribute} must be {len(default)} number(s), not "{text}"')
        return values if len(values) > 1 else values[0]

    def _origin(self, element: Any) -> tuple[Vec, Vec]:
        origin = None if element is None else element.find("origin")
        return self._numbers(origin, "xyz", 0.0, 0.0, 0.0), self._numbers(origin, "rpy", 0.0, 0.0, 0.0)

    def _add_link(self, link: Any, place: Vec, rotation: Quat, static: bool) -> int:
        inertial, body = link.find("inertial"), len(self.entities)
        center, angles = self._origin(inertial)
        mass = self._numbers(link.find("inertial/mass"), "value", 0.0)
        xx, yy, zz, xy, xz, yz = (
            self._numbers(link.find("inertial/inertia"), f"i{axes}", 0.0)
            for axes in ("xx", "yy", "zz", "xy", "xz", "yz")
        )
        axes: np.ndarray = np.array(basis(from_euler(angles))).T
        tensor = axes @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ axes.T
        collisions = link.findall("collision")
        components = [
            c.Transform3D(*place, *to_euler(rotation)),
            c.RigidBody3D(mass=mass or _LEAST_MASS, body_type=c.BodyType.STATIC if static else c.BodyType.DYNAMIC),
            c.CenterOfMass(*center),
            c.RobotLink(),
        ]
        if tensor.any() or not collisions:  # a file without inertia leaves it to the shapes
            tensor += np.eye(3) * (0.0 if np.linalg.det(tensor) else _LEAST_MOMENT)
            components.append(c.Inertia3D(*tensor[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]))
        self.entities.append((f"{self.name}/{link.get('name')}", components))
        material = link.find("visual/material")
        paint = None if material is None else self._colors.get(material.get("name"))
        paint = link.find("visual/material/color") if link.find("visual/material/color") is not None else paint
        color = np.clip(self._numbers(paint, "rgba", 0.9, 0.9, 0.9, 1.0)[:3], 0.0, 1.0).tolist()
        for collision in collisions:
            for transform, collider in self._shapes(collision):
                collider.friction = self._numbers(link.find("contact/lateral_friction"), "value", 0.5)
                collider.restitution = self._numbers(link.find("contact/restitution"), "value", 0.0)
                self.entities.append((None, [transform, collider, c.Part(body), c.Color(*color)]))
        return body

    def _shapes(self, collision: Any) -> list[tuple[c.Transform3D, c.Collider3D]]:
        offset, angles = self._origin(collision)
        shape = self._child(self._child(collision, "geometry"), "*")
        radius, height = self._numbers(shape, "radius", 0.0), self._numbers(shape, "length", 0.0)
        kinds = c.ShapeType3D
        if shape.tag == "sphere":
            colliders = [c.Collider3D(kinds.SPHERE, radius=radius)]
        elif shape.tag == "box":
            x, y, z = self._numbers(shape, "size", 0.0, 0.0, 0.0)
            colliders = [c.Collider3D(kinds.BOX, x / 2, y / 2, z / 2)]
        elif shape.tag == "capsule":  # along Z in the file, along Y for us
            angles = to_euler(compose(from_euler(angles), _Z_UP_TO_Y_UP))
            colliders = [c.Collider3D(kinds.CAPSULE, radius, height)]
        elif shape.tag == "cylinder":
            rim = [(radius * math.cos(k * math.pi / 16), radius * math.sin(k * math.pi / 16)) for k in range(32)]
            self.meshes.append(make_mesh([(*point, z * height) for point in rim for z in (-0.5, 0.5)], None, None))
            colliders = [c.Collider3D(kinds.MESH, mesh_id=len(self.meshes) - 1)]
        elif shape.tag == "mesh":
            hulls = self._hulls(shape.get("filename", ""), self._numbers(shape, "scale", 1.0, 1.0, 1.0))
            colliders = [c.Collider3D(kinds.MESH, mesh_id=index) for index in hulls]
        else:
            raise self._error(shape, "a collision shape must be a sphere, box, capsule, cylinder or mesh")
        return [(c.Transform3D(*offset, *angles), collider) for collider in colliders]

    def _hulls(self, filename: str, stretch: Vec) -> list[int]:
        """One convex hull for each object in the file, or one for all if together they nearly fill it."""
        if (filename, stretch) not in self._mesh_files:
            relative = Path(filename.removeprefix("package://").removeprefix("file://").replace("\\", "/"))
            places = [folder / relative for folder in self.path.resolve().parents[:3]]
            path = next((place for place in places if place.is_file()), places[0])
            pieces = [np.array(piece.vertices) * stretch for piece in read_mesh_pieces(path)]
            hulls = [make_mesh(np.concatenate(pieces), None, path.name)]
            with contextlib.suppress(PhysicsError):  # flat objects are sides of one solid, not solids themselves
                apart = [make_mesh(vertices, None, None) for vertices in pieces if len(pieces) > 1]
                if 0 < sum(hull.volume for hull in apart) < _NEARLY_CONVEX * hulls[0].volume:
                    hulls = apart
            self._mesh_files[filename, stretch] = list(range(len(self.meshes), len(self.meshes) + len(hulls)))
            self.meshes += hulls
        return self._mesh_files[filename, stretch]

    def _add_joint(self, element: Any, parent: int, child: int, links: dict[str, Any]) -> None:
        kind, name = element.get("type", ""), element.get("name")
        if kind not in _KINDS:
            raise self._error(element, f'the type "{kind}" cannot be simulated{suggest(kind, _KINDS)}')
        (x, y, z), (rot_x, rot_y, rot_z) = self._origin(element)
        joint = c.Joint3D(
            _KINDS[kind], parent, child, parent_x=x, parent_y=y, parent_z=z, rest_rot_x=rot_x, rest_rot_y=rot_y,
            rest_rot_z=rot_z,
        )  # fmt: skip
        if joint.joint_type in (c.JointType.HINGE, c.JointType.SLIDER):
            limit = element.find("limit")
            axis = self._numbers(element.find("axis"), "xyz", 1.0, 0.0, 0.0)  # in the child's frame
            joint.axis_x, joint.axis_y, joint.axis_z = rotate(from_euler((rot_x, rot_y, rot_z)), axis)
            joint.max_force = self._numbers(limit, "effort", 0.0) or math.inf
            joint.damping = self._numbers(element.find("dynamics"), "damping", 0.0)
            lower, upper = self._numbers(limit, "lower", 0.0), self._numbers(limit, "upper", -1.0)
            if kind != "continuous" and lower <= upper:
                joint.lower, joint.upper = lower, upper
                joint.position = min(max(0.0, lower), upper)
        self.entities.append((f"{self.name}/{name}{'_joint' if name in links else ''}", [joint]))

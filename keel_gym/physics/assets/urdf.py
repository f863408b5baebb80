"""URDF robots, read into ordinary bodies, parts and joints."""

import importlib.util
import itertools
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from keel_gym import components as c
from keel_gym.compiled.vectors import Vec, cross, rotate, unit
from keel_gym.ecs import World
from keel_gym.errors import PhysicsError, install_hint, suggest
from keel_gym.files import PathLike
from keel_gym.physics.assets.blueprint import Blueprint, Pose, numbered, upright
from keel_gym.physics.assets.urdf_document import Document
from keel_gym.physics.assets.urdf_inertia import LEAST_MASS, inertia_of
from keel_gym.physics.assets.urdf_shapes import ShapeReader

_KINDS = {
    "revolute": c.JointType.HINGE, "continuous": c.JointType.HINGE, "prismatic": c.JointType.SLIDER,
    "fixed": c.JointType.FIXED, "spherical": c.JointType.BALL, "planar": c.JointType.HINGE, "floating": None,
}  # fmt: skip
_GIMBAL_SHARE = 1e-4
_BUNDLED = "pybullet_data/"


def load_urdf(
    world: World,
    path: PathLike,
    name: str = "robot",
    position: Vec = (0.0, 0.0, 0.0),
    rotation: Vec = (0.0, 0.0, 0.0),
    fixed: bool = True,
    *,
    self_collision: bool = False,
) -> list[int]:
    """Queue a robot, stood upright in our Y-up world. Returns its entities, the base first.

    Links and joints are named "name/link" and "name/joint". A path may start with "pybullet_data/". With
    `self_collision`, links that no joint joins collide with each other. A file that cannot be read raises
    `PhysicsError` or `FileNotFoundError`, and changes nothing.
    """
    return Urdf(find_urdf(str(path), Path()), name, upright(position, rotation), fixed, self_collision).spawn(world)


def find_urdf(path: str, folder: Path) -> Path:
    if path.startswith(_BUNDLED) and not (folder / path).exists():
        spec = importlib.util.find_spec("pybullet_data")
        if spec is None or spec.origin is None:
            raise ImportError(install_hint(path, "pybullet", "physics3d"))
        return Path(spec.origin).parent / path.removeprefix(_BUNDLED)
    return folder / path


def _filters() -> Iterator[tuple[int, int]]:
    """Categories, each with a mask that takes in every other one but not its own.

    Seven robots get a bit each. The rest share bit 15 and get eight of the upper sixteen: of two such sets neither
    holds the other (a Sperner family), so each has a bit in the other's complement.
    """
    for bit in range(8, 15):
        yield 1 << bit, 0xFFFF & ~(1 << bit)
    for bits in itertools.combinations(range(16, 32), 8):
        category = sum(1 << bit for bit in (15, *bits))
        yield category, 0xFFFFFFFF & ~category


class Urdf(Blueprint):
    def __init__(self, path: Path, name: str, placement: Pose, fixed: bool, self_collision: bool) -> None:
        super().__init__(path, name, "URDF")
        self._self_collision = self_collision
        self._file = file = Document(path)
        self._shapes = ShapeReader(file, self)
        self._links, joints = file.by_name("link"), file.by_name("joint")
        self._below: dict[str, list[tuple[Element, str]]] = {link: [] for link in self._links}
        self._joints: dict[str, tuple[int, c.Joint3D]] = {}
        # Only a static body can have a plane or a concave surface, so the base holds those of links welded to it.
        stack: list[tuple[str, Element | None, int, Pose, Pose | None]]
        stack = [(self._find_base(joints), None, 0, placement, Pose() if fixed else None)]
        while stack:
            link, joint, parent, pose, on_base = stack.pop()
            body = self._add_link(self._links[link], pose, on_base)
            if joint is not None:
                self._add_joint(joint, parent, body)
            for joint, child in reversed(self._below[link]):
                origin = file.origin(joint)
                welded = on_base @ origin if on_base is not None and joint.get("type") == "fixed" else None
                stack.append((child, joint, body, pose @ origin, welded))
        if len(self.components(c.RobotLink)) < len(self._links):
            raise PhysicsError(f"{path}: the links must form one tree, but some of their joints form a ring")
        self._weigh_gimbals()
        for joint_name, (_, follower) in self._joints.items():
            self._follow(joints[joint_name], follower)
        for message in file.warnings:
            warnings.warn(message, stacklevel=3)

    def spawn(self, world: World) -> list[int]:
        self.check(world)
        taken: set[int] = world.schedule.resources.setdefault(Urdf, set())
        for colliders, _ in world.query(c.Collider3D, c.Part):  # the robots of a saved scene
            taken.update(np.ravel(colliders["category_bits"]).tolist())
        category, mask = next((each for each in _filters() if each[0] not in taken), (0, 0))
        if not category:
            raise PhysicsError(f"{self.path}: a world has collision filters for {len(list(_filters())):,} robots")
        taken.add(category)
        for collider in self.components(c.Collider3D):
            collider.category_bits, collider.mask_bits = category, mask | (category if self._self_collision else 0)
        return super().spawn(world)

    def _find_base(self, joints: dict[str, Element]) -> str:
        file, hung = self._file, set()
        for joint in joints.values():
            parent, child = (file.child(joint, end).get("link", "") for end in ("parent", "child"))
            for end in (parent, child):
                if end not in self._links:
                    raise file.error(joint, f'no link is named "{end}"{suggest(end, self._links)}')
            if child in hung:
                raise file.error(joint, f'the links must form one tree, but "{child}" already hangs from a joint')
            self._below[parent].append((joint, child))
            hung.add(child)
        bases = [link for link in self._links if link not in hung]
        if len(bases) != 1:
            found = ", ".join(f'"{base}"' for base in bases[:4]) or "none"
            raise PhysicsError(f"{self.path}: the links must form one tree, with one base; it has {found}")
        return bases[0]

    def _add_link(self, link: Element, pose: Pose, on_base: Pose | None) -> int:
        file, name = self._file, link.get("name", "")
        mass = file.number(link.find("inertial/mass"), "value", 0.0)
        if not 0 <= mass < math.inf:
            raise file.error(link, f"its mass must be finite and 0 or more, not {mass}")
        kind = c.BodyType.STATIC if on_base is not None and not self.entities else c.BodyType.DYNAMIC
        shapes = self._shapes.collisions(link, static=on_base is not None)
        joints = [file.origin(joint).position for joint, _ in self._below[name]]
        inertia = inertia_of(link, self._shapes, shapes, joints, matters=kind == c.BodyType.DYNAMIC or mass > 0)
        center = c.CenterOfMass(*file.origin(link.find("inertial")).position)
        components = [pose.transform(), c.RigidBody3D(mass=mass or LEAST_MASS, body_type=kind), center, c.RobotLink()]
        body = self.add(name, *components, *([inertia] if inertia else []))
        color = file.color(link)
        for shape in shapes:
            shape.collider.friction = file.number(link.find("contact/lateral_friction"), "value", 0.5)
            shape.collider.restitution = file.number(link.find("contact/restitution"), "value", 0.0)
            owner, frame = (1, on_base) if shape.static_only and on_base is not None else (body, Pose())
            self.add(None, (frame @ shape.pose).transform(), shape.collider, c.Part(owner), c.Color(*color))
        return body

    def _add_joint(self, element: Element, parent: int, child: int) -> None:
        file, kind, name = self._file, element.get("type", ""), element.get("name", "")
        if kind not in _KINDS:
            raise file.error(element, f'the type "{kind}" cannot be simulated{suggest(kind, _KINDS)}')
        joint_type, origin, limit = _KINDS[kind], file.origin(element), element.find("limit")
        if joint_type is None:
            return
        frame = numbered("parent_", "xyz", origin.position) | numbered("rest_rot_", "xyz", origin.fields()[3:])
        joint = c.Joint3D(joint_type, parent, child, **frame)
        limited = limit is not None and not {"lower", "upper"}.isdisjoint(limit.keys())
        if joint_type in (c.JointType.HINGE, c.JointType.SLIDER):
            axis = file.vector(element.find("axis"), "xyz", (1.0, 0.0, 0.0))  # in the child's frame
            joint.axis_x, joint.axis_y, joint.axis_z = rotate(origin.rotation, axis)
            if kind == "planar":
                return self._add_planar(name, joint, unit(axis), origin)
            joint.max_force = abs(file.number(limit, "effort", 0.0)) or math.inf
            joint.max_speed = abs(file.number(limit, "velocity", 0.0)) or math.inf
            joint.damping = file.number(element.find("dynamics"), "damping", 0.0)
            joint.friction = file.number(element.find("dynamics"), "friction", 0.0)
            lower, upper = file.number(limit, "lower", 0.0), file.number(limit, "upper", 0.0)
            if limited and kind != "continuous" and lower <= upper:  # crossed limits are how pybullet writes none
                joint.lower, joint.upper = lower, upper
                joint.position = min(max(0.0, lower), upper)
        elif joint_type == c.JointType.BALL and limited:
            file.warn(element, "a spherical joint has no limits here, so it turns freely")
        self._joints[name] = self.add(name + ("_joint" if name in self._links else ""), joint), joint

    def _add_planar(self, name: str, hinge: c.Joint3D, normal: Vec, origin: Pose) -> None:
        """Two sliders in the plane, and then a hinge about its normal."""
        first = unit(cross((0.0, 1.0, 0.0) if abs(normal[1]) < 0.9 else (0.0, 0.0, 1.0), normal))
        slider: dict[str, Any] = vars(hinge) | {"joint_type": c.JointType.SLIDER}
        self.add(f"{name}_x", c.Joint3D(**slider | numbered("axis_", "xyz", rotate(origin.rotation, first))))
        for suffix, kind, axis in (
            ("y", c.JointType.SLIDER, cross(normal, first)),
            ("angle", hinge.joint_type, normal),
        ):
            joint = c.Joint3D(kind, hinge.parent, hinge.child, stacked=True, **numbered("axis_", "xyz", axis))
            self.add(f"{name}_{suffix}", joint)

    def _weigh_gimbals(self) -> None:
        """A massless link between two moving joints gets a trace of the inertia that it carries. Without it, a gimbal
        near its lock spins without bound."""
        carried: dict[int, float] = {}
        for joint in reversed(self.components(c.Joint3D)):
            _, body, *_, inertia = self.entities[joint.child - 1][1]
            if isinstance(inertia, c.Inertia3D):
                moment = max(carried.get(joint.child, 0.0), inertia.xx, inertia.yy, inertia.zz)
                carried[joint.parent] = max(carried.get(joint.parent, 0.0), moment)
                if body.mass == LEAST_MASS and joint.joint_type != c.JointType.FIXED:
                    least = _GIMBAL_SHARE * moment
                    inertia.xx, inertia.yy, inertia.zz = (
                        max(each, least) for each in (inertia.xx, inertia.yy, inertia.zz)
                    )

    def _follow(self, element: Element, joint: c.Joint3D) -> None:
        file, mimic, movable = self._file, element.find("mimic"), (c.JointType.HINGE, c.JointType.SLIDER)
        if mimic is None or joint.joint_type not in movable:
            return
        entity, leader = self._joints.get(mimic.get("joint", ""), (0, joint))
        if leader is joint or leader.joint_type not in movable:
            return file.warn(
                element, f'it mimics "{mimic.get("joint")}", which is no other moving joint; it moves alone'
            )
        joint.mimic = entity
        joint.mimic_ratio, joint.mimic_offset = file.number(mimic, "multiplier", 1.0), file.number(mimic, "offset", 0.0)
        joint.position = joint.mimic_ratio * leader.position + joint.mimic_offset

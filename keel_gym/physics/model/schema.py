"""How component fields map onto the bridge's own records, and which values each may take.

2D and 3D components land in the same records, so nothing past this file is written twice.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keel_gym import components as c
from keel_gym.compiled.memory import kind_of
from keel_gym.ecs import Pooled
from keel_gym.ecs.component import schema_of
from keel_gym.engines.protocol import JOINT_STATE, MOTION, MOVED, NEW, RESHAPED, VELOCITY, offset_of, record

# Further marks on a slot, between a write and the next push.
# POSED is for a joint whose coordinates were written in the Data itself.
TELEPORT, RELINK, MOTOR, POSED = 16, 32, 64, 128
# Which components a slot's entity has.
HAS_BODY, HAS_COLLIDER, HAS_CENTER, HAS_INERTIA, IS_PART = 1, 2, 4, 8, 16

BODY_FIELDS = record(
    position=3, euler=3, mass_center=3, mass_frame=4,
    scale=3, parent=1, part_of=1, mass=1, moment=1, damping=1, angular_damping=1, body_type=1,
    shape_type=1, size=3, radius=1, segment_radius=1, friction=1, restitution=1, sensor=1, category=1, mask=1, mesh=1,
    center=3, inertia=6, alive=1, generation=1, velocity=3, angular_velocity=3,
)  # fmt: skip
"""An entity's fields while the Model is compiled from them, and the mass frame that results."""

JOINT_FIELDS = record(
    position=1, velocity=1, motor=1, target=1, max_force=1, gain=1, kind=1, parent=1, child=1, lower=1, upper=1,
    damping=1, stiffness=1, rest_length=1, parent_anchor=3, child_anchor=3, axis=3, rest=3, effort=1,
    kp=1, kd=1, max_speed=1, armature=1, friction=1, mimic=1, mimic_ratio=1, mimic_offset=1, stacked=1,
)  # fmt: skip

FRAME = record(mass_center=3, mass_frame=4, scale=3)
"""Where a body's mass frame lies in its entity's frame, and that entity's scale."""

PENDING = record(sweeping=1, position=3, orientation=4, angle=1, velocity=3, angular_velocity=3, impulse=3)
"""Waits for the next step: where a kinematic body sweeps from, and the impulse on a jointed body. During the step it
holds the motion that was written, which the sweep ends in."""

# A field is STORED in its column, or is live: an ALIAS of a number in the Data, or derived from a body's pose there.
STORED, ALIAS, POSITION, ROTATION = range(4)

RULE = record(
    offset=np.int64, kind=np.int64, word=np.int64, mark=np.int64, role=np.int64, source=np.int64, low=1, high=1
)
"""A field's place in its component and in the records above. `source` is an alias's offset in the Data's record, or
the index among a pose's six numbers."""

LIMIT = 1e12


class Structure(NamedTuple):
    """What is the same in every world, for compiled code."""

    traits: np.ndarray
    owners: np.ndarray
    next_part: np.ndarray
    topology: np.ndarray
    meshes: np.ndarray
    planar: bool
    features: int


class Model(NamedTuple):
    bodies: np.ndarray
    shapes: np.ndarray
    kinds: np.ndarray
    frames: np.ndarray
    joints: np.ndarray


class Data(NamedTuple):
    motion: np.ndarray
    joint_states: np.ndarray
    pending: np.ndarray
    changes: np.ndarray
    world_changes: np.ndarray


class Marks(NamedTuple):
    """What was written since the last push, by slot, by joint and by world; and where a job leaves its faults."""

    slots: np.ndarray
    joints: np.ndarray
    edited: np.ndarray
    found: np.ndarray


class Range(NamedTuple):
    low: float
    high: float
    wording: str


FINITE = Range(-LIMIT, LIMIT, "a finite number within 1e12 of zero")
NOT_NEGATIVE = Range(0.0, LIMIT, "a finite number from 0 to 1e12")
POSITIVE = Range(1e-12, LIMIT, "a finite number above 0")
EXTENT = Range(0.0, 1e5, "a finite number from 0 to 1e5")
SHARE = Range(0.0, 1.0, "from 0 to 1")
BITS = Range(0, 2**32 - 1, "a whole number from 0 to 0xFFFFFFFF")
ANY = Range(-math.inf, math.inf, "a number or infinity")
UNLIMITED = Range(0.0, math.inf, "0 or more")
NO_PARENT = Range(0, 0, "0, since a body moves in world space; use Part for a compound body, or a joint")


def _one_of(choices: list) -> Range:
    return Range(0, len(choices) - 1, "one of " + ", ".join(f"{each.name} ({each.value})" for each in choices))


def _each(fields: str, target: str, allowed: Range, mark: int, first: int = 0) -> dict:
    return {name: (target, first + index, allowed, mark) for index, name in enumerate(fields.split())}


def _same(fields: str, allowed: Range, mark: int = RESHAPED) -> dict:
    return {name: (name, 0, allowed, mark) for name in fields.split()}


_BODY = _same("mass damping", NOT_NEGATIVE) | _same("body_type", _one_of(list(c.BodyType)))
_COLLIDER = (
    _same("radius", EXTENT)
    | _same("friction sensor", NOT_NEGATIVE)
    | _each("category_bits", "category", BITS, RESHAPED)
    | _each("mask_bits", "mask", BITS, RESHAPED)
    | _each("mesh_id", "mesh", NOT_NEGATIVE, RESHAPED)
)
_JOINT = (
    _same("position", FINITE, MOVED)
    | _same("velocity", FINITE, VELOCITY)
    | _same("motor", _one_of(list(c.Motor)), MOTOR)
    | _same("target", FINITE, 0)
    | _same("effort", ANY, 0)
    | _same("max_force max_speed", UNLIMITED, MOTOR)
    | _same("gain kp kd", NOT_NEGATIVE, MOTOR)
    | _same("parent child mimic stacked", ANY, RELINK)
    | _same("lower upper", ANY)
    | _same("damping stiffness armature friction", NOT_NEGATIVE)
    | _same("rest_length mimic_ratio mimic_offset", FINITE)
)
_FIELDS: dict[type, dict[str, tuple[str, int, Range, int]]] = {
    c.Transform2D: _each("x y", "position", FINITE, MOVED)
    | _each("rotation", "euler", FINITE, MOVED, first=2)
    | _each("scale_x scale_y", "scale", POSITIVE, RESHAPED),
    c.Transform3D: _each("x y z", "position", FINITE, MOVED)
    | _each("rot_x rot_y rot_z", "euler", FINITE, MOVED)
    | _each("scale_x scale_y scale_z", "scale", POSITIVE, RESHAPED)
    | _same("parent", NO_PARENT),
    c.RigidBody2D: _BODY
    | _same("moment", NOT_NEGATIVE)
    | _each("vel_x vel_y", "velocity", FINITE, VELOCITY)
    | _each("ang_vel", "angular_velocity", FINITE, VELOCITY, first=2),
    c.RigidBody3D: _BODY
    | _each("vel_x vel_y vel_z", "velocity", FINITE, VELOCITY)
    | _each("ang_vel_x ang_vel_y ang_vel_z", "angular_velocity", FINITE, VELOCITY)
    | _each("ang_damping", "angular_damping", NOT_NEGATIVE, RESHAPED),
    c.Collider2D: _COLLIDER
    | _same("shape_type", _one_of(list(c.ShapeType2D)))
    | _same("segment_radius", EXTENT)
    | _each("width height", "size", EXTENT, RESHAPED)
    | _each("elasticity", "restitution", SHARE, RESHAPED),
    c.Collider3D: _COLLIDER
    | _same("shape_type", _one_of(list(c.ShapeType3D)))
    | _each("size_x size_y size_z", "size", EXTENT, RESHAPED)
    | _same("restitution", SHARE),
    c.CenterOfMass: _each("x y z", "center", FINITE, RESHAPED),
    c.Inertia3D: _each("xx yy zz xy xz yz", "inertia", FINITE, RESHAPED),
    c.Part: _each("of", "part_of", ANY, RELINK),
    Pooled: _same("alive", ANY, NEW) | _same("generation", ANY, NEW),
    c.Joint2D: _JOINT
    | _each("joint_type", "kind", _one_of(list(c.JointType)[:-1]), RELINK)
    | _each("parent_x parent_y", "parent_anchor", FINITE, RESHAPED)
    | _each("child_x child_y", "child_anchor", FINITE, RESHAPED)
    | _each("axis_x axis_y", "axis", FINITE, RESHAPED)
    | _each("rest_rotation", "rest", FINITE, RESHAPED, first=2),
    c.Joint3D: _JOINT
    | _each("joint_type", "kind", _one_of(list(c.JointType)), RELINK)
    | _each("parent_x parent_y parent_z", "parent_anchor", FINITE, RESHAPED)
    | _each("child_x child_y child_z", "child_anchor", FINITE, RESHAPED)
    | _each("axis_x axis_y axis_z", "axis", FINITE, RESHAPED)
    | _each("rest_rot_x rest_rot_y rest_rot_z", "rest", FINITE, RESHAPED),
}


def _role(target: str, index: int, of_joints: bool) -> tuple[int, int]:
    data = JOINT_STATE if of_joints else MOTION
    if not of_joints and target in ("position", "euler"):
        return (POSITION, index) if target == "position" else (ROTATION, 3 + index)
    return (ALIAS, offset_of(data, target) + 8 * index) if target in (data.names or ()) else (STORED, 0)


class Reader:
    """The rules for reading one component, as a table for compiled code."""

    def __init__(self, cls: type) -> None:
        dtype = schema_of(cls).dtype
        assert dtype is not None and set(dtype.names or ()) == set(_FIELDS[cls])
        of_joints = cls in (c.Joint2D, c.Joint3D)
        self.names = list(_FIELDS[cls])
        self.ranges = [allowed for _, _, allowed, _ in _FIELDS[cls].values()]
        rules = []
        for name, (target, index, allowed, mark) in _FIELDS[cls].items():
            word = offset_of(JOINT_FIELDS if of_joints else BODY_FIELDS, target) // 8 + index
            role = _role(target, index, of_joints)
            rules.append((offset_of(dtype, name), kind_of(dtype[name]), word, mark, *role, *allowed[:2]))
        self.rules = np.array(rules, RULE)


READERS = {cls: Reader(cls) for cls in _FIELDS}


@dataclass(frozen=True)
class Dimension:
    """The components and field names of 2D or of 3D."""

    axes: str
    transform: type
    body: type
    collider: type
    joint: type
    event: type
    rotation: tuple[str, ...]
    angular_velocity: tuple[str, ...]
    restitution: str
    gravity: tuple[float, float, float]

    @property
    def planar(self) -> bool:
        return len(self.axes) == 2

    @property
    def velocity(self) -> tuple[str, ...]:
        return tuple(f"vel_{axis}" for axis in self.axes)


PLANE = Dimension(
    "xy", c.Transform2D, c.RigidBody2D, c.Collider2D, c.Joint2D, c.CollisionEvent2D,
    ("rotation",), ("ang_vel",), "elasticity", (0.0, -980.0, 0.0),
)  # fmt: skip
SPACE = Dimension(
    "xyz", c.Transform3D, c.RigidBody3D, c.Collider3D, c.Joint3D, c.CollisionEvent3D,
    ("rot_x", "rot_y", "rot_z"), ("ang_vel_x", "ang_vel_y", "ang_vel_z"), "restitution", (0.0, -9.81, 0.0),
)  # fmt: skip

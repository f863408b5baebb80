"""The components and events that physics and rendering understand. Y is up; angles are radians."""

import dataclasses
import enum
import math
from typing import Annotated, Any

from keel_gym.ecs import Entity, component, event

MeshId = Annotated[int, "mesh"]
"""As a field's type: a mesh or polygon from `add_mesh` or `add_polygon`. 0 is none."""


def _keyword(default: Any) -> Any:
    return dataclasses.field(default=default, kw_only=True)


class BodyType(enum.IntEnum):
    """A `body_type`: DYNAMIC is moved by forces, STATIC stays put, and KINEMATIC moves as it is told."""

    DYNAMIC = 0  # moved by forces and contacts
    STATIC = 1  # stays where it is put
    KINEMATIC = 2  # follows its velocity or its transform, and pushes dynamic bodies aside


class ShapeType2D(enum.IntEnum):
    """A `Collider2D`'s shape. CIRCLE reads `radius`; BOX the full `width` and `height`; POLYGON `mesh_id`.

    SEGMENT is `width` long along X, and thickened by `segment_radius`.
    """

    CIRCLE = 0  # radius
    BOX = 1  # width and height, in full
    SEGMENT = 2  # width along X, thickened by segment_radius
    POLYGON = 3  # mesh_id


class ShapeType3D(enum.IntEnum):
    """A `Collider3D`'s shape. SPHERE reads `radius`, and MESH `mesh_id`.

    A BOX's sizes are half-extents, and an ELLIPSOID's semi-axes. CAPSULE and CYLINDER lie along Y, with the radius
    `size_x` and the height `size_y`, caps not counted. PLANE is all that lies below the entity's XZ plane.
    """

    SPHERE = 0  # radius
    BOX = 1  # size_x, size_y and size_z are half-extents
    CAPSULE = 2  # along Y: size_x is the radius, size_y the height between the caps' centres
    MESH = 3  # mesh_id
    PLANE = 4  # all that lies below the entity's XZ plane; static or kinematic bodies only
    CYLINDER = 5  # along Y: size_x is the radius, size_y the height
    ELLIPSOID = 6  # size_x, size_y and size_z are its semi-axes


class JointType(enum.IntEnum):
    """A `joint_type`: HINGE turns, SLIDER slides, FIXED welds, SPRING pulls its anchors, and BALL (3D) swivels."""

    HINGE = 0
    SLIDER = 1
    FIXED = 2
    SPRING = 3
    BALL = 4  # 3D only


class Motor(enum.IntEnum):
    """How a joint reads its `target`: as a torque or force, a speed, or a position.

    POSITION runs at the speed `gain * (target - position)`. PD exerts `kp * (target - position) - kd * velocity`. Each
    is held to the joint's `max_force` and `max_speed`.
    """

    OFF = 0
    TORQUE = 1  # target is a torque, or a force on a slider
    VELOCITY = 2  # target is a speed
    POSITION = 3  # runs at gain * (target - position)
    PD = 4  # exerts kp * (target - position) - kd * velocity


@component
class Transform2D:
    """Where an entity is, in the scene's units of length. `rotation` is in radians, from X towards Y."""

    x: float = 0.0
    y: float = 0.0
    rotation: float = 0.0
    scale_x: float = 1.0
    scale_y: float = 1.0


@component
class Transform3D:
    """Where an entity is, with Y up. The rotation, in radians, turns about the world's X, then Y, then Z."""

    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    rot_x: float = 0.0
    rot_y: float = 0.0
    rot_z: float = 0.0
    scale_x: float = 1.0
    scale_y: float = 1.0
    scale_z: float = 1.0
    parent: Entity = 0


@component
class RigidBody2D:
    """Velocities are those of the centre of mass. Damping d slows motion and spin as exp(-d t)."""

    mass: float = 1.0
    moment: float = 0.0  # 0 takes it from the shape
    vel_x: float = 0.0
    vel_y: float = 0.0
    ang_vel: float = 0.0
    damping: float = 0.0
    body_type: Annotated[int, BodyType] = 0


@component
class RigidBody3D:
    """Velocities are those of the centre of mass, along world axes. Damping d slows as exp(-d t)."""

    mass: float = 1.0
    vel_x: float = 0.0
    vel_y: float = 0.0
    vel_z: float = 0.0
    ang_vel_x: float = 0.0
    ang_vel_y: float = 0.0
    ang_vel_z: float = 0.0
    damping: float = 0.0
    ang_damping: float = 0.0
    body_type: Annotated[int, BodyType] = 0


@component
class Collider2D:
    """Two colliders meet when each one's category is in the other's mask. Their materials multiply."""

    shape_type: Annotated[int, ShapeType2D] = 0
    width: float = 32.0
    height: float = 32.0
    radius: float = 16.0
    friction: float = 0.5
    elasticity: float = 0.3
    sensor: bool = False  # reports overlaps and pushes nothing
    category_bits: int = 1
    mask_bits: int = 0xFFFF
    segment_radius: float = 0.0
    mesh_id: MeshId = 0


@component
class Collider3D:
    """Two colliders meet when each one's category is in the other's mask. Their materials multiply."""

    shape_type: Annotated[int, ShapeType3D] = 0
    size_x: float = 1.0
    size_y: float = 1.0
    size_z: float = 1.0
    radius: float = 0.5
    friction: float = 0.5
    restitution: float = 0.3
    mesh_id: MeshId = 0
    sensor: bool = False  # a trigger volume: reports overlaps and pushes nothing
    category_bits: int = 1
    mask_bits: int = 0xFFFF


@component
class Part:
    """Makes this collider one more shape of another entity's body. Its transform is relative to that body."""

    of: Entity = 0


@component
class CenterOfMass:
    """In the body's frame, before scaling. Without it, mass is spread evenly over the solid shapes."""

    x: float = 0.0
    y: float = 0.0
    z: float = 0.0


@component
class Inertia3D:
    """The inertia tensor about the centre of mass, in the body's frame, instead of the shapes' own."""

    xx: float = 1.0
    yy: float = 1.0
    zz: float = 1.0
    xy: float = 0.0
    xz: float = 0.0
    yz: float = 0.0


@component
class _Joint:
    joint_type: Annotated[int, JointType] = 0
    parent: Entity = 0  # 0 is the world
    child: Entity = 0
    position: float = 0.0  # angle, travel or spring length; writing it poses the child
    velocity: float = 0.0
    lower: float = -math.inf
    upper: float = math.inf
    motor: Annotated[int, Motor] = 0
    target: float = 0.0
    max_force: float = math.inf
    gain: float = 20.0  # per second
    damping: float = 0.0  # force or torque for each unit of velocity
    stiffness: float = 0.0  # of a SPRING, or of a spring in a hinge or slider
    rest_length: float = 0.0  # the position at which that spring is slack
    # The rest are keywords only, so that the anchors keep their places among the arguments.
    kp: float = _keyword(0.0)  # a PD motor's effort for each unit of error
    kd: float = _keyword(0.0)  # and against each unit of velocity
    max_speed: float = _keyword(math.inf)  # no motor drives the joint faster
    effort: float = _keyword(0.0)  # a result: the motor's mean torque or force in the last tick
    armature: float = _keyword(0.0)  # the inertia or mass of a geared rotor, which only this joint's motion feels
    friction: float = _keyword(0.0)  # the torque or force of dry friction
    mimic: Entity = _keyword(0)  # another joint: this one's position is mimic_ratio times that one's, plus mimic_offset
    mimic_ratio: float = _keyword(1.0)
    mimic_offset: float = _keyword(0.0)
    # A further joint of a child that already hangs from this parent, acting after those spawned before it. Its anchor
    # and axis are in the child's frame, and its parent anchor and rest rotation stay 0.
    stacked: bool = _keyword(False)


@component
class Joint2D(_Joint):
    """Joins an anchor on the parent to one on the child, each in its own body's frame."""

    parent_x: float = 0.0
    parent_y: float = 0.0
    child_x: float = 0.0
    child_y: float = 0.0
    axis_x: float = 1.0  # a slider's direction, in the parent's frame
    axis_y: float = 0.0
    rest_rotation: float = 0.0  # the child's rotation in the parent's frame at position 0


@component
class Joint3D(_Joint):
    """Joins an anchor on the parent to one on the child, each in its own body's frame."""

    parent_x: float = 0.0
    parent_y: float = 0.0
    parent_z: float = 0.0
    child_x: float = 0.0
    child_y: float = 0.0
    child_z: float = 0.0
    axis_x: float = 0.0  # a hinge's or slider's direction, in the parent's frame
    axis_y: float = 0.0
    axis_z: float = 1.0
    rest_rot_x: float = 0.0  # the child's rotation in the parent's frame at position 0
    rest_rot_y: float = 0.0
    rest_rot_z: float = 0.0


@component
class RobotLink:
    """Marks a body that came from a URDF file."""


@component
class Color:
    """How a collider is drawn, each channel from 0 to 1."""

    r: float = 0.7
    g: float = 0.7
    b: float = 0.7
    visible: bool = True
    checker: float = 0.0  # 3D: the side of a checked pattern's squares; 0 is plain
    layer: int = 0  # 2D: higher layers are drawn on top


@event
class CollisionEvent2D:
    """One pair that touched during the tick. The normal points from a to b; sensors have impulse 0."""

    entity_a: int
    entity_b: int
    normal_x: float
    normal_y: float
    impulse: float
    world: int = 0


@event
class CollisionEvent3D:
    """One pair that touched during the tick, at its hardest contact. The normal points from a to b."""

    entity_a: int
    entity_b: int
    contact_x: float
    contact_y: float
    contact_z: float
    normal_x: float
    normal_y: float
    normal_z: float
    impulse: float = 0.0
    world: int = 0

"""Combinations of fields that cannot be simulated: the codes that kernels return, and what each means."""

from keel_gym.compiled.jit import Array, inline
from keel_gym.engines.protocol import Feature

(
    OK, NO_MASS, NO_RADIUS, NO_SIZE, UNEVEN_SCALE, UNKNOWN_MESH, MOVING_PLANE, FLAT_MESH, BAD_INERTIA, MOVING_STATIC,
    OFF_PLANE, TOO_LARGE, NO_AXIS, CROSSED_LIMITS, NOT_DRIVABLE, NOT_A_SPRING, CHILD_NOT_DYNAMIC, PULLED_APART,
    MOVING_APART, NOT_POSABLE, NEGATIVE_LENGTH, STACKED_FRAME,
) = range(22)  # fmt: skip
FIRST_JOINT_FAULT = NO_AXIS
LACKS = 1 << 32  # plus the bit of a Feature that the engine lacks

MESSAGES = {
    NO_MASS: "{body}.mass must be above 0 for a dynamic body; make the body STATIC or KINEMATIC instead",
    NO_RADIUS: "{collider}.radius must be above 0 for this shape",
    NO_SIZE: "{collider}: the fields that size this shape ({sizes}) must be above 0",
    UNEVEN_SCALE: "{transform}: scale_x, scale_y and so on must be equal for a round shape or a compound body",
    UNKNOWN_MESH: "{collider}.mesh_id names no {mesh} of this world; use the id that add_{mesh} returns",
    MOVING_PLANE: "{collider}.shape_type is PLANE, which only a STATIC or KINEMATIC body can have",
    FLAT_MESH: "{collider}.mesh_id names a flat mesh, which has no volume; only a STATIC body can use it",
    BAD_INERTIA: "Inertia3D (xx, yy, zz, xy, xz, yz) must be positive definite",
    MOVING_STATIC: "{body}: vel_x and the other velocities must be 0 for a STATIC body; make it KINEMATIC to move it",
    OFF_PLANE: "CenterOfMass.z must be 0 in 2D",
    TOO_LARGE: "{transform}: scale_x and so on make the shape larger than 1e5",
    NO_AXIS: "{joint}: axis_x, axis_y and so on must not all be 0",
    CROSSED_LIMITS: "{joint}.lower must not be above {joint}.upper, and both must leave a finite position",
    NOT_DRIVABLE: "{joint}: motor, lower and upper need a HINGE or SLIDER; damping needs any but a FIXED joint, and "
    "armature and friction any but that or a SPRING",
    NOT_A_SPRING: "{joint}: stiffness and rest_length need a SPRING, HINGE or SLIDER; add a spring beside this joint",
    CHILD_NOT_DYNAMIC: "{joint}.child must be a DYNAMIC body; swap parent and child",
    PULLED_APART: "{joint}: the child's transform does not fit the joint's anchors, axis and rest rotation; "
    "write the joint's position, or move the body that the chain hangs from",
    MOVING_APART: "{joint}: the child's velocity is one that the joint forbids; write the joint's velocity, "
    "set that of the body that the chain hangs from, or use apply_impulse",
    NOT_POSABLE: "{joint}: position and velocity can only be written for a HINGE or SLIDER that closes no loop",
    NEGATIVE_LENGTH: "{joint}.rest_length must be 0 or more for a SPRING",
    STACKED_FRAME: "{joint}: a stacked joint lies in its child's frame, so its parent anchor and rest rotation stay 0",
}

NEEDS = {
    Feature.MESHES: "{collider}.shape_type is MESH",
    Feature.PLANES: "{collider}.shape_type is PLANE",
    Feature.CYLINDERS: "{collider}.shape_type is CYLINDER",
    Feature.ELLIPSOIDS: "{collider}.shape_type is ELLIPSOID",
    Feature.HEIGHT_FIELDS: "{collider}.mesh_id names a height field",
    Feature.PD_MOTORS: "{joint}.motor is PD",
    Feature.SPEED_LIMITS: "{joint}.max_speed limits a motor's speed",
    Feature.ARMATURE: "{joint}.armature asks for a rotor's inertia",
    Feature.JOINT_FRICTION: "{joint}.friction asks for dry friction in a joint",
    Feature.JOINT_SPRINGS: "{joint}.stiffness asks for a SPRING inside a hinge or slider",
    Feature.RESISTING_BALLS: "{joint} is a BALL with damping, stiffness, armature or friction",
    Feature.MIMIC_JOINTS: "{joint}.mimic couples two joints",
    Feature.STACKED_JOINTS: "{joint}.stacked asks for several joints on one body",
    Feature.SOFT_LAW: "an MJCF model needs the soft contact law",
}


def message_of(fault: int, engine: str) -> str:
    if fault < LACKS:
        return MESSAGES[fault]
    lacking = fault - LACKS
    cure = 'use engine="simd"' if engine != "simd" else "try another engine"
    return f"{NEEDS[Feature(lacking & -lacking)]}, which {engine} lacks; {cure}"


def is_of_a_joint(fault: int) -> bool:
    return (
        fault >= FIRST_JOINT_FAULT if fault < LACKS else NEEDS[Feature((fault - LACKS) & -fault)].startswith("{joint}")
    )


NOTED = 1 << 16  # as a job's flag, clear of every mark


@inline
def note(found: Array, world: int, fault: int, index: int) -> int:
    """Leave a fault and its slot, joint or row for the caller of a job."""
    found[world, 0], found[world, 1] = fault, index
    return NOTED

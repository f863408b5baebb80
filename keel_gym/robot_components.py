"""The components that an MJCF model adds to bodies, parts and joints. They keep MuJoCo's meanings and defaults."""

import enum
import math
from typing import Annotated

from keel_gym.ecs import Entity, component


class Integrator(enum.IntEnum):
    EULER = 0
    RK4 = 1
    IMPLICITFAST = 2


class KeyField(enum.IntEnum):
    QPOS = 0
    QVEL = 1
    CTRL = 2
    MOCAP_POS = 3
    MOCAP_QUAT = 4


class SensorType(enum.IntEnum):
    """Named as MJCF's elements are."""

    UNSUPPORTED = 0  # it loads, since it moves nothing, but reading it raises
    FRAMEPOS = 1
    FRAMEQUAT = 2
    FRAMEXAXIS = 3
    FRAMEYAXIS = 4
    FRAMEZAXIS = 5
    FRAMELINVEL = 6
    FRAMEANGVEL = 7
    FRAMELINACC = 8
    FRAMEANGACC = 9
    VELOCIMETER = 10
    GYRO = 11
    ACCELEROMETER = 12
    FORCE = 13
    TORQUE = 14
    SUBTREECOM = 15
    SUBTREELINVEL = 16
    JOINTPOS = 17
    JOINTVEL = 18
    JOINTACTFRC = 19
    ACTUATORPOS = 20
    ACTUATORVEL = 21
    ACTUATORFRC = 22
    CONTACT = 23
    TENDONPOS = 24
    TENDONVEL = 25
    MAGNETOMETER = 26


ACCELERATION_SENSORS = {SensorType[name] for name in ("FRAMELINACC", "FRAMEANGACC", "ACCELEROMETER", "FORCE", "TORQUE")}


@component
class SolverOptions:
    """A file's `<option>`, on its world body. It puts the whole scene under the soft contact law."""

    timestep: float = 0.002
    integrator: Annotated[int, Integrator] = 0
    elliptic: bool = False  # the friction cone; otherwise a pyramid
    impedance_ratio: float = 1.0
    implicit_damping: bool = True
    safe_time_constant: bool = True
    parents_collide: bool = False
    multiple_contacts: bool = True
    gravity_x: float = 0.0  # for physics that was given none
    gravity_y: float = -9.81
    gravity_z: float = 0.0


@component
class MagneticField:
    """Beside a magnetometer: what it measures, along the file's axes."""

    x: float = 0.0
    y: float = -0.5
    z: float = 0.0


@component
class _Softness:
    """`solref`, and then `solimp`."""

    time_constant: float = 0.02
    damping_ratio: float = 1.0
    impedance_near: float = 0.9
    impedance_far: float = 0.95
    width: float = 0.001
    midpoint: float = 0.5
    power: float = 2.0


@component
class _Contact(_Softness):
    margin: float = 0.0
    gap: float = 0.0
    dimensions: int = 3  # `condim`: 1, 3, 4 or 6
    torsional_friction: float = 0.005
    rolling_friction: float = 0.0001


@component
class SoftContact(_Contact):
    """Beside a collider. It then meets another if either one's category is in the other's mask."""

    priority: int = 0


@component
class ContactPair(_Contact):
    """Two colliders that touch whatever their filters say, with these values in place of their own."""

    a: Entity = 0
    b: Entity = 0
    friction: float = 1.0
    second_friction: float = 1.0  # along and about the second tangent
    second_rolling_friction: float = 0.0001


@component
class Exclusion:
    """Two bodies that never touch."""

    a: Entity = 0
    b: Entity = 0


@component
class SoftBody:
    """The weights are `body_invweight0`; 0 takes them from the body's own inertia."""

    translation_weight: float = 0.0
    rotation_weight: float = 0.0
    armature: float = 0.0  # these two are a free joint's
    damping: float = 0.0
    gravity_compensation: float = 0.0


@component
class SoftJoint:
    inverse_weight: float = 0.0  # `dof_invweight0`
    actuator_lower: float = -math.inf  # bounds on the sum of its actuators' efforts
    actuator_upper: float = math.inf


@component
class SoftLimit(_Softness):
    """Beside a joint: how its limits give."""

    margin: float = 0.0


@component
class SoftFriction(_Softness):
    """Beside a joint: how its dry friction gives."""


@component
class SoftEquality(_Softness):
    """Beside a joint that mimics another or closes a loop: how that gives."""


@component
class FreeJoint:
    """Gives a free body its name among a robot's joints, and its place in `qpos`."""

    body: Entity = 0


@component
class Mocap:
    """Marks a static body that `robot.set(mocap_pos=...)` places."""


@component
class Actuator:
    """force = (gain + gain_length l + gain_velocity v) control + bias + bias_length l + bias_velocity v.

    The length l is `gear` times its target's position or length, and v is the rate of l. A position servo has
    gain = kp, bias_length = -kp and bias_velocity = -kv.
    """

    target: Entity = 0  # a hinge, a slider or a tendon
    gear: float = 1.0
    gain: float = 1.0
    gain_length: float = 0.0
    gain_velocity: float = 0.0
    bias: float = 0.0
    bias_length: float = 0.0
    bias_velocity: float = 0.0
    control_lower: float = -math.inf
    control_upper: float = math.inf
    force_lower: float = -math.inf
    force_upper: float = math.inf


@component
class ActuatorState:
    """An actuator's `control`, which you write, and the `force` that it exerted in the last substep."""

    control: float = 0.0
    force: float = 0.0  # a result: that of the last substep


@component
class Tendon:
    """A fixed tendon, whose length is the sum of its terms. It exerts nothing unless an actuator pulls it."""


@component
class TendonTerm:
    """Adds `coefficient` times a joint's position to a tendon's length."""

    tendon: Entity = 0
    joint: Entity = 0
    coefficient: float = 1.0


@component
class Site:
    """A frame that rides on a body, given as a `Transform3D` is."""

    body: Entity = 0
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    rot_x: float = 0.0
    rot_y: float = 0.0
    rot_z: float = 0.0


@component
class RobotSensor:
    """`target` is a site, joint, tendon, actuator or body. A contact is between two bodies or parts; 0 is any."""

    sensor_type: Annotated[int, SensorType] = 0
    target: Entity = 0
    reference: Entity = 0  # the site in whose frame it reads; 0 is the file's world
    cutoff: float = math.inf
    target_subtree: bool = False  # whether a contact's side takes in all that hangs from it
    reference_subtree: bool = False
    reads_found: bool = True  # a contact sensor's `data`: how many points touch,
    reads_force: bool = False  # their net force on the reference,
    reads_normal: bool = False  # and the normal, towards the reference, of the hardest


@component
class Keyframe:
    time: float = 0.0


@component
class KeyValue:
    """One number of a keyframe. Those that are 0 are left out."""

    keyframe: Entity = 0
    field: Annotated[int, KeyField] = 0
    index: int = 0
    value: float = 0.0

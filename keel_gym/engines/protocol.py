"""The tables that the bridge fills and an engine advances.

Each collider or body has a slot, the same in every world, and tables are shaped (worlds, slots). A body's frame
here is its mass frame: the origin is the centre of mass and the axes are the principal axes. A 2D body is a 3D
one that stays at z = 0 and turns about Z.
"""

import enum
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from keel_gym.compiled.threads import Threads
    from keel_gym.engines.soft_tables import SoftTables

ABSENT, DYNAMIC, STATIC, KINEMATIC, PART = -1, 0, 1, 2, 3
NO_SHAPE, SPHERE, BOX, CAPSULE, MESH, PLANE, CYLINDER, ELLIPSOID = range(-1, 7)
HINGE, SLIDER, FIXED, SPRING, BALL = range(5)
MOTOR_OFF, MOTOR_TORQUE, MOTOR_VELOCITY, MOTOR_POSITION, MOTOR_PD = range(5)
THE_WORLD = -1  # as a joint's parent
TOP_SPEED = 1e7  # a world with a faster body has blown up

# What happened to a slot since the last step. A part's changes are marked on its body.
MOVED, VELOCITY, RESHAPED, NEW = 1, 2, 4, 8
# What happened to a world. FRESH: read everything again, and keep nothing of the past but `Engine.data`.
# JOINTS_CHANGED is not set for a joint's first six fields, which describe its motor.
CHANGED, JOINTS_CHANGED, FRESH = 1, 2, 4


class Feature(enum.IntFlag):
    """What an engine may lack. The bridge refuses a scene that needs it."""

    MESHES = enum.auto()
    PLANES = enum.auto()
    CYLINDERS = enum.auto()
    ELLIPSOIDS = enum.auto()
    HEIGHT_FIELDS = enum.auto()
    PD_MOTORS = enum.auto()
    SPEED_LIMITS = enum.auto()
    ARMATURE = enum.auto()
    JOINT_FRICTION = enum.auto()
    JOINT_SPRINGS = enum.auto()  # in hinges and sliders
    RESISTING_BALLS = enum.auto()  # damping, stiffness, armature or friction in a ball joint
    MIMIC_JOINTS = enum.auto()
    STACKED_JOINTS = enum.auto()  # these need `writes_joint_states`
    SOFT_LAW = enum.auto()


def record(**fields: Any) -> np.dtype:
    """A record type. A number n stands for n floats; anything else is a dtype."""
    return np.dtype(
        [
            (name, kind) if not isinstance(kind, int) else (name, float) if kind == 1 else (name, float, kind)
            for name, kind in fields.items()
        ],
        align=True,
    )


def offset_of(dtype: np.dtype | None, field: str) -> int:
    assert dtype is not None and dtype.fields is not None
    return dtype.fields[field][1]


# Data: what differs by world.

MOTION = record(position=3, orientation=4, angle=1, velocity=3, angular_velocity=3, force=3, torque=3)
"""`angle` is the unwrapped 2D rotation. Force and torque act for the whole step, along world axes."""

JOINT_STATE = record(position=1, velocity=1, target=1, effort=1, rotation=4, angular_velocity=3)
"""A joint's coordinates, its motor's target, and that motor's mean effort in the last step. The last two fields are a
ball joint's coordinates: the child is turned by `rotation` after `rest` in the parent's frame, and spins at
`angular_velocity` there. For a stacked joint, that frame is the child's own as the joints before it leave it."""

# Model: what worlds share until something writes it. Every field is eight bytes wide.

BODY = record(mass=1, inertia=3, damping=1, angular_damping=1, origin=3)
"""`origin` is where the entity's own origin lies in the mass frame."""

SHAPE = record(
    kind=np.int64, mesh=np.int64, category=np.int64, mask=np.int64, sensor=np.int64, concave=np.int64,
    size=3, radius=1, offset=3, rotation=4, reach=1, friction=1, restitution=1,
)  # fmt: skip
"""A box of half-extents `size`, grown by `radius`. For a mesh, `size` is its scale; a cylinder has (radius, half its
height, radius), an ellipsoid its semi-axes, and a plane zeros, with Y as its normal. `offset` and `rotation` place a
shape in its body's frame, and all but a plane lie within `reach` of that place."""

JOINT = record(
    motor=1, max_force=1, max_speed=1, gain=1, kp=1, kd=1, lower=1, upper=1, damping=1, stiffness=1, rest_length=1,
    armature=1, friction=1, mimic_ratio=1, mimic_offset=1,
    parent_anchor=3, child_anchor=3, axis=3, rest=4, rest_angle=1,
)  # fmt: skip
"""`axis` is a unit vector in the parent's frame. A stacked joint's parent frame is the child's own, so its anchors
are equal and its `rest` is the identity."""

JOINT_TOPOLOGY = record(
    kind=np.int64, parent=np.int64, child=np.int64, in_tree=np.int64, stacked=np.int64, mimic=np.int64
)
"""Which bodies a joint joins, and the row of the joint that it mimics, or -1. Tree joints come first, depth first,
each stacked one straight after the joint that it follows; the rest are springs or close loops."""

CONTACT = record(
    world=np.int32, a=np.int32, b=np.int32, last=np.int32, point=3, normal=3, impulse=1, total_impulse=3,
    last_force=3, last_torque=3,
)  # fmt: skip
"""Shapes a and b touched, in the step's last substep if `last`. The normal points from a to b, and `impulse` is along
it. The rest is what b received, friction included: summed over the substeps, and as a force and a torque about
`point` in the last one."""

MESH_INFO = record(
    first_point=np.int64, points=np.int64, hull_root=np.int64, surface_root=np.int64, planar=np.int64,
    volume=1, centroid=3, covariance=9, extent=3, first_height=np.int64, grid=(np.int64, 2), depth=1,
)  # fmt: skip
"""A height field is a mesh whose `grid` counts its samples along Z and X, from +Z and -X on. They lie in
`Geometry.heights`, evenly over plus and minus `extent`, and it is solid down to `depth` below y = 0."""
BVH_NODE = record(low=3, high=3, skip=np.int32, first=np.int32, count=np.int32)


class Geometry(NamedTuple):
    """Every mesh and polygon of a world, indexed by mesh id."""

    info: np.ndarray
    points: np.ndarray  # (n, 3): hull vertices, or a polygon's corners counter-clockwise
    nodes: np.ndarray  # bounding-volume trees in depth-first order; `skip` leads past a subtree
    triangles: np.ndarray  # (n, 3, 3), in leaf order
    heights: np.ndarray


class Tables:
    """All that an engine sees. When `revision` changes, any array may have been replaced or grown.

    The Model's tables (`bodies`, `shapes`, `kinds`, `joints` and `gravity`) are for reading only. Each may be shared
    by all worlds, with a stride of 0 on the world axis, so none need be contiguous.
    """

    def __init__(self, num_worlds: int, planar: bool, gravity: tuple[float, float, float], geometry: Geometry) -> None:
        self.num_worlds, self.planar, self.geometry = num_worlds, planar, geometry
        self.revision = 0
        self.base_gravity = gravity
        self.gravity = np.tile(np.array(gravity, float), (num_worlds, 1))
        self.world_changes = np.full(num_worlds, FRESH, np.uint8)
        self.changes = np.zeros((num_worlds, 0), np.uint8)
        self.kinds = np.zeros((num_worlds, 0), np.int8)
        self.motion = np.zeros((num_worlds, 0), MOTION)
        self.bodies = np.zeros((num_worlds, 0), BODY)
        self.shapes = np.zeros((num_worlds, 0), SHAPE)
        self.joints = np.zeros((num_worlds, 0), JOINT)
        self.joint_states = np.zeros((num_worlds, 0), JOINT_STATE)
        self.joint_topology = np.zeros(0, JOINT_TOPOLOGY)
        self.soft: SoftTables | None = None  # None under the rigid law
        self.model_revision = 0  # counts writes to the Model's tables, `kinds` and `gravity` among them
        self.owners = np.zeros(0, np.int64)  # each slot's body: itself, unless it is a part
        self.next_part = np.zeros(0, np.int64)  # from a body through its parts, to -1


class Unsupported(Exception):
    """An engine cannot simulate what stands in a slot, or in a joint's row."""

    def __init__(
        self, message: str, slot: int | None = None, joint: int | None = None, world: int | None = None
    ) -> None:
        super().__init__(message)
        self.slot, self.joint, self.world = slot, joint, world


class Engine(ABC):
    """Advances many worlds. A world's results may depend on nothing but that world's own rows and past."""

    name: ClassVar[str]
    features: ClassVar[Feature] = Feature(0)
    # Whether `step` writes every joint's coordinates. If not, the bridge measures them from the bodies' motion.
    writes_joint_states: ClassVar[bool] = False
    client_id = -1

    def __init__(self, tables: Tables, threads: "Threads") -> None:
        self.tables, self.threads = tables, threads

    @classmethod
    @abstractmethod
    def bytes_needed(cls, num_worlds: int, slots: int) -> int:
        """Roughly how much memory the engine itself will take."""

    def check(self) -> None:  # noqa: B027
        """Raise `Unsupported` for a layout that this engine cannot simulate.

        A batch calls it once, before any world differs. A world without a world axis calls it after each reshaping.
        """

    @abstractmethod
    def step(self, dt: float, substeps: int | None) -> np.ndarray:
        """Read the changes, advance by exactly `dt`, and write dynamic bodies' `motion` and motors' `effort`.

        With `substeps` None, the engine chooses. It may raise `Unsupported` if it has changed nothing.

        Kinematic bodies start each step where the table has them; the bridge moves them on. Returns `CONTACT` rows,
        grouped by world, valid until the next step. A pair may have many rows.
        """

    def data(self) -> dict[str, np.ndarray]:
        """The engine's own Data, such as warm starts: contiguous arrays over worlds, which `step` updates in place.

        A reset or an undo zeroes a world's rows. Snapshots carry them, and restore zeros on another engine or into
        another shape. They may be replaced when `tables.revision` changes, and at no other time.
        """
        return {}

    def close(self) -> None:  # noqa: B027
        """Release every client and process. May be called again."""

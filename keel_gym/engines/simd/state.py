"""A block's working memory. It is filled from the tables at the start of each step, so it stays in the cache."""

from typing import Any

import numpy as np

from keel_gym.compiled.lanes import BYTES, offsets, struct
from keel_gym.compiled.threads import Threads
from keel_gym.engines.protocol import BODY, JOINT, JOINT_STATE, MOTION, SHAPE, record
from keel_gym.engines.simd.topology import Forest

POINTS = 4  # in one pair's manifold
ROWS = 6  # in one joint


def _fields(dtype: np.dtype, skip: int = 0) -> dict[str, int]:
    """A table's float fields. A struct that lists them in a run is filled by one transposing copy."""
    short = {"angular_velocity": "spin", "angular_damping": "spin_damping", "rotation": "turn"}
    return {short.get(name, name): dtype[name].itemsize // 8 for name in (dtype.names or ())[skip:]}


_BODY = _fields(MOTION) | _fields(BODY) | {
    "dynamic": 1, "moves": 1, "kept": 1, "spin_kept": 1, "inverse_mass": 1, "inverse_moments": 3,
    "inverse_inertia": 9, "velocity_before": 3, "spin_before": 3,
}  # fmt: skip
_INTEGERS = {f"{name}_word": 1 for name in ("kind", "mesh", "filter", "mask", "sensor", "concave")}
# The first six are the table's integers.
_SHAPE = _INTEGERS | _fields(SHAPE, skip=6) | {
    "center": 3, "axes": 9, "low": 3, "high": 3, "skin": 1, "swing": 1,
}  # fmt: skip
# These begin with what leaves them: a contact row's floats, and a warm start.
_PAIR = {
    "point": 3,
    "direction": 3,
    "impulse": 1,
    "hardest": 1,
    "normal": 3,
    "travel": 1,
    "friction": 1,
    "bounce": 1,
    "most_give": 1,
    "tolerance": 1,
}
_POINT = {
    "push": 1, "rub": 3, "arm_a": 3, "arm_b": 3, "gap": 1, "mass": 1, "rub_mass": 1, "approach": 1, "target": 1,
    "firmness": 1, "drag": 3, "drift": 3,
}  # fmt: skip
# The impulses come first: the locked rows', then the motor's (or a sixth locked row's) and the two limits'.
_JOINT = _fields(JOINT_STATE) | _fields(JOINT) | {
    "impulses": ROWS - 1, "driven": 1, "stops": 2, "wanted": 1, "budget": 1, "give": 1, "mass": 1, "childs_axis": 3,
    "arm_a": 3, "arm_b": 3, "direction": 3, "gap": 3, "twist": 3,
}  # fmt: skip

body_at, BODY_SIZE = struct(**_BODY)
shape_at, SHAPE_SIZE = struct(**_SHAPE)
pair_at, PAIR_SIZE = struct(**_PAIR)
point_at, POINT_SIZE = struct(**_POINT)
joint_at, JOINT_SIZE = struct(**_JOINT)
row_at, ROW_SIZE = struct(linear=3, turn_a=3, turn_b=3, spin_a=3, spin_b=3, give=1, mass=1, error=1)
# A body in a tree: a motion that its joints allow, and where it is from its parent.
node_at, NODE_SIZE = struct(velocity=3, spin=3, offset=3)
# The momentum and the inertia of all that hangs from a body. `mixed` takes a spin to an impulse.
burden_at, BURDEN_SIZE = struct(impulse=3, twist=3, sliding=9, mixed=9, turning=9)
# One way that a joint can move its child, how it yields by the parent's motion, and one over its inertia.
freedom_at, FREEDOM_SIZE = struct(velocity=3, spin=3, by_velocity=3, by_spin=3, ease=1, speed=1)
# A body's motion, and its hinge's or slider's, at a unit speed of one freedom.
mode_at, MODE_SIZE = struct(velocity=3, spin=3, rate=1)
lever_at, LEVER_SIZE = struct(lever=3)  # a contact point's slip at a unit speed of one freedom
touch_at, TOUCH_SIZE = struct(normal=3, point=3, gap=1)
value_at, _ = struct(value=1)

BODY_MASS, BODY_KEPT = offsets(**_BODY)["mass"], offsets(**_BODY)["kept"]
JOINT_IMPULSES = offsets(**_JOINT)["impulses"]

WORK = record(
    bodies=np.int64, shapes=np.int64, pairs=np.int64, points=np.int64, joints=np.int64, rows=np.int64,
    touches=np.int64, least_give=np.int64, nodes=np.int64, burdens=np.int64, freedoms=np.int64, modes=np.int64,
    levers=np.int64, sways=np.int64, members=np.int64, most_sways=np.int64,
)  # fmt: skip
"""The address of each array of structs, and how many sways a pair has room for."""

SWAY = record(freedom=np.int64, a=np.int64, b=np.int64)
"""A freedom that moves a pair, and its mode for each of the two bodies, or 0."""

PAIR_INFO = record(
    key=np.int64, a=np.int64, b=np.int64, body_a=np.int64, body_b=np.int64, index=np.int64, near=np.int64,
    solid=np.int64, points=np.int64, touched=np.int64, touching=np.int64, jointed=np.int64, sways=np.int64,
    loose_a=np.int64, loose_b=np.int64, asking=np.int64,
)  # fmt: skip
"""Two shapes that are near in some lane. `index` finds their structs; `points` has a bit for each point in use,
and the other masks one for each lane."""

WARM_START = record(key=np.int64, impulses=4 * POINTS)
"""What a world remembers of a pair from one step to the next: each point's push and rub."""


class Workspace:
    """Each array but the last two has a row for each seat."""

    def __init__(self, threads: Threads, slots: int, forest: Forest, pairs: int) -> None:
        joints, self._members = len(forest.links), threads.scratch((slots + 1,), forest.members.dtype)
        self._members[:, : slots + 1] = forest.members
        sways = 2 * int(forest.members["depth"].max())
        sizes = {
            "bodies": (slots + 1) * BODY_SIZE,  # the last one is the world itself
            "shapes": slots * SHAPE_SIZE,
            "pairs": pairs * PAIR_SIZE,
            "points": pairs * POINTS * POINT_SIZE,
            "joints": joints * JOINT_SIZE,
            "rows": joints * ROWS * ROW_SIZE,
            "touches": POINTS * TOUCH_SIZE,
            "least_give": BYTES,  # one over the mass of all dynamic bodies
            "nodes": len(forest.order) * NODE_SIZE,
            "burdens": len(forest.order) * BURDEN_SIZE,
            "freedoms": forest.freedoms * FREEDOM_SIZE,
            "modes": forest.modes * MODE_SIZE,
            "levers": pairs * POINTS * sways * LEVER_SIZE,
            "sways": pairs * sways * SWAY.itemsize,
        }
        self._memory = threads.scratch((sum(sizes.values()) + 64,), np.uint8)
        starts = np.cumsum([0, *sizes.values()])[:-1]
        works = [
            (*(-(-memory.ctypes.data // 64) * 64 + starts), members.ctypes.data, sways)
            for memory, members in zip(self._memory, self._members)
        ]
        by_slot = threads.scratch((2, slots), np.int64)
        by_slot[:, 0] = np.arange(slots)
        self.arrays: tuple[Any, ...] = (
            np.array(works, WORK),
            threads.scratch((2, pairs), PAIR_INFO),
            threads.scratch((3, pairs), np.int64),  # the pairs found in a substep: keys, lanes, and their order
            threads.scratch((2, slots)),  # each shape's extent along X, over all lanes
            by_slot,  # the shapes by that extent; which bodies move
            forest.order,
            forest.links,
        )

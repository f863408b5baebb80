"""What one thread needs to step pymunk worlds: the tables, the library's objects, and room for joint rows."""

from typing import Any

import numpy as np

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.memory import load, record_at
from keel_gym.compiled.structs import TABLE, Struct, row_address
from keel_gym.engines.munk import library as cp
from keel_gym.engines.protocol import BODY, JOINT, JOINT_STATE, JOINT_TOPOLOGY, MOTION, SHAPE, record

# The rows that one joint may have: up to three that hold it together, then those along its coordinate.
HOLD, PASSIVE, FRICTION, MOTOR, LOWER, UPPER, MIMIC, ROLES = 0, 3, 4, 5, 6, 7, 8, 9

HELD_BODY = record(
    handle=np.int64, category=np.int64, mask=np.int64, thinness=1, reach=1, lever=1, travel=1,
    arms=np.int64, turning_inertia=1, geometric_stiffness=1,
)  # fmt: skip
"""A slot's `cpBody`, or 0. Its shapes lie within `reach`, are at least twice `thinness` across, and sweep new ground
up to `lever` away as it turns. Joints hold it by so many `arms` off its centre. Their forces turn it like a spring
of `geometric_stiffness`, force times arm, against at least `turning_inertia`."""

HELD_JOINT = record(**cp.CONSTRAINT_FIELDS, forces=ROLES, arriving=np.int64)
"""A `cpConstraint` in our own memory, with its rows' last forces. It is `arriving` if its velocity was cut so as
to reach a limit in a substep as long as the last."""

ROW = record(
    joint=np.int64, role=np.int64, terms=np.int64, bodies=(np.int64, 4), jacobian=(float, (4, 3)), radial=2,
    speed=1, compliance=1, low=1, high=1, impulse=1, bias_speed=1, bias_impulse=1, stalled_effort=1,
    free=np.int64, first=np.int64, offset=np.int64, inverse_pivot=1, step=1,
)  # fmt: skip
"""One condition: J v = speed - compliance * impulse, as far as an impulse from `low` to `high` can meet it.

Each term is a body and its part of J, for (vx, vy, w). `radial` is the arm along the row's direction, by term."""

WORK = Struct(
    kinds=TABLE, bodies=TABLE, shapes=TABLE, joints=TABLE, motion=TABLE, joint_states=TABLE, changes=TABLE,
    gravity=TABLE, held_bodies=TABLE, held_joints=TABLE, topology=[JOINT_TOPOLOGY], next_part=[int],
    world_changes=int, spaces=[int], slots=int, joint_count=int, prototypes=[int], listener=int, contact_rows=int,
    solver_class=int, idle_class=int, after_solving=int,
    # Of the world at hand.
    world=int, touching=int, dt=float, substep=float, rows=[ROW], row_count=int, free_rows=[int],
    free_count=int, factor=[float], factored=int, iterations=int, bias_settled=int,
)  # fmt: skip
work_at = WORK.at

Work = Any


@inline
def kind_at(work: Work, slot: int) -> int:
    return int(load(row_address(work.kinds, work.world, slot), np.int8))


@inline
def change_at(work: Work, slot: int) -> int:
    return int(load(row_address(work.changes, work.world, slot), np.uint8))


@inline
def properties_at(work: Work, slot: int) -> Record:
    return record_at(row_address(work.bodies, work.world, slot), BODY)


@inline
def shape_at(work: Work, slot: int) -> Record:
    return record_at(row_address(work.shapes, work.world, slot), SHAPE)


@inline
def motion_at(work: Work, slot: int) -> Record:
    return record_at(row_address(work.motion, work.world, slot), MOTION)


@inline
def held_body_at(work: Work, slot: int) -> Record:
    return record_at(row_address(work.held_bodies, work.world, slot), HELD_BODY)


@inline
def overstrain(held: Record, substep: float) -> float:
    """By how much a body's turning inertia falls short of what it needs for a substep to follow its swaying."""
    return max(2.0 * substep * substep * held.geometric_stiffness - held.turning_inertia, 0.0) if held.arms else 0.0


@inline
def joint_at(work: Work, index: int) -> Record:
    return record_at(row_address(work.joints, work.world, index), JOINT)


@inline
def joint_state_at(work: Work, index: int) -> Record:
    return record_at(row_address(work.joint_states, work.world, index), JOINT_STATE)


@inline
def held_joint_at(work: Work, index: int) -> Record:
    return record_at(row_address(work.held_joints, work.world, index), HELD_JOINT)

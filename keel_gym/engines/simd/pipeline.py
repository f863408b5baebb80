"""The calls into stages that both contact laws make alike."""

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.structs import address, run
from keel_gym.engines.simd.records import NO_ROOM


@inline
def collide(work: Record) -> int:
    """The collision stage, and then the constraint rows of the joints and of the contacts."""
    collision = work.collision[0]
    collision.lanes = work.lanes
    work.point_count = run(collision.collide, address(collision))
    if work.point_count < 0:
        return NO_ROOM
    work.constraint_count = work.row_count = work.column_count = work.value_count = 0
    if work.stages.loop_rows:
        run(work.stages.loop_rows, address(work))
    if work.joint_count:
        run(work.stages.joint_rows, address(work))
    if work.point_count:
        run(work.stages.contact_rows, address(work))
    return 0


@inline
def note_efforts(work: Record) -> None:
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        if constraint.joint >= 0:
            row = work.rows[constraint.row]
            work.joints[constraint.joint].state.effort += (
                row.trial_force if work.options.soft else row.force
            ) * work.share


@inline
def move(work: Record, velocities: Record, duration: float) -> None:
    work.vector, work.duration = velocities, duration
    run(work.stages.integrate, address(work))

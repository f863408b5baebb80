"""Starting the rigid law's solve from the forces of the substep before."""

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import WIDTH, bits, choose, clamp, from_bits, nothing, splat, where
from keel_gym.compiled.memory import record_at
from keel_gym.compiled.structs import Stage, address, floats_at, row_address
from keel_gym.compiled.vectors import from_frame, into_frame
from keel_gym.engines.simd.constraints.gauss_seidel import forces_of, push_row, push_triple
from keel_gym.engines.simd.records import STORED_WARM_START, work_at


@inline
def key_of(point: Record) -> int:
    """Above 0, and in the order of the points."""
    return point.a << 36 | point.b << 8 | point.feature


@inline
def _recall_stored(work: Record) -> None:
    """Before a step's first substep, gather what each world stored for the points that there are now."""
    starts, count = work.warm_starts, work.point_count
    for index in range(count):
        starts[index].key, starts[index].force = key_of(work.collision[0].points[index]), nothing()
    for lane in range(work.count if count else 0):
        index = 0
        for number in range(work.warm_room):
            stored = record_at(row_address(work.sources.warm_starts, work.first + lane, number), STORED_WARM_START)
            while index < count and starts[index].key < stored.key:
                index += 1
            if stored.key == 0 or index == count:
                break
            for axis in range(3 if starts[index].key == stored.key else 0):
                floats_at(address(starts[index]))[axis * WIDTH + lane] = stored.force[axis]
    work.warm_count = count


@inline
def store_warm_starts(work: Record, lane: int) -> None:
    number = 0
    for index in range(work.warm_count):
        start = work.warm_starts[index]
        if start.lanes >> lane & 1 and number < work.warm_room:
            stored = record_at(row_address(work.sources.warm_starts, work.first + lane, number), STORED_WARM_START)
            stored.key, number = start.key, number + 1
            for axis in range(3):
                stored.force[axis] = floats_at(address(start))[axis * WIDTH + lane] + 0.0
    if number < work.warm_room:
        record_at(row_address(work.sources.warm_starts, work.first + lane, number), STORED_WARM_START).key = 0


@Stage
def warm_start(place: int) -> int:
    """Give each row its last force, and note in which lanes each contact was resting."""
    work = work_at(place)
    if work.number == 0:
        _recall_stored(work)
    for dof in range(work.dof_count):
        work.whitened[dof] = 0.0
    known = 0
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        rows = work.rows + constraint.row
        if constraint.point < 0:
            rows[0].force = clamp(
                where(rows[0].mass > 0.0, work.history[constraint.history], 0.0), rows[0].low, rows[0].high
            )
            push_row(work, constraint.whitened, rows[0].force)
            continue
        contact, key, force = (
            work.contacts[constraint.point],
            key_of(work.collision[0].points[constraint.point]),
            nothing(),
        )
        while known < work.warm_count and work.warm_starts[known].key < key:
            known += 1
        contact.resting = contact.bounced = 0
        if known < work.warm_count and work.warm_starts[known].key == key:
            force = into_frame(contact.frame, work.warm_starts[known].force)
            contact.resting = bits(force[0] > 0.0) & constraint.lanes
            force = choose(from_bits(contact.resting), force, nothing())
        rows[0].force, rows[1].force, rows[2].force = force
        if contact.resting:
            push_triple(work, constraint.whitened, force)
    return 0


@inline
def remember_forces(work: Record, settled: int) -> None:
    """Forces that did not settle may be growing without end, as in a body that is being crushed, so those fade."""
    kept = where(from_bits(settled), 1.0, 0.9)
    for word in range(work.row_words):
        work.history[work.first_row_word + word] = splat(0.0)
    work.warm_count = 0
    for index in range(work.constraint_count):
        constraint = work.constraints[index]
        rows = work.rows + constraint.row
        if constraint.point < 0:
            work.history[constraint.history] = rows[0].force * kept
        elif bits(rows[0].force > 0.0):
            start, (x, y, z) = work.warm_starts[work.warm_count], forces_of(rows)
            start.key, start.lanes = key_of(work.collision[0].points[constraint.point]), bits(x > 0.0)
            start.force = from_frame(work.contacts[constraint.point].frame, (x * kept, y * kept, z * kept))
            work.warm_count += 1

"""The sense stage's contacts: what each pair of shapes did over a step's substeps, as one row for each world."""

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import WIDTH, bits, choose, from_bits, in_lane, nothing, splat, where
from keel_gym.compiled.structs import Stage, address, floats_at
from keel_gym.compiled.vectors import Real, Vec, add, add_scaled, cross, from_frame, sub
from keel_gym.engines.protocol import CONTACT, offset_of
from keel_gym.engines.simd.records import NO_ROOM, work_at

_FIRST_FLOAT = offset_of(CONTACT, "point") // 8
_FLOATS = CONTACT.itemsize // 8 - _FIRST_FLOAT


@inline
def _find(work: Record, key: int, rank: int) -> int:
    """A pair's rank in `touch_order`, from `rank` on, where it is added if need be; or NO_ROOM."""
    order, count = work.touch_order, work.touch_count
    while rank < count and work.touches[order[rank]].key < key:
        rank += 1
    if rank < count and work.touches[order[rank]].key == key:
        return rank
    if count == work.touch_room:
        return NO_ROOM
    for later in range(count, rank, -1):
        order[later] = order[later - 1]
    touch, order[rank], work.touch_count = work.touches[count], count, count + 1
    touch.key, touch.touched, touch.last, touch.impulse, touch.hardest = key, 0, splat(0.0), splat(0.0), splat(-1.0)
    touch.total_impulse = touch.last_force = touch.last_torque = nothing()
    return rank


@inline
def _row_force(work: Record, row: Record) -> Real:
    return row.trial_force if work.options.soft else row.force


@inline
def _forces(work: Record, contact: Record) -> tuple[Vec, Vec]:
    """A point's force and its torque, along its own frame."""
    constraint = work.constraints[contact.constraint]
    rows, size, zero = work.rows + constraint.row, constraint.size, splat(0.0)
    force, torque = (_row_force(work, rows[0]), zero, zero), nothing()
    if size > 1:
        force = force[0], _row_force(work, rows[1]), _row_force(work, rows[2])
    if size > 3:
        torque = (
            rows[3].trial_force,
            rows[4].trial_force if size > 4 else zero,
            rows[5].trial_force if size > 4 else zero,
        )
    if contact.bounced:
        force = choose(from_bits(contact.bounced), add(force, contact.impact), force)
    return force, torque


@Stage
def note_touches(place: int) -> int:
    """A point touches if it pushes, or if its shapes overlap."""
    work = work_at(place)
    duration, rank = work.share * work.substep * work.substeps, 0
    for index in range(work.point_count):
        point, contact = work.collision[0].points[index], work.contacts[index]
        force, torque = _forces(work, contact) if contact.constraint >= 0 else (nothing(), nothing())
        lanes = (point.sensed | point.lanes & bits((force[0] > 0.0) | (point.separation < 0.0))) & work.lanes
        if not lanes:
            continue
        rank = _find(work, point.a << 32 | point.b, rank)
        if rank == NO_ROOM:
            return NO_ROOM
        touch = work.touches[work.touch_order[rank]]
        touch.touched |= lanes
        if work.final:
            touch.last += where(from_bits(lanes), 1.0, 0.0)
        harder = from_bits(lanes) & (force[0] > touch.hardest)
        if bits(harder):
            touch.hardest = where(harder, force[0], touch.hardest)
            touch.point, touch.normal = (
                choose(harder, point.position, touch.point),
                choose(harder, point.normal, touch.normal),
            )
        if contact.constraint >= 0:
            touch.impulse += force[0] * duration
            force = from_frame(contact.frame, force)
            touch.total_impulse = add_scaled(touch.total_impulse, force, duration)
            if work.final:  # about the world's origin, until the point is known
                touch.last_force = add(touch.last_force, force)
                touch.last_torque = add(
                    touch.last_torque, add(from_frame(contact.frame, torque), cross(point.position, force))
                )
    return 0


@routine
def write_touches(work: Record) -> bool:
    """Returns whether there is room for the rows. If not, it adds none."""
    count = work.output_count
    for index in range(work.touch_count):
        touch = work.touches[index]
        touch.last_torque = sub(touch.last_torque, cross(touch.point, touch.last_force))
    for lane in range(WIDTH if work.touch_count else 0):
        for rank in range(work.touch_count if work.lanes >> lane & 1 else 0):
            touch = work.touches[work.touch_order[rank]]
            if touch.touched >> lane & 1:
                if count == work.output_room:
                    return False
                row, count = work.output[count], count + 1
                row.world, row.a, row.b = work.first + lane, touch.key >> 32, touch.key & 0xFFFFFFFF
                row.last = int(in_lane(touch.last, lane))
                source, target = floats_at(address(touch)) + lane, floats_at(address(row)) + _FIRST_FLOAT
                for word in range(_FLOATS):
                    target[word] = source[word * WIDTH] + 0.0
    work.output_count = count
    return True

"""The two entry points. `load` reads shapes and filters their pairs; `collide` walks the pairs that are near."""

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import bits, in_lane, most
from keel_gym.compiled.structs import Stage, load_lanes, run
from keel_gym.engines.simd.collision.filters import consider_pair
from keel_gym.engines.simd.collision.records import collision_at
from keel_gym.engines.simd.collision.shapes import read_shape
from keel_gym.engines.simd.collision.workspace import FORMS, first_lane, work_at

CROWD = 96  # with more moving shapes than this, a grid is quicker than a list of all their pairs
NO_ROOM = -1


@inline
def _read_explicit_pairs(work: Record) -> None:
    for index in range(work.explicit.count):
        given, key = work.explicit_pairs[index], work.explicit.start[index]
        load_lanes(work.pair_table, work.shared[0].first, work.shared[0].count, work.explicit_rows[index], given)
        shape = work.shapes[key >> 32]
        shape.padding = most(shape.padding, given.margin + given.gap)


@Stage
def load(place: int) -> int:
    own = collision_at(place).own
    work = work_at(own)
    work.active_count = work.mover_count = work.candidate_count = work.material_count = 0
    for slot in range(work.slot_count):
        if read_shape(work, slot):
            work.active[work.active_count] = slot
            work.active_count += 1
            work.mover_count += work.slots[slot].moving
    _read_explicit_pairs(work)
    if work.planar:
        run(work.read_outlines, own)
    movers, still = 0, work.mover_count
    for index in range(work.active_count):
        slot = work.active[index]
        if work.slots[slot].moving:
            work.movers_first[movers], movers = slot, movers + 1
        else:
            work.movers_first[still], still = slot, still + 1
    work.to_place = work.active_count
    run(work.place_shapes, own)
    work.to_place, work.crowded = work.mover_count, work.mover_count > CROWD
    for index in range(0 if work.crowded else work.active_count):
        a = work.active[index]
        moving = work.slots[a].moving
        others = work.active if moving else work.movers_first
        for other in range(index + 1 if moving else 0, work.active_count if moving else work.mover_count):
            if others[other] > a:
                consider_pair(work, a, others[other])
    return 0


@inline
def _near_lanes(a: Record, b: Record) -> int:
    near = (a.low[1] <= b.high[1]) & (b.low[1] <= a.high[1])
    if not bits(near):
        return 0
    return bits(
        near & (a.low[0] <= b.high[0]) & (b.low[0] <= a.high[0]) & (a.low[2] <= b.high[2]) & (b.low[2] <= a.high[2])
    )


@inline
def _lacks(work: Record, stage: int) -> bool:
    """Whether a stage has become needed since the scene was made."""
    if not stage:
        work.missing[0] = 1
    return not stage


@Stage
def collide(place: int) -> int:
    shared = collision_at(place)
    own = shared.own
    work = work_at(own)
    run(work.place_shapes, own)
    if work.crowded and (_lacks(work, work.search_grid) or run(work.search_grid, own) < 0):
        return NO_ROOM
    if work.candidate_count > work.candidate_room:
        return NO_ROOM
    work.count = 0
    for index in range(work.candidate_count):
        pair = work.candidates[index]
        a, b = work.shapes[pair.a], work.shapes[pair.b]
        lanes = pair.lanes & shared.lanes & _near_lanes(a, b)
        if not lanes:
            continue
        lanes &= bits(work.poses[a.body].dynamic + work.poses[b.body].dynamic > 0.0)
        if pair.material < 0:
            if work.material_count == work.material_room:
                return NO_ROOM
            work.first, work.material = index, work.material_count
            run(work.mix, own)
            pair.material, work.material_count = work.material, work.material + 1
        work.material, start = pair.material, work.count
        while lanes:  # once, unless the shapes differ in form from lane to lane
            form_a, form_b, alike, before = a.only_form, b.only_form, lanes, work.count
            if form_a < 0 or form_b < 0:
                lane = first_lane(lanes)
                form_a, form_b = int(in_lane(a.form, lane)), int(in_lane(b.form, lane))
                alike &= bits((a.form == form_a) & (b.form == form_b))
            work.first, work.second = (pair.a, pair.b) if form_a <= form_b else (pair.b, pair.a)
            work.lanes, work.collider = alike, work.colliders[min(form_a, form_b) * FORMS + max(form_a, form_b)]
            if _lacks(work, work.collider):
                return NO_ROOM
            work.start = before
            run(work.find_points, own)
            if work.count > work.capacity:
                return NO_ROOM
            if start < before < work.count:
                if _lacks(work, work.merge_points):
                    return NO_ROOM
                work.first = start
                run(work.merge_points, own)
            lanes &= ~alike
    return work.count

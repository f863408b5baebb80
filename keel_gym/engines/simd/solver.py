"""The substep loop, for one block of worlds after another."""

from keel_gym.compiled.jit import Array, Record, routine
from keel_gym.compiled.jobs import job
from keel_gym.compiled.lanes import WIDTH, from_bits
from keel_gym.compiled.vectors import Vec
from keel_gym.engines.protocol import HINGE, SLIDER, SPRING
from keel_gym.engines.simd.bodies import accelerate, move, place_shape
from keel_gym.engines.simd.contacts import (
    finish_pair,
    relax_pair,
    solve_pair,
    update_pair,
    warm_start_pair,
    weigh_jointed_pair,
)
from keel_gym.engines.simd.joints import hang, solve_tree_drive, start_tree_drive, turn_hinge
from keel_gym.engines.simd.likeness import Builds, all_alike
from keel_gym.engines.simd.loops import prepare_loop, pull_spring, solve_loop
from keel_gym.engines.simd.pairs import find_pairs, merge_pairs
from keel_gym.engines.simd.response import member_at, refresh
from keel_gym.engines.simd.state import body_at, shape_at
from keel_gym.engines.simd.transfer import (
    load_build,
    load_drives,
    load_motion,
    load_warm_starts,
    prefetch_drives,
    prefetch_share,
    room_needed,
    store_block,
)
from keel_gym.engines.simd.trees import join_trees, start_root, wake_roots

# A lane stops sooner once a pass makes no difference.
SOLVE_PASSES, RELAX_PASSES = 16, 3
LOOP_PASSES = 6  # loops alone ask for no more: their errors are mended over the next substeps
_ALL_LANES = (1 << WIDTH) - 1

NEED_PAIRS, NEED_MEMORY, NEED_ROWS, ROWS_USED = range(4)


@routine
def _prepare_joints(work: Record, pairs: Array, known: int, trees: Array, links: Array, substep: float) -> None:
    for slot in trees:
        if member_at(work, slot).parent < 0:
            start_root(work, slot)
    for index in range(len(links)):
        if links[index].in_tree:
            hang(work, index, links[index], substep)
    join_trees(work, trees)
    for index in range(len(links)):
        link = links[index]
        if link.kind == SPRING:
            pull_spring(work, index, link, substep)
        elif not link.in_tree:
            prepare_loop(work, index, link, substep)
        elif link.kind == HINGE or link.kind == SLIDER:
            member_at(work, link.child).driven = start_tree_drive(work, index, link, substep)
    for place in range(known):
        if pairs[place].jointed:
            weigh_jointed_pair(work, pairs[place])


@routine
def _iterate(
    work: Record,
    pairs: Array,
    known: int,
    trees: Array,
    links: Array,
    lanes: int,
    passes: int,
    parity: int,
    substep: float,
) -> None:
    if not lanes:
        return
    for number in range(passes):
        live, unsettled = from_bits(lanes), 0
        for index in range(len(links)):
            link = links[index]
            if link.in_tree and member_at(work, link.child).driven:
                unsettled |= solve_tree_drive(work, index, link.child, live, substep)
            elif not link.in_tree and link.kind != SPRING:
                unsettled |= solve_loop(work, index, link, live, substep) * (number + 1 < LOOP_PASSES)
        for place in range(known):
            due = lanes & (pairs[place].solid if number else pairs[place].asking)
            if due:  # always taking the points in one order would make a stack creep that way
                unsettled |= solve_pair(work, pairs[place], from_bits(due), (parity + number) & 1)
        lanes &= unsettled
        if not lanes:
            break
    for slot in trees:
        refresh(work, slot)


@routine
def _substep(
    work: Record,
    pairs: Array,
    known: int,
    trees: Array,
    links: Array,
    moving: Array,
    gravity: Vec,
    parity: int,
    substep: float,
) -> None:
    in_contact = 0
    for place in range(known):
        update_pair(work, pairs[place], gravity, substep)
        pairs[place].asking = pairs[place].solid
        in_contact |= pairs[place].solid
    if len(links):
        _prepare_joints(work, pairs, known, trees, links, substep)
    for place in range(known):
        warm_start_pair(work, pairs[place])
    _iterate(work, pairs, known, trees, links, _ALL_LANES if len(links) else in_contact, SOLVE_PASSES, parity, substep)
    for index in range(len(links)):
        if links[index].kind == HINGE:
            turn_hinge(work, index, links[index], substep)
    for slot in range(len(moving)):
        if moving[slot]:
            move(body_at(work.bodies, slot), substep)
    if in_contact:
        unsettled = 0
        for place in range(known):
            pairs[place].asking = relax_pair(work, pairs[place], substep)
            unsettled |= pairs[place].asking
        _iterate(work, pairs, known, trees, links, unsettled, RELAX_PASSES, parity, substep)
        for place in range(known):
            finish_pair(work, pairs[place])


@job
def step_blocks(
    works: Array,
    pair_lists: Array,
    found_by_seat: Array,
    extents_by_seat: Array,
    by_slot: Array,
    trees: Array,
    links: Array,
    world_changes: Array,
    changes: Array,
    builds: Builds,
    model: Builds,
    verdicts: Array,
    motion: Array,
    owners: Array,
    gravities: Array,
    states: Array,
    impulses: Array,
    memory: Array,
    remembered: Array,
    done: Array,
    needs_by_seat: Array,
    rows_by_seat: Array,
    again: bool,
    substep: float,
    substeps: int,
    seat: int,
    start: int,
    stop: int,
) -> int:
    """Step some blocks, or with `again` those of them that are not `done`. Returns whether any lacked room.

    Such a block is left exactly as it was, with what it lacked noted in the seat's needs, for another try.
    """
    work, found, extents = works[seat], found_by_seat[seat], extents_by_seat[seat]
    order, moving = by_slot[seat, 0], by_slot[seat, 1]
    lists, room = (pair_lists[seat, 0], pair_lists[seat, 1]), found.shape[1]
    needs, rows, cramped = needs_by_seat[seat], rows_by_seat[seat], 0
    (kinds, bodies, shapes, joints), alike = builds, False
    for block in range(start, stop):
        if again and done[block]:
            continue
        first = block * WIDTH
        count, known, current = min(WIDTH, len(kinds) - first), 0, 0
        held_model, alike = alike, all_alike(builds, model, verdicts, world_changes, changes, first, count)
        if not (held_model and alike):
            load_build(work, first, count, builds, moving, substep)
            wake_roots(work, trees, moving)
        gravity = load_motion(work, first, count, motion, gravities, moving)
        if len(links):
            load_drives(work, first, count, joints, states, impulses, world_changes)
        for number in range(substeps):
            prefetch_share(motion, first + WIDTH, number, substeps)
            for slot in range(len(owners)):
                if moving[slot]:
                    accelerate(body_at(work.bodies, slot), gravity, not member_at(work, slot).in_tree, substep)
            if not alike:
                prefetch_share(shapes, first + WIDTH, number, substeps)
            for slot in range(len(owners)):
                if number == 0 or moving[owners[slot]]:
                    place_shape(shape_at(work.shapes, slot), body_at(work.bodies, owners[slot]), number == 0, substep)
            near = find_pairs(work, owners, links, extents, order, moving, number == 0, found)
            if near > room:
                known = -1
            elif near or known:
                known = merge_pairs(work, owners, moving, found, near, lists[current], known, lists[1 - current])
                current = 1 - current
            if known < 0:
                needs[NEED_PAIRS] = max(needs[NEED_PAIRS], near, room + 1)
                break
            if number == 0 and known:
                load_warm_starts(work, first, count, lists[current], known, memory, remembered, changes, world_changes)
            if alike:
                prefetch_drives(joints, first + WIDTH, number, substeps)
            else:
                prefetch_share(bodies, first + WIDTH, number, substeps)
                prefetch_share(joints, first + WIDTH, number, substeps)
            prefetch_share(impulses, first + WIDTH, number, substeps)
            if known:
                prefetch_share(memory, first + WIDTH, number, substeps)
            _substep(work, lists[current], known, trees, links, moving, gravity, number & 1, substep)
        fits, row = False, needs[ROWS_USED]
        if known >= 0:
            held, contacts = room_needed(work, count, lists[current], known)
            needs[NEED_MEMORY] = max(needs[NEED_MEMORY], held)
            needs[NEED_ROWS] += contacts
            fits = held <= memory.shape[1] and row + contacts <= len(rows)
            if fits:
                store_block(
                    work, first, count, lists[current], known, kinds, motion, impulses, memory, remembered, rows, row
                )
                needs[ROWS_USED] += contacts
        done[block] = fits
        cramped |= not fits
    return cramped

"""The substep loop, for one block of worlds after another."""

from keel_gym.compiled.jit import Array, Record, inline, kernel, routine
from keel_gym.compiled.vectors import Vec
from keel_gym.engines.protocol import HINGE
from keel_gym.engines.simd.bodies import accelerate, move, place_shape
from keel_gym.engines.simd.contacts import finish_pair, relax_pair, solve_pair, update_pair, warm_start_pair
from keel_gym.engines.simd.joints import prepare_joint, solve_joint, turn_hinge
from keel_gym.engines.simd.lanes import WIDTH, from_bits
from keel_gym.engines.simd.pairs import find_pairs, merge_pairs
from keel_gym.engines.simd.state import body_at, shape_at
from keel_gym.engines.simd.transfer import (
    load_block,
    load_joints,
    load_warm_starts,
    prefetch_share,
    room_needed,
    store_block,
)

# A lane stops sooner once a pass makes no difference.
SOLVE_PASSES, RELAX_PASSES = 16, 3
JOINT_PASSES = 6  # joints alone ask for no more: their errors are mended over the next substeps
_ALL_LANES = (1 << WIDTH) - 1

NEED_PAIRS, NEED_MEMORY, NEED_ROWS = range(3)


@inline
def _parent(link: Record, slots: int) -> int:
    return link.parent if link.parent >= 0 else slots


@routine
def _iterate(
    work: Record,
    pairs: Array,
    known: int,
    links: Array,
    slots: int,
    lanes: int,
    passes: int,
    parity: int,
    substep: float,
) -> None:
    for number in range(passes):
        if not lanes:
            return
        live, unsettled = from_bits(lanes), 0
        for index in range(len(links)):
            link = links[index]
            unsettled |= solve_joint(work, index, link.kind, _parent(link, slots), link.child, live, substep)
        unsettled = unsettled if number + 1 < JOINT_PASSES else 0
        for place in range(known):
            if pairs[place].solid & lanes:  # always taking the points in one order would make a stack creep that way
                unsettled |= solve_pair(work, pairs[place], live, (parity + number) & 1)
        lanes &= unsettled


@routine
def _substep(
    work: Record, pairs: Array, known: int, links: Array, moving: Array, gravity: Vec, parity: int, substep: float
) -> None:
    slots, in_contact = len(moving), 0
    for place in range(known):
        update_pair(work, pairs[place], gravity, substep)
        in_contact |= pairs[place].solid
    for index in range(len(links)):
        prepare_joint(work, index, links[index].kind, _parent(links[index], slots), links[index].child, substep)
    for place in range(known):
        warm_start_pair(work, pairs[place])
    _iterate(work, pairs, known, links, slots, _ALL_LANES if len(links) else in_contact, SOLVE_PASSES, parity, substep)
    for index in range(len(links)):
        if links[index].kind == HINGE:
            turn_hinge(work, index, _parent(links[index], slots), links[index].child, substep)
    for slot in range(slots):
        if moving[slot]:
            move(body_at(work.bodies, slot), substep)
    if in_contact:
        unsettled = 0
        for place in range(known):
            unsettled |= relax_pair(work, pairs[place], substep)
        _iterate(work, pairs, known, links, slots, unsettled, RELAX_PASSES, parity, substep)
        for place in range(known):
            finish_pair(work, pairs[place])


@kernel
def step_blocks(
    works: Array,
    pair_lists: Array,
    found: Array,
    extents: Array,
    by_slot: Array,
    world_changes: Array,
    changes: Array,
    kinds: Array,
    motion: Array,
    bodies: Array,
    shapes: Array,
    joints: Array,
    links: Array,
    owners: Array,
    gravities: Array,
    impulses: Array,
    memory: Array,
    remembered: Array,
    done: Array,
    needs: Array,
    rows: Array,
    start: int,
    stop: int,
    substep: float,
    substeps: int,
) -> int:
    """Step the blocks that are not `done`, and count the contact rows.

    A block that lacks room is left exactly as it was, with what it lacked noted in `needs`, for another try.
    """
    work, order, moving, row = works[0], by_slot[0], by_slot[1], 0
    lists, sorting = (pair_lists[0], pair_lists[1]), found[2]
    for block in range(start, stop):
        if done[block]:
            continue
        first = block * WIDTH
        count, known, current = min(WIDTH, len(kinds) - first), 0, 0
        gravity = load_block(work, first, count, kinds, motion, bodies, shapes, gravities, moving, substep)
        if len(links):
            load_joints(work, first, count, joints, impulses, world_changes)
        for number in range(substeps):
            prefetch_share(motion, first + WIDTH, number, substeps)
            for slot in range(len(owners)):
                if moving[slot]:
                    accelerate(body_at(work.bodies, slot), gravity, substep)
            prefetch_share(shapes, first + WIDTH, number, substeps)
            for slot in range(len(owners)):
                if number == 0 or moving[owners[slot]]:
                    place_shape(shape_at(work.shapes, slot), body_at(work.bodies, owners[slot]), substep)
            near = find_pairs(work, owners, links, extents, order, moving, number == 0, found)
            if near > len(sorting):
                known = -1
            elif near or known:
                known = merge_pairs(work, owners, found, near, sorting, lists[current], known, lists[1 - current])
                current = 1 - current
            if known < 0:
                needs[NEED_PAIRS] = max(needs[NEED_PAIRS], near, len(sorting) + 1)
                break
            if number == 0 and known:
                load_warm_starts(work, first, count, lists[current], known, memory, remembered, changes, world_changes)
            prefetch_share(bodies, first + WIDTH, number, substeps)
            prefetch_share(joints, first + WIDTH, number, substeps)
            if known:
                prefetch_share(memory, first + WIDTH, number, substeps)
            _substep(work, lists[current], known, links, moving, gravity, number & 1, substep)
        if known < 0:
            continue
        held, contacts = room_needed(work, count, lists[current], known)
        needs[NEED_MEMORY] = max(needs[NEED_MEMORY], held)
        needs[NEED_ROWS] += contacts
        if held <= memory.shape[1] and row + contacts <= len(rows):
            store_block(
                work, first, count, lists[current], known, kinds, motion, impulses, memory, remembered, rows, row
            )
            row += contacts
            done[block] = True
    return row

"""Stepping one block after another, each world in as many substeps as it needs.

Under the rigid law, and unless their count is fixed, a world's substeps are halved until no mechanism turns by more
than a fortieth of a radian in one, or a tenth while constraints act on all of it. A world that is found to turn faster
is stepped again. Its peak rate fades slowly, since each change of substep shifts its energy a little.
"""

import math

from keel_gym.compiled.jit import Array, Record, inline
from keel_gym.compiled.jobs import job
from keel_gym.compiled.lanes import WIDTH, bits, from_bits, gather_one, most, splat, where
from keel_gym.compiled.structs import address, row_address, run
from keel_gym.engines.simd.mechanism import PEAK_RATE, ROTATION
from keel_gym.engines.simd.records import NO_OUTPUT_ROOM, NO_ROOM, work_at

NEEDS_ROOM, NEEDS_OUTPUT_ROOM = 1, 2
_TOO_FAST = 1.6 * ROTATION
_MOST_HALVINGS = 8
_FADING_TIME = 2.0  # seconds


@inline
def _run_substeps(work: Record, may_give_up: bool) -> int:
    """Leaves in `work.lanes` those that were not too fast."""
    run(work.stages.load, address(work))
    work.rate, work.touch_count = splat(0.0), 0
    for number in range(work.substeps):
        work.number = number
        if run(work.stages.substep, address(work)) == NO_ROOM:
            return NO_ROOM
        for index in range(work.tree_links if number == 0 else 0):
            work.bodies[work.links[index].child].jolted = 0
        if may_give_up:
            too_fast = work.lanes & bits(work.rate * work.substep**2 > _TOO_FAST**2)
            if too_fast:
                work.peak_rate = where(from_bits(too_fast), math.sqrt(work.rate), work.peak_rate)
                work.lanes &= ~too_fast
                if not work.lanes:
                    return 0
    if work.adaptive:
        faded = work.history[PEAK_RATE] * (1.0 / (1.0 + work.substep * work.substeps / _FADING_TIME))
        work.history[PEAK_RATE] = most(math.sqrt(work.rate), faded)
    return run(work.stages.store, address(work))


@inline
def _step_block(work: Record, block: int, dt: float, substeps: int) -> int:
    history, halvings = work.sources.history, _MOST_HALVINGS if work.adaptive else 0
    work.peak_rate = gather_one(row_address(history, work.first, PEAK_RATE), history.stride, work.count)
    for halving in range(halvings + 1):
        work.substeps = substeps << halving
        work.substep, work.lanes = dt / work.substeps, work.pending[block]
        if halving < halvings:
            work.lanes &= ~bits(work.peak_rate * work.substep > ROTATION)
        if work.lanes:
            result = _run_substeps(work, halving < halvings)
            if result < 0:
                return NEEDS_OUTPUT_ROOM if result == NO_OUTPUT_ROOM else NEEDS_ROOM
            work.pending[block] &= ~work.lanes
            if not work.pending[block]:
                break
    return 0


@job
def step_blocks(
    places: Array, dt: float, substeps: int, adaptive: bool, again: bool, thread: int, start: int, stop: int
) -> int:
    """Step some blocks, or with `again` their worlds that lacked room. Such a world is left exactly as it was."""
    work, needs = work_at(places[thread]), 0
    work.adaptive = adaptive
    work.options.least_time = 2.0 * dt / substeps * work.options.safe_time_constant
    for block in range(start, stop):
        work.first = block * WIDTH
        work.count = min(WIDTH, work.worlds - work.first)
        if not again:
            work.pending[block] = (1 << work.count) - 1
        if work.pending[block] and not needs:
            needs = _step_block(work, block, dt, substeps)
    return needs

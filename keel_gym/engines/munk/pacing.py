"""How finely a world that is too fast for its substep must divide it.

The library moves bodies before it looks for contacts, so the next move is known. A pair can pass through each other
only if it closes by more than their half thicknesses, and is held to half of that. Jointed bodies are
held to a small turn.
"""

import math

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.memory import record_at
from keel_gym.engines.munk import library as cp
from keel_gym.engines.munk.work import Work, held_body_at, held_joint_at, kind_at
from keel_gym.engines.protocol import DYNAMIC, KINEMATIC, STATIC

_WIDEST_SWING = 0.15  # radians in a substep, for a body that a joint holds off its centre
_WIDEST_SWAY, _MOST_FOR_SWAY = 0.4, 32.0  # radians of phase in a substep, for a taut link; `overstrain` does the rest
_DEEPEST = 3.0  # a thicker wall counts as this many times the mover, which then sinks no deeper than its own width


@inline
def _may_reach(body: Record, distance: float, other: Record, static: bool) -> bool:
    handle = record_at(other.handle, cp.BODY)
    if not static:
        distance += other.reach + other.travel
        return abs(handle.p[0] - body.p[0]) <= distance and abs(handle.p[1] - body.p[1]) <= distance
    shape = handle.shapes
    while shape:
        box = record_at(shape, cp.SHAPE).bb
        if box[0] - distance <= body.p[0] <= box[2] + distance and box[1] - distance <= body.p[1] <= box[3] + distance:
            return True
        shape = record_at(shape, cp.SHAPE).next
    return False


@routine
def _pieces_for_contacts(work: Work, slot: int, time: float) -> float:
    mover, pieces = held_body_at(work, slot), 1.0
    body = record_at(mover.handle, cp.BODY)
    for other_slot in range(work.slots):
        other, kind = held_body_at(work, other_slot), kind_at(work, other_slot)
        if other_slot == slot or not (other.handle and mover.category & other.mask and other.category & mover.mask):
            continue
        if DYNAMIC in (kind, kind_at(work, slot)) and _may_reach(
            body, mover.reach + mover.travel, other, kind == STATIC
        ):
            theirs = record_at(other.handle, cp.BODY)
            closing = math.hypot(body.v[0] - theirs.v[0], body.v[1] - theirs.v[1])
            closing += abs(body.w) * mover.lever + abs(theirs.w) * other.lever
            depth = other.thinness if kind == DYNAMIC else min(other.thinness, _DEEPEST * mover.thinness)
            pieces = max(pieces, 2.0 * closing * time / (mover.thinness + depth))
    return pieces


@routine
def pieces_needed(work: Work, time: float) -> float:
    """Into how many pieces to cut the next `time` seconds; 1 or more, and not rounded."""
    pieces, fast = 1.0, False
    for slot in range(work.slots):
        if kind_at(work, slot) == DYNAMIC or kind_at(work, slot) == KINEMATIC:
            held = held_body_at(work, slot)
            body = record_at(held.handle, cp.BODY)
            held.travel = time * (math.sqrt(body.v[0] ** 2 + body.v[1] ** 2) + abs(body.w) * held.lever)
            fast |= 2.0 * held.travel > held.thinness
            if held.arms:
                frequency = math.sqrt(held.geometric_stiffness / held.turning_inertia)
                pieces = max(
                    pieces, abs(body.w) * time / _WIDEST_SWING, min(frequency * time / _WIDEST_SWAY, _MOST_FOR_SWAY)
                )
    for index in range(work.joint_count):
        if held_joint_at(work, index).arriving:
            pieces = max(pieces, 0.999 * time / record_at(work.spaces[work.world], cp.SPACE).last_step)
    for slot in range(work.slots if fast else 0):
        held = held_body_at(work, slot)
        if (kind_at(work, slot) == DYNAMIC or kind_at(work, slot) == KINEMATIC) and 2.0 * held.travel > held.thinness:
            pieces = max(pieces, _pieces_for_contacts(work, slot, time))
    return pieces

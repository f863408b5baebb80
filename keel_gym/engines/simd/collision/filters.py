"""Which pairs of shapes may touch.

Two of Keel's shapes do if each one's category is in the other's mask, and no joint but a spring joins their bodies.
Two from a file follow MuJoCo: one such match is enough, bodies that no DoF parts count as one, such a body does not
touch its parent unless that is the world, and excludes and explicit pairs overrule all that.
"""

import numpy as np

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import bits, share_a_bit
from keel_gym.engines.filters import bodies_apart
from keel_gym.engines.protocol import FIXED, THE_WORLD, Tables
from keel_gym.engines.simd.collision.workspace import SLOT, pair_key


def describe_slots(tables: Tables, moving: np.ndarray) -> np.ndarray:
    """A `SLOT` for each."""
    owners = tables.owners
    weld = np.append(np.where(moving, np.arange(len(owners)), THE_WORLD), THE_WORLD)  # the last stands for the world
    parent = np.full(len(weld), THE_WORLD)
    for joint in tables.joint_topology[tables.joint_topology["in_tree"] != 0]:
        child = joint["child"]
        if joint["kind"] == FIXED:
            weld[child], parent[child] = weld[joint["parent"]], parent[joint["parent"]]
        else:
            weld[child], parent[child] = child, weld[joint["parent"]]
    slots = np.zeros(len(owners), SLOT)
    slots["body"], slots["moving"] = owners, moving[owners]
    slots["weld"], slots["weld_parent"] = weld[owners], parent[owners]
    if tables.soft is not None:
        slots["paired"][tables.soft.pair_slots.ravel()] = 1
    return slots


def keys_of(pairs: np.ndarray) -> np.ndarray:
    return np.array([pair_key(a, b) for a, b in pairs.tolist()], np.int64)


def joined_bodies(tables: Tables) -> np.ndarray:
    """The pairs of bodies that their joint keeps from touching."""
    joints = tables.joint_topology
    pairs = np.stack([joints["parent"], joints["child"]], axis=1)
    return pairs[~bodies_apart(joints, *pairs.T) & (joints["parent"] != THE_WORLD)]


@routine
def _find(keys: Record, key: int) -> int:
    """Binary search. Returns the index, or -1."""
    low, high = 0, keys.count
    while low < high:
        middle = (low + high) >> 1
        if keys.start[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < keys.count and keys.start[low] == key else -1


@inline
def _free_lanes(work: Record, weld: int) -> int:
    return 0 if weld == THE_WORLD else bits(work.poses[weld].dynamic > 0.0)


@routine
def _allowed_lanes(work: Record, a: int, b: int) -> int:
    one, other, slot_a, slot_b = work.shapes[a], work.shapes[b], work.slots[a], work.slots[b]
    forth, back = bits(share_a_bit(one.category, other.mask)), bits(share_a_bit(other.category, one.mask))
    if not forth | back:
        return 0
    lanes, filed, bodies = forth & back, 0, pair_key(slot_a.body, slot_b.body)
    if work.soft:
        filed_a, filed_b = bits(work.soft_shapes[a].from_file > 0.0), bits(work.soft_shapes[b].from_file > 0.0)
        willing_a, willing_b = bits(share_a_bit(one.mask, one.mask)), bits(share_a_bit(other.mask, other.mask))
        lanes |= (forth | back) & (filed_a | filed_b) & (filed_a | willing_a) & (filed_b | willing_b)
        filed = filed_a & filed_b
        related = slot_a.weld_parent == slot_b.weld != THE_WORLD or slot_b.weld_parent == slot_a.weld != THE_WORLD
        if slot_a.weld == slot_b.weld or (related and not work.parents_collide):
            lanes &= ~filed
        lanes &= ~filed | _free_lanes(work, slot_a.weld) | _free_lanes(work, slot_b.weld)
        if lanes and _find(work.excluded, bodies) >= 0:
            return 0
    return lanes & filed if lanes & ~filed and _find(work.joined, bodies) >= 0 else lanes


@routine
def consider_pair(work: Record, a: int, b: int) -> None:
    """List slots a < b as a candidate if they may touch. The count goes on past the room."""
    slot_a, slot_b = work.slots[a], work.slots[b]
    if slot_a.body == slot_b.body:
        return
    explicit = _find(work.explicit, pair_key(a, b)) if slot_a.paired and slot_b.paired else -1
    lanes = work.shapes[a].present & work.shapes[b].present
    if explicit < 0:
        lanes &= _allowed_lanes(work, a, b)
    if lanes:
        if work.candidate_count < work.candidate_room:
            pair = work.candidates[work.candidate_count]
            pair.a, pair.b, pair.lanes, pair.explicit, pair.material = a, b, lanes, explicit, -1
        work.candidate_count += 1

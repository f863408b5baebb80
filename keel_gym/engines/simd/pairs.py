"""Finding the pairs of shapes that are near in any lane, by sweeping along X."""

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.lanes import bits, halves_overlap, lowest, nothing, splat
from keel_gym.engines.protocol import SPRING
from keel_gym.engines.simd.response import sort_bodies
from keel_gym.engines.simd.state import POINTS, body_at, pair_at, point_at, shape_at


@inline
def _next_gap(gap: int) -> int:
    return 1 if gap == 2 else gap * 5 // 11


@routine
def _sort(order: Array, keys: Array) -> None:
    """Shell sort, which is quick on the nearly sorted order that the last substep left."""
    gap = len(order) // 2
    while gap > 0:
        for index in range(gap, len(order)):
            item, place = order[index], index
            while place >= gap and keys[order[place - gap]] > keys[item]:
                order[place] = order[place - gap]
                place -= gap
            order[place] = item
        gap = _next_gap(gap)


@inline
def _joined(links: Array, first: int, second: int) -> bool:
    for index in range(len(links)):
        link = links[index]
        if link.kind != SPRING and link.parent + link.child == first + second and link.child in (first, second):
            return True
    return False


@routine
def find_pairs(
    work: Record, owners: Array, links: Array, extents: Array, order: Array, moving: Array, first: bool, found: Array
) -> int:
    """Fill `found` with keys and lanes, and count them; the count may exceed its room."""
    slots, count = len(owners), 0
    for slot in range(slots):
        if first or moving[owners[slot]]:
            shape = shape_at(work.shapes, slot)
            low, high = lowest(shape.low[0]), -lowest(-shape.high[0])
            extents[0, slot], extents[1, slot] = (low, high) if low <= high else (1e300, -1e300)
    _sort(order, extents[0])
    for rank in range(slots):
        one = order[rank]
        a = shape_at(work.shapes, one)
        for later in range(rank + 1, slots):
            other = order[later]
            if extents[0, other] > extents[1, one]:
                break
            if owners[one] == owners[other] or not (moving[owners[one]] or moving[owners[other]]):
                continue
            b = shape_at(work.shapes, other)
            near = (a.low[2] <= b.high[2]) & (b.low[2] <= a.high[2]) & (a.low[1] <= b.high[1]) & (b.low[1] <= a.high[1])
            if not bits(near):
                continue
            near &= (a.low[0] <= b.high[0]) & (b.low[0] <= a.high[0])
            near &= halves_overlap(a.filter_word, b.filter_word) & halves_overlap(b.filter_word, a.filter_word)
            near &= body_at(work.bodies, owners[one]).dynamic + body_at(work.bodies, owners[other]).dynamic > 0.0
            if bits(near) and not _joined(links, owners[one], owners[other]):
                if count < found.shape[1]:
                    found[0, count], found[1, count] = min(one, other) << 32 | max(one, other), bits(near)
                count += 1
    return count


@routine
def merge_pairs(
    work: Record, owners: Array, moving: Array, found: Array, count: int, old: Array, known: int, new: Array
) -> int:
    """Write the known pairs and the found ones to `new`, sorted by key, so that no lane's order depends on another's.

    Returns how many there are, or -1 if there is no room.
    """
    order = found[2]
    for index in range(count):
        order[index] = index
    _sort(order[:count], found[0])
    kept = taken = total = 0
    while kept < known or taken < count:
        key = found[0, order[taken]] if taken < count else 1 << 62
        if kept < known and old[kept].key <= key:
            new[total] = old[kept]
            new[total].near = 0
            kept += 1
        elif known + total - kept == len(new):
            return -1
        else:
            _start_pair(work, new[total], key, known + total - kept, owners, moving)
        if new[total].key == key:
            new[total].near = found[1, order[taken]]
            taken += 1
        total += 1
    return total


@inline
def _start_pair(work: Record, info: Record, key: int, index: int, owners: Array, moving: Array) -> None:
    info.key, info.a, info.b, info.index = key, key >> 32, key & 0xFFFFFFFF, index
    info.body_a, info.body_b = owners[info.a], owners[info.b]
    sort_bodies(work, info, moving)
    info.solid = info.points = info.touched = info.touching = 0
    pair = pair_at(work.pairs, index)
    pair.impulse, pair.hardest, pair.travel, pair.normal = splat(0.0), splat(-1.0), splat(1e30), nothing()
    for number in range(POINTS):
        point = point_at(work.points, index * POINTS + number)
        point.push = point.mass = point.rub_mass = splat(0.0)
        point.rub = point.drag = point.arm_a = point.arm_b = nothing()
        point.gap = splat(1e30)

"""The broad phase of a crowded world: a hashed uniform grid, whose cost is linear in the number of shapes.

It only proposes pairs. Whether a pair is near in a lane is decided later from that lane's own bounds, so it does not
matter to the results whether lanes were searched together or one by one.
"""

import math

import numpy as np

from keel_gym.compiled.jit import Record, inline, routine
from keel_gym.compiled.lanes import WIDTH, from_bits, lowest, most, where
from keel_gym.compiled.structs import Memory, Stage, Struct
from keel_gym.compiled.vectors import sub, vec
from keel_gym.engines.protocol import record
from keel_gym.engines.simd.collision.filters import consider_pair
from keel_gym.engines.simd.collision.workspace import FAR, work_at

_MOST_CELLS = 27  # a shape that spans more is tested against all the others
_CELL_SIZE = 1.5  # in typical shapes
_END = -1

BOUNDS = record(low=3, high=3, cell=(np.int64, 3))
LINK = Struct(item=int, following=int)
GRID = Struct(
    bounds=[BOUNDS], buckets=[int], bucket_count=int, entries=[LINK],
    lower=[int], higher=[int], found=[LINK], found_count=int, found_room=int,
)  # fmt: skip
"""Each bucket heads a list of `entries`. Each slot heads lists in `found` of the lower and higher slots near it."""

grid_at = GRID.at


def new_grid(slots: int, pair_room: int) -> Memory:
    buckets = 1 << (4 * slots).bit_length()
    return Memory(
        GRID, bounds=slots, buckets=buckets, bucket_count=buckets, entries=_MOST_CELLS * slots, lower=slots,
        higher=slots, found=WIDTH * pair_room, found_room=WIDTH * pair_room,
    )  # fmt: skip


@inline
def _note_pair(grid: Record, one: int, other: int) -> None:
    index, b = grid.found_count, max(one, other)
    if index < grid.found_room:
        grid.found[index].item, grid.found[index].following, grid.lower[b] = min(one, other), grid.lower[b], index
    grid.found_count += 1


@inline
def _overlap(a: Record, b: Record) -> bool:
    along_x = (a.low[0] <= b.high[0]) & (b.low[0] <= a.high[0])
    along_y = (a.low[1] <= b.high[1]) & (b.low[1] <= a.high[1])
    return along_x & along_y & (a.low[2] <= b.high[2]) & (b.low[2] <= a.high[2])


@routine
def _bound(work: Record, grid: Record, lanes: int) -> None:
    """Bound each shape over some lanes."""
    for index in range(work.active_count):
        shape, bounds = work.shapes[work.active[index]], grid.bounds[work.active[index]]
        mask = from_bits(lanes & shape.present)
        for axis in range(3):
            bounds.low[axis] = lowest(where(mask, shape.low[axis], FAR))
            bounds.high[axis] = -lowest(where(mask, -shape.high[axis], FAR))


@inline
def _typical_widths(work: Record, grid: Record, lanes: int) -> tuple[float, float]:
    """Geometric means over what moves: of a shape's width in one lane, and of its present bounds'."""
    alone = together = 0.0
    count = 0
    for index in range(work.mover_count):
        shape, bounds = work.shapes[work.movers_first[index]], grid.bounds[work.movers_first[index]]
        x, y, z = sub(shape.high, shape.low)
        own = lowest(where(from_bits(lanes & shape.present), most(most(x, y), z), FAR))
        joint = max(sub(vec(bounds.high), vec(bounds.low)))
        if 0.0 < own <= joint < FAR:
            alone, together, count = alone + math.log(own), together + math.log(joint), count + 1
    return math.exp(alone / max(count, 1)), math.exp(together / max(count, 1))


@routine
def _search(work: Record, grid: Record, width: float) -> None:
    """Moving shapes enter the cells that they span, and every shape meets those that entered before it."""
    per_cell, entries = 1.0 / (_CELL_SIZE * width), 0
    for bucket in range(grid.bucket_count):
        grid.buckets[bucket] = _END
    for index in range(work.active_count):
        slot = work.movers_first[index]
        own = grid.bounds[slot]
        if not _overlap(own, own):  # absent, or not a number
            continue
        x, y, z = _cell(own.low, per_cell)
        last_x, last_y, last_z = _cell(own.high, per_cell)
        if (last_x - x + 1.0) * (last_y - y + 1.0) * (last_z - z + 1.0) > _MOST_CELLS:
            for other in range(work.active_count if index < work.mover_count else work.mover_count):
                if other != index and _overlap(own, grid.bounds[work.movers_first[other]]):
                    _note_pair(grid, slot, work.movers_first[other])
            continue
        own.cell[0], own.cell[1], own.cell[2] = x, y, z
        for i in range(x, last_x + 1):
            for j in range(y, last_y + 1):
                for k in range(z, last_z + 1):
                    bucket = (i * 73856093 + j * 19349663 + k * 83492791) & (grid.bucket_count - 1)
                    link = grid.buckets[bucket]
                    while link != _END:
                        other, link = grid.entries[link].item, grid.entries[link].following
                        met = grid.bounds[other]
                        # Of the cells that two shapes share, only the first reports them.
                        first = (max(x, met.cell[0]) == i) & (max(y, met.cell[1]) == j) & (max(z, met.cell[2]) == k)
                        if first & _overlap(own, met) & (other != slot):
                            _note_pair(grid, slot, other)
                    if index < work.mover_count:
                        grid.entries[entries].item, grid.entries[entries].following = slot, grid.buckets[bucket]
                        grid.buckets[bucket] = entries
                        entries += 1


@inline
def _cell(corner: np.ndarray, per_cell: float) -> tuple[int, int, int]:
    return _index(corner[0] * per_cell), _index(corner[1] * per_cell), _index(corner[2] * per_cell)


@inline
def _index(place: float) -> int:
    return math.floor(min(max(place, -1e9), 1e9) + 0.5)


@Stage
def search_grid(place: int) -> int:
    """List the candidates whose bounds overlap in some lane."""
    work = work_at(place)
    grid, lanes = grid_at(work.grid), work.shared[0].lanes
    grid.found_count = work.candidate_count = work.material_count = 0
    for index in range(work.active_count):
        grid.lower[work.active[index]] = grid.higher[work.active[index]] = _END
    _bound(work, grid, lanes)
    alone, together = _typical_widths(work, grid, lanes)
    if together <= 2.2 * alone:  # the worlds are much alike
        _search(work, grid, together)
    else:
        for lane in range(WIDTH):
            if lanes >> lane & 1:
                _bound(work, grid, 1 << lane)
                _search(work, grid, alone)
    if grid.found_count > grid.found_room:
        return -1
    for index in range(work.active_count - 1, -1, -1):  # a radix sort: move each link to its lower slot's list
        b = work.active[index]
        link = grid.lower[b]
        while link != _END:
            found, moved = grid.found[link], link
            a, link = found.item, found.following
            if grid.higher[a] == _END or grid.found[grid.higher[a]].item != b:
                found.item, found.following, grid.higher[a] = b, grid.higher[a], moved
    for index in range(work.active_count):
        a = work.active[index]
        link = grid.higher[a]
        while link != _END:
            consider_pair(work, a, grid.found[link].item)
            link = grid.found[link].following
    return 0

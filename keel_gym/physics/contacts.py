"""The contact table: one entry for each pair of shapes that touched, folded from an engine's rows."""

from typing import Any, NamedTuple

import numpy as np

from keel_gym.compiled.jit import Array, Record, inline
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import record_at
from keel_gym.compiled.threads import Threads
from keel_gym.compiled.vectors import ZERO, add, add_scaled, cross, put, scale, vec
from keel_gym.engines.protocol import ABSENT, DYNAMIC, NEW, Tables, record

# A step is one tick, or all the ticks of an env's step.
TOUCHED, TOUCHING, WAS_TOUCHING, THIS_TICK = 1, 2, 4, 8

ENTRY = record(
    a=np.int64, b=np.int64, slot_a=np.int32, slot_b=np.int32, shape_a=np.int32, shape_b=np.int32, flags=np.int32,
    last_points=np.int32, point=3, normal=3, impulse=1, tick_impulse=1, hardest=1, total_impulse=3,
    last_force=3, last_torque=3,
)  # fmt: skip
"""Two shapes, and the entities a < b that report for them, with their slots. Impulses are summed over the step; the
point and the normal, from a to b, are those of the hardest contact. The last three fields are what b received: over the
step, and in its last substep, with the torque taken about the world's origin. `last_points` counts the points that
touched in that substep."""

_SPAN = record(first=np.int32, count=np.int32)
_SPAN_SIZE, _ENTRY_SIZE = _SPAN.itemsize, ENTRY.itemsize
ASK_TOUCHED, ASK_TOUCHING, ASK_BEGAN, ASK_ENDED, ASK_IMPULSE, ASK_FORCE = range(6)
_NO_ENTRIES, _NO_BUCKETS = -2, -3


class _Page(NamedTuple):
    entries: Array  # each world's lie side by side
    spans: Array  # by world: its first entry, and their count


class _Scene(NamedTuple):
    entities: Array
    owners: Array
    shapes: Array
    kinds: Array
    changes: Array


@inline
def _carry(old: _Page, new: _Page, scene: _Scene, world: int, used: int, new_step: bool) -> int:
    """Take a world's entries into the next tick, or into the next step if they still touch. Returns their end."""
    for index in range(old.spans[world, 0], old.spans[world, 0] + old.spans[world, 1]):
        before, reborn = old.entries[index], False
        for slot in (before.slot_a, before.slot_b):
            reborn |= scene.changes[world, slot] & NEW != 0 and scene.kinds[world, slot] != ABSENT
        if new_step and (reborn or not before.flags & TOUCHING):
            continue
        if used == len(new.entries):
            return _NO_ENTRIES
        new.entries[used] = before
        _start_tick(new.entries[used], WAS_TOUCHING if new_step else before.flags & (TOUCHED | WAS_TOUCHING), new_step)
        used += 1
    return used


@inline
def _start_tick(entry: Record, flags: int, new_step: bool) -> None:
    entry.flags, entry.last_points, entry.tick_impulse = flags, 0, 0.0
    put(entry.last_force, ZERO)
    put(entry.last_torque, ZERO)
    if new_step:
        entry.impulse, entry.hardest = 0.0, -1.0
        put(entry.total_impulse, ZERO)


@inline
def _find(entries: Array, first: int, buckets: Array, shapes: tuple[int, int], reporters: tuple[int, int]) -> int:
    """The bucket that holds a pair's index, or the free one where it belongs. Those before `first` are free."""
    mask = len(buckets) - 1
    bucket = ((shapes[0] * 0x9E3779B1 + shapes[1]) * 0x85EBCA6B >> 15) & mask
    while buckets[bucket] >= first:
        entry = entries[buckets[bucket]]
        if (entry.a, entry.b) == reporters and entry.shape_a == shapes[0] and entry.shape_b == shapes[1]:
            break
        bucket = (bucket + 1) & mask
    return bucket


@inline
def _reporter(scene: _Scene, world: int, slot: int) -> int:
    """A solid part's contacts are its body's; a sensor speaks for itself."""
    return slot if scene.owners[slot] == slot or scene.shapes[world, slot].sensor else scene.owners[slot]


@inline
def _add_row(entry: Record, row: Record, sign: float) -> None:
    entry.flags |= TOUCHED | THIS_TICK | (TOUCHING if row.last else 0)
    entry.impulse += row.impulse
    entry.tick_impulse += row.impulse
    put(entry.total_impulse, add_scaled(vec(entry.total_impulse), vec(row.total_impulse), sign))
    if row.last:
        entry.last_points += row.last
        torque = add(vec(row.last_torque), cross(vec(row.point), vec(row.last_force)))
        put(entry.last_force, add_scaled(vec(entry.last_force), vec(row.last_force), sign))
        put(entry.last_torque, add_scaled(vec(entry.last_torque), torque, sign))
    if row.impulse > entry.hardest:
        entry.hardest = row.impulse
        put(entry.point, vec(row.point))
        put(entry.normal, scale(vec(row.normal), sign))


@job
def _fold(
    old: _Page,
    new: _Page,
    scene: _Scene,
    buckets: Array,
    rows: Array,
    new_step: bool,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Fill a page from the last one and a tick's rows, on one thread. Returns the entries used, or what ran out."""
    entries, spans, world, first, used = new.entries, new.spans, -1, 0, 0
    for bucket in range(len(buckets)):
        buckets[bucket] = -1
    for each in range(start, stop):
        spans[each, 0], spans[each, 1] = -1, 0
    for row in rows:
        if row.world != world:
            world, first = row.world, used
            used = _carry(old, new, scene, world, used, new_step)
            if used < 0 or 2 * (used - first) >= len(buckets):
                return used if used < 0 else _NO_BUCKETS
            spans[world, 0], spans[world, 1] = first, used - first
            for index in range(first, used):
                known = entries[index]
                pair = known.shape_a, known.shape_b
                buckets[_find(entries, first, buckets, pair, (known.a, known.b))] = index
        a, b, sign = row.a, row.b, 1.0
        if scene.kinds[world, scene.owners[a]] != DYNAMIC and scene.kinds[world, scene.owners[b]] != DYNAMIC:
            continue
        slot_a, slot_b = _reporter(scene, world, a), _reporter(scene, world, b)
        if scene.entities[slot_a] > scene.entities[slot_b]:
            a, b, slot_a, slot_b, sign = b, a, slot_b, slot_a, -1.0
        reporters = scene.entities[slot_a], scene.entities[slot_b]
        bucket = _find(entries, first, buckets, (a, b), reporters)
        if buckets[bucket] < first:
            if used == len(entries) or 2 * (used - first) >= len(buckets):
                return _NO_ENTRIES if used == len(entries) else _NO_BUCKETS
            entry, buckets[bucket] = entries[used], used
            entry.a, entry.b = reporters
            entry.slot_a, entry.slot_b, entry.shape_a, entry.shape_b = slot_a, slot_b, a, b
            _start_tick(entry, 0, True)
            used += 1
            spans[world, 1] += 1
        _add_row(entries[buckets[bucket]], row, sign)
    for each in range(start, stop):
        if spans[each, 0] < 0:
            first, used = used, _carry(old, new, scene, each, used, new_step)
            if used < 0:
                return used
            spans[each, 0], spans[each, 1] = first, used - first
    return used


@inline
def _places(places: Array, owners: Array, slot: int, shape: int) -> tuple[int, int]:
    """Where a reporter is asked about, and where its part is; -1 for neither."""
    return places[slot], places[shape] if owners[shape] == slot and places[shape] != places[slot] else -1


@inline
def _merge(flags: Array, sums: Array, entry: Record, question: int, place: int, sign: float) -> None:
    if question == ASK_IMPULSE:
        sums[place] += entry.impulse
    elif question == ASK_FORCE:
        for axis in range(3):
            sums[3 * place + axis] += sign * entry.total_impulse[axis]
    else:
        flags[place] |= entry.flags


@job
def _ask(
    sides: tuple[Array, Array, int, int],
    question: int,
    scene: tuple[Array, Array],
    page: tuple[int, int],
    worlds: Array,
    flags: Array,
    sums: Array,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """`sides` gives each slot's place along the answer's two axes, or -1; then a row's width, and a world's size."""
    (first, second, width, size), (entities, owners) = sides, scene
    for index in range(start, stop):
        span, base = record_at(page[1] + worlds[index] * _SPAN_SIZE, _SPAN), index * size
        for number in range(span.first, span.first + span.count):
            entry = record_at(page[0] + number * _ENTRY_SIZE, ENTRY)
            if entities[entry.slot_a] > entry.a or entities[entry.slot_b] > entry.b:
                continue  # the slot has passed to a newer entity
            ends = (entry.slot_a, entry.shape_a), (entry.slot_b, entry.shape_b)
            for side in range(2):
                for row in _places(first, owners, *ends[side]):
                    for column in _places(second, owners, *ends[1 - side]):
                        if row >= 0 and column >= 0:
                            _merge(flags, sums, entry, question, base + row * width + column, 2.0 * side - 1.0)
        for place in range(base, base + size if span.count and question < ASK_IMPULSE else base):
            found = flags[place]
            if question == ASK_BEGAN:
                flags[place] = found & TOUCHED != 0 and found & WAS_TOUCHING == 0
            elif question == ASK_ENDED:
                flags[place] = found != 0 and found & TOUCHING == 0
            else:
                flags[place] = found & (TOUCHING if question == ASK_TOUCHING else TOUCHED) != 0
    return 0


_NO_FLAGS, _NO_SUMS = np.zeros(0, np.uint8), np.zeros(0)


class ContactTable:
    """Each tick fills a new page, so that the one that was `keep`t can be gone back to."""

    def __init__(self, tables: Tables, threads: Threads) -> None:
        self._tables, self.threads = tables, threads
        self._pages = [self._blank(0)]
        self._current, self._kept = 0, -1
        self._buckets = np.zeros(16, np.int64)
        self._folds: dict[tuple[int, int], Any] = {}
        self._revision = -1
        self._places: dict[int, tuple[int, ...]] = {}
        self.addresses: tuple[int, ...]  # the current page's, for compiled code
        self.busy = False  # false only if no world has an entry
        self.duration = 1.0  # of the last step, in seconds
        self._turn_to(0)

    @property
    def entries(self) -> np.ndarray:
        return self._pages[self._current].entries

    @property
    def spans(self) -> np.ndarray:
        """By world: the index of its first entry, and their count."""
        return self._pages[self._current].spans

    def record(self, rows: np.ndarray, new_step: bool, entities: np.ndarray) -> None:
        if not (self.busy or len(rows)):
            return
        t, spare = self._tables, self._spare()
        if self._revision != t.revision:
            self._revision, self._folds = t.revision, {}
        while True:
            fold = self._folds.get((self._current, spare))
            if fold is None:
                scene = _Scene(entities, t.owners, t.shapes, t.kinds, t.changes)
                pages = self._pages[self._current], self._pages[spare]
                fold = self._folds[self._current, spare] = Threads(1).bind(_fold, *pages, scene, self._buckets)
            used = fold(t.num_worlds, rows, new_step)
            if used >= 0:
                break
            if used == _NO_BUCKETS:
                self._buckets, self._folds = np.zeros(4 * len(self._buckets), np.int64), {}
            else:
                self._replace(spare, self._blank(len(self._pages[spare].entries) * 9 // 8 + 8))
        self._turn_to(spare)
        self.busy = used > 0

    def keep(self) -> None:
        self._kept = self._current

    def go_back(self) -> None:
        self._turn_to(self._kept)
        self.busy = True

    def of(self, worlds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Copies of some worlds' entries, and for each its world's index among those."""
        first, counts = self.spans[worlds].T
        which = np.repeat(np.arange(len(worlds)), counts)
        return self.entries[np.arange(len(which)) + (first - counts.cumsum() + counts)[which]], which

    def forget(self, worlds: np.ndarray) -> None:
        if self.busy:
            if self._current == self._kept:
                self._rewrite(*self.of(np.arange(self._tables.num_worlds)))
            self.spans[worlds] = 0

    def put(self, worlds: np.ndarray, entries: np.ndarray, which: np.ndarray) -> None:
        """Replace some worlds' entries with others, in the form that `of` gives."""
        others = np.setdiff1d(np.arange(self._tables.num_worlds), worlds)
        theirs, whose = self.of(others)
        owners = np.concatenate([others[whose], worlds[which]])
        order = owners.argsort(kind="stable")
        self._rewrite(np.concatenate([theirs, entries])[order], owners[order])

    def _rewrite(self, entries: np.ndarray, worlds: np.ndarray) -> None:
        spare, counts = self._spare(), np.bincount(worlds, minlength=self._tables.num_worlds)
        if len(self._pages[spare].entries) < len(entries):
            self._replace(spare, self._blank(len(entries)))
        page = self._pages[spare]
        page.entries[: len(entries)], page.spans[:, 0], page.spans[:, 1] = entries, counts.cumsum() - counts, counts
        self._turn_to(spare)
        self.busy = len(entries) > 0

    def _blank(self, capacity: int) -> _Page:
        return _Page(np.zeros(capacity, ENTRY), np.zeros((self._tables.num_worlds, 2), np.int32))

    def _replace(self, index: int, page: _Page) -> None:
        self._pages[index], self._folds = page, {}
        self._places.pop(index, None)

    def _spare(self) -> int:
        index = 0
        while index in (self._current, self._kept):
            index += 1
        if index == len(self._pages):
            self._pages.append(self._blank(0))
        return index

    def _turn_to(self, index: int) -> None:
        if index not in self._places:
            self._places[index] = tuple(array.ctypes.data for array in self._pages[index])
        self._current, self.addresses = index, self._places[index]


class Question:
    """A compiled question about two sets of slots."""

    def __init__(
        self, table: ContactTable, places: list[Array], shape: tuple[int, ...], kind: int, scene: tuple[Array, Array]
    ) -> None:
        self._table, self._shape, self._size, self._kind = table, shape, int(np.prod(shape)), kind
        self._ask = table.threads.bind(_ask, (*places, int(places[1].max()) + 1, self._size), kind, scene)

    def answer(self, worlds: np.ndarray) -> np.ndarray:
        table, count = self._table, len(worlds)
        if self._kind < ASK_IMPULSE:
            flags = np.zeros(count * self._size, bool)
            if table.busy:
                self._ask(count, table.addresses, worlds, flags.view(np.uint8), _NO_SUMS)
            return flags.reshape(count, *self._shape) if self._shape else flags
        sums = np.zeros((count, *self._shape, 3) if self._kind == ASK_FORCE else (count, *self._shape))
        if table.busy:
            self._ask(count, table.addresses, worlds, _NO_FLAGS, sums.reshape(-1))
        return sums

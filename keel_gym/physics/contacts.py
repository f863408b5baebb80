"""The contact table: one entry for each pair that touched, folded from an engine's rows."""

import numpy as np

from keel_gym.compiled.jit import Array, Record, inline
from keel_gym.compiled.jobs import job
from keel_gym.compiled.threads import Threads
from keel_gym.compiled.vectors import put, scale, vec
from keel_gym.engines.protocol import ABSENT, DYNAMIC, NEW, record

# A step is one tick, or all the ticks of an env's step.
TOUCHED, TOUCHING, WAS_TOUCHING, THIS_TICK = 1, 2, 4, 8

ENTRY = record(
    a=np.int64, b=np.int64, slot_a=np.int32, slot_b=np.int32, flags=np.int64,
    point=3, normal=3, impulse=1, tick_impulse=1, hardest=1,
)  # fmt: skip
"""Entities a < b. Impulses are summed; the point and the normal, from a to b, are those of the hardest contact."""

ASK_TOUCHED, ASK_TOUCHING, ASK_BEGAN, ASK_ENDED, ASK_IMPULSE = range(5)


@job
def _age(
    source: Array,
    source_counts: Array,
    entries: Array,
    counts: Array,
    changes: Array,
    kinds: Array,
    new_step: bool,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Carry entries into the next tick, or into the next step if they still touch. Returns whether any are left."""
    any_left = 0
    for world in range(start, stop):
        kept = 0
        for index in range(source_counts[world]):
            old = source[world, index]
            reborn = False
            for slot in (old.slot_a, old.slot_b):
                reborn |= changes[world, slot] & NEW != 0 and kinds[world, slot] != ABSENT
            if new_step and (reborn or not old.flags & TOUCHING):
                continue
            flags = WAS_TOUCHING if new_step else old.flags & (TOUCHED | WAS_TOUCHING)
            entries[world, kept] = old
            entry = entries[world, kept]
            entry.flags, entry.tick_impulse = flags, 0.0
            if new_step:
                entry.impulse, entry.hardest = 0.0, -1.0
            kept += 1
        counts[world] = kept
        any_left |= kept > 0
    return any_left


@inline
def _find(entries: Array, world: int, buckets: Array, a: int, b: int) -> int:
    """The bucket that holds a pair's index, or the empty one where it belongs."""
    mask = len(buckets) - 1
    bucket = ((a * 0x9E3779B1 + b) * 0x85EBCA6B >> 15) & mask
    while buckets[bucket] >= 0:
        entry = entries[world, buckets[bucket]]
        if entry.a == a and entry.b == b:
            break
        bucket = (bucket + 1) & mask
    return bucket


@inline
def _reporter(shapes: Array, owners: Array, world: int, slot: int) -> int:
    """A solid part's contacts are its body's; a sensor speaks for itself."""
    return slot if owners[slot] == slot or shapes[world, slot].sensor else owners[slot]


@inline
def _world_boundary(rows: Array, index: int) -> int:
    while 0 < index < len(rows) and rows[index].world == rows[index - 1].world:
        index += 1
    return index


@job
def _fold(
    resume: Array,
    entries: Array,
    counts: Array,
    buckets_by_thread: Array,
    entities: Array,
    owners: Array,
    shapes: Array,
    kinds: Array,
    rows: Array,
    again: bool,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Add rows, and return whether any found no room. `again` takes each world on from its first such row."""
    current, skipped, cramped, buckets = -1, 0, 0, buckets_by_thread[thread, 0]
    for index in range(_world_boundary(rows, start), _world_boundary(rows, stop)):
        row = rows[index]
        world = row.world
        if world != current:
            current, skipped, resume[world] = world, resume[world] if again else 0, len(rows)
            for bucket in range(len(buckets)):
                buckets[bucket] = -1
            for known in range(counts[world]):
                buckets[_find(entries, world, buckets, entries[world, known].a, entries[world, known].b)] = known
        if index < skipped:
            continue
        if kinds[world, owners[row.a]] != DYNAMIC and kinds[world, owners[row.b]] != DYNAMIC:
            continue
        slot_a, slot_b, sign = _reporter(shapes, owners, world, row.a), _reporter(shapes, owners, world, row.b), 1.0
        if entities[slot_a] > entities[slot_b]:
            slot_a, slot_b, sign = slot_b, slot_a, -1.0
        bucket = _find(entries, world, buckets, entities[slot_a], entities[slot_b])
        if buckets[bucket] < 0:
            if counts[world] == entries.shape[1]:
                resume[world], skipped, cramped = index, len(rows), 1
                continue
            buckets[bucket] = counts[world]
            counts[world] += 1
            entry = entries[world, buckets[bucket]]
            entry.a, entry.b, entry.slot_a, entry.slot_b = entities[slot_a], entities[slot_b], slot_a, slot_b
            entry.flags, entry.impulse, entry.tick_impulse, entry.hardest = 0, 0.0, 0.0, -1.0
        entry = entries[world, buckets[bucket]]
        entry.flags |= TOUCHED | THIS_TICK | (TOUCHING if row.last else 0)
        entry.impulse += row.impulse
        entry.tick_impulse += row.impulse
        if row.impulse > entry.hardest:
            entry.hardest = row.impulse
            put(entry.point, vec(row.point))
            put(entry.normal, scale(vec(row.normal), sign))
    return cramped


@inline
def _merge(flags: Array, impulses: Array, entry: Record, place: int) -> None:
    flags[place] |= entry.flags
    if len(impulses):
        impulses[place] += entry.impulse


@job
def _ask(
    first: Array,
    second: Array,
    width: int,
    size: int,
    question: int,
    entities: Array,
    entries: Array,
    counts: Array,
    worlds: Array,
    answers: Array,
    impulses: Array,
    thread: int,
    start: int,
    stop: int,
) -> int:
    """`first` and `second` give each slot's place in the answer, or -1. Each world has `size` places."""
    for index in range(start, stop):
        world, base = worlds[index], index * size
        if counts[world] == 0:
            continue
        for known in range(counts[world]):
            entry = entries[world, known]
            if entities[entry.slot_a] > entry.a or entities[entry.slot_b] > entry.b:
                continue  # the slot has passed to a newer entity
            if first[entry.slot_a] >= 0 and second[entry.slot_b] >= 0:
                _merge(answers, impulses, entry, base + first[entry.slot_a] * width + second[entry.slot_b])
            if first[entry.slot_b] >= 0 and second[entry.slot_a] >= 0:
                _merge(answers, impulses, entry, base + first[entry.slot_b] * width + second[entry.slot_a])
        for place in range(base, base + size):
            flags = answers[place]
            if question == ASK_BEGAN:
                answers[place] = flags & TOUCHED != 0 and flags & WAS_TOUCHING == 0
            elif question == ASK_ENDED:
                answers[place] = flags != 0 and flags & TOUCHING == 0
            else:
                answers[place] = flags & (TOUCHING if question == ASK_TOUCHING else TOUCHED) != 0
    return 0


_NO_IMPULSES = np.zeros(0)


class Question:
    """A compiled question about two sets of slots."""

    def __init__(
        self, first: Array, second: Array, shape: tuple[int, ...], kind: int, entities: Array, threads: Threads
    ):
        self.shape, self._size, self._sums = shape, int(np.prod(shape)), kind == ASK_IMPULSE
        self._ask = threads.bind(_ask, first, second, int(second.max()) + 1, self._size, kind, entities)

    def answer(self, contacts: "ContactTable", worlds: np.ndarray) -> np.ndarray:
        answers = np.zeros(len(worlds) * self._size, np.uint8 if contacts.busy else bool)
        impulses = np.zeros(len(answers)) if self._sums else _NO_IMPULSES
        if contacts.busy:
            self._ask(len(worlds), contacts.entries, contacts.counts, worlds, answers, impulses)
            answers = answers.view(bool)
        result = impulses if self._sums else answers
        return result.reshape(len(worlds), *self.shape) if self.shape else result


class ContactTable:
    """Each world's entries, side by side. It grows as needed, and remembers the step before so one can be undone."""

    def __init__(self, num_worlds: int, threads: Threads) -> None:
        self.entries, self.counts = np.zeros((num_worlds, 1), ENTRY), np.zeros(num_worlds, np.int64)
        self._before = self.entries.copy(), self.counts.copy()
        self._threads, self._buckets = threads, threads.scratch((1, 2), np.int64)
        self._age, self._fold = threads.bind(_age), threads.bind(_fold, np.zeros(num_worlds, np.int64))
        self.steps = 0
        self.busy = False  # false only if no world has an entry

    def record(self, rows: np.ndarray, new_step: bool, entities: np.ndarray, tables: Record) -> None:
        source = self.entries, self.counts
        if new_step:
            self.swap()
            self.steps += 1
        left = self._age(len(self.counts), *source, self.entries, self.counts, tables.changes, tables.kinds, new_step)
        self.busy = left + len(rows) > 0
        again = False
        while len(rows) and self._fold(
            len(rows), self.entries, self.counts, self._buckets, entities, tables.owners, tables.shapes, tables.kinds,
            rows, again,
        ):  # fmt: skip
            self.reserve(2 * self.entries.shape[1])
            again = True

    def swap(self) -> None:
        self.busy = True
        (self.entries, self.counts), self._before = self._before, (self.entries, self.counts)

    def reserve(self, width: int) -> None:
        """Make room for entries that are about to be written."""
        self.busy = True
        extra = np.zeros((len(self.counts), max(0, width - self.entries.shape[1])), ENTRY)
        if extra.size:
            self.entries = np.concatenate([self.entries, extra], axis=1)
            self._before = np.concatenate([self._before[0], extra], axis=1), self._before[1]
            self._buckets = self._threads.scratch((1, 1 << (2 * width - 1).bit_length()), np.int64)

    def held(self, worlds: np.ndarray) -> np.ndarray:
        """Which of these worlds' entries are in use: (worlds, width)."""
        return np.arange(self.entries.shape[1]) < self.counts[worlds, None]

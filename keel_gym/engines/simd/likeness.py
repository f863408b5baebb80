"""Which worlds are built like one model world: the same body types, masses, shapes and joint frames.

Most batches differ only in their motion. A block of such worlds finds its build still in the lanes, where the block
before left it, and need not read it again.
"""

import numpy as np

from keel_gym.compiled.jit import Array, inline, routine
from keel_gym.compiled.memory import address_in, load
from keel_gym.engines.protocol import FRESH, JOINT, JOINTS_CHANGED, NEW, RESHAPED, Tables, offset_of

Builds = tuple[Array, Array, Array, Array]  # kinds, bodies, shapes and joints
_JOINT_FRAME = offset_of(JOINT, "lower")  # from here on, a joint changes only with notice
_UNKNOWN, _ALIKE, _UNLIKE = range(3)


def likeness_arrays(tables: Tables) -> tuple[Builds, Builds, Array]:
    """The tables, the model, and each world's verdict."""
    builds = tables.kinds, tables.bodies, tables.shapes, tables.joints
    kinds, bodies, shapes, joints = (table[:1].copy() for table in builds)
    return builds, (kinds, bodies, shapes, joints), np.full(tables.num_worlds, _UNKNOWN, np.uint8)


@inline
def _same_bits(table: Array, model: Array, world: int, first_byte: int) -> bool:
    different, words = 0, (table.itemsize - first_byte) // 8
    for column in range(table.shape[1]):
        own, other = address_in(table, world, column) + first_byte, address_in(model, 0, column) + first_byte
        for word in range(words):
            different |= load(own + 8 * word, np.int64) ^ load(other + 8 * word, np.int64)
    return different == 0


@routine
def _is_alike(builds: Builds, model: Builds, world: int) -> bool:
    for slot in range(builds[0].shape[1]):
        if builds[0][world, slot] != model[0][0, slot]:
            return False
    alike = _same_bits(builds[1], model[1], world, 0) and _same_bits(builds[2], model[2], world, 0)
    return alike and _same_bits(builds[3], model[3], world, _JOINT_FRAME)


@routine
def all_alike(
    builds: Builds, model: Builds, verdicts: Array, world_changes: Array, changes: Array, first: int, count: int
) -> bool:
    """Judges anew each world of the block that may have been rebuilt."""
    alike = True
    for world in range(first, first + count):
        rebuilt = world_changes[world] & (FRESH | JOINTS_CHANGED)
        for slot in range(changes.shape[1] if world_changes[world] else 0):
            rebuilt |= changes[world, slot] & (RESHAPED | NEW)
        if rebuilt or verdicts[world] == _UNKNOWN:
            verdicts[world] = _ALIKE if _is_alike(builds, model, world) else _UNLIKE
        alike &= verdicts[world] == _ALIKE
    return alike

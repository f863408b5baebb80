"""Table rows as plain Python values, which pybullet takes far faster than numpy's."""

import struct
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np

from keel_gym.engines.protocol import BODY, JOINT, JOINT_STATE, MOTION, SHAPE


def _reader(name: str, dtype: np.dtype) -> Callable[[np.ndarray, Any], Any]:
    assert dtype.names is not None
    row_type: Any = namedtuple(name, dtype.names)  # type: ignore[misc]
    layout, picks, start = "=", [], 0
    for field in dtype.names:
        count = dtype[field].itemsize // dtype[field].base.itemsize
        layout += f"{count}{'q' if dtype[field].base == np.int64 else dtype[field].base.char}"
        picks.append(slice(start, start + count) if dtype[field].shape else start)
        start += count
    unpack = struct.Struct(layout).unpack_from

    def read(raw: Any, index: int) -> Any:
        values = unpack(raw, index * dtype.itemsize)
        return row_type._make([values[pick] for pick in picks])

    return read


# Each takes a table's bytes and a flat index.
read_body, read_shape = _reader("Body", BODY), _reader("Shape", SHAPE)
read_motion = _reader("Motion", MOTION)
# This one takes a JOINT row followed by its JOINT_STATE.
read_joint = _reader("Joint", np.dtype(JOINT.descr + JOINT_STATE.descr))

assert MOTION.names == ("position", "orientation", "angle", "velocity", "angular_velocity", "force", "torque")
read_course_and_load = struct.Struct("=3d40x3d24x6d").unpack_from
write_state = struct.Struct("=7d8x6d").pack_into


def raw(table: np.ndarray) -> memoryview:
    return memoryview(table.reshape(-1).view(np.uint8).data)

"""Table rows as plain Python values, which pybullet takes far faster than numpy's."""

import struct
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np

from keel_gym.engines.protocol import BODY, CONTACT, JOINT, JOINT_STATE, MOTION, SHAPE, offset_of


def _layout(dtype: np.dtype, *names: str) -> struct.Struct:
    """Some fields of a record in their order, or all of them. Writing it zeroes what lies between them."""
    text, end = "=", 0
    for name in names or dtype.names or ():
        field, start = dtype[name], offset_of(dtype, name)
        letter = "q" if field.base == np.int64 else "i" if field.base == np.int32 else field.base.char
        text += f"{start - end}x{field.itemsize // field.base.itemsize}{letter}"
        end = start + field.itemsize
    return struct.Struct(text)


def _reader(name: str, dtype: np.dtype) -> Callable[[Any, int], Any]:
    assert dtype.names is not None
    row_type: Any = namedtuple(name, dtype.names)  # type: ignore[misc]
    picks, start = [], 0
    for field in dtype.names:
        count = dtype[field].itemsize // dtype[field].base.itemsize
        picks.append(slice(start, start + count) if dtype[field].shape else start)
        start += count
    unpack = _layout(dtype).unpack_from

    def read(raw: Any, index: int) -> Any:
        values = unpack(raw, index * dtype.itemsize)
        return row_type._make([values[pick] for pick in picks])

    return read


# Each takes a table's bytes and a flat index.
read_body, read_shape, read_joint = _reader("Body", BODY), _reader("Shape", SHAPE), _reader("Joint", JOINT)
read_motion, read_joint_state = _reader("Motion", MOTION), _reader("JointState", JOINT_STATE)

# These take a table's bytes and a row's offset.
read_course_and_load = _layout(MOTION, "position", "velocity", "force", "torque").unpack_from
write_motion = _layout(MOTION, "position", "orientation", "velocity", "angular_velocity").pack_into
read_coordinates = _layout(JOINT_STATE, "position", "velocity", "target").unpack_from
write_coordinates = _layout(JOINT_STATE, "position", "velocity", "target", "effort").pack_into
write_joint_state = _layout(JOINT_STATE).pack_into
pack_contact = _layout(CONTACT).pack


def raw(table: np.ndarray) -> memoryview:
    """The bytes of a table of Data, which unlike the Model's is contiguous."""
    return memoryview(table.reshape(-1).view(np.uint8).data)

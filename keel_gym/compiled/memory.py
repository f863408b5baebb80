"""Raw memory for compiled code: ECS fields of any numeric type, and the structs of C libraries."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from keel_gym.compiled.jit import Array, inline, intrinsic

FLOAT64, INT64, BOOL, FLOAT32, INT32 = range(5)
_KINDS = {"f8": FLOAT64, "i8": INT64, "b1": BOOL, "f4": FLOAT32, "i4": INT32}


def kind_of(dtype: np.dtype) -> int:
    return _KINDS[dtype.str[1:]]


@intrinsic
def load(typing_context: Any, address: Any, number_class: Any) -> Any:
    """The number at an address, which need not be aligned."""
    number = number_class.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], context.get_data_type(number).as_pointer()), align=1)

    return number(types.int64, number_class), generate


@intrinsic
def store(typing_context: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(types.int64, value), generate


@intrinsic
def record_at(typing_context: Any, address: Any, dtype: Any) -> Any:
    """The struct at an address, as a record of `dtype`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(dtype.dtype))

    return dtype.dtype(types.int64, dtype), generate


@intrinsic
def copy_bytes(typing_context: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, to, start, args[2], 1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), generate


@intrinsic
def _prefetch_line(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for_reading_data = [cgutils.int32_t(flag) for flag in (0, 3, 1)]
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [builder.inttoptr(args[0], cgutils.voidptr_t), *for_reading_data])
        return context.get_dummy_value()

    return types.none(types.int64), generate


@inline
def address_of(array: Array) -> Any:
    return np.int64(array.ctypes.data)


@inline
def address_in(table: Array, row: int, column: int) -> int:
    return address_of(table) + row * table.strides[0] + column * table.itemsize


@inline
def prefetch(address: int, size: int) -> None:
    """Start fetching memory that will soon be needed. Any address is safe."""
    for offset in range(0, size if address else 0, 64):
        _prefetch_line(address + offset)


@inline
def read_number(address: int, kind: int) -> float:
    if kind == FLOAT64:
        return load(address, np.float64)
    if kind == INT64:
        return float(load(address, np.int64))
    if kind == BOOL:
        return float(load(address, np.uint8))
    if kind == FLOAT32:
        return np.float64(load(address, np.float32))
    return float(load(address, np.int32))

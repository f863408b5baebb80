"""Typed working memory for compiled code, and stages that are compiled one at a time.

A `Struct` declares fields once, for numba and for numpy. Compiled code reads `work.links[i].mass`, where `work` is a
struct whose fields point at arrays of other structs, and Python sees the same memory as arrays, which lets a test
look at any stage's results.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from keel_gym.compiled.jit import callback, inline, intrinsic, routine
from keel_gym.compiled.lanes import BYTES, LANES, WIDTH, StructType, gather, gather_one, scatter


class PointerType(types.Type):
    """An unchecked array. It takes `[index]` and `+ count`."""

    def __init__(self, item: Any, size: int) -> None:
        self.item, self.size = item, size
        super().__init__(f"Pointer({item})")


register_model(PointerType)(lambda manager, kind: models.PrimitiveModel(manager, kind, cgutils.voidptr_t))
type_callable(operator.getitem)(lambda _: lambda a, b: a.item if isinstance(a, PointerType) else None)
type_callable(operator.setitem)(lambda _: lambda a, b, c: types.none if isinstance(a, PointerType) else None)
type_callable(operator.add)(lambda _: lambda a, b: a if isinstance(a, PointerType) else None)


@lower_builtin(operator.add, PointerType, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    index = context.cast(builder, args[1], signature.args[1], types.int64)
    return builder.gep(args[0], [builder.mul(index, index.type(signature.args[0].size))])


@lower_builtin(operator.getitem, PointerType, types.Integer)
def _read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    item, place = signature.args[0].item, _advance(context, builder, signature, args)
    if isinstance(item, types.Record):
        return builder.bitcast(place, context.get_value_type(item))
    return builder.load(builder.bitcast(place, context.get_value_type(item).as_pointer()), align=8)


@lower_builtin(operator.setitem, PointerType, types.Integer, types.Any)
def _write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = context.cast(builder, args[2], signature.args[2], signature.args[0].item)
    builder.store(value, builder.bitcast(_advance(context, builder, signature, args), value.type.as_pointer()), align=8)
    return context.get_dummy_value()


def _describe(kind: Any) -> tuple[Any, np.dtype]:
    """A declared field's numba type and its numpy one."""
    if isinstance(kind, Struct):
        return kind.type, kind.dtype
    if isinstance(kind, np.dtype):
        return numba.from_dtype(kind), kind
    if isinstance(kind, list):
        item, dtype = _describe(kind[0])
        return PointerType(item, dtype.itemsize), np.dtype(np.int64)
    if kind in (int, float):
        return numba.from_dtype(np.dtype(kind)), np.dtype(kind)
    if kind == 1:
        return LANES, np.dtype((float, (WIDTH,)))
    numba_type = types.UniTuple(types.UniTuple(LANES, 3), 3) if kind == 9 else types.UniTuple(LANES, kind)
    return numba_type, np.dtype((float, (kind, WIDTH)))


class Struct:
    """Each field is one of:

    - `1` for lanes, `9` for three vectors of lanes, and any other count for a tuple of lanes;
    - `int` or `float`, for one plain number;
    - another `Struct`, or a numpy record type;
    - any of those in a list, for a pointer to an array of them.

    Give `at` a global name, and compiled code can call it on an address for the struct there.
    """

    def __init__(self, **fields: Any) -> None:
        self.fields, described = fields, [_describe(kind) for kind in fields.values()]
        starts = np.cumsum([0, *(dtype.itemsize for _, dtype in described)]).tolist()
        size = starts.pop()
        if any(type(kind) is int for kind in fields.values()):  # lanes that straddle cache lines are slow
            size = -(-size // BYTES) * BYTES
        formats = [dtype for _, dtype in described]
        self.dtype = np.dtype({"names": list(fields), "formats": formats, "offsets": starts, "itemsize": size})
        members: Any = [(name, {"type": kind, "offset": at}) for name, (kind, _), at in zip(fields, described, starts)]
        self.type = StructType(members, size)
        self.at = _caster(self.type)


def _caster(kind: Any) -> Any:
    @intrinsic
    def cast(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(kind))

        return kind(types.int64), generate

    return cast


lanes_at = _caster(PointerType(LANES, BYTES))
"""`lanes_at(address)[i]`: memory as an array of lanes."""

floats_at = _caster(PointerType(types.float64, 8))
"""`floats_at(address)[i * WIDTH + lane]`: the same memory, for code that takes one lane at a time."""


@intrinsic
def address(typing_context: Any, thing: Any) -> Any:
    """Where a struct lies, or a pointer points."""
    return types.int64(thing), lambda context, builder, signature, args: builder.ptrtoint(args[0], cgutils.intp_t)


@intrinsic
def pointer_to(typing_context: Any, struct: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], cgutils.voidptr_t)

    return PointerType(struct, struct.size)(struct), generate


def lanes_of(dtype: np.dtype) -> dict[str, int]:
    """A table's fields as fields of lanes. A struct that begins with them is filled by `load_lanes`."""
    return {name: dtype[name].itemsize // 8 for name in dtype.names or ()}


TABLE = Struct(start=int, stride=int, row_size=int)
"""An array shaped (worlds, rows). Its stride is 0 while all worlds share it."""


def table_of(array: np.ndarray) -> tuple[int, int, int]:
    """The fields of a `TABLE`."""
    return array.ctypes.data, array.strides[0] if len(array) > 1 else 0, array.strides[1]


@inline
def row_address(table: Any, world: int, row: int) -> int:
    return table.start + world * table.stride + row * table.row_size


@routine
def transpose(source: int, stride: int, count: int, words: int, target: int) -> None:
    """Copy the first words of `count` records into lanes. Spare lanes repeat the last record."""
    lanes = lanes_at(target)
    if words < 4:
        for word in range(words):
            lanes[word] = gather_one(source + 8 * word, stride, count)
        return
    for start in range(0, words, 4):
        start = min(start, words - 4)
        lanes[start], lanes[start + 1], lanes[start + 2], lanes[start + 3] = gather(source + 8 * start, stride, count)


@inline
def load_lanes(table: Any, first: int, count: int, row: int, target: Any) -> None:
    """Fill the start of a struct from one row of a `TABLE`, for `count` worlds from `first` on."""
    transpose(row_address(table, first, row), table.stride, count, table.row_size // 8, address(target))


@routine
def transpose_back(source: int, words: int, lanes: int, target: int, stride: int) -> None:
    """Copy words of lanes to the records of the lanes that have a bit in `lanes`."""
    values = lanes_at(source)
    if words < 4:
        for lane in range(WIDTH):
            for word in range(words if lanes >> lane & 1 else 0):
                floats_at(target + lane * stride)[word] = floats_at(source)[word * WIDTH + lane] + 0.0
        return
    for start in range(0, words, 4):
        start = min(start, words - 4)
        four = values[start], values[start + 1], values[start + 2], values[start + 3]
        scatter(target + 8 * start, stride, lanes, four)


class Memory:
    """One zeroed struct, and the arrays that it points at.

    Give each pointer a length for a new array, or an existing array; give other fields their values, which for a
    struct may be its `Memory`. `arrays` has the arrays by name, and `fields` is the struct itself.
    """

    def __init__(self, struct: Struct, **values: Any) -> None:
        own = _aligned(1, struct.dtype)
        self._own = own
        self.address, self.fields, self.arrays = own.ctypes.data, own[0], dict[str, np.ndarray]()
        self.parts = {name: value for name, value in values.items() if isinstance(value, Memory)}
        for name, value in values.items():
            kind = struct.fields[name]
            if isinstance(value, Memory):
                value = value.address if isinstance(kind, list) else value.fields
            elif isinstance(kind, list):
                item = _describe(kind[0])[1]
                if not isinstance(value, np.ndarray):
                    value = _aligned(value, item)
                assert value.dtype == item.base and value.flags.c_contiguous, name
                self.arrays[name], value = value, value.ctypes.data
            self.fields[name] = value

    def view(self, name: str) -> memoryview:
        """One plain field, as an array of one that is quick to read and write."""
        return self._own[name].data


def _aligned(count: int, dtype: np.dtype) -> np.ndarray:
    """Zeros on cache lines of their own, so that threads share none."""
    raw = np.zeros(count * dtype.itemsize + 128, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + count * dtype.itemsize].view(dtype.base).reshape(count, *dtype.shape)


class Stage:
    """A function from a struct's address to an integer, compiled on first use and reached through `run(address, ...)`.

    numba optimises a callee anew inside each caller, so a large program compiles far sooner in such pieces, and a
    piece that a scene does not need is never compiled. Python can call one too.
    """

    def __init__(self, function: Callable[[int], int]) -> None:
        self.function, self.__doc__ = function, function.__doc__

    @functools.cached_property
    def _compiled(self) -> Any:
        return callback(types.int64(types.int64), error_model="numpy", _nrt=False)(self.function)

    @property
    def address(self) -> int:
        return self._compiled.address

    def __call__(self, argument: int) -> int:
        return self._compiled.ctypes(argument)


@intrinsic
def run(typing_context: Any, stage: Any, argument: Any) -> Any:
    """Call the `Stage` at one address, with another."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(cgutils.intp_t, [cgutils.intp_t])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), [args[1]])

    return types.int64(types.int64, types.int64), generate

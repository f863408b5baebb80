"""`Lanes`: one float for each world of a block, as a numba type whose operators are LLVM vector instructions.

Code written with it reads as scalar code, with `where` for branches, and is vectorised by construction. No
operation here mixes lanes, except those that return a plain bool or float for deciding what to skip. A product may
be fused with the sum that takes it, alike in every lane.
"""

import functools
import hashlib
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from keel_gym.compiled.jit import inline
from keel_gym.compiled.vectors import Quat, Real, Vec

WIDTH = 8
ALL_LANES = (1 << WIDTH) - 1
BYTES = 8 * WIDTH
Mask = Any

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_FLOATS, _BITS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(1), WIDTH)
_INTEGERS, _FOUR = ir.VectorType(_I64, WIDTH), ir.VectorType(ir.DoubleType(), 4)


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


class MaskType(types.Type):
    def __init__(self) -> None:
        super().__init__("LaneMask")


class StructType(types.Record):
    def __init__(self, fields: Any, size: int) -> None:
        super().__init__(fields, size, aligned=False)
        # numba would spell out every nested field, in each symbol and message.
        self.name = f"Struct{hashlib.sha256(self.name.encode()).hexdigest()[:12]}"

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return self.name, ()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))  # numpy has no lanes; numba only asks for the size


register_model(StructType)(models.RecordModel)
LANES, MASK = LanesType(), MaskType()
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))
register_model(MaskType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS))


def _shuffle(builder: Any, a: Any, b: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(picks)), picks))


def _repeat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, _I32(0))
    return _shuffle(builder, single, single, [0] * WIDTH)


@lower_cast(types.Float, LanesType)
@lower_cast(types.Integer, LanesType)
def _spread(context: Any, builder: Any, kind: Any, _: Any, value: Any) -> Any:
    if kind == LANES:
        return value
    return _repeat(builder, context.cast(builder, value, kind, types.float64))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f64"), args)


def _define(function: Any, operand: Any, result: Any, count: int, build: Callable[..., Any]) -> None:
    """Teach numba `function` on `count` operands, of which all but one may be plain numbers if they are lanes."""

    def accepts(*kinds: Any) -> Any:
        mixes = all(kind == operand or (operand == LANES and isinstance(kind, types.Number)) for kind in kinds)
        return result if operand in kinds and mixes else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if operand == LANES:
            args = [_spread(context, builder, kind, LANES, arg) for kind, arg in zip(signature.args, args)]
        return build(builder, *args)

    type_callable(function)(lambda context: (lambda a: accepts(a)) if count == 1 else lambda a, b: accepts(a, b))
    own = type(operand)
    for kinds in [(own,)] if count == 1 else [(own, own), (own, types.Number), (types.Number, own)]:
        lower_builtin(function, *kinds)(lower)


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define(_function, LANES, LANES, 2, functools.partial(getattr(ir.IRBuilder, _instruction), flags=["contract"]))
for _name, _sign in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "==")):
    _define(getattr(operator, _name), LANES, MASK, 2, lambda b, x, y, sign=_sign: b.fcmp_ordered(sign, x, y))
for _function in (operator.and_, operator.iand):
    _define(_function, MASK, MASK, 2, ir.IRBuilder.and_)
for _function in (operator.or_, operator.ior):
    _define(_function, MASK, MASK, 2, ir.IRBuilder.or_)
_define(operator.invert, MASK, MASK, 1, lambda builder, mask: builder.xor(mask, _BITS([1] * WIDTH)))
_define(operator.neg, LANES, LANES, 1, ir.IRBuilder.fneg)
_define(abs, LANES, LANES, 1, lambda builder, x: _call(builder, "fabs", _FLOATS, x))
_define(math.floor, LANES, LANES, 1, lambda builder, x: _call(builder, "floor", _FLOATS, x))
_define(math.sqrt, LANES, LANES, 1, lambda builder, x: _call(builder, "sqrt", _FLOATS, x))


def _primitive(result: Any, *operands: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a compiled function from one that takes an LLVM builder and values. Numbers are spread as needed."""

    def decorate(build: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = [context.cast(builder, *each) for each in zip(args, signature.args, operands)]
            made = build(builder, *values)
            return context.make_tuple(builder, result, made) if isinstance(made, list) else made

        def stub(*args: Any) -> Any:
            raise TypeError(f"{build.__name__} exists only in compiled code")

        stub.__name__ = stub.__qualname__ = build.__name__
        typers: list[Any] = [None, lambda a: result, lambda a, b: result, lambda a, b, c: result]
        typers.append(lambda a, b, c, d: result)
        type_callable(stub)(lambda context: typers[len(operands)])
        lower_builtin(stub, *[types.Any] * len(operands))(generate)
        return stub

    return decorate


@_primitive(LANES, LANES)
def splat(builder: Any, value: Any) -> Any:
    return value


def _on_floats_too(build: Callable[..., Any], count: int) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function for lanes, or for plain floats where no operand has lanes. Python runs its own body."""

    def decorate(function: Callable[..., Any]) -> Any:
        def result(*kinds: Any) -> Any:
            return LANES if LANES in kinds or MASK in kinds else types.float64

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            wanted = [*signature.args[:-2], signature.return_type, signature.return_type]
            return build(builder, *(context.cast(builder, *each) for each in zip(args, signature.args, wanted)))

        typers: dict[int, Any] = {2: lambda a, b: result(a, b), 3: lambda a, b, c: result(a, b, c)}
        type_callable(function)(lambda context: typers[count])
        lower_builtin(function, *[types.Any] * count)(generate)
        return function

    return decorate


@_on_floats_too(ir.IRBuilder.select, 3)
def where(mask: Mask, yes: Real, no: Real) -> Real:
    return yes if mask else no


@_on_floats_too(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), 2)
def least(a: Real, b: Real) -> Real:
    return a if a < b else b


@_on_floats_too(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), 2)
def most(a: Real, b: Real) -> Real:
    return a if a > b else b


@_primitive(types.float64, LANES, types.int64)
def in_lane(builder: Any, x: Any, lane: Any) -> Any:
    return builder.extract_element(x, lane)


@_primitive(LANES, LANES, types.int64, types.float64)
def with_lane(builder: Any, x: Any, lane: Any, value: Any) -> Any:
    """`x` with one lane replaced."""
    return builder.select(
        builder.icmp_signed("==", _INTEGERS(list(range(WIDTH))), _repeat(builder, lane)), _repeat(builder, value), x
    )


@_primitive(LANES, LANES)
def whole_number(builder: Any, word: Any) -> Any:
    """An integer field that was gathered as if it were a float. It must fit in 32 bits with its sign."""
    return builder.sitofp(builder.trunc(builder.bitcast(word, _INTEGERS), ir.VectorType(_I32, WIDTH)), _FLOATS)


@_primitive(MASK, LANES, LANES)
def share_a_bit(builder: Any, a: Any, b: Any) -> Any:
    """For two integer fields that were gathered as if they were floats."""
    return builder.icmp_unsigned(
        "!=", builder.and_(*(builder.bitcast(each, _INTEGERS) for each in (a, b))), _INTEGERS(None)
    )


@_primitive(types.int64, MASK)
def bits(builder: Any, mask: Any) -> Any:
    """Bit i is lane i, so this is 0 only if no lane is set."""
    return builder.zext(builder.bitcast(mask, ir.IntType(WIDTH)), _I64)


@_primitive(MASK, types.int64)
def from_bits(builder: Any, number: Any) -> Any:
    return builder.bitcast(builder.trunc(number, ir.IntType(WIDTH)), _BITS)


@_primitive(types.float64, LANES)
def lowest(builder: Any, x: Any) -> Any:
    """The least of the lanes that are not NaN."""
    return _call(builder, "vector.reduce.fmin", ir.DoubleType(), x)


def _row(builder: Any, address: Any, stride: Any, count: Any, lane: int) -> Any:
    """Lanes past `count` stand for the last world, so a short block runs the very same instructions."""
    index = builder.select(builder.icmp_signed("<", _I64(lane), count), _I64(lane), builder.sub(count, _I64(1)))
    return builder.inttoptr(builder.add(address, builder.mul(index, stride)), _FOUR.as_pointer())


def _join(builder: Any, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        picks = range(2 * vectors[0].type.count)
        vectors = [_shuffle(builder, a, b, picks) for a, b in zip(vectors[::2], vectors[1::2])]
    return vectors[0]


@_primitive(types.UniTuple(LANES, 4), types.int64, types.int64, types.int64)
def gather(builder: Any, address: Any, stride: Any, count: Any) -> Any:
    """Four adjacent floats from each of `count` records."""
    whole = _join(builder, [builder.load(_row(builder, address, stride, count, i), align=8) for i in range(WIDTH)])
    return [_shuffle(builder, whole, whole, range(field, 4 * WIDTH, 4)) for field in range(4)]


@_primitive(LANES, types.int64, types.int64, types.int64)
def gather_one(builder: Any, address: Any, stride: Any, count: Any) -> Any:
    """One float from each of `count` records."""
    result = _FLOATS(None)
    for lane in range(WIDTH):
        place = builder.bitcast(_row(builder, address, stride, count, lane), ir.DoubleType().as_pointer())
        result = builder.insert_element(result, builder.load(place, align=8), _I32(lane))
    return result


@_primitive(types.int64, types.int64, types.int64, types.int64, types.UniTuple(LANES, 4))
def scatter(builder: Any, address: Any, stride: Any, lanes: Any, values: Any) -> Any:
    """Write four adjacent floats to the record of each lane that has a bit in `lanes`.

    Adding zero turns -0.0 into 0.0: which of the two a lane holds can depend on work done for its neighbours.
    """
    whole = _join(builder, [builder.fadd(each, _FLOATS(None)) for each in cgutils.unpack_tuple(builder, values, 4)])
    spare = cgutils.alloca_once(builder, _FOUR)
    for lane in range(WIDTH):
        place = builder.inttoptr(builder.add(address, builder.mul(_I64(lane), stride)), _FOUR.as_pointer())
        wanted = builder.trunc(builder.lshr(lanes, _I64(lane)), ir.IntType(1))
        row = _shuffle(builder, whole, whole, range(lane, 4 * WIDTH, WIDTH))
        builder.store(row, builder.select(wanted, place, spare), align=8)
    return lanes


@inline
def clamp(x: Real, low: Real, high: Real) -> Real:
    return least(most(x, low), high)


@inline
def sign(x: Real) -> Real:
    return where(x < 0.0, -1.0, 1.0)


@inline
def choose(mask: Mask, yes: Vec, no: Vec) -> Vec:
    return where(mask, yes[0], no[0]), where(mask, yes[1], no[1]), where(mask, yes[2], no[2])


@inline
def choose_quat(mask: Mask, yes: Quat, no: Quat) -> Quat:
    return (*choose(mask, yes[:3], no[:3]), where(mask, yes[3], no[3]))


@inline
def nothing() -> Vec:
    return splat(0.0), splat(0.0), splat(0.0)


@inline
def magnitudes(v: Vec) -> Vec:
    return abs(v[0]), abs(v[1]), abs(v[2])


@inline
def tangents(n: Vec) -> tuple[Vec, Vec]:
    """Two unit vectors at right angles to each other and to the unit vector `n`."""
    s = sign(n[2])
    a = -1.0 / (s + n[2])
    b = n[0] * n[1] * a
    return (1.0 + s * n[0] * n[0] * a, s * b, -s * n[0]), (b, s + n[1] * n[1] * a, -n[1])

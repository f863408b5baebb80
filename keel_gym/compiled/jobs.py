"""Jobs: compiled loops over a range, in a form that any thread can call without Python.

A job's last three parameters are `thread, start, stop`: the number of the thread that runs it, and its part of the
range. It returns flags, and must give the same results however the range is cut.
"""

import types as python_types
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model, typeof_impl, unbox
from numba.np.arrayobj import populate_array

from keel_gym.compiled.jit import allocating_routine, intrinsic, kernel, routine
from keel_gym.compiled.work_queue import JOB_SIGNATURE, run_job


class Packed(int):
    """The address of arguments that never change. Unboxing them anew for each call would outweigh a small job."""

    kinds: tuple[Any, ...]
    kept: Any


class PackedType(types.Type):
    def __init__(self, kinds: tuple[Any, ...]) -> None:
        self.kinds = kinds
        super().__init__(f"Packed{kinds}")


register_model(PackedType)(lambda manager, kind: models.PrimitiveModel(manager, kind, cgutils.intp_t))
typeof_impl.register(Packed)(lambda packed, _: PackedType(packed.kinds))
unbox(PackedType)(lambda _, packed, context: context.unbox(types.int64, packed))


def _words(value: Any) -> Iterator[int]:
    if isinstance(value, np.ndarray):
        yield from (value.ctypes.data, *value.shape, *value.strides)
    elif isinstance(value, tuple):
        for each in value:
            yield from _words(each)
    else:
        yield value.__index__()


def pack(arguments: tuple[Any, ...]) -> Packed:
    """Takes arrays, whole numbers, bools, and tuples of those."""
    words = np.array([*_words(arguments)], np.int64)
    packed = Packed(words.ctypes.data)
    packed.kinds, packed.kept = tuple(map(numba.typeof, arguments)), (words, arguments)
    return packed


def _unpack(context: Any, builder: Any, kind: Any, word: Callable[[], Any]) -> Any:
    if isinstance(kind, types.Tuple | types.UniTuple | types.NamedTuple):
        return context.make_tuple(builder, kind, [_unpack(context, builder, each, word) for each in kind.types])
    if not isinstance(kind, types.Array):
        return context.cast(builder, word(), types.int64, kind)
    array, item = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    data = builder.inttoptr(word(), item.as_pointer())
    shape, strides = [word() for _ in range(kind.ndim)], [word() for _ in range(kind.ndim)]
    populate_array(array, data, shape, strides, context.get_abi_sizeof(item), None)
    return array._getvalue()


@intrinsic
def _defer(typing_context: Any, function: Any, packed: Any, rest: Any) -> Any:
    """The addresses of a function of `JOB_SIGNATURE` that calls `function`, and of its arguments on this stack."""
    called = typing_context.resolve_function_type(function, (*packed.kinds, *rest, *JOB_SIGNATURE.args[1:]), {})
    addresses = types.UniTuple(types.int64, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        saved = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, args[1:]))
        kind = context.call_conv.get_function_type(JOB_SIGNATURE.return_type, JOB_SIGNATURE.args)
        caller = cgutils.get_or_insert_function(builder.module, kind, f"{builder.function.name}.job")
        inner = type(builder)(caller.append_basic_block())
        address, *part = context.call_conv.get_arguments(caller)
        start, given = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(address, saved.type)), 2)
        words, index = inner.inttoptr(start, cgutils.intp_t.as_pointer()), iter(range(2**20))
        fixed = [
            _unpack(context, inner, each, lambda: inner.load(cgutils.gep(inner, words, next(index))))
            for each in packed.kinds
        ]
        values = [*fixed, *cgutils.unpack_tuple(inner, given, len(rest)), *part]
        flags = context.get_function(function, called)(inner, values)
        context.call_conv.return_value(inner, context.cast(inner, flags, called.return_type, types.int64))
        return context.make_tuple(
            builder, addresses, [builder.ptrtoint(each, cgutils.intp_t) for each in (caller, saved)]
        )

    return addresses(function, packed, rest), generate


_function: Any = None  # each copy of `_launch` has its own


def _launch(queue: int, packed: Packed, thread_count: int, pieces: int, count: int, rest: tuple[Any, ...]) -> int:
    function, arguments = _defer(_function, packed, rest)
    return run_job(queue, function, arguments, thread_count, pieces, count)


def _launcher(function: Any) -> Any:
    """A closure would do, but numba cannot cache one."""
    launch = python_types.FunctionType(_launch.__code__, globals() | {"_function": function}, function.__name__)
    launch.__module__, launch.__qualname__ = function.__module__, f"launch_{function.__name__}"
    return kernel(launch)


def job(function: Callable[..., int]) -> Any:
    """Run it through `Threads.bind`."""
    return _launcher(routine(function))


def allocating_job(function: Callable[..., int]) -> Any:
    return _launcher(allocating_routine(function))

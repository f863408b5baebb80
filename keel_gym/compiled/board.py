"""The shared memory through which threads split a job, with no lock and no Python.

Each seat is given a part of the range, and takes pieces from its front. With none left, it takes from the back of
the others'. So a seat keeps to the same worlds, which stay in its cache, and nobody waits for one that is asleep.
"""

import ctypes
import os
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils

from keel_gym.compiled.jit import inline, intrinsic, kernel, routine
from keel_gym.compiled.memory import load, store

JOB_SIGNATURE = types.int64(types.int64, types.int64, types.int64, types.int64)
OUT_OF_MEMORY = -1  # as a job's flags

# Three rows of words for the job, then one for each seat; they are long, so that no two share a cache line.
ROW, JOB_ROWS = 16, 3
SEATS, FUNCTION, ARGUMENTS, GRAIN = range(4)
DONE, FLAGS = ROW, ROW + 1
BUSY, DONE_BY_CALLER = 2 * ROW, 2 * ROW + 1
PART, ASLEEP, DISMISSED = range(3)  # a part is its start and its stop, in one word

_libraries: Any = ctypes
_give_way = _libraries.windll.kernel32.SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
binding.add_symbol("keel_give_way", ctypes.cast(_give_way, ctypes.c_void_p).value)
_yield = types.ExternalFunction("keel_give_way", types.int32())


def _atomic(build: Any, result: Any, operands: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, builder.inttoptr(args[0], cgutils.intp_t.as_pointer()), *args[1:])

    typed = result(*[types.int64] * operands), generate
    typers: list[Any] = [lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed]
    return intrinsic(typers[operands - 1])


_read = _atomic(lambda builder, word: builder.load_atomic(word, "seq_cst", 8), types.int64, 1)
_write = _atomic(lambda builder, word, value: builder.atomic_rmw("xchg", word, value, "seq_cst"), types.int64, 2)
_add = _atomic(lambda builder, word, value: builder.atomic_rmw("add", word, value, "seq_cst"), types.int64, 2)
_or = _atomic(lambda builder, word, value: builder.atomic_rmw("or", word, value, "seq_cst"), types.int64, 2)
_replace = _atomic(
    lambda builder, word, old, new: builder.extract_value(builder.cmpxchg(word, old, new, "seq_cst"), 1), types.bool_, 3
)


@intrinsic
def _call(typing_context: Any, function: Any, arguments: Any, seat: Any, start: Any, stop: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.call_conv.get_function_type(JOB_SIGNATURE.return_type, JOB_SIGNATURE.args)
        callee = builder.inttoptr(args[0], kind.as_pointer())
        status, flags = context.call_conv.call_function(builder, callee, types.int64, JOB_SIGNATURE.args, args[1:])
        return builder.select(status.is_ok, flags, flags.type(OUT_OF_MEMORY))

    return types.int64(types.int64, *JOB_SIGNATURE.args), generate


@inline
def _word(board: int, index: int, seat: int = -JOB_ROWS) -> int:
    return board + 8 * (ROW * (seat + JOB_ROWS) + index)


@inline
def _bounds(part: int) -> tuple[int, int]:
    return part >> 32, part & 0xFFFFFFFF


@routine
def _work(board: int, seat: int) -> int:
    """Returns how much of the range this seat did. A job stays on the board until each piece of it is reported."""
    seats, done, flags = load(_word(board, SEATS), np.int64), 0, 0
    for offset in range(seats):
        word = _word(board, PART, (seat + offset) % seats)
        while True:
            part = _read(word)
            start, stop = _bounds(part)
            if start == stop:
                break
            size = min(stop - start, max((stop - start) // 2, _read(_word(board, GRAIN))))
            first, left = (stop - size, part - size) if offset else (start, part + (size << 32))
            if _replace(word, part, left):
                function, arguments = _read(_word(board, FUNCTION)), _read(_word(board, ARGUMENTS))
                flags |= _call(function, arguments, seat, first, first + size)
                done += size
    if flags:
        _or(_word(board, FLAGS), flags)
    _add(_word(board, DONE), done)
    return done


@routine
def run_job(board: int, function: int, arguments: int, seats: int, pieces: int, count: int) -> int:
    """Share a job among the first seats, as seat 0, with each one's part cut no finer than into `pieces`.

    If another thread of the user's has the board, do it alone.
    """
    if seats < 2 or not _replace(_word(board, BUSY), 0, 1):
        return _call(function, arguments, 0, 0, count)
    store(_word(board, FUNCTION), function)
    store(_word(board, ARGUMENTS), arguments)
    store(_word(board, GRAIN), -(-count // (pieces * seats)))
    store(_word(board, DONE), 0)
    store(_word(board, FLAGS), 0)
    for seat in range(seats):
        _write(_word(board, PART, seat), (count * seat // seats) << 32 | count * (seat + 1) // seats)
    store(_word(board, DONE_BY_CALLER), _work(board, 0))
    while _read(_word(board, DONE)) < count:
        _yield()
    flags = _read(_word(board, FLAGS))
    _write(_word(board, BUSY), 0)
    return flags


@kernel
def serve(board: int, seat: int, patience: int) -> None:
    """Help with each job, until there has been none for `patience` polls."""
    _write(_word(board, ASLEEP, seat), 0)
    polls = 0
    while polls < patience and not _read(_word(board, DISMISSED, seat)):
        start, stop = _bounds(_read(_word(board, PART, seat)))
        if start < stop:
            _work(board, seat)
            polls = 0
        else:
            _yield()
            polls += 1
    _write(_word(board, ASLEEP, seat), 1)

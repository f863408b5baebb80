"""The shared memory through which threads split a job, with no lock and no Python.

Each thread is given a part of the range, and takes pieces from its front. With none left, it takes from the back of
the others'. So a thread keeps to the same worlds, which stay in its cache, and nobody waits for one that is asleep.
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

# Three rows of words for the job, then one for each thread; they are long, so that no two share a cache line.
ROW, JOB_ROWS = 16, 3
THREAD_COUNT, FUNCTION, ARGUMENTS, GRAIN = range(4)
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
def _call(typing_context: Any, function: Any, arguments: Any, thread: Any, start: Any, stop: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.call_conv.get_function_type(JOB_SIGNATURE.return_type, JOB_SIGNATURE.args)
        callee = builder.inttoptr(args[0], kind.as_pointer())
        status, flags = context.call_conv.call_function(builder, callee, types.int64, JOB_SIGNATURE.args, args[1:])
        return builder.select(status.is_ok, flags, flags.type(OUT_OF_MEMORY))

    return types.int64(types.int64, *JOB_SIGNATURE.args), generate


@inline
def _word(queue: int, index: int, thread: int = -JOB_ROWS) -> int:
    return queue + 8 * (ROW * (thread + JOB_ROWS) + index)


@inline
def _bounds(part: int) -> tuple[int, int]:
    return part >> 32, part & 0xFFFFFFFF


@routine
def _work(queue: int, thread: int) -> int:
    """Returns how much of the range this thread did. A job stays queued until each piece of it is reported."""
    thread_count, done, flags = load(_word(queue, THREAD_COUNT), np.int64), 0, 0
    for offset in range(thread_count):
        word = _word(queue, PART, (thread + offset) % thread_count)
        while True:
            part = _read(word)
            start, stop = _bounds(part)
            if start == stop:
                break
            size = min(stop - start, max((stop - start) // 2, _read(_word(queue, GRAIN))))
            first, left = (stop - size, part - size) if offset else (start, part + (size << 32))
            if _replace(word, part, left):
                function, arguments = _read(_word(queue, FUNCTION)), _read(_word(queue, ARGUMENTS))
                flags |= _call(function, arguments, thread, first, first + size)
                done += size
    if flags:
        _or(_word(queue, FLAGS), flags)
    _add(_word(queue, DONE), done)
    return done


@routine
def run_job(queue: int, function: int, arguments: int, thread_count: int, pieces: int, count: int) -> int:
    """Share a job among the first threads, as thread 0, with each one's part cut no finer than into `pieces`.

    If another thread of the user's has the work queue, do it alone.
    """
    if thread_count < 2 or not _replace(_word(queue, BUSY), 0, 1):
        return _call(function, arguments, 0, 0, count)
    store(_word(queue, FUNCTION), function)
    store(_word(queue, ARGUMENTS), arguments)
    store(_word(queue, GRAIN), -(-count // (pieces * thread_count)))
    store(_word(queue, DONE), 0)
    store(_word(queue, FLAGS), 0)
    for thread in range(thread_count):
        _write(
            _word(queue, PART, thread), (count * thread // thread_count) << 32 | count * (thread + 1) // thread_count
        )
    store(_word(queue, DONE_BY_CALLER), _work(queue, 0))
    while _read(_word(queue, DONE)) < count:
        _yield()
    flags = _read(_word(queue, FLAGS))
    _write(_word(queue, BUSY), 0)
    return flags


@kernel
def serve(queue: int, thread: int, patience: int) -> None:
    """Help with each job, until there has been none for `patience` polls."""
    _write(_word(queue, ASLEEP, thread), 0)
    polls = 0
    while polls < patience and not _read(_word(queue, DISMISSED, thread)):
        start, stop = _bounds(_read(_word(queue, PART, thread)))
        if start < stop:
            _work(queue, thread)
            polls = 0
        else:
            _yield()
            polls += 1
    _write(_word(queue, ASLEEP, thread), 1)

"""The decorators for compiled code, with one set of options and a cache that never goes stale."""

import functools
import hashlib
import importlib.util
import os
import re
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event, sigutils
from numba.core.ccallback import CFunc
from numba.extending import register_jitable
from numba.misc.appdirs import AppDirs

from keel_gym.compiled.cache import MendingCache
from keel_gym.compiled.interrupts import hold_ctrl_c_in_the_compiler

F = TypeVar("F", bound=Callable[..., Any])
Array = np.ndarray
Record = Any
"""One element of a structured array, with its fields as attributes."""

# No fastmath: reordered or fused arithmetic would break bit-for-bit results.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORT = re.compile(r"^from (keel_gym[\w.]*) import \(?\s*(\w+)", re.MULTILINE)
_PACKAGE_PARENT = Path(__file__).parents[2]


def inline(function: F) -> F:
    """A small helper, inlined into compiled callers. Called from Python, it stays plain Python."""
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)


def routine(function: F) -> F:
    """A larger helper, compiled once and called."""
    return register_jitable(_nrt=False, **_OPTIONS)(function)


def allocating_routine(function: F) -> F:
    return register_jitable(_nrt=True, **_OPTIONS)(function)


def kernel(function: F) -> F:
    """An entry point from Python. It releases the GIL; it allocates nothing, and so skips reference counting."""
    options: Any = {"nogil": True, "_nrt": False, **_OPTIONS}
    return _cached(function, numba.njit(function, **options))


def intrinsic(typer: Callable[..., Any]) -> Any:
    """A function written as LLVM instructions. Its callers leave out the typer's first argument."""
    return numba.extending.intrinsic(typer)


def callback(signature: Any, **options: Any) -> Callable[[Any], Any]:
    """A function that C code can call through its `address`."""

    def compile_now(function: Any) -> Any:
        compiled = _cached(function, CFunc(function, sigutils.normalize_signature(signature), {}, options))
        compiled.compile()
        return compiled

    return compile_now


def bind(function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
    """`partial(function, *fixed)` without numba's type dispatch, which outweighs a small kernel.

    The other arguments must keep the types and memory layout that they have in the first call.
    """

    def first_call(*rest: Any) -> Any:
        signature = tuple(numba.typeof(argument) for argument in (*fixed, *rest))
        bound().__setstate__((function.compile(signature), fixed, None, None))  # type: ignore[attr-defined, union-attr]
        return bound()(*rest)  # type: ignore[misc]

    call = functools.partial(first_call)
    bound = weakref.ref(call)
    return call


def _cached(function: Any, compiled: Any) -> Any:
    with _cache_folder(function.__module__), suppress(RuntimeError):  # nowhere to write: compile on every start
        compiled._cache = MendingCache(function)
    return compiled


@contextmanager
def _cache_folder(module: str) -> Iterator[None]:
    """numba notices edits to a kernel's own file only, so the folder's name covers all that it imports."""
    config: Any = numba.config
    previous = config.CACHE_DIR
    root = os.environ.get("KEEL_GYM_CACHE") or previous or AppDirs("keel_gym", appauthor=False).user_cache_dir
    config.CACHE_DIR = os.path.join(root, _fingerprint(module))
    try:
        yield
    finally:
        config.CACHE_DIR = previous


@functools.cache
def _fingerprint(module: str) -> str:
    path = _PACKAGE_PARENT / (module.replace(".", "/") + ".py")
    if not path.is_file():
        return ""
    source = importlib.util.decode_source(path.read_bytes())
    imported = (_fingerprint(name) or _fingerprint(f"{name}.{first}") for name, first in _IMPORT.findall(source))
    return hashlib.sha256("".join([source, *imported]).encode()).hexdigest()[:16]


class _Announcer(event.Listener):
    """Explains the pause of a first compile."""

    def __init__(self) -> None:
        self.said = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if not self.said and module.startswith("keel_gym."):
            self.said = True
            print("keel_gym: compiling kernels for this machine; later starts reuse them", file=sys.stderr, flush=True)

    def on_end(self, ended: Any) -> None:
        """Nothing to add."""


event.register("numba:compile", _Announcer())
hold_ctrl_c_in_the_compiler()

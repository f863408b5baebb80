"""A shard of the worlds in a process of its own. Tables travel through shared memory, commands over a socket."""

import mmap
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

import numpy as np

from keel_gym.engines.bullet.shard import COMMON, PER_WORLD, WRITTEN, Shard

# Run with -c rather than through multiprocessing, so that the user's script is never imported again.
_START = "import sys; sys.path[:] = sys.argv[3:]; from keel_gym.engines.bullet.worker import serve; serve()"


def _anonymous_file() -> Any:
    """It has no name, so it vanishes with the last process that holds it, however they end."""
    return open(os.memfd_create("keel_gym"), "rb+") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _map_arrays(descriptor: int, specs: dict[str, tuple[tuple[int, ...], np.dtype]]) -> dict[str, np.ndarray]:
    sizes = [-(-int(np.prod(shape)) * dtype.itemsize // 64) * 64 for shape, dtype in specs.values()]
    if os.fstat(descriptor).st_size < sum(sizes):
        os.ftruncate(descriptor, sum(sizes))
    memory, starts = mmap.mmap(descriptor, sum(sizes)), np.cumsum([0, *sizes])
    return {name: np.ndarray(*spec, memory, start) for (name, spec), start in zip(specs.items(), starts)}


def _untyped(table: np.ndarray) -> np.ndarray:
    """Whole rows as single items, which copy far faster than field by field. It keeps the strides."""
    return table.view(f"V{table.itemsize}")


class Worker:
    """The parent's handle on a worker process."""

    def __init__(self, *shard: Any) -> None:
        self._owner = os.getpid()
        self._memory = _anonymous_file()
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = theirs.fileno(), self._memory.fileno()
            # Its own session keeps Ctrl-C in the terminal from reaching it.
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, descriptors), *sys.path],
                pass_fds=descriptors, stdin=subprocess.DEVNULL, start_new_session=True,
            )  # fmt: skip
        self._connection = Connection(ours.detach())
        self._send(shard)

    def bind(self, tables: Any) -> None:
        own = {name: getattr(tables, name) for name in PER_WORLD}
        specs = {name: (array.shape, array.dtype) for name, array in own.items()}
        shared = _map_arrays(self._memory.fileno(), specs)
        self._pairs = {name: (_untyped(own[name]), _untyped(shared[name])) for name in PER_WORLD}
        self._send({"specs": specs, "tuning": tables.tuning, **{name: getattr(tables, name) for name in COMMON}})

    def start(self, substep: float, substeps: int) -> None:
        for own, shared in self._pairs.values():
            shared[...] = own
        self._send((substep, substeps))

    def finish(self) -> bytes:
        try:
            reply = self._connection.recv_bytes()
        except (EOFError, OSError):
            raise self._died() from None
        if reply[:1] == b"!":
            raise RuntimeError(f"a pybullet worker failed:\n{reply[1:].decode()}")
        for name in WRITTEN:
            own, shared = self._pairs[name]
            own[...] = shared
        return reply[1:]

    def close(self) -> None:
        self._connection.close()
        self._memory.close()
        if os.getpid() == self._owner:
            self.process.kill()
            self.process.wait()
        else:  # a forked child holds only a copy of the handle
            self.process.returncode = 0

    def _send(self, message: Any) -> None:
        try:
            self._connection.send_bytes(pickle.dumps(message))
        except OSError:
            raise self._died() from None

    def _died(self) -> RuntimeError:
        return RuntimeError(
            f"pybullet worker {self.process.pid} died with exit code {self.process.wait()}; if memory ran out, use "
            "fewer worlds. This step did not happen, and the next one starts a new worker"
        )


def _exit_with(parent: int) -> None:
    """The socket alone cannot tell, since the parent's forked children may hold it open."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def serve() -> None:
    connection, memory = Connection(int(sys.argv[1])), int(sys.argv[2])
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
    try:
        shard = Shard(*connection.recv())
        while True:
            message = connection.recv()
            if isinstance(message, dict):
                shard.bind(SimpleNamespace(**_map_arrays(memory, message.pop("specs")), **message))
            else:
                connection.send_bytes(b"=" + shard.step(*message))
    except (EOFError, ConnectionError):
        return
    except Exception:
        connection.send_bytes(b"!" + traceback.format_exc().encode())

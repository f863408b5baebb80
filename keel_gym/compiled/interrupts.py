"""Ctrl-C while numba compiles or loads a kernel, which can happen in any step.

LLVM calls back into Python, and an exception there is either lost or crashes the process. So the signal waits for the
compiler's next pass, or for its end.
"""

import signal
import threading
from typing import Any

from numba.core import event

_LOCK, _PASS = "numba:compiler_lock", "numba:run_pass"


class _Hold(event.Listener):
    def __init__(self) -> None:
        self._depth, self._held = 0, False
        self._handler: Any = None

    def notify(self, happened: Any) -> None:
        if threading.current_thread() is not threading.main_thread():  # which alone runs signal handlers
            return
        if happened.kind == _LOCK:
            super().notify(happened)
        elif happened.is_start and self._held:
            try:
                self._release()
            finally:  # the handler may have put another in its place
                self._take()

    def on_start(self, started: Any) -> None:
        if not self._depth:
            self._take()
        self._depth += 1

    def on_end(self, ended: Any) -> None:
        self._depth = max(self._depth - 1, 0)  # we may have been imported in mid-compile
        if not self._depth:
            self._release()

    def _take(self) -> None:
        if callable(signal.getsignal(signal.SIGINT)):
            self._handler = signal.signal(signal.SIGINT, self._hold)

    def _hold(self, *_: object) -> None:
        self._held = True

    def _release(self) -> None:
        handler, self._handler = self._handler, None
        if handler:
            signal.signal(signal.SIGINT, handler)
        if self._held:
            self._held = False
            handler(signal.SIGINT, None)


def hold_ctrl_c_in_the_compiler() -> None:
    listener = _Hold()
    for kind in (_LOCK, _PASS):
        event.register(kind, listener)

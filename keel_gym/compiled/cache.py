"""numba's cache of compiled functions, made to survive damage."""

from typing import Any

from numba.core.caching import FunctionCache


class MendingCache(FunctionCache):
    """A full disk or a power cut can leave half a file. numba would fail on it at every start; this compiles anew."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling damaged bytes can raise nearly anything
            self.flush()
            return None

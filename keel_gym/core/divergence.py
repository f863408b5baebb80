"""Keeping count of worlds whose physics diverged, in a batch that resets them by itself."""

import warnings

import numpy as np

from keel_gym.errors import BlowUpError

_WEIGHT = 0.2  # of a world's latest episode in its moving average
_TOO_MANY = 0.25


class Divergences:
    """A rare divergence costs one episode. Frequent ones mean that the task is unstable, and not worth training on."""

    def __init__(self, num_worlds: int) -> None:
        self.count, self._cause = 0, ""
        self._rates = np.zeros(num_worlds)

    def warn(self, error: BlowUpError) -> None:
        """Only the first one warns."""
        first, self._cause = not self._cause, str(error)
        if first:
            message = f'{error}. Its episode ends there, with info["diverged"] set; later ones will not warn'
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def record(self, ended: np.ndarray, diverged: np.ndarray | None) -> None:
        """`diverged` has a flag for each of the `ended` worlds."""
        if diverged is not None:
            self.count += int(diverged.sum())
        if self.count:
            self._rates[ended] += _WEIGHT * ((0.0 if diverged is None else diverged) - self._rates[ended])

    def raise_if_frequent(self) -> None:
        if self._rates.mean() > _TOO_MANY:
            raise BlowUpError(
                f"{self.count} episodes have diverged, over {_TOO_MANY:.0%} of the recent ones, so training stops. "
                f"The latest: {self._cause}"
            )

"""What the engines that run on threads have in common."""

import numpy as np

from keel_gym.engines.protocol import CONTACT

_RAW_CONTACT = np.dtype((np.void, CONTACT.itemsize))


def join_rows(by_seat: list[np.ndarray]) -> np.ndarray:
    """The contact rows that each thread found, as one array."""
    found = [rows for rows in by_seat if len(rows)] if len(by_seat) > 1 else by_seat
    if len(found) < 2:
        return (found or by_seat)[0]
    return np.concatenate([rows.view(_RAW_CONTACT) for rows in found]).view(CONTACT)  # raw bytes copy faster

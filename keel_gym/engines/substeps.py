"""How many substeps an engine takes when the user has fixed no count."""

import math

SUBSTEP_RATE = 240
MAX_DEFAULT_SUBSTEPS = 10
MAX_SUBSTEPS = 1000


def default_substeps(dt: float) -> int:
    """The fewest that are no longer than 1/240 s, but at most ten."""
    return max(1, min(math.ceil(dt * SUBSTEP_RATE - 1e-9), MAX_DEFAULT_SUBSTEPS))

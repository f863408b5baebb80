"""Physics engines: arrays in, arrays out. `protocol.py` is all that they and the bridge know of each other."""

import importlib
from typing import Any

from keel_gym.errors import suggest

ENGINES = {
    "pymunk": ((2,), "keel_gym.engines.munk.engine", "MunkEngine"),
    "pybullet": ((3,), "keel_gym.engines.bullet.engine", "BulletEngine"),
    "simd": ((2, 3), "keel_gym.engines.simd.engine", "SimdEngine"),
}


def engine_names(dimensions: int) -> tuple[str, ...]:
    """The engines for 2D or 3D, the default first."""
    return tuple(name for name, entry in ENGINES.items() if dimensions in entry[0])


def engine_class(name: str, dimensions: int) -> Any:
    names = engine_names(dimensions)
    if name not in names:
        raise ValueError(f'"{name}" is not a {dimensions}D engine{suggest(name, names)}')
    _, module, cls = ENGINES[name]
    return getattr(importlib.import_module(module), cls)

"""Which colour a shape has."""

import numpy as np

from keel_gym.compiled.jit import Array, Record, inline
from keel_gym.compiled.memory import record_at
from keel_gym.compiled.vectors import Vec
from keel_gym.components import Color
from keel_gym.ecs.component import schema_of
from keel_gym.engines.protocol import KINEMATIC, NO_SHAPE, PLANE, STATIC

_COLOR = schema_of(Color).dtype
_PALETTE = np.array([(0.95, 0.45, 0.25), (0.3, 0.6, 0.95), (0.4, 0.8, 0.45), (0.9, 0.35, 0.55), (0.65, 0.5, 0.9)])
_STATIC, _KINEMATIC = (0.62, 0.65, 0.7), (0.95, 0.8, 0.3)


@inline
def _share(value: float) -> float:
    return min(value, 1.0) if value > 0.0 else 0.0


@inline
def paint_of(
    colors: Array, world: int, slot: int, shape: Record, kind: int, planar: bool
) -> tuple[bool, Vec, float, int]:
    """Visibility, colour, checker and layer. `colors` has the address and stride of each slot's Color, or 0."""
    if colors[slot, 0]:
        color = record_at(colors[slot, 0] + world * colors[slot, 1], _COLOR)
        rgb = _share(color.r), _share(color.g), _share(color.b)
        return color.visible and shape.kind != NO_SHAPE, rgb, color.checker, color.layer
    pick = _PALETTE[slot % len(_PALETTE)]
    rgb = _STATIC if kind == STATIC else _KINEMATIC if kind == KINEMATIC else (pick[0], pick[1], pick[2])
    is_floor = shape.kind == PLANE or kind == STATIC and min(shape.size[0], shape.size[2]) > 4.0 * shape.size[1] > 0.0
    return shape.kind != NO_SHAPE and (planar or not shape.sensor), rgb, 1.0 if is_floor else 0.0, 0


@inline
def to_byte(value: float) -> np.uint8:
    return np.uint8(min(value, 1.0) * 255.0 + 0.5)

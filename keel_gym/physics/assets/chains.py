"""2D terrain as a chain of segments."""

import dataclasses
from typing import Any

import numpy as np

from keel_gym.components import BodyType, Collider2D, Part, RigidBody2D, ShapeType2D, Transform2D
from keel_gym.ecs import World
from keel_gym.errors import PhysicsError

MAX_POINTS = 10_000


def spawn_chain(world: World, points: Any, *components: Any, closed: bool = False, name: str | None = None) -> int:
    """Spawn a static body whose parts are segments from each of `points`, shaped (n, 2), to the next. Returns it.

    Bodies meet it from either side, and slide over its corners without catching. `closed` joins the last point to the
    first. A `Collider2D` among `components` gives every segment its material, filters and `segment_radius`. The other
    components go to the body, such as a `Color`, or a `Transform2D` that places the points.

    Raises `PhysicsError` unless there are 2 to 10,000 finite points, each apart from the one before it.
    """
    try:
        corners = np.array(points, float)
    except (TypeError, ValueError):
        corners = np.zeros(0)
    if corners.ndim != 2 or corners.shape[1] != 2 or not 2 <= len(corners) <= MAX_POINTS:
        raise PhysicsError(f"a chain's points must be 2 to {MAX_POINTS:,} rows of (x, y)")
    if not np.isfinite(corners).all():
        raise PhysicsError("a chain's points must be finite")
    if closed and (corners[0] != corners[-1]).any():
        corners = np.vstack([corners, corners[0]])
    ways = np.diff(corners, axis=0)
    if not ways.any(axis=1).all():
        raise PhysicsError(f"a chain's point {ways.any(axis=1).argmin() + 1} repeats the one before it; leave it out")
    given: dict[type, Any] = {Transform2D: Transform2D(), RigidBody2D: RigidBody2D(body_type=BodyType.STATIC)}
    given |= {type(component): component for component in components}
    collider: Any = given.pop(Collider2D, Collider2D())
    body = world.spawn(*given.values(), name=name)
    for (x, y), (dx, dy) in zip((corners[:-1] + ways / 2).tolist(), ways.tolist()):
        segment = dataclasses.replace(collider, shape_type=ShapeType2D.SEGMENT, width=float(np.hypot(dx, dy)))
        world.spawn(Transform2D(x, y, float(np.arctan2(dy, dx))), segment, Part(body))
    return body

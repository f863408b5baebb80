"""Catching a box whose `shape_type` was forgotten, which would be simulated as a ball of the default radius."""

from collections.abc import Iterable
from typing import Any

from keel_gym.components import Collider2D, Collider3D
from keel_gym.ecs import World
from keel_gym.errors import PhysicsError

_SIZES: dict[Any, tuple[str, ...]] = {Collider2D: ("width", "height"), Collider3D: ("size_x", "size_y", "size_z")}


class StoredEntities(set[int]):
    """The resource that lists what came from a scene. Scenes have always loaded with such sizes, so they only warn."""


def stray_sizes(cls: Any, fields: Any) -> Any:
    """Whether a collider's fields, or each of some rows of them, give box sizes to the default ball."""
    sized = sum(fields[name] != getattr(cls, name) for name in _SIZES[cls]) > 0
    return sized & (fields["shape_type"] == cls.shape_type) & (fields["radius"] == cls.radius)


def complaint(cls: Any) -> str:
    ball = "circle" if cls is Collider2D else "sphere"
    return (
        f"{cls.__name__} has {' or '.join(_SIZES[cls])}, which a {ball} ignores, and the default radius; "
        f"set shape_type to BOX, or give the {ball} a radius"
    )


def refuse_stray_sizes(world: World, cls: Any, arrivals: Iterable[int]) -> None:
    new = set(arrivals) - (world.get_resource(StoredEntities) or set())
    for archetype in world.store.archetypes.values() if new else ():
        if cls in archetype.columns:
            for row in stray_sizes(cls, archetype.columns[cls].data[0, : len(archetype.entities)]).nonzero()[0]:
                if archetype.entities[row] in new:
                    raise PhysicsError(f"{world.store.describe(archetype.entities[row])}: {complaint(cls)}")

"""Pools: a fixed number of entities that come and go, each world on its own."""

from typing import Any

import numpy as np

from keel_gym.ecs.component import component, schema_of
from keel_gym.ecs.storage import Store
from keel_gym.errors import PoolFullError, suggest


@component
class Pooled:
    """Marks a pool's member. A dead one neither collides nor shows."""

    alive: bool = False
    generation: int = 0  # counts this member's lives, so physics never mistakes a new one for the last


def members_of(store: Store, pool: str) -> tuple[int, ...]:
    if pool not in store.pools:
        raise ValueError(f'no pool is named "{pool}"{suggest(pool, store.pools)}')
    return store.pools[pool]


def revive(store: Store, worlds: np.ndarray, pool: str, components: tuple[Any, ...]) -> np.ndarray:
    """Bring the first dead member of each world to life; returns which member that was."""
    members = members_of(store, pool)
    if members[0] not in store.archetype_of:
        raise RuntimeError(f'pool "{pool}" is not in the world yet; call world.flush() first')
    archetype = store.archetype_of[members[0]]
    values = dict(store.pool_templates[pool])
    for instance in components:
        if type(instance) not in values:
            raise ValueError(f'the members of pool "{pool}" have no {type(instance).__name__}')
        values[type(instance)] = schema_of(type(instance)).table(instance, worlds.shape)
    rows = np.array([store.row_of[member] for member in members])
    status = archetype.columns[Pooled]
    alive = status.fields["alive"][worlds[:, None], rows]
    full = alive.all(axis=1) & ~store.ignored[worlds]
    if full.any():
        raise PoolFullError(
            f'pool "{pool}" is full in world {worlds[full][0]}: all {len(members)} members are alive; '
            "despawn one first, or raise its capacity"
        )
    chosen = alive.argmin(axis=1)
    place = worlds, rows[chosen]
    for cls, rows_of_values in values.items():
        archetype.columns[cls].data[place] = rows_of_values
        archetype.columns[cls].wrote(None, worlds)
    status.fields["alive"][place] = True
    status.fields["generation"][place] += 1
    status.wrote(None, worlds)
    store.writes += 1
    return chosen

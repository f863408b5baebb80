"""Pools: a fixed number of entities that come and go, each world on its own."""

from typing import Any

import numpy as np

from keel_gym.ecs.component import component, given_fields, schema_of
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


def revive(store: Store, worlds: np.ndarray, pool: str, components: tuple[Any, ...], wanted: np.ndarray) -> np.ndarray:
    """Bring each world's first dead members to life, one for each of its true entries in `wanted`.

    Returns, in the shape of `wanted`, which member each became, or -1.
    """
    members = members_of(store, pool)
    if members[0] not in store.archetype_of:
        raise RuntimeError(f'pool "{pool}" is not in the world yet; call world.flush() first')
    archetype = store.archetype_of[members[0]]
    values = {cls: np.full(wanted.shape, template) for cls, template in store.pool_templates[pool].items()}
    for instance in components:
        if type(instance) not in values:
            raise ValueError(f'the members of pool "{pool}" have no {type(instance).__name__}')
        for name, value in given_fields(instance).items():
            values[type(instance)][name] = schema_of(type(instance)).convert(name, value, wanted.shape)
    rows = np.array([store.row_of[member] for member in members])
    status = archetype.columns[Pooled]
    alive = status.fields["alive"][worlds[:, None], rows]
    asked = wanted.reshape(len(worlds), wanted.size // max(len(worlds), 1))
    dead = len(members) - alive.sum(axis=1)
    full = (asked.sum(axis=1) > dead) & ~store.ignored[worlds]
    if full.any():
        first = full.argmax()
        raise PoolFullError(
            f'pool "{pool}" is full in world {worlds[first]}: {len(members) - dead[first]} of its {len(members)} '
            f"members are alive, and {asked[first].sum()} more were asked for; despawn some, or raise its capacity"
        )
    index, column = asked.nonzero()
    rank = np.minimum(asked.cumsum(axis=1)[index, column], len(members)) - 1  # an ignored world may ask for too many
    chosen = np.full(asked.shape, -1)
    chosen[index, column] = picked = alive.argsort(axis=1, kind="stable")[index, rank]
    place = worlds[index], rows[picked, None]
    for cls, table in values.items():
        archetype.columns[cls].write(*place, {name: table[name][wanted][:, None] for name in table.dtype.names or ()})
    status.write(*place, {"alive": True, "generation": status.fields["generation"][place[0][:, None], place[1]] + 1})
    return chosen.reshape(wanted.shape)

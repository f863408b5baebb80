"""What pybullet cannot simulate rightly, beyond the features that it lacks."""

from collections import Counter

import numpy as np

from keel_gym.engines.bullet.assembly import MAX_LINKS
from keel_gym.engines.bullet.client import MAX_FRICTION
from keel_gym.engines.filters import collision_filter
from keel_gym.engines.protocol import NO_SHAPE, SPRING, STATIC, Tables, Unsupported
from keel_gym.engines.trees import Forest

_MAX_TRIANGLES = 40_000  # pybullet takes 131,072 vertices in one shape


def check_trees(tables: Tables) -> None:
    topology, forest = tables.joint_topology, Forest(tables.joint_topology)
    root_of = {child: forest.root_of(child) for child in forest.parent_of}
    for joint, edge in enumerate(topology):
        if not edge["in_tree"] and edge["kind"] != SPRING:
            raise Unsupported(
                "pybullet joins bodies only into trees, and this joint's child already hangs from another joint; "
                'swap parent and child, or use engine="simd" for a loop',
                joint=joint,
            )
    for joint in np.flatnonzero(topology["mimic"] >= 0).tolist():
        if root_of[topology["child"][joint]] != root_of[topology["child"][topology["mimic"][joint]]]:
            raise Unsupported('on pybullet a joint can mimic only one of its own tree; use engine="simd"', joint=joint)
    if root_of or (tables.next_part >= 0).any():
        moving = (tables.kinds != STATIC).any(axis=0)
        sizes = Counter(root_of.get(body, body) for body in tables.owners.tolist() if moving[body])
        sizes.update(root_of[child] for child in topology["child"][topology["stacked"] != 0].tolist())
        for root, size in sizes.items():
            if size > MAX_LINKS:
                slot = root if root >= 0 else next(child for child in root_of if root_of[child] == root)
                raise Unsupported(f"pybullet allows {MAX_LINKS} jointed bodies and Parts in one piece", slot)


def check_shapes(tables: Tables) -> None:
    shapes = tables.shapes if tables.shapes.strides[0] else tables.shapes[:1]
    if len(tables.geometry.heights):
        cells = (tables.geometry.info["grid"] - 1).clip(0).prod(axis=1)
        for world, slot in np.argwhere((shapes["concave"] != 0) & (2 * cells[shapes["mesh"]] > _MAX_TRIANGLES))[
            :1
        ].tolist():
            raise Unsupported(
                f'pybullet takes a height field of up to {_MAX_TRIANGLES // 2:,} cells; use engine="simd"',
                slot,
                world=world,
            )
    if shapes["friction"].max(initial=0.0) ** 2 <= MAX_FRICTION:
        return
    friction = shapes["friction"] * ((shapes["kind"] != NO_SHAPE) & (shapes["sensor"] == 0))
    for world in np.flatnonzero(np.sort(friction)[:, -2:].prod(axis=1) > MAX_FRICTION).tolist():
        rough, others = np.flatnonzero(friction[world] ** 2 > MAX_FRICTION)[:, None], np.arange(shapes.shape[1])
        products = friction[world, rough] * friction[world] * collision_filter(tables, world, rough, others).passes()
        if products.max() > MAX_FRICTION:
            raise Unsupported(
                f"its friction times that of a collider that it may touch is {products.max():g}, and pybullet caps "
                f'that at {MAX_FRICTION:g}; lower one of them, or use engine="simd"',
                int(rough[products.max(axis=1).argmax(), 0]),
                world=world,
            )

"""Sorting joints into trees, which are solved exactly, and the rest. It depends on the layout alone."""

from typing import NamedTuple

import numpy as np

from keel_gym.engines.protocol import BALL, FIXED, HINGE, SLIDER, SPRING, THE_WORLD, record

# A contact costs as much as its body has freedoms, so a longer chain would cost the square of its length.
MAX_DEPTH = 32
_ROOT_FREEDOMS = 6
_FREEDOMS = {HINGE: 1, SLIDER: 1, FIXED: 0, BALL: 3}

MEMBER = record(
    in_tree=np.int64, parent=np.int64, node=np.int64, modes=np.int64, start=np.int64, own=np.int64, depth=np.int64,
    path=(np.int64, MAX_DEPTH), driven=np.int64, burden=np.int64, bears=np.int64,
)  # fmt: skip
"""A body's place in a tree. `path[:depth]` lists the freedoms that move it, from the root's on, and those from `own`
on are its joint's. It has a mode for each, from `modes` on. A block whose root is still begins at `start`.
`driven` is whether its joint has a motor or a limit in any lane. A body that `bears` others shares its `burden` with
its last child, so that a whole chain needs only one, which stays in the cache."""


class Forest(NamedTuple):
    """The slot after the last stands for the world."""

    members: np.ndarray  # by slot
    order: np.ndarray  # the slots that are in a tree, each after its parent
    links: np.ndarray  # with `in_tree` cleared throughout a mechanism that has a loop or is too deep
    freedoms: int
    modes: int


def _in_plain_trees(links: list[tuple[int, ...]]) -> list[bool]:
    top: dict[int, int] = {}
    depth, tangled = {THE_WORLD: 0}, set[int]()
    for kind, parent, child, in_tree in links:
        if in_tree:
            top[child] = child if parent == THE_WORLD else top.get(parent, parent)
            depth[child] = depth.get(parent, _ROOT_FREEDOMS) + _FREEDOMS[kind]
            if depth[child] > MAX_DEPTH:
                tangled.add(top[child])
        elif kind != SPRING:
            tangled.update(top.get(body, body) for body in (parent, child))
    return [bool(in_tree) and top[child] not in tangled for _, _, child, in_tree in links]


def plant(links: np.ndarray, slots: int) -> Forest:
    members, links = np.zeros(slots + 1, MEMBER), links.copy()
    links["in_tree"] = _in_plain_trees(links[["kind", "parent", "child", "in_tree"]].tolist())
    links["parent"][links["parent"] == THE_WORLD] = slots
    paths: dict[int, list[int]] = {}
    freedoms, modes = 0, 1  # mode 0 stands for none

    def join(slot: int, parent: int, count: int) -> None:
        nonlocal freedoms, modes
        inherited = paths.get(parent, [])
        path = [*inherited, *range(freedoms, freedoms + count)]
        padded = path + [0] * (MAX_DEPTH - len(path))
        members[slot] = 1, parent, len(paths), modes, 0, len(inherited), len(path), padded, 0, len(paths), 0
        paths[slot], freedoms, modes = path, freedoms + count, modes + len(path)

    for kind, parent, child, *_ in links[links["in_tree"] != 0].tolist():
        if parent not in paths:
            join(parent, -1, 0 if parent == slots else _ROOT_FREEDOMS)
        join(child, parent, _FREEDOMS[kind])
    last_child = {int(members["parent"][slot]): slot for slot in paths}
    for slot in paths:
        if slot in last_child:
            members["bears"][slot], members["burden"][last_child[slot]] = 1, members["burden"][slot]
    return Forest(members, np.array(list(paths), np.int64), links, freedoms, modes)

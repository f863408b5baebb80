"""Sorting joints into trees, and the rest."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from keel_gym.engines.protocol import BALL, HINGE, SLIDER, SPRING


class Edge(NamedTuple):
    """A joint's entity, then those of its fields that are part of the layout."""

    entity: int
    joint_type: int
    parent: int
    child: int
    stacked: bool
    mimic: int
    in_tree: bool = False


def order_joints(joints: list[Edge], refusal: Callable[[int, str], Exception]) -> list[Edge]:
    """The trees depth first, each stacked joint after the one it follows; then springs, and joints that close loops."""
    below, stacks = defaultdict[int, list[int]](list), dict[int, list[Edge]]()
    by_entity = {joint.entity: joint for joint in joints}
    for joint in sorted(joints):
        problem = _problem(joint, stacks.get(joint.child, []), by_entity)
        if problem:
            raise refusal(joint.entity, problem)
        if joint.stacked:
            stacks[joint.child].append(joint)
        elif joint.joint_type != SPRING and joint.child not in stacks:
            stacks[joint.child] = [joint]
            below[joint.parent].append(joint.child)
    ordered, visited = [], set()
    for root in sorted(below, key=lambda body: (body in stacks, body)):  # a ring has no root, so any member serves
        waiting = [] if root in visited else below[root][::-1]
        visited.add(root)
        while waiting:
            body = waiting.pop()
            if body not in visited:
                visited.add(body)
                ordered += stacks[body]
                waiting += below.get(body, [])[::-1]
    others = sorted(set(joints) - set(ordered))
    for joint in others:
        if joint.stacked:
            raise refusal(joint.entity, "stacked: a joint that closes a ring cannot be stacked")
    return [joint._replace(in_tree=True) for joint in ordered] + others


def _problem(joint: Edge, stack: list[Edge], by_entity: dict[int, Edge]) -> str | None:
    if joint.parent == joint.child:
        return "parent and child must be different bodies"
    if joint.stacked and not (stack and stack[0].parent == joint.parent):
        return "stacked needs an earlier joint that hangs this child from the same parent"
    if joint.stacked and {joint.joint_type, stack[0].joint_type} - {HINGE, SLIDER, BALL}:
        return "stacked needs a HINGE, SLIDER or BALL, after another of those"
    leader, followed = joint, set()
    while leader.mimic:
        followed.add(leader.entity)
        if leader.mimic not in by_entity or leader.mimic in followed:
            return f"mimic leads to {leader.mimic}, which is no other joint, or one that mimics this one"
        leader = by_entity[leader.mimic]
        if {joint.joint_type, leader.joint_type} - {HINGE, SLIDER}:
            return "mimic couples only HINGE and SLIDER joints"
    return None

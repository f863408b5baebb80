"""The kinematic trees that a joint topology describes."""

from collections import defaultdict

import numpy as np


class Forest:
    """Bodies are slots, or THE_WORLD, and joints are rows of the topology. Every order is depth first."""

    def __init__(self, topology: np.ndarray) -> None:
        self.parent_of: dict[int, int] = {}  # for each body that hangs from a tree joint
        self.joints_of: dict[int, list[int]] = defaultdict(list)  # those that it hangs from, in the order they act
        self.children_of: dict[int, list[int]] = defaultdict(list)
        for joint, (parent, child, in_tree) in enumerate(topology[["parent", "child", "in_tree"]].tolist()):
            if in_tree:
                if child not in self.parent_of:
                    self.children_of[parent].append(child)
                self.parent_of[child] = parent
                self.joints_of[child].append(joint)

    def lineage(self, body: int) -> list[int]:
        """The bodies from a tree's root down to this one."""
        bodies = [body]
        while bodies[-1] in self.parent_of:
            bodies.append(self.parent_of[bodies[-1]])
        return bodies[::-1]

    def root_of(self, body: int) -> int:
        return self.lineage(body)[0]

    def path(self, body: int) -> list[int]:
        """The joints between a body's root and the body."""
        return [joint for each in self.lineage(body)[1:] for joint in self.joints_of[each]]

    def subtree(self, body: int) -> list[int]:
        """A body, and all that hang from it."""
        found, stack = [], [body]
        while stack:
            found.append(stack.pop())
            stack += self.children_of.get(found[-1], [])[::-1]
        return found

"""The links and degrees of freedom (DoFs) that a layout compiles to, the same in every world."""

import numpy as np

from keel_gym.compiled.jit import Record, inline
from keel_gym.engines.protocol import BALL, FIXED, HINGE, SLIDER, SPRING, THE_WORLD, Tables, record
from keel_gym.engines.trees import Forest

FREE, PLANAR = 5, 6  # how a root is joined to the world, in 3D and in 2D
_DOFS = {HINGE: 1, SLIDER: 1, FIXED: 0, BALL: 3, FREE: 6, PLANAR: 3}
_COORDINATES = _DOFS | {BALL: 4, FREE: 7}
_INT = np.int64

LINK = record(
    kind=_INT, parent=_INT, child=_INT, joint=_INT, dof=_INT, dofs=_INT, coordinate=_INT, top=_INT, first=_INT,
    last=_INT, carried=_INT, lone=_INT, coupled=_INT, history=_INT,
)  # fmt: skip
"""One joint of a tree, or a root's freedom. A body's `first` link hangs from its parent, and its others from the body
itself. Spatial vectors are taken about a point of the body `top`. The parent of a `carried` link has DoFs, a `lone`
root bears nothing, and the motion of a `coupled` link changes some inertia."""

JOINT_PLACE = record(kind=_INT, parent=_INT, child=_INT, dof=_INT, dofs=_INT, coordinate=_INT, mimic=_INT, history=_INT)
"""By joint. `dof` is -1 for a spring, and for a joint that closes a loop."""

# A world's history is what one step leaves for the next. It begins with these words.
HAS_HISTORY, PEAK_RATE, _FIRST_WORD = range(3)
# Under the rigid law, a joint's holds its rows' forces: these, then one for a mimic or a few for a loop.
MOTOR_WORD, FRICTION_WORD, LOWER_WORD, UPPER_WORD, FURTHER_WORDS = range(5)
_LOOP_WORDS = 7

ROTATION = 0.025  # radians: what a mechanism may turn by in a substep of the rigid law


@inline
def slides_of(root: Record) -> int:
    """How many of a root's DoFs are translations. They come first."""
    return 2 if root.kind == PLANAR else 3


class Mechanism:
    """`moving` marks the slots whose body moves in some world. The slot after the last stands for the world itself.

    Under the rigid law, lone bodies have a diagonal inertia and need no tree's algorithms. Their links and DoFs come
    last, after the `tree_links` and the `tree_dofs`. The history's layout does not depend on `moving`, so it is the
    same in a batch as in its singles.
    """

    def __init__(self, tables: Tables, moving: np.ndarray) -> None:
        self._tables, self._forest = tables, Forest(tables.joint_topology)
        self._world, self._rigid = len(tables.owners), tables.soft is None
        self._dof_words = (
            1 + self._rigid
        )  # its last acceleration, and under the rigid law the constraints' part of that
        self._links: list[tuple[int, ...]] = []
        self._parents: list[int] = []
        self._dof_history: list[int] = []
        self.coordinates, self.history = 0, _FIRST_WORD
        self.last_dofs = np.full(self._world + 1, -1)  # by slot: the DoF nearest the body, of those that move it
        self.tops = np.arange(self._world + 1)
        self.joints = np.zeros(len(tables.joint_topology), JOINT_PLACE)
        self._place_joints()
        self.row_words = range(_FIRST_WORD, self.history)

        bodies = np.flatnonzero(tables.owners == self.tops[:-1]).tolist()
        roots = [body for body in bodies if body not in self._forest.parent_of]
        lone = [root for root in roots if self._rigid and root not in self._forest.children_of]
        self._add_branches(THE_WORLD)
        for root in sorted(set(roots) - set(lone)):
            self._add_root(root, moving[root])
            self._add_branches(root)
        self.tree_links, self.tree_dofs = len(self._links), len(self._parents)
        for root in lone:
            self._add_root(root, moving[root])

        self.still = np.array([root for root in roots if not moving[root]], _INT)
        self.links = np.array(self._links, LINK)
        self.parents, self.dof_history = np.array(self._parents, _INT), np.array(self._dof_history, _INT)
        paths: list[list[int]] = []
        for dof, parent in enumerate(self._parents):
            paths.append([*paths[parent], dof] if parent >= 0 else [dof])
        self.depths = np.array([len(path) - 1 for path in paths], _INT)
        self.columns = np.array([dof for path in paths for dof in path], _INT)
        self.starts = np.concatenate([[0], np.cumsum(self.depths + 1)])
        hung = sum(owner in self._forest.parent_of for owner in tables.owners.tolist())
        self.warm_starts = self._rigid * (2 * hung + 6 * (self._world - hung))  # the contacts that a world remembers

    def _reserve(self, words: int) -> int:
        self.history += words
        return self.history - words

    def _place_joints(self) -> None:
        for row, joint in enumerate(self._tables.joint_topology):
            parent = self._world if joint["parent"] == THE_WORLD else joint["parent"]
            words = FURTHER_WORDS + (joint["mimic"] >= 0) if joint["in_tree"] else FURTHER_WORDS + _LOOP_WORDS
            words = 0 if not self._rigid or joint["kind"] == FIXED and joint["in_tree"] else words
            dofs = 1 if joint["kind"] == SPRING else _DOFS[joint["kind"]]
            self.joints[row] = joint["kind"], parent, joint["child"], -1, dofs, -1, joint["mimic"], self._reserve(words)

    def _add_root(self, body: int, moves: bool) -> None:
        kind, lone = PLANAR if self._tables.planar else FREE, body not in self._forest.children_of
        history = self._reserve(0 if lone else 6)  # its velocity, in case it is kinematic
        self._reserve(0 if lone and self._rigid else _DOFS[kind] * self._dof_words)
        if moves:
            self._add_link(kind, self._world, body, -1, history, (True, True, False, lone, not lone))

    def _add_branches(self, root: int) -> None:
        forest = self._forest
        for body in forest.subtree(root)[1:]:
            parent, joints = forest.parent_of[body], forest.joints_of[body]
            self.tops[body] = body if parent == THE_WORLD else self.tops[parent]
            self.last_dofs[body] = self.last_dofs[parent]
            for joint in joints:
                place, first = self.joints[joint], joint == joints[0]
                kind = int(place["kind"])
                coupled = kind == BALL or len(joints) > 1 or parent != root or body in forest.children_of
                flags = first, joint == joints[-1], self.last_dofs[body] >= 0, False, coupled
                place["dof"], place["coordinate"] = len(self._parents), self.coordinates
                history = self._reserve(_DOFS[kind] * self._dof_words)
                self._add_link(kind, place["parent"] if first else body, body, joint, history, flags)

    def _add_link(self, kind: int, parent: int, body: int, joint: int, history: int, flags: tuple[bool, ...]) -> None:
        first, dofs = len(self._parents), _DOFS[kind]
        self._links.append((kind, parent, body, joint, first, dofs, self.coordinates, self.tops[body], *flags, history))
        self.coordinates += _COORDINATES[kind]
        for number in range(dofs):
            self._parents.append(self.last_dofs[body])
            self._dof_history.append(self.history - (dofs - number) * self._dof_words)
            self.last_dofs[body] = first + number

"""How many substeps an engine takes when the user has fixed no count."""

import math

import numpy as np

from keel_gym.engines.protocol import DYNAMIC, HINGE, SPRING, Tables, Unsupported

SUBSTEP_RATE = 240
MAX_DEFAULT_SUBSTEPS = 10
MAX_SUBSTEPS = 1000


def default_substeps(dt: float) -> int:
    """The fewest that are no longer than 1/240 s, but at most ten."""
    return max(1, min(math.ceil(dt * SUBSTEP_RATE - 1e-9), MAX_DEFAULT_SUBSTEPS))


def longest_substeps(tables: Tables) -> np.ndarray:
    """By world and joint: the longest substep in which its spring and damping, as explicit forces, do not overshoot.

    With w an upper bound on the inverse effective mass along the joint, that is 1 / max(damping w, sqrt(stiffness w)).
    """
    longest = np.full(tables.joints.shape, math.inf)
    for index in np.flatnonzero(((tables.joints["damping"] > 0) | (tables.joints["stiffness"] > 0)).any(axis=0)):
        edge, joint = tables.joint_topology[index], tables.joints[:, index]
        vector, scalar = joint["rest"][:, :3], joint["rest"][:, 3:]
        twice = 2 * np.cross(joint["axis"], vector)
        childs_axis = joint["axis"] + scalar * twice + np.cross(twice, vector)
        inverse_mass = np.zeros(len(joint))
        for side, axis in (("child", childs_axis), ("parent", joint["axis"])):
            moves = (tables.kinds[:, edge[side]] == DYNAMIC) & (edge[side] >= 0)
            body = tables.bodies[moves, edge[side]]
            if edge["kind"] == HINGE:
                inverse_mass[moves] += (axis[moves] ** 2 / body["inertia"]).sum(axis=1)
            else:
                arm = (joint[f"{side}_anchor"][moves] ** 2).sum(axis=1) * (edge["kind"] == SPRING)
                inverse_mass[moves] += 1 / body["mass"] + arm / body["inertia"].min(axis=1)
        rate = np.maximum(joint["damping"] * inverse_mass, np.sqrt(joint["stiffness"] * inverse_mass))
        np.divide(1.0, rate, out=longest[:, index], where=rate > 0)
    return longest


class SpringSubsteps:
    """The count for an engine that applies springs and damping as forces."""

    def __init__(self, tables: Tables) -> None:
        self._tables, self._revision = tables, -1
        self._longest = self._planned = math.inf

    def plan(self) -> None:
        """Call it from `Engine.check`. A batch decides once, so that no world's count depends on another's joints."""
        self._measure()
        self._planned = self._longest

    def count(self, dt: float, substeps: int | None) -> int:
        """`substeps`, or else enough of them. Raises `Unsupported` if some joint is too stiff for that many."""
        if self._revision != self._tables.model_revision:
            self._measure()
        substeps = substeps or max(default_substeps(dt), min(math.ceil(dt / self._planned), MAX_SUBSTEPS))
        if dt > substeps * self._longest * (1 + 1e-9):
            longest = longest_substeps(self._tables)
            world, joint = np.unravel_index(longest.argmin(), longest.shape)
            raise Unsupported(
                f"this joint's stiffness or damping is too high for {substeps} substeps; lower it, make its bodies "
                f"heavier, or set substeps={math.ceil(dt / self._longest)}",
                joint=int(joint),
                world=int(world),
            )
        return substeps

    def _measure(self) -> None:
        self._revision = self._tables.model_revision
        self._longest = float(longest_substeps(self._tables).min(initial=math.inf))

"""A body and the joints that move it, for Jacobians and inverse kinematics."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keel_gym.engines.protocol import HINGE, JOINT_STATE, SLIDER
from keel_gym.errors import PhysicsError
from keel_gym.physics.queries.jacobians import Chain, solve_chain

if TYPE_CHECKING:
    from keel_gym.physics.queries.cache import Queries


class Solution(NamedTuple):
    """What inverse kinematics found. Each array has the world axis first, if the world has one."""

    joints: tuple[int, ...]  # entities, in the order of `positions`
    positions: np.ndarray  # within the joints' limits
    distance: Any  # from the goal's position; the least that was found, if it is out of reach
    angle: Any  # from the goal's orientation, or 0 if it has none
    reached: Any  # whether both are within the tolerance


class Limb:
    """`joints` are some of the hinges and sliders between a body and its root; by default all, from the root out."""

    def __init__(self, queries: "Queries", entity: Any, point: tuple[float, ...], joints: Any) -> None:
        simulation, store = queries.simulation, queries.store
        t, layout, who = simulation.tables, simulation.layout, store.describe(store.resolve(entity))
        path = layout.forest.path(queries.slot(entity, body=True))
        movable = {layout.joint_entities[row]: row for row in path if t.joint_topology["kind"][row] in (HINGE, SLIDER)}
        if not movable:
            raise PhysicsError(f"{who} hangs from no HINGE or SLIDER, so no joint moves it")
        self.joints = tuple(movable) if joints is None else store.entities(joints, simulation.dimension.joint)
        for joint in self.joints:
            if joint not in movable or self.joints.count(joint) > 1:
                problem = "is named twice" if joint in movable else f"is no HINGE or SLIDER between {who} and its root"
                raise PhysicsError(f"{store.describe(joint)} {problem}")
        self.rows = [movable[joint] for joint in self.joints]
        columns = np.array([self.rows.index(row) if row in self.rows else -1 for row in path])
        tables = t.joint_topology, t.joints, t.joint_states, t.motion, layout.frames
        chain = Chain(np.array(path), columns, np.array((*point, 0.0)[:3], float), *tables)
        scratch = simulation.threads.scratch((1,), JOINT_STATE), simulation.threads.scratch((8, 6))
        self._solve, self._states = simulation.threads.bind(solve_chain, chain, scratch), t.joint_states

    def coordinates(self, worlds: np.ndarray, field: str = "position") -> np.ndarray:
        return self._states[field][worlds[:, None], self.rows]

    def solve(self, worlds: np.ndarray, start: np.ndarray, goals: Any = None, iterations: int = 0) -> tuple[Any, ...]:
        """The three results of `solve_chain`. Without goals, the joints stay at `start`."""
        count = len(worlds)
        results = np.array(start, float, order="C"), np.empty((count, len(self.rows), 6)), np.empty((count, 9))
        goals = np.zeros((count, 3)) if goals is None else np.ascontiguousarray(goals, float)
        self._solve(count, worlds, goals, iterations, results)
        return results

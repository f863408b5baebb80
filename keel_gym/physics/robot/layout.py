"""Which entities make up a robot, and where each lies in the tables and in MuJoCo's arrays."""

from typing import Any

import numpy as np

from keel_gym import robot_components as r
from keel_gym.compiled.vectors import ZERO
from keel_gym.components import RobotLink
from keel_gym.engines.protocol import BALL, DYNAMIC, FIXED, record
from keel_gym.errors import PhysicsError, suggest
from keel_gym.physics.assets.blueprint import upright
from keel_gym.physics.model.soft import entities_with, first_world, terms_of
from keel_gym.physics.robot.coordinates import FREE
from keel_gym.physics.simulation import Simulation

COORDINATE = record(kind=np.int64, row=np.int64, slot=np.int64, qpos=np.int64, dof=np.int64)
"""A joint's row in the tables, its body's slot, and where it starts in `qpos` and in `qvel`."""

BODY = record(slot=np.int64, end=np.int64, is_root=np.int64, dynamic=np.int64)
"""Bodies come depth first, so a subtree runs from its own body up to `end`. A root is a dynamic body that hangs from
no other such. The first is the world, whose slot is -1 if it has no entity."""


def coordinates(joints: list[tuple[int, int, int]]) -> tuple[np.ndarray, int, int]:
    """The table for some (kind, row, slot), and the lengths of `qpos` and `qvel`."""
    rows, nq, nv = [], 0, 0
    for kind, row, slot in joints:
        rows.append((kind, row, slot, nq, nv))
        positions, velocities = {FREE: (7, 6), BALL: (4, 3)}.get(kind, (1, 1))
        nq, nv = nq + positions, nv + velocities
    return np.array(rows, COORDINATE), nq, nv


class RobotLayout:
    """A robot is the entities whose names start with its own, so one from a saved scene is found like any other."""

    def __init__(self, simulation: Simulation, name: str) -> None:
        self.name, self._world, self._store = name, simulation.world, simulation.world.store
        world, tables, slot_of = self._world, simulation.tables, simulation.layout.slot_of
        links = [link for link in self.members(RobotLink) if link in slot_of]
        if not links:
            names = (self._store.name_of.get(link, "").partition("/")[0] for link in entities_with(world, RobotLink))
            waiting = any(each.startswith(f"{name}/") for each in self._store.names)
            hint = "; call world.flush() first" if waiting else suggest(name, filter(None, names))
            raise PhysicsError(f'no robot is named "{name}"{hint}')
        has_world = world.has_component(links[0], r.SolverOptions)
        self.links = links if has_world else [0, *links]
        position, rotation = upright(ZERO, ZERO)
        self.frame = np.array([*position, *rotation])  # the file's world, in ours
        if has_world:
            motion = tables.motion[0, slot_of[links[0]]]
            self.frame = np.concatenate([motion["position"], motion["orientation"]])
        self.index_of = {slot_of[link]: index for index, link in enumerate(self.links) if link}
        self.bodies = np.zeros(len(self.links), BODY)
        self.bodies["slot"] = [slot_of.get(link, -1) for link in self.links]
        self.bodies["dynamic"] = [link != 0 and tables.kinds[0, slot_of[link]] == DYNAMIC for link in self.links]
        self._find_joints(tables.joint_topology, simulation.layout.joint_entities)
        self.mocap = coordinates([(FREE, -1, slot_of[body]) for body in self.members(r.Mocap)])[0]
        self.actuators, self.tendons = self.members(r.Actuator), self.members(r.Tendon)

    def _find_joints(self, topology: np.ndarray, entities: list[int]) -> None:
        free = {first_world(self._world, each, r.FreeJoint).body: each for each in self.members(r.FreeJoint)}
        bodies, found, parents = self.bodies, list[Any](), np.zeros(len(self.links), int)
        self.joints: dict[int, int] = {}  # for each joint's entity, its place among the coordinates
        for index in np.flatnonzero(bodies["dynamic"]).tolist():
            slot = int(bodies["slot"][index])
            rows = np.flatnonzero((topology["child"] == slot) & (topology["in_tree"] != 0)).tolist()
            parents[index] = self.index_of.get(topology["parent"][rows[0]], 0) if rows else 0
            own = [(int(topology["kind"][row]), row, entities[row]) for row in rows]
            for kind, row, entity in own or [(FREE, -1, free.get(self.links[index], 0))]:
                if kind != FIXED:
                    self.joints |= {entity: len(found)} if entity else {}
                    found.append((kind, row, slot))
        self.coordinates, self.nq, self.nv = coordinates(found)
        bodies["end"], bodies["is_root"] = np.arange(len(bodies)) + 1, bodies["dynamic"] > bodies["dynamic"][parents]
        for index in range(len(bodies) - 1, 0, -1):
            bodies["end"][parents[index]] = max(bodies["end"][parents[index]], bodies["end"][index])

    def members(self, cls: type) -> list[int]:
        prefix, names = f"{self.name}/", self._store.name_of
        return [each for each in entities_with(self._world, cls) if names.get(each, "").startswith(prefix)]

    def names(self, entities: Any, element: str) -> list[str]:
        """As the file gives them."""
        tails = (self._store.name_of.get(each, "world").removeprefix(f"{self.name}/") for each in entities)
        return ["" if tail.startswith(f"{element}/#") else tail.removeprefix(f"{element}/") for tail in tails]

    def find(self, cls: type, element: str, name: str) -> int:
        entity = self._store.names.get(f"{self.name}/{element}/{name}")
        if entity is None or not self._world.has_component(entity, cls):
            near = suggest(name, filter(None, self.names(self.members(cls), element)))
            raise PhysicsError(f'robot "{self.name}" has no {element} "{name}"{near}')
        return entity

    def terms(self, entities: list[int]) -> list[tuple[int, Any, float]]:
        """For the joints that some tendons or actuators pull: the puller's index, the joint's row, a coefficient."""
        return [
            (index, self.coordinates[self.joints[joint]], coefficient)
            for index, entity in enumerate(entities)
            for joint, coefficient in terms_of(self._world, entity)
        ]

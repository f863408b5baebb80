"""A pybullet client that several worlds share.

A client costs 30 MB, and moving worlds apart would change their rounding. So they all stand at the same
coordinates, each with its own collision-filter bit, under settings that solve every island on its own.
"""

import math
import os
import sys
from collections import defaultdict
from types import ModuleType
from typing import Any

from keel_gym.compiled.vectors import Quat, Vec
from keel_gym.errors import require

MAX_WORLDS = 30
UNLIMITED = 1e12
MAX_FRICTION = 10.0  # pybullet would cap a pair's here
_CONVERGED = 1e-6  # the change in speed at which an island's solver stops
BYTES = 31 * 2**20

End = tuple[int, int]
"""A collider in a client: a body's id and a link's index."""


def _import_quietly() -> ModuleType:
    """pybullet prints its build time straight to the standard error descriptor."""
    if sys.stderr:
        sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as sink:
            os.dup2(sink.fileno(), 2)
        return require("pybullet", "3D physics", "physics3d")
    except ImportError as error:
        raise ImportError(f'{error}, or pass engine="simd", which needs no pybullet') from error.__cause__
    finally:
        os.dup2(saved, 2)
        os.close(saved)


bullet: Any = _import_quietly()
IN_WORLD = bullet.WORLD_FRAME


def state_of(end: End, client: int) -> tuple[Vec, Quat, Vec, Vec]:
    """A body's or link's position, orientation, velocity and angular velocity."""
    if end[1] < 0:
        return *bullet.getBasePositionAndOrientation(end[0], client), *bullet.getBaseVelocity(end[0], client)
    state = bullet.getLinkState(*end, 1, 1, client)
    return state[0], state[1], state[6], state[7]


class Client:
    def __init__(self, gravity: tuple[float, float, float], capacity: int) -> None:
        self.id = bullet.connect(bullet.DIRECT)
        if self.id < 0:
            raise RuntimeError("pybullet has no client left; close some envs")
        bullet.setGravity(*gravity, self.id)
        bullet.setPhysicsEngineParameter(
            deterministicOverlappingPairs=1, minimumSolverIslandSize=0, solverResidualThreshold=_CONVERGED**2,
            collisionFilterMode=0, allowedCcdPenetration=0.0,
            # Pushing bodies apart must not add to their bounce, and doing it fast would sway a stack.
            useSplitImpulse=1, splitImpulsePenetrationThreshold=0, contactERP=0.01,
            # Starting each solve from the whole of the last impulses is what lets a light body bear a heavy one.
            warmStartingFactor=1.0, physicsClientId=self.id,
        )  # fmt: skip
        self.free_bits = list(range(capacity))[::-1]
        self.worlds: list[Any] = []
        self.ends: dict[End, tuple[int, int]] = {}  # to its world and slot
        self.turnover = 0  # bodies made and removed; each leaks about a kilobyte
        self._gravity, self._substep, self._tuning = math.hypot(*gravity), 0.0, None
        self._shapes: dict[Any, int] = {}
        # Rules for pairs can be changed but never deleted, and the ids that they name get used again.
        self._rules: dict[int, dict[tuple[End, End], bool]] = defaultdict(dict)

    def set_pace(self, substep: float, tuning: Any) -> None:
        if substep != self._substep or tuning is not self._tuning:
            self._substep, self._tuning = substep, tuning
            bullet.setPhysicsEngineParameter(
                fixedTimeStep=substep, restitutionVelocityThreshold=tuning.bounce_threshold * self._gravity * substep,
                numSolverIterations=tuning.iterations, numNonContactInnerIterations=tuning.motor_passes,
                physicsClientId=self.id,
            )  # fmt: skip

    def change(self, body: int, link: int, **values: Any) -> None:
        bullet.changeDynamics(body, link, **values, physicsClientId=self.id)

    def set_gear(self, gear: int, ratio: float, max_force: float, **more: float) -> None:
        """The gear holds its first joint's velocity plus `ratio` times its second's at 0."""
        bullet.changeConstraint(
            gear, gearRatio=ratio, maxForce=min(max_force, UNLIMITED), **more, physicsClientId=self.id
        )

    def apply_torques(self, body: int, links: list[int], torques: list[float]) -> None:
        """For one substep."""
        bullet.setJointMotorControlArray(body, links, bullet.TORQUE_CONTROL, forces=torques, physicsClientId=self.id)

    def shape(self, key: Any, **description: Any) -> int:
        if key not in self._shapes:
            self._shapes[key] = bullet.createCollisionShape(**description, physicsClientId=self.id)
        return self._shapes[key]

    def set_rule(self, a: End, b: End, collide: bool) -> None:
        pair = (a, b) if a < b else (b, a)
        if self._rules[a[0]].get(pair) != collide:
            bullet.setCollisionFilterPair(a[0], b[0], a[1], b[1], collide, self.id)
            self._rules[a[0]][pair] = self._rules[b[0]][pair] = collide

    def ruled_pairs(self, body: int) -> list[tuple[End, End]]:
        return list(self._rules.get(body, ()))

    def remove(self, body: int) -> None:
        for pair in self.ruled_pairs(body):
            self.set_rule(*pair, collide=False)  # a rule to collide would outrank the bits that keep worlds apart
        bullet.removeBody(body, self.id)
        self.turnover += 1

    def close(self) -> None:
        if self.id >= 0:
            bullet.disconnect(self.id)
            self.id = -1

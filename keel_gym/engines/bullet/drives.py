"""All that acts along the hinges and sliders of one multibody.

pybullet offers each joint one rigid motor of bounded force, and gears that tie two joints' velocities. The rest is
built from those, so that it is solved together with the contacts:

    rigid motor    pybullet's, plus a constant torque that centres its bounds
    PD motor       a gear of bounded force to a flywheel of inertia h * damping, which is set to the law's speed before
                   each substep h. It gives the impulse h * damping * (speed - v), for the v after the substep.
    passive law    a gear to a flywheel that stands for armature, damping and spring, where forces would not do
    dry friction   a gear of bounded force to nothing
    mimic          a gear to the other joint
"""

import math
from typing import Any

import numpy as np

from keel_gym.compiled.jit import Array, bind, kernel
from keel_gym.compiled.vectors import IDENTITY, ZERO
from keel_gym.engines.bullet import rows
from keel_gym.engines.bullet.client import UNLIMITED, Client, bullet
from keel_gym.engines.laws import passive_inertia, stop_at_limits
from keel_gym.engines.motors import motor_law
from keel_gym.engines.protocol import JOINT, MOTOR_OFF, MOTOR_PD, MOTOR_TORQUE

# A passive law gets a flywheel once the substep times its rate passes these: in the model, and in one world alone.
_FLYWHEEL_FROM, _OWN_FLYWHEEL_FROM = 0.2, 1.0
_NO_RATIO = 1e-200  # pybullet ignores a gear ratio of 0
_AXIS = (0.0, 0.0, 1.0)


# The rows of a multibody's sheet of numbers, which has a column for each joint. First comes what pybullet is told.
SPEED, BOUND, TORQUE, SOFT_SPEED, SPRING_TORQUE, POSITION, TARGET, EFFORT, COUNTED, DAMPING, SHEET_ROWS = range(11)


@kernel
def _plan_substep(joints: Array, sheet: Array, substep: float) -> None:
    """From the positions and targets: what to tell pybullet, and the efforts that are known beforehand.

    The solver finds the others: a rigid motor's where COUNTED is 1, and a PD motor's where DAMPING is above 0.
    """
    for number in range(len(joints)):
        joint, position = joints[number], sheet[POSITION, number]
        speed, damping, low, high = motor_law(joint, sheet[TARGET, number], position, substep)
        for row in (SPEED, BOUND, TORQUE, SOFT_SPEED, COUNTED, DAMPING):
            sheet[row, number] = 0.0
        sheet[SPRING_TORQUE, number] = -joint.stiffness * (position - joint.rest_length)
        if damping < math.inf:
            sheet[SOFT_SPEED, number], sheet[DAMPING, number] = speed, damping
            continue
        torque, stalled = 0.0 if low == -high else 0.5 * (low + high), 0.0
        if low < high:
            slowest, fastest = (
                min((joint.lower - position) / substep, 0.0),
                max((joint.upper - position) / substep, 0.0),
            )
            sheet[SPEED, number], stalled = stop_at_limits(speed, slowest, fastest, low, high)
            sheet[BOUND, number], sheet[COUNTED, number] = min(0.5 * (high - low), UNLIMITED), stalled == 0.0
        sheet[TORQUE, number] = torque
        sheet[EFFORT, number] += stalled if stalled else torque


def _gear(client: Client, body: int, link: int, other_body: int, other_link: int) -> int:
    return bullet.createConstraint(
        body, link, other_body, other_link, bullet.JOINT_GEAR, _AXIS, ZERO, ZERO, physicsClientId=client.id
    )


class Flywheels:
    """A body of one wheel for each of some links of another, and the gears between them."""

    def __init__(self, client: Client, body: int, links: list[int]) -> None:
        count = len(links)
        self.client, self.wheels = client, list(range(count))
        self.id = bullet.createMultiBody(
            0.0, -1, -1, ZERO, IDENTITY, linkMasses=[1.0] * count, linkCollisionShapeIndices=[-1] * count,
            linkVisualShapeIndices=[-1] * count, linkPositions=[ZERO] * count, linkOrientations=[IDENTITY] * count,
            linkInertialFramePositions=[ZERO] * count, linkInertialFrameOrientations=[IDENTITY] * count,
            linkParentIndices=[0] * count, linkJointTypes=[bullet.JOINT_REVOLUTE] * count,
            linkJointAxis=[_AXIS] * count, physicsClientId=client.id,
        )  # fmt: skip
        client.change(self.id, -1, linearDamping=0.0, angularDamping=0.0, maxJointVelocity=math.inf)
        for wheel in range(-1, count):
            bullet.setCollisionFilterGroupMask(self.id, wheel, 0, 0, client.id)
        bullet.setJointMotorControlArray(
            self.id, self.wheels, bullet.VELOCITY_CONTROL, forces=[0.0] * count, physicsClientId=client.id
        )
        self.gears = [_gear(client, body, link, self.id, wheel) for wheel, link in enumerate(links)]

    def configure(self, wheel: int, inertia: float, damping: float, max_force: float) -> None:
        self.client.change(self.id, wheel, localInertiaDiagonal=(inertia or 1.0,) * 3, jointDamping=damping)
        self.client.set_gear(self.gears[wheel], -1.0, max_force if inertia else 0.0)

    def set_speeds(self, speeds: list[float]) -> None:
        angles, velocities = [(0.0,)] * len(speeds), [(speed,) for speed in speeds]
        bullet.resetJointStatesMultiDof(self.id, self.wheels, angles, velocities, physicsClientId=self.client.id)


def needs_of(joints: list[Any], mimics: list[int], rates: list[tuple[float, float]], substep: float) -> tuple[Any, ...]:
    """Which joints need a passive flywheel, a PD one and friction, and what each mimics. `rates` has each one's
    passive rate in the model and in this world."""
    passive = [
        joint.armature > 0.0 or substep * rate > _FLYWHEEL_FROM or substep * own > _OWN_FLYWHEEL_FROM
        for joint, (rate, own) in zip(joints, rates)
    ]
    driven = [joint.kp > 0.0 or joint.kd > 0.0 for joint in joints]
    dry = [joint.friction > 0.0 for joint in joints]
    return *([number for number, need in enumerate(each) if need] for each in (passive, driven, dry)), mimics


class Drives:
    """Lists here run over `links`, the multibody's hinges and sliders. `needs` comes from `needs_of`."""

    def __init__(self, client: Client, body: int, links: list[int], needs: tuple[Any, ...]) -> None:
        self.client, self.body, self.links, self.needs = client, body, links, needs
        self._passive, self._driven, dry, mimics = needs
        self._rotors: Any
        self._dampers: Any
        self._rotors, self._dampers = (
            Flywheels(client, body, [links[number] for number in numbers]) if numbers else None
            for numbers in (self._passive, self._driven)
        )
        self._brakes = {number: _gear(client, body, links[number], body, links[number]) for number in dry}
        self._couplings = {
            number: _gear(client, body, links[number], body, links[leader])
            for number, leader in enumerate(mimics)
            if leader >= 0
        }
        self._settings: Any = None  # these two are as last set, so that nothing is set twice
        self._motors: Any = None
        self._joints, self._sheet = np.zeros(len(links), JOINT), np.zeros((SHEET_ROWS, len(links)))
        self._plan_substep = bind(_plan_substep, self._joints, self._sheet)
        self._zeros, self._ones = [0.0] * len(links), [1.0] * len(links)

    def remove(self) -> None:
        flywheels = [each for each in (self._rotors, self._dampers) if each]
        for gear in (*self._brakes.values(), *self._couplings.values(), *(g for each in flywheels for g in each.gears)):
            bullet.removeConstraint(gear, self.client.id)
        for each in flywheels:
            self.client.remove(each.id)

    def pose(self, velocities: list[float]) -> None:
        if self._rotors:
            self._rotors.set_speeds([velocities[number] for number in self._passive])

    def configure(self, joints: list[Any], table: np.ndarray, substep: float) -> None:
        """`table` has the same joints as rows. The client must have this substep already, since it turns forces into
        impulses as they are set."""
        if self._settings == (joints, substep):
            return
        self._settings, self._joints[:], self._substep, client = (joints, substep), table, substep, self.client
        for number, (link, joint) in enumerate(zip(self.links, joints)):
            client.change(self.body, link, jointDamping=0.0 if number in self._passive else joint.damping)
        for wheel, number in enumerate(self._passive):
            self._rotors.configure(wheel, passive_inertia(joints[number], substep), joints[number].damping, UNLIMITED)
        for wheel, number in enumerate(self._driven):
            _, damping, _, high = motor_law(joints[number], 0.0, 0.0, substep)
            self._dampers.configure(wheel, substep * damping if joints[number].motor == MOTOR_PD else 0.0, 0.0, high)
        for number, gear in self._brakes.items():
            client.set_gear(gear, _NO_RATIO, joints[number].friction)
        for number, gear in self._couplings.items():
            offset = joints[number].mimic_offset
            client.set_gear(
                gear, -joints[number].mimic_ratio or _NO_RATIO, UNLIMITED, relativePositionTarget=offset, erp=1.0
            )
        powered = [joint for joint in joints if joint.motor != MOTOR_OFF]
        self._sprung = [number for number, joint in enumerate(joints) if joint.stiffness > 0.0]
        self._limits = [(joint.lower, joint.upper) for joint in joints]
        # Plain torques are the same in every substep, and their efforts are known.
        self._steady = not self._sprung and all(
            joint.motor == MOTOR_TORQUE and joint.max_speed == math.inf for joint in powered
        )

    def start(self, table: Any, offsets: list[int]) -> None:
        """Begin a tick, from the joint states' bytes and the offsets of our rows."""
        self._table, self._offsets = table, offsets
        self._states = [rows.read_coordinates(table, offset) for offset in offsets]
        self._sheet[TARGET] = self._targets = [state[2] for state in self._states]
        self._sheet[EFFORT], self._count = 0.0, 0

    def before_substep(self, number: int) -> None:
        if not (number and self._steady):
            if number:
                self._read()
            self._plan()
        if self._pushes:
            self.client.apply_torques(self.body, self.links, self._torques)

    def finish(self) -> None:
        """Write the joints' states. pybullet's limits stop a joint only once it is past them and leave it there, so
        such a joint is moved back, as a split impulse would move it."""
        self._read()
        table, share = self._table, 1.0 / self._count
        for link, offset, (lower, upper), (position, velocity, _, _), target, effort in zip(
            self.links, self._offsets, self._limits, self._states, self._targets, self._sheet[EFFORT].tolist()
        ):
            if position < lower or position > upper:
                position = min(max(position, lower), upper)
                bullet.resetJointState(self.body, link, position, velocity, self.client.id)
            rows.write_coordinates(table, offset, position, velocity, target, effort * share)

    def _plan(self) -> None:
        """Set the motors and springs for the substep that follows `_states`."""
        substep = self._substep
        self._sheet[POSITION] = [state[0] for state in self._states]
        self._plan_substep(substep)
        speeds, bounds, torques, soft_speeds, pulls = self._sheet[:POSITION].tolist()
        if self._motors != (speeds, bounds, substep):  # which also switches off the motor that a joint is born with
            self._motors = speeds, bounds, substep
            bullet.setJointMotorControlArray(
                self.body, self.links, bullet.POSITION_CONTROL, self._zeros, speeds, bounds, self._zeros, self._ones,
                self.client.id,
            )  # fmt: skip
        if self._dampers:
            self._dampers.set_speeds([soft_speeds[number] for number in self._driven])
        if self._sprung:
            self._pull_springs(pulls, torques)
        self._torques, self._pushes = torques, any(torques)

    def _pull_springs(self, pulls: list[float], torques: list[float]) -> None:
        if self._rotors:
            self.client.apply_torques(self._rotors.id, self._rotors.wheels, [pulls[each] for each in self._passive])
        for number in self._sprung:
            torques[number] += 0.0 if number in self._passive else pulls[number]

    def _read(self) -> None:
        """Take the states after a substep, and what the solver's motors exerted in it."""
        self._states = states = bullet.getJointStates(self.body, self.links, self.client.id)
        self._count += 1
        sheet, driven = self._sheet, self._driven
        if not self._steady:
            sheet[EFFORT] += sheet[COUNTED] * [state[3] for state in states]
        if self._dampers:
            wheels = bullet.getJointStates(self._dampers.id, self._dampers.wheels, self.client.id)
            sheet[EFFORT, driven] += sheet[DAMPING, driven] * (sheet[SOFT_SPEED, driven] - [each[1] for each in wheels])

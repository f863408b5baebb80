"""Jacobians and inverse kinematics along the joints from a tree's root to one body.

For a point p on the body, a hinge with axis a through the anchor c has the column (a x (p - c), a), and a slider
(a, 0). Inverse kinematics is Levenberg-Marquardt, damped by the squared error as Sugihara proposed:

    dq = J' (J J' + (|e|^2 / 2 + floor) I)^-1 e

where e is the error in position, and then in rotation. A joint that is pushed against its limit sits a step out.
"""

import math
from typing import NamedTuple

from keel_gym.compiled.jit import Array, inline, routine
from keel_gym.compiled.jobs import job
from keel_gym.compiled.vectors import (
    ZERO,
    Quat,
    Vec,
    add,
    compose,
    cross,
    dot,
    inverse,
    length,
    put,
    quat,
    rotate,
    sub,
    to_rotation_vector,
    unrotate,
    vec,
)
from keel_gym.engines.laws import state_of
from keel_gym.engines.protocol import HINGE
from keel_gym.physics.sync.joints import child_state

_LEAST_DAMPING = 1e-8
_CONVERGED = 1e-10


class Chain(NamedTuple):
    """The joints from a root to a body, and the tables that they are in."""

    path: Array
    columns: Array  # for each of them, its column of the Jacobian, or -1 if it is to stay as it is
    point: Array  # in the entity's frame
    topology: Array
    joints: Array
    joint_states: Array
    motion: Array
    frames: Array


@routine
def _walk(chain: Chain, world: int, positions: Array, states: Array, jacobian: Array) -> tuple[Vec, Quat]:
    """The point's pose with the columns' joints at `positions`. `jacobian` gets one row of six for each."""
    state = state_of(chain.motion, world, chain.topology[chain.path[0]].parent)
    for number in range(len(chain.path)):
        index, column = chain.path[number], chain.columns[number]
        joint, kind = chain.joints[world, index], chain.topology[index].kind
        states[0] = chain.joint_states[world, index]
        if column >= 0:
            states[0].position = positions[column]
            axis, anchor = rotate(state[1], vec(joint.axis)), add(state[0], rotate(state[1], vec(joint.parent_anchor)))
            put(jacobian[column], cross(anchor, axis) + axis if kind == HINGE else axis + ZERO)  # at the world's origin
        state = child_state(joint, states[0], kind, state)
    frame = chain.frames[world, chain.topology[chain.path[-1]].child]
    arm = unrotate(quat(frame.mass_frame), sub(vec(chain.point), vec(frame.mass_center)))
    point = add(state[0], rotate(state[1], arm))
    for column in chain.columns:
        if column >= 0:
            row = jacobian[column]
            put(row, add(vec(row), cross((row[3], row[4], row[5]), point)))
    return point, compose(state[1], inverse(quat(frame.mass_frame)))


@inline
def _solve(matrix: Array, vector: Array, size: int) -> None:
    """Gaussian elimination in place, which a positive definite matrix needs no pivoting for."""
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = matrix[row, pivot] / matrix[pivot, pivot]
            vector[row] -= factor * vector[pivot]
            for column in range(pivot, size):
                matrix[row, column] -= factor * matrix[pivot, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            vector[row] -= matrix[row, column] * vector[column]
        vector[row] /= matrix[row, row]


@routine
def _step(chain: Chain, world: int, positions: Array, jacobian: Array, work: Array, size: int) -> None:
    """The last row of `work` has the error."""
    matrix, weights, error = work[:6], work[6], work[7]
    damping = _LEAST_DAMPING
    for row in range(size):
        damping += 0.5 * error[row] ** 2
    for final in range(2):
        for row in range(size):
            weights[row] = error[row]
            for other in range(size):
                matrix[row, other] = damping if row == other else 0.0
                for column in range(len(positions)):
                    matrix[row, other] += jacobian[column, row] * jacobian[column, other]
        _solve(matrix, weights, size)
        for number in range(len(chain.path)):
            column, joint, change = chain.columns[number], chain.joints[world, chain.path[number]], 0.0
            if column < 0:
                continue
            for row in range(size):
                change += jacobian[column, row] * weights[row]
            if final:
                positions[column] = min(max(positions[column] + change, joint.lower), joint.upper)
            elif positions[column] >= joint.upper if change > 0.0 else positions[column] <= joint.lower:
                put(jacobian[column], ZERO + ZERO)


@job
def solve_chain(
    chain: Chain,
    scratch: tuple[Array, Array],
    worlds: Array,
    goals: Array,
    iterations: int,
    results: tuple[Array, Array, Array],
    thread: int,
    start: int,
    stop: int,
) -> int:
    """Move joints towards `goals`: a position, perhaps followed by a quaternion, for each world.

    `results` are the joints' positions, which it starts from; the Jacobians there; and the point's pose there, with
    the distance and the angle that are left.
    """
    states, work, size = scratch[0][thread], scratch[1][thread], 6 if goals.shape[1] > 3 else 3
    for index in range(start, stop):
        positions, jacobian, goal = results[0][index], results[1][index], goals[index]
        for iteration in range(iterations + 1):
            point, orientation = _walk(chain, worlds[index], positions, states, jacobian)
            offset, angle = sub(vec(goal), point), ZERO
            if size == 6:
                angle = to_rotation_vector(compose((goal[3], goal[4], goal[5], goal[6]), inverse(orientation)))
            put(results[2][index], point + orientation + (length(offset), length(angle)))
            if iteration == iterations or math.sqrt(dot(offset, offset) + dot(angle, angle)) < _CONVERGED:
                break
            put(work[7], offset + angle)
            _step(chain, worlds[index], positions, jacobian, work, size)
    return 0

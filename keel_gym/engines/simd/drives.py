"""What acts along a hinge's or a slider's free direction: its motor, its damping and its limits."""

import math

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import Mask, bits, clamp, least, most, where
from keel_gym.compiled.vectors import Real
from keel_gym.engines.protocol import MOTOR_POSITION, MOTOR_TORQUE, MOTOR_VELOCITY

# The share of a joint's error that is mended in a substep. A loop's warm starts forget as much: if they kept more,
# errors that the passes are slow to resolve would swing ever wider.
MENDING = 0.1
TOLERANCE = 0.01  # m/s or rad/s


@inline
def start_drive(joint: Record, speed_before: Real, substep: float) -> Real:
    """The impulse that a substep starts from."""
    servo, budget = joint.motor == MOTOR_POSITION, joint.max_force * substep
    joint.wanted = where(servo, least(joint.gain, 1.0 / substep) * (joint.target - joint.position), joint.target)
    joint.budget = where(servo | (joint.motor == MOTOR_VELOCITY), budget, 0.0)
    joint.driven = clamp(joint.driven, -joint.budget, joint.budget)
    effort = where(joint.motor == MOTOR_TORQUE, clamp(joint.target * substep, -budget, budget), 0.0)
    return effort - joint.damping * speed_before * substep + joint.driven + joint.stops[0] - joint.stops[1]


@inline
def is_driven(joint: Record) -> bool:
    """Whether `drive` could do anything in any lane."""
    return bits((joint.budget > 0.0) | (joint.lower > -math.inf) | (joint.upper < math.inf)) != 0


@inline
def _stop(held: Real, room: Real, approach: Real, mass: Real, live: Mask, substep: float) -> Real:
    excess = where(room > 0.0, room, room * MENDING) * (mass * (1.0 / substep)) - approach
    return where(live, most(held - excess, 0.0), held)


@inline
def drive(joint: Record, mass: Real, speed: Real, live: Mask, substep: float) -> Real:
    """The impulse that the motor and then the limits add."""
    driven = where(live, clamp(joint.driven + mass * (joint.wanted - speed), -joint.budget, joint.budget), joint.driven)
    added, joint.driven = driven - joint.driven, driven
    low = _stop(joint.stops[0], joint.position - joint.lower, -(speed * mass + added), mass, live, substep)
    added += low - joint.stops[0]
    high = _stop(joint.stops[1], joint.upper - joint.position, speed * mass + added, mass, live, substep)
    added, joint.stops = added - (high - joint.stops[1]), (low, high)
    return added

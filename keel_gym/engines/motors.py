"""The motor law, for every engine, on plain numbers or on lanes.

Each kind of motor is one damper that pulls a joint's velocity v towards a speed, within bounds:

    effort = clamp(damping * (speed - v), low, high)

Engines solve this for the v at the end of a substep h, so that no gain asks for more substeps. With the error
e = target - position:

    TORQUE     infinite damping towards max_speed, and bounds of 0 and the target
    VELOCITY   infinite damping towards the target
    POSITION   infinite damping towards gain * e, and never past the target in one substep
    PD         kp * (e - h v) - kd * v, which is a damping of kd + h kp towards kp * e / (kd + h kp)
"""

import math

from keel_gym.compiled.jit import Record, inline
from keel_gym.compiled.lanes import clamp, least, most, where
from keel_gym.compiled.vectors import Real
from keel_gym.engines.protocol import MOTOR_OFF, MOTOR_POSITION, MOTOR_TORQUE, MOTOR_VELOCITY

_PD = 4


@inline
def motor_law(joint: Record, target: Real, position: Real, substep: float) -> tuple[Real, Real, Real, Real]:
    """The speed, the damping and the two bounds. A torque motor with no speed limit has equal bounds, as has none."""
    error, torque, pd = target - position, joint.motor == MOTOR_TORQUE, joint.motor == _PD
    damping = where(pd, joint.kd + substep * joint.kp, math.inf)
    rate = where(joint.motor == MOTOR_POSITION, least(joint.gain, 1.0 / substep), joint.kp / most(damping, 1e-300))
    speed = where(joint.motor == MOTOR_VELOCITY, target, where(torque, target * 1e300, rate * error))
    limit = where(joint.motor == MOTOR_OFF, 0.0, joint.max_force)
    effort = clamp(target, -limit, limit)
    eased = where(joint.max_speed < math.inf, 0.0, effort)
    low, high = where(torque, least(effort, eased), -limit), where(torque, most(effort, eased), limit)
    top = least(joint.max_speed, 1e12)
    return clamp(speed, -top, top), damping, low, high

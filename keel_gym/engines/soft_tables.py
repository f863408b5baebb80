"""What the soft contact law adds to an engine's tables.

A softness is MuJoCo's `solref` followed by its `solimp`. Tables are shaped (worlds, rows) and shared like the rest of
the Model, unless they say otherwise.
"""

from typing import NamedTuple

import numpy as np

from keel_gym.engines.protocol import record

EULER, RK4, IMPLICIT_FAST = range(3)
DEFAULT_SOFTNESS = (0.02, 1.0, 0.9, 0.95, 0.001, 0.5, 2.0)

SOFT_BODY = record(inverse_weight=2, armature=1, damping=1, gravity_compensation=1)
"""By slot. The weights are for translation and rotation, and 0 takes them from the body's own inertia. Armature and
damping are those of a free body's six DoFs."""

SOFT_SHAPE = record(
    from_file=1, softness=7, margin=1, gap=1, dimensions=1, priority=1, torsional_friction=1, rolling_friction=1
)
"""By slot. A shape that is not `from_file` is one of Keel's, and has MuJoCo's defaults here."""

SOFT_JOINT = record(
    inverse_weight=1, limit_margin=1, limit_softness=7, friction_softness=7, equality_softness=7, actuator_range=2
)
"""By joint. `equality_softness` serves a joint that mimics another or closes a loop."""

ACTUATOR = record(gear=1, gain=3, bias=3, control_range=2, force_range=2)
"""force = (g0 + g1 l + g2 v) control + b0 + b1 l + b2 v, where l = gear * the sum of its terms, and v is l's rate."""

ACTUATOR_STATE = record(control=1, force=1)
"""Data. `force` is a result: that of the last substep."""

TERM = record(actuator=np.int64, joint=np.int64, coefficient=1)
"""An actuator's length counts `coefficient` times a hinge's or slider's position. One term is a joint transmission,
and several are a fixed tendon."""

PAIR = record(softness=7, margin=1, gap=1, dimensions=1, friction=5)
"""An explicit pair's contacts: two sliding frictions, then the torsional and two rolling ones."""


class SoftOptions(NamedTuple):
    timestep: float
    integrator: int
    elliptic: bool
    impedance_ratio: float
    implicit_damping: bool  # Euler only
    safe_time_constant: bool  # whether it is held to two timesteps or more
    parents_collide: bool
    multiple_contacts: bool  # whether convex shapes may touch at several points


class SoftTables(NamedTuple):
    options: SoftOptions
    bodies: np.ndarray
    shapes: np.ndarray
    joints: np.ndarray
    actuators: np.ndarray
    actuator_states: np.ndarray
    terms: np.ndarray  # (terms,), the same in every world, sorted by actuator
    pairs: np.ndarray
    pair_slots: np.ndarray  # (pairs, 2): each explicit pair's shapes
    excluded: np.ndarray  # (n, 2): the slots of bodies that never touch

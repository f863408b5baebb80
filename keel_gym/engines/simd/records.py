"""A block's working memory, which every stage reads and writes through one `WORK` struct.

Spatial vectors are along world axes, about a reference point that each tree has near itself.
"""

import numpy as np

from keel_gym.compiled.structs import TABLE, Struct, lanes_of
from keel_gym.engines import protocol, soft_tables
from keel_gym.engines.protocol import record
from keel_gym.engines.simd.collision.records import COLLISION, POSE
from keel_gym.engines.simd.mechanism import JOINT_PLACE, LINK

SPATIAL = Struct(angular=3, linear=3)

BODY = Struct(
    **lanes_of(protocol.BODY),
    motion=Struct(**lanes_of(protocol.MOTION)), soft=Struct(**lanes_of(soft_tables.SOFT_BODY)),
    reference=3, center=3, tensor=6, velocity=SPATIAL, acceleration=SPATIAL, wrench=SPATIAL,
    total_mass=1, total_moment=3, total_tensor=6, jolt=SPATIAL, kept=1, angular_kept=1,
    loaded=int, damped=int, uneven=int, jolted=int,
)  # fmt: skip
"""By slot. `center` runs from the tree's reference point to the centre of mass, and `tensor` is the inertia about that
centre, as xx, yy, zz, xy, xz and yz. The totals are the composite inertia of the body and all that it bears, about the
reference point. The plain numbers say whether any lane has a force, damping, unequal moments, or a jolt."""

JOINT = Struct(
    **lanes_of(protocol.JOINT),
    state=Struct(**lanes_of(protocol.JOINT_STATE)), soft=Struct(**lanes_of(soft_tables.SOFT_JOINT)),
    quarter_turn=4, size=1, speed=1, gearing=1, low=1, high=1,
    motorised=int, limited=int, rubbing=int, sprung=int, free_row=int,
)  # fmt: skip
"""`quarter_turn` is the quaternion (axis, 0) times `rest`, and `size` scales the joint's tolerances. The next four are
what the motor law gave. The plain numbers say whether any lane has such a thing."""

ACTUATOR = Struct(**lanes_of(soft_tables.ACTUATOR), state=Struct(**lanes_of(soft_tables.ACTUATOR_STATE)), damping=1)

MATRIX = Struct(parents=[int], depths=[int], starts=[int], columns=[int], values=[1], pivots=[1])
"""A symmetric matrix with the sparsity of a forest: entry (i, j) exists if j is i or an ancestor of i, and lies at
`starts[i] + depths[j]`, where `columns` has j. Once it is factorised, `pivots` holds the inverse of D."""

# What forces a constraint may exert.
BOUNDED, PYRAMID, CONE = range(3)
# What an error in its position means: nothing, a gap that may not close, or a fault either way.
DRIVES, STOPS, HOLDS = range(3)

_INT = np.int64
JACOBIAN = record(count=_INT, columns=_INT, values=_INT)
"""A constraint's DoFs lie in `columns` from the highest down, and each has one entry a row in `values`."""

CONSTRAINT = Struct(
    law=int, role=int, row=int, size=int, lanes=int, enabled=int, stalled=int, a=int, b=int, history=int, point=int,
    joint=int,
    jacobian=JACOBIAN, whitened=JACOBIAN,
)  # fmt: skip
"""`size` rows between bodies a and b, which exist in `lanes` and take part in the next solve in those `enabled`."""

ROW = Struct(
    force=1, reference=1, velocity=1, low=1, high=1, compliance=1, friction=1, mass=1, largest_change=1, error=1,
    size=1, stiffness=1, target=1, residual=1, slope=1, trial=1, trial_force=1, start_force=1, defect=1,
    product=1, weight=1, coupling=1, summed_weight=1, summed_coupling=1,
)  # fmt: skip
"""A row asks that J x + compliance * force = reference, as far as its law allows, where x is the acceleration that is
solved for. `velocity` is J v before x acts, and `error` the row's position. From `stiffness` on it is Newton's."""

CONTACT = Struct(frame=9, inverse_mass=6, mass=6, impact=3, constraint=int, resting=int, waiting=int, bounced=int)
"""By collision point: its normal and tangents, and for the rigid law its block of J M^-1 J' with the inverse of that,
the force of its bounces, and the lanes in which it rested last substep, or may still bounce in this one."""

WARM_START = Struct(force=3, key=int, lanes=int)
STORED_WARM_START = record(key=_INT, force=3)
"""A contact's last force, along world axes. In a world's stored list, a key of 0 marks the end."""

TOUCH = Struct(
    point=3, normal=3, impulse=1, total_impulse=3, last_force=3, last_torque=3, hardest=1, last=1, key=int, touched=int
)
"""What a pair of shapes has done so far in this step: a contact row's floats first. `last` counts points."""

SOURCES = Struct(
    motion=TABLE, joint_states=TABLE, actuator_states=TABLE, history=TABLE, warm_starts=TABLE, accelerations=TABLE,
    kinds=TABLE, gravity=TABLE, bodies=TABLE, joints=TABLE, soft_bodies=TABLE, soft_joints=TABLE, actuators=TABLE,
)  # fmt: skip

STAGES = Struct(
    load=int, substep=int, forward=int, kinematics=int, velocities=int, lone_bodies=int, inertia=int, bias=int,
    joint_forces=int, factor=int, solve=int, joint_rows=int, loop_rows=int, measure_loops=int, contact_rows=int,
    hessian=int, newton=int, weigh=int, warm_start=int, gauss_seidel=int, stalled=int, bounce=int, correct=int,
    integrate=int, report=int, store=int,
)  # fmt: skip
"""Their addresses, or 0 for one that the scene does not need."""

OPTIONS = Struct(
    soft=int, integrator=int, elliptic=int, implicit_damping=int, safe_time_constant=int, impedance_ratio=float,
    least_time=float,
)  # fmt: skip

WORK = Struct(
    gravity=3, rate=1, peak_rate=1, least_inverse_mass=1,
    # The layout
    sources=SOURCES, stages=STAGES, options=OPTIONS, worlds=int, slots=int, planar=int, shapes_vary=int,
    links=[LINK], link_count=int, tree_links=int, dof_count=int, tree_dofs=int, coordinate_count=int,
    places=[JOINT_PLACE], joint_count=int, still=[int], still_count=int, last_dofs=[int], owners=[int], tops=[int],
    dof_history=[int], history_words=int, first_row_word=int, row_words=int, warm_room=int,
    terms=[soft_tables.TERM], term_count=int, actuator_count=int, actuated=[int], actuated_count=int,
    # The block and the step at hand
    pending=[int], first=int, count=int, lanes=int, substep=float, substeps=int, adaptive=int, number=int,
    model_is_loaded=int, damping_substep=float, share=float, final=int, precision=float, duration=float,
    # The state, and smooth dynamics
    bodies=[BODY], poses=[POSE], joints=[JOINT], actuators=[ACTUATOR], history=[1], coordinates=[1], velocities=[1],
    old_velocities=[1], accelerations=[1], applied=[1], forces=[1], dampings=[1], mobile=[1], axes=[SPATIAL],
    bias_velocities=[1], inertia=MATRIX, factor=MATRIX, hessian=MATRIX, hessian_room=int, matrix=[MATRIX], vector=[1],
    dofs=int, saved_coordinates=[1], mean_velocities=[1], mean_accelerations=[1],
    # Constraints
    collision=[COLLISION], point_count=int, contacts=[CONTACT], constraints=[CONSTRAINT], constraint_count=int,
    rows=[ROW], row_count=int, columns=[int], sides=[int], column_count=int, values=[1], value_count=int,
    warm_starts=[WARM_START], warm_count=int, solution=[1], whitened=[1], imbalance=[1], direction=[1],
    assembled=[1], elimination_tree=[int], grafted=int, newton_steps=int,
    solving=int, islands=[int], island_sizes=[int],
    # Results
    touches=[TOUCH], touch_order=[int], touch_count=int, touch_room=int,
    output=[protocol.CONTACT], output_count=int, output_room=int,
)  # fmt: skip
"""`rate` is the square of the fastest rotation that matters, and `share` the part of the step that forces stand for."""
work_at = WORK.at

NO_ROOM, NO_OUTPUT_ROOM = -1, -2
"""What a stage returns if some array is too small. The block is then stepped again, with more."""

"""Laying out one thread's working memory, and choosing the stages that a scene needs."""

from typing import Any, NamedTuple

import numpy as np

from keel_gym.compiled.structs import Memory, Stage, table_of
from keel_gym.engines.protocol import Tables
from keel_gym.engines.simd import loading, records, rigid_law, sensing, soft_law, touches
from keel_gym.engines.simd.collision.scene import CollisionScene
from keel_gym.engines.simd.constraints import (
    bounces,
    contact_rows,
    gauss_seidel,
    hessian,
    joint_rows,
    loops,
    newton,
    rigid,
    stalled,
    warm_starts,
)
from keel_gym.engines.simd.dynamics import integrate, joint_forces, kinematics, lone_bodies, sparse, trees
from keel_gym.engines.simd.mechanism import FREE, PLANAR, Mechanism
from keel_gym.engines.soft_tables import TERM

_ROWS_PER_JOINT = 12  # six of a loop, or three of a ball's friction; a motor, two limits and a coupling
_PER_DOF = (
    "velocities old_velocities accelerations applied forces dampings mobile axes mean_velocities mean_accelerations "
    "solution whitened imbalance direction elimination_tree"
)


class Plan(NamedTuple):
    """What all threads' workspaces are made from. `room` scales whatever has no known bound."""

    tables: Tables
    mechanism: Mechanism
    collision: CollisionScene
    data: dict[str, np.ndarray]
    pending: np.ndarray
    room: int


def _stages(plan: Plan) -> Memory:
    mechanism = plan.mechanism
    stages: dict[str, Stage] = {
        "load": loading.load_block, "kinematics": kinematics.kinematics, "velocities": kinematics.body_velocities,
        "newton": newton.newton, "hessian": hessian.assemble_hessian,
        "factor": sparse.factorise_stage, "solve": sparse.solve_stage,
        "integrate": integrate.integrate, "report": touches.note_touches, "store": sensing.sense,
    }  # fmt: skip
    if plan.tables.soft:
        stages |= {"substep": soft_law.soft_substep, "forward": soft_law.forward}
        stages |= {"contact_rows": contact_rows.soft_contact_rows}
    else:
        stages |= {
            "substep": rigid_law.rigid_substep, "lone_bodies": lone_bodies.accelerate_lone_bodies,
            "contact_rows": contact_rows.rigid_contact_rows, "weigh": gauss_seidel.weigh_rows,
            "warm_start": warm_starts.warm_start, "gauss_seidel": gauss_seidel.gauss_seidel,
            "stalled": stalled.solve_stalled, "bounce": bounces.bounce, "correct": rigid.correct_positions,
        }  # fmt: skip
    if mechanism.tree_links or plan.tables.soft:
        stages |= {
            "inertia": trees.inertia_matrix,
            "bias": trees.bias_forces,
            "joint_forces": joint_forces.joint_forces,
        }
    if len(mechanism.joints):
        stages["joint_rows"] = joint_rows.joint_rows
    if (mechanism.joints["dof"] < 0).any():
        stages |= {"loop_rows": loops.loop_rows, "measure_loops": loops.measure_loops}
    return Memory(records.STAGES, **{name: stage.address for name, stage in stages.items()})


def _sources(plan: Plan) -> Memory:
    tables, soft = plan.tables, plan.tables.soft
    arrays = {
        name: getattr(tables, name) for name in ("motion", "joint_states", "kinds", "gravity", "bodies", "joints")
    }
    arrays |= {"history": plan.data["history"], "warm_starts": plan.data["warm_starts"]}
    if "acceleration" in plan.data:
        arrays["accelerations"] = plan.data["acceleration"]
    if soft:
        arrays |= {"soft_bodies": soft.bodies, "soft_joints": soft.joints}
        arrays |= {"actuators": soft.actuators, "actuator_states": soft.actuator_states}
    return Memory(records.SOURCES, **{name: table_of(array) for name, array in arrays.items()})


def _options(tables: Tables) -> Memory:
    given = tables.soft.options._asdict() if tables.soft else {}
    known = {name: value for name, value in given.items() if name in records.OPTIONS.fields}
    return Memory(records.OPTIONS, soft=bool(given), **known)


def _layout(plan: Plan) -> dict[str, Any]:
    tables, mechanism, soft = plan.tables, plan.mechanism, plan.tables.soft
    terms = np.ascontiguousarray(soft.terms) if soft else np.zeros(0, TERM)
    actuated, shapes = (
        np.unique(terms["joint"]),
        [tables.shapes, tables.kinds, *([soft.shapes, soft.pairs] if soft else [])],
    )
    return {
        "sources": _sources(plan), "stages": _stages(plan), "options": _options(tables), "worlds": tables.num_worlds,
        "slots": len(tables.owners), "planar": tables.planar, "owners": tables.owners.astype(np.int64),
        "shapes_vary": any(table.size and table_of(table)[1] for table in shapes),
        "links": mechanism.links, "link_count": len(mechanism.links), "tree_links": mechanism.tree_links,
        "dof_count": len(mechanism.parents), "tree_dofs": mechanism.tree_dofs,
        "coordinate_count": mechanism.coordinates, "places": mechanism.joints, "joint_count": len(mechanism.joints),
        "still": mechanism.still,
        "still_count": len(mechanism.still), "last_dofs": mechanism.last_dofs, "tops": mechanism.tops,
        "dof_history": mechanism.dof_history, "history_words": mechanism.history, "warm_room": mechanism.warm_starts,
        "first_row_word": mechanism.row_words.start, "row_words": len(mechanism.row_words),
        "terms": terms, "term_count": len(terms), "actuated": actuated, "actuated_count": len(actuated),
        "actuator_count": soft.actuators.shape[1] if soft else 0, "pending": plan.pending,
    }  # fmt: skip


def _matrices(plan: Plan) -> dict[str, Any]:
    mechanism, dofs = plan.mechanism, len(plan.mechanism.parents)
    sparsity = {"parents": mechanism.parents, "depths": mechanism.depths, "starts": mechanism.starts}
    entries, sparsity["columns"] = int(mechanism.starts[-1]), mechanism.columns
    room = min(dofs * (dofs + 1) // 2, plan.room * (4 * entries + 20_000))
    return {
        "inertia": Memory(records.MATRIX, **sparsity, values=entries),
        "factor": Memory(records.MATRIX, **sparsity, values=entries, pivots=dofs),
        "hessian": Memory(
            records.MATRIX, parents=dofs, depths=dofs, starts=dofs + 1, columns=room, values=room, pivots=dofs
        ),
        "assembled": room,
        "hessian_room": room,
    }


def _lengths(plan: Plan) -> dict[str, int]:
    """Most of these are bounds that are never reached, and memory that is never touched costs nothing."""
    tables, mechanism, points = plan.tables, plan.mechanism, plan.collision.capacity
    slots, joints = len(tables.owners) + 1, len(mechanism.joints)
    constraints, rows = points + _ROWS_PER_JOINT * joints, points * (6 if tables.soft else 3) + _ROWS_PER_JOINT * joints
    width = 4 * (int(mechanism.depths.max(initial=0)) + 1)  # two bodies' paths, plain and whitened
    return dict.fromkeys(_PER_DOF.split(), len(mechanism.parents)) | {
        "bodies": slots, "islands": slots, "island_sizes": slots, "joints": joints,
        "actuators": tables.soft.actuators.shape[1] if tables.soft else 0, "history": mechanism.history,
        "coordinates": mechanism.coordinates, "saved_coordinates": mechanism.coordinates,
        "contacts": points, "warm_starts": points, "constraints": constraints, "rows": rows,
        "columns": constraints * width, "sides": width, "values": rows * width,
        "touches": points, "touch_order": points, "touch_room": points,
    }  # fmt: skip


def new_workspace(plan: Plan) -> Memory:
    """A `WORK` struct, with all that never changes filled in. It still needs its `output`."""
    collision = plan.collision.new_memory()
    shared = {"collision": collision, "poses": collision.arrays["poses"]}
    work = Memory(records.WORK, **shared, **_layout(plan), **_matrices(plan), **_lengths(plan))
    arrays = work.arrays
    arrays["mobile"][:] = arrays["bodies"]["motion"]["orientation"][-1, 3] = 1.0
    arrays["poses"]["axes"][-1] = np.eye(3).reshape(9, 1)
    for kind, slides in ((FREE, 3), (PLANAR, 2)):
        first = plan.mechanism.links["dof"][plan.mechanism.links["kind"] == kind]
        for axis in range(slides):
            arrays["axes"]["linear"][first + axis, axis] = 1.0
        if kind == PLANAR:
            arrays["axes"]["angular"][first + 2, 2] = 1.0
    return work

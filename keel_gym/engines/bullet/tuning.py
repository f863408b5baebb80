"""What pybullet's worlds must share, chosen from the model: their substep and their solver's effort."""

import math
from typing import Any, NamedTuple

import numpy as np

from keel_gym.compiled.vectors import dot, over, unrotate
from keel_gym.engines.bullet import rows
from keel_gym.engines.bullet.assembly import is_plain
from keel_gym.engines.filters import collision_filter
from keel_gym.engines.protocol import (
    BALL,
    DYNAMIC,
    HINGE,
    MESH,
    MOTOR_POSITION,
    MOTOR_VELOCITY,
    NO_SHAPE,
    PLANE,
    SLIDER,
    SPRING,
    STATIC,
    Geometry,
    Tables,
)
from keel_gym.engines.trees import Forest

# pybullet steps a chain's Coriolis forces explicitly, so its error in energy goes with the substep.
_STEPS_IN_A_SWING = 100  # for the time sqrt(length / g) of its mean link
_SWAY = 0.33  # radians of phase in a substep, for a light link that a load pulls taut
_LINK_SPEED = 10.0  # metres a second, up to which jointed bodies pass through nothing
_SHORTEST, _SHORTEST_FOR_SWAY = 1 / 960, 1 / 7680
# Gauss-Seidel spreads a load through n bodies in some n^2 iterations. The solver stops early once it has converged.
_FEWEST_ITERATIONS, _MOST_ITERATIONS, _MOST_PASSES = 30, 150, 200
_LEAST_BOUNCE, _SLOWEST_BOUNCE = 1.5, 0.1  # the threshold at its least, and in metres a second at its most
_USUAL_GRAVITY = 9.81  # stands in where there is none, as the pace at which things are thrown


class Tuning(NamedTuple):
    serial: int = 0  # counts the models that were tuned for
    longest_substep: float = math.inf
    iterations: int = _FEWEST_ITERATIONS
    motor_passes: int = 1  # over the joints' rows, in each of the solver's iterations
    bounce_threshold: float = _LEAST_BOUNCE  # no impact bounces under this many times what gravity adds in a substep
    joint_rates: tuple[float, ...] = ()  # of `passive_rate`


def half_thickness(shape: Any, geometry: Geometry) -> float:
    if shape.kind == MESH:  # a convex solid's volume over its surface, with that of its bounding sphere for the surface
        volume = float(geometry.info["volume"][shape.mesh]) * math.prod(shape.size)
        return 0.0 if shape.concave else 3.0 * volume / (4.0 * math.pi * shape.reach**2)
    return math.inf if shape.kind == PLANE else min(shape.size) + shape.radius


def inverse_mass_bound(kind: int, joint: Any, parent: Any, child: Any) -> float:
    """No less than the inverse effective mass along a joint's coordinate. `parent` is None unless it is dynamic."""
    total = 0.0
    childs_axis = unrotate(joint.rest, joint.axis)
    for body, anchor, axis in ((parent, joint.parent_anchor, joint.axis), (child, joint.child_anchor, childs_axis)):
        if body is not None and kind == HINGE:
            total += dot(axis, over(axis, body.inertia))
        elif body is not None:
            total += 1.0 / body.mass + (dot(anchor, anchor) / min(body.inertia) if kind == SPRING else 0.0)
    return total


def passive_rate(joint: Any, inverse_mass: float) -> float:
    """As plain forces, a joint's damping and spring overshoot in a substep longer than one over this."""
    return max(joint.damping * inverse_mass, math.sqrt(joint.stiffness * inverse_mass))


def tune(tables: Tables, serial: int) -> Tuning:
    """From the first world, before any other differs from it."""
    gravity, threshold = math.hypot(*tables.base_gravity), _bounce_threshold(tables)
    longest = math.inf
    if gravity and threshold > 2 * _LEAST_BOUNCE:
        longest = max(_SLOWEST_BOUNCE / (_USUAL_GRAVITY * threshold), _SHORTEST)
    tuning = Tuning(serial, longest, _iterations(tables), bounce_threshold=threshold)
    return _tune_for_joints(tables, tuning, gravity or _USUAL_GRAVITY) if len(tables.joint_topology) else tuning


def _iterations(tables: Tables) -> int:
    """More for many loose bodies, and for a light one that a heavy one may press on."""
    masses, loose = tables.bodies["mass"][0], tables.kinds[0] == DYNAMIC
    heaviest, tree = masses[loose].max(initial=0.0), tables.joint_topology[tables.joint_topology["in_tree"] != 0]
    loose[tree["child"]] = loose[tree["parent"][tree["parent"] >= 0]] = False
    wanted = max(np.count_nonzero(loose) ** 2, 10 * heaviest / masses[loose].min(initial=math.inf))
    return int(min(max(wanted, _FEWEST_ITERATIONS), _MOST_ITERATIONS))


def _bounce_threshold(tables: Tables) -> float:
    """A multibody's impact counts the speed g h that gravity adds in its substep, so with restitution e it would hop
    for ever at g h / (1 - e). The threshold must lie above that."""
    shapes, kinds = tables.shapes[0], tables.kinds[0, tables.owners]
    restitution = shapes["restitution"] * (
        (shapes["kind"] != NO_SHAPE) & (shapes["sensor"] == 0) & (shapes["mask"] != 0)
    )
    joined = {*tables.joint_topology["child"].tolist(), *tables.joint_topology["parent"].tolist()}
    for slot in np.argsort(-restitution)[: np.count_nonzero(restitution)].tolist():
        shape = rows.read_shape(shapes[slot].tobytes(), 0)
        lone = (
            kinds[slot] == DYNAMIC and tables.owners[slot] == slot and tables.next_part[slot] < 0 and slot not in joined
        )
        if kinds[slot] == STATIC and not shape.concave:
            continue
        if not (lone and is_plain(rows.read_body(tables.bodies[0, slot].tobytes(), 0), shape)):
            other = restitution[tables.owners != tables.owners[slot]].max(initial=0.0)
            return max(1.1 + 1.1 / (1.0 - min(shape.restitution * other + 0.02, 0.92)), _LEAST_BOUNCE)
    return _LEAST_BOUNCE


def _tune_for_joints(tables: Tables, tuning: Tuning, gravity: float) -> Tuning:
    forest, edges = Forest(tables.joint_topology), tables.joint_topology[["kind", "parent", "child"]].tolist()
    joints = [rows.read_joint(row.tobytes(), 0) for row in tables.joints[0]]
    slots = {slot for _, *ends in edges for slot in ends if slot >= 0 and tables.kinds[0, slot] == DYNAMIC}
    bodies = {slot: rows.read_body(tables.bodies[0, slot].tobytes(), 0) for slot in slots}
    rates = [
        passive_rate(joint, inverse_mass_bound(kind, joint, bodies.get(parent), bodies.get(child)))
        for joint, (kind, parent, child) in zip(joints, edges)
    ]
    longest = min(_chain_substep(forest, edges, joints, bodies, gravity), _passing_substep(tables, list(bodies)))
    if any(kind == BALL for kind, _, _ in edges):  # gyroscopic torques are explicit too
        longest = min(longest, _SHORTEST)
    longest, passes = min(longest, tuning.longest_substep), _motor_passes(forest, edges, joints, bodies)
    return tuning._replace(longest_substep=longest, motor_passes=passes, joint_rates=tuple(rates))


def _motor_passes(forest: Forest, edges: list[Any], joints: list[Any], bodies: dict[int, Any]) -> int:
    """A chain of n rigid motors needs some n^3 passes, and more where a light link bears a heavy one."""
    depth, imbalance = 0, 1.0
    for body in bodies.keys() & forest.parent_of.keys():
        path = forest.path(body)
        depth = max(depth, sum(edges[joint][0] in (HINGE, SLIDER) for joint in path))
        if joints[path[-1]].motor in (MOTOR_VELOCITY, MOTOR_POSITION):
            masses = [bodies[each].mass for each in forest.subtree(body) if each in bodies]
            imbalance = max(imbalance, min(max(masses) / masses[0], 30.0))
    return min(max(round(depth**3 * imbalance**1.75 / 160), 1), _MOST_PASSES)


def _chain_substep(forest: Forest, edges: list[Any], joints: list[Any], bodies: dict[int, Any], g: float) -> float:
    """A link of length l under a tension T sways at sqrt(T l / I), where I is the moment of it and its neighbour."""
    lengths, fastest = [], 0.0
    for child, parent in forest.parent_of.items():
        joint = forest.joints_of[child][0]
        if parent not in bodies or edges[joint][0] not in (HINGE, BALL):
            continue
        above = forest.joints_of[parent][-1] if parent in forest.parent_of else None
        pivot = joints[above].child_anchor if above is not None else (0.0, 0.0, 0.0)
        length = math.dist(joints[joint].parent_anchor, pivot)
        lengths.append(max(length, 2.0 * math.hypot(*joints[joint].child_anchor)))
        if above is not None and edges[above][0] in (HINGE, BALL):
            tension = g * sum(bodies[each].mass for each in forest.subtree(child) if each in bodies)
            pair = [bodies[each] for each in (parent, forest.parent_of[parent]) if each in bodies]
            moment = sum(max(*body.inertia, body.mass * length**2 / 12) for body in pair) / len(pair)
            fastest = max(fastest, math.sqrt(tension * length / moment))
    lengths = [length for length in lengths if length > 0.0]
    swing = math.sqrt(sum(lengths) / len(lengths) / g) / _STEPS_IN_A_SWING if lengths else math.inf
    return min(max(swing, _SHORTEST), max(_SWAY / fastest, _SHORTEST_FOR_SWAY) if fastest else math.inf)


def _passing_substep(tables: Tables, jointed: list[int]) -> float:
    """Two shapes pass through each other if they close by more than their half thicknesses. Lone bodies are swept."""
    shapes = tables.shapes[0]
    solid = np.flatnonzero((shapes["kind"] != NO_SHAPE) & (shapes["sensor"] == 0))
    halves = np.array([half_thickness(rows.read_shape(shapes[slot].tobytes(), 0), tables.geometry) for slot in solid])
    own = np.isin(tables.owners[solid], jointed)
    meeting = collision_filter(tables, 0, solid[own, None], solid).passes()
    return max(float((halves[own, None] + halves)[meeting].min(initial=math.inf)) / _LINK_SPEED, _SHORTEST)

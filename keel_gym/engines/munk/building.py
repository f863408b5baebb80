"""Making and unmaking one world's space, bodies and constraints."""

import math

import numpy as np

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.memory import address_of, copy_bytes, record_at
from keel_gym.compiled.structs import address
from keel_gym.compiled.vectors import length, put, quat, vec
from keel_gym.engines.laws import outline
from keel_gym.engines.munk import library as cp
from keel_gym.engines.munk.work import (
    ROLES,
    Work,
    change_at,
    held_body_at,
    held_joint_at,
    joint_at,
    kind_at,
    motion_at,
    properties_at,
    shape_at,
)
from keel_gym.engines.protocol import (
    CAPSULE,
    DYNAMIC,
    KINEMATIC,
    MESH,
    NEW,
    NO_SHAPE,
    RESHAPED,
    SLIDER,
    SPHERE,
    SPRING,
    Geometry,
)

# Overlap that contacts tolerate, as a share of the thinnest moving shape: Munk2D's usual 0.1 at a radius of 15.
_SLOP = 1 / 150
_FAR = 1e7
# An iteration carries a load across about one contact, so the library's own ten serve up to three bodies.
_FEWEST_ITERATIONS, _MOST_ITERATIONS, _ITERATIONS_A_BODY = 10, 60, 4


@inline
def _from_prototype(memory: int, work: Work, which: int) -> int:
    copy_bytes(memory, work.prototypes[which], cp.SIZES[which])
    return memory


@inline
def set_pose(handle: int, motion: Record) -> None:
    body = record_at(handle, cp.BODY)
    put(body.p, (motion.position[0], motion.position[1]))
    put(body.v_bias, (0.0, 0.0))
    body.w_bias = 0.0
    cp.body_set_angle(handle, motion.angle)


@inline
def set_velocity(handle: int, motion: Record) -> None:
    body = record_at(handle, cp.BODY)
    put(body.v, (motion.velocity[0], motion.velocity[1]))
    body.w = motion.angular_velocity[2]


@routine
def _new_shape(work: Work, body: int, slot: int, geometry: Geometry, corners: Array) -> int:
    shape = shape_at(work, slot)
    count = outline(shape, geometry, vec(shape.offset), quat(shape.rotation), corners)
    if shape.kind == SPHERE:
        handle = _from_prototype(cp.circle_alloc(), work, cp.A_CIRCLE)
        circle = record_at(handle, cp.CIRCLE)
        put(circle.c, (corners[0, 0], corners[0, 1]))
        circle.r = shape.radius
    elif shape.kind == CAPSULE:
        handle = _from_prototype(cp.segment_alloc(), work, cp.A_SEGMENT)
        segment, span = record_at(handle, cp.SEGMENT), 2.0 * shape.size[0]
        put(segment.a, (corners[0, 0], corners[0, 1]))
        put(segment.b, (corners[1, 0], corners[1, 1]))
        put(segment.n, ((corners[1, 1] - corners[0, 1]) / span, (corners[0, 0] - corners[1, 0]) / span))
        segment.r = shape.radius
    else:
        handle = cp.polygon_new(body, np.int32(count), address_of(corners), 0.0)
    made = record_at(handle, cp.SHAPE)
    made.body, made.user_data, made.sensor = body, slot, shape.sensor
    made.e, made.u, made.category, made.mask = shape.restitution, shape.friction, shape.category, shape.mask
    return handle


@inline
def _thinness(shape: Record, geometry: Geometry) -> float:
    half = min(shape.size[0], shape.size[1]) + shape.radius
    if shape.kind == MESH:
        half = geometry.info[shape.mesh].volume * shape.size[0] * shape.size[1] / (4.0 * shape.reach)
    return half


@routine
def _add_body(work: Work, space: int, slot: int, geometry: Geometry, corners: Array) -> None:
    kind, properties, held = kind_at(work, slot), properties_at(work, slot), held_body_at(work, slot)
    if kind == DYNAMIC:
        held.handle = cp.body_new(properties.mass, properties.inertia[2])
    else:
        held.handle = cp.body_new_kinematic() if kind == KINEMATIC else cp.body_new_static()
    set_pose(held.handle, motion_at(work, slot))
    set_velocity(held.handle, motion_at(work, slot))
    cp.space_add_body(space, held.handle)
    held.category, held.mask, held.arms, held.thinness, held.reach, held.lever = 0, 0, 0, _FAR, 0.0, 0.0
    part = slot
    while part >= 0:
        shape = shape_at(work, part)
        if shape.kind != NO_SHAPE:
            cp.space_add_shape(space, _new_shape(work, held.handle, part, geometry, corners))
            offset, least = length(vec(shape.offset)), 0.01 * shape.reach if kind == DYNAMIC else 0.0
            held.category, held.mask = held.category | shape.category, held.mask | shape.mask
            held.thinness = min(held.thinness, max(_thinness(shape, geometry), least))
            held.reach = max(held.reach, offset + shape.reach)
            held.lever = max(held.lever, offset + (0.0 if shape.kind == SPHERE else shape.reach))
        part = work.next_part[part]


@routine
def _free_body(space: int, held: Record) -> None:
    """Free a body and its shapes; `space` is 0 if that is already gone."""
    shape = record_at(held.handle, cp.BODY).shapes
    while shape:
        following = record_at(shape, cp.SHAPE).next
        if space:
            cp.space_remove_shape(space, shape)
        cp.shape_free(shape)
        shape = following
    if space:
        cp.space_remove_body(space, held.handle)
    cp.body_free(held.handle)
    held.handle = 0


@routine
def free_world(work: Work) -> None:
    if work.spaces[work.world]:
        cp.space_free(work.spaces[work.world])  # first, because it visits its bodies
        work.spaces[work.world] = 0
    for index in range(work.joint_count):
        held_joint_at(work, index).space = 0
    for slot in range(work.slots):
        if held_body_at(work, slot).handle:
            _free_body(0, held_body_at(work, slot))


@routine
def _add_joint(work: Work, space: int, index: int) -> None:
    """The first constraint solves all the joints. The others only keep their bodies from colliding."""
    edge, joint, held = work.topology[index], joint_at(work, index), held_joint_at(work, index)
    held.klass = work.idle_class if index else work.solver_class
    held.post_solve = 0 if index else work.after_solving
    held.a = held_body_at(work, edge.parent).handle if edge.parent >= 0 else cp.space_static_body(space)
    held.b, held.collide, held.max_force = held_body_at(work, edge.child).handle, edge.kind == SPRING, math.inf
    held.arriving = 0
    for role in range(ROLES):
        held.forces[role] = 0.0
    ends = record_at(held.a, cp.BODY), record_at(held.b, cp.BODY)
    for side, slot in enumerate((edge.parent, edge.child)):
        arm = length(vec(joint.child_anchor) if side else vec(joint.parent_anchor))
        if ends[side].m_inv > 0.0 and (arm > 0.0 or edge.kind == SLIDER):
            body = held_body_at(work, slot)
            # A body with one arm must move what it holds in order to turn. One with two can turn on the spot.
            moved = arm * arm / (ends[0].m_inv + ends[1].m_inv)
            if ends[1 - side].m_inv == 0.0 and edge.kind != SPRING:
                body.turning_inertia = math.inf
            elif body.turning_inertia < math.inf:
                body.turning_inertia = ends[side].i + (0.0 if body.arms else moved)
            body.arms += 1
    cp.space_add_constraint(space, address(held))


@routine
def rebuild(work: Work, fresh: bool, rejoin: bool, geometry: Geometry, corners: Array) -> None:
    """Replace whatever was reshaped in one world. Its joints are marked whenever their bodies are."""
    if fresh:
        free_world(work)
        work.spaces[work.world] = cp.space_new()
        record_at(work.spaces[work.world], cp.SPACE).persistence = 1  # keeps two contact buffers in use, not four
    space = work.spaces[work.world]
    for index in range(work.joint_count if rejoin else 0):
        if held_joint_at(work, index).space:
            cp.space_remove_constraint(space, address(held_joint_at(work, index)))
    for slot in range(work.slots):
        if change_at(work, slot) & (RESHAPED | NEW) and held_body_at(work, slot).handle:
            _free_body(space, held_body_at(work, slot))
    thinnest, moving = _FAR, 0
    for slot in range(work.slots):
        if not held_body_at(work, slot).handle and DYNAMIC <= kind_at(work, slot) <= KINEMATIC:
            _add_body(work, space, slot, geometry, corners)
        if rejoin:
            held = held_body_at(work, slot)
            held.arms, held.turning_inertia, held.geometric_stiffness = 0, 0.0, 0.0
        if kind_at(work, slot) == DYNAMIC:
            thinnest, moving = min(thinnest, held_body_at(work, slot).thinness), moving + 1
    settings = record_at(space, cp.SPACE)
    settings.slop = _SLOP * thinnest
    settings.iterations = min(max(_ITERATIONS_A_BODY * (moving - 1), _FEWEST_ITERATIONS), _MOST_ITERATIONS)
    for index in range(work.joint_count if rejoin else 0):
        _add_joint(work, space, index)

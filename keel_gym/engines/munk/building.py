"""Making and unmaking one world's space, bodies and constraints."""

import math

import numpy as np

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.memory import address_of, copy_bytes, record_at
from keel_gym.compiled.vectors import add_scaled, put, quat, vec
from keel_gym.engines.laws import outline
from keel_gym.engines.munk import library as cp
from keel_gym.engines.protocol import (
    CAPSULE,
    DYNAMIC,
    FIXED,
    HINGE,
    KINEMATIC,
    MESH,
    NO_SHAPE,
    SLIDER,
    SPHERE,
    Geometry,
)

# A joint is up to three constraints: what holds it together, what limits its turn, and its motor.
HOLD, TURN, DRIVE = range(3)
FAR = 1e7
_JOINT_ERROR_LEFT_AFTER_A_SECOND = 0.8**240
# Overlap that contacts tolerate, as a share of the thinnest moving shape: Munk2D's usual 0.1 at a radius of 15.
_SLOP = 1 / 150


@inline
def _from_prototype(memory: int, prototypes: Array, which: int) -> int:
    copy_bytes(memory, prototypes[which], cp.SIZES[which])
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
def _new_shape(body: int, slot: int, shape: Record, geometry: Geometry, prototypes: Array, corners: Array) -> int:
    count = outline(shape, geometry, vec(shape.offset), quat(shape.rotation), corners)
    if shape.kind == SPHERE:
        handle = _from_prototype(cp.circle_alloc(), prototypes, cp.A_CIRCLE)
        circle = record_at(handle, cp.CIRCLE)
        put(circle.c, (corners[0, 0], corners[0, 1]))
        circle.r = shape.radius
    elif shape.kind == CAPSULE:
        handle = _from_prototype(cp.segment_alloc(), prototypes, cp.A_SEGMENT)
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


@routine
def add_body(
    space: int,
    slot: int,
    kind: int,
    body: Record,
    motion: Record,
    shapes: Array,
    next_part: Array,
    geometry: Geometry,
    prototypes: Array,
    corners: Array,
) -> int:
    if kind == DYNAMIC:
        handle = cp.body_new(body.mass, body.inertia[2])
    else:
        handle = cp.body_new_kinematic() if kind == KINEMATIC else cp.body_new_static()
    set_pose(handle, motion)
    set_velocity(handle, motion)
    cp.space_add_body(space, handle)
    part = slot
    while part >= 0:
        if shapes[part].kind != NO_SHAPE:
            cp.space_add_shape(space, _new_shape(handle, part, shapes[part], geometry, prototypes, corners))
        part = next_part[part]
    return handle


@routine
def free_body(space: int, handle: int) -> None:
    """Free a body and its shapes; `space` is 0 if that is already gone."""
    shape = record_at(handle, cp.BODY).shapes
    while shape:
        following = record_at(shape, cp.SHAPE).next
        if space:
            cp.space_remove_shape(space, shape)
        cp.shape_free(shape)
        shape = following
    if space:
        cp.space_remove_body(space, handle)
    cp.body_free(handle)


@routine
def free_constraints(space: int, constraints: Array) -> None:
    for joint in range(len(constraints)):
        for role in range(3):
            if constraints[joint, role]:
                if space:
                    cp.space_remove_constraint(space, constraints[joint, role])
                cp.constraint_free(constraints[joint, role])
                constraints[joint, role] = 0


@routine
def free_world(spaces: Array, handles: Array, constraints: Array, world: int) -> None:
    if spaces[world]:
        cp.space_free(spaces[world])  # first, because it visits its bodies
        spaces[world] = 0
    free_constraints(0, constraints[world])
    for slot in range(handles.shape[1]):
        if handles[world, slot]:
            free_body(0, handles[world, slot])
            handles[world, slot] = 0


@routine
def add_joint(space: int, kind: int, a: int, b: int, joint: Record, made: Array, prototypes: Array) -> None:
    anchor, axis, child_anchor = vec(joint.parent_anchor), vec(joint.axis), vec(joint.child_anchor)[:2]
    if kind == HINGE or kind == FIXED:
        made[HOLD] = _from_prototype(cp.pivot_alloc(), prototypes, cp.A_PIVOT)
        put(record_at(made[HOLD], cp.PIVOT).anchor_a, anchor[:2])
        put(record_at(made[HOLD], cp.PIVOT).anchor_b, child_anchor)
    if kind == SLIDER or kind == FIXED:
        made[TURN] = cp.gear_new(a, b, joint.rest_angle, 1.0)
    if kind == HINGE and (joint.lower > -math.inf or joint.upper < math.inf):
        made[TURN] = cp.rotary_limit_new(a, b, joint.lower + joint.rest_angle, joint.upper + joint.rest_angle)
    if kind == SLIDER:
        made[HOLD] = _from_prototype(cp.groove_alloc(), prototypes, cp.A_GROOVE)
        groove = record_at(made[HOLD], cp.GROOVE)
        put(groove.start, add_scaled(anchor, axis, max(joint.lower, -FAR))[:2])
        put(groove.end, add_scaled(anchor, axis, min(joint.upper, FAR))[:2])
        put(groove.normal, (-axis[1], axis[0]))
        put(groove.anchor_b, child_anchor)
    for role in (HOLD, TURN):
        if made[role]:
            _attach(space, made[role], a, b)


@routine
def add_motor(space: int, kind: int, a: int, b: int, joint: Record, prototypes: Array) -> int:
    """Made when first needed, since an idle constraint costs as much as a busy one."""
    if kind == HINGE:
        handle = cp.motor_new(a, b, 0.0)
    else:  # Munk2D has no linear motor. A rod from far down the axis, mending its length at a set speed, is one.
        handle = _from_prototype(cp.pin_alloc(), prototypes, cp.A_PIN)
        put(record_at(handle, cp.PIN).anchor_a, add_scaled(vec(joint.parent_anchor), vec(joint.axis), -FAR)[:2])
        put(record_at(handle, cp.PIN).anchor_b, vec(joint.child_anchor)[:2])
    _attach(space, handle, a, b)
    return handle


@inline
def _attach(space: int, handle: int, a: int, b: int) -> None:
    constraint = record_at(handle, cp.CONSTRAINT)
    constraint.a, constraint.b, constraint.collide = a, b, 0
    constraint.error_bias = _JOINT_ERROR_LEFT_AFTER_A_SECOND
    cp.space_add_constraint(space, handle)


@routine
def fitting_slop(shapes: Array, kinds: Array, owners: Array, meshes: Array) -> float:
    thinnest = FAR
    for slot in range(len(shapes)):
        shape = shapes[slot]
        if shape.kind != NO_SHAPE and kinds[owners[slot]] == DYNAMIC:
            half = min(shape.size[0], shape.size[1]) + shape.radius
            if shape.kind == MESH:
                half = meshes[shape.mesh].volume * shape.size[0] * shape.size[1] / (4.0 * shape.reach)
            thinnest = min(thinnest, max(half, 0.01 * shape.reach))
    return _SLOP * thinnest

"""Compiling the Model's tables from the columns, in the worlds where those were written.

A row is worked out in scratch memory. If it differs from a table that worlds still share, the job only says so, and is
run again once that table has been expanded.
"""

import math
from typing import NamedTuple

import numpy as np

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.jobs import job
from keel_gym.compiled.memory import address_in, copy_bytes, load, read_number, store
from keel_gym.compiled.vectors import (
    IDENTITY,
    ZERO,
    Vec,
    compose,
    from_euler,
    inverse,
    length,
    put,
    quat,
    sub,
    times,
    unit,
    unrotate,
    vec,
)
from keel_gym.engines.protocol import (
    ABSENT,
    BALL,
    DYNAMIC,
    FIXED,
    HINGE,
    JOINTS_CHANGED,
    KINEMATIC,
    MOTOR_OFF,
    MOTOR_PD,
    MOVED,
    NEW,
    NO_SHAPE,
    PART,
    RESHAPED,
    SLIDER,
    SPRING,
    STATIC,
    Feature,
)
from keel_gym.physics.model import faults
from keel_gym.physics.model.inertia import shape_body
from keel_gym.physics.model.schema import HAS_BODY, IS_PART, MOTOR, TELEPORT, Data, Marks, Model, Structure
from keel_gym.physics.sync.poses import entity_pose, place

# As flags: a table of `Model` must be expanded; one has changed; there is a kinematic body; one more body can move.
BODIES, SHAPES, KINDS, FRAMES, JOINTS, REVISED, HAS_KINEMATIC, SET_MOVING = (1 << bit for bit in range(8))
_PD, _SPEED, _MIMIC, _STACKED = map(
    int, (Feature.PD_MOTORS, Feature.SPEED_LIMITS, Feature.MIMIC_JOINTS, Feature.STACKED_JOINTS)
)
_ARMATURE, _FRICTION, _SPRINGS, _BALLS = map(
    int, (Feature.ARMATURE, Feature.JOINT_FRICTION, Feature.JOINT_SPRINGS, Feature.RESISTING_BALLS)
)


class Sources(NamedTuple):
    """Where the fields are. Each slot, or joint, has one address and stride for each kind of component, or zeros."""

    places: Array
    rules: Array
    first_rules: Array  # by kind of component, and then their end


@routine
def _load_fields(sources: Sources, world: int, index: int, target: int) -> None:
    for kind in range(sources.places.shape[1]):
        address, stride = sources.places[index, kind, 0], sources.places[index, kind, 1]
        for number in range(sources.first_rules[kind], sources.first_rules[kind + 1] if address else 0):
            rule = sources.rules[number]
            store(target + 8 * rule.word, read_number(address + world * stride + rule.offset, rule.kind))


@inline
def _differs(table: Array, world: int, row: int, address: int) -> bool:
    different, own = 0, address_in(table, world, row)
    for offset in range(0, table.itemsize, 8):
        different |= load(own + offset, np.int64) ^ load(address + offset, np.int64)
    return different != 0


@inline
def _move_mass_frame(motion: Record, frame: Record, new: Record) -> bool:
    """The entity stays where it is. Returns whether the mass frame moved."""
    moves = vec(frame.mass_center) != vec(new.mass_center) or quat(frame.mass_frame) != quat(new.mass_frame)
    if moves:
        position, orientation = entity_pose(motion, frame)
        place(motion, new, position, orientation)
    return moves


@job
def compile_bodies(
    model: Model,
    data: Data,
    structure: Structure,
    sources: Sources,
    marks: Marks,
    scratch: tuple[Array, Array, Array, Array, Array],
    request: tuple[Array, int],
    thread: int,
    start: int,
    stop: int,
) -> int:
    """`request` has the worlds, and the flags of the tables that must not be written."""
    (all_fields, bodies, shapes, frames, moving), (worlds, locked) = scratch, request
    traits, next_part, flags = structure.traits, structure.next_part, 0
    for world in worlds[start:stop]:
        if not marks.edited[world]:
            continue
        for slot in range(len(traits)):
            if traits[slot] & IS_PART and marks.slots[world, slot]:
                marks.slots[world, structure.owners[slot]] |= RESHAPED
        for slot in range(len(traits)):
            if not (marks.slots[world, slot] & (RESHAPED | NEW) and traits[slot] & HAS_BODY):
                continue
            marks.slots[world, slot] |= RESHAPED
            fields, frame, part = all_fields[thread, slot], frames[thread, 0], slot
            while part >= 0:
                all_fields[thread, part].alive = 1.0
                put(all_fields[thread, part].scale, (1.0, 1.0, 1.0))
                _load_fields(sources, world, part, address_in(all_fields, thread, part))
                copy_bytes(address_in(shapes, thread, part), address_in(shapes, thread, len(traits)), shapes.itemsize)
                part = next_part[part]
            fault, culprit = shape_body(slot, all_fields[thread], bodies[thread, 0], shapes[thread], structure)
            if fault:
                return flags | faults.note(marks.found, world, fault, culprit)
            put(frame.mass_center, vec(fields.mass_center))
            put(frame.mass_frame, quat(fields.mass_frame))
            put(frame.scale, vec(fields.scale))
            kind, part = int(fields.body_type) if fields.alive else ABSENT, slot
            changed = BODIES * _differs(model.bodies, world, slot, address_in(bodies, thread, 0))
            changed |= FRAMES * _differs(model.frames, world, slot, address_in(frames, thread, 0))
            while part >= 0:
                if not fields.alive:
                    shapes[thread, part].kind = NO_SHAPE
                changed |= SHAPES * _differs(model.shapes, world, part, address_in(shapes, thread, part))
                changed |= KINDS * (model.kinds[world, part] != (kind if part == slot else PART))
                part = next_part[part]
            flags |= changed & locked | HAS_KINEMATIC * (fields.body_type == KINEMATIC)
            if fields.body_type != STATIC and not moving[slot]:
                moving[slot], flags = True, flags | SET_MOVING
            if changed & locked or not changed:
                continue
            flags |= REVISED
            if model.kinds[world, slot] != kind:
                marks.slots[world, slot] |= TELEPORT
            if _move_mass_frame(data.motion[world, slot], model.frames[world, slot], frame):
                data.changes[world, slot] |= MOVED
            model.bodies[world, slot], model.frames[world, slot], part = bodies[thread, 0], frame, slot
            while part >= 0:
                model.shapes[world, part] = shapes[thread, part]
                model.kinds[world, part] = kind if part == slot else PART
                part = next_part[part]
    return flags


@inline
def _into_mass_frame(frame: Record, point: Vec) -> Vec:
    return unrotate(quat(frame.mass_frame), sub(times(point, vec(frame.scale)), vec(frame.mass_center)))


@inline
def _needs(fields: Record, edge: Record) -> int:
    """The features that a joint asks of its engine."""
    resists = fields.damping + fields.stiffness + fields.armature + fields.friction > 0.0
    needs = _PD * (fields.motor == MOTOR_PD) | _SPEED * (fields.max_speed < math.inf and fields.motor != MOTOR_OFF)
    needs |= _ARMATURE * (fields.armature > 0.0) | _FRICTION * (fields.friction > 0.0)
    needs |= _SPRINGS * (fields.stiffness > 0.0 and edge.kind <= SLIDER) | _BALLS * (resists and edge.kind == BALL)
    return needs | _MIMIC * (edge.mimic >= 0) | _STACKED * edge.stacked


@routine
def _describe_joint(joint: Record, fields: Record, edge: Record, frames: Array, kinds: Array, planar: bool) -> int:
    kind = edge.kind
    drivable = kind == HINGE or kind == SLIDER
    axis = (0.0, 0.0, 1.0) if planar and kind == HINGE else vec(fields.axis)
    if drivable and length(axis) < 1e-12:
        return faults.NO_AXIS
    if fields.lower > fields.upper or fields.lower == math.inf or fields.upper == -math.inf:
        return faults.CROSSED_LIMITS
    limited = fields.lower > -math.inf or fields.upper < math.inf
    if not drivable and (limited or (fields.damping > 0.0 and kind == FIXED)):
        return faults.NOT_DRIVABLE
    if fields.armature + fields.friction > 0.0 and (kind == FIXED or kind == SPRING):
        return faults.NOT_DRIVABLE
    if (kind == FIXED and fields.stiffness > 0.0) or ((kind == FIXED or kind == BALL) and fields.rest_length != 0.0):
        return faults.NOT_A_SPRING
    if kind == SPRING and fields.rest_length < 0.0:
        return faults.NEGATIVE_LENGTH
    if edge.stacked and (vec(fields.parent_anchor) != ZERO or vec(fields.rest) != ZERO):
        return faults.STACKED_FRAME
    if kinds[edge.child] != DYNAMIC:
        return faults.CHILD_NOT_DYNAMIC
    anchor, frame = vec(fields.parent_anchor), IDENTITY
    put(joint.child_anchor, _into_mass_frame(frames[edge.child], vec(fields.child_anchor)))
    if edge.stacked:
        anchor, frame = vec(joint.child_anchor), quat(frames[edge.child].mass_frame)
    elif edge.parent >= 0:
        anchor, frame = _into_mass_frame(frames[edge.parent], anchor), quat(frames[edge.parent].mass_frame)
    put(joint.parent_anchor, anchor)
    put(joint.axis, unrotate(frame, unit(axis)))
    put(joint.rest, compose(inverse(frame), compose(from_euler(vec(fields.rest)), quat(frames[edge.child].mass_frame))))
    if edge.stacked:
        put(joint.rest, IDENTITY)
    joint.rest_angle, joint.lower, joint.upper = fields.rest[2], fields.lower, fields.upper
    joint.damping, joint.stiffness, joint.rest_length = fields.damping, fields.stiffness, fields.rest_length
    joint.armature, joint.friction = fields.armature, fields.friction
    joint.mimic_ratio, joint.mimic_offset = fields.mimic_ratio, fields.mimic_offset
    if fields.motor != MOTOR_OFF and not drivable:
        return faults.NOT_DRIVABLE
    joint.motor, joint.max_force, joint.max_speed = fields.motor, fields.max_force, fields.max_speed
    joint.gain, joint.kp, joint.kd = fields.gain, fields.kp, fields.kd
    return faults.OK


@job
def compile_joints(
    model: Model,
    data: Data,
    structure: Structure,
    sources: Sources,
    marks: Marks,
    scratch: tuple[Array, Array],
    request: tuple[Array, int],
    thread: int,
    start: int,
    stop: int,
) -> int:
    (all_fields, joints), (worlds, locked), flags = scratch, request, 0
    fields, joint = all_fields[thread, 0], joints[thread, 0]
    for world in worlds[start:stop]:
        for index in range(len(structure.topology) if marks.edited[world] else 0):
            edge, own = structure.topology[index], marks.joints[world, index]
            ends = marks.slots[world, edge.child] | (marks.slots[world, edge.parent] if edge.parent >= 0 else 0)
            reshaped = (own | ends) & (RESHAPED | NEW)
            if not (reshaped or own & MOTOR):
                continue
            _load_fields(sources, world, index, address_in(all_fields, thread, 0))
            fault = _describe_joint(joint, fields, edge, model.frames[world], model.kinds[world], structure.planar)
            lacking = _needs(fields, edge) & ~structure.features
            if fault or lacking:
                return flags | faults.note(marks.found, world, fault if fault else faults.LACKS + lacking, index)
            if reshaped:
                data.world_changes[world] |= JOINTS_CHANGED
            if _differs(model.joints, world, index, address_in(joints, thread, 0)):
                flags |= JOINTS if locked & JOINTS else REVISED
                if not locked & JOINTS:
                    model.joints[world, index] = joint
    return flags

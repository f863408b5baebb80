"""Shapes and mass properties from an entity's fields."""

import math

from keel_gym.compiled.jit import Array, Record, inline, routine
from keel_gym.compiled.vectors import (
    IDENTITY,
    ZERO,
    Basis,
    Quat,
    Vec,
    add,
    add_scaled,
    basis,
    compose,
    dot,
    from_axis,
    from_euler,
    from_frame,
    inverse,
    length,
    normalized,
    put,
    quat,
    rotate,
    scale,
    sub,
    times,
    unrotate,
    vec,
)
from keel_gym.engines.protocol import (
    BOX,
    CAPSULE,
    CYLINDER,
    DYNAMIC,
    ELLIPSOID,
    MESH,
    NO_SHAPE,
    PLANE,
    SPHERE,
    STATIC,
    Feature,
)
from keel_gym.physics.model import faults
from keel_gym.physics.model.schema import HAS_CENTER, HAS_COLLIDER, HAS_INERTIA, Structure

_NEEDS = tuple(map(int, (0, 0, 0, Feature.MESHES, Feature.PLANES, Feature.CYLINDERS, Feature.ELLIPSOIDS)))  # by kind
_HEIGHT_FIELDS = int(Feature.HEIGHT_FIELDS)


@inline
def _even(stretch: Vec, planar: bool) -> bool:
    return stretch[0] == stretch[1] and (planar or stretch[0] == stretch[2])


@routine
def _size_shape(shape: Record, fields: Record, stretch: Vec, static: bool, meshes: Array, planar: bool) -> int:
    kind = int(fields.shape_type)
    size, radius, mesh = times(vec(fields.size), stretch), 0.0, 0
    if planar:
        size = 0.5 * size[0], 0.5 * size[1], 0.0
    if kind == SPHERE:
        size, radius = ZERO, fields.radius * stretch[0]
        if radius <= 0.0:
            return faults.NO_RADIUS
    elif kind == BOX or kind == ELLIPSOID:
        if size[0] <= 0.0 or size[1] <= 0.0 or (size[2] <= 0.0 and not planar):
            return faults.NO_SIZE
    elif kind == CAPSULE:
        if size[0] <= 0.0:
            return faults.NO_SIZE
        if planar:
            size, radius = (size[0], 0.0, 0.0), fields.segment_radius * stretch[1]
        else:
            size, radius = (0.0, 0.5 * size[1], 0.0), size[0]
    elif kind == CYLINDER:
        if size[0] <= 0.0 or size[1] <= 0.0:
            return faults.NO_SIZE
        if stretch[0] != stretch[2]:
            return faults.UNEVEN_SCALE
        size = size[0], 0.5 * size[1], size[0]
    elif kind == PLANE:
        size = ZERO
    else:
        size, mesh = stretch, int(fields.mesh)
        if not 0 < mesh < len(meshes) or meshes[mesh].planar != planar:
            return faults.UNKNOWN_MESH
        if meshes[mesh].volume == 0.0 and not static:
            return faults.FLAT_MESH
    if (kind == SPHERE or (kind == CAPSULE and not planar)) and not _even(stretch, planar):
        return faults.UNEVEN_SCALE
    shape.kind, shape.mesh, shape.radius = kind, mesh, radius
    shape.concave = 1 if kind == MESH and static and meshes[mesh].surface_root != meshes[mesh].hull_root else 0
    put(shape.size, size)
    shape.reach = length(times(size, vec(meshes[mesh].extent)) if kind == MESH else size) + radius
    shape.friction, shape.restitution = fields.friction, fields.restitution
    shape.sensor, shape.category, shape.mask = int(fields.sensor), int(fields.category), int(fields.mask)
    return faults.TOO_LARGE if shape.reach > 2e5 else faults.OK


@inline
def _diagonal(x: float, y: float, z: float) -> Basis:
    return (x, 0.0, 0.0), (0.0, y, 0.0), (0.0, 0.0, z)


@routine
def _spread(shape: Record, meshes: Array, planar: bool) -> tuple[float, Vec, Basis]:
    """A shape's volume (area in 2D), centroid, and covariance about the centroid, in its own frame."""
    x, y, z = vec(shape.size)
    r = shape.radius
    if shape.kind == MESH:
        mesh = meshes[shape.mesh]
        c = mesh.covariance
        covariance = (
            (c[0] * x * x, c[1] * x * y, c[2] * x * z),
            (c[3] * x * y, c[4] * y * y, c[5] * y * z),
            (c[6] * x * z, c[7] * y * z, c[8] * z * z),
        )
        return mesh.volume * x * y * z, times(vec(mesh.centroid), (x, y, z)), covariance
    if shape.kind == BOX:
        return 4.0 * x * y * (1.0 if planar else 2.0 * z), ZERO, _diagonal(x * x / 3.0, y * y / 3.0, z * z / 3.0)
    if shape.kind == CYLINDER:
        return 2.0 * math.pi * x * x * y, ZERO, _diagonal(x * x / 4.0, y * y / 3.0, x * x / 4.0)
    if shape.kind == ELLIPSOID:
        return 4.0 / 3.0 * math.pi * x * y * z, ZERO, _diagonal(x * x / 5.0, y * y / 5.0, z * z / 5.0)
    # A round shape is a straight middle, perhaps of no length, and two half-round ends.
    if planar:
        r = max(r, 1e-9 * x)
        middle, ends = 4.0 * x * r, math.pi * r * r
        along = middle * x * x / 3.0 + ends * (r * r / 4.0 + x * x + 8.0 * x * r / (3.0 * math.pi))
        across = middle * r * r / 3.0 + ends * r * r / 4.0
        return middle + ends, ZERO, _diagonal(along / (middle + ends), across / (middle + ends), 0.0)
    middle, ends = 2.0 * math.pi * r * r * y, 4.0 / 3.0 * math.pi * r * r * r
    along = (middle * y * y / 3.0 + ends * (r * r / 5.0 + y * y + 0.75 * y * r)) / (middle + ends)
    across = (middle * r * r / 4.0 + ends * (r * r / 5.0)) / (middle + ends)
    return middle + ends, ZERO, _diagonal(across, along, across)


@routine
def _in_frame(matrix: Basis, frame: Quat) -> Basis:
    """A symmetric matrix, expressed along the axes of `frame`."""
    x, y, z = basis(frame)
    mx, my, mz = from_frame(matrix, x), from_frame(matrix, y), from_frame(matrix, z)
    xy, xz, yz = dot(x, my), dot(x, mz), dot(y, mz)
    return (dot(x, mx), xy, xz), (xy, dot(y, my), yz), (xz, yz, dot(z, mz))


@routine
def _principal_axes(tensor: Basis) -> tuple[Vec, Quat]:
    """Jacobi's method: keep turning the frame to cancel the largest product of inertia."""
    frame, m = IDENTITY, tensor
    for _ in range(40):
        product, gap, axis = m[1][2], m[1][1] - m[2][2], (1.0, 0.0, 0.0)
        if abs(m[0][2]) > abs(product):
            product, gap, axis = m[0][2], m[2][2] - m[0][0], (0.0, 1.0, 0.0)
        if abs(m[0][1]) > abs(product):
            product, gap, axis = m[0][1], m[0][0] - m[1][1], (0.0, 0.0, 1.0)
        if abs(product) <= 1e-14 * (abs(m[0][0]) + abs(m[1][1]) + abs(m[2][2])):
            break
        frame = normalized(compose(frame, from_axis(axis, 0.5 * math.atan(2.0 * product / gap))))
        m = _in_frame(tensor, frame)
    return (m[0][0], m[1][1], m[2][2]), frame


@routine
def _weigh(slot: int, shapes: Array, next_part: Array, meshes: Array, planar: bool, about: Vec) -> tuple[Vec, Basis]:
    """The centroid of a body's solid shapes, and their covariance about the point `about`."""
    solid, part = False, slot
    while part >= 0:
        solid = solid or (shapes[part].kind != NO_SHAPE and shapes[part].sensor == 0)
        part = next_part[part]
    total, centroid, xs, ys, zs = 0.0, ZERO, ZERO, ZERO, ZERO
    part = slot
    while part >= 0:
        shape = shapes[part]
        if shape.kind != NO_SHAPE and (shape.sensor == 0 or not solid):
            volume, middle, covariance = _spread(shape, meshes, planar)
            middle = add(vec(shape.offset), rotate(quat(shape.rotation), middle))
            covariance, arm = _in_frame(covariance, inverse(quat(shape.rotation))), sub(middle, about)
            total += volume
            centroid = add_scaled(centroid, middle, volume)
            xs = add_scaled(xs, add_scaled(covariance[0], arm, arm[0]), volume)
            ys = add_scaled(ys, add_scaled(covariance[1], arm, arm[1]), volume)
            zs = add_scaled(zs, add_scaled(covariance[2], arm, arm[2]), volume)
        part = next_part[part]
    share = 1.0 / total if total > 0.0 else 0.0
    return scale(centroid, share), (scale(xs, share), scale(ys, share), scale(zs, share))


@routine
def shape_body(
    slot: int,
    all_fields: Array,
    body: Record,
    shapes: Array,
    structure: Structure,
) -> tuple[int, int]:
    """Work out one body's shapes, mass frame and inertia, from one world's rows. Returns a fault and its slot."""
    traits, _, next_part, _, meshes, planar, features = structure
    own = all_fields[slot]
    stretch = vec(own.scale)
    if next_part[slot] >= 0 and not _even(stretch, planar):
        return faults.UNEVEN_SCALE, slot
    part = slot
    while part >= 0:
        shape, fields = shapes[part], all_fields[part]
        shape.kind = NO_SHAPE
        if traits[part] & HAS_COLLIDER:
            if fields.shape_type == PLANE and own.body_type == DYNAMIC:
                return faults.MOVING_PLANE, part
            both = stretch if part == slot else times(stretch, vec(fields.scale))
            fault = _size_shape(shape, fields, both, own.body_type == STATIC, meshes, planar)
            if fault:
                return fault, part
            needs = _HEIGHT_FIELDS if meshes[shape.mesh].grid[0] else _NEEDS[shape.kind]
            if needs & ~features:
                return faults.LACKS + needs, part
            put(shape.offset, ZERO if part == slot else times(vec(fields.position), stretch))
            put(shape.rotation, IDENTITY if part == slot else from_euler(vec(fields.euler)))
        part = next_part[part]

    center, frame, inertia = ZERO, IDENTITY, (1.0, 1.0, 1.0)
    if own.body_type == DYNAMIC:
        if own.mass < 1e-12:
            return faults.NO_MASS, slot
        if traits[slot] & HAS_CENTER:
            center = times(vec(own.center), stretch)
            if planar and center[2] != 0.0:
                return faults.OFF_PLANE, slot
        else:
            center = _weigh(slot, shapes, next_part, meshes, planar, ZERO)[0]
        xs, ys, zs = _weigh(slot, shapes, next_part, meshes, planar, center)[1]
        if planar:
            moment = own.moment if own.moment > 0.0 else own.mass * (xs[0] + ys[1])
            inertia = moment, moment, moment
        else:
            m, i = own.mass, own.inertia
            xx, yy, zz = m * (ys[1] + zs[2]), m * (xs[0] + zs[2]), m * (xs[0] + ys[1])
            xy, xz, yz = -m * xs[1], -m * xs[2], -m * ys[2]
            if traits[slot] & HAS_INERTIA:
                xx, yy, zz, xy, xz, yz = i[0], i[1], i[2], i[3], i[4], i[5]
            inertia, frame = _principal_axes(((xx, xy, xz), (xy, yy, yz), (xz, yz, zz)))
        if not min(inertia[0], inertia[1], inertia[2]) > 1e-100:
            return (faults.BAD_INERTIA if traits[slot] & HAS_INERTIA else faults.NO_SIZE), slot

    part = slot
    while part >= 0:
        shape = shapes[part]
        if shape.kind != NO_SHAPE:
            put(shape.offset, unrotate(frame, sub(vec(shape.offset), center)))
            put(shape.rotation, compose(inverse(frame), quat(shape.rotation)))
        part = next_part[part]
    put(own.mass_center, center)
    put(own.mass_frame, frame)
    put(body.inertia, inertia)
    put(body.origin, unrotate(frame, sub(ZERO, center)))
    body.mass, body.damping = own.mass, own.damping
    body.angular_damping = own.damping if planar else own.angular_damping
    return faults.OK, slot

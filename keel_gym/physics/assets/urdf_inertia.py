"""A link's inertia: the file's own, unless no body could have it."""

import math
from xml.etree.ElementTree import Element

import numpy as np

from keel_gym.compiled.vectors import ZERO, Vec
from keel_gym.components import Inertia3D, ShapeType3D
from keel_gym.physics.assets.urdf_shapes import Shape, ShapeReader

# For links that a file leaves massless, such as a tool's frame.
LEAST_MASS, _LEAST_MOMENT = 1e-6, 1e-9
_ROUNDING = 1.1  # files give moments to a digit or two
_ROWS, _COLUMNS = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]


def inertia_of(
    link: Element, reader: ShapeReader, shapes: list[Shape], joints: list[Vec], matters: bool
) -> Inertia3D | None:
    """None where the file leaves it to the shapes. `joints` are the places that its children hang from."""
    file, element = reader.file, link.find("inertial/inertia")
    frame, mass = file.origin(link.find("inertial")), file.number(link.find("inertial/mass"), "value", 0.0)
    tensor = np.zeros((3, 3))
    tensor[_ROWS, _COLUMNS] = tensor[_COLUMNS, _ROWS] = [
        file.number(element, f"i{'xyz'[row]}{'xyz'[column]}", 0.0) for row, column in zip(_ROWS, _COLUMNS)
    ]
    if not np.isfinite(tensor).all():
        raise file.error(link, "its inertia must be finite")
    solids = [shape for shape in shapes if not shape.static_only]
    if not tensor.any() and solids:
        if matters and mass and element is not None:
            file.warn(link, "its inertia is zero, so it is taken from its shapes")
        return None
    axes = frame.matrix()
    tensor = axes @ tensor @ axes.T
    low, middle, high = np.linalg.eigvalsh(tensor)
    cores, fault = [shape.core() for shape in solids], None
    if low < -1e-9 * high or (solids and low <= 1e-9 * high):
        fault = "a principal moment is not above 0"
    elif high > _ROUNDING * (low + middle):
        fault = "one principal moment exceeds the sum of the others"
    elif high and not mass:
        fault = "it has no mass"
    elif solids:
        # Half the trace is the mass times its mean squared distance from the centre.
        needed = math.sqrt(np.trace(tensor) / 2 / mass / _ROUNDING)
        cores.append((np.array([ZERO, *joints]), 0.0))
        if needed > _reach(cores, frame.position) and needed > _reach(cores + reader.visuals(link), frame.position):
            fault = "its mass would have to lie further out than its shapes reach"
    if fault:
        mass = mass or LEAST_MASS
        if solids:
            tensor, cure = mass * _unit_inertia(solids, frame.position), "it is taken from its shapes"
        else:
            moment = np.abs([low, middle, high]).mean() if mass > LEAST_MASS else _LEAST_MOMENT
            tensor, cure = moment * np.eye(3), "having no shapes, it gets that of a ball"
        if matters:
            file.warn(link, f"no body could have this inertia ({fault}); {cure}")
    elif low <= 1e-9 * high:
        tensor += _LEAST_MOMENT * np.eye(3) * max(1.0, high)
    return Inertia3D(*tensor[_ROWS, _COLUMNS].tolist())


def _reach(cores: list[tuple[np.ndarray, float]], center: Vec) -> float:
    return max(np.linalg.norm(points - center, axis=1).max() + radius for points, radius in cores)


def _unit_inertia(shapes: list[Shape], center: Vec) -> np.ndarray:
    """I = trace(C) 1 - C, where C is the covariance about `center` of one kilogram spread evenly over the shapes."""
    total, second_moment = 0.0, np.zeros((3, 3))
    for shape in shapes:
        volume, centroid, covariance = _moments(shape)
        axes = shape.pose.matrix()
        arm = axes @ centroid + shape.pose.position - center
        total += volume
        second_moment += volume * (axes @ covariance @ axes.T + np.outer(arm, arm))
    return (np.trace(second_moment) * np.eye(3) - second_moment) / total


def _moments(shape: Shape) -> tuple[float, np.ndarray, np.ndarray]:
    """Volume, centroid and covariance, in the shape's own frame."""
    each = shape.collider
    if shape.mesh is not None:
        return shape.mesh.volume, shape.mesh.centroid, shape.mesh.covariance
    if each.shape_type == ShapeType3D.BOX:
        halves = np.array([each.size_x, each.size_y, each.size_z])
        return 8 * halves.prod(), np.zeros(3), np.diag(halves**2 / 3)
    r, y = (each.radius, 0.0) if each.shape_type == ShapeType3D.SPHERE else (each.size_x, each.size_y / 2)
    tube, caps = 2 * math.pi * r**2 * y, 0.0 if each.shape_type == ShapeType3D.CYLINDER else 4 / 3 * math.pi * r**3
    along, across = tube * y**2 / 3 + caps * (r**2 / 5 + y**2 + 0.75 * y * r), r**2 * (tube / 4 + caps / 5)
    return tube + caps, np.zeros(3), np.diag([across, along, across]) / (tube + caps)

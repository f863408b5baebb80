"""What a robot file is read into: entities and meshes that no world holds yet."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keel_gym.compiled.vectors import (
    IDENTITY,
    ZERO,
    Quat,
    Vec,
    add,
    basis,
    compose,
    from_axis,
    from_euler,
    inverse,
    rotate,
    scale,
    to_euler,
)
from keel_gym.components import Transform3D
from keel_gym.ecs import World
from keel_gym.ecs.component import schemas
from keel_gym.errors import PhysicsError
from keel_gym.physics.assets.mesh_files import MAX_FILE_BYTES
from keel_gym.physics.assets.meshes import Mesh, meshes_of

Z_UP_TO_Y_UP = from_axis((1.0, 0.0, 0.0), -math.pi / 2)


class Pose(NamedTuple):
    """A rigid transform. `a @ b` is the frame `b`, given in the frame `a`."""

    position: Vec = ZERO
    rotation: Quat = IDENTITY

    def __matmul__(self, other: "Pose") -> "Pose":
        return Pose(self.point(other.position), compose(self.rotation, other.rotation))

    def point(self, local: Vec) -> Vec:
        return add(self.position, rotate(self.rotation, local))

    def inverse(self) -> "Pose":
        return Pose(rotate(inverse(self.rotation), scale(self.position, -1.0)), inverse(self.rotation))

    def matrix(self) -> np.ndarray:
        return np.array(basis(self.rotation)).T

    def fields(self) -> tuple[float, ...]:
        """x, y, z, rot_x, rot_y and rot_z."""
        return tuple(map(float, (*self.position, *to_euler(self.rotation))))

    def transform(self) -> Transform3D:
        x, y, z, rot_x, rot_y, rot_z = self.fields()
        return Transform3D(x, y, z, rot_x, rot_y, rot_z)


ALONG_Z = Pose(rotation=inverse(Z_UP_TO_Y_UP))
"""Our capsules, cylinders, planes and height fields stand along Y, and those of robot files along Z."""


def upright(position: Vec, rotation: Vec) -> Pose:
    """Where a file's Z-up frame lies in our Y-up world."""
    x, y, z = position
    return Pose((x, y, z), compose(from_euler(rotation), Z_UP_TO_Y_UP))


def numbered(prefix: str, names: str, values: Any) -> dict[str, Any]:
    """Fields for a component's constructor: `numbered("axis_", "xyz", vector)`."""
    return {prefix + name: float(value) for name, value in zip(names, values, strict=True)}


class Blueprint:
    """A file, read whole before anything is spawned. Entity and mesh fields count from 1 within it."""

    def __init__(self, path: Path, name: str, kind: str) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"{path}: there is no such {kind} file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise PhysicsError(f"{path}: a {kind} file may have at most {MAX_FILE_BYTES // 2**20} MB")
        self.path, self.name = path, name
        self.entities: list[tuple[str | None, list[Any]]] = []
        self.meshes: list[Mesh] = []
        self._names: set[str] = set()

    def add(self, name: str | None, *components: Any) -> int:
        if name in self._names:
            raise PhysicsError(f'{self.path}: two of its elements would both be "{self.name}/{name}"; rename one')
        self._names |= set() if name is None else {name}
        self.entities.append((None if name is None else f"{self.name}/{name}", list(components)))
        return len(self.entities)

    def add_mesh(self, mesh: Mesh) -> int:
        self.meshes.append(mesh)
        return len(self.meshes)

    def components(self, cls: type) -> list[Any]:
        return [each for _, components in self.entities for each in components if type(each) is cls]

    def check(self, world: World) -> None:
        """Raise if this cannot join the world."""
        for name, _ in self.entities:
            if name in world.store.names:
                raise ValueError(f'the name "{name}" is taken; give this robot another name')
        world.store.require_open_layout("load a robot")

    def spawn(self, world: World) -> list[int]:
        self.check(world)
        # Pictures read the file again, for its visual meshes.
        world.schedule.resources.setdefault(Blueprint, []).append((type(self), self.name, self.path.absolute()))
        offsets = {"entity": world.store.next_id - 1, "mesh": len(meshes_of(world).items)}
        for mesh in self.meshes:
            meshes_of(world).add(mesh)
        for _, components in self.entities:
            for each in components:
                for field, tag in schemas[type(each)].tags.items():
                    if tag in offsets and getattr(each, field):
                        setattr(each, field, getattr(each, field) + offsets[tag])
        return [world.spawn(*components, name=name) for name, components in self.entities]

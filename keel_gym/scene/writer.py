"""Writing a scene, one entity to a line."""

import enum
import json
import math
from typing import Any

import numpy as np

from keel_gym.ecs import World
from keel_gym.ecs.component import known_components, schemas
from keel_gym.errors import SceneError
from keel_gym.files import PathLike, atomic_path
from keel_gym.physics.assets.meshes import Mesh, meshes_of
from keel_gym.scene.reader import MAX_BYTES, MAX_ENTITIES, VERSION


def _mesh_entry(mesh: Mesh) -> dict[str, Any]:
    if mesh.heights is not None:
        return {"heights": mesh.heights.tolist(), "size": (2 * abs(mesh.corners[0, ::2])).tolist(), "depth": mesh.depth}
    faces = {} if mesh.faces is None or mesh.convex else {"faces": mesh.faces.tolist()}
    return {"vertices": mesh.vertices.tolist()} | faces


def save_scene(world: World, path: PathLike) -> None:
    if world.shape:
        if world.num_worlds > 1:
            raise SceneError(f"{path}: a scene holds one world; save world[i], or use get_state for a batch")
        world = world[0]
    store = world.store
    mesh_names: list[str] = []
    for number, mesh in enumerate(meshes_of(world).items, 1):
        mesh_names.append(
            mesh.name if mesh.name and mesh.name not in mesh_names else f"{mesh.name or 'mesh'} #{number}"
        )

    def encode(cls: type, fields: dict[str, Any], where: str) -> dict[str, Any]:
        if known_components.get(cls.__name__) is not cls:
            raise SceneError(f"{path}: {where}: another component is also named {cls.__name__}; rename one")
        for field, value in fields.items():
            tag = schemas[cls].tags.get(field)
            if field in schemas[cls].arrays:
                fields[field] = np.where(np.isfinite(value), np.array(value, object), np.array(value, str)).tolist()
            elif tag == "entity":
                fields[field] = store.name_of.get(value, value) if value in store.archetype_of else 0
            elif tag == "mesh" and value:
                if not 0 < value <= len(mesh_names):
                    raise SceneError(f"{path}: {where}: {cls.__name__}.{field} names no mesh of this world")
                fields[field] = mesh_names[value - 1]
            elif isinstance(value, float) and not math.isfinite(value):
                fields[field] = str(value)
            elif schemas[cls].dtype is None and not isinstance(value, enum.IntEnum):
                try:
                    json.dumps(value, allow_nan=False)
                except (TypeError, ValueError):
                    raise SceneError(f"{path}: {where}: JSON cannot hold {cls.__name__}.{field}: {value!r}") from None
        return fields

    def components(entity: int) -> dict[str, Any]:
        where = store.describe(entity)
        held = sorted(store.archetype_of[entity].columns, key=lambda cls: cls.__name__)
        return {cls.__name__: encode(cls, world.get(entity, cls), where) for cls in held}

    def entry(entity: int) -> dict[str, Any]:
        name = {"name": store.name_of[entity]} if entity in store.name_of else {}
        return {"id": entity, **name, "components": components(entity)}

    pools = {name: members for name, members in store.pools.items() if members[0] in store.archetype_of}
    pooled = {member for members in pools.values() for member in members}
    sections: dict[str, Any] = {
        "entities": [entry(entity) for entity in sorted(store.archetype_of.keys() - pooled)],
        "pools": [
            {
                "name": name,
                "capacity": len(members),
                "components": {
                    cls.__name__: encode(cls, dict(zip(schemas[cls].names, row.item())), f'pool "{name}"')
                    for cls, row in store.pool_templates[name].items()
                },
                "members": [components(member) for member in members],
            }
            for name, members in pools.items()
        ],
        "meshes": dict(zip(mesh_names, map(_mesh_entry, meshes_of(world).items))),
    }  # fmt: skip
    parts = [f'"version": {VERSION}']
    for key, section in sections.items():
        if isinstance(section, list) and (section or key == "entities"):
            parts.append(f'"{key}": [\n' + ",\n".join(f"    {json.dumps(entry)}" for entry in section) + "\n  ]")
        elif section:
            parts.append(f'"{key}": {json.dumps(section)}')
    text = "{\n  " + ",\n  ".join(parts) + "\n}\n"
    if len(text) > MAX_BYTES or len(store.archetype_of) > MAX_ENTITIES:
        raise SceneError(f"{path}: a scene may have at most {MAX_BYTES // 2**20} MB and {MAX_ENTITIES:,} entities")
    with atomic_path(path) as draft:
        draft.write_text(text, "utf-8")

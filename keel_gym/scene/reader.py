"""Reading a scene. All of it is checked before the world is touched, and nothing in it is ever run."""

import dataclasses
import enum
import json
import math
import typing
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from keel_gym.components import Collider2D, Collider3D
from keel_gym.ecs import Pooled, World
from keel_gym.ecs.component import Schema, known_components, schemas
from keel_gym.errors import PhysicsError, SceneError, suggest
from keel_gym.files import PathLike
from keel_gym.physics.assets.blueprint import Blueprint, upright
from keel_gym.physics.assets.mesh_files import joined, read_pieces
from keel_gym.physics.assets.meshes import Mesh, make_height_field, make_mesh, make_polygon, meshes_of
from keel_gym.physics.assets.mjcf import Mjcf
from keel_gym.physics.assets.urdf import Urdf, find_urdf
from keel_gym.physics.model.schema import READERS
from keel_gym.physics.model.sizes import StoredEntities, complaint, stray_sizes

VERSION = 1
MAX_BYTES = 128 * 2**20
MAX_ENTITIES = 250_000
NON_FINITE = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}  # JSON has no words for these

KEYS = {
    "scene": ("version", "$schema", "entities", "pools", "meshes", "robots"),
    "entity": ("id", "name", "components"),
    "pool": ("name", "capacity", "components", "members"),
    "mesh": ("file", "vertices", "faces", "heights", "size", "depth"),
    "robot": ("name", "urdf", "mjcf", "position", "rotation", "fixed", "self_collision"),
}
_MESH_FORMS = ({"file"}, {"vertices"}, {"vertices", "faces"}, {"heights", "size"}, {"heights", "size", "depth"})
_KEELS_MEDIA = {
    "AudioSource", "Camera2D", "Camera3D", "DirectionalLight", "MeshRenderer", "PointLight", "Sprite", "TextLabel",
}  # fmt: skip
RANGES = {cls: dict(zip(reader.names, reader.ranges)) for cls, reader in READERS.items()}
_JSON_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false"}


def _show(value: Any) -> str:
    text = json.dumps(value, default=repr, ensure_ascii=False) if not isinstance(value, list | dict) else None
    return _JSON_NAMES[type(value)] if text is None else text if len(text) < 60 else text[:57] + "..."


def _refuse_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        twin = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f'the key "{twin}" appears twice in one object')
    return result


def _numbers(value: Any) -> Any:
    """An array field's elements. Its component checks their shape and kind."""
    if isinstance(value, list):
        return [_numbers(each) for each in value]
    return float(value) if isinstance(value, str) and value in NON_FINITE else value


class SceneReader:
    def __init__(self, world: World, source: PathLike | dict[str, Any]) -> None:
        world.store.require_open_layout("load a scene")
        self.world = world
        self.label, self.folder = ("scene", Path()) if isinstance(source, dict) else (str(source), Path(source).parent)
        self._skipped: set[str] = set()
        self._stray: list[tuple[str, type]] = []  # balls that were given box sizes
        data = self._expect(source if isinstance(source, dict) else self._parse(Path(source)), dict, "", "a scene")
        version = data.get("version")
        if type(version) in (int, float) and version > VERSION:
            raise self._error("", f"version {version} is newer than this keel_gym reads ({VERSION}); upgrade keel_gym")
        self._check_keys(data, "scene", "")
        if version != VERSION or isinstance(version, bool):
            raise self._error("", f'"version" must be {VERSION}, not {_show(version)}')
        entities, pools, robots = (
            self._expect(data.get(key, []), list, "", f'"{key}"') for key in ("entities", "pools", "robots")
        )
        self._count(len(entities))
        meshes = self._expect(data.get("meshes", {}), dict, "", '"meshes"')
        self._meshes = [self._mesh(name, entry) for name, entry in meshes.items()]
        self._mesh_ids = {name: len(meshes_of(world).items) + index for index, name in enumerate(meshes, 1)}
        self._robots: list[Blueprint] = []
        for number, entry in enumerate(robots, 1):
            self._robots.append(self._robot(entry, number))

        # Ids are handed out in order, so every reference can be resolved before anything is spawned.
        self._ids: dict[Any, int] = {}
        self._next = world.store.next_id
        places = [self._claim_entity(entry, number) for number, entry in enumerate(entities, 1)]
        pool_places = [self._claim_pool(entry, number) for number, entry in enumerate(pools, 1)]
        for robot in self._robots:
            for name, _ in robot.entities:
                self._claim(f'robot "{robot.name}"', name)
        self._entities = [
            (entry.get("name"), self._components(entry.get("components", {}), where))
            for entry, where in zip(entities, places)
        ]
        self._pools = [self._pool(entry, where) for entry, where in zip(pools, pool_places)]

    def spawn(self) -> list[int]:
        world, first = self.world, self.world.store.next_id
        if self._skipped:
            skipped = ", ".join(sorted(self._skipped))
            warnings.warn(f"{self.label}: left out Keel's sound and picture components: {skipped}", stacklevel=3)
        for mesh in self._meshes:
            meshes_of(world).add(mesh)
        for where, cls in self._stray[:3]:
            warnings.warn(str(self._error(where, complaint(cls))), stacklevel=3)
        for name, components in self._entities:
            world.spawn(*components, name=name)
        for name, capacity, template, _ in self._pools:
            world.add_pool(name, capacity, *template)
        for robot in self._robots:
            robot.spawn(world)
        last = world.store.next_id
        if self._stray:
            world.schedule.resources.setdefault(StoredEntities, StoredEntities()).update(range(first, last))
        world.flush()
        for name, _, _, members in self._pools:
            for index, components in enumerate(members):
                for each in components:
                    world.set(f"{name}/{index}", type(each), **vars(each))
        return list(range(first, last))

    def _error(self, where: str, message: str) -> SceneError:
        return SceneError(": ".join(part for part in (self.label, where, message) if part))

    def _parse(self, path: Path) -> Any:
        try:
            with path.open("rb") as file:
                data = b"" if path.stat().st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
                too_large = max(path.stat().st_size, len(data)) > MAX_BYTES
        except OSError as error:
            raise self._error("", f"cannot read it: {error.strerror}") from None
        if too_large:
            raise self._error("", f"a scene may have at most {MAX_BYTES // 2**20} MB; split it")
        try:
            return json.loads(data, object_pairs_hook=_refuse_twins)
        except UnicodeDecodeError:
            raise self._error("", "the text is not Unicode; save it as UTF-8") from None
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            hint = "JSON has no comments, trailing commas or single quotes"
            raise self._error(place, f"not valid JSON ({error.msg}); {hint}") from None
        except (ValueError, RecursionError) as error:
            raise self._error("", f"not a valid scene: {error}") from None

    def _expect(self, value: Any, kind: type, where: str, what: str) -> Any:
        if not isinstance(value, kind):
            raise self._error(where, f"{what} must be {_JSON_NAMES[kind]}, not {_show(value)}")
        return value

    def _check_keys(self, entry: Any, kind: str, where: str) -> None:
        for key in self._expect(entry, dict, where, "it"):
            if key not in KEYS[kind]:
                raise self._error(where, f'unknown key "{key}"{suggest(key, KEYS[kind])}')

    def _count(self, entities: int) -> None:
        if entities > MAX_ENTITIES:
            raise self._error("", f"a scene may have at most {MAX_ENTITIES:,} entities, pool members included")

    def _whole(self, value: Any, where: str, what: str) -> int:
        if type(value) is not int and not (type(value) is float and value.is_integer()):
            raise self._error(where, f"{what} must be a whole number, not {_show(value)}")
        return int(value)

    def _named(self, entry: Any, kind: str, number: int) -> str:
        """Check an entry's keys, and say which entry it is."""
        known = entry if isinstance(entry, dict) else {}
        where = f"{kind} number {number}"
        if isinstance(known.get("name"), str) or "id" in known:
            where = f"{kind} {_show(known.get('name', known.get('id')))}"
        self._check_keys(entry, kind, where)
        if ("name" in entry or kind != "entity") and not self._expect(entry.get("name"), str, where, '"name"'):
            raise self._error(where, '"name" must not be empty')
        return where

    def _claim(self, where: str, *keys: Any) -> None:
        store = self.world.store
        for key in keys:
            if key in self._ids or key in store.names or key in store.pools:
                raise self._error(where, f"the {'name' if isinstance(key, str) else 'id'} {_show(key)} is taken")
            if key is not None:
                self._ids[key] = self._next
        self._next += 1

    def _claim_entity(self, entry: Any, number: int) -> str:
        where = self._named(entry, "entity", number)
        self._claim(where, entry.get("name"), self._whole(entry["id"], where, '"id"') if "id" in entry else None)
        return where

    def _claim_pool(self, entry: Any, number: int) -> str:
        where = self._named(entry, "pool", number)
        capacity = self._whole(entry.get("capacity"), where, '"capacity"')
        if capacity < 1:
            raise self._error(where, '"capacity" must be at least 1')
        self._count(self._next - self.world.store.next_id + capacity)
        for index in range(capacity):
            self._claim(where, f"{entry['name']}/{index}", None if index else entry["name"])
        return where

    def _pool(self, entry: dict[str, Any], where: str) -> tuple[str, int, list[Any], list[list[Any]]]:
        template = self._components(entry.get("components", {}), where)
        listed = self._expect(entry.get("members", []), list, where, '"members"')
        if len(listed) > entry["capacity"]:
            raise self._error(where, f'"members" lists {len(listed)}, which is more than its capacity')
        base = {**entry.get("components", {}), "Pooled": {"alive": True}}
        members = []
        for index, member in enumerate(listed):
            place = f"{where}, member {index}"
            for name, fields in self._expect(member, dict, place, "it").items():
                if name not in base:
                    raise self._error(place, f'the pool has no component "{name}"{suggest(name, base)}')
                self._expect(fields, dict, place, name)
            members.append(self._components({name: {**base[name], **member.get(name, {})} for name in base}, place))
        for each in template:
            if schemas[type(each)].dtype is None or type(each) is Pooled:
                raise self._error(where, f"a pool cannot hold {type(each).__name__}")
        return entry["name"], int(entry["capacity"]), template, members

    def _components(self, entry: Any, where: str) -> list[Any]:
        made = []
        for name, fields in self._expect(entry, dict, where, '"components"').items():
            if name not in known_components:
                if name in _KEELS_MEDIA:
                    self._skipped.add(name)
                    continue
                near = suggest(name, (each for each in known_components if not each.startswith("_")))
                hint = near if "did you mean" in near else "; declare it with @keel.component before loading"
                raise self._error(where, f'there is no component "{name}"{hint}')
            schema = schemas[known_components[name]]
            values = {}
            for field, value in self._expect(fields, dict, where, name).items():
                if field not in schema.types:
                    raise self._error(where, f'{name} has no field "{field}"{suggest(field, schema.names)}')
                values[field] = self._value(schema, field, value, where)
            try:
                made.append(schema.cls(**values))
                schema.encode(made[-1])
            except (TypeError, ValueError) as error:
                needed = [each.name for each in dataclasses.fields(schema.cls) if each.name not in values]
                raise self._error(where, f"{name} (not given: {', '.join(needed) or 'nothing'}): {error}") from None
            if schema.cls in (Collider2D, Collider3D) and stray_sizes(schema.cls, vars(made[-1])):
                self._stray.append((where, schema.cls))
        return made

    def _value(self, schema: Schema, field: str, value: Any, where: str) -> Any:
        hint, tag, what = schema.types[field], schema.tags.get(field), f"{schema.cls.__name__}.{field}"
        if field in schema.arrays:
            return _numbers(value)
        if type(value) is float and hint is float:
            pass
        elif tag == "entity":
            key = value if isinstance(value, str) else self._whole(value, where, what)
            if key != 0 and key not in self._ids:
                near = suggest(key, (each for each in self._ids if isinstance(each, str))) if key is value else ""
                raise self._error(where, f"{what} is {_show(value)}, which is no entity of this scene{near}")
            return self._ids[key] if key != 0 else 0
        elif tag == "mesh" and value != 0:
            if not isinstance(value, str) or value not in self._mesh_ids:
                near = suggest(value, self._mesh_ids)
                raise self._error(where, f'{what} is {_show(value)}, which is not under "meshes"{near}')
            return self._mesh_ids[value]
        elif isinstance(tag, enum.EnumMeta) and isinstance(value, str):
            if value.upper() not in tag.__members__:
                raise self._error(where, f'{what} cannot be "{value}"{suggest(value, map(str.lower, tag.__members__))}')
            value = int(tag.__members__[value.upper()])
        elif hint in (bool, np.bool_):
            value = bool(self._expect(bool(value) if value in (0, 1) else value, bool, where, what))
        elif hint in (int, np.int64, np.int32):
            value = self._whole(value, where, what)
            if not -(2**63) <= value < 2**63:
                raise self._error(where, f"{what} is too large")
        elif hint in (float, np.float64, np.float32):
            value = NON_FINITE.get(value.lower(), value) if isinstance(value, str) else value
            if type(value) not in (int, float) or (type(value) is int and abs(value) > 1e308):
                raise self._error(where, f"{what} must be a number, not {_show(value)}")
            value = float(value)
        elif hint is str:
            self._expect(value, str, where, what)
        elif (typing.get_origin(hint) or hint) is tuple and isinstance(value, list):
            value = tuple(value)
        allowed = RANGES[schema.cls].get(field) if schema.cls in RANGES else None
        if allowed and not allowed.low <= value <= allowed.high:
            raise self._error(where, f"{what} is {value}; it must be {allowed.wording}")
        return value

    def _mesh(self, name: str, entry: Any) -> Mesh:
        where = f'mesh "{name}"'
        self._check_keys(entry, "mesh", where)
        if set(entry) not in _MESH_FORMS:
            raise self._error(where, 'give either "file", or "vertices" and perhaps "faces", or "heights" and "size"')
        try:
            if "file" in entry:
                return make_mesh(*joined(read_pieces(self.folder / self._path(entry, "file", where))), name)
            if "heights" in entry:
                return make_height_field(entry["heights"], entry["size"], entry.get("depth"), name)
            vertices = self._expect(entry["vertices"], list, where, '"vertices"')
            if "faces" not in entry and vertices and isinstance(vertices[0], list) and len(vertices[0]) == 2:
                return make_polygon(vertices, name)
            return make_mesh(vertices, entry.get("faces"), name)
        except (PhysicsError, OSError) as error:
            raise self._error("" if f'"{name}"' in str(error) else where, str(error)) from None

    def _path(self, entry: dict[str, Any], key: str, where: str) -> str:
        return self._expect(entry.get(key), str, where, f'"{key}"').replace("\\", "/").replace("\0", "")

    def _robot(self, entry: Any, number: int) -> Blueprint:
        where, vectors = self._named(entry, "robot", number), []
        for key in ("position", "rotation"):
            vector = self._expect(entry.get(key, [0, 0, 0]), list, where, f'"{key}"')
            if len(vector) != 3 or not all(type(each) in (int, float) and abs(each) < 1e12 for each in vector):
                raise self._error(where, f'"{key}" must be three finite numbers')
            vectors.append((float(vector[0]), float(vector[1]), float(vector[2])))
        if ("urdf" in entry) == ("mjcf" in entry):
            raise self._error(where, 'give either "urdf" or "mjcf"')
        switches = {"fixed": True, "self_collision": False}
        for key in switches.keys() & entry.keys():
            if "mjcf" in entry:
                raise self._error(where, f'"{key}" is for a URDF; an MJCF file says this itself')
            switches[key] = self._expect(
                bool(entry[key]) if entry[key] in (0, 1) else entry[key], bool, where, f'"{key}"'
            )
        try:
            if "urdf" in entry:
                path = find_urdf(self._path(entry, "urdf", where), self.folder)
                return Urdf(path, entry["name"], upright(*vectors), **switches)
            model = Mjcf(self.folder / self._path(entry, "mjcf", where), entry["name"], upright(*vectors))
            model.check_options(self.world, [each for each in self._robots if isinstance(each, Mjcf)])
            return model
        except (PhysicsError, OSError) as error:
            raise self._error(where, str(error)) from None

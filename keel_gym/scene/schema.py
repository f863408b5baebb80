"""The JSON Schema of scene files."""

import enum
import math
from typing import Any

import numpy as np

from keel_gym.ecs.component import Schema, known_components, schemas
from keel_gym.scene.reader import KEYS, NON_FINITE, RANGES, VERSION


def _object(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    shape = {"type": "object", "properties": properties, "additionalProperties": False}
    return shape | ({"required": list(required)} if required else {})


def _list(items: Any, **more: Any) -> dict[str, Any]:
    return {"type": "array", "items": items, **more}


def _field(schema: Schema, name: str) -> dict[str, Any]:
    hint, tag = schema.types[name], schema.tags.get(name)
    if tag in ("entity", "mesh"):
        return {"type": ["integer", "string"]}
    if isinstance(tag, enum.EnumMeta):
        members: Any = tag.__members__
        return {"enum": [form for key, value in members.items() for form in (int(value), key.lower(), key)]}
    if hint not in (float, int, bool, str, np.float32, np.float64, np.int32, np.int64, np.bool_):
        return {}
    kind = {"f": "number", "i": "integer", "b": "boolean", "U": "string"}[np.dtype(hint).kind]
    allowed = RANGES.get(schema.cls, {}).get(name) if kind != "boolean" else None
    bounds = dict(zip(("minimum", "maximum"), allowed[:2])) if allowed else {}
    plain = {"type": kind} | {key: bound for key, bound in bounds.items() if math.isfinite(bound)}
    return {"anyOf": [plain, {"enum": list(NON_FINITE)}]} if kind == "number" and len(plain) < 3 else plain


def scene_schema() -> dict[str, Any]:
    components = {
        name: _object({field: _field(schemas[cls], field) for field in schemas[cls].names})
        for name, cls in sorted(known_components.items())
        if not name.startswith("_")
    }
    text, held = {"type": "string"}, {"$ref": "#/$defs/components"}
    triple = _list({"type": "number"}, minItems=3, maxItems=3)
    values: dict[str, Any] = {
        "$schema": text, "name": text, "file": text, "urdf": text, "mjcf": text, "version": {"const": VERSION},
        "id": {"type": "integer"}, "capacity": {"type": "integer", "minimum": 1}, "fixed": {"type": "boolean"},
        "components": held, "members": _list(held), "position": triple, "rotation": triple,
        "vertices": _list(_list({"type": "number"}, minItems=2, maxItems=3), minItems=3),
        "heights": _list(_list({"type": "number"}, minItems=2), minItems=2), "depth": {"type": "number"},
        "size": _list({"type": "number"}, minItems=2, maxItems=2), "self_collision": {"type": "boolean"},
        "faces": _list(_list({"type": "integer"}, minItems=3, maxItems=3)),
    }  # fmt: skip

    def entry(kind: str, *required: str) -> dict[str, Any]:
        return _object({key: values[key] for key in KEYS[kind]}, *required)

    values |= {
        "entities": _list(entry("entity")),
        "pools": _list(entry("pool", "name", "capacity")),
        "robots": _list(entry("robot", "name") | {"oneOf": [{"required": ["urdf"]}, {"required": ["mjcf"]}]}),
        "meshes": {"type": "object", "additionalProperties": entry("mesh")},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "keel_gym scene",
        **entry("scene", "version"),
        "$defs": {"components": _object(components)},
    }

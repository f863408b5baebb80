"""A world's bodies, joints and actuators, as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from keel_gym.components import BodyType, JointType, Motor
from keel_gym.robot_components import Actuator, FreeJoint
from keel_gym.task.declarations import label


def _table(title: str, headings: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return "\n".join([f"{title}: {len(rows)}", *(lines if rows else ())])


def _span(lower: float, upper: float) -> str:
    return "unlimited" if -lower == upper == float("inf") else f"{lower:.4g} to {upper:.4g}"


def _flat(names: Any, prefix: str = "") -> list[str]:
    if isinstance(names, Mapping):
        return [name for key, each in names.items() for name in _flat(each, f"{prefix}{key}: ")]
    return [prefix + name for name in names]


def inventory(world: Any, with_actions: bool) -> str:
    """Of the first world. Actuators are an MJCF model's, and the motors of joints."""
    dimension = world.physics.dimension

    def each(cls: type) -> list[tuple[str, Any]]:
        return [(name(entity), world.get(entity, cls)[0]) for entity in sorted(world.query(cls).entities())]

    def name(entity: Any) -> str:
        return label(world.store, int(entity)) if entity else "the world"

    bodies = []
    for body, row in each(dimension.body):
        kind = BodyType(row["body_type"])
        bodies.append((body, kind.name.lower(), f"{row['mass']:.4g}" if kind == BodyType.DYNAMIC else ""))
    joints = [(joint, "free", name(0), name(row["body"]), "") for joint, row in each(FreeJoint)]
    actuators = [
        (actuator, name(row["target"]), f"control {_span(row['control_lower'], row['control_upper'])}")
        for actuator, row in each(Actuator)
    ]
    for joint, row in each(dimension.joint):
        joint_type = JointType(row["joint_type"])
        span = _span(row["lower"], row["upper"]) if joint_type in (JointType.HINGE, JointType.SLIDER) else ""
        joints.append((joint, joint_type.name.lower(), name(row["parent"]), name(row["child"]), span))
        if row["motor"] != Motor.OFF:
            effort = _span(-row["max_force"], row["max_force"])
            actuators.append((f"{Motor(row['motor']).name.lower()} motor", joint, f"effort {effort}"))
    tables = [
        _table("bodies", ("name", "type", "mass"), bodies),
        _table("joints", ("name", "type", "parent", "child", "range"), joints),
        _table("actuators", ("name", "drives", "range"), actuators),
    ]
    if with_actions:
        tables.append(_table("actions", ("name",), [(action,) for action in _flat(world.action_names)]))
    return "\n".join(tables)

"""From a task class and keywords to a batch of worlds with physics."""

import contextlib
import dataclasses
import functools
import importlib.util
import inspect
import numbers
import warnings
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any

from keel_gym.engines import engine_class, engine_names
from keel_gym.errors import SceneError, TaskError, suggest
from keel_gym.machine import available_memory
from keel_gym.physics import Physics, Physics2D, Physics3D
from keel_gym.physics.model.soft import file_options
from keel_gym.scene import Scene
from keel_gym.task.base import Task
from keel_gym.task.spelling import refuse_near_misses
from keel_gym.task.world import TaskWorld

DEFAULT_ENGINE = "simd"
_BRIDGE_BYTES_PER_BODY = 800
_CORE_BYTES_PER_WORLD = 600


def make_task(cls: type[Task], fields: dict[str, Any], other_keywords: Iterable[str]) -> Task:
    refuse_near_misses(cls)
    for base in reversed(cls.__mro__):
        if issubclass(base, Task) and "__dataclass_fields__" not in vars(base):
            dataclasses.dataclass(frozen=True)(base)
    declared = {field.name: field for field in dataclasses.fields(cls)}
    for name, field in declared.items():
        owner = next((base for base in cls.__mro__ if name in vars(base)), None)
        if owner and name not in inspect.get_annotations(owner) and getattr(cls, name) is not field.default:
            raise TaskError(f"{cls.__name__}.{name} overrides a field, so it needs a type: `{name}: float = ...`")
    for name, value in fields.items():
        if name not in declared:
            raise TypeError(f'{cls.__name__} takes no keyword "{name}"{suggest(name, [*declared, *other_keywords])}')
        if isinstance(declared[name].default, numbers.Real) and not (
            isinstance(value, numbers.Real) and value == value
        ):
            raise ValueError(f"{name} must be a number, not {value!r}")
    task = cls(**fields)
    whole_number(f"{cls.__name__}.frame_skip", task.frame_skip, 1)
    delay_range(f"{cls.__name__}.action_delay", task.action_delay)
    if not 0 < task.dt < float("inf"):
        raise TaskError(f"{cls.__name__}.dt must be a number of seconds above 0, not {task.dt}")
    return task


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def delay_range(name: str, delay: Any) -> tuple[int, int]:
    """The least and the most steps, from one number or a pair."""
    pair = delay if isinstance(delay, tuple | list) and len(delay) == 2 else (delay, delay)
    return (least := whole_number(name, pair[0], 0)), whole_number(name, pair[1], least)


def scene_source(task: Task) -> Any:
    """Looks beside the file that declares the scene, then in the working folder, then among the built-in ones."""
    if isinstance(task.scene, dict):
        return task.scene
    owner = next(cls for cls in type(task).__mro__ if "scene" in vars(cls))
    built_in = Path(str(resources.files("keel_gym.scenes")))
    folders = [Path(), Path("scenes"), built_in]
    with contextlib.suppress(TypeError, OSError):  # a class from a notebook has no file
        beside = Path(inspect.getfile(owner)).parent
        folders[:0] = [built_in] if owner.__module__.startswith("keel_gym.") else [beside, beside / "scenes"]
    name = str(task.scene) + ("" if str(task.scene).lower().endswith(".json") else ".json")
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    near = suggest(Path(name).name, (path.name for folder in folders for path in folder.glob("*.json")))
    raise SceneError(f'{type(task).__name__}.scene: no file "{name}" beside the task or in the working folder{near}')


def load_world(task: Task, world: TaskWorld | None = None) -> TaskWorld:
    world = TaskWorld(task) if world is None else world
    if task.scene is not None:
        with warnings.catch_warnings():
            if type(task).__module__.startswith("keel_gym."):  # users cannot mend the files of our own tasks
                warnings.filterwarnings("ignore", ".*no body could have this inertia")
            Scene.load(world, scene_source(task))
    task.setup(world)
    world.flush()
    options = file_options(world)
    if options and next(cls for cls in type(task).__mro__ if "dt" in vars(cls)) is Task and "dt" not in vars(task):
        object.__setattr__(task, "dt", options.timestep)
    return world


def physics_for(world: TaskWorld) -> type[Physics]:
    kinds = [cls for cls in (Physics2D, Physics3D) if world.query(cls.dimension.body).count()]
    if len(kinds) != 1:
        found = "both 2D and 3D bodies" if kinds else "no body; give it a scene, or spawn some in setup"
        raise TaskError(f"{type(world.task).__name__} has {found}")
    return kinds[0]


def engines_for(cls: type[Task]) -> tuple[str, ...]:
    """The engines that a task can run on, its default first."""
    task = make_task(cls, {}, ())
    world = load_world(task)
    physics = physics_for(world)
    names = ("simd",) if file_options(world) else engine_names(len(physics.dimension.axes))
    return tuple(sorted(names, key=lambda name: name != (task.engine or DEFAULT_ENGINE)))


def choose_engine(task: Task, asked: str | None) -> str:
    """The engine that was asked for, or the task's own, or the default. Our own tasks can do without pybullet."""
    if asked is not None:
        return asked
    named_by = next(cls for cls in type(task).__mro__ if "engine" in vars(cls)).__module__
    if task.engine == "pybullet" and named_by.startswith("keel_gym.") and not importlib.util.find_spec("pybullet"):
        _say_that_simd_stands_in()
        return "simd"
    return task.engine or DEFAULT_ENGINE


@functools.cache
def _say_that_simd_stands_in() -> None:
    warnings.warn(
        'pybullet is not installed, so built-in 3D tasks run on simd; pass engine="simd" to silence this', stacklevel=2
    )


def refuse_if_too_large(
    world: TaskWorld, physics: type[Physics], engine: str, num_worlds: int, picture_bytes: int
) -> None:
    archetypes, dimension = world.store.archetypes.values(), physics.dimension
    columns = sum(len(each.entities) * column.data.itemsize for each in archetypes for column in each.columns.values())
    slots = sum(len(each.entities) for each in archetypes if {dimension.body, dimension.collider} & each.columns.keys())
    each_world = 2 * columns + slots * _BRIDGE_BYTES_PER_BODY + _CORE_BYTES_PER_WORLD + 2 * picture_bytes
    needed = num_worlds * each_world + engine_class(engine, len(dimension.axes)).bytes_needed(num_worlds, slots)
    if needed > available_memory():
        raise MemoryError(
            f"{num_worlds:,} worlds on {engine} need about {needed / 2**30:.1f} GB, and "
            f"{available_memory() / 2**30:.1f} GB is free; lower num_envs"
            + (', or use engine="simd"' if engine == "pybullet" else "")
        )

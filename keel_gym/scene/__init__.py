"""Scene files: Keel's JSON layout, plus names, pools, meshes and robots."""

from typing import Any

from keel_gym.ecs import World
from keel_gym.files import PathLike
from keel_gym.scene.reader import VERSION, SceneReader
from keel_gym.scene.schema import scene_schema
from keel_gym.scene.writer import save_scene


class Scene:
    """Reads and writes scenes as JSON. One that cannot be read or written raises `SceneError`."""

    VERSION = VERSION

    @staticmethod
    def load(world: World, source: PathLike | dict[str, Any]) -> list[int]:
        """Add a scene's entities to a world, flush, and return their ids. A failed load changes nothing."""
        return SceneReader(world, source).spawn()

    @staticmethod
    def save(world: World, path: PathLike) -> None:
        """Write a world's flushed entities, replacing `path` only once the file is whole."""
        save_scene(world, path)

    @staticmethod
    def schema() -> dict[str, Any]:
        """A JSON Schema for editors, covering every component declared so far."""
        return scene_schema()

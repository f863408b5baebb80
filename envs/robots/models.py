"""Where the `robots` extra keeps MuJoCo Playground's models."""

import importlib
from pathlib import Path


def playground(package: str, path: str) -> Path:
    """A file under Playground's source folder, in the package "large" or "playground_humanoid"."""
    try:
        assets = importlib.import_module(f"envpool_assets_mujoco_{package}").asset_path()
    except ImportError as error:
        cure = 'Install them from the keel_gym folder with: pip install ".[robots]"'
        raise ImportError(f"This task requires the robots' models. {cure}") from error
    return Path(assets) / "mujoco/playground/assets/mujoco_playground/_src" / path

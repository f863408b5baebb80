"""Error types, and the wording that every layer shares."""

import difflib
import importlib
import sysconfig
import traceback
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import ModuleType


class PhysicsError(ValueError):
    """A value that no engine could simulate rightly. Mend it and go on."""


class BlowUpError(RuntimeError):
    """Some worlds left the range of numbers. They keep their last sound state; the others moved on."""

    def __init__(self, message: str, worlds: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.worlds = worlds


class PoolFullError(RuntimeError):
    """A pool has no free member left."""


class SceneError(ValueError):
    """A scene or one of its assets cannot be read or written."""


class SnapshotError(ValueError):
    """A snapshot is damaged, or belongs to another task."""


class TaskError(ValueError):
    """A task's declarations or hooks break the rules."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """The tail of a message about an unknown name: the near name, or else the choices."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(str(word)[:100].lower(), by_lower, n=1)
    if near:
        return f'; did you mean "{by_lower[near[0]]}"?'
    names = list(by_lower.values())
    if not names:
        return "; there are none"
    return f"; choose from {', '.join(names[:16])}{', ...' if len(names) > 16 else ''}"


def key_fault(given: object, keys: Collection[str]) -> str:
    """What keeps `given` from being a dict with just these keys; empty if nothing does."""
    if not isinstance(given, Mapping):
        return f"this is a {type(given).__name__}"
    faults = [f'"{key}" is missing' for key in keys if key not in given]
    return ", ".join(faults + [f'"{key}" is unknown' for key in given if key not in keys])


def explain(error: BaseException) -> str:
    """The message, and the line of the user's own code that led to it, if one did."""
    ours = str(Path(__file__).parent), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<"
    frames = traceback.extract_tb(error.__traceback__)[1:]
    theirs = [frame for frame in frames if not frame.filename.startswith(ours)]
    return (str(error) or type(error).__name__) + "".join(
        f" ({each.filename}, line {each.lineno})" for each in theirs[-1:]
    )


def install_hint(purpose: str, package: str, extra: str) -> str:
    return f'{purpose} requires {package}. Install it from the keel_gym folder with: pip install ".[{extra}]"'


def require(module: str, purpose: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(install_hint(purpose, module.partition(".")[0], extra)) from error

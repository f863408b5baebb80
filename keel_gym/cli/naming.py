"""What a word on the command line stands for: a task, or a run with its policy."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from keel_gym.core import registry
from keel_gym.task.base import Task


def _import_from_here() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def resolve_task(word: str) -> tuple[type[Task], str]:
    """The task, and a name by which a later command finds it again."""
    _import_from_here()
    if word.endswith(".py"):
        module = registry.import_module_or_file(word)
        own = [
            name
            for name, each in vars(module).items()
            if isinstance(each, type) and issubclass(each, Task) and each.__module__ == module.__name__
        ]
        if len(own) != 1:
            raise ValueError(f"{word} defines {len(own)} tasks; name one, as in {word}:{(own or ['MyTask'])[0]}")
        word += f":{own[0]}"
    file, _, key = word.rpartition(":")
    return registry.find_task(word), f"{Path(file).resolve()}:{key}" if file.endswith(".py") else word


def keywords(arguments: Namespace) -> dict[str, Any]:
    return dict(arguments.set) | ({"engine": arguments.engine} if arguments.engine else {})


def resolve_source(arguments: Namespace) -> tuple[type[Task], Any, dict[str, Any]]:
    """The task, its policy if there is one, and the keywords for making it."""
    source = arguments.source
    if not Path(source).is_dir():
        if (
            ":" not in source
            and not source.endswith(".py")
            and not source.startswith("keel/")
            and "-v" not in source[-4:]
        ):
            raise FileNotFoundError(f"{source} is neither a run folder nor a task; `keel-gym list` shows the tasks")
        return resolve_task(source)[0], arguments.policy, keywords(arguments)
    from keel_gym.training.provenance import task_of
    from keel_gym.training.run import Settings

    settings = Settings.read(source)
    _import_from_here()
    return task_of(source, settings), arguments.policy or Path(source), settings.env | keywords(arguments)

"""The `keel-gym` command."""

import argparse
import ast
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import keel_gym
from keel_gym.cli import commands
from keel_gym.errors import explain


def _at_least(least: int) -> Any:
    def whole_number(text: str) -> int:
        value = float(text)
        if not value.is_integer() or value < least:
            raise argparse.ArgumentTypeError(f"{text} is not a whole number, {least} or more")
        return int(text) if text.isdigit() else int(value)

    whole_number.__name__ = "whole number"
    return whole_number


def _keyword(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f'"{text}" is not NAME=VALUE')
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, {"true": True, "false": False}.get(value.lower(), value)


_TASK = "an id, module:id, module:Class, or a Python file with one task"
_KEYWORDS: dict[str, Any] = {"type": _keyword, "action": "append", "default": [], "metavar": "NAME=VALUE"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "task": {"help": _TASK},
    "source": {"help": f"a run folder, or a task: {_TASK}"},
    "--engine": {"help": "pymunk, pybullet or simd"},
    "run": {"help": "a run folder"},
    "--set": _KEYWORDS | {"help": "a keyword for make"},
    "--hyper": _KEYWORDS | {"help": "a keyword for the algorithm, such as gamma=0.9 or policy_kwargs.net_arch=[64,64]"},
    "--learner": {"choices": ["sb3", "sbx"]},
    "--opponent": {"help": "who plays the other team: a run folder, baseline or random; in training, also self"},
    "--seed": {"type": _at_least(0), "default": 0},
    "--steps": {"type": _at_least(1)},
    "--envs": {"type": _at_least(1), "help": "worlds in the batch"},
    "--episodes": {"type": _at_least(1), "default": 100},
    "--out": {"help": "where to write"},
    "--resume": {"action": "store_true", "help": "go on from the checkpoint in --out"},
    "--json": {"action": "store_true", "help": "print one JSON object"},
    "--policy": {"choices": ["baseline", "random"], "help": "who plays a task that is not a run"},
    "--width": {"type": _at_least(16), "help": "of one world's picture, in pixels"},
    "--overlay": {
        "type": lambda text: text.lower().replace(",", " ").split(),
        "action": "extend",
        "default": [],
        "metavar": "NAME,...",
        "help": "contacts, joints, lidar, rewards or all; colliders shows a robot's in place of its visual meshes",
    },
    "--overwrite": {"action": "store_true"},
    "--seconds": {"type": float, "default": 2.0},
}
_COMMANDS = {
    "list": (commands.list_tasks, ""),
    "check": (commands.check, "task --engine --set"),
    "train": (commands.train, "--engine --set --steps --envs --learner --hyper --opponent --out --resume"),
    "eval": (commands.evaluate, "source --engine --set --seed --episodes --policy --opponent --json"),
    "export": (commands.export, "run --out --overwrite"),
    "record": (
        commands.record,
        "source --engine --set --seed --steps --envs --policy --opponent --width --overlay --out --overwrite",
    ),
    "play": (commands.play, "source --engine --set --seed --steps --policy --opponent"),
    "view": (commands.view, "--engine --set --seed --steps --policy --opponent --width --overlay --out --overwrite"),
    "bench": (commands.bench, "task --engine --set --envs --seconds --json"),
    "schema": (commands.schema, ""),
}


def _settle_task_and_seeds(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    """In `--seed 1 2 TASK`, argparse takes the task for one more seed."""
    if arguments.task is None:
        if len(arguments.seeds) < 2:
            parser.error("the following arguments are required: task")
        arguments.task = arguments.seeds.pop()
    try:
        arguments.seeds = [_at_least(0)(each) for each in arguments.seeds]
    except (ValueError, argparse.ArgumentTypeError):
        parser.error(f"argument --seed: takes whole numbers, 0 or more, not {' '.join(arguments.seeds)}")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="keel-gym", description="Train, judge, watch and time physics tasks.")
    parser.add_argument("--version", action="version", version=keel_gym.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (function, options) in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        subparser.set_defaults(function=function)
        for option in options.split():
            subparser.add_argument(option, **_OPTIONS[option])
    subparsers.choices["view"].add_argument(
        "source", metavar="FILE_OR_ID", help=f"a URDF, MJCF or scene file, a run folder, or a task: {_TASK}"
    )
    train = subparsers.choices["train"]
    train.add_argument("task", nargs="?", help=_TASK)
    train.add_argument(
        "--seed", dest="seeds", nargs="+", action="extend", default=[], metavar="S", help="each gets a run of its own"
    )
    arguments = parser.parse_args(argv)
    if arguments.function is commands.train:
        _settle_task_and_seeds(train, arguments)
    return arguments


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"keel-gym: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return arguments.function(arguments) or 0
    except KeyboardInterrupt as interrupt:
        print(f"stopped; {interrupt} holds a checkpoint" if interrupt.args else "stopped", file=sys.stderr)
        return 130
    except (ValueError, TypeError, OSError, ImportError, MemoryError, RuntimeError) as error:
        if os.environ.get("KEEL_GYM_TRACEBACK"):
            raise
        print(f"keel-gym: {explain(error)}", file=sys.stderr)
        return 1

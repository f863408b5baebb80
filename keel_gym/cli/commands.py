"""One function for each command. Each imports what it needs, so that `--help` is quick."""

import contextlib
import inspect
import io
import json
import sysconfig
import traceback
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keel_gym.cli.naming import keywords, resolve_source, resolve_task
from keel_gym.core import registry
from keel_gym.task.base import Task


def explain(error: BaseException) -> str:
    """The message, and the line of the user's own code that led to it, if one did."""
    ours = str(Path(__file__).parents[1]), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<"
    frames = traceback.extract_tb(error.__traceback__)[1:]
    theirs = [frame for frame in frames if not frame.filename.startswith(ours)]
    return (str(error) or type(error).__name__) + "".join(
        f" ({each.filename}, line {each.lineno})" for each in theirs[-1:]
    )


def list_tasks(arguments: Namespace) -> None:
    """show the built-in tasks"""
    width = max(map(len, registry.tasks))
    for env_id, task in registry.tasks.items():
        print(f"{env_id:{width}}  {(inspect.getdoc(task) or '').partition('. ')[0].rstrip('.')}")


def check(arguments: Namespace) -> int:
    """run the common suite on a task, and say what to mend"""
    from keel_gym.checks import checks_for, has_sb3
    from keel_gym.core.batch import Batch
    from keel_gym.core.building import engines_for

    task, failures = resolve_task(arguments.task)[0], 0
    registry.register("check/Task-v0", task)
    for engine in [arguments.engine] if arguments.engine else engines_for(task):
        make: dict[str, Any] = keywords(arguments) | {"engine": engine}
        print(f"{task.__name__} on {engine}")
        try:
            Batch(task, 2, None, **make).close()
        except ImportError as error:
            print(f"  skip  {error}")
            continue
        for each in checks_for(task):
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    each("check/Task-v0", **make)
                print(f"  ok    {each.__doc__}")
            except Exception as error:
                failures += 1
                print(f"  FAIL  {each.__doc__}\n        {explain(error)}")
    if not has_sb3():
        print("Stable-Baselines3 is not installed, so its checks did not run")
    return 1 if failures else 0


def train(arguments: Namespace) -> None:
    """train a task by its recipe into a new run folder"""
    from keel_gym.training import learner
    from keel_gym.training.run import Settings

    _, name = resolve_task(arguments.task)
    if not arguments.resume:
        folder = learner.train(
            name, arguments.seed, arguments.steps, arguments.out, arguments.envs, **keywords(arguments)
        )
    elif not arguments.out or Settings.read(arguments.out).task != name or keywords(arguments) or arguments.envs:
        raise ValueError(
            "--resume needs --out with a run of this task, and keeps its settings; only --steps may change"
        )
    else:
        folder = learner.resume(arguments.out, arguments.steps)
    print(folder)


def evaluate(arguments: Namespace) -> None:
    """judge a run, or a task's baseline, on fresh episodes"""
    from keel_gym import evaluation

    task, policy, env = resolve_source(arguments)
    result = evaluation.evaluate(task, policy or _default_policy(task), arguments.episodes, arguments.seed, **env)
    lines = (
        f"{name:13} {value:.4g}" if isinstance(value, float) else f"{name:13} {value}" for name, value in result.items()
    )
    print(json.dumps(result) if arguments.json else "\n".join(lines))


def _default_policy(task: type[Task]) -> str:
    return "random" if task.baseline is Task.baseline else "baseline"


def record(arguments: Namespace) -> None:
    """film a run or a task as GIF or MP4; several worlds make a grid"""
    from keel_gym.cli.player import Player
    from keel_gym.render.video import tile, write_video

    task, policy, env = resolve_source(arguments)
    out = arguments.out or (
        Path(arguments.source, "video.gif") if Path(arguments.source).is_dir() else f"{task.__name__}.gif"
    )
    count = arguments.envs or 1
    with contextlib.closing(Player(task, count, policy or _default_policy(task), arguments.seed, env)) as player:
        rate = player.metadata["render_fps"]
        every, width = max(1, round(rate / 25)), arguments.width or max(96, 480 // int(np.ceil(count**0.5) + 1) * 2)

        def frames() -> Iterator[np.ndarray]:
            for step in range(arguments.steps or round(8 * rate)):
                if step % every == 0:
                    yield tile(player.frames(width=width))
                player.advance()

        write_video(out, frames(), rate / every, arguments.overwrite)
    print(out)


def play(arguments: Namespace) -> None:
    """play a task from the keyboard, or watch a run or a policy"""
    from keel_gym.cli.player import Player

    task, policy, env = resolve_source(arguments)
    with contextlib.closing(Player(task, 1, policy, arguments.seed, env)) as player:
        player.play(arguments.steps)


def bench(arguments: Namespace) -> None:
    """time a task's env steps, and say where the time goes"""
    from keel_gym.profiling import profile

    if not 0 < arguments.seconds < 3600:
        raise ValueError("--seconds must be above 0 and under an hour")
    task = resolve_task(arguments.task)[0]
    results: list[dict[str, Any]] = []
    for count in [arguments.envs] if arguments.envs else (1, 8, 256):
        results.append(result := profile(task, count, arguments.seconds, **keywords(arguments)))
        if not arguments.json:
            rate = result["steps_per_second"]
            print(f"{count:,} world(s) on {result['engine']}: {rate:,.0f} steps/s")
            print(
                "  " + ", ".join(f"{label} {share:.0%}" for label, share in result["shares"].items() if share >= 0.005)
            )
    if arguments.json:
        print(json.dumps({"task": task.__name__, "results": results}))


def schema(arguments: Namespace) -> None:
    """print the JSON Schema of scene files"""
    from keel_gym.scene import Scene

    print(json.dumps(Scene.schema(), indent=1))

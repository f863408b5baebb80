"""One function for each command. Each imports what it needs, so that `--help` is quick."""

import contextlib
import inspect
import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keel_gym.cli.naming import keywords, resolve_source, resolve_task
from keel_gym.core import registry
from keel_gym.task.base import Task


def list_tasks(arguments: Namespace) -> None:
    """show the built-in tasks"""
    width = max(map(len, registry.tasks))
    for env_id, task in registry.tasks.items():
        print(f"{env_id:{width}}  {(inspect.getdoc(task) or '').partition('. ')[0].rstrip('.')}")


def check(arguments: Namespace) -> int:
    """run the common suite on a task, and say what to mend"""
    from keel_gym import checks

    try:
        checks.check(resolve_task(arguments.task)[0], **keywords(arguments))
    except checks.CheckFailed:
        return 1
    return 0


def train(arguments: Namespace) -> None:
    """train a task by its recipe into a new run folder, or one for each seed"""
    from keel_gym.training import learner, provenance
    from keel_gym.training.run import Settings

    (task, name), seeds = resolve_task(arguments.task), list(dict.fromkeys(arguments.seeds or [None]))
    chosen = {"num_envs": arguments.envs, "learner": arguments.learner, "opponent": arguments.opponent}
    chosen |= {"hyper": dict(arguments.hyper), "steps": arguments.steps} | keywords(arguments)
    if arguments.resume and not arguments.out:
        raise ValueError("--resume needs --out, with the run to go on with")
    several = len(seeds) > 1
    folders = [Path(arguments.out, f"seed-{seed}") if several and arguments.out else arguments.out for seed in seeds]
    for folder in folders if several and arguments.out and not arguments.resume else ():
        if folder.exists():
            raise FileExistsError(f"{folder} exists, and a run is never overwritten; choose another --out, or --resume")
    for seed, folder in zip(seeds, folders):
        if not arguments.resume or (several and not folder.exists()):
            print(learner.train(name, seed or 0, out=folder, **chosen), flush=True)
        elif provenance.task_of(folder, settings := Settings.read(folder)) is not task:
            raise ValueError(f"{folder} is a run of {settings.task}, not of {name}")
        else:
            print(learner.resume(folder, seed=seed, **chosen), flush=True)


def evaluate(arguments: Namespace) -> None:
    """judge a run, or a task's baseline, on fresh episodes"""
    from keel_gym import evaluation

    task, policy, env = resolve_source(arguments)
    result = evaluation.evaluate(
        task, policy or _default_policy(task), arguments.episodes, arguments.seed, arguments.opponent, **env
    )
    lines = (
        f"{name:13} {value:.4g}" if isinstance(value, float) else f"{name:13} {value}" for name, value in result.items()
    )
    print(json.dumps(result) if arguments.json else "\n".join(lines))


def export(arguments: Namespace) -> None:
    """write a run's policy as ONNX, with its normalisation inside"""
    from keel_gym.training.export import export

    export(arguments.run, out := arguments.out or Path(arguments.run, "policy.onnx"), arguments.overwrite)
    print(out)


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
        if arguments.opponent:
            player.face(arguments.opponent, arguments.seed + 1)
        rate = player.metadata["render_fps"]
        every, width = max(1, round(rate / 25)), arguments.width or max(96, 480 // int(np.ceil(count**0.5) + 1) * 2)

        def frames() -> Iterator[np.ndarray]:
            for step in range(arguments.steps or round(8 * rate)):
                if step % every == 0:
                    yield tile(player.frames(width=width, overlays=arguments.overlay))
                player.advance()

        write_video(out, frames(), rate / every, arguments.overwrite)
    print(out)


def play(arguments: Namespace) -> None:
    """play a task from the keyboard, or watch a run or a policy"""
    from keel_gym.cli.player import Player

    task, policy, env = resolve_source(arguments)
    with contextlib.closing(Player(task, 1, policy, arguments.seed, env)) as player:
        if arguments.opponent:
            player.face(arguments.opponent, arguments.seed + 1)
        player.play(arguments.steps)


def view(arguments: Namespace) -> None:
    """list a robot file's, scene's or task's parts, and look round it in a window; or write a picture"""
    from keel_gym.adapters.overlays import overlay_names
    from keel_gym.cli.inventory import inventory
    from keel_gym.cli.player import Player
    from keel_gym.cli.viewer import HELP, MODEL_SUFFIXES, Viewer, task_for_file
    from keel_gym.render.video import write_picture
    from keel_gym.render.window import Window

    overlays, path = overlay_names(arguments.overlay), Path(arguments.source)
    is_model = path.suffix.lower() in MODEL_SUFFIXES and not path.is_dir()
    if path.is_file() and not is_model and path.suffix != ".py":
        raise ValueError(f"{path}: view opens files that end in {', '.join(MODEL_SUFFIXES)} or .py")
    task, policy, env = (task_for_file(path), None, keywords(arguments)) if is_model else resolve_source(arguments)
    with (
        contextlib.closing(Player(task, 1, policy or _default_policy(task), arguments.seed, env)) as player,
        contextlib.closing(Viewer(player, overlays, arguments.width)) as viewer,
    ):
        if arguments.opponent:
            player.face(arguments.opponent, arguments.seed + 1)
        print(inventory(player.world, with_actions=not is_model), flush=True)
        for _ in range(arguments.steps or 0):
            player.advance()
        if not arguments.out:
            try:
                window = Window(task.__name__, *viewer.size)
            except (RuntimeError, ImportError) as error:
                print(
                    f"writing a picture, since {str(error).partition(';')[0] if type(error) is RuntimeError else error}"
                )
            else:
                viewer.paused = is_model or bool(arguments.steps)
                print(HELP + "\npaused" * viewer.paused, flush=True)
                return viewer.run(window)
        write_picture(out := arguments.out or f"{task.__name__}.png", viewer.picture(), arguments.overwrite)
    print(out)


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

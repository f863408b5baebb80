"""Train each task by its recipe, and judge it on fresh episodes beside the random policy.

    python scripts/train_all.py [--out runs/all] [--workers N] [Task[:engine[:seed]] ...]

Runs that are already in the folder are only judged again. Exits 1 if one misses its goal.
"""

import argparse
import csv
import sys
from pathlib import Path

from keel_gym.evaluation import evaluate
from keel_gym.training.learner import load_policy, train
from keel_gym.training.run import LOG, Settings

EVERYTHING = [
    *(f"FallingSphere:pybullet:{seed}" for seed in range(3)),
    *(f"Pong:pymunk:{seed}" for seed in range(3)),
    *("BallBalance", "PushBox", "ArmReach", "Hopper", "Lander", "Forage"),
    *(f"{task}:simd" for task in ("FallingSphere", "BallBalance", "PushBox", "Hopper")),
    *("Go1Walk", "PandaPick", "Go1Rough", "G1Walk"),
]
SUCCESS_GOALS = {
    "FallingSphere": 0.9,
    "BallBalance": 0.9,
    "ArmReach": 0.9,
    "PushBox": 0.8,
    "Hopper": 0.8,
    "Lander": 0.8,
    "Go1Walk": 0.9,
    "Go1Rough": 0.8,
    "G1Walk": 0.8,
    "PandaPick": 0.8,
}
EPISODES, FRESH_SEED = 200, 2**40  # training seeds are under 2**32


def judge(job: str, out: Path, workers: int | None) -> bool:
    name, engine, seed = (*job.split(":"), "", "")[:3]
    task, folder = f"keel/{name}-v0", out / job.replace(":", "-")
    if not folder.exists():
        train(task, int(seed or 0), out=folder, progress=sys.stderr.isatty(), engine=engine or None, workers=workers)
    settings, policy = Settings.read(folder), load_policy(folder)
    with (folder / LOG).open() as file:
        seconds = float(list(csv.DictReader(file))[-1]["seconds"])

    def score(player: object, on: str | None = settings.env["engine"]) -> dict:
        return evaluate(task, player, EPISODES, FRESH_SEED, engine=on, workers=workers)

    def show(result: dict) -> str:
        success = "" if result["success_rate"] is None else f"{result['success_rate']:.1%}, "
        return f"{success}{result['mean_return']:.1f}"

    trained, random = score(policy), score("random")
    moved = show(score(policy, "pybullet")) if engine == "simd" else ""
    cells = name, trained["engine"], settings.algorithm, settings.seed, f"{settings.steps:,}", f"{seconds:.0f}"
    print("|", " | ".join(map(str, (*cells, show(trained), show(random), moved))), "|", flush=True)
    if name in SUCCESS_GOALS:
        return trained["success_rate"] >= SUCCESS_GOALS[name]
    return trained["mean_return"] >= 3 * abs(random["mean_return"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=EVERYTHING)
    parser.add_argument("--out", type=Path, default=Path("runs/all"))
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    print("| task | engine | algorithm | seed | steps | seconds | trained | random | trained, on pybullet |")
    print("| --- " * 9 + "|")
    missed = [job for job in arguments.jobs if not judge(job, arguments.out, arguments.workers)]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)

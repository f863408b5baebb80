"""Film the built-in tasks side by side, for the README.

    python scripts/gallery.py runs/all docs/images/tasks.gif

A task is played by its run from train_all.py, or else by its baseline or at random.
"""

import sys
from pathlib import Path

from keel_gym.cli.player import Player
from keel_gym.core.registry import tasks
from keel_gym.render.video import tile, write_video
from keel_gym.task.base import Task
from keel_gym.training.learner import load_policy

NAMES = "FallingSphere", "BallBalance", "PushBox", "ArmReach", "Hopper", "Lander", "Pong", "Forage", "PushT"
SECONDS, FPS = 4, 15


def film(name, runs):
    task, trained = tasks[f"keel/{name}-v0"], sorted(runs.glob(f"{name}*"))
    policy = load_policy(trained[0]) if trained else "random" if task.baseline is Task.baseline else "baseline"
    player, steps = Player(task, 1, policy, 4, {}), 0
    for frame in range(SECONDS * FPS):
        while steps < frame / FPS * player.metadata["render_fps"]:
            player.advance()
            steps += 1
        yield player.frames(width=240, height=180)[0]
    player.close()


if __name__ == "__main__":
    films = [list(film(name, Path(sys.argv[1]))) for name in NAMES]
    write_video(sys.argv[2], (tile(frames) for frames in zip(*films)), FPS, overwrite=True)

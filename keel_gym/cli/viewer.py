"""Looking at a task, a scene or a robot file: a window with a camera that the mouse moves, or one picture."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from keel_gym.adapters.overlays import OVERLAYS, pictures
from keel_gym.cli.player import Player
from keel_gym.keys import KEYS
from keel_gym.render.renderer import SceneRenderer, check_size, framing
from keel_gym.render.steering import orbited, panned, zoomed
from keel_gym.render.window import Window
from keel_gym.robot_components import Keyframe
from keel_gym.task.base import Task

MODEL_SUFFIXES = {".urdf": "urdf", ".xml": "mjcf", ".mjcf": "mjcf", ".json": None}
_FPS, _ZOOM_PER_NOTCH = 30, 0.87
HELP = (
    "mouse: drag=turn, right drag=pan, wheel=zoom\n"
    "keys: SPACE=pause RIGHT=one step R=reset HOME=first view ESCAPE=quit "
    + " ".join(f"{digit}={name}" for digit, name in enumerate(OVERLAYS, 1))
)


def task_for_file(path: Path) -> type[Task]:
    """A task in which a scene or a robot is left to itself. An MJCF model starts from its first keyframe."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: there is no such file")
    kind = MODEL_SUFFIXES[path.suffix.lower()]

    class Model(Task):
        scene = {"version": 1, "robots": [{"name": "robot", kind: str(path)}]} if kind else path.absolute()
        actions, max_steps = spaces.Discrete(1), None

        def act(self, world: Any, action: Any) -> None:
            pass

        def reset(self, world: Any, rng: Any) -> None:
            names = [world.store.name_of.get(each, "") for each in sorted(world.query(Keyframe).entities())]
            for robot, key in dict(name.split("/key/", 1) for name in reversed(names) if "/key/" in name).items():
                world.robot(robot).set(**world.robot(robot).keyframe(key))

        def observe(self, world: Any) -> Any:
            return world.steps

    Model.__name__ = path.stem
    return Model


class Viewer:
    def __init__(self, player: Player, overlays: set[str], width: int | None) -> None:
        self.player, self.overlays, self.paused = player, overlays, False
        sync = player.physics.simulation.sync
        self.renderer = SceneRenderer(sync, player.task.camera or framing(sync, close=True))
        natural, self._first_view = self.renderer.natural_size(), self.renderer.camera
        self.size = check_size(width, max(1, round(width * natural[1] / natural[0]))) if width else natural
        self._steps_owed = 0.0

    def picture(self, smooth: bool = True) -> np.ndarray:
        batch = self.player.batch
        return pictures(batch, self.renderer, batch.world.indices, self.size, self.overlays, smooth)[0]

    def run(self, window: Window) -> None:
        """Until the window closes. The picture is drawn anew only when it changes, and smoothed when it rests."""
        picture, rested = self.picture(), True
        with contextlib.closing(window):
            while window.poll() and not window.keyboard.is_key_pressed(KEYS["ESCAPE"]):
                changed = self.respond(window)
                if changed or (self.paused and not rested):
                    picture, rested = self.picture(smooth=not changed), not changed
                window.show(picture, _FPS)

    def respond(self, window: Window) -> bool:
        """Take one frame's input and time. Returns whether the picture has changed."""
        mouse, camera, height = window.mouse, self.renderer.camera, self.size[1]
        pressed = {name for name, code in KEYS.items() if window.keyboard.is_key_pressed(code)}
        if mouse.left_drag.any():
            camera = orbited(camera, *mouse.left_drag / height)
        if mouse.right_drag.any():
            camera = panned(camera, *mouse.right_drag / height)
        if mouse.wheel:
            camera = zoomed(camera, _ZOOM_PER_NOTCH**mouse.wheel)
        moved = camera != self.renderer.camera
        self.renderer.camera = self._first_view if "HOME" in pressed else camera
        self.overlays ^= {name for digit, name in enumerate(OVERLAYS, 1) if str(digit) in pressed}
        self.paused = "RIGHT" in pressed or self.paused != ("SPACE" in pressed)
        if "R" in pressed:
            self.player.restart()
        self._steps_owed += "RIGHT" in pressed if self.paused else self.player.metadata["render_fps"] / _FPS
        steps, self._steps_owed = divmod(self._steps_owed, 1.0)
        for _ in range(int(steps)):
            self.player.advance()
        return bool(moved or pressed or steps)

    def close(self) -> None:
        self.renderer.close()

"""A window that shows pictures and reads the keyboard, through pygame-ce."""

import os
from typing import Any

import numpy as np

from keel_gym.errors import require
from keel_gym.keys import KEYS, Input

_PYGAME_NAMES = {
    "APOSTROPHE": "QUOTE", "EQUAL": "EQUALS", "GRAVE_ACCENT": "BACKQUOTE", "ENTER": "RETURN", "LEFT_SHIFT": "LSHIFT",
    "LEFT_CONTROL": "LCTRL", "LEFT_ALT": "LALT", "LEFT_SUPER": "LSUPER", "RIGHT_SHIFT": "RSHIFT",
    "RIGHT_CONTROL": "RCTRL", "RIGHT_ALT": "RALT", "RIGHT_SUPER": "RSUPER",
}  # fmt: skip


class Window:
    _open: dict[int, "Window"] = {}  # pygame has one event queue for all windows

    def __init__(self, title: str, width: int, height: int, keyboard: Input | None = None) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        pygame: Any = require("pygame", "A window", "window")
        try:
            pygame.display.init()
            driver = pygame.display.get_driver()
        except pygame.error:
            driver = None
        if driver is None or (driver in ("offscreen", "dummy") and driver != os.environ.get("SDL_VIDEODRIVER")):
            raise RuntimeError(
                'there is no display for a window; set DISPLAY, or do without: render_mode="rgb_array", '
                "`keel-gym record`, or app.step()"
            )
        self._pygame, self._window, self._clock = pygame, pygame.Window(title, (width, height)), pygame.time.Clock()
        self._codes = {
            getattr(
                pygame, "K_" + _PYGAME_NAMES.get(name, name.lower() if len(name) == 1 else name.replace("_", ""))
            ): code
            for name, code in KEYS.items()
        }
        self.keyboard, self.closed = keyboard or Input(), False
        self._id = self._window.id
        self._events: list[Any] = []
        Window._open[self._id] = self

    def poll(self) -> bool:
        """Update the keyboard. False once the window is closed."""
        if self.closed:
            return False
        pygame, keyboard = self._pygame, self.keyboard
        for event in pygame.event.get():
            Window._open.get(getattr(getattr(event, "window", None), "id", self._id), self)._events.append(event)
        keyboard.pressed.clear()
        keyboard.released.clear()
        events, self._events = self._events, []
        for event in events:
            code = self._codes.get(getattr(event, "key", None))
            if event.type in (pygame.QUIT, pygame.WINDOWCLOSE):
                self.close()
            elif code is not None and event.type == pygame.KEYDOWN:
                keyboard.down.add(code)
                keyboard.pressed.add(code)
            elif code is not None and event.type == pygame.KEYUP:
                keyboard.down.discard(code)
                keyboard.released.add(code)
        return not self.closed

    def show(self, picture: np.ndarray, fps: float = 0) -> None:
        """Draw a picture; with `fps`, wait so as to keep that pace."""
        if not self.closed:
            self._window.get_surface().blit(self._pygame.image.frombuffer(picture, picture.shape[1::-1], "RGB"))
            self._window.flip()
            self._clock.tick(fps)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._window.destroy()
            del Window._open[self._id]

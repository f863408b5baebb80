"""A window that shows pictures and reads the keyboard and the mouse, through pygame-ce."""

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


class Mouse:
    """What it did since the last poll: drags in pixels, to the right and downwards, and notches away from the user."""

    def __init__(self) -> None:
        self.left_drag, self.right_drag, self.wheel = np.zeros(2), np.zeros(2), 0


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
        self.keyboard, self.mouse, self.closed = keyboard or Input(), Mouse(), False
        self._id = self._window.id
        self._events: list[Any] = []
        Window._open[self._id] = self

    def poll(self) -> bool:
        """Update the keyboard and the mouse. False once the window is closed."""
        if self.closed:
            return False
        pygame, keyboard = self._pygame, self.keyboard
        for event in pygame.event.get():
            Window._open.get(getattr(getattr(event, "window", None), "id", self._id), self)._events.append(event)
        keyboard.pressed.clear()
        keyboard.released.clear()
        events, self._events, self.mouse = self._events, [], Mouse()
        for event in events:
            code = self._codes.get(getattr(event, "key", None))
            if event.type in (pygame.QUIT, pygame.WINDOWCLOSE):
                self.close()
            elif event.type == pygame.MOUSEMOTION and any(event.buttons):
                drag = self.mouse.left_drag if event.buttons[0] else self.mouse.right_drag
                drag += event.rel
            elif event.type == pygame.MOUSEWHEEL:
                self.mouse.wheel += event.y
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

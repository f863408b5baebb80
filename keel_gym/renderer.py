"""A window for an `App`."""

from typing import Any

import numpy as np

from keel_gym.app import App
from keel_gym.physics import Physics2D, Physics3D
from keel_gym.physics.sync.columns import Sync
from keel_gym.render.cameras import Camera2D, Camera3D
from keel_gym.render.renderer import SceneRenderer, check_size
from keel_gym.render.window import Window

_MOST_SKIPPED = 5


class Renderer:
    """Draws an app's colliders. The window opens when the app runs; `frame` needs none."""

    def __init__(self, app: App, physics: Any, camera: Camera2D | Camera3D | None) -> None:
        self.app, self._physics, self._camera = app, physics, camera
        self._size = check_size(app.width, app.height)
        self._renderer: SceneRenderer | None = None
        self._window: Window | None = None
        self._skipped = 0
        app.renderer = self
        app.on_shutdown(self.close)

    def frame(self) -> np.ndarray:
        """The current picture: (height, width, 3) bytes."""
        if self._renderer is None:
            self.app.world.flush()
            bridge, dimension = self.app.world.get_resource(self._physics), self._physics.dimension
            sync = bridge.simulation.sync if bridge else Sync(self.app.world, dimension, dimension.gravity, None)
            self._renderer = SceneRenderer(sync, self._camera)
        return self._renderer.draw(np.zeros(1, np.int64), *self._size)[0]

    def poll(self) -> bool:
        """Open the window if need be, and read its events into the app's input. False once it has been closed."""
        if self._window is None:
            self._window = Window(self.app.title, *self._size, self.app.input)
        return self._window.poll()

    def show(self, hurried: bool) -> None:
        """Draw the current picture in the window. If `hurried`, up to five in a row are skipped."""
        self._skipped = self._skipped + 1 if hurried and self._skipped < _MOST_SKIPPED else 0
        if self._window is not None and not self._skipped:
            self._window.show(self.frame())

    def close(self) -> None:
        """Close the window, and free what drawing holds."""
        for part in (self._window, self._renderer):
            if part is not None:
                part.close()
        self._window = None


def setup_renderer_2d(app: App, camera: Camera2D | None = None) -> Renderer:
    """By default one unit is one pixel, with the origin at the bottom left. A second call returns the same renderer."""
    return app.renderer or Renderer(
        app, Physics2D, camera or Camera2D((app.width / 2, app.height / 2), app.width, app.height)
    )


def setup_renderer_3d(app: App, camera: Camera3D | None = None) -> Renderer:
    """By default the camera frames the scene as it first stands. A second call returns the same renderer."""
    return app.renderer or Renderer(app, Physics3D, camera)

"""An application: a world, a fixed clock, and perhaps a window."""

import operator
import time
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

from keel_gym.ecs import Phase, World
from keel_gym.ecs.schedule import System
from keel_gym.keys import Input

FIXED_DT = 1 / 60
S = TypeVar("S", bound=System)


class App:
    """A world with a clock of 60 ticks a second. Headless until a renderer is set up and `run` is called.

    `title`, `width` and `height`, in pixels, are the window's. As a context manager, it closes itself.
    """

    def __init__(self, title: str = "keel_gym", width: int = 800, height: int = 600) -> None:
        self.title, self.width, self.height = title, width, height
        self.world = World()
        self.input = Input()
        self.renderer: Any = None
        self.world.insert_resource(self.input)
        self._running = False
        self._shutdown_hooks: list[Callable[[], None]] = []

    def system(self, phase: Phase, after: System | Iterable[System] | None = None) -> Callable[[S], S]:
        """Decorate a function of (world, dt, *resources) to run on every tick; see `World.system`."""
        return self.world.system(phase, after)

    def insert_resource(self, resource: Any, *, type_: type | None = None) -> None:
        """Store an object for systems to ask for by its type; see `World.insert_resource`."""
        self.world.insert_resource(resource, type_=type_)

    def step(self, ticks: int = 1) -> None:
        """Flush, then run ticks of 1/60 s as fast as they go. The last one's events stay readable."""
        if operator.index(ticks) < 0:
            raise ValueError(f"ticks must be 0 or more, not {ticks}")
        self.world.flush()
        for _ in range(ticks):
            self.world.tick(FIXED_DT)

    def run(self) -> None:
        """Tick in real time until `quit`, Ctrl-C or the window's closing; then shut down."""
        self._running, due = True, time.perf_counter()
        try:
            while self._running and (self.renderer is None or self.renderer.poll()):
                self.step()
                due = max(due + FIXED_DT, time.perf_counter() - 0.25)
                # A late tick skips its picture, so slow drawing does not slow the clock.
                if self.renderer is not None:
                    self.renderer.show(hurried=time.perf_counter() > due)
                time.sleep(max(0.0, due - time.perf_counter()))
        except KeyboardInterrupt:
            pass
        finally:
            self.close()

    def quit(self) -> None:
        """Have `run` return after this tick."""
        self._running = False

    def on_shutdown(self, hook: Callable[[], None]) -> None:
        """Have `close` call `hook`, with no arguments."""
        self._shutdown_hooks.append(hook)

    def close(self) -> None:
        """Run the shutdown hooks, each once, the latest first."""
        while self._shutdown_hooks:
            self._shutdown_hooks.pop()()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

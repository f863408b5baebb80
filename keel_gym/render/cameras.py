"""Where pictures are taken from."""

from dataclasses import dataclass

Rgb = tuple[float, float, float]


@dataclass(frozen=True)
class Camera2D:
    """Shows a rectangle of the world, centred on a point or offset from the entity that it follows."""

    center: tuple[float, float]
    width: float
    height: float
    follow: str | None = None
    background: Rgb = (0.07, 0.08, 0.12)
    y_down: bool = False


@dataclass(frozen=True)
class Camera3D:
    """Looks from `eye` at `target`. Both move with the entity that it follows, along `follow_axes`.

    With `turning` the camera is mounted on that body: `eye`, `target` and `up` are in the body's own frame. Up is Y,
    or on a robot's link Z, unless it is given.
    """

    eye: tuple[float, float, float]
    target: tuple[float, float, float] = (0.0, 0.0, 0.0)
    fov: float = 0.7  # vertical, in radians
    follow: str | None = None
    follow_axes: str = "xz"
    far: float = 1000.0  # the depth of the sky
    turning: bool = False
    up: tuple[float, float, float] | None = None

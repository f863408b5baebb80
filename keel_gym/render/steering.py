"""Moving a camera by the mouse.

A drag is given to the right and downwards, in heights of the picture. The scene follows the pointer.
"""

import math
from dataclasses import replace

from keel_gym.compiled.vectors import add, dot, from_axis, rotate, scale, sub, unit
from keel_gym.render.cameras import Camera2D, Camera3D
from keel_gym.render.solid import axes_of

_STEEPEST = 1.55  # radians above or below the level


def orbited(camera: Camera2D | Camera3D, right: float, down: float) -> Camera2D | Camera3D:
    """The eye carried round the target, stopping short of the poles. A 2D camera pans instead."""
    if isinstance(camera, Camera2D):
        return panned(camera, right, down)
    up, arm = unit(camera.up or (0.0, 1.0, 0.0)), sub(camera.eye, camera.target)
    elevation = math.asin(max(-1.0, min(dot(unit(arm), up), 1.0)))
    rise = max(-_STEEPEST, min(elevation + math.pi * down, _STEEPEST)) - elevation
    arm = rotate(from_axis(axes_of(camera, up)[0], -rise), arm)
    return replace(camera, eye=add(camera.target, rotate(from_axis(up, -math.pi * right), arm)))


def panned(camera: Camera2D | Camera3D, right: float, down: float) -> Camera2D | Camera3D:
    if isinstance(camera, Camera2D):
        (x, y), rise = camera.center, -down if camera.y_down else down
        return replace(camera, center=(x - right * camera.height, y + rise * camera.height))
    across, up, _ = axes_of(camera, camera.up or (0.0, 1.0, 0.0))
    height = 2 * math.dist(camera.eye, camera.target) * math.tan(camera.fov / 2)
    shift = add(scale(across, -right * height), scale(up, down * height))
    return replace(camera, eye=add(camera.eye, shift), target=add(camera.target, shift))


def zoomed(camera: Camera2D | Camera3D, factor: float) -> Camera2D | Camera3D:
    """Shows `factor` times as much each way, within what a picture can resolve."""
    span = camera.height if isinstance(camera, Camera2D) else math.dist(camera.eye, camera.target)
    factor = max(1e-3, min(span * factor, 1e6)) / span
    if isinstance(camera, Camera2D):
        return replace(camera, width=camera.width * factor, height=camera.height * factor)
    return replace(camera, eye=add(camera.target, scale(sub(camera.eye, camera.target), factor)))

"""Pictures of a world's bodies, for one world or many."""

import math
import operator
from typing import Any

import numpy as np

from keel_gym.compiled.threads import Threads
from keel_gym.compiled.vectors import rotate
from keel_gym.compiled.work_queue import OUT_OF_MEMORY
from keel_gym.components import Color, RobotLink
from keel_gym.engines.protocol import NO_SHAPE, PLANE, STATIC
from keel_gym.physics.sync.columns import Sync
from keel_gym.physics.sync.poses import shape_pose
from keel_gym.render.cameras import Camera2D, Camera3D
from keel_gym.render.flat import draw_flat
from keel_gym.render.skins import Skins
from keel_gym.render.solid import axes_of, draw_solid

Scene = tuple[Any, Any, Any, Any, Any, Any]
MAX_SIDE = 8192
CHANNELS = {"pixels": (3, np.uint8), "depth": (1, np.float32), "segmentation": (1, np.int32)}


def check_size(width: Any, height: Any) -> tuple[int, int]:
    if not all(isinstance(side, int | np.integer) and 1 <= side <= MAX_SIDE for side in (width, height)):
        raise ValueError(f"a picture's sides are whole numbers from 1 to {MAX_SIDE}, not {width!r} by {height!r}")
    return operator.index(width), operator.index(height)


def framing(sync: Sync, close: bool = False) -> Camera2D | Camera3D:
    """A camera that shows the first world's shapes. In 3D a wide floor may run out of the picture.

    With `close`, such a floor takes no room at all, and the rest fills the picture.
    """
    sync.push()
    t = sync.tables
    shapes, motion = np.array(t.shapes[:1]).view(np.recarray), t.motion.view(np.recarray)
    lows, highs = [], []
    for slot in np.flatnonzero(t.shapes["kind"][0] != NO_SHAPE).tolist():
        shape, position = shapes[0, slot], np.array(shape_pose(shapes, motion, t.owners, 0, slot)[0])
        wide = t.kinds[0, t.owners[slot]] == STATIC and not t.planar and (shape.reach > 5 or shape.kind == PLANE)
        if wide and close:
            continue
        upright = t.planar and not shape.mesh and motion[0, t.owners[slot]].angle == 0
        half = shape.size + shape.radius if upright else 1.0 if wide else shape.reach
        lows.append(position - half)
        highs.append(position + half)
    low, high = np.min(lows or [-np.ones(3)], axis=0), np.max(highs or [np.ones(3)], axis=0)
    (x, y, z), size = ((low + high) / 2).tolist(), high - low
    if t.planar:
        side = float(size[:2].max())
        return Camera2D((x, y), max(1.1 * size[0], side / 2), max(1.1 * size[1], side / 2))
    away = (1.0 if close else 1.3) * float(np.linalg.norm(size))
    return Camera3D((x + 0.35 * away, y + 0.4 * away, z + away), (x, y, z))


class SceneRenderer:
    def __init__(self, sync: Sync, camera: Camera2D | Camera3D | None) -> None:
        # One world gives physics nothing to share, but its picture has rows.
        self._threads = sync.threads if sync.tables.num_worlds > 1 else Threads(sync.threads.workers)
        self.sync, self._job = sync, self._threads.bind(draw_flat if sync.tables.planar else draw_solid)
        self.camera: Any = framing(sync) if camera is None else camera
        wanted = Camera2D if sync.tables.planar else Camera3D
        if not isinstance(self.camera, wanted):
            raise TypeError(f"this world needs a {wanted.__name__}, not {camera!r}")
        self._revision = -1, -1
        self._skins: Skins | None = None

    def natural_size(self) -> tuple[int, int]:
        """A width and height for people to look at, in multiples of 16 for video codecs."""
        if not self.sync.tables.planar:
            return 640, 480
        zoom = min(640 / self.camera.width, 512 / self.camera.height)
        return 16 * max(1, round(self.camera.width * zoom / 16)), 16 * max(1, round(self.camera.height * zoom / 16))

    def draw(
        self,
        worlds: np.ndarray,
        width: int,
        height: int,
        kind: str = "pixels",
        smooth: bool = False,
        robots: Any = None,
    ) -> np.ndarray:
        """Pictures shaped (worlds, height, width, channels). `smooth` takes four rays a pixel in 3D.

        With `robots`, the world's resources, robots that have visual meshes are drawn by those.
        """
        self.sync.push()
        t = self.sync.tables
        if t.planar and kind != "pixels":
            raise ValueError(f'"{kind}" pictures are for 3D tasks')
        if smooth and not t.planar:
            large = self.draw(worlds, 2 * width, 2 * height, robots=robots).astype(np.uint16)
            rows = large[:, ::2] + large[:, 1::2]
            return ((rows[:, :, ::2] + rows[:, :, 1::2] + 2) >> 2).astype(np.uint8)
        channels, dtype = CHANNELS[kind]
        out = np.empty((len(worlds), height, width, channels), dtype)
        scene = t.shapes, t.motion, t.owners, t.kinds, t.geometry, self._colors()
        outcome = (
            self._draw_flat(scene, worlds, out) if t.planar else self._draw_solid(scene, worlds, out, kind, robots)
        )
        if outcome == OUT_OF_MEMORY:
            raise MemoryError(f"no memory is left for drawing pictures of {width} by {height}")
        return out

    def projection(self, world: int, width: int, height: int) -> np.ndarray:
        """The matrix that takes (x, y, z, 1) to (column, row, 1) times the length that a pixel spans there."""
        camera, worlds = self.camera, np.array([world])
        if self.sync.tables.planar:
            (x, y, _), down = self._followed(worlds, (*camera.center, 0.0), "xy")[0], 1.0 if camera.y_down else -1.0
            rows = np.array([[1, 0, 0, -x], [0, down, 0, -down * y], [0, 0, 0, 1 / self._zoom(width, height)]])
        else:
            eye, right, up, forward = self._views(worlds)[0]
            axes = np.array([right, -up, forward / self._zoom(width, height)])
            rows = np.column_stack([axes, -axes @ eye])
        return np.array([[1, 0, width / 2], [0, 1, height / 2], [0, 0, 1]]) @ rows

    def _zoom(self, width: int, height: int) -> float:
        """Pixels for each unit of length; in 3D at a depth of 1, which is the focal length."""
        if self.sync.tables.planar:
            return min(width / self.camera.width, height / self.camera.height)
        return 0.5 * height / math.tan(0.5 * self.camera.fov)

    def close(self) -> None:
        self._threads.close()

    def _draw_flat(self, scene: Scene, worlds: np.ndarray, out: np.ndarray) -> int:
        camera = self.camera
        zoom = self._zoom(out.shape[2], out.shape[1])
        view = np.array([zoom, zoom if camera.y_down else -zoom, *camera.background])
        centers = self._followed(worlds, (*camera.center, 0.0), "xy")
        return self._job(len(worlds), scene, view, centers, worlds, out)

    def _draw_solid(self, scene: Scene, worlds: np.ndarray, out: np.ndarray, kind: str, robots: Any) -> int:
        height = out.shape[1]
        lens = self._views(worlds), self._zoom(out.shape[2], height), float(self.camera.far)
        images, depths, labels = (
            out if name == kind else np.empty((0, *out.shape[1:3], channels), dtype)
            for name, (channels, dtype) in CHANNELS.items()
        )
        entities = self.sync.layout.entities
        if robots is not None:
            self._skins = self._skins or Skins(self.sync, robots)
            if dressed := self._skins.dress(scene[-1], worlds):
                scene, worlds = dressed, np.arange(len(worlds))
        return self._job(len(worlds) * height, scene, entities, lens, worlds, (images, depths, labels))

    def _views(self, worlds: np.ndarray) -> np.ndarray:
        """Each world's eye, and its camera's right, up and forward axes."""
        camera, store, views = self.camera, self.sync.store, np.empty((len(worlds), 4, 3))
        if not camera.turning:
            views[:, 1:] = axes_of(camera, camera.up or (0.0, 1.0, 0.0))
            views[:, 0] = self._followed(worlds, camera.eye, camera.follow_axes)
            return views
        body = store.resolve(camera.follow or 0)
        slot = self.sync.layout.slot_of.get(body)
        if slot is None or self.sync.tables.owners[slot] != slot:
            raise ValueError(f"a Camera3D with turning=True must follow a body, not {camera.follow!r}")
        up = camera.up or ((0.0, 0.0, 1.0) if RobotLink in store.archetype_of[body].columns else (0.0, 1.0, 0.0))
        poses = self.sync.poses(slot, worlds)
        for index, vector in enumerate((camera.eye, *axes_of(camera, up))):
            views[:, index] = np.stack(rotate(poses[:, 3:].T, vector), axis=1)  # type: ignore[arg-type]
        views[:, 0] += poses[:, :3]
        return views

    def _followed(self, worlds: np.ndarray, point: tuple[float, ...], axes: str) -> np.ndarray:
        points = np.empty((len(worlds), 3))
        points[:] = point
        if self.camera.follow is not None:
            column, row = self.sync.store.place_of(self.camera.follow, self.sync.dimension.transform)
            pose = column.read(worlds, np.array([row]))[:, 0]
            for axis in axes:
                points[:, "xyz".index(axis)] += pose[axis]
        return points

    def _colors(self) -> np.ndarray:
        """Where each slot's Color is. A part without one takes its body's."""
        store, entities = self.sync.store, self.sync.layout.entities
        if self._revision != (store.revision, store.placement):
            self._revision, self._places = (store.revision, store.placement), np.zeros((len(entities), 2), np.int64)
            for slot, entity in enumerate(entities.tolist()):
                if entity and Color in store.archetype_of[entity].columns:
                    column, row = store.place_of(entity, Color)
                    self._places[slot] = column.data[:, row].ctypes.data, column.data.strides[0]
            plain = self._places[:, 0] == 0
            self._places[plain] = self._places[self.sync.tables.owners[plain]]
        return self._places

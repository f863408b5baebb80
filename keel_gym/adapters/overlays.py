"""What physics and the task know, drawn over pictures: contacts, joint axes, lidar rays and reward terms."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from keel_gym.compiled.vectors import from_axis, inverse, rotate, scale
from keel_gym.core.batch import Batch
from keel_gym.engines.protocol import BALL, DYNAMIC, FIXED, HINGE, SLIDER, SPRING, THE_WORLD
from keel_gym.errors import require, suggest
from keel_gym.physics.assets.blueprint import Pose
from keel_gym.render.renderer import SceneRenderer
from keel_gym.task.observations import Lidar

OVERLAYS = ("contacts", "joints", "lidar", "rewards", "colliders")
_FORCE, _RAY, _HIT, _INK = (255, 40, 40), (255, 225, 60), (255, 130, 0), (255, 255, 255)
_JOINT_COLORS = {HINGE: (0, 220, 255), SLIDER: (60, 255, 90), BALL: (255, 90, 255), SPRING: (255, 170, 200)}
_LONGEST_ARROW, _AXIS_LENGTH = 0.2, 0.05  # shares of the picture's height
_MOST_LABELS = 8


def overlay_names(overlays: str | Iterable[str]) -> set[str]:
    """One name or several. "all" stands for every overlay that adds to a picture, and so not for "colliders"."""
    names = {overlays} if isinstance(overlays, str) else set(overlays)
    for name in names - {*OVERLAYS, "all"}:
        raise ValueError(f'there is no overlay "{name}"{suggest(str(name), (*OVERLAYS, "all"))}')
    return names - {"all"} | set(OVERLAYS[:-1] if "all" in names else ())


def pictures(
    batch: Batch, renderer: SceneRenderer, worlds: np.ndarray, size: tuple[int, int], names: set[str], smooth: bool
) -> np.ndarray:
    """Pictures for people, (worlds, height, width, 3), with the overlays that `overlay_names` gave."""
    robots = None if "colliders" in names else batch.world.schedule.resources
    frames = renderer.draw(worlds, *size, smooth=smooth, robots=robots)
    layers = [layer for name, layer in _LAYERS.items() if name in names]
    for index, world in enumerate(worlds.tolist() if layers else ()):
        canvas = Canvas(frames[index], renderer, world)
        for layer in layers:
            layer(canvas, batch, world)
        frames[index] = np.asarray(canvas.image)
    return frames


class Canvas:
    """Draws on one world's picture, at points of that world. Nothing hides a mark, so a joint shows inside its link."""

    def __init__(self, frame: np.ndarray, renderer: SceneRenderer, world: int) -> None:
        image, draw, font = (require(f"PIL.Image{part}", "An overlay", "video") for part in ("", "Draw", "Font"))
        self.image, self._pen_size = image.fromarray(frame), max(1, round(len(frame) / 240))
        self._pen, self._font = draw.Draw(self.image, "RGBA"), font.load_default(max(10, len(frame) // 36))
        self._projection = renderer.projection(world, *self.image.size)
        self._labelled: list[np.ndarray] = []

    def height_at(self, point: Any) -> float:
        """The length that would fill the picture's height, at a point's depth."""
        return float(self.image.height * (self._projection @ (*point, 1.0))[2])

    def _pixel(self, point: Any) -> np.ndarray | None:
        x, y, depth = self._projection @ (*point, 1.0)
        return np.array([x, y]) / depth if depth > 1e-6 * max(abs(x), abs(y)) else None

    def line(self, start: Any, end: Any, color: tuple[int, ...], thin: bool = False, arrow: bool = False) -> None:
        near, far = self.height_at(start), self.height_at(end)
        if near > 0 >= far:  # it passes behind the camera
            end = np.add(start, np.subtract(end, start) * 0.99 * near / (near - far))
        first, last = self._pixel(start), self._pixel(end)
        if first is None or last is None:
            return
        self._pen.line([*first, *last], color, 1 if thin else self._pen_size)
        if arrow and (length := np.hypot(*(last - first))) > 4 * self._pen_size:
            back = (first - last) / length * 4 * self._pen_size
            side = back[::-1] * (0.5, -0.5)
            self._pen.polygon([*last, *(last + back + side), *(last + back - side)], color)

    def dot(self, point: Any, color: tuple[int, ...]) -> None:
        if (pixel := self._pixel(point)) is not None:
            self._pen.ellipse([*(pixel - 1.5 * self._pen_size), *(pixel + 1.5 * self._pen_size)], color)

    def label(self, point: Any, text: str) -> None:
        """Beside a point, or as far below as it takes to clear the earlier labels."""
        if (pixel := self._pixel(point)) is not None:
            room = self._font.size * np.array([3, 1])
            while any((abs(pixel - other) < room).all() for other in self._labelled):
                pixel[1] += 2
            self._labelled.append(pixel)
            self._pen.text(tuple(pixel + (6, -6)), text, _INK, self._font, stroke_width=1, stroke_fill=(0, 0, 0))

    def table(self, rows: Mapping[str, float]) -> None:
        """Names and numbers, in the top left corner."""
        step, names = self._font.size + 2, max(map(self._font.getlength, rows))
        right = names + 5 * self._font.size
        self._pen.rectangle([0, 0, right + 4, step * len(rows) + 6], (0, 0, 0, 150))
        for index, (name, value) in enumerate(rows.items()):
            self._pen.text((4, 2 + index * step), name, _INK, self._font)
            self._pen.text((right, 2 + index * step), f"{value:+.4g}", _INK, self._font, anchor="ra")


def contact_forces(batch: Batch, world: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Where each pair of solid shapes pressed hardest in the last step, and the mean force on its dynamic one."""
    contacts, t = batch.physics.simulation.contacts, batch.physics.simulation.tables
    for entry in contacts.of(np.array([world]))[0]:
        if entry["impulse"] > 0:
            sign = 1.0 if t.kinds[world, t.owners[entry["slot_b"]]] == DYNAMIC else -1.0
            yield entry["point"], sign * entry["total_impulse"] / contacts.duration


def joint_axes(batch: Batch, world: int) -> Iterator[tuple[int, Any, Any]]:
    """Each joint's kind, anchor and axis in the world, the last first. A spring's axis leads to its other end."""
    t = batch.physics.simulation.tables
    bodies = [Pose(tuple(each["position"]), tuple(each["orientation"])) for each in t.motion[world]]
    unwound: dict[int, Pose] = {}  # a child's frame before the stacked joints that have been seen so far
    for link, joint, state in reversed([*zip(t.joint_topology, t.joints[world], t.joint_states[world])]):
        kind, axis, anchor = int(link["kind"]), tuple(joint["axis"]), tuple(joint["child_anchor"])
        parent = Pose() if link["parent"] == THE_WORLD else bodies[link["parent"]]
        child = unwound.get(link["child"], bodies[link["child"]])
        if link["stacked"]:
            turn = tuple(state["rotation"]) if kind == BALL else from_axis(axis, state["position"])
            undo = Pose(anchor, inverse(turn)) @ Pose(scale(anchor, -1.0))
            parent = unwound[link["child"]] = child @ (
                Pose(scale(axis, -state["position"])) if kind == SLIDER else undo
            )
        point = np.array(child.point(anchor))
        if kind != FIXED:
            other_end = parent.point(tuple(joint["parent_anchor"])) - point
            yield kind, point, other_end if kind == SPRING else np.array(rotate(parent.rotation, axis)) * (kind != BALL)


def _lidars(terms: Any) -> list[Lidar]:
    if isinstance(terms, Mapping | tuple | list):
        return [lidar for each in (terms.values() if isinstance(terms, Mapping) else terms) for lidar in _lidars(each)]
    return [terms] if isinstance(terms, Lidar) else _lidars(getattr(terms, "terms", ()))


def lidar_rays(batch: Batch, world: int) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """The start and the end of each ray that the task observes by, and whether it hit something."""
    view, sync = batch.world[np.array([world])], batch.physics.simulation.sync
    for lidar in _lidars([batch.task.observations_for("state"), batch.task.privileged]):
        read: Any = lidar.bind(batch.world).read
        rays = lidar._vectors(batch.world)
        pose = sync.poses(sync.layout.slot_of[sync.store.resolve(lidar.entity)], view.indices)[0]
        for ray, share in zip(np.pad(rays, ((0, 0), (0, 3 - rays.shape[1]))), read(view)[0]):
            way = np.array(rotate(pose[3:], ray)) if lidar.turning else ray
            yield pose[:3], pose[:3] + share * way, bool(share < 1)


def _draw_contacts(canvas: Canvas, batch: Batch, world: int) -> None:
    contacts = sorted(contact_forces(batch, world), key=lambda each: -np.linalg.norm(each[1]))
    for rank, (point, force) in enumerate(contacts):
        tip = point + force * _LONGEST_ARROW * canvas.height_at(point) / (np.linalg.norm(contacts[0][1]) or 1.0)
        canvas.dot(point, _FORCE)
        canvas.line(point, tip, _FORCE, arrow=True)
        if rank < _MOST_LABELS:
            canvas.label(tip, f"{np.linalg.norm(force):.4g}")


def _draw_joints(canvas: Canvas, batch: Batch, world: int) -> None:
    for kind, point, axis in joint_axes(batch, world):
        length = 1.0 if kind == SPRING else _AXIS_LENGTH * canvas.height_at(point)
        canvas.dot(point, _JOINT_COLORS[kind])
        canvas.line(point, point + length * axis, _JOINT_COLORS[kind], arrow=kind != SPRING)


def _draw_lidar(canvas: Canvas, batch: Batch, world: int) -> None:
    for start, end, hit in lidar_rays(batch, world):
        canvas.line(start, end, _RAY if hit else (*_RAY, 90), thin=True)
        if hit:
            canvas.dot(end, _HIT)


def _draw_rewards(canvas: Canvas, batch: Batch, world: int) -> None:
    if batch.scorer.names:
        canvas.table(dict(zip(batch.scorer.names, batch.scorer.totals[world].tolist())))


_LAYERS = {"lidar": _draw_lidar, "joints": _draw_joints, "contacts": _draw_contacts, "rewards": _draw_rewards}

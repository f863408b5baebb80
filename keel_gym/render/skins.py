"""A scene as people see it: robots' visual meshes join the tables as further parts, for the length of a picture."""

import contextlib
from typing import Any

import numpy as np

from keel_gym.compiled.vectors import inverse, rotate
from keel_gym.components import Color
from keel_gym.ecs.component import schema_of
from keel_gym.engines.protocol import MESH, SHAPE
from keel_gym.errors import PhysicsError
from keel_gym.physics.assets.blueprint import Blueprint
from keel_gym.physics.assets.meshes import Mesh, Meshes
from keel_gym.physics.assets.mjcf import Mjcf
from keel_gym.physics.sync.columns import Sync
from keel_gym.render.visuals import Looks, MjcfLooks, UrdfLooks


def _surface(triangles: np.ndarray) -> Mesh:
    """A mesh that only rays meet, so it needs neither a hull nor a mass."""
    vertices = triangles.reshape(-1, 3)
    faces, bounds = np.arange(len(vertices)).reshape(-1, 3), np.array([vertices.min(axis=0), vertices.max(axis=0)])
    return Mesh(None, vertices, faces, bounds, np.zeros((0, 3, 3)), 0.0, np.zeros(3), np.zeros((3, 3)))


class Skins:
    """`resources` are the world's, which say what files its robots came from."""

    def __init__(self, sync: Sync, resources: dict[Any, Any]) -> None:
        self._sync, self._meshes = sync, resources.get(Meshes, Meshes())
        looks, robots = Looks([], set()), []
        for kind, name, path in resources.get(Blueprint, ()):
            with contextlib.suppress(PhysicsError, OSError):  # a file that has gone since leaves its colliders
                own = (MjcfLooks if kind is Mjcf else UrdfLooks)(path, name).read()
                looks.visuals.extend(each for each in own.visuals if len(each.triangles))
                looks.kept.update(own.kept)
                robots.append(f"{name}/")
        self._visuals, self._kept, self._robots = looks.visuals, looks.kept, tuple(robots)
        corners = [each.triangles.reshape(-1, 3) for each in self._visuals]
        self._middles = np.array([(each.min(axis=0) + each.max(axis=0)) / 2 for each in corners])
        self._paints = np.zeros(len(self._visuals) + 1, schema_of(Color).dtype)  # the last is invisible
        for paint, visual in zip(self._paints, self._visuals):
            (paint["r"], paint["g"], paint["b"]), paint["visible"] = visual.rgb, True
        self._all = Meshes()  # the colliders' meshes, and then the visual ones

    def dress(self, colors: np.ndarray, worlds: np.ndarray) -> tuple[Any, Any, Any, Any, Any, Any] | None:
        """The renderer's scene for just these worlds, in order; None if no robot has visual meshes."""
        t, layout, store = self._sync.tables, self._sync.layout, self._sync.store
        slots = np.array([layout.slot_of.get(store.names.get(each.body, 0), -1) for each in self._visuals], np.int64)
        shown = np.flatnonzero(slots >= 0)
        if not len(shown):
            return None
        slots, first = slots[shown], len(self._meshes.items) + 1
        if len(self._all.items) != first - 1 + len(self._visuals):
            self._all = Meshes()
            surfaces = [_surface(each.triangles - middle) for each, middle in zip(self._visuals, self._middles)]
            self._all.items = self._meshes.items + surfaces
        frames, parts = layout.frames[np.ix_(worlds, slots)], np.zeros((len(worlds), len(slots)), SHAPE)
        rotation: Any = inverse(np.moveaxis(frames["mass_frame"], -1, 0))
        arms: Any = np.moveaxis(self._middles[shown] - frames["mass_center"], -1, 0)
        parts["kind"], parts["mesh"], parts["concave"], parts["size"] = MESH, first + shown, 1, 1.0
        parts["offset"], parts["rotation"] = np.stack(rotate(rotation, arms), -1), np.stack(rotation, -1)
        paints = np.zeros((len(self._paints), 2), np.int64)
        paints[:, 0] = self._paints.ctypes.data + self._paints.itemsize * np.arange(len(paints))
        colors = np.concatenate([colors, paints[shown]])
        for slot in np.flatnonzero(np.isin(t.owners, slots)).tolist():
            name = store.name_of.get(int(layout.entities[slot]))
            if name is None or (name.startswith(self._robots) and name not in self._kept):
                colors[slot] = paints[-1]
        shapes, owners = np.concatenate([t.shapes[worlds], parts], axis=1), np.concatenate([t.owners, slots])
        return shapes, t.motion[worlds], owners, t.kinds[worlds], self._all.geometry(), colors

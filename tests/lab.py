"""Scenes that read alike in 2D and 3D, so that one test serves every engine."""

import importlib.util
import warnings

import numpy as np
import pytest

import keel_gym as keel
from keel_gym.physics import setup_physics_2d, setup_physics_3d

HAS_PYBULLET = importlib.util.find_spec("pybullet") is not None
needs_pybullet = pytest.mark.skipif(not HAS_PYBULLET, reason="pybullet has no wheel here")
ENGINES_3D = [pytest.param("pybullet", marks=needs_pybullet), "simd"]
ENGINES = ["pymunk", *ENGINES_3D]
LABS_2D = ["pymunk", "simd-2d"]
LABS = [*LABS_2D, *ENGINES_3D]
G = 9.81
DYNAMIC, STATIC, KINEMATIC = keel.BodyType


class Lab:
    def __init__(self, engine, gravity=G, substeps=None, worlds=None):
        self.app, self.engine, self.planar = keel.App(), engine.removesuffix("-2d"), engine in LABS_2D
        self.world, self._settings = self.app.world, (gravity, substeps)
        names = ("Transform", "RigidBody", "Collider", "Joint", "CollisionEvent")
        self.Transform, self.Body, self.Collider, self.Joint, self.Event = (
            getattr(keel, name + ("2D" if self.planar else "3D")) for name in names
        )
        self.rotation, self.spin = ("rotation", "ang_vel") if self.planar else ("rot_z", "ang_vel_z")
        self.restitution = "elasticity" if self.planar else "restitution"
        if not worlds:
            self.start()

    def start(self, worlds=None):
        gravity, substeps = self._settings
        if worlds:
            self.world.replicate(worlds)
        if self.planar:
            self.physics = setup_physics_2d(self.app, 0.0, -gravity, engine=self.engine, substeps=substeps)
        else:
            self.physics = setup_physics_3d(self.app, -gravity, engine=self.engine, substeps=substeps)

    def xy(self, x, y):
        return (x, y) if self.planar else (x, y, 0.0)

    def collider(self, radius=None, half=None, friction=0.5, bounce=0.0, **more):
        more |= {"friction": friction, self.restitution: bounce}
        if radius is not None:
            return self.Collider(0, radius=radius, **more)
        if self.planar:
            return self.Collider(1, 2 * half[0], 2 * half[1], **more)
        return self.Collider(1, half[0], half[1], half[2] if len(half) > 2 else half[0], **more)

    def body(
        self,
        x=0.0,
        y=0.0,
        *more,
        kind=DYNAMIC,
        mass=1.0,
        vx=0.0,
        vy=0.0,
        angle=0.0,
        spin=0.0,
        damping=0.0,
        name=None,
        **shape,
    ):
        transform = self.Transform(x, y, **{self.rotation: angle})
        body = self.Body(mass=mass, vel_x=vx, vel_y=vy, damping=damping, body_type=kind, **{self.spin: spin})
        collider = self.collider(**(shape if {"radius", "half"} & set(shape) else {"radius": 0.5, **shape}))
        entity = self.world.spawn(transform, body, collider, *more, name=name)
        self.world.flush()
        return entity

    def floor(self, friction=1.0, bounce=1.0, size=50.0, **more):
        """Its top is at y = 0."""
        return self.body(0.0, -size / 50, kind=STATIC, half=(size, size / 50), friction=friction, bounce=bounce, **more)

    def joint(self, kind, parent, child, **fields):
        if kind == keel.JointType.SLIDER and not self.planar:
            fields = {"axis_x": 1.0, "axis_z": 0.0, **fields}
        entity = self.world.spawn(self.Joint(kind, parent, child, **fields))
        self.world.flush()
        return entity

    def run(self, seconds, each=None):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "KINEMATIC/")
            results = []
            for _ in range(round(60 * seconds)):
                results.append(each() if each else None)
                self.app.step()
        return results

    def read(self, entity, field):
        field = {"angle": self.rotation, "spin": self.spin}.get(field, field)
        for cls in (self.Transform, self.Body, self.Joint):
            if self.world.has_component(entity, cls) and field in cls.__dataclass_fields__:
                return self.world.get(entity, cls)[field]
        raise KeyError(field)

    def track(self, entity, field, seconds):
        return np.array(self.run(seconds, lambda: self.read(entity, field)))

    def events(self):
        return list(self.world.read_events(self.Event))

    def ray(self, start, end):
        return (self.physics.raycast_2d if self.planar else self.physics.raycast_3d)(self.xy(*start), self.xy(*end))

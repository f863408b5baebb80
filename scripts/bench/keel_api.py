"""Cases written once against Keel's API, and run on keelpy or on keel_gym: the first argument names the module."""

import importlib

import numpy as np
from timing import Timed


def _components(keel):
    @keel.component
    class Position:
        x: float = 0.0
        y: float = 0.0

    @keel.component
    class Velocity:
        x: float = 0.0
        y: float = 0.0

    return Position, Velocity


def spawn(module, how):
    keel, count = importlib.import_module(module), 100_000 if how == "bulk" else 20_000
    position, velocity = _components(keel)

    def fill():
        world = keel.World()
        if how == "bulk":
            world.spawn_many(count, position(np.arange(count), 0.0), velocity(1.0, 2.0))
        else:
            for index in range(count):
                world.spawn(position(float(index), 0.0), velocity(1.0, 2.0))
        world.flush()

    return Timed(fill, count).settled(0)


def access(module, how):
    keel = importlib.import_module(module)
    (position, velocity), world = _components(keel), keel.World()
    entities = [world.spawn(position(), velocity(1.0, 2.0)) for _ in range(1000)]
    world.flush()

    def query():
        for _ in entities:
            for pos, vel in world.query(position, velocity):
                pos["x"] += vel["x"] * 0.01

    calls = {
        "query": query,
        "get": lambda: [world.get(entity, position) for entity in entities],
        "set": lambda: [world.set(entity, position, x=1.0, y=2.0) for entity in entities],
    }
    return Timed(calls[how], len(entities)).settled(1)


def _with_physics(keel, dimensions, engine):
    """keelpy's App opens a window, so both sides get a bare world."""
    physics, world = importlib.import_module(f"{keel.__name__}.physics"), keel.World()
    holder = type("Holder", (), {"world": world, "system": world.system})()
    setup = physics.setup_physics_2d if dimensions == 2 else physics.setup_physics_3d
    made = setup(holder) if keel.__name__ == "keel" else setup(world, **({"engine": engine} if dimensions == 3 else {}))
    return world, made


def _populate(keel, world, dimensions, count):
    """Balls that drop onto a floor, apart from each other."""
    if dimensions == 2:
        world.spawn(keel.Transform2D(), keel.RigidBody2D(body_type=1), keel.Collider2D(1, 9 * count + 99.0, 20.0))
        for index in range(count):
            world.spawn(
                keel.Transform2D(9.0 * (index - count / 2), 30.0), keel.RigidBody2D(), keel.Collider2D(radius=4.0)
            )
    else:
        side = int(np.ceil(count**0.5))
        world.spawn(
            keel.Transform3D(), keel.RigidBody3D(body_type=1), keel.Collider3D(1, side + 19.0, 0.1, side + 19.0)
        )
        for index in range(count):
            x, z = (1.5 * (each - (side - 1) / 2) for each in divmod(index, side))
            world.spawn(keel.Transform3D(x, 5.0, z), keel.RigidBody3D(), keel.Collider3D(restitution=0.7))
    world.flush()


def tick(module, dimensions, count, engine="pybullet"):
    keel = importlib.import_module(module)
    world, _ = _with_physics(keel, dimensions, engine)
    _populate(keel, world, dimensions, count)
    return Timed(lambda: world.tick(1 / 60)).settled(120, np.inf)

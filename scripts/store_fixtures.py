"""Store samples of every file format, as the installed keel_gym writes them: snapshots, scenes, runs and a dataset.

Run it once for each release, with that release installed: python scripts/store_fixtures.py tests/stored/VERSION
What is stored stands for users' files, so it is never written again; tests/test_stored.py must keep opening it.
"""

import json
import os
import sys
from pathlib import Path

import gymnasium
import numpy as np

import keel_gym as keel
from keel_gym.cli import main

# The task, its engine, the steps taken, and more keywords.
SNAPSHOTS = [
    ("Hopper", "simd", 25, {}),
    ("Hopper", "pybullet", 25, {}),
    ("BallBalance", "simd", 6, {"action_delay": 2, "observation_noise": 0.01}),
    ("FallingSphere", "pybullet", 70, {}),
    ("ArmReach", "pybullet", 6, {}),
    ("Lander", "pymunk", 30, {}),
    ("Forage", "pymunk", 120, {}),
]
RUNS = {"FallingSphere": "0", "BallBalance": "0", "Hopper": "1"}  # seeds that succeed


def components(world):
    """Every field of every named entity of one world."""
    return {
        name: {cls.__name__: world.get(entity, cls) for cls in world.store.archetype_of[entity].columns}
        for name, entity in world.store.names.items()
    }


def store_snapshots(folder):
    for name, engine, steps, keywords in SNAPSHOTS:
        env_id, keywords = f"keel/{name}-v0", keywords | {"engine": engine}
        envs = gymnasium.make_vec(env_id, 2, **keywords)
        observation, _ = envs.reset(seed=3)
        envs.action_space.seed(0)
        for _ in range(steps):
            gentle = None if name == "Forage" else 0.1 * envs.action_space.sample()
            observation, *_ = envs.step(envs.task.baseline(observation) if gentle is None else gentle)
        assert envs.world.steps.tolist() == [steps] * 2
        envs.get_state().save(folder / f"{name}-{engine}.npz")
        action = envs.action_space.sample()
        facts = {
            "id": env_id,
            "keywords": keywords,
            "steps": steps,
            "observation": observation.tolist(),
            "components": components(envs.world[1]),
            "action": action.tolist(),
            "next_observation": envs.step(action)[0].tolist(),
            "next_episode": envs.reset()[0].tolist(),
        }
        (folder / f"{name}-{engine}.json").write_text(json.dumps(facts) + "\n")
        envs.close()


def flat_scene(world):
    wedge = keel.physics.add_polygon(world, [(0, 0), (60, 0), (0, 30)])
    fixed = keel.RigidBody2D(body_type=keel.BodyType.STATIC)
    floor = keel.Collider2D(keel.ShapeType2D.BOX, 800, 20)
    world.spawn(keel.Transform2D(0, -10), fixed, floor, name="floor")
    # A circle of the default radius, whatever its box sizes say.
    world.spawn(keel.Transform2D(-200, 40), keel.RigidBody2D(), keel.Collider2D(width=100, height=20), name="ball")
    polygon = keel.Collider2D(keel.ShapeType2D.POLYGON, mesh_id=wedge)
    world.spawn(keel.Transform2D(200, 0), fixed, polygon, name="wedge")
    bob = world.spawn(keel.Transform2D(50, 200), keel.RigidBody2D(mass=2), keel.Collider2D(radius=5), name="bob")
    world.spawn(keel.Joint2D(child=bob, parent_y=200, child_x=-50, lower=-2, upper=2), name="pivot")
    world.add_pool("coins", 3, keel.Transform2D(), fixed, keel.Collider2D(radius=4, sensor=True))
    world.flush()
    world.spawn_from("coins", keel.Transform2D(100, 300))


def solid_scene(world, meshes):
    fixed = keel.RigidBody3D(body_type=keel.BodyType.STATIC)
    floor = keel.Collider3D(keel.ShapeType3D.BOX, 10, 0.5, 10)
    world.spawn(keel.Transform3D(y=-0.5), fixed, floor, name="floor")
    world.spawn(keel.Transform3D(-3, 0.6), keel.RigidBody3D(), keel.Collider3D(size_x=2, size_y=0.1), name="ball")
    bob = world.spawn(keel.Transform3D(1, 3), keel.RigidBody3D(mass=2), keel.Collider3D(radius=0.1), name="bob")
    world.spawn(keel.Joint3D(child=bob, parent_y=3, child_x=-1, damping=0.1), name="pivot")
    world.add_pool("coins", 3, keel.Transform3D(), fixed, keel.Collider3D(radius=0.1, sensor=True))
    if meshes:
        corners, faces = np.vstack([np.zeros(3), np.eye(3)]), [(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)]
        mesh = keel.Collider3D(keel.ShapeType3D.MESH, mesh_id=keel.physics.add_mesh(world, corners, faces))
        world.spawn(keel.Transform3D(4, 0.1), keel.RigidBody3D(), mesh, name="tetrahedron")
        keel.Scene.load(world, {"version": 1, "robots": [ROBOT]})
    world.flush()
    world.spawn_from("coins", keel.Transform3D(0, 5))


ROBOT = {"name": "cart", "urdf": "pybullet_data/cartpole.urdf", "position": [0, 1, 6], "fixed": True}


def store_scenes(folder):
    builders = {
        "flat": flat_scene,
        "solid": lambda world: solid_scene(world, False),
        "meshes": lambda world: solid_scene(world, True),
    }
    for name, build in builders.items():
        build(world := keel.World())
        keel.Scene.save(world, folder / f"{name}.json")


def store_runs(folder):
    for name, seed in RUNS.items():
        if not (folder / name).exists():
            options = ["--engine", "simd", "--seed", seed, "--out", str(folder / name)]
            assert main(["train", f"keel/{name}-v0", *options]) == 0


def store_dataset(folder):
    os.environ["MINARI_DATASETS_PATH"] = str(folder)
    envs = gymnasium.make_vec("keel/BallBalance-v0", 2, engine="simd", max_episode_steps=20)
    keel.minari.export(keel.rollout(envs, "baseline", 20, seed=5, progress=False), "balance/scripted-v0")


if __name__ == "__main__":
    for part, store in (
        ("snapshots", store_snapshots), ("scenes", store_scenes), ("runs", store_runs), ("minari", store_dataset),
    ):  # fmt: skip
        (place := Path(sys.argv[1]).resolve() / part).mkdir(parents=True, exist_ok=True)
        store(place)

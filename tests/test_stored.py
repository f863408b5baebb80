"""What release 0.1.0 stored still opens whole. scripts/store_fixtures.py made the files: never write them again."""

import csv
import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from lab import HAS_PYBULLET
from pytest import approx
from scipy.spatial.transform import Rotation

import keel_gym as keel
from keel_gym.cli import main
from keel_gym.ecs.component import known_components

STORED = Path(__file__).parent / "stored" / "0.1.0"


def need(engine):
    if engine == "pybullet" and not HAS_PYBULLET:
        pytest.skip("pybullet has no wheel here")


def assert_holds(world, entity, components, skip=()):
    for name, fields in components.items():
        found = world.get(entity, known_components[name])
        angles = {"rot_x", "rot_y", "rot_z"} if {"rot_x", "rot_y", "rot_z"} <= fields.keys() else set()
        if angles:  # two triples name each rotation
            now, then = (Rotation.from_euler("xyz", [each[key] for key in sorted(angles)]) for each in (found, fields))
            assert (now * then.inv()).magnitude() < 1e-9, (entity, name)
        for field in fields.keys() - set(skip) - angles:
            assert found[field] == approx(float(fields[field]), abs=1e-9), (entity, name, field)


@pytest.mark.parametrize("path", sorted(STORED.glob("snapshots/*.npz")), ids=lambda path: path.stem)
def test_a_snapshot_restores_its_moment_and_goes_on(path):
    facts = json.loads(path.with_suffix(".json").read_text())
    need(facts["keywords"]["engine"])
    envs = gymnasium.make_vec(facts["id"], 2, **facts["keywords"])
    assert envs.set_state(keel.Snapshot.load(path)) == approx(np.array(facts["observation"]), abs=1e-6)
    assert envs.world.steps.tolist() == [facts["steps"]] * 2
    for entity, components in facts["components"].items():
        assert_holds(envs.world[1], entity, components)
    # The engines may have improved since, but one step cannot differ by much.
    following = np.array(facts["next_observation"])
    assert envs.step(np.array(facts["action"]))[0] == approx(following, abs=0.05, rel=0.1)
    assert envs.reset()[0] == approx(np.array(facts["next_episode"]), abs=1e-5)
    envs.close()


@pytest.mark.parametrize(
    "name, engine", [("flat", "pymunk"), ("solid", "simd"), ("solid", "pybullet"), ("meshes", "pybullet")]
)
def test_a_scene_loads_and_runs(name, engine):
    need(engine)
    path, app, flat = STORED / "scenes" / f"{name}.json", keel.App(), name == "flat"
    if flat:
        keel.physics.setup_physics_2d(app)
    else:
        keel.physics.setup_physics_3d(app, engine=engine)
    world, transform = app.world, keel.Transform2D if flat else keel.Transform3D
    keel.Scene.load(world, path)
    for entity in json.loads(path.read_text())["entities"]:
        references = ("parent", "child", "of", "mesh_id")
        unused = ("width", "height", "size_x", "size_y") if entity.get("name") == "ball" else ()
        if "name" in entity:
            assert_holds(world, entity["name"], entity["components"], references + unused)
    assert world.alive("coins").tolist() == [True, False, False]
    for _ in range(150):
        app.step()
    # The ball has box sizes, and is still round, of the default radius.
    assert world.get("ball", transform)["y"] == approx(16 if flat else 0.5, rel=0.03)
    bob, (height, length) = world.get("bob", transform), (200, 50) if flat else (3, 1)
    assert np.hypot(bob["x"], bob["y"] - height) == approx(length, rel=0.02)
    assert bob["y"] < height
    if name == "meshes":
        assert world.get("tetrahedron", transform)["y"] == approx(0, abs=0.03)
    app.close()


@pytest.mark.parametrize("name", ["FallingSphere", "BallBalance", "Hopper"])
def test_a_runs_policy_still_succeeds(name, capsys):
    assert main(["eval", str(STORED / "runs" / name), "--episodes", "32", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["success_rate"] >= 0.9


def test_a_run_resumes_and_keeps_its_log(tmp_path):
    def log():
        with (folder / "progress.csv").open() as file:
            return list(csv.DictReader(file))

    folder = shutil.copytree(STORED / "runs" / "FallingSphere", tmp_path / "run")
    before = log()
    assert main(["train", "keel/FallingSphere-v0", "--out", str(folder), "--resume", "--steps", "660000"]) == 0
    after = log()
    assert [{column: row[column] for column in before[0]} for row in after[: len(before)]] == before
    assert float(after[-1]["steps"]) >= 650_000
    assert float(after[-1]["success"]) > 0.9


def test_a_dataset_opens_and_its_episodes_start_again(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(shutil.copytree(STORED / "minari", tmp_path / "minari")))
    dataset = minari.load_dataset("balance/scripted-v0")
    env = dataset.recover_environment()
    assert (dataset.total_episodes, dataset.total_steps) == (2, 40)
    for episode, start in zip(dataset, dataset.storage.get_episode_metadata(range(2))):
        assert env.reset(seed=int(start["seed"]), options=start["options"])[0] == approx(episode.observations[0])
        steps = [env.step(action) for action in episode.actions]
        # Bits are promised for one version only.
        assert np.array([step[0] for step in steps]) == approx(episode.observations[1:], abs=0.03)
        assert [step[3] for step in steps] == episode.truncations.tolist()

import threading

import gymnasium
import numpy as np
import pytest

import keel_gym as keel
from keel_gym.compiled.jobs import job
from keel_gym.compiled.threads import Threads
from keel_gym.profiling import random_actions


@job
def tally(visits, runners, flagged, effort, thread, start, stop):
    for index in range(start, stop):
        total = 0.0
        for _ in range(effort):
            total = np.sin(total + index)
        visits[index] += 1 + (total > 1)
        runners[index] = thread
    return 4 * (start <= flagged < stop) + (start == 0)


@pytest.mark.parametrize("workers", [None, 1, 2, 3, 7])
def test_every_index_is_run_once_and_every_flag_comes_back(workers):
    threads, (visits, runners) = Threads(workers), np.zeros((2, 1000), np.int64)
    run = threads.bind(tally, visits, runners, insist=True)
    for effort in (0, 3000, 10):
        for count in (*range(1, 40), 1000):
            visits[:] = 0
            assert (run(count, count - 1, effort), run(count, count, effort)) == (5, 1)
            assert visits.tolist() == [2] * count + [0] * (1000 - count)
    assert runners.max() < threads.limit
    threads.close()


def test_helpers_take_part_and_leave_on_close():
    before, threads, (visits, runners) = threading.active_count(), Threads(3), np.zeros((2, 1000), np.int64)
    run, seen = threads.bind(tally, visits, runners, insist=True), set()
    while len(seen) < 3 and visits[0] < 500:
        run(1000, 0, 1000)
        seen.update(runners.tolist())
    threads.close()
    assert (seen, run(1000, 0, 0), threading.active_count()) == ({0, 1, 2}, 5, before)


@pytest.mark.parametrize(
    ("name", "engine"), [("FallingSphere", "simd"), ("Hopper", "simd"), ("Forage", "pymunk"), ("Lander", "pymunk")]
)
def test_a_batch_wide_enough_to_share_every_job_is_the_same_on_any_threads(name, engine):
    runs = []
    for workers in (1, 3):
        envs = gymnasium.make_vec(f"keel/{name}-v0", 1501, engine=engine, workers=workers, max_episode_steps=70)
        envs.reset(seed=0)
        draw = random_actions(envs.single_action_space, 1501)
        runs.append([[part.tobytes() for part in envs.step(draw())[:4]] for _ in range(90)])
        envs.close()
    assert runs[0] == runs[1]


def test_writes_to_a_few_worlds_of_many_all_reach_the_physics():
    runs = []
    for count in (12, 100):  # the wider batch reads only the worlds that were written
        envs, seen = gymnasium.make_vec("keel/Forage-v0", count, max_episode_steps=50), []
        observation, _ = envs.reset(seed=0)
        for step in range(120):
            envs.world[step % 12].set("forager", keel.Transform2D, x=0.0)
            envs.world[[3, step % 3]].set("thorns", keel.Collider2D, radius=0.1 + step / 400)
            if step % 7 == 0:
                envs.world.set("forager", keel.Transform2D, y=1.0)
            observation, reward, *_ = envs.step(envs.task.baseline(observation))
            seen.append(np.column_stack([observation, reward])[:12])
        runs.append(np.array(seen))
        envs.close()
    assert (runs[0][..., -1] > 0).sum() > 30
    assert runs[0].tobytes() == runs[1].tobytes()


def test_the_first_bad_world_is_named_whichever_thread_finds_it():
    envs = gymnasium.make_vec("keel/FallingSphere-v0", 5000, engine="simd", workers=3)
    envs.reset(seed=0)
    for mass in np.linspace(1, 2, 20):
        envs.world[[4900, 2600]].set("ball", keel.RigidBody3D, mass=-1.0)
        with pytest.raises(keel.PhysicsError, match="in world 2600: RigidBody3D.mass is -1"):
            envs.step(np.zeros((5000, 2)))
        envs.world.set("ball", keel.RigidBody3D, mass=mass)
        envs.step(np.zeros((5000, 2)))
    envs.close()


def test_wide_selections_read_and_push_the_worlds_that_they_name():
    envs = gymnasium.make_vec("keel/Hopper-v0", 3000, engine="simd", workers=3)
    envs.reset(seed=0)
    world, picks = envs.world, np.random.default_rng(0).integers(3000, size=2500)
    world.set(("hip", "knee"), keel.Joint3D, gain=np.arange(6000.0).reshape(3000, 2))
    assert (world[picks].get(("knee", "hip"), keel.Joint3D)["gain"] == 2 * picks[:, None] + [1, 0]).all()
    assert (world.get("knee", keel.Joint3D)["gain"] == np.arange(1, 6000, 2)).all()
    envs.close()

    envs = gymnasium.make_vec("keel/FallingSphere-v0", 2, engine="simd", workers=2)
    envs.reset(seed=0)
    for _ in range(10):
        envs.physics[np.zeros(200_000, int)].apply_force("ball", 1e-5, 0, 0)
    envs.step(np.zeros((2, 2)))
    assert envs.world.get("ball", keel.RigidBody3D)["vel_x"] == pytest.approx([20 / 60, 0], rel=1e-6)
    envs.close()

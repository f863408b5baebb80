"""Processes, threads and memory. Each test has an interpreter of its own."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from lab import ENGINES, needs_pybullet

START = """
import gymnasium, keel_gym, numpy as np, os, psutil, pytest, signal, threading, time
ENGINE = {!r}
ID = "keel/Lander-v0" if ENGINE == "pymunk" else "keel/FallingSphere-v0"
me = psutil.Process()
def batch(count=32, workers=2):
    envs = gymnasium.make_vec(ID, count, engine=ENGINE, workers=workers)
    envs.reset(seed=0)
    envs.step(np.ones((count, 2)))
    return envs
"""


@pytest.mark.parametrize("engine", ENGINES)
def test_closing_or_dropping_an_env_leaves_nothing(python, engine):
    python(
        START.format(engine)
        + """
import gc
batch().close()
def held():
    gc.collect()
    time.sleep(0.1)
    return me.children(), threading.active_count(), me.num_fds()
before = held()
batch().close()
batch()
assert held() == before
if ENGINE == "pybullet":
    assert batch(1).physics.client_id == 0
"""
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_subprocess_vector_envs_after_the_parent_has_stepped(python, engine):
    python(
        START.format(engine)
        + """
def make():
    return gymnasium.make("keel_gym:" + ID, engine=ENGINE)
if __name__ == "__main__":
    parent, ones = batch(), np.ones((32, 2))
    expected = batch(2, 1).step(ones[:2])[0]
    for context in ("fork", "spawn"):
        envs = gymnasium.vector.AsyncVectorEnv([make] * 2, context=context)
        envs.reset(seed=0)
        envs.step(ones[:2])
        assert (envs.step(ones[:2])[0] == expected).all()
        envs.close()
    if (child := os.fork()) == 0:
        same = (parent.step(ones)[0][:2] == expected).all()
        parent.close()
        os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert (parent.step(ones)[0][:2] == expected).all()
"""
    )


@needs_pybullet
def test_sb3s_subprocess_env(python):
    python(
        START.format("pybullet")
        + """
def make():
    return gymnasium.make("keel_gym:" + ID)
if __name__ == "__main__":
    from stable_baselines3.common.vec_env import SubprocVecEnv
    parent = batch(2, 1)
    for method in ("fork", "spawn"):
        envs = SubprocVecEnv([make], method)
        envs.seed(0)
        assert (envs.reset() == parent.reset(seed=0)[0][:1]).all()
        assert (envs.step(np.ones((1, 2)))[0] == parent.step(np.ones((2, 2)))[0][:1]).all()
        envs.close()
"""
    )


@needs_pybullet
def test_a_killed_worker_gives_an_error_and_loses_nothing(python):
    python(
        START.format("pybullet")
        + """
envs, ones = batch(4), np.ones((4, 2))
me.children()[0].kill()
with pytest.raises(RuntimeError, match="worker .* died"):
    envs.step(ones)
assert (envs.step(ones)[0] == batch(4, 1).step(ones)[0]).all()
"""
    )


@needs_pybullet
def test_a_killed_parent_leaves_no_orphan():
    script = START.format("pybullet") + "envs = batch(4)\nprint(me.children()[0].pid, flush=True)\ntime.sleep(60)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        os.kill(parent.pid, signal.SIGKILL)
    _, alive = psutil.wait_procs([worker], timeout=5)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


@needs_pybullet
def test_worlds_leave_a_worn_out_client_unchanged(monkeypatch):
    from keel_gym import checks
    from keel_gym.engines.bullet import shard

    monkeypatch.setattr(shard, "_WORN_OUT", 12)
    checks.batch_is_its_singles("keel/BallBalance-v0", "SameStep", 3, 30, limit=4)

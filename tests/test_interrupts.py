"""Ctrl-C, wherever it lands."""

import contextlib
import itertools
import sys

import gymnasium
import numpy as np
import pytest
from lab import ENGINES
from test_reliability import START


@pytest.mark.parametrize("engine", ENGINES)
def test_ctrl_c_in_a_step_leaves_an_env_that_resets(python, engine):
    python(
        START.format(engine)
        + """
count = 4 if ENGINE == "pybullet" else 256
envs, ones = batch(count), np.ones((count, 2))
expected = envs.step(ones)[0]
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
for delay in (0.011, 0.023, 0.037, 0.051):
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, delay, 5)  # again later, as Python drops one that lands in a finalizer
        while True:
            envs.step(ones)
    signal.setitimer(signal.ITIMER_REAL, 0)
    envs.reset(seed=0)
    envs.step(ones)
    assert (envs.step(ones)[0] == expected).all()
envs.close()
assert not me.children()
"""
    )


@contextlib.contextmanager
def interrupted_at_call(number):
    calls = itertools.count()

    def interrupt(frame, what, argument):
        if what == "call" and next(calls) == number:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("steps_before", [2, 3], ids=["ending", "restarting"])
def test_ctrl_c_at_any_call_leaves_the_step_whole_or_undone(engine, steps_before):
    name = "Pong" if engine == "pymunk" else "FallingSphere"
    envs = gymnasium.make_vec(f"keel/{name}-v0", 2, engine=engine, max_episode_steps=3)
    action = np.ones_like(envs.action_space.sample())

    def run(steps):
        return [[part.tolist() for part in envs.step(action)[:4]] for _ in range(steps)]

    envs.reset(seed=0)
    expected = run(8)
    for number in itertools.count():
        envs.reset(seed=0)
        assert run(steps_before) == expected[:steps_before]
        with contextlib.suppress(KeyboardInterrupt):
            with interrupted_at_call(number):
                envs.step(action)
            break
        taken = steps_before + int(envs.batch.steps[0] != steps_before)
        assert run(8 - taken) == expected[taken:], f"at call {number}"
    assert number > 20
    envs.close()


KERNEL = """
import os, signal, sys, pytest
from keel_gym.compiled.jit import kernel

@kernel
def double(number):
    return 2 * number

def interrupt(frame, what, argument):
    if what == "c_call" and frame.f_code.co_name == os.environ["PLACE"]:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)

sys.setprofile(interrupt)
with pytest.raises(KeyboardInterrupt):
    double(1)
print(len(double.signatures), double(21), sum(double.stats.cache_hits.values()))
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
"""


def test_ctrl_c_stops_a_compile_early_and_never_inside_llvm(python, tmp_path):
    early = python(KERNEL, PLACE="run_pass", KEEL_GYM_CACHE=str(tmp_path / "cache"))
    assert early.stdout.split() == ["0", "42", "0"]
    loading = python(KERNEL, PLACE="_raw_object_cache_getbuffer", KEEL_GYM_CACHE=str(tmp_path / "cache"))
    assert (loading.stdout.split(), loading.stderr) == (["1", "42", "1"], "")

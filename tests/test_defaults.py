"""Ordinary uses and mistakes that must not go wrong in silence."""

import copy
import pickle
import warnings

import gymnasium
import numpy as np
import pytest
from toys import started, variant

import keel_gym as keel
from keel_gym import machine
from keel_gym.checks import difference

STILL = np.zeros((2, 2))


def blast(self, world, action):
    world.physics.apply_force("puck", 0.0, 1e12 * (action[:, 0] == 1))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_diverged_world_ends_only_its_own_episode(mode):
    members = {"act": blast, "reward": lambda *_: {"time": 1.0}, "success": lambda *_: True}
    envs, twin = (started(make={"autoreset_mode": mode}, **members) for _ in range(2))
    with pytest.warns(RuntimeWarning, match="puck.*blew up"):
        seen, reward, terminated, truncated, info = envs.step([[0.5, 0], [1, 0]])
    assert (reward.tolist(), terminated.tolist(), truncated.tolist()) == ([1, 0], [False, False], [False, True])
    final = info.get("final_info", info)
    assert (final["diverged"].tolist(), final["is_success"].tolist()) == ([False, True], [False, False])
    assert seen[0].tolist() == twin.step([[0.5, 0], [0, 0]])[0][0].tolist()
    assert envs.step(STILL)[0][1].tolist() == [0] * 5
    with warnings.catch_warnings(action="error"):
        assert envs.step([[0, 0], [1, 0]])[3].tolist() == [False, True]


def length(env):
    env.reset(seed=0)
    still = np.zeros(env.action_space.shape, np.float32)
    return next((step for step in range(1, 60) if np.any(env.step(still)[3])), None)


def test_time_limits():
    env_id = variant(max_steps=20, success=lambda self, world: world.steps == 30)
    assert length(gymnasium.make_vec(env_id, 2, max_episode_steps=None)) == 20
    assert length(gymnasium.make_vec(env_id, 2, max_episode_steps=-1)) is None
    assert length(env := gymnasium.make(env_id)) == 20
    assert length(longer := gymnasium.wrappers.TimeLimit(env.unwrapped, 30)) == 30
    longer.reset()
    assert [longer.step(STILL[0])[4]["is_success"] for _ in range(30)][-2:] == [False, True]


def test_copies_differ_until_the_env_is_seeded_or_restored():
    def starts(env):
        return len({pickle.loads(pickle.dumps(env)).reset()[0].tobytes() for _ in range(3)})

    env = gymnasium.make("keel/Lander-v0")
    env.reset()
    assert starts(env) == 3
    assert difference(copy.deepcopy(env).step(STILL[0]), env.step(STILL[0])) is None
    env.unwrapped.set_state(env.unwrapped.get_state())
    assert starts(env) == 1
    (seeded := gymnasium.make("keel/Lander-v0")).reset(seed=1)
    assert starts(seeded) == 1


def test_threads_that_share_an_env_take_turns(python):
    python("""
        import threading, gymnasium, keel_gym
        shared, alone = (gymnasium.make_vec("keel/Lander-v0", 64) for _ in range(2))
        shared.reset(seed=0), alone.reset(seed=0)
        action = shared.action_space.sample()
        def play(envs, steps):
            return [envs.step(action) for _ in range(steps)][-1][0]
        threads = [threading.Thread(target=play, args=(shared, 300)) for _ in range(2)]
        [each.start() for each in threads], [each.join() for each in threads]
        assert (play(shared, 1) == play(alone, 601)).all()
    """)


def test_without_pybullet_a_3d_task_takes_simd_and_says_so_once(python):
    done = python("""
        import sys, gymnasium, pytest
        sys.modules["pybullet"] = None
        for name in ("FallingSphere", "BallBalance"):
            assert gymnasium.make(f"keel_gym:keel/{name}-v0").unwrapped.physics.engine == "simd"
        with pytest.raises(ImportError, match="physics3d"):
            gymnasium.make("keel/FallingSphere-v0", engine="pybullet")
    """)
    assert done.stderr.count("UserWarning: pybullet is not installed") == 1


@pytest.mark.parametrize(
    "membership, files",
    [
        (
            "0::/pod/app",
            {
                "pod/app/cpu.max": "max 100000",
                "pod/cpu.max": "350000 100000",
                "pod/app/memory.max": "9000",
                "pod/app/memory.current": "5000",
                "pod/app/memory.stat": "anon 4000\ninactive_file 1000",
            },
        ),
        (
            "4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc",
            {
                "cpu/cpu.cfs_quota_us": "150000",
                "cpu/cpu.cfs_period_us": "50000",
                "memory/memory.limit_in_bytes": "8000",
                "memory/memory.usage_in_bytes": "3500",
                "memory/memory.stat": "total_inactive_file 500",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_a_containers_limits_count(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (machine.usable_cores(), machine.available_memory()) == (3, 5000)
    with pytest.raises(MemoryError):
        gymnasium.make_vec("keel/Pong-v0", 100)


def test_a_missing_agent_and_a_reward_for_an_unknown_one_are_named(monkeypatch):
    env = keel.pettingzoo.parallel_env("keel/PongDuel-v0")
    env.reset(seed=0)
    before, up = env.get_state(), np.ones(1)
    with pytest.raises(ValueError, match='"right" is missing'):
        env.step({"left": up})
    monkeypatch.setattr(type(env.task), "reward", lambda *_: {"left": 0.0, "right": 0.0, "umpire": 1.0})
    with pytest.raises(keel.TaskError, match='"umpire" is unknown'):
        env.step({"left": up, "right": up})
    assert env.world.steps.tolist() == [0]
    assert difference(env.set_state(env.get_state()), env.set_state(before)) is None


@pytest.mark.parametrize(
    "name, value, ours",
    [
        ("randomise", (), "randomize"),
        ("max_episode_steps", 50, "max_steps"),
        ("MAX_STEPS", 50, "max_steps"),
        ("frameskip", 4, "frame_skip"),
        ("sub_steps", 4, "substeps"),
        ("gravtiy", (0, 0), "gravity"),
        ("action_space", None, "actions"),
        ("is_success", print, "success"),
        ("rewrad", print, "reward"),
        ("rewards", print, "reward"),
        ("terminate", print, "terminated"),
        ("truncated", print, "max_steps"),
        ("step", print, "update"),
        ("set_up", print, "setup"),
    ],
)
def test_a_near_miss_of_our_names_is_refused(name, value, ours):
    with pytest.raises(keel.TaskError, match=f'Variant.{name} .* did you mean "{ours}"'):
        gymnasium.make(variant(**{name: value}))


def test_a_tasks_own_names_are_left_alone():
    own = {"agent": "puck", "rest": 0.5, "max_speed": 3, "reward_scale": 2, "_done": print, "preset": print, "step": 2}
    assert started(**own, is_success=print, success=lambda *_: True).task.max_speed == 3


def test_check_fails_a_task_without_a_reward(capsys):
    def reset(self, world, rng):
        world.set("puck", keel.Transform2D, y=rng.random())

    keel.check(variant(reset=reset), engine="pymunk")
    assert "FAIL" not in capsys.readouterr().out
    with pytest.raises(AssertionError, match="fails 1 check.*has no reward"):
        keel.check(variant(reset=reset, reward=keel.Task.reward), engine="pymunk")


def test_a_damaged_kernel_cache_is_rebuilt(python, tmp_path):
    script = """
        from keel_gym.compiled.jit import callback, kernel
        @kernel
        def double(number):
            return 2 * number
        @callback("int64(int64)")
        def triple(number):
            return 3 * number
        print(double(21), triple.ctypes(2), sum(double.stats.cache_hits.values()), triple.cache_hits)
    """
    cache = {"KEEL_GYM_CACHE": str(tmp_path / "cache")}
    python(script, **cache)
    for pattern, kept in (("*.nbi", 0), ("*.nbc", 100)):
        for path in (tmp_path / "cache").rglob(pattern):
            path.write_bytes(path.read_bytes()[:kept])
        assert python(script, **cache).stdout.split() == ["42", "6", "0", "0"]
    assert python(script, **cache).stdout.split() == ["42", "6", "1", "1"]


def test_sb3_pins_and_reads_by_index():
    env_id = variant(randomize=keel.Randomize("puck.mass", 0.9, 1.1))
    envs = keel.sb3.make_vec_env(env_id, 4, seed=0, env_kwargs={"thrust": 1.0})
    envs.env_method("pin", {"puck.mass": 3.0}, indices=[2])
    envs.env_method("pin", {"puck.mass": 5.0}, indices=0)
    envs.reset()
    assert np.ravel([each["puck.mass"] for each in envs.get_attr("parameters")]) == pytest.approx([5, 1, 3, 1], abs=0.1)
    assert envs.get_attr("task", 1)[0].thrust == 1


def test_an_info_that_a_wrapper_writes_to_is_not_handed_out_again():
    envs = keel.sb3.make_vec_env(variant(), 2)
    envs.reset()
    first = envs.step(STILL)[3]
    first[0]["mine"] = 1
    assert (first, envs.step(STILL)[3]) == ([{"mine": 1}, {}], [{}, {}])

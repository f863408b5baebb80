"""Each library's conventions, bad input, and snapshots."""

import copy
import io
import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from lab import ENGINES_3D
from toys import started, variant

import keel_gym as keel
from keel_gym.checks import difference
from keel_gym.core import snapshot

PUSH = np.full((2, 2), 0.5)


def same_state(a, b):
    return difference(a.arrays, b.arrays) is None


@pytest.mark.parametrize(
    "action, match",
    [
        ([[0, 0], [np.nan, 0]], "world 1 is .*NaN"),
        ([[np.inf, 0], [0, 0]], "world 0"),
        ([0, 0], r"shape \(2, 2\)"),
        ([[0, 0], [0]], "must be numbers"),
        ([["a", "b"]] * 2, "must be numbers"),
    ],
)
def test_a_bad_action_changes_nothing(action, match):
    envs = started()
    envs.step(PUSH)
    before = envs.get_state()
    with pytest.raises(ValueError, match=match):
        envs.step(action)
    assert same_state(before, envs.get_state())


def test_a_bad_discrete_action_names_its_world():
    envs = gymnasium.make_vec("keel/Forage-v0", 2)
    envs.reset()
    for bad in (5, -1, 0.5, np.nan):
        with pytest.raises(ValueError, match="world 1 .* from 0 to 4"):
            envs.step([0, bad])


@pytest.mark.parametrize(
    "failure, error, match",
    [
        (lambda: np.zeros(3), keel.TaskError, r"reward gave float64 of shape \(3,\)"),
        (lambda: np.array([0, np.nan]), keel.TaskError, "nan .* in world 1"),
        (lambda: (_ for _ in ()).throw(KeyboardInterrupt), KeyboardInterrupt, None),
    ],
)
def test_a_step_that_fails_late_did_not_happen(failure, error, match):
    failing = []

    def reward(self, world):
        world.set("post", keel.Collider2D, friction=world.rng.random())
        return failure() if failing else np.zeros(2)

    envs, twin = started(reward=reward), started(reward=reward)
    envs.step(PUSH)
    before = envs.get_state()
    failing.append(True)
    with pytest.raises(error, match=match):
        envs.step(PUSH)
    failing.clear()
    after = envs.get_state().arrays  # an undo clears the engine's warm starts
    assert all(key.startswith("engine/") or difference(old, after[key]) is None for key, old in before.arrays.items())
    twin.step(PUSH)
    assert difference(envs.step(PUSH), twin.step(PUSH)) is None


def test_a_batch_too_large_for_the_cache_is_undone_too(monkeypatch):
    envs = gymnasium.make_vec("keel/Hopper-v0", 3001, engine="simd")
    envs.reset(seed=0)
    envs.step(envs.action_space.sample())
    before = envs.get_state()
    monkeypatch.setattr(type(envs.task), "terminated", lambda *_: None)
    with pytest.raises(keel.TaskError):
        envs.step(envs.action_space.sample())
    after = envs.get_state().arrays
    changed = {key for key, array in before.arrays.items() if difference(array, after[key]) is not None}
    assert {key for key in changed if not key.startswith("engine/")} <= {"physics/motion", "physics/joint_states"}
    for key in ("physics/motion", "physics/joint_states"):  # jointed bodies are posed anew from their coordinates
        for name in ("position", "velocity"):
            assert np.abs(after[key][name] - before.arrays[key][name]).max() < 1e-12
    envs.close()


def test_order_and_keywords():
    envs = gymnasium.make_vec(variant(), 2, autoreset_mode="Disabled", max_episode_steps=1)
    with pytest.raises(ResetNeeded, match="call reset"):
        envs.step(PUSH)
    envs.reset()
    envs.step(PUSH)
    with pytest.raises(ResetNeeded, match="world 0 needs a reset"):
        envs.step(PUSH)
    envs.close()
    with pytest.raises(ClosedEnvironmentError):
        envs.step(PUSH)
    for keywords, match in [
        ({"thrsut": 1}, 'did you mean "thrust"'),
        ({"engine": "box2d"}, "not a 2D engine; choose from pymunk"),
        ({"obs_type": "pixel"}, 'did you mean "pixels"'),
        ({"workers": 0}, "workers must be"),
        ({"thrust": np.nan}, "thrust must be a number"),
    ]:
        with pytest.raises((TypeError, ValueError), match=match):
            gymnasium.make(variant(), **keywords)
    with pytest.raises(ValueError, match="parallel_env"):
        gymnasium.make_vec("keel/PongDuel-v0")


def test_a_batch_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="lower num_envs"):
        gymnasium.make_vec("keel/Pong-v0", 10**9)


def test_lists_of_seeds_and_no_time_limit():
    envs = gymnasium.make_vec("keel/Pong-v0", 3, max_episode_steps=-1)
    usual, _ = envs.reset(seed=5)
    assert envs.reset(seed=[7, 2**70, 5])[0][[2, 0]].tolist() == usual[[0, 2]].tolist()
    assert envs.batch.max_steps > 10**9


def test_a_blow_up_stops_one_world():
    def act(self, world, action):
        world.physics.apply_force("puck", 0.0, 1e12 * (action[:, 0] == 1))  # along X, the post would stop it

    envs, twin = started(make={"autoreset_mode": "Disabled"}, act=act), started(act=act)
    with pytest.raises(keel.BlowUpError, match="world 1") as caught:
        envs.step([[0.5, 0], [1, 0]])
    with pytest.raises(ResetNeeded, match="world 1"):
        envs.step(PUSH)
    envs.reset(options={"reset_mask": np.isin([0, 1], caught.value.worlds)})
    twin.step([[0.5, 0], [0, 0]])
    assert envs.step(PUSH)[0][0].tolist() == twin.step(PUSH)[0][0].tolist()


@pytest.mark.parametrize("engine", ENGINES_3D)
def test_one_world_fans_out_through_a_file_with_its_counters(engine, tmp_path):
    env = gymnasium.make("keel/BallBalance-v0", engine=engine, max_episode_steps=9)
    envs = gymnasium.make_vec("keel/BallBalance-v0", 4, engine=engine, max_episode_steps=9)
    env.reset(seed=1)
    for _ in range(6):
        seen, *_ = env.step(np.ones(2))
    env.unwrapped.get_state().save(tmp_path / "state.npz")
    state, others = keel.Snapshot.load(tmp_path / "state.npz"), envs.reset(seed=8)[0]
    assert envs.set_state(state, [1, 3]).tolist() == [
        others[0].tolist(),
        seen.tolist(),
        others[2].tolist(),
        seen.tolist(),
    ]
    env.reset(seed=2)
    env.unwrapped.set_state(state)
    for step in (7, 8, 9):
        single, batch = env.step(np.ones(2)), envs.step(np.ones((4, 2)))
        assert single[0].tolist() == batch[0][3].tolist()
        assert single[3] == batch[3][1] == (step == 9)
    assert env.reset()[0].tolist() == envs.step(np.ones((4, 2)))[0][1].tolist()
    assert len(envs.get_state(slice(1, None))[[0, 1]]) == 2


def test_a_snapshot_that_does_not_fit_is_refused(tmp_path, monkeypatch):
    envs, pong = started(), gymnasium.make_vec("keel/Pong-v0", 3)
    pong.reset()
    with pytest.raises(keel.SnapshotError, match="task Pong, and the env runs Variant"):
        envs.set_state(pong.get_state())
    with pytest.raises(keel.SnapshotError, match="has 2 worlds; it needs 3"):
        pong.set_state(pong.get_state([0, 1]))
    before, spoilt = envs.get_state(), envs.get_state()
    spoilt.arrays["components/1/RigidBody2D"]["mass"] = -1
    with pytest.raises(keel.SnapshotError, match="mass"):
        envs.set_state(spoilt)
    assert same_state(before, envs.get_state())
    monkeypatch.setattr(snapshot, "VERSION", 3)
    before.save(tmp_path / "new.npz")
    monkeypatch.undo()
    with pytest.raises(keel.SnapshotError, match="version 3 is newer"):
        keel.Snapshot.load(tmp_path / "new.npz")


def test_a_damaged_snapshot_is_refused_or_is_whole(tmp_path):
    envs, rng, path = gymnasium.make_vec("keel/Hopper-v0", 1, engine="simd"), random.Random(0), tmp_path / "state.npz"
    envs.reset(seed=0)
    for _ in range(30):
        envs.step(np.zeros((1, 3)))
    (state := envs.get_state()).save(path)
    whole, refusals = path.read_bytes(), 0
    for _ in range(150):
        data = bytearray(whole[: rng.choice([len(whole), len(whole), rng.randrange(1, len(whole))])])
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(data)
        try:
            envs.set_state(keel.Snapshot.load(path))
        except keel.SnapshotError:
            refusals += 1
        assert same_state(state, envs.get_state())
    assert refusals > 100
    for key, array in state.arrays.items():
        for wrong in () if key.startswith("engine/") else (array[..., None], np.zeros(1, "U3")):
            with pytest.raises(keel.SnapshotError, match="does not fit"):
                envs.set_state(keel.Snapshot(state.task, state.engine, state.layout, state.arrays | {key: wrong}))
    np.save(buffer := io.BytesIO(), np.array([print], object))
    path.write_bytes(buffer.getvalue())
    with pytest.raises(keel.SnapshotError):
        keel.Snapshot.load(path)


def test_a_deep_copy_goes_its_own_way():
    env = gymnasium.make("keel/FallingSphere-v0", engine="simd")
    env.reset(seed=0)
    env.step(np.ones(2))
    twin = copy.deepcopy(env)
    result = twin.step(np.ones(2))
    twin.close()
    assert difference(result, env.step(np.ones(2))) is None


def test_sb3_trains_through_every_door():
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    env_id, simd = "keel/FallingSphere-v0", {"engine": "simd"}
    for env in (
        gymnasium.make(env_id, **simd),
        make_vec_env(env_id, 2, env_kwargs=simd),
        keel.sb3.make_vec_env(env_id, 2, **simd),
    ):
        model = PPO("MlpPolicy", env, n_steps=256, n_epochs=1).learn(256)
        assert len(model.ep_info_buffer) > 0
    pixels = keel.sb3.make_vec_env("keel/PushT-v0", 2, obs_type="pixels")
    assert PPO("CnnPolicy", pixels, n_steps=8, batch_size=16, n_epochs=1).learn(16).num_timesteps == 16


def test_sb3_options_are_by_env_and_used_once():
    envs = keel.sb3.make_vec_env("keel/PushT-v0", 2, seed=0)
    envs.set_options([{"reset_to_state": [60, 70, 200, 200, 0]}, {}])
    first = envs.reset()
    assert first[0].tolist() == [60, 70, 200, 200, 0]
    assert first[1].tolist() == gymnasium.make("keel/PushT-v0").reset(seed=1)[0].tolist()
    assert envs.reset()[0].tolist() != first[0].tolist()
    assert "coverage" in envs.unwrapped.reset_infos[1]


def test_two_player_pong_is_zero_sum():
    env = keel.pettingzoo.parallel_env("keel/PongDuel-v0")
    env.reset(seed=0)
    while env.agents:
        _, rewards, terminations, *_ = env.step(dict.fromkeys(env.agents, np.ones(1)))
    assert sorted(rewards.values()) == [-1, 1]
    assert terminations == {"left": True, "right": True}


def test_a_version_1_snapshot_still_opens():
    """Taken from Hopper 20 steps after a reset, as it lands. Never write it again; migrate it."""
    state = keel.Snapshot.load(Path(__file__).parent / "stored" / "hopper-snapshot-1.npz")
    envs = gymnasium.make_vec("keel/Hopper-v0", 1, engine="simd")
    envs.set_state(state)
    assert envs.world.steps.tolist() == [20]
    assert envs.world.touching("foot", "ground").all()

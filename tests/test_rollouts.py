import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from toys import Puck, entity, variant

import keel_gym as keel
from keel_gym.checks import difference


class Linked(Puck):
    """Its body is named as a robot's links are."""

    scene, max_steps = {"version": 1, "entities": [entity("arm/hand")]}, 3
    actions, observations = keel.Force("arm/hand"), keel.View("arm/hand", keel.RigidBody2D, "vel_x")
    randomize = keel.Randomize("arm/hand.mass", 0.5, 2.0)

    def reward(self, world):
        return {"time": 2.0}

    def success(self, world):
        return world.steps == 3


@pytest.mark.parametrize("mode", AutoresetMode)
def test_arrays_and_episodes_in_each_mode(mode):
    env_id = variant(actions=keel.Velocity("puck", "y", 60), reward=lambda self, world: {"time": 2.0})
    envs = gymnasium.make_vec(env_id, 2, autoreset_mode=mode, max_episode_steps=3)
    result = keel.rollout(envs, lambda seen: np.ones((2, 1)), 8, progress=False)
    valid = result.valid[:, 0]
    assert result.observations[valid, 0, 1][:6] == pytest.approx([0, 1, 2] * 2)
    assert result.next_observations[valid, 0, 1][:6] == pytest.approx([1, 2, 3] * 2)
    table = result.dataframe()
    assert table[["world", "episode", "length", "return", "reward/time"]].values.tolist() == [
        [world, episode, 3, 6, 6] for episode in (0, 1) for world in (0, 1)
    ]
    assert len(result.plot("puck.y").axes[0].lines) == 2


def test_a_models_normalisation_is_applied():
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecNormalize

    training = VecNormalize(keel.sb3.make_vec_env("keel/Pong-v0", 4))
    model = PPO("MlpPolicy", training, n_steps=16, n_epochs=1).learn(64)
    result = keel.rollout(gymnasium.make_vec("keel/Pong-v0", 3), model, 2, film=2, film_width=64, progress=False)
    assert (
        result.actions[0].tolist()
        == model.predict(training.normalize_obs(result.observations[0]), deterministic=True)[0].tolist()
    )
    assert result.video().frames[0].shape == (48, 128, 3)
    assert "data:image/gif" in result.video()._repr_html_()


@pytest.mark.parametrize(
    "env_id, make",
    [
        ("keel/BallBalance-v0", {"engine": "simd", "pin": {"gravity": [0.5, 1.5]}, "observation_noise": 0.01}),
        ("keel/PushBox-v0", {"engine": "simd"}),
        ("keel/Forage-v0", {"obs_type": "pixels"}),
    ],
)
def test_a_minari_dataset_replays_exactly(tmp_path, monkeypatch, env_id, make):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    result = keel.rollout(gymnasium.make_vec(env_id, 2, max_episode_steps=6, **make), None, 15, progress=False)
    keel.minari.export(result, "test/random-v0", algorithm_name="random")
    with pytest.raises(FileExistsError, match="test/random-v0"):
        keel.minari.export(result, "test/random-v0")
    dataset = minari.load_dataset("test/random-v0")
    env = dataset.recover_environment()
    assert dataset.total_episodes == 4
    assert dataset.storage.metadata["keel_gym"]["versions"]["numpy"] == np.__version__
    for episode, start in zip(dataset, dataset.storage.get_episode_metadata(range(4))):
        seen = [env.reset(seed=int(start["seed"]), options=start["options"])[0]]
        steps = [env.step(action) for action in episode.actions]
        seen += [step[0] for step in steps]
        stacked = (
            {key: np.stack([each[key] for each in seen]) for key in seen[0]}
            if type(seen[0]) is dict
            else np.stack(seen)
        )
        assert difference(stacked, episode.observations) is None
        assert [step[1] for step in steps] == episode.rewards.tolist()
        assert [step[3] for step in steps] == episode.truncations.tolist()


def test_minari_replays_parameters_whose_names_are_paths(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    keel.register("test/Linked-v0", Linked)
    envs = gymnasium.make_vec("test/Linked-v0", 2, pin={"arm/hand.mass": [3.0, 7.0]})
    keel.minari.export(keel.rollout(envs, None, 4, progress=False), "test/linked-v0")
    dataset = minari.load_dataset("test/linked-v0")
    env, (start,) = dataset.recover_environment(), dataset.storage.get_episode_metadata([1])
    assert env.reset(seed=int(start["seed"]), options=start["options"])[1]["parameters"] == {"arm/hand.mass": 7}
    assert [env.step(action)[0].tolist() for action in dataset[1].actions] == dataset[1].observations[1:].tolist()


def test_minaris_collector_records_infos(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    keel.register("test/Linked-v0", Linked)
    env = minari.DataCollector(gymnasium.make("test/Linked-v0"), record_infos=True)
    for seed in range(2):
        env.reset(seed=seed)
        while not env.step(env.action_space.sample())[3]:
            pass
    with warnings.catch_warnings(action="ignore"):
        infos = env.create_dataset("test/collected-v0")[1].infos
    assert infos["reward_terms"]["time"].tolist() == [0, 2, 4, 6]
    assert infos["is_success"].tolist() == [False, False, False, True]

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from toys import variant

import keel_gym as keel
from keel_gym.checks import difference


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

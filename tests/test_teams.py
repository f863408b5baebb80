"""Tasks with several agents on the native batch."""

import json

import gymnasium
import numpy as np
import pytest
from toys import Puck, entity

import keel_gym as keel
from keel_gym.cli import main

DUEL = "keel/PongDuel-v0"
NAMES = ("red1", "blue1", "red2", "blue2")


class Race(Puck):
    """Two a side. Each runner earns its speed, and the side that gets further wins."""

    scene = {"version": 1, "entities": [entity(name, 10.0 * index, mask_bits=0) for index, name in enumerate(NAMES)]}
    agents, teams, max_steps = NAMES, (("red1", "red2"), ("blue1", "blue2")), 3
    actions = {name: keel.Velocity(name, "y", 60) for name in NAMES}
    observations = {name: keel.View(name, keel.Transform2D, "x", "y") for name in NAMES}

    def reward(self, world):
        return {name: {"speed": world.get(name, keel.RigidBody2D)["vel_y"] / 60} for name in NAMES}

    def success(self, world):
        red, blue = (world.get(team, keel.Transform2D)["y"].sum(axis=1) for team in self.teams)
        return {name: red > blue if "red" in name else blue > red for name in NAMES}


def at(speed):
    return lambda seen: {name: np.full((len(each), 1), speed) for name, each in seen.items()}


def test_make_and_make_vec_say_where_to_go():
    for make in (gymnasium.make, gymnasium.make_vec):
        with pytest.raises(ValueError, match="parallel_env.*parallel_vec_env.*sb3.make_vec_env"):
            make(DUEL)


def test_the_batched_form_and_sb3s_rows_equal_single_envs():
    batch = keel.pettingzoo.parallel_vec_env(DUEL, 3, max_episode_steps=5)
    rows = keel.sb3.make_vec_env(DUEL, 3, seed=4, max_episode_steps=5)
    singles = [keel.pettingzoo.parallel_env(DUEL, max_episode_steps=5) for _ in range(3)]
    batch.reset(seed=4)
    assert rows.reset().tolist() == [
        seen.tolist() for world, env in enumerate(singles) for seen in env.reset(seed=4 + world)[0].values()
    ]
    for actions in np.random.default_rng(0).uniform(-1, 1, (5, 3, 2, 1)):
        seen, _, _, truncated, _ = batch.step({"left": actions[:, 0], "right": actions[:, 1]})
        _, _, dones, infos = rows.step(actions.reshape(6, 1))
        results = [env.step(dict(zip(env.agents, own))) for env, own in zip(singles, actions)]
    assert dones.all() and truncated["right"].all()
    for world, (env, (own, *_)) in enumerate(zip(singles, results)):
        for index, agent in enumerate(batch.agents):
            assert seen[agent][world].tolist() == own[agent].tolist()
            assert infos[2 * world + index]["terminal_observation"].tolist() == own[agent].tolist()
        assert batch.state()[world].tolist() == env.state().tolist() == [*own["left"], *own["right"]]
        assert env.state_space.contains(env.state())


def test_against_an_opponent_the_rows_are_one_team_of_each_world():
    envs = keel.sb3.make_vec_env(Race, 2, opponent=at(0.5))
    assert envs.reset()[:, 0].tolist() == [0, 20, 10, 30]
    speeds = np.array([[0.75], [1.0], [0.0], [0.25]])
    for _ in range(3):
        _, rewards, _, infos = envs.step(speeds)
    assert rewards.tolist() == speeds.ravel().tolist()
    assert [info["reward_terms"] for info in infos] == [{"speed": 3 * each} for each in speeds.ravel()]
    assert [info["is_success"] for info in infos] == [True, True, False, False]
    with pytest.raises(ValueError, match="must have 4 rows"):
        envs.step(np.zeros((8, 1)))


def test_a_diverged_world_ends_for_all_its_agents_and_nobody_wins():
    class Unstable(Race):
        def act(self, world, action):
            world.physics.apply_force("red1", 1e12 * ((world.indices == 1) & (world.steps == 2)), 0.0)

    envs, speeds = keel.sb3.make_vec_env(Unstable, 2), np.array([[1.0], [0.0]] * 4)
    envs.reset()
    envs.step(speeds)
    with pytest.warns(RuntimeWarning, match="red1"):
        _, _, dones, infos = envs.step(speeds)
    assert dones.tolist() == [False] * 4 + [True] * 4
    assert [(info["diverged"], info["is_success"]) for info in infos[4:]] == [(True, False)] * 4


def test_one_policy_is_judged_against_another():
    result = keel.evaluate(Race, at(1.0), 103, opponent=at(0.25))
    assert [result[name] for name in ("win_rate", "loss_rate", "draw_rate", "mean_return")] == [1, 0, 0, 3]
    assert keel.evaluate(Race, at(1.0), 4, opponent=at(1.0))["draw_rate"] == 1
    scripted, mirrored = (
        keel.evaluate(DUEL, a, 60, opponent=b) for a, b in (("baseline", "random"), ("random", "baseline"))
    )
    assert scripted["win_rate"] > 0.6 < mirrored["loss_rate"]
    assert scripted["mean_return"] == pytest.approx(scripted["win_rate"] - scripted["loss_rate"])


def test_a_rollout_keeps_each_agents_part():
    result = keel.rollout(keel.pettingzoo.parallel_vec_env(Race, 2), at(0.5), 7, progress=False)
    assert result.rewards.shape == (7, 2, 4)
    assert result.actions["blue2"].shape == (7, 2, 1)
    table = result.dataframe()
    assert table[["return/red1", "reward/blue1/speed", "success/red2"]].values.tolist() == [[1.5, 1.5, False]] * 4


@pytest.mark.parametrize("opponent", [None, "self"])
def test_a_shared_policy_learns(tmp_path, opponent):
    run = keel.train(Race, steps=16_000, out=tmp_path / "run", num_envs=16, progress=False, opponent=opponent)
    assert keel.evaluate(Race, run, 10, opponent=at(0.2))["win_rate"] == 1
    assert len(list(run.glob("opponents/*.zip"))) in ([0] if opponent is None else [20, 21])


def test_the_commands_take_teams(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["train", DUEL, "--envs", "32", "--opponent", "self", "--out", "run"]
    assert main([*command, "--steps", "1024"]) == main([*command, "--steps", "2048", "--resume"]) == 0
    assert main(["record", "run", "--opponent", "baseline", "--steps", "4", "--width", "32"]) == 0
    assert main(["eval", "run", "--opponent", "run", "--episodes", "4", "--json"]) == 0
    result = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert result["win_rate"] + result["loss_rate"] + result["draw_rate"] == 1

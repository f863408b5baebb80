"""Soccer's rules. The common suite takes it with the other tasks."""

import numpy as np
import pytest
from pytest import approx

import keel_gym as keel
from keel_gym.envs.soccer import BLUE, PLAYERS, RED

SOCCER = "keel/Soccer-v0"
STILL = {player: np.zeros((2, 2), np.float32) for player in PLAYERS}


@pytest.fixture
def envs():
    envs = keel.pettingzoo.parallel_vec_env(SOCCER, num_envs=2)
    envs.reset(seed=0)
    envs.world.set(PLAYERS, keel.Transform2D, x=[[-3, -2, 3, 2]] * 2, y=[[2, -2, -2, 2]] * 2)
    envs.world.set("ball", keel.Transform2D, x=0, y=0)
    yield envs
    envs.close()


def test_a_goal_is_won_by_one_team_and_lost_by_the_other(envs):
    envs.world.set("ball", keel.Transform2D, x=[5.1, -5.1])
    envs.world.physics.set_velocity("ball", np.array([3.0, -3.0]), 0.0)
    _, rewards, terminated, _, infos = envs.step(STILL)
    for team, lead in ((RED, [1, -1]), (BLUE, [-1, 1])):
        for player in team:
            assert rewards[player] == approx(lead, abs=0.02)
            assert terminated[player].all()
            assert infos[player]["is_success"].tolist() == [each == 1 for each in lead]


def test_both_teams_see_and_act_alike_from_a_symmetric_start(envs):
    pushes = dict(zip(PLAYERS, np.float32([[[1, -0.5]] * 2, [[0.3, 1]] * 2] * 2)))
    for _ in range(5):
        seen, rewards, *_ = envs.step(pushes)
    for red, blue in zip(RED, BLUE):
        assert seen[red] == approx(seen[blue], abs=1e-6) and rewards[red] == approx(rewards[blue])
    assert envs.world.get("red1", keel.Transform2D)["x"][0] > -2.7


def test_nothing_leaves_the_pitch():
    envs, rng = keel.pettingzoo.parallel_vec_env(SOCCER, num_envs=64), np.random.default_rng(0)
    seen, _ = envs.reset(seed=0)
    for _ in range(300):  # all four run at the ball, and squeeze it against the walls
        seen, *_ = envs.step({p: np.sign(each[:, 4:6] + rng.normal(0, 0.02, (64, 2))) for p, each in seen.items()})
        places = envs.world.get(["ball", *PLAYERS], keel.Transform2D)
        assert np.abs(places["x"]).max() < 5.8 and np.abs(places["y"]).max() < 3


def test_the_baseline_beats_random_play():
    assert keel.evaluate(SOCCER, "baseline", 200, opponent="random")["win_rate"] >= 0.9

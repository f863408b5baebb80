"""keel-classic's five, against Gymnasium's own."""

import inspect

import gymnasium
import numpy as np
import pytest
from models import mujoco, published
from pytest import approx

from keel_gym import checks
from keel_gym.core.registry import tasks
from keel_gym.envs.classic import REWARD_THRESHOLDS

CHANGED = {
    "Hopper": {"healthy_angle_range": (-0.05, 0.05), "ctrl_cost_weight": 0.3, "frame_skip": 2, "healthy_reward": 2},
    "Walker2d": {"exclude_current_positions_from_observation": False, "terminate_when_unhealthy": False},
    "HalfCheetah": {"forward_reward_weight": -2.0, "xml_file": str(published("hopper"))},
    "Ant": {"include_cfrc_ext_in_observation": False, "contact_force_range": (-5, 5), "main_body": "aux_1"},
    "Humanoid": {"include_cvel_in_observation": False, "healthy_z_range": (1.2, 2), "contact_cost_range": (0.01, 1)},
}


@pytest.mark.parametrize("task", REWARD_THRESHOLDS)
def test_the_keywords_and_their_defaults_are_gymnasiums(task):
    theirs, ours = gymnasium.make(f"{task.__name__}-v5"), gymnasium.spec(f"keel-classic/{task.__name__}-v5")
    for name, parameter in inspect.signature(type(theirs.unwrapped)).parameters.items():
        if name != "kwargs":
            assert getattr(task(), name) == (
                None if name in ("default_camera_config", "main_body") else parameter.default
            )
    assert (ours.max_episode_steps, ours.reward_threshold) == (1000, theirs.spec.reward_threshold)


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("name", CHANGED)
def test_each_step_is_gymnasiums(name, changed, monkeypatch):
    """Gymnasium reads some arrays as its last substep left them; here they are brought up to date, as ours are."""
    keywords, rng = CHANGED[name] if changed else {}, np.random.default_rng(0)
    ours, theirs = gymnasium.make(f"keel-classic/{name}-v5", **keywords), gymnasium.make(f"{name}-v5", **keywords)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.metadata["render_fps"] == approx(theirs.metadata["render_fps"], abs=0.5)
    model, data, simulate = theirs.unwrapped.model, theirs.unwrapped.data, theirs.unwrapped.do_simulation
    model.opt.solver, model.opt.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-14

    def simulate_and_update(*arguments):
        simulate(*arguments)
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_fwdVelocity):
            stage(model, data)

    monkeypatch.setattr(theirs.unwrapped, "do_simulation", simulate_and_update)
    robot, ended = ours.unwrapped.world.robot(), True
    for step in range(80):
        if ended:
            assert theirs.reset(seed=step)[1].keys() <= ours.reset(seed=step)[1].keys()
        robot.set(qpos=data.qpos, qvel=data.qvel)
        action = 1.3 * rng.uniform(ours.action_space.low, ours.action_space.high)
        (observation, reward, ended, _, info), expected = ours.step(action), theirs.step(action)
        assert observation == approx(expected[0], rel=0.02, abs=0.02)
        assert (reward, ended) == (approx(expected[1], abs=0.01), expected[2])
        assert expected[4].keys() == info.keys() - {"reward_terms"}
        for key, value in expected[4].items():
            assert info[key] == approx(value, abs=0.01), key


@pytest.mark.parametrize("name", CHANGED)
def test_resets_spread_as_gymnasiums_do(name):
    theirs = gymnasium.make(f"{name}-v5")
    expected = np.array([theirs.reset(seed=seed)[0] for seed in range(400)])
    observations = gymnasium.make_vec(f"keel-classic/{name}-v5", 400).reset(seed=0)[0]
    state = np.r_[0, 2 : theirs.unwrapped.model.nv * 2 - 2]  # all but a quaternion's w, which we normalise
    assert observations.std(axis=0)[state] == approx(expected.std(axis=0)[state], rel=0.2)
    assert observations.mean(axis=0)[state] == approx(expected.mean(axis=0)[state], abs=0.03)


@pytest.mark.parametrize("name", ["Hopper", "Humanoid"])
def test_the_common_checks_hold(name):
    for check in checks.checks_for(tasks[f"keel-classic/{name}-v5"]):
        check(f"keel-classic/{name}-v5", engine="simd")

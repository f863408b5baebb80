"""Run folders, learners and exports."""

import csv
import json
import textwrap

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from test_action_spaces import MIXED, drive, steer
from toys import Puck, variant

import keel_gym as keel
from keel_gym import RigidBody2D, Transform2D, View
from keel_gym.cli import main

QUICK = {"steps": 1024, "num_envs": 32, "progress": False}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Home(Puck):
    """Slide back to the origin."""

    max_steps, frame_skip = 20, 6
    actions = keel.Velocity("puck", limit=2)
    recipe = keel.Recipe(steps=24_000, num_envs=64, settings={"n_steps": 16, "batch_size": 256, "gamma": 0.8})

    def reset(self, world, rng):
        world.set("puck", Transform2D, x=rng.uniform(-2, 1), y=rng.uniform(-2, 2))

    def away(self, world):
        return np.hypot(*(world.get("puck", Transform2D)[axis] for axis in "xy"))

    def reward(self, world):
        return {"away": -self.away(world), "time": 0.5}

    def success(self, world):
        return self.away(world) < 0.4


def log(run):
    with (run / "progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    return {name: np.array([float(row[name] or "nan") for row in rows]) for name in rows[0]}


@pytest.mark.parametrize("learner", ["sb3", "sbx"])
def test_each_learner_learns_logs_and_resumes(learner):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = keel.train(Home, learner=learner, progress=False)
    assert keel.evaluate(Home, run)["success_rate"] > 0.9
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    assert {event.value for event in board.Scalars("reward/time")} == {10}
    assert [event.value for event in board.Scalars("episode/return")] == pytest.approx(log(run)["return"])
    assert main(["train", "test_training:Home", "--out", str(run), "--resume", "--steps", "27000"]) == 0
    assert log(run)["steps"][-1] >= 27_000
    assert keel.evaluate(Home, run)["success_rate"] > 0.9


def test_sbxs_dqn_keeps_its_target_interval_through_a_checkpoint():
    task = variant(actions=keel.Discrete(keel.Force("puck")), recipe=keel.Recipe("DQN", learner="sbx"))
    run = keel.train(task, hyper={"target_update_interval": 640}, **QUICK)
    assert keel.load_policy(run).model.target_update_interval == 640 // QUICK["num_envs"]


def test_rsl_rl_learns(tmp_path):
    import torch
    from rsl_rl.runners import OnPolicyRunner

    torch.manual_seed(0)
    network = {"class_name": "MLPModel", "hidden_dims": [32, 32]}
    settings = {
        "num_steps_per_env": 16,
        "save_interval": 100,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO", "gamma": 0.8},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(network),
    }
    runner = OnPolicyRunner(keel.rsl_rl.make_vec_env(Home, 64, seed=0), settings, str(tmp_path))
    runner.learn(20, init_at_random_ep_len=True)
    assert len(set(runner.env.world.steps)) > 10
    actor = runner.get_inference_policy()
    result = keel.evaluate(Home, lambda seen: actor({"policy": torch.from_numpy(seen)}).detach().numpy())
    assert result["success_rate"] > 0.9
    with pytest.raises(ValueError, match="continuous actions"):
        keel.rsl_rl.make_vec_env("keel/Forage-v0")


def test_a_curve_does_not_jump_when_worlds_time_out_together():
    """Whatever the policy does, 30% of episodes last to the limit and succeed, and the rest fail early."""

    def terminated(self, world):
        return world.steps >= world.get("gate", Transform2D)["y"]

    def reset(self, world, rng):
        world.set("gate", Transform2D, y=np.where(rng.random() < 0.3, 99, rng.uniform(1, 9)))

    task = variant(max_steps=40, reset=reset, terminated=terminated, success=lambda self, world: world.steps == 40)
    success = log(keel.train(task, steps=80_000, num_envs=512, hyper={"n_epochs": 1}, progress=False))["success"]
    assert len(success) > 20
    assert np.abs(np.diff(success)).max() < 0.2
    assert success.mean() == pytest.approx(0.3, abs=0.06)
    assert keel.evaluate(task, "random", 600)["success_rate"] == pytest.approx(0.3, abs=0.05)


def test_diverged_episodes_are_counted_and_too_many_stop_training():
    def unstable(worlds):
        def act(self, world, action):
            world.physics.apply_force("puck", 0.0, 1e12 * ((world.indices < worlds) & (world.steps == 4)))

        return variant(act=act, max_steps=8)

    with pytest.warns(RuntimeWarning, match="blew up") as caught:
        assert log(keel.train(unstable(1), **QUICK))["diverged"].sum() == 32 // 4
    assert sum("blew up" in str(each.message) for each in caught) == 1
    with pytest.raises(keel.BlowUpError, match="training stops.*puck.*blew up"), pytest.warns(RuntimeWarning):
        keel.train(unstable(20), **QUICK)


def test_several_seeds_and_the_same_flags_again(tmp_path, capsys):
    options = ["--envs", "32", "--hyper", "policy_kwargs.net_arch=[8]", "--hyper", "gamma=0.5", "--set", "thrust=2"]
    options += ["--out", "all", "--steps", "1024"]
    assert main(["train", "--seed", "3", "4", "test_training:Home", *options]) == 0
    assert main(["train", "test_training:Home", *options, "--resume", "--seed", "3", "4", "5"]) == 0
    policies = [keel.load_policy(f"all/seed-{seed}") for seed in (3, 4, 5)]
    assert len({policy(np.ones(5)).tobytes() for policy in policies}) == 3
    assert (policies[0].model.gamma, policies[0].model.policy.net_arch) == (0.5, [8])
    for other, message in ((["--hyper", "gamma=0.6"], "gamma=0.5, not 0.6"), (["--envs", "8"], "num_envs=32, not 8")):
        assert main(["train", "test_training:Home", *options, "--resume", "--seed", "3", "4", *other]) == 1
        assert message in capsys.readouterr().err


def test_a_notebooks_task_is_kept_with_its_run_and_changes_are_told(python, tmp_path):
    cell = """
        import dataclasses, sys, warnings, keel_gym as keel, toys
        from keel_gym.cli import main

        @keel.component
        class Prize:
            worth: float = 2.0

        @dataclasses.dataclass(frozen=True)
        class Mine(toys.Puck):
            bonus: float = BONUS
            max_steps = 4
            def setup(self, world):
                world.add_component("puck", Prize())
            def reward(self, world):
                return {"prize": world.get("puck", Prize)["worth"] SIGN self.bonus}
    """
    first, edited = (textwrap.dedent(cell).replace("BONUS", a).replace("SIGN", b) for a, b in ("1+", "3-"))
    done = python(
        first
        + 'keel.train(Mine, steps=1024, num_envs=32, out="run", progress=False)\nmain(["eval", "run"])\n'
        + 'print("EDITED", file=sys.stderr)\n'
        + edited
        + 'main(["eval", "run"])'
    )
    before, after = done.stderr.split("EDITED")
    assert "changed" not in before
    assert "has changed since run was trained: bonus was 1 and is 3; its source" in after
    elsewhere = python("from keel_gym.cli import main; main(['eval', 'run', '--json'])")
    assert (json.loads(elsewhere.stdout)["mean_return"], "changed" in elsewhere.stderr) == (12, False)


SMALL = {"learning_starts": 512, "gradient_steps": 1, "batch_size": 32}
KEYED = {"place": View("puck", Transform2D, "x", "y"), "speed": View("puck", RigidBody2D, "vel_x")}
WIDE = {"actions": spaces.Box(-3, 5, (2,)), "act": lambda self, world, action: None}


@pytest.mark.parametrize(
    "learner, algorithm, members, hyper",
    [
        ("sb3", "PPO", {"observations": KEYED | {"picture": keel.Image()}, "image_size": (36, 40)}, {"n_epochs": 1}),
        ("sb3", "PPO", {"actions": spaces.MultiBinary(2), "act": steer}, {}),
        ("sb3", "SAC", WIDE, SMALL),
        ("sb3", "DQN", {"actions": keel.Discrete(keel.Force("puck"))}, SMALL),
        ("sbx", "PPO", {}, {"policy_kwargs.activation_fn": "elu"}),
        ("sbx", "PPO", {"actions": spaces.MultiDiscrete([2, 3]), "act": steer}, {}),
        ("sbx", "SAC", WIDE | {"observations": KEYED}, SMALL),
    ],
)
def test_an_exported_policy_acts_as_the_run_does(learner, algorithm, members, hyper):
    task = variant(**members, reset=Home.reset, recipe=keel.Recipe(algorithm, learner=learner))
    run = keel.train(task, hyper=hyper, **QUICK)
    assert main(["export", str(run), "--out", "policy.onnx"]) == 0
    session, envs = onnxruntime.InferenceSession("policy.onnx"), gymnasium.make_vec(task, 50)
    seen, _ = envs.reset(seed=0)
    (actions,) = session.run(["action"], seen if type(seen) is dict else {"observation": seen})
    assert actions == pytest.approx(keel.load_policy(run)(seen), abs=1e-4)
    assert len(np.unique(actions, axis=0)) > 1
    assert json.loads(session.get_modelmeta().custom_metadata_map["keel_gym"])["action_names"] == envs.action_names


def test_a_dict_of_actions_trains_and_its_policy_gives_dicts():
    task = variant(actions=MIXED, act=drive)
    policy = keel.load_policy(keel.train(task, **QUICK))
    assert MIXED.contains(policy(gymnasium.make(task).reset()[0]))

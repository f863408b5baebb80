"""Declared actions, observations, goals and randomisation."""

import math

import gymnasium
import numpy as np
import pytest
from lab import ENGINES_3D
from pytest import approx
from toys import Puck, entity, started, variant

import keel_gym as keel
from keel_gym import Randomize, RigidBody2D, Transform2D, View, checks

MOMENT = 0.5**2 / 2


@pytest.mark.parametrize(
    "action, value, expected",
    [
        (keel.Force("puck", "y", 6), [5.0], [0, 0.3, 0]),
        (keel.Force("puck", "x", 6, one_way=True), [-1.0], [0, 0, 0]),
        (keel.Torque("puck", limit=2), [0.5], [0, 0, 0.05 / MOMENT]),
        (keel.Impulse("puck", limit=2), [1.0, -0.5], [2, -1, 0]),
        (keel.Velocity("puck", "x", "thrust"), [-0.5], [-3, 0, 0]),
        (keel.AngularVelocity("puck", limit=2), [1.0], [0, 0, 2]),
        (keel.Discrete(keel.Velocity("puck"), choices=[(0, 0), (1, -1)]), 1, [1, -1, 0]),
    ],
)
def test_actions_over_three_ticks(action, value, expected):
    envs = started(actions=action, frame_skip=3)
    assert envs.step(np.array([value] * 2))[0][1, 2:] == approx(expected, abs=1e-6)


def test_a_thruster_off_centre_turns_its_body():
    envs = started(actions=keel.Force("puck", "x", 6, local=True, at=(0.0, 0.5)))
    assert envs.step(np.ones((2, 1)))[0][0, 2:] == approx([0.1, 0, -0.05 / MOMENT])


def test_a_touch_in_any_tick_counts_for_the_step():
    def reset(self, world, rng):
        world.set("puck", RigidBody2D, vel_x=20.0)

    def reward(self, world):
        heard = np.bincount([event.world for event in world.read_events(keel.CollisionEvent2D)], minlength=2)
        return {
            "events": heard,
            "touched": 10 * world.touched("puck", "post"),
            "touching": 100 * world.touching("puck"),
        }

    assert started(frame_skip=30, reset=reset, reward=reward).step(np.zeros((2, 2)))[1].tolist() == [11, 11]


def test_observations_and_their_names():
    def setup(self, world):
        world.add_pool("coins", 2, Transform2D(7, 7))

    def reset(self, world, rng):
        world.set("puck", Transform2D, x=1.0, rotation=math.pi / 2)
        world.spawn_from("coins", Transform2D(1, 5))

    terms = {
        "post": (View("post", Transform2D, "x", "y", relative_to="puck", local=True), keel.Orientation("post", "puck")),
        "coins": View(keel.Query(keel.Pooled), Transform2D, "y", scale=2),
        "rays": (keel.Lidar("puck", 4, range=10), keel.Contact("puck", "post")),
    }
    envs = started(setup=setup, reset=reset, observations=terms, observe=lambda self, world: world.steps + 4)
    seen, _ = envs.reset()
    assert seen["post"][0] == approx([0, -2, 0, -1], abs=1e-6)
    assert seen["coins"][0].tolist() == [10, 1, 0, 0]
    assert seen["rays"][0] == approx([1, 0.95, 1, 0.15, 0])
    assert seen["observe"].tolist() == [[4], [4]]
    assert envs.observation_names["coins"] == ["coins/0.y", "coins/0.alive", "coins/1.y", "coins/1.alive"]
    assert envs.action_names == ["puck.force_x", "puck.force_y"]


def test_noise_and_delay():
    envs = started(4000, {"observation_noise": 0.1, "action_delay": 2}, actions=keel.Velocity("puck", "x"))
    speeds = [envs.step(np.full((4000, 1), value))[0][:, 2] for value in (0.5, 1.0, 0.0, 0.0)]
    assert np.mean(speeds, axis=1) == approx([0, 0, 0.5, 1], abs=0.01)
    assert np.std(speeds, axis=1) == approx([0.1] * 4, rel=0.05)
    assert abs(np.corrcoef(speeds)[0, 1]) < 0.05
    for check in (checks.batch_is_its_singles, checks.snapshot_has_one_future):
        check("keel/Lander-v0", observation_noise=0.1, action_delay=2)


def test_random_streams_are_even_and_unrelated():
    rng = started(
        20_000, {"workers": 1}, scene={"version": 1, "entities": [entity("puck")]}, reward=keel.Task.reward
    ).world.rng
    uniform, normal = rng.uniform(2, 4, size=2), rng.normal(1, 2)
    assert np.histogram(uniform, 10, (2, 4))[0] == approx([4000] * 10, rel=0.06)
    assert [normal.mean(), normal.std()] == approx([1, 2], abs=0.05)
    assert np.abs(np.corrcoef([*uniform[1:].T, uniform[:-1, 0], normal[1:]]) - np.eye(4)).max() < 0.03
    assert set(rng.integers(-1, 2).tolist()) == {-1, 0, 1}


@pytest.mark.parametrize("engine", ENGINES_3D)
def test_after_1000_resets_mass_is_in_range_with_matching_inertia(engine):
    env = gymnasium.make("keel/BallBalance-v0", engine=engine)
    core, masses = env.unwrapped, []
    env.reset(seed=0)
    for _ in range(1000):
        env.step(np.zeros(2))
        env.reset()
        assert not core.world.touched("ball").any()
        masses.append(core.world.get("ball", keel.RigidBody3D)["mass"][0])
    assert [min(masses), max(masses)] == approx([0.1, 0.4], abs=0.003)
    mass, radius = 0.2 * core.parameters["ball.mass"][0], 0.06 * core.parameters["ball.size"][0]
    core.physics.set_position("ball", 0, 5, 0)
    core.physics.apply_torque("ball", 1e-3, 0, 0)
    env.step(np.zeros(2))
    assert core.world.get("ball", keel.RigidBody3D)["ang_vel_x"] == approx(1e-3 / 60 / (0.4 * mass * radius**2))
    env.close()


def test_pinning_and_a_given_moment():
    def setup(self, world):
        world.set("puck", RigidBody2D, moment=3.0)

    ranges = (Randomize("puck.mass", 1, 2), Randomize("puck.size", 1, 2), Randomize("gravity", 0, 1))
    envs = started(setup=setup, randomize=ranges, gravity=(0, -10))
    drawn = envs.parameters
    envs.pin({"puck.mass": [2, 4], "gravity": 0.5})
    envs.reset(seed=0)
    assert envs.parameters["puck.size"].tolist() == drawn["puck.size"].tolist()
    assert envs.physics.inertia("puck") == approx(3 * np.array([2, 4]) * drawn["puck.size"] ** 2)
    assert envs.step(np.zeros((2, 2)))[0][:, 3] == approx([-5 / 60] * 2)
    with pytest.raises(ValueError, match='did you mean "puck.mass"'):
        envs.pin({"puck.mas": 1})


def test_compute_reward_agrees_with_step():
    envs = gymnasium.make_vec("keel/PushBox-v0", 64, engine="simd", tolerance=0.17, observation_noise=0.1)
    envs.reset(seed=0)
    for _ in range(20):
        seen, reward, *_ = envs.step(envs.action_space.sample())
        assert envs.compute_reward(seen["achieved_goal"], seen["desired_goal"], None).tolist() == reward.tolist()
    assert set(reward) == {0, -1}
    assert not hasattr(started(), "compute_reward")


@pytest.mark.parametrize(
    "members, match",
    [
        ({"actions": keel.Force("pcuk")}, 'did you mean "puck"'),
        ({"actions": keel.Force("gate")}, "can never move a KINEMATIC body"),
        ({"actions": keel.Force("puck", "xz")}, 'axes must be some of "xy"'),
        ({"actions": keel.Force("puck", limit="thurst")}, 'did you mean "thrust"'),
        ({"observations": ()}, "observes nothing"),
        ({"observations": View("puck", keel.Transform3D)}, "has no Transform3D"),
        ({"reward": lambda self, world: world.touched("gate", "post")}, "can never touch"),
        (
            {"reward": lambda self, world: {"all": world.steps.sum()}},
            r'Variant\.reward gave int64 of shape \(\) for "all"',
        ),
        (
            {"terminated": lambda self, world: np.zeros((2, 1), bool)},
            r"Variant\.terminated gave bool of shape \(2, 1\)",
        ),
        ({"observe": lambda self, world: np.zeros((3, 5))}, r"Variant\.observe must return numbers of shape"),
        ({"randomize": Randomize("puck.restitution", 1, 9)}, "would pass 1"),
        ({"thrust": 2.0}, "overrides a field"),
        ({"scene": "pnog"}, 'did you mean "pong.json"'),
    ],
)
def test_a_mistaken_task_fails_in_make(members, match):
    with pytest.raises(ValueError, match=match):
        gymnasium.make_vec(variant(**members), 2)


def test_the_suite_catches_state_outside_components():
    calls = []

    def reward(self, world):
        calls.append(None)
        return {"leak": np.full(world.shape, float(len(calls)))}

    with pytest.raises(checks.CheckFailed, match="reward differs .* Keep episode state in components"):
        checks.batch_is_its_singles(variant(reward=reward))
    with pytest.raises(checks.CheckFailed, match="same observation"):
        checks.episodes_vary(variant(scene=Puck.scene))

"""`MultiDiscrete`, `MultiBinary` and `Dict` actions."""

import numpy as np
import pytest
from gymnasium import spaces
from toys import started, variant

import keel_gym as keel
from keel_gym.adapters.flat_actions import FlatActions

SLIDE, SPIN = keel.Velocity("puck", "x", 2), keel.AngularVelocity("puck", limit=3)
MIXED = spaces.Dict(gear=spaces.Discrete(3, start=1), lamps=spaces.MultiBinary(2), speed=spaces.Box(0, 8, (1,)))


def reset(self, world, rng):
    world.set("puck", keel.Transform2D, y=rng.random())


def drive(self, world, action):
    world.physics.set_velocity("puck", action["gear"] * action["speed"][:, 0], action["lamps"].sum(axis=1))


def steer(self, world, action):
    assert action.dtype == np.int64
    world.physics.set_velocity("puck", *action.T)


CASES = [
    ({"actions": (keel.Discrete(SLIDE), keel.Discrete(SPIN, choices=[0, 0.5]))}, [1, 1], [-2, 0, 1.5]),
    ({"actions": {"slide": SLIDE, "spin": keel.Discrete(SPIN)}}, {"slide": [0.5], "spin": 2}, [1, 0, 3]),
    ({"actions": spaces.MultiDiscrete([3, 4], start=[-1, 0]), "act": steer}, [-1, 3], [-1, 3, 0]),
    ({"actions": spaces.MultiBinary(2), "act": steer}, [False, True], [0, 1, 0]),
    ({"actions": MIXED, "act": drive}, {"gear": 3, "lamps": [1, 1], "speed": [9.0]}, [24, 2, 0]),
]


@pytest.mark.parametrize("members, action, velocity", CASES)
def test_each_kind_moves_the_puck_and_passes_the_suite(members, action, velocity):
    batch = {key: [each] * 2 for key, each in action.items()} if type(action) is dict else [action] * 2
    assert started(**members).step(batch)[0][1, 2:] == pytest.approx(velocity)
    keel.check(variant(**members, reset=reset), engine="pymunk", action_delay=1)


def test_a_bad_choice_or_key_is_named():
    with pytest.raises(ValueError, match="world 1 is 2 in column 0; .* from 0 to 1"):
        started(actions=spaces.MultiBinary(2), act=steer).step([[0, 1], [2, 0]])
    envs = started(actions=MIXED, act=drive)
    with pytest.raises(ValueError, match='"lamps" is missing, "lamp" is unknown'):
        envs.step({"gear": [1, 1], "lamp": [[0, 0]] * 2, "speed": [[0]] * 2})
    with pytest.raises(ValueError, match=r'action\["gear"\] for world 0 is 0'):
        envs.step({"gear": [0, 1], "lamps": [[0, 0]] * 2, "speed": [[0]] * 2})
    assert envs.world.steps.tolist() == [0, 0]


def test_a_learner_sees_a_dict_as_one_array():
    flat = FlatActions(MIXED)
    assert (flat.space.low.tolist(), flat.space.high.tolist()) == ([-1, -1, -1, 0], [1, 1, 1, 8])
    parts = flat(np.array([[-1, -0.1, 0.1, 5], [0.3, 1, 1, 0], [1, -1, -1, 8]]))
    assert {key: each.tolist() for key, each in parts.items()} == {
        "gear": [1, 2, 3],
        "lamps": [[0, 1], [1, 1], [0, 0]],
        "speed": [[5], [0], [8]],
    }
    discrete = FlatActions(spaces.Dict(gear=MIXED["gear"], lamps=MIXED["lamps"]))
    assert discrete.space == spaces.MultiDiscrete([3, 2, 2])
    assert discrete([2, 0, 1])["gear"] == 3

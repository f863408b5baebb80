"""The built-in tasks, one to a file. They use only the public API."""

import gymnasium

from keel_gym import register
from keel_gym.envs.arm_reach import ArmReach
from keel_gym.envs.ball_balance import BallBalance
from keel_gym.envs.classic import REWARD_THRESHOLDS
from keel_gym.envs.falling_sphere import FallingSphere
from keel_gym.envs.forage import Forage
from keel_gym.envs.hopper import Hopper
from keel_gym.envs.lander import Lander
from keel_gym.envs.pong import Pong
from keel_gym.envs.pong_duel import PongDuel
from keel_gym.envs.push_box import PushBox
from keel_gym.envs.push_t import PushT
from keel_gym.envs.robots.g1_walk import G1Walk
from keel_gym.envs.robots.go1_rough import Go1Rough
from keel_gym.envs.robots.go1_walk import Go1Walk
from keel_gym.envs.robots.panda_pick import PandaPick
from keel_gym.envs.soccer import Soccer

for _task in (FallingSphere, Pong, BallBalance, PushBox, ArmReach, Hopper, Lander, Forage, PushT, PongDuel, Soccer):
    register(f"keel/{_task.__name__}-v0", _task)
for _robot in (Go1Walk, Go1Rough, G1Walk, PandaPick):
    register(f"keel/{_robot.__name__}-v0", _robot)
for _classic, _threshold in REWARD_THRESHOLDS.items():
    register(f"keel-classic/{_classic.__name__}-v5", _classic)
    gymnasium.spec(f"keel-classic/{_classic.__name__}-v5").reward_threshold = _threshold

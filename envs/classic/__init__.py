"""Gymnasium's five MuJoCo locomotion tasks, with its spaces, keywords, rewards, endings and `info` keys."""

from keel_gym.envs.classic.ant import Ant
from keel_gym.envs.classic.half_cheetah import HalfCheetah
from keel_gym.envs.classic.hopper import Hopper
from keel_gym.envs.classic.humanoid import Humanoid
from keel_gym.envs.classic.walker2d import Walker2d

REWARD_THRESHOLDS = {Hopper: 3800.0, Walker2d: None, HalfCheetah: 4800.0, Ant: 6000.0, Humanoid: None}

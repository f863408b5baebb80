"""A robot in MuJoCo's terms: joint coordinates, controls, bodies and sensors, over the selected worlds."""

from keel_gym.physics.robot.view import Keyframe, Robot, Robots, SitePose

__all__ = ["Keyframe", "Robot", "Robots", "SitePose"]

from __future__ import annotations

from dataclasses import dataclass

from keel_gym.envs.classic.runner import Runner


@dataclass(frozen=True)
class HalfCheetah(Runner):
    """Run forward in a plane on two legs. No fall ends an episode."""

    xml_file: str = "half_cheetah.xml"

    terms = ("forward", "ctrl")
    normal_velocity_noise = True
    view = {"lookat": (0.0, 0.0, 0.5)}

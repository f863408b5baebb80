"""A small task for tests to vary."""

from dataclasses import dataclass

import gymnasium

import keel_gym as keel
from keel_gym import RigidBody2D, Transform2D, View


def entity(name, x=0.0, body_type="dynamic", **collider):
    components = {
        "Transform2D": {"x": x},
        "RigidBody2D": {"body_type": body_type},
        "Collider2D": {"radius": 0.5, **collider},
    }
    return {"name": name, "components": components}


@dataclass(frozen=True)
class Puck(keel.Task):
    thrust: float = 6.0

    scene = {
        "version": 1,
        "entities": [entity("puck"), entity("post", 3.0, "static"), entity("gate", -9.0, "kinematic")],
    }
    gravity = (0.0, 0.0)
    actions = keel.Force("puck", limit="thrust")
    observations = (View("puck", Transform2D, "x", "y"), View("puck", RigidBody2D, "vel_x", "vel_y", "ang_vel"))

    def reward(self, world):
        return {"hit": world.touched("puck", "post")}


def variant(**members):
    keel.register("test/Variant-v0", type("Variant", (Puck,), {"__module__": __name__, **members}))
    return "test/Variant-v0"


def started(num_envs=2, make=(), **members):
    envs = gymnasium.make_vec(variant(**members), num_envs, **dict(make))
    envs.reset(seed=0)
    return envs

"""keel_gym's cases. An env step is always whole: random actions, observations, rewards and resets."""

import math
import time
import timeit
from dataclasses import dataclass

import gymnasium
import numpy as np
import psutil
from timing import best_rate, serve

import keel_gym as keel
from keel_gym.profiling import random_actions


@dataclass(frozen=True)
class Stack(keel.Task):
    """Three stacked boxes, the top one pushed about."""

    actions = keel.Force("box2", axes="xz", limit=3.0)
    observations = keel.View([f"box{level}" for level in range(3)], keel.Transform3D, "x", "y", "z")

    def setup(self, world):
        world.spawn(keel.Transform3D(y=-0.5), keel.RigidBody3D(body_type=1), keel.Collider3D(1, 20, 0.5, 20))
        for level in range(3):
            box = keel.Collider3D(1, 0.25, 0.25, 0.25, friction=0.7)
            world.spawn(keel.Transform3D(y=0.25 + 0.5 * level), keel.RigidBody3D(), box, name=f"box{level}")

    def reward(self, world):
        return world.distance("box2", "box0", "y")


@dataclass(frozen=True)
class Crowd(Stack):
    """A pit of 200 mixed bodies."""

    count: int = 200

    def setup(self, world):
        super().setup(world)
        side = math.ceil(math.sqrt(self.count / 2))
        for index in range(self.count - 3):
            level, (row, column) = index % 2, divmod(index // 2, side)
            place = keel.Transform3D(1 + 0.7 * row + 0.05 * level, 0.4 + 0.7 * level, 0.7 * column)
            world.spawn(place, keel.RigidBody3D(), keel.Collider3D(index % 3, 0.2, 0.2, 0.2, 0.25))


@dataclass(frozen=True)
class Blink(keel.core.registry.tasks["keel/BallBalance-v0"]):
    """Five-step episodes, each with new sizes and masses."""

    max_steps = 5


for _task in (Stack, Crowd, Blink):
    keel.register(f"keel/{_task.__name__}-v0", _task)


def stepper(name, engine, count, /, **make):
    """A call that takes one whole step, through `gymnasium.make` if `count` is 0."""
    env_id = f"keel/{name}-v0"
    env = (
        gymnasium.make_vec(env_id, count, engine=engine, **make)
        if count
        else gymnasium.make(env_id, engine=engine, **make)
    )
    env.reset(seed=0)
    draw = random_actions(env.single_action_space if count else env.action_space, count or 1)
    step = (lambda: env.step(draw())) if count else lambda: True in env.step(draw()[0])[2:4] and env.reset()
    step()
    return step


def steps(name, engine, count, obs_type="state"):
    step = stepper(name, engine, count, obs_type=obs_type)
    best_rate(step, seconds=0.5, rounds=1)  # until the episodes no longer end together
    return best_rate(step, count or 1)


def more_worlds(name, engine):
    """How many times as long a step of 4,000 worlds takes as one of 400."""
    return 10 * steps(name, engine, 400) / steps(name, engine, 4000)


def more_bodies(engine):
    """The same for one Crowd of 1,000 bodies and of 100, in steps 60 to 90."""
    seconds = []
    for count in (100, 1000):
        step = stepper("Crowd", engine, 1, count=count)
        for _ in range(59):
            step()
        seconds.append(timeit.timeit(step, number=30))
    return seconds[1] / seconds[0]


def gigabytes(name, engine, count):
    step, me = stepper(name, engine, count), psutil.Process()
    for _ in range(200):
        step()
    return sum(each.memory_info().rss for each in (me, *me.children())) / 1e9


def lidar(engine):
    """Rays a second over those of a Python loop on the engine's own call, in the same scene."""
    if engine == "pymunk":
        import pymunk

        envs, space = gymnasium.make_vec("keel/Forage-v0", 256), pymunk.Space()
        origin, rays = "forager", 5 * np.exp(2j * np.pi * np.arange(32) / 32).view(float).reshape(-1, 2)
        envs.reset(seed=0)
        sees = ["food", "thorns", "north", "south", "east", "west", "rock", "boulder"]
        for pose, shape in zip(*(envs.world[0].get(sees, each) for each in (keel.Transform2D, keel.Collider2D))):
            body = pymunk.Body(body_type=pymunk.Body.STATIC)
            body.position, size = (pose["x"], pose["y"]), (shape["width"], shape["height"])
            space.add(
                body,
                pymunk.Poly.create_box(body, size) if shape["shape_type"] else pymunk.Circle(body, shape["radius"]),
            )
        ends, anything = rays.tolist(), pymunk.ShapeFilter()
        theirs = best_rate(lambda: [space.segment_query_first((0, 0), end, 0, anything) for end in ends], 32)
    else:
        import pybullet

        lone, sees, origin = gymnasium.make("keel/Crowd-v0", count=12), None, "box0"
        lone.reset()
        lone.step(np.zeros(2))
        envs = gymnasium.make_vec("keel/Crowd-v0", 256, engine="simd", count=12)
        envs.reset(seed=0)
        rays = np.array([(5 * math.cos(k * math.pi / 16), 0, 5 * math.sin(k * math.pi / 16)) for k in range(32)])
        ends, client = (rays + [0, 0.25, 0]).tolist(), lone.unwrapped.physics.client_id
        theirs = best_rate(lambda: [pybullet.rayTest((0, 0.25, 0), end, physicsClientId=client) for end in ends], 32)
    return best_rate(lambda: envs.physics.lidar(origin, rays, sees), 32 * 256) / theirs


def camera():
    """84 by 84 pictures of FallingSphere a second, over pybullet's `getCameraImage` from the same place."""
    import pybullet

    env, envs = gymnasium.make("keel/FallingSphere-v0"), gymnasium.make_vec("keel/FallingSphere-v0", 64, engine="simd")
    env.reset(seed=0)
    env.step(np.zeros(2))
    envs.reset(seed=0)
    lens, renderer = envs.task.camera, envs.batch.renderer()
    view = pybullet.computeViewMatrix(lens.eye, lens.target, (0, 1, 0))
    projection = pybullet.computeProjectionMatrixFOV(math.degrees(lens.fov), 1, 0.1, 100)
    theirs = best_rate(
        lambda: pybullet.getCameraImage(84, 84, view, projection, physicsClientId=env.unwrapped.physics.client_id)
    )
    return best_rate(lambda: renderer.draw(envs.world.indices, 84, 84), 64) / theirs


def ppo(kind):
    """PPO's steps a second by the recipe: on simd, or on an env that returns stored arrays."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecMonitor

    from keel_gym.sb3 import KeelVecEnv
    from keel_gym.training.learner import WIDE_DEFAULTS

    torch.set_num_threads(1)
    envs = KeelVecEnv("keel/FallingSphere-v0", 256, engine="simd")
    if kind == "free":
        seen, zeros = envs.reset(), np.zeros(256, np.float32)
        envs.step_wait = lambda: (seen, zeros.copy(), zeros > 0, [{} for _ in range(256)])
    model, rates = PPO("MlpPolicy", VecMonitor(envs), **WIDE_DEFAULTS["PPO"]), []
    for _ in range(4):
        started = time.perf_counter()
        model.learn(8 * 8192, reset_num_timesteps=False)
        rates.append(8 * 8192 / (time.perf_counter() - started))
    return max(rates)


if __name__ == "__main__":
    serve(globals())

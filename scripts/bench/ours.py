"""keel_gym's side. An env step is always whole: random actions, observations, rewards and resets."""

import contextlib
import itertools
import math
import time

import gymnasium
import numpy as np
import psutil
import tasks
from timing import Timed

import keel_gym as keel
from keel_gym.core.registry import find_task
from keel_gym.profiling import Stopwatch, profile, random_actions


def id_of(name):
    return name if name[-3:-1] == "-v" else f"{'bench' if name in tasks.PLAYGROUND else 'keel'}/{name}-v0"


def stepping(env, count):
    """Random steps of a batch, or of a single env if `count` is 0."""
    env.reset(seed=0)
    draw = random_actions(env.single_action_space if count else env.action_space, count or 1)
    step = (lambda: env.step(draw())) if count else lambda: True in env.step(draw()[0])[2:4] and env.reset()
    return Timed(step, count or 1, close=env.close)


def make(name, engine, count, keywords=None):
    env_id, keywords = id_of(name), {"engine": engine, **(keywords or {})}
    if not count:
        return gymnasium.make(env_id, **keywords)
    maker = keel.pettingzoo.parallel_vec_env if find_task(env_id).agents else gymnasium.make_vec
    return maker(env_id, count, **keywords)


def steps(name, engine, count, keywords=None):
    return stepping(make(name, engine, count, keywords), count).settled(150 if count else 1000)


def crowd(engine, bodies):
    """Steps a second of one pit, from its 60th step to its 90th and over again."""
    env = make("Crowd", engine, 1, {"count": bodies})
    timed = stepping(env, 1).settled(59, math.inf)
    landed = env.get_state()
    return Timed(lambda: [timed.call() for _ in range(30)], 30, lambda: env.set_state(landed), env.close)


def outside_engine(name, count):
    return 1 - profile(id_of(name), count, 1.0, engine="simd")["shares"]["engine"]


def overhead(batch, call, seconds):
    """What `call` adds to the batch's own time. Timing both in the same calls leaves out the machine's moods."""
    watch, started = Stopwatch(), time.perf_counter()
    watch.wrap("core", batch, "step", "reset")
    while (elapsed := time.perf_counter() - started) < seconds:
        call()
    del batch.step, batch.reset
    return elapsed / watch.seconds["core"] - 1


def sb3_overhead(name, count):
    with contextlib.closing(keel.sb3.make_vec_env(id_of(name), count, engine="simd")) as envs:
        draw = random_actions(envs.action_space, count)
        actions = itertools.cycle([draw() for _ in range(50)])
        envs.reset()
        return overhead(envs.unwrapped.batch, Timed(lambda: envs.step(next(actions))).settled(300).call, 0.4)


def resident_bytes():
    me = psutil.Process()
    return sum(each.memory_info().rss for each in (me, *me.children()))


def gigabytes(name, engine, count):
    """All the memory of the process and its workers."""
    with contextlib.closing(steps(name, engine, count)):
        return resident_bytes() / 1e9


def kilobytes_a_world(name, count=20_000):
    """What a world adds to the resident memory, once a small batch has loaded the code."""
    with contextlib.closing(steps(name, "simd", 32)):
        before = resident_bytes()
        with contextlib.closing(steps(name, "simd", count)):
            return (resident_bytes() - before) / count / 1e3


def build_seconds(name, count):
    """From `make_vec` to the end of the first step, in a process that has loaded no compiled code yet."""
    started = time.perf_counter()
    stepping(make(name, "simd", count), count).call()
    return time.perf_counter() - started


FAN = 5 * np.exp(2j * np.pi * np.arange(32) / 32).view(float).reshape(-1, 2)
LEVEL_FAN = np.insert(FAN, 1, 0.0, axis=1)
FORAGE = ["food", "thorns", "north", "south", "east", "west", "rock", "boulder"]


def lidar(dimensions):
    envs = make("Forage", "pymunk", 256) if dimensions == 2 else make("Crowd", "simd", 256, {"count": 12})
    asked = ("forager", FAN, FORAGE) if dimensions == 2 else ("box0", LEVEL_FAN, None)
    envs.reset(seed=0)
    return Timed(lambda: envs.physics.lidar(*asked), 32 * 256, close=envs.close).settled(1)


def pymunk_rays():
    """A Python loop over pymunk's own call, in Forage's scene."""
    import pymunk

    envs, space = make("Forage", "pymunk", 1), pymunk.Space()
    envs.reset(seed=0)
    for pose, shape in zip(*(envs.world[0].get(FORAGE, each) for each in (keel.Transform2D, keel.Collider2D))):
        body = pymunk.Body(body_type=pymunk.Body.STATIC)
        body.position, size = (pose["x"], pose["y"]), (shape["width"], shape["height"])
        space.add(
            body, pymunk.Poly.create_box(body, size) if shape["shape_type"] else pymunk.Circle(body, shape["radius"])
        )
    ends, anything = FAN.tolist(), pymunk.ShapeFilter()
    return Timed(lambda: [space.segment_query_first((0, 0), end, 0, anything) for end in ends], 32, close=envs.close)


def _pybullet_scene(name, keywords=None):
    env = make(name, "pybullet", 0, keywords)
    stepping(env, 0).call()
    return env, {"physicsClientId": env.unwrapped.physics.client_id}


def pybullet_rays():
    import pybullet

    (env, client), ends = _pybullet_scene("Crowd", {"count": 12}), (LEVEL_FAN + [0, 0.25, 0]).tolist()
    return Timed(lambda: [pybullet.rayTest((0, 0.25, 0), end, **client) for end in ends], 32, close=env.close)


def pictures():
    envs = make("FallingSphere", "simd", 64)
    envs.reset(seed=0)
    renderer = envs.batch.renderer()
    return Timed(lambda: renderer.draw(envs.world.indices, 84, 84), 64, close=envs.close).settled(1)


def pybullet_pictures():
    import pybullet

    env, client = _pybullet_scene("FallingSphere")
    lens = env.unwrapped.task.camera
    view = pybullet.computeViewMatrix(lens.eye, lens.target, (0, 1, 0))
    projection = pybullet.computeProjectionMatrixFOV(math.degrees(lens.fov), 1, 0.1, 100)
    return Timed(lambda: pybullet.getCameraImage(84, 84, view, projection, **client), close=env.close)


def ppo(kind):
    """PPO's steps by the recipe: on simd, or on an env that returns stored arrays."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecMonitor

    from keel_gym.training.hyperparameters import WIDE_DEFAULTS

    envs = keel.sb3.KeelVecEnv("keel/FallingSphere-v0", 256, engine="simd")
    if kind == "free":
        seen, zeros = envs.reset(), np.zeros(256, np.float32)
        envs.step_wait = lambda: (seen, zeros.copy(), zeros > 0, [{} for _ in range(256)])
    model = PPO("MlpPolicy", VecMonitor(envs), **WIDE_DEFAULTS["PPO"])
    rollout = 256 * model.n_steps
    return Timed(lambda: model.learn(rollout, reset_num_timesteps=False), rollout, close=envs.close).settled(0)

"""Run each engine for a long time, and check that memory stays flat and no world diverges.

python scripts/soak.py [--steps 10000000] [--resets 100000] [--cycles 1000] [--only TASK ...] [ENGINE ...]
"""

import argparse
import gc
import threading
import warnings

import gymnasium
import numpy as np
import psutil

from keel_gym.core.registry import find_task
from keel_gym.pettingzoo import parallel_vec_env
from keel_gym.profiling import random_actions

# For each engine, the tasks that take all the steps, and then those that add joints, pools and randomised sizes.
TASKS = {
    "simd": (
        ("FallingSphere", "Go1Walk", "Humanoid", "Soccer"),
        ("BallBalance", "PushBox", "Hopper", "Lander", "PushT"),
    ),
    "pymunk": (("Lander",), ("Pong", "Forage", "PushT")),
    "pybullet": (("FallingSphere",), ("BallBalance", "PushBox", "Hopper", "ArmReach")),
}
WORLDS, GROWTH_MB = 128, 48  # one more pybullet client is open while worlds leave a worn one
me = psutil.Process()


def megabytes():
    return sum(each.memory_info().rss for each in (me, *me.children())) / 1e6


def make(name, worlds, **keywords):
    env_id = "keel-classic/Humanoid-v5" if name == "Humanoid" else f"keel/{name}-v0"
    return (parallel_vec_env if find_task(env_id).agents else gymnasium.make_vec)(env_id, worlds, **keywords)


def extreme_actions(space, seed=0):
    """A third of the worlds hold a corner of the action space, a third leap between corners, a third are random."""
    if isinstance(space, gymnasium.spaces.Dict):
        parts = {key: extreme_actions(each, seed + index) for index, (key, each) in enumerate(space.items())}
        return lambda: {key: draw() for key, draw in parts.items()}
    draw, third = random_actions(space, WORLDS, seed), WORLDS // 3
    held = draw()[:third].copy()

    def extreme():
        actions = draw()
        actions[:third] = held
        if isinstance(space, gymnasium.spaces.Box):
            actions[: 2 * third] = np.where(actions[: 2 * third] > (space.low + space.high) / 2, 1e9, -1e9)
        return actions

    return extreme


def leaves(value):
    return [leaf for each in value.values() for leaf in leaves(each)] if isinstance(value, dict) else [value]


def soak(name, engine, steps, resets, workers):
    envs = make(name, WORLDS, engine=engine, workers=workers)
    draw = extreme_actions(envs.single_action_space)
    envs.reset(seed=0)
    taken, ended, memory = 0, 0, []
    while taken < steps or ended < resets:
        observation, reward, terminated, truncated, _ = envs.step(draw())
        assert envs.unwrapped.observation_space.contains(observation), f"{name}: an observation left its space"
        assert all(np.isfinite(each).all() for each in leaves(observation) + leaves(reward)), f"{name}: not finite"
        if taken % (20 * WORLDS) == 0:
            memory.append(megabytes())
        taken, ended = taken + WORLDS, ended + np.count_nonzero(leaves(terminated)[0] | leaves(truncated)[0])
    envs.close()
    early, late = memory[len(memory) // 4], memory[-1]
    print(
        f"{name} on {engine}: {taken:,} steps, {ended:,} resets, {early:.0f} to {late:.0f} MB",
        flush=True,
    )
    assert late - early < GROWTH_MB, "memory grew"


def cycle(engine, count):
    def held():
        gc.collect()
        return len(me.children()), threading.active_count(), me.num_fds()

    for index in range(count):
        # One cycle in twenty starts workers, which take most of a second on pybullet.
        worlds = 32 if index % 20 == 0 else 1
        envs = make(TASKS[engine][0][0], worlds, engine=engine, workers=2)
        envs.reset(seed=index)
        envs.step(envs.action_space.sample())
        assert envs.physics.client_id <= 0, "an earlier client is still open"
        envs.close()
        if index == count // 10:
            before, early = held(), megabytes()
    assert held() == before, "a process, thread or descriptor was left behind"
    print(f"{count:,} make-and-close cycles on {engine}: {early:.0f} to {megabytes():.0f} MB", flush=True)
    assert megabytes() - early < GROWTH_MB, "memory grew"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("engines", nargs="*", default=list(TASKS))
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--resets", type=int, default=100_000)
    parser.add_argument("--cycles", type=int, default=1000)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--only", nargs="+", metavar="TASK", help="these tasks, and no cycles")
    arguments = parser.parse_args()
    warnings.filterwarnings("error", ".*diverged")  # a batch would only end that world's episode
    for engine in arguments.engines:
        main, others = TASKS[engine]
        for name in arguments.only or main + others:
            steps = arguments.steps // (1 if name not in others else 100 if engine == "pybullet" else 10)
            soak(name, engine, steps, arguments.resets if name == main[0] else 0, arguments.workers)
        if not arguments.only:
            cycle(engine, arguments.cycles)

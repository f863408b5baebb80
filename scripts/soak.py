"""Run each engine for a long time, and check that memory stays flat and observations stay sound.

python scripts/soak.py [--steps 10000000] [--resets 100000] [--cycles 1000] [ENGINE ...]
"""

import argparse
import gc
import threading

import gymnasium
import numpy as np
import psutil

from keel_gym.profiling import random_actions

# The first task of each takes most of the steps; the others add joints, pools and randomised sizes.
TASKS = {
    "pymunk": ("Lander", "Pong", "Forage", "PushT"),
    "pybullet": ("FallingSphere", "BallBalance", "PushBox", "Hopper", "ArmReach"),
    "simd": ("FallingSphere", "BallBalance", "PushBox", "Hopper"),
}
WORLDS, GROWTH_MB = 128, 48  # one more pybullet client is open while worlds leave a worn one
me = psutil.Process()


def megabytes():
    return sum(each.memory_info().rss for each in (me, *me.children())) / 1e6


def soak(name, engine, steps, resets, workers):
    """Half the worlds act at random; the others each hold one corner of the action space."""
    envs = gymnasium.make_vec(f"keel_gym:keel/{name}-v0", WORLDS, engine=engine, workers=workers)
    space, half = envs.single_action_space, WORLDS // 2
    draw = random_actions(space, WORLDS)
    held = draw()[:half]
    if isinstance(space, gymnasium.spaces.Box):
        held = np.where(held > (space.low + space.high) / 2, 1e9, -1e9)
    envs.reset(seed=0)
    taken, ended, memory = 0, 0, []
    while taken < steps or ended < resets:
        actions = draw()
        actions[:half] = held
        observation, reward, terminated, truncated, _ = envs.step(actions)
        assert envs.observation_space.contains(observation), f"{name}: an observation left its space"
        assert np.isfinite(reward).all(), f"{name}: a reward is not finite"
        taken, ended = taken + WORLDS, ended + np.count_nonzero(terminated | truncated)
        if taken % (20 * WORLDS) == 0:
            memory.append(megabytes())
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
        envs = gymnasium.make_vec(f"keel_gym:keel/{TASKS[engine][0]}-v0", worlds, engine=engine, workers=2)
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
    arguments = parser.parse_args()
    for engine in arguments.engines:
        first, *others = TASKS[engine]
        soak(first, engine, arguments.steps, arguments.resets, arguments.workers)
        for name in others:
            soak(name, engine, arguments.steps // (100 if engine == "pybullet" else 10), 0, arguments.workers)
        cycle(engine, arguments.cycles)

"""Every task on every engine, through every interface, at several batch sizes.

    python scripts/bench/interfaces.py [--seconds 0.1] [--sizes 1 8 256 4096] [TASK[:ENGINE] ...]

build, scene           microseconds a world: making a batch, to the end of its first step; loading the scene alone
core, env, zoo         microseconds a world: a step without an adapter; of the single env; through PettingZoo
vector, sb3, rollout   what the adapter adds to the core's time, within the same calls
sync, async            the time of Gymnasium's vector envs over our singles, over the native batch's
reset, snapshot        microseconds a world: what a reset adds to the next step; getting and setting
pixels                 microseconds for one 84 by 84 picture

Crowd has 200 bodies, and Blink five-step episodes. Sizes that would be too slow are left out.
"""

import argparse
import contextlib
import itertools
import time

import gymnasium
import ours
from timing import Timed

import keel_gym
from keel_gym.core.batch import Batch
from keel_gym.core.building import engines_for, load_world
from keel_gym.core.registry import tasks
from keel_gym.profiling import random_actions

COLUMNS = "build scene core env zoo vector sb3 rollout sync async reset snapshot pixels".split()  # noqa: SIM905
SLOWEST_STEP = 0.3  # seconds; a batch that would take longer is left out


def overhead(batch, call, seconds):
    return f"+{ours.overhead(batch, call, seconds):.0%}"


def against_native(env_id, engine, actions):
    """Gymnasium's vector envs and ours take turns at the very same episodes."""
    modes = "vector_entry_point", "sync", "async"
    envs = {mode: gymnasium.make_vec(env_id, len(actions[0]), mode, engine=engine) for mode in modes}
    best = dict.fromkeys(modes, float("inf"))
    for mode in modes * 4:
        envs[mode].reset(seed=0)
        envs[mode].step(actions[0])
        started = time.perf_counter()
        for action in actions:
            envs[mode].step(action)
        best[mode] = min(best[mode], time.perf_counter() - started)
    for each in envs.values():
        each.close()
    return {mode: f"{best[mode] / best[modes[0]]:.2f}x" for mode in modes[1:]}


def measure(env_id, engine, count, seconds):
    def cost(call):
        return 1e6 / max(Timed(call, count).rate(seconds) for _ in range(3))

    def stepping(env, step):
        with contextlib.closing(env):
            env.reset()
            step(env)
            return cost(lambda: step(env))

    team, started = bool(tasks[env_id].agents), time.perf_counter()
    batch = Batch(env_id, count, gymnasium.vector.AutoresetMode.NEXT_STEP, engine=engine)
    draw = random_actions(batch.actors.space, count)
    batch.reset(0)
    batch.step(draw())
    row = {"build": 1e6 * (time.perf_counter() - started) / count}
    row["core"] = cost(lambda: batch.step(draw()))
    row["reset"] = max(cost(lambda: (batch.reset(), batch.step(draw()))) - row["core"], 0)
    row["snapshot"] = cost(lambda: batch.set_state(batch.get_state()))
    row["pixels"] = cost(lambda: batch.renderer().draw(batch.world.indices[:64], 84, 84)) * count / min(count, 64)
    batch.close()
    if count == 1:
        row["scene"] = cost(lambda: load_world(batch.task))
        zoo = keel_gym.pettingzoo.parallel_env(env_id, engine=engine)
        by_agent = lambda drawn: {key: each[0] for key, each in (drawn if team else {"agent": drawn}).items()}  # noqa: E731
        row["zoo"] = stepping(zoo, lambda env: env.step(by_agent(draw())) if env.agents else env.reset())
    if team:
        return row
    length = int(min(max(1e6 * seconds / (row["core"] * count), 100), 2000))
    actions = [draw() for _ in range(length)]
    drawn = itertools.cycle(actions).__next__
    with contextlib.closing(gymnasium.make_vec(env_id, count, engine=engine)) as envs:
        envs.reset(seed=0)
        Timed(lambda: envs.step(drawn())).rate(3 * seconds)
        row["vector"] = overhead(envs.batch, lambda: envs.step(drawn()), 3 * seconds)
        if row["core"] * count * length < 4e6:
            roll = lambda: keel_gym.rollout(envs, lambda _: drawn(), length, progress=False)  # noqa: E731
            row["rollout"] = overhead(envs.batch, roll, 3 * seconds)
    with contextlib.closing(keel_gym.sb3.make_vec_env(env_id, count, engine=engine)) as envs:
        envs.reset()
        Timed(lambda: envs.step(drawn())).rate(3 * seconds)
        row["sb3"] = overhead(envs.unwrapped.batch, lambda: envs.step(drawn()), 3 * seconds)
    if count == 8:
        row |= against_native(env_id, engine, actions)
    if count == 1:
        single = gymnasium.make(env_id, engine=engine)
        row["env"] = stepping(single, lambda env: True in env.step(draw()[0])[2:4] and env.reset())
    return row


def as_text(cell):
    return cell if isinstance(cell, str) else f"{cell:.0f}" if cell > 99 else f"{cell:.3g}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=list(tasks))
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 8, 256, 4096])
    parser.add_argument("--seconds", type=float, default=0.1)
    arguments = parser.parse_args()
    print("| task | engine | worlds |", " | ".join(COLUMNS), "|\n" + "| --- " * (3 + len(COLUMNS)) + "|")
    for name, _, only in (job.partition(":") for job in arguments.jobs):
        for engine in [only] if only else engines_for(tasks[ours.id_of(name)]):
            each_world = 0.0
            for count in arguments.sizes:
                if each_world * count < 1e6 * SLOWEST_STEP and (
                    engine != "pybullet" or count * each_world < 4e4 or count <= 256
                ):
                    row = measure(ours.id_of(name), engine, count, arguments.seconds)
                    each_world = row["core"]
                    cells = (as_text(row.get(key, "")) for key in COLUMNS)
                    print(f"| {name} | {engine} | {count} |", " | ".join(cells), "|", flush=True)

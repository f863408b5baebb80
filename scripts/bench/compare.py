"""keel_gym against its peers, in one run on the same cores. Linux only.

    python scripts/bench/compare.py [--peers .peers] [--runs 5] [--chart docs/images/speed.png] [WORD ...]

The first run installs the peers into environments of their own. Words pick the rows whose titles contain them.
Of several runs, each row shows the one with the median ratio.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
from tqdm import tqdm

HERE = Path(__file__).parent
ENVIRONMENTS = {
    "main": ["keelpy[physics3d]==0.8.5", "envpool==1.2.5", "rapier3d==0.36.*", "mujoco==4.2.*"],
    "pusht": ["gym-pusht==0.1.*", "pymunk<7"],
    "brax": ["brax==0.14.*", "mujoco==3.5.*", "mujoco-mjx==3.5.*", "jax==0.7.*"],
}
CORES = sorted(os.sched_getaffinity(0))[:2]


@functools.cache
def interpreter(environment):
    if environment is None:
        return sys.executable
    folder = arguments.peers / environment
    if not (folder / "ready").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *ENVIRONMENTS[environment]], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def start(case, environment, cores):
    file, *words = case.split()
    command = [interpreter(environment), HERE / f"{file}.py", *words]
    pin = functools.partial(os.sched_setaffinity, 0, cores)
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=pin)


def result(process):
    out, errors = process.communicate()
    if process.returncode:
        sys.exit(f"{process.args} failed:\n{errors}")
    return json.loads(out.splitlines()[-1])


@functools.cache
def run(case, environment=None, cores=1):
    return result(start(case, environment, CORES[:cores]))


def against(ours, theirs, environment="main", cores=1):
    return run(ours, None, cores), run(theirs, environment, cores)


def best_physics(scene, cores):
    """The fastest of Rapier, Brax and MuJoCo, given a process on each core. Returns its rate and its name."""
    cases = {
        "Rapier, 256 a world": (f"peers rapier {scene} 256", "main"),
        "Rapier, 4,096 in all": (f"peers rapier {scene} {4096 // cores}", "main"),
        "Brax": (f"peers brax {scene} {4096 // cores}", "brax"),
        "MuJoCo": (f"peers mujoco {scene}", "main"),
    }
    rates = {name: sum(map(result, [start(*case, [core]) for core in CORES[:cores]])) for name, case in cases.items()}
    print(f"<!-- {scene}, {cores} core(s): {', '.join(f'{name} {rate:,.0f}' for name, rate in rates.items())} -->")
    return max(rates.values())


def pushes_within_a_pixel():
    ours, theirs = map(
        np.array, against("peers pushes keel_gym:keel/PushT-v0", "peers pushes gym_pusht:gym_pusht/PushT-v0", "pusht")
    )
    pushed = theirs[:, -1] > 1
    gaps = np.linalg.norm((ours - theirs)[pushed, :18].reshape(-1, 9, 2), axis=2).max(axis=1)
    reward_gap = np.abs(ours - theirs)[:, 18].max()
    print(f"<!-- {pushed.sum()} pushes, median gap {np.median(gaps):.2g} px, reward gap {reward_gap:.2g} -->")
    return np.mean(gaps <= 1), 1


def keel_api(words, theirs=None):
    case, _, rest = words.partition(" ")
    return against(f"keel_api {case} keel_gym {rest}", f"keel_api {case} keel {theirs or rest}")


def simd(name, cores):
    return run(f"ours steps {name} simd 4096", None, cores)


SPHERE_TICK = "keel_api tick keel 3 1"
# Title, target, and a function that gives our figure and the other side's.
ROWS = [
    (
        "One FallingSphere env / keelpy's bare tick",
        1,
        lambda: against("ours steps FallingSphere pybullet 0", SPHERE_TICK),
    ),
    (
        "256 FallingSphere, pybullet, 2 cores / keelpy's bare tick",
        6,
        lambda: against("ours steps FallingSphere pybullet 256", SPHERE_TICK, cores=2),
    ),
    ("Spawning in bulk / keelpy", 20, lambda: keel_api("spawn bulk", "single")),
    ("Spawning one by one / keelpy", 1, lambda: keel_api("spawn single")),
    *((f"`{how}` / keelpy", 1, functools.partial(keel_api, f"access {how}")) for how in ("query", "get", "set")),
    ("2D tick, 1,000 bodies / keelpy", 3, lambda: keel_api("tick 2 1000")),
    ("3D tick, 1,000 bodies / keelpy", 1.5, lambda: keel_api("tick 3 1000")),
    *(
        (
            f"{d}D bridge, bodies a second at 10,000 / at 100",
            1,
            functools.partial(against, f"keel_api bridge {d} 10000", f"keel_api bridge {d} 100", None),
        )
        for d in (2, 3)
    ),
    (
        "512 Lander, 2 cores / EnvPool's LunarLanderContinuous",
        3,
        lambda: against("ours steps Lander pymunk 512", "peers envpool LunarLanderContinuous-v3 512 2", cores=2),
    ),
    ("256 PushT / gym-pusht", 20, lambda: against("ours steps PushT pymunk 256", "peers pusht state", "pusht")),
    (
        "256 PushT, pixels / gym-pusht",
        30,
        lambda: against("ours steps PushT pymunk 256 pixels", "peers pusht pixels", "pusht"),
    ),
    ("PushT pushes that end within 1 px of gym-pusht's", 0.95, pushes_within_a_pixel),
    *(
        (f"Lidar / a Python loop over {engine}'s ray call", 20, lambda engine=engine: (run(f"ours lidar {engine}"), 1))
        for engine in ("pymunk", "pybullet")
    ),
    ("3D camera, 84 by 84 / pybullet's getCameraImage", 5, lambda: (run("ours camera"), 1)),
    *(
        (
            f"4,096 {name}, simd, {cores} core(s) / best physics-only peer",
            2,
            lambda n=name, s=scene, c=cores: (simd(n, c), best_physics(s, c)),
        )
        for name, scene in (("FallingSphere", "sphere"), ("Stack", "boxes"))
        for cores in (1, 2)
    ),
    (
        "4,096 Hopper, simd, 2 cores / EnvPool's Hopper",
        20,
        lambda: (simd("Hopper", 2), run("peers envpool Hopper-v5 4096 2", "main", 2)),
    ),
    *(
        (f"4,096 {name}, simd, 2 threads / 1", 1.6, lambda name=name: (simd(name, 2), simd(name, 1)))
        for name in ("FallingSphere", "Stack", "Hopper")
    ),
    ("PPO on simd / PPO on a free env", 0.8, lambda: against("ours ppo simd", "ours ppo free", None, 2)),
    *(
        (
            f"Memory: {limit} GB / {count:,} {name} on {engine}",
            1,
            lambda words=f"{name} {engine} {count}", limit=limit: (limit, run(f"ours gigabytes {words}", None, 2)),
        )
        for name, engine, count, limit in (
            ("FallingSphere", "pybullet", 1024, 2),
            ("Pong", "pymunk", 1024, 2),
            ("FallingSphere", "simd", 100_000, 1),
        )
    ),
]


def chart(rows, path):
    from matplotlib.figure import Figure

    titles, targets, ratios = zip(*rows[::-1])
    figure = Figure((9.5, 0.28 * len(rows) + 0.9), layout="constrained")
    axes, titles = figure.subplots(), [title.replace("`", "") for title in titles]
    colors = ["#4d94f2" if ratio >= target else "#f2733f" for ratio, target in zip(ratios, targets)]
    axes.barh(titles, ratios, color=colors)
    for title, target, ratio in zip(titles, targets, ratios):
        axes.text(1.08 * max(ratio, target), title, f"{ratio:.3g}x", fontsize=8, verticalalignment="center")
    axes.plot(targets, titles, "|", color="black", markersize=12)
    axes.set(
        xscale="log", xlim=(0.3, 300), xlabel="keel_gym's rate over the other's; the tick is our target", ymargin=0.01
    )
    axes.tick_params(axis="y", labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--peers", type=Path, default=Path(".peers"))
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--runs", type=int, default=1)
    arguments, measured = parser.parse_args(), []
    rows = [row for row in ROWS if not arguments.words or any(word in row[0] for word in arguments.words)]
    runs = []
    for _ in range(arguments.runs):
        run.cache_clear()
        runs.append([measure() for _, _, measure in tqdm(rows, leave=False, disable=None)])
    print("| comparison | ours | other | ratio | range | target |\n" + "| --- " * 6 + "|")
    for (title, target, _), pairs in zip(rows, zip(*runs)):
        ranked = sorted((ours / other, ours, other) for ours, other in pairs)
        ratio, ours, other = ranked[(len(ranked) - 1) // 2]
        figures = ["", ""] if other == 1 else [f"{each:,.0f}" if each > 99 else f"{each:.3g}" for each in (ours, other)]
        spread = f"{ranked[0][0]:.3g} to {ranked[-1][0]:.3g}"
        verdict = f"{target}" + ", **missed**" * bool(ratio < target)
        print("|", " | ".join([title, *figures, f"{ratio:.3g}", spread, verdict]), "|")
        measured += [] if title.startswith(("Memory", "PushT pushes")) else [(title, target, ratio)]
    if arguments.chart:
        chart(measured, arguments.chart)

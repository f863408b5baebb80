"""What is compared with what, and our aim for each. The cases that matter most come first."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sides import Side

# Each robot's aim, its integrators with the file's own first, and EnvPool's task on the same file.
ROBOTS = {
    "Hopper": (10, ("rk4", "euler"), "Hopper-v5"),
    "Go1": (6, ("euler",), "Go1JoystickFlatTerrain-v1"),
    "Ant": (8, ("rk4", "euler"), "Ant-v5"),
    "Humanoid": (5, ("rk4", "euler"), "Humanoid-v5"),
    "HalfCheetah": (10, ("euler",), "HalfCheetah-v5"),
    "Walker2d": (10, ("rk4", "euler"), "Walker2d-v5"),
    "Go1Rough": (4, ("euler",), "Go1JoystickRoughTerrain-v1"),
    "G1": (3, ("euler",), "G1JoystickFlatTerrain-v1"),
    "Panda": (3, ("implicitfast",), "PandaPickCube-v1"),
}
CLASSIC = "Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid"
TITLES = {"Go1Rough": "Go1 on a height field", "Panda": "Panda grasping", "rk4": "RK4", "euler": "Euler"}
ON_CORES = {1: "one core", 2: "two cores"}


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    run: Callable  # from a Bench to a dict with at least "value"
    aim: float
    unit: str = "x"
    at_most: bool = False


def race(name, title, aim, *sides, beside=None):
    return Case(name, title, lambda bench: bench.race(*sides, beside=beside), aim)


def limit(name, title, aim, unit, side, afresh=False):
    return Case(
        name, title, lambda bench: {"value": (bench.call_afresh if afresh else bench.call)(side)}, aim, unit, True
    )


def steps(name, engine, count, cores=1, label="", **keywords):
    return Side("ours.steps", (name, engine, count, keywords), cores, label=label)


def envpool(env_id, count, cores):
    return Side("peers.envpool", (env_id, count, cores), cores, "main", "EnvPool")


def mujoco(name, integrator, cores, policy=None):
    return Side("robots.mujoco_steps", (name, integrator, policy, cores), cores, label="MuJoCo")


def keelpy(function, *arguments, cores=1):
    return Side(f"keel_api.{function}", ("keel", *arguments), cores, "main", "keelpy")


def robot(name, integrator, cores, policy=None):
    aim, (own, *_), env_id = ROBOTS[name]
    title = f"{TITLES.get(name, name)}{' walking' * bool(policy)}, {TITLES.get(integrator, integrator)}"
    envs_a_thread = 32 if name in CLASSIC else 8  # EnvPool compiles the file and its meshes anew for each
    return race(
        f"robot-{name}{'-walking' * bool(policy)}-{integrator}-{cores}".lower(),
        f"1,024 {title}, {ON_CORES[cores]}",
        aim,
        Side("robots.steps", (name, integrator, policy), cores),
        mujoco(name, integrator, cores, policy),
        beside=envpool(env_id, envs_a_thread * cores, cores) if integrator == own and not policy else None,
    )


def robots(cores, policy):
    yield from (robot(name, each, cores) for name, (_, integrators, _) in ROBOTS.items() for each in integrators)
    if policy:
        yield robot("Go1", "euler", cores, policy)


def rigid_bodies():
    for name, title, scene in (("Rolling", "rolling balls", "sphere"), ("Stack", "stacks of three boxes", "boxes")):
        rapier = (Side("peers.rapier", (scene, count), 1, "main", "Rapier, at rest") for count in (256, 4096))
        yield race(name.lower(), f"4,096 {title}, one core", 2, steps(name, "simd", 4096), *rapier)
    hopper = steps("Hopper", "simd", 4096, label="one thread")
    yield race("hopper", "4,096 Hopper-v0, one core", 8, hopper, mujoco("Hopper", "euler", 1))
    outside = Side("ours.outside_engine", ("Hopper", 4096))
    yield limit("hopper-outside", "Hopper-v0's time outside the engine", 1 / 3, "%", outside)
    yield race("hopper-threads", "4,096 Hopper-v0, two threads", 1.7, steps("Hopper", "simd", 4096, 2), hopper)
    for engine, aim in (("pybullet", 1), ("simd", 2)):
        title = f"One FallingSphere env on {engine}"
        yield race(f"sphere-{engine}", title, aim, steps("FallingSphere", engine, 0), keelpy("tick", 3, 1))


def pushes_within_a_pixel(engine):
    def run(bench):
        ours = np.array(bench.call(Side("peers.pushes", ("keel_gym:keel/PushT-v0", {"engine": engine}))))
        theirs = np.array(bench.call(Side("peers.pushes", ("gym_pusht:gym_pusht/PushT-v0", {}), 1, "pusht")))
        pushed = theirs[:, -1] > 1
        gaps = np.linalg.norm((ours - theirs)[pushed, :-1].reshape(-1, 9, 2), axis=2).max(axis=1)
        return {"value": np.mean(gaps <= 1), "pushes": len(gaps), "median_gap": np.median(gaps)}

    return Case(f"pushes-{engine}", f"PushT's pushes on {engine} that end within 1 px of gym-pusht's", run, 0.95, "%")


def pusht(obs_type):
    return Side("peers.pusht", (obs_type,), 1, "pusht", "gym-pusht")


def flat_tasks():
    vmas = Side("peers.football", (4096,), 1, "vmas", "VMAS")
    yield race("soccer", "4,096 Soccer, one core", 3, steps("Soccer", "simd", 4096), vmas)
    for engine, (landers, lander_aim), (blocks, block_aim) in (
        ("simd", (4096, 12), (4096, 60)),
        ("pymunk", (512, 3), (256, 20)),
    ):
        title, peer = f"{landers:,} Lander on {engine}, two cores", envpool("LunarLanderContinuous-v3", 512, 2)
        yield race(f"lander-{engine}", title, lander_aim, steps("Lander", engine, landers, 2), peer)
        title = f"{blocks:,} PushT on {engine}, one core"
        yield race(f"pusht-{engine}", title, block_aim, steps("PushT", engine, blocks), pusht("state"))
        yield pushes_within_a_pixel(engine)


def ten_times(name, title, aim, small, large, work=1):
    """How many times as long a step of `large` takes, which counts `work` times as many units as `small`'s."""
    return Case(name, title, lambda bench: {"value": work * bench.race(small, large)["value"]}, aim, "x", True)


def sizes():
    yield limit(
        "hopper-bytes", "Memory of a Hopper-v0 world", 3, "KB", Side("ours.kilobytes_a_world", ("Hopper",)), True
    )
    yield limit("go1-memory", "Memory with 4,096 Go1", 1, "GB", Side("ours.gigabytes", ("Go1", "simd", 4096)), True)
    yield limit("go1-build", "Building 4,096 Go1", 5, "s", Side("ours.build_seconds", ("Go1", 4096)), True)
    pits = (Side("ours.crowd", ("simd", bodies)) for bodies in (100, 1000))
    yield ten_times("bodies", "Time of 1,000 bodies over 100, on simd", 15, *pits)


def single_envs():
    for name in CLASSIC:
        theirs = Side("robots.gymnasium_steps", (name,), label="Gymnasium")
        yield race(
            f"single-{name.lower()}", f"One {name}-v5 env", 1, steps(f"keel-classic/{name}-v5", "simd", 0), theirs
        )


def interfaces():
    for count in (1, 8, 256, 4096):
        side = Side("ours.sb3_overhead", ("FallingSphere", count))
        yield limit(f"sb3-{count}", f"What SB3's adapter adds to {count:,} FallingSphere", 0.25, "%", side)
    theirs = Side("ours.pybullet_pictures", label="pybullet")
    yield race("pictures-3d", "3D pictures, 84 by 84", 20, Side("ours.pictures"), theirs)
    pixels = steps("PushT", "pymunk", 256, obs_type="pixels")
    yield race("pictures-pusht", "256 PushT with pixels", 30, pixels, pusht("pixels"))
    for dimensions, engine in ((2, "pymunk"), (3, "pybullet")):
        theirs = Side(f"ours.{engine}_rays", label=f"{engine}, in a Python loop")
        yield race(
            f"lidar-{dimensions}d", f"Lidar rays in {dimensions}D", 20, Side("ours.lidar", (dimensions,)), theirs
        )


def keel_api():
    def both(name, title, aim, function, *arguments, theirs=None):
        ours = Side(f"keel_api.{function}", ("keel_gym", *arguments))
        return race(f"ecs-{name}", title, aim, ours, keelpy(function, *(theirs or arguments)))

    yield both("bulk", "Spawning in bulk", 20, "spawn", "bulk", theirs=["single"])
    yield both("spawn", "Spawning one by one", 1, "spawn", "single")
    yield from (both(how, f"`{how}`", 1, "access", how) for how in ("query", "get", "set"))
    yield both("tick-2d", "A tick of 1,000 bodies on pymunk", 3, "tick", 2, 1000)
    yield both("tick-3d", "A tick of 1,000 bodies on pybullet", 1.5, "tick", 3, 1000)


def the_rest():
    for name in ("Soccer", "Lander", "PushT"):
        batches = (steps(name, "simd", count) for count in (400, 4000))
        yield ten_times(f"worlds-{name.lower()}", f"Time of 4,000 {name} over 400, on simd", 12, *batches, 10)
    title, spheres = "256 FallingSphere on pybullet, two cores", steps("FallingSphere", "pybullet", 256, 2)
    yield race("spheres-pybullet", title, 6, spheres, keelpy("tick", 3, 1, cores=2))
    free = Side("ours.ppo", ("free",), label="PPO on an env that costs nothing")
    yield race("ppo", "PPO on 256 FallingSphere", 0.8, Side("ours.ppo", ("simd",)), free)
    for name, engine, count, aim in (
        ("FallingSphere", "simd", 100_000, 1),
        ("Pong", "pymunk", 1024, 2),
        ("FallingSphere", "pybullet", 1024, 2),
    ):
        side = Side("ours.gigabytes", (name, engine, count), 2)
        yield limit(f"memory-{engine}", f"Memory with {count:,} {name} on {engine}", aim, "GB", side, True)


def all_cases(policy=None):
    groups = robots(1, policy), rigid_bodies(), flat_tasks(), sizes(), single_envs(), robots(2, policy)
    return [case for group in (*groups, interfaces(), keel_api(), the_rest()) for case in group]

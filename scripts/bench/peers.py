"""The other libraries' side."""

import itertools

import numpy as np
from timing import Timed

BOX_HEIGHTS = (0.25, 0.75, 1.25)


def rapier(scene, count):
    """Copies of the scene side by side in one world, at rest, which is how Rapier runs fastest.

    A step is 1/60 s in four substeps, with nothing asleep.
    """
    import rapier3d

    world, side = rapier3d.PhysicsWorld(gravity=(0.0, -9.81, 0.0)), int(np.ceil(count**0.5))
    world.integration_parameters.dt, world.integration_parameters.num_solver_iterations = 1 / 60, 4
    world.add_collider(rapier3d.Collider.cuboid(3.0 * side, 0.5, 3.0 * side).translation((0, -0.5, 0)))
    for index in range(count):
        x, z = (2.0 * each for each in divmod(index, side))
        for y in [0.5] if scene == "sphere" else BOX_HEIGHTS:
            shape = rapier3d.Collider.ball(0.5) if scene == "sphere" else rapier3d.Collider.cuboid(0.25, 0.25, 0.25)
            world.add_body(rapier3d.RigidBody.dynamic(translation=(x, y, z)).can_sleep(False), colliders=[shape])
    return Timed(world.step, count).settled(30)


def envpool(env_id, count, threads):
    import envpool

    envs, rng = envpool.make_gymnasium(env_id, num_envs=count, num_threads=threads), np.random.default_rng(0)
    envs.reset()
    space = envs.action_space
    actions = itertools.cycle(rng.uniform(space.low, space.high, (200, count, *space.shape)).astype(space.dtype))
    return Timed(lambda: envs.step(next(actions)), count, close=envs.close).settled(100, 0.4)


def pusht(obs_type):
    import gymnasium

    env, rng = gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type=obs_type), np.random.default_rng(0)
    env.reset(seed=0)
    return Timed(lambda: any(env.step(rng.uniform(0, 512, 2))[2:4]) and env.reset()).settled(1)


def football(count):
    """VMAS's, two a side, with all four players acting from outside. Its worlds are never reset, which spares it."""
    import torch
    import vmas

    players = {"n_blue_agents": 2, "n_red_agents": 2, "ai_red_agents": False, "ai_blue_agents": False}
    envs = vmas.make_env("football", count, "cpu", seed=0, **players)
    envs.reset()
    return Timed(lambda: envs.step(list(torch.rand(4, count, 2) * 2 - 1)), count).settled(3)


def pushes(env_id, keywords):
    """Where the T's corners end after each of 400 short pushes. This one also runs on keel_gym."""
    import gymnasium

    env = gymnasium.make(env_id, obs_type="environment_state_agent_pos", **keywords)
    rng, ends = np.random.default_rng(0), []
    for _ in range(400):
        block, angle, bearing = rng.uniform(150, 350, 2), *rng.uniform(-np.pi, np.pi, 2)
        centre, way = block + [0, 45], np.array([np.cos(bearing), np.sin(bearing)])
        start, _ = env.reset(options={"reset_to_state": [*(centre + 100 * way), *block, angle]})
        for reach in np.linspace(70, -30, 8):
            seen, *_ = env.step(centre + reach * way + rng.uniform(-20, 20, 2))
        moved = np.abs(seen["environment_state"] - start["environment_state"]).max()
        ends.append([*seen["environment_state"], *seen["agent_pos"], moved])
    return np.array(ends, float).tolist()

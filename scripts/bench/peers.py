"""The other libraries' cases. A physics step is 1/60 s in four substeps, with nothing asleep."""

import numpy as np
from timing import best_rate, serve

BOX_HEIGHTS = (0.25, 0.75, 1.25)


def rapier(scene, count):
    """Copies of the scene side by side in one world, at rest, which is how Rapier runs fastest."""
    import rapier3d

    world, side = rapier3d.PhysicsWorld(gravity=(0.0, -9.81, 0.0)), int(np.ceil(count**0.5))
    world.integration_parameters.dt, world.integration_parameters.num_solver_iterations = 1 / 60, 4
    world.add_collider(rapier3d.Collider.cuboid(3.0 * side, 0.5, 3.0 * side).translation((0, -0.5, 0)))
    for index in range(count):
        x, z = (2.0 * each for each in divmod(index, side))
        for y in [0.5] if scene == "sphere" else BOX_HEIGHTS:
            shape = rapier3d.Collider.ball(0.5) if scene == "sphere" else rapier3d.Collider.cuboid(0.25, 0.25, 0.25)
            world.add_body(rapier3d.RigidBody.dynamic(translation=(x, y, z)).can_sleep(False), colliders=[shape])
    return best_rate(world.step, count)


def _mjcf(scene):
    shapes = (
        [(0.5, 'type="sphere" size=".5"')]
        if scene == "sphere"
        else [(z, 'type="box" size=".25 .25 .25"') for z in BOX_HEIGHTS]
    )
    bodies = "".join(f'<body pos="0 0 {z}"><freejoint/><geom {shape} mass="1"/></body>' for z, shape in shapes)
    world = f'<worldbody><geom type="plane" size="20 20 .1"/>{bodies}</worldbody>'
    return f'<mujoco><option timestep="{1 / 240}"/>{world}</mujoco>'


def mujoco(scene):
    import mujoco

    model = mujoco.MjModel.from_xml_string(_mjcf(scene))
    data = mujoco.MjData(model)
    return best_rate(lambda: mujoco.mj_step(model, data, nstep=400), 100)


def brax(scene, count):
    import jax
    from brax.io import mjcf
    from brax.spring import pipeline

    system = mjcf.loads(_mjcf(scene))
    states = jax.jit(jax.vmap(lambda _: pipeline.init(system, system.init_q, np.zeros(system.qd_size()))))(
        np.arange(count)
    )
    step = jax.jit(
        jax.vmap(lambda state: jax.lax.fori_loop(0, 4, lambda _, s: pipeline.step(system, s, np.zeros(0)), state))
    )
    jax.block_until_ready(step(states))
    return best_rate(lambda: jax.block_until_ready(step(states)), count)


def envpool(env_id, count, threads):
    import envpool

    envs, rng = envpool.make_gymnasium(env_id, num_envs=count, num_threads=threads), np.random.default_rng(0)
    envs.reset()
    shape = count, *envs.action_space.shape
    return best_rate(lambda: envs.step(rng.uniform(-1, 1, shape).astype(envs.action_space.dtype)), count)


def pusht(obs_type):
    import gymnasium

    env, rng = gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type=obs_type), np.random.default_rng(0)
    env.reset(seed=0)
    return best_rate(lambda: any(env.step(rng.uniform(0, 512, 2))[2:4]) and env.reset())


def pushes(env_id):
    """Where the T's corners end after each of 400 short pushes. This one also runs on keel_gym."""
    import gymnasium

    env, rng, ends = gymnasium.make(env_id, obs_type="environment_state_agent_pos"), np.random.default_rng(0), []
    for _ in range(400):
        block, angle, bearing = rng.uniform(150, 350, 2), *rng.uniform(-np.pi, np.pi, 2)
        centre, way = block + [0, 45], np.array([np.cos(bearing), np.sin(bearing)])
        start, _ = env.reset(options={"reset_to_state": [*(centre + 100 * way), *block, angle]})
        for reach in np.linspace(70, -30, 8):
            seen, reward, *_ = env.step(centre + reach * way + rng.uniform(-20, 20, 2))
        moved = np.abs(seen["environment_state"] - start["environment_state"]).max()
        ends.append([*seen["environment_state"], *seen["agent_pos"], float(reward), moved])
    return ends


if __name__ == "__main__":
    serve(globals())

"""One robot file on simd and in MuJoCo, which replays our steps so that both meet the same states and contacts."""

import functools
import itertools
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import ours
import tasks
from mujoco.batch import Batch
from timing import Timed

WORLDS, REPLAYED_STEPS = 1024, 12
mujoco.set_mju_user_warning(lambda message: None)  # its own handler leaves a log in the working folder


def walking(envs, path):
    """Go1's steps under Playground's ONNX policy, told to go forward at 1 m/s. The network runs off the clock."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    network, seen = onnxruntime.InferenceSession(path, options), envs.reset(seed=0)[0].copy()
    actions, commands = np.zeros(envs.action_space.shape, np.float32), np.tile(np.float32([1, 0, 0]), (WORLDS, 1))

    def decide():
        actions[:] = [network.run(None, {"obs": row[None]})[0][0] for row in np.hstack([seen, actions, commands])]

    def step():
        seen[:] = envs.step(actions)[0]

    return Timed(step, WORLDS, decide)


@functools.lru_cache(1)
def _running(name, integrator, policy):
    env_id = name if name in tasks.PLAYGROUND else f"keel-classic/{name}-v5"
    envs = ours.make(env_id, "simd", WORLDS, {"integrator": integrator})
    timed = walking(envs, policy) if policy else ours.stepping(envs, WORLDS)
    return envs, Timed(timed.call, WORLDS, timed.prepare).settled(60, 2.0)


def steps(name, integrator, policy=None):
    return _running(name, integrator, policy)[1]


def _model(task, integrator, solver):
    """As fast as MuJoCo can be made on this file: no sensors, no islands, and a solver that stops early."""
    classic = Path(gymnasium.__file__).parent / "envs/mujoco/assets"
    path = task.path() if isinstance(task, tasks.Playground) else classic / task.xml_file
    model = mujoco.MjModel.from_xml_path(str(path))
    option, bit = model.opt, mujoco.mjtDisableBit
    option.disableflags |= bit.mjDSBL_SENSOR.value | bit.mjDSBL_ISLAND.value
    option.solver, option.tolerance = getattr(mujoco.mjtSolver, f"mjSOL_{solver.upper()}"), 1e-6
    if solver == "PGS":
        option.iterations = 10
    if integrator:
        option.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{integrator.upper()}")
    return model


def _replaying(model, tape, substeps, threads):
    batch, frames = Batch(model, WORLDS, threads), itertools.cycle(tape)

    def load():
        batch.qpos, batch.qvel, batch.ctrl = frame = next(frames)
        if frame is tape[0]:  # its warm start is from another moment, so this step is not timed
            batch.step(nstep=substeps)
            load()

    return Timed(lambda: batch.step(nstep=substeps), WORLDS, load)


def mujoco_steps(name, integrator, policy, threads):
    """`mujoco.batch`'s physics alone, with the faster of Newton's method and ten sweeps of PGS."""
    (envs, timed), tape, choices = _running(name, integrator, policy), [], []
    robot, task = envs.world.robot(), envs.task
    for _ in range(REPLAYED_STEPS):
        before = robot.qpos, robot.qvel
        timed.rate(0)
        tape.append((*before, robot.ctrl))
    for solver in ("Newton", "PGS"):
        model = _model(task, integrator, solver)
        choices.append(_replaying(model, tape, round(task.frame_skip * task.dt / model.opt.timestep), threads))
        choices[-1].name = solver
    return max(choices, key=lambda choice: max(choice.rate(0.04) for _ in range(2)))


def gymnasium_steps(name):
    return ours.stepping(gymnasium.make(f"{name}-v5"), 0).settled(20)

"""Judge an exported Go1Walk or G1Walk policy in MuJoCo itself, by the task's own rule.

    keel-gym export runs/go1 --out go1.onnx
    python scripts/walk_in_mujoco.py keel/Go1Walk-v0 go1.onnx [--episodes 200] [--seed 0]

Only the task's constants are used: MuJoCo steps the model, and observations are made here from its arrays.
"""

import argparse
import copy
from typing import Any

import mujoco
import numpy as np
import onnxruntime

from keel_gym.envs.robots.g1_walk import G1Walk
from keel_gym.envs.robots.go1_walk import Go1Walk
from keel_gym.envs.robots.models import playground

TASKS = {"keel/Go1Walk-v0": Go1Walk(), "keel/G1Walk-v0": G1Walk()}
LEG_JOINTS, TRUNK = 12, 1  # in both files the legs come first


def load(task: Go1Walk) -> Any:
    """The model, with MuJoCo's default solver limits in place of the file's few iterations."""
    model = mujoco.MjModel.from_xml_path(str(playground(*task.model)))
    model.opt.iterations, model.opt.ls_iterations = 100, 50
    if task.substeps:
        model.opt.timestep = task.dt / task.substeps
    return model


def varied(nominal: Any, rng: np.random.Generator) -> Any:
    model = copy.copy(nominal)
    mass, stiffness, damping = rng.uniform(0.9, 1.1, 3)
    model.body_mass *= mass
    model.body_inertia *= mass
    model.actuator_gainprm[:, 0] *= stiffness
    model.actuator_biasprm[:, 1] *= stiffness
    model.dof_damping *= damping
    model.geom("floor").friction[0] = rng.uniform(0.4, 1.0)
    return model


def motion(model: Any, data: Any) -> np.ndarray:
    """Along the trunk's axes: the velocity of its centre of mass, its angular velocity, and which way is down."""
    axes, swing, spin = np.empty(9), np.empty(3), data.qvel[3:6]
    mujoco.mju_quat2Mat(axes, data.qpos[3:7])
    mujoco.mju_cross(swing, spin, model.body_ipos[TRUNK])
    return np.concatenate([data.qvel[:3] @ axes.reshape(3, 3) + swing, spin, -axes[6:]])


def episode(task: Go1Walk, model: Any, policy: Any, rng: np.random.Generator) -> np.ndarray:
    """The mean errors of velocity and of turning, which are infinite after a fall."""
    data, pose = mujoco.MjData(model), model.key(task.pose)
    data.qpos, data.qvel, data.ctrl = pose.qpos, rng.uniform(-0.1, 0.1, model.nv), pose.ctrl
    action, errors, command = np.zeros(LEG_JOINTS), np.zeros(2), rng.uniform(*task.commands)
    joints, sensed = np.empty((LEG_JOINTS, 2)), motion(model, data)
    for step in range(task.max_steps):
        if step and step % 250 == 0:
            speed, heading = task.push * rng.random(), rng.uniform(0, 2 * np.pi)
            data.qvel[:2] += speed * np.cos(heading), speed * np.sin(heading)
            command, sensed = rng.uniform(*task.commands), motion(model, data)
        phase = 2 * np.pi * task.cadence * task.dt * step
        joints[:, 0], joints[:, 1] = data.qpos[7:][:LEG_JOINTS], data.qvel[6:][:LEG_JOINTS]
        seen = np.concatenate([sensed, joints.ravel(), action, command, (np.sin(phase), np.cos(phase))], dtype="f4")
        action = policy.run(["action"], {"observation": seen[None]})[0][0].clip(-1, 1)
        data.ctrl[:LEG_JOINTS] = pose.ctrl[:LEG_JOINTS] + task.actions.limit * action
        mujoco.mj_step(model, data, round(task.dt / model.opt.timestep))
        sensed = motion(model, data)
        if sensed[8] > -0.5 or data.qpos[2] < task.fallen:
            return np.full(2, np.inf)
        errors += np.hypot(*(sensed[:2] - command[:2])), abs(sensed[5] - command[2])
    return errors / task.max_steps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("policy")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    task, rng, options = TASKS[arguments.task], np.random.default_rng(arguments.seed), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model, policy = load(task), onnxruntime.InferenceSession(arguments.policy, options)
    errors = np.array(
        [episode(task, varied(model, rng) if task.randomize else model, policy, rng) for _ in range(arguments.episodes)]
    )
    upright = errors[np.isfinite(errors[:, 0])]
    print(f"success {(errors < task.tolerances).all(axis=1).mean():.1%}; {len(upright)} of {len(errors)} stayed up")
    if len(upright):
        print("their mean errors: {:.3f} m/s and {:.3f} rad/s".format(*upright.mean(axis=0)))

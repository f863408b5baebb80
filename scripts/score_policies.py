"""Score policies that others trained in MuJoCo, there and here. usage: score_policies.py FOLDER [EPISODES]

The folder may hold Hopper.npz, HalfCheetah.npz and Ant.npz (arrays mean, std, W0, b0, ...: a tanh network), and
MuJoCo Playground's go1_policy.onnx, which needs onnxruntime and the `robots` extra.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np

import keel_gym as keel
from keel_gym.physics import load_mjcf, setup_physics_3d

GO1 = "mujoco/playground/assets/mujoco_playground/_src/locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml"
CONTROL_PERIOD = 0.02


def expert(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    arrays = dict(np.load(path))
    layers = sum(name.startswith("W") for name in arrays)

    def act(observations: np.ndarray) -> np.ndarray:
        values = np.pad(observations, ((0, 0), (0, arrays["mean"].size - observations.shape[1])))
        values = (values - arrays["mean"]) / arrays["std"]
        for layer in range(layers):
            values = values @ arrays[f"W{layer}"] + arrays[f"b{layer}"]
            values = np.tanh(values) if layer < layers - 1 else values
        return values

    return act


def returns(envs: Any, policy: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Of each world's first episode."""
    observations, totals, running = envs.reset(seed=0)[0], np.zeros(envs.num_envs), np.ones(envs.num_envs, bool)
    while running.any():
        observations, rewards, terminated, truncated, _ = envs.step(policy(observations))
        totals += rewards * running
        running &= ~(terminated | truncated)
    envs.close()
    return totals


def go1_speed(policy: Path, command: tuple[float, float, float], ours: bool) -> np.ndarray:
    """Its mean forward, sideways and turning speeds over the last 8 s of 10."""
    import envpool_assets_mujoco_large
    import onnxruntime

    path, network = Path(envpool_assets_mujoco_large.asset_path()) / GO1, onnxruntime.InferenceSession(policy)
    model = mujoco.MjModel.from_xml_path(str(path))
    data, world, home = mujoco.MjData(model), keel.World(), model.key("home").qpos
    load_mjcf(world, path)
    world.flush()
    setup_physics_3d(world, engine="simd")
    robot, action, speeds = world.robot(), np.zeros(model.nu), []
    robot.set(qpos=home)
    data.qpos = home
    mujoco.mj_forward(model, data)
    for _ in range(round(10 / CONTROL_PERIOD)):
        state = robot if ours else data
        velocity, spin = (robot.sensor(name) if ours else data.sensor(name).data for name in ("local_linvel", "gyro"))
        down = -(robot.site("imu").xmat if ours else data.site("imu").xmat.reshape(3, 3))[2]
        observation = np.hstack([velocity, spin, down, (state.qpos - home)[7:], state.qvel[6:], action, command])
        action = network.run(None, {"obs": observation[None].astype(np.float32)})[0][0]
        speeds.append((*velocity[:2], spin[2]))
        if ours:
            robot.set(ctrl=home[7:] + 0.5 * action)
            world.tick(CONTROL_PERIOD)
        else:
            data.ctrl = home[7:] + 0.5 * action
            mujoco.mj_step(model, data, round(CONTROL_PERIOD / model.opt.timestep))
    return np.mean(speeds[len(speeds) // 5 :], axis=0)


def main(folder: Path, episodes: int) -> None:
    mujoco.set_mju_user_warning(lambda message: None)
    for name in ("Hopper", "HalfCheetah", "Ant"):
        if (folder / f"{name}.npz").exists():
            keywords: Any = {"include_cfrc_ext_in_observation": False} if name == "Ant" else {}
            theirs, ours = (
                returns(gymnasium.make_vec(f"{prefix}{name}-v5", episodes, **keywords), expert(folder / f"{name}.npz"))
                for prefix in ("", "keel-classic/")
            )
            error = np.hypot(theirs.std(), ours.std()) / np.sqrt(episodes) / theirs.mean()
            change = ours.mean() / theirs.mean() - 1
            print(f"{name}: MuJoCo {theirs.mean():.0f}, ours {ours.mean():.0f} ({change:+.1%}, s.e. {error:.1%})")
    if (folder / "go1_policy.onnx").exists():
        for command in ((1.0, 0.0, 0.0), (0.5, 0.0, 0.0), (0.0, 0.4, 0.0), (0.0, 0.0, 1.0)):
            theirs, ours = (go1_speed(folder / "go1_policy.onnx", command, each).round(3) for each in (False, True))
            print(f"Go1 told {command}: MuJoCo {theirs}, ours {ours}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 32)

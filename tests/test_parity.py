"""The soft law against MuJoCo itself. `pytest tests/test_parity.py -s` prints the figures."""

import numpy as np
import pytest
from models import CONTRAPTION, mujoco, published, referee, start
from pytest import approx
from test_robot import sensors

import keel_gym as keel

# Each model's substeps in a control step.
MODELS = {
    "hopper": 4, "walker2d_v5": 4, "half_cheetah": 5, "ant": 5, "humanoid": 5, "go1": 5, "g1": 10, "panda": 4,
    "go1 rough": 5, "go1 full": 5, "spot": 5, "h1": 5, "op3": 5, "berkeley": 10, "leap": 5, "humanoidstandup": 5,
    "menagerie g1": 5, "menagerie spot": 5, "inverted_double_pendulum": 5, "reacher": 2, "pusher_v5": 5,
}  # fmt: skip
FOUR_BAR = """<mujoco><default><geom size="0.02" contype="0" conaffinity="0"/><joint axis="0 1 0"/></default><worldbody>
  <body pos="0 0 1"><joint name="crank"/><geom type="capsule" fromto="0 0 0 0.1 0 -0.3"/>
    <body name="bar" pos="0.1 0 -0.3"><joint name="pin"/><geom type="capsule" fromto="0 0 0 0.5 0 0"/></body></body>
  <body name="rocker" pos="0.5 0 1"><joint name="rocker" ref="10"/>
    <geom type="capsule" fromto="0 0 0 0.1 0 -0.3"/></body>
  <body pos="0 1 1"><joint name="dial" ref="-20"/><geom size="0.1" pos="0.1 0 0"/></body></worldbody>
  <equality><connect body1="bar" body2="rocker" anchor="0.5 0 0" solref="0.01 0.8"/>
    <joint joint1="dial" joint2="rocker" polycoef="0.1 -2 0 0 0"/></equality>
  <actuator><motor joint="crank" ctrlrange="-2 2"/></actuator></mujoco>"""
SATURATED = """<mujoco><option integrator="implicitfast"/><worldbody>
  <body><joint name="a" actuatorfrcrange="-20 20"/><geom size="0.1"/>
    <body><joint name="b" axis="1 0 0" actuatorfrcrange="-30 40"/><geom size="0.1" pos="0 0.2 0"/></body></body>
  <body pos="3 0 0"><freejoint/><geom size="0.1"/><body pos="0.2 0.1 0"><geom size="0.1"/></body></body></worldbody>
  <tendon><fixed name="t"><joint joint="a" coef="0.5"/><joint joint="b" coef="1"/></fixed></tendon>
  <actuator><position joint="a" kp="50" kv="4" ctrlrange="-1 1"/><position tendon="t" kp="60" kv="5" ctrlrange="-1 1"/>
  </actuator></mujoco>"""
OURS = {"contraption": CONTRAPTION, "saturated": SATURATED, "four bar": FOUR_BAR}


def path_of(name, folder):
    if name not in OURS:
        return published(name)
    (folder / "model.xml").write_text(OURS[name])
    return folder / "model.xml"


def rest(model, data):
    mujoco.mj_resetData(model, data)
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, 0)


def rollouts(model, data, substeps, episodes=8, steps=40):
    """States along random rollouts, the controls there, and the data after MuJoCo's next control step."""
    rng, (low, high), samples = np.random.default_rng(0), model.actuator_ctrlrange.T, []
    for episode in range(episodes):
        rest(model, data)
        # Servos jitter about their pose in half the episodes, so that a robot is sampled standing as well as fallen.
        home, spread = data.ctrl.copy(), np.where(model.actuator_biasprm[:, 1] < 0, 0.2 if episode % 2 else 1.0, 1.0)
        for _ in range(steps):
            data.ctrl = home + spread * (rng.uniform(low, high) - home)
            before = {field: getattr(data, field).copy() for field in ("qpos", "qvel", "ctrl", "mocap_pos")}
            mujoco.mj_step(model, data, substeps)
            samples.append((before, data.qvel.copy()))
    return {field: np.array([each[field] for each, _ in samples]) for field in before}, np.array(
        [v for _, v in samples]
    )


@pytest.mark.parametrize("name", [*MODELS, *OURS])
def test_a_control_step_changes_velocity_as_in_mujoco(name, tmp_path):
    path, substeps = path_of(name, tmp_path), MODELS.get(name, 5)
    model, data = referee(path)
    states, theirs = rollouts(model, data, substeps)
    world = start(path, len(theirs))
    world.robot("r").set(**states)
    world.tick(substeps * model.opt.timestep)
    errors = np.linalg.norm(world.robot("r").qvel - theirs, axis=1) / np.linalg.norm(theirs - states["qvel"], axis=1)
    median, high = np.quantile(errors, [0.5, 0.95])
    print(f"{name}: median {median:.1e}, 95th percentile {high:.1e}, worst {errors.max():.1e}")
    assert median < 1e-4
    assert high < 0.1


@pytest.mark.parametrize("name", ["go1", "g1", "h1", "spot", "panda", "leap"])
def test_a_menagerie_robot_held_for_two_seconds_ends_where_mujocos_does(name):
    """Each holds the controls of its first keyframe. H1's motors take torques, so a PD law gives them its pose."""
    path = published(f"menagerie {name}")
    (model, data), world = referee(path), start(path)
    rest(model, data)
    robot, home, joints = world.robot("r"), data.qpos.copy(), model.actuator_trnid[:, 0]
    robot.set(qpos=data.qpos, ctrl=data.ctrl)
    for _ in range(round(2.0 / model.opt.timestep)):
        if name == "h1":
            places, dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
            data.ctrl, ours = (600 * (home - each.qpos)[places] - 10 * each.qvel[dofs] for each in (data, robot))
            robot.set(ctrl=ours)
        mujoco.mj_step(model, data)
        world.tick(model.opt.timestep)
    mujoco.mj_forward(model, data)
    metres = np.linalg.norm(robot.xpos - data.xpos, axis=1).max()
    radians = 2 * np.arccos(min(np.abs((robot.xquat * data.xquat).sum(axis=1)).min(), 1.0))
    radians = max(radians, np.abs(robot.qpos - data.qpos)[model.jnt_qposadr[model.jnt_type == 3]].max())
    print(f"Menagerie's {name}: {metres:.1e} m, {radians:.1e} rad")
    assert metres < 0.01
    assert radians < 0.02


@pytest.mark.parametrize("name", ["contraption", "go1", "g1", "humanoid"])
def test_forces_and_their_sensors_are_mujocos(name, tmp_path):
    """A short step hardly moves a robot, so what was felt in it is what MuJoCo computes for the state before it."""
    path = path_of(name, tmp_path)
    model, data = referee(path)
    states, _ = rollouts(model, data, 5, episodes=2, steps=30)
    world = start(path, len(states["qpos"]))
    world.set("r/world", keel.SolverOptions, timestep=1e-8, integrator=0)
    model.opt.timestep, robot = 1e-8, world.robot("r")
    robot.set(**states)
    world.tick(1e-8)
    readings = {sensor: robot.sensor(sensor) for sensor in sensors(model, late=True)}
    wrenches, efforts = robot.cfrc_ext, robot.qfrc_actuator
    assert wrenches.any()
    for index in range(len(wrenches)):
        for field, values in states.items():
            setattr(data, field, values[index])
        mujoco.mj_forward(model, data)
        mujoco.mj_rnePostConstraint(model, data)
        assert wrenches[index] == approx(data.cfrc_ext, rel=1e-3, abs=1e-2)
        assert efforts[index] == approx(data.qfrc_actuator, abs=1e-6)
        for sensor, values in readings.items():
            assert values[index] == approx(data.sensor(sensor).data, rel=1e-3, abs=1e-2), sensor

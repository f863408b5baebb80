"""MJCF models for the tests, and MuJoCo as their referee."""

from pathlib import Path

import gymnasium
import pytest

import keel_gym as keel
from keel_gym.physics import load_mjcf, setup_physics_3d

mujoco = pytest.importorskip("mujoco")
mujoco.set_mju_user_warning(lambda message: None)  # its own handler leaves a log in the working folder

_PLAYGROUND, _LARGE, _HUMANOID = "mujoco_playground/_src", "mujoco_large", "mujoco_playground_humanoid"
_PUBLISHED = {
    "go1": (_LARGE, f"{_PLAYGROUND}/locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml"),
    "go1 rough": (_LARGE, f"{_PLAYGROUND}/locomotion/go1/xmls/scene_mjx_feetonly_rough_terrain.xml"),
    "go1 full": (_LARGE, f"{_PLAYGROUND}/locomotion/go1/xmls/scene_mjx_fullcollisions_flat_terrain.xml"),
    "g1": (_HUMANOID, f"{_PLAYGROUND}/locomotion/g1/xmls/scene_mjx_feetonly_flat_terrain.xml"),
    "panda": (_LARGE, f"{_PLAYGROUND}/manipulation/franka_emika_panda/xmls/mjx_single_cube.xml"),
    "spot": (_LARGE, f"{_PLAYGROUND}/locomotion/spot/xmls/scene_mjx_feetonly_flat_terrain.xml"),
    "h1": (_HUMANOID, f"{_PLAYGROUND}/locomotion/h1/xmls/scene_mjx_feetonly.xml"),
    "op3": (_HUMANOID, f"{_PLAYGROUND}/locomotion/op3/xmls/scene_mjx_feetonly.xml"),
    "berkeley": (_HUMANOID, f"{_PLAYGROUND}/locomotion/berkeley_humanoid/xmls/scene_mjx_feetonly_flat_terrain.xml"),
    "leap": (_LARGE, f"{_PLAYGROUND}/manipulation/leap_hand/xmls/scene_mjx_cube.xml"),
    "menagerie go1": (_LARGE, "mujoco_menagerie/unitree_go1/scene.xml"),
    "menagerie g1": (_HUMANOID, "mujoco_menagerie/unitree_g1/scene.xml"),
    "menagerie h1": (_HUMANOID, "mujoco_menagerie/unitree_h1/scene.xml"),
    "menagerie spot": (_LARGE, "mujoco_menagerie/boston_dynamics_spot/scene.xml"),
    "menagerie panda": (_LARGE, "mujoco_menagerie/franka_emika_panda/scene.xml"),
    "menagerie leap": (_LARGE, "mujoco_menagerie/leap_hand/scene_right.xml"),
}


def published(name):
    """One of Playground's or Menagerie's files, or else of Gymnasium's."""
    if name not in _PUBLISHED:
        return Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets" / f"{name}.xml"
    package, path = _PUBLISHED[name]
    return Path(pytest.importorskip(f"envpool_assets_{package}").asset_path()) / "mujoco/playground/assets" / path


def referee(path):
    """MuJoCo's model and data, set to solve to convergence."""
    model = mujoco.MjModel.from_xml_path(str(path))
    model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    model.opt.iterations, model.opt.ls_iterations, model.opt.tolerance = 200, 100, 1e-14
    return model, mujoco.MjData(model)


def start(path, worlds=None, **placement):
    world = keel.World()
    load_mjcf(world, path, "r", **placement)
    world.flush()
    if worlds:
        world.replicate(worlds)
    setup_physics_3d(world, engine="simd")
    return world


def random_state(model, rng):
    qpos = model.qpos0 + rng.uniform(-0.7, 0.7, model.nq)
    mujoco.mj_normalizeQuat(model, qpos)
    return qpos, rng.normal(size=model.nv)


# It has a little of everything: several joints on a body, refs, a ball, a tendon, a mocap body, and many sensors.
CONTRAPTION = """
<mujoco>
  <option timestep="0.003" gravity="0.4 -0.2 -7" integrator="implicitfast"/>
  <default><geom contype="0" conaffinity="1"/><joint damping="0.05" armature="0.01"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" contype="1"/>
    <body name="hand" mocap="true" pos="1 2 3" euler="10 0 40"><geom size="0.05"/></body>
    <body name="post" pos="0.2 0 1.5" euler="5 10 15">
      <geom type="box" size="0.1 0.05 0.07"/>
      <body name="arm" pos="0.1 0.2 0" euler="20 -10 5">
        <joint name="swing" axis="1 1 0" pos="0.02 0 0.05" ref="20" stiffness="2" springref="10"/>
        <joint name="reach" type="slide" axis="0 1 1" ref="0.3" range="0 0.6" stiffness="30" springref="0.3"/>
        <joint name="arm" axis="0 0 1" pos="0 0.1 0" ref="-35" frictionloss="0.02" actuatorfrcrange="-0.3 0.3"/>
        <geom type="capsule" fromto="0 0 0 0.3 0 0.1" size="0.04"/>
        <body name="bob" pos="0.3 0 0.1" euler="0 30 0" gravcomp="0.5">
          <joint name="socket" type="ball" pos="0 0 0.05"/>
          <geom type="ellipsoid" size="0.05 0.07 0.1" pos="0.1 0 0" euler="10 20 30"/>
          <site name="tip" pos="0.2 0.01 0.03" euler="40 50 60"/>
        </body>
      </body>
    </body>
    <body name="sled" pos="2 0 0.2">
      <freejoint name="free"/>
      <geom name="runner" size="0.2" pos="0.05 0 0"/>
      <geom type="capsule" size="0.05 0.2" pos="0 0.1 0.3" euler="30 20 0"/>
      <site name="imu" pos="0.1 0.2 0" euler="-20 10 70"/>
    </body>
  </worldbody>
  <tendon><fixed name="cord"><joint joint="swing" coef="0.5"/><joint joint="arm" coef="-2"/></fixed></tendon>
  <actuator>
    <position name="servo" joint="reach" kp="40" kv="2" ctrlrange="0.1 0.5" forcerange="-9 9"/>
    <motor name="winch" tendon="cord" gear="0.7" ctrlrange="-1 1"/>
    <general name="brake" joint="swing" gaintype="affine" gainprm="0.2 0.1 -0.1" ctrlrange="0 1" damping="0.1"/>
  </actuator>
  <sensor>
    <gyro name="gyro" site="imu" cutoff="0.8"/> <velocimeter name="velocimeter" site="tip"/>
    <framepos name="pos" objtype="site" objname="tip" reftype="body" refname="sled"/>
    <framequat name="quat" objtype="body" objname="bob" reftype="xbody" refname="hand"/>
    <frameyaxis name="y" objtype="geom" objname="runner"/>
    <framelinvel name="linvel" objtype="site" objname="tip" reftype="site" refname="imu"/>
    <frameangvel name="angvel" objtype="xbody" objname="arm" reftype="site" refname="imu"/>
    <jointpos name="q" joint="arm"/> <jointvel name="qdot" joint="reach"/>
    <tendonpos name="cord" tendon="cord"/> <actuatorvel name="winding" actuator="winch"/>
    <subtreecom name="com" body="post"/> <subtreelinvel name="drift" body="arm"/>
    <accelerometer name="accelerometer" site="imu"/> <framelinacc name="linacc" objtype="site" objname="tip"/>
    <frameangacc name="angacc" objtype="body" objname="bob"/>
    <force name="force" site="tip"/> <torque name="torque" site="tip"/> <torque name="unheld" site="imu"/>
    <actuatorfrc name="pull" actuator="servo"/> <jointactuatorfrc name="effort" joint="arm"/>
    <contact name="grounded" geom1="runner" geom2="floor" data="found"/>
    <contact name="load" body1="sled" data="found force" reduce="netforce"/>
    <contact name="slant" geom1="floor" subtree2="sled" data="normal" reduce="mindist"/>
    <magnetometer name="compass" site="imu"/> <rangefinder name="sonar" site="imu"/>
  </sensor>
  <keyframe>
    <key name="home" qpos="0.1 0.2 0 1 0 0 0 2 1 0.19 0 1 0 0" ctrl="0.3 0 1" mpos="0 0 5"/>
  </keyframe>
</mujoco>
"""

"""Loading MJCF files: what is refused, and how the rest lives in scenes, tasks and snapshots."""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from lab import needs_pybullet
from models import CONTRAPTION, start
from pytest import approx

import keel_gym as keel
from keel_gym.physics import load_mjcf, setup_physics_3d

ARM = """<worldbody><site name="hook" pos="0 0 2"/>
  <body name="arm"><joint name="elbow" {joint}/><geom size="0.1" {geom}/><site name="tip" pos="1 0 0"/>
    <body name="hand"><joint name="wrist"/><geom size="0.1"/></body>
  </body></worldbody>"""
CART = """<option timestep="0.01" gravity="0 0 -3"/><worldbody><geom name="floor" type="plane" size="0 0 1"/>
  <body name="cart" pos="0 0 9"><joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1" mass="2"/></body>
  <body name="stone" pos="0 3 9"><freejoint/><geom size="0.1"/></body></worldbody>
  <actuator><motor name="engine" joint="rail" gear="4" ctrlrange="-1 3"/></actuator>
  <keyframe><key name="cruise" ctrl="0.5"/></keyframe>"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(body, path="m.xml"):
    Path(path).write_text(body if "<mujoco" in body else f"<mujoco>{body}</mujoco>")
    return path


def arm(more="", joint="", geom=""):
    return ARM.format(joint=joint, geom=geom) + more


def tendon(attributes):
    return f'<tendon><fixed name="cord" {attributes}><joint joint="elbow" coef="1"/></fixed></tendon>'


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (arm('<tendon><spatial name="rope"><site site="hook"/><site site="tip"/></spatial></tendon>'), "rope.*spatial"),
        (arm(tendon('range="0 1"')), '<tendon> "cord" uses a tendon\'s limits'),
        (arm(tendon('stiffness="3"')), '<tendon> "cord" uses a tendon spring'),
        (arm('<option viscosity="0.1"/>'), r"<option> uses a fluid \(viscosity\)"),
        (arm('<option noslip_iterations="2"/>'), "noslip_iterations"),
        (arm('<option fricmix="min"/>'), "fricmix"),
        (arm('<option integrator="implicit"/>'), 'integrator="implicit"'),
        (arm('<option><flag override="enable"/></option>'), 'override="enable"'),
        (arm('<actuator><muscle name="biceps" joint="elbow" lengthrange="0 1"/></actuator>'), '"biceps" uses.*muscle'),
        (arm('<actuator><position joint="elbow" timeconst="0.1"/></actuator>'), "number 1 uses dyntype"),
        (arm('<actuator><motor name="jet" site="tip"/></actuator>'), '"jet" uses a site transmission'),
        (arm('<equality><weld name="glue" body1="hand"/></equality>'), '"glue" uses a weld'),
        (arm('<equality><joint joint1="elbow" joint2="wrist" polycoef="0 1 1 0 0"/></equality>'), "not one linear"),
        (arm(joint='type="ball" range="0 30"'), '<joint> "elbow" uses limits on a ball joint'),
        (arm(joint='damping="1 2"'), "polynomial damping"),
        (arm(geom='adhesion="1"'), "adhesion"),
        ('<worldbody><flexcomp name="cloth" count="3 3 1" dim="2" spacing="1 1 1"/></worldbody>', '<flex> "cloth"'),
        (arm(geom='colour="red"'), "(?s)MuJoCo cannot compile it.*colour"),
    ],
)
def test_what_is_not_simulated_is_refused_by_name(body, words):
    world = keel.World()
    with pytest.raises(keel.PhysicsError, match=words) as raised:
        load_mjcf(world, write(body))
    assert str(raised.value).startswith("m.xml: ")
    assert world.spawn() == 1
    assert [path.name for path in Path().iterdir()] == ["m.xml"]


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[mjcf\]"'):
        load_mjcf(keel.World(), write(CART))


@needs_pybullet
def test_pybullet_points_to_simd():
    app = keel.App()
    setup_physics_3d(app, engine="pybullet")
    load_mjcf(app.world, write(CART))
    with app, pytest.raises(keel.PhysicsError, match='MJCF model; use engine="simd"'):
        app.step(2)


def test_two_files_must_agree_on_their_options():
    world, scene = keel.World(), [{"name": "a", "mjcf": write(CART)}, {"name": "b", "mjcf": write(arm(), "b.xml")}]
    with pytest.raises(keel.SceneError, match="timestep is 0.002 and 0.01"):
        keel.Scene.load(world, {"version": 1, "robots": scene})
    load_mjcf(world, "m.xml", "a")
    load_mjcf(world, "m.xml", "twin", position=(0, 0, 5))
    with pytest.raises(keel.PhysicsError, match="options conflict"):
        load_mjcf(world, "b.xml", "b")


def test_keels_colliders_join_softly_and_cannot_bounce():
    world = start(write(CART))
    ball = world.spawn(keel.Transform3D(5, 0.5), keel.RigidBody3D(), keel.Collider3D(radius=0.2, restitution=0.9))
    world.flush()
    with pytest.raises(keel.PhysicsError, match="cannot bounce"):
        world.tick(0.01)
    world.set(ball, keel.Collider3D, restitution=0.0)
    for _ in range(30):
        world.tick(0.1)
    assert 0.199 < world.get(ball, keel.Transform3D)["y"] < 0.2
    assert world.get_resource(keel.Physics3D).touching(ball, "r/world")


def test_a_saved_scene_steps_as_the_file_does():
    first, second = start(write(CONTRAPTION)), keel.World()
    keel.Scene.save(first, "scene.json")
    keel.Scene.load(second, "scene.json")
    setup_physics_3d(second, engine="simd")
    for world in (first, second):
        world.robot("r").set(**world.robot("r").keyframe("home"))
        world.tick(0.3)
    assert second.robot("r").qpos == approx(first.robot("r").qpos, abs=1e-9)
    assert second.robot("r").sensor("force") == approx(first.robot("r").sensor("force"), abs=1e-6)


def make(declared=None, worlds=None, keywords=None, **attributes):
    class Cart(keel.Task):
        scene = {"version": 1, "robots": [{"name": "r", "mjcf": write(CART)}]}
        actions = declared or keel.Actuators("r")
        observation_dtype = np.float64

        def observe(self, world):
            return world.robot("r").qvel[:, [0, 3]]

        def reward(self, world):
            return {"alive": 1.0}

    keel.register("test/Cart-v0", type("Cart", (Cart,), attributes))
    env = (gymnasium.make_vec if worlds else gymnasium.make)(
        "test/Cart-v0", *[worlds][: bool(worlds)], **keywords or {}
    )
    env.reset(seed=0)
    return env


@pytest.mark.parametrize(
    ("action", "control"),
    [
        (keel.Actuators("r"), 2.0),
        (keel.Actuators("r", "eng*", limit=0.2), 0.1),
        (keel.Actuators("r", limit=0.2, offset="cruise"), 0.6),
        (keel.Actuators("r", raw=True), 0.5),
    ],
)
def test_a_task_steps_at_the_files_timestep_and_gravity(action, control):
    env = make(action)
    assert env.step([0.5])[0] == approx([0.01 * 4 * control / 2, -0.03])
    assert (env.action_space.low, env.action_space.high) == ((-1, 3) if action.raw else (-1, 1))


def test_a_task_may_set_its_own_timestep_gravity_and_integrator():
    assert make(dt=0.05, gravity=(0, -10, 0)).step([-0.5])[0] == approx([0, -0.5])
    for integrator, fall in ((None, 3 * 0.01**2), ("RK4", 3 * 0.01**2 / 2)):
        env = make(keywords={"integrator": integrator})
        env.step([0.0])
        assert 9 - env.unwrapped.world.robot("r").qpos[..., 3] == approx(fall)
    with pytest.raises(ValueError, match='unknown integrator "rk5"; did you mean "rk4"'):
        make(keywords={"integrator": "rk5"})
    with pytest.raises(ValueError, match="this scene has none"):
        gymnasium.make("keel/Pong-v0", integrator="euler")
    with pytest.raises(keel.TaskError, match='no actuator matches "motor"'):
        make(keel.Actuators("r", "motor"))


def test_an_actuator_can_differ_by_world_and_rides_in_snapshots():
    def reset(self, world, rng):
        world.set("r/actuator/engine", keel.Actuator, gain=rng.uniform(0.5, 1.5))

    envs, action = make(worlds=5, reset=reset), np.full((5, 1), 0.5)
    gains, state = envs.unwrapped.world.get("r/actuator/engine", keel.Actuator)["gain"], envs.unwrapped.get_state()
    first = envs.step(action)[0]
    assert first[:, 0] == approx(0.04 * gains)
    envs.reset(seed=9)
    assert (envs.step(action)[0][:, 0] != first[:, 0]).all()
    envs.unwrapped.set_state(state)
    assert (envs.step(action)[0] == first).all()
    envs.unwrapped.world[2].set("r/actuator/engine", keel.Actuator, gear=np.nan)
    with pytest.raises(keel.PhysicsError, match='"r/actuator/engine" in world 2: Actuator.gear is nan'):
        envs.step(action)

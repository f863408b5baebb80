"""What a robot task is written with: patterns, terms, memories, randomisation, curricula and kinematics."""

import copy
import dataclasses
import math

import gymnasium
import numpy as np
import pytest
from pytest import approx
from scipy.spatial.transform import Rotation
from toys import Puck, started, variant

import keel_gym as keel
from keel_gym import (
    BodyType,
    Collider3D,
    Joint3D,
    Randomize,
    RigidBody2D,
    RigidBody3D,
    ShapeType3D,
    Transform2D,
    Transform3D,
    View,
)
from keel_gym.physics import add_height_field, setup_physics_3d

PUSH, STATIC = np.ones((2, 2)), RigidBody3D(body_type=BodyType.STATIC)
X = View("puck", Transform2D, "x")


@keel.component
class Level:
    number: int = 0


@keel.component
class Notes:
    trail: keel.Array[float, 3] = (1.0, 2.0, 3.0)
    grid: keel.Array[int, 2, 2] = 0
    weight: float = 2.0


def with_component(component):
    return lambda self, world: world.add_component("puck", component)


def spawn_arm(world, axes=((0, 0, 1), (0, 0, 1))):
    """Rods of length 1 along X, one after another from the origin."""
    parent = 0
    for index, axis in enumerate(axes):
        rod = world.spawn(
            Transform3D(), RigidBody3D(), Collider3D(ShapeType3D.BOX, 0.4, 0.05, 0.05, mask_bits=0),
            keel.CenterOfMass(0.1, 0.02), keel.Inertia3D(0.1, 0.2, 0.25, xy=0.02), name=f"arm/rod{index}",
        )  # fmt: skip
        ends = {
            "parent_x": 0.5 * bool(parent),
            "child_x": -0.5,
            "position": 0.3 * (index + 1),
            "lower": -2.5,
            "upper": 2.5,
        }
        world.spawn(
            Joint3D(0, parent, rod, **ends, **dict(zip(("axis_x", "axis_y", "axis_z"), axis))), name=f"arm/j{index}"
        )
        parent = rod


def solid(spawn, count=2, **members):
    defaults = {
        "scene": None,
        "gravity": (0, 0, 0),
        "setup": lambda self, world: spawn(world),
        "reward": lambda *_: 0.0,
    }
    return started(count, **defaults | {"observations": keel.LastAction()} | members)


def test_array_fields(tmp_path):
    world = keel.World()
    world.spawn(Notes(grid=[[1, 2], [3, 4]]), name="a")
    world.spawn(Notes(trail=math.inf), name="b")
    world.flush()
    keel.Scene.save(world, tmp_path / "scene.json")
    keel.Scene.load(world := keel.World(), tmp_path / "scene.json")
    assert world.get("a", Notes)["grid"].tolist() == [[1, 2], [3, 4]]
    assert world.get("b", Notes)["trail"].tolist() == [math.inf] * 3
    world.get("a", Notes)["trail"][:] = 0  # a copy
    world.replicate(3)
    world.set(["a", "b"], Notes, trail=[7, 8, 9])
    world[1:].set("b", Notes, trail=np.arange(6).reshape(2, 3), grid=5)
    assert world.get("b", Notes, "trail")["trail"].tolist() == [[7, 8, 9], [0, 1, 2], [3, 4, 5]]
    assert world.get(["a", "b"], Notes)["grid"].sum(axis=(2, 3)).tolist() == [[10, 0], [10, 20], [10, 20]]
    with pytest.raises(ValueError, match=r"Notes.trail takes a number or shape \(3,\) or \(3, 3\)"):
        world.set("a", Notes, trail=[1, 2])
    envs = started(setup=with_component(Notes()), observations=View("puck", Notes, "trail", "weight"))
    assert envs.observation_names[2] == "puck.trail[2]"
    assert envs.step(PUSH)[0].tolist() == [[1, 2, 3, 2]] * 2


def test_patterns_and_a_pose_offset():
    motor = keel.JointMotor("arm/*", "pd", limit={"*": 0.5, "*1": 0.25}, offset="scene", kp=400, kd=40)
    envs = solid(spawn_arm, actions=motor, observations=keel.JointState("arm/*"))
    assert envs.world.match("arm/*", RigidBody3D) == ["arm/rod0", "arm/rod1"]
    for _ in range(120):
        observation = envs.step(np.array([[0, 0], [1, -1]]))[0]
    assert observation[:, ::2] == approx(np.array([[0.3, 0.6], [0.8, 0.35]]), abs=1e-3)
    with pytest.raises(ValueError, match=r'"leg/\*" matches no entity with a Joint3D; there are: arm/j0, arm/j1'):
        solid(spawn_arm, actions=keel.JointMotor("leg/*"))
    with pytest.raises(keel.TaskError, match="has no gains"):
        solid(spawn_arm, actions=keel.JointMotor("arm/*", "pd"))


def test_vectors_in_a_bodys_frame():
    angles, velocity = (0.3, 2.0, -0.4), RigidBody3D(1, 1, 2, 3, 0.4, 0.5, 0.6)
    terms = keel.ProjectedGravity("b"), keel.LocalVelocity("b", 0.5), keel.LocalAngularVelocity("b")

    def spawn(world):
        world.spawn(Transform3D(0, 0, 0, *angles), velocity, Collider3D(), keel.Inertia3D(1, 2, 2, xy=0.2), name="b")

    envs = solid(spawn, actions=keel.Force("b"), observations=terms, gravity=(0, -3, 0))
    expected = Rotation.from_euler("xyz", angles).inv().apply([[0, -1, 0], [0.5, 1, 1.5], [0.4, 0.5, 0.6]])
    assert envs.reset()[0][1] == approx(expected.ravel(), abs=1e-6)


def test_history_and_the_actions_that_hooks_see():
    def reward(self, world):
        return {"change": (world.action - world.previous_action)[:, 0]}

    members = {"observations": keel.History(keel.LastAction(), 3), "reward": reward, "actions": keel.Force("puck", "x")}
    envs = started(make={"max_episode_steps": 3, "action_delay": 1}, **members)
    steps = [envs.step(np.full((2, 1), value)) for value in (0.25, 5.0, -0.5, 0.75)]
    assert [step[0][0].tolist() for step in steps] == [[0, 0, 0.25], [0, 0.25, 1], [0.25, 1, -0.5], [0, 0, 0]]
    assert [step[1][0] for step in steps] == [0.25, 0.75, -1.5, 0]
    members["observations"] = keel.History((keel.Noisy(X, 0.1), keel.LastAction()), 3)
    keel.check(variant(**members), engine="pymunk", action_delay=(0, 2))


def test_air_time_is_the_length_of_a_fall():
    def spawn(world):
        world.spawn(Transform3D(), STATIC, Collider3D(ShapeType3D.PLANE, restitution=0), name="floor")
        world.spawn(Transform3D(y=1.75), RigidBody3D(), Collider3D(restitution=0), name="foot")

    envs = solid(spawn, actions=keel.Force("foot"), observations=keel.AirTime("foot", "floor"), gravity=(0, -10, 0))
    times = [envs.step(np.zeros((2, 3)))[0][0, 0] for _ in range(40)]
    assert max(times) == approx(0.5, abs=1.01 / 60)
    assert times[9] == approx(10 / 60)
    assert times[-1] == 0
    with pytest.raises(keel.TaskError, match="from an episode's start"):
        envs.world.air_time("foot")


def test_a_height_scan_turns_with_the_heading_and_agrees_with_rays():
    app = keel.App()
    physics, world = setup_physics_3d(app, engine="simd"), app.world
    field = add_height_field(world, np.random.default_rng(0).uniform(0, 0.3, (7, 9)), (4, 3))
    world.spawn(Transform3D(0.2, 0, 0.1, rot_y=0.4), STATIC, Collider3D(ShapeType3D.MESH, mesh_id=field))
    world.spawn(Transform3D(0, 0.3, -0.5), STATIC, Collider3D(ShapeType3D.CYLINDER, 0.3, 0.4))
    body = world.spawn(Transform3D(y=0.9, rot_x=0.3, rot_y=math.pi / 2), RigidBody3D(), Collider3D(radius=0.01))
    world.flush()
    points = np.vstack([[0.5, 0], np.random.default_rng(1).uniform(-0.9, 0.9, (40, 2))])
    heights = physics.height_scan(body, points)
    assert heights[0] == approx(0.4)  # facing -Z, over the cylinder
    assert heights == approx([0.9 - physics.raycast_3d((z, 2, -x), (z, -1, -x))[0]["point"][1] for x, z in points])
    assert physics.height_scan(body, [(50, 0)], reach=2) == approx([2])


def test_noise_is_by_term_and_spares_the_critic():
    terms = keel.Noisy(X, 0.2), keel.Noisy(X, within=0.3), X, keel.Noisy(X, 0.2)
    envs = started(3000, {"obs_type": "privileged"}, observations=terms, privileged=terms)
    observation = envs.step(np.zeros((3000, 2)))[0]
    assert observation["policy"].std(axis=0) == approx([0.2, 0.3 / 3**0.5, 0, 0.2], rel=0.05)
    assert abs(np.corrcoef(observation["policy"][:, [0, 3]].T)[0, 1]) < 0.05
    assert not observation["privileged"].any()
    assert (envs.set_state(envs.get_state())["policy"] == observation["policy"]).all()


def test_any_field_can_be_randomised_and_pinned():
    randomize = (
        Randomize("puck.damping", 1, 2, "set"), Randomize("puck.Notes.trail", -1, 1, "add"),
        Randomize("thrust", 0.5, 1.5), Randomize("p*.friction", 0.5, 1, each=True),
    )  # fmt: skip
    pins = {"thrust": [0.5, 2], "puck.damping": 0, "puck.Notes.trail": [-1, 0.5]}
    members = {"setup": with_component(Notes()), "reward": lambda self, world: self.thrust, "randomize": randomize}
    envs = started(make={"pin": pins}, **members)
    observation, reward, *_ = envs.step(PUSH)
    assert reward.tolist() == [3, 12]
    assert observation[:, 2] == approx([3 / 60, 12 / 60])
    assert envs.world.get("puck", Notes)["trail"].tolist() == [[0, 1, 2], [1.5, 2.5, 3.5]]
    assert envs.world.get("post", keel.Collider2D)["friction"] == approx(0.5 * envs.parameters["post.friction"])
    assert envs.task.thrust == 6
    keel.check(variant(**members, observations=(X, View("puck", Notes))), engine="pymunk")
    for bad, match in [
        (Randomize("puck.dampin", 1, 2), 'did you mean "damping"'),
        (Randomize("puck.damping", 1, 2), 'operation="add"'),
        (Randomize("puck.body_type", 1, 2), "holds no floats"),
    ]:
        with pytest.raises(keel.TaskError, match=match):
            started(randomize=bad)
    with pytest.raises(keel.TaskError, match="would do nothing"):
        started(randomize=Randomize("thrust", 1, 2), setup=lambda self, world: self.thrust)


def test_each_episode_draws_its_delay():
    envs = started(300, {"action_delay": (1, 3)}, actions=keel.Velocity("puck", "x"))
    speeds = np.array([envs.step(np.ones((300, 1)))[0][:, 2] for _ in range(5)])
    assert np.bincount((speeds == 0).sum(axis=0)) == approx([0, 100, 100, 100], abs=25)
    assert (np.diff(speeds, axis=0) >= 0).all()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_persistent_component_outlives_episodes_until_a_seed(mode):
    def update(self, world):
        world.set("puck", Level, number=world.get("puck", Level)["number"] + 1)

    members = {
        "setup": with_component(Level(10)),
        "update": update,
        "persistent": (Level,),
        "observations": View("puck", Level),
    }
    envs = started(make={"max_episode_steps": 2, "autoreset_mode": mode}, **members)
    for _ in range(5 if mode == "NextStep" else 4):
        observation = envs.step(PUSH)[0]
    assert observation.tolist() == [[14], [14]]
    state = envs.get_state()
    assert envs.reset()[0].tolist() == [[14], [14]]
    assert envs.reset(seed=[None, 3])[0].tolist() == [[14], [10]]
    assert envs.set_state(state).tolist() == [[14], [14]]


def test_each_way_to_change_a_field_works_or_raises():
    def gain(env):
        env.reset(seed=0)
        return env.step(np.ones(2))[0][2] * 60

    env = gymnasium.make(variant())
    env.set_wrapper_attr("thrust", 2.0)
    assert gain(env) == approx(2)
    env.unwrapped.task = dataclasses.replace(env.unwrapped.task, thrust=3.0)
    assert gain(env) == gain(copy.deepcopy(env)) == approx(3)
    assert env.get_wrapper_attr("thrust") == 3
    with pytest.raises(ValueError, match=r"use set_fields\(thrust="):
        env.reset(options={"thrust": 1.0})
    with pytest.raises(TypeError, match="make a new one"):
        env.unwrapped.task = Puck()
    with pytest.raises(TypeError, match='did you mean "thrust"'):
        env.unwrapped.set_fields(thrsut=1)
    with pytest.raises(AttributeError, match="fixed once"):
        env.set_wrapper_attr("frame_skip", 2)
    reads = started(reset=lambda self, world, rng: world.set("puck", RigidBody2D, vel_x=world.options.get("thrust", 0)))
    assert reads.reset(options={"thrust": 4})[0][:, 2].tolist() == [4, 4]
    built = started(observations=View("puck", Transform2D, "x", scale="thrust"))
    with pytest.raises(ValueError, match="went into building"):
        built.set_fields(thrust=1.0)
    ranged = started(randomize=Randomize("puck.mass", "thrust", "thrust"))
    ranged.set_fields(thrust=2.0)
    ranged.reset()
    assert ranged.world.get("puck", RigidBody2D)["mass"].tolist() == [2, 2]


def test_jacobians_and_inverse_kinematics_of_a_flat_arm():
    envs = solid(spawn_arm, 3, actions=keel.JointMotor("arm/*", "position"))
    physics, tip = envs.physics, (0.5, 0, 0)
    (s1, s2), (c1, c2) = np.sin([0.3, 0.9]), np.cos([0.3, 0.9])
    expected = [[-s1 - s2, -s2], [c1 + c2, c2], [0, 0], [0, 0], [0, 0], [1, 1]]
    assert physics.jacobian("arm/rod1", tip)[2] == approx(np.array(expected))
    found = physics.inverse_kinematics("arm/rod1", [(1, 1, 0), (0, 3, 0), (0.1, 0, 0)], at=tip)
    assert found.reached.tolist() == [True, False, False]
    assert found.positions[0] == approx([0, math.pi / 2], abs=1e-6)
    assert found.distance[1:] == approx([1, 2 * math.cos(1.25) - 0.1], abs=1e-3)  # stretched, and folded to its limit
    with pytest.raises(keel.PhysicsError, match=r'"arm/j1" is no HINGE or SLIDER between entity "arm/rod0"'):
        physics.jacobian("arm/rod0", joints="arm/j*")


def test_an_end_effector_moves_as_told_and_holds_its_orientation():
    def spawn(world):
        spawn_arm(world, [(0, 1, 0), (0, 0, 1), (0, 0, 1), (1, 0, 0), (0, 1, 0), (1, 0, 0)])

    envs = solid(spawn, actions=keel.EndEffector("arm/rod5", 0.01, turn=0.01), gravity=(0, -10, 0))
    before, turned = envs.world.get("arm/rod5", Transform3D), envs.physics.orientation("arm/rod5").copy()
    for step in range(60):
        envs.step(np.array([[-1, -0.5, 0, 0, 0, 0], [0, 0, 0, 0, 1, 0]]) * (step < 20))
    after = envs.world.get("arm/rod5", Transform3D)
    moved = np.stack([after[axis] - before[axis] for axis in "xyz"], axis=1)
    assert moved == approx(np.array([[-0.2, -0.1, 0], [0, 0, 0]]), abs=2e-3)
    change = Rotation.from_quat(envs.physics.orientation("arm/rod5").copy()) * Rotation.from_quat(turned).inv()
    assert change.as_rotvec() == approx(np.array([[0, 0, 0], [0, 0.2, 0]]), abs=2e-3)


def test_an_end_effector_drives_position_actuators_whose_gains_vary(tmp_path):
    pytest.importorskip("mujoco")
    (tmp_path / "slide.xml").write_text("""<mujoco><worldbody><body name="hand">
        <joint name="x" type="slide" axis="1 0 0"/><geom size="0.05"/></body></worldbody>
        <actuator><position name="servo" joint="x" kp="100" kv="10" gear="2"/></actuator></mujoco>""")
    scene = {"version": 1, "robots": [{"name": "r", "mjcf": str(tmp_path / "slide.xml")}]}
    members = {"actions": keel.EndEffector("r/hand", 0.1), "frame_skip": 5, "randomize": Randomize("r/*.kp", 0.7, 1.3)}
    envs = solid(lambda world: None, scene=scene, observations=View("r/hand", Transform3D, "x"), **members)
    for step in range(120):
        observation = envs.step(np.array([[1, 0, 0], [-0.5, 0, 0]]) * (step < 3))[0]
    assert observation[:, 0] == approx([0.3, -0.15], abs=1e-3)
    assert envs.world.get("r/*", keel.Actuator)["gain"][:, 0] == approx(100 * envs.parameters["r/*.kp"])


def test_a_camera_turns_with_its_body():
    def spawn(world):
        world.spawn(Transform3D(), RigidBody3D(), Collider3D(), name="head")
        world.spawn(Transform3D(x=5), STATIC, Collider3D(ShapeType3D.ELLIPSOID, 2, 1, 1))
        world.spawn(Transform3D(z=-7), STATIC, Collider3D(ShapeType3D.CYLINDER, 1, 3))
        world.spawn(Transform3D(y=-4), STATIC, Collider3D(ShapeType3D.PLANE))

    def reset(self, world, rng):
        world.set(
            "head", Transform3D, rot_y=(world.indices == 1) * math.pi / 2, rot_z=(world.indices == 2) * -math.pi / 2
        )

    camera = keel.Camera3D(eye=(0.25, 0, 0), target=(1, 0, 0), follow="head", turning=True)
    envs = solid(
        spawn, 3, actions=keel.Force("head"), observations=keel.Image("depth", camera), image_size=(9, 9), reset=reset
    )
    assert envs.reset()[0][:, 4, 4, 0] == approx([2.75, 5.75, 3.75])

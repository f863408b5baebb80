"""What the bridge makes of a scene, whichever engine is to step it."""

import math

import numpy as np
import pytest
from lab import ENGINES, Lab
from pytest import approx
from scipy.spatial.transform import Rotation
from toys import started

import keel_gym as keel
from keel_gym import Collider3D, Joint3D, JointType, RigidBody3D, ShapeType3D, Transform3D
from keel_gym.physics.model.schema import SPACE
from keel_gym.physics.sync.columns import Sync


def synced(world):
    world.flush()
    sync = Sync(world, SPACE, (0.0, 0.0, 0.0), None)
    sync.push()
    return sync


def body(world, *more, collider=None):
    return world.spawn(Transform3D(), RigidBody3D(mass=2), collider or Collider3D(), *more)


@pytest.mark.parametrize(
    ("kind", "moments"),
    [
        (ShapeType3D.CYLINDER, [(3 * 0.3**2 + 0.8**2) / 6, 0.3**2, (3 * 0.3**2 + 0.8**2) / 6]),
        (ShapeType3D.ELLIPSOID, [0.4 * (0.8**2 + 0.5**2), 0.4 * (0.3**2 + 0.5**2), 0.4 * (0.3**2 + 0.8**2)]),
    ],
)
def test_moments_of_round_solids(kind, moments):
    world = keel.World()
    body(world, collider=Collider3D(kind, 0.3, 0.8, 0.5))
    assert synced(world).tables.bodies["inertia"][0, 0] == approx(moments)


def test_stacked_joints_act_in_turn():
    world = keel.World()
    child = body(world, keel.CenterOfMass(0.1, 0.2, 0.3), keel.Inertia3D(1, 2, 2.5, xy=0.3))
    world.spawn(Joint3D(JointType.SLIDER, 0, child, position=2.0, axis_x=1, axis_z=0))
    world.spawn(Joint3D(JointType.HINGE, 0, child, position=math.pi / 2, stacked=True))
    last = world.spawn(Joint3D(JointType.HINGE, 0, child, axis_x=1, axis_z=0, child_y=1.0, stacked=True))
    sync = synced(world)
    world.set(last, Joint3D, position=0.4)
    sync.push()
    first, both = Rotation.from_euler("Z", math.pi / 2), Rotation.from_euler("ZX", [math.pi / 2, 0.4])
    pose = list(world.get(child, Transform3D).values())
    assert pose[:3] == approx(np.array([2, 0, 0]) + first.apply([0, 1, 0]) - both.apply([0, 1, 0]))
    assert pose[3:6] == approx(both.as_euler("xyz"))


def test_a_pose_written_to_a_stack_finds_its_coordinates():
    world = keel.World()
    child = body(world)
    joints = [world.spawn(Joint3D(JointType.SLIDER, 0, child, axis_x=1, axis_z=0))]
    joints.append(world.spawn(Joint3D(JointType.HINGE, 0, child, stacked=True)))
    sync = synced(world)
    world.set(child, Transform3D, x=3.0, rot_z=0.7)
    sync.push()
    assert world.get(joints, Joint3D)["position"] == approx([3, 0.7])
    world.set(child, Transform3D, y=1.0)
    with pytest.raises(keel.PhysicsError, match="does not fit"):
        sync.push()


def test_a_joint_is_posed_with_the_one_that_it_mimics():
    world = keel.World()
    leader = world.spawn(Joint3D(JointType.HINGE, 0, body(world)))
    follower = world.spawn(Joint3D(JointType.SLIDER, 0, body(world), mimic=leader, mimic_ratio=-2, mimic_offset=0.1))
    sync = synced(world)
    world.set(leader, Joint3D, position=0.4)
    sync.push()
    assert world.get(follower, Joint3D)["position"] == approx(-0.7)


def test_worlds_share_the_model_until_one_writes_it():
    envs = started(3, actions=keel.Force("puck"))
    tables = envs.physics.simulation.tables
    revision = tables.model_revision
    envs.reset()
    assert tables.model_revision == revision
    assert (tables.bodies.strides[0], tables.shapes.strides[0]) == (0, 0)
    envs.world[1].set("puck", keel.RigidBody2D, mass=4.0)
    assert envs.step(np.ones((3, 2)))[0][:, 2] * 60 == approx([1, 0.25, 1])
    assert (tables.bodies.strides[0] > 0, tables.shapes.strides[0]) == (True, 0)
    envs.reset()
    assert envs.step(np.ones((3, 2)))[0][:, 2] * 60 == approx([1, 1, 1])


def test_a_column_that_is_lent_in_mid_episode_shows_and_takes_writes():
    envs, twin = started(), started()
    for each in (envs, twin):
        each.step(np.ones((2, 2)))
    ((ids, poses),) = envs.world.query(keel.Entity, keel.Transform2D)
    row = ids.tolist().index(envs.world.entity("puck"))
    assert poses["x"][:, row].tolist() == twin.world.get("puck", keel.Transform2D)["x"].tolist()
    poses["y"][1, row] = 5.0
    twin.world[1].set("puck", keel.Transform2D, y=5.0)
    assert (envs.step(np.ones((2, 2)))[0] == twin.step(np.ones((2, 2)))[0]).all()
    assert poses["y"][1, row] > 5
    envs.reset()
    assert not poses["y"].any()


@pytest.mark.parametrize("angles", [(0, 2, 0), (0.2, -3, -0.1), (2.5, 0, 0), (0.1, 0.2, 3)])
def test_a_heading_reads_past_a_quarter_turn(angles):
    app = keel.App()
    keel.physics.setup_physics_3d(app, 0.0, engine="simd")
    ball = app.world.spawn(Transform3D(0, 0, 0, *angles), RigidBody3D(ang_vel_y=1e-6), Collider3D())
    app.step()
    assert list(app.world.get(ball, Transform3D, "rot_x", "rot_y", "rot_z").values()) == approx(angles, abs=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
def test_each_part_of_a_table_bears_its_share(engine):
    lab = Lab(engine)
    floor, world = lab.floor(), lab.world
    table = world.spawn(lab.Transform(y=0.25), lab.Body(mass=4), keel.CenterOfMass(x=0.5))
    legs = [world.spawn(lab.Transform(x=x), lab.Collider(radius=0.25, friction=1), keel.Part(table)) for x in (-1, 1)]
    for _ in range(40):
        lab.app.step()
    weight = -4 * lab.physics.gravity[1]
    assert lab.physics.contact_force(legs, floor)[:, 1] == approx([weight / 4, 3 * weight / 4], rel=0.03)
    for _ in range(20):
        lab.physics.apply_force(table, *lab.xy(3, 0))
        lab.app.step()
    assert lab.physics.contact_force(floor, table)[:2] == approx([3, -weight], rel=0.03)
    ((event),) = world.read_events(lab.physics.dimension.event)
    assert (event.entity_a, event.entity_b, event.impulse) == approx((floor, table, weight / 60), rel=0.03)


def furnish(self, world):
    world.spawn(Transform3D(y=-1), RigidBody3D(body_type=keel.BodyType.STATIC), Collider3D(1, 9, 0.5, 9), name="floor")
    world.spawn(Transform3D(x=2), RigidBody3D(body_type=keel.BodyType.KINEMATIC), Collider3D(1), name="paddle")
    box = world.spawn(Transform3D(), RigidBody3D(), Collider3D(1, 0.3, 0.2, 0.1), keel.CenterOfMass(0.1), name="box")
    tail = world.spawn(Transform3D(), RigidBody3D(), Collider3D(radius=0.1), name="tail")
    world.spawn(Joint3D(JointType.HINGE, box, tail, child_x=0.5), name="hinge")
    world.add_pool("balls", 2, Transform3D(y=1), RigidBody3D(), Collider3D(radius=0.2))


WRITES = [
    lambda world, x: world.set("box", Transform3D, y=1 + x),
    lambda world, x: world.set("box", Transform3D, rot_x=3 * x, rot_y=2 * x, rot_z=-3 * x),
    lambda world, x: world.set("box", RigidBody3D, vel_x=x, mass=1 + x),
    lambda world, x: world.set("box", keel.CenterOfMass, y=0.1 * x),
    lambda world, x: world.set("hinge", Joint3D, position=x, damping=x),
    lambda world, x: world.set("paddle", Transform3D, z=0.1 * x),
    lambda world, x: world.set("floor", Transform3D, y=-1 - x),
    lambda world, x: world.physics.apply_impulse("tail", 0, x, 0),
    lambda world, x: (world.despawn_from("balls"), world.spawn_from("balls", Transform3D(z=3 + x))),
]


def test_writes_mean_the_same_in_lent_columns_and_a_failed_step_leaves_no_trace():
    """One env has its columns lent out, one does not, and one first fails each step after writing other things."""
    rng, writes = np.random.default_rng(0), []

    def act(self, world, action):
        for write, mask, value in writes:
            write(world[mask], value)

    def draw():
        return [(WRITES[rng.integers(len(WRITES))], rng.random(3) < 0.6, rng.random()) for _ in range(2)]

    members = {"scene": None, "setup": furnish, "act": act, "gravity": (0, -1, 0), "reward": lambda *_: 0.0}
    members |= {"actions": keel.Force("box"), "observations": keel.JointState("hinge"), "max_steps": 7}
    plain, lent, failing = (started(3, **members) for _ in range(3))
    for cls in (Transform3D, RigidBody3D, Joint3D, keel.CenterOfMass, keel.Pooled):
        list(lent.world.query(cls))
    for _ in range(40):
        writes[:] = [*draw(), (lambda world, _: world.physics.simulation.push() or 1 / 0, slice(None), 0)]
        with pytest.raises(ZeroDivisionError):
            failing.step(np.ones((3, 3)))
        writes[:] = draw()
        poses = []
        for envs in (plain, lent, failing):
            for array in envs.physics.simulation.engine.data().values():  # an undo drops the engine's warm starts
                array[...] = 0
            envs.step(np.ones((3, 3)))
            poses.append(envs.world.get(["floor", "paddle", "box", "tail", "balls"], Transform3D).tolist())
        assert np.array(poses[1:]) == approx(np.array([poses[0]] * 2), abs=1e-6)

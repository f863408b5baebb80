"""What the bridge makes of a scene, whichever engine is to step it."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.transform import Rotation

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

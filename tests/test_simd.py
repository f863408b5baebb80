"""What only the simd engine promises, and how it agrees with pybullet."""

import platform
import re

import numba
import numpy as np
import pytest
from lab import STATIC, Lab, needs_pybullet
from pytest import approx

import keel_gym as keel
from keel_gym.engines.simd.dynamics import trees

SHAPES = {"sphere": (0, 0, 0, 0, 0.3), "box": (1, 0.3, 0.2, 0.4), "capsule": (2, 0.2, 0.5)}


def spawn(lab, shape, **transform):
    kind = transform.pop("kind", 0)
    return lab.world.spawn(
        lab.Transform(**transform), lab.Body(body_type=kind), lab.Collider(*SHAPES[shape], restitution=0)
    )


def scatter(lab, entity, rng, count):
    lab.world.set(entity, lab.Transform, **{f"rot_{axis}": rng.uniform(-3, 3, count) for axis in "xyz"})


@needs_pybullet
@pytest.mark.parametrize("first", SHAPES)
@pytest.mark.parametrize("second", SHAPES)
def test_time_of_first_contact_agrees_with_pybullet(first, second):
    times = []
    for engine in ("simd", "pybullet"):
        lab, rng = Lab(engine, gravity=0, worlds=True), np.random.default_rng(1)
        target, shot = spawn(lab, first, kind=STATIC), spawn(lab, second, x=-1.2)
        lab.start(worlds=11)
        scatter(lab, target, rng, 11)
        scatter(lab, shot, rng, 11)
        lab.physics.set_position(shot, -1.2, *rng.uniform(-0.2, 0.2, (2, 11)))
        lab.physics.set_velocity(shot, 0.6, 0, 0)
        touched = np.array(lab.run(2, lambda: lab.physics.touched(shot, target)))  # noqa: B023
        lab.app.close()
        assert touched.any(axis=0).all()
        times.append(touched.argmax(axis=0))
    assert np.abs(times[0] - times[1]).max() <= 1


@needs_pybullet
@pytest.mark.parametrize("shape", SHAPES)
def test_resting_poses_agree_with_pybullet(shape):
    rests = []
    for engine in ("simd", "pybullet"):
        lab, rng = Lab(engine, worlds=True), np.random.default_rng(2)
        lab.floor()
        body = spawn(lab, shape, y=0.6)
        lab.start(worlds=11)
        scatter(lab, body, rng, 11)
        lab.world.set(body, lab.Body, ang_damping=3)
        lab.run(5)
        rests.append(np.array([lab.read(body, axis) for axis in "xyz"]))
        lab.app.close()
    assert rests[0][1] == approx(rests[1][1], abs=0.003)
    assert np.abs(rests[0] - rests[1]).max() < 0.08  # a tenth of the longest shape, after a tumbling drop


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sensor", [False, True])
def test_nothing_at_50_metres_a_second_passes_a_thin_wall_unnoticed(shape, sensor):
    lab = Lab("simd", gravity=0, worlds=True)
    wall, shot = (
        lab.body(kind=STATIC, half=(0.005, 9, 9), sensor=sensor),
        spawn(lab, shape, scale_x=0.1, scale_y=0.1, scale_z=0.1),
    )
    lab.start(worlds=20)
    lab.physics.set_position(shot, np.linspace(-2, -1, 20), 0, 0)
    lab.physics.set_velocity(shot, 50, 0, 0)
    assert np.any(lab.run(0.1, lambda: lab.physics.touched(shot, wall)), axis=0).all()
    assert ((lab.read(shot, "x") > 0) == sensor).all()


def pile(worlds, only=None):
    lab, rng = Lab("simd", worlds=True), np.random.default_rng(3)
    lab.floor()
    pieces = [spawn(lab, shape, y=0.6 + index) for index, shape in enumerate([*SHAPES] * 3)]
    lab.start(worlds=1 if only is not None else worlds)
    for body in pieces:
        values = {name: rng.uniform(-0.2, 0.2, worlds) for name in ("x", "z", "rot_x", "rot_z")}
        kinds = rng.integers(3, size=worlds)
        pick = slice(None) if only is None else slice(only, only + 1)
        lab.world.set(body, lab.Transform, **{name: each[pick] for name, each in values.items()})
        lab.world.set(body, lab.Collider, shape_type=kinds[pick], size_x=0.2, size_y=0.3, size_z=0.25, radius=0.3)
    lab.run(3)
    return lab.world.get(pieces, lab.Transform)


def test_a_lane_is_unmoved_by_its_neighbours_shapes():
    together = pile(19)
    assert together["y"].min() > 0.19
    for world in (0, 9, 18):
        assert pile(19, world)[0].tobytes() == together[world].tobytes()


def folding_arm(root_kinds):
    """Its tip folds onto its root, and the root lands on the floor if it can fall."""
    lab = Lab("simd", worlds=True)
    lab.floor()
    links = [lab.body(index, 4, half=(0.4, 0.1)) for index in range(4)]
    for pair in zip(links, links[1:]):
        lab.joint(keel.JointType.HINGE, *pair, parent_x=0.5, child_x=-0.5, motor=keel.Motor.TORQUE, target=40)
    lab.start(worlds=len(root_kinds))
    lab.world.set(links[0], lab.Body, body_type=np.array(root_kinds))
    assert np.any(lab.run(3, lambda: lab.physics.touched(links[0], links[2:])), axis=(0, 2)).all()
    return [row.tobytes() for row in lab.world.get(links, lab.Transform)]


def test_a_tree_is_unmoved_by_the_kind_of_its_neighbours_roots():
    assert folding_arm([0, 1, 2]) == [folding_arm([kind])[0] for kind in range(3)]


def changed_in_mid_fall(change, worlds, odd):
    lab = Lab("simd", worlds=True)
    lab.floor()
    bodies = [lab.body(index, 1, half=(0.4, 0.1), vx=2, spin=3 * index) for index in range(2)]
    hinge = lab.joint(keel.JointType.HINGE, *bodies, parent_x=0.5, child_x=-0.5, velocity=3)
    lab.start(worlds=worlds)
    lab.run(0.1)
    cls, fields = change
    lab.world[odd].set(hinge if cls is keel.Joint3D else bodies[0], cls, **fields)
    lab.run(1)
    return [row.tobytes() for row in lab.world.get(bodies, lab.Transform)]


@pytest.mark.parametrize(
    "change",
    [
        (keel.RigidBody3D, {"mass": 3.0}),
        (keel.RigidBody3D, {"ang_damping": 3.0}),
        (keel.RigidBody3D, {"body_type": 2}),
        (keel.Collider3D, {"restitution": 0.9}),
        (keel.Collider3D, {"mask_bits": 0}),
        (keel.Joint3D, {"upper": 0.4}),
        (keel.Joint3D, {"motor": 1, "target": 2.0}),
    ],
    ids=lambda change: "-".join(change[1]),
)
def test_one_world_built_otherwise_among_blocks_that_are_alike(change):
    (odd,), (usual,) = changed_in_mid_fall(change, 1, [0]), changed_in_mid_fall(change, 1, slice(0))
    assert odd != usual
    assert changed_in_mid_fall(change, 200, [40]) == [usual] * 40 + [odd] + [usual] * 159


@needs_pybullet
def test_a_branching_tree_agrees_with_pybullet():
    results = []
    for engine in ("simd", "pybullet"):
        lab, hinges = Lab(engine, gravity=0, substeps=16), []
        places = [(0, 0), (1, 0), (-1, 0), (0, 1), (2, 0), (1, -1), (0, 2)]
        bodies = [lab.body(*place, half=(0.3, 0.2, 0.1), mass=1 + index) for index, place in enumerate(places)]
        for child, parent in enumerate((0, 0, 0, 1, 1, 3), 1):
            x, y = np.subtract(places[child], places[parent]) / 2
            frame = {"parent_x": x, "parent_y": y, "child_x": -x, "child_y": -y, "axis_x": y, "axis_y": x}
            motor = {"motor": keel.Motor.TORQUE, "target": 0.3 * (-1) ** child}
            hinges.append(lab.joint(keel.JointType.HINGE, bodies[parent], bodies[child], **frame, **motor))
        lab.run(0.5)
        results.append([lab.read(hinge, "velocity") for hinge in hinges])
    assert np.abs(results[1]).min() > 0.02
    assert results[0] == approx(results[1], rel=0.01)


def test_no_contact_is_dropped_for_lack_of_room():
    lab = Lab("simd")
    lab.floor()
    x, z = np.mgrid[:30, :30].reshape(2, -1) * 1.1
    lab.world.spawn_many(900, lab.Transform(x, 0.5, z), lab.Body(), lab.Collider())
    lab.run(0.2)
    assert len(lab.events()) == 900


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="reads x86 assembly")
def test_the_hot_loops_are_vector_instructions():
    compiled = numba.njit("int64(int64)", error_model="numpy")(trees.bias_forces.function)
    (assembly,) = compiled.inspect_asm().values()
    packed, scalar = (
        len(re.findall(rf"\bv?(?:add|sub|mul|div|fn?m(?:add|sub)\d+){kind}\b", assembly)) for kind in ("pd", "sd")
    )
    assert packed > 200
    assert scalar < packed / 50


def test_a_foot_of_one_gram_carries_a_hundred_kilograms():
    lab = Lab("simd")
    floor, load, foot = lab.floor(), lab.body(y=1, radius=0.3, mass=100), lab.body(y=0.1, radius=0.1, mass=0.001)
    lab.joint(keel.JointType.SLIDER, 0, load, parent_y=1.0, axis_x=0.0, axis_y=1.0)
    lab.joint(keel.JointType.FIXED, load, foot, parent_y=-0.9)
    lab.run(1)
    assert lab.read(foot, "y") == approx(0.1, abs=0.003)
    assert lab.physics.impulse(foot, floor) * 60 == approx(981, rel=0.01)


def test_an_overlap_that_joints_cannot_undo_stays_calm():
    """Two rods hang from one point, inside each other whichever way they swing."""
    lab = Lab("simd", worlds=True)
    hub, rods = lab.body(y=0.5, radius=0.05), [lab.body(y=-0.2, half=(0.1, 0.3)) for _ in range(2)]
    lab.joint(keel.JointType.BALL, 0, hub, parent_y=0.6, child_y=0.1)
    for rod, kind in zip(rods, (keel.JointType.FIXED, keel.JointType.BALL)):
        lab.joint(kind, hub, rod, parent_y=-0.5, child_y=0.2)
    lab.start(worlds=16)
    lab.physics.apply_impulse(rods[1], *np.random.default_rng(0).normal(0, 0.3, (3, 16)))
    speeds = lab.run(5, lambda: np.abs(lab.read(rods[0], "vel_x")).max())
    assert max(speeds) < 5


def test_a_jointed_flap_bears_a_hundred_times_its_weight():
    lab = Lab("simd")
    lab.floor()
    flap, crate = lab.body(y=0.1, half=(0.5, 0.1)), lab.body(y=0.6, half=(0.4, 0.4), mass=100)
    lab.joint(keel.JointType.HINGE, 0, flap, parent_x=-0.5, parent_y=0.1, child_x=-0.5)
    lab.run(3)
    assert lab.read(crate, "y") == approx(0.6, abs=0.01)


@pytest.mark.parametrize("engine", ["simd", "simd-2d"])
def test_a_ball_that_is_knocked_at_a_thin_wall_stays_before_it(engine):
    lab = Lab(engine, gravity=0, worlds=True)
    lab.body(kind=STATIC, half=(0.002, 1, 1))
    hammer, ball = lab.body(-1, radius=0.01, mass=5, vx=30), lab.body(-0.03, radius=0.01, mass=0.01)
    lab.start(worlds=16)
    lab.world.set(hammer, lab.Transform, x=np.linspace(-1.125, -1, 16))
    lab.run(0.2)
    assert lab.read(ball, "x") == approx(-0.012, abs=0.003)

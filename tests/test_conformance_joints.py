"""Joints against closed forms, on every engine."""

import math

import numpy as np
import pytest
from lab import KINEMATIC, STATIC, G
from pytest import approx
from scipy.spatial.transform import Rotation

import keel_gym as keel
from keel_gym import JointType, Motor

HINGE, SLIDER, FIXED, SPRING, BALL = JointType


def period(values):
    rising = np.flatnonzero((values[:-1] < 0) & (values[1:] >= 0))
    times = rising - values[rising] / (values[rising + 1] - values[rising])
    return np.diff(times).mean() / 60


def test_a_pendulum_keeps_its_period_and_swing(new_lab):
    lab = new_lab()
    bob = lab.body(radius=0.1)
    hinge = lab.joint(HINGE, 0, bob, child_y=1.0, position=0.2)
    angles = lab.track(hinge, "position", 8)
    moment = 1 + lab.physics.inertia(bob).max()
    assert period(angles) == approx(2 * math.pi * math.sqrt(moment / G) * (1 + 0.2**2 / 16), rel=0.003)
    assert angles[-125:].max() == approx(0.2, rel=0.03)


def test_a_spring_keeps_its_period_and_its_damping(new_lab):
    lab = new_lab()
    weight = lab.body(y=-1.5, mass=2)
    spring = lab.joint(SPRING, 0, weight, stiffness=80, rest_length=1, damping=0.8)
    stretch = lab.track(spring, "position", 6)[1:] - (1 + 2 * G / 80)
    assert period(stretch) == approx(2 * math.pi / math.sqrt(40), rel=0.005)
    assert stretch[280:].max() == approx((0.5 - 2 * G / 80) * math.exp(-0.2 * 5 * period(stretch)), rel=0.03)


@pytest.mark.parametrize("kind", [HINGE, SLIDER])
def test_motors_and_limits(new_lab, kind):
    lab = new_lab(gravity=0)
    base, wheel = lab.body(kind=STATIC, angle=0.4), lab.body(mass=2, angle=0.4)
    joint = lab.joint(kind, base, wheel, motor=Motor.TORQUE, target=5, max_force=3, lower=-1, upper=9)
    inertia = lab.physics.inertia(wheel).max() if kind == HINGE else 2

    def after(seconds, **fields):
        lab.world.set(joint, lab.Joint, **fields)
        lab.run(seconds)
        return lab.read(joint, "position"), lab.read(joint, "velocity")

    assert after(0.1)[1] == approx(0.3 / inertia, rel=1e-3)
    assert after(0.1, motor=Motor.VELOCITY, target=-50)[1] == approx(0, abs=1e-3)
    assert after(0.5, target=2, max_force=500)[1] == approx(2, rel=1e-3)
    assert after(3, motor=Motor.POSITION, target=7.5, gain=5) == approx((7.5, 0), abs=1e-3)
    assert after(2, motor=Motor.VELOCITY, target=2, max_force=5) == approx((9, 0), abs=0.01)
    assert after(3, motor=Motor.TORQUE, target=-3, position=-0.9) == approx((-1, 0), abs=0.01)
    assert after(1, motor=Motor.OFF, position=0, velocity=2, damping=inertia)[1] == approx(2 / math.e, rel=0.01)


def test_a_fixed_joint_makes_one_body_and_shares_an_impulse(new_lab):
    lab = new_lab(gravity=0)
    a, b = lab.body(), lab.body(0.6, mass=3)
    lab.joint(FIXED, a, b, parent_x=0.6)
    lab.physics.apply_impulse(b, *lab.xy(8, 0))
    lab.run(1)
    assert [lab.read(a, "vel_x"), lab.read(b, "vel_x")] == approx([2, 2], abs=1e-3)
    assert lab.read(b, "x") - lab.read(a, "x") == approx(0.6, abs=1e-3)
    assert not lab.events()


def test_a_swinging_chain_does_not_drift_apart(new_lab):
    lab = new_lab()
    links, parent = [], 0
    for index in range(4):
        links.append(lab.body(index + 0.5, half=(0.4, 0.05, 0.05)))
        lab.joint(HINGE, parent, links[-1], parent_x=0.5 * bool(parent), child_x=-0.5)
        parent = links[-1]

    def widest_gap():
        x, y, angle = (np.array([lab.read(link, each) for link in links]) for each in ("x", "y", "angle"))
        centres, halves = x + 1j * y, 0.5 * np.exp(1j * angle)
        return np.abs(centres - halves - np.r_[0, (centres + halves)[:-1]]).max()

    assert max(lab.run(20, widest_gap)) < 0.02


def test_a_kinematic_cart_swings_its_pendulum(new_lab):
    lab = new_lab(gravity=0)
    cart, bob = lab.body(kind=KINEMATIC), lab.body(y=-1, radius=0.01)
    hinge = lab.joint(HINGE, cart, bob, child_y=1.0)
    lab.app.step()
    lab.physics.set_velocity(cart, *lab.xy(0.5, 0))
    lab.run(0.2)
    assert lab.read(hinge, "velocity") == approx(-0.5, rel=0.02)


def test_posing(new_lab):
    lab = new_lab(gravity=0)
    root, arm = lab.body(), lab.body(1)
    hinge = lab.joint(HINGE, root, arm, child_x=-1.0)
    lab.app.step()
    lab.world.set(hinge, lab.Joint, position=math.pi / 2)
    lab.physics.set_position(root, *lab.xy(5, 0))
    lab.app.step()
    assert [lab.read(arm, each) for each in ("x", "y", "angle")] == approx([5, 1, math.pi / 2], abs=1e-6)
    lab.world.set(arm, lab.Transform, x=9)
    with pytest.raises(keel.PhysicsError, match="does not fit the joint"):
        lab.app.step()
    lab.world.set(arm, lab.Transform, x=6, y=0, **{lab.rotation: 0})
    lab.app.step()
    assert lab.read(hinge, "position") == approx(0, abs=1e-6)


def test_a_ball_joint_makes_a_conical_pendulum(new_lab_3d):
    lab = new_lab_3d()
    tilt, rate = 0.5, math.sqrt(G / math.cos(0.5))
    bob = lab.body(math.sin(tilt), -math.cos(tilt), angle=tilt, radius=0.02)
    lab.physics.set_velocity(bob, 0, 0, -rate * math.sin(tilt))
    lab.physics.set_angular_velocity(bob, 0, rate, 0)
    lab.joint(BALL, 0, bob, child_y=1.0)
    assert lab.track(bob, "y", 2) == approx(-math.cos(tilt), abs=0.01)
    assert [lab.read(bob, "x"), lab.read(bob, "z")] == approx(
        np.array([math.cos(2 * rate), -math.sin(2 * rate)]) * math.sin(tilt), abs=0.03
    )


@pytest.mark.parametrize("stiffness, damping", [(1e6, 300), (2e4, 1e4)])
def test_no_spring_is_too_stiff_for_the_substeps(new_lab, stiffness, damping):
    lab = new_lab(substeps=2)
    spring = lab.joint(SPRING, 0, lab.body(y=-1), stiffness=stiffness, damping=damping, rest_length=1)
    lab.run(5)
    assert lab.read(spring, "position") - 1 == approx(G / stiffness, rel=0.02)


def test_a_loop_holds_or_is_refused(new_lab):
    lab = new_lab()
    plank = lab.body(half=(1, 0.1))
    for end in (-1.0, 1.0):
        lab.joint(HINGE, 0, plank, parent_x=end, child_x=end)
    if lab.engine == "pybullet":
        with pytest.raises(keel.PhysicsError, match="only into trees"):
            lab.app.step()
    else:
        assert lab.track(plank, "y", 1) == approx(0, abs=0.005)


def test_a_chain_straining_at_its_limits_is_the_same_in_any_batch(new_lab):
    """With every motor and limit active at once, any change in the solver's order would show."""
    results = []
    for worlds in (1, 5):
        lab = new_lab(worlds=True)
        lab.floor()
        links = [lab.body(0.5 * index, 1, half=(0.2, 0.1), mass=1 + 3 * (index % 2)) for index in range(7)]
        for index, pair in enumerate(zip(links, links[1:])):
            motor = {"motor": Motor.VELOCITY, "target": 3 * (-1) ** index, "max_force": 40}
            lab.joint(HINGE, *pair, parent_x=0.25, child_x=-0.25, lower=-0.1, upper=0.1, **motor)
        lab.start(worlds)
        lab.run(1)
        results += [row.tobytes() for row in lab.world.get(links, lab.Transform)]
    assert len(set(results)) == 1


def rods(lab, count, length, kind=HINGE, **joint):
    """A free chain along X, of rods that weigh 1 kg."""
    links = [lab.body(index * length, half=(0.4 * length, 0.05 * length, 0.05 * length)) for index in range(count)]
    joints = [
        lab.joint(kind, *pair, parent_x=length / 2, child_x=-length / 2, **joint) for pair in zip(links, links[1:])
    ]
    return links, joints


def kinetic_energy(lab, links):
    total = 0
    for link in links:
        velocity, spin = (np.array([lab.read(link, field + axis) for axis in "xyz"]) for field in ("vel_", "ang_vel_"))
        own = Rotation.from_quat(lab.physics.orientation(link).copy()).inv().apply(spin)
        total += (velocity @ velocity + lab.physics.inertia(link) @ own**2) / 2
    return total


@pytest.mark.parametrize("kind", [HINGE, BALL])
@pytest.mark.parametrize("kick", [5, 30])
def test_a_whirling_chain_keeps_its_energy_and_momentum(new_lab_3d, kind, kick):
    """pybullet's error goes with the turn in a substep, so there it gets the substeps that the manual asks for."""
    rough = new_lab_3d.engine == "pybullet"
    lab = new_lab_3d(gravity=0, substeps=16 * kick if rough else None)
    links, _ = rods(lab, 5, 0.3, kind)
    lab.physics.apply_impulse(links[-1], 0, kick, 0.3 * kick)
    lab.app.step()
    energies = np.array(lab.run(10 / kick if rough else 4, lambda: kinetic_energy(lab, links)))
    assert energies == approx(energies[0], rel=0.05)
    assert sum(lab.read(link, "vel_y") for link in links) == approx(kick, rel=0.05)


def test_a_motors_work_becomes_a_chains_energy(new_lab_3d):
    lab = new_lab_3d(gravity=0)
    links, (hinge,) = rods(lab, 2, 1.0, motor=Motor.TORQUE, target=1.5)
    lab.run(0.4)
    assert lab.read(hinge, "velocity") > 5
    assert kinetic_energy(lab, links) == approx(1.5 * lab.read(hinge, "position"), rel=0.04)


def test_a_door_that_scrapes_the_floor_stays_on_its_hinge(new_lab_3d):
    lab = new_lab_3d()
    lab.floor(friction=0)
    door = lab.body(0.5, 0.499, half=(0.5, 0.5, 0.02))
    hinge = lab.joint(HINGE, 0, door, parent_y=0.499, child_x=-0.5, axis_y=1.0, axis_z=0.0, velocity=1.0)
    lab.run(1)
    assert [lab.read(hinge, "position"), lab.read(door, "y")] == approx([1, 0.499], abs=0.002)


def test_a_light_lever_bears_a_heavy_load_on_its_tip(new_lab_3d):
    """The floor carries the load's weight by its share of the lever's length."""
    lab = new_lab_3d()
    floor = lab.floor(friction=0)
    tip, load = lab.body(2, 0.1, radius=0.1, mass=0.1), lab.body(0.5, 0.1, radius=0.05, mass=100)
    lab.joint(HINGE, 0, tip, parent_y=0.1, child_x=-2.0)
    lab.joint(FIXED, tip, load, parent_x=-1.5)
    lab.run(1)
    assert lab.physics.impulse(tip, floor) * 60 == approx((0.1 + 100 / 4) * G, rel=0.01)
    assert lab.read(load, "y") == approx(0.1, abs=0.001)


def test_a_whirling_arm_leaves_its_neighbours_alone(new_lab_3d):
    """Neither a wheel on the same base nor the other worlds feel it."""
    rows = []
    for kicks in ([4.0], [0.0, 4.0, 1.5]):
        lab = new_lab_3d(gravity=0, worlds=True)
        links, _ = rods(lab, 5, 0.3, BALL)
        lab.world.set(links[0], lab.Body, body_type=STATIC)
        wheel = lab.body(y=5)
        axle = lab.joint(HINGE, links[0], wheel, parent_y=5.0, velocity=4.0)
        lab.start(len(kicks))
        lab.physics.apply_impulse(links[2], 0, np.array(kicks), 0.3 * np.array(kicks))
        lab.run(2)
        assert lab.read(axle, "velocity") == approx(4, rel=1e-6)
        rows.append(lab.world.get(links, lab.Transform)[kicks.index(4.0)].tobytes())
    assert rows[0] == rows[1]

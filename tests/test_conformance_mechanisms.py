"""Ordinary mechanisms at default settings, against closed forms, on every engine."""

import math

import numpy as np
import pytest
from lab import STATIC, G
from pytest import approx

import keel_gym as keel
from keel_gym import JointType, Motor, ShapeType3D
from keel_gym.physics import add_mesh, spawn_chain

HINGE, SLIDER, FIXED, SPRING, BALL = JointType


def limit(lab, simd, others, **by_engine):
    """The most error that this engine may show. With None, its library's solver is not held to any."""
    most = simd if lab.engine == "simd" else by_engine.get(lab.engine, others)
    if most is None:
        pytest.skip(f"the manual gives {lab.engine}'s figure")
    return most


def chain(lab, masses, length, kind=HINGE, thickness=0.015, **joint):
    """Level bars from the origin, which collide with nothing. Returns them and their joints."""
    bars, joints, half = [0], [], length / 2
    for index, mass in enumerate(masses):
        bars.append(lab.body(half + index * length, mass=mass, half=(half, thickness, thickness), mask_bits=0))
        joints.append(lab.joint(kind, *bars[-2:], parent_x=half * bool(index), child_x=-half, **joint))
    return bars[1:], joints


def wheel(lab, kind, mass=2.0, y=0.0, **joint):
    """A ball on a joint through its centre. Returns the joint, and the inertia along it."""
    ball = lab.body(y=y, mass=mass, radius=0.3, mask_bits=0)
    return lab.joint(kind, 0, ball, parent_y=y, **joint), lab.physics.inertia(ball).max() if kind == HINGE else mass


def place(lab, body):
    return np.array([lab.read(body, axis) for axis in lab.physics.dimension.axes])


def speed(lab, body):
    return math.hypot(*(lab.read(body, f"vel_{axis}") for axis in lab.physics.dimension.axes))


def coordinates(lab, joint):
    return lab.read(joint, "position"), lab.read(joint, "velocity")


# Chains


@pytest.mark.parametrize(
    "masses, length, joint",
    [
        ([0.5] * 5, 0.2, {"motor": Motor.POSITION}),
        ([2] * 11, 0.15, {"motor": Motor.POSITION, "max_force": 2000}),
        ([0.5, 0.5, 8], 0.25, {"motor": Motor.VELOCITY, "max_force": 300}),
        ([3, 0.2] * 4, 0.5, {"kind": FIXED}),
    ],
)
def test_a_level_arm_holds_still(new_lab, masses, length, joint):
    lab = new_lab()
    bars, _ = chain(lab, masses, length, **joint)
    lab.run(2)
    assert np.abs(lab.track(bars[-1], "y", 1)).max() < limit(lab, 0.003, 0.02) * length * len(masses)


def test_each_motor_of_a_level_arm_bears_what_lies_beyond_it(new_lab):
    lab = new_lab()
    _, joints = chain(lab, [1.5] * 3, 0.4, motor=Motor.POSITION)
    lab.run(1)
    assert [lab.read(joint, "effort") for joint in joints] == approx(1.5 * G * 0.4 * np.array([9, 4, 1]) / 2, rel=0.01)


@pytest.mark.parametrize("links, load", [(6, 0.6), (14, 2.0)])
def test_a_loaded_rope_keeps_its_length_and_never_rises(new_lab, links, load):
    lab = new_lab()
    bars, _ = chain(lab, [0.02] * (links - 1) + [load], 0.08, thickness=0.008)
    ends, reach = np.array(lab.run(3, lambda: place(lab, bars[-1]))), 0.08 * (links - 0.5)
    assert np.linalg.norm(ends, axis=1).max() < 1.02 * reach
    assert ends[:, 1].min() < -0.9 * reach < 0.1 * reach > ends[:, 1].max()


@pytest.mark.parametrize("rate", [15, 85])
def test_a_free_hinge_keeps_its_speed(new_lab, rate):
    lab = new_lab(gravity=0)
    _, (hinge,) = chain(lab, [0.7], 0.3, velocity=rate)
    lab.run(5)
    assert coordinates(lab, hinge) == approx((5 * rate, rate), rel=0.02)


@pytest.mark.parametrize("length", [0.3, 1.0])
def test_a_double_pendulum_keeps_its_energy(new_lab, length):
    lab = new_lab()
    most = limit(lab, 0.05, 0.1, pybullet=None)
    bars, _ = chain(lab, [1, 1], length)

    def energy(bar):
        moment = np.max(lab.physics.inertia(bar))
        return (speed(lab, bar) ** 2 + moment * lab.read(bar, "spin") ** 2) / 2 + G * lab.read(bar, "y")

    assert abs(np.mean(lab.run(6, lambda: sum(map(energy, bars)))[-30:])) < most * 2 * G * length


def test_a_bead_flies_out_along_a_turning_rail(new_lab):
    """With armature a, (m + a) r'' = m w^2 r."""
    lab = new_lab(gravity=0)
    rail, bead = lab.body(mask_bits=0), lab.body(0.2, mass=0.5, radius=0.02, mask_bits=0)
    lab.joint(HINGE, 0, rail, motor=Motor.VELOCITY, target=4, velocity=4.0)
    slider = lab.joint(SLIDER, rail, bead, armature=1.5)
    lab.run(1)
    assert lab.read(slider, "position") == approx(0.2 * math.cosh(2), rel=0.02)


def test_a_wheel_leaves_its_turntable_turning(new_lab_3d):
    lab = new_lab_3d(gravity=0)
    table = lab.body(0, 0, keel.Inertia3D(0.02, 0.02, 0.02), radius=0.05, mask_bits=0)
    yaw = lab.joint(HINGE, 0, table, axis_y=1.0, axis_z=0.0)
    axle = lab.joint(HINGE, table, lab.body(half=(0.15, 0.15, 0.01), mask_bits=0))
    lab.world.set(yaw, lab.Joint, velocity=2)
    lab.world.set(axle, lab.Joint, velocity=45)
    lab.run(3)
    assert lab.read(yaw, "velocity") == approx(2, rel=limit(lab, 0.03, 0.05))


def test_a_cart_coasts_under_an_arm_that_whirls_across_its_rail(new_lab_3d):
    lab = new_lab_3d(gravity=0)
    cart = lab.body(mass=4, mask_bits=0)
    rail = lab.joint(SLIDER, 0, cart, axis_x=0.0, axis_z=1.0)
    upper, lower = (lab.body(x, half=(0.15, 0.01, 0.01), mask_bits=0) for x in (0.15, 0.45))
    lab.joint(HINGE, cart, upper, child_x=-0.15)
    elbow = lab.joint(HINGE, upper, lower, parent_x=0.15, child_x=-0.15)
    lab.world.set(rail, lab.Joint, velocity=-0.6)
    lab.world.set(elbow, lab.Joint, velocity=12)
    lab.run(4)
    assert coordinates(lab, rail) == approx((-2.4, -0.6), rel=0.005)


def test_a_gyroscope_stays_level(new_lab_3d):
    lab = new_lab_3d()
    most = limit(lab, 0.1, None)
    rotor = lab.body(0.08, half=(0.005, 0.12, 0.12))
    lab.physics.set_angular_velocity(rotor, 120, 0, 0)
    lab.joint(BALL, 0, rotor, child_x=-0.08)
    assert np.abs(lab.track(rotor, "y", 2)).max() < most * 0.08


# Motors


@pytest.mark.parametrize("stop", [-1.3, 0.2])
@pytest.mark.parametrize(
    "motor, target, more",
    [
        (Motor.VELOCITY, 9, {}),
        (Motor.VELOCITY, 1, {"max_force": 700}),
        (Motor.POSITION, 6, {}),
        (Motor.TORQUE, 200, {}),
        (Motor.PD, 4, {"kp": 3000, "kd": 20}),
    ],
)
def test_a_motor_stops_at_a_limit(new_lab, stop, motor, target, more):
    lab = new_lab(gravity=0)
    ends = {"lower": -abs(stop), "upper": abs(stop)}
    _, (hinge,) = chain(lab, [0.4], 0.3, motor=motor, target=math.copysign(target, stop), **ends, **more)
    assert np.abs(lab.track(hinge, "position", 2)).max() == approx(abs(stop), abs=limit(lab, 0.01, 0.02))
    assert coordinates(lab, hinge) == approx((stop, 0), abs=0.01)
    if "max_force" in more:
        assert abs(lab.read(hinge, "effort")) == approx(700, rel=0.01)


def test_a_slider_stops_at_a_limit_and_leaves_it(new_lab):
    lab = new_lab(gravity=0)
    slider, _ = wheel(lab, SLIDER, mass=0.03, lower=-0.015, upper=0.025, motor=Motor.TORQUE, target=-45)
    lab.run(1)
    assert lab.read(slider, "position") == approx(-0.015, abs=0.001)
    lab.world.set(slider, lab.Joint, target=0.0009)
    lab.run(1)
    assert lab.read(slider, "velocity") == approx(0.03, rel=0.02)


@pytest.mark.parametrize("target", [-9.0, 40.0])
def test_a_hinge_counts_its_turns(new_lab, target):
    lab = new_lab(gravity=0)
    hinge, _ = wheel(lab, HINGE, motor=Motor.POSITION, target=target)
    shares = lab.track(hinge, "position", 1.5) / target
    assert shares[-1] == approx(1, abs=1e-3)
    assert np.diff(shares).min() > -1e-6


@pytest.mark.parametrize("kind", [HINGE, SLIDER])
def test_a_pd_motor_answers_as_a_critically_damped_spring(new_lab, kind):
    lab = new_lab(gravity=0)
    joint, inertia = wheel(lab, kind, motor=Motor.PD, target=0.8)
    lab.world.set(joint, lab.Joint, kp=25 * inertia, kd=10 * inertia)
    times = np.arange(90) / 60
    assert lab.track(joint, "position", 1.5) == approx(0.8 * (1 - (1 + 5 * times) * np.exp(-5 * times)), abs=0.012)


@pytest.mark.parametrize("kp, kd", [(60, 4), (2e5, 3e3)])
def test_a_pd_motor_of_any_gain_sags_by_its_load_over_kp(new_lab, kp, kd):
    lab = new_lab(substeps=2)
    slider, mass = wheel(lab, SLIDER, mass=0.1, axis_x=0.0, axis_y=1.0, motor=Motor.PD, kp=kp, kd=kd, target=0.3)
    lab.run(2)
    assert 0.3 - lab.read(slider, "position") == approx(mass * G / kp, rel=0.02)
    assert lab.read(slider, "effort") == approx(mass * G, rel=0.01)


def test_a_pd_motor_presses_on_a_wall_with_kp_times_its_error(new_lab):
    lab = new_lab(gravity=0)
    wall, finger = lab.body(0.6, kind=STATIC, half=(0.5, 0.5)), lab.body(mass=0.05, radius=0.05)
    slider = lab.joint(SLIDER, 0, finger, motor=Motor.PD, kp=400, kd=60, target=0.1)
    lab.run(2)
    assert [lab.read(slider, "effort"), 60 * lab.physics.impulse(finger, wall)] == approx([20, 20], rel=0.02)


@pytest.mark.parametrize("kind", [HINGE, SLIDER])
@pytest.mark.parametrize("motor", [Motor.TORQUE, Motor.VELOCITY, Motor.POSITION, Motor.PD])
def test_every_motor_keeps_to_its_force_and_its_speed(new_lab, kind, motor):
    lab = new_lab(gravity=0)
    joint, inertia = wheel(lab, kind, motor=motor, target=-100, kp=500, kd=50, max_speed=1.5)
    lab.world.set(joint, lab.Joint, max_force=3 * inertia)
    lab.run(0.25)
    assert [lab.read(joint, "velocity"), lab.read(joint, "effort")] == approx([-0.75, -3 * inertia], rel=0.01)
    lab.run(0.75)
    assert [lab.read(joint, "velocity"), lab.read(joint, "effort")] == approx([-1.5, 0], abs=0.01)


def test_effort_is_the_mean_over_the_tick(new_lab):
    lab = new_lab(gravity=0)
    slider, mass = wheel(lab, SLIDER, motor=Motor.VELOCITY, target=0.5)
    lab.app.step()
    assert lab.read(slider, "effort") == approx(mass * 0.5 * 60, rel=1e-3)


@pytest.mark.parametrize("force, mass", [(25, 0.01), (120, 0.3)])
def test_fingers_hold_a_cube_and_stay_outside_it(new_lab, force, mass):
    lab = new_lab()
    cube = lab.body(half=(0.03, 0.03), mass=mass, friction=1)
    for side in (-1.0, 1.0):
        finger = lab.body(0.04 * side, half=(0.008, 0.04, 0.02), mass=0.15, friction=1)
        lab.joint(SLIDER, 0, finger, parent_x=0.04 * side, axis_x=-side, motor=Motor.TORQUE, target=force)
    lab.run(3)
    assert lab.read(finger, "x") - lab.read(cube, "x") == approx(0.038, abs=limit(lab, 0.001, 0.0015))
    assert lab.read(cube, "y") == approx(0, abs=0.005)


# What resists in a joint


@pytest.mark.parametrize("mass, damping", [(0.01, 0.02), (0.2, 40.0)])
def test_any_damping_lets_a_light_link_creep_down(new_lab, mass, damping):
    """From level, sin(angle) = -tanh(m g l t / damping)."""
    lab = new_lab(substeps=4)
    _, (hinge,) = chain(lab, [mass], 0.04, thickness=0.005, damping=damping)
    lab.run(1.5)
    assert lab.read(hinge, "position") == approx(-math.asin(math.tanh(mass * G * 0.02 * 1.5 / damping)), rel=0.03)


@pytest.mark.parametrize("kind", [HINGE, SLIDER])
def test_armature_adds_to_a_joints_inertia(new_lab, kind):
    lab = new_lab(gravity=0)
    joint, inertia = wheel(lab, kind, armature=0.9, motor=Motor.TORQUE, target=2, velocity=-1.0)
    lab.run(1)
    assert lab.read(joint, "velocity") == approx(2 / (inertia + 0.9) - 1, rel=1e-3)


@pytest.mark.parametrize("kind", [HINGE, SLIDER])
def test_dry_friction_holds_slips_and_loads_a_servo(new_lab, kind):
    lab = new_lab(gravity=0)
    joint, inertia = wheel(lab, kind, friction=0.5, motor=Motor.TORQUE, target=0.45)
    lab.run(0.5)
    assert coordinates(lab, joint) == approx((0, 0), abs=1e-5)
    lab.world.set(joint, lab.Joint, target=-0.7)
    lab.run(0.5)
    assert lab.read(joint, "velocity") == approx(-0.1 / inertia, rel=0.01)
    lab.world.set(joint, lab.Joint, motor=Motor.VELOCITY, target=1, max_force=50)
    lab.run(0.5)
    assert [lab.read(joint, "velocity"), lab.read(joint, "effort")] == approx([1, 0.5], rel=0.01)


@pytest.mark.parametrize("kind", [HINGE, SLIDER])
@pytest.mark.parametrize("armature", [0.0, 0.5])
def test_a_spring_in_a_joint_swings_about_its_rest(new_lab, kind, armature):
    lab = new_lab(gravity=0)
    joint, inertia = wheel(lab, kind, rest_length=-0.4, stiffness=1, armature=armature)
    lab.world.set(joint, lab.Joint, stiffness=9 * (inertia + armature))
    assert lab.track(joint, "position", 3) == approx(0.4 * (np.cos(np.arange(180) / 20) - 1), abs=0.012)


def test_a_spring_of_any_stiffness_in_a_joint_bears_its_load(new_lab):
    lab = new_lab(substeps=1)
    slider, mass = wheel(lab, SLIDER, axis_x=0.0, axis_y=1.0, stiffness=5e6, damping=5e4)
    lab.run(2)
    assert lab.read(slider, "position") == approx(-mass * G / 5e6, rel=0.02)


def test_a_mimic_joint_follows_and_loads_its_leader(new_lab):
    lab = new_lab(gravity=0)
    hinge, moment = wheel(lab, HINGE, motor=Motor.TORQUE, target=0.3)
    slider, mass = wheel(lab, SLIDER, y=2, mimic=hinge, mimic_ratio=-0.25, mimic_offset=0.1, position=0.1)
    lab.run(1)
    angle, rate = coordinates(lab, hinge)
    assert rate == approx(0.3 / (moment + mass * 0.25**2), rel=0.01)
    assert coordinates(lab, slider) == approx((0.1 - 0.25 * angle, -0.25 * rate), abs=1e-3)


def test_stacked_joints_let_a_body_fall_and_spin_in_a_plane(new_lab):
    lab = new_lab()
    body = lab.body(mass=3, half=(0.4, 0.1))
    across = lab.joint(SLIDER, 0, body, velocity=2.0)
    up = lab.joint(SLIDER, 0, body, axis_x=0.0, axis_y=1.0, stacked=True)
    turn = lab.joint(HINGE, 0, body, stacked=True, motor=Motor.TORQUE, target=0.34)
    if lab.engine == "pymunk":
        with pytest.raises(keel.PhysicsError, match=r"stacked.*simd"):
            lab.app.step()
        return
    lab.run(1)
    assert [lab.read(joint, "velocity") for joint in (across, up, turn)] == approx([2, -G, 2], rel=1e-3)
    assert [lab.read(body, each) for each in ("x", "y", "angle")] == approx([2, -G / 2, 1], rel=0.01)


def test_every_kind_of_drive_is_the_same_in_any_batch(new_lab):
    results = []
    for worlds in (1, 5):
        lab = new_lab(worlds=True)
        lab.body(0.8, -0.6, kind=STATIC, half=(2, 0.2))
        bars, joints = chain(lab, [1, 0.3, 2, 0.5], 0.3, lower=-0.7, upper=0.5, friction=0.1, damping=2.0)
        lab.world.set(bars[-1], lab.Collider, mask_bits=1)
        lab.world.set(joints[0], lab.Joint, motor=Motor.PD, kp=20, kd=1, max_force=9)
        lab.world.set(joints[1], lab.Joint, motor=Motor.VELOCITY, target=1, max_force=6, armature=0.1)
        lab.world.set(joints[3], lab.Joint, mimic=joints[2], stiffness=3)
        lab.start(worlds)
        lab.world.set(joints[0], lab.Joint, target=np.arange(worlds) - worlds // 2)
        lab.run(1)
        results.append(lab.world.get(joints, lab.Joint)[worlds // 2].tobytes())
    assert results[0] == results[1]


# Contacts


@pytest.mark.parametrize("size, wall, pace", [(0.004, 0.003, 7), (0.03, 0.01, 60), (0.005, 0.02, 300)])
@pytest.mark.parametrize("shape", ["ball", "box", "compound"])
def test_a_small_fast_body_meets_a_thin_wall(new_lab, size, wall, pace, shape):
    lab = new_lab(gravity=0)
    lab.body(kind=STATIC, half=(wall / 2, 3, 3), bounce=1)
    form = {"half": (size, size)} if shape == "box" else {"radius": size}
    shots = [
        lab.body(-0.3 - 0.013 * pace * k / 7, 0.3 * k - 1, mass=0.02, vx=pace, bounce=0.5, **form) for k in range(7)
    ]
    for shot in shots if shape == "compound" else ():
        lab.world.spawn(lab.Transform(x=-size), lab.collider(radius=size), keel.Part(shot))
    lab.run(0.2)
    assert max(lab.read(shot, "x") for shot in shots) < 0
    assert [lab.read(shot, "vel_x") for shot in shots] == approx([-pace / 2] * 7, rel=0.05)


def test_a_fast_body_is_not_slowed_by_a_near_miss(new_lab):
    lab = new_lab(gravity=0)
    lab.body(0, 0.525, kind=STATIC, half=(0.01, 0.5, 0.5))
    ball = lab.body(-1, 0, keel.CenterOfMass(x=0.001), radius=0.02, vx=40)
    assert not any(lab.run(0.1, lab.events))
    assert lab.read(ball, "x") == approx(3)


def test_a_fast_world_does_not_change_its_neighbours(new_lab):
    results = []
    for pace in (0.0, 80.0):
        lab = new_lab(worlds=True)
        lab.floor()
        ball = lab.body(y=0.3, radius=0.02, vx=1, bounce=0.6)
        lab.start(worlds=3)
        lab.physics[[1]].set_velocity(ball, *lab.xy(1, -pace))
        lab.run(0.5)
        results.append(lab.world[[0, 2]].get(ball, lab.Transform).tobytes())
    assert results[0] == results[1]


@pytest.mark.parametrize("count, pace", [(1, 0.03), (3, 0.12), (6, 2.5)])
def test_a_row_of_balls_passes_on_any_speed(new_lab, count, pace):
    lab = new_lab(gravity=0)
    balls = [lab.body(0.102 * k, radius=0.05, vx=pace * (k == 0), bounce=1, friction=0) for k in range(count + 1)]
    lab.run(0.5)
    assert [lab.read(ball, "vel_x") for ball in balls] == approx([0] * count + [pace], abs=0.05 * pace)


def test_a_slow_impact_bounces_on_a_table(new_lab):
    lab = new_lab()
    lab.floor()
    lab.body(0.7, 0.5, kind=STATIC, half=(0.5, 0.5), bounce=1, friction=0)
    puck = lab.body(0.0903, 0.1, radius=0.1, vx=0.12, bounce=0.9, friction=0)
    lab.run(1)
    assert lab.read(puck, "vel_x") == approx(-0.9 * 0.12, rel=0.02)
    assert lab.track(puck, "vel_y", 0.3) == approx(0, abs=0.005)


@pytest.mark.parametrize("bounce", [0.5, 0.7, 0.9])
@pytest.mark.parametrize("offset", [0.0, -0.01])
def test_a_bouncy_body_comes_to_rest(new_lab, bounce, offset):
    lab = new_lab()
    lab.floor()
    ball = lab.body(0, 0.13, keel.CenterOfMass(y=offset), radius=0.1, bounce=bounce)
    lab.run(3)
    assert lab.track(ball, "vel_y", 0.3) == approx(0, abs=0.005)


def test_an_elastic_ball_keeps_its_height(new_lab):
    lab = new_lab()
    lab.floor()
    ball = lab.body(y=0.39, radius=0.04, bounce=1)
    assert lab.track(ball, "y", 6)[-60:].max() - 0.04 == approx(0.35, rel=limit(lab, 0.05, 0.1))


def test_a_cube_dropped_flat_lands_below(new_lab):
    lab = new_lab()
    lab.floor()
    cube = lab.body(y=0.8, half=(0.15, 0.15), bounce=0.4)
    lab.run(3)
    assert place(lab, cube) == approx(lab.xy(0, 0.15), abs=0.02)


@pytest.mark.parametrize("side, count", [(0.03, 5), (0.2, 12)])
def test_a_stack_rests(new_lab, side, count):
    lab = new_lab()
    lab.floor(friction=0.5, bounce=0.3)
    for level in range(count):
        top = lab.body(
            0.03 * side * (level % 2), side * (level + 0.5), half=(side / 2,) * 2, mass=500 * side**3, bounce=0.3
        )
    start, most = place(lab, top), limit(lab, 0.005, 0.01)
    assert max(lab.run(6, lambda: speed(lab, top))[-30:]) < most
    assert place(lab, top) == approx(start, abs=most)


def test_a_small_cube_bears_a_heavy_one(new_lab):
    lab = new_lab()
    most = limit(lab, 0.005, None)
    lab.floor()
    lab.body(y=0.03, half=(0.03, 0.03), mass=0.2)
    top = lab.body(y=0.09, half=(0.03, 0.03), mass=16)
    lab.run(4)
    assert place(lab, top) == approx(lab.xy(0, 0.09), abs=most)


def slide(lab, half, pace):
    """How far a box slides, over how far it should."""
    box = lab.body(y=half, half=(half, half))
    lab.run(0.5)
    lab.world.set(box, lab.Body, vel_x=pace)
    lab.run(2)
    return lab.read(box, "x") / (pace**2 / (2 * 0.2 * G))


@pytest.mark.parametrize("half, pace", [(0.06, 2.0), (0.25, 3.5)])
def test_a_box_slides_over_flush_tiles(new_lab, half, pace):
    lab = new_lab()
    for tile in range(7):
        lab.body(0.6 * tile, -0.1, kind=STATIC, half=(0.3, 0.1, 1), friction=0.4)
    assert slide(lab, half, pace) == approx(1, abs=0.05)


@pytest.mark.parametrize("half, pace", [(0.06, 2.0), (0.25, 3.5)])
def test_a_box_slides_over_a_flat_mesh(new_lab_3d, half, pace):
    lab = new_lab_3d()
    corners = [(0.7 * i - 1, 0, 0.7 * j - 1.2) for i in range(8) for j in range(5)]
    cells = [5 * i + j for i in range(7) for j in range(4)]
    mesh = add_mesh(lab.world, corners, [face for a in cells for face in ((a, a + 1, a + 6), (a, a + 6, a + 5))])
    lab.world.spawn(
        lab.Transform(), lab.Body(body_type=STATIC), lab.Collider(ShapeType3D.MESH, mesh_id=mesh, friction=0.4)
    )
    assert slide(lab, half, pace) == approx(1, abs=0.05)


@pytest.mark.parametrize("shape", [ShapeType3D.CAPSULE, ShapeType3D.CYLINDER])
@pytest.mark.parametrize("radius, height", [(0.004, 0.15), (0.025, 0.06)])
def test_a_thin_roller_lies_still(new_lab_3d, shape, radius, height):
    lab = new_lab_3d()
    lab.floor(bounce=0.3)
    pose = lab.Transform(y=radius, rot_x=math.pi / 2, rot_y=0.7)
    roller = lab.world.spawn(pose, lab.Body(mass=0.1), lab.Collider(shape, radius, height))
    lab.run(5)
    assert place(lab, roller) == approx((0, radius, 0), abs=0.01)
    assert lab.read(roller, "y") == approx(radius, abs=5e-4)


def test_a_cylinder_rolls_down_a_plane_and_another_stands(new_lab_3d):
    lab = new_lab_3d()
    slope, radius = 0.2, 0.1
    lab.world.spawn(lab.Transform(), lab.Body(body_type=STATIC), lab.Collider(ShapeType3D.PLANE, friction=1))
    lab.physics.set_gravity(G * math.sin(slope), -G * math.cos(slope), 0)
    rolling, standing = (
        lab.world.spawn(pose, lab.Body(), lab.Collider(ShapeType3D.CYLINDER, radius, 0.3, friction=1))
        for pose in (lab.Transform(y=radius, rot_x=math.pi / 2), lab.Transform(y=0.15, z=300))
    )
    lab.run(1)
    assert lab.read(rolling, "vel_x") == approx(2 / 3 * G * math.sin(slope), rel=0.03)
    assert place(lab, standing) == approx((0, 0.15, 300), abs=0.005)


@pytest.mark.parametrize("radius", [0.0, 0.05])
@pytest.mark.parametrize("half, pace", [(0.06, 2.0), (0.25, 3.5)])
def test_a_box_slides_along_a_chain(new_lab_2d, radius, half, pace):
    lab = new_lab_2d()
    points = [(0.07 * k - 1, -radius) for k in range(70)]
    ground = spawn_chain(lab.world, points, lab.Collider(friction=0.4, segment_radius=radius))
    assert slide(lab, half, pace) == approx(1, abs=0.03)
    assert lab.physics.touching(ground)


def test_a_ball_swings_in_a_closed_chain(new_lab_2d):
    """It slides in a ring of 200 sides as a pendulum swings, and stays inside."""
    lab = new_lab_2d()
    angles = np.arange(200) * (2 * math.pi / 200)
    ring = 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    spawn_chain(lab.world, ring, lab.Transform(y=5), lab.Collider(friction=0, elasticity=0), closed=True)
    ball = lab.body(1.7 * math.sin(0.5), 5 - 1.7 * math.cos(0.5), radius=0.3)
    assert lab.track(ball, "x", 1.6).min() == approx(-1.7 * math.sin(0.5), rel=0.03)


@pytest.mark.parametrize(
    "points, message",
    [
        ([(0, 0)], "2 to 10,000 rows"),
        ("hill", "rows of"),
        ([(0, 0), (1, math.nan)], "finite"),
        ([(0, 0), (1, 1), (1, 1)], "point 2"),
    ],
)
def test_a_bad_chain_is_refused(points, message):
    with pytest.raises(keel.PhysicsError, match=message):
        spawn_chain(keel.App().world, points)


def test_a_contact_gives_its_whole_force(new_lab):
    """A sliding box is held up, and held back by friction."""
    lab = new_lab()
    floor, box = lab.floor(friction=0.6), lab.body(y=0.1, mass=3, half=(0.5, 0.1), vx=4)
    lab.run(0.3)
    simulation = lab.physics.simulation
    rows = simulation.engine.step(1 / 60, None)
    entities = simulation.layout.entities
    assert {*entities[rows["a"]], *entities[rows["b"]]} == {floor, box}
    sign, force = np.where(entities[rows["b"]] == box, 1, -1), 3 * G * np.array([-0.3, 1, 0])
    assert sign @ rows["total_impulse"] == approx(force / 60, abs=0.01)
    assert sign @ rows["last_force"] == approx(force, abs=1)
    centre = simulation.tables.motion["position"][0, simulation.layout.slot_of[box]]
    assert sign @ (rows["last_torque"] + np.cross(rows["point"] - centre, rows["last_force"])) == approx(0, abs=1)


def test_great_friction_acts_in_full_or_is_refused(new_lab):
    lab = new_lab()
    lab.floor(friction=5)
    slab = lab.body(y=0.01, half=(1, 0.01), friction=1)
    lab.run(0.3)
    lab.world.set(slab, lab.Collider, friction=4)
    lab.world.set(slab, lab.Body, vel_x=12)
    if lab.engine == "pybullet":
        with pytest.raises(keel.PhysicsError, match=r"is 20, and pybullet caps that at 10"):
            lab.app.step()
    else:
        lab.app.step(2)
        assert lab.read(slab, "vel_x") == approx(12 - 20 * G / 30, rel=0.05)

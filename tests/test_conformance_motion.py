"""Laws of motion against closed forms, on every engine."""

import math

import numpy as np
import pytest
from lab import KINEMATIC, STATIC, G
from pytest import approx

import keel_gym as keel


@pytest.mark.parametrize("substeps", [1, 4, 10])
def test_a_force_acts_for_the_whole_tick_along_world_axes_without_spin(new_lab, substeps):
    lab = new_lab(gravity=0, substeps=substeps)
    body = lab.body(y=5, angle=math.pi / 2, half=(0.5, 0.2))
    lab.run(1, lambda: lab.physics.apply_force(body, *lab.xy(1, 0)))
    assert [lab.read(body, each) for each in ("vel_x", "vel_y", "spin")] == approx([1, 0, 0], abs=1e-9)
    lab.run(0.5)
    assert lab.read(body, "vel_x") == approx(1)


def test_impulse_torque_and_force_at_a_point(new_lab):
    lab = new_lab(gravity=0)
    struck, turned, pushed = (lab.body(x=5 * index, mass=2, half=(0.3, 0.6)) for index in range(3))
    moment = 2 * (0.3**2 + 0.6**2) / 3
    lab.physics.apply_impulse(struck, *lab.xy(5, 0))
    lab.physics.apply_torque(turned, *([3] if lab.planar else [0, 0, 3]))
    lab.physics.apply_force(pushed, *lab.xy(0, 6), at=lab.xy(10.5, 0))
    lab.app.step()
    assert lab.read(struck, "vel_x") == approx(2.5)
    assert lab.read(turned, "spin") == approx(3 / moment / 60)
    assert [lab.read(pushed, "vel_y"), lab.read(pushed, "spin")] == approx([3 / 60, 3 / moment / 60])


def test_a_local_force_turns_with_the_body(new_lab):
    lab = new_lab(gravity=0)
    body = lab.body(angle=math.pi / 2)
    lab.physics.apply_force(body, *lab.xy(60, 0), local=True)
    lab.app.step()
    assert [lab.read(body, "vel_x"), lab.read(body, "vel_y")] == approx([0, 1], abs=1e-9)


@pytest.mark.parametrize("damping", [0.9, 40.0])
@pytest.mark.parametrize("offset", [0.0, 0.1])
def test_damping_is_exponential(new_lab, damping, offset):
    lab = new_lab(gravity=0)
    body = lab.body(0, 0, keel.CenterOfMass(x=offset), vx=10, spin=2, damping=damping)
    if not lab.planar:
        lab.world.set(body, lab.Body, ang_damping=damping)
    lab.run(0.25)
    assert [lab.read(body, "vel_x"), lab.read(body, "spin")] == approx(np.array([10, 2]) * math.exp(-damping / 4))


@pytest.mark.parametrize("rate", [10, 50, 144, 500])
def test_a_tick_lasts_exactly_dt(new_lab, rate):
    lab = new_lab()
    body = lab.body(vx=1)
    for _ in range(rate):
        lab.world.tick(1 / rate)
    assert [lab.read(body, "x"), lab.read(body, "vel_y")] == approx([1, -G])


@pytest.mark.parametrize("offset", [0.0, 0.1])
def test_free_fall_passes_100_metres_a_second(new_lab, offset):
    lab = new_lab()
    body = lab.body(0, 0, keel.CenterOfMass(x=offset))
    lab.run(15)
    assert lab.read(body, "vel_y") == approx(-G * 15)
    assert lab.read(body, "y") == approx(-G * 15**2 / 2, rel=1e-3)


@pytest.mark.parametrize("bounce", [0.5, 0.7, 0.9])
def test_bounce_height(new_lab, bounce):
    lab = new_lab()
    lab.floor()
    heights = np.linspace(1, 6, 11)
    balls = [lab.body(2 * index, height + 0.5, bounce=bounce) for index, height in enumerate(heights)]
    rows = np.array(lab.run(2.4, lambda: [[lab.read(ball, each) for ball in balls] for each in ("y", "vel_y")]))
    peaks = np.where(np.maximum.accumulate(rows[:, 1] > 0), rows[:, 0], 0).max(axis=0) - 0.5
    assert peaks == approx(bounce**2 * heights, rel=0.05)


@pytest.mark.parametrize("heading", [0.0, 0.6])
def test_sliding_distance(new_lab, heading):
    lab = new_lab()
    lab.floor(friction=0.8)
    box = lab.body(y=0.1, half=(0.5, 0.1), friction=0.5)
    lab.run(0.3)
    velocity = (4.0, 0.0) if lab.planar else (4 * math.cos(heading), 0.0, 4 * math.sin(heading))
    lab.physics.set_velocity(box, *velocity)
    lab.run(2)
    ends = [lab.read(box, axis) for axis in lab.physics.dimension.axes if axis != "y"]
    assert ends == approx(np.array(velocity[::2]) * 4 / (2 * 0.4 * G), rel=0.02, abs=0.01)


def test_a_sliding_ball_ends_up_rolling(new_lab):
    lab = new_lab()
    lab.floor()
    ball = lab.body(y=0.5, vx=7)
    lab.run(2)
    speed = 7 * (2 / 3 if lab.planar else 5 / 7)
    assert [lab.read(ball, "vel_x"), lab.read(ball, "spin")] == approx([speed, -speed / 0.5], rel=0.01)


@pytest.mark.parametrize("bounce", [0.0, 0.5, 1.0])
def test_collisions_keep_momentum(new_lab, bounce):
    lab = new_lab(gravity=0)
    light, heavy = lab.body(0, vx=4, bounce=1), lab.body(2.01, mass=3, bounce=bounce)
    impulse = sum(lab.run(1, lambda: lab.physics.impulse(light, heavy)))
    a, b = lab.read(light, "vel_x"), lab.read(heavy, "vel_x")
    assert a + 3 * b == approx(4)
    assert b - a == approx(4 * bounce, abs=0.02)
    assert impulse == approx(3 * b, rel=1e-3)


def test_five_boxes_stand_for_a_minute(new_lab):
    lab = new_lab()
    lab.floor()
    boxes = [lab.body(0.02 * (-1) ** level, 0.25 + 0.5 * level, half=(0.25, 0.25), bounce=0.3) for level in range(5)]
    lab.run(60)
    assert [lab.read(box, "y") for box in boxes] == approx(0.25 + 0.5 * np.arange(5), abs=0.015)
    assert abs(lab.read(boxes[-1], "x") - 0.02) < 0.02


def test_a_light_box_bears_one_a_hundred_times_heavier(new_lab):
    lab = new_lab()
    lab.floor()
    light, heavy = lab.body(y=0.25, half=(0.25, 0.25)), lab.body(y=0.75, mass=100, half=(0.25, 0.25))
    lab.run(10)
    assert [lab.read(each, axis) for each in (light, heavy) for axis in "xy"] == approx([0, 0.25, 0, 0.75], abs=0.025)


def test_pixels_and_metres_behave_alike(new_lab):
    ends = []
    for unit in (1, 100):
        lab = new_lab(gravity=G * unit)
        lab.floor(size=50 * unit)
        boxes = [lab.body(0, (0.3 + 0.55 * k) * unit, half=(0.25 * unit,) * 2) for k in range(3)]
        ball = lab.body(2 * unit, 2 * unit, radius=0.2 * unit, vx=unit, bounce=0.5)
        lab.run(3)
        ends.append([lab.read(each, axis) / unit for each in (*boxes, ball) for axis in "xy"])
    assert ends[1] == approx(ends[0], abs=0.01)


@pytest.mark.parametrize("shape", ["box", "capsule", "compound"])
def test_tumbling_gains_no_energy(new_lab_3d, shape):
    lab = new_lab_3d(gravity=0)
    body = lab.body(half=(0.1, 0.3, 0.6))
    if shape == "capsule":
        lab.world.set(body, lab.Collider, shape_type=keel.ShapeType3D.CAPSULE, size_y=1.0)
    if shape == "compound":
        lab.world.spawn(lab.Transform(y=0.5), lab.collider(radius=0.2), keel.Part(body))
    lab.physics.set_angular_velocity(body, 3, 5, 1)
    lab.app.step()

    def energy():
        x, y, z, w = lab.physics.orientation(body)
        spin = np.array([lab.read(body, f"ang_vel_{axis}") for axis in "xyz"])
        local = spin + 2 * np.cross([-x, -y, -z], np.cross([-x, -y, -z], spin) + w * spin)
        return lab.physics.inertia(body) @ local**2

    energies = np.array(lab.run(10, energy))
    assert energies.max() < 1.005 * energies[0]
    assert energies.min() > (0.95 if lab.engine == "simd" else 0.6) * energies[0]


def test_a_capsule_stands_along_y_with_its_true_inertia(new_lab_3d):
    lab = new_lab_3d()
    lab.floor()
    radius, height = 0.25, 1.0
    standing, lying, spun = (
        lab.world.spawn(lab.Transform(x, y, rot_z=turn), lab.Body(), lab.Collider(2, radius, height, restitution=0))
        for x, y, turn in ((0, 0.76, 0), (3, 0.5, math.pi / 2), (6, 50, 0))
    )
    lab.physics.apply_torque(spun, 60, 0, 0)
    lab.run(0.5)
    assert [lab.read(standing, "y"), lab.read(lying, "y")] == approx([0.75, 0.25], abs=0.01)
    tube = height / (height + 4 * radius / 3)
    across = tube * (height**2 / 12 + radius**2 / 4) + (1 - tube) * (
        0.4 * radius**2 + height**2 / 4 + 3 * height * radius / 8
    )
    assert lab.read(spun, "ang_vel_x") == approx(1 / across)


def test_spinning_through_a_quarter_turn_about_y_loses_nothing(new_lab_3d):
    lab = new_lab_3d(gravity=0)
    body = lab.body()
    lab.physics.set_angular_velocity(body, 0, math.pi / 2, 0)
    lab.run(1)
    assert lab.read(body, "rot_y") == approx(math.pi / 2, abs=1e-6)
    lab.run(2)
    assert abs(lab.physics.orientation(body) @ [0, math.sin(0.75 * math.pi), 0, math.cos(0.75 * math.pi)]) == approx(
        1, abs=1e-12
    )


def test_a_compound_has_the_mass_centre_and_inertia_of_its_shapes(new_lab):
    lab = new_lab(gravity=0)
    body = lab.body(mass=2, half=(0.5, 0.5), spin=math.pi)
    lab.world.spawn(lab.Transform(x=2), lab.collider(half=(0.5, 0.5)), keel.Part(body))
    lab.world.flush()
    assert np.max(lab.physics.inertia(body)) == approx(2 * (1 / 6 + 1))
    lab.run(1)
    assert [lab.read(body, "x"), lab.read(body, "y")] == approx([2, 0], abs=1e-4)


def test_a_moving_platform_carries_a_box(new_lab):
    lab = new_lab()
    platform, box = lab.body(y=-0.1, kind=KINEMATIC, half=(3, 0.1), friction=1), lab.body(y=0.25, half=(0.25, 0.25))
    lab.physics.set_velocity(platform, *lab.xy(1, 0))
    lab.run(2)
    assert [lab.read(platform, "x"), lab.read(platform, "y")] == approx([2, -0.1])
    assert lab.read(box, "x") == approx(2 - 1 / (2 * 0.5 * G), abs=0.02)


def test_a_paddle_driven_by_its_transform_has_that_speed(new_lab):
    lab = new_lab(gravity=0)
    paddle, ball = lab.body(kind=KINEMATIC, half=(0.1, 1), bounce=1), lab.body(1.003, bounce=1)
    lab.app.step()
    lab.run(1, lambda: lab.world.set(paddle, lab.Transform, x=lab.read(paddle, "x") + 2 / 60))
    assert lab.read(ball, "vel_x") == approx(4, rel=0.01)
    assert [lab.read(paddle, "x"), lab.read(paddle, "vel_x")] == approx([2, 0])


def test_set_position_teleports_a_kinematic_body(new_lab):
    lab = new_lab(gravity=0)
    paddle, ball = lab.body(kind=KINEMATIC), lab.body(2)
    lab.app.step()
    lab.physics.set_position(paddle, *lab.xy(4, 0))
    lab.app.step()
    assert [lab.read(paddle, "x"), lab.read(ball, "vel_x")] == [4, 0]


def test_setting_a_velocity_on_every_tick_cannot_press_a_body_into_a_wall(new_lab):
    lab = new_lab(gravity=0)
    lab.body(1, kind=STATIC, half=(0.1, 2))
    ball = lab.body(radius=0.2)
    lab.run(2, lambda: lab.physics.set_velocity(ball, *lab.xy(3, 0)))
    assert lab.read(ball, "x") == approx(0.7, abs=0.01)


def test_each_world_has_its_own_gravity_and_material(new_lab):
    lab = new_lab(worlds=True)
    lab.floor()
    box, ball = lab.body(y=0.1, half=(0.5, 0.1), vx=3), lab.body(-9, 50)
    lab.start(worlds=3)
    lab.world.set(box, lab.Collider, friction=np.array([0.2, 0.4, 0.4]))
    lab.physics[[2]].set_gravity(*lab.xy(0, -2 * G))
    lab.run(2)
    assert lab.read(box, "x") == approx(9 / (2 * G * np.array([0.2, 0.4, 0.8])), rel=0.04)
    assert lab.read(ball, "vel_y") == approx(-2 * G * np.array([1, 1, 2]))

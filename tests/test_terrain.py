"""Height fields, and the patches that make them."""

import math

import numpy as np
import pytest
from models import mujoco, referee, start
from pytest import approx

import keel_gym as keel
from keel_gym.physics import Physics3D, add_height_field, setup_physics_3d, terrain


def heights_by_ray(world, xs, zs):
    physics = world.get_resource(Physics3D)
    return [physics.raycast_3d((x, 20, z), (x, -20, z))[0]["point"][1] for x, z in zip(xs, zs)]


def test_patches_have_the_shapes_that_were_asked_for():
    hill, steps, bumps = terrain.slope(math.radians(15)), terrain.stairs(-0.08, 0.4), terrain.rough(0.1, seed=3)
    assert hill.height_at([-4, -2, 0.2], [0, 1, 0]) == approx(np.multiply([0, 2, 3.5], math.tan(math.radians(15))))
    assert steps.height_at([-3.9, -3.5, 3.0, 0], 0) == approx([0, -0.08, -0.16, -0.64])
    assert 0.09 < bumps.heights.max() <= 0.1
    assert bumps.heights[8:-8, 8:-8].mean() == approx(0.05, abs=0.005)
    field = terrain.tiles([[hill, steps, bumps], [terrain.flat(), bumps, hill]])
    assert field.size == approx((24, 16))
    assert field.height_at([-8, 0, 8, -8], [-4, -4, 4, 4]) == approx([hill.heights.max(), -0.64, hill.heights.max(), 0])


def test_rays_and_a_saved_scene_see_the_surface_that_height_at_gives(tmp_path):
    ground = terrain.tiles([[terrain.rough(0.5, 0.2, size=2, spacing=0.1), terrain.stairs(-0.2, size=2, spacing=0.1)]])
    first, world, rng = keel.World(), keel.World(), np.random.default_rng(0)
    ground.spawn(first, position=(1, 2, 3))
    first.flush()
    keel.Scene.save(first, tmp_path / "scene.json")
    keel.Scene.load(world, tmp_path / "scene.json")
    setup_physics_3d(world, engine="simd")
    xs, zs = rng.uniform(-2, 2, 60), rng.uniform(-1, 1, 60)
    assert heights_by_ray(world, xs + 1, zs + 3) == approx(ground.height_at(xs, zs) + 2)


def test_a_files_height_field_is_cut_as_mujoco_cuts_it(tmp_path):
    rng, path = np.random.default_rng(1), tmp_path / "m.xml"
    path.write_text(f"""<mujoco><asset><hfield name="h" nrow="4" ncol="6" size="3 2 0.8 0.1"
        elevation="{" ".join(map(str, rng.random(24)))}"/></asset>
        <worldbody><geom type="hfield" hfield="h" pos="0.2 0.1 0.3"/></worldbody></mujoco>""")
    (model, data), (xs, ys) = referee(path), rng.uniform(-1.8, 1.8, (2, 50))
    mujoco.mj_forward(model, data)
    theirs = [9 - mujoco.mj_rayHfield(model, data, 0, [x, y, 9], [0, 0, -1]) for x, y in zip(xs, ys)]
    assert heights_by_ray(start(path), xs, -ys) == approx(theirs, abs=1e-6)


def test_a_ball_rolls_down_a_slope_as_newton_has_it():
    app, angle = keel.App(), 0.2
    setup_physics_3d(app, engine="simd")
    terrain.slope(angle, spacing=0.25).spawn(app.world)
    height = 3 * math.tan(angle) + 0.1 / math.cos(angle)
    shape = keel.Collider3D(radius=0.1, friction=1.0)
    ball = app.world.spawn(keel.Transform3D(1.0, height, 0.1), keel.RigidBody3D(), shape)
    app.step(60)
    speed = 5 / 7 * 9.81 * math.sin(angle)
    assert app.world.get(ball, keel.RigidBody3D)["vel_x"] == approx(speed * math.cos(angle), rel=0.03)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda world: add_height_field(world, [[0, 1], [2]], (1, 1)), "grid of finite numbers"),
        (lambda world: add_height_field(world, np.eye(3), 2), "two lengths"),
        (lambda world: add_height_field(world, -np.eye(3), (1, 1), depth=0.5), "under the lowest height"),
        (lambda world: terrain.slope(15), "radians"),
        (lambda world: terrain.flat(size=1e6), "1,023 times"),
        (lambda world: terrain.tiles([[terrain.flat(), terrain.flat(size=4)]]), "one size"),
    ],
)
def test_bad_ground_is_refused(make, words):
    with pytest.raises(keel.PhysicsError, match=words):
        make(keel.World())

"""The rigid law's points, the broad phase, and the independence of lanes."""

import itertools

import numpy as np
import pytest
from collision_rig import WIDTH, Rig, box, capsule, shape, sphere
from scipy.spatial.transform import Rotation

from keel_gym.engines import protocol as p
from keel_gym.physics.assets.meshes import Meshes, make_height_field, make_mesh

MESHES = Meshes()


def mesh(made, **fields):
    return shape(p.MESH, (1, 1, 1), mesh=MESHES.add(made), **fields)


def sheet(heights):
    """The same ground as a height field and as a mesh."""
    field = make_height_field(heights, (4, 4), None, None)
    return [mesh(field), mesh(make_mesh(field.vertices, field.faces, None), concave=1)]


FLAT, FINE = sheet(np.zeros((5, 5))), sheet(np.zeros((81, 81)))
ROUGH = sheet(np.random.default_rng(0).uniform(-0.1, 0.1, (17, 17)))
CUBE = mesh(make_mesh(np.array(list(itertools.product((-0.1, 0.1), repeat=3))), None, None))
CYLINDER, ELLIPSOID = shape(p.CYLINDER, (0.1, 0.1, 0.1)), shape(p.ELLIPSOID, (0.15, 0.1, 0.12))
SOLIDS = [box(0.1, 0.1, 0.1), sphere(0.1), capsule(0.1, 0.0001), CUBE, CYLINDER, ELLIPSOID]


def closes(rig, points):
    """Which points of a moving slot 1 would act within the substep."""
    return points.separation + points.normal @ rig.velocity[0, 1] * rig.substep < -1e-9


@pytest.mark.parametrize("floor", [shape(p.PLANE), box(5, 0.5, 5, offset=(0, -0.5, 0))])
def test_a_resting_box_stands_on_its_corners_however_it_trembles(floor):
    rig = Rig([floor, box(0.1, 0.2, 0.3, friction=0.4)], static=1)
    rig.position[:, 1] = 1, 0.1999, 2
    rig.rotation[1:, 1] = Rotation.from_rotvec(np.random.default_rng(0).normal(0, 1e-4, (WIDTH - 1, 3))).as_matrix()
    level, *others = rig.collide()
    assert np.allclose(np.abs(level.position - rig.position[0, 1]), (0.1, 0.2, 0.3)) and len(level.pairs) == 4
    assert np.allclose(level.separation, -1e-4) and np.allclose(level.normal, (0, 1, 0))
    assert np.allclose(level.friction[:, 0], 0.2)
    for points in others:
        assert (points.feature == level.feature).all() and np.allclose(points.position, level.position, atol=1e-3)


def test_a_lying_capsule_is_held_at_both_ends_of_what_is_over_the_table():
    rig = Rig([box(1, 0.5, 1), capsule(0.05, 0.3)], static=1)
    rig.position[:, 1] = 0.8, 0.55, 0
    tilts = np.pi / 2 + np.array([0, 1e-16, -1e-16, 1e-9, -1e-9, 1e-4, -1e-4, 0])
    rig.rotation[:, 1] = Rotation.from_rotvec(np.outer(tilts, (0, 0, 1))).as_matrix()
    for points in rig.collide():
        assert np.allclose(sorted(points.position[:, 0]), (0.5, 1.0), atol=1e-3)


@pytest.mark.parametrize("unit", [1, 100])
def test_a_fast_ball_is_met_at_its_time_of_impact_and_a_near_miss_is_not(unit):
    rig = Rig([sphere(0.1 * unit), sphere(0.05 * unit)], static=1, substep=0.01)
    aims = np.array([0, 0.05, 0.1, 0.14, 0.149, 0.151, 0.16, 0.2])
    rig.position[:, 1, 0], rig.position[:, 1, 1], rig.velocity[:, 1, 0] = -0.5 * unit, aims * unit, 100 * unit
    for aim, points in zip(aims, rig.collide()):
        assert closes(rig, points).any() == (aim < 0.15)
        if aim < 0.15:
            before = np.sqrt(0.15**2 - aim**2)
            assert np.allclose(points.normal, np.array([-before, aim, 0]) / 0.15, atol=1e-3)
            assert np.isclose(points.separation / -(points.normal @ rig.velocity[0, 1]), (0.5 - before) / 100, 1e-3)
            assert np.allclose(points.position, np.array([-0.5, aim, 0]) * unit - 0.05 * unit * points.normal)


@pytest.mark.parametrize("bullet", [sphere(0.01), box(0.01, 0.01, 0.01), capsule(0.01, 0.01)])
def test_a_sensor_feels_what_passes_through_it_within_a_substep(bullet):
    rig = Rig([box(0.005, 0.1, 0.1, sensor=1), bullet], static=1, substep=0.01)
    rig.position[:, 1, 0], rig.position[:, 1, 2] = -0.5, np.linspace(-0.1, 0.145, WIDTH) - 0.25
    rig.velocity[:, 1] = 100, 0, 50
    rig.position[0, 1, 0] = -1.1
    assert [points.sensed.any() for points in rig.collide()] == [False] + [True] * 6 + [False]


@pytest.mark.parametrize("slider", SOLIDS)
@pytest.mark.parametrize("ground", [box(0.5, 0.25, 1, offset=(0.5, -0.25, 0)), *FLAT, *FINE])
@pytest.mark.parametrize("speed", [0.01, 3.0])
def test_a_flush_tile_or_triangle_does_not_stop_what_slides_onto_it(slider, ground, speed):
    rig = Rig([ground, slider], static=1, meshes=MESHES)
    rig.position[:, 1, 1], rig.velocity[:, 1, 0] = 0.0998, speed
    rig.rotation[:, 1] = Rotation.from_rotvec((1e-4, 0.02, -2e-4)).as_matrix()
    for start in np.arange(-0.13, 0.02, 0.004):
        rig.position[:, 1, 0] = start + np.arange(WIDTH) * 0.0005
        for points in rig.collide():
            assert (points.normal[closes(rig, points), 0] > -1e-3).all()
            assert ground["kind"] == p.BOX or -3e-4 < points.separation.min() < -1e-4


@pytest.mark.parametrize("solid", [box(0.1, 0.1, 0.1), CUBE, CYLINDER])
@pytest.mark.parametrize("ground", [shape(p.PLANE), box(2, 1, 2, offset=(0, -1, 0)), *FLAT, *FINE])
def test_a_flat_foot_is_held_all_round(ground, solid):
    rig, rng = Rig([ground, solid], static=1, meshes=MESHES), np.random.default_rng(0)
    rig.position[:, 1] = rng.uniform(-0.15, 0.15, (WIDTH, 3)) * (1, 0, 1) + (0, 0.1, 0)
    rig.rotation[1:, 1] = Rotation.from_rotvec(rng.normal(0, (1e-4, 1, 1e-4), (WIDTH - 1, 3))).as_matrix()
    around = np.array([(np.cos(angle), 0, np.sin(angle)) for angle in np.linspace(0, 6.3, 30)])
    for center, points in zip(rig.position[:, 1], rig.collide()):
        assert ((points.position - center) @ around.T).max(axis=0).min() > 0.05 and len(points.pairs) <= 8
        assert np.allclose(points.normal, (0, 1, 0), atol=1e-3) and np.abs(points.separation).max() < 1e-4


@pytest.mark.parametrize("solid", SOLIDS)
@pytest.mark.parametrize("ground", [*FINE, box(2, 0.001, 2)])
def test_a_fast_shape_is_stopped_by_a_sheet_unless_it_misses_the_edge(ground, solid):
    rig = Rig([ground, solid], static=1, meshes=MESHES, substep=0.01)
    aims = np.array([-1.0, 0.013, 0.5, 1.99, 2.05, 2.4, 2.45, 2.5])
    rig.position[:, 1, 0], rig.position[:, 1, 1], rig.velocity[:, 1] = aims - 0.2, 0.5, (50, -100, 0)
    for aim, points in zip(aims, rig.collide()):
        assert closes(rig, points).any() == (aim < 2.3)
        if aim < 1.9:
            assert np.allclose(points.normal, (0, 1, 0), atol=1e-3) and abs(points.separation.min() - 0.4) < 2e-3


def test_a_mesh_has_two_sides_and_a_height_field_is_solid():
    for ground, side, separation in zip(FLAT, (1, -1), (-0.15, -0.05)):
        rig = Rig([ground, sphere(0.1)], static=1, meshes=MESHES)
        rig.position[:, 1] = 0.03, -0.05, 0.4
        points = rig.collide()[0]
        assert np.allclose(points.normal, [(0, side, 0)]) and np.allclose(points.separation, [separation])


def test_a_hull_rests_on_a_mesh_wherever_its_own_origin_is():
    raised = mesh(make_mesh(np.array(list(itertools.product((-0.1, 0.1), repeat=3))) + (0, 0.5, 0), None, None))
    rig = Rig([FINE[1], raised], static=1, meshes=MESHES)
    rig.position[:, 1], rig.rotation[:, 1] = (0.01, -0.4, 0.02), Rotation.from_rotvec((2e-4, 0.3, 0)).as_matrix()
    points = rig.collide()[0]
    assert np.ptp(points.position, axis=0)[::2].min() > 0.2 and np.allclose(points.normal, (0, 1, 0), atol=1e-3)


@pytest.mark.parametrize("solid", [box(0.1, 0.05, 0.15), capsule(0.05, 0.1), CYLINDER])
def test_a_throw_at_a_box_is_stopped_only_where_it_touches_and_always_then(solid):
    rig, rng = Rig([box(0.1, 0.05, 0.15), solid], static=1, meshes=MESHES), np.random.default_rng(1)
    for _ in range(24):
        scatter(rig, rng, 0)
        rig.spin[:] = rig.velocity[:] = 0
        travel = Rotation.random(WIDTH, rng).apply((1.2, 0, 0))
        start, depths = rng.normal(0, 0.13, (WIDTH, 3)) - travel / 2, np.zeros(WIDTH)
        for time in np.linspace(0, 1, 25):
            rig.position[:, 1] = start + time * travel
            depths = np.maximum(depths, [-points.separation.min(initial=0) for points in rig.collide()])
        rig.position[:, 1], rig.velocity[:, 1] = start, travel / rig.substep
        times = np.zeros(WIDTH)
        for lane, points in enumerate(rig.collide()):
            closing = -points.normal @ travel[lane]
            times[lane] = (points.separation / closing)[points.separation < closing - 1e-9].min(initial=2)
        assert (times[depths > 0.005] < 1).all()
        touching, rig.velocity[:] = times > 1, 0
        for later in (0, 0.005):  # corners that barely meet do not touch
            rig.position[:, 1] = start + (times[:, None] + later) * travel
            touching |= [len(points.pairs) > 0 for points in rig.collide()]
        assert touching.all()


def test_a_cube_is_as_deep_as_a_hull_as_it_is_as_a_box():
    rigs = [Rig([box(0.1, 0.2, 0.05), cube], static=1, meshes=MESHES) for cube in (CUBE, box(0.1, 0.1, 0.1))]
    for seed in range(30):
        for rig in rigs:
            scatter(rig, np.random.default_rng(seed), 0.12)
            rig.velocity[:] = rig.spin[:] = 0
        for hull, exact in zip(*(rig.collide() for rig in rigs)):
            assert abs(hull.separation.min(initial=0) - exact.separation.min(initial=0)) < 0.01


def scatter(rig, rng, spread):
    rig.position[:] = rng.uniform(-spread, spread, rig.position.shape)
    rig.velocity[:], rig.spin[:] = rng.normal(0, 3, (2, *rig.position.shape))
    rig.velocity[:, ~rig.moving] = rig.spin[:, ~rig.moving] = 0
    rig.rotation[:] = Rotation.random(rig.position.size // 3, rng).as_matrix().reshape(rig.rotation.shape)


def assert_lanes_are_independent(choices, slots, spread, prepare=scatter, **tables):
    rng = np.random.default_rng(0)
    rig = Rig(np.array(choices)[rng.integers(len(choices), size=(WIDTH, slots))], **tables)
    prepare(rig, rng, spread)
    for lane, points in enumerate(rig.collide()):
        alone = Rig(rig.tables.shapes[lane], **tables)
        for name in ("position", "velocity", "spin", "rotation"):
            getattr(alone, name)[:] = getattr(rig, name)[lane]
        expected = alone.collide(1)[0]
        assert len(points.pairs) > 3
        for name, values in vars(points).items():
            assert np.array_equal(values, getattr(expected, name)), name


@pytest.mark.parametrize(("slots", "spread"), [(16, 0.3), (150, 1.0)])
def test_a_lane_does_not_depend_on_its_neighbours(slots, spread):
    turned = {"offset": (0.02, 0, 0.05), "rotation": (0.6, 0, 0, 0.8)}
    choices = [
        sphere(0.1),
        capsule(0.06, 0.1, **turned),
        box(0.1, 0.05, 0.15),
        sphere(0.2, sensor=1),
        shape(p.NO_SHAPE),
    ]
    assert_lanes_are_independent(choices, slots, spread, static=2)


@pytest.mark.parametrize("ground", ROUGH)
def test_nor_does_a_lane_of_hulls_on_rough_ground(ground):
    def lay_out(rig, rng, spread):
        scatter(rig, rng, spread)
        rig.tables.shapes[:, 0] = ground

    assert_lanes_are_independent(SOLIDS, 8, 0.2, lay_out, static=1, meshes=MESHES)


@pytest.mark.parametrize("alike", [False, True])
def test_the_grid_finds_every_overlap_in_a_crowd(alike):
    rng = np.random.default_rng(1)
    radii = np.append([3.0, 0.1, 0.1, 2.0], rng.uniform(0.05, 0.2, 400))
    rig = Rig([sphere(radius) for radius in radii], static=3)
    rig.position[:] = rng.uniform(-3, 3, rig.position.shape[alike:])
    rig.position[:, -1, 1] = -1e12
    for centers, points in zip(rig.position, rig.collide()):
        apart = np.linalg.norm(centers[:, None] - centers, axis=2) - radii - radii[:, None]
        expected = np.argwhere(np.triu(apart < 0, 1) & rig.moving)
        assert np.array_equal(points.pairs[points.separation < 0], expected) and len(expected) > 50


def test_the_filter_parts_masks_parts_and_jointed_bodies():
    shapes = [sphere(1), sphere(1), sphere(1), sphere(1), sphere(1, category=2), sphere(1, mask=3), sphere(1)]
    joints = np.array([(p.HINGE, 0, 2, 1, 0, -1), (p.SPRING, 2, 3, 0, 0, -1)], p.JOINT_TOPOLOGY)
    rig = Rig(shapes, static=2, owners=np.array([0, 1, 2, 3, 4, 5, 2]), joint_topology=joints)
    expected = [[0, 3], [0, 5], [1, 2], [1, 3], [1, 5], [1, 6], [2, 3], [2, 5], [3, 5], [3, 6], [4, 5], [5, 6]]
    assert rig.collide()[0].pairs.tolist() == expected


def test_a_shape_that_changes_its_kind_asks_for_a_new_scene():
    rig = Rig([shape(p.PLANE), sphere(0.1)], static=1)
    scene, rig.tables.shapes[0, 1] = rig.scene, box(1, 1, 1)
    assert len(rig.collide()[0].pairs) == 4 and scene.is_stale() and rig.room == 1

"""The colliders of 2D, against the geometry of Minkowski differences."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from collision_rig import WIDTH, Rig, box, shape, sphere
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation
from test_collision import assert_lanes_are_independent, closes

from keel_gym.engines import protocol as p
from keel_gym.engines.laws import outline
from keel_gym.physics.assets.meshes import Meshes, make_polygon

MESHES = Meshes()


def polygon(corners):
    angles = np.sort(np.random.default_rng(corners).uniform(0, 2 * np.pi, corners))
    made = make_polygon(np.c_[np.cos(angles), np.sin(angles)], None)
    return shape(p.MESH, (12, 9, 1), mesh=MESHES.add(made))


def segment(half, radius=0.0, **fields):
    return shape(p.CAPSULE, (half, 0, 0), radius, **fields)


SHAPES = [sphere(7), box(12, 5, 0), segment(15, 3), segment(15), polygon(5), polygon(64)]


def planar(shapes, **options):
    return Rig(shapes, static=1, meshes=MESHES, planar=True, **options)


def turned(angles):
    return Rotation.from_rotvec(np.outer(angles, (0, 0, 1))).as_matrix()


def scatter(rig, rng, spread, speed=300):
    rig.position[..., :2] = rng.uniform(-spread, spread, rig.position[..., :2].shape)
    rig.velocity[:, 1:, :2] = rng.normal(0, speed, rig.velocity[:, 1:, :2].shape)
    rig.rotation[:] = turned(rng.uniform(0, 7, rig.position.size // 3)).reshape(rig.rotation.shape)


def true_separation(rig, lane):
    outlines = []
    for row, position, rotation in zip(rig.tables.shapes[0], rig.position[lane], rig.rotation[lane]):
        row = SimpleNamespace(**{name: row[name] for name in p.SHAPE.names})
        corners, geometry = np.zeros((64, 2)), rig.tables.geometry
        geometry = geometry._replace(info=geometry.info.view(np.recarray))
        outlines.append(corners[: outline(row, geometry, position, Rotation.from_matrix(rotation).as_quat(), corners)])
    points, inside = (outlines[1][:, None] - outlines[0]).reshape(-1, 2), False
    if len(points) > 2:
        hull = ConvexHull(points)
        points, inside = points[hull.vertices], hull.equations[:, 2].max() < 0
    edges = np.roll(points, 1, axis=0) - points
    shares = np.clip(-(points * edges).sum(axis=1) / ((edges**2).sum(axis=1) + 1e-300), 0, 1)
    distance = np.linalg.norm(points + shares[:, None] * edges, axis=1).min()
    return (-distance if inside else distance) - rig.tables.shapes["radius"].sum()


@pytest.mark.parametrize("pair", list(itertools.combinations_with_replacement(SHAPES, 2)))
def test_shapes_overlap_by_their_true_depth(pair):
    rig, rng, touches = planar(list(pair)), np.random.default_rng(0), 0
    for _ in range(20):
        scatter(rig, rng, 11, speed=0)
        for lane, points in enumerate(rig.collide()):
            expected = true_separation(rig, lane)
            if -2 < expected < -0.15:  # corners may overlap by 2% of thickness
                touches += 1
                assert abs(points.separation.min() - expected) < 0.05
                assert not points.position[:, 2].any() and not points.normal[:, 2].any()
                rig.position[lane, 1] -= expected * points.normal[0]
                assert true_separation(rig, lane) > -0.05
            elif expected > 0:
                assert (points.separation > 0).all()
    assert touches > 3


def test_segments_in_line_meet_end_to_end():
    rig = planar([segment(10, 2), segment(5, 1)])
    rig.position[:, 1, 0] = 17.5
    points = rig.collide()[0]
    assert np.allclose(points.normal, [(1, 0, 0)]) and np.allclose(points.separation, [-0.5])


def test_a_fast_dive_past_a_segments_end_is_no_slide_from_a_neighbour():
    rig = planar([segment(15, 3), segment(15, 3)])
    rig.position[:, 1], rig.velocity[:, 1] = (-51.66, 13.1, 0), np.array([112, -43.15, 0]) / rig.substep
    assert closes(rig, rig.collide()[0]).any()


@pytest.mark.parametrize("bullet", [sphere(2), box(2, 2, 0)])
def test_a_bullet_hits_a_brick_or_misses_it(bullet):
    rig = planar([box(4, 20, 0), bullet], substep=1 / 60)
    aims = np.array([0, 10, -15, 19, 21, 26, 28, -26])
    rig.position[:, 1, 0], rig.position[:, 1, 1], rig.velocity[:, 1] = -26, aims - 2, (2500, 250, 0)
    assert [closes(rig, points).any() for points in rig.collide()] == [True] * 5 + [False] * 3


@pytest.mark.parametrize("slider", [sphere(10), box(10, 10, 0), segment(8, 10)])
@pytest.mark.parametrize("speed", [1, 300])
@pytest.mark.parametrize(
    "ground",
    [
        box(50, 25, 0, offset=(50, -25, 0)),
        segment(50, offset=(50, 0, 0)),
        segment(50, 3, offset=(50, -3, 0)),
        segment(50, offset=(50 * np.cos(0.1), -50 * np.sin(0.1), 0), rotation=(0, 0, -np.sin(0.05), np.cos(0.05))),
    ],
)
def test_the_next_tile_or_link_does_not_stop_what_slides_onto_it(slider, speed, ground):
    rig = planar([ground, slider])
    rig.position[:, 1, 1], rig.velocity[:, 1, 0], rig.rotation[:, 1] = 9.99, speed, turned(np.full(WIDTH, -1e-4))
    # Sunk by 0.01, something round really must climb a crest that it meets.
    tilt = 0.05 if ground["rotation"][2] and slider["radius"] else 1e-3
    for start in np.arange(-22, 2, 0.4):
        rig.position[:, 1, 0] = start + np.arange(WIDTH) * 0.05
        for points in rig.collide():
            assert (points.normal[closes(rig, points), 0] > -tilt).all()


def test_a_lane_does_not_depend_on_its_neighbours():
    assert_lanes_are_independent(SHAPES, 12, 25, scatter, static=1, meshes=MESHES, planar=True)

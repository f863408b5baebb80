"""Meshes, polygons, segments and robots; and the ray caster against the engines' own."""

import itertools
import math
import warnings
from pathlib import Path

import numpy as np
import pymunk
import pytest
import trimesh
from lab import STATIC, Lab, needs_pybullet
from pytest import approx

import keel_gym as keel
from keel_gym.compiled import vectors
from keel_gym.physics import add_mesh, add_polygon, load_urdf

MESH = keel.ShapeType3D.MESH


@pytest.fixture
def lab():
    made = Lab("pybullet")
    yield made
    made.app.close()


@needs_pybullet
def test_a_static_mesh_is_concave(lab):
    rim = [(-2, 2, -2), (2, 2, -2), (2, 2, 2), (-2, 2, 2), (0, 0, 0)]
    funnel = add_mesh(lab.world, rim, [(k, (k + 1) % 4, 4) for k in range(4)])
    lab.world.spawn(lab.Transform(), lab.Body(body_type=STATIC), lab.Collider(MESH, mesh_id=funnel))
    ball = lab.body(0.3, 3, radius=0.25, damping=1)
    lab.run(5)
    assert lab.read(ball, "y") == approx(0.25 * math.sqrt(2), abs=0.01)
    assert lab.ray((1, 5), (1, -1))[0]["point"] == approx((1, 1, 0))


@needs_pybullet
@pytest.mark.parametrize("suffix", ["obj", "STL"])
def test_a_dynamic_mesh_from_a_file_is_its_hull_about_its_own_centre(lab, tmp_path, suffix):
    box = trimesh.creation.box((1, 0.4, 0.6))
    box.apply_translation((3, 0.2, 0))
    box.export(path := tmp_path / f"box.{suffix}", file_type=suffix.lower())
    if suffix == "obj":
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().partition(b"\n")[2].replace(b"\n", b"\r\n"))
    lab.floor()
    body = lab.world.spawn(
        lab.Transform(y=0.05), lab.Body(mass=12), lab.Collider(MESH, mesh_id=add_mesh(lab.world, path))
    )
    lab.run(2)
    assert sorted(lab.physics.inertia(body)) == approx([0.52, 1.16, 1.36], rel=1e-5)
    assert [lab.read(body, each) for each in ("x", "y", "rot_z")] == approx([0, 0, 0], abs=0.01)


@pytest.mark.parametrize(
    "make, match",
    [
        (lambda w: add_mesh(w, [[0, 0, 0], [1, 0, 0], [2, 0, 0]], [[0, 1, 2]], "line"), 'mesh "line".*degenerate'),
        (lambda w: add_mesh(w, [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]]), "no volume"),
        (lambda w: add_mesh(w, [[0, 0, 0], [1, 0, 0], [0, 1, math.nan]], [[0, 1, 2]]), "finite"),
        (lambda w: add_mesh(w, np.eye(3), [[0, 1, 3]]), "from 0 to 2"),
        (lambda w: add_mesh(w, "model.fbx"), "OBJ or STL"),
        (lambda w: add_polygon(w, [[0, 0], [2, 0], [1, 0.5], [2, 2], [0, 2]]), "not convex"),
        (lambda w: add_polygon(w, [[0, 0], [1, 1], [2, 2]]), "degenerate"),
    ],
)
def test_degenerate_shapes_are_refused(make, match):
    with pytest.raises(keel.PhysicsError, match=match):
        make(keel.World())


def test_a_polygon_rests_on_a_segment():
    lab, corners = Lab("pymunk"), [(0, 0), (0, 1), (2, 0)]
    lab.world.spawn(lab.Transform(), lab.Body(body_type=STATIC), lab.Collider(2, width=10, segment_radius=0.1))
    wedge = lab.world.spawn(
        lab.Transform(y=1), lab.Body(mass=3), lab.Collider(3, mesh_id=add_polygon(lab.world, corners))
    )
    lab.run(2)
    assert lab.read(wedge, "y") == approx(0.1, abs=0.005)
    assert lab.physics.inertia(wedge) == approx(3 * (2**2 + 1**2) / 18)


@pytest.mark.parametrize("radius", [0.0, 0.3])
def test_2d_rays_agree_with_pymunk(radius):
    lab, space, rng = Lab("pymunk"), pymunk.Space(), np.random.default_rng(0)
    corners, shapes = [(-1, -0.5), (1, -0.3), (0.2, 0.8)], {}
    for index in range(8):
        body = pymunk.Body(body_type=pymunk.Body.STATIC)
        body.position, body.angle = rng.uniform(-3, 3, 2).tolist(), rng.uniform(-3, 3)
        theirs, ours = [
            (pymunk.Circle(body, 0.6), lab.Collider(0, radius=0.6)),
            (pymunk.Poly.create_box(body, (2, 0.5)), lab.Collider(1, 2, 0.5)),
            (pymunk.Segment(body, (-1, 0), (1, 0), 0.1), lab.Collider(2, 2, segment_radius=0.1)),
            (pymunk.Poly(body, corners), lab.Collider(3, mesh_id=add_polygon(lab.world, corners))),
        ][index % 4]
        space.add(body, theirs)
        shapes[lab.world.spawn(lab.Transform(*body.position, body.angle), lab.Body(), ours)] = theirs
    lab.world.flush()
    for angle, miss in rng.uniform(-3, 3, (60, 2)):
        start, end = (7 * math.cos(angle), 7 * math.sin(angle)), (miss, -miss)
        hits = {hit["entity_id"]: hit for hit in lab.physics.raycast_2d(start, end, radius)}
        for entity, shape in shapes.items():
            # Step along the ray by pymunk's distance to the shape. Its own ray misses some segments' ends.
            alpha, way = 0.0, pymunk.Vec2d(*end) - start
            while alpha <= 1 and (near := shape.point_query(start + way * alpha)).distance > radius + 1e-10:
                alpha += (near.distance - radius) / way.length
            assert (entity in hits) == (alpha <= 1)
            if alpha <= 1:
                hit = hits[entity]
                assert [hit["alpha"], *hit["point"]] == approx([alpha, *near.point], abs=1e-6)
                assert hit["normal"] == approx(near.gradient, abs=1e-4)


@needs_pybullet
def test_3d_lidar_agrees_with_pybullet(lab):
    import pybullet

    rng, hull = np.random.default_rng(0), add_mesh(lab.world, np.random.default_rng(1).uniform(-1, 1, (12, 3)))
    eye = lab.body(radius=0.01, sensor=True)
    for index, place in enumerate(np.concatenate([np.eye(3), -np.eye(3), [[1, 1, 1], [-1, -1, -1]]])):
        collider = lab.Collider(index % 4, 0.5, 0.9, 0.7, 0.8, mesh_id=hull)
        lab.world.spawn(lab.Transform(*3 * place, *rng.uniform(-3, 3, 3)), lab.Body(body_type=2), collider)
    lab.physics.set_gravity(0, 0, 0)
    lab.run(1 / 60)
    rays = rng.normal(size=(600, 3))
    rays *= 8 / np.linalg.norm(rays, axis=1, keepdims=True)
    hits = pybullet.rayTestBatch(0.01 * rays, 1.01 * rays, physicsClientId=lab.physics.client_id)
    theirs, ours = np.array([hit[2] for hit in hits]), lab.physics.lidar(eye, rays)
    both = (ours < 1) & (theirs < 1)
    assert both.sum() > 40
    assert ((ours < 1) != (theirs < 1)).sum() <= 2  # pybullet pads its hulls by a millimetre
    assert np.quantile(np.abs(ours - 0.01 - theirs)[both], 0.9) < 1e-3


@needs_pybullet
@pytest.mark.parametrize(
    "file",
    [
        "franka_panda/panda.urdf",
        "kuka_iiwa/model.urdf",
        "cartpole.urdf",
        "r2d2.urdf",
        "xarm/xarm6_robot.urdf",
        "a1/a1.urdf",
    ],
)
def test_a_robot_moves_as_pybullets_own_loader_has_it(lab, file):
    import pybullet
    import pybullet_data

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        load_urdf(lab.world, f"pybullet_data/{file}", "bot")
    mended = " ".join(str(each.message) for each in said)
    lab.world.flush()
    client = pybullet.connect(pybullet.DIRECT)
    path, upright = str(Path(pybullet_data.getDataPath(), file)), pybullet.getQuaternionFromEuler([-math.pi / 2, 0, 0])
    flags = pybullet.URDF_USE_INERTIA_FROM_FILE
    robot = pybullet.loadURDF(path, [0, 0, 0], upright, useFixedBase=True, flags=flags, physicsClientId=client)
    infos = [pybullet.getJointInfo(robot, k, client) for k in range(pybullet.getNumJoints(robot, client))]
    for info in infos:
        if info[2] != pybullet.JOINT_FIXED:
            target = 0.3 * info[8] + 0.7 * info[9] if info[8] < info[9] else 0.4
            pybullet.resetJointState(robot, info[0], target, 0, client)
            lab.world.set(
                f"bot/{info[1].decode()}",
                lab.Joint,
                position=target,
                motor=keel.Motor.POSITION,
                target=target,
                max_force=1e4,
            )
    lab.run(0.2)
    for info in infos:
        link, place = f"bot/{info[12].decode()}", pybullet.getLinkState(robot, info[0], 0, 1, client)[4]
        assert [lab.read(link, axis) for axis in "xyz"] == approx(place, abs=2e-3)
        mass, _, moments = pybullet.getDynamicsInfo(robot, info[0], client)[:3]
        if f'link "{info[12].decode()}"' in mended:
            continue
        if mass and all(moments) and lab.world.get(link, lab.Body)["mass"] > 1e-6:  # it zeroes odd tensors
            assert sorted(lab.physics.inertia(link)) == approx(sorted(moments), rel=1e-4, abs=1e-8)
    pybullet.disconnect(client)


def test_a_broken_urdf_is_named_and_changes_nothing(tmp_path):
    path, world = tmp_path / "bot.urdf", keel.World()
    path.write_text(
        '<robot><link name="arm"/><joint name="j" type="fixed"><parent link="arm"/><child link="arms"/></joint></robot>'
    )
    with pytest.raises(keel.PhysicsError, match=r'bot\.urdf: joint "j": no link is named "arms"; did you mean "arm"'):
        load_urdf(world, path)
    assert world.spawn() == 1


def test_our_arctangent_is_the_c_librarys_to_a_few_last_places():
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(5000, 2)) * 10.0 ** rng.integers(-9, 9, (5000, 2))).tolist()
    points += [*rng.normal(size=(5000, 2)).tolist(), *itertools.product((0.0, -1.0, 1.0, 1e-300), repeat=2)]
    for y, x in points:
        assert abs(vectors.atan2(y, x) - math.atan2(y, x)) <= 4 * math.ulp(math.atan2(y, x))

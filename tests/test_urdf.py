"""URDF and mesh files as people really have them."""

import importlib.metadata
import importlib.util
import itertools
import json
import math
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import trimesh
from lab import needs_pybullet
from pytest import approx

import keel_gym as keel
from keel_gym.physics import add_mesh, load_urdf, setup_physics_3d

BOX = '<box size="0.3 0.2 0.1"/>'


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def link(name, shape=BOX, mass=2, moments=(0.01, 0.02, 0.025), attributes="", more=""):
    inertia = '<inertia ixx="{}" iyy="{}" izz="{}"/>'.format(*moments)
    collision = f"<collision {attributes}><geometry>{shape}</geometry></collision>" if shape else ""
    return f'<link name="{name}"><inertial><mass value="{mass}"/>{inertia}</inertial>{collision}{more}</link>'


def joint(name, parent, child, more="", kind="revolute", limit='lower="-3" upper="3"', xyz="0 0 0.4", axis="0 0 1"):
    frame = f'<parent link="{parent}"/><child link="{child}"/><origin xyz="{xyz}"/><axis xyz="{axis}"/>'
    return f'<joint name="{name}" type="{kind}">{frame}<limit {limit}/>{more}</joint>'


def load(world, body, name="r", path="r.urdf", **more):
    entities = load_urdf(world, write(path, f'<robot name="r">{body}</robot>'), name, **more)
    world.flush()
    return entities


def obj(boxes, mark="o"):
    text = ""
    for number, (size, at) in enumerate(boxes):
        box = trimesh.creation.box(size)
        text += f"{mark} piece{number}\n" + "".join("v {} {} {}\n".format(*(v + at)) for v in box.vertices)
        text += "".join("f {} {} {}\n".format(*(f - 8)) for f in box.faces)
    return text


def height_at(lab, x=0.0, z=0.0):
    hits = lab.physics.raycast_3d((x, 9.0, z), (x, -9.0, z))
    return hits[0]["point"][1] if hits else None


@pytest.fixture
def lab(new_lab_3d):
    return new_lab_3d()


@pytest.mark.parametrize("mark", "og")
def test_a_narrow_hole_between_a_files_pieces_stays_open(lab, mark):
    walls = [((0.95, 2, 0.6), (side * 0.525, 0, 0.4)) for side in (1, -1)]
    write("m.obj", obj([((2, 2, 0.1), (0, 0, 0.05)), *walls], mark))
    load(lab.world, link("a", '<mesh filename="m.obj"/>'))
    assert (height_at(lab), height_at(lab, 0.5)) == approx((0.1, 0.7))


@pytest.mark.parametrize(("attributes", "rest"), [("", 0.85), ('concave="yes"', 0.25)])
def test_concave_is_honoured_on_a_link_that_is_welded_to_the_base(lab, attributes, rest):
    walls = [((0.2, 2, 0.6), (side, 0, 0.4)) for side in (1, -1)]
    write("m.obj", obj([((2, 2, 0.1), (0, 0, 0.05)), *walls], "#"))
    tray = link("tray", '<mesh filename="m.obj"/>', attributes=attributes)
    load(lab.world, '<link name="world"/>' + tray + joint("j", "world", "tray", kind="fixed", xyz="0 0 0.1"))
    ball = lab.body(0.1, 1.0, radius=0.05)
    lab.run(1.5)
    assert lab.read(ball, "y") == approx(rest, abs=0.005)


@pytest.mark.parametrize("shape", ['<plane normal="0 0 1"/>', '<mesh filename="flat.obj"/>'])
def test_flat_ground_holds_a_ball(lab, shape):
    write("flat.obj", "v -3 -3 0\nv 3 -3 0\nv 3 3 0\nv -3 3 0\nf 1 2 3 4\n")
    load(lab.world, link("a", shape))
    ball = lab.body(0.4, 0.5, radius=0.08)
    lab.run(1.5)
    assert lab.read(ball, "y") == approx(0.08, abs=0.003)


@pytest.mark.parametrize("first", range(8))
def test_a_concave_face_keeps_its_notch(first):
    corners = np.roll([(0, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)], first, axis=0)
    world = keel.World()
    add_mesh(world, write("m.obj", "".join(f"v {x} 0 {z}\n" for x, z in corners) + "f 1 2 3 4 5 6 7 8\n"))
    keel.Scene.save(world, "scene.json")
    saved = trimesh.Trimesh(**json.loads(Path("scene.json").read_text())["meshes"]["m.obj"])
    assert saved.area == approx(5)


def test_mesh_formats_scales_and_packages(lab):
    slab = trimesh.creation.box((1, 1, 0.4))
    in_centimetres = slab.export(file_type="dae").replace(b"<asset>", b'<asset><unit name="cm" meter="0.01"/>')
    write("checkout/meshes/m.dae", in_centimetres)
    write("checkout/meshes/m.STL", slab.export(file_type="stl_ascii").replace("solid", "solid é", 1).encode("cp1252"))
    write("checkout/meshes/m.stl.stl", b"solid" + slab.export(file_type="stl")[5:])
    for place, (file, scale) in enumerate([("m.dae", "50"), ("m.STL", "1 1 2"), ("m.stl.stl", "1 -1 -3")]):
        shape = f'<mesh filename="package://arm_description/meshes/{file}" scale="{scale}"/>'
        load(lab.world, link("a", shape), file, "checkout/a/b/c/d/r.urdf", position=(3.0 * place, 0, 0))
    assert [height_at(lab, 3.0 * place) for place in range(3)] == approx([0.1, 0.4, 0.6])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: b"\r\n<!-- caf\xe9 -- licence -->\r\n<?xml version='1.0'?>" + text.encode() + b"\0",
        lambda text: text.replace("<robot", '<robot xmlns="http://example.org/urdf"').encode(),
        lambda text: text.replace("</robot>", "<gazebo><sensor:camera/></gazebo></robot>").encode(),
        lambda text: text.replace('"2"', '"$(optenv MASS 2.0.)"').encode(),
    ],
)
def test_an_untidy_file_reads_like_a_clean_one(save):
    world = keel.World()
    load_urdf(world, write("r.urdf", save(f"<robot>{link('a')}</robot>")), "r")
    world.flush()
    assert world.get("r/a", keel.RigidBody3D)["mass"] == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"<robot>{link('hip')}{link('hip')}</robot>", 'link "hip": it is given twice'),
        ("<mujoco/>", "MJCF file; use load_mjcf"),
        (f"<robot>{link('a')}", "not well-formed"),
        (f"<robot>{link('a', mass='${m}')}</robot>", 'link "a": <mass>.*xacro'),
        (f"<robot>{link('a')}{link('b')}</robot>", 'one base; it has "a", "b"'),
        (f"<robot>{link('a', '<sphere/>')}</robot>", "needs radius"),
        (f"<robot>{link('a')}{link('b')}{link('c')}{joint('i', 'b', 'c')}{joint('j', 'c', 'b')}</robot>", "ring"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(text, words):
    world = keel.World()
    with pytest.raises(keel.PhysicsError, match=f"r.urdf: .*{words}"):
        load_urdf(world, write("r.urdf", text))
    assert world.spawn() == 1


@pytest.mark.parametrize("moments", [(1, 1, 1), (0.001, 0.001, 0.01), (-0.01, 0.01, 0.01), (0.01, 0.01, 0), (0, 0, 0)])
@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (BOX, [2 / 12 * (a * a + b * b) for a, b in itertools.combinations((0.1, 0.2, 0.3), 2)]),
        ('<sphere radius="0.2"/>', [0.4 * 2 * 0.04] * 3),
        ('<cylinder radius="0.1" length="0.4"/>', [2 * 0.01 / 2] + [2 * (0.03 + 0.16) / 12] * 2),
    ],
)
def test_an_impossible_inertia_is_taken_from_the_shapes(lab, moments, shape, expected):
    with pytest.warns(UserWarning, match='link "shin".*from its shapes'):
        load(lab.world, link("shin", shape, moments=moments), fixed=False)
    assert sorted(lab.physics.inertia("r/shin")) == approx(expected)


@pytest.mark.filterwarnings("error")
def test_a_link_is_as_large_as_its_visual_shapes():
    world, visual = keel.World(), '<visual><geometry><box size="2 2 2"/></geometry></visual>'
    load(world, link("shin", '<sphere radius="0.02"/>', moments=(1, 1, 1), more=visual), fixed=False)
    assert world.get("r/shin", keel.Inertia3D)["xx"] == 1


@pytest.mark.parametrize(
    ("limit", "expected"),
    [('lower="-0.7"', (-0.7, 0)), ('upper="0.4"', (0, 0.4)), ('effort="1"', (-math.inf, math.inf))],
)
def test_a_missing_limit_is_zero(limit, expected):
    world = keel.World()
    load(world, link("a") + link("b") + joint("j", "a", "b", limit=limit))
    assert (world.get("r/j", keel.Joint3D)["lower"], world.get("r/j", keel.Joint3D)["upper"]) == expected


def test_a_mimic_follows_and_a_motor_keeps_to_its_speed(lab):
    follower = joint("j", "a", "c", '<mimic joint="k" multiplier="-0.5" offset="0.2"/>')
    leader = joint("k", "a", "b", limit='lower="-3" upper="3" effort="80" velocity="1.5"')
    load(lab.world, link("a") + link("b") + link("c") + follower + leader)
    lab.world.set("r/k", keel.Joint3D, motor=keel.Motor.POSITION, target=2.0)
    assert lab.track("r/k", "velocity", 2.0).max() == approx(1.5, rel=0.02)
    assert (lab.read("r/k", "position"), lab.read("r/j", "position")) == approx((2.0, -0.8), abs=0.01)


def test_joint_friction_brakes_at_its_torque(lab):
    load(lab.world, link("a") + link("b") + joint("j", "a", "b", '<dynamics friction="0.05"/>', "continuous"))
    lab.world.set("r/j", keel.Joint3D, velocity=3.0)
    lab.run(1.0)
    assert lab.read("r/j", "velocity") == approx(3.0 - 0.05 / 0.025, rel=0.02)


def test_a_cylinder_rolls_without_slowing(lab):
    lab.floor(bounce=0.0)
    wheel = link("a", '<cylinder radius="0.2" length="0.3"/>', moments=(0.035, 0.035, 0.04))
    load(lab.world, wheel, fixed=False, position=(0, 0.2, 0), rotation=(math.pi / 2, 0, 0))
    lab.world.set("r/a", keel.RigidBody3D, vel_x=1.0, ang_vel_z=-5.0)
    lab.run(2.0)
    assert (lab.read("r/a", "x"), lab.read("r/a", "vel_x")) == approx((2.0, 1.0), rel=0.02)


@pytest.mark.parametrize(("under", "over"), [(0, 8), (7, 15), (9, 10)])
def test_any_two_robots_collide(lab, under, over):
    for number in range(16):
        place = (0.0, 0.3, 0.0) if number == over else (2.0 * (number - under), 0.0, 0.0)
        load(lab.world, link("a"), f"r{number}", position=place, fixed=number != over)
    lab.run(1.0)
    assert lab.read(f"r{over}/a", "y") == approx(0.1, abs=0.005)


def test_a_robot_collides_with_those_of_a_saved_scene(lab):
    first = keel.World()
    load(first, link("a"))
    keel.Scene.save(first, "scene.json")
    keel.Scene.load(lab.world, "scene.json")
    load(lab.world, link("a"), "late", position=(0, 0.3, 0), fixed=False)
    lab.run(1.0)
    assert lab.read("late/a", "y") == approx(0.1, abs=0.005)


@pytest.mark.parametrize(("self_collision", "rest"), [(False, -0.8), (True, -0.3)])
def test_self_collision_can_be_turned_on(lab, self_collision, rest):
    joints = joint("i", "a", "b", xyz="1 0 0") + joint("j", "b", "c", "", "prismatic", 'lower="-0.8"', "-1 0 0.4")
    load(lab.world, link("a") + link("b") + link("c") + joints, self_collision=self_collision)
    lab.run(1.5)
    assert lab.read("r/j", "position") == approx(rest, abs=0.005)


def test_a_lidar_on_a_link_scans_level():
    def wall(x, z):
        shape = {"shape_type": "box", "size_x": 0.5, "size_y": 0.2, "size_z": 0.5}
        return {"components": {"Transform3D": {"x": x, "z": z}, "RigidBody3D": {"body_type": 1}, "Collider3D": shape}}

    placed = {"name": "r", "urdf": write("r.urdf", f"<robot>{link('a')}</robot>"), "fixed": False}

    class Scan(keel.Task):
        scene = {"version": 1, "entities": [wall(1.5, 0), wall(0, -2.5), wall(-3.5, 0)], "robots": [placed]}
        actions, observations = keel.Force("r/a"), keel.Lidar("r/a", rays=4, range=5.0)

        def reward(self, world):
            return {"alive": 1.0}

    keel.register("test/Scan-v0", Scan)
    with gymnasium.make("test/Scan-v0") as env:
        assert 5 * env.reset(seed=0)[0] == approx([1, 2, 3, 5])


def test_box_sizes_on_a_default_ball_are_refused_in_code_but_load_from_a_scene(new_lab):
    lab, stored = new_lab(), new_lab()
    sizes = {"width": 3.0} if lab.planar else {"size_y": 3.0}
    box = lab.world.spawn(lab.Transform(), lab.Body(), lab.Collider(**sizes))
    with pytest.raises(keel.PhysicsError, match="set shape_type to BOX"):
        lab.app.step(2)
    lab.world.set(box, lab.Collider, shape_type=1)
    lab.app.step()
    components = {lab.Transform.__name__: {}, lab.Body.__name__: {}, lab.Collider.__name__: sizes}
    with pytest.warns(UserWarning, match='entity "old".*shape_type'):
        keel.Scene.load(stored.world, {"version": 1, "entities": [{"name": "old", "components": components}]})
    stored.run(0.5)
    assert stored.read("old", "vel_y") == approx(-9.81 / 2)
    assert sizes.items() <= stored.world.get("old", lab.Collider).items()


@needs_pybullet
def test_the_files_that_come_with_pybullet_load():
    folder = Path(importlib.util.find_spec("pybullet_data").origin).parent
    refused = set()  # its own loader refuses the same three
    for path in folder.rglob("*.urdf"):
        if path.parent.parent.name != "random_urdfs" or path.stem in ("000", "168"):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    load_urdf(keel.World(), path)
            except (keel.PhysicsError, FileNotFoundError):
                refused.add(path.stem)
    assert refused == {"model_for_sdf", "torus_deform", "concave_box"}


def test_the_robots_of_example_robot_data_step_on_simd():
    """Every sixth, in the order of their paths. Of all 69, only an empty ur3.urdf is refused."""
    paths = sorted(file.locate() for file in _files_of("example-robot-data") if file.suffix == ".urdf")
    for path in [path for path in paths if path.name != "ur3.urdf"][::6]:
        with keel.App() as app, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            setup_physics_3d(app, engine="simd")
            load_urdf(app.world, path, fixed=False)
            app.world.flush()
            before = app.world.robot().com
            app.step(12)
            assert app.world.robot().com - before == approx([0, 0, -9.81 * 0.2**2 / 2], abs=0.01), path


def _files_of(package):
    try:
        return importlib.metadata.files(package)
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"{package} is not installed")

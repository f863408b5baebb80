"""Overlays, visual meshes and `keel-gym view`."""

import math
from pathlib import Path

import gymnasium
import imageio.v3 as iio
import numpy as np
import pytest
import trimesh
from pytest import approx

import keel_gym as keel
from keel_gym.adapters import overlays
from keel_gym.adapters.env import KeelEnv
from keel_gym.cli import main
from keel_gym.cli.player import Player
from keel_gym.cli.viewer import Viewer, task_for_file
from keel_gym.render import steering
from keel_gym.render.window import Window

ARM = """<mujoco><worldbody><geom type="plane" size="1 1 1"/><body name="arm" pos="0 0 1">
<joint name="yaw" axis="0 0 1"/><joint name="rail" type="slide" axis="0 1 0" pos=".1 0 0"/>
<joint name="roll" axis="1 0 0" pos="0 .2 0" range="-90 90"/><joint name="pitch" axis="0 1 0" pos="0 0 .3"/>
<geom size=".1 .2 .3" type="box" pos=".1 .2 .1" euler="10 20 30"/></body></worldbody>
<actuator><motor name="twist" joint="roll" ctrlrange="-2 2"/></actuator>
<keyframe><key name="home" qpos=".4 .3 -.7 .9"/></keyframe></mujoco>"""

# A green ball collides. The red cube that is seen has sides of 0.4, and its middle at x = 0.5.
DRESSED = {
    "robot.xml": """<mujoco><asset><mesh name="cube" file="cube.stl" scale=".4 .4 .4"/></asset><worldbody>
<body name="base"><freejoint/><geom size=".1" pos="0 0 .1" group="3" rgba="0 1 0 1"/>
<geom type="mesh" mesh="cube" pos=".5 0 0" contype="0" conaffinity="0" rgba="1 0 0 1"/></body></worldbody></mujoco>""",
    "robot.urdf": """<robot name="r"><link name="base">
<inertial><origin xyz="0 .03 .1" rpy=".3 .2 .1"/><mass value="1"/>
<inertia ixx=".002" iyy=".003" izz=".004" ixy="0" ixz="0" iyz="0"/></inertial>
<collision><origin xyz="0 0 .1"/><geometry><sphere radius=".1"/></geometry></collision>
<visual><origin xyz=".5 0 0"/><geometry><mesh filename="cube.stl" scale=".4 .4 .4"/></geometry>
<material name="red"><color rgba="1 0 0 1"/></material></visual></link></robot>""",
}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder_with_no_display(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("arm.xml").write_text(ARM)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


class Crate(keel.Task):
    """2 kg on the floor, 3 m from a wall. At 400 pixels across, a metre is 40 of them."""

    gravity, camera = (0, -10), keel.Camera2D((0, 0), 10, 10)
    actions, observations = keel.Force("crate"), keel.Noisy(keel.Lidar("crate", 4, range=4.0), 0.1)

    def setup(self, world):
        static, box = keel.RigidBody2D(body_type=keel.BodyType.STATIC), keel.ShapeType2D.BOX
        world.spawn(keel.Transform2D(0, 0), keel.RigidBody2D(mass=2), keel.Collider2D(radius=0.5), name="crate")
        world.spawn(keel.Transform2D(0, -1), static, keel.Collider2D(box, 8, 1))
        world.spawn(keel.Transform2D(3.5, 1), static, keel.Collider2D(box, 1, 3))

    def reward(self, world):
        return {"alive": 1.0}


@pytest.mark.parametrize("engine", ["simd", "pymunk"])
def test_overlays_show_the_weight_and_the_rays(engine):
    env = KeelEnv(task=Crate, engine=engine)
    env.reset(seed=0)
    for _ in range(30):
        env.step(np.zeros(2))
    ((point, force),) = overlays.contact_forces(env.batch, 0)
    assert point == approx([0, -0.5, 0], abs=0.02) and force == approx([0, 20, 0], abs=0.1)
    _, ends, hits = zip(*overlays.lidar_rays(env.batch, 0))
    assert np.array(ends)[:, :2] == approx(np.array([(3, 0), (0, 4), (-4, 0), (0, -0.5)]), abs=0.02)
    assert hits == (True, False, False, True)
    plain, marked = (env.frames(width=400, overlays=names)[0] for names in ((), "all"))
    assert marked[200, 320].tolist() == [255, 130, 0] and marked[170, 199:202].tolist().count([255, 40, 40])
    assert (marked[:15, :60] != plain[:15, :60]).any() and (marked[260:] == plain[260:]).all()
    with pytest.raises(ValueError, match='no overlay "contact".*contacts'):
        env.frames(overlays="contact")


def test_joint_axes_are_mujocos():
    mujoco = pytest.importorskip("mujoco")
    model = mujoco.MjModel.from_xml_string(ARM)
    data = mujoco.MjData(model)
    data.qpos = model.key_qpos[0]
    mujoco.mj_kinematics(model, data)
    env = KeelEnv(task=task_for_file(Path("arm.xml")))
    env.reset(seed=0)
    _, anchors, axes = (np.array(each)[::-1] for each in zip(*overlays.joint_axes(env.batch, 0)))
    assert axes == approx(data.xaxis[:, [0, 2, 1]] * (1, 1, -1))
    hinges = [0, 2, 3]
    assert anchors[hinges] == approx(data.xanchor[hinges][:, [0, 2, 1]] * (1, 1, -1))


@pytest.mark.parametrize("name", DRESSED)
def test_people_see_visual_meshes_and_policies_see_colliders(name):
    trimesh.creation.box().export("cube.stl")
    Path(name).write_text(DRESSED[name])

    class Seen(task_for_file(Path(name))):
        camera = keel.Camera3D((0.5, 0, 4.2), (0.5, 0, 0), fov=2 * math.atan(0.25))  # 50 pixels a metre at z = 0.2

    env = KeelEnv(task=Seen, obs_type="segmentation", observation_width=100, observation_height=100)
    labels, _ = env.reset(seed=0)
    dressed, bare = (env.frames(width=100, height=100, overlays=names)[0] for names in ((), "colliders"))
    red = dressed[..., 0] > 2 * dressed[..., 2].astype(int)
    assert red[40:60, 40:60].all() and red.sum() == 400
    assert labels[45, 26] and (bare[45, 26] != dressed[45, 26]).any() and (dressed[45, 26] == dressed[45, 73]).all()


def test_a_height_field_is_drawn_at_its_height():
    class Ground(keel.Task):
        actions, camera = gymnasium.spaces.Discrete(1), keel.Camera3D((0, 5, 0), (0, 0, 0), fov=0.1)

        def setup(self, world):
            shape = keel.Collider3D(keel.ShapeType3D.MESH)
            shape.mesh_id = keel.physics.add_height_field(world, [[0, 0, 0], [0, 2, 0], [0, 0, 0]], (4, 4))
            world.spawn(keel.Transform3D(), keel.RigidBody3D(body_type=keel.BodyType.STATIC), shape)

        def act(self, world, action):
            pass

    env = KeelEnv(task=Ground, obs_type="depth", observation_width=5, observation_height=5)
    assert env.reset(seed=0)[0][2, 2] == approx(3)


def test_view_lists_a_model_and_writes_a_picture(capsys):
    assert main(["view", "arm.xml", "--out", "arm.png", "--overlay", "joints,contacts", "--width", "160"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["robot/roll", "hinge", "the", "world", "robot/arm", "-1.571", "to", "1.571"] in rows
    assert ["robot/actuator/twist", "robot/roll", "control", "-2", "to", "2"] in rows
    assert ["robot/arm", "dynamic", "48"] in rows and iio.imread("arm.png").shape == (120, 160, 3)
    Path("arm.txt").touch()
    for words, complaint in (
        ("arm.xml --out arm.png", "exists"),
        ("arm.xml --out arm.gif", "must end in .png"),
        ("gone.urdf", "no such file"),
        ("arm.txt", "files that end in"),
        ("arm.xml --overlay joint", "joints"),
    ):
        assert main(["view", *words.split()]) == 1 and complaint in capsys.readouterr().err


def test_view_without_a_display_writes_a_picture(monkeypatch, capsys):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    assert main(["view", "keel/Soccer-v0", "--steps", "3"]) == 0
    assert "blue2: blue2.force_y" in capsys.readouterr().out and iio.imread("Soccer.png").shape[1] == 640


def test_the_window_pauses_steps_and_follows_the_mouse():
    pygame = pytest.importorskip("pygame")
    pygame.display.quit()  # so that it starts again, with the dummy driver
    viewer = Viewer(Player(Crate, 1, "random", 0, {}), set(), 100)
    window = Window("crate", *viewer.size)

    def steps_after(kind=pygame.USEREVENT, **details):
        pygame.event.post(pygame.event.Event(kind, **details))
        window.poll()
        viewer.respond(window)
        return viewer.player.world.steps[0]

    keys = pygame.K_SPACE, pygame.K_1, pygame.K_RIGHT, pygame.K_SPACE, pygame.K_r
    assert [steps_after(), *(steps_after(pygame.KEYDOWN, key=key) for key in keys)] == [2, 2, 2, 3, 5, 2]
    steps_after(pygame.MOUSEMOTION, rel=(10, 20), buttons=(1, 0, 0))
    steps_after(pygame.MOUSEWHEEL, y=1)
    camera = viewer.renderer.camera
    assert camera.center == approx((-1, 2)) and camera.width < 10 and viewer.overlays == {"contacts"}
    pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_ESCAPE))
    viewer.run(window)
    assert window.closed


def test_a_3d_camera_goes_round_its_target():
    camera = keel.Camera3D((1, 0, 2), (1, 0, 0), fov=math.pi / 2)
    assert steering.orbited(camera, 0.5, 0).eye == approx((-1, 0, 0))
    assert steering.orbited(camera, 0, 0.25).eye == approx((1, 2**0.5, 2**0.5))
    assert steering.orbited(camera, 0, 9).eye[2] > 0
    assert steering.panned(camera, 0.25, 0).target == approx((0, 0, 0))
    assert steering.zoomed(camera, 0.5).eye == approx((1, 0, 1))


def test_view_opens_a_file_paused(monkeypatch, capsys):
    pygame = pytest.importorskip("pygame")
    pygame.display.quit()
    shown = []

    def show(window, picture, fps):
        shown.append(picture)
        if key := {2: pygame.K_2, 4: pygame.K_ESCAPE}.get(len(shown)):
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))

    monkeypatch.setattr(Window, "show", show)
    assert main(["view", "arm.xml", "--width", "80"]) == 0 and "SPACE=pause" in capsys.readouterr().out
    assert len(shown) == 4 and (shown[0] == shown[1]).all() and (shown[3] != shown[0]).any()


def test_record_takes_overlays():
    for name, more in (("plain.gif", []), ("marked.gif", ["--overlay", "rewards"])):
        assert main(["record", "keel/Soccer-v0", "--steps", "2", "--out", name, *more]) == 0
    plain, marked = (iio.imread(name)[0].mean(axis=2) > 200 for name in ("plain.gif", "marked.gif"))
    assert marked[:60, :30].any() and not plain[:60, :30].any()

"""`world.robot`, against MuJoCo's own arrays."""

import numpy as np
import pytest
from models import CONTRAPTION, mujoco, published, random_state, referee, start
from pytest import approx

import keel_gym as keel
from keel_gym.physics import load_urdf, setup_physics_3d


@pytest.fixture
def contraption(tmp_path):
    (tmp_path / "contraption.xml").write_text(CONTRAPTION)
    return tmp_path / "contraption.xml"


def same_rotation(ours, theirs):
    return ours * np.sign((ours * theirs).sum(axis=-1, keepdims=True)) == approx(theirs, abs=1e-9)


def sensors(model, late):
    """The names of those that need forces, or of the others."""
    named = (model.sensor(index) for index in range(model.nsensor))
    return [
        each.name
        for each in named
        if each.name != "sonar" and late == (each.needstage == 3 or each.type == mujoco.mjtSensor.mjSENS_CONTACT)
    ]


@pytest.mark.parametrize("name", ["contraption", "hopper", "humanoid", "go1", "panda"])
def test_a_posed_robot_reads_as_in_mujoco(name, contraption):
    path = contraption if name == "contraption" else published(name)
    (model, data), rng = referee(path), np.random.default_rng(0)
    robot = start(path, 3, position=(1.0, 2.0, -3.0), rotation=(0.0, 0.7, 0.0)).robot("r")
    assert robot.qpos[0] == approx(model.qpos0, abs=1e-12)
    assert robot.joint_names == [model.joint(index).name for index in range(model.njnt)]
    assert robot.actuator_names == [model.actuator(index).name for index in range(model.nu)]
    assert robot.body_names == [model.body(index).name for index in range(model.nbody)]
    qpos, qvel = map(np.array, zip(*(random_state(model, rng) for _ in range(3))))
    mocap_pos = rng.normal(size=(3, model.nmocap, 3))
    robot.set(qpos=qpos, qvel=qvel, mocap_pos=mocap_pos)
    moving = model.body_mocapid < 0
    for world in range(3):
        data.qpos, data.qvel, data.mocap_pos = qpos[world], qvel[world], mocap_pos[world]
        mujoco.mj_forward(model, data)
        for field in ("qpos", "qvel", "xpos", "cvel", "ten_length", "ten_velocity", "mocap_pos"):
            assert getattr(robot, field)[world] == approx(getattr(data, field), abs=1e-9), field
        assert robot.cinert[world, moving] == approx(data.cinert[moving], abs=1e-9)
        assert robot.subtree_com[world, moving][1:] == approx(data.subtree_com[moving][1:], abs=1e-9)
        assert same_rotation(robot.xquat[world], data.xquat)
        for sensor in sensors(model, late=False):
            ours, theirs = robot.sensor(sensor)[world], data.sensor(sensor).data
            assert same_rotation(ours, theirs) if len(theirs) == 4 else ours == approx(theirs, abs=1e-9), sensor
        for index in range(model.nsite):
            site = robot.site(model.site(index).name)
            assert site.xpos[world] == approx(data.site_xpos[index], abs=1e-9)
            assert site.xmat[world].ravel() == approx(data.site_xmat[index], abs=1e-9)


def test_set_touches_only_what_it_names_in_the_selected_worlds(contraption):
    world, (model, _) = start(contraption, 4), referee(contraption)
    robot, (qpos, qvel) = world.robot("r"), random_state(model, np.random.default_rng(1))
    robot.set(qvel=qvel)
    world[[1, 3]].robot("r").set(qpos=qpos, ctrl=[[1, 2, 3], [4, 5, 6]], mocap_pos=[7, 8, 9])
    assert robot.qpos == approx(np.array([model.qpos0, qpos] * 2), abs=1e-12)
    assert robot.qvel == approx(np.array([qvel] * 4), abs=1e-12)
    assert robot.ctrl[:, 0].tolist() == [0, 1, 0, 4]
    assert world.get("r/hand", keel.Transform3D)["z"] == approx([-2, -8, -2, -8])
    assert world.get("r/reach", keel.Joint3D)["position"] == approx([0.3, qpos[1]] * 2)
    assert world[1].robot("r").qpos.shape == (model.nq,)
    robot.set(**robot.keyframe("home"))
    assert robot.qpos[2] == approx(model.key("home").qpos)
    assert (robot.ctrl[2], robot.mocap_pos[2, 0]) == (approx([0.3, 0, 1]), approx([0, 0, 5]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda world: world.robot("rr"), 'no robot is named "rr"; did you mean "r"'),
        (lambda world: world.robot("r").set(qpos=np.ones(13)), r"qpos must be numbers of shape \(2, 14\) or \(14,\)"),
        (lambda world: world.robot("r").set(qvel=np.ones(12), ctrl=[[0, 0, 0], [0, np.nan, 0]]), "finite.*world 1"),
        (lambda world: world.robot("r").set(qpos=np.zeros(14)), "quaternion is zero"),
        (lambda world: world.robot("r").sensor("giro"), 'no sensor "giro"; did you mean "gyro"'),
        (lambda world: world.robot("r").sensor("sonar"), 'does not simulate <sensor> "sonar"'),
        (lambda world: world.robot("r").keyframe("rest"), 'no key "rest"; choose from home'),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(contraption, call, words):
    world = start(contraption, 2)
    before = world.robot("r").qpos
    with pytest.raises(keel.PhysicsError, match=words):
        call(world)
    assert (world.robot("r").qpos == before).all()
    assert not world.robot("r").qvel.any()


def test_a_urdf_is_a_robot_too(new_lab_3d, tmp_path):
    inertial = '<inertial><origin xyz="0.1 0 0.05" rpy="0.3 0 1"/><mass value="2"/>{}</inertial>'.format(
        '<inertia ixx="0.02" iyy="0.03" izz="0.04" ixy="0" ixz="0" iyz="0"/>'
    )
    text = "".join(f'<link name="{name}">{inertial}</link>' for name in "abc")
    for name, kind, parent, child in (("elbow", "revolute", "a", "b"), ("ram", "prismatic", "b", "c")):
        text += f"""<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>
            <origin xyz="0.3 0.1 0" rpy="0.2 0.4 0"/><axis xyz="0 1 0"/>
            <limit lower="-2" upper="2" effort="9" velocity="0"/></joint>"""
    (tmp_path / "ours.urdf").write_text(f'<robot name="r">{text}</robot>')
    floating = '<link name="world"/><joint name="j" type="floating"><parent link="world"/><child link="a"/></joint>'
    (tmp_path / "theirs.urdf").write_text(f'<robot name="r">{floating}{text}</robot>')
    (model, data), lab = referee(tmp_path / "theirs.urdf"), new_lab_3d()
    load_urdf(lab.world, tmp_path / "ours.urdf", "r", fixed=False)
    lab.world.flush()
    robot = lab.world.robot("r")
    data.qpos, data.qvel = random_state(model, np.random.default_rng(2))
    robot.set(qpos=data.qpos, qvel=data.qvel)
    mujoco.mj_forward(model, data)
    assert (robot.joint_names, robot.actuator_names) == (["elbow", "ram"], [])
    for field in ("qpos", "qvel", "xpos", "cinert", "cvel"):
        assert getattr(robot, field) == approx(getattr(data, field), abs=1e-6), field
    lab.world.set("r/ram", keel.Joint3D, motor=keel.Motor.TORQUE, target=1.5)
    lab.app.step()
    assert robot.qfrc_actuator == approx([0] * 7 + [1.5])


def test_a_robot_needs_physics():
    world = keel.World()
    with pytest.raises(RuntimeError, match="setup_physics_3d"):
        world.robot("r")
    setup_physics_3d(world, engine="simd")
    with pytest.raises(keel.PhysicsError, match="there are none"):
        world.robot("r")

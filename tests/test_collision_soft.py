"""The soft law's points against MuJoCo's own."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from collision_rig import WIDTH, MujocoRig, difference
from scipy.spatial.transform import Rotation

from keel_gym.engines.simd.collision import footholds
from keel_gym.engines.simd.collision.convex import terrain

mujoco = pytest.importorskip("mujoco")

SIZES = {
    "plane": "1 1 1", "sphere": ".13", "capsule": ".06 .2", "box": ".1 .15 .22", "cylinder": ".12 .09",
    "ellipsoid": ".1 .15 .2",
}  # fmt: skip
EVERYTHING = ("position", "normal", "tangent", "separation", "friction", "softness", "margin", "dimensions")


def numbers(array):
    return " ".join(map(str, np.ravel(array)))


_rng, _angles = np.random.default_rng(3), np.repeat(np.arange(8) * np.pi / 4, 2)
ASSETS = f"""<option ccd_iterations="100" ccd_tolerance="1e-9"/><asset>
  <mesh name="rock" vertex="{numbers(_rng.normal(0, 0.08, 120))}"/>
  <mesh name="drum" vertex="{numbers(np.c_[0.1 * np.cos(_angles), 0.13 * np.sin(_angles), [-0.07, 0.07] * 8])}"/>
  <mesh name="egg" builtin="sphere" params="4" scale=".1 .12 .15"/>
  <hfield name="hills" nrow="12" ncol="14" size=".5 .45 .03 1" elevation="{numbers(_rng.random(168))}"/></asset>"""
GEOMS = {kind: f'type="{kind}" size="{size}"' for kind, size in SIZES.items()}
GEOMS |= {name: f'type="mesh" mesh="{name}"' for name in ("rock", "drum", "egg")}
GEOMS |= {"hills": 'type="hfield" hfield="hills"', "foot": 'size=".023"'}


def two_shapes(first, second, extra=""):
    geoms = [f"<geom {GEOMS[kind]} {extra}/>" for kind in (first, second)]
    return MujocoRig(
        mujoco.MjModel.from_xml_string(
            f'<mujoco>{ASSETS}<worldbody><body euler="10 25 40">{geoms[0]}</body>'
            f"<body><freejoint/>{geoms[1]}</body></worldbody></mujoco>"
        )
    )


def random_poses(rng, spread=0.3):
    turns = rng.normal(size=(WIDTH, 4))
    return np.hstack([rng.uniform(-spread, spread, (WIDTH, 3)), turns / np.linalg.norm(turns, axis=1, keepdims=True)])


@pytest.mark.parametrize("extra", ["", 'margin=".01" gap=".004"'])
@pytest.mark.parametrize(
    "kinds",
    [
        "plane sphere", "plane capsule", "plane box", "plane cylinder", "plane ellipsoid", "sphere sphere",
        "capsule sphere", "capsule capsule", "box sphere", "sphere cylinder", "box capsule", "box box",
    ],
)  # fmt: skip
def test_primitives_touch_as_in_mujoco(kinds, extra):
    rig, rng = two_shapes(*kinds.split(), extra), np.random.default_rng(0)
    results = [each for _ in range(50) for each in rig.compare(random_poses(rng))]
    errors = np.array([difference(*each) for each in results])
    assert sum(len(theirs.pairs) > 0 for _, theirs in results) > 50
    # Once in some thousand poses, rounding decides where MuJoCo looks for a capsule's second point on a box.
    assert np.count_nonzero(errors > 1e-9) <= (kinds == "box capsule")


@pytest.mark.parametrize("kinds", ["plane capsule", "plane box", "plane cylinder", "capsule capsule", "box box"])
def test_aligned_primitives_touch_as_in_mujoco(kinds):
    rig, rng = two_shapes(*kinds.split()), np.random.default_rng(0)
    for _ in range(20):
        qpos = random_poses(rng)
        qpos[:, 3:] = rig.model.body_quat[1]
        for ours, theirs in rig.compare(qpos):
            assert difference(ours, theirs, ("position", "normal", "separation")) < 1e-9


def back_out(rig, qpos, rng):
    """Move the free shape of each pose until it is only a little way in."""
    for pose in qpos:
        for _ in range(4):
            rig.data.qpos = pose
            mujoco.mj_kinematics(rig.model, rig.data)
            mujoco.mj_collision(rig.model, rig.data)
            deepest = min(rig.data.contact, key=lambda contact: contact.dist, default=None)
            if deepest is not None and deepest.dist < -0.008:
                pose[:3] += deepest.frame[:3] * np.diff(deepest.geom) * (-deepest.dist - rng.uniform(0, 0.008))
    return qpos


@pytest.mark.parametrize(
    ("kinds", "share"),
    [
        ("plane rock", 0.99), ("plane drum", 0.9), ("plane egg", 0.99), ("sphere rock", 0.99), ("capsule drum", 0.97),
        ("box rock", 0.97), ("drum drum", 0.97), ("rock egg", 0.85), ("box cylinder", 0.95), ("capsule cylinder", 0.99),
        ("cylinder cylinder", 0.95), ("ellipsoid box", 0.99), ("hills foot", 0.97),
    ],
)  # fmt: skip
def test_other_shapes_are_as_deep_as_in_mujoco_and_mostly_touch_at_its_points(kinds, share):
    rig, rng = two_shapes(*kinds.split()), np.random.default_rng(0)
    results = [each for _ in range(40) for each in rig.compare(back_out(rig, random_poses(rng), rng))]
    depths = np.array([[-each.separation.min(initial=0) for each in both] for both in results])
    shallow = (depths[:, 1] > 0) & (depths[:, 1] < 0.008)
    errors = np.array([difference(*both, ("position", "normal", "separation")) for both in results])
    assert shallow.sum() > 50 and np.abs(np.diff(depths))[shallow | (depths[:, 1] == 0)].max() < 3e-4
    assert np.mean(errors[shallow] < 2e-3) >= share


def test_a_foot_on_hills_touches_alike_in_lanes_and_one_at_a_time():
    quick, general = (two_shapes("hills", "foot", 'margin=".001"') for _ in range(2))
    colliders = general.scene._colliders
    colliders[colliders == footholds.field_sphere.address] = terrain.terrain_convex.address
    rng, errors, hills = np.random.default_rng(0), [], Rotation.from_quat(quick.model.body_quat[1], scalar_first=True)
    for _ in range(100):
        qpos = random_poses(rng)
        qpos[:, :3] = hills.apply(rng.uniform((-0.52, -0.47, 0.01), (0.52, 0.47, 0.05), (WIDTH, 3)))
        pairs = zip(quick.compare(qpos), general.compare(qpos))
        errors += [difference(one, other) for (one, _), (other, _) in pairs if len(other.pairs)]
    assert len(errors) > 400 and np.mean(np.array(errors) < 1e-9) > 0.98


@pytest.mark.parametrize("name", ["half_cheetah", "ant", "humanoid"])
def test_a_crumpled_robot_touches_as_in_mujoco(name):
    model = mujoco.MjModel.from_xml_path(str(Path(gymnasium.__file__).parent / f"envs/mujoco/assets/{name}.xml"))
    rig, rng, touches = MujocoRig(model), np.random.default_rng(0), 0
    for _ in range(10):
        qpos = model.qpos0 + rng.normal(size=(WIDTH, model.nq))
        qpos[:, 2] = 0.3
        for ours, theirs in rig.compare(qpos):
            assert difference(ours, theirs, EVERYTHING) < 1e-9
            touches += len(ours.pairs)
    assert touches > 10


def test_filters_and_materials_follow_mujoco():
    model = mujoco.MjModel.from_xml_string("""<mujoco><default><geom size=".3"/></default><worldbody>
      <geom type="plane" size="1 1 1" name="floor" solref=".03 .8" friction=".7 .01 .002" condim="4"/>
      <body name="trunk"><freejoint/><geom priority="1" friction=".2 .003 .001" condim="1" solimp=".8 .9 .01"/>
        <body pos=".1 0 0"><geom name="welded" solref="-900 -40" margin=".02"/>
          <body pos="0 .1 0"><joint/><geom name="child" solimp=".5 .7 .02 .4 3"/>
            <body pos="0 0 .1" name="tip"><joint/><geom condim="6" friction="2 0 0" gap=".01"/>
      </body></body></body></body>
      <body name="ball"><freejoint/><geom contype="2" conaffinity="1"/></body>
      <body><freejoint/><geom contype="2" conaffinity="4"/><geom name="ghost" contype="0" conaffinity="0"/></body>
      <body pos=".2 .1 .1"><joint/><geom/></body></worldbody>
      <contact><exclude body1="ball" body2="tip"/>
        <pair geom1="ghost" geom2="floor" margin=".3" friction="1 .5 .1 .2 .3"/>
        <pair geom1="child" geom2="welded" condim="4" solref=".05 2"/></contact></mujoco>""")
    rig, rng = MujocoRig(model), np.random.default_rng(0)
    for _ in range(10):
        for ours, theirs in rig.compare(model.qpos0 + 0.2 * rng.normal(size=(WIDTH, model.nq))):
            assert difference(ours, theirs, EVERYTHING) < 1e-9

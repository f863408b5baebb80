"""simd on large random mechanisms: the guarantees, energy, loops, and each stage against MuJoCo."""

import hashlib
import math

import gymnasium
import numpy as np
import pytest
from lab import G, Lab, needs_pybullet
from llvmlite import binding
from pytest import approx
from scipy.spatial.transform import Rotation

import keel_gym as keel
from keel_gym import Collider3D, Joint3D, JointType, Motor, RigidBody3D, Transform3D

HINGE, SLIDER, FIXED, SPRING, BALL = JointType


def grow(world, rng, count, root, kinds=(HINGE,), ratio=10, mask_bits=0, fields=lambda index, kind: {}):
    """A random tree. Each body is put in place by its joint."""
    bodies, joints = [root], []
    for index in range(count):
        kind, parent = kinds[rng.integers(len(kinds))], bodies[rng.integers(max(0, index - 3), index + 1)]
        shape = Collider3D(index % 3, 0.04, 0.08, 0.05, 0.05, mask_bits=mask_bits, restitution=0.6)
        bodies.append(world.spawn(Transform3D(), RigidBody3D(0.1 * ratio ** rng.random()), shape, name=f"body{index}"))
        frame = {
            "parent": rng.uniform(-0.12, 0.12, 3),
            "child": rng.uniform(-0.12, 0.12, 3),
            "axis": rng.normal(size=3),
        }
        frame = {f"{name}_{axis}": value for name, vector in frame.items() for axis, value in zip("xyz", vector)}
        joints.append(
            world.spawn(Joint3D(kind, parent, bodies[-1], **frame, **fields(index, kind)), name=f"joint{index}")
        )
    world.flush()
    return bodies[1:], joints


def drive(index, kind):
    if kind == BALL:
        return {}
    motors = [
        {"motor": Motor.PD, "kp": 5.0, "kd": 0.1},
        {"motor": Motor.POSITION, "max_force": 2.0},
        {"friction": 0.05},
    ]
    reach = 1.0 if kind == HINGE else 0.05
    return {"lower": -reach, "upper": reach, "armature": 1e-3, "damping": 0.01, **motors[index % 3]}


class Tangle(keel.Task):
    """Thirty joints of every kind, falling onto a floor and onto each other."""

    engine, max_steps = "simd", 200
    actions, observations = keel.Force("root", limit=40.0), keel.View([f"body{i}" for i in range(30)], Transform3D)
    observation_dtype, randomize = np.float64, keel.Randomize("body7.mass", 0.5, 2.0)

    def setup(self, world):
        world.spawn(Transform3D(y=-0.5), RigidBody3D(body_type=1), Collider3D(1, 9, 0.5, 9, restitution=1))
        root = world.spawn(Transform3D(y=0.8), RigidBody3D(), Collider3D(radius=0.05), name="root")
        grow(world, np.random.default_rng(0), 30, root, (HINGE, HINGE, SLIDER, BALL), mask_bits=1, fields=drive)

    def reset(self, world, rng):
        world.physics.set_angular_velocity("root", *rng.uniform(-6, 6, size=3).T)
        world.physics.set_velocity("root", 0, rng.uniform(-3, 0), 0)

    def reward(self, world):
        return world.impulse("body29")


keel.register("tests/Tangle-v0", Tangle)
TREES = ["tests/Tangle-v0", "keel-classic/Humanoid-v5"]


def play(envs, steps, first=0):
    """Each world's actions follow from its number, and use only exact arithmetic."""
    worlds, columns = np.ogrid[first : first + envs.num_envs, : envs.single_action_space.shape[0]]
    results = [envs.step((7 * worlds + 3 * columns + 5 * step) % 11 / 5 - 1)[:2] for step in steps]
    return np.hstack([np.column_stack(each) for each in results])


def started(name, count, seed=0, **keywords):
    envs = gymnasium.make_vec(name, count, **keywords)
    envs.reset(seed=seed)
    return envs


@pytest.mark.parametrize("name", TREES)
def test_a_batch_of_trees_is_its_singles(name):
    together = play(started(name, 11, workers=2), range(40))
    assert len(np.unique(together, axis=0)) == 11
    for world in (0, 5, 10):
        assert play(started(name, 1, seed=world), range(40), world).tobytes() == together[world].tobytes()


@pytest.mark.parametrize("name", TREES)
def test_a_tree_forgets_at_a_reset_and_goes_on_from_a_snapshot(name):
    envs = started(name, 3)
    first, snapshot, rest = play(envs, range(15)), envs.get_state(), play(envs, range(15, 30))
    other = started(name, 3, seed=9)
    other.set_state(snapshot)
    assert play(other, range(15, 30)).tobytes() == rest.tobytes()
    envs.reset(seed=0)
    assert play(envs, range(15)).tobytes() == first.tobytes()


# By LLVM's name for the processor. A change of these is a change of users' trajectories, and belongs in the changelog.
HASHES = {
    "znver3": {
        "tests/Tangle-v0": "7f50cc141a8cd0fb",
        "keel-classic/Humanoid-v5": "10811472ad3e3be2",
        "keel/Hopper-v0": "0eb44ac4f09e0516",
        "keel/Lander-v0": "9a11ebc109adca73",
    }
}


@pytest.mark.parametrize("name", [*TREES, "keel/Hopper-v0", "keel/Lander-v0"])
def test_trajectories_are_pinned(name):
    digest = hashlib.sha256(play(started(name, 9, engine="simd"), range(40)).tobytes()).hexdigest()[:16]
    machine = binding.get_host_cpu_name()
    if machine not in HASHES:
        pytest.skip(f"no hashes for {machine}; {name} gives {digest}")
    assert digest == HASHES[machine][name]


def energy(lab, bodies):
    total = 0
    for body in bodies:
        row = lab.world.get(body, lab.Body)
        velocity, spin = (np.array([row[field + axis] for axis in "xyz"]) for field in ("vel_", "ang_vel_"))
        own = Rotation.from_quat(lab.physics.orientation(body).copy()).inv().apply(spin)
        total += (
            row["mass"] * (velocity @ velocity / 2 + G * lab.read(body, "y")) + lab.physics.inertia(body) @ own**2 / 2
        )
    return total


@pytest.mark.parametrize("seed", range(4))
def test_a_random_mechanism_keeps_its_energy(seed):
    """As a share of what it would lose by coming to rest."""
    lab = Lab("simd")
    bodies, joints = grow(lab.world, np.random.default_rng(seed), 5 + 5 * seed, 0, ratio=100)
    start, energies = energy(lab, bodies), []
    for _ in range(20):
        lab.run(0.5)
        energies.append(energy(lab, bodies))
    lab.world.set(bodies, lab.Body, damping=5.0, ang_damping=5.0)
    lab.run(5)
    assert np.abs(np.array(energies) - start).max() < 0.05 * (start - energy(lab, bodies))


@needs_pybullet
@pytest.mark.parametrize("seed", range(4))
def test_a_random_mechanism_ends_where_pybullet_converges(seed):
    """pybullet's own error at 16 substeps is of the first order, and exceeds this tolerance."""
    angles = []
    for engine, substeps in (("simd", 16), ("pybullet", 320)):
        lab = Lab(engine, substeps=substeps)
        _, joints = grow(lab.world, np.random.default_rng(seed), 5 + 5 * seed, 0, ratio=100)
        angles.append(np.array(lab.run(0.5, lambda: lab.world.get(joints, Joint3D)["position"])))  # noqa: B023
        lab.app.close()
    assert np.abs(angles[1]).max() > 1
    assert angles[0] == approx(angles[1], abs=0.05)


@pytest.mark.parametrize("engine", ["simd", "simd-2d"])
def test_a_parallelogram_swings_as_a_pendulum_and_its_closing_joint_can_drive_it(engine):
    lab, start = Lab(engine), 0.3
    x, y = math.sin(start), -math.cos(start)
    rods = [lab.body(side + x / 2, y / 2, half=(0.01, 0.5), angle=start, mask_bits=0) for side in (-1, 1)]
    plank = lab.body(x, y, half=(1, 0.01), mass=3, mask_bits=0)
    for side, rod in zip((-1, 1), rods):
        lab.joint(HINGE, 0, rod, parent_x=side, child_y=0.5)
        closing = lab.joint(HINGE, rod, plank, parent_y=-0.5, child_x=side)
    angles = lab.track(rods[0], "angle", 10)
    rising = np.flatnonzero((angles[:-1] < 0) & (angles[1:] >= 0))
    period = 2 * math.pi * math.sqrt((2 / 3 + 3) / (4 * G)) * (1 + start**2 / 16)
    assert np.diff(rising).mean() / 60 == approx(period, rel=0.005)
    assert angles[-120:].max() == approx(start, rel=0.03)
    lab.world.set(closing, lab.Joint, motor=Motor.POSITION, target=-0.5)
    lab.run(2)
    assert [lab.read(rods[0], "angle"), lab.read(plank, "angle")] == approx([0.5, 0], abs=2e-3)
    assert lab.read(closing, "effort") == approx(-4 * G * math.sin(0.5), rel=0.01)


def test_a_body_crushed_by_a_kinematic_one_is_calm_once_it_is_let_go():
    lab = Lab("simd")
    lab.floor()
    box, press = (
        lab.body(y=0.1, half=(0.1, 0.1)),
        lab.body(y=0.3, half=(1, 0.1), kind=keel.BodyType.KINEMATIC, vy=-0.02),
    )
    lab.run(1)
    lab.physics.set_velocity(press, 0, 1, 0)
    assert np.abs(lab.track(box, "vel_y", 1)).max() < 0.1
    assert [lab.read(box, "y"), lab.read(box, "vel_x")] == approx([0.1, 0], abs=0.001)


def test_each_stage_gives_what_mujocos_does():
    from models import mujoco, published, referee, start

    model, data = referee(published("half_cheetah"))
    rng = np.random.default_rng(0)
    data.qpos, data.qvel, data.ctrl = (
        rng.uniform(-0.6, 0.6, 9) * [1, 0, 0.2, *[1] * 6],
        rng.normal(size=9),
        rng.uniform(-1, 1, 6),
    )
    data.qpos[1] = -0.2
    mujoco.mj_forward(model, data)
    world = start(published("half_cheetah"))
    world.robot("r").set(qpos=data.qpos, qvel=data.qvel, ctrl=data.ctrl)
    world.tick(model.opt.timestep)
    (work,) = world.get_resource(keel.Physics3D).simulation.engine.workspaces
    inertia = work.parts["inertia"].arrays
    lower, points = np.zeros((9, 9)), work.parts["collision"].arrays["points"][: work.fields["point_count"]]
    lower[np.repeat(range(9), inertia["depths"] + 1), inertia["columns"]] = inertia["values"][:, 0]
    full = np.zeros((9, 9))
    for column, unit in zip(full, np.eye(9)):
        mujoco.mj_mulM(model, data, column, unit)
    assert lower == approx(np.tril(full), abs=1e-12)
    assert work.arrays["forces"][:, 0] == approx(data.qfrc_smooth, abs=1e-10)
    assert data.ncon > 0 and sorted(points["separation"][:, 0]) == approx(sorted(data.contact.dist), abs=1e-12)
    assert work.arrays["solution"][:, 0] == approx(data.qacc, rel=1e-8)

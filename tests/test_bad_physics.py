"""Bad values are refused before an engine sees them. pymunk would abort on some, so these run in a subprocess."""

import pytest
from lab import ENGINES

SCRIPT = """
import math, pytest
import keel_gym as keel
from lab import Lab, STATIC

lab = Lab({engine!r})
floor, ball = lab.floor(), lab.body(y=0.5, name="ball")
lab.app.step()
nan, inf, size = math.nan, math.inf, "width" if lab.planar else "size_x"
cases = [
    *((lab.Body, "mass", bad) for bad in (-1.0, 0.0, nan, inf)),
    *((lab.Collider, field, bad) for field in ("friction", "radius", size, lab.restitution)
      for bad in (-1.0, nan, inf)),
    *((lab.Transform, field, bad) for field in ("x", lab.rotation) for bad in (nan, inf)),
    *((lab.Body, field, nan) for field in ("vel_y", lab.spin, "damping")),
    (lab.Body, "damping", -1.0), (lab.Body, "body_type", 3), (lab.Collider, "shape_type", 7),
    (lab.Collider, "radius", 0.0), (lab.Collider, "mask_bits", -1), (lab.Collider, lab.restitution, 1.5),
    (lab.Transform, "scale_x", 2.0), (lab.Transform, "scale_y", -1.0),
    *([(lab.Body, "moment", -1.0), (lab.Body, "moment", nan)] if lab.planar else [(lab.Transform, "parent", floor)]),
]
for cls, field, bad in cases:
    good = lab.world.get(ball, cls)[field]
    lab.world.set(ball, cls, **{{field: bad}})
    for attempt in range(2):
        with pytest.raises(keel.PhysicsError, match=f'entity "ball": {{cls.__name__}}.*{{field}}'):
            lab.app.step()
    lab.world.set(ball, cls, **{{field: good}})
    lab.app.step()

def refused(match, call):
    with pytest.raises(keel.PhysicsError, match=match):
        call()

lab.world.set(floor, lab.Body, mass=5.0, vel_x=1.0)
refused("STATIC", lab.app.step)
lab.world.set(floor, lab.Body, vel_x=0.0)
lab.world.set(ball, lab.Collider, shape_type=3, mesh_id=4)
refused("mesh_id|pybullet", lab.app.step)
lab.world.set(ball, lab.Collider, shape_type=0)
refused('"ball": force must be finite', lambda: lab.physics.apply_force(ball, *lab.xy(nan, 0)))
refused("entity 99 is not in the world", lambda: lab.physics.set_velocity(99, *lab.xy(1, 0)))
refused("STATIC", lambda: lab.physics.set_velocity(floor, *lab.xy(1, 0)))
for fields, match in [
    (dict(lower=1.0, upper=0.0), "lower"), (dict(joint_type=2, stiffness=3.0), "SPRING"), (dict(child=77), "child"),
    (dict(joint_type=2, motor=1), "HINGE or SLIDER"), (dict(joint_type=9), "joint_type"), (dict(parent_y=9.0), "fit"),
]:
    joint = lab.world.spawn(lab.Joint(**dict(dict(child=ball, parent_y=0.5), **fields)))
    refused(f"entity {{joint}}: .*{{match}}", lab.app.step)
    lab.world.despawn(joint)
lab.run(0.5)
print(round(lab.read(ball, "y"), 2))
"""


@pytest.mark.parametrize("engine", ENGINES)
def test_each_bad_value_is_named_and_can_be_mended(python, engine):
    assert python(SCRIPT.format(engine=engine)).stdout == "0.5\n"


def test_without_pybullet_the_error_waits_and_names_the_cure(python):
    done = python("""
        import sys
        sys.modules["pybullet"] = None
        import gymnasium, keel_gym, keel_gym.physics
        try:
            keel_gym.physics.setup_physics_3d(keel_gym.App())
        except ImportError as error:
            print(error)
        env = gymnasium.make("keel/FallingSphere-v0", engine="simd")
        env.reset()
        env.step(env.action_space.sample())
    """)
    assert 'pip install ".[physics3d]"' in done.stdout
    assert 'engine="simd"' in done.stdout

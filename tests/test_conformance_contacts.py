"""Events, rays, and writes to the columns, on every engine."""

import itertools
import math
import warnings

import numpy as np
import pytest
from lab import DYNAMIC, KINEMATIC, STATIC, G
from pytest import approx

import keel_gym as keel


def test_every_bounce_gives_an_event(new_lab):
    lab = new_lab()
    lab.floor(size=100)
    balls = [lab.body(1.5 * index - 75, 1 + 0.037 * index, bounce=0.9) for index in range(100)]
    heard = {event.entity_b for events in lab.run(1.1, lab.events) for event in events}
    assert heard == set(balls)


def test_a_near_miss_gives_none(new_lab):
    lab = new_lab(gravity=0)
    lab.body(kind=STATIC, half=(1, 1))
    slow, fast = lab.body(0, 1.515, vx=0.1), lab.body(-9, -1.515, vx=30)
    assert not any(lab.run(0.6, lab.events))
    assert [lab.read(slow, "vel_y"), lab.read(fast, "vel_y")] == [0, 0]


def test_an_event_tells_who_where_and_how_hard(new_lab):
    lab = new_lab()
    floor, ball = lab.floor(), lab.body(3, 0.5, mass=2)
    lab.run(1)
    (event,) = lab.events()
    assert (event.entity_a, event.entity_b) == (floor, ball)
    assert [event.normal_x, event.normal_y, event.impulse] == approx([0, 1, 2 * G / 60], abs=1e-3)
    assert lab.planar or [event.contact_x, event.contact_y, event.contact_z] == approx([3, 0, 0], abs=1e-3)


@pytest.mark.parametrize("kinds", list(itertools.combinations_with_replacement([DYNAMIC, STATIC, KINEMATIC], 2)))
@pytest.mark.parametrize("sensor", [False, True])
def test_the_event_matrix(new_lab, kinds, sensor):
    lab = new_lab(gravity=0)
    a, b = lab.body(kind=kinds[0]), lab.body(0.9, kind=kinds[1], sensor=sensor)
    lab.run(1 / 60)
    assert len(lab.events()) == (DYNAMIC in kinds)
    if sensor or DYNAMIC not in kinds:
        assert [lab.read(a, "x"), lab.read(b, "x")] == approx([0, 0.9], abs=1e-12)
        assert not any(event.impulse for event in lab.events())
    if DYNAMIC not in kinds:
        with pytest.raises(keel.PhysicsError, match="can never touch: neither is DYNAMIC"):
            lab.physics.touched(a, b)


def test_one_time_warnings(new_lab):
    lab = new_lab()
    lab.floor()
    for count in (2, 0):
        lab.body(y=3, kind=KINEMATIC)
        lab.world.spawn(lab.Transform(), lab.Body())
        with pytest.warns(Warning) as caught:
            lab.app.step(2)
            warnings.warn("end", stacklevel=1)
        assert len(caught) == count + 1
        if count:
            assert [each.category for each in caught[:2]] == [RuntimeWarning, UserWarning]
            assert f"has no {lab.Collider.__name__}" in str(caught[0].message)


def test_passing_through_a_sensor_begins_lasts_and_ends(new_lab):
    lab = new_lab(gravity=0)
    zone, ball = lab.body(kind=STATIC, half=(1, 1), sensor=True), lab.body(-2.53, vx=6)
    asks = (lab.physics.began, lab.physics.touching, lab.physics.ended)
    began, touching, ended = np.array(lab.run(1, lambda: [ask(ball, zone) for ask in asks])).T
    assert [np.flatnonzero(began).tolist(), touching.sum(), np.flatnonzero(ended).tolist()] == [[11], 30, [41]]
    assert lab.read(ball, "vel_x") == 6


def test_filters_need_both_sides_and_can_change(new_lab):
    lab = new_lab()
    lab.floor(category_bits=2, mask_bits=0b101)
    kept, unwanted, unwilling = (
        lab.body(0, 0.5, category_bits=4),
        lab.body(2, 0.5, category_bits=2),
        lab.body(4, 0.5, mask_bits=1),
    )
    lab.run(1)
    assert [lab.read(each, "y") > 0 for each in (kept, unwanted, unwilling)] == [True, False, False]
    lab.world.set(kept, lab.Collider, category_bits=8)
    lab.world.set(unwilling, lab.Collider, mask_bits=2)
    lab.physics.set_position(unwilling, *lab.xy(4, 1))
    lab.run(1)
    assert [lab.read(each, "y") > 0 for each in (kept, unwilling)] == [False, True]


def test_a_part_touches_as_its_body_and_a_sensor_part_as_itself(new_lab):
    lab = new_lab()
    floor, body = lab.floor(), lab.body(y=1.2, radius=0.2)
    lab.world.spawn(lab.Transform(y=-1), lab.collider(half=(1, 0.2)), keel.Part(body))
    feeler = lab.world.spawn(lab.Transform(y=-1.2), lab.collider(radius=0.1, sensor=True), keel.Part(body))
    lab.run(1)
    assert lab.read(body, "y") == approx(1.2, abs=0.01)
    assert {(event.entity_a, event.entity_b) for event in lab.events()} == {(floor, body), (floor, feeler)}


def test_rays_work_at_once_sort_their_hits_and_skip_sensors(new_lab):
    lab = new_lab()
    far, near, middle = lab.body(8), lab.body(2, half=(0.5, 0.5), mask_bits=0), lab.body(5, kind=STATIC)
    lab.body(1, sensor=True, radius=0.2)
    hits = lab.ray((0, 0), (10, 0))
    assert [hit["entity_id"] for hit in hits] == [near, middle, far]
    assert [hit["alpha" if lab.planar else "fraction"] for hit in hits] == approx([0.15, 0.45, 0.75])
    assert [*hits[1]["point"], *hits[1]["normal"]] == approx([*lab.xy(4.5, 0), *lab.xy(-1, 0)])
    lab.physics.set_position(middle, *lab.xy(5, 9))
    assert [hit["entity_id"] for hit in lab.ray((0, 0), (7, 0))] == [near]


def test_controls_work_before_the_first_tick_and_before_the_flush(new_lab):
    lab = new_lab(gravity=0)
    body = lab.world.spawn(lab.Transform(), lab.Body(mass=2), lab.collider(radius=1))
    lab.physics.set_position(body, *lab.xy(0, 7))
    lab.physics.set_velocity(body, *lab.xy(1, 0))
    lab.physics.apply_impulse(body, *lab.xy(4, 0))
    lab.run(1)
    assert [lab.read(body, "x"), lab.read(body, "y")] == approx([3, 7])


def test_writes_take_effect_for_every_body_type(new_lab):
    lab = new_lab()
    floor, ball = lab.floor(), lab.body(y=0.5)
    ((transforms, colliders),) = lab.world.query(lab.Transform, lab.Collider)
    lab.run(0.5)
    transforms["y"][0] -= 1  # through a view that was lent before the tick
    lab.run(1)
    assert lab.read(ball, "y") == approx(-0.5, abs=0.01)
    colliders["radius"][1] = 0.2
    lab.world.set(ball, lab.Transform, x=3, y=1, **{f"scale_{axis}": 4 for axis in lab.physics.dimension.axes})
    lab.world.set(ball, lab.Body, mass=5)
    lab.run(1.5)
    assert [lab.read(ball, "x"), lab.read(ball, "y")] == approx([3, -0.2], abs=0.01)
    assert lab.physics.impulse(ball, floor) == approx(5 * G / 60, rel=0.01)
    lab.world.set(floor, lab.Collider, friction=0)
    lab.physics.set_velocity(ball, *lab.xy(2, 0))
    lab.run(1)
    assert lab.read(ball, "vel_x") == approx(2)


def test_a_body_can_change_its_type(new_lab):
    lab = new_lab()
    body = lab.body(kind=KINEMATIC)
    speeds = []
    for kind in (KINEMATIC, DYNAMIC, KINEMATIC, STATIC, DYNAMIC):
        lab.world.set(body, lab.Body, body_type=kind)
        lab.run(0.5)
        speeds.append(lab.read(body, "vel_y"))
    assert speeds == approx([0, -G / 2, -G / 2, 0, -G / 2])


def test_a_new_body_inherits_nothing(new_lab):
    lab = new_lab()
    lab.floor()
    old = lab.body(y=0.5, vx=3, mask_bits=0)
    lab.app.step()
    lab.physics.apply_force(old, *lab.xy(99, 0))
    lab.world.despawn(old)
    new = lab.body(y=2, radius=0.25)
    assert not lab.physics.touched(new)
    lab.run(1.5)
    assert [lab.read(new, "x"), lab.read(new, "y")] == approx([0, 0.25], abs=0.005)
    with pytest.raises(keel.PhysicsError, match="despawned"):
        lab.physics.apply_force(old, *lab.xy(1, 0))


def test_dead_pool_members_neither_collide_nor_show(new_lab):
    lab = new_lab(worlds=True)
    lab.world.add_pool("shelf", 2, lab.Transform(), lab.Body(body_type=STATIC), lab.collider(half=(1, 0.1)))
    ball = lab.body(y=0.7)
    lab.start(worlds=2)
    lab.world[[1]].spawn_from("shelf")
    lab.run(0.7)
    assert (lab.read(ball, "y") > 0).tolist() == [False, True]
    assert lab.physics.touching(ball, "shelf").tolist() == [[False, False], [True, False]]
    assert [len(hits) for hits in lab.ray((0.9, 1), (0.9, -0.2))] == [0, 1]
    lab.world.despawn_from("shelf")
    lab.app.step()
    assert lab.physics.ended(ball).tolist() == [False, True]


def test_a_turned_body_has_its_new_inertia_at_once(new_lab_3d):
    lab = new_lab_3d(gravity=0, substeps=1)
    box = lab.body(half=(0.1, 0.5, 0.9))
    lab.app.step()
    lab.physics.set_rotation(box, 0, math.pi / 2, 0)
    lab.physics.apply_torque(box, 60, 0, 0)
    lab.app.step()
    assert lab.read(box, "ang_vel_x") == approx(3 / (0.1**2 + 0.5**2))


def test_the_stages_set_up_and_clean_up(new_lab):
    lab = new_lab()
    physics, body = lab.physics, lab.body(y=0.49)
    lab.floor()
    lab.start()
    assert lab.physics is physics
    assert (physics.client_id >= 0) == (lab.engine == "pybullet")
    lab.world.set(body, lab.Body, vel_x=6)
    physics.sync_to_physics(lab.world)
    physics.step(1 / 60)
    assert lab.read(body, "x") == 0
    physics.sync_from_physics(lab.world)
    assert lab.read(body, "x") == approx(0.1, rel=0.05)
    assert not lab.events()
    physics._emit_collisions(lab.world)
    assert len(lab.events()) == 1
    lab.app.close()
    physics.cleanup()
    assert (physics.connected, physics.client_id) == (False, -1)
    with pytest.raises(RuntimeError, match="disconnected"):
        lab.app.step()


def test_a_world_that_blows_up_is_named_and_spares_the_others(new_lab):
    results = []
    for force in (0.0, 1e12):
        lab = new_lab(worlds=True)
        lab.floor()
        box = lab.body(y=0.3, mass=1e-3, half=(0.25, 0.25), vx=1, angle=0.1, name="box")
        lab.start(worlds=3)
        lab.run(0.2)
        if force:
            before = lab.read(box, "x")[1]
            lab.physics[[1]].apply_force(box, *lab.xy(force, -force))
            with pytest.raises(keel.BlowUpError, match='"box" in world 1 blew up'):
                lab.app.step()
            assert lab.read(box, "x")[1] == before
        else:
            lab.app.step()
        lab.run(1)
        assert lab.read(box, "y") == approx([0.25] * 3, abs=0.01)
        results.append(lab.world[[0, 2]].get(box, lab.Transform).tobytes())
    assert results[0] == results[1]

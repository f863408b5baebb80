import random

import numpy as np
import pytest

import keel_gym as keel
from keel_gym import Optional, Phase, Without, World


@keel.component
class Position:
    x: float = 0.0
    y: float = 0.0


@keel.component
class Health:
    hp: int = 100
    invincible: bool = False


@keel.component
class Label:
    text: str = ""


@keel.component
class Frozen:
    pass


@keel.event
class Ping:
    n: int


def flushed(*entities):
    world = World()
    ids = [world.spawn(*components) for components in entities]
    world.flush()
    return world, *ids


def test_dtype_table_and_list_columns():
    @keel.component
    class Every:
        a: float = 0.0
        b: "int" = 0
        c: bool = False
        d: np.float32 = 0
        e: "np.int32" = 0

    world, entity = flushed((Every(), Label("guard")))
    ((numbers, labels),) = world.query(Every, Label)
    assert [numbers.dtype[name] for name in "abcde"] == [np.float64, np.int64, np.bool_, np.float32, np.int32]
    assert numbers.shape == (1,)
    assert labels == [Label("guard")]
    world.set(entity, Label, text="captain")
    assert world.get(entity, Label) == {"text": "captain"}


def test_structural_changes_wait_for_the_flush():
    world = World()
    entity = world.spawn(Position(1, 2))
    assert not world.is_alive(entity)
    assert world.query(Position).count() == 0
    world.tick(0.1)
    world.add_component(entity, Health(5))
    assert not world.has_component(entity, Health)
    world.flush()
    assert world.get(entity, Health) == {"hp": 5, "invincible": False}
    world.despawn(entity)
    assert world.is_alive(entity)
    world.flush()
    assert not world.is_alive(entity)


def test_queries_yield_views_by_archetype():
    world, a, b, _ = flushed((Position(1),), (Position(2), Health(7)), (Position(3), Frozen()))
    found = list(world.query(keel.Entity, Position, Without[Frozen], Optional[Health]))
    assert [(ids.tolist(), health is None) for ids, _, health in found] == [([a], True), ([b], False)]
    for _, position, _ in found:
        position["x"] += 10
    assert [world.get(each, Position)["x"] for each in world.query(Position).entities()] == [11, 12, 3]


def test_ids_by_archetype_pick_the_right_dead():
    world, _, dead = flushed((Health(9),), (Health(0), Position()))
    assert [each for ids, health in world.query(keel.Entity, Health) for each in ids[health["hp"] <= 0]] == [dead]


def test_reads_are_plain_copies():
    world, entity = flushed((Health(3, True),))
    state = world.query_one(Health)
    assert (type(state["hp"]), type(state["invincible"])) == (int, bool)
    state["hp"] = 0
    assert world.get_component(entity, Health) == Health(3, True)
    assert world.query_one(Position) is world.get(entity, Position) is None
    assert world.set(entity, Position, x=1) is False


def test_bad_writes_name_the_cause_and_change_nothing():
    world, entity = flushed((Position(1, 2), Health()))
    with pytest.raises(ValueError, match="Duplicate component Position in spawn"):
        world.spawn(Position(), Position())
    with pytest.raises(ValueError, match='no field "hpp"; did you mean "hp"'):
        world.set(entity, Health, hpp=1)
    with pytest.raises(TypeError, match=r"Position\.y takes numbers"):
        world.set(entity, Position, x=5.0, y="up")
    with pytest.raises(ValueError, match=r"Health\.hp holds int64"):
        world.spawn(Health(1.5))
    world.flush()
    assert world.get(entity, Position) == {"x": 1, "y": 2}
    assert world.query(Health).count() == 1


def test_a_stale_id_reaches_nothing():
    world, old = flushed((Position(),))
    world.despawn(old)
    world.flush()
    new = world.spawn(Position(4))
    world.despawn(old)
    world.flush()
    assert not world.set(old, Position, x=9)
    assert world.get(new, Position)["x"] == 4


def test_bulk_spawning():
    world = World()
    ids = world.spawn_many(3, Position(np.array([1.0, 2.0, 3.0]), 7), Health())
    world.flush()
    assert world.get(ids[2], Position) == {"x": 3, "y": 7}
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        world.spawn_many(3, Position(np.zeros(2)))


def test_systems_run_by_phase_with_resources_and_events():
    class Log(list):
        pass

    app, log = keel.App(), Log()
    app.insert_resource(log)

    @app.system(Phase.POST_UPDATE)
    def hear(world, dt, into: Log):
        into.extend(event.n for event in world.read_events(Ping))

    @app.system(Phase.UPDATE)
    def say(world, dt, into: "Log"):
        world.emit(Ping(len(into)))

    app.step(3)
    assert log == [0, 1, 2]
    assert list(app.world.read_events(Ping)) == [Ping(2)]
    with pytest.raises(ValueError, match="cannot run after hear"):
        app.system(Phase.UPDATE, after=hear)(lambda world, dt: None)
    assert app.world.remove_resource(Log) is log
    with pytest.raises(LookupError, match="needs the resource Log"):
        app.step()


def test_an_app_without_a_renderer_runs_headless_and_shuts_down():
    app, seen = keel.App(), []
    app.on_shutdown(lambda: seen.append("closed"))

    @app.system(Phase.UPDATE)
    def count(world, dt):
        seen.append(dt)
        if len(seen) == 3:
            app.quit()

    app.run()
    app.close()
    assert seen == [1 / 60] * 3 + ["closed"]


def test_the_world_axis():
    world, a, b = flushed((Position(1),), (Position(2),))
    world.replicate(3)
    for (position,) in world.query(Position):
        assert position.shape == (3, 2)
        position["x"] *= 2
    world[[True, False, True]].set(a, Position, y=np.array([5.0, 6.0]))
    world[1:][1:].set([a, b], Position, x=[[8, 9]])
    assert world.get([a, b], Position)["x"].tolist() == [[2, 4], [2, 4], [8, 9]]
    assert world[2].get(a, Position) == {"x": 8, "y": 6}
    for copy in (next(iter(world[[0]].query(Position)))[0], world.get(a, Position)):
        with pytest.raises(ValueError, match="read-only"):
            copy["x"] += 1
    with pytest.raises(RuntimeError, match="layout is fixed"):
        world.spawn(Position())


def test_pools():
    world = World()
    world.add_pool("coins", 2, Position(y=3), Health(1))
    world.replicate(2)
    assert world[[1]].spawn_from("coins", Position(x=np.array([4.0]))).tolist() == [0]
    assert world.spawn_from("coins").tolist() == [0, 1]
    assert world.get("coins", Position)[1].tolist() == [(4, 3), (0, 3)]
    with pytest.raises(keel.PoolFullError, match='"coins" is full in world 1'):
        world.spawn_from("coins")
    assert world.alive("coins").tolist() == [[True, False], [True, True]]
    world[[1]].despawn("coins/0")
    world.despawn_from("coins", np.array([[True, False], [False, False]]))
    assert world.alive("coins").tolist() == [[False, False], [False, True]]


def test_spawn_from_overrides_just_the_fields_that_were_passed():
    world = World()
    world.add_pool("rocks", 3, keel.RigidBody2D(mass=7, damping=2), keel.Collider2D(sensor=True))
    world.flush()
    assigned = keel.RigidBody2D()
    assigned.damping = 0.5
    world.spawn_from("rocks", keel.RigidBody2D(vel_x=3.0))
    world.spawn_from("rocks", keel.RigidBody2D(mass=1), keel.Collider2D(sensor=False))
    world.spawn_from("rocks", assigned)
    bodies = world.get("rocks", keel.RigidBody2D)[["mass", "damping", "vel_x"]]
    assert bodies.tolist() == [(7, 2, 3), (1, 2, 0), (7, 0.5, 0)]
    assert world.get("rocks", keel.Collider2D)["sensor"].tolist() == [True, False, True]


def test_several_members_come_to_life_at_once():
    world = World()
    world.add_pool("shots", 4, Position(y=3))
    world.flush()
    assert world.spawn_from("shots", Position(x=np.array([8.0, 9.0])), count=2).tolist() == [0, 1]
    world.despawn("shots/0")
    world.replicate(2)
    x, where = np.array([[1.0, 2, 3], [4, 5, 6]]), np.array([[True] * 3, [False, True, False]])
    assert world.spawn_from("shots", Position(x=x), count=3, where=where).tolist() == [[0, 2, 3], [-1, 0, -1]]
    assert world.get("shots", Position)["x"].tolist() == [[1, 9, 2, 3], [5, 9, 0, 0]]
    with pytest.raises(keel.PoolFullError, match="2 of its 4 members are alive, and 3 more"):
        world[[1]].spawn_from("shots", count=3)
    assert world.alive("shots").sum(axis=1).tolist() == [4, 2]
    assert world[[]].spawn_from("shots", count=2).shape == (0, 2)


@pytest.mark.parametrize("seed", range(8))
def test_agrees_with_a_dict_model(seed):
    rng, world = random.Random(seed), World()
    makers = {Position: lambda: Position(rng.random()), Health: lambda: Health(rng.randrange(9)), Frozen: Frozen}
    makers[Label] = lambda: Label(str(rng.random()))
    model, queue, ids = {}, [], []
    for _ in range(600):
        move = rng.choice(["spawn", "spawn", "bulk", "despawn", "add", "remove", "set", "flush"]) if ids else "spawn"
        entity, cls = rng.choice(ids or [0]), rng.choice(list(makers))
        if move in ("spawn", "bulk"):
            parts = [
                makers[each]() for each in rng.sample(list(makers)[: 4 if move == "spawn" else 3], rng.randrange(4))
            ]
            for new in [world.spawn(*parts)] if move == "spawn" else world.spawn_many(2, *parts).tolist():
                ids.append(new)
                queue.append(("spawn", new, {type(part): dict(vars(part)) for part in parts}))
        elif move == "despawn":
            world.despawn(entity)
            queue.append((move, entity, None))
        elif move == "add":
            world.add_component(entity, part := makers[cls]())
            queue.append((move, entity, {cls: dict(vars(part))}))
        elif move == "remove":
            world.remove_component(entity, cls)
            queue.append((move, entity, cls))
        elif move == "set":
            assert world.set(entity, Position, y=1.5) == (Position in model.get(entity, ()))
            model.get(entity, {}).get(Position, {}).update(y=1.5)
        else:
            world.flush()
            for action, target, data in queue:
                if action == "spawn":
                    model[target] = data
                elif action == "despawn":
                    model.pop(target, None)
                elif action == "add":
                    model.get(target, {}).update(data)
                else:
                    model.get(target, {}).pop(data, None)
            queue = []
            for each in makers:
                expected = {entity: held[each] for entity, held in model.items() if each in held}
                assert {entity: world.get(entity, each) for entity in world.query(each).entities()} == expected
            assert [each for each in ids if world.is_alive(each)] == sorted(model)

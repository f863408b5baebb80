import copy
import json
import random
from importlib import resources

import jsonschema
import pytest
from lab import Lab

import keel_gym as keel
from keel_gym import Scene, SceneError, World
from keel_gym.scene import reader


@keel.component
class Sign:
    text: str = ""
    colour: tuple = ()


DOOR = {
    "version": 1,
    "meshes": {"wedge": {"vertices": [[0, 0], [1, 0], [0, 1]]}},
    "entities": [
        {
            "id": 7,
            "name": "door",
            "components": {
                "Transform2D": {"x": 1},
                "RigidBody2D": {"body_type": "Dynamic"},
                "Collider2D": {"shape_type": "polygon", "mesh_id": "wedge"},
            },
        },
        {"name": "hinge", "components": {"Joint2D": {"child": 7, "parent_x": 1.0, "motor": 2.0, "target": 1}}},
        {"components": {"Sign": {"text": "<b>sortie é</b>", "colour": [1, 2]}}},
    ],
    "pools": [
        {"name": "keys", "capacity": 2, "components": {"Transform2D": {"y": 2}}, "members": [{"Transform2D": {"x": 4}}]}
    ],
}


def contents(world):
    return [
        {cls.__name__: world.get(each, cls) for cls in world.store.archetype_of[each].columns}
        for each in sorted(world.store.archetype_of)
    ]


def loaded(source):
    world = World()
    Scene.load(world, source)
    return world


def test_a_scene_loads_moves_and_comes_back(tmp_path):
    lab = Lab("pymunk", gravity=0)
    lab.world.spawn()
    door, hinge, sign, *_ = Scene.load(lab.world, DOOR)
    assert lab.world.get(hinge, keel.Joint2D)["child"] == door == 2
    assert lab.world.get(sign, Sign) == {"text": "<b>sortie é</b>", "colour": (1, 2)}
    assert lab.world.get("keys", keel.Transform2D)[["x", "y"]].tolist() == [(4, 2), (0, 2)]
    assert lab.world.alive("keys").tolist() == [True, False]
    lab.run(1)
    Scene.save(lab.world, path := tmp_path / "new" / "door.json")
    jsonschema.validate(json.loads(path.read_text()), Scene.schema())
    again = Lab("pymunk", gravity=0)
    Scene.load(again.world, path)
    assert contents(again.world) == contents(lab.world)
    again.run(1)
    assert again.read("door", "angle") == pytest.approx(2, abs=0.02)


def test_keels_own_layout_loads():
    scene = {
        "version": 1,
        "entities": [{"id": 3, "components": {"Transform2D": {"x": 1.0}, "Sprite": {"texture_id": 0}}}],
    }
    with pytest.warns(UserWarning, match="Sprite"):
        assert loaded(scene).query_one(keel.Transform2D)["x"] == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_editors_save_it(tmp_path, encoding):
    (path := tmp_path / "door.json").write_text(
        json.dumps(DOOR, indent="\t", ensure_ascii=False), encoding, newline="\r\n"
    )
    assert contents(loaded(path)) == contents(loaded(DOOR))


@pytest.mark.parametrize(
    "old, new, match",
    [
        ('"mesh_id"', '"widht"', 'entity "door": Collider2D has no field "widht"; did you mean "width"'),
        (
            '"Collider2D"',
            '"collider2d"',
            'entity "door": there is no component "collider2d"; did you mean "Collider2D"',
        ),
        ('"Dynamic"', '"dinamic"', 'did you mean "dynamic"'),
        ('"child": 7', '"child": "dor"', 'entity "hinge": Joint2D.child .* did you mean "door"'),
        ('"x": 1}', '"x": "1,5"}', 'Transform2D.x must be a number, not "1,5"'),
        ('"x": 1}', '"x": NaN}', "Transform2D.x is nan"),
        ('"x": 1}', '"x": 1, "x": 2}', "appears twice"),
        ('"x": 1}', '"x": 1,}', "line 1, column .*trailing commas"),
        ('"name": "hinge"', '"name": "door"', "is taken"),
        ('"version": 1', '"version": 2', "version 2 is newer"),
        ('"pools"', '"Pools"', 'did you mean "pools"'),
        ('"capacity": 2', '"capacity": 1e9', "at most 250,000 entities"),
        (
            '{"vertices": [[0, 0], [1, 0], [0, 1]]}',
            '{"file": "gone.obj"}',
            r'mesh "wedge": .*gone\.obj: there is no such',
        ),
        ('"Sign"', '"os.system"', 'there is no component "os.system"'),
    ],
)
def test_an_error_names_its_place_and_changes_nothing(tmp_path, old, new, match):
    (path := tmp_path / "maze.json").write_text(json.dumps(DOOR).replace(old, new))
    world = World()
    with pytest.raises(SceneError, match=rf"maze\.json: .*{match}"):
        Scene.load(world, path)
    assert Scene.load(world, DOOR)[0] == 1
    assert contents(world) == contents(loaded(DOOR))


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "huge.json").open("wb") as file:
        file.truncate(reader.MAX_BYTES + 1)
    with pytest.raises(SceneError, match="at most 128 MB"):
        loaded(path)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    world = loaded(DOOR)
    Scene.save(world, path := tmp_path / "door.json")
    before = path.read_bytes()
    world.spawn(Sign(colour={print}))
    world.flush()
    with pytest.raises(SceneError, match=r"Sign\.colour"):
        Scene.save(world, path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


def test_any_mangled_scene_loads_or_gives_a_scene_error():
    rng, refusals = random.Random(0), 0
    junk = [None, True, -1, 0, 2.5, 1e308, 10**400, "", "door", "inf", [], [[]], [1, "a"], {}, {"a": {}}, float("nan")]
    for _ in range(1500):
        node = scene = copy.deepcopy(DOOR)
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not node[key] or not isinstance(node[key], dict | list) or rng.random() < 0.2:
                break
            node = node[key]
        node[key] = rng.choice(junk)
        if rng.random() < 0.2:
            del node[key]
        world = World()
        try:
            Scene.load(world, scene)
        except SceneError:
            refusals += 1
            assert world.spawn() == 1
            assert not world.store.names
    assert 700 < refusals < 1500


def test_the_built_in_scenes_fit_the_published_schema(python):
    folder = resources.files("keel_gym.scenes")
    schema = json.loads((folder / "scene.schema.json").read_text())
    assert json.loads(python("from keel_gym.cli import main; main(['schema'])").stdout) == schema
    for path in folder.iterdir():
        if path.name.endswith(".json") and path.name != "scene.schema.json":
            jsonschema.validate(json.loads(path.read_text()), schema)

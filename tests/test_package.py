import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"errors", "files", "keys", "machine"},
    {"compiled", "ecs"},
    {"engines", "components", "robot_components", "app"},
    {"physics"},
    {"scene", "render", "renderer", "task"},
    {"core"},
    {"adapters", "pettingzoo", "rsl_rl"},
    {"checks", "evaluation", "minari", "plots", "policies", "profiling", "rollouts", "sb3", "training"},
    {"cli", "__main__"},
]


def imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return names + [node.module for node in nodes if isinstance(node, ast.ImportFrom)]


def test_imports_point_down():
    rank = {name: level for level, names in enumerate(LAYERS) for name in names}
    for path in (ROOT / "keel_gym").rglob("*.py"):
        own = path.relative_to(ROOT / "keel_gym").parts[0].removesuffix(".py")
        for name in imports(path) if own in rank else ():
            assert not name.startswith("keel_gym.") or rank[name.split(".")[1]] <= rank[own], (path, name)
            assert own not in ("engines", "compiled") or not name.startswith(("keel_gym.ecs", "gymnasium")), path
        assert own in rank or own in ("__init__", "envs", "scenes")


def test_built_in_tasks_use_only_the_public_api():
    for path in (ROOT / "envs").rglob("*.py"):
        assert not [name for name in imports(path) if name.startswith("keel_gym.") and ".envs." not in name]


def test_importing_is_light_and_silent(python):
    done = python("""
        import sys
        import keel_gym
        assert not {"torch", "numba", "pybullet", "pymunk", "pygame", "matplotlib"} & set(sys.modules)
        assert all(getattr(keel_gym, name) for name in keel_gym.__all__)
    """)
    assert done.stdout + done.stderr == ""


def checkout(folder, links):
    """Without links, git leaves a text file in the place of each."""
    shutil.copytree(
        ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    )
    for name in () if links else ("envs", "scenes"):
        (folder / "keel_gym" / name).unlink()
        (folder / "keel_gym" / name).write_text(f"../{name}")
    return folder


def test_a_checkout_without_links_imports(python, tmp_path):
    script = """
        import importlib.resources, keel_gym
        print(keel_gym.envs.__file__, importlib.resources.files("keel_gym.scenes") / "pong.json", sep="\\n")
    """
    source = checkout(tmp_path / "source", links=False)
    found = python(script, PYTHONPATH=str(source)).stdout.splitlines()
    assert found == [str(source / "envs" / "__init__.py"), str(source / "scenes" / "pong.json")]


@pytest.mark.parametrize("links", [True, False])
def test_the_wheel_holds_the_whole_tree_and_nothing_else(tmp_path, links):
    source = checkout(tmp_path / "source", links)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "-w", tmp_path, source],
        check=True,
    )
    packed = {name for name in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist() if ".dist-info/" not in name}
    expected = {
        str(prefix / path.relative_to(source))
        for prefix, folder in ((Path(), "keel_gym"), (Path("keel_gym"), "envs"), (Path("keel_gym"), "scenes"))
        for path in (source / folder).rglob("*.*")
    }
    assert packed == expected

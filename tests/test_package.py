import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"errors", "files", "keys", "machine"},
    {"compiled", "ecs"},
    {"engines", "components", "app"},
    {"physics"},
    {"scene", "render", "renderer", "task"},
    {"core"},
    {"adapters", "sb3", "pettingzoo"},
    {"checks", "evaluation", "minari", "plots", "profiling", "rollouts", "training"},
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
    for path in (ROOT / "envs").glob("*.py"):
        assert not [name for name in imports(path) if name.startswith("keel_gym.") and ".envs." not in name]


def test_importing_is_light_and_silent(python):
    done = python("""
        import sys
        import keel_gym
        assert not {"torch", "numba", "pybullet", "pymunk", "pygame", "matplotlib"} & set(sys.modules)
        assert all(getattr(keel_gym, name) for name in keel_gym.__all__)
    """)
    assert done.stdout + done.stderr == ""


def test_the_wheel_holds_the_whole_tree_and_nothing_else(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    )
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

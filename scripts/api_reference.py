"""Build the API reference from the docstrings, with pdoc. usage: api_reference.py [FOLDER], by default build/api."""

import importlib
import sys
from pathlib import Path

import keel_gym

MODULES = [
    "keel_gym",
    *(f"keel_gym.{name}" for name in ("physics", "physics.assets.terrain", "renderer", "rollouts")),
    *(f"keel_gym.adapters.{name}" for name in ("common", "env", "task_fields", "vector")),
    *(f"keel_gym.{name}" for name in ("sb3", "rsl_rl", "pettingzoo", "minari")),
]


def public_names(module):
    """Those of its `__all__`, or else what it defines; for the package, also those that need an extra."""
    if module is keel_gym:
        return sorted({*module.__all__, *module._LAZY_NAMES})
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    return getattr(module, "__all__", [name for name in own if not name.startswith("_")])


def build(folder):
    import pdoc
    import pdoc.render

    for module in map(importlib.import_module, MODULES):  # pdoc would not find the names that load on first use
        names = public_names(module)
        vars(module).update({name: getattr(module, name) for name in names}, __all__=names)
    pdoc.render.configure(docformat="markdown", footer_text=f"keel_gym {keel_gym.__version__}")
    pdoc.pdoc(*MODULES, output_directory=folder)
    print(folder / "index.html")


if __name__ == "__main__":
    build(Path(sys.argv[1] if len(sys.argv) > 1 else "build/api"))

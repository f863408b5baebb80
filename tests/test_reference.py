"""Every public name and method is documented, and the API reference builds."""

import importlib
import inspect
import runpy
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "api_reference.py"
REFERENCE = runpy.run_path(str(SCRIPT))


def ours(thing):
    return getattr(thing, "__module__", "").startswith("keel_gym")


def undocumented(name, thing):
    """A method may leave its description to the one that it overrides."""
    text = thing.__doc__
    if not text or text.startswith(f"{name}("):  # a dataclass makes one up from its signature
        yield name
    for owner in filter(ours, thing.__mro__ if inspect.isclass(thing) else ()):
        for key, member in vars(owner).items():
            method = inspect.isfunction(member) or isinstance(
                member, property | cached_property | staticmethod | classmethod
            )
            if (
                method
                and key[0] != "_"
                and not any(getattr(base, key).__doc__ for base in owner.__mro__ if key in vars(base))
            ):
                yield f"{owner.__module__}.{owner.__name__}.{key}"


@pytest.mark.parametrize("module_name", REFERENCE["MODULES"])
def test_public_names_and_methods_have_docstrings(module_name):
    module = importlib.import_module(module_name)
    things = {name: getattr(module, name) for name in REFERENCE["public_names"](module)}
    assert things
    assert sorted({each for name, thing in things.items() for each in undocumented(name, thing)}) == []


def test_the_reference_builds(tmp_path):
    subprocess.run([sys.executable, SCRIPT, tmp_path], check=True)
    page = (tmp_path / "keel_gym.html").read_text()
    assert all(f'id="{anchor}"' in page for anchor in ("Task.reward", "TaskWorld.touched", "train", "evaluate"))

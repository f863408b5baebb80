import os
import subprocess
import sys
import textwrap

import pytest
from lab import ENGINES_3D, LABS, LABS_2D, Lab

os.environ.setdefault("OMP_NUM_THREADS", "1")


def _labs(engine):
    made = []

    def make(**settings):
        made.append(Lab(engine, **settings))
        return made[-1]

    make.engine = engine
    yield make
    for lab in made:
        lab.app.close()


@pytest.fixture(params=LABS)
def new_lab(request):
    yield from _labs(request.param)


@pytest.fixture(params=LABS_2D)
def new_lab_2d(request):
    yield from _labs(request.param)


@pytest.fixture(params=ENGINES_3D)
def new_lab_3d(request):
    yield from _labs(request.param)


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new interpreter, and insists that it succeeds."""

    def run(source, timeout=240, **env):
        script = tmp_path / "script.py"
        if not script.exists() or script.read_text() != textwrap.dedent(source):  # numba's cache goes by file time
            script.write_text(textwrap.dedent(source))
        folders = os.path.dirname(__file__), os.path.dirname(os.path.dirname(__file__))
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders), **env}
        done = subprocess.run(
            [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=timeout
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done

    return run

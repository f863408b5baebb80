"""The manual's examples and the notebooks run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from lab import HAS_PYBULLET

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) ?([^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_examples(page, python, tmp_path):
    """Blocks marked `file=` are saved, those marked `run` go to the shell, and then the Python runs as one script."""
    script, printed = "", ""
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, mark, text in BLOCK.findall(page.read_text()):
        if mark.startswith("file="):
            (tmp_path / mark[5:]).write_text(text)
            assert language != "python" or len(text.splitlines()) <= 40
        elif mark == "run":
            done = subprocess.run(["bash", "-ec", text], cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr[-2000:]
            printed += done.stdout
        elif language == "python":
            script += text
    python(script, MINARI_DATASETS_PATH=str(tmp_path))
    assert all(float(rate) > 0.7 for rate in re.findall(r"^success_rate +(\S+)", printed, re.MULTILINE))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.skipif(not HAS_PYBULLET, reason="pybullet has no wheel here")
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_twice_and_leaks_nothing(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert path.stat().st_size < 1_000_000
    assert "image/gif" in path.read_text()
    settings, *cells = (cell.source for cell in notebook.cells if cell.cell_type == "code")
    small = settings + "\nSIZE = 0.02"
    held = "import gc, psutil, pybullet; gc.collect()\n"
    held += "held = len(psutil.Process().children()), sum(map(pybullet.isConnected, range(99)))"
    sources = [small, *cells, held, "before = held", *cells, held, "assert held == before"]
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

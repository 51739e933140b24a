"""Each notebook and home-page block, run with only what its own install line brings."""

import functools
import os
import re
import subprocess
import sys
import sysconfig

import nbformat
import pytest
from driving import ROOT

NOTEBOOKS = sorted((ROOT / "site").rglob("*.ipynb"))
pytestmark = pytest.mark.xdist_group("notebooks")  # they share their environments


def run(*command, **options):
    hidden = {"PYTHONPATH": "", "MPLBACKEND": "agg"}
    done = subprocess.run(
        command, env=os.environ | hidden, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def python_after(address, tmp_path_factory):
    """From an install line to the Python of a new environment in which only that line has run."""

    @functools.cache
    def install(*arguments):
        folder = tmp_path_factory.mktemp("venv")
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        if len(arguments) > 1:  # every line starts with the wheel, so share what that installs
            places = [{"base": base} for base in (folder, install(arguments[0]).parents[1])]
            own, shared = (sysconfig.get_path("purelib", "venv", place) for place in places)
            (folder / own / "shared.pth").write_text(shared)
        python = folder / "bin" / "python"
        run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *arguments)
        return python

    def after(line):
        wheel, *packages = line.removeprefix("pip install ").split()
        return install(re.sub(r".*/(?=jaxnn-)", address, wheel), *packages)

    return after


def code_cells(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_after_its_first_cell(path, python_after, tmp_path):
    install, *cells = code_cells(path)
    run(python_after(install.removeprefix("%")), "-c", "\n".join(cells), cwd=tmp_path)
    page = path.with_suffix("") if path.stem != "index" else path.parent
    assert install.removeprefix("%") in re.sub(
        "<[^>]+>", "", (page / "index.html").read_text("utf-8")
    )


def test_each_block_of_the_home_page_runs_alone(python_after, tmp_path):
    page = re.sub("<[^>]+>", "", (ROOT / "site" / "index.html").read_text(encoding="utf-8"))
    line, command = re.search(r"(pip install http.*)\npython (.*)", page).groups()
    python = python_after(line)
    assert "accuracy" in run(python, *command.split(), cwd=tmp_path)
    blocks = code_cells(ROOT / "site" / "index.ipynb")[1:]
    assert len(blocks) >= 2
    for block in blocks:
        assert run(python, "-c", block, cwd=tmp_path)
    with pytest.raises(AssertionError, match="No module named 'matplotlib'"):  # it is that bare
        run(python, "-c", "import matplotlib", cwd=tmp_path)

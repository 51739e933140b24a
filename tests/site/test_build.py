"""What must fail the site's build, and what the built site must hold. Build it first."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from markdown_katex_rs.extension import tex2html

import jaxnn
import jaxnn.onnx
import jaxnn.plot
from jaxnn.diagnostics.worksheet import to_latex

ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs").rglob("*.md"))


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ('```python exec="true"\nassert 1 + 1 == 2\n```\n\n$`\\frac{a}{b}`$ is fine.', None),
        ('```python exec="true"\nassert 1 + 1 == 3\n```', "AssertionError"),
        ("Inline $`\\fraq{a}{b}`$ is not.", "fraq"),
        ("```math\n\\fraq{a}{b}\n```", "fraq"),
    ],
    ids=["sound", "broken snippet", "misspelt inline", "misspelt block"],
)
def test_a_fault_fails_the_build(page, complaint, tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs", ignore=shutil.ignore_patterns("*.md"))
    (tmp_path / "docs" / "index.md").write_text(page + "\n")
    config = f"INHERIT: {json.dumps(str(ROOT / 'mkdocs.yml'))}\nnav: [index.md]\nwatch: []\n"
    (tmp_path / "mkdocs.yml").write_text(config)
    command = [sys.executable, "-m", "mkdocs", "build", "--strict"]
    build = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (build.returncode == 0) == (complaint is None), build.stderr
    assert (complaint or "Documentation built") in build.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_snippet_runs_and_is_in_the_pages_notebook(page):
    text = page.read_text(encoding="utf-8")
    assert not re.search(r'```python(?! exec="true")', text)
    # A hidden block in the page's session could define what the notebook would then lack.
    assert not re.search(r'session="[^"]*"(?! source=)', text)
    if shown := text.count(" source="):
        assert f"]({page.stem}.ipynb)" in text
        path = ROOT / "site" / page.relative_to(ROOT / "docs").with_suffix(".ipynb")
        notebook = nbformat.read(path, as_version=4)
        nbformat.validate(notebook)
        cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
        assert len(cells) == shown
        compile("\n".join(cells), path, "exec")


def test_every_public_name_is_in_the_reference():
    names = list(jaxnn.__all__)
    for module in (jaxnn.plot, jaxnn.onnx):
        own = (n for n, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__)
        names += [f"{module.__name__.split('.')[1]}.{n}" for n in own if not n.startswith("_")]
    reference = (ROOT / "site" / "reference" / "index.html").read_text(encoding="utf-8")
    assert [name for name in names if f'id="jaxnn.{name}"' not in reference] == []


@pytest.mark.parametrize(
    "options",
    [
        {"norm": "batch", "loss": "huber", "dropout": 0.5, "residual": True},
        {"norm": "layer", "loss": "cross_entropy", "activation": "tanh"},
        {"output": "softmax", "loss": "quantile", "activation": "sigmoid"},
    ],
)
def test_katex_accepts_what_explain_writes(options):
    net = jaxnn.MLP((2, 2, 2, 2), **options)
    sheet = jaxnn.explain(net, jaxnn.init(net, 0), [[1e-9, -2], [-3e8, 4]], np.eye(2), key=0)
    for section in sheet.sections:
        for line in section.lines:
            assert "<math" in tex2html(to_latex(line))

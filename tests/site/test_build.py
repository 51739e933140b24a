"""What must fail the site's build, and what the built site must hold. Build it first."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pytest
from driving import PAGES, ROOT, url_of
from markdown_katex_rs.extension import tex2html

import jaxnn
import jaxnn.onnx
import jaxnn.plot
from jaxnn.diagnostics.worksheet import to_latex

SITE = ROOT / "site"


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
    hooks = json.dumps([str(ROOT / "docs" / "tools" / "hooks.py")])
    (tmp_path / "mkdocs.yml").write_text(f"{config}hooks: {hooks}\n")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict"]
    build = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (build.returncode == 0) == (complaint is None), build.stderr
    assert (complaint or "Documentation built") in build.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_snippet_runs_and_the_notebook_is_the_whole_page(page):
    text = page.read_text(encoding="utf-8")
    assert not re.search(r'```python(?! exec="true")', text)
    # A hidden block in the page's session could define what the notebook would then lack.
    assert not re.search(r'session="[^"]*"(?! source=)', text)
    if not (shown := text.count(" source=")):
        return
    notebook = nbformat.read(SITE / page.relative_to(ROOT / "docs").with_suffix(".ipynb"), 4)
    nbformat.validate(notebook)
    assert sum(cell.cell_type == "code" for cell in notebook.cells) == 1 + shown
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert prose.count("$$") == 2 * text.count("```math")
    assert prose.count("```python") == text.count('result="python"')
    assert all(f"${tex}$" in prose for tex in re.findall(r"\$`(.+?)`\$", text))
    lines = re.sub(r"(?s)```.*?```|\A---.*?---", "", text).splitlines()
    assert all(
        line.strip() in prose for line in lines if not re.search(r"[$\[\]<{]|\?\?\?|!!!", line)
    )
    assert not re.search(
        r"\$`|\?\?\?|\]\((?!http)[^)]*\.md|\{ \.|\{\{ ", prose
    )  # MkDocs's own syntax


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_with_all_that_it_loads_is_under_a_megabyte(page):
    patterns = [f"{url_of(page)}index.html", "search/*.json", "assets/*.*", "assets/*/*.min.css"]
    patterns += ["assets/javascripts/*.js", "assets/javascripts/workers/*.js"]
    patterns += ["assets/live/*"] * ("assets/live/" in page.read_text(encoding="utf-8"))
    assert sum(path.stat().st_size for pattern in patterns for path in SITE.glob(pattern)) < 1e6


def test_the_search_index_has_its_words_and_no_markup_or_labels():
    index = json.loads((SITE / "search" / "search_index.json").read_text(encoding="utf-8"))
    keywords = runpy.run_path(ROOT / "docs" / "tools" / "searching.py")["KEYWORDS"]
    assert set(keywords) - {entry["location"] for entry in index["docs"]} == set()
    text = " ".join(entry["text"] for entry in index["docs"])
    assert not re.search(r"\\(frac|partial|sum)|central:|nudge h |To run this page", text)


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

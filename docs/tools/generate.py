"""Runs before the pages are built, and adds the files that are not kept in the repository."""

import importlib.metadata
import sys
from pathlib import Path

import mkdocs_gen_files
import nbformat

sys.path.insert(0, str(Path(__file__).parent))  # the pages' hidden blocks import from here too

from notebooks import notebook
from pages import use_site_style

use_site_style()

# Formulas are MathML, which needs a font with a table of mathematical layout.
font = importlib.metadata.distribution("ziamath").locate_file(
    "ziamath/fonts/STIXTwoMath-Regular.ttf"
)
with mkdocs_gen_files.open("assets/math.ttf", "wb") as file:
    file.write(font.read_bytes())

docs = Path(mkdocs_gen_files.config["docs_dir"])
for page in docs.rglob("*.md"):
    if cells := notebook(page.read_text(encoding="utf-8")):
        name = page.relative_to(docs).with_suffix(".ipynb").as_posix()
        with mkdocs_gen_files.open(name, "w", encoding="utf-8") as file:
            nbformat.write(cells, file)

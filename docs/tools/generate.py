"""Runs before the pages are built, and adds the files that are not kept in the repository."""

import sys
from importlib.resources import files
from pathlib import Path

import mkdocs_gen_files

sys.path.insert(0, str(Path(__file__).parent))  # the pages' hidden blocks import from here

# Formulas are MathML, which needs a font with a table of mathematical layout.
with mkdocs_gen_files.open("assets/math.ttf", "wb") as font:
    font.write((files("ziamath") / "fonts" / "STIXTwoMath-Regular.ttf").read_bytes())

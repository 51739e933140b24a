"""What the pages' hidden blocks call: the library's source, a figure, another page's table."""

import importlib
import inspect
import operator
import re
import textwrap
from pathlib import Path

from drawings import figure

__all__ = ["figure", "source", "table"]

DOCS = Path(__file__).parents[1]


def source(module: str, *names: str) -> str:
    """The library's own source for these functions, without long docstrings."""
    parts = []
    for name in names:
        item, owner = (
            operator.attrgetter(name)(importlib.import_module(module)),
            name.split(".")[:-1],
        )
        parts.append(
            "".join(f"# In {c}:\n" for c in owner) + textwrap.dedent(inspect.getsource(item))
        )
    code = "\n\n".join(parts)
    return re.sub(r'(?s)(""".[^\n"]*)\n\n +Args:.*?"""', r'\1"""', code)


def table(page: str, heading: str) -> dict[str, dict[str, str]]:
    """The cells of the first table below a heading, by row name and then by column name."""
    text = (DOCS / page).read_text(encoding="utf-8")
    found = re.search(rf"(?m)^#+ {re.escape(heading)}\n(?:[^|\n].*\n|\n)*?((?:\|.*\n)+)", text)
    if not found:
        raise LookupError(f"{page} has no table below the heading {heading!r}.")
    header, _, *rows = (
        [cell.strip() for cell in line.strip()[1:-1].split("|")] for line in found[1].splitlines()
    )
    return {row[0].replace("`", ""): dict(zip(header, row, strict=True)) for row in rows}

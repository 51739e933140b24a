"""Turn a page's headings and visible code into a notebook."""

import re
import textwrap

import nbformat

_PART = re.compile(
    r"^(?P<indent> *)```(?P<options>[^\n]*)\n(?P<code>.*?)^(?P=indent)```$|^(?P<heading>#+ [^\n]*)",
    re.MULTILINE | re.DOTALL,
)


def notebook(page: str) -> nbformat.NotebookNode | None:
    """Return `None` for a page that shows no code that runs."""
    cells, headings = [], []
    for part in _PART.finditer(page):
        if part["heading"]:  # keep the title, and the heading just above each block
            is_title = part["heading"].startswith("# ")
            headings = [h for h in headings if h.startswith("# ") and not is_title] + [
                part["heading"]
            ]
        elif "source=" in part["options"]:
            cells += [nbformat.v4.new_markdown_cell(heading) for heading in headings]
            cells.append(nbformat.v4.new_code_cell(textwrap.dedent(part["code"]).strip()))
            headings = []
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}) if cells else None

"""A page as a notebook: its text, formulas, source and answers, with its code in cells."""

import contextlib
import io
import re
import textwrap
from collections.abc import Iterator
from urllib.parse import urljoin

import nbformat
from formulas import INLINE
from installing import install_line

_BLOCK = re.compile(r"(?ms)^(?P<indent> *)```(?P<options>[^\n]*)\n(?P<code>.*?)^(?P=indent)```$")
_BOX = re.compile(r'(?m)^(?:\?\?\?\+?|!!!) \w+ "(?P<title>.*)"\n(?P<body>(?:    .*\n|\n)+)')
_WIDGET = re.compile(r'(?m)^<div class="widget".*\n(<script.*\n)?')


def visible_code(page: str) -> list[str]:
    """The blocks that a page both shows and runs."""
    blocks = (block for block in _BLOCK.finditer(page) if " source=" in block["options"])
    return [textwrap.dedent(block["code"]).strip() for block in blocks]


def notebook(page: str, path: str, site: str) -> nbformat.NotebookNode:
    """`path` is the page's place in `docs/`, and `site` the address of the site."""
    install = "%" + install_line("\n".join(visible_code(page)), site)
    cells = [nbformat.v4.new_code_cell(install)]
    for is_code, text in _parts(_BOX.sub(_unbox, page + "\n")):
        if is_code:
            cells.append(nbformat.v4.new_code_cell(text))
        elif text.strip():
            cells.append(nbformat.v4.new_markdown_cell(_for_jupyter(text, site, path).strip()))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


def _unbox(box: re.Match[str]) -> str:
    body = textwrap.dedent(box["body"]).strip()
    if visible_code(body):
        return f"{body}\n\n"
    return f"<details><summary>{box['title']}</summary>\n\n{body}\n\n</details>\n\n"


def _parts(page: str) -> Iterator[tuple[bool, str]]:
    """Text and code in turn, each with whether it is code to run."""
    text, start = "", 0
    for block in _BLOCK.finditer(page):
        text, start = text + page[start : block.start()], block.end()
        options, code = block["options"], textwrap.dedent(block["code"]).strip()
        if " source=" in options:
            yield from ((False, text), (True, code))
            text = ""
        elif options == "math":
            text += f"$$\n{code}\n$$"
        elif "exec=" not in options:
            text += re.sub(r"\{ \.(\w+).*\}", r"\1", block[0], count=1)  # only the language
        elif 'result="python"' in options:  # the library's source
            text += f"```python\n{_printed(code)}```"
        elif "html=" not in options:  # those are figures, which the cell above draws
            text += _printed(code)
    yield False, text + page[start:]


def _printed(code: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, {})
    return output.getvalue()


def _for_jupyter(text: str, site: str, path: str) -> str:
    def absolute(target: str) -> str:
        return re.sub(
            r"(index)?\.md(?=#|$)", lambda m: "" if m[1] else "/", urljoin(site + path, target)
        )

    text = _WIDGET.sub(
        f"*This part is interactive: [open it on the site]({absolute('')}).*\n", text
    )
    text = re.sub(r"\]\(((?:[\w./-]+\.md)?(?:#[\w.-]+)?)\)", lambda m: f"]({absolute(m[1])})", text)
    text = re.sub(r"(?m)^</?div.*\n", "", text)
    text = re.sub(r"\]\[(jaxnn[\w.]*)\]", rf"]({site}reference/#\1)", text)
    text = re.sub(r"(?<=\))\{ [^}\n]* \}| \{ #[\w-]+ \}", "", text)  # attribute lists
    return re.sub(INLINE, r"$\1$", text, flags=re.DOTALL)

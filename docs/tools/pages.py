"""What the pages' hidden blocks call: the library's source, and the figure just drawn."""

import html
import importlib
import inspect
import io
import operator
import re
import textwrap

import matplotlib.pyplot as plt

# Stand-ins, swapped for the theme's colours so that one figure serves light and dark.
_INK, _PAPER = "#010203", "#fdfcfb"


def use_site_style() -> None:
    plt.switch_backend("agg")
    ink = ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color")
    plt.rcParams.update(dict.fromkeys(ink, _INK))
    plt.rcParams.update(dict.fromkeys(("axes.facecolor", "figure.facecolor"), _PAPER))
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    plt.rcParams.update({"figure.figsize": (6, 3.3), "font.size": 11})


def figure(description: str) -> str:
    """The current figure as inline SVG."""
    if not plt.get_fignums():
        raise RuntimeError(f"No figure was drawn for: {description}")
    text, inches = io.StringIO(), plt.gcf().get_figwidth()
    plt.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    plt.close("all")
    svg = text.getvalue()
    svg = re.sub(r"(?s)<style.*?</style>", "", svg[svg.index("<svg") :])  # it would style the page
    svg = svg.replace(_INK, "currentColor").replace(_PAPER, "var(--md-default-bg-color)")
    attributes = f'role="img" aria-label="{html.escape(description)}" style="--inches: {inches}"'
    return f'<div class="figure" {attributes}>{svg}</div>'


def source(module: str, *names: str) -> str:
    """The library's own source for these functions, without long docstrings."""
    found = (operator.attrgetter(name)(importlib.import_module(module)) for name in names)
    code = "\n\n".join(textwrap.dedent(inspect.getsource(item)) for item in found)
    return re.sub(r'(?s)(""".[^\n"]*)\n\n +Args:.*?"""', r'\1"""', code)

"""A matplotlib figure as inline SVG, drawn twice: as it is, and again to suit a phone."""

import html
import io
import re

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Stand-ins, swapped for the theme's colours so that one figure serves light and dark.
_INK, _PAPER = "#010203", "#fdfcfb"
_PHONE = 3.9  # inches. On a screen of 360 pixels, a point is then a little over a pixel.


def use_site_style() -> None:
    plt.switch_backend("agg")
    ink = ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color")
    plt.rcParams.update(dict.fromkeys(ink, _INK))
    plt.rcParams.update(dict.fromkeys(("axes.facecolor", "figure.facecolor"), _PAPER))
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    plt.rcParams.update({"figure.figsize": (6, 3.3), "font.size": 11, "legend.frameon": False})
    plt.rcParams.update({"svg.fonttype": "none", "axes.titlesize": "medium"})


def figure(description: str, *, stack: bool = True) -> str:
    """The current figure. On a phone its panels stand one above another, unless `stack` is off."""
    if not plt.get_fignums():
        raise RuntimeError(f"No figure was drawn for: {description}")
    drawing = plt.gcf()
    drawing.set_layout_engine("constrained")
    wide = _svg(drawing, "wide")
    _narrow(drawing, stack)
    narrow = _svg(drawing, "narrow")
    plt.close("all")
    label = f'role="img" aria-label="{html.escape(description)}"'
    return f'<div class="figure" {label} data-search-exclude>{wide}{narrow}</div>'


def _narrow(drawing: Figure, stack: bool) -> None:
    panels = [ax for ax in drawing.axes if ax.get_subplotspec()]  # which leaves out colour bars
    places = list(dict.fromkeys(ax.get_subplotspec() for ax in panels))  # twins share one
    rows, columns = places[0].get_gridspec().get_geometry()
    height = drawing.get_figheight()
    if stack and columns > 1:
        height = min(height / rows, 2.8) * len(places)
        grid = drawing.add_gridspec(len(places), 1)
        for ax in panels:
            ax.set_subplotspec(grid[places.index(ax.get_subplotspec())])
            ax.xaxis.set_tick_params(labelbottom=True)  # a shared axis had them on one panel
            ax.yaxis.set_tick_params(labelleft=ax.yaxis.get_ticks_position() != "right")
    drawing.set_size_inches(_PHONE, height)


def _svg(drawing: Figure, kind: str) -> str:
    _clear_legends(drawing)
    text = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    drawing.savefig(text, format="svg", metadata=metadata)
    svg = text.getvalue()
    svg = re.sub(r"(?s)<style.*?</style>", "", svg[svg.index("<svg") :])  # it would style the page
    svg = re.sub(r"font-family: [^;\"]*;? ?| id=\"\w+_\d+\"", "", svg)
    svg = re.sub(r"(\d\.\d\d)\d+(?=[ \n\"])", r"\1", svg)  # a hundredth of a point is plenty
    svg = re.sub(r"\s*\n\s*", " ", svg)
    svg = svg.replace(_INK, "currentColor").replace(_PAPER, "var(--md-default-bg-color)")
    return f'<span class="{kind}" style="--inches: {drawing.get_figwidth()}">{svg}</span>'


def _clear_legends(drawing: Figure) -> None:
    """Move each legend that would cover data, or overhang its panel, to below that panel."""
    legends = {ax: ax.get_legend() for ax in drawing.axes if ax.get_legend()}
    for legend in legends.values():
        legend.set_in_layout(legend.get_gid() == "below")
    drawing.draw_without_rendering()
    for ax, legend in legends.items():
        if legend.get_gid() != "below" and _is_in_the_way(ax):
            labels = [text.get_text() for text in legend.get_texts()]
            below = ax.legend(
                legend.legend_handles,
                labels,
                loc="upper center",
                bbox_to_anchor=(0.5, 0),
                borderaxespad=3.2,
                ncols=2 if max(map(len, labels)) < 18 else 1,
                columnspacing=1,
                handlelength=1.4,
            )
            below.set_gid("below")
            extra = below.get_window_extent().height / drawing.dpi
            drawing.set_figheight(drawing.get_figheight() + extra)


def _is_in_the_way(ax: Axes) -> bool:
    box = ax.get_legend().get_window_extent()
    curves = [line.get_transform().transform_path(line.get_path()) for line in ax.lines]
    points = [dots.get_offset_transform().transform(dots.get_offsets()) for dots in ax.collections]
    return (
        box.x0 < ax.bbox.x0
        or box.x1 > ax.bbox.x1
        or any(curve.intersects_bbox(box, filled=False) for curve in curves)
        or any(box.count_contains(dots) for dots in points)
        or any(box.overlaps(bar.get_window_extent()) for bar in ax.patches)
    )

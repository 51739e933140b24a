"""The step-through of a 3-4-2 network. Each step is written here; the browser only shows one."""

import itertools
import re

import numpy as np
from markdown_katex_rs.extension import tex2html

import jaxnn
from jaxnn.diagnostics.worksheet import Line, latex

NODES = [(1, 2, 3), (4, 5, 6, 7), (8, 9)]
X, Y, RATE = [1, 0.5, -1], [1, 0], 0.5
EDGES = [(i, j) for starts, ends in itertools.pairwise(NODES) for j in ends for i in starts]


def _by_node_number(text: str) -> str:
    """Turn `explain`'s layers and units into this page's node numbers: w2[1,1] into w[48]."""

    def rename(match: re.Match[str]) -> str:
        layer = int(match[2] or {"x": 0, "y": 2}[match[1]])
        units = [int(unit) - 1 for unit in match[3].split(",")]
        nodes = [NODES[layer - back][unit] for back, unit in enumerate(reversed(units))]
        return f"{match[1].replace('x', 'a')}[{''.join(map(str, reversed(nodes)))}]"

    return re.sub(r"([a-zδ])(\d?)\[([\d,]+)\]", rename, text)


def _lines() -> dict[str, Line]:
    rng = np.random.default_rng(0)  # the same weights as in the page's check
    w, b = rng.normal(size=(10, 10)).round(1), rng.normal(size=10).round(1)
    net = jaxnn.MLP((3, 4, 2), activation="sigmoid", output="sigmoid", loss="half_sse")
    weights = [w[np.ix_(*ends)] for ends in itertools.pairwise(NODES)]
    params = jaxnn.from_weights(net, weights, [b[list(nodes)] for nodes in NODES[1:]])
    sections = jaxnn.explain(net, params, [X], [Y], RATE, digits=4).sections
    lines = (Line(*map(_by_node_number, line)) for section in sections for line in section.lines)
    return {line.symbol: line for line in lines}


def _steps() -> list[tuple[str, str, list[str], list[str]]]:
    """Each step's direction, title, symbols to work out, and nodes and edges to light up."""

    def into(j: int) -> list[str]:
        return [f"{i}{j}" for i, end in EDGES if end == j]

    steps = [
        ("forward", f"Forward: node {j}", [f"z[{j}]", f"a[{j}]"], [str(j), *into(j)])
        for j in NODES[1] + NODES[2]
    ]
    steps.append(("forward", "The loss", ["L"], ["8", "9"]))
    for j in NODES[2] + NODES[1]:
        symbols = [f"∂L/∂a[{j}]", f"f′(z[{j}])", f"δ[{j}]"]
        leaving = [f"{j}{k}" for start, k in EDGES if start == j]
        steps.append(("backward", f"Backward: the delta of node {j}", symbols, [str(j), *leaving]))
    for j in NODES[2] + NODES[1]:
        names = [*(f"w[{edge}]" for edge in into(j)), f"b[{j}]"]
        symbols = [prefix + name for name in names for prefix in ("∂L/∂", "new ")]
        steps.append(("update", f"Update: the weights into node {j}", symbols, [str(j), *into(j)]))
    return steps


def _drawing(lines: dict[str, Line], known_from: dict[str, int]) -> str:
    place = {
        node: (50 + 190 * column, 165 + 80 * (row - (len(nodes) - 1) / 2))
        for column, nodes in enumerate(NODES)
        for row, node in enumerate(nodes)
    }
    parts = []
    for i, j in EDGES:
        (x1, y1), (x2, y2) = place[i], place[j]
        parts.append(f'<line data-part="{i}{j}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>')
    for node, (x, y) in place.items():
        parts.append(f'<circle data-part="{node}" cx="{x}" cy="{y}" r="34"/>')
        parts.append(f'<text class="name" x="{x}" y="{y - 15}">{node}</text>')
        if node in NODES[0]:
            parts.append(f'<text x="{x}" y="{y + 6}">{X[node - 1]:g}</text>')
        for letter, drop in (("a", 2), ("δ", 17)):
            if (symbol := f"{letter}[{node}]") in lines:
                value = float(lines[symbol].result.replace("−", "-"))
                parts.append(
                    f'<text data-from="{known_from[symbol]}" x="{x}" y="{y + drop}">'
                    f"{letter} {value:.3f}</text>"
                )
    shapes = "".join(parts)
    return f'<svg viewBox="0 0 480 330" role="img" aria-label="The 3-4-2 network">{shapes}</svg>'


def _typeset(line: Line) -> str:
    # Each side is a formula of its own, so that the line can wrap on a phone.
    sides = [latex(line.symbol), *(f"= {latex(side)}" for side in line.sides)]
    return f"<p>{' '.join(map(tex2html, sides))}</p>"


def widget() -> str:
    lines, steps, panels = _lines(), _steps(), []
    for direction, title, symbols, lit in steps:
        maths = "".join(_typeset(lines[symbol]) for symbol in symbols)
        panels.append(
            f'<div class="step" data-direction="{direction}" data-lit="{" ".join(lit)}" hidden>'
            f"<strong>{title}</strong>{maths}</div>"
        )
    known_from = {symbol: number for number, step in enumerate(steps) for symbol in step[2]}
    return (
        f'<div class="widget" id="step-through">{_drawing(lines, known_from)}'
        '<div class="controls"><button type="button" data-move="-1">Back</button>'
        f'<input type="range" min="0" max="{len(steps) - 1}" value="0" aria-label="Step">'
        '<button type="button" data-move="1">Next</button></div>'
        f'<div aria-live="polite">{"".join(panels)}</div></div>'
    )

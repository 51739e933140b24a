"""The home page's headline figures and the figures page's picture, read from that page's tables."""

import matplotlib.pyplot as plt
import numpy as np
from drawings import figure
from pages import table

import jaxnn

_STEPS, _SCORES = "Time for a step", "The estimators on real tables"
_WORKLOADS = ("tiny", "small", "tabular", "mnist", "wide")
_PEERS = ("scikit-learn", "PyTorch", "Keras")


def _numbers(heading: str, column: str, rows: tuple[str, ...]) -> np.ndarray:
    cells = table("figures.md", heading)
    return np.array([float(cells[row][column].split()[0].replace(",", "")) for row in rows])


def step_times() -> str:
    ours = _numbers(_STEPS, "jaxnn", _WORKLOADS)
    _, ax = plt.subplots(figsize=(6.5, 4))
    for place, peer in enumerate(_PEERS):
        ratios = _numbers(_STEPS, peer, _WORKLOADS) / ours
        bars = ax.barh(np.arange(len(ours)) + 0.28 * (place - 1), ratios - 1, 0.26, 1, label=peer)
        ax.bar_label(bars, [f"{ratio:.{int(ratio < 10)}f}" for ratio in ratios], padding=3, size=9)
    ax.axvline(1, color=plt.rcParams["text.color"], linewidth=1)
    ax.set(xscale="log", xlabel="a step's time ÷ jaxnn's\n(right of 1: jaxnn is faster)")
    ax.set_xlim(0.8 * ax.get_xlim()[0], 1.6 * ax.get_xlim()[1])
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_yticks(range(len(ours)), _WORKLOADS)
    ax.invert_yaxis()
    ax.legend(loc="lower right")
    return figure(
        "How many times as long a step takes in scikit-learn, PyTorch and Keras as in jaxnn"
    )


def first_screen() -> str:
    """One figure for each thing that jaxnn is for, with its condition."""
    ours, catboost = _numbers(_SCORES, "Score", ("jaxnn", "CatBoost"))
    (sooner,) = _numbers("SOAP", "Adam ÷ SOAP", ("geometric mean",))
    headlines = {
        "learn/autodiff/#the-check": (
            "13 digits",
            "<i>Learn backpropagation</i> by hand: it matches jax.grad this far, in float64",
        ),
        "figures/#soap": (
            f"{sooner:.1f}× sooner",
            "<i>Train emulators</i> to Adam's error, on the 3 CPU tasks that we tuned on",
        ),
        "figures/#the-estimators-on-real-tables": (
            f"{ours / catboost:.2f}×",
            "<i>Fit tables</i> with this share of CatBoost's error, on the 23 that we tuned on",
        ),
    }
    links = "".join(
        f'<a href="{address}"><b>{number}</b> {meaning}</a>'
        for address, (number, meaning) in headlines.items()
    )
    return f'{_picture()}<div class="headlines">{links}</div>'


def _picture() -> str:
    """A network beside the regions that it has learnt to give to two spirals."""
    y, turn = np.arange(160) % 2, np.linspace(1, 8, 160)
    x = turn[:, None] * np.column_stack([np.cos(turn + np.pi * y), np.sin(turn + np.pi * y)])
    net = jaxnn.MLP((2, 12, 12, 1), activation="tanh", loss="binary_cross_entropy")
    params = jaxnn.fit(net, x, y, epochs=600, weight_decay=0).params
    _, (left, right) = plt.subplots(1, 2, figsize=(4.4, 2), width_ratios=(6, 5))
    jaxnn.plot.network(net, params, ax=left).axis("off")
    jaxnn.plot.decision_boundary(net, params, x, y, ax=right).axis("off")
    return figure("A network's weights, and the two spirals that it has told apart", stack=False)

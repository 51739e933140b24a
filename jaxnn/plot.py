"""Pictures of a network and its training. Each function takes an optional `ax` and returns it."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxnn import activations
from jaxnn.activations import Activation
from jaxnn.checks.arrays import column_names
from jaxnn.checks.batches import as_host_batch, as_inputs, check_values
from jaxnn.diagnostics.tracing import trace
from jaxnn.network import MLP
from jaxnn.parameters import Params, check_params
from jaxnn.runtime.prediction import predict
from jaxnn.training.driver import FitResult

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.ticker import MaxNLocator
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'Plots need the extra "plot". In a checkout of jaxnn, run: pip install ".[plot]"'
    ) from error

MAX_UNITS = 64  # a drawn layer; more would be a solid block
_LABELLED_WEIGHTS, _LABELLED_UNITS = 12, 6  # a layer with more has no room for their numbers
_GRID = 200


def loss_curves(
    result: FitResult | Mapping[str, Sequence[float]], *, ax: Axes | None = None
) -> Axes:
    """The training and validation loss by epoch.

    Args:
        result: What `fit` returned, or any mapping from a label to one loss an epoch.
        ax: Where to draw. By default, a new figure.
    """
    if isinstance(result, FitResult):
        labels = {"loss": "training", "val_loss": "validation"}
        result = {labels[name]: v for name, v in result.history.items() if name in labels}
    curves = {
        name: np.asarray(v) for name, v in result.items() if name not in ("val_accuracy", "val_r2")
    }
    ax = _axes(ax)
    for label, values in curves.items():
        ax.plot(
            np.arange(len(values)) + 1, values, label=label, marker="." if len(values) < 20 else ""
        )
    everything = np.concatenate([[], *curves.values()])
    if everything.size and 0 < everything.min() < everything.max() / 20:
        ax.set_yscale("log")
    ax.set(xlabel="epoch", ylabel="loss")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _legend(ax)


def network(net: MLP, params: Params, x: Any = None, *, ax: Axes | None = None) -> Axes:
    """The units and weights: blue for positive, orange for negative, thicker for larger.

    Args:
        net: The network, with up to 64 units a layer.
        params: Its parameters. A small layer's weights and biases are written in.
        x: One row, shaped (inputs,) or (1, inputs). Each unit then shows its output for it.
        ax: Where to draw. By default, a new figure.
    """
    check_params(net, params)
    if (widest := max(net.sizes)) > MAX_UNITS:
        raise ValueError(f"A drawing holds up to {MAX_UNITS} units a layer, not {widest:,}.")
    outputs = []
    if x is not None:
        row = as_inputs(net, x).reshape(-1, net.sizes[0])
        if len(row) != 1:
            raise ValueError(f"x must be one row, not {len(row)}.")
        outputs = [row[0], *(layer.a[0] for layer in jax.device_get(trace(net, params, row)))]
    ax, roomy = _axes(ax), widest <= _LABELLED_UNITS
    heights = [(size - 1) / 2 - np.arange(size) for size in net.sizes]
    for column, layer in enumerate(jax.device_get(params).layers):
        _draw_weights(ax, column, heights, layer.w)
        if roomy and layer.b is not None:
            for height, bias in zip(heights[column + 1], layer.b, strict=True):
                ax.annotate(
                    f"b = {bias:.3g}",
                    (column + 1, height),
                    (0, -29),
                    textcoords="offset points",
                    ha="center",
                    size=9,
                )
    for column, units in enumerate(heights):
        size = 1300 if roomy else (150 / widest) ** 2
        colours = {"facecolor": _background(), "edgecolor": plt.rcParams["text.color"]}
        ax.scatter(np.full(len(units), column), units, size, zorder=3, clip_on=False, **colours)
        if outputs and roomy:
            for height, value in zip(units, outputs[column], strict=True):
                ax.text(column, height, f"{value:.3g}", ha="center", va="center", size=10, zorder=4)
    names = ["input", *(plan.activation.name for plan in net.plan)]
    ax.set_xticks(range(len(names)), names, parse_math=False)
    ax.set(xlim=(-0.3, len(names) - 0.7), ylim=(-widest / 2 - 0.1, widest / 2), yticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def _draw_weights(ax: Axes, column: int, heights: list[np.ndarray], w: np.ndarray) -> None:
    ends = [
        ((column, heights[column][i]), (column + 1, heights[column + 1][j]))
        for i, j in np.ndindex(w.shape)
    ]
    widths = 0.3 + 2.5 * abs(w.ravel()) / (abs(w).max() or 1)
    colours = np.where(w.ravel() >= 0, "C0", "C1").tolist()
    few = w.size <= _LABELLED_WEIGHTS and max(map(len, heights)) <= _LABELLED_UNITS
    ax.add_collection(
        LineCollection(ends, colors=colours, linewidths=widths if few else widths / 3)
    )
    for ((_, start), (_, end)), weight in zip(ends, w.ravel(), strict=True) if few else ():
        box = {"facecolor": _background(), "edgecolor": "none", "pad": 1}
        at = 0.27  # off centre, where lines do not cross
        ax.text(
            column + at,
            start + at * (end - start),
            f"{weight:.3g}",
            ha="center",
            va="center",
            size=9,
            bbox=box,
        )


def activation(function: str | Activation, *, limit: float = 4.0, ax: Axes | None = None) -> Axes:
    """An activation, and its derivative as a dashed line, from `-limit` to `limit`."""
    f = activations.get(function, output=True)
    if f is activations.softmax:
        raise ValueError("softmax depends on a whole row, so it has no curve of one variable.")
    ax, z = _axes(ax), np.linspace(-limit, limit, 401, dtype=np.float32)
    a, slope = jax.jit(lambda z: (f.function(z), f.derivative(z)))(z)
    (line,) = ax.plot(z, a, label=f.name)
    ax.plot(z, slope, "--", color=line.get_color(), label="derivative")
    ax.set(xlabel="z")
    ax.grid(alpha=0.25)
    return _legend(ax)


def decision_boundary(net: MLP, params: Params, x: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The rows of a classifier with two inputs, over the regions that it gives to each class.

    Args:
        net: A network with two inputs. With one output, the boundary is where that equals 0.5.
        params: Its parameters.
        x: Shaped (rows, 2).
        y: Class labels shaped (rows,), or one column a class.
        ax: Where to draw. By default, a new figure.
    """
    if net.sizes[0] != 2:
        raise ValueError(f"A decision boundary needs a network with 2 inputs, not {net.sizes[0]}.")
    names, batch = column_names(x), as_host_batch(net, x, y)
    check_values(net, batch, np.dtype(np.float64), names)
    low, high = batch.x.min(0).astype(float), batch.x.max(0).astype(float)
    margin = np.where(high > low, 0.15 * (high - low), 1)
    grid = np.meshgrid(*np.linspace(low - margin, high + margin, _GRID).T)
    outputs = predict(net, params, np.stack(grid, -1).reshape(-1, 2))
    scores = _class_scores(outputs).reshape(_GRID, _GRID, -1)
    labels = batch.y if batch.y.ndim == 1 else _class_scores(batch.y).argmax(1)
    ax, second_and_first = _axes(ax), np.sort(scores, -1)[..., -2:]
    for k in np.union1d(labels, scores.argmax(-1)).astype(int):
        # A class's lead over its best rival is smooth, so its zero line has no jagged edge.
        rival = np.where(scores.argmax(-1) == k, *np.moveaxis(second_and_first, -1, 0))
        lead = scores[..., k] - rival
        if lead.max() > 0:
            ax.contourf(*grid, lead, [0, lead.max()], colors=f"C{k}", alpha=0.25)
        rows, size = batch.x[labels == k], 60 if len(labels) < 20 else 12
        ax.scatter(rows[:, 0], rows[:, 1], size, color=f"C{k}", zorder=2)
    ax.set_xlabel(str(names[0]) if names else "x₁", parse_math=False)
    ax.set_ylabel(str(names[1]) if names else "x₂", parse_math=False)
    return ax


def _class_scores(outputs: np.ndarray) -> np.ndarray:
    return np.hstack([1.0 - outputs, outputs]) if outputs.shape[1] == 1 else outputs


def deltas(
    net: MLP,
    params: Params,
    x: Any,
    y: Any,
    *,
    label: str | None = None,
    key: jax.Array | int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The root mean square of each layer's deltas, to show whether they vanish or explode.

    `x`, `y` and `key` are those of `loss`. Give each call a `label` to compare several networks.
    """
    layers = trace(net, params, x, y, key=key)
    sizes = [
        np.sqrt(np.mean(np.square(layer.delta, dtype=np.float64)))
        for layer in jax.device_get(layers)
    ]
    ax = _axes(ax)
    ax.plot(np.arange(len(sizes)) + 1, sizes, ".-", label=label)
    ax.set(
        xlabel="layer", ylabel="size of the deltas", yscale="log" if max(sizes) > 0 else "linear"
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax if label is None else _legend(ax)


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _background() -> str:
    return plt.rcParams["axes.facecolor"]


def _legend(ax: Axes) -> Axes:
    # Named outright, since matplotlib would hide a label that starts with "_" as it does its own.
    lines = [line for line in ax.get_lines() if not str(line.get_label()).startswith("_child")]
    legend = ax.legend(lines, ["label"] * len(lines))
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=str(line.get_label()), parse_math=False)  # "$" is a dollar, not a formula
    return ax

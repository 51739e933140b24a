"""The training explorer's runs. They are trained here; the browser only draws them."""

import base64
import functools
import itertools
import json
from typing import Any

import jax
import numpy as np
from sklearn.datasets import make_circles, make_moons

import jaxnn

ROWS, GRID, EPOCHS, EVERY = 192, 36, 60, 4
CHOICES = {
    "Data": ["moons", "circles", "spiral"],
    "Activation": ["relu", "tanh", "sigmoid"],
    "Hidden layers": [1, 3, 6],
    "Learning rate": [0.001, 0.03, 0.5],
}
FIRST = ("spiral", "relu", 3, 0.03)


def _data(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Points inside the square from -1 to 1."""
    if name == "moons":
        x, y = make_moons(ROWS, noise=0.12, random_state=0)
    elif name == "circles":
        x, y = make_circles(ROWS, noise=0.09, factor=0.45, random_state=0)
    else:
        y, turn = np.arange(ROWS) % 2, np.linspace(0.7, 9, ROWS)
        x = turn[:, None] * np.column_stack([np.cos(turn + np.pi * y), np.sin(turn + np.pi * y)])
    x = x - x.mean(0)
    return 0.9 * x / abs(x).max(0), y


def _run(data: str, activation: str, depth: int, rate: float) -> dict[str, Any]:
    x, y = _data(data)
    net = jaxnn.MLP((2, *[16] * depth, 1), activation=activation, loss="binary_cross_entropy")
    snapshots = [jaxnn.init(net, 0)]

    def keep(report: jaxnn.EpochReport) -> None:
        if report.epoch % EVERY == 0:
            snapshots.append(report.params)

    options = {"learning_rate": rate, "weight_decay": 0, "batch_size": 16, "progress": False}
    result = jaxnn.fit(net, x, y, params=snapshots[0], epochs=EPOCHS, callback=keep, **options)
    centres = (np.arange(GRID) + 0.5) / GRID * 2 - 1
    grid = np.stack(np.meshgrid(centres, -centres), -1).reshape(-1, 2)
    frames = []
    for params in snapshots:
        pixels = (jaxnn.predict(net, params, grid) * 255).round().astype(np.uint8)
        layers = jax.device_get(jaxnn.trace(net, params, x, y))
        sizes = [np.sqrt(np.mean(np.square(layer.delta, dtype=float))) for layer in layers]
        frames.append(
            {
                "pixels": base64.b64encode(pixels.tobytes()).decode(),
                "deltas": np.log10(np.maximum(sizes, 1e-12)).round(2).tolist(),
                "right": round(100 * np.mean((jaxnn.predict(net, params, x)[:, 0] > 0.5) == y)),
            }
        )
    losses = [float(jaxnn.loss(net, snapshots[0], x, y)), *result.history["loss"]]
    return {"frames": frames, "losses": [float(f"{loss:.3g}") for loss in losses]}


@functools.cache  # `mkdocs serve` builds again after every edit
def widget() -> str:
    runs = {"/".join(map(str, run)): _run(*run) for run in itertools.product(*CHOICES.values())}
    points = {name: np.column_stack(_data(name)).round(3).tolist() for name in CHOICES["Data"]}
    data = json.dumps({"runs": runs, "points": points, "grid": GRID, "every": EVERY})
    menus = "".join(
        f"<label>{label}<select>"
        + "".join(f"<option{' selected' * (value == first)}>{value}</option>" for value in values)
        + "</select></label>"
        for (label, values), first in zip(CHOICES.items(), FIRST, strict=True)
    )
    return (
        f'<div class="widget" id="explorer"><div class="controls">{menus}</div>'
        '<div class="controls"><button type="button">Play</button>'
        f'<input type="range" min="0" max="{EPOCHS}" step="{EVERY}" value="{EPOCHS}" '
        'aria-label="Epoch">'
        '</div><output aria-live="polite"></output><div class="panels">'
        '<canvas width="600" height="600" role="img" aria-label="The boundary"></canvas><div>'
        '<svg class="loss" viewBox="0 0 300 150" role="img" aria-label="The loss by epoch"></svg>'
        '<svg class="deltas" viewBox="0 0 300 150" role="img" aria-label="Deltas by layer"></svg>'
        f'</div></div><script type="application/json">{data}</script></div>'
    )

"""The loss and the accuracy (or R²) on held-out rows."""

from contextlib import closing
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnn.checks.batches import Batch
from jaxnn.forward_pass import run_layers, total_loss
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.training.chunks import Schedule
from jaxnn.training.compiling import bounded_jit
from jaxnn.training.datasets import Dataset, open_dataset
from jaxnn.training.devices import Devices, Hardware
from jaxnn.training.prediction import inference_rows
from jaxnn.training.scaling import InputScaling
from jaxnn.training.sources import Loader, Names
from jaxnn.training.stacks import Stack
from jaxnn.training.steps import read_step


class Validation:
    """Held-out data, checked once and scored after each epoch."""

    def __init__(self, net: MLP, data: Dataset) -> None:
        self.net, self.data, survey = net, data, data.survey
        size = inference_rows(net, survey.rows // 4 + 1)  # little of it is then padding
        self.layout = data.layout(survey.largest_batch if isinstance(data.source, Loader) else size)
        self.names = ("val_loss", "val_accuracy" if _classifies(net) else "val_r2")

    def metrics(self, totals: np.ndarray) -> dict[str, float]:
        loss, by_output = totals[1] / totals[0], totals[2:] / totals[0]
        if not _classifies(self.net):
            # As in scikit-learn, a constant target scores 1 if it is met exactly, and else 0.
            variance = self.data.survey.y.variance
            by_output = 1 - np.divide(by_output, variance, np.sign(by_output), where=variance > 0)
        return dict(zip(self.names, (float(loss), float(by_output.mean())), strict=True))


def open_validation(
    net: MLP, dtype: np.dtype, devices: Devices, data: Any, names: Names
) -> Validation:
    try:
        parts, measure_y = _parts(data), not _classifies(net)
        return Validation(net, open_dataset(net, dtype, devices, parts, names, measure_y=measure_y))
    except ValueError as error:
        if devices.team.stopped:  # another process's error, which says this already
            raise
        raise ValueError(f"In the validation data: {error}") from None


def score(
    stack: Stack, members: list[tuple[Validation, Params]], scaling: InputScaling | None
) -> list[dict[str, float]]:
    """Each member's metrics on its own held-out rows."""
    if len(members) > 1 and members[0][0].data.source.streamed:
        return [score(Stack(), [member], scaling)[0] for member in members]
    net, devices = members[0][0].net, members[0][0].data.devices
    streams = [held.data.chunks(held.layout, Schedule(), range(1)) for held, _ in members]
    totals = np.zeros((len(members), 2 + net.sizes[-1]))
    with closing(streams[0]):
        for chunks in zip(*streams, strict=True):
            shared = net, devices.hardware, scaling, chunks[0].data, len(chunks[0].steps)
            own = [(params, c.order) for (_, params), c in zip(members, chunks, strict=True)]
            devices.team.meet()
            totals += [np.asarray(sums) for sums in stack.call(_add_up, shared, own)]
    return [held.metrics(sums) for (held, _), sums in zip(members, totals, strict=True)]


def _parts(data: Any) -> tuple[Any, ...]:
    """Tell `(x, y)` and `(x, y, sample_weight)` from a loader, which may be a list too."""
    if isinstance(data, tuple | list) and len(data) in (2, 3):
        first = data[0]
        is_batch = isinstance(first, tuple | list) and len(first) > 0 and np.ndim(first[0]) == 2
        if not is_batch:
            return tuple(data)
    if np.isscalar(data) or hasattr(data, "__array__"):
        raise ValueError("validation must be (x, y), (x, y, sample_weight) or a loader.")
    return (data,)


def _classifies(net: MLP) -> bool:
    return net.objective.targets in ("classes", "probabilities")


@bounded_jit
def _add_up(
    net: MLP,
    hardware: Hardware,
    scaling: InputScaling | None,
    data: Batch,
    steps: int,
    params: Params,
    order: Array,
) -> Array:
    """Add up a chunk's weights, its losses, and each output's hits or squared errors."""

    def add(k: Array, totals: Array) -> Array:
        return totals + _batch_totals(net, params, read_step(hardware, data, order, k, scaling))

    zeros = jnp.zeros(2 + net.sizes[-1], data.x.dtype)
    return hardware.on_every_device(lax.fori_loop(0, steps, add, zeros))


def _batch_totals(net: MLP, params: Params, batch: Batch) -> Array:
    x, y, weight = batch
    last = run_layers(net, params, x)[-1]
    if net.objective.targets == "classes":
        hit = last.z.argmax(1) == (y if y.ndim == 1 else y.argmax(1))
        by_output = jnp.broadcast_to(hit[:, None], last.a.shape)
    elif net.objective.targets == "probabilities":
        by_output = (last.a > 0.5) == (y > 0.5)
    else:
        by_output = (last.a - y) ** 2
    loss = total_loss(net, last, y, weight)
    return jnp.hstack([weight.sum(), loss, (weight[:, None] * by_output).sum(0)])

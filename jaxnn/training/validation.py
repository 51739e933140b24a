"""The loss and the accuracy (or R²) on held-out rows."""

from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnn.checks.batches import Batch
from jaxnn.data.batching import Batching, Chunk
from jaxnn.data.dataset import Dataset, open_dataset
from jaxnn.data.scaling import Scaling
from jaxnn.data.sources import Loader, open_source
from jaxnn.forward_pass import run_layers, total_loss
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime import members
from jaxnn.runtime.devices import Hardware
from jaxnn.runtime.prediction import inference_rows
from jaxnn.training.steps import read_step


class Validation:
    """Held-out data, checked once and scored after each epoch."""

    def __init__(self, data: Dataset, most_together: int | None = None) -> None:
        self.net, self.data = data.source.net, data
        size = data.statistics.largest_batch
        if not isinstance(data.source, Loader):  # in four parts, little of it is padding
            rows = Batching(data, 1, for_scoring=True).split.rows
            size = inference_rows(self.net, rows // 4 + 1)
        self.batching = Batching(data, size, for_scoring=True)
        self.most_together = most_together or members.fitting_the_cache(self.net, size)
        self.names: tuple[str, ...] = ("val_loss",)
        if self.net.objective.classifies or data.has_a_target_an_output:
            self.names += ("val_accuracy" if self.net.objective.classifies else "val_r2",)

    @cached_property
    def _resident(self) -> list[Chunk]:
        return [chunk for _, chunk in self.batching.resident(0)]

    def score(
        self, params: Params, scaling: Scaling | None, active: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each member's metrics, on the rows that count for it."""
        devices, totals = self.data.devices, np.zeros((len(active), 2 + self.net.sizes[-1]))
        chunks = self.batching.streamed(0) if self.data.source.streamed else self._resident
        for order, _, steps, data, member_weights, _ in chunks:
            devices.processes.meet()
            sums = members.for_each(
                _add_up,
                devices.hardware,
                (self.net, devices.hardware, scaling, data, len(steps)),
                (devices.replicate(params), order, member_weights),
                most_together=self.most_together,
                active=active,
            )
            totals += np.asarray(sums)
        loss, by_output = totals[:, 1] / totals[:, 0], totals[:, 2:] / totals[:, :1]
        if "val_r2" in self.names:
            # As in scikit-learn, a constant target scores 1 if it is met exactly, and else 0.
            variance = self.data.statistics.y.variance
            by_output = 1 - np.divide(by_output, variance, np.sign(by_output), where=variance > 0)
        return dict(zip(self.names, (loss, by_output.mean(1)), strict=False))


def open_validation(training: Dataset, given: Any) -> Validation:
    like, devices = training.source, training.devices
    try:
        source = open_source(like.net, like.dtype, devices, _parts(given), like.names)
        return Validation(
            open_dataset(source, devices, "" if like.net.objective.classifies else "y")
        )
    except ValueError as error:
        if devices.processes.stopped:  # another process's error, which says this already
            raise
        raise ValueError(f"In the validation data: {error}") from None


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


def _add_up(
    net: MLP,
    hardware: Hardware,
    scaling: Scaling | None,
    data: Batch,
    steps: int,
    params: Params,
    order: Array,
    member_weight: Array | None,
) -> Array:
    """Add up a chunk's weights, its losses, and each output's hits or squared errors."""
    if scaling is not None:  # score the very model that will be returned
        params = scaling.inputs.fold(params)

    def add(k: Array, totals: Array) -> Array:
        batch = read_step(hardware, data, order, member_weight, k, scaling)
        return totals + _batch_totals(net, params, batch)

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
    else:  # targets of a loss's own shape have no R²
        by_output = (last.a - y) ** 2 if y.shape == last.a.shape else jnp.zeros_like(last.a)
    loss = total_loss(net, last, y, weight)
    return jnp.hstack([weight.sum(), loss, (weight[:, None] * by_output).sum(0)])

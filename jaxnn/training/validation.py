"""The loss and the accuracy (or R²) on held-out rows."""

from contextlib import closing
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.batches import Batch
from jaxnn.forward_pass import run_layers, total_loss
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.training.chunks import Schedule
from jaxnn.training.prediction import inference_rows
from jaxnn.training.scaling import InputScaling
from jaxnn.training.sources import Loader, open_source
from jaxnn.training.steps import read_step
from jaxnn.training.survey import take_survey


class Validation:
    """Held-out data, checked once and scored after each epoch."""

    def __init__(self, net: MLP, dtype: np.dtype, data: Any) -> None:
        try:
            self.source = open_source(net, dtype, *_parts(data))
            self.survey = take_survey(self.source, measure_x=False, measure_y=not _classifies(net))
        except ValueError as error:
            raise ValueError(f"In the validation data: {error}") from None
        size = inference_rows(net, self.survey.rows // 4 + 1)  # little of it is then padding
        if isinstance(self.source, Loader):
            size = self.survey.largest_batch
        self.net, self.layout = net, self.survey.layout(size, dtype)
        self.names = ("val_loss", "val_accuracy" if _classifies(net) else "val_r2")

    def score(self, params: Params, scaling: InputScaling | None) -> dict[str, float]:
        totals = np.zeros(2 + self.net.sizes[-1])
        with closing(self.source.chunks(self.layout, Schedule(), range(1))) as chunks:
            for data, order, sizes, steps in chunks:
                order, sizes = jax.device_put((order, sizes))
                for k in steps:
                    totals += np.asarray(_add_up(self.net, params, scaling, data, order, sizes, k))
        loss, by_output = totals[1] / totals[0], totals[2:] / totals[0]
        if not _classifies(self.net):
            # As in scikit-learn, a constant target scores 1 if it is met exactly, and else 0.
            variance = self.survey.y.variance
            by_output = 1 - np.divide(by_output, variance, np.sign(by_output), where=variance > 0)
        return dict(zip(self.names, (float(loss), float(by_output.mean())), strict=True))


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


@jax.jit
def _add_up(
    net: MLP,
    params: Params,
    scaling: InputScaling | None,
    data: Batch,
    order: Array,
    sizes: Array,
    k: int,
) -> Array:
    """Add up one batch's weights, its losses, and each output's hits or squared errors."""
    (x, y, weight), _ = read_step(data, order, sizes, k, scaling)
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

"""L-BFGS learns the curvature from how the gradient changes, so every step must see one loss."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import optax

from jaxnn.data.dataset import Dataset
from jaxnn.data.sources import Loader
from jaxnn.network import MLP
from jaxnn.parameters import blank_params
from jaxnn.training.settings import Settings

DEFAULT_ITERATIONS = 1000


def with_whole_batches(net: MLP, settings: Settings, data: Dataset) -> Settings:
    """If the optimiser is L-BFGS, make all the rows the default batch."""
    if settings.optimizer is None or not _is_lbfgs(net, settings):
        return settings
    rows = data.statistics.rows
    if not data.source.streamed and settings.batch_size is None:
        settings = replace(settings, batch_size=rows)
    size = data.statistics.largest_batch if isinstance(data.source, Loader) else settings.batch_size
    if size and size >= rows:
        settings = replace(settings, epochs=settings.epochs or DEFAULT_ITERATIONS)
        if not any(layer.dropout for layer in net.plan):
            return settings
    warnings.warn(
        "L-BFGS stalls if the loss changes from step to step, as it does with batches or dropout. "
        "Give it all the rows as one batch, without dropout, or use solver='lm'.",
        stacklevel=4,
    )
    return settings


def _is_lbfgs(net: MLP, settings: Settings) -> bool:
    def is_memory(node: Any) -> bool:
        return isinstance(node, optax.ScaleByLBFGSState)

    state = jax.eval_shape(settings.optimizer.init, blank_params(net, settings.dtype))
    return any(map(is_memory, jax.tree.leaves(state, is_memory)))

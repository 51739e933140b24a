"""Passes over the rows, a block at a time: for the loss, its gradient and its curvature."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.checks.batches import Batch
from jaxnn.curvature import curvature_root, output_terms
from jaxnn.data.dataset import Dataset
from jaxnn.delta_rule import backward, parameter_grads
from jaxnn.forward_pass import loss_arguments, run_layers, total_loss
from jaxnn.gauss_newton import Inverse, Jacobian, System, check_size, gauss_newton
from jaxnn.jacobians import Factors, through_output, weight_factors
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime.compiling import bounded_jit
from jaxnn.runtime.devices import using_float64
from jaxnn.runtime.threads import one_blas_thread
from jaxnn.training.second_order.coordinates import Coordinates
from jaxnn.training.second_order.rows import Rows

_MOST_EMPHASIS = 1e4  # more, and an easy output would leave the others no room to move
_ONE_THREAD_UP_TO = 2048  # the size of a system


class Totals(NamedTuple):
    """Sums over the rows, each times its weight. The first three have an entry for each output."""

    losses: Any
    squared_slopes: Any
    curvatures: Any
    loss: Any  # the network's own loss
    gradient: Any


class Objective:
    """The sum of all the rows' losses, in which each output counts by its `emphasis`."""

    def __init__(self, net: MLP, data: Dataset, coordinates: Coordinates, user: str) -> None:
        self.net, self.data, self.coordinates = net, data, coordinates
        self.blocks = Rows(data, coordinates.scaling.inputs)
        self.rows, self.has_labels = self.blocks.distinct, self.blocks.has_labels
        self.is_classifier = net.objective.targets in ("classes", "probabilities")
        self.targets = self.rows * net.sizes[-1]
        self._jacobian_rows = self.blocks.count * net.sizes[-1]
        check_size(coordinates.size, self._jacobian_rows, user)

    def computing(self) -> AbstractContextManager[None]:
        """The methods below must be called inside this."""
        return computing(min(self.coordinates.size, self._jacobian_rows))

    def evaluate(self, weights: np.ndarray, base: np.ndarray, emphasis: np.ndarray) -> Totals:
        """The totals at `weights`. Their slopes are sent back through the network at `base`."""
        params, base_params = map(self.coordinates.params, (weights, base))
        total: Any = None
        for block, _ in self.blocks:
            part = jax.device_get(_totals(self.net, params, base_params, block, emphasis))
            total = part if total is None else jax.tree.map(np.add, total, part)
        return total._replace(gradient=self.coordinates.gradient(total.gradient))

    def residuals(self, weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `most` rows from all over the data: their scaled inputs and their loss's slopes."""
        params, stride, parts = self.coordinates.params(weights), -(-self.blocks.count // most), []
        for block, rows in self.blocks:
            slopes = np.asarray(_slopes(self.net, params, block)) * np.sqrt(block.weight)[:, None]
            parts.append((block.x[:rows:stride].copy(), slopes[:rows:stride].copy()))
        x, slopes = map(np.concatenate, zip(*parts, strict=True))
        return x, slopes

    def jacobians(self, weights: np.ndarray, emphasis: np.ndarray) -> Iterator[Jacobian]:
        """J for each block, scaled so that J.T @ J is the Gauss-Newton matrix."""
        params = self.coordinates.params(weights)
        for block, rows in self.blocks:
            yield self.coordinates.jacobian(_factors(self.net, params, block, emphasis), rows)

    def linearise(self, weights: np.ndarray, emphasis: np.ndarray) -> System:
        return gauss_newton(self.jacobians(weights, emphasis), len(weights), self._jacobian_rows)

    def leverages(
        self, weights: np.ndarray, emphasis: np.ndarray, inverse: Inverse, total: float
    ) -> np.ndarray:
        """Share the `total` of determined weights among the outputs whose targets settle them."""
        if self.is_classifier or len(emphasis) == 1:
            return np.full(len(emphasis), total / len(emphasis))
        parts = map(inverse.variance, self.jacobians(weights, emphasis))
        return np.sum([part.reshape(-1, len(emphasis)).sum(0) for part in parts], 0)

    def dispersion(self, totals: Totals) -> np.ndarray:
        """How widely each output's targets scatter about the fit, in the loss's units."""
        if self.has_labels:  # a probability says itself how far a label will stray from it
            return np.ones(self.net.sizes[-1])
        return totals.squared_slopes / np.maximum(totals.curvatures, 1e-300)

    def emphasis(self, scatter: np.ndarray) -> np.ndarray:
        """Let an output count for more the less its targets scatter, up to a limit."""
        if self.is_classifier:
            return self.even_emphasis
        relative = self.even_emphasis * scatter + 1e-300
        return (
            self.even_emphasis
            * relative.max()
            / np.maximum(relative, relative.max() / _MOST_EMPHASIS)
        )

    @cached_property
    def even_emphasis(self) -> np.ndarray:
        """What makes the outputs count alike, whatever their units."""
        y, scale = self.data.statistics.y, self.coordinates.scaling.output_scale
        if self.is_classifier:
            return np.ones(len(scale))
        if self.net.objective.targets == "counts":
            return 1 / np.where(y.mean > 0, y.mean, 1)
        if self.net.plan[-1].activation.name == "linear":
            return 1 / scale.astype(np.float64) ** 2
        return 1 / np.where(y.variance > 0, y.variance, 1)


@bounded_jit
def _totals(net: MLP, params: Params, base: Params, block: Batch, emphasis: Array) -> Totals:
    last, weight = run_layers(net, params, block.x)[-1], block.weight[:, None]
    loss, slope, curvature = output_terms(net.objective, *loss_arguments(net, last, block.y))
    caches, delta = run_layers(net, base, block.x), weight * emphasis[None] * slope
    if not net.objective.from_logits:
        delta = net.plan[-1].activation.backward(caches[-1].z, delta)
    grads = parameter_grads(backward(net, base, caches, delta))
    losses, squares, curvatures = (weight[None] * jnp.stack([loss, slope**2, curvature])).sum(1)
    return Totals(losses, squares, curvatures, total_loss(net, last, block.y, block.weight), grads)


@bounded_jit
def _slopes(net: MLP, params: Params, block: Batch) -> Array:
    last = run_layers(net, params, block.x)[-1]
    return net.objective.derivative(*loss_arguments(net, last, block.y))


@bounded_jit
def _factors(net: MLP, params: Params, block: Batch, emphasis: Array) -> list[list[Factors]]:
    caches = run_layers(net, params, block.x)
    *_, curvature = output_terms(net.objective, *loss_arguments(net, caches[-1], block.y))
    importance = jnp.sqrt(block.weight[:, None] * emphasis[None])
    seeds = importance[..., None] * curvature_root(net.objective, curvature)
    if not net.objective.from_logits:
        seeds = through_output(net, caches[-1], seeds)
    return weight_factors(net, params, caches, seeds)


@contextmanager
def computing(system_size: int) -> Iterator[None]:
    """Compute in float64, whatever JAX's setting outside."""
    # On a small system, NumPy's, SciPy's and XLA's threads would spin waiting for cores.
    threads = one_blas_thread() if system_size <= _ONE_THREAD_UP_TO else nullcontext()
    with using_float64(), threads, np.errstate(all="ignore"):  # a trial step may overflow
        yield

"""Passes over the rows, a block at a time: for the loss, its gradient and its curvature."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree

from jaxnn import losses
from jaxnn.checks.batches import Batch
from jaxnn.data.dataset import Dataset
from jaxnn.delta_rule import backward, parameter_grads
from jaxnn.forward_pass import loss_arguments, run_layers, total_loss
from jaxnn.jacobians import Factors, through_output, weight_factors
from jaxnn.losses import Loss
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime.compiling import bounded_jit
from jaxnn.runtime.devices import using_float64
from jaxnn.runtime.threads import one_blas_thread
from jaxnn.second_order.coordinates import Coordinates
from jaxnn.second_order.gauss_newton import Inverse, Jacobian, System, check_size, gauss_newton
from jaxnn.second_order.rows import Rows

EXACT = 1e-18  # a squared error this small, beside the targets' variance, counts as none
_MOST_OUTPUT_WEIGHT = 1e4  # more, and an easy output would leave the others no room to move
_ONE_THREAD_UP_TO = 2048  # the size of a system


def _softplus_poisson(z: Array, _: Array) -> Array:
    # The Fisher information, which unlike the observed curvature cannot be negative.
    near = jnp.maximum(z, -40.0)  # from there down the ratio is 1, until both parts round to 0
    return jax.nn.sigmoid(z) * jax.nn.sigmoid(near) / jax.nn.softplus(near)


# The curvature of one output's loss. Each takes the arguments of the loss that it is listed under.
_CURVATURES: dict[Callable[..., Array], Callable[..., Array]] = {
    losses.mse.function: lambda a, _: jnp.full_like(a, 2),
    losses.half_sse.function: lambda a, _: jnp.ones_like(a),
    # Huber's straight parts have none, so this is the weight of reweighted least squares (IRLS).
    losses.huber().function: lambda a, y, delta: delta / jnp.maximum(abs(a - y), delta),
    losses.binary_cross_entropy.function: lambda z, _: jax.nn.sigmoid(z) * jax.nn.sigmoid(-z),
    losses.cross_entropy.function: lambda z, _: jax.nn.softmax(z),
    losses.poisson.function: lambda z, _: jnp.exp(z),
    losses.get("poisson", "softplus").function: _softplus_poisson,
}


def check_smooth(loss: Loss, user: str) -> None:
    if loss.function not in _CURVATURES:
        raise ValueError(
            f"{user} needs the loss's curvature, and the loss {loss.name!r} has none that jaxnn "
            "knows. Use 'mse', 'half_sse', 'huber', 'poisson', 'cross_entropy' or "
            "'binary_cross_entropy'."
        )


def curvature_at_zero(loss: Loss) -> float:
    """A regression loss's second derivative at zero error."""
    return 2.0 if loss.function is losses.mse.function else 1.0


def output_terms(loss: Loss, a: Array, y: Array, *args: float) -> tuple[Array, Array, Array]:
    """Each output's own loss, with its slope and curvature, all shaped (rows, outputs)."""
    curvature = _CURVATURES[loss.function](a, y, *args)
    if loss.targets == "classes":  # one loss for the whole row, of which each takes a share
        share = loss.function(a, y)[:, None] / a.shape[1]
        return jnp.broadcast_to(share, a.shape), loss.derivative(a, y), curvature
    alone = (a[..., None], y[..., None], *args)
    return loss.function(*alone), loss.derivative(*alone)[..., 0], curvature


def curvature_root(loss: Loss, curvature: Array) -> Float[Array, "rows outputs outputs"]:
    """For each row, a matrix R such that R.T @ R holds the loss's second derivatives."""
    root = jnp.eye(curvature.shape[1], dtype=curvature.dtype)[None]
    if loss.targets == "classes":  # softmax ties the outputs together: diag(p) - p.T @ p
        root = root - curvature[:, None]
    return jnp.sqrt(curvature)[..., None] * root


class Totals(NamedTuple):
    """Sums over the rows, each times its weight. The first three have an entry for each output."""

    losses: np.ndarray
    squared_slopes: np.ndarray
    curvatures: np.ndarray
    loss: Any  # the network's own loss, a scalar
    gradient: PyTree


class Objective:
    """The sum of all the rows' losses, in which each output counts by its `output_weights`."""

    def __init__(self, net: MLP, data: Dataset, coordinates: Coordinates, user: str) -> None:
        self.net, self.data, self.coordinates = net, data, coordinates
        self.blocks = Rows(data, coordinates.scaling.inputs)
        self.rows, self.has_labels = self.blocks.distinct, self.blocks.has_labels
        self.is_classifier = net.objective.classifies
        self.targets = self.rows * net.sizes[-1]
        self._jacobian_rows = self.blocks.count * net.sizes[-1]
        check_size(coordinates.size, self._jacobian_rows, user)

    def computing(self) -> AbstractContextManager[None]:
        """The methods below must be called inside this."""
        return computing(min(self.coordinates.size, self._jacobian_rows))

    def evaluate(self, weights: np.ndarray, base: np.ndarray, output_weights: np.ndarray) -> Totals:
        """The totals at `weights`. For the chord method, the gradient uses J at `base`."""
        params, base_params = map(self.coordinates.params, (weights, base))
        total: PyTree = None
        for block, _ in self.blocks:
            part = jax.device_get(_totals(self.net, params, base_params, block, output_weights))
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

    def jacobians(self, weights: np.ndarray, output_weights: np.ndarray) -> Iterator[Jacobian]:
        """J for each block, scaled so that J.T @ J is the Gauss-Newton matrix."""
        params = self.coordinates.params(weights)
        for block, rows in self.blocks:
            yield self.coordinates.jacobian(_factors(self.net, params, block, output_weights), rows)

    def linearise(self, weights: np.ndarray, output_weights: np.ndarray) -> System:
        return gauss_newton(
            self.jacobians(weights, output_weights), len(weights), self._jacobian_rows
        )

    def leverages(
        self, weights: np.ndarray, output_weights: np.ndarray, inverse: Inverse, total: float
    ) -> np.ndarray:
        """Each output's share of the `total` of effective parameters: its rows' leverages."""
        if self.is_classifier or len(output_weights) == 1:
            return np.full(len(output_weights), total / len(output_weights))
        parts = map(inverse.variance, self.jacobians(weights, output_weights))
        return np.sum([part.reshape(-1, len(output_weights)).sum(0) for part in parts], 0)

    def dispersion(self, totals: Totals) -> np.ndarray:
        """Each output's dispersion, as in a GLM: how widely its targets scatter about the fit."""
        if self.has_labels:  # a probability says itself how far a label will stray from it
            return np.ones(self.net.sizes[-1])
        return totals.squared_slopes / np.maximum(totals.curvatures, 1e-300)

    def residual_norm(self, totals: Totals) -> float:
        """The geometric mean of the outputs' relative squared errors; for labels, the mean loss."""
        if self.has_labels:
            return totals.losses.mean() / self.rows
        return np.exp(np.log(self.even_weights * self.dispersion(totals) + EXACT).mean())

    def output_weights(self, variance: np.ndarray) -> np.ndarray:
        """Inverse-variance weights for the outputs, up to a limit."""
        if self.is_classifier:
            return self.even_weights
        relative = self.even_weights * variance + 1e-300
        return (
            self.even_weights
            * relative.max()
            / np.maximum(relative, relative.max() / _MOST_OUTPUT_WEIGHT)
        )

    @cached_property
    def even_weights(self) -> np.ndarray:
        """Output weights that cancel the targets' units: 1 / variance, or 1 / mean for counts."""
        y, scale = self.data.statistics.y, np.asarray(self.coordinates.scaling.output_scale)
        if self.is_classifier:
            return np.ones(len(scale))
        # 1, unless `open_rows` capped huge sample weights. Then it makes a usual row count once.
        capped = self.data.statistics.total_weight / y.weight
        if self.net.objective.targets == "counts":
            return capped / np.where(y.mean > 0, y.mean, 1)
        if self.net.plan[-1].activation.name == "linear":
            return capped / scale.astype(np.float64) ** 2
        return capped / np.where(y.variance > 0, y.variance, 1)


@bounded_jit
def _totals(net: MLP, params: Params, base: Params, block: Batch, output_weights: Array) -> Totals:
    last, weight = run_layers(net, params, block.x)[-1], block.weight[:, None]
    loss, slope, curvature = output_terms(net.objective, *loss_arguments(net, last, block.y))
    caches, delta = run_layers(net, base, block.x), weight * output_weights[None] * slope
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
def _factors(net: MLP, params: Params, block: Batch, output_weights: Array) -> list[list[Factors]]:
    caches = run_layers(net, params, block.x)
    *_, curvature = output_terms(net.objective, *loss_arguments(net, caches[-1], block.y))
    importance = jnp.sqrt(block.weight[:, None] * output_weights[None])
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

"""Least squares on functions of the network and its derivatives, which autodiff differentiates."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import PyTree

from jaxnn.checks.arrays import NumArray
from jaxnn.checks.batches import as_host_batch, check_finite
from jaxnn.data.dataset import Dataset
from jaxnn.data.scaling import InputScaling
from jaxnn.data.sources import UserRows
from jaxnn.forward_pass import as_matrix, run_layers, with_axes_of
from jaxnn.jacobians import Factors
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime.compiling import bounded_jit
from jaxnn.second_order.coordinates import Coordinates
from jaxnn.second_order.gauss_newton import MAX_SYSTEM, NUMBERS_A_BLOCK, Jacobian
from jaxnn.second_order.objective import Objective, Totals

Variables = tuple[Params, Array]  # the network's, and the unknown constants


class Term(NamedTuple):
    """`function(u, unknowns, *row)` gives a vector of residuals for each row of `arrays`."""

    function: Callable[..., Array]  # a `Partial`, so that a term is a pytree
    arrays: tuple[np.ndarray, ...]
    weight: np.ndarray  # (rows, residuals): of each squared residual in the loss

    def blocks(self, most: int) -> Iterator[tuple[Term, int]]:
        """Parts of one size, each with the number of its rows that are not padding."""
        rows = len(self.weight)
        size = -(-rows // -(-rows // most))
        for start in range(0, rows, size):
            index = np.arange(start, start + size).clip(max=rows - 1)
            *arrays, weight = (array[index] for array in (*self.arrays, self.weight))
            weight[rows - start :] = 0
            yield Term(self.function, tuple(arrays), weight), min(size, rows - start)


class Residuals(Objective):
    """The terms' weighted sum of squares. Each of a term's residuals counts as an output."""

    def __init__(
        self, net: MLP, data: Dataset, coordinates: Coordinates, terms: Sequence[Term], user: str
    ) -> None:
        if coordinates.size > MAX_SYSTEM:
            raise ValueError(
                f"{user} takes at most {MAX_SYSTEM:,} weights, and this network has "
                f"{coordinates.size:,}. Use narrower layers."
            )
        super().__init__(net, data, coordinates, user)
        self.terms, self.has_labels, self.is_classifier = terms, False, False
        self.targets = self._jacobian_rows = sum(term.weight.size for term in terms)
        self._ends = np.cumsum([term.weight.shape[1] for term in terms])

    def _blocks(self, numbers_a_residual: int) -> Iterator[tuple[Term, int, slice]]:
        """As `Term.blocks`, each with the places of its residuals among the outputs."""
        for term, end in zip(self.terms, self._ends, strict=True):
            own = slice(end - (width := term.weight.shape[1]), end)
            for block, rows in term.blocks(-(-NUMBERS_A_BLOCK // (width * numbers_a_residual))):
                yield block, rows, own

    def _at(self, weights: np.ndarray) -> tuple[Params, np.ndarray]:
        return self.coordinates.params(weights), self.coordinates.unknowns(weights)

    def evaluate(self, weights: np.ndarray, base: np.ndarray, output_weights: np.ndarray) -> Totals:
        model = self.net, self.coordinates.scaling.inputs, self._at(weights), self._at(base)
        (squares, counts), gradient = np.zeros((2, len(output_weights))), np.zeros(len(weights))
        for block, _, own in self._blocks(4 * sum(self.net.sizes)):
            residuals, grads = _residuals(*model, block, output_weights[own])
            squares[own] += self.rows * (block.weight * np.asarray(residuals) ** 2).sum(0)
            counts[own] += self.rows * block.weight.sum(0)
            gradient += self.rows * self.coordinates.gradient(*grads)
        return Totals(squares / 2, squares, counts, self._loss(squares), gradient)

    def _loss(self, squares: np.ndarray) -> float:
        return squares.sum()

    def _matrices(self, weights: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, slice]]:
        """Each block's Jacobian (rows, residuals, weights), its `Term.weight` and its outputs."""
        model = self.net, self.coordinates.scaling.inputs, self._at(weights)
        for block, rows, own in self._blocks(len(weights)):
            grads, by_unknowns = _jacobian(*model, block)
            matrix = self.coordinates.gradient(grads, by_unknowns, axes=2)
            yield matrix[:rows], block.weight[:rows], own

    def jacobians(self, weights: np.ndarray, output_weights: np.ndarray) -> Iterator[Jacobian]:
        starts = np.flatnonzero(np.diff(self.coordinates.groups)) + 1
        for matrix, weight, own in self._matrices(weights):
            roots = np.sqrt(self.rows * weight * output_weights[own]).reshape(-1, 1)
            # One factor for each group of weights that share a decay, as `RowInverse` needs.
            parts = np.split(matrix.reshape(len(roots), 1, -1), starts, 2)
            yield [Factors(roots, part) for part in parts]

    def residual_norm(self, totals: Totals) -> float:
        return (self.even_weights * self.dispersion(totals)).mean()

    @cached_property
    def _sensitivities(self) -> np.ndarray:
        """Each residual's mean squared derivative by the first weights."""
        squares = np.zeros(self._ends[-1])
        with self.computing():
            for matrix, weight, own in self._matrices(self.coordinates.start):
                squares[own] += np.einsum("rkw,rkw,rk->k", matrix, matrix, weight)
        return squares / self.coordinates.size

    @cached_property
    def even_weights(self) -> np.ndarray:
        """Those that make the residuals equally sensitive (NTK balancing; Wang et al., 2022)."""
        return 1 / np.where(self._sensitivities > 0, self._sensitivities, np.inf)

    def first_not_finite(self) -> int | None:
        """The number of the first term whose value or gradient is not finite at the start."""
        start = self.coordinates.start
        with self.computing():
            values = self.evaluate(start, start, self.even_weights).losses + self._sensitivities
        bad = np.flatnonzero(~np.isfinite(values))
        return int(np.searchsorted(self._ends, bad[0], "right")) if len(bad) else None


class WithDerivatives(Residuals):
    """Gradient-enhanced (Sobolev) training: each known derivative is one more output to fit."""

    def __init__(
        self, net: MLP, data: Dataset, coordinates: Coordinates, rows: UserRows, slopes: np.ndarray
    ) -> None:
        if rows[1] is None or net.objective.name not in ("mse", "half_sse"):
            raise ValueError("jacobian= needs arrays x and y, and the loss 'mse' or 'half_sse'.")
        (x, y, _), (inputs, *_, outputs) = (batch := as_host_batch(net, *rows)), net.sizes
        shape = len(x), outputs, inputs
        if slopes.squeeze().shape != tuple(n for n in shape if n > 1):
            raise ValueError(
                f"jacobian must be shaped (rows, outputs, inputs) = {shape}, not {slopes.shape}."
            )
        targets = np.hstack([y, slopes.reshape(len(x), -1)], dtype=float)
        is_known = ~np.isnan(targets)
        targets[~is_known] = 0
        check_finite("jacobian", targets[:, outputs:].reshape(shape), targets.dtype, None, 0)
        weight = is_known * batch.weight_or_ones[:, None]
        self._fitted = np.flatnonzero(weight.any(0))
        weight = weight[:, self._fitted] / weight[:, 0].sum()
        term = Term(Partial(_errors, self._fitted), (x.astype(float), targets), weight)
        super().__init__(net, data, coordinates, [term], "jacobian=")

    def _loss(self, squares: np.ndarray) -> float:
        """The network's own, on the values."""
        values = squares[: self.net.sizes[-1]]
        return values.mean() if self.net.objective.name == "mse" else values.sum() / 2

    @cached_property
    def even_weights(self) -> np.ndarray:
        """As if the inputs, too, were standardised."""
        values, factor = super(Residuals, self).even_weights, self.coordinates.scaling.inputs.factor
        return np.append(values, np.outer(values, factor.astype(float) ** -2))[self._fitted]


def _errors(
    fitted: Array, u: Callable[[Array], Array], _: Array, x: Array, targets: Array
) -> Array:
    return (jnp.append(u(x), jax.jacrev(u)(x)) - targets)[fitted]


def _at_row(
    net: MLP,
    inputs: InputScaling,
    function: Callable[..., Array],
    variables: Variables,
    row: Sequence[NumArray],
) -> Array:
    def u(point: Array) -> Array:
        scaled = jnp.asarray(inputs.apply(as_matrix(x := jnp.asarray(point, float))))
        return with_axes_of(x, run_layers(net, variables[0], scaled)[-1].a)

    return function(u, variables[1], *row)


@bounded_jit
def _residuals(
    net: MLP, inputs: InputScaling, at: Variables, base: Variables, block: Term, weights: Array
) -> tuple[Array, PyTree]:
    """Those `at` one place, and their weighted product with the Jacobian at `base`."""
    of_rows = jax.vmap(partial(_at_row, net, inputs, block.function), (None, 0))
    residuals = of_rows(at, block.arrays)
    _, pull_back = jax.vjp(lambda variables: of_rows(variables, block.arrays), base)
    return residuals, pull_back(residuals * block.weight * weights[None])[0]


@bounded_jit
def _jacobian(net: MLP, inputs: InputScaling, at: Variables, block: Term) -> PyTree:
    of_row = jax.jacrev(partial(_at_row, net, inputs, block.function))
    return jax.vmap(of_row, (None, 0))(at, block.arrays)

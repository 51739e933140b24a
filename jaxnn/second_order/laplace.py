"""Uncertainty by Laplace's approximation: the weights as a Gaussian around their fitted values."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from numpy.linalg import LinAlgError

from jaxnn import losses
from jaxnn.checks.batches import as_rows
from jaxnn.data.scaling import measure_scaling
from jaxnn.data.sources import UserRows
from jaxnn.forward_pass import run_layers
from jaxnn.jacobians import Factors, output_seeds, weight_factors
from jaxnn.network import MLP
from jaxnn.parameters import Params, as_params, check_measured, check_params
from jaxnn.runtime.compiling import bounded_jit, padded
from jaxnn.runtime.prediction import predict
from jaxnn.second_order.coordinates import Coordinates, in_float64
from jaxnn.second_order.gauss_newton import Evidence, Inverse, System
from jaxnn.second_order.objective import Objective, check_smooth, computing, curvature_at_zero
from jaxnn.second_order.rows import block_rows, open_rows

_MOST_ROUNDS = 30
_EXACT = 1e-3  # errors under this share of the spread are more likely the fit's than the data's
_PRIOR = 0.002  # see Evidence.decay; it leaves weights free if the data says nothing about them
_ROWS_TO_COMPARE, _COLUMNS_TO_COMPARE = 8192, 10


@dataclass(frozen=True, eq=False)
class Posterior:
    """What the data leaves open about a fitted network. It comes from `laplace`.

    Attributes:
        noise: For each output, the standard deviation of a target about the true function, in a
            row of average weight. `None` for classes and counts, whose scatter the outputs give.
        determined: How many of the weights the data settles: the effective number of parameters.
    """

    noise: np.ndarray | None
    determined: float
    _net: MLP = field(repr=False)
    _params: Params = field(repr=False)
    _coordinates: Coordinates = field(repr=False)
    _inverse: Inverse = field(repr=False)  # times _scale, the covariance of the weights
    _scale: float = field(repr=False)
    _missed: np.ndarray = field(repr=False)  # the variance of the signal that the fit missed

    def predict(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs, as `jaxnn.predict` does, and the standard deviation of each.

        That is the fitted function's. A new target also has noise: `np.hypot(std, noise)`.

        Returns:
            The means and the standard deviations, each shaped (rows, outputs).
        """
        net, coordinates, mean = self._net, self._coordinates, predict(self._net, self._params, x)
        x, inputs = np.atleast_2d(as_rows(net, x)), coordinates.scaling.inputs
        size, variances = block_rows(net, len(x)), []
        with computing(len(self._inverse.triangle)):
            for start in range(0, len(x), size):
                part = inputs.apply(x[start : start + size].astype(np.float64))
                factors = _output_factors(net, coordinates.like, padded(part, size, np.float64))
                variances.append(self._inverse.variance(coordinates.jacobian(factors, len(part))))
        variance = self._scale * np.concatenate(variances).reshape(mean.shape) + self._missed
        return mean, np.sqrt(variance).astype(mean.dtype)


def laplace(
    net: MLP, params: Params, x: Any, y: Any = None, *, sample_weight: Any = None
) -> Posterior:
    """Work out error bars for a fitted network, from the rows that it was fitted to.

    The noise, and how large weights tend to be, are estimated from the data. It computes in
    float64, and has the limits of `solver="lm"` on the loss and the size.

    Args:
        net: The network.
        params: Its fitted parameters, from any solver.
        x: As in `fit`: the training rows, or a loader of them.
        y: As in `fit`.
        sample_weight: As in `fit`. A row of twice the weight is taken to have half the variance.

    Examples:
        >>> import jaxnn, numpy as np
        >>> x = np.linspace(-1, 1, 100)[:, None]
        >>> y = np.sin(3 * x) + np.random.default_rng(0).normal(0, 0.1, x.shape)
        >>> net = jaxnn.MLP((1, 8, 1), activation="tanh")
        >>> posterior = jaxnn.laplace(net, jaxnn.fit(net, x, y, solver="lm").params, x, y)
        >>> mean, std = posterior.predict([[0.0], [3.0]])
        >>> print(posterior.noise.round(1), std[1] > 5 * std[0])
        [0.1] [ True]
    """
    params = as_params(net, params)
    check_params(net, params)
    check_measured(params)
    check_smooth(net.objective, "laplace")
    found = _curvature(net, params, (x, y, sample_weight))
    objective, weights, output_weights, dispersion, inverse, determined, scale = found
    noise, missed = None, np.zeros(len(output_weights))
    if net.objective.targets == "values":
        with objective.computing():
            used = objective.leverages(weights, output_weights, inverse, determined)
            variance = dispersion * objective.rows / np.maximum(objective.rows - used, 1)
            noise, missed = _noise_and_lack_of_fit(
                objective, weights, variance / curvature_at_zero(net.objective)
            )
    return Posterior(noise, determined, net, params, objective.coordinates, inverse, scale, missed)


def row_leverages(net: MLP, params: Params, rows: UserRows) -> np.ndarray:
    """The hat matrix's diagonal: how far each output follows its own target, from 0 to 1."""
    objective, weights, output_weights, _, inverse, *_ = _curvature(net, params, rows)
    with objective.computing():
        parts = list(map(inverse.variance, objective.jacobians(weights, output_weights)))
    return np.concatenate(parts).reshape(-1, len(output_weights))


class _Curvature(NamedTuple):
    objective: Objective
    weights: np.ndarray
    output_weights: np.ndarray
    dispersion: np.ndarray
    inverse: Inverse
    determined: float
    scale: float


def _curvature(net: MLP, params: Params, rows: UserRows) -> _Curvature:
    """The Gauss-Newton posterior at `params`, with the prior set by empirical Bayes."""
    data = open_rows(net, np.dtype(np.float64), rows)
    scaling = measure_scaling(net, data)
    coordinates = Coordinates(scaling.inputs.unfold(in_float64(params)), scaling)
    objective = Objective(net, data, coordinates, "laplace")
    weights = coordinates.start
    if net.objective.name == "huber":
        objective = _with_wider_delta(objective, weights)
    with objective.computing():
        totals = objective.evaluate(weights, weights, objective.even_weights)
        if not np.isfinite(totals.gradient).all():
            raise ValueError("The loss is not finite with these params. Give the fitted ones.")
        dispersion = objective.dispersion(totals)
        output_weights = objective.output_weights(dispersion)
        system = objective.linearise(weights, output_weights)
        found = maximise_evidence(objective, system, weights, (output_weights * dispersion).mean())
    return _Curvature(objective, weights, output_weights, dispersion, *found)


def maximise_evidence(
    objective: Objective, system: System, weights: np.ndarray, dispersion: float
) -> tuple[Inverse, float, float]:
    """Maximise the evidence: iterate the decays and the noise's variance to a fixed point."""
    groups, targets = objective.coordinates.groups, objective.targets
    least = 1e-13 * objective.rows
    decay = np.full(groups.max() + 1, max(dispersion, least))
    for _ in range(_MOST_ROUNDS):  # each failure raises the decay tenfold, so one will succeed
        try:
            inverse = system.inverse(decay[groups])
        except LinAlgError:
            decay = np.maximum(decay, least := 10 * decay.min())
            continue
        found = Evidence.of(inverse, groups, weights)
        variance = dispersion * targets / max(targets - found.effective.sum(), 1)
        variance = 1.0 if objective.has_labels else variance
        old, decay = decay, np.maximum(found.decay(variance, _PRIOR), least)
        if np.allclose(decay, old, rtol=0.05, atol=0):
            break
    return inverse, float(found.effective.sum()), variance


def shared_part(x: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Lack of fit: the part of each output's squared error that nearest neighbours share.

    Noise is not shared, so that part is signal which the fit has missed.
    """
    from scipy.spatial import KDTree  # slow to import

    rows = np.unique(np.hstack([x, errors]), axis=0)  # a repeated row would share its noise too
    x, errors = np.split(rows, [x.shape[1]], 1)
    if len(x) < 2:
        return np.zeros(errors.shape[1])
    first, second = KDTree(x).query(x, 2)[1].T
    nearest = np.where(first == np.arange(len(x)), second, first)
    share = (errors * errors[nearest]).sum(0) / ((errors**2).sum(0) + 1e-300)
    by_chance = 2 / np.sqrt(len(x))
    return np.where(share > by_chance, np.minimum(share, 1), 0)


def _noise_and_lack_of_fit(
    objective: Objective, weights: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From the errors' variance: the noise, and the variance of the signal that was missed."""
    x, errors = objective.residuals(weights, _ROWS_TO_COMPARE)
    # Go by the inputs that matter most. In many dimensions no row has a near neighbour.
    reach = np.linalg.norm(objective.coordinates.like.layers[0].w, axis=1) * x.std(0)
    missed = variance * shared_part(x[:, np.argsort(-reach)[:_COLUMNS_TO_COMPARE]], errors)
    is_exact = variance * objective.even_weights < _EXACT**2
    return np.sqrt(variance - missed), np.where(is_exact, variance, missed)


def _with_wider_delta(objective: Objective, weights: np.ndarray) -> Objective:
    """Raise Huber's delta to span the usual errors, or too few rows would have curvature."""

    def with_loss(loss: losses.Loss) -> Objective:
        return Objective(replace(net, loss=loss), objective.data, objective.coordinates, "laplace")

    net = objective.net
    with (plain := with_loss(losses.half_sse)).computing():
        _, errors = plain.residuals(weights, _ROWS_TO_COMPARE)
    usual = 3 * np.median(abs(errors), 0).max()  # two standard deviations, whatever the outliers
    return with_loss(losses.huber(usual)) if net.objective.args[0] < usual < np.inf else objective


@bounded_jit
def _output_factors(net: MLP, params: Params, x: Array) -> list[list[Factors]]:
    caches = run_layers(net, params, x)
    return weight_factors(net, params, caches, output_seeds(net, caches[-1], logits=False))

"""Prediction intervals: a model of each error's size, and split conformal prediction on top."""

from typing import NamedTuple

import numpy as np

from jaxnn.checks.values import blocks
from jaxnn.tables.encoding import Encoded

_KNOTS = 6  # of the curve from a prediction to its error's size
_MOST_INPUTS = 1024  # of a wider table, only the first inputs help to tell the size
_MOST_SCORES = 2000
_FEW_SCORES = 100  # too few to place each tail by itself
_PENALTIES = 30 * 4.0 ** np.arange(5)
_WILDEST = 5.0  # an error counts as no more than this many times its expected size


class ErrorModel(NamedTuple):
    """For each target, log(size) is linear in the inputs, plus a curve in the prediction."""

    knots: np.ndarray  # (targets, _KNOTS)
    heights: np.ndarray  # the curve's
    slopes: np.ndarray  # (targets, inputs)
    limits: np.ndarray  # (targets, 2), of log(size)
    scores: np.ndarray  # (targets, rows): held-out errors over their sizes, in rising order

    def interval(self, x: Encoded, predicted: np.ndarray, coverage: float) -> np.ndarray:
        """Shaped (rows, targets, 2)."""
        inputs = self.slopes.shape[1]
        log_size = np.concatenate(
            [x[rows][:, :inputs] @ self.slopes.T for rows in blocks(*x.shape)]
        )
        for each, column, *curve in zip(
            log_size.T, predicted.T, self.knots, self.heights, strict=True
        ):
            each += np.interp(column, *curve)
        size = np.exp(log_size.clip(*self.limits.T))
        return predicted[..., None] + size[..., None] * self._ends(coverage)

    def _ends(self, coverage: float) -> np.ndarray:
        count = self.scores.shape[1]
        if coverage > count / (count + 1):
            raise ValueError(
                f"{count:,} held-out errors cannot vouch for a coverage of {coverage}. "
                f"Ask for at most {count}/{count + 1}, or hold out more rows."
            )
        # A new score is as likely to fall in any gap between the old ones; "weibull" counts so.
        if count < _FEW_SCORES or coverage > (count - 1) / (count + 1):
            return np.quantile(abs(self.scores), coverage, 1, method="weibull")[:, None] * [-1, 1]
        return np.quantile(
            self.scores, 0.5 + np.array([-0.5, 0.5]) * coverage, 1, method="weibull"
        ).T


def fit_errors(x: Encoded, predicted: np.ndarray, y: np.ndarray, weight: np.ndarray) -> ErrorModel:
    """From rows that the members which made `predicted` were not trained on."""
    inputs = np.concatenate([x[rows][:, :_MOST_INPUTS] for rows in blocks(*x.shape)])
    weight = weight / weight.mean()
    each = [_fit_one(inputs, *pair, weight) for pair in zip(predicted.T, y.T, strict=True)]
    return ErrorModel(*map(np.array, zip(*each, strict=True)))


def _fit_one(
    inputs: np.ndarray, predicted: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, ...]:
    errors = y - predicted
    typical = max(np.average(abs(errors), weights=weight), 1e-12)
    knots = np.quantile(predicted, np.linspace(0, 1, _KNOTS))
    # Three times as large as an input, so that the penalty holds the curve back less.
    curve = 3 * np.array([np.interp(predicted, knots, each) for each in np.eye(_KNOTS)], np.float32)
    beta, log_size = _log_linear(np.hstack([curve.T, inputs]), abs(errors) / typical, weight)
    log_size += np.log(typical)
    limits, count = np.quantile(log_size, [0.01, 0.995]), min(len(y), _MOST_SCORES)
    places = (np.arange(count) + 0.5) / count
    scores = errors / np.exp(log_size.clip(*limits))
    scores = np.quantile(scores, places, method="inverted_cdf", weights=weight)
    return knots, 3 * beta[:_KNOTS] + np.log(typical), beta[_KNOTS:], limits, scores


def _log_linear(
    features: np.ndarray, sizes: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A ridge fit of `sizes` by exp(features @ beta), with the penalty that predicts them best.

    Returns beta, and each row's `features @ beta` as it would be if that row were left out.
    """
    # Fisher scoring for this model has the same matrix at every step and for every penalty.
    weight = weight.astype(np.float32)[:, None]
    variances, axes = np.linalg.eigh((features.T @ (features * weight)).astype(float))
    rotated = features @ axes.astype(np.float32)
    inverse = (1 / (variances.clip(0)[:, None] + _PENALTIES)).astype(np.float32)
    beta = np.zeros_like(inverse)
    for _ in range(12):
        fitted = rotated @ beta
        misfit = np.minimum(sizes[:, None] * np.exp(-fitted.clip(-30, 30)), _WILDEST) - 1
        gradient = rotated.T @ (weight * misfit).astype(np.float32) - _PENALTIES * beta
        beta += 0.7 * inverse * gradient
    leverage = weight * (rotated**2 @ inverse)
    left_out = (fitted - misfit * leverage / (1 - leverage.clip(0, 0.9))).clip(-30, 30)
    best = (weight * (left_out + sizes[:, None] * np.exp(-left_out))).sum(0).argmin()
    return axes @ beta[:, best], left_out[:, best].astype(float)

"""A regressor's targets: their scaling, and prediction intervals by split conformal prediction."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxnn.checks.arrays import as_numbers
from jaxnn.checks.batches import blocks, check_finite
from jaxnn.checks.targets import check_targets
from jaxnn.losses import Loss
from jaxnn.tabular.encoding import Encoded

_MARGIN = 0.5  # predictions may pass the training targets by this share of their range
_KNOTS = 6  # of the curve from a prediction to its error's size
_MOST_INPUTS = 1024  # of a wider table, only the first inputs help to tell the size
_MOST_SCORES = 2000
_FEW_SCORES = 100  # too few to place each tail by itself
_PENALTIES = 30 * 4.0 ** np.arange(5)
_WILDEST = 5.0  # an error counts as no more than this many times its expected size


class Values(NamedTuple):
    """A target is `shift + scale * output`. `seen` has the least and greatest scaled target."""

    loss: Loss
    shift: np.ndarray
    scale: np.ndarray
    seen: np.ndarray

    @classmethod
    def learn(cls, loss: Loss, y: Any, weight: np.ndarray | None) -> Self:
        y = _as_targets(y)
        if weight is not None and len(weight) == len(y):
            y, weight = y[weight > 0], weight[weight > 0]
        else:
            weight = None
        shift = np.average(y, 0, weight)
        scale = np.sqrt(np.average((y - shift) ** 2, 0, weight))
        if loss.targets == "counts":  # a shift would change the loss, but a factor only scales it
            shift, scale = np.zeros_like(shift), shift
        elif loss.is_robust:  # the median and its absolute deviation, which outliers leave alone
            shift = np.median(y, 0)
            typical = 1.5 * np.median(abs(y - shift), 0)
            scale = np.where(typical > 0, typical, scale)
        scale = np.where(scale > 1e-14 * abs(shift), scale, np.maximum(abs(shift), 1))
        return cls(loss, shift, scale, np.outer([np.inf, -np.inf], np.ones(y.shape[1])))

    @property
    def outputs(self) -> int:
        return len(self.shift)

    @property
    def are_counts(self) -> bool:
        return self.loss.targets == "counts"

    def encode(self, y: Any) -> np.ndarray:
        y = _as_targets(y)
        if y.shape[1] != self.outputs:
            raise ValueError(f"y has {y.shape[1]} columns, but had {self.outputs} in training.")
        check_targets(y, self.loss.targets, self.outputs)
        return (y - self.shift) / self.scale

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        y = self.shift + self.scale * outputs
        return y[:, 0] if self.outputs == 1 else y

    def trained_on(self, loss: Loss, targets: np.ndarray) -> Self:
        low, high = self.seen
        seen = np.array([np.minimum(low, targets.min(0)), np.maximum(high, targets.max(0))])
        return self._replace(loss=loss, seen=seen)

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """No output lies much beyond the training targets, however far out the input."""
        low, high = self.seen
        return low - _MARGIN * (high - low), high + _MARGIN * (high - low)

    def activate(self, z: np.ndarray) -> np.ndarray:
        """The scaled predictions, from the last layer's `z`."""
        z = z.astype(np.float64)
        return (np.exp(z.clip(max=700)) if self.are_counts else z).clip(*self.limits)

    def jacobian(self, z: np.ndarray, by_z: np.ndarray) -> np.ndarray:
        """The chain rule, from the derivatives of `z` to those of the predictions."""
        outputs, (low, high) = self.activate(z), self.limits
        factor = self.scale * ((low < outputs) & (outputs < high))
        slopes = by_z * (factor * outputs if self.are_counts else factor)[..., None]
        return slopes[:, 0] if self.outputs == 1 else slopes

    def row_errors(self, z: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """What ensemble selection goes by."""
        return np.asarray(self.loss.function(z, targets, *self.loss.args))


def _as_targets(y: Any) -> np.ndarray:
    y = as_numbers("y", y).astype(np.float64)
    if y.ndim not in (1, 2) or not y.size:
        raise ValueError(f"y has shape {y.shape}. Give (rows,), or (rows, targets).")
    check_finite("y", y, y.dtype, None, 0)
    return y.reshape(len(y), -1)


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

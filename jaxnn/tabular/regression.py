"""A regressor's targets: their scaling, and prediction intervals by split conformal prediction."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxnn.checks.arrays import as_numbers
from jaxnn.checks.batches import blocks, check_finite
from jaxnn.checks.targets import check_targets
from jaxnn.data.statistics import ColumnStatistics
from jaxnn.losses import Loss
from jaxnn.tabular.encoding import Encoded

_KNOTS = 6  # of the curve from a prediction to its error's size
_MOST_INPUTS = 1024  # of a wider table, only the first inputs help to tell the size
_CHOICES = 2.5  # the degrees of freedom spent on early stopping and ensemble selection
_MOST_SCORES = 2000
_FEW_SCORES = 100  # with fewer, intervals are symmetric
_PENALTIES = 30 * 4.0 ** np.arange(5)
_LARGEST = 5.0  # an error counts as no more than this many times its expected size


class Values(NamedTuple):
    """The scaling of a regressor's targets: a target is `shift + scale * output`.

    Attributes:
        seen: The least and the greatest scaled target in training.
        rows: How many rows the shift and the scale were measured on.
        margin: Predictions may pass the training targets by this share of their range.
    """

    loss: Loss
    shift: np.ndarray
    scale: np.ndarray
    seen: np.ndarray
    rows: int
    margin: float = 0.5

    @classmethod
    def blank(cls, loss: Loss, y: Any) -> Self:
        ones = np.ones(_as_targets(y).shape[1])
        return cls(loss, 0 * ones, ones, np.outer([np.inf, -np.inf], ones), 0)

    def learn(
        self, loss: Loss, y: np.ndarray, weight: np.ndarray | None, is_new: np.ndarray
    ) -> Self:
        """Update the running mean and deviation of the targets with the new rows."""
        shift, scale, (low, high) = self.shift, self.scale, self.shift + self.scale * self.seen
        low, high = np.minimum(low, y.min(0)), np.maximum(high, y.max(0))
        if rows := int(is_new.sum()):
            y, weight = y[is_new], None if weight is None else weight[is_new]
            centre = np.average(y, 0, weight)
            variance = np.average((y - centre) ** 2, 0, weight)
            if loss.is_robust:  # the median and its absolute deviation, which outliers leave alone
                typical = 1.5 * np.median(abs(y - (centre := np.median(y, 0))), 0)
                variance = np.where(typical > 0, typical**2, variance)
            # Targets that have not varied yet have only a stand-in for a scale.
            earlier = scale if self.are_counts else shift, scale**2 * (self.seen[1] > self.seen[0])
            new = ColumnStatistics(rows, low, high, centre, variance)
            pooled = ColumnStatistics(self.rows, low, high, *earlier).merged(new)
            shift, scale = pooled.mean, np.sqrt(pooled.variance)
            if self.are_counts:  # a shift would change the loss, but a factor only scales it
                shift, scale = np.zeros_like(shift), shift
            scale = np.where(scale > 1e-14 * abs(shift), scale, np.maximum(abs(shift), 1))
        seen = (np.array([low, high]) - shift) / scale
        return type(self)(loss, shift, scale, seen, self.rows + rows, self.margin)

    def conversion(self, earlier: Self) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the offset from `earlier`'s scaled targets to these."""
        varied = earlier.seen[1] > earlier.seen[0]  # or else there is nothing to keep
        factor, offset = earlier.scale / self.scale, (earlier.shift - self.shift) / self.scale
        return np.where(varied, factor, 1), np.where(varied, offset, 0)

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
        return y

    def scaled(self, y: np.ndarray) -> np.ndarray:
        return (y - self.shift) / self.scale

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        y = self.shift + self.scale * outputs
        return y[:, 0] if self.outputs == 1 else y

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The range that outputs are clipped to: the training targets', with a margin."""
        low, high = self.seen
        return low - self.margin * (high - low), high + self.margin * (high - low)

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
        """Each row's loss, for ensemble selection."""
        return np.asarray(self.loss.function(z, targets, *self.loss.args))


def _as_targets(y: Any) -> np.ndarray:
    y = as_numbers("y", y).astype(np.float64)
    if y.ndim not in (1, 2) or not y.size:
        raise ValueError(f"y has shape {y.shape}. Give (rows,), or (rows, targets).")
    check_finite("y", y, y.dtype, None, 0)
    return y.reshape(len(y), -1)


class ErrorModel(NamedTuple):
    """A heteroscedastic model of the errors' size, and the conformal scores normalised by it.

    For each target, log(size) is linear in the inputs, plus a linear spline in the prediction.
    """

    knots: np.ndarray  # (targets, _KNOTS)
    heights: np.ndarray  # the curve's
    slopes: np.ndarray  # (targets, inputs)
    limits: np.ndarray  # (targets, 2), of log(size)
    scores: np.ndarray  # (targets, rows): held-out errors over their sizes, in rising order

    def sizes(self, x: Encoded, predicted: np.ndarray) -> np.ndarray:
        """The expected size of each error, shaped (rows, targets)."""
        inputs = self.slopes.shape[1]
        log_size = np.concatenate(
            [x[rows][:, :inputs] @ self.slopes.T for rows in blocks(*x.shape)]
        )
        for each, column, *curve in zip(
            log_size.T, predicted.T, self.knots, self.heights, strict=True
        ):
            each += np.interp(column, *curve)
        return np.exp(log_size.clip(*self.limits.T))

    def ends(self, coverage: float) -> np.ndarray:
        """The conformal quantiles: an interval's ends, in units of `sizes`. Shaped (targets, 2)."""
        count = self.scores.shape[1]
        if coverage > count / (count + 1):
            advice = ", or hold out more rows" if count < _MOST_SCORES else ": no more are kept"
            raise ValueError(
                f"{count:,} held-out errors cannot vouch for a coverage of {coverage}. "
                f"Ask for at most {count}/{count + 1}{advice}."
            )
        # "weibull" is conformal prediction's finite-sample correction: rank (count + 1) * coverage.
        if count < _FEW_SCORES or coverage > (count - 1) / (count + 1):
            return np.quantile(abs(self.scores), coverage, 1, method="weibull")[:, None] * [-1, 1]
        return np.quantile(
            self.scores, 0.5 + np.array([-0.5, 0.5]) * coverage, 1, method="weibull"
        ).T


def fit_errors(x: Encoded, predicted: np.ndarray, y: np.ndarray, weight: np.ndarray) -> ErrorModel:
    """Fit the errors' sizes and the conformal scores, from out-of-fold predictions."""
    inputs = np.concatenate([x[rows][:, :_MOST_INPUTS] for rows in blocks(*x.shape)])
    weight = weight / weight.mean()
    each = [_fit_one(inputs, *pair, weight) for pair in zip(predicted.T, y.T, strict=True)]
    return ErrorModel(*map(np.array, zip(*each, strict=True)))


def _fit_one(
    inputs: np.ndarray, predicted: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The fields of `ErrorModel` for one target."""
    errors = y - predicted
    typical = max(np.average(abs(errors), weights=weight), 1e-12)
    knots = np.quantile(predicted, np.linspace(0, 1, _KNOTS))
    # The spline's hat functions, times 3 so that the ridge penalty shrinks them less than inputs.
    curve = 3 * np.array([np.interp(predicted, knots, each) for each in np.eye(_KNOTS)], np.float32)
    beta, log_size = _log_linear(np.hstack([curve.T, inputs]), abs(errors) / typical, weight)
    log_size += np.log(typical)
    limits, count = np.quantile(log_size, [0.01, 0.995]), min(len(y), _MOST_SCORES)
    places = (np.arange(count) + 0.5) / count
    # These rows also chose the epochs and the recipes, so allow for optimism, as Akaike's FPE does.
    optimism = np.sqrt(1 + 2 * _CHOICES / max(len(y) - _CHOICES, 1))
    scores = optimism * errors / np.exp(log_size.clip(*limits))
    scores = np.quantile(scores, places, method="inverted_cdf", weights=weight)
    return knots, 3 * beta[:_KNOTS] + np.log(typical), beta[_KNOTS:], limits, scores


def _log_linear(
    features: np.ndarray, sizes: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A gamma GLM with a log link, whose ridge penalty is chosen by approximate leave-one-out.

    It fits `sizes` by exp(features @ beta). Returns beta, and each row's leave-one-out log(size).
    """
    # Fisher scoring for this model has the same matrix at every step and for every penalty.
    weight = weight.astype(np.float32)[:, None]
    variances, axes = np.linalg.eigh((features.T @ (features * weight)).astype(float))
    rotated = features @ axes.astype(np.float32)
    inverse = (1 / (variances.clip(0)[:, None] + _PENALTIES)).astype(np.float32)
    beta = np.zeros_like(inverse)
    for _ in range(12):
        fitted = rotated @ beta
        residual = np.minimum(sizes[:, None] * np.exp(-fitted.clip(-30, 30)), _LARGEST) - 1
        gradient = rotated.T @ (weight * residual).astype(np.float32) - _PENALTIES * beta
        beta += 0.7 * inverse * gradient
    leverage = weight * (rotated**2 @ inverse)
    left_out = (fitted - residual * leverage / (1 - leverage.clip(0, 0.9))).clip(-30, 30)
    best = (weight * (left_out + sizes[:, None] * np.exp(-left_out))).sum(0).argmin()
    return axes @ beta[:, best], left_out[:, best].astype(float)

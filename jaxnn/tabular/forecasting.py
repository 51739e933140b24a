"""Rows that are later than all in training: a damped trend, and intervals from a backtest.

The ordinary members may learn anything from the date itself, which tells them nothing about later
dates. So a second ensemble, the forecaster, sees the date only as a smooth trend beside the
calendar. docs/learn/embeddings.md has the formulas.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.tabular.encoding import Encoded
from jaxnn.tabular.ensemble import Ensemble

# Times here are in spans: the time from the first training date to the last.
WINDOWS = np.array([0, 0.2, 0.5])  # before the last date, to measure the trend's slope over
_SOON = 0.02  # added to every horizon, so that even the nearest forecast has a wider interval
_CAUTION = 1.15  # a safety factor on the widening, since two backtests understate the risk
_LEAST_WIDENING = 0.5  # of the ordinary interval, after one span


class Backtest(NamedTuple):
    """The errors of forecasts within the training dates, divided by `ErrorModel.sizes`."""

    scores: np.ndarray  # (rows, targets)
    horizon: np.ndarray  # (rows,)

    def widened(self, ends: np.ndarray, horizon: np.ndarray, coverage: float) -> np.ndarray:
        """Add to an interval's `ends` the variance of a random walk that covers the backtest."""
        usual = (ends[:, 1] - ends[:, 0]) / 2
        excess = np.maximum(self.scores**2 - usual**2, 0) / (self.horizon[:, None] + _SOON)
        rate = np.maximum(
            _CAUTION**2 * np.quantile(excess, coverage, 0), (_LEAST_WIDENING * usual) ** 2
        )
        extra = np.sqrt(usual**2 + rate * (horizon[:, None] + _SOON)) - usual
        return ends + (extra * (horizon[:, None] > 0))[..., None] * [-1, 1]


class Line(NamedTuple):
    """A linear trend in the dates, which the forecaster's networks leave out."""

    origin: np.ndarray  # (dates,), where the line is 0. A missing date counts as this.
    slopes: np.ndarray  # (dates, targets), for each second

    def at(self, dates: np.ndarray) -> np.ndarray:
        return np.nan_to_num(dates - self.origin) @ self.slopes


class Forecast(NamedTuple):
    """The forecaster: an ensemble for rows after the last training date, and the dates' range."""

    ensemble: Ensemble
    dates: np.ndarray  # which of the matrix's columns are dates
    first: np.ndarray  # of each, in training
    last: np.ndarray
    line: Line | None = None
    backtest: Backtest | None = None

    def rescaled(self, factor: ArrayLike, offset: ArrayLike) -> Self:
        """With every `z` multiplied by `factor`, plus `offset`."""
        line = self.line and self.line._replace(slopes=self.line.slopes * factor)
        return self._replace(ensemble=self.ensemble.rescaled(factor, offset), line=line)

    def horizon(self, x: Encoded) -> np.ndarray:
        """How far each row lies beyond the last training date, in any column. 0 if it does not."""
        spans = (x.matrix[:, self.dates] - self.last) / (self.last - self.first)
        return np.fmax.reduce(spans, 1, initial=0)

    def held(self, x: Encoded, window: float = 0) -> Encoded:
        """Clamp later dates to `window` spans before the last. Their seasonal phases are kept."""
        matrix, dates = x.matrix.copy(), x.matrix[:, self.dates]
        moved = self.last - window * (self.last - self.first)
        matrix[:, self.dates] = np.where(dates > self.last, moved, dates)
        return Encoded(x.encoder, matrix)

    def extrapolate(self, x: Encoded, columns: np.ndarray | None = None) -> np.ndarray:
        """The last `z` for later rows, by a damped trend. With `columns`, its derivatives."""
        held = [self.held(x, window) for window in WINDOWS]
        z = np.array([self.ensemble.mean_z(each) for each in held])
        if self.line:
            z += [self.line.at(each.matrix[:, self.dates].clip(self.first)) for each in held]
        # The minmod limiter: the gentler of the two slopes, and none if they disagree in sign.
        # A step in the level is then not taken for a trend.
        near, far = slopes = (z[0] - z[1:]) / WINDOWS[1:, None, None]
        is_used = (near * far > 0) & np.array([abs(near) <= abs(far), abs(near) > abs(far)])
        damped = -np.expm1(-self.horizon(x))[:, None]  # levels off after one span's worth of trend
        if columns is None:
            return z[0] + damped * (is_used * slopes).sum(0)
        by_z = np.array([self.ensemble.jacobian(each, columns) for each in held])
        slopes = (by_z[0] - by_z[1:]) / WINDOWS[1:, None, None, None]
        return by_z[0] + damped[..., None] * (is_used[..., None] * slopes).sum(0)

"""Training the forecaster, and testing it on the later part of the training dates."""

from collections.abc import Callable

import numpy as np
from sklearn.linear_model import Ridge

from jaxnn.checks.batches import Batch
from jaxnn.tabular.columns import CYCLES, phase_columns
from jaxnn.tabular.encoding import Encoder, take
from jaxnn.tabular.ensemble import Ensemble
from jaxnn.tabular.folds import NEVER_USED
from jaxnn.tabular.forecasting import Backtest, Forecast, Line
from jaxnn.tabular.model import Model, Task

_ORIGINS = 0.8, 0.6  # the shares of the rows, from the earliest, that the backtests train on
_FEWEST_DATES = 5
_LEAST_CYCLES = 1.5  # with fewer, a season cannot be told from a trend
_RECENT = 0.02  # the last share of the dates' span, for the intercept correction
_MOST_SCORES = 1000  # forecast errors that are kept from each backtest
_MOST_LINE_ROWS = 4000
_RIDGE = 0.01  # the line's penalty, or two dates that nearly agree get huge, opposite slopes

Train = Callable[[Task], Ensemble]


def fit_forecast(
    task: Task, model: Model, earlier: Forecast | None, train: Train
) -> Forecast | None:
    """Train the forecaster, and backtest it from rolling origins. `None` without usable dates."""
    matrix, phases = task.rows.x.matrix, phase_columns(model.preprocessor.columns)
    if earlier:
        dates = earlier.dates
    else:
        dates = np.array([j for j in phases if len(_distinct(matrix[:, j])) >= _FEWEST_DATES], int)
    if not len(dates) or (task.is_partial and not earlier):
        return None
    options = task.options._replace(verbose=False)
    if options.solver != "lm":  # the same folds as the model's, whose record of rows it shares
        options = options._replace(members=model.ensemble.size)
    task = task._replace(options=options, validation=None, optimizer=None, most_recipes=2)
    forecast = _forecaster(
        task._replace(start=earlier and earlier.ensemble), dates, phases, earlier, train
    )
    if model.errors is None:
        return forecast
    # A row is as late as its latest date, by rank.
    ranks = [
        np.searchsorted(np.sort(matrix[:, j]), np.nan_to_num(matrix[:, j], nan=-np.inf))
        for j in dates
    ]
    lateness, tests = np.max(ranks, 0), []
    task = task._replace(start=None, unused=np.full_like(task.unused, NEVER_USED), most_recipes=1)
    for share in _ORIGINS:
        is_past = lateness < np.quantile(lateness, share)
        if all(len(_distinct(matrix[is_past, j])) > 1 for j in dates):
            past = _forecaster(task._replace(is_counted=is_past), dates, phases, None, train)
            future = np.flatnonzero(~is_past)
            x, y, _ = take(task.rows, future[:: 1 + len(future) // _MOST_SCORES])
            predicted = model.targets.activate(past.extrapolate(x))
            tests.append(((y - predicted) / model.errors.sizes(x, predicted), past.horizon(x)))
    backtest = Backtest(*map(np.concatenate, zip(*tests, strict=True))) if tests else None
    return forecast._replace(backtest=backtest or (earlier.backtest if earlier else None))


def _forecaster(
    task: Task,
    dates: np.ndarray,
    phases: dict[int, np.ndarray],
    earlier: Forecast | None,
    train: Train,
) -> Forecast:
    """Train on the counted rows, hiding the seasonal cycles that their dates cannot resolve."""
    counted = take(task.rows, task.counted)
    times, hidden = counted.x.matrix[:, dates], []
    first, last = np.fmin.reduce(times), np.fmax.reduce(times)
    is_mse, line = task.targets.loss.name == "mse", earlier.line if earlier else None
    # A later call keeps the line, unless it has a longer history to measure it on.
    is_longer = not earlier or (last - first >= earlier.last - earlier.first).all()
    if earlier:
        first, last = np.fmin(first, earlier.first), np.fmax(last, earlier.last)
    for j, span in zip(dates.tolist(), last - first, strict=True):
        gaps = np.diff(_distinct(counted.x.matrix[:, j]))
        # Aliasing: a cycle needs over two dates a period (Nyquist). Monthly rows show no week.
        is_aliased = 2 * (np.median(gaps) if len(gaps) else 0) >= CYCLES
        hidden += phases[j][is_aliased | (span < _LEAST_CYCLES * CYCLES)].tolist()
    if is_mse and is_longer and not task.is_partial:
        line = _fit_line(counted, dates, hidden)
    if line:  # detrending, or else the networks would draw a part of the trend with the seasons
        detrended = task.rows.y - line.at(task.rows.x.matrix[:, dates].clip(first, last))
        task = task._replace(rows=task.rows._replace(y=detrended))
    ensemble = train(task._replace(is_shown=_shown(counted.x.encoder, dates, hidden)))
    recent = (times >= last - _RECENT * (last - first)).any(1)
    if is_mse and recent.any():
        ensemble = ensemble.rescaled(1, _intercept_correction(task, ensemble, recent))
    return Forecast(ensemble, dates, first, last, line)


def _fit_line(rows: Batch, dates: np.ndarray, hidden: list[int]) -> Line:
    """The dates' part of a ridge regression that allows for the seasons and the other columns."""
    times, encoder = rows.x.matrix[:, dates], rows.x.encoder
    origin, deviation = np.nanmean(times, 0), np.nanstd(times, 0)
    is_plain = encoder.padded(1, encoder.is_cyclic, 1, 1, 0) > 0
    is_other = is_plain & _shown(encoder, dates, [*hidden, *dates])
    some = slice(None, None, 1 + len(times) // _MOST_LINE_ROWS)
    inputs = np.c_[np.nan_to_num(times[some] - origin) / deviation, rows.x[some][:, is_other]]
    weight = rows.weight_or_ones[some]
    ridge = Ridge(_RIDGE * weight.sum()).fit(inputs, rows.y[some], weight)
    return Line(origin, (np.atleast_2d(ridge.coef_)[:, : len(dates)] / deviation).T)


def _intercept_correction(task: Task, ensemble: Ensemble, is_recent: np.ndarray) -> np.ndarray:
    """The last rows' mean residual, shrunk by what chance would explain (James-Stein)."""
    x, y, _ = take(task.rows, task.counted[:: 1 + len(task.counted) // _MOST_SCORES])
    usual = np.var(y - ensemble.mean_z(x), 0)
    x, y, weight = take(task.rows, task.counted[is_recent])
    shift = np.average(y - ensemble.mean_z(x), 0, weight)
    by_chance = usual / len(y) / np.maximum(shift**2, 1e-30)
    return shift * np.maximum(1 - by_chance, 0)


def _shown(encoder: Encoder, dates: np.ndarray, hidden: list[int]) -> np.ndarray:
    """A mask of the inputs, without the `hidden` columns or the dates' periodic embeddings."""
    source = encoder.numeric[encoder.embedded[encoder.cosine_of]]  # of each cosine
    cosines = ~np.isin(source, [*hidden, *dates])
    # A plain phase jumps back at New Year. Fitted to a part of the trend, it would make the
    # forecast jump too, so only its Fourier terms are shown.
    numbers = ~np.isin(encoder.numeric, [*hidden, *source[encoder.is_cyclic]])
    # The principal components mix all the numbers, and so would leak the hidden ones.
    return encoder.padded(numbers, cosines, 1, 1, 0) > 0


def _distinct(dates: np.ndarray) -> np.ndarray:
    return np.unique(dates[~np.isnan(dates)])

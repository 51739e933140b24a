"""Training the forecaster, and testing it on the later part of the training dates."""

from collections.abc import Callable

import numpy as np

from jaxnn.tabular.columns import CYCLES
from jaxnn.tabular.encoding import Encoded, take
from jaxnn.tabular.ensemble import Ensemble
from jaxnn.tabular.folds import NEVER_USED
from jaxnn.tabular.forecasting import Backtest, Forecast
from jaxnn.tabular.model import Model, Task

_ORIGINS = 0.8, 0.6  # the shares of the rows, from the earliest, that the backtests train on
_FEWEST_DATES = 5
_LEAST_CYCLES = 1.5  # with fewer, a season cannot be told from a trend
_RECENT = 0.02  # the last share of the dates' span, for the intercept correction
_MOST_SCORES = 1000  # forecast errors that are kept from each backtest

Train = Callable[[Task], Ensemble]


def fit_forecast(
    task: Task, model: Model, earlier: Forecast | None, train: Train
) -> Forecast | None:
    """Train the forecaster, and backtest it from rolling origins. `None` without usable dates."""
    matrix, kinds = task.rows.x.matrix, model.preprocessor.columns
    every = [j for j, column in enumerate(kinds) if column.kind == "date"]
    # The matrix has each date's phases after the user's columns.
    phases = {j: len(kinds) + len(CYCLES) * i for i, j in enumerate(every)}
    if earlier:
        dates = earlier.dates
    else:
        dates = np.array([j for j in every if len(_distinct(matrix[:, j])) >= _FEWEST_DATES], int)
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
    task: Task, dates: np.ndarray, phases: dict[int, int], earlier: Forecast | None, train: Train
) -> Forecast:
    """Train on the counted rows, hiding the seasonal cycles that their dates cannot resolve."""
    x, y, weight = take(task.rows, task.counted)
    times, hidden = x.matrix[:, dates], []
    first, last = np.fmin.reduce(times), np.fmax.reduce(times)
    if earlier:
        first, last = np.fmin(first, earlier.first), np.fmax(last, earlier.last)
    for j, span in zip(dates.tolist(), last - first, strict=True):
        gaps = np.diff(_distinct(x.matrix[:, j]))
        # Aliasing: a cycle needs over two dates a period (Nyquist). Monthly rows show no week.
        is_aliased = 2 * (np.median(gaps) if len(gaps) else 0) >= CYCLES
        hidden += (
            phases[j] + np.flatnonzero(is_aliased | (span < _LEAST_CYCLES * CYCLES))
        ).tolist()
    ensemble = train(task._replace(is_shown=_shown(x, dates, hidden)))
    recent = (times >= last - _RECENT * (last - first)).any(1)
    if task.targets.loss.name == "mse" and recent.any():
        # An intercept correction: start from the level that the last rows had. Their mean residual
        # is shrunk by what chance would explain (James-Stein).
        rows = slice(None, None, 1 + len(y) // _MOST_SCORES)
        usual = np.var(y[rows] - ensemble.mean_z(Encoded(x.encoder, x.matrix[rows])), 0)
        x, y, weight = take(task.rows, task.counted[recent])
        shift = np.average(y - ensemble.mean_z(x), 0, weight)
        by_chance = usual / len(y) / np.maximum(shift**2, 1e-30)
        ensemble = ensemble.rescaled(1, shift * np.maximum(1 - by_chance, 0))
    return Forecast(ensemble, dates, first, last)


def _shown(x: Encoded, dates: np.ndarray, hidden: list[int]) -> np.ndarray:
    """A mask of the inputs, without the `hidden` columns or the dates' periodic embeddings."""
    encoder = x.encoder
    is_shown = ~np.isin(encoder.numeric, hidden)
    has_cosines = is_shown & ~np.isin(encoder.numeric, dates)
    # The principal components mix all the numbers that vary, and so would leak a hidden one.
    components = not encoder.deviation[: len(is_shown)][~is_shown].any()
    return (
        encoder.padded(is_shown, has_cosines[encoder.embedded[encoder.cosine_of]], 1, 1, components)
        > 0
    )


def _distinct(dates: np.ndarray) -> np.ndarray:
    return np.unique(dates[~np.isnan(dates)])

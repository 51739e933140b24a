"""Measuring the training rows, to make an `Encoder`."""

from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.checks.batches import blocks
from jaxnn.data.statistics import ColumnStatistics, block_statistics, median_and_distance
from jaxnn.tabular.columns import CYCLES, Column, phase_columns
from jaxnn.tabular.encoding import COSINE_SIZE, HUGE, SOFT_LIMIT, Encoder, runs, soft_clip
from jaxnn.tabular.frames import Matrix, dense

COSINES_IN_ALL = 128  # by default at least this many are shared among the numeric columns
MOST_COSINES = 48
ROWS_A_COSINE = 16  # rows needed for each frequency; a higher one could only fit noise
MOST_COMPONENTS = 24
MARGIN = 0.25  # numbers are clipped at this share of their training range beyond either end
_STEP = 128  # between the widths that inputs are padded to
_KNOTS = 32  # at most this many values of a column have their rank stored
_ROWS_A_KNOT = 40
_MANY_ROWS, _TAILS_SHARE = 10_000, 0.3
_SAMPLE_NUMBERS = 2**23  # medians and ranks come from a sample of about this size
_FARTHEST = 6.0  # no training row's input lies farther from zero, however rare its value
_MOST_WHITENED = 512  # columns
_FAINTEST = 1e-3  # components of a smaller deviation are damped, as they hold float32's rounding


def measure(
    matrix: Matrix, columns: list[Column], cosines: int | None, more_to_come: bool
) -> Encoder:
    """Fit an `Encoder` to the rows. With `more_to_come`, a constant column may yet vary."""
    rows, width = matrix.shape
    coded = np.array([j for j, column in enumerate(columns) if column.one_hot], int)
    unscaled = [j for j, column in enumerate(columns) if column.kind not in ("number", "date")]
    numeric = np.setdiff1d(np.arange(width), unscaled)
    sample = _sample(matrix, width).T[numeric].astype(float)
    low, high, has_gaps = (each[numeric] for each in _ranges(matrix))
    in_order = np.sort(sample, 1)  # NaN goes last
    # Robust scaling. For a smooth column, the spread is the interquartile range.
    median, distance = median_and_distance(in_order.T, 0.5)
    median = np.where(np.isnan(median), low, median)
    otherwise = np.where(high > low, high - low, np.maximum(abs(median), 1))
    spread = np.where(np.isnan(distance), otherwise, 2 * distance)
    sample, in_order, ends = (
        _scaled(values.T, median, spread) for values in (sample, in_order, np.c_[low, high])
    )

    one_hot_of, level = runs(np.array([columns[j].one_hot for j in coded], int))
    # A first batch cannot show which columns will always move together.
    centre, whitening = _whitening(sample, 0 if more_to_come else min(MOST_COMPONENTS, rows // 6))
    others = int(has_gaps.sum()) + len(level) + whitening.shape[1]

    # Two values need no embedding: a straight line already fits any function of them.
    distinct = 1 + (np.diff(in_order, axis=0) > 0).sum(0)
    if cosines is None:
        most = MOST_COSINES if more_to_come else min(MOST_COSINES, rows // ROWS_A_COSINE)
        cosines = _cosines_that_fit(distinct[distinct > 2], most, len(numeric) + others)
    embedded = np.flatnonzero((distinct > 2) & (cosines > 0))
    # A date's phase gets Fourier terms, sines and cosines of whole turns, so its two ends meet.
    period = np.zeros(width)
    for places in phase_columns(columns).values():
        period[places] = CYCLES
    is_phase = period[numeric[embedded]] > 0
    cosine_of, order = runs(np.minimum(np.maximum(cosines, 2 * is_phase), distinct[embedded] - 1))
    is_sine = (is_phase[cosine_of] & (order % 2 == 0)).astype(np.float32)
    frequency = 1 + order.astype(np.float32) + is_sine
    turns = _scaled(np.outer([0, 1], period[numeric]), median, spread)
    tables = [
        _knots(turns[:, j], [0, 1]) if is_turn else _rank(in_order[:, j], cosines)
        for j, is_turn in zip(embedded, is_phase, strict=True)
    ]
    knots, ranks = np.reshape(tables, (-1, 2, _KNOTS)).astype(np.float32).transpose(1, 2, 0).copy()

    # High frequencies start with small amplitudes, and so are learnt last.
    factor = np.concatenate(
        [np.ones(len(numeric)), COSINE_SIZE / np.sqrt(frequency, dtype=float), np.ones(others)]
    )
    factor = np.pad(factor, (0, _room(len(factor)) - len(factor)))
    encoder = Encoder(
        *(numeric, coded, median, spread, *_with_margins(ends)),
        *(embedded, knots, ranks, cosine_of, frequency, is_sine),
        *(np.flatnonzero(has_gaps), one_hot_of, level.astype(np.float32), centre, whitening),
        mean=np.zeros(len(factor), np.float32),
        factor=np.ones(len(factor), np.float32),
        deviation=np.ones(len(factor), np.float32),
    )
    return _centred(encoder, matrix, factor, ends, more_to_come)


def widened(encoder: Encoder, matrix: Matrix) -> Encoder:
    """Widen the encoder's clipping limits to cover more training rows."""
    ends = np.array(_ranges(matrix)[:2])[:, encoder.numeric]
    ends = _scaled(ends, encoder.median, encoder.spread)
    inset = (encoder.high - encoder.low) * MARGIN / (1 + 2 * MARGIN)
    low, high = _with_margins(np.vstack([ends, encoder.low + inset, encoder.high - inset]))
    return encoder._replace(low=np.minimum(low, encoder.low), high=np.maximum(high, encoder.high))


def _scaled(values: np.ndarray, median: np.ndarray, spread: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return ((values - median) / spread).clip(-HUGE, HUGE).astype(np.float32)


def _with_margins(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = values.min(0), values.max(0)
    return low - MARGIN * (high - low), high + MARGIN * (high - low)


def _whitening(scaled: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """PCA whitening: the clipped numbers' mean, and the projection on to `most` components."""
    clipped = soft_clip(np.nan_to_num(scaled), SOFT_LIMIT)
    centre, deviation = clipped.mean(0), clipped.std(0)
    if not (most and 1 < (deviation > 0).sum() <= len(deviation) <= _MOST_WHITENED):
        return centre, np.zeros((len(centre), 0), np.float32)
    factor = np.divide(1, np.maximum(deviation, 0.1), dtype=float) * (deviation > 0)
    standard = (clipped - centre) * factor
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    kept = np.flatnonzero(variances > (_FAINTEST / 10) ** 2)[::-1][:most]
    whitening = factor[:, None] * axes[:, kept] / np.sqrt(variances[kept] + _FAINTEST**2)
    return centre, whitening.astype(np.float32)


def _centred(
    encoder: Encoder, matrix: Matrix, factor: np.ndarray, ends: np.ndarray, more_to_come: bool
) -> Encoder:
    """Centre every input, standardise the numbers, and multiply the other inputs by `factor`."""
    inputs = encoder.encode(_sample(matrix, max(matrix.shape[1], len(factor))))
    mean, deviation = inputs.mean(0, dtype=float), inputs.std(0, dtype=float)
    numbers = slice(len(encoder.numeric))
    reach = abs(soft_clip(ends, SOFT_LIMIT) - mean[numbers]).max(0)
    scale = np.maximum(deviation[numbers], reach / _FARTHEST)
    if_constant = np.full(len(scale), float(more_to_come))
    factor[numbers] = np.divide(1, scale, if_constant, where=(ends[1] > ends[0]) & (scale > 0))
    mean, factor, deviation = np.array([mean, factor, deviation * factor], np.float32)
    return encoder._replace(mean=mean, factor=factor, deviation=deviation)


def _sample(matrix: Matrix, width: int) -> np.ndarray:
    rows, most = matrix.shape[0], max(200, min(2**16, _SAMPLE_NUMBERS // width))
    if rows > most:
        matrix = matrix[np.sort(np.random.default_rng(0).choice(rows, most, replace=False))]
    return dense(matrix)


def _ranges(matrix: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's least and greatest value, and whether it has missing ones."""
    with np.errstate(over="ignore", invalid="ignore"):  # in the variance, which is not used
        each = (block_statistics(dense(matrix[block])) for block in blocks(*matrix.shape))
        found = reduce(ColumnStatistics.merged, each)
    return np.nan_to_num(found.low), np.nan_to_num(found.high), np.isnan(found.mean)


def _rank(in_order: np.ndarray, cosines: int) -> np.ndarray:
    """The knots of a column's quantile transform: some values, and their ranks from 0 to 1."""
    values, counts = np.unique(in_order[~np.isnan(in_order)], return_counts=True)
    room = np.minimum(counts, counts.sum() / cosines)  # a common value must not crowd out the rest
    ranks = (np.cumsum(room) - room / 2) / room.sum()
    if len(in_order) >= _MANY_ROWS:  # enough to learn a long tail, which ranks would crowd together
        distance = (values - values[0]) / (values[-1] - values[0])
        ranks += _TAILS_SHARE * (distance - ranks)
    if len(values) > _KNOTS:  # between knots that are few rows apart, the slope would be noise
        count = np.clip(counts.sum() // _ROWS_A_KNOT, 6, _KNOTS)
        chosen = np.unique(np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], count)))
        values, ranks = values[chosen], ranks[chosen]
    return _knots(values, ranks)


def _knots(values: np.ndarray, ranks: ArrayLike) -> np.ndarray:
    return np.pad([values, ranks], ((0, 0), (0, _KNOTS - len(values))), "edge")


def _cosines_that_fit(distinct: np.ndarray, most: int, others: int) -> int:
    """The most cosines for each column that fit into the inputs' padded width."""
    room = min(_room(others + COSINES_IN_ALL) - others, COSINES_IN_ALL + _STEP)
    fitting = (k for k in range(most, 1, -1) if np.minimum(k, distinct - 1).sum() <= room)
    return next(fitting, 0)


def _room(inputs: int) -> int:
    """Round up to one of a few widths, so that many tables share their compiled code."""
    step = 32 if inputs <= 32 else max(_STEP, 2 ** (inputs.bit_length() - 5))
    return max(1, -(-inputs // step)) * step

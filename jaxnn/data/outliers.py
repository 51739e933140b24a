"""Wild cells, such as typing slips and -999 for "missing", as distinct from a long tail."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.checks.batches import Batch
from jaxnn.data.statistics import ColumnStatistics
from jaxnn.network import MLP

_GAP = 10.0  # halving a tail multiplies its distance by 2 at most, even if it is Cauchy's
_MARGIN = 4.0  # the ordinary cells end within this many times the last distance before a gap
_FEW, _BEYOND_DOUBT = 0.02, 300.0
_HOPELESS = 3000.0  # no float32 weights could suit both the ordinary cells and one this far out


class Extent(NamedTuple):
    """Where each column lies."""

    centre: np.ndarray
    spread: np.ndarray  # the root mean square distance from the centre
    reach: np.ndarray  # the greatest distance
    wild: np.ndarray  # whether the column has wild cells, which the other three leave out


def extent(columns: ColumnStatistics, *, centred: bool, robust: bool = True) -> Extent:
    """Measure around the mean if `centred`, and otherwise around zero."""
    mean, variance, low, high = map(
        np.array, (columns.mean, columns.variance, columns.low, columns.high)
    )
    wild = np.zeros(len(mean), bool)
    if robust:
        sample = np.sort(columns.sample.T.astype(np.float64), 1)
        median = sample[:, sample.shape[1] // 2]
        distances = abs(sample - median[:, None])
        fence = _fence(np.sort(distances, 1), np.maximum(high - median, median - low))
        wild = np.isfinite(fence)
        tame = np.where(distances[wild] <= fence[wild, None], sample[wild], np.nan)
        mean[wild], variance[wild] = np.nanmean(tame, 1), np.nanvar(tame, 1)
        low[wild], high[wild] = np.nanmin(tame, 1), np.nanmax(tame, 1)
    centre = mean if centred else np.zeros_like(mean)
    spread = np.sqrt(variance + (mean - centre) ** 2)
    return Extent(centre, spread, np.maximum(high - centre, centre - low), wild)


def _fence(distances: np.ndarray, farthest: np.ndarray) -> np.ndarray:
    """For each column (a row here), how far from the median an ordinary cell lies at most.

    The distances are in rising order. Go out through the farthest half of the cells, the farthest
    quarter and so on, until the distance leaps. Cells at the median do not count, or every 1 among
    0s would be wild.
    """
    rows, moved = distances.shape[1], (distances > 0).sum(1)
    ranks = moved[:, None] >> np.arange(1, rows.bit_length() + 1)
    rungs = np.take_along_axis(distances, rows - 1 - ranks, 1)
    leaps = np.column_stack([rungs[:, 1:], farthest]) > _GAP * rungs
    leaps &= (moved >= 8)[:, None]  # too few cells show nothing about the rest
    edge = np.where(leaps, rungs, np.inf).min(1)
    outside = distances > _MARGIN * edge[:, None]
    count, values = outside.sum(1), (outside[:, 1:] & (np.diff(distances) > 0)).sum(1)
    has_leap = np.isfinite(edge) & (moved >= rows / 8)
    is_sentinel = has_leap & (count >= 3) & (3 * values <= count)
    # Ink beside faint specks leaps too. So other values must be few or stand apart, and must not
    # be what the rows are like as a rule.
    nearest = distances.min(1, where=outside, initial=np.inf)
    is_slip = has_leap & ~is_sentinel & ((count <= _FEW * rows) | (nearest > 3 * _GAP * edge))
    is_slip &= np.maximum(count, 1)[is_slip].sum() <= rows / 4
    is_wild = is_sentinel | is_slip | (farthest > _BEYOND_DOUBT * edge)
    return np.where(is_wild, _MARGIN * edge, np.inf)


def tamed(net: MLP, batch: Batch, limit: Array) -> Batch:
    """Weigh down each row with an input beyond `limit`, the more the farther beyond.

    It then cannot swamp a step, and the network still learns what a sentinel stands for.
    """
    excess = jnp.maximum(abs(batch.x).max(1) / limit, 1)
    kept = excess < _HOPELESS
    # A row's pull grows as the square. Only a network that can bend far out can bear some of it.
    can_bend = len(net.plan) > 1 and net.plan[0].bias
    weight = jnp.where(kept, batch.weight / excess ** (1.5 if can_bend else 3), 0)
    return Batch(jnp.where(kept[:, None], batch.x, 0), batch.y, weight)

"""A warning of outliers that set a column's scale. Only the user knows whether they are errors."""

import warnings

import numpy as np

from jaxnn.checks.arrays import place
from jaxnn.data.dataset import Dataset
from jaxnn.data.scaling import Scaling
from jaxnn.data.sources import Loader
from jaxnn.data.statistics import median_and_distance

_BULK = 0.95  # the share of a column's cells that are not "a few"
_FAR = 300  # times the bulk's distance from the median; more than 8-bit pixels can span
_LEAST_VARYING = 0.1  # a column with fewer cells off its median is sparse


def warn_of_outlier(data: Dataset, scaling: Scaling | None) -> None:
    """Name the cell beside which the rest of its column is the most squeezed, if any is."""
    if scaling is None:  # the network reads the data as it is
        return
    x, sample = data.statistics.x, data.statistics.sample
    median, bulk = median_and_distance(sample.x, _BULK)
    farthest = np.where(x.high - median > median - x.low, x.high, x.low)
    is_dense = scaling.informative & ((sample.x != median).mean(0) >= _LEAST_VARYING)
    ratios = np.where(is_dense, abs(farthest - median) / bulk, 0)
    if ratios[column := int(ratios.argmax())] < _FAR:
        return
    # A loader may give other values at each pass, and the cell may be another process's.
    if found := _find(data, column, median[column], _FAR * bulk[column]):
        others = np.count_nonzero(ratios >= _FAR) - 1
        warnings.warn(
            f"x has {found}, while most of that column lies within {bulk[column]:.3g} of "
            f"{median[column]:.7g}. Scaled to suit such a value, the rest all but vanish. "
            + f"So it is in {others:,} more of the columns. "
            * bool(others)
            + "Training goes on with the data as given. Correct the cell if it is an error, "
            "transform the column (with np.arcsinh, say) if it is not, or use the estimators in "
            "jaxnn.sklearn, which handle both cases.",
            stacklevel=3,
        )


def _find(data: Dataset, column: int, centre: float, beyond: float) -> str | None:
    """The value and the place of the cell farthest from `centre`, if it lies `beyond` that far."""
    source, start, found = data.source, 0, None
    is_loader = isinstance(source, Loader)
    for number, (x, _, weight) in enumerate(source.checked_batches()):
        distances = abs(x[:, column] - centre) * (1 if weight is None else weight > 0)
        if distances[row := distances.argmax()] > beyond:
            beyond, where = distances[row], place((row, column), source.names.x, start)
            found = f"{x[row, column]:.7g} in {where}" + f" of batch {number}" * is_loader
        start += 0 if is_loader else len(x)
    return found

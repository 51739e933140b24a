"""Training on raw data: scale the columns inside, and fold the scaling into the weights.

Inputs are scaled as each batch is read. Targets never are, since that would change the loss.
Instead the last layer starts at their mean and takes steps in proportion to their spread.
"""

import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn import activations
from jaxnn.checks.arrays import Names, NumArray, column_label, place
from jaxnn.data.dataset import Dataset
from jaxnn.data.sources import Loader
from jaxnn.data.statistics import ColumnStatistics, block_statistics, median_and_distance
from jaxnn.layers import Layer
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime.devices import local

_FARTHEST = 10.0  # no scaled input lies farther from zero, however rare its value
_ROUNDINGS = 16  # a column must vary by this many rounding steps to count as varying
_BULK = 0.95  # the central share of a column's cells, which outliers are measured against
_OUTLYING = 300  # times the bulk's distance from the median; more than 8-bit pixels can span
_LEAST_VARYING = 0.1  # a column with fewer cells off its median is sparse


class InputScaling(NamedTuple):
    """The network in training reads `(x - shift) * factor`."""

    shift: np.ndarray
    factor: np.ndarray

    def apply(self, x: NumArray) -> NumArray:
        return (x - self.shift[None]) * self.factor[None]

    def fold(self, params: Params) -> Params:
        """Turn parameters that read scaled inputs into ones that read raw inputs."""
        first, *rest = jax.tree.map(local, params).layers
        w = first.w * self.factor[:, None]
        return Params((_moved(first, w, -self._dot_shift(w)), *rest))

    def unfold(self, params: Params) -> Params:
        """The inverse of `fold`: parameters for raw inputs, turned into ones for scaled inputs."""
        first, *rest = jax.tree.map(local, params).layers
        moved = _moved(first, first.w / self.factor[:, None], self._dot_shift(first.w))
        return Params((moved, *rest))

    def _dot_shift(self, w: NumArray) -> NumArray:
        # Not `@`, which a GPU would round, and whose BLAS threads would take cores from training.
        return (w * self.shift[:, None]).sum(0)


class Scaling(NamedTuple):
    """All that the default recipe takes from the data's columns."""

    inputs: InputScaling
    informative: np.ndarray  # for each input, whether there is anything to learn from it
    output_shift: np.ndarray
    output_scale: np.ndarray | None  # None if the targets do not line up with the outputs
    step_sizes: Params | None = None  # for given parameters: a factor on each array's steps

    def start(self, params: Params) -> Params:
        """Data-dependent initialisation: adapt freshly drawn parameters to the columns' scales."""
        layers = list(jax.tree.map(local, params).layers)
        # A constant column gets no gradient, so a random weight on it would stay for ever.
        layers[0] = layers[0]._replace(w=layers[0].w * self.informative[:, None])
        if len(layers) > 1 and layers[0].b is not None and len(w := layers[0].w) == 1:
            # With one input, zero biases would make every unit bend at the same point.
            bends = np.linspace(-1.5, 1.5, w.size + 2, dtype=w.dtype)[1:-1]
            layers[0] = layers[0]._replace(b=-bends * w[0])
        if self.output_scale is None:
            return Params(tuple(layers))
        last = layers[-1]
        bias = None if last.b is None else self.output_shift
        layers[-1] = last._replace(w=last.w * self.output_scale[None], b=bias)
        return Params(tuple(layers))


def measure_scaling(net: MLP, data: Dataset) -> Scaling:
    """Standardise the inputs, and find the outputs' starting shift and scale."""
    x, sample, dtype = data.statistics.x, data.statistics.sample, data.source.dtype
    # Only a bias, or batch normalisation's mean, can absorb a shift.
    shift, spread, reach = _extent(x, centred=net.bias or net.plan[0].norm == "batch")
    varies = _varies("x", shift, reach, sample.x.dtype, dtype, data.source.names.x)
    scale = np.where(varies, np.maximum(spread, reach / _FARTHEST), np.maximum(abs(shift), 1))
    inputs = InputScaling(shift.astype(dtype), (1 / scale).astype(dtype))
    if net.objective.takes_any_shape and not data.has_a_target_an_output:
        return Scaling(inputs, varies, np.zeros(net.sizes[-1], dtype), None)
    return Scaling(inputs, varies, *np.array(_output_scaling(net, data), dtype))


def _extent(columns: ColumnStatistics, centred: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's centre (its mean, or zero), and its RMS and greatest distance from that."""
    centre = columns.mean if centred else np.zeros_like(columns.mean)
    spread = np.sqrt(columns.variance + (columns.mean - centre) ** 2)
    return centre, spread, np.maximum(columns.high - centre, centre - columns.low)


def _output_scaling(net: MLP, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Where the last layer's `z` should start, and how far it will have to move."""
    output, objective = net.plan[-1].activation, net.objective
    zero, one = np.zeros(net.sizes[-1]), np.ones(net.sizes[-1])
    bounded = output in (activations.sigmoid, activations.tanh, activations.softmax)
    known_units = objective.targets == "counts" or (
        objective.targets == "values" and not objective.from_logits
    )
    if bounded or not known_units or output not in activations.OUTPUT.values():
        return zero, one
    y, sample, dtype = data.statistics.y, data.statistics.sample, data.source.dtype
    if objective.is_robust:  # winsorise, unless the sample missed the only targets that differ
        clipped = _winsorised(sample.y)
        y = ColumnStatistics(y.weight, *np.where(clipped.variance > 0, clipped[1:], y[1:]))
    shift, spread, reach = _extent(y, centred=net.bias or output is activations.exp)
    if output is activations.exp:
        return np.log(np.where(shift > 0, shift, 1)), one
    varies = _varies("y", shift, reach, sample.y.dtype, dtype, None)
    _check_scale(spread[varies], dtype, squared=not objective.is_robust)
    if output is activations.linear:
        return shift, np.where(varies, spread, np.where(abs(shift) < 1e-12, 1, abs(shift)) * 1e-3)
    # The rest are close to linear right of zero, and bend within about 1 of it.
    return np.maximum(shift, 0), np.maximum(spread, 1)


def _winsorised(sample: np.ndarray) -> ColumnStatistics:
    """The statistics after clipping the sample, so that outliers cannot inflate them."""
    median, distance = median_and_distance(sample, 0.68)  # for normal data, one deviation
    limit = 3 * np.nan_to_num(distance)
    return block_statistics(sample.clip(median - limit, median + limit))


def _check_scale(spreads: np.ndarray, dtype: np.dtype, squared: bool) -> None:
    """The loss, summed over many rows, and its reciprocal must both fit into `dtype`."""
    most = (float(np.finfo(dtype).max) / 1e6) ** (0.5 if squared else 1)
    if len(beyond := spreads[(spreads > most) | (spreads < 1 / most)]):
        raise ValueError(
            f"y varies by about {beyond[0]:.3g}, and {dtype} cannot hold the loss at that scale. "
            "Give y in other units, or use MLPRegressor, which scales it for you."
        )


def _varies(
    name: str,
    shift: np.ndarray,
    reach: np.ndarray,
    given: np.dtype,
    dtype: np.dtype,
    names: Names,
) -> np.ndarray:
    """Whether each column strays from its centre by more than rounding."""

    def varies_in(precision: np.dtype) -> np.ndarray:
        info = np.finfo(precision)
        return reach > np.maximum(_ROUNDINGS * float(info.eps) * abs(shift), float(info.tiny))

    varies = varies_in(dtype)
    given = given if given == np.float32 else np.dtype(np.float64)
    if (lost := varies_in(given) & ~varies & (abs(shift) > 0)).any():
        column = int(lost.argmax())
        raise ValueError(
            f"In {name}, {column_label(column, names)} varies by only {reach[column]:.3g} around "
            f"{shift[column]:.10g}, and {dtype} would round that away. Subtract the offset from "
            "it, or drop it."
        )
    return varies


def _moved(layer: Layer, w: Any, offset: NumArray) -> Layer:
    """The layer with new weights, and `offset` added to its `z`."""
    if layer.b is not None:
        return layer._replace(w=w, b=layer.b + offset)
    if layer.norm and (running := layer.norm.running):
        running = running._replace(mean=running.mean - offset)
        return layer._replace(w=w, norm=layer.norm._replace(running=running))
    return layer._replace(w=w)


def warn_of_outlier(data: Dataset, scaling: Scaling | None) -> None:
    """Warn of the worst outlier, if scaling for it squeezes the rest of its column to nothing.

    Only the user knows whether it is an error, so nothing is changed.
    """
    if scaling is None:  # the network reads the data as it is
        return
    x, sample = data.statistics.x, data.statistics.sample
    median, bulk = median_and_distance(sample.x, _BULK)
    farthest = np.where(x.high - median > median - x.low, x.high, x.low)
    is_dense = scaling.informative & ((sample.x != median).mean(0) >= _LEAST_VARYING)
    ratios = np.where(is_dense, abs(farthest - median) / bulk, 0)
    if ratios[column := int(ratios.argmax())] < _OUTLYING:
        return
    # A loader may give other values at each pass, and the cell may be another process's.
    if found := _find_cell(data, column, median[column], _OUTLYING * bulk[column]):
        others = np.count_nonzero(ratios >= _OUTLYING) - 1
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


def _find_cell(data: Dataset, column: int, centre: float, beyond: float) -> str | None:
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

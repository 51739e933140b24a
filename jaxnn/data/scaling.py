"""Training on raw data: scale the columns inside, and fold the scaling into the weights.

Inputs are scaled as each batch is read. Targets never are, since that would change the loss.
Instead the last layer starts at their mean and takes steps in proportion to their spread.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn import activations
from jaxnn.checks.arrays import column_label
from jaxnn.checks.batches import Batch
from jaxnn.data.dataset import Dataset
from jaxnn.data.outliers import Extent, extent, tamed
from jaxnn.data.statistics import ColumnStatistics
from jaxnn.layers import Layer
from jaxnn.network import MLP
from jaxnn.parameters import Params, dtype_of
from jaxnn.runtime.devices import local

_FARTHEST = 3.0  # no scaled input lies farther from zero, however rare or wild its value
_NARROW = 3.0
_ROUNDINGS = 16  # a column must vary by this many rounding steps to count as varying


class InputScaling(NamedTuple):
    """The network in training reads `(x - shift) * factor`."""

    shift: Any
    factor: Any
    limit: Any = None  # if some rows are wild, how far from zero the others lie once scaled

    def apply(self, net: MLP, batch: Batch) -> Batch:
        batch = batch._replace(x=(batch.x - self.shift[None]) * self.factor[None])
        return batch if self.limit is None else tamed(net, batch, self.limit)

    def fold(self, params: Params) -> Params:
        """Turn parameters that read scaled inputs into ones that read raw inputs."""
        first, *rest = jax.tree.map(local, params).layers
        w = first.w * self.factor[:, None]
        return Params((_moved(first, w, -self._dot_shift(w)), *rest))

    def unfold(self, params: Params) -> Params:
        first, *rest = jax.tree.map(local, params).layers
        moved = _moved(first, first.w / self.factor[:, None], self._dot_shift(first.w))
        return Params((moved, *rest))

    def _dot_shift(self, w: Any) -> Any:
        # Not `@`, which a GPU would round, and whose BLAS threads would take cores from training.
        return (w * self.shift[:, None]).sum(0)


class Scaling(NamedTuple):
    """All that the default recipe takes from the data's columns."""

    inputs: InputScaling
    informative: np.ndarray  # for each input, whether there is anything to learn from it
    output_shift: np.ndarray
    output_scale: Any  # None if the targets do not line up with the outputs

    def ordinariness(self, x: Any) -> Any:
        """For each raw row 1, or less if it lies over ten times as far out as training's rows."""
        scaled = (x - self.inputs.shift[None]) * self.inputs.factor[None]
        distance = abs(scaled).max(1, where=self.informative[None], initial=0)
        return (distance / (10 * _FARTHEST)).clip(1) ** -4

    def start(self, params: Params) -> Params:
        """Adapt freshly drawn parameters to the data."""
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


def measure_scaling(net: MLP, data: Dataset, start: Params | None) -> tuple[Scaling, bool]:
    """Return the scaling, and whether the data is a narrow slice of what `start` has learnt."""
    x, y, dtype, names = (
        data.statistics.x,
        data.statistics.y,
        data.source.dtype,
        data.source.names.x,
    )
    # Only a bias, or batch normalisation's mean, can absorb a shift.
    found = extent(x, centred=net.bias or net.plan[0].norm == "batch")
    shift, varies = found.centre, _varies("x", found, x.dtype, dtype, names)
    scale = np.maximum(found.spread, found.reach / _FARTHEST)
    scale = np.where(varies, scale, np.maximum(abs(shift), 1))
    stretch = np.ones(len(scale)) if start is None else _stretch(start, scale, varies)
    limit = dtype.type(_FARTHEST) if found.wild.any() else None
    inputs = InputScaling(shift.astype(dtype), (1 / (scale * stretch)).astype(dtype), limit)
    if net.objective.takes_any_shape and not data.has_a_target_an_output:
        scaling = Scaling(inputs, varies, np.zeros(net.sizes[-1], dtype), None)
    else:
        scaling = Scaling(inputs, varies, *np.array(_output_scaling(net, y, dtype), dtype))
    return scaling, bool((stretch > 1).any())


def _output_scaling(
    net: MLP, y: ColumnStatistics, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Where the last layer's `z` should start, and how far it will have to move."""
    output, objective = net.plan[-1].activation, net.objective
    zero, one = np.zeros(net.sizes[-1]), np.ones(net.sizes[-1])
    bounded = output in (activations.sigmoid, activations.tanh, activations.softmax)
    known_units = objective.targets == "counts" or (
        objective.targets == "values" and not objective.from_logits
    )
    if bounded or not known_units or output not in activations.OUTPUT.values():
        return zero, one
    # A squared error has to reach wild targets. The other losses are chosen to pass them by.
    robust = objective.name not in ("mse", "half_sse", "poisson")
    found = extent(y, centred=net.bias or output is activations.exp, robust=robust)
    shift, spread = found.centre, found.spread
    if output is activations.exp:
        return np.log(np.where(shift > 0, shift, 1)), one
    varies = _varies("y", found, y.dtype, dtype, None)
    _check_scale(spread[varies], dtype, squared=not robust)
    if output is activations.linear:
        return shift, np.where(varies, spread, np.where(abs(shift) < 1e-12, 1, abs(shift)) * 1e-3)
    # The rest are close to linear right of zero, and bend within about 1 of it.
    return np.maximum(shift, 0), np.maximum(spread, 1)


def _check_scale(spreads: np.ndarray, dtype: np.dtype, squared: bool) -> None:
    """The loss, summed over many rows, and its reciprocal must both fit into `dtype`."""
    most = (float(np.finfo(dtype).max) / 1e6) ** (0.5 if squared else 1)
    if len(beyond := spreads[(spreads > most) | (spreads < 1 / most)]):
        raise ValueError(
            f"y varies by about {beyond[0]:.3g}, and {dtype} cannot hold the loss at that scale. "
            "Give y in other units, or use MLPRegressor, which scales it for you."
        )


def _varies(
    name: str, found: Extent, given: np.dtype, dtype: np.dtype, names: list[Any] | None
) -> np.ndarray:
    """Whether each column strays from its centre by more than rounding."""
    shift, reach = found.centre, found.reach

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


def _moved(layer: Layer, w: Any, offset: np.ndarray) -> Layer:
    """The layer with new weights, and `offset` added to its `z`."""
    if layer.b is not None:
        return layer._replace(w=w, b=layer.b + offset)
    if layer.norm and (running := layer.norm.running):
        running = running._replace(mean=running.mean - offset)
        return layer._replace(w=w, norm=layer.norm._replace(running=running))
    return layer._replace(w=w)


def _stretch(start: Params, scale: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """For each column, a factor on its scale that keeps a warm start's weights from being wrecked.

    Trained weights are about 1 / sqrt(inputs) once scaled. Much smaller ones were learnt on a
    wider range than this data has, and steps sized for the narrow range would swamp them.
    """
    if _is_untrained(start):
        return np.ones(len(scale))
    w = local(start.layers[0].w) * scale.astype(dtype_of(start))[:, None]
    size = np.sqrt(len(w) * np.asarray((w * w).mean(1), np.float64))
    narrowness = np.divide(1, size, np.ones(len(size)), where=size > 0)
    narrowness[~varies & (size > 0)] = 2 * _NARROW  # constant now, but it was not always
    # A very narrow slice says next to nothing about its column, so those weights all but rest.
    return np.where(narrowness > _NARROW, narrowness * np.clip(narrowness / 20, 1, 30), 1)


def _is_untrained(params: Params) -> bool:
    """Whether the last bias is zero or, without one, each input's weights are as `init` draws."""
    if (b := params.layers[-1].b) is not None:
        return not np.any(b)
    w = local(params.layers[0].w)
    largest = np.asarray(abs(w).max(1)) / np.sqrt(6 / len(w))
    return bool(((largest > 0.02) & (largest <= 1)).all())

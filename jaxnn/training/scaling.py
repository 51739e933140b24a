"""Training on raw data: scale the columns inside, and fold the scaling into the weights.

Inputs are scaled as each batch is read. Targets never are, since that would change the loss.
Instead the last layer starts at their mean and takes steps in proportion to their spread.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn import activations
from jaxnn.arrays import column_label
from jaxnn.network import MLP
from jaxnn.parameters import Layer, Params
from jaxnn.training.survey import Columns

_FARTHEST = 3.0  # no scaled input lies farther from zero, however rare or wild its value
_ROUNDINGS = 16  # a column must vary by this many rounding steps to count as varying


class InputScaling(NamedTuple):
    """The network in training reads `(x - shift) * factor`."""

    shift: Any
    factor: Any

    def fold(self, params: Params) -> Params:
        """Turn parameters that read scaled inputs into ones that read raw inputs."""
        first = _in_float64(params.layers[0])
        w = (first.w * self.factor[:, None]).astype(self.factor.dtype)
        return _with_first(params, _moved(first, w, -self._dot_shift(w)))

    def unfold(self, params: Params) -> Params:
        first = _in_float64(params.layers[0])
        moved = _moved(first, first.w / self.factor[:, None], self._dot_shift(first.w))
        return _with_first(params, moved)

    def _dot_shift(self, w: Any) -> np.ndarray:
        # Not `@`: waking NumPy's BLAS threads would take cores from training.
        return np.einsum("i,ij->j", self.shift, w, dtype=np.float64)


class Scaling(NamedTuple):
    """All that the default recipe takes from the data's columns."""

    inputs: InputScaling
    informative: np.ndarray  # for each input, whether there is anything to learn from it
    output_shift: np.ndarray
    output_scale: np.ndarray

    def start(self, params: Params) -> Params:
        """Adapt freshly drawn parameters to the data."""
        layers = list(jax.device_get(params).layers)
        # A constant column gets no gradient, so a random weight on it would stay for ever.
        layers[0] = layers[0]._replace(w=layers[0].w * self.informative[:, None])
        if len(layers) > 1 and layers[0].b is not None and len(w := layers[0].w) == 1:
            # With one input, zero biases would make every unit bend at the same point.
            bends = np.linspace(-1.5, 1.5, w.size + 2, dtype=w.dtype)[1:-1]
            layers[0] = layers[0]._replace(b=-bends * w[0])
        last = layers[-1]
        bias = None if last.b is None else self.output_shift
        layers[-1] = last._replace(w=last.w * self.output_scale, b=bias)
        return jax.device_put(Params(tuple(layers)))


def measure_scaling(
    net: MLP, x: Columns, y: Columns, dtype: np.dtype, names: list[Any] | None
) -> Scaling:
    # Only a bias, or batch normalisation's mean, can absorb a shift.
    shift = x.mean if net.bias or net.plan[0].norm == "batch" else np.zeros_like(x.mean)
    varies = _varies("x", x, shift, dtype, names)
    scale = np.maximum(x.spread(shift), x.reach(shift) / _FARTHEST)
    scale = np.where(varies, scale, np.maximum(abs(shift), 1))
    inputs = InputScaling(shift.astype(dtype), (1 / scale).astype(dtype))
    output_shift, output_scale = _output_scaling(net, y, dtype)
    return Scaling(inputs, varies, output_shift.astype(dtype), output_scale.astype(dtype))


def _output_scaling(net: MLP, y: Columns, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Where the last layer's `z` should start, and how far it will have to move."""
    output, objective = net.plan[-1].activation, net.objective
    zero, one = np.zeros(net.sizes[-1]), np.ones(net.sizes[-1])
    bounded = output in (activations.sigmoid, activations.tanh, activations.softmax)
    known_units = objective.targets == "counts" or (
        objective.targets == "values" and not objective.from_logits
    )
    if bounded or not known_units or output not in activations.OUTPUT.values():
        return zero, one
    if output is activations.exp:
        return np.log(np.where(y.mean > 0, y.mean, 1)), one
    shift = y.mean if net.bias else zero
    spread, varies = y.spread(shift), _varies("y", y, shift, dtype, None)
    if output is activations.linear:
        return shift, np.where(varies, spread, np.where(shift == 0, 1, abs(shift)) * 1e-3)
    # The rest are close to linear right of zero, and bend within about 1 of it.
    return np.maximum(shift, 0), np.maximum(spread, 1)


def _varies(
    name: str, columns: Columns, shift: np.ndarray, dtype: np.dtype, names: list[Any] | None
) -> np.ndarray:
    """Whether each column strays from `shift` by more than rounding."""
    reach = columns.reach(shift)

    def varies_in(precision: np.dtype) -> np.ndarray:
        info = np.finfo(precision)
        return reach > np.maximum(_ROUNDINGS * float(info.eps) * abs(shift), float(info.tiny))

    varies = varies_in(dtype)
    given = columns.dtype if columns.dtype == np.float32 else np.dtype(np.float64)
    if (lost := varies_in(given) & ~varies & (abs(shift) > 0)).any():
        column = int(lost.argmax())
        raise ValueError(
            f"In {name}, {column_label(column, names)} varies by only {reach[column]:.3g} around "
            f"{shift[column]:.10g}, and {dtype} would round that away. Subtract the offset from "
            "it, or drop it."
        )
    return varies


def _in_float64(layer: Layer) -> Layer:
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), layer)


def _moved(layer: Layer, w: Any, offset: np.ndarray) -> Layer:
    """The layer with new weights, and `offset` added to its `z`."""
    if layer.b is not None:
        return layer._replace(w=w, b=layer.b + offset)
    if layer.norm and (running := layer.norm.running):
        running = running._replace(mean=running.mean - offset)
        return layer._replace(w=w, norm=layer.norm._replace(running=running))
    return layer._replace(w=w)


def _with_first(params: Params, first: Layer) -> Params:
    dtype = params.layers[0].w.dtype
    first = jax.device_put(jax.tree.map(lambda leaf: leaf.astype(dtype), first))
    return Params((first, *params.layers[1:]))

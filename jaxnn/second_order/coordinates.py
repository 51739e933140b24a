"""The learnt parameters as one vector, in the units that the data would have if standardised.

In those units one damping suits every weight, and a decay means the same for any data.
"""

from collections.abc import Collection, Sequence
from functools import cached_property

import jax
import numpy as np
from jaxtyping import PyTree

from jaxnn.data.scaling import Scaling
from jaxnn.jacobians import Factors
from jaxnn.layers import Layer
from jaxnn.parameters import Params


class Coordinates:
    """Converts between `weights`, the vector, and float64 parameters that read scaled inputs."""

    def __init__(self, like: Params, scaling: Scaling, frozen: Collection[int] = ()) -> None:
        self.like, self.scaling = in_float64(like), scaling
        self.free = [i for i in range(len(like.layers)) if i not in frozen]
        # A parameter is origin + unit * weight. Decay pulls it towards its origin.
        origins = [_origin(layer) for layer in self.like.layers]
        units = [jax.tree.map(np.ones_like, layer) for layer in self.like.layers]
        units[-1] = jax.tree.map(lambda ones: ones * scaling.output_scale, units[-1])
        if origins[-1].b is not None:
            origins[-1] = origins[-1]._replace(b=origins[-1].b + scaling.output_shift)
        self.origin, self.unit = self._flat(origins), self._flat(units)
        self.size = len(self.unit)

    def _arrays(self, layers: Sequence[Layer]) -> list[PyTree]:
        return [array for i in self.free for array in _learnt(layers[i])]

    def _flat(self, layers: Sequence[Layer]) -> np.ndarray:
        return np.concatenate([np.ravel(array) for array in self._arrays(layers)])

    def weights(self, params: Params) -> np.ndarray:
        return (self._flat(params.layers) - self.origin) / self.unit

    def params(self, weights: np.ndarray) -> Params:
        params, values, start = in_float64(self.like), self.origin + self.unit * weights, 0
        for array in self._arrays(params.layers):
            array.flat = values[start : (start := start + array.size)]
        return params

    def gradient(self, grads: Params) -> np.ndarray:
        return self._flat(grads.layers) * self.unit

    def jacobian(self, factors: list[list[Factors]], rows: int) -> list[Factors]:
        """The factors of the Jacobian by `weights`, on the host and without the padding."""
        *hidden, last = jax.tree.map(lambda array: np.asarray(array)[:rows], factors)
        layers = [*hidden, [Factors(a, delta * self.scaling.output_scale) for a, delta in last]]
        return [pair for i in self.free for pair in layers[i]]

    @cached_property
    def groups(self) -> np.ndarray:
        """For each weight, which decay it has. Each array has its own, and so has each input."""
        starts = [np.zeros(array.shape, int) for array in self._arrays(self.like.layers)]
        for start in starts:
            start.flat[0] = 1
        if 0 in self.free:
            starts[0][:, 0] = 1
        return np.concatenate(starts, axis=None).cumsum() - 1


def in_float64(params: Params) -> Params:
    """A copy on the host."""
    return jax.tree.map(lambda leaf: np.array(leaf, np.float64), params)


def _learnt(layer: Layer) -> list[PyTree]:
    """The arrays that training changes, in the order of `weight_factors`."""
    norm = (layer.norm.gain, layer.norm.shift) if layer.norm else ()
    return [array for array in (layer.w, layer.b, *norm) if array is not None]


def _origin(layer: Layer) -> Layer:
    zeros = jax.tree.map(np.zeros_like, layer)
    return zeros._replace(norm=zeros.norm and zeros.norm._replace(gain=zeros.norm.gain + 1))

"""The learnt parameters as one vector, in the units that the data would have if standardised.

In those units one damping suits every weight, and a decay means the same for any data.
"""

from collections.abc import Collection, Sequence
from functools import cached_property

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jaxnn.data.scaling import Scaling
from jaxnn.jacobians import Factors
from jaxnn.layers import Layer
from jaxnn.parameters import Params


class Coordinates:
    """Converts between `weights`, the vector, and float64 parameters that read scaled inputs.

    `start` is the vector of `like`. Unknown constants come last, in units of their `guesses`.
    """

    def __init__(
        self, like: Params, scaling: Scaling, frozen: Collection[int] = (), guesses: ArrayLike = ()
    ) -> None:
        self.like, self.scaling, self.guesses = in_float64(like), scaling, np.array(guesses, float)
        self.free = [i for i in range(len(like.layers)) if i not in frozen]
        # A parameter is origin + unit * weight. Decay pulls it towards its origin.
        origins = [_origin(layer) for layer in self.like.layers]
        units = [jax.tree.map(np.ones_like, layer) for layer in self.like.layers]
        units[-1] = jax.tree.map(lambda ones: ones * scaling.output_scale, units[-1])
        if origins[-1].b is not None:
            origins[-1] = origins[-1]._replace(b=origins[-1].b + scaling.output_shift)
        self.origin = self._flat(origins, self.guesses)
        self.unit = self._flat(units, np.where(self.guesses, abs(self.guesses), 1))
        self.size = len(self.unit)
        self.start = self.weights(self.like, self.guesses)

    def _arrays(self, layers: Sequence[Layer]) -> list[PyTree]:
        return [array for i in self.free for array in _learnt(layers[i])]

    def _flat(self, layers: Sequence[Layer], unknowns: ArrayLike = (), axes: int = 0) -> np.ndarray:
        """The learnt arrays end to end. Their first `axes` stay as they are."""
        arrays = map(np.asarray, [*self._arrays(layers), unknowns])
        return np.concatenate([array.reshape(*array.shape[:axes], -1) for array in arrays], -1)

    def weights(self, params: Params, unknowns: ArrayLike) -> np.ndarray:
        return (self._flat(params.layers, unknowns) - self.origin) / self.unit

    def params(self, weights: np.ndarray) -> Params:
        params, values, start = in_float64(self.like), self.origin + self.unit * weights, 0
        for array in self._arrays(params.layers):
            array.flat = values[start : (start := start + array.size)]
        return params

    def unknowns(self, weights: np.ndarray) -> np.ndarray:
        return (self.origin + self.unit * weights)[self.size - len(self.guesses) :]

    def gradient(self, grads: Params, by_unknowns: ArrayLike = (), axes: int = 0) -> np.ndarray:
        """The derivatives by `weights`. With `axes`, those of that many axes of functions."""
        return self._flat(grads.layers, by_unknowns, axes) * self.unit

    def jacobian(self, factors: list[list[Factors]], rows: int) -> list[Factors]:
        """The factors of the Jacobian by `weights`, on the host and without the padding."""
        *hidden, last = jax.tree.map(lambda array: np.asarray(array)[:rows], factors)
        layers = [*hidden, [Factors(a, delta * self.scaling.output_scale) for a, delta in last]]
        return [pair for i in self.free for pair in layers[i]]

    @cached_property
    def groups(self) -> np.ndarray:
        """Which decay each weight has: one for each array, and one for each input (ARD)."""
        starts = [np.zeros(array.shape, int) for array in self._arrays(self.like.layers)]
        for start in starts:
            start.flat[0] = 1
        if 0 in self.free:
            starts[0][:, 0] = 1
        return np.concatenate([*starts, np.ones(len(self.guesses), int)], None).cumsum() - 1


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

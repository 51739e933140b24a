"""Sums that cancel to exactly 0, as they do by hand.

In binary, 0.1 + 0.2 - 0.3 leaves 5.6e-17, which is on the wrong side of a ReLU's kink. These parts
of a layer follow the usual ones, and then flush such rounding errors to zero.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.layers import (
    Dense,
    Layer,
    LayerCache,
    LayerGradients,
    LayerPlan,
    Normalise,
    Part,
    Residual,
)
from jaxnn.network import MLP
from jaxnn.normalisation import EPSILON, Moments, standardised

_TOLERANCE = 1e-12  # of a sum's terms. Below that, float64 leaves it hardly a true digit.


def flush(total: Any, size: Any) -> Any:
    """Zero where `total` is only the rounding error of terms whose sizes add up to `size`."""
    return total * (abs(total) >= _TOLERANCE * size)


def flushed_standardised(z: Array, moments: Moments) -> Array:
    return flush(standardised(z, moments), abs(z) / jnp.sqrt(moments.variance + EPSILON))


class _Dense(Dense):
    def forward(self, layer: Layer, cache: LayerCache, a_prev: Array) -> Array:
        cache.z = flush(super().forward(layer, cache, a_prev), abs(a_prev) @ abs(layer.w))
        return cache.z

    def backward(
        self, layer: Layer, cache: LayerCache, grad: LayerGradients, delta: Array
    ) -> Array:
        upstream = super().backward(layer, cache, grad, delta)
        grad.w = flush(grad.w, abs(cache.a_prev.T) @ abs(delta))
        grad.b = None if grad.b is None else flush(grad.b, abs(delta).sum(0))
        return flush(upstream, abs(delta) @ abs(layer.w.T))


class _Normalise(Normalise):
    def forward(self, layer: Any, cache: LayerCache, z: Array) -> Array:
        u = super().forward(layer, cache, z)
        mean, variance, share = cache.moments
        cache.moments = Moments(flush(mean, jnp.sqrt(variance)), variance, share)
        return flush(u, abs(layer.norm.gain[None] * z) / jnp.sqrt(variance + EPSILON))


class _Residual(Residual):
    def forward(self, layer: Layer, cache: LayerCache, h: Array) -> Array:
        return flush(super().forward(layer, cache, h), abs(h))


class _Plan(LayerPlan):
    @property
    def parts(self) -> list[Part]:
        flushing: dict[type, Part] = {
            Dense: _Dense(self.precision),
            Normalise: _Normalise(),
            Residual: _Residual(),
        }
        return [flushing.get(type(part), part) for part in super().parts]


@jax.tree_util.register_static
@dataclass(frozen=True)
class FlushingMLP(MLP):
    """A network whose layers are made of the parts above."""

    @cached_property
    def plan(self) -> tuple[LayerPlan, ...]:
        return tuple(_Plan(*layer) for layer in super().plan)

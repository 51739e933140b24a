"""The parts of a layer, each with its forward rule beside its backward rule.

`forward` turns the part's input into its output, and notes in the cache what the way back will
need. `backward` turns the loss's derivative by that output into its derivative by that input.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float

from jaxnn.activations import Activation
from jaxnn.normalisation import Norm, Running, norm_backward, norm_forward
from jaxnn.randomness import random_bits


class Layer(NamedTuple):
    """One layer's parameters, or their gradients: `z = a_prev @ w + b`.

    Attributes:
        w: Shaped (inputs, outputs).
        b: Shaped (outputs,). `None` with `bias=False`, and before batch normalisation.
        norm: The normalisation's parameters, if the layer has one.
    """

    w: Float[Array, "inputs outputs"]
    b: Float[Array, " outputs"] | None = None
    norm: Norm | None = None


class LayerPlan(NamedTuple):
    """What one layer does, with the network's settings resolved."""

    number: int
    inputs: int
    outputs: int
    activation: Activation
    bias: bool
    precision: str
    norm: str | None = None
    dropout: float = 0.0
    residual: bool = False
    frozen: bool = False
    fixed_statistics: bool = False

    @property
    def parts(self) -> list[Part]:
        """The layer's parts, in order. Both passes, `explain` and ONNX follow this list."""
        parts = [
            Dense(self.precision),
            Normalise() if self.norm else None,
            Activate(self.activation),
            Dropout(self.dropout, self.number) if self.dropout else None,
            Residual() if self.residual else None,
        ]
        return [part for part in parts if part is not None]

    def blank(self, dtype: DTypeLike, shift: bool) -> Layer:
        """The parameters at their starting values, with zeros (taking no memory) for `w`."""

        def full(value: float, *shape: int) -> Any:
            return np.broadcast_to(np.array(value, dtype), shape)

        zeros, ones = full(0, self.outputs), full(1, self.outputs)
        running = Running(zeros, ones, full(0)) if self.norm == "batch" else None
        norm = Norm(ones, zeros if shift else None, running) if self.norm else None
        return Layer(full(0, self.inputs, self.outputs), zeros if self.bias else None, norm)


@dataclass
class LayerCache:
    """What one layer was given on the way forward, and what its parts computed."""

    a_prev: Float[Array, "rows inputs"]
    key: Array | None  # None at inference
    row_weight: Float[Array, " rows"] | None
    z: Any = None
    moments: Any = None  # the normalisation's mean and variance
    u: Any = None  # what the activation received: z, unless it is normalised
    h: Any = None  # what it gave
    mask: Any = None  # dropout's
    a: Any = None  # the layer's output: h, after any dropout and residual sum


@dataclass
class LayerGradients:
    """What one layer computed on the way back: the loss's derivative by each of these."""

    a: Any = None
    h: Any = None
    u: Any = None
    delta: Any = None  # by z
    w: Any = None
    b: Any = None
    norm: Any = None
    a_prev: Any = 0  # a sum over the paths that lead from a_prev to the loss


@dataclass(frozen=True)
class Dense:
    precision: str

    def forward(self, layer: Layer, cache: LayerCache, a_prev: Array) -> Array:
        z = matmul(a_prev, layer.w, self.precision)
        cache.z = z if layer.b is None else z + layer.b[None]
        return cache.z

    def backward(
        self, layer: Layer, cache: LayerCache, grad: LayerGradients, delta: Array
    ) -> Array:
        grad.delta = delta
        # A weight's gradient: the activation at its start times the delta at its end.
        grad.w = matmul(cache.a_prev.T, delta, self.precision)
        grad.b = None if layer.b is None else delta.sum(0)
        # For the layer upstream: the deltas, sent back along the same weights.
        return matmul(delta, layer.w.T, self.precision)


class Normalise:
    def forward(self, layer: Any, cache: LayerCache, z: Array) -> Array:
        u, cache.moments = norm_forward(layer.norm, z, cache.row_weight)
        return u

    def backward(self, layer: Any, cache: LayerCache, grad: LayerGradients, grad_u: Array) -> Array:
        delta, grad.norm = norm_backward(layer.norm, cache.z, cache.moments, grad_u)
        return delta


@dataclass(frozen=True)
class Activate:
    activation: Activation

    def forward(self, _: Layer, cache: LayerCache, u: Array) -> Array:
        cache.u, cache.h = u, self.activation.function(u)
        if cache.h.shape != u.shape:
            raise ValueError(
                f"The activation {self.activation.name!r} must keep the shape {u.shape}, not give "
                f"{cache.h.shape}."
            )
        return cache.h

    def backward(self, _: Layer, cache: LayerCache, grad: LayerGradients, grad_h: Array) -> Array:
        # What came back from downstream, times the activation's slope.
        grad.h, grad.u = grad_h, self.activation.backward(cache.u, grad_h)
        return grad.u


@dataclass(frozen=True)
class Dropout:
    rate: float
    layer_number: int

    def forward(self, _: Layer, cache: LayerCache, h: Array) -> Array:
        if cache.key is None:
            return h
        # Other numbers than the first weights that this key would give.
        bits = random_bits(cache.key, 2**31 + self.layer_number, h.shape)
        kept = bits >= np.uint32(self.rate * 2**32)
        cache.mask = kept.astype(h.dtype) / (1 - self.rate)  # so that the mean stays put
        return h * cache.mask

    def backward(self, _: Layer, cache: LayerCache, grad: LayerGradients, grad_a: Array) -> Array:
        # The mask is a constant factor, so it is its own derivative.
        return grad_a if cache.mask is None else grad_a * cache.mask


class Residual:
    def forward(self, _: Layer, cache: LayerCache, h: Array) -> Array:
        return h + cache.a_prev

    def backward(self, _: Layer, cache: LayerCache, grad: LayerGradients, grad_a: Array) -> Array:
        grad.a_prev += grad_a  # a sum hands its derivative to both its terms
        return grad_a


Part = Dense | Normalise | Activate | Dropout | Residual


def matmul(a: Array, b: Array, precision: str) -> Array:
    """`a @ b`, at a layer's precision."""
    if precision == "bfloat16" and a.dtype == jnp.float32:  # float64 is never rounded
        return jnp.matmul(
            _in_bfloat16(a),
            _in_bfloat16(b),
            precision="default",
            preferred_element_type=jnp.float32,
        )
    return jnp.matmul(a, b, precision="highest" if precision == "highest" else None)


def _in_bfloat16(matrix: Array) -> Array:
    def row_by_row(matrix: Array) -> Array:
        return lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)

    matrix = matrix.astype(jnp.bfloat16)
    if not jax.typeof(matrix).sharding.mesh.empty:  # laying it out afresh would move it about
        return matrix
    # On a CPU, XLA's bfloat16 kernel takes no transposed view, and the other is half as fast.
    return lax.platform_dependent(matrix, cpu=row_by_row, default=lambda matrix: matrix)

"""Running an ensemble: the mean of its members' last `z`, and that mean's derivatives."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxnn.checks.forks import check_not_forked
from jaxnn.forward_pass import run_layers
from jaxnn.jacobians import input_jacobian
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime.compiling import bounded_jit, capacity, jit_for_each_network
from jaxnn.runtime.devices import FEW_ROWS_OPTIONS, Devices, Hardware
from jaxnn.runtime.prediction import in_parts, inference_rows
from jaxnn.tabular.encoding import Encoded, Encoder

_FEW_ROWS, _SOME_ROWS = 2, 512  # the fixed batch sizes for prediction
_MANY_ROWS = 10_000  # from this many, compiling the encoder for the device pays off
_FLOAT32 = np.dtype(np.float32)


class Ensemble(NamedTuple):
    """All the trained members, and the numbers of the selected ones, in order and with repeats."""

    net: MLP
    stacked: Params
    selected: np.ndarray

    @property
    def size(self) -> int:
        return len(self.stacked.layers[0].w)

    @property
    def shares(self) -> Array:
        """Each member's weight in the mean."""
        return _shares(tuple(self.selected.tolist()), self.size)

    def rescaled(self, factor: ArrayLike, offset: ArrayLike = 0) -> Self:
        """With every `z` multiplied by `factor`, plus `offset`."""
        return self._replace(stacked=jax.device_put(with_outputs(self.stacked, factor, offset)))

    def mean_z(self, x: Encoded) -> np.ndarray:
        """The weighted mean of the members' last `z` (for a classifier, their logits)."""
        check_not_forked()
        model, rows = (self.net, self.stacked, self.shares), len(x)
        if rows >= _MANY_ROWS:
            forward = partial(_encoding_too(Devices(None).hardware), *model)
            return _from_scaled(forward, x, inference_rows(self.net, rows))
        if rows > 32:
            forward, size = partial(_mean_z, *model), inference_rows(self.net, _SOME_ROWS)
            return in_parts(forward, lambda i, j: x[i:j], rows, size, _FLOAT32)
        # Small batches share one compiled shape, so a row rounds the same way in any of them.
        forward, inputs = partial(_mean_z_of_few, *model), x[:]
        return in_parts(forward, lambda i, j: inputs[i:j], rows, _FEW_ROWS, _FLOAT32)

    def jacobian(self, x: Encoded, columns: np.ndarray) -> np.ndarray:
        """The derivatives of `mean_z` by the matrix's `columns`: (rows, outputs, columns)."""
        check_not_forked()
        outputs, encoder = self.net.sizes[-1], x.encoder
        size = capacity(min(max(len(x), 8), 1024, max(8, 2**20 // (outputs * max(self.net.sizes)))))
        by_scaled = _from_scaled(partial(_jacobian, self.net, self.stacked, self.shares), x, size)
        own = np.searchsorted(encoder.numeric, columns)
        return by_scaled.reshape(len(x), outputs, -1)[..., own] / encoder.spread[own]


@lru_cache  # copying them to the device would take a tenth of one row's prediction
def _shares(selected: tuple[int, ...], members: int) -> Array:
    counts = np.bincount(selected, minlength=members)
    return jax.device_put((counts / len(selected)).astype(np.float32))


def with_outputs(params: Params, factor: ArrayLike, offset: ArrayLike) -> Params:
    """Stacked parameters whose last `z` is multiplied by `factor`, plus `offset`."""
    *hidden, last = params.layers
    w, b = (np.asarray(each) * np.asarray(factor, np.float32) for each in (last.w, last.b))
    return Params((*hidden, last._replace(w=w, b=b + np.asarray(offset, np.float32))))


def _from_scaled(function: Callable[[Encoder, Array], Array], x: Encoded, size: int) -> np.ndarray:
    """Scale the rows on the host, in float64, and leave the rest of the encoding to `function`."""
    encoder = jax.device_put(x.encoder._replace(median=np.zeros(0), spread=np.zeros(0)))
    return in_parts(
        partial(function, encoder),
        lambda i, j: x.encoder.scale(x.matrix[i:j]),
        len(x),
        size,
        _FLOAT32,
    )


def _weighted_sum(function: Callable[[Params], Array], stacked: Params, shares: Array) -> Array:
    """Sum `share * function(params)` over the members, skipping those whose share is zero."""

    def add(total: Array, member: tuple[Params, Array]) -> tuple[Array, None]:
        params, share = member
        return lax.cond(share > 0, lambda: total + share * function(params), lambda: total), None

    like = jax.eval_shape(function, jax.tree.map(lambda leaf: leaf[0], stacked))
    return lax.scan(add, jnp.zeros_like(like), (stacked, shares))[0]


@jit_for_each_network
def _mean_z(net: MLP, stacked: Params, shares: Array, x: Array) -> Array:
    return _weighted_sum(lambda params: run_layers(net, params, x)[-1].z, stacked, shares)


@partial(jit_for_each_network, compiler_options=FEW_ROWS_OPTIONS)
def _mean_z_of_few(net: MLP, stacked: Params, shares: Array, x: Array) -> Array:
    """`_mean_z` by vmap, which for so few rows beats the overhead of a loop."""
    copies = jnp.broadcast_to(x, (len(shares), *x.shape))  # or XLA transposes all the weights
    z = jax.vmap(lambda params, x: run_layers(net, params, x)[-1].z)(stacked, copies)
    return (shares[:, None, None] * z).sum(0)


@cache
def _encoding_too(hardware: Hardware) -> Callable[..., Array]:
    """`_mean_z`, compiled together with `Encoder.expand` so that both run on the device."""

    def mean_z(net: MLP, stacked: Params, shares: Array, encoder: Encoder, scaled: Array) -> Array:
        with jax.default_matmul_precision("highest"):  # whitening amplifies rounding errors
            x = encoder.expand(scaled, jnp)
        return _mean_z(net, stacked, shares, x)

    return bounded_jit(mean_z, compiler_options=dict(hardware.compiler_options))


@bounded_jit
def _jacobian(net: MLP, stacked: Params, shares: Array, encoder: Encoder, scaled: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        # The delta rule goes back to the network's inputs, and autodiff on through the encoder.
        x, through_encoder = jax.vjp(lambda scaled: encoder.expand(scaled, jnp), scaled)
        by_inputs = _weighted_sum(partial(input_jacobian, net, x=x, logits=True), stacked, shares)
        (slopes,) = jax.vmap(through_encoder, 1, 1)(by_inputs)
    return jnp.where(jnp.isnan(scaled)[:, None], jnp.nan, slopes).reshape(len(scaled), -1)

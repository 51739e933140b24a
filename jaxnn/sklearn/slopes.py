"""An ensemble's slopes by the numeric columns of a table."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnn.jacobians import input_jacobian
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime.buffers import capacity
from jaxnn.runtime.compiling import bounded_jit
from jaxnn.sklearn.ensemble import Ensemble
from jaxnn.tables.columns import Column
from jaxnn.tables.encoding import Encoded, Encoder
from jaxnn.training.prediction import in_parts


def z_slopes(net: MLP, ensemble: Ensemble, x: Encoded, columns: list[Column]) -> np.ndarray:
    """Of the mean last `z`, shaped (rows, outputs, columns). NaN where a cell is not a number."""
    encoder, outputs = x.encoder, net.sizes[-1]
    picked, counts = np.unique(ensemble.picks, return_counts=True)
    shares = np.zeros(len(ensemble.stacked.layers[0].w), np.float32)
    shares[picked] = counts / counts.sum()
    on_device = jax.device_put(encoder._replace(median=np.zeros(0), spread=np.zeros(0)))
    by_scaled = in_parts(
        lambda scaled: _by_scaled(net, ensemble.stacked, shares, on_device, scaled),
        lambda start, stop: encoder.scale(x.matrix[start:stop]),
        len(x),
        capacity(min(max(len(x), 8), 1024, max(8, 2**20 // (outputs * max(net.sizes))))),
        np.dtype(np.float32),
    ).reshape(len(x), outputs, -1)
    # The encoder's numbers also include dates, their cycles, and the statistics of categories.
    own = [
        i for i, j in enumerate(encoder.numeric) if j < len(columns) and columns[j].kind == "number"
    ]
    slopes = np.full((len(x), outputs, len(columns)), np.nan)
    slopes[..., encoder.numeric[own]] = by_scaled[..., own] / encoder.spread[own]
    return slopes


@bounded_jit
def _by_scaled(net: MLP, stacked: Params, shares: Array, encoder: Encoder, scaled: Array) -> Array:
    def add(total: Array, member: tuple[Params, Array]) -> tuple[Array, None]:
        params, share = member

        def with_member() -> Array:
            return total + share * input_jacobian(net, params, inputs, logits=True)

        return lax.cond(share > 0, with_member, lambda: total), None

    with jax.default_matmul_precision("highest"):
        # The delta rule goes back to the network's inputs, and autodiff on through the encoder.
        inputs, through_encoder = jax.vjp(lambda scaled: encoder.expand(scaled, jnp), scaled)
        zeros = jnp.zeros((len(scaled), net.sizes[-1], net.sizes[0]), jnp.float32)
        (slopes,) = jax.vmap(through_encoder, 1, 1)(lax.scan(add, zeros, (stacked, shares))[0])
    return jnp.where(jnp.isnan(scaled)[:, None], jnp.nan, slopes).reshape(len(scaled), -1)

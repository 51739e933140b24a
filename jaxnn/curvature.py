"""The smooth losses' second derivatives, which the Gauss-Newton matrix weighs its rows by."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxnn import losses
from jaxnn.losses import Loss


def _softplus_poisson(z: Array, _: Array) -> Array:
    # Averaged over the counts that the output predicts, so that it cannot be negative.
    near = jnp.maximum(z, -40.0)  # from there down the ratio is 1, until both parts round to 0
    return jax.nn.sigmoid(z) * jax.nn.sigmoid(near) / jax.nn.softplus(near)


# The curvature of one output's loss. Each takes the arguments of the loss that it is listed under.
_CURVATURES: dict[Callable[..., Array], Callable[..., Array]] = {
    losses.mse.function: lambda a, _: jnp.full_like(a, 2),
    losses.half_sse.function: lambda a, _: jnp.ones_like(a),
    # Huber's straight parts have none. This is that of the parabola which touches them at a.
    losses.huber().function: lambda a, y, delta: delta / jnp.maximum(abs(a - y), delta),
    losses.binary_cross_entropy.function: lambda z, _: jax.nn.sigmoid(z) * jax.nn.sigmoid(-z),
    losses.cross_entropy.function: lambda z, _: jax.nn.softmax(z),
    losses.poisson.function: lambda z, _: jnp.exp(z),
    losses.get("poisson", "softplus").function: _softplus_poisson,
}


def check_smooth(loss: Loss, user: str) -> None:
    if loss.function not in _CURVATURES:
        raise ValueError(
            f"{user} needs the loss's curvature, and the loss {loss.name!r} has none that jaxnn "
            "knows. Use 'mse', 'half_sse', 'huber', 'poisson', 'cross_entropy' or "
            "'binary_cross_entropy'."
        )


def curvature_at_zero(loss: Loss) -> float:
    """For a loss on values: near the target, it is this times half the squared error."""
    return 2.0 if loss.function is losses.mse.function else 1.0


def output_terms(loss: Loss, a: Array, y: Array, *args: float) -> tuple[Array, Array, Array]:
    """Each output's own loss, with its slope and curvature, all shaped (rows, outputs)."""
    curvature = _CURVATURES[loss.function](a, y, *args)
    if loss.targets == "classes":  # one loss for the whole row, of which each takes a share
        share = loss.function(a, y)[:, None] / a.shape[1]
        return jnp.broadcast_to(share, a.shape), loss.derivative(a, y), curvature
    alone = (a[..., None], y[..., None], *args)
    return loss.function(*alone), loss.derivative(*alone)[..., 0], curvature


def curvature_root(loss: Loss, curvature: Array) -> Float[Array, "rows outputs outputs"]:
    """For each row, a matrix R such that R.T @ R holds the loss's second derivatives."""
    root = jnp.eye(curvature.shape[1], dtype=curvature.dtype)[None]
    if loss.targets == "classes":  # softmax ties the outputs together: diag(p) - p.T @ p
        root = root - curvature[:, None]
    return jnp.sqrt(curvature)[..., None] * root

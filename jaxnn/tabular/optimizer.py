"""The estimators' optimiser: AdamW, with a first layer that suits tables.

docs/learn/embeddings.md derives the changes.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree
from optax import GradientTransformation

from jaxnn.network import MLP
from jaxnn.parameters import Params, decay_mask, with_first_weights

_B1, _B2 = 0.9, 0.99
_NEAR_ZERO = 1e-5  # a mean square below which the group lasso fades, so that it does not overshoot


class Gated(NamedTuple):
    """The reparameterisation that is trained. The first layer's `w` is `params`' times a gain."""

    params: Params
    gates: PyTree  # each column's learnt gate, minus 1


class TableRecipe(NamedTuple):
    """The optimiser's hyperparameters. They are traced, so new values need no recompiling."""

    learning_rate: ArrayLike
    weight_decay: ArrayLike
    first_layer: ArrayLike  # its learning rate, relative to the other layers'
    gate_rate: ArrayLike  # likewise
    amplitude: np.ndarray  # for each input; its gain is this times its column's gate
    column: np.ndarray  # for each input, the index of its gate
    group_lasso: np.ndarray  # for each input, the penalty on the L2 norm of its weights
    warm_up: ArrayLike  # in steps
    steps: ArrayLike  # after those; by the last, the rate has fallen to a tenth
    span: ArrayLike  # of the parameters' moving average, in steps

    def optimizer(self, net: MLP, scaling: None) -> GradientTransformation:
        # Adam gives every weight steps of one size, so it would learn a rare category or a useless
        # column as fast as a telling one. The first layer's weights share one scale instead.
        first_layer = optax.chain(
            _scale_by_shared_adam(),
            _add_group_lasso(self.group_lasso),
            optax.scale(self.first_layer),
        )
        adam = optax.scale_by_adam(_B1, _B2)
        parts = {"first": first_layer, "gates": optax.chain(adam, optax.scale(self.gate_rate))}
        adamw = optax.chain(
            optax.partition(parts | {"rest": adam}, _labels),
            optax.add_decayed_weights(self.weight_decay, _decays),
            optax.scale_by_learning_rate(self._rate),
        )
        return optax.chain(_gated(adamw, self.amplitude, self.column), _average(self.span))

    def model(self, params: Params, opt_state: optax.OptState) -> Params:
        """The parameters to predict with: their exponential moving average."""
        return opt_state[-1].ema

    def _rate(self, step: Array) -> ArrayLike:
        """The learning-rate schedule: linear warm-up, then linear decay."""
        rise = optax.linear_schedule(0, 1, 1)((step + 1) / self.warm_up)
        fall = optax.linear_schedule(1, 0.1, 1)((step + 1 - self.warm_up) / self.steps)
        return self.learning_rate * jnp.minimum(rise, fall)


def with_average(opt_state: optax.OptState, change: Callable[[Params], Params]) -> optax.OptState:
    """The optimiser's state, with `change` applied to its moving average of the parameters."""
    return opt_state[0], opt_state[1]._replace(ema=change(opt_state[1].ema))


def _gated(
    inner: GradientTransformation, amplitude: np.ndarray, column: np.ndarray
) -> GradientTransformation:
    """Feature gates: train `w = gain * v` through `v` and a gate for each column's gain."""

    def gain(gates: Array) -> Array:
        return ((1 + gates[column]) * amplitude)[:, None]

    def init(params: Params) -> optax.OptState:
        gates = jnp.zeros_like(amplitude)
        return gates, inner.init(Gated(params, gates))

    def update(
        grads: Params, state: optax.OptState, params: Params
    ) -> tuple[Params, optax.OptState]:
        (gates, inner_state), grad_w = state, grads.layers[0].w
        old = gain(gates)
        v = params.layers[0].w * jnp.where(old == 0, 0, 1 / old)
        grad_gates = jax.ops.segment_sum(amplitude * (grad_w * v).sum(1), column, len(gates))
        moves, inner_state = inner.update(
            Gated(with_first_weights(grads, old * grad_w), grad_gates),
            inner_state,
            Gated(with_first_weights(params, v), gates),
        )
        new = gain(gates := gates + moves.gates)
        move_w = new * moves.params.layers[0].w + (new - old) * v
        return with_first_weights(moves.params, move_w), (gates, inner_state)

    return GradientTransformation(init, update)  # type: ignore[arg-type]


def _scale_by_shared_adam() -> GradientTransformation:
    """Adam with one second moment for a whole array."""

    def init(params: Params) -> optax.ScaleByAdamState:
        return optax.ScaleByAdamState(jnp.zeros(()), optax.tree.zeros_like(params), jnp.zeros(()))

    def update(grads: Params, state: optax.ScaleByAdamState, _: object = None) -> tuple:
        (grad,), step = jax.tree.leaves(grads), state.count + 1
        mu = optax.tree.update_moment(grads, state.mu, _B1, 1)
        nu = _B2 * state.nu + (1 - _B2) * (grad * grad).mean()
        factor = lax.rsqrt(nu / (1 - _B2**step) + 1e-16) / (1 - _B1**step)
        return optax.tree.scale(factor, mu), optax.ScaleByAdamState(step, mu, nu)

    return GradientTransformation(init, update)


def _add_group_lasso(strength: np.ndarray) -> GradientTransformation:
    """The group lasso, decoupled like AdamW's decay: an input's weights go to zero together."""

    def add(move: Array, w: Array) -> Array:
        return move + w * (strength * lax.rsqrt((w * w).mean(1) + _NEAR_ZERO))[:, None]

    return optax.stateless_with_tree_map(add)


def _average(span: ArrayLike) -> GradientTransformation:
    """An exponential moving average of the parameters: the model that is scored and returned."""

    def init(params: Params) -> optax.EmaState:
        return optax.EmaState(jnp.zeros(()), optax.tree.zeros_like(params))

    def update(
        moves: Params, state: optax.OptState, params: Params
    ) -> tuple[Params, optax.OptState]:
        share = jnp.maximum(1 / span, 4 / (state.count + 4))  # forget the first steps quickly
        average = optax.incremental_update(optax.apply_updates(params, moves), state.ema, share)
        return moves, optax.EmaState(state.count + 1, average)

    return GradientTransformation(init, update)  # type: ignore[arg-type]


def _labels(gated: Gated) -> Gated:
    return Gated(with_first_weights(jax.tree.map(lambda _: "rest", gated.params), "first"), "gates")


def _decays(gated: Gated) -> Gated:
    return Gated(decay_mask(gated.params), False)

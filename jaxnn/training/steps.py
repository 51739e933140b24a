"""The compiled loop over a chunk's steps, for one member."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jaxtyping import PyTree

from jaxnn.checks.batches import Batch
from jaxnn.data.batching import PADDING
from jaxnn.data.scaling import Scaling
from jaxnn.descent import descend
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.randomness import Seed
from jaxnn.runtime.devices import Hardware
from jaxnn.training.recipe import Recipe

Carry = tuple[Params, optax.OptState]  # all that a step changes

MOST_STEPS_A_CALL = 2**18  # the room for their losses
NUMBERS_A_GATHER = 2**13
STEPS_A_BLOCK = 32


def start_optimizer(
    net: MLP, scaling: Scaling | None, recipe: Recipe, params: Params
) -> optax.OptState:
    return recipe.optimizer(net, scaling).init(params)


def train_steps(
    net: MLP,
    hardware: Hardware,
    scaling: Scaling | None,
    data: Batch,
    sizes: Array,
    start: int,
    stop: int,
    recipe: Recipe,
    state: Carry,
    order: Array,
    member_weight: Array | None,
    seed: Array | None,
) -> tuple[Carry, Array, Array]:
    """Take steps `start` to `stop` of a chunk.

    The bounds are traced, so one compiled program serves every number of steps, and the result
    does not depend on how an epoch is cut into calls.

    Returns:
        The parameters with the optimiser's state, an array that begins with each step's loss, and
        whether all parameters are still finite.
    """
    optimizer = recipe.optimizer(net, scaling)
    # Small batches are gathered many at a time. The loop over them then touches so little memory
    # that XLA can compile it into one kernel, which on a CPU is several times as fast.
    numbers_a_batch = order.shape[1] * (data.x.size + data.y.size) // len(data.x)
    at_once = max(1, min(len(order), NUMBERS_A_GATHER // numbers_a_batch))
    if hardware.platform != "cpu" or hardware.mesh is not None:
        at_once = 1

    def read(k: Array) -> Batch:
        k = jnp.minimum(k, stop - 1)
        batch = read_step(hardware, data, order, member_weight, k, scaling)
        if scaling is not None:
            batch = batch._replace(x=scaling.inputs.apply(batch.x))
        return batch._replace(weight=batch.weight / _take(sizes, k))

    def gather_and_step(i: Array, carry: tuple[Carry, Array]) -> tuple[Carry, Array]:
        state, losses = carry
        first = start + i * at_once
        batches = jax.vmap(read)(first + jnp.arange(at_once))

        def step(j: Array, carry: tuple[Carry, Array]) -> tuple[Carry, Array]:
            (params, opt_state), values = carry
            batch, key = jax.tree.map(lambda array: _take(array, j), batches), _key(seed, first + j)
            params, opt_state, value = descend(net, optimizer, params, opt_state, batch, key)
            return (params, opt_state), _put(values, j, value)

        count = 1 if at_once == 1 else jnp.minimum(at_once, stop - first)  # XLA removes a loop of 1
        state, values = lax.fori_loop(0, count, step, (state, jnp.zeros_like(losses[0])))
        return state, _put(losses, i, values)

    losses = jnp.zeros((-(-min(len(order), MOST_STEPS_A_CALL) // at_once), at_once), data.x.dtype)
    state, losses = _repeat(
        hardware, -((start - stop) // at_once), gather_and_step, (state, losses)
    )
    # A sum is NaN or infinite if any of its terms is.
    finite = jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(state[0])))
    return hardware.on_every_device((state, losses.reshape(-1), finite))


def _repeat[T](hardware: Hardware, count: int, body: Callable[[Array, T], T], carry: T) -> T:
    done = 0
    if hardware.platform == "gpu":
        # On a GPU, XLA copies a loop's condition to the host at every turn, unless the number of
        # turns is fixed. So take most steps in blocks of a fixed size.
        def block(i: Array, carry: T) -> T:
            first = i * STEPS_A_BLOCK
            return lax.fori_loop(
                0, STEPS_A_BLOCK, lambda j, c: body(first + j, c), carry, unroll=hardware.unroll
            )

        carry = lax.fori_loop(0, count // STEPS_A_BLOCK, block, carry)
        done = count - count % STEPS_A_BLOCK
    return lax.fori_loop(done, count, body, carry)


def read_step(
    hardware: Hardware,
    data: Batch,
    order: Array,
    member_weight: Array | None,
    k: Array,
    scaling: Scaling | None,
) -> Batch:
    """Gather step `k`'s batch. Padding has a weight of zero."""
    places = _take(order, k)
    rows = jnp.maximum(places, 0)
    x, y, own_weight = hardware.on_own_rows(_gather)(data, rows)
    weight = (places != PADDING).astype(x.dtype)
    if member_weight is not None:
        weight *= _take(member_weight, rows)
    if own_weight is None:
        return Batch(x, y, weight)
    # A row without weight could overflow, and zero times infinity is NaN.
    y = jnp.where(jnp.expand_dims(own_weight > 0, tuple(range(1, y.ndim))), y, y.clip(-1, 1))
    ordinary = 0 if scaling is None else scaling.inputs.shift[None]
    return Batch(jnp.where(own_weight[:, None] > 0, x, ordinary), y, weight * own_weight)


def _gather(data: Batch, rows: Array) -> Batch:
    return jax.tree.map(lambda array: _take(array, rows), data)


def _take(array: Array, index: Array | int) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _put(array: Array, index: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def _key(seed: Array | None, step: Array) -> PyTree:
    return None if seed is None else Seed(*(seed + jnp.asarray(step, seed.dtype)))

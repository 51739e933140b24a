"""The compiled loops over a chunk's steps, and the host's calls to them."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.batches import Batch
from jaxnn.descent import descend
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.training.recipe import GivenOptimizer, Recipe
from jaxnn.training.scaling import InputScaling

SECONDS_A_CALL = 0.4  # Python sees Ctrl-C, and the progress bar moves, only between calls


class Tally(NamedTuple):
    """A running sum that keeps what rounding drops (Kahan's), so a million steps add up right."""

    total: Any
    dropped: Any

    def add(self, value: Array) -> "Tally":
        value = value + self.dropped
        total = self.total + value
        return Tally(total, value - (total - self.total))


def read_batch(data: Batch, rows: Array, scaling: InputScaling | None) -> Batch:
    """Gather rows. Padding (-1) repeats the chunk's first row, with a weight of zero."""

    def gather(array: Array) -> Array:
        return array.at[jnp.maximum(rows, 0)].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )

    x, y, weight = jax.tree.map(gather, data)
    real = (rows >= 0).astype(x.dtype)
    return Batch(
        x if scaling is None else scaling.apply(x), y, real if weight is None else real * weight
    )


@jax.jit
def start_optimizer(net: MLP, recipe: Recipe | GivenOptimizer, params: Params) -> Any:
    return recipe.optimizer(net).init(params)


@jax.jit
def train_steps(
    net: MLP,
    recipe: Recipe | GivenOptimizer,
    scaling: InputScaling | None,
    state: tuple[Params, Any, Tally],
    data: Batch,
    order: Array,
    seed: Array | None,
    start: int,
    stop: int,
) -> tuple[tuple[Params, Any, Tally], Array]:
    """Take steps `start` to `stop` of a chunk. Also says whether all weights are still finite.

    The bounds are traced, so one compiled program serves every number of steps, and the result
    does not depend on how an epoch is cut into calls.
    """
    optimizer = recipe.optimizer(net)

    def step(k: Array, state: tuple[Params, Any, Tally]) -> tuple[Params, Any, Tally]:
        params, opt_state, tally = state
        rows = lax.dynamic_index_in_dim(order, k, keepdims=False, allow_negative_indices=False)
        batch = read_batch(data, rows, scaling)
        count = (rows >= 0).sum().astype(batch.x.dtype)
        key = None
        if seed is not None:
            key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), k)
        batch = batch._replace(weight=batch.weight / count)
        params, opt_state, value = descend(net, optimizer, params, opt_state, batch, key)
        return params, opt_state, tally.add(value * count)

    state = lax.fori_loop(start, stop, step, state)
    # A sum is NaN or infinite if any of its terms is.
    return state, jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(state[0])))


class Pace:
    """Cuts a chunk's steps into calls that each take about `SECONDS_A_CALL`, or fewer."""

    def __init__(self) -> None:
        self.steps_a_call = 1  # the first call also compiles

    def spans(self, steps: int) -> Iterator[tuple[int, int]]:
        """The caller must wait for each span's result before it asks for the next."""
        start = 0
        while start < steps:
            stop, began = min(steps, start + self.steps_a_call), time.perf_counter()
            yield start, stop
            seconds = max(time.perf_counter() - began, 1e-6)
            self.steps_a_call = max(1, int((stop - start) * SECONDS_A_CALL / seconds))
            start = stop

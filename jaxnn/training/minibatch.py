"""Mini-batch descent, from the host's side: feed the compiled loop, and watch for divergence."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import jax
import numpy as np

from jaxnn import soap
from jaxnn.checks.arrays import NumArray
from jaxnn.data.batching import Batching, Chunk
from jaxnn.data.scaling import Scaling
from jaxnn.delta_rule import backprop
from jaxnn.descent import check_batch_size
from jaxnn.network import MLP
from jaxnn.parameters import MANY_WEIGHTS, Params
from jaxnn.runtime import members
from jaxnn.runtime.devices import local
from jaxnn.runtime.processes import ProcessGroup
from jaxnn.runtime.threads import one_blas_thread
from jaxnn.training.driver import DivergenceError
from jaxnn.training.recipe import GivenOptimizer, Recipe
from jaxnn.training.state import TrainState
from jaxnn.training.steps import MOST_STEPS_A_CALL, Carry, start_optimizer, train_steps

BLOW_UP = 1e6  # a loss this many times what the start and the targets explain has diverged
MAX_STEPS = 2**31 - 1  # optax counts steps in 32 bits

Tick = Callable[[int], object]
SECONDS_A_CALL = 0.6  # Python sees Ctrl-C, and the progress bar moves, only between calls


class Descent:
    """The solver that takes one step of the state's `recipe` on each batch.

    Args:
        net: The network that the steps run.
        batching: The data, and its order.
        most_together: On a CPU, how many members may share each operation. By default, many
            tiny ones do.
    """

    def __init__(self, net: MLP, batching: Batching, most_together: int | None = None) -> None:
        check_batch_size(net, batching.batch_size)
        self.steps_an_epoch = batching.steps_an_epoch
        if (steps := batching.epochs * self.steps_an_epoch) > MAX_STEPS:
            raise ValueError(
                f"This run has {steps:,} steps, and the limit is {MAX_STEPS:,}. "
                "Use fewer epochs or larger batches."
            )
        self.net, self.batching, self.devices = net, batching, batching.data.devices
        self.most_together = most_together or members.fitting_the_cache(net, batching.batch_size)
        # Three products for each layer, and the optimiser costs about as much as 16 more rows.
        operations = 6 * net.weight_count * (batching.batch_size + 16) * len(batching.keys)
        self.hardware = self.devices.hardware.tuned(operations, steps)
        self.pacer = Pacer(self.devices.processes, self.hardware.slowest(operations, len(net.plan)))
        self._coming: Iterator[tuple[range, Chunk]] | None = None
        self._current: tuple[range, Any] = range(0), None
        self._has_diverged = False

    def init(self, params: Params, recipe: Recipe, scaling: Scaling | None) -> TrainState:
        """The state before the first step. `params` and `recipe` are stacked."""
        shared, count = (self.net, scaling), len(params.layers[0].w)
        is_large = count * self.net.weight_count >= MANY_WEIGHTS
        if isinstance(recipe, GivenOptimizer) or (self.hardware.platform != "cpu" and is_large):
            opt_state = members.for_each(
                start_optimizer, self.hardware, shared, (recipe, params), most_together=count
            )
        else:  # ours start from zeros, which NumPy makes without compiling
            one = jax.eval_shape(start_optimizer, *shared, *members.take((recipe, params), 0))
            opt_state = jax.tree.map(lambda like: np.zeros((count, *like.shape), like.dtype), one)
        return TrainState.start(params, opt_state, recipe, scaling)

    def model(self, state: TrainState) -> Params:
        return state.recipe.model(state.params, state.opt_state)

    def step(
        self, state: TrainState, most_epochs: int, active: np.ndarray, tick: Tick
    ) -> tuple[TrainState, np.ndarray]:
        if self.batching.data.source.streamed:
            return self._step_on_stream(state, active, tick)
        if state.epoch not in self._current[0]:
            self._coming = self._coming or self.batching.resident(state.epoch)
            self._current = next(self._coming)
        (epochs, chunk), steps = self._current, self.steps_an_epoch
        count = min(most_epochs, epochs.stop - state.epoch, self.pacer.steps_a_call // steps)
        count = 1 if self._has_diverged else max(1, count)
        first = (state.epoch - epochs.start) * steps
        chunk = chunk._replace(steps=range(first, first + count * steps))
        try:
            return self._train(state, [chunk], count, active, tick)
        except DivergenceError:
            if count == 1:
                raise
            self._has_diverged = True  # take the same steps again, to find the epoch
        return self.step(state, 1, active, tick)

    def _step_on_stream(
        self, state: TrainState, active: np.ndarray, tick: Tick
    ) -> tuple[TrainState, np.ndarray]:
        """Members that each have their own order cannot share a stream, so they take turns."""
        if (count := len(self.batching.order_keys)) == 1:
            with closing(self.batching.streamed(state.epoch)) as chunks:
                return self._train(state, chunks, 1, active, tick)
        turns = []
        for member, alone in enumerate(np.eye(count, dtype=bool) & active):
            own, losses = self._moving(state, slice(member, member + 1)), np.zeros((1, 1))
            if alone.any():
                with closing(self.batching.for_member(member).streamed(state.epoch)) as chunks:
                    own_tick = tick if member == active.argmax() else lambda steps: None
                    own, losses = self._train(own, chunks, 1, active[[member]], own_tick, member)
            turns.append((own.params, own.opt_state, own.first_loss, losses))
        params, opt_state, first_loss, losses = members.join(turns)
        return state._replace(params=params, opt_state=opt_state, first_loss=first_loss), losses

    def _moving(self, state: TrainState, group: slice) -> TrainState:
        names = "params", "opt_state", "recipe", "first_loss"
        return state._replace(**{name: members.take(getattr(state, name), group) for name in names})

    def _train(
        self,
        state: TrainState,
        chunks: Iterable[Chunk],
        epochs: int,
        active: np.ndarray,
        tick: Tick,
        first_member: int = 0,
    ) -> tuple[TrainState, np.ndarray]:
        """Take every step of `chunks`. Return the mean losses too, shaped (members, epochs)."""

        def check(is_sound: np.ndarray, losses: np.ndarray) -> None:
            if (has_failed := active & ~is_sound).any():
                member = int(has_failed.argmax())
                raise self._divergence(state, member, first_member + member, losses[member])

        first_loss = state.first_loss
        moving = self.devices.replicate((state.params, state.opt_state))
        total, rows = np.zeros((len(active), epochs)), np.zeros(epochs)
        for chunk in chunks:
            sizes, steps = chunk.sizes, chunk.steps
            losses = np.empty((len(active), len(steps)), chunk.data.x.dtype)
            refreshes = _refreshes(moving, steps)
            for start, stop in self.pacer.spans(steps, refreshes):
                moving = (
                    self.devices.replicate(_refreshed(moving)) if start in refreshes else moving
                )
                moving, values, finite = self._call(state, moving, chunk, (start, stop), active)
                values = np.asarray(values)[:, : stop - start]
                losses[:, start - steps.start : stop - steps.start] = values
                first_loss = np.where(np.isnan(first_loss), values[:, 0], first_loss)
                check(np.asarray(finite) & np.isfinite(values[:, -1]), values[:, -1])
                tick(stop - start)
            counts = sizes[steps.start : steps.stop].reshape(epochs, -1)
            total += np.einsum("mek,ek->me", losses.reshape(-1, *counts.shape), counts, dtype=float)
            rows += counts.sum(1)
        worst, target = abs(total / rows).max(1), self.batching.data.statistics.largest_target
        check(worst < BLOW_UP * np.maximum(abs(first_loss), max(1, target * target)), worst)
        params, opt_state = moving
        return state._replace(
            params=params, opt_state=opt_state, first_loss=first_loss
        ), total / rows

    def _call(
        self,
        state: TrainState,
        moving: Carry,
        chunk: Chunk,
        span: tuple[int, int],
        active: np.ndarray,
    ) -> tuple[Carry, NumArray, NumArray]:
        return members.for_each(
            train_steps,
            self.hardware,
            (self.net, self.hardware, state.scaling, chunk.data, chunk.sizes, *span),
            (state.recipe, moving, chunk.order, chunk.member_weights, chunk.seeds),
            most_together=self.most_together,
            active=active,
        )

    def _divergence(
        self, state: TrainState, member: int, number: int, loss: float
    ) -> DivergenceError:
        what = "the weights are not finite" if abs(loss) < BLOW_UP else f"the loss is {loss:.3g}"
        advice = "Lower the learning rate"
        if isinstance(state.recipe, GivenOptimizer):
            advice += ", scale the data, or leave out optimizer= to use the default recipe"
        if state.epoch == 0 and not self._is_finite_at(state, member):
            advice = (
                "The loss or its gradient is not finite even at the starting weights, so no "
                "learning rate will help. Check the scale of the data, and any function of your own"
            )
        who = "Training" if len(state.epochs) == 1 else f"Model {number}"
        return DivergenceError(f"{who} diverged in epoch {state.epoch + 1}: {what}. {advice}.")

    def _is_finite_at(self, state: TrainState, member: int) -> bool:
        source = self.batching.data.source
        params = members.take(self.devices.collect(state.params), member)
        params = state.scaling.inputs.fold(params) if state.scaling else params
        for x, y, weight in source.checked_batches():
            counted = slice(None) if weight is None else weight > 0
            outcome = len(x[counted]) and backprop(source.net, params, x[counted], y[counted])
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(outcome)):
                return False
        return True


def _is_soap(node: object) -> bool:
    return isinstance(node, soap.SoapState)


def _refreshes(moving: Carry, steps: range) -> list[int]:
    """Those of a chunk's `steps` before which SOAP refreshes its bases."""
    for state in filter(_is_soap, jax.tree.leaves(moving, _is_soap)):
        done = int(np.asarray(state.adam.count).max())  # members that have stopped lag behind
        return [steps.start + k - done for k in soap.refresh_steps(done, done + len(steps))]
    return []


def _refreshed(moving: Carry) -> Carry:
    def refresh(node: Any) -> Any:
        return soap.refreshed(jax.tree.map(local, node)) if _is_soap(node) else node

    with one_blas_thread():  # more would spin on, and take the cores from the next steps
        return jax.tree.map(refresh, moving, is_leaf=_is_soap)


class Pacer:
    """Cuts steps into calls that each take up to about `SECONDS_A_CALL`."""

    def __init__(self, processes: ProcessGroup, seconds_a_step: float) -> None:
        """`seconds_a_step` is a cautious guess, for the first call."""
        self.processes, self.steps_a_call = processes, _steps_for(seconds_a_step)

    def spans(self, steps: range, cuts: Sequence[int] = ()) -> Iterator[tuple[int, int]]:
        """The caller must wait for each span's result before it asks for the next."""
        start = steps.start
        self.processes.meet()
        while start < steps.stop:
            stop = min(steps.stop, start + self.steps_a_call, *(k for k in cuts if k > start))
            began = time.perf_counter()
            yield start, stop
            own = _steps_for((time.perf_counter() - began) / (stop - start))
            self.steps_a_call = min(self.processes.share(own))  # all must make the same calls
            start = stop


def _steps_for(seconds_a_step: float) -> int:
    return min(MOST_STEPS_A_CALL, 1 + int(SECONDS_A_CALL / max(seconds_a_step, 1e-9)))

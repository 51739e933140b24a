"""Epochs: train on every chunk, watch for divergence, validate, and note the best."""

import math
from collections.abc import Callable
from contextlib import closing

import jax
import numpy as np

from jaxnn.delta_rule import backprop
from jaxnn.training.chunks import Chunk
from jaxnn.training.pace import Pace
from jaxnn.training.results import DivergenceError, Progress
from jaxnn.training.runs import Run
from jaxnn.training.stacks import Stack
from jaxnn.training.steps import train_steps
from jaxnn.training.validation import score

BLOW_UP = 1e6  # a loss this many times what the start and the targets explain has diverged


class EpochRunner:
    """Moves runs forward in step: one, or several that differ in their keys, rates and rows.

    The arrays of a `Progress` that it is given stay valid.
    """

    def __init__(
        self, runs: list[Run], stack: Stack, on_steps: Callable[[int], object], one_at_a_time: bool
    ) -> None:
        self.runs, self.stack, self.on_steps = runs, stack, on_steps
        self.first = first = runs[0]  # for all that the runs have in common
        self.pace = Pace(first.data.devices.team)
        self.one_at_a_time = one_at_a_time or first.validation is not None
        self.epochs_a_deal = first.data.source.epochs_a_deal(first.layout)

    def advance(self, members: list[Progress]) -> list[Progress]:
        """Run the next epoch of the unfinished runs, or as many short ones as fit into one call."""
        going = {
            i: member for i, member in enumerate(members) if not self.runs[i].is_finished(member)
        }
        self.leader = min(going)  # whose steps the progress bar counts
        epochs = self._next_epochs(max(member.epoch for member in going.values()))
        groups = [{i: going[i]} for i in going] if self.first.is_streamed else [going]
        try:
            losses = np.concatenate([self._train(group, epochs) for group in groups])
        except DivergenceError:
            if len(epochs) == 1:
                raise
            self.one_at_a_time = True  # take the same steps again, to find the epoch
            return members
        going = {i: member for group in groups for i, member in group.items()}
        for member, own in zip(going.values(), losses, strict=True):
            member.history["loss"].extend(own.tolist())
        self._validate(going)
        return [going.get(i, member) for i, member in enumerate(members)]

    def _next_epochs(self, done: int) -> range:
        count = min(
            self.pace.steps_a_call // self.first.steps_an_epoch,
            self.epochs_a_deal - done % self.epochs_a_deal,
            self.first.schedule.epochs - done,
        )
        return range(done, done + (1 if self.one_at_a_time else max(1, count)))

    def _train(self, going: dict[int, Progress], epochs: range) -> np.ndarray:
        """Move `going` to the end of `epochs`. Return the mean losses, shaped (runs, epochs)."""
        runs = [self.runs[i] for i in going]
        streams = [run.data.chunks(run.layout, run.schedule, epochs) for run in runs]
        total, rows = np.zeros((len(runs), len(epochs))), np.zeros(len(epochs))
        with closing(streams[0]):  # only a lone run reads a stream that needs closing
            for number, chunks in enumerate(zip(*streams, strict=True)):
                _, _, sizes, steps = chunks[0]
                counts = sizes[steps.start : steps.stop].reshape(len(epochs), -1)
                losses = self._take_steps(going, chunks, epochs, number).reshape(-1, *counts.shape)
                total += np.einsum("rek,ek->re", losses, counts, dtype=np.float64)
                rows += counts.sum(1, dtype=np.float64)
        target = self.first.data.survey.largest_target
        for (i, member), worst in zip(going.items(), abs(total / rows).max(1), strict=True):
            if not worst < BLOW_UP * max(1, abs(member.first_loss or 0), target * target):
                raise self._divergence(i, member, worst)
        return total / rows

    def _take_steps(
        self, going: dict[int, Progress], chunks: tuple[Chunk, ...], epochs: range, number: int
    ) -> np.ndarray:
        """Train on one chunk for each run. Return the losses, shaped (runs, steps)."""
        first, (data, _, sizes, steps) = self.first, chunks[0]
        shared = first.step_net, first.data.devices.hardware, first.input_scaling, data, sizes
        seeds = [self._dropout_seed(self.runs[i], epochs.start, number) for i in going]
        losses = np.empty((len(going), len(steps)), sizes.dtype)
        for start, stop in self.pace.spans(steps):
            own = [
                (self.runs[i].recipe, (member.params, member.opt_state), chunk.order, seed)
                for (i, member), chunk, seed in zip(going.items(), chunks, seeds, strict=True)
            ]
            outcomes = self.stack.call(train_steps, (*shared, start, stop), own)
            spans = losses[:, start - steps.start : stop - steps.start]
            for i, span, (state, values, finite) in zip(going, spans, outcomes, strict=True):
                span[:] = np.asarray(values)[: len(span)]
                going[i] = going[i].after(state, epochs.stop, float(span[0]))
                if not (finite and math.isfinite(span[-1])):
                    raise self._divergence(i, going[i], span[-1])
            if min(going) == self.leader:
                self.on_steps(stop - start)
        return losses

    def _validate(self, going: dict[int, Progress]) -> None:
        members = [(held, going[i].params) for i in going if (held := self.runs[i].validation)]
        if not members:
            return
        scores = score(self.stack, members, self.first.input_scaling)
        for (i, member), metrics in zip(list(going.items()), scores, strict=True):
            for name, value in metrics.items():
                member.history[name].append(value)
            losses = member.history["val_loss"]
            if losses[-1] < (losses[member.best_epoch - 1] if member.best_epoch else math.inf):
                going[i] = member._replace(best_params=member.params, best_epoch=member.epoch)

    def _dropout_seed(self, run: Run, epoch: int, chunk: int) -> np.ndarray | None:
        if not run.net.has_training_mode:
            return None
        # One for each deal, whose steps are numbered straight through.
        return run.schedule.dropout_seed(epoch // self.epochs_a_deal, chunk)

    def _divergence(self, index: int, member: Progress, loss: float) -> DivergenceError:
        what = "the weights are not finite" if abs(loss) < BLOW_UP else f"the loss is {loss:.3g}"
        advice = "Lower the learning rate"
        if self.first.scaling is None:
            advice += ", scale the data, or leave out optimizer= to use the default recipe"
        if not self._start_is_finite(self.runs[index]):
            advice = (
                "The loss or its gradient is not finite even at the starting weights, so no "
                "learning rate will help. Check the scale of the data, and any function of your own"
            )
        who = "Training" if len(self.runs) == 1 else f"Model {index}"
        return DivergenceError(f"{who} diverged in epoch {member.epoch}: {what}. {advice}.")

    def _start_is_finite(self, run: Run) -> bool:
        params = run.for_raw_inputs(run.start().params)
        outcomes = (
            backprop(run.net, params, x, y) for x, y, _ in run.data.source.checked_batches()
        )
        return all(np.isfinite(leaf).all() for each in outcomes for leaf in jax.tree.leaves(each))

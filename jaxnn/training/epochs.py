"""Epochs: train on every chunk, watch for divergence, validate, and note the best."""

import math
from collections.abc import Callable
from contextlib import closing

import numpy as np

from jaxnn.training.results import DivergenceError, Progress
from jaxnn.training.runs import Run
from jaxnn.training.steps import Pace, train_steps

BLOW_UP = 1e6  # a loss this many times what the start and the targets explain has diverged


class EpochRunner:
    """Moves a run forward. The arrays of the `Progress` that it is given stay valid."""

    def __init__(self, run: Run, on_steps: Callable[[int], object], *, one_at_a_time: bool) -> None:
        self.run, self.on_steps, self.pace = run, on_steps, Pace()
        self.one_at_a_time = one_at_a_time or run.validation is not None
        self.epochs_a_deal = run.source.epochs_a_deal(run.layout)

    def advance(self, progress: Progress) -> Progress:
        """Run the next epoch, or as many short ones as fit into one compiled call."""
        epochs = self._next_epochs(progress.epoch)
        try:
            after, losses = self._train(progress, epochs)
        except DivergenceError:
            if len(epochs) == 1:
                raise
            self.one_at_a_time = True  # take the same steps again, to find the epoch
            return progress
        after.history["loss"].extend(losses)
        return self._validate(after)

    def _next_epochs(self, done: int) -> range:
        count = min(
            self.pace.steps_a_call // self.run.steps_an_epoch,
            self.epochs_a_deal - done % self.epochs_a_deal,
            self.run.schedule.epochs - done,
        )
        return range(done, done + (1 if self.one_at_a_time else max(1, count)))

    def _train(self, progress: Progress, epochs: range) -> tuple[Progress, list[float]]:
        run, first_loss = self.run, progress.first_loss
        fixed, state = (
            (run.net, run.recipe, run.input_scaling),
            (progress.params, progress.opt_state),
        )
        total, rows = np.zeros((2, len(epochs)))
        with closing(run.source.chunks(run.layout, run.schedule, epochs)) as chunks:
            for number, (data, order, sizes, steps) in enumerate(chunks):
                seed, losses = self._dropout_seed(epochs.start, number), []
                for start, stop in self.pace.spans(steps):
                    state, latest, finite = train_steps(
                        *fixed, state, data, order, sizes, seed, start, stop
                    )
                    losses.append(np.asarray(latest)[: stop - start])
                    first_loss = float(losses[0][0]) if first_loss is None else first_loss
                    if not (finite and math.isfinite(losses[-1][-1])):
                        raise self._divergence(epochs.stop, losses[-1][-1], first_loss)
                    self.on_steps(stop - start)
                counts = sizes[steps.start : steps.stop].reshape(len(epochs), -1)
                by_epoch = np.concatenate(losses).reshape(counts.shape)
                total += np.einsum("ek,ek->e", by_epoch, counts, dtype=np.float64)
                rows += counts.sum(1, dtype=np.float64)
        worst, target = abs(total / rows).max(), run.survey.largest_target
        if not worst < BLOW_UP * max(1, abs(first_loss or 0), target * target):
            raise self._divergence(epochs.stop, worst, first_loss)
        after = progress._replace(
            params=state[0], opt_state=state[1], epoch=epochs.stop, first_loss=first_loss
        )
        return after, (total / rows).tolist()

    def _validate(self, progress: Progress) -> Progress:
        if self.run.validation is None:
            return progress
        for name, value in self.run.validation.score(
            progress.params, self.run.input_scaling
        ).items():
            progress.history[name].append(value)
        losses = progress.history["val_loss"]
        if losses[-1] < (losses[progress.best_epoch - 1] if progress.best_epoch else math.inf):
            return progress._replace(best_params=progress.params, best_epoch=progress.epoch)
        return progress

    def _dropout_seed(self, epoch: int, chunk: int) -> np.ndarray | None:
        if not self.run.net.has_training_mode:
            return None
        # One for each deal, whose steps are numbered straight through.
        return self.run.schedule.dropout_seed(epoch // self.epochs_a_deal, chunk)

    def _divergence(self, epoch: int, loss: float, first_loss: float | None) -> DivergenceError:
        what = "the weights are not finite" if abs(loss) < BLOW_UP else f"the loss is {loss:.3g}"
        advice = "Lower the learning rate"
        if self.run.scaling is None:
            advice += ", scale the data, or leave out optimizer= to use the default recipe"
        if not math.isfinite(first_loss or 0):
            advice = "That was the first step: rescale the data, or check the starting weights"
        return DivergenceError(f"Training diverged in epoch {epoch}: {what}. {advice}.")

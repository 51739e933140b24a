"""One epoch: train on every chunk, watch for divergence, validate, and note the best."""

import math
from collections.abc import Callable
from contextlib import closing

import jax
import numpy as np

from jaxnn.training.results import DivergenceError, Progress
from jaxnn.training.runs import Run
from jaxnn.training.steps import Pace, Tally, train_steps

BLOW_UP = 1e6  # a loss this many times what the start and the targets explain has diverged


class EpochRunner:
    def __init__(self, run: Run, on_steps: Callable[[int], object]) -> None:
        self.run, self.on_steps, self.pace = run, on_steps, Pace()
        self.key_words = np.asarray(jax.random.key_data(run.key)).tolist()
        self.recipe, self.scaling = jax.device_put((run.recipe, run.input_scaling))

    def advance(self, progress: Progress) -> Progress:
        """Return the run one epoch further on. The arrays in `progress` stay valid."""
        progress, loss = self._train(progress)
        metrics = {"loss": loss}
        if self.run.validation:
            metrics |= self.run.validation.score(progress.params, self.scaling)
            earlier = progress.history["val_loss"]
            best = earlier[progress.best_epoch - 1] if progress.best_epoch else math.inf
            if metrics["val_loss"] < best:
                progress = progress._replace(best_params=progress.params, best_epoch=progress.epoch)
        for name, value in metrics.items():
            progress.history[name].append(value)
        return progress

    def _train(self, progress: Progress) -> tuple[Progress, float]:
        run, epoch, first_loss = self.run, progress.epoch + 1, progress.first_loss
        # Randomness depends on the key and the epoch alone, so a resumed run repeats it.
        shuffler = np.random.default_rng([*self.key_words, epoch]) if run.shuffle else None
        zero = np.zeros((), run.layout.dtype)
        state, rows = (progress.params, progress.opt_state, Tally(zero, zero)), 0
        with closing(run.source.chunks(run.layout, shuffler)) as chunks:
            for number, (data, order, steps) in enumerate(chunks):
                seed = self._dropout_seed(epoch, number)
                for start, stop in self.pace.spans(steps):
                    state, finite = train_steps(
                        run.net, self.recipe, self.scaling, state, data, order, seed, start, stop
                    )
                    rows += np.count_nonzero(order[start:stop] >= 0)
                    loss = float(state[2].total) / rows
                    first_loss = loss if first_loss is None else first_loss
                    self._check(epoch, loss, first_loss, bool(finite))
                    self.on_steps(stop - start)
        after = progress._replace(
            params=state[0], opt_state=state[1], epoch=epoch, first_loss=first_loss
        )
        return after, loss

    def _dropout_seed(self, epoch: int, chunk: int) -> np.ndarray | None:
        if not self.run.net.has_training_mode:
            return None
        return np.random.SeedSequence([*self.key_words, epoch], spawn_key=[chunk]).generate_state(2)

    def _check(self, epoch: int, loss: float, first_loss: float, weights_finite: bool) -> None:
        target = self.run.survey.largest_target
        if weights_finite and abs(loss) < BLOW_UP * max(1, abs(first_loss), target * target):
            return
        what = f"the loss reached {loss:.3g}"
        if math.isfinite(loss) and not weights_finite:
            what = "the weights are no longer finite"
        advice = "Lower the learning rate"
        if self.run.scaling is None:
            advice += ", scale the data, or leave out optimizer= to use the default recipe"
        if not math.isfinite(first_loss):
            advice = "That was the first step: rescale the data, or check the starting weights"
        raise DivergenceError(f"Training diverged in epoch {epoch}: {what}. {advice}.")

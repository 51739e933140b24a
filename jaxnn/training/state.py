"""The one state of a run, and early stopping, which notes its best epoch there."""

from typing import NamedTuple

import numpy as np
import optax
from jaxtyping import PyTree

from jaxnn.data.scaling import Scaling
from jaxnn.parameters import Params
from jaxnn.runtime import members


class TrainState(NamedTuple):
    """A run as it stood at the end of an epoch. Replacing it is one step that Ctrl-C cannot split.

    Every array, but for those in `scaling`, has a first axis of members.

    Attributes:
        params: They read scaled inputs.
        opt_state: Whatever the solver carries from step to step.
        recipe: The solver's settings that may differ between members, such as their rates.
        scaling: `None` if the network reads the data as it is.
        history: For each metric, one array an epoch. It is shared between states and only grows,
            so it may run ahead of `epochs`.
        epochs: How many each member has finished.
        converged: Whether the solver can do no more for a member.
        first_loss: That of the first step, against which divergence is judged.
        best_params: Those that the stopping rule has chosen to return, from `best_epoch`.
        lowest_epoch: The epoch with the lowest validation loss, which is `lowest_loss`.
    """

    params: Params
    opt_state: optax.OptState
    recipe: PyTree
    scaling: Scaling | None
    history: dict[str, list[np.ndarray]]
    epochs: np.ndarray
    converged: np.ndarray
    first_loss: np.ndarray
    best_params: Params | None
    best_epoch: np.ndarray
    lowest_epoch: np.ndarray
    lowest_loss: np.ndarray

    @classmethod
    def start(
        cls, params: Params, opt_state: optax.OptState, recipe: PyTree, scaling: Scaling | None
    ) -> TrainState:
        zeros = np.zeros(len(params.layers[0].w), int)
        never, unknown, worst = zeros > 0, zeros + np.nan, zeros + np.inf
        return cls(
            params, opt_state, recipe, scaling, {}, zeros, never, unknown, None, zeros, zeros, worst
        )

    @property
    def epoch(self) -> int:
        """That of the members which have gone farthest."""
        return int(self.epochs.max())

    def metrics(self) -> dict[str, float]:
        """The latest epoch's, for the first member that has run it."""
        member = self.epochs.argmax()
        return {name: float(each[self.epoch - 1][member]) for name, each in self.history.items()}

    def curves(self) -> dict[str, np.ndarray]:
        """The history so far, shaped (members, epochs)."""
        shape = self.epoch, len(self.epochs)
        return {name: np.reshape(each[: shape[0]], shape).T for name, each in self.history.items()}


class EarlyStopping(NamedTuple):
    """Goes by the validation loss.

    Attributes:
        patience: Stop after this many epochs without a lower loss.
        tolerance: Keep a later epoch too, if its loss is within this share of the lowest.
        together: Judge each this many members by their mean loss, so they share a best epoch.
    """

    patience: int | None = None
    tolerance: float = 0.0
    together: int = 1

    def judge(self, state: TrainState, params: Params, active: np.ndarray) -> TrainState:
        """Note the latest epoch, whose model is `params`, for the members that have run it."""
        loss = state.history["val_loss"][state.epoch - 1]
        loss = loss.reshape(-1, self.together).mean(1).repeat(self.together)
        is_lowest = active & (loss < state.lowest_loss)
        lowest = np.where(is_lowest, loss, state.lowest_loss)
        is_kept = is_lowest | (active & (loss < lowest * (1 + self.tolerance * np.sign(lowest))))
        return state._replace(
            best_params=members.select(is_kept, params, state.best_params or params),
            best_epoch=np.where(is_kept, state.epochs, state.best_epoch),
            lowest_epoch=np.where(is_lowest, state.epochs, state.lowest_epoch),
            lowest_loss=lowest,
        )

    def has_given_up(self, state: TrainState) -> np.ndarray:
        return state.epochs - state.lowest_epoch >= (self.patience or np.inf)

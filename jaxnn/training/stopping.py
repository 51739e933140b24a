"""The stopping rule: which epoch's parameters come back, and when to give up waiting for better."""

from typing import NamedTuple

import numpy as np

from jaxnn.parameters import Params
from jaxnn.runtime import members
from jaxnn.training.state import TrainState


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

    def judge(self, state: TrainState, params: Params, going: np.ndarray) -> TrainState:
        """Note the latest epoch, whose model is `params`, for the members that have run it."""
        loss = state.history["val_loss"][state.epoch - 1]
        loss = loss.reshape(-1, self.together).mean(1).repeat(self.together)
        is_lowest = going & (loss < state.lowest_loss)
        lowest = np.where(is_lowest, loss, state.lowest_loss)
        is_kept = is_lowest | (going & (loss < lowest * (1 + self.tolerance * np.sign(lowest))))
        return state._replace(
            best_params=members.select(is_kept, params, state.best_params or params),
            best_epoch=np.where(is_kept, state.epochs, state.best_epoch),
            lowest_epoch=np.where(is_lowest, state.epochs, state.lowest_epoch),
            lowest_loss=lowest,
        )

    def has_given_up(self, state: TrainState) -> np.ndarray:
        return state.epochs - state.lowest_epoch >= (self.patience or np.inf)

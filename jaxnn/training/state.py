"""The one state of a run."""

from typing import Any, NamedTuple

import numpy as np

from jaxnn.data.scaling import Scaling
from jaxnn.parameters import Params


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
    opt_state: Any
    recipe: Any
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
    def start(cls, params: Params, opt_state: Any, recipe: Any, scaling: Any) -> "TrainState":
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

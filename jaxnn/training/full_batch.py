"""Levenberg-Marquardt as the driver sees it: what it takes, where it starts, and one epoch."""

from collections.abc import Callable

import jax
import numpy as np
import optax

from jaxnn.data.dataset import Dataset
from jaxnn.data.scaling import Scaling, measure_scaling
from jaxnn.data.sources import UserRows
from jaxnn.network import MLP
from jaxnn.parameters import Params, draw_params
from jaxnn.runtime import members
from jaxnn.runtime.devices import Devices
from jaxnn.second_order import levenberg_marquardt as lm
from jaxnn.second_order.coordinates import Coordinates, in_float64
from jaxnn.second_order.objective import Objective, check_smooth
from jaxnn.second_order.residuals import WithDerivatives
from jaxnn.second_order.rows import open_rows
from jaxnn.training.driver import DivergenceError, Solver
from jaxnn.training.settings import Settings
from jaxnn.training.state import TrainState

DEFAULT_ITERATIONS = 200
FEWEST_ROWS = 10  # fewer cannot tell noise from signal: XOR would be taken for noise
_NAME = "solver='lm'"


def start(
    net: MLP, settings: Settings, devices: Devices, rows: UserRows
) -> tuple[Dataset, Solver, TrainState]:
    _check_settings(net, settings, devices)
    data = open_rows(net, settings.dtype, rows)
    first = first_params(net, settings, scaling := measure_scaling(net, data))

    def objective(scaling: Scaling) -> Objective:
        coordinates = Coordinates(first, scaling, settings.frozen)
        if settings.jacobian is None:
            return Objective(net, data, coordinates, _NAME)
        return WithDerivatives(net, data, coordinates, rows, settings.jacobian)

    solver = LevenbergMarquardt(objective, scaling, settings)
    return data, solver, solver.init()


def _check_settings(net: MLP, settings: Settings, devices: Devices) -> None:
    """Refuse what can be refused before any data is read."""
    check_smooth(net.objective, _NAME)
    check_layers(net, _NAME)
    unused = {
        "optimizer": settings.optimizer,
        "learning_rate": settings.learning_rates[0],
        "batch_size": settings.batch_size,
        "mesh": devices.mesh,
    }
    for name, value in unused.items():
        if value is not None:
            raise ValueError(
                f"{_NAME} works out each step from all the rows, on one device, so it takes no "
                f"{name}. Leave that out."
            )


def check_layers(net: MLP, user: str) -> None:
    if net.has_training_mode:
        raise ValueError(
            f"{user} needs each row to have a loss of its own that stays the same, which dropout "
            "and batch normalisation prevent. Leave them out."
        )


class LevenbergMarquardt:
    """The solver whose epoch is one iteration. It trains one member."""

    steps_an_epoch = 1

    def __init__(
        self, objective_for: Callable[[Scaling], Objective], scaling: Scaling, settings: Settings
    ) -> None:
        self.objective_for, self.settings = objective_for, settings
        self.objective = objective_for(scaling)

    def init(self) -> TrainState:
        coordinates = self.objective.coordinates
        own = lm.start(self.objective, coordinates.start, self.settings.weight_decays[0])
        return TrainState.start(*self._stacked(own), None, coordinates.scaling)

    def model(self, state: TrainState) -> Params:
        return state.params

    def step(
        self, state: TrainState, most_epochs: int, active: np.ndarray, tick: Callable[[int], object]
    ) -> tuple[TrainState, np.ndarray]:
        if state.scaling and state.scaling is not self.objective.coordinates.scaling:
            self.objective = self.objective_for(state.scaling)  # a checkpoint brings its own
        sets_decay = self.settings.weight_decays[0] is None and self.objective.rows >= FEWEST_ROWS
        own, loss = lm.iterate(self.objective, members.take(state.opt_state, 0), sets_decay)
        if not np.isfinite(loss):  # no step that raises the loss is ever taken
            raise DivergenceError(
                "The loss or its gradient is not finite at the starting weights. Check the scale "
                "of the data, and any function of your own."
            )
        tick(1)
        params, opt_state = self._stacked(own)
        converged = np.array([lm.has_converged(self.objective, own)])
        state = state._replace(params=params, opt_state=opt_state, converged=converged)
        return state, np.array([[loss]])

    def _stacked(self, own: lm.State) -> tuple[Params, lm.State]:
        params = optax.tree.cast(
            self.objective.coordinates.params(own.weights), self.settings.dtype
        )
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], (params, own))


def first_params(net: MLP, settings: Settings, scaling: Scaling, steepness: float = 1) -> Params:
    """The user's, or random weights whose units bend all over the inputs' range.

    With few inputs, each unit is also steep enough to have a part of the range to itself, as
    Nguyen and Widrow proposed. Fine detail would otherwise be taken for noise before it was found.
    """
    if settings.params is not None:
        return scaling.inputs.unfold(in_float64(settings.params))
    (key,) = settings.keys
    params = in_float64(draw_params(net, np.array(key, np.uint32), None, np.dtype(np.float32)))
    rng, inputs = np.random.default_rng(key), max(1, scaling.informative.sum())
    for number, (w, b, _) in enumerate(params.layers[:-1]):
        if b is not None:
            b[:] = rng.uniform(-1, 1, len(b))
        if b is not None and number == 0:
            slope = 0.7 * len(b) ** (1 / inputs)  # for inputs between -1 and 1, not standardised
            w *= steepness * max(1, slope / np.sqrt(3) / np.linalg.norm(w, axis=0).mean())
            b *= steepness * max(1, slope)
    return in_float64(scaling.start(params))

"""`fit_residuals`: physics-informed fits, by the Levenberg-Marquardt solver that `fit` has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxnn import activations
from jaxnn.checks.arguments import flag
from jaxnn.data.scaling import Scaling, measure_scaling
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime import members
from jaxnn.runtime.devices import using_float64
from jaxnn.runtime.prediction import outputs_of
from jaxnn.second_order import levenberg_marquardt as lm
from jaxnn.second_order.coordinates import Coordinates
from jaxnn.second_order.residuals import Residuals
from jaxnn.second_order.rows import open_rows
from jaxnn.second_order.terms import Unknowns, as_term, label
from jaxnn.training import full_batch
from jaxnn.training.driver import Callback, FitResult, Run, train
from jaxnn.training.settings import Settings, checked
from jaxnn.training.state import EarlyStopping, TrainState

_NAME = "fit_residuals"
_STEEPNESS = 0.3  # of `fit`'s first layer. From steeper ones, a shock can hide between the points
_BALANCED = 0.9  # the share of the iterations that may have the terms balanced


def fit_residuals(
    net: MLP,
    terms: Sequence[tuple[Any, ...]],
    *,
    unknowns: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    params: Params | None = None,
    dtype: DTypeLike | None = None,
    key: Array | int = 0,
    callback: Callback | None = None,
    progress: bool | None = None,
) -> FitResult:
    """Fit a network to equations, such as a differential equation and its boundary conditions.

    The loss is the sum, over the terms, of the mean squared residual. It is minimised by
    Levenberg-Marquardt in float64. The arguments not listed here are as in `fit(solver="lm")`.

    Args:
        net: The network, with a smooth activation such as `"tanh"`. Its `loss` is not used.
        terms: Tuples `(function, points, *arrays)`, with raw inputs as the points.
            `function(u, point, *values, **unknowns)` gets the network as a function of one point,
            and one row of each array. It returns one residual, or a vector of them.
        unknowns: Constants to fit too, by name, each with a first guess.

    Examples:
        >>> import jax, jaxnn, numpy as np
        >>> decay = (lambda u, t: jax.jacfwd(u)(t)[0] + u(t), np.linspace(0, 1, 20))
        >>> start = (lambda u, t: u(t) - 1, [0.0])
        >>> net = jaxnn.MLP((1, 8, 1), activation="tanh")
        >>> result = jaxnn.fit_residuals(net, [decay, start])
        >>> print(f"{jaxnn.predict(net, result.params, [1.0]).item():.4f}")  # 1 / e
        0.3679
    """
    show = None if progress is None else flag("progress", progress)
    common = epochs, None, None, params, (), dtype, False, None
    settings = checked(Settings((key,), (None,), (0,), *common, "lm"), net, False)
    settings = replace(settings, epochs=settings.epochs or full_batch.DEFAULT_ITERATIONS)
    full_batch.check_layers(net, _NAME)
    net = replace(net, loss="mse", output=net.plan[-1].activation, label_smoothing=0)
    constants = Unknowns(unknowns or {})
    with using_float64():
        own = [as_term(net, number, term, constants) for number, term in enumerate(terms or [()])]
    points = np.vstack([term.arrays[0] for term in own])
    data = open_rows(net, settings.dtype, (points, np.zeros((len(points), net.sizes[-1])), None))

    def objective(scaling: Scaling) -> Residuals:
        first = full_batch.first_params(net, settings, scaling, _STEEPNESS)
        return Residuals(net, data, Coordinates(first, scaling, (), constants.guesses), own, _NAME)

    scaling = measure_scaling(net, data)._replace(output_scale=np.ones(net.sizes[-1]))
    if net.plan[-1].activation is activations.linear:
        scaling = _with_output_scale(objective(scaling), points[:: 1 + len(points) // 1000])
    solver = _Continuation(objective, scaling, settings)
    if (number := solver.objective.first_not_finite()) is not None:
        raise ValueError(
            f"In {label(number, terms[number])}, the residual or its gradient is not finite at the "
            "starting weights. Look for a division by zero, or a root or logarithm of a negative "
            "number. output='softplus' keeps the network positive."
        )
    run = Run(net, data, solver, settings.epochs or 0, None, EarlyStopping())

    def finish(state: TrainState) -> FitResult:
        found = solver.objective.coordinates.unknowns(members.take(state.opt_state, 0).weights)
        return replace(run.results(state)[0], unknowns=constants.by_name(found))

    return train(run, solver.init(), finish, callback=callback, show=show)


def _with_output_scale(objective: Residuals, points: np.ndarray) -> Scaling:
    """There are no targets to measure, so measure a rough solution.

    That is one Gauss-Newton step from a last layer of zeros, which moves only that layer.
    """
    old, scaling = objective.coordinates, objective.coordinates.scaling
    *hidden, last = old.like.layers
    zeroed = Params((*hidden, jax.tree.map(np.zeros_like, last)))
    new = Coordinates(zeroed, scaling, (), old.guesses)
    flat = Residuals(objective.net, objective.data, new, objective.terms, _NAME)
    with flat.computing():
        gradient = flat.evaluate(new.start, new.start, flat.even_weights).gradient
        if not np.isfinite(gradient).all():
            return scaling
        system = flat.linearise(new.start, flat.even_weights)
        move = system.inverse(np.full(new.size, 1e-4 * flat.rows)).times(gradient)
        params = new.params(new.start - move)
        u = np.asarray(outputs_of(flat.net, params, scaling.inputs.apply(points)))
    shift = u.mean(0) * flat.net.bias
    spread = np.sqrt(((u - shift) ** 2).mean(0))
    return scaling._replace(output_shift=shift, output_scale=np.where(spread > 0, spread, 1))


class _Continuation(full_batch.LevenbergMarquardt):
    """Solves with the terms balanced first, or a huge one would leave the others no room to move.

    If a residual remains, it goes back to the corner of the L-curve (Reginska's rule), since later
    iterations fit noise by spikes between the points. A few on the user's own loss end the run.
    """

    objective: Residuals
    corner: tuple[float, lm.State] | None = None  # the least squared residual times weight norm
    is_balanced = True

    def step(
        self, state: TrainState, most_epochs: int, active: np.ndarray, tick: Callable[[int], object]
    ) -> tuple[TrainState, np.ndarray]:
        state, loss = super().step(state, most_epochs, active, tick)
        own, is_done = state.opt_state, self._is_finer_than_dtype(state)
        if is_done or not self.is_balanced:
            is_done |= not np.isnan(own.residual_norms).any()  # the window has filled again
            return state._replace(converged=np.array([is_done])), loss
        here = own.residual_norms[0, -1] * np.linalg.norm(own.weights), own
        self.corner = min(self.corner or here, here, key=lambda pair: pair[0])
        if state.converged[0] or state.epoch + 1 >= int(_BALANCED * (self.settings.epochs or 0)):
            own, self.is_balanced = members.take(self.corner[1], 0), False
            mean = np.exp(np.log(np.where(own.output_weights, own.output_weights, 1)).mean())
            own = own._replace(
                output_weights=np.full_like(own.output_weights, mean),
                residual_norms=np.full_like(own.residual_norms, np.nan),
            )
            params, own = self._stacked(own)
            state = state._replace(params=params, opt_state=own, converged=np.array([False]))
        return state, loss

    def _is_finer_than_dtype(self, state: TrainState) -> bool:
        """Whether rounding the weights, as `state.params` does, adds a tenth to the residuals."""
        if state.epoch % 4 != 3:  # it costs a pass over the points
            return False
        objective, (own, params) = self.objective, members.take((state.opt_state, state.params), 0)
        rounded = objective.coordinates.weights(params, objective.coordinates.unknowns(own.weights))
        with objective.computing():
            totals = objective.evaluate(rounded, rounded, own.output_weights)
        return bool(objective.residual_norm(totals) > 1.1 * own.residual_norms[-1])

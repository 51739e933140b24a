"""Levenberg-Marquardt, with weight decay that is set from the data as the fit goes on."""

import math
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from jaxnn.second_order.gauss_newton import Evidence, Inverse, System
from jaxnn.second_order.objective import EXACT, Objective, Totals

# The objective is a sum over the rows, so these three are multiplied by their number.
FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-2, 1e-15, 1e6
FIRST_DECAY = 1e-7  # far too little: a decay that started high would hide the signal for good
LEAST_DECAY, MOST_DECAY = 1e-13, 1e3

LEAST_DECAY_FOR_LABELS = 0.03  # classes that can be told apart would drive the weights up for ever
CAUTION = 2.0  # a network also chooses its features, which the effective number leaves out
MOST_CHANGE = 3.0  # a factor on a decay or an output's weight, so that the fit can keep up
MOST_CORRECTIONS = 8
WINDOW, TOLERANCE = 10, 0.05  # see has_converged


class State(NamedTuple):
    """Levenberg-Marquardt between two iterations, in NumPy arrays.

    Attributes:
        weights: The learnt parameters as one float64 vector, for standardised data.
        damping: What is added to the Gauss-Newton matrix's diagonal, to shorten the step.
        decay: The L2 penalty on each weight.
        output_weights: How much each output's loss counts.
        determined: The effective number of parameters: those that the data settles.
        residual_norms: The last few iterations'.
        iteration: How many have been made.
    """

    weights: np.ndarray
    damping: float
    decay: np.ndarray
    output_weights: np.ndarray
    determined: float
    residual_norms: np.ndarray
    iteration: int


def start(objective: Objective, weights: np.ndarray, decay: float | None) -> State:
    decay = FIRST_DECAY if decay is None else max(decay, LEAST_DECAY)
    decays, residual_norms = (
        np.full(len(weights), decay * objective.rows),
        np.full(2 * WINDOW, np.nan),
    )
    damping = FIRST_DAMPING * objective.rows
    return State(weights, damping, decays, objective.even_weights, 0.0, residual_norms, 0)


def iterate(objective: Objective, state: State, sets_decay: bool) -> tuple[State, float]:
    """Return the next state, and the network's mean loss before the step."""
    with objective.computing():
        before = objective.evaluate(state.weights, state.weights, state.output_weights)
        if not np.isfinite(before.gradient).all():
            return state, math.nan
        system = objective.linearise(state.weights, state.output_weights)
        moved, after = step(objective, state, system, before)
        residual_norms = np.append(state.residual_norms[1:], objective.residual_norm(after))
        moved = moved._replace(residual_norms=residual_norms, iteration=state.iteration + 1)
        if state.iteration % 2:  # not each time, since it costs half as much as the step
            moved = adapt(objective, moved, state.weights, system, after, sets_decay)
    return moved, before.loss / objective.rows


def step(objective: Objective, state: State, system: System, now: Totals) -> tuple[State, Totals]:
    """Raise the damping until a step lowers the objective."""
    value, gradient = _value(state, state.weights, now), now.gradient + state.decay * state.weights
    damping, growth = state.damping, 2.0
    while damping <= MOST_DAMPING * objective.rows:
        try:
            inverse = system.inverse(state.decay + damping)
        except LinAlgError:
            damping = damping * 10
            continue
        move = -inverse.times(gradient)
        predicted = (damping * move - gradient) @ move / 2
        if abs(predicted) <= 1e-14 * abs(value):  # any gain would be lost in rounding
            break
        weights, then = corrected(
            objective, state._replace(damping=damping), inverse, move, predicted
        )
        if (gain := value - _value(state, weights, then)) > 0 and predicted > 0:
            # Nielsen's rule: the nearer the gain came to the predicted one, the less damping.
            damping = damping * max(1 / 3, 1 - (2 * min(gain / predicted, 1) - 1) ** 3)
            damping = max(damping, LEAST_DAMPING * objective.rows)
            return state._replace(weights=weights, damping=damping), then
        damping, growth = damping * growth, growth * 2
    return state, now


def corrected(
    objective: Objective, state: State, inverse: Inverse, move: np.ndarray, predicted: float
) -> tuple[np.ndarray, Totals]:
    """The chord method: solve again with the same matrix, for the errors at the move's end.

    Like geodesic acceleration, that bends the move along a curved valley.
    """
    base = state.weights
    totals = objective.evaluate(base + move, base, state.output_weights)
    for _ in range(MOST_CORRECTIONS):
        gradient = totals.gradient + state.decay * (base + move) + state.damping * move
        bent = move - inverse.times(gradient)
        bent_totals = objective.evaluate(base + bent, base, state.output_weights)
        gain = _value(state, base + move, totals) - _value(state, base + bent, bent_totals)
        if gain > 0:
            move, totals = bent, bent_totals
        if not gain > predicted / 50:
            break
    return base + move, totals


def adapt(
    objective: Objective,
    state: State,
    base: np.ndarray,
    system: System,
    totals: Totals,
    sets_decay: bool,
) -> State:
    """Bayesian regularisation: set the decays and the outputs' weights from the evidence.

    `system` was made at `base`, before the step, and `totals` after it.
    """
    groups, rows = objective.coordinates.groups, objective.rows
    try:
        inverse = system.inverse(state.decay)
    except LinAlgError:  # too little decay even to tell
        return state._replace(decay=state.decay * MOST_CHANGE) if sets_decay else state
    evidence = Evidence.of(inverse, groups, state.weights)
    state = state._replace(determined=evidence.effective.sum())
    if not sets_decay:
        return state
    # Generalised cross-validation: the variance of the errors that new rows would show.
    leverages = objective.leverages(base, state.output_weights, inverse, state.determined)
    variance = objective.dispersion(totals) / np.maximum(1 - leverages / rows, 1e-3) ** 2
    wanted = evidence.decay(CAUTION * (state.output_weights * variance).mean())
    squares = state.weights**2
    least = LEAST_DECAY_FOR_LABELS if objective.has_labels else LEAST_DECAY * rows
    decay = _towards(state.decay, np.clip(wanted[groups], least, MOST_DECAY * rows))
    if decay @ squares > 2 * state.decay @ squares:  # still rising fast: restart the window
        state = state._replace(residual_norms=np.full_like(state.residual_norms, np.nan))
    output_weights = _towards(state.output_weights, objective.output_weights(variance))
    return state._replace(decay=decay, output_weights=output_weights)


def has_converged(objective: Objective, state: State) -> bool:
    """Whether the residual norm changes by little, beside its own estimation error."""
    earlier, later = state.residual_norms.reshape(2, WINDOW).mean(1)
    estimation_error = later * max(state.determined, 1) / objective.targets
    return bool(abs(earlier - later) <= TOLERANCE * estimation_error + EXACT)


def _value(state: State, weights: np.ndarray, totals: Totals) -> float:
    """The penalised objective: the weighted losses plus the weight decay."""
    value = state.output_weights @ totals.losses + state.decay @ weights**2 / 2
    return value if np.isfinite(value) else math.inf


def _towards(old: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.clip(np.where(np.isnan(wanted), old, wanted), old / MOST_CHANGE, old * MOST_CHANGE)

"""Temperature scaling: one factor on the last layer, so that probabilities match held-out rows."""

import jax
import numpy as np
from scipy import optimize, special

from jaxnn.parameters import Params

_CAUTION = 3.0  # a few rows, all right, would otherwise ask for certainty


def with_factor(params: Params, factor: float) -> Params:
    last = jax.tree.map(lambda leaf: np.asarray(leaf) * np.float32(factor), params.layers[-1])
    return Params((*params.layers[:-1], last))


def best_factor(z: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    z, weight = z.astype(np.float64), weight / weight.mean()

    def cost(log_factor: float) -> float:
        scaled = np.exp(log_factor) * z
        if y.ndim == 1:
            losses = special.logsumexp(scaled, 1) - scaled[np.arange(len(y)), y]
        else:
            losses = (np.logaddexp(0, scaled) - y * scaled).sum(1)
        return (weight * losses).sum() + _CAUTION * log_factor**2

    return np.exp(optimize.minimize_scalar(cost, bounds=(-1.5, 1.5), options={"xatol": 1e-3}).x)

"""Temperature scaling: one factor on the last layer, so that probabilities match held-out rows."""

import jax
import numpy as np
from scipy import optimize, special

from jaxnn.checks.batches import Batch
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime.members import stack
from jaxnn.sklearn.ensemble import mean_z

_CAUTION = 3.0  # a few rows, all right, would otherwise ask for certainty
_MOST_NUMBERS = 2**22  # logits that are enough to fix one factor


def calibrated(net: MLP, members: list[Params], held_out: list[Batch]) -> list[Params]:
    """`held_out` has, for each member, rows that it was not trained on."""
    logits, targets, weights = [], [], []
    for params, (x, y, weight) in zip(members, held_out, strict=True):
        logits.append(mean_z(net, stack([params]), x))
        targets.append(y)
        weights.append(np.ones(len(y)) if weight is None else weight)
        if sum(z.size for z in logits) > _MOST_NUMBERS:
            break
    factor = np.float32(best_factor(*map(np.concatenate, (logits, targets, weights))))
    return [
        Params((*params.layers[:-1], jax.tree.map(lambda leaf: leaf * factor, params.layers[-1])))
        for params in members
    ]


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

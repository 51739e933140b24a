"""Smooth functions with known values, from the literature on surrogates. Inputs are uniform."""

from typing import NamedTuple

import numpy as np

from jaxnn import MLP


def wave(a, b):
    return np.sin(3 * a) * np.exp(-(b**2)) + a * b / 2


def ishigami(a, b, c):
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


def borehole(radius, reach, upper, upper_head, lower, lower_head, length, conductivity):
    log = np.log(reach / radius)
    resistance = 1 + 2 * length * upper / (log * radius**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (log * resistance)


def friedman(a, b, c, d, e, *unused):
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def chirp(a):
    return a * np.sin(12 * a)


RANGES = {
    wave: [(-1, 1)] * 2,
    ishigami: [(-np.pi, np.pi)] * 3,
    borehole: [
        (0.05, 0.15), (100, 50000), (63070, 115600), (990, 1110),
        (63.1, 116), (700, 820), (1120, 1680), (9855, 12045),
    ],
    friedman: [(0, 1)] * 10,
    chirp: [(0, 1)],
}  # fmt: skip


class Problem(NamedTuple):
    net: MLP
    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    truth: np.ndarray  # at x_test, without noise
    noise: float

    def error(self, outputs):
        """The root mean square error at `x_test`, over the standard deviation of the truth."""
        return float(np.sqrt(np.mean((np.ravel(outputs) - self.truth) ** 2)) / self.truth.std())


def problem(function, rows, hidden, noise=0.0, seed=0):
    """`noise` is a share of the truth's standard deviation."""
    rng, (low, high) = np.random.default_rng(seed), np.transpose(RANGES[function])
    x, x_test = rng.uniform(low, high, (rows, len(low))), rng.uniform(low, high, (2000, len(low)))
    truth = function(*x_test.T)
    noise *= truth.std()
    net = MLP((len(low), *hidden, 1), activation="tanh")
    return Problem(net, x, function(*x.T) + rng.normal(0, noise, rows), x_test, truth, noise)

"""Three smooth regressions with tens of thousands of rows. Each maps the unit cube to targets."""

import numpy as np
from scipy.stats import norm


def smooth(u):
    """Friedman's function with a quicker term added. Four of the ten inputs play no part."""
    a, b, c, d, e, f, *_ = u.T
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 7 * np.sin(6 * d) * e * f


def options(u):
    """The Black-Scholes price of a call whose strike is 1."""
    spot, years, rate, volatility = ([0.5, 0.1, 0, 0.05] + u * [1, 2, 0.1, 0.6]).T
    spread = volatility * np.sqrt(years)
    d = (np.log(spot) + rate * years) / spread + spread / 2
    return spot * norm.cdf(d) - np.exp(-rate * years) * norm.cdf(d - spread)


def emulator(u):
    """A driven Duffing oscillator's position at 64 times, by the semi-implicit Euler method."""
    spring, friction, cubic, force, frequency = ([1, 0.1, 0, 0, 0.5] + u * [2, 0.4, 1, 1, 1.5]).T
    position, speed, path, dt = np.ones(len(u)), np.zeros(len(u)), [], 0.01
    for time in dt * np.arange(1024):
        pull = spring * position + cubic * position**3 + friction * speed
        speed = speed + dt * (force * np.cos(frequency * time) - pull)
        path.append(position := position + dt * speed)
    return np.transpose(path[15::16])


SHAPES = {smooth: (60_000, 10), options: (60_000, 4), emulator: (40_000, 5)}


def split(function):
    """Standardised, with three quarters of the rows for training."""
    u = np.random.default_rng(0).random(SHAPES[function])
    y, rows = function(u).reshape(len(u), -1), len(u) * 3 // 4
    x, y = np.float32((u - u.mean(0)) / u.std(0)), np.float32((y - y.mean(0)) / y.std(0).mean())
    return x[:rows], y[:rows], x[rows:], y[rows:]

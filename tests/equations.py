"""Differential equations with known solutions, for the tests and the benchmarks."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import qmc

import jaxnn

PI, VISCOSITY = np.pi, 0.01 / np.pi


class Problem(NamedTuple):
    """On a rectangle, with the solution given on the first few of its `SIDES`."""

    residual: Callable
    truth: Callable
    low: tuple[float, float] = (0, 0)
    sides: int = 3
    inside: int = 1000
    on_edges: int = 210
    hidden: tuple[int, ...] = (20, 20)

    @property
    def net(self):
        return jaxnn.MLP((2, *self.hidden, 1), activation="tanh")

    def terms(self, unit=(1, 1), origin=(0, 0), size=1, level=0):
        """For the coordinates `origin + unit * point` and the solution `level + size * u`."""
        unit, origin = np.array(unit, float), np.array(origin, float)

        def equation(u, point):
            plain = (point - origin) / unit
            return size * self.residual(lambda p: (u(origin + unit * p) - level) / size, plain)

        inside = qmc.scale(qmc.Halton(2, seed=0).random(self.inside), self.low, (1, 1))
        edges = np.random.default_rng(0).uniform(self.low, 1, (self.on_edges, 2))
        for part, (axis, end) in zip(np.array_split(edges, self.sides), SIDES, strict=False):
            part[:, axis] = end or self.low[axis]
        known = origin + unit * edges, level + size * self.truth(edges)
        return [(equation, origin + unit * inside), (measured, *known)]

    def error(self, predict):
        """The relative L2 error."""
        new = np.random.default_rng(1).uniform(self.low, 1, (5000, 2))
        return np.linalg.norm(predict(new)[:, 0] - self.truth(new)) / np.linalg.norm(
            self.truth(new)
        )


SIDES = (0, 0), (0, 1), (1, 0), (1, 1)  # an axis, and whether at its upper end


def measured(u, point, value, **unknowns):
    return u(point) - value


def poisson(u, point):
    source = 5 * PI**2 * jnp.sin(PI * point[0]) * jnp.sin(2 * PI * point[1])
    return jnp.trace(jax.hessian(u)(point)[0]) + source


def heat(u, point, diffusivity=0.4):
    return jax.jacfwd(u)(point)[0, 1] - diffusivity * jax.hessian(u)(point)[0, 0, 0]


def burgers(u, point):
    by_x, by_t = jax.jacfwd(u)(point)[0]
    return by_t + u(point)[0] * by_x - VISCOSITY * jax.hessian(u)(point)[0, 0, 0]


def cole_hopf(points):
    nodes, weights = np.polynomial.hermite.hermgauss(200)
    y = points[:, :1] - 2 * np.sqrt(VISCOSITY * points[:, 1:]) * nodes
    f = weights * np.exp(-np.cos(PI * y) / (2 * PI * VISCOSITY) - 50)
    return -(f * np.sin(PI * y)).sum(1) / f.sum(1)


PROBLEMS = {
    "poisson": Problem(
        poisson, lambda p: np.sin(PI * p[:, 0]) * np.sin(2 * PI * p[:, 1]), sides=4, on_edges=200
    ),
    "heat": Problem(heat, lambda p: np.sin(PI * p[:, 0]) * np.exp(-0.4 * PI**2 * p[:, 1])),
    "burgers": Problem(burgers, cole_hopf, (-1, 0), 3, 4000, 300, (20, 20, 20)),
}

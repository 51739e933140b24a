"""Differential equations beside DeepXDE, and few exact samples beside SMT's kriging.

Every time includes compiling.
"""

import argparse
import contextlib
import io
import os
import sys
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from harness import describe_machine, in_fresh_process
from scipy.stats import qmc

import jaxnn
from jaxnn.sklearn import MLPRegressor

sys.path.append(str(Path(__file__).parents[1]))
from equations import PI, PROBLEMS, VISCOSITY
from surrogates import ishigami

OTHER_UNITS = {"unit": (0.01, 3600), "origin": (0.02, 0), "size": 50, "level": 300}


def by_jaxnn(name, unit=(1, 1), origin=(0, 0), size=1, level=0):
    problem, start = PROBLEMS[name], time.perf_counter()
    terms = problem.terms(unit, origin, size, level)
    params = jaxnn.fit_residuals(problem.net, terms, progress=False).params
    seconds = time.perf_counter() - start

    def predict(points):
        return (jaxnn.predict(problem.net, params, origin + unit * points) - level) / size

    return problem.error(predict), seconds


def by_deepxde(name):
    """The same network and number of points: 5,000 steps of Adam, then 5,000 of L-BFGS."""
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde

    def equation(p, u):
        bend = dde.grad.hessian(u, p, i=0, j=0)
        if name == "poisson":
            source = 5 * PI**2 * (PI * p[:, :1]).sin() * (2 * PI * p[:, 1:]).sin()
            return bend + dde.grad.hessian(u, p, i=1, j=1) + source
        by_x, by_t = (dde.grad.jacobian(u, p, j=j) for j in (0, 1))
        return by_t - 0.4 * bend if name == "heat" else by_t + u * by_x - VISCOSITY * bend

    def is_known(point, on_boundary):
        return on_boundary and (problem.sides == 4 or not np.isclose(point[1], 1))

    dde.config.set_default_float("float64")
    dde.config.set_random_seed(0)
    problem, start = PROBLEMS[name], time.perf_counter()
    box = dde.geometry.Rectangle(problem.low, (1, 1))
    known = dde.icbc.DirichletBC(box, lambda p: problem.truth(p)[:, None], is_known)
    data = dde.data.PDE(box, equation, known, problem.inside, 4 * problem.on_edges // problem.sides)
    model = dde.Model(data, dde.nn.FNN(list(problem.net.sizes), "tanh", "Glorot normal"))
    dde.optimizers.set_LBFGS_options(maxiter=5000)
    with contextlib.redirect_stdout(io.StringIO()):
        model.compile("adam", lr=1e-3)
        model.train(iterations=5000, display_every=10**6)
        model.compile("L-BFGS")
        model.train(display_every=10**6)
    return problem.error(model.predict), time.perf_counter() - start


def equations():
    for name in PROBLEMS:
        ours, theirs = in_fresh_process(by_jaxnn, name), in_fresh_process(by_deepxde, name)
        print(
            "{}: jaxnn {:.1e} in {:.1f} s, DeepXDE {:.1e} in {:.0f} s".format(name, *ours, *theirs),
            f"jaxnn in other units {by_jaxnn(name, **OTHER_UNITS)[0]:.1e}",
            sep="; ",
        )


def franke(u):
    a, b = 9 * u.T
    return (
        0.75 * np.exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4)
        + 0.75 * np.exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
        + 0.5 * np.exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
        - 0.2 * np.exp(-((a - 4) ** 2) - (b - 7) ** 2)
    )


def functions():
    """Each one's inputs, its form on the unit cube, and its number of samples."""
    from smt import problems

    def on_cube(problem):
        return len(problem.xlimits), lambda u: problem(qmc.scale(u, *problem.xlimits.T))[:, 0]

    return {
        "Branin": (*on_cube(problems.Branin()), 40),
        "Franke": (2, franke, 60),
        "Ishigami": (3, lambda u: ishigami(*(2 * PI * u.T - PI)), 150),
        "borehole": (*on_cube(problems.WaterFlow()), 80),
        "wing weight": (*on_cube(problems.WingWeight()), 100),
        "robot arm": (*on_cube(problems.RobotArm(ndim=4)), 150),
        "Rosenbrock": (*on_cube(problems.Rosenbrock(ndim=4)), 120),
        "torsion": (*on_cube(problems.TorsionVibration()), 150),
    }


def relative_error(predicted, truth):
    return np.sqrt(np.mean((predicted.ravel() - truth.ravel()) ** 2)) / truth.std()


def kriging(seeds=3):
    from smt.surrogate_models import KRG

    rows = []
    for name, (inputs, f, count) in functions().items():
        new, errors, times = np.random.default_rng(0).random((2000, inputs)), [], []
        for seed in range(seeds):
            u, start = qmc.LatinHypercube(inputs, seed=seed).random(count), time.perf_counter()
            ours = MLPRegressor(solver="lm", random_state=seed).fit(u, f(u))
            times.append(time.perf_counter() - start)
            theirs = KRG(print_global=False, n_start=3, hyper_opt="Cobyla")
            theirs.set_training_values(u, f(u))
            theirs.train()
            both = ours.predict(new), theirs.predict_values(new)
            errors.append([relative_error(each, f(new)) for each in both])
        rows.append(found := np.exp(np.log(errors).mean(0)))
        print(f"{name}: jaxnn {found[0]:.1e}, kriging {found[1]:.1e}; at most {max(times):.1f} s")
    print("geometric means: jaxnn {:.4f}, kriging {:.4f}".format(*np.exp(np.log(rows).mean(0))))


def derivatives(seeds=5):
    from smt.problems import WaterFlow

    problem, net, errors = WaterFlow(), jaxnn.MLP((8, 24, 24, 1), activation="tanh"), []
    new = np.random.default_rng(0).uniform(*problem.xlimits.T, (2000, 8))
    for seed in range(seeds):
        x = qmc.scale(qmc.LatinHypercube(8, seed=seed).random(20), *problem.xlimits.T)
        for slopes in (None, np.stack([problem(x, kx=j) for j in range(8)], -1)):
            params = jaxnn.fit(net, x, problem(x), solver="lm", jacobian=slopes).params
            errors.append(relative_error(jaxnn.predict(net, params, new), problem(new)))
    alone, enhanced = geometric_mean(errors[::2]), geometric_mean(errors[1::2])
    print(f"20 borehole samples: {alone:.3f}, and with derivatives {enhanced:.4f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (equations, kriging, derivatives)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    describe_machine("deepxde", "smt")
    for name in parser.parse_args().parts:
        parts[name]()

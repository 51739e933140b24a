"""The default `fit` on raw numeric columns, beside scikit-learn's MLP behind a `StandardScaler`.

Both train one hidden layer of 100 ReLUs. scikit-learn gets standardised targets too. The tables
are the suite's numeric columns, with gaps filled by the median, and generated ones.
"""

import argparse
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from harness import FASHION_MNIST, describe_machine, fashion_mnist
from sklearn.compose import TransformedTargetRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from suite import CLASSES, VALUES, split

import jaxnn

SHAPE = 6000, 6
COLUMNS = {
    "lognormal": lambda rng: rng.lognormal(0, 1.5, SHAPE),
    "Student": lambda rng: rng.standard_t(2, SHAPE),
    "sparse": lambda rng: rng.exponential(1, SHAPE) * (rng.random(SHAPE) < 0.05),
    "two regimes": lambda rng: (
        rng.uniform(1, 2, SHAPE) * rng.choice([1, 1000], SHAPE, p=[0.8, 0.2])
    ),
    "offset": lambda rng: rng.normal(2000, 3, SHAPE),
    "proportions": lambda rng: rng.dirichlet([0.05] * SHAPE[1], SHAPE[0]),
}


def generated():
    """A target that is linear in the columns, and a label that follows their logarithms."""
    for name, draw in COLUMNS.items():
        x = draw(rng := np.random.default_rng(0))
        slopes, noise = rng.normal(size=SHAPE[1]), rng.normal(0, 0.1, SHAPE[0])
        linear, bent = (z @ slopes / (z @ slopes).std() for z in (x, np.arcsinh(x - np.median(x))))
        for kind, y in ("linear", linear + noise), ("label", bent + noise > np.median(bent)):
            yield f"{name}, {kind}", kind == "label", x[:3000], y[:3000], x[3000:], y[3000:]


def real(folder):
    for name in CLASSES + VALUES:
        x, y, x_test, y_test = split(folder, name)
        x, x_test = (each.select_dtypes("number")[:20_000] for each in (x, x_test))
        x, x_test = (each.fillna(x.median()).to_numpy(float) for each in (x, x_test))
        yield name, name in CLASSES, x, y, x_test, y_test[:20_000]


def by_jaxnn(classifies, x, y, x_test, seed):
    if not classifies:
        net = jaxnn.MLP((x.shape[1], 100, 1))
        return jaxnn.predict(net, jaxnn.fit(net, x, y, key=seed).params, x_test)[:, 0]
    names, y = np.unique(y, return_inverse=True)
    net = jaxnn.MLP((x.shape[1], 100, len(names)), loss="cross_entropy")
    return names[jaxnn.predict(net, jaxnn.fit(net, x, y, key=seed).params, x_test).argmax(1)]


def by_scikit_learn(classifies, x, y, x_test, seed):
    model = MLPClassifier(random_state=seed)
    if not classifies:
        model = MLPRegressor(random_state=seed)
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
    return make_pipeline(StandardScaler(), model).fit(x, y).predict(x_test)


def error(contestant, seeds, classifies, x, y, x_test, y_test):
    """As on the figures page: 0.01 plus the error rate, or plus the RMSE over the deviation."""
    each = np.array([contestant(classifies, x, y, x_test, seed) for seed in range(seeds)])
    if classifies:
        return 0.01 + (each != y_test).mean()
    return 0.01 + np.sqrt(((each - y_test) ** 2).mean(1)).mean() / y_test.std()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    describe_machine("scikit-learn")
    warnings.filterwarnings("ignore", module="sklearn")  # its MLP seldom converges
    ratios = {}
    for name, *task in (*real(options.data), *generated()):
        ours, theirs = (error(each, options.seeds, *task) for each in (by_jaxnn, by_scikit_learn))
        ratios[name] = ours / theirs
        print(f"{name}: {ours:.4f} against {theirs:.4f}, ratio {ratios[name]:.2f}", flush=True)
    worst = max(ratios, key=ratios.get)
    print(f"geometric mean {geometric_mean(ratios.values()):.2f}; {worst} {ratios[worst]:.2f}")
    x, y, *_ = fashion_mnist(FASHION_MNIST, standardised=False)
    jaxnn.fit(jaxnn.MLP((784, 10), loss="cross_entropy"), x, y, epochs=1)  # no warning is due


if __name__ == "__main__":
    main()

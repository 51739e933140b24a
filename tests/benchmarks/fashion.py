"""Accuracy on standardised Fashion-MNIST, with the defaults and with a tuned recipe."""

import argparse
import time
from pathlib import Path

import numpy as np
from harness import FASHION_MNIST, describe_machine, fashion_mnist

import jaxnn

RECIPES = {
    "default": (jaxnn.MLP((784, 256, 128, 10), loss="cross_entropy"), {"epochs": 10}),
    "bfloat16": (
        jaxnn.MLP((784, 256, 128, 10), loss="cross_entropy", precision="bfloat16"),
        {"epochs": 10},
    ),
    "tuned": (
        jaxnn.MLP(
            (784, 1024, 512, 10),
            activation="gelu",
            loss="cross_entropy",
            dropout=(0.05, 0.3),
            label_smoothing=0.1,
        ),
        {"epochs": 30, "learning_rate": 2e-3, "weight_decay": 0.3},
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(RECIPES))
    parser.add_argument("--data", type=Path, default=FASHION_MNIST, help="the four IDX files")
    parser.add_argument("--keys", type=int, default=3)
    parser.add_argument(
        "--validate",
        action="store_true",
        help="score on the last 10,000 training images; choose settings this way only",
    )
    options = parser.parse_args()
    x, y, x_test, y_test = fashion_mnist(options.data)
    if options.validate:
        x, y, x_test, y_test = x[:50_000], y[:50_000], x[50_000:], y[50_000:]
    describe_machine()
    for name in options.recipes:
        (net, settings), accuracies = RECIPES[name], []
        for key in range(options.keys):
            start = time.perf_counter()
            result = jaxnn.fit(net, x, y, key=key, progress=False, **settings)
            seconds = time.perf_counter() - start
            accuracies.append(
                (jaxnn.predict(net, result.params, x_test).argmax(1) == y_test).mean()
            )
            print(f"{name}, key {key}: {accuracies[-1]:.2%} in {seconds:.1f} s", flush=True)
        print(f"{name}: mean {np.mean(accuracies):.2%}")


if __name__ == "__main__":
    main()

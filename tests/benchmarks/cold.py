"""What a fresh process waits for, compilation included: the import, and a first fit."""

import argparse
import statistics
import subprocess
import sys
import time

import numpy as np
from harness import (
    FASHION_MNIST,
    Workload,
    describe_machine,
    fashion_mnist,
    in_fresh_process,
    median_ratio,
)
from peers import keras_model, torch_model
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import jaxnn

FASHION = Workload((784, 256, 128, 10), 256, 60_000, epochs=1)
GOAL, MOST_EPOCHS = 0.885, 20


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def importing(rounds):
    code = "import jax, optax, time; t = time.time(); import jaxnn; print(time.time() - t)"
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(rounds)]
    print(f"import jaxnn, after jax and optax: {statistics.median(times):.3f} s")


def fit_digits(who, seed):
    x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=seed)
    if who == "scikit-learn":
        model, seconds = timed(lambda: MLPClassifier(random_state=seed).fit(x, y))
        return model.score(x_test, y_test), seconds
    net = jaxnn.MLP((64, 100, 10), loss="cross_entropy")
    result, seconds = timed(lambda: jaxnn.fit(net, x, y, key=seed))
    return (jaxnn.predict(net, result.params, x_test).argmax(1) == y_test).mean(), seconds


def digits(rounds):
    names = "jaxnn", "scikit-learn"
    runs = np.array(
        [[in_fresh_process(fit_digits, who, seed) for who in names] for seed in range(rounds)]
    )
    for who, (accuracy, seconds) in zip(names, runs.transpose(1, 2, 0), strict=True):
        print(f"digits, {who}: {accuracy.mean():.2%} in {np.median(seconds):.2f} s")
    print(f"  scikit-learn / jaxnn: {median_ratio(runs[:, 1, 1], runs[:, 0, 1]):.2f}")


def jaxnn_on_fashion(epochs, seed):
    x, y, x_test, y_test = fashion_mnist(FASHION_MNIST)
    net = jaxnn.MLP(FASHION.sizes, loss="cross_entropy")
    settings = {"epochs": epochs, "batch_size": FASHION.batch_size, "key": seed, "progress": False}
    result, seconds = timed(lambda: jaxnn.fit(net, x, y, **settings))
    return (jaxnn.predict(net, result.params, x_test).argmax(1) == y_test).mean(), seconds


def scikit_learn(x, y, seed):
    model = MLPClassifier(FASHION.sizes[1:-1], batch_size=FASHION.batch_size, random_state=seed)
    return lambda: model.partial_fit(x, y, classes=range(10)), model.predict_proba


def pytorch(x, y, seed):
    import torch

    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    model, x, y = torch_model(FASHION.sizes), torch.from_numpy(x), torch.tensor(y).long()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def epoch():
        for rows in torch.randperm(len(x)).split(FASHION.batch_size):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x.index_select(0, rows)), y[rows]).backward()
            optimizer.step()

    return epoch, lambda x: model(torch.from_numpy(x)).detach().numpy()


def keras(x, y, seed):
    model = keras_model(FASHION, steps_per_execution=32, seed=seed)
    return (
        lambda: model.fit(x, y, batch_size=FASHION.batch_size, verbose=0),
        lambda x: model.predict(x, batch_size=len(x), verbose=0),
    )


def peer_on_fashion(build, seed):
    """Neither importing nor scoring is timed, and the peer stops at its first good epoch."""
    x, y, x_test, y_test = fashion_mnist(FASHION_MNIST)
    epoch, predict = build(x, y, seed)
    seconds = 0
    for epochs in range(1, MOST_EPOCHS + 1):
        seconds += timed(epoch)[1]
        if (predict(x_test).argmax(1) == y_test).mean() >= GOAL:
            return epochs, seconds
    return MOST_EPOCHS, np.inf


def shortest_good_fit(seed):
    """The default schedule depends on the number of epochs, so each number is a fit of its own."""
    for epochs in range(1, MOST_EPOCHS + 1):
        accuracy, seconds = in_fresh_process(jaxnn_on_fashion, epochs, seed)
        if accuracy >= GOAL:
            return epochs, seconds
    return MOST_EPOCHS, np.inf


def fashion(rounds):
    peers = scikit_learn, pytorch, keras
    runs = np.array(
        [
            [shortest_good_fit(seed), *(in_fresh_process(peer_on_fashion, p, seed) for p in peers)]
            for seed in range(rounds)
        ]
    )
    names = "jaxnn", *(peer.__name__ for peer in peers)
    for who, (epochs, seconds) in zip(names, runs.transpose(1, 2, 0), strict=True):
        print(f"{GOAL:.1%} on Fashion-MNIST, {who}: {np.median(seconds):.2f} s, epochs {epochs}")
    ours, *theirs = runs[:, :, 1].T
    print(f"  fastest peer / jaxnn: {min(median_ratio(peer, ours) for peer in theirs):.2f}")


def main():
    parts = {part.__name__: part for part in (importing, digits, fashion)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    describe_machine("scikit-learn", "torch", "keras")
    for name in options.parts:
        parts[name](options.rounds)


if __name__ == "__main__":
    main()

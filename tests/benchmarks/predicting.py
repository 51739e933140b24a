"""Probabilities for one row and for a million, beside the peers'."""

import statistics
import tracemalloc
import warnings

import numpy as np
import torch
from harness import WORKLOADS, describe_machine, interleave, median_ratio
from peers import keras_model, torch_model
from sklearn.neural_network import MLPClassifier

import jaxnn
import jaxnn.sklearn

WORK = WORKLOADS["small"]._replace(rows=1_000_000)
PEER_BATCH = 8192  # quicker for both than their defaults, and than all the rows at once


def contestants(x, y):
    net = jaxnn.MLP(WORK.sizes, loss="cross_entropy")
    params, hidden = jaxnn.init(net, 0), WORK.sizes[1:-1]
    model, keras = torch_model(WORK.sizes), keras_model(WORK, softmax=True)

    @torch.inference_mode()
    def pytorch(x):
        return torch.cat([model(part).softmax(1) for part in torch.from_numpy(x).split(PEER_BATCH)])

    def estimator(**settings):
        return jaxnn.sklearn.MLPClassifier(max_iter=1, **settings).fit(x, y).predict_proba

    ours = {
        "predict": lambda x: jaxnn.predict(net, params, x),
        "estimator, the same network": estimator(
            hidden_layer_sizes=hidden, activation="relu", n_members=1, embedding_size=0
        ),
        "estimator, default ensemble": estimator(),
    }
    return ours, {
        "scikit-learn": MLPClassifier(hidden, max_iter=1).fit(x, y).predict_proba,
        "PyTorch": pytorch,
        "Keras": lambda x: (
            keras.predict(x, PEER_BATCH, verbose=0) if len(x) > 1 else keras.predict_on_batch(x)
        ),
    }


def race(ours, peers, x, turns):
    calls = {
        name: lambda call=call: [call(x) for _ in range(turns)]
        for name, call in (ours | peers).items()
    }
    first, times = interleave(calls, 9 if turns > 1 else 5)
    print(f"{len(x):,} rows:")
    for name, own in times.items():
        ratios = [f"{peer} / this {median_ratio(times[peer], own):.2f}" for peer in peers]
        extra = f"first call {first[name] - statistics.median(own):+.2f} s"
        details = "; ".join([extra, *ratios]) if name in ours else extra
        print(f"  {name}: {statistics.median(own) / turns * 1e3:.4g} ms; {details}", flush=True)


def main():
    warnings.simplefilter("ignore")  # scikit-learn's MLP does not converge in one epoch
    describe_machine("scikit-learn", "torch", "keras")
    x, y = WORK.data()
    ours, peers = contestants(x[:4000], y[:4000])
    race(ours, peers, x[:1], turns=2000)
    race(ours, peers, x, turns=1)
    for name, call in ours.items():
        tracemalloc.start()
        outputs = np.asarray(call(x))
        spare = tracemalloc.get_traced_memory()[1] - outputs.nbytes
        tracemalloc.stop()
        print(f"{name}: at most {spare / 1e6:.0f} MB of NumPy arrays beside the result")


if __name__ == "__main__":
    main()

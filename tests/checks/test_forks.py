"""Forked workers, in a fresh process in which JAX has not started."""

import multiprocessing
import os
import pickle
import subprocess
import sys

import numpy as np
import optax
import pytest

import jaxnn
from jaxnn.sklearn import MLPRegressor

NET = jaxnn.MLP((300, 200, 1))
X = np.random.default_rng(0).normal(size=(300, 300))
Y = X[:, 0]


def in_a_fork(call):
    """Return "answered", the error's text, or None if the worker hangs."""

    def work():
        try:
            call()
            sender.send("answered")
        except RuntimeError as error:
            sender.send(str(error))

    receiver, sender = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    answer = receiver.recv() if receiver.poll(60) else None
    worker.kill()
    return answer


def main():
    assert in_a_fork(lambda: jaxnn.fit(NET, X, Y, epochs=1)) == "answered"
    params, sgd = jaxnn.init(NET, 0), optax.sgd(0.1)
    model = MLPRegressor(max_iter=1).fit(X[:, :2], Y)
    jaxnn.save("net", NET, params)
    model.save("model")
    pickled, line = pickle.dumps(model), jaxnn.MLP((2, 1))
    posterior = jaxnn.laplace(line, jaxnn.init(line, 0), X[:, :2], Y)
    calls = [
        lambda: jaxnn.init(NET, 2**40),
        lambda: jaxnn.load("net"),
        lambda: jaxnn.predict(NET, params, X),
        lambda: jaxnn.forward(NET, params, X),
        lambda: jaxnn.update(NET, sgd, params, sgd.init(params), X, Y),
        lambda: jaxnn.fit(NET, X, Y),
        lambda: jaxnn.fit_many(NET, X, Y, key=[0, 2**40]),
        lambda: MLPRegressor().fit(X, Y),
        lambda: MLPRegressor.load("model"),
        lambda: model.partial_fit(X[:, :2], Y),
        lambda: model.predict(X[:, :2]),
        lambda: model.predict_interval(X[:, :2]),
        lambda: jaxnn.fit(NET, X, Y, solver="lm"),
        lambda: jaxnn.jacobian(NET, params, X),
        lambda: jaxnn.pullback(NET, params, X, Y[:, None]),
        lambda: jaxnn.laplace(NET, params, X, Y),
        lambda: posterior.predict(X[:, :2]),
        lambda: pickle.loads(pickled).predict(X[:, :2]),
    ]
    for name in ("loss", "backprop", "trace", "gradient_norms", "check_gradients", "explain"):
        calls.append(lambda name=name: getattr(jaxnn, name)(NET, params, X, Y))
    for number, call in enumerate(calls):
        assert "was forked" in str(answer := in_a_fork(call)), (number, answer)
    assert in_a_fork(lambda: model.encode(X[:, :2])) == "answered"
    assert jaxnn.predict(NET, params, X).shape == (300, 1)  # the parent carries on


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_fork_works_before_jax_starts_and_is_refused_after(tmp_path):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, __file__], cwd=tmp_path, env=environment, check=True)


if __name__ == "__main__":
    main()

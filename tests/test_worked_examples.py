"""Numbers that can be checked by hand, and agreement with scikit-learn."""

import math

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.neural_network import MLPClassifier
from support import blobs, flat, random_params

import jaxnn
from jaxnn import MLP

X, Y = [[1.0, 1.0]], [[0.0]]


def test_hand_pass(dtype):
    net = MLP((2, 3, 1), activation="sigmoid", bias=False)
    params = jaxnn.from_weights(net, [[[0.8, 0.4, 0.3], [0.2, 0.9, 0.5]], [[0.3], [0.5], [0.9]]])
    value, grads = jaxnn.backprop(net, params, X, Y)
    close = {"atol": 1e-9 if dtype is np.float64 else 1e-6, "rtol": 0}
    assert_allclose(jaxnn.forward(net, params, X), [[1.2332120981]], **close)
    assert_allclose(value, 1.520812079, **close)
    assert_allclose(grads.layers[0].w, [[0.1454785288, 0.2075475767, 0.4748328462]] * 2, **close)
    assert_allclose(grads.layers[1].w, [[1.8031005672], [1.9382024164], [1.701769755]], **close)


NET = MLP((2, 3, 1), activation="sigmoid")
START = (
    [[[-0.0053, -0.582, -0.2723], [0.3793, -0.5204, 0.1896]], [[0.1528], [-0.1745], [-0.1135]]],
    [[-0.014, 0.5607, -0.0628], [-0.5516]],
)
EXACT_END = [
    [[0.0142356767, -0.590783471, -0.2754958722], [0.3988356767, -0.529183471, 0.1864041278]],
    [0.0055356767, 0.551916529, -0.0659958722],
    [0.3475173391, -0.0553051612, 0.0375954213],
    [-0.2243810305],
]
NUDGED_END = [
    [[0.01424004, -0.5907864, -0.27549535], [0.39883757, -0.52918637, 0.18640439]],
    [0.00554004, 0.5519136, -0.06599568],
    [0.3475135, -0.05529078, 0.03760847],
    [-0.22443289],
]


def test_hundred_steps_by_backprop(x64):
    params, sgd = jaxnn.from_weights(NET, *START), optax.sgd(0.01)
    for _ in range(100):
        params, _, _ = jaxnn.update(NET, sgd, params, sgd.init(params), X, Y)
    assert_allclose(flat(params), flat(EXACT_END), atol=1e-10)
    assert_allclose(jaxnn.forward(NET, params, X), [[-0.0174361581]], atol=1e-10)


def test_hundred_steps_by_fit(x64):
    start = jaxnn.from_weights(NET, *START)
    result = jaxnn.fit(NET, X, Y, params=start, optimizer=optax.sgd(0.01), epochs=100)
    assert_allclose(flat(result.params), flat(EXACT_END), atol=1e-10)
    assert result.history["loss"][0] == pytest.approx(0.3345501086, abs=1e-10)
    assert len(result.history["loss"]) == 100


def test_hundred_steps_by_nudging(dtype):
    params = jaxnn.from_weights(NET, *START)
    for _ in range(100):
        grads = jaxnn.finite_differences(NET, params, X, Y, step=1e-4, method="forward")
        params = optax.apply_updates(params, optax.tree.scale(-0.01, grads))
    assert params.layers[0].w.dtype == dtype
    assert_allclose(flat(params), flat(NUDGED_END), atol=2e-5)
    assert_allclose(jaxnn.forward(NET, params, X), [[-0.0174781]], atol=2e-5)


# The numbers of Matt Mazur's "A Step by Step Backpropagation Example", with the biases learnt too.
MAZUR = (
    MLP((2, 2, 2), activation="sigmoid", output="sigmoid", loss="half_sse"),
    [[[0.15, 0.25], [0.2, 0.3]], [[0.4, 0.5], [0.45, 0.55]]],
    [[0.35, 0.35], [0.6, 0.6]],
    [[0.05, 0.1]],
    [[0.01, 0.99]],
)
MAZUR_AFTER = [
    [0.1497807161, 0.2497511436, 0.1995614323, 0.2995022873],
    [0.3456143227, 0.3450228726],
    [0.3589164797, 0.5113012702, 0.4086661861, 0.5613701211],
    [0.5307507192, 0.6190491183],
]


def test_mazur_step(x64):
    (net, weights, biases, x, y), sgd = MAZUR, optax.sgd(0.5)
    params = jaxnn.from_weights(net, weights, biases)
    after, _, value = jaxnn.update(net, sgd, params, sgd.init(params), x, y)
    assert_allclose(jaxnn.forward(net, params, x), [[0.7513650696, 0.7729284653]], atol=1e-10)
    assert_allclose(value, 0.2983711088, atol=1e-10)
    assert_allclose(flat(after), flat(MAZUR_AFTER), atol=1e-10)


def test_delta_rule_node_by_node(x64, rng):
    """In the textbook's own terms: w[to, from], a delta of minus dL/dz, and an update that adds."""
    inputs, hidden, outputs, rate = (1, 2, 3), (4, 5, 6, 7), (8, 9), 0.3
    pairs = ((inputs, hidden), (hidden, outputs))
    w = {(j, i): rng.normal() for before, after in pairs for j in after for i in before}
    b = {j: rng.normal() for j in hidden + outputs}
    out, target = {1: 0.2, 2: -0.7, 3: 1.1}, {8: 1.0, 9: 0.0}
    net, sgd = (
        MLP((3, 4, 2), activation="sigmoid", output="sigmoid", loss="half_sse"),
        optax.sgd(rate),
    )

    def as_params():
        weights = [[[w[j, i] for j in after] for i in before] for before, after in pairs]
        return jaxnn.from_weights(net, weights, [[b[j] for j in after] for _, after in pairs])

    start = as_params()
    ours, _, _ = jaxnn.update(net, sgd, start, sgd.init(start), [[*out.values()]], [[1.0, 0.0]])

    for before, after in pairs:
        for j in after:
            out[j] = 1 / (1 + math.exp(-b[j] - sum(w[j, i] * out[i] for i in before)))
    delta = {k: out[k] * (1 - out[k]) * (target[k] - out[k]) for k in outputs}
    for j in hidden:
        delta[j] = out[j] * (1 - out[j]) * sum(w[k, j] * delta[k] for k in outputs)
    for j, i in w:
        w[j, i] += rate * delta[j] * out[i]
    for j in b:
        b[j] += rate * delta[j]
    assert_allclose(flat(ours), flat(as_params()), atol=1e-14)


@pytest.mark.parametrize(("theirs", "ours"), [("relu", "relu"), ("logistic", "sigmoid")])
def test_ten_steps_follow_scikit_learn(theirs, ours, x64, rng):
    x, y = blobs(155)  # nine batches of 16, and one of 11
    x, net = x.astype(np.float64), MLP((4, 6, 5, 3), activation=ours, loss="cross_entropy")
    start = random_params(net, rng, np.float64)
    model = MLPClassifier((6, 5), theirs, solver="sgd", alpha=0, momentum=0, shuffle=False)
    model.set_params(learning_rate_init=0.1).partial_fit(x, y, classes=[0, 1, 2])
    model.coefs_ = [layer.w.copy() for layer in start.layers]
    model.intercepts_ = [layer.b.copy() for layer in start.layers]

    params, sgd = start, optax.sgd(0.1)
    for first in range(0, 155, 16):
        batch = x[first : first + 16], y[first : first + 16]
        params, _, value = jaxnn.update(net, sgd, params, sgd.init(params), *batch)
        model.partial_fit(*batch)
        assert value == pytest.approx(model.loss_, abs=1e-13)
    fitted = jaxnn.fit(
        net, x, y, params=start, optimizer=sgd, epochs=1, batch_size=16, shuffle=False
    )
    expected = flat(list(zip(model.coefs_, model.intercepts_, strict=True)))
    assert_allclose(flat(params), expected, atol=1e-13)
    assert_allclose(flat(fitted.params), expected, atol=1e-13)


@pytest.mark.parametrize(
    ("loss", "model"),
    [
        ("mse", LinearRegression()),
        ("binary_cross_entropy", LogisticRegression(tol=1e-10)),
        ("poisson", PoissonRegressor(alpha=0, tol=1e-10)),
    ],
)
def test_no_hidden_layer_is_a_generalised_linear_model(loss, model, rng):
    x, weight = rng.normal(size=(300, 3)) * [1, 10, 0.1] + [0, 5, 1], rng.uniform(0, 2, 300)
    y = rng.poisson(np.exp(x @ [0.5, -0.05, 1] - 1))
    y = y > 0 if loss == "binary_cross_entropy" else y
    model.fit(x, y, sample_weight=1e9 * weight)  # so heavy that no penalty counts
    options = {"sample_weight": weight, "batch_size": 300, "weight_decay": 0}
    layer = jaxnn.fit(MLP((3, 1), loss=loss), x, y, **options).params.layers[0]
    assert_allclose(flat(layer), flat([model.coef_, model.intercept_]), atol=1e-3)

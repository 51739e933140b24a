"""Descriptions, parameters and initialisers."""

import pickle
from dataclasses import FrozenInstanceError, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import flat

import jaxnn
from jaxnn import MLP, activations, losses


def test_equal_settings_make_equal_networks():
    net = MLP((2, 3, 1), activation=("tanh",), loss=losses.huber(2.0), dropout=(0.5,))
    same = MLP(
        np.array([2, 3, 1]), activation=[activations.tanh], loss=losses.huber(2), dropout=[0.5]
    )
    assert (net, hash(net)) == (same, hash(same))
    assert net != replace(net, loss=losses.huber(3))
    assert jax.tree.leaves(net) == []
    with pytest.raises(FrozenInstanceError):
        net.bias = False


def test_a_network_survives_pickle():
    net = MLP((2, 3, 2), loss=losses.quantile(0.9), output="softmax")
    copy = pickle.loads(pickle.dumps(net))
    assert (copy, copy.plan) == (net, net.plan)


@pytest.mark.parametrize(
    ("loss", "output"),
    [
        ("mse", "linear"),
        ("binary_cross_entropy", "sigmoid"),
        ("cross_entropy", "softmax"),
        ("poisson", "exp"),
    ],
)
def test_natural_output(loss, output):
    assert replace(MLP((2, 3)), loss=loss).plan[-1].activation.name == output


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ((4,), {}, "sizes must run from"),
        (4, {}, "sizes must run from"),
        ((4, 0, 1), {}, r"sizes\[1\] must be a positive integer, not 0"),
        ((4, 2.5), {}, r"sizes\[1\] must be a positive integer, not 2.5"),
        ((10**5, 10**5), {}, "10,000,000,000 weights, and the limit"),
        ((2,) * 2000, {}, "1,999 layers, and the limit"),
        ((4, 3, 1), {"activation": "rleu"}, "'rleu'. Choose one of: linear, sigmoid, tanh, relu"),
        ((4, 1), {"activation": "rleu"}, "Unknown hidden activation"),
        ((4, 3, 1), {"activation": "softmax"}, "Unknown hidden activation"),
        ((4, 3, 1), {"activation": ["relu", "relu"]}, "2 entries, but the network has 1 hidden"),
        ((4, 1), {"output": "sofmax"}, "Unknown output activation.*softmax"),
        ((4, 1), {"loss": "l2"}, "'l2'. Choose one of: mse"),
        ((4, 1), {"loss": "cross_entropy"}, "one output.*binary_cross_entropy"),
        ((4, 1), {"output": "softmax"}, "one output"),
        ((4, 2), {"label_smoothing": 0.1}, "label_smoothing needs"),
        ((4, 3, 1), {"dropout": 1.0}, "dropout must be a number, at least 0 and below 1"),
        ((4, 3, 1), {"norm": "group"}, "layer, batch"),
        ((4, 1, 1), {"norm": "layer"}, "one unit"),
        ((4, 4, 3, 3), {"residual": True}, "equal width"),
        ((4, 1), {"bias": "no"}, "True or False"),
    ],
)
def test_bad_descriptions(sizes, options, message):
    with pytest.raises(ValueError, match=message):
        MLP(sizes, **options)


def test_a_loss_that_has_a_constant_must_be_called():
    with pytest.raises(TypeError, match=r"Call it .* jaxnn.losses.huber\("):
        MLP((2, 3, 1), loss=losses.huber)


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({}, [(2, 3), (3,), (3, 1), (1,)]),
        ({"bias": False}, [(2, 3), (3, 1)]),
        ({"norm": "batch"}, [(2, 3), (3,), (3,), (3,), (3,), (), (3, 1), (1,)]),
    ],
)
def test_leaves(options, shapes):
    leaves = jax.tree.leaves(jaxnn.init(MLP((2, 3, 1), **options), 0))
    assert [leaf.shape for leaf in leaves] == shapes
    assert all(isinstance(leaf, jax.Array) and leaf.dtype == np.float32 for leaf in leaves)


@pytest.mark.parametrize(
    ("activation", "initializer", "variance"),
    [
        ("relu", None, 2 / 200),
        ("tanh", None, 2 / 300),
        ("selu", None, 1 / 200),
        ("relu", "glorot", 2 / 300),
        ("tanh", "he", 2 / 200),
        ("tanh", "lecun", 1 / 200),
        ("tanh", "uniform", 1 / 600),
        ("tanh", jax.nn.initializers.normal(0.5), 0.25),
    ],
)
def test_initial_variance(activation, initializer, variance):
    w = np.asarray(
        jaxnn.init(MLP((200, 100), output=activation), 0, initializer=initializer)[0][0].w
    )
    assert w.var() == pytest.approx(variance, rel=0.04)
    assert abs(w.mean()) < 0.03 * w.std()


def test_keys():
    net = MLP((3, 3, 3))
    first = jaxnn.init(net, jax.random.key(5))
    for same in (5, jax.random.PRNGKey(5)):
        np.testing.assert_array_equal(flat(jaxnn.init(net, same)), flat(first))
    np.testing.assert_array_equal(flat(jax.jit(jaxnn.init)(net, 5)), flat(first))
    assert (first.layers[0].w != first.layers[1].w).all()
    assert (first.layers[0].w != jaxnn.init(net, 6).layers[0].w).all()
    with pytest.raises(ValueError, match="key must be"):
        jaxnn.init(net, None)


def test_a_deep_residual_network_starts_with_modest_outputs(rng):
    net = MLP((16,) * 52, residual=True)
    outputs = jaxnn.forward(net, jaxnn.init(net, 0), rng.normal(size=(64, 16)))
    assert 0.3 < np.std(outputs) < 5


def test_float64_is_given_or_refused():
    net = MLP((2, 1))
    with jax.enable_x64(True):
        params = jaxnn.init(net, 0, dtype=jnp.float64)
        assert jaxnn.forward(net, params, np.ones((1, 2), np.float32)).dtype == np.float64
        assert jaxnn.forward(net, jaxnn.init(net, 0), np.ones((1, 2))).dtype == np.float32
    for call in (
        lambda: jaxnn.init(net, 0, dtype=np.float64),
        lambda: jaxnn.from_weights(net, [[[1], [2]]], dtype=np.float64),
        lambda: jaxnn.forward(net, params, [[1, 2]]),
        lambda: jaxnn.predict(net, params, [[1, 2]]),
        lambda: jaxnn.fit(net, [[1, 2]], [1], params=params),
    ):
        with pytest.raises(ValueError, match="x64 mode"):
            call()


@pytest.mark.parametrize(
    ("options", "weights", "biases", "message"),
    [
        ({}, [np.ones((3, 2))], None, r"layers.0.w has shape \(3, 2\).*needs shape \(2, 3\)"),
        ({}, [np.ones((2, 3))], [[1, 2]], r"layers.0.b has shape \(2,\)"),
        ({}, [], None, "0 entries"),
        ({"bias": False}, [np.ones((2, 3))], [[1, 2, 3]], "needs no such array"),
    ],
)
def test_weights_that_do_not_fit(options, weights, biases, message):
    with pytest.raises(ValueError, match=message):
        jaxnn.from_weights(MLP((2, 3), **options), weights, biases)


def test_from_weights_keeps_its_own_copy():
    w = np.ones((64, 64), np.float32)
    params = jaxnn.from_weights(MLP((64, 64)), [w])
    w[:] = 0
    assert (params.layers[0].w == 1).all()

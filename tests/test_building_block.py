"""jaxnn inside other JAX code: logits, leading axes, `pullback`, and functions as they come."""

import pickle
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TOLERANCE, autodiff_error, error, networks, random_params

import jaxnn
from jaxnn import MLP

CLASSIFIER = MLP((3, 4, 4, 2), loss="cross_entropy", dropout=0.25, norm="batch", residual=True)


@partial(jax.jit, static_argnames="logits")
def both_ways(net, params, x, upstream, key, logits):
    _, pull = jax.vjp(partial(jaxnn.forward, net, logits=logits, key=key), params, x)
    return jaxnn.pullback(net, params, x, upstream, logits=logits, key=key), pull(upstream)


@settings(max_examples=15)
@given(
    net=networks(),
    leading=st.sampled_from([(6,), (2, 3)]),
    key=st.sampled_from([5, None]),
    logits=st.booleans(),
)
def test_pullback_matches_vjp(net, leading, key, logits, dtype):
    rng = np.random.default_rng(0)
    x, upstream = (rng.normal(size=(*leading, net.sizes[i])).astype(dtype) for i in (0, -1))
    ours, true = both_ways(net, random_params(net, rng, dtype), x, upstream, key, logits)
    assert ours[1].shape == x.shape
    assert error(ours[0], true[0]) < TOLERANCE[dtype]
    # Normalisation can cancel x's gradient, which leaves the rounding error of terms near 1.
    assert error(ours[1], true[1], floor=0.1) < TOLERANCE[dtype]


@pytest.mark.parametrize("norm", ["layer", "batch"])
@pytest.mark.parametrize("key", [None, 5])
def test_pullback_through_every_part_in_both_modes(norm, key, rng, x64):
    net = replace(CLASSIFIER, norm=norm)
    x, upstream = rng.normal(size=(7, 3)), rng.normal(size=(7, 2))
    ours, true = both_ways(net, random_params(net, rng, np.float64), x, upstream, key, False)
    assert error(ours[0], true[0]) < 1e-12
    assert error(ours[1], true[1]) < 1e-12


def test_pullback_of_one_row_and_of_a_wrong_shape(rng):
    params = random_params(CLASSIFIER, rng)
    assert jaxnn.pullback(CLASSIFIER, params, [1, 2, 3], [1, 0])[1].shape == (3,)
    with pytest.raises(ValueError, match=r"grad_outputs has shape \(2,\).*\(5, 2\)"):
        jaxnn.pullback(CLASSIFIER, params, np.ones((5, 3)), [1, 0])


def test_logits(rng):
    params, x = random_params(CLASSIFIER, rng), 1e3 * rng.normal(size=(5, 3))
    z = jaxnn.forward(CLASSIFIER, params, x, logits=True)
    assert abs(z).max() > 100  # which no logarithm of the probabilities could give back
    assert error(jax.nn.softmax(z), jaxnn.forward(CLASSIFIER, params, x)) < 1e-6


def test_leading_axes_are_rows(rng):
    net, params = CLASSIFIER, random_params(CLASSIFIER, rng)
    x, y, weight = rng.normal(size=(2, 5, 3)), rng.integers(2, size=(2, 5)), rng.random((2, 5))

    def everything(x, y, weight):
        return (
            jaxnn.forward(net, params, x, key=1),
            jaxnn.gradient_norms(net, params, x, y),
            jaxnn.trace(net, params, x, y, sample_weight=weight, key=1),
            jaxnn.backprop(net, params, x, y, sample_weight=weight, key=1),
        )

    outputs, norms, layers, _ = shaped = everything(x, y, weight)
    assert (outputs.shape, norms.shape, layers[0].delta.shape) == ((2, 5, 2), (2, 5), (2, 5, 4))
    assert error(shaped, everything(x.reshape(10, 3), y.ravel(), weight.ravel())) < 1e-6
    with pytest.raises(ValueError, match=r"y has shape \(5, 2\).*leading axes of x, \(2, 5\)"):
        jaxnn.loss(net, params, x, y.T)
    with pytest.raises(ValueError, match="last axis must hold the network's 3 inputs"):
        jaxnn.forward(net, params, x.T)


def test_trace_without_targets(rng):
    params, x = random_params(CLASSIFIER, rng), rng.normal(size=(5, 3))
    alone, full = (jaxnn.trace(CLASSIFIER, params, x, y, key=2) for y in (None, [0, 1, 1, 0, 1]))
    assert error([layer[:2] for layer in alone], [layer[:2] for layer in full]) < 1e-6
    assert alone[0].delta is alone[0].grad_w is None


@pytest.mark.parametrize(
    ("function", "name"),
    [
        *((getattr(jax.nn, name), name) for name in ("relu", "leaky_relu", "elu", "selu", "gelu")),
        *((getattr(jax.nn, name), name) for name in ("sigmoid", "tanh", "softplus", "mish")),
        (jax.nn.swish, "silu"),
        (jax.nn.identity, "linear"),
        (jnp.tanh, "tanh"),
        (partial(jax.nn.gelu, approximate=False), "gelu_exact"),
    ],
)
def test_jaxs_functions_stand_for_their_twins(function, name):
    given = MLP((2, 3, 3, 2), activation=[function, "relu"], output=function)
    assert given == MLP((2, 3, 3, 2), activation=[name, "relu"], output=name)


def test_softmax_as_a_function():
    assert MLP((2, 2), output=jax.nn.softmax, loss="cross_entropy").output == "softmax"


def gaussian(a, y):
    mean, log_spread = a.T
    return ((y - mean) * jnp.exp(-log_spread)) ** 2 / 2 + log_spread


def test_other_functions_get_a_derivative_from_autodiff(rng, tmp_path, x64):
    functions = [jnp.sin, partial(jax.nn.leaky_relu, negative_slope=0.3), jnp.exp]
    net = MLP((3, 4, 4, 4, 2), activation=functions, output=jax.nn.log_softmax, loss=gaussian)
    params, x, y = random_params(net, rng, np.float64), rng.normal(size=(6, 3)), rng.normal(size=6)
    assert autodiff_error(net, params, x, y) < 1e-12
    assert {net} == {replace(net, activation=functions, loss=jaxnn.Loss("gaussian", gaussian))}
    jaxnn.save(tmp_path / "model", net, params)
    custom = [*functions, jax.nn.log_softmax, gaussian]
    assert jaxnn.load(tmp_path / "model", custom=custom)[0] == net


def test_a_network_with_a_bare_function_pickles():
    net = MLP((2, 3, 2), loss=gaussian)
    assert pickle.loads(pickle.dumps(net)) == net


def test_autodiff_follows_a_replaced_function():
    cosine = replace(jaxnn.Activation("wave", jnp.sin), function=jnp.cos)
    assert cosine.derivative(jnp.float32(1)) == pytest.approx(-np.sin(1))


def test_an_activation_must_keep_its_shape(rng):
    net = MLP((3, 4, 1), activation=jax.nn.glu)
    with pytest.raises(ValueError, match="'glu' must keep the shape"):
        jaxnn.forward(net, random_params(net, rng), np.ones(3))


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 2)])
def test_targets_of_a_losss_own_shape(shape, rng):
    def own(a, y):
        assert y.shape[1:] == shape
        return gaussian(a, y.reshape(len(y), -1).sum(1))

    net = MLP((3, 2), loss=own)
    params, x, y = random_params(net, rng), rng.normal(size=(4, 3)), rng.normal(size=(4, *shape))
    rows = own(jaxnn.forward(net, params, x), y)
    assert error(jax.vmap(partial(jaxnn.loss, net, params))(x, y), rows) < 1e-5
    assert jaxnn.check_gradients(net, params, x, y).ok
    assert "new w1[3,2]" in str(jaxnn.explain(net, params, x, y))


def test_counts_of_another_shape_are_still_checked(rng):
    net = MLP((3, 2), loss=jaxnn.Loss("own", gaussian, targets="counts"))
    with pytest.raises(ValueError, match="in row 1, but for this loss counts cannot be negative"):
        jaxnn.loss(net, random_params(net, rng), np.ones((2, 3)), [7, -1])


def test_measured_statistics_make_inference_agree_with_training(rng):
    net, x = replace(CLASSIFIER, dropout=0), rng.normal(50, 9, size=(40, 3))
    start = jaxnn.init(net, 0)
    params = jaxnn.measure_batch_norm(CLASSIFIER, start, x)  # dropout plays no part
    in_training = jaxnn.forward(net, start, x, key=0)
    assert error(jaxnn.predict(net, params, x), in_training) < 1e-4
    assert error(jaxnn.forward(net, params, x, key=0), in_training) == 0
    with pytest.raises(ValueError, match=r"never measured.*jaxnn\.measure_batch_norm"):
        jaxnn.onnx.to_model(net, start)
    x[3, 1] = np.nan
    with pytest.raises(ValueError, match="row 3, column 1"):
        jaxnn.measure_batch_norm(net, start, x)

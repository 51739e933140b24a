from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from support import networks, random_data, random_params

import jaxnn
from jaxnn import MLP, activations, losses

WRONG = jaxnn.Activation("sine", jnp.sin, lambda z: 1.001 * jnp.cos(z))


def check(net, rng, rows=5, **options):
    return jaxnn.check_gradients(
        net, random_params(net, rng), *random_data(net, rng, rows), **options
    )


def test_a_right_network_passes_in_float64_whatever_the_mode(rng):
    with jax.default_matmul_precision("bfloat16"):
        report = check(MLP((3, 4, 2), activation="gelu", norm="batch"), rng, key=0)
    assert (report.ok, report.layer) == (True, None)
    names = ["layers.0.w", "layers.0.norm.gain", "layers.0.norm.shift", "layers.1.w", "layers.1.b"]
    assert [line.split()[0] for line in str(report).splitlines()[1:-1]] == names
    assert all(row.autodiff_error < 1e-13 and row.nudged == row.size for row in report.comparisons)
    assert not jax.config.jax_enable_x64


@settings(max_examples=10)
@given(networks())
def test_no_false_alarm_on_random_networks(net):
    assert check(net, np.random.default_rng(0), key=1, sample_weight=[1, 2, 0, 1, 1]).ok


@pytest.mark.parametrize(
    ("options", "layer", "named"),
    [
        ({"activation": [WRONG, "relu"]}, 0, "activation 'sine'"),
        ({"activation": ["relu", WRONG], "residual": True}, 1, "activation 'sine'"),
        ({"output": WRONG}, 2, "activation 'sine'"),
        ({"loss": replace(losses.mse, derivative=lambda a, y: 2 * (a - y))}, 2, "loss 'mse'"),
        ({"activation": replace(activations.relu, derivative=jnp.sign)}, 1, "activation 'relu'"),
        ({"activation": replace(WRONG, derivative=lambda z: z * jnp.nan)}, 1, "activation 'sine'"),
    ],
)
def test_names_where_a_wrong_derivative_enters(options, layer, named, rng):
    report = check(MLP((3, 4, 4, 2), **options), rng)
    assert (report.ok, bool(report), report.layer) == (False, False, layer)
    assert f"params.layers[{layer}]: check the derivative of the {named}" in str(report)


def test_nudging_catches_what_autodiff_shares(rng):
    flat = jaxnn.Activation("flat", lambda z: jax.lax.stop_gradient(jnp.sin(z)), jnp.zeros_like)
    first = check(MLP((3, 4, 2), activation=flat), rng).comparisons[0]
    assert (first.autodiff_error, first.ok) == (0, False)


# Autodiff gives this one the slope 0.5 at zero.
OWN_RELU = jaxnn.Activation("own", lambda z: jnp.maximum(z, 0), lambda z: (z > 0) * 1.0)


@pytest.mark.parametrize("activation", ["relu", "selu", OWN_RELU])
def test_no_false_alarm_at_a_kink(activation):
    net, y = MLP((2, 4, 4, 1), activation=activation, loss="mae"), [0, 1, 1, 0]
    params, x = jaxnn.init(net, 0), np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert jaxnn.check_gradients(net, params, x, y).ok  # the first row is exactly on every kink
    assert jaxnn.check_gradients(net, jax.tree.map(np.zeros_like, params), x, y).ok


def test_a_nudge_across_a_kink_is_left_out():
    net = MLP((1, 1, 1))
    report = jaxnn.check_gradients(net, jaxnn.from_weights(net, [[[1]], [[1]]]), [[5e-9]], [1])
    assert report.ok
    assert [row.nudged for row in report.comparisons] == [1, 0, 1, 1]


def test_no_false_alarm_on_raw_data_or_a_perfect_fit(rng):
    net, x = MLP((2, 8, 1), activation="tanh"), rng.normal([2000, 0], [30, 1e4], (50, 2))
    y = 3e5 + 5 * x[:, 1]
    for params in (jaxnn.init(net, 0), jaxnn.fit(net, x, y, epochs=20).params):
        assert jaxnn.check_gradients(net, params, x, y).ok
        assert jaxnn.check_gradients(net, params, x, jaxnn.predict(net, params, x)).ok


def test_a_large_network_is_sampled(rng):
    report = check(MLP((300, 300, 10), activation=WRONG), rng, rows=64)
    assert report.layer == 0
    assert 4 <= report.comparisons[0].nudged < 100

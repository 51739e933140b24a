"""Jacobians by the inputs and by the weights, against autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import by_weights, error, networks, random_data, random_params

import jaxnn
from jaxnn import MLP
from jaxnn.forward_pass import run_layers
from jaxnn.jacobians import output_seeds, weight_factors
from jaxnn.second_order.gauss_newton import dense


@jax.jit
def _both_ways(net, params, x):
    caches = run_layers(net, params, x)
    factors = weight_factors(net, params, caches, output_seeds(net, caches[-1], logits=False))
    by_x = jax.vmap(jax.jacrev(jaxnn.forward, 2), (None, None, 0))(net, params, x)
    by_params = jax.jacrev(jaxnn.forward, 1)(net, params, x)
    return jaxnn.jacobian(net, params, x), by_x, factors, by_params


@settings(max_examples=8)
@given(networks(), st.integers(0, 2**31))
def test_jacobians_match_autodiff(net, seed):
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True):
        params, (x, _) = random_params(net, rng, np.float64), random_data(net, rng, 5)
        slopes, by_x, factors, by_params = jax.device_get(_both_ways(net, params, x))
    assert error(slopes, by_x) < 1e-10
    assert error(dense([pair for own in factors for pair in own]), by_weights(by_params)) < 1e-10


@pytest.mark.parametrize("shape", [(3,), (2, 5, 3), (4001, 3)])  # the last goes in blocks
def test_any_leading_axes_and_logits(rng, shape):
    net = MLP((3, 300, 4), activation="tanh", loss="cross_entropy")
    params, x = random_params(net, rng), rng.normal(size=shape).astype(np.float32)
    one = jax.jacrev(lambda row: jaxnn.forward(net, params, row, logits=True))
    expected = jax.jit(jnp.vectorize(one, signature="(i)->(k,i)"))(x)
    slopes = jaxnn.jacobian(net, params, x, logits=True)
    assert slopes.shape == expected.shape
    assert error(slopes, expected) < 1e-5


def test_jacobian_uses_no_autodiff(rng):
    def opaque(z):  # JAX cannot differentiate a callback
        return jax.pure_callback(np.sin, z, z, vmap_method="expand_dims")

    net = MLP((1, 1), output=jaxnn.Activation("sine", opaque, jnp.cos))
    slope = jaxnn.jacobian(net, jaxnn.from_weights(net, [[[2.0]]]), [0.5])
    assert slope.item() == pytest.approx(2 * np.cos(1))

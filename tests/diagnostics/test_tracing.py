import jax
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from support import error, networks, random_data, random_params

import jaxnn
from jaxnn import MLP


def test_trace_holds_the_whole_pass(x64, rng):
    net = MLP((3, 5, 4, 2), activation="tanh", loss="cross_entropy")
    params, (x, y) = random_params(net, rng, np.float64), random_data(net, rng, 6)
    steps, a_prev = jaxnn.trace(net, params, x, y), x
    for layer, step, grads in zip(
        params.layers, steps, jaxnn.backprop(net, params, x, y)[1].layers, strict=True
    ):
        assert_allclose(step.z, a_prev @ layer.w + layer.b)
        assert_allclose(step.grad_w, a_prev.T @ np.asarray(step.delta))
        assert error((step.grad_w, step.grad_b), (grads.w, grads.b)) < 1e-14
        a_prev = np.asarray(step.a)
    assert_allclose(a_prev, jaxnn.forward(net, params, x))
    assert_allclose(steps[-1].delta, (a_prev - np.eye(2)[y]) / 6)


def test_delta_is_the_derivative_by_z_through_a_normalisation(x64, rng):
    # With the identity as x, each row of the first weights is that row's z.
    net = MLP((4, 5, 2), norm="batch", dropout=0.3)
    params, y = random_params(net, rng, np.float64), rng.normal(size=(4, 2))
    true = jax.grad(jaxnn.loss, argnums=1)(net, params, np.eye(4), y, key=1).layers[0].w
    assert_allclose(jaxnn.trace(net, params, np.eye(4), y, key=1)[0].delta, true, atol=1e-13)


def lengths(per_row_grads, rows):
    leaves = jax.tree.leaves(per_row_grads)
    return np.sqrt(sum((np.reshape(leaf, (rows, -1)) ** 2).sum(1) for leaf in leaves))


@settings(max_examples=15)
@given(networks())
def test_gradient_norms_match_vmap_of_grad(net):
    rng = np.random.default_rng(0)
    with jax.enable_x64(True):
        params, (x, y) = random_params(net, rng, np.float64), random_data(net, rng, 5)
        per_row = jax.jit(jax.vmap(jax.grad(jaxnn.loss, argnums=1), (None, None, 0, 0)))
        true = lengths(per_row(net, params, x, y), 5)
        assert_allclose(jaxnn.gradient_norms(net, params, x, y), true, rtol=1e-9, atol=1e-13)


def test_gradient_norms_in_training_mode(x64, rng):
    net = MLP((3, 6, 6, 2), dropout=0.3, norm="layer", residual=True)
    params, (x, y) = random_params(net, rng, np.float64), random_data(net, rng, 5)
    alone = jax.vmap(lambda w: jaxnn.backprop(net, params, x, y, sample_weight=w, key=2)[1])
    assert_allclose(jaxnn.gradient_norms(net, params, x, y, key=2), lengths(alone(np.eye(5)), 5))
    net = MLP((3, 6, 2), norm="batch")
    with pytest.raises(ValueError, match="mixes the rows"):
        jaxnn.gradient_norms(net, random_params(net, rng), x, y, key=2)

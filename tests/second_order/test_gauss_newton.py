"""The Gauss-Newton matrix against autodiff, and its two inverses against NumPy's."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PAIRS, by_weights, error, networks, random_data, random_params

import jaxnn
from jaxnn.checks.targets import encode_targets
from jaxnn.forward_pass import loss_arguments, run_layers
from jaxnn.jacobians import Factors, through_output, weight_factors
from jaxnn.second_order.gauss_newton import RowSystem, WeightSystem, dense
from jaxnn.second_order.objective import curvature_root, output_terms


@jax.jit
def _gauss_newton_both_ways(net, params, x, y):
    loss, caches = net.objective, run_layers(net, params, x)
    outputs, *rest = loss_arguments(net, caches[-1], y)
    seeds = curvature_root(loss, output_terms(loss, outputs, *rest)[2])
    seeds = seeds if loss.from_logits else through_output(net, caches[-1], seeds)
    targets = encode_targets(y, loss.targets, outputs, net.label_smoothing)
    if loss.name == "poisson":  # averaged over the counts, in which it is linear
        targets = caches[-1].a
    hessian = jax.hessian(lambda a: loss.function(a, targets, *loss.args).sum())(outputs)
    jacobian = jax.jacrev(jaxnn.forward, 1)(net, params, x, logits=loss.from_logits)
    return weight_factors(net, params, caches, seeds), jacobian, hessian


SMOOTH = [*PAIRS[-4:], ("linear", "mse"), ("softmax", "half_sse"), ("tanh", jaxnn.losses.huber(9))]


@pytest.mark.parametrize(("output", "loss"), SMOOTH)
@settings(max_examples=2)
@given(networks(), st.integers(0, 2**31))
def test_the_gauss_newton_matrix_matches_autodiff(output, loss, net, seed):
    sizes, rng = (*net.sizes[:-1], 3), np.random.default_rng(seed)
    net = replace(net, sizes=sizes, output=output, loss=loss, label_smoothing=0)
    with jax.enable_x64(True):
        params, (x, y) = random_params(net, rng, np.float64), random_data(net, rng, 5)
        factors, jacobian, hessian = jax.device_get(_gauss_newton_both_ways(net, params, x, y))
    jacobian = by_weights(jacobian)
    expected = jacobian.T @ hessian.reshape(15, 15) @ jacobian
    expected *= 1 if loss in ("half_sse", "cross_entropy") else 3  # the others average the outputs
    blocks = [[pair for own in factors for pair in own]]
    assert error(WeightSystem(blocks, len(expected)).lower, np.tril(expected)) < 1e-10


@settings(max_examples=30)
@given(st.integers(1, 300), st.integers(1, 3), st.integers(0, 2**31))
def test_both_systems_give_the_inverse(rows, outputs, seed):
    rng = np.random.default_rng(seed)
    shapes = rng.integers(1, 7, (3, 2))

    def draw(rows):
        return [
            Factors(rng.normal(size=(rows, i)), rng.normal(size=(rows, outputs, j)))
            for i, j in shapes
        ]

    blocks, other = [draw(rows), draw(2)], draw(4)
    diagonal = np.concatenate([rng.uniform(0.1, 9, i).repeat(j) for i, j in shapes])
    units = np.arange(shapes[:, 0].sum()).repeat(shapes[:, 1].repeat(shapes[:, 0]))
    matrix, vector = np.vstack([dense(block) for block in blocks]), rng.normal(size=len(diagonal))
    expected = np.linalg.inv(matrix.T @ matrix + np.diag(diagonal))
    determined = np.bincount(units, 1 - diagonal * np.diag(expected))
    for system in WeightSystem(blocks, len(diagonal)), RowSystem(blocks):
        inverse = system.inverse(diagonal)
        assert error(inverse.times(vector), expected @ vector) < 1e-8
        assert error(np.bincount(units, inverse.effective()), determined) < 1e-8
        assert (
            error(inverse.variance(other), np.diag(dense(other) @ expected @ dense(other).T)) < 1e-8
        )

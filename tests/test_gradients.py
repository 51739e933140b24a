"""The delta rule against autodiff and against nudging the weights."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PAIRS, TOLERANCE, autodiff_error, error, networks, random_data, random_params

import jaxnn
from jaxnn import MLP, activations, losses

ROWS = 7


def random_sizes(rng, fewest_hidden):
    return rng.integers(2, 7, size=2 + rng.integers(fewest_hidden, 4))


def scaled_layer(params, x, index, largest):
    """Scale one layer so that its largest |z| is `largest`. Zero puts every unit on the kink."""
    layers = list(params.layers)
    for w, b, _ in layers[:index]:  # any layers before it are tanh
        x = np.tanh(x @ w + b)
    z = abs(x @ layers[index].w + layers[index].b).max()
    layers[index] = jax.tree.map(lambda a: (a * (largest / z)).astype(a.dtype), layers[index])
    return jaxnn.Params(tuple(layers))


@pytest.mark.parametrize("name", activations.HIDDEN)
def test_hidden_activation(name, dtype):
    rng = np.random.default_rng(list(name.encode()))
    net = MLP(random_sizes(rng, 1), activation=name)
    params, (x, y) = random_params(net, rng, dtype), random_data(net, rng, ROWS)
    for case in (params, *(scaled_layer(params, x, 0, size) for size in (0, 1e4))):
        assert autodiff_error(net, case, x, y) < TOLERANCE[dtype]


@pytest.mark.parametrize(("output", "loss"), PAIRS)
def test_output_and_loss(output, loss, dtype):
    rng = np.random.default_rng(list(f"{output}{loss}".encode()))
    net = MLP(random_sizes(rng, 0), activation="tanh", output=output, loss=loss)
    params, (x, y) = random_params(net, rng, dtype), random_data(net, rng, ROWS)
    sizes = (0, 30 if output == "exp" else 1e4)
    for case in (params, *(scaled_layer(params, x, -1, size) for size in sizes)):
        assert autodiff_error(net, case, x, y) < TOLERANCE[dtype]


def test_every_other_pair_is_refused():
    for output, loss in set(itertools.product(activations.OUTPUT, losses.BUILT_IN)) - set(PAIRS):
        with pytest.raises(ValueError, match=f"'{loss}' needs the output .* not '{output}'"):
            MLP((2, 3), output=output, loss=loss)


@pytest.mark.parametrize("name", [name for name in activations.OUTPUT if name != "softmax"])
def test_derivative_point_by_point(name, x64):
    f = activations.OUTPUT[name]
    z = np.concatenate([np.linspace(-30, 30, 241), [] if name == "exp" else [-1e4, 1e4]])
    ours, true = jax.jit(lambda z: (f.derivative(z), jax.vmap(jax.grad(f.function))(z)))(z)
    np.testing.assert_allclose(ours, true, rtol=1e-12, atol=1e-14)


def test_softmax_jacobian(x64, rng):
    z = rng.normal(size=(3, 4))
    true = jax.vmap(jax.jacobian(jax.nn.softmax))(z)
    np.testing.assert_allclose(activations.softmax.derivative(z), true, atol=1e-15)


@pytest.mark.parametrize("loss", ["mae", losses.huber(0.5), losses.quantile(0.2)])
def test_kinks_of_losses(loss, dtype):
    net = MLP((1, 1), loss=loss)
    params = jaxnn.from_weights(net, [[[1.0]]], dtype=dtype)
    for target in (0.5, 1.0, 1.5):
        assert autodiff_error(net, params, [[1.0]], [[target]]) < TOLERANCE[dtype]
    assert jaxnn.backprop(net, params, [[1.0]], [[1.0]])[1].layers[0].w == 0


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("residual", [True, False])
@pytest.mark.parametrize("dropout", [0.0, 0.3])
@pytest.mark.parametrize("norm", [None, "layer", "batch"])
def test_every_combination_of_layers(norm, dropout, residual, training, dtype, rng):
    net = MLP(
        (3, 5, 5, 5, 4, 4, 2), activation="silu", norm=norm, dropout=dropout, residual=residual
    )
    params, (x, y) = random_params(net, rng, dtype), random_data(net, rng, ROWS)
    options = {"sample_weight": np.arange(ROWS) % 3, "key": jax.random.key(1) if training else None}
    assert autodiff_error(net, params, x, y, **options) < TOLERANCE[dtype]


@settings(max_examples=25)
@given(networks(), st.integers(1, 9), st.integers(0, 2**30), st.booleans())
def test_random_networks(net, rows, seed, training):
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True):
        params, (x, y) = random_params(net, rng, np.float64), random_data(net, rng, rows)
        key = jax.random.key(seed) if training else None
        assert autodiff_error(net, params, x, y, sample_weight=rng.random(rows), key=key) < 1e-10


def nudging_error(net, rng, **options):
    params, (x, y) = random_params(net, rng, np.float64), random_data(net, rng, ROWS)
    nudged = jaxnn.finite_differences(net, params, x, y, step=1e-6, method="central", **options)
    return error(jaxnn.backprop(net, params, x, y, **options)[1], nudged)


# Every hidden activation, every output and every loss, at least once.
@pytest.mark.parametrize(
    ("hidden", "pair"), list(zip(itertools.cycle(activations.HIDDEN), PAIRS[:-4:4] + PAIRS[-4:]))
)
def test_central_differences(hidden, pair, x64, rng):
    net = MLP((3, 4, 3), activation=hidden, output=pair[0], loss=pair[1])
    assert nudging_error(net, rng) < 1e-7


@pytest.mark.parametrize("key", [None, 3])
@pytest.mark.parametrize("norm", ["layer", "batch"])
def test_central_differences_through_layers(norm, key, x64, rng):
    net = MLP((3, 4, 4, 2), activation="tanh", norm=norm, dropout=0.2, residual=True)
    assert nudging_error(net, rng, key=key, sample_weight=rng.random(ROWS)) < 1e-7


SINE = jaxnn.Activation("sine", jnp.sin, jnp.cos)
QUARTIC = jaxnn.Loss("quartic", lambda a, y: ((a - y) ** 4).sum(-1), lambda a, y: 4 * (a - y) ** 3)


def test_users_own_functions(x64, rng):
    net = MLP((3, 4, 2), activation=SINE, output=SINE, loss=QUARTIC)
    assert (
        autodiff_error(net, random_params(net, rng, np.float64), *random_data(net, rng, 5)) < 1e-10
    )


@pytest.mark.parametrize(
    "planted",
    [
        {"activation": replace(SINE, derivative=lambda z: 1.01 * jnp.cos(z))},
        {"output": replace(activations.sigmoid, derivative=lambda z: z * (1 - z))},
        {"loss": replace(QUARTIC, derivative=lambda a, y: 4 * (y - a) ** 3)},
    ],
)
def test_a_planted_wrong_derivative_is_caught(planted, x64, rng):
    net = MLP((3, 4, 2), **planted)
    for dtype, tolerance in TOLERANCE.items():
        params = random_params(net, rng, dtype)
        assert autodiff_error(net, params, *random_data(net, rng, ROWS)) > 10 * tolerance
    assert nudging_error(net, rng) > 1e-3


def test_backprop_uses_no_autodiff(rng):
    def opaque(z):  # JAX cannot differentiate a callback
        return jax.pure_callback(np.tanh, jax.ShapeDtypeStruct(z.shape, z.dtype), z)

    net = MLP((3, 4, 2), activation=replace(activations.tanh, function=opaque))
    params, (x, y) = random_params(net, rng), random_data(net, rng, ROWS)
    true = jax.grad(jaxnn.loss, argnums=1)(replace(net, activation="tanh"), params, x, y)
    assert error(jaxnn.backprop(net, params, x, y)[1], true) < 1e-5


def test_loss_has_no_hand_written_vjp(rng):
    net = MLP((3, 4, 4, 2), loss="cross_entropy", norm="layer", residual=True)
    program = jax.make_jaxpr(jaxnn.loss)(net, random_params(net, rng), *random_data(net, rng, 2))
    assert "custom_vjp" not in str(program)

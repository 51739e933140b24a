"""What dropout, normalisation and residual layers compute."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import error, flat, random_data, random_params

import jaxnn
from jaxnn import MLP
from jaxnn.forward_pass import run_layers

KEY = jax.random.key(0)


def passing_through(width, hidden=1, **options):
    """A linear network whose weights are all identity matrices."""
    net = MLP((width,) * (hidden + 2), activation="linear", **options)
    return net, jaxnn.from_weights(net, [np.eye(width)] * (hidden + 1))


@pytest.mark.parametrize("rate", [0.02, 0.3, 0.5, 0.9])
def test_masks_have_the_right_rate_and_are_independent(rate):
    net, params = passing_through(128, hidden=3, dropout=rate)

    def masks(step):
        layers = run_layers(net, params, np.ones((128, 128)), jax.random.fold_in(KEY, step))
        return jax.numpy.stack([layer.mask for layer in layers[:-1]])

    mask = np.asarray(jax.jit(jax.vmap(masks))(np.arange(32)))  # steps, layers, rows, units
    assert_allclose(np.unique(mask), [0, 1 / (1 - rate)], rtol=1e-6)
    # Under independence each of these has mean 0 and variance 1, so sums are standard normal.
    score = ((mask == 0) - rate) / np.sqrt(rate * (1 - rate))
    assert abs(score.sum()) / np.sqrt(score.size) < 4
    for axis, length in enumerate(score.shape):
        lines = np.moveaxis(score, axis, 0).reshape(length, -1)
        root = np.sqrt(lines.shape[1])
        assert abs(lines.sum(1) / root).max() < 4.5
        pairs = (lines @ lines.T / root)[np.triu_indices(length, 1)]
        assert abs(pairs).max() < 6
        assert length < 32 or pairs.std() == pytest.approx(1, abs=0.1)
    # Masks made of one draw a row and one a unit would pass all that, but not this.
    corners = score[..., ::2, ::2] * score[..., 1::2, ::2] * score[..., ::2, 1::2]
    corners = corners * score[..., 1::2, 1::2]
    assert abs(corners.sum()) / np.sqrt(corners.size) < 4


def test_dropout_follows_the_key():
    (net, params), x = passing_through(32, hidden=2, dropout=(0.5, 0)), np.ones((8, 32))
    assert_array_equal(jaxnn.forward(net, params, x), x)
    first, again, other = (jaxnn.forward(net, params, x, key=key) for key in (1, 1, 2))
    assert set(np.unique(first)) == {0, 2}
    assert_array_equal(first, again)
    assert (first != other).any()


def test_fit_draws_new_masks_at_every_step():
    net, params = passing_through(64, dropout=0.5)
    params = jaxnn.from_weights(net, [np.diag(np.linspace(1, 2, 64) ** 3), np.eye(64)])
    seen = []

    def note(grads, state, params=None, *, value, **_):
        jax.debug.callback(lambda value: seen.append(float(value)), value)
        return optax.tree.zeros_like(grads), state

    still = optax.GradientTransformationExtraArgs(lambda params: (), note)
    x, y = np.ones((5, 64)), np.zeros((5, 64))
    jaxnn.fit(net, x, y, params=params, optimizer=still, epochs=6, batch_size=1)
    jaxnn.fit(net, [(x[:1], y[:1])] * 10, params=params, optimizer=still, epochs=2, key=1)
    jax.effects_barrier()
    assert len(set(seen)) == 50


@pytest.mark.parametrize(("norm", "axis"), [("layer", 1), ("batch", 0)])
def test_normalisation_standardises(norm, axis, rng):
    (net, params), x = passing_through(5, norm=norm), rng.normal(3, 4, (9, 5))
    true = (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)
    assert_allclose(jaxnn.forward(net, params, x, key=KEY), true, atol=1e-5)


def test_residual_layers_add_their_input():
    net, params = passing_through(2, hidden=3, residual=True)
    assert [layer.residual for layer in net.plan] == [False, True, True, False]
    assert_array_equal(jaxnn.forward(net, params, [[1, 2]]), [[4, 8]])


@pytest.mark.parametrize("norm", ["layer", "batch"])
def test_at_inference_a_row_ignores_the_others(norm, rng):
    net = MLP((3, 8, 8, 2), norm=norm, dropout=0.5, residual=True)
    params, x = random_params(net, rng), rng.normal(size=(4, 3))
    others = np.vstack([x[:1], 1000 * x[1:]])
    assert_array_equal(jaxnn.predict(net, params, x)[0], jaxnn.predict(net, params, others)[0])


BATCH_NORM = MLP((3, 6, 2), activation="tanh", norm="batch")


def steps(params, optimizer, batches):
    opt_state = optimizer.init(params)
    for x, y, *weight in batches:
        params, opt_state, _ = jaxnn.update(
            BATCH_NORM,
            optimizer,
            params,
            opt_state,
            x,
            y,
            key=KEY,
            sample_weight=(weight or [None])[0],
        )
    return params


def test_rows_of_weight_zero_stay_out_of_batch_statistics(x64, rng):
    params, (x, y) = random_params(BATCH_NORM, rng, np.float64), random_data(BATCH_NORM, rng, 8)
    x[5:] *= 1000
    masked = steps(params, optax.sgd(0.1), [(x, y, np.arange(8) < 5)])
    assert error(masked, steps(params, optax.sgd(0.1), [(x[:5], y[:5])])) < 1e-12
    assert (
        error(steps(params, optax.sgd(0.1), [(x, y, np.zeros(8))]).layers[1], params.layers[1]) == 0
    )


def test_padding_stays_out_of_batch_statistics(x64, rng):
    params, (x, y) = random_params(BATCH_NORM, rng, np.float64), random_data(BATCH_NORM, rng, 11)
    sgd = optax.sgd(0.1)
    result = jaxnn.fit(
        BATCH_NORM, x, y, params=params, optimizer=sgd, epochs=1, batch_size=8, shuffle=False
    )
    assert error(result.params, steps(params, sgd, [(x[:8], y[:8]), (x[8:], y[8:])])) < 1e-12


def test_running_statistics_pool_recent_rows_whatever_the_optimizer_does(x64, rng):
    params = jaxnn.init(BATCH_NORM, 0, dtype=np.float64)
    x, y = random_data(BATCH_NORM, rng, 12)
    # Decays everything except the first weights, so that z stays comparable between steps.
    spare_w = jax.tree.map(lambda leaf: leaf.shape != (3, 6), params)
    decay = optax.chain(optax.set_to_zero(), optax.add_decayed_weights(-0.5, spare_w))
    running = steps(params, decay, [(x[:10], y[:10]), (x[10:], y[10:])]).layers[0].norm.running
    z, age = x @ np.asarray(params.layers[0].w), [0.9] * 10 + [1] * 2
    mean = np.average(z, 0, age)
    assert_allclose(running.mean, mean, atol=1e-12)
    assert_allclose(running.variance, np.average((z - mean) ** 2, 0, age), atol=1e-12)


@pytest.mark.parametrize("options", [{"dropout": 0.1}, {"norm": "batch"}])
def test_update_needs_a_key(options, rng):
    net, sgd = MLP((3, 6, 2), **options), optax.sgd(0.1)
    params = random_params(net, rng)
    with pytest.raises(ValueError, match="needs key="):
        jaxnn.update(net, sgd, params, sgd.init(params), *random_data(net, rng, 4))


def test_batch_normalisation_refuses_batches_of_one(rng):
    x, y = random_data(BATCH_NORM, rng, 4)
    with pytest.raises(ValueError, match="batch of one row"):
        steps(random_params(BATCH_NORM, rng), optax.sgd(0.1), [(x[:1], y[:1])])
    with pytest.raises(ValueError, match="batch of one row"):
        jaxnn.fit(BATCH_NORM, x, y, batch_size=1)


def test_weight_decay_spares_biases_and_gains(rng):
    net = MLP((3, 6, 2), norm="layer")
    start, (x, y) = random_params(net, rng), random_data(net, rng, 8)
    x = np.vstack([x, -x])  # centred, so that folding the scaling leaves the first bias alone
    plain, decayed = (
        jaxnn.fit(
            net, x, np.vstack([y, y]), params=start, epochs=1, batch_size=16, weight_decay=decay
        )
        for decay in (0, 1)
    )
    changed = abs(flat(plain.params) - flat(decayed.params)) > 1e-6
    is_w = jax.tree.map(lambda leaf: np.full(leaf.shape, leaf.ndim == 2), start)
    assert_array_equal(changed, flat(is_w))

"""Values, shapes, and how the pure functions combine with JAX and optax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import blobs, error, flat, random_data, random_params

import jaxnn
from jaxnn import MLP, losses

NET = MLP((4, 5, 3), activation="tanh", loss="cross_entropy")


def loss_of(z, y, **options):
    """The loss of a network that passes `z` straight to its output activation."""
    width = np.shape(z)[1]
    net = MLP((width, width), **options)
    return float(jaxnn.loss(net, jaxnn.from_weights(net, [np.eye(width)]), z, y))


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("mse", (0.25 + 9) / 2),
        ("half_sse", (0.25 + 9) / 2),
        ("mae", (0.5 + 3) / 2),
        ("huber", (0.125 + 2.5) / 2),
        (losses.huber(2), (0.125 + 4) / 2),
        ("quantile", (0.5 + 3) / 4),
        (losses.quantile(0.9), (0.1 * 0.5 + 0.9 * 3) / 2),
        ("poisson", (np.exp(1.5) - 1.5 + np.exp(-1) + 2) / 2),
    ],
)
def test_values_of_losses(loss, expected):
    assert loss_of([[1.5, -1.0]] * 3, [[1, 2]] * 3, loss=loss) == pytest.approx(expected)


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_cross_entropies_match_optax(smoothing, x64, rng):
    z, labels, soft = rng.normal(size=(6, 3)), rng.integers(3, size=6), rng.dirichlet([1] * 3, 6)
    for y, targets in ((labels, np.eye(3)[labels]), (soft, soft)):
        true = optax.softmax_cross_entropy(z, optax.smooth_labels(targets, smoothing)).mean()
        assert_allclose(loss_of(z, y, loss="cross_entropy", label_smoothing=smoothing), true)
    true = optax.sigmoid_binary_cross_entropy(z, soft * (1 - smoothing) + smoothing / 2).mean()
    assert_allclose(loss_of(z, soft, loss="binary_cross_entropy", label_smoothing=smoothing), true)


def test_losses_are_exact_at_huge_logits():
    z = [[1e4, -1e4]]
    assert loss_of(z, [1], loss="cross_entropy") == 2e4
    assert loss_of(z, [[0, 1]], loss="binary_cross_entropy") == 1e4
    assert loss_of(z, [[0, 2]], loss="poisson", output="softplus") == 1.5e4


@pytest.mark.parametrize("loss", ["mse", "binary_cross_entropy", "poisson"])
def test_flat_targets_do_not_broadcast(loss, rng):
    net = MLP((3, 1), loss=loss)
    params, (x, y) = random_params(net, rng), random_data(net, rng, 5)
    assert error(jaxnn.backprop(net, params, x, y[:, 0]), jaxnn.backprop(net, params, x, y)) == 0


def test_labels_in_any_numeric_form(rng):
    params, (x, y) = random_params(NET, rng), blobs(9)
    for form in (y.tolist(), y[:, None], y.astype(float), y.astype(np.uint8), np.eye(3)[y]):
        assert_allclose(jaxnn.loss(NET, params, x, form), jaxnn.loss(NET, params, x, y), rtol=1e-6)


def test_narrow_integer_labels_with_many_classes(rng):
    z, y = rng.normal(size=(2, 300)), np.array([3, 255])
    assert loss_of(z, y.astype(np.uint8), loss="cross_entropy") == loss_of(
        z, y, loss="cross_entropy"
    )


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("cross_entropy", [0, 3], "label 3 in row 1"),
        ("cross_entropy", [-1, 0], "label -1 in row 0"),
        ("cross_entropy", [0, 1.5], "label 1.5 in row 1"),
        ("cross_entropy", [[1, 0, 0], [1, 1, 0]], "Row 1 of y sums to 2"),
        ("binary_cross_entropy", [[0, 1, 0], [0, 0, 2]], "2 in row 1, column 2.*between 0 and 1"),
        ("poisson", [[0, -1, 0], [0, 0, 2]], "-1 in row 0, column 1.*negative"),
    ],
)
def test_bad_targets_raise_or_give_nan_under_jit(loss, y, message, rng):
    net = MLP((2, 3), loss=loss)
    params, x, y, sgd = random_params(net, rng), np.ones((2, 2)), np.array(y), optax.sgd(0.1)
    for call in (
        lambda: jaxnn.loss(net, params, x, y),
        lambda: jaxnn.backprop(net, params, x, jnp.asarray(y)),
        lambda: jaxnn.update(net, sgd, params, sgd.init(params), x, y),
        lambda: jaxnn.finite_differences(net, params, x, y),
        lambda: jaxnn.fit(net, x, y),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert np.isnan(jax.jit(jaxnn.loss)(net, params, x, y))
    assert np.isnan(jax.jit(jaxnn.backprop)(net, params, x, y)[0])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ((5, 3), (5, 3), "x has 3 columns, but the network has 4 inputs"),
        ((5, 2, 2), (5, 3), r"x.reshape\(-1, 4\)"),
        ((5, 4), (4, 3), "x has 5 rows, but y has 4"),
        ((5, 4), (1, 3), "x has 5 rows, but y has 1"),
        ((5, 4), (5, 2), r"y has shape \(5, 2\)"),
        ((3, 4), (3,), "use loss='cross_entropy'"),
        ((3, 4), (3, 1), "use loss='cross_entropy'"),
        ((0, 4), (0, 3), "no rows"),
    ],
)
def test_shapes_are_checked_when_traced(x, y, message, rng):
    net = MLP((4, 3))
    with pytest.raises(ValueError, match=message):
        jax.jit(jaxnn.backprop)(net, random_params(net, rng), np.ones(x), np.ones(y))


def test_parameters_of_another_network(rng):
    with pytest.raises(ValueError, match=r"layers\.0\.w has shape \(4, 6\)"):
        jaxnn.forward(NET, random_params(MLP((4, 6, 3)), rng), np.ones((1, 4)))


@pytest.mark.parametrize(
    ("function", "derivative", "message"),
    [
        (lambda a, y: (a - y).sum(), lambda a, y: a, "one value a row"),
        (lambda a, y: (a - y).sum(-1), lambda a, y: a.sum(-1), "shape of the outputs"),
    ],
)
def test_a_users_loss_of_the_wrong_shape(function, derivative, message, rng):
    net = MLP((2, 2), loss=jaxnn.Loss("mine", function, derivative))
    with pytest.raises(ValueError, match=message):
        jaxnn.backprop(net, random_params(net, rng), np.ones((2, 2)), np.ones((2, 2)))


def test_a_weight_is_a_count_of_copies(x64, rng):
    params, (x, y), copies = random_params(NET, rng, np.float64), blobs(4), np.array([2, 0, 1, 3])
    repeated = jaxnn.backprop(NET, params, x.repeat(copies, 0), y.repeat(copies))
    assert error(jaxnn.backprop(NET, params, x, y, sample_weight=copies * 0.1), repeated) < 1e-14
    assert not flat(jaxnn.backprop(NET, params, x, y, sample_weight=np.zeros(4))).any()
    with pytest.raises(ValueError, match=r"sample_weight has -1.0 in row 1"):
        jaxnn.loss(NET, params, x, y, sample_weight=[1, -1, 1, 1])


@pytest.mark.parametrize("size", [1e-50, 1e38, 1e300])
def test_weights_of_any_size(size, rng):
    arguments = (NET, random_params(NET, rng), *blobs(6))
    weighted = jaxnn.loss(*arguments, sample_weight=np.full(6, size))
    assert weighted == pytest.approx(jaxnn.loss(*arguments))


def test_vmap_over_rows(rng):
    params, (x, y) = random_params(NET, rng), blobs(6)
    outputs = jax.vmap(jaxnn.forward, (None, None, 0))(NET, params, x)
    assert_allclose(outputs, jax.jit(jaxnn.forward)(NET, params, x.tolist()), atol=1e-6)
    per_row = jax.vmap(jaxnn.backprop, (None, None, 0, 0))(NET, params, x, y)
    mean = jax.tree.map(lambda leaf: np.mean(leaf, axis=0), per_row)
    assert error(mean, jaxnn.backprop(NET, params, x, y)) < 1e-5


def test_init_and_update_inside_scan_inside_vmap():
    (x, y), adam = blobs(32), optax.adam(0.05)

    def train(key):
        def step(state, _):
            params, opt_state, value = jaxnn.update(NET, adam, *state, x, y)
            return (params, opt_state), value

        params = jaxnn.init(NET, key)
        return jax.lax.scan(step, (params, adam.init(params)), length=30)[1]

    keys = jax.random.split(jax.random.key(0), 3)
    curves = np.asarray(jax.jit(jax.vmap(train))(keys))
    assert_allclose(curves[1], train(keys[1]), rtol=1e-4)
    assert (curves[:, -1] < curves[:, 0] / 2).all()


def test_second_derivatives_through_backprop(x64, rng):
    params, (x, y) = random_params(NET, rng, np.float64), blobs(6)
    by_rule = jax.jvp(lambda p: jaxnn.backprop(NET, p, x, y)[1], (params,), (params,))[1]
    true = jax.jvp(jax.grad(lambda p: jaxnn.loss(NET, p, x, y)), (params,), (params,))[1]
    assert error(by_rule, true) < 1e-10


OPTIMIZERS = {
    "nesterov": lambda: optax.sgd(0.1, 0.9, nesterov=True),
    "adamw": lambda: optax.adamw(0.02, mask=jaxnn.decay_mask),
    "clipped": lambda: optax.chain(optax.clip_by_global_norm(1), optax.rmsprop(0.01)),
    "lamb": lambda: optax.lamb(0.02),
    "adafactor": lambda: optax.adafactor(0.02),
    "polyak": lambda: optax.polyak_sgd(0.5),
    "plateau": lambda: optax.chain(optax.adam(0.02), optax.contrib.reduce_on_plateau()),
    "muon": lambda: optax.contrib.muon(0.05),
    "lbfgs": optax.lbfgs,
    "own": lambda: optax.GradientTransformation(
        lambda params: (), lambda grads, state, params=None: (optax.tree.scale(-0.1, grads), state)
    ),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_in_update_and_fit(name, rng):
    optimizer, start, (x, y) = (
        OPTIMIZERS[name](),
        jax.device_put(random_params(NET, rng)),
        blobs(16),
    )
    params, opt_state = start, optimizer.init(start)
    for _ in range(3):
        params, opt_state, _ = jaxnn.update(NET, optimizer, params, opt_state, x, y)
    assert jaxnn.loss(NET, params, x, y) < jaxnn.loss(NET, start, x, y)
    fitted = jaxnn.fit(NET, x, y, params=start, optimizer=optimizer, epochs=3, batch_size=16)
    assert error(fitted.params, params) < 1e-3


def test_update_compiles_once_and_leaves_its_arguments_valid(rng, compilations):
    adam, params, (x, y) = optax.adam(0.1), jax.device_put(random_params(NET, rng)), blobs(8)
    opt_state, before = adam.init(params), flat(params)
    compilations.clear()
    first = jaxnn.update(NET, adam, params, opt_state, x, y)
    jaxnn.update(NET, adam, *first[:2], x, y)
    assert len(compilations) == 1
    assert_array_equal(flat(params), before)
    wrapped = jax.jit(jaxnn.update, static_argnames="optimizer")
    assert error(wrapped(NET, adam, params, opt_state, x, y), first) < 1e-6
    assert first[2] == pytest.approx(jaxnn.loss(NET, params, x, y))

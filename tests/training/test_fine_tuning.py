"""`fit` with frozen layers, with a loss's own targets, and with a schedule-free optimiser."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import assert_same, blobs, error, flat, random_params

import jaxnn
from jaxnn import MLP

NET = MLP((4, 8, 8, 3), loss="cross_entropy", norm="batch")
X, Y = blobs(100)
X = 3 * X + 40


@pytest.fixture
def start(rng):
    return jaxnn.measure_batch_norm(NET, random_params(NET, rng), X)


@pytest.mark.parametrize(
    ("frozen", "options"),
    [
        ([0, 1], {"validation": (X, Y)}),
        ([-1], {}),
        ([0], {"optimizer": optax.lbfgs()}),
        ([1], {"optimizer": optax.adamw(0.01, weight_decay=0.5)}),
    ],
)
def test_frozen_layers_come_back_bit_for_bit(frozen, options, start):
    result = jaxnn.fit(NET, X, Y, params=start, frozen=frozen, epochs=20, **options)
    for i, (before, after) in enumerate(zip(start.layers, result.params.layers, strict=True)):
        is_same = flat(before).tobytes() == flat(after).tobytes()
        assert is_same == (i in np.mod(frozen, 3))
    assert jaxnn.loss(NET, result.params, X, Y) < 0.8 * jaxnn.loss(NET, start, X, Y)


def test_a_step_sees_frozen_layers_as_inference_will(rng):
    """Their statistics are not this data's, and their gradients do not count in the clipping."""
    start, sgd = random_params(NET, rng), optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(1))
    result = jaxnn.fit(
        NET, X, Y, params=start, frozen=[0, 1], optimizer=sgd, epochs=1, batch_size=100
    )
    value, grads = jaxnn.backprop(NET, start, X, Y)
    step, gradient = flat(start.layers[2]) - flat(result.params.layers[2]), flat(grads.layers[2])
    assert result.history["loss"] == pytest.approx([float(value)], 1e-5)
    assert error(step, 0.1 * gradient / np.linalg.norm(gradient)) < 1e-4


def test_frozen_statistics_that_were_never_measured_can_be_measured_afterwards():
    run = {"params": jaxnn.init(NET, 0), "frozen": [0, 1], "batch_size": 100, "epochs": 50}
    result = jaxnn.fit(NET, X, Y, **run)
    params = jaxnn.measure_batch_norm(NET, result.params, X)
    assert jaxnn.loss(NET, params, X, Y) == pytest.approx(result.history["loss"][-1], 0.01)
    with pytest.raises(ValueError, match="measure_batch_norm"):
        jaxnn.fit(NET, X, Y, validation=(X, Y), **run)


@pytest.mark.parametrize(
    ("frozen", "message"),
    [
        ([3], "from 0 to 2"),
        ([True], "places"),
        ("0", "places"),
        (range(3), "every"),
        ([0], "params"),
    ],
)
def test_bad_frozen(frozen, message):
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(NET, X, Y, frozen=frozen)


def test_a_checkpoint_knows_what_was_frozen(start, tmp_path):
    run = {"params": start, "epochs": 20, "frozen": [-1]}
    jaxnn.fit(NET, X, Y, **run, checkpoint=tmp_path / "run", callback=lambda _: True)
    with pytest.raises(ValueError, match=r"frozen was \[2\] and is now \[\]"):
        jaxnn.fit(NET, X, Y, **run | {"frozen": []}, checkpoint=tmp_path / "run")
    assert_same(
        jaxnn.fit(NET, X, Y, **run, checkpoint=tmp_path / "run"), jaxnn.fit(NET, X, Y, **run)
    )


def test_opt_state_is_that_of_the_same_steps_by_hand(rng):
    net, optimizer = MLP((4, 3), loss="cross_entropy"), optax.contrib.schedule_free_adamw(0.01)
    params = random_params(net, rng)
    result = jaxnn.fit(net, X, Y, params=params, optimizer=optimizer, epochs=3, batch_size=100)
    state = optimizer.init(params)
    for _ in range(3):
        params, state, _ = jaxnn.update(net, optimizer, params, state, X, Y)
    average = optax.contrib.schedule_free_eval_params
    assert error(average(result.opt_state, result.params), average(state, params)) < 1e-5
    jaxnn.update(net, optimizer, result.params, result.opt_state, X, Y)  # and it carries on


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_a_gaussian_likelihood_needs_no_dummy_column(shape, rng, tmp_path):
    def gaussian(a, y):
        assert y.shape[1:] == shape
        return ((y.ravel() - a[:, 0]) * jnp.exp(-a[:, 1])) ** 2 / 2 + a[:, 1]

    net, x = MLP((1, 16, 2), loss=gaussian), rng.uniform(0, 1, 2000)
    y = rng.normal(x / 2, 0.05 + x / 5).reshape(-1, *shape)
    data = ([(x[i::40], y[i::40]) for i in range(40)],) if shape else (x, y)
    for _ in range(2):  # the second reads the first's file
        result = jaxnn.fit(net, *data, epochs=30, validation=(x, y), checkpoint=tmp_path / "run")
    mean, log_spread = jaxnn.predict(net, result.params, [0.25, 0.75]).T
    np.testing.assert_allclose([mean, np.exp(log_spread)], [[0.125, 0.375], [0.1, 0.2]], atol=0.03)
    assert list(result.history) == ["loss", "val_loss"]


def test_predict_refuses_statistics_that_were_never_measured():
    with pytest.raises(ValueError, match=r"never measured.*jaxnn\.measure_batch_norm"):
        jaxnn.predict(NET, jaxnn.init(NET, 0), X)


@pytest.mark.parametrize("norm", [None, "batch"])
@pytest.mark.parametrize("by", [0, 1])
def test_jax_grad_through_predict_says_to_use_forward(norm, by, rng):
    net = MLP((4, 2, 1), norm=norm)
    with pytest.raises(TypeError, match=r"Use jaxnn\.forward"):
        jax.grad(lambda *args: jaxnn.predict(net, *args).sum(), by)(random_params(net, rng), X)


def test_an_optimisers_copy_of_the_params_has_the_running_statistics_and_frozen_layers(start):
    optimizer = optax.contrib.schedule_free_adamw(0.01, weight_decay=0.5)
    result = jaxnn.fit(NET, X, Y, params=start, frozen=[0], optimizer=optimizer, epochs=10)
    first, second, _ = optax.contrib.schedule_free_eval_params(
        result.opt_state, result.params
    ).layers
    assert error(first, start.layers[0]) < 1e-5
    assert error(second.norm.running, result.params.layers[1].norm.running) < 1e-5


def test_the_running_statistics_do_not_sway_a_step(start):
    optimizer = optax.chain(optax.add_decayed_weights(0.1), optax.clip_by_global_norm(0.1))
    first, second = (
        jaxnn.update(NET, optimizer, params, optimizer.init(params), X, Y, key=0)[0].layers[0].w
        for params in (start, jaxnn.measure_batch_norm(NET, start, 100 * X))
    )
    assert error(first, second) == 0


def test_a_loss_that_broadcasts_by_mistake_is_shown_its_shapes():
    net = MLP((4, 2), loss=lambda a, y: (a[:, :1] - y[None]) ** 2)
    with pytest.raises(
        ValueError, match=r"outputs of shape \(100, 2\) and targets of shape \(100,\)"
    ):
        jaxnn.loss(net, jaxnn.init(net, 0), X, Y)

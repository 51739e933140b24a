"""Several models in one call: on threads, as on a CPU, and vectorised, as on an accelerator."""

import jax
import numpy as np
import pytest
from support import SGD, assert_close, blobs, error

import jaxnn
from jaxnn import MLP

NET = MLP((4, 8, 3), loss="cross_entropy", dropout=0.1, norm="batch")
X, Y = blobs()


@pytest.fixture(params=["cpu", "gpu"])
def _either_way(request):
    if request.param == "gpu":
        request.getfixturevalue("gpu")


@pytest.mark.usefixtures("_either_way")
def test_each_model_matches_its_own_fit_and_all_compile_once(compilations):
    run = {"epochs": 30, "patience": 1, "validation": blobs(30, seed=1), "sample_weight": Y + 1}
    keys, rates, decays = [3, 4, 5], [0.01, 0.3, 0.03], [0, 0.1, 1]
    jax.clear_caches()
    results = jaxnn.fit_many(NET, X, Y, key=keys, learning_rate=rates, weight_decay=decays, **run)
    loops = {"jit(train_steps)", "jit(_add_up)"}
    assert sum(name in loops for name in compilations) == 2  # training, and validation
    assert len({len(result.history["loss"]) for result in results}) > 1  # they stop apart
    for result, key, rate, decay in zip(results, keys, rates, decays, strict=True):
        own = jaxnn.fit(NET, X, Y, key=key, learning_rate=rate, weight_decay=decay, **run)
        assert_close(result, own, 1e-4)


@pytest.mark.usefixtures("_either_way", "x64")
def test_float64_reaches_every_model():
    run = {"params": jaxnn.init(NET, 0, dtype="float64"), "optimizer": SGD, "epochs": 2}
    keys = jax.random.split(jax.random.key(0))
    for result, key in zip(jaxnn.fit_many(NET, X, Y, key=keys, **run), keys, strict=True):
        assert error(result.params, jaxnn.fit(NET, X, Y, key=key, **run).params) < 1e-12


def test_on_a_gpu_all_models_go_through_its_loop_at_once(gpu, loop_calls):
    results = jaxnn.fit_many(NET, X, Y, key=range(5), epochs=4, batch_size=4)
    _, (_, hardware, *_), (_, (params, _), order, *_) = loop_calls[-1]
    assert (hardware.platform, len(params.layers[0].w), len(order)) == ("gpu", 5, 5)
    gpu.platform = "cpu"
    assert_close(results[3], jaxnn.fit(NET, X, Y, key=3, epochs=4, batch_size=4), 1e-4)


def test_models_take_turns_on_a_loader():
    loader = [(X[i::4], Y[i::4]) for i in range(4)]
    for key, result in enumerate(jaxnn.fit_many(NET, loader, key=range(2), epochs=2)):
        assert_close(result, jaxnn.fit(NET, loader, key=key, epochs=2), 1e-4)


def test_an_old_style_key_is_one_key():
    assert len(jaxnn.fit_many(NET, X, Y, key=jax.random.PRNGKey(0), epochs=1)) == 1


def test_divergence_names_the_model_and_keeps_them_all():
    with pytest.raises(jaxnn.DivergenceError, match="Model 1 diverged") as caught:
        jaxnn.fit_many(NET, X, Y, learning_rate=[0.01, 1e30], epochs=3)
    assert [np.isfinite(r.params.layers[0].w).all() for r in caught.value.result] == [True, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": [0, 1], "learning_rate": [0.1] * 3}, "key has 2, learning_rate has 3"),
        ({"key": []}, "at least one"),
        ({"key": range(10**12)}, "up to 4,096"),
        ({"learning_rate": [0.1, -1]}, "learning_rate must be a number"),
    ],
)
def test_bad_lists(options, message):
    with pytest.raises(ValueError, match=message):
        jaxnn.fit_many(NET, X, Y, **options)


def test_hundreds_of_tiny_models_share_few_calls(loop_calls):
    net = MLP((4, 3, 3), activation="tanh", loss="cross_entropy")
    results = jaxnn.fit_many(net, X, Y, key=range(301), epochs=3)
    assert len(loop_calls) <= 6
    for key in (0, 150, 300):
        assert_close(results[key], jaxnn.fit(net, X, Y, key=key, epochs=3), 1e-4)

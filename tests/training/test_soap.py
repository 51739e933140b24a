"""`solver="soap"`. Checkpoints, meshes and lowering are tested beside Adam's."""

import re

import jax
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, blobs, error, flat, networks, random_data, random_params

import jaxnn
from jaxnn import MLP, soap
from jaxnn.training import minibatch

NET = MLP((3, 32, 32, 1), activation="gelu")
X = np.random.default_rng(0).uniform(-1, 1, (2000, 3))
Y = np.sin(3 * X[:, 0] * X[:, 1]) + X[:, 2] ** 2


def fit(net=NET, x=X, y=Y, **options):
    return jaxnn.fit(net, x, y, **{"solver": "soap", "epochs": 10} | options)


def relative_error(result, x=X, y=Y, net=NET):
    return np.sqrt(np.mean((jaxnn.predict(net, result.params, x)[:, 0] - y) ** 2)) / y.std()


def dense(basis):
    return np.eye(len(basis.y)) - basis.y @ basis.w.T


def basis_for(gram, rounds):
    zeros = np.zeros((len(gram), min(len(gram), soap.DIRECTIONS)))
    basis = soap.Basis(zeros, zeros, zeros)
    for _ in range(rounds):
        q = dense(basis)
        basis = soap._next_basis(basis._replace(sketch=(q.T @ gram @ q)[:, : soap.DIRECTIONS]))
    return basis


@given(inputs=st.integers(1, 60), outputs=st.integers(1, 60), seed=st.integers(0, 99))
def test_the_rotation_is_that_of_two_orthogonal_matrices(inputs, outputs, seed):
    g = np.random.default_rng(seed).normal(size=(inputs, outputs))
    bases = basis_for(g @ g.T, 2), basis_for(g.T @ g, 2)
    left, right = map(dense, bases)
    assert error(left.T @ left, np.eye(inputs)) < 1e-12
    assert error(soap.rotate(bases, g), left.T @ g @ right) < 1e-12
    assert error(soap.rotate_back(bases, soap.rotate(bases, g)), g) < 1e-12


def test_refreshing_finds_the_leading_eigenvectors(rng):
    vectors = np.linalg.qr(rng.normal(size=(100, 100)))[0]
    q = dense(basis_for(vectors * 0.6 ** np.arange(100) @ vectors.T, 30))
    assert abs((q * vectors).sum(0))[:10].min() > 0.9999


@pytest.mark.parametrize("value", [0, np.nan, np.inf, 1e38, 1e-45])
def test_any_sketch_gives_an_orthogonal_basis(value):
    zeros = np.zeros((30, soap.DIRECTIONS), np.float32)
    q = dense(soap._next_basis(soap.Basis(zeros, zeros, zeros + np.float32(value))))
    assert error(q.T @ q, np.eye(30)) < 1e-5


def test_it_is_far_more_precise_than_adam_in_the_same_epochs():
    assert relative_error(fit()) < relative_error(fit(solver="adam")) / 3


def test_the_datas_units_hardly_matter():
    x, y = X * [1e-4, 1, 1e5] + [0, 300, 0], 1e6 * Y + 1e7
    assert relative_error(fit(x=x, y=y), x, y) < 1.5 * relative_error(fit())


@settings(max_examples=5)
@given(net=networks())
def test_any_network_learns(net):
    x, y = random_data(net, np.random.default_rng(0), 64)
    result = fit(net, x, y, epochs=30)
    assert np.isfinite(flat(result.params)).all()
    assert np.mean(result.history["loss"][-5:]) < np.mean(result.history["loss"][:3])


def test_the_result_does_not_depend_on_how_the_steps_are_cut_into_calls(monkeypatch):
    expected = fit()
    assert_same(fit(callback=lambda report: None), expected)
    monkeypatch.setattr(minibatch, "_steps_for", lambda seconds: 7)
    assert_same(fit(), expected)


def test_rows_without_weight_do_not_count():
    y, weight = np.where(np.arange(len(Y)) % 4, Y, 50), np.arange(len(Y)) % 4 > 0
    assert relative_error(fit(y=y, sample_weight=weight)) < 2 * relative_error(fit())


def test_a_warm_start_improves_the_fit_and_keeps_frozen_layers():
    first = fit(solver="adam")
    result = fit(params=first.params, frozen=[0])
    assert error(result.params.layers[0], first.params.layers[0]) == 0
    assert relative_error(result) < relative_error(first) / 2


def test_a_loader_with_validation():
    loader = [(X[i : i + 64], Y[i : i + 64]) for i in range(0, 1920, 64)]
    result = fit(x=loader, y=None, validation=(X[1920:], Y[1920:]))
    assert result.history["val_r2"][result.epoch - 1] > 0.999


def test_ctrl_c_keeps_the_finished_epochs(loop_calls):
    def interrupt():
        if len(loop_calls) == 12:
            raise KeyboardInterrupt

    loop_calls.before = interrupt
    with pytest.raises(KeyboardInterrupt) as stop:
        fit(callback=lambda report: None)
    epoch = stop.value.result.epoch
    assert 0 < epoch < 10
    assert_same(stop.value.result, fit(callback=lambda report: report.epoch == epoch))


def test_each_of_many_models_has_its_own_bases():
    net, (x, y), run = MLP((4, 8, 3), loss="cross_entropy"), blobs(), {"epochs": 2}
    for key, result in enumerate(jaxnn.fit_many(net, x, y, solver="soap", key=range(3), **run)):
        assert error(result.history, fit(net, x, y, key=key, **run).history) < 0.02


@pytest.mark.parametrize(
    "x", [X * [1, 1, 0] + [0, 0, 7], X[:, [0, 1, 1]]], ids=["constant", "duplicate"]
)
def test_columns_that_add_nothing(x):
    y = np.sin(3 * x[:, 0] * x[:, 1])
    assert relative_error(fit(x=x, y=y), x, y) < 0.02


def test_one_row():
    assert abs(jaxnn.predict(NET, fit(x=X[:1], y=[5.0]).params, X[0]) - 5) < 0.05


def test_a_layer_of_dead_units(rng):
    net = MLP((3, 4, 1))
    first, last = random_params(net, rng).layers
    result = fit(net, params=jaxnn.Params((first._replace(b=first.b - 1000), last)))
    assert relative_error(result, net=net) < 1.05


def test_bfloat16():
    net = MLP(NET.sizes, activation="gelu", precision="bfloat16")
    assert relative_error(fit(net), net=net) < 0.03


@pytest.mark.usefixtures("x64")
def test_float64():
    result = fit(dtype="float64")
    assert flat(result.params).dtype == np.float64
    assert relative_error(result) < 0.02


def test_a_wide_side_never_costs_its_square(rng):
    net = MLP((20_000, 8, 1))
    result = fit(net, rng.normal(size=(64, 20_000)), rng.normal(size=64), epochs=20)
    assert flat(result.opt_state).size < 2.1 * net.weight_count + 3 * soap.DIRECTIONS * 20_100
    assert result.history["loss"][-1] < 0.3


def test_the_rotations_are_exact_where_products_are_rounded_to_tf32(rng):
    params, optimizer = random_params(NET, rng), soap.scale_by_soap(NET, 0.9)
    with jax.default_matmul_precision("default"):
        export = jax.export.export(jax.jit(optimizer.update), platforms=["cuda"])
        products = re.findall("hlo.dot_gen.*", export(params, optimizer.init(params)).mlir_module())
    assert products
    assert all("HIGHEST" in product for product in products)


def test_the_host_steps_in_ever_more_seldom():
    assert len(soap.refresh_steps(0, 1_000_000)) < 1000


def test_an_optimizer_is_refused_beside_it():
    with pytest.raises(ValueError, match="optimiser itself"):
        fit(optimizer=optax.adam(0.1))

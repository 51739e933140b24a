"""The estimators' recipes, and what the choice among them achieves."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.model_selection import KFold, cross_val_score

import jaxnn
from jaxnn.checks.batches import Batch
from jaxnn.sklearn import MLPClassifier, MLPRegressor
from jaxnn.tabular import hyperparameters, measuring, portfolio
from jaxnn.tabular.encoding import Encoded
from jaxnn.tabular.frames import as_table
from jaxnn.tabular.model import Task
from jaxnn.tabular.optimizer import TableRecipe
from jaxnn.tabular.options import as_options
from jaxnn.tabular.recognition import recognise
from jaxnn.tabular.regression import Values

pytestmark = pytest.mark.optimised

AMPLITUDE, COLUMN = np.float32([1, 2, 0.5, 0]), np.array([0, 0, 1, 1])


def test_the_optimiser_equals_its_formulas_on_the_gated_network(rng):
    net, lasso = jaxnn.MLP((4, 3, 1)), np.float32([0.1, 0.2, 0, 0.3])
    x, y = rng.normal(size=(2, 16, 4)).astype("f4")
    recipe = TableRecipe(0.1, 0.2, 0.7, 2, AMPLITUDE, COLUMN, lasso, warm_up=2, steps=4, span=2)
    (v, _, _), (w, _, _) = jaxnn.init(net, 0).layers
    plain = {"v": v, "b": np.zeros(3), "w": w, "c": np.zeros(1), "gates": np.ones(2)}

    def as_params(p):
        first = (AMPLITUDE * p["gates"][COLUMN])[:, None] * p["v"]
        return jaxnn.Params((jaxnn.Layer(first, p["b"]), jaxnn.Layer(p["w"], p["c"])))

    plain = jax.tree.map(np.float32, plain)
    params, optimizer = as_params(plain), recipe.optimizer(net, None)
    state, mu, nu, average = (
        optimizer.init(params),
        dict.fromkeys(plain, 0),
        dict.fromkeys(plain, 0),
        0,
    )
    for t, rate in enumerate([0.05, 0.1, 0.0775, 0.055], 1):
        params, state, _ = jaxnn.update(net, optimizer, params, state, x, y[:, 0])
        for name, grad in jax.grad(lambda p: jaxnn.loss(net, as_params(p), x, y[:, 0]))(
            plain
        ).items():
            mu[name] = 0.9 * mu[name] + 0.1 * grad
            nu[name] = 0.99 * nu[name] + 0.01 * ((grad**2).mean() if name == "v" else grad**2)
            move, value = mu[name] / (1 - 0.9**t) / (nu[name] / (1 - 0.99**t)) ** 0.5, plain[name]
            if name == "v":
                move = 0.7 * (move + (lasso / ((value**2).mean(1) + 1e-5) ** 0.5)[:, None] * value)
            move = move + 0.2 * value if name in "vw" else move * (2 if name == "gates" else 1)
            plain[name] = value - rate * move
        assert optax.tree.allclose(params, as_params(plain), atol=1e-5)
        average += 4 / (t + 3) * (params.layers[0].w - average)
    np.testing.assert_allclose(recipe.model(params, state).layers[0].w, average, atol=1e-5)


def test_recipes_are_picked_in_proportion_to_their_use(rng):
    y, noise = rng.normal(size=(2, 5000, 1))
    z = np.array([y + noise, y - 3 * noise, 5 * rng.normal(size=y.shape)])
    assert portfolio.select(z, lambda z: ((z - y) ** 2).mean(), 8).tolist() == [0] * 6 + [1] * 2


def test_more_members_bring_more_recipes():
    assert len(set(hyperparameters.portfolio(12))) == 12


@pytest.mark.parametrize("power", [1, 2])
def test_smooth_data_gets_a_smooth_fit_that_goes_on_past_the_ends(power, rng):
    x = rng.uniform(0, 10, (300, 1))
    model = MLPRegressor(random_state=0).fit(x, 3 * x[:, 0] ** power)
    grid = np.linspace(2, 9, 141)
    slopes = np.diff(model.predict(grid[:, None])) / 0.05
    np.testing.assert_allclose(slopes, np.diff(3 * grid**power) / 0.05, rtol=0.1)
    beyond = model.predict(np.array([[10, 11, 12, 15, 100, 1e30]]).T)
    assert beyond[1] == pytest.approx(3 * 11**power, rel=0.05 * power)
    assert (np.diff(beyond) >= 0).all()
    assert beyond[-1] <= 1.5 * 3 * 10**power


def test_training_on_moves_the_limits_out(rng):
    x = rng.uniform(0, 10, (300, 1))
    model = MLPRegressor(random_state=0, warm_start=True).fit(x, 3 * x[:, 0])
    assert model.fit(2 * x, 6 * x[:, 0]).predict([[19]]) == pytest.approx(57, rel=0.05)


def test_a_faint_difference_between_collinear_columns_is_found(rng):
    faint = rng.normal(size=(600, 8))
    x, y = rng.uniform(-1, 1, (600, 1)) + 0.01 * faint, faint[:, 0] - faint[:, 1]
    assert MLPRegressor(random_state=0).fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.9


def test_thousands_of_levels_get_a_compact_code_and_noise_is_not_trusted(rng):
    shop, noise = rng.integers(0, 1500, (2, 14_000))
    x = pd.DataFrame({"shop": pd.Categorical(shop), "noise": pd.Categorical(noise)})
    model = MLPClassifier(n_members=1, max_iter=3, hidden_layer_sizes=16, random_state=0)
    assert model.fit(x[:12_000], shop[:12_000] % 3).score(x[12_000:], shop[12_000:] % 3) > 0.98
    assert model.net_.sizes[0] <= 256
    labels = rng.integers(0, 2, 12_000)
    assert model.fit(x[:12_000], labels).predict_proba(x[12_000:]).max(1).mean() < 0.55


def test_an_accelerator_gets_a_larger_budget(gpu):
    def plan():
        return hyperparameters.plan(Task(options, targets, rows, None, None, None, 0))

    x, options = (
        np.random.default_rng(0).normal(size=(1000, 54)),
        as_options(MLPRegressor().get_params()),
    )
    encoder = measuring.measure(x, recognise(as_table(x)), None, False)
    targets = Values.blank(options.loss, x[:, 0])
    rows = Batch(Encoded(encoder, np.broadcast_to(x[0], (10**6, 54))), None)
    gpu.platform = "cpu"
    on_cpu = plan()
    gpu.platform = "gpu"
    assert (on_cpu.members, plan().members) == (1, 16)
    assert plan().epochs >= 3 * on_cpu.epochs


def test_each_of_300_categories_gets_a_slope_of_its_own(rng):
    slope, shop, x = rng.choice([-1, 1], 300), rng.integers(300, size=7000), rng.normal(size=7000)
    table, y = pd.DataFrame({"shop": pd.Categorical(shop), "x": x}), slope[shop] * x
    model = MLPRegressor(n_members=1, random_state=0).fit(table[:6000], y[:6000])
    assert model.score(table[6000:], y[6000:]) > 0.9


@pytest.mark.parametrize(
    ("kind", "load", "least"),
    [(MLPClassifier, load_wine, 0.95), (MLPRegressor, load_diabetes, 0.38)],
)
def test_the_defaults_on_raw_data(kind, load, least):
    folds = KFold(3, shuffle=True, random_state=0)
    scores = cross_val_score(kind(random_state=0), *load(return_X_y=True), cv=folds)
    assert scores.mean() > least

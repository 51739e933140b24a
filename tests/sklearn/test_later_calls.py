"""`partial_fit` and warm starts keep what was learnt, and learn more."""

import numpy as np
import pandas as pd
import pytest

from jaxnn.sklearn import MLPRegressor
from jaxnn.tabular import folds

pytestmark = pytest.mark.optimised

SMALL = {"hidden_layer_sizes": 16, "n_members": 1, "random_state": 0}


@pytest.mark.parametrize("way", ["partial_fit", "fit"])
def test_the_statistics_of_categories_accumulate(way, rng):
    codes, effects = rng.integers(1000, size=14_000), rng.normal(size=1000)
    x = pd.DataFrame({"shop": pd.Categorical(codes, range(1000))})
    x["noise"] = pd.Categorical(codes % 1, range(1000))  # which takes half the inputs
    y, model = (
        effects[codes] + rng.normal(0, 0.3, len(x)),
        MLPRegressor(**SMALL, warm_start=True, max_iter=3),
    )
    model.fit(x[:2000], y[:2000])
    for start in range(2000, 12_000, 2000):
        getattr(model, way)(x[start : start + 2000], y[start : start + 2000])
    assert model._model.preprocessor.target_encoding.sums[:, -1].sum() == 2 * 12_000
    assert model.score(x[12_000:], y[12_000:]) > 0.8
    getattr(model, way)(x[:2000], y[:2000])  # rows that come again count once
    assert model._model.preprocessor.target_encoding.sums[:, -1].sum() == 2 * 12_000


@pytest.mark.parametrize("loss", ["squared_error", "huber", "poisson"])
def test_the_first_batch_does_not_fix_the_targets_scale(loss, rng):
    x = rng.normal(size=(600, 3))
    y, model = (x[:, 0] + 5) * 1e4, MLPRegressor(**SMALL, loss=loss).partial_fit(x[:1], [0.0])
    for start in [*range(20, 600, 20)] * 5:
        model.partial_fit(x[start : start + 20], y[start : start + 20])
    assert model.score(x[20:], y[20:]) > 0.9


def test_a_new_scale_keeps_the_predictions(rng):
    x = rng.normal(size=(300, 3))
    model = MLPRegressor(**SMALL).fit(x, x[:, 0])
    before = model.predict(x)
    model.set_params(learning_rate_init=1e-12).partial_fit(x[:50], 100 + 50 * x[:50, 0])
    assert model.target_scale_ > 10
    np.testing.assert_allclose(model.predict(x), before, atol=1e-3)


def test_no_fold_ever_holds_out_a_row_that_it_has_trained_on(rng):
    ids, seen, trained = (
        rng.integers(2**63, size=400).astype(np.uint64),
        folds.Seen(),
        np.zeros((4, 400), bool),
    )
    for call in range(6):
        rows = rng.permutation(150 + 50 * call)[: 140 + 40 * call]
        groups = np.unique(rows // 2, return_inverse=True)[1]
        parts = folds.hold_out(
            rows % 2, groups, seen.look_up(ids[rows])[1], len(rows) // 8, 4, call
        )
        for own, part in zip(trained, parts, strict=True):
            assert not own[rows[part]].any()
            own[np.delete(rows, part)] = True
        seen = seen.after(ids[rows], parts)


def test_intervals_hold_after_warm_starts_and_saving(rng, tmp_path):
    x = rng.normal(size=(4000, 10))
    y, model = (
        x[:, 0] + rng.normal(size=4000),
        MLPRegressor(n_members=4, warm_start=True, random_state=0),
    )
    for rows in (900, 920, 940):
        model.fit(x[:rows], y[:rows]).save(tmp_path / "model")
        model = MLPRegressor.load(tmp_path / "model")
    low, high = model.predict_interval(x[1000:]).T
    assert ((low < y[1000:]) & (y[1000:] < high)).mean() > 0.85


def test_rows_that_were_all_trained_on_give_no_intervals(rng):
    x = rng.normal(size=(100, 2))
    model = MLPRegressor(**SMALL, warm_start=True, early_stopping=False, max_iter=2).fit(x, x[:, 0])
    with pytest.raises(ValueError, match="has not been trained on"):
        model.set_params(early_stopping=True).fit(x, x[:, 0]).predict_interval(x)
